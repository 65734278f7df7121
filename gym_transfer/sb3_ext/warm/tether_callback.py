"""Running a `Hold` or a `Tether` during ``learn``."""

import warnings
from collections.abc import Callable
from typing import Any

from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from gym_transfer._internals.sb3 import CALLBACK_FACTORY, progress_remaining, stock_callback
from gym_transfer.sb3_ext.warm.hold import Hold
from gym_transfer.sb3_ext.warm.pullers import Puller, TablePuller, TetherPuller
from gym_transfer.warm_start.tether import Tether

_HIGHEST_EPSILON = 0.1


class HeldSchedule:
    """DQN's own schedule of ε, as it is while one call of ``learn`` runs under a hold.

    Attributes:
        own: The model's own schedule.
        restarted_at: The share of the call that was over when the hold let go. The own schedule starts from there.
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
        hold: What holds the model.
        own_learning_starts: The model's own setting, while ``learn`` runs with another.
    """

    def __init__(self, hold: Hold | Tether) -> None:
        self.hold = hold
        self.own_learning_starts: int | None = None

    def __call__(self, callback: Any, progress_bar: bool = False) -> BaseCallback:
        return _WithHold(self, callback, progress_bar)

    def keep_exploration_low(self, model: Any) -> None:
        """Do so for DQN, which would begin with random actions. An actor explores around its own."""
        if not hasattr(model, "exploration_schedule"):
            return
        model.exploration_schedule = HeldSchedule(model.exploration_schedule)
        model.exploration_rate = min(model.exploration_rate, _HIGHEST_EPSILON)
        # A warm-up of random steps would throw the start away. HER needs it, to have an episode to sample.
        if not isinstance(model.replay_buffer, HerReplayBuffer):
            self.own_learning_starts = model.learning_starts
            model.learning_starts = 0

    def restore_settings(self, model: Any) -> None:
        """Undo `keep_exploration_low`."""
        if self.own_learning_starts is not None:
            model.learning_starts = self.own_learning_starts
            self.own_learning_starts = None
        if isinstance(getattr(model, "exploration_schedule", None), HeldSchedule):
            model.exploration_schedule = model.exploration_schedule.own


class _WithHold(CallbackList):
    """The hold's callback and then the user's. It learns of its model only when training starts."""

    def __init__(self, factory: AddHoldCallback, users_callback: Any, progress_bar: bool) -> None:
        super().__init__([HoldCallback(factory)])
        self._users_callback = users_callback
        self._progress_bar = progress_bar

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        model = locals_["self"]
        self.init_callback(model)
        self.callbacks.append(stock_callback(model, self._users_callback, self._progress_bar))
        super().on_training_start(locals_, globals_)


def get_hold(model: BaseAlgorithm) -> Hold | Tether | None:
    """Return what `warm_start` has put on a model, or None if there is nothing or it has let go."""
    factory = vars(model).get(CALLBACK_FACTORY)
    if isinstance(factory, AddHoldCallback) and factory.hold.reason is None:
        return factory.hold
    return None


def release_hold(model: BaseAlgorithm) -> None:
    """Take the hold off a model, if it has one. It is then a stock model, whose file opens without this package."""
    factory = vars(model).get(CALLBACK_FACTORY)
    if isinstance(factory, AddHoldCallback):
        factory.restore_settings(model)
        factory.hold.reason = factory.hold.reason or "it was released"
        delattr(model, CALLBACK_FACTORY)


def put_hold(model: BaseAlgorithm, hold: Hold | Tether) -> None:
    """Hold a model from its next ``learn`` on, in place of any earlier hold."""
    release_hold(model)
    setattr(model, CALLBACK_FACTORY, AddHoldCallback(hold))


class HoldCallback(BaseCallback):
    """Tells the hold of each step, pulls the network back after its updates, and keeps the exploration low."""

    model: Any

    def __init__(self, factory: AddHoldCallback) -> None:
        super().__init__()
        self.factory = factory
        self.hold = factory.hold
        self._puller: Puller | None = None

    def _on_training_start(self) -> None:
        self.factory.restore_settings(self.model)  # an earlier call may have been interrupted, or saved while it ran
        if self.hold.reason is not None:
            return
        self.factory.keep_exploration_low(self.model)
        if isinstance(self.hold, Hold):
            self._puller = TablePuller(self, self.hold)
        else:
            self._puller = TetherPuller(self, self.hold)

    def _on_step(self) -> bool:
        if self._puller is None:
            return True
        if self.hold.reason is None:
            self._puller.hear(self.locals)
            if self.hold.reason is not None:
                self._let_go()
        self.logger.record("gym_transfer/hold", self.hold.share)
        return True

    def _let_go(self) -> None:
        message = f"the warm start has let go, because {self.hold.reason}"
        # A table that was refuted has led the agent nowhere, so it must explore anew.
        if isinstance(self.hold, Hold):
            self.model.exploration_schedule.restarted_at = 1 - progress_remaining(self.model)
            message += ". The model's own schedule of exploration starts again"
        warnings.warn(message, stacklevel=3)

    def _pull(self, is_last: bool) -> None:
        if self._puller is not None and self.hold.reason is None:
            self._puller.pull(is_last)

    def _on_rollout_start(self) -> None:
        self._pull(is_last=False)

    def _on_training_end(self) -> None:
        self._pull(is_last=True)
        self.factory.restore_settings(self.model)
        if get_hold(self.model) is None:
            release_hold(self.model)
