"""Running a `Tether` during ``learn``."""

import warnings
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from gym_transfer._internals.sb3 import CALLBACK_FACTORY, progress_remaining, stock_callback
from gym_transfer.sb3_ext.warm.puller import Puller
from gym_transfer.sb3_ext.warm.table_tether import TableTether
from gym_transfer.warm_start.tether import Tether

_HIGHEST_EPSILON = 0.1


class HeldSchedule:
    """DQN's own schedule of ε, as it is while one call of ``learn`` runs under a tether.

    Attributes:
        own: The model's own schedule.
        restarted_at: The share of the call that was over when the tether let go. The own schedule starts from there.
    """

    def __init__(self, own: Callable[[float], float]) -> None:
        self.own = own
        self.restarted_at: float | None = None

    def __call__(self, progress_remaining: float) -> float:
        if self.restarted_at is None:
            return min(_HIGHEST_EPSILON, self.own(progress_remaining))
        return self.own(min(1.0, progress_remaining + self.restarted_at))


class AddHoldCallback:
    """Stands in for the method by which a model makes its callback, so that ``learn`` needs none from the user.

    It is an attribute of the model, and so is saved, pickled and copied with it.

    Attributes:
        hold: The model's tether. Without one, only the random warm-up of the next ``learn`` is left out.
        own_learning_starts: The model's own setting, while ``learn`` runs with another.
        own_gradient_steps: Likewise.
    """

    own_gradient_steps: int | None = None

    def __init__(self, hold: Tether | None) -> None:
        self.hold = hold
        self.own_learning_starts: int | None = None

    def __call__(self, callback: Any, progress_bar: bool = False) -> BaseCallback:
        return _WithHold(self, callback, progress_bar)

    def keep_exploration_low(self, model: Any) -> None:
        """Make an off-policy model act from its start, where it would begin with random actions."""
        if hasattr(model, "exploration_schedule") and self.hold is not None:
            model.exploration_schedule = HeldSchedule(model.exploration_schedule)
            model.exploration_rate = min(model.exploration_rate, _HIGHEST_EPSILON)
        if hasattr(model, "learning_starts"):
            self.own_learning_starts = model.learning_starts
            self.own_gradient_steps = model.gradient_steps
            model.learning_starts = 0
            model.gradient_steps = 0

    def allow_updates(self, model: Any) -> None:
        """Let the model learn once its buffer holds the steps that its own ``learning_starts`` asks for."""
        if self.own_gradient_steps is None or self.own_learning_starts is None:
            return
        if model.replay_buffer.full or model.replay_buffer.size() * model.n_envs > self.own_learning_starts:
            model.gradient_steps = self.own_gradient_steps
            self.own_gradient_steps = None

    def restore_settings(self, model: Any) -> None:
        """Undo `keep_exploration_low`."""
        if self.own_learning_starts is not None:
            model.learning_starts = self.own_learning_starts
            self.own_learning_starts = None
        if self.own_gradient_steps is not None:
            model.gradient_steps = self.own_gradient_steps
            self.own_gradient_steps = None
        if isinstance(getattr(model, "exploration_schedule", None), HeldSchedule):
            model.exploration_schedule = model.exploration_schedule.own


class _WithHold(CallbackList):
    """The tether's callback and then the user's. It learns of its model only when training starts."""

    def __init__(self, factory: AddHoldCallback, users_callback: Any, progress_bar: bool) -> None:
        super().__init__([HoldCallback(factory)])
        self._users_callback = users_callback
        self._progress_bar = progress_bar

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        model = locals_["self"]
        self.init_callback(model)
        self.callbacks.append(stock_callback(model, self._users_callback, self._progress_bar))
        super().on_training_start(locals_, globals_)


def get_hold(model: BaseAlgorithm) -> Tether | None:
    """Return the tether that `warm_start` has put on a model, or None if there is none or it has let go."""
    factory = vars(model).get(CALLBACK_FACTORY)
    if isinstance(factory, AddHoldCallback) and factory.hold is not None and factory.hold.reason is None:
        return factory.hold
    return None


def release_hold(model: BaseAlgorithm) -> None:
    """Take the tether off a model, if it has one. It is then a stock model, whose file opens without this package."""
    factory = vars(model).get(CALLBACK_FACTORY)
    if isinstance(factory, AddHoldCallback):
        factory.restore_settings(model)
        if factory.hold is not None:
            factory.hold.reason = factory.hold.reason or "it was released"
        delattr(model, CALLBACK_FACTORY)


def put_hold(model: BaseAlgorithm, hold: Tether | None) -> None:
    """Tether a model from its next ``learn`` on, in place of any earlier tether."""
    release_hold(model)
    setattr(model, CALLBACK_FACTORY, AddHoldCallback(hold))


class HoldCallback(BaseCallback):
    """Runs a model's tether during one call of ``learn``."""

    model: Any

    def __init__(self, factory: AddHoldCallback) -> None:
        super().__init__()
        self.factory = factory
        self._puller: Puller | None = None

    def _on_training_start(self) -> None:
        self.factory.restore_settings(self.model)  # an earlier call may have been interrupted, or saved while it ran
        tether = self.factory.hold
        if tether is not None and tether.reason is not None:
            return
        if tether is not None:
            self._puller = Puller(self, tether)
        self.factory.keep_exploration_low(self.model)

    def _on_step(self) -> bool:
        if self._puller is None:
            return True
        tether = self._puller.tether
        if tether.reason is None:
            self._puller.hear(self.locals)
            if tether.reason is not None:
                self._let_go(tether)
        self.logger.record("gym_transfer/hold", tether.share)
        return True

    def _let_go(self, tether: Tether) -> None:
        message = f"the warm start has let go, because {tether.reason}"
        # A table that was refuted has led the agent nowhere, so it must explore anew.
        if isinstance(tether, TableTether):
            self.model.exploration_schedule.restarted_at = 1 - progress_remaining(self.model)
            message += ". The model's own schedule of exploration starts again"
        warnings.warn(message, stacklevel=3)

    def _pull(self, is_last: bool) -> None:
        if self._puller is not None and self._puller.tether.reason is None:
            self._puller.pull(is_last)

    def _on_rollout_start(self) -> None:
        self._pull(is_last=False)

    def _on_rollout_end(self) -> None:
        self.factory.allow_updates(self.model)

    def _on_training_end(self) -> None:
        self._pull(is_last=True)
        self.factory.restore_settings(self.model)
        if get_hold(self.model) is None:
            release_hold(self.model)
