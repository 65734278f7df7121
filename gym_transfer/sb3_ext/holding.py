"""Running a `Hold` during ``learn``. Model files name this module, so it must not move."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from gym_transfer._internals.sb3 import CALLBACK_FACTORY, progress_remaining, stock_callback
from gym_transfer.sb3_ext.frames import Frames
from gym_transfer.sb3_ext.hold import Hold
from gym_transfer.sb3_ext.networks import Targets, lead, make_targets, network_of
from gym_transfer.sb3_ext.recorder import CallbackDispatcher

_HIGHEST_EPSILON = 0.1
_BATCH = 512
# A pull begins once a best action has lost this share of its lead.
_SHARE_LOST = 0.5
_FEWEST_PULLS = 2
_MOST_PULLS = 32
_LONGEST_PULL = 0.01  # as a share of the length of the weights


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
    """

    def __init__(self, hold: Hold) -> None:
        self.hold = hold

    def __call__(self, callback: Any, progress_bar: bool = False) -> BaseCallback:
        return _WithHold(self.hold, callback, progress_bar)


class _WithHold(CallbackList):
    """The hold's callback and then the user's. It learns of its model only when training starts."""

    def __init__(self, hold: Hold, users_callback: Any, progress_bar: bool) -> None:
        super().__init__([_HoldCallback(hold)])
        self._users_callback = users_callback
        self._progress_bar = progress_bar

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        model = locals_["self"]
        self.init_callback(model)
        self.callbacks.append(stock_callback(model, self._users_callback, self._progress_bar))
        super().on_training_start(locals_, globals_)


def get_hold(model: BaseAlgorithm) -> Hold | None:
    """Return the hold that `warm_start` has put on a model, or None if there is none or it has let go."""
    factory = vars(model).get(CALLBACK_FACTORY)
    if isinstance(factory, AddHoldCallback) and factory.hold.reason is None:
        return factory.hold
    return None


def release_hold(model: BaseAlgorithm) -> None:
    """Take the hold off a model, if it has one. It is then a stock model, whose file opens without this package."""
    factory = vars(model).get(CALLBACK_FACTORY)
    if isinstance(factory, AddHoldCallback):
        _restore_settings(model, factory.hold)
        factory.hold.reason = factory.hold.reason or "it was released"
        delattr(model, CALLBACK_FACTORY)


def put_hold(model: BaseAlgorithm, hold: Hold) -> None:
    """Hold a model from its next ``learn`` on, in place of any earlier hold."""
    release_hold(model)
    setattr(model, CALLBACK_FACTORY, AddHoldCallback(hold))


def _restore_settings(model: Any, hold: Hold) -> None:
    if hold.own_learning_starts is not None:
        model.learning_starts = hold.own_learning_starts
        hold.own_learning_starts = None
    if isinstance(model.exploration_schedule, HeldSchedule):
        model.exploration_schedule = model.exploration_schedule.own


class _HoldCallback(BaseCallback):
    """Tells the hold of each step, pulls the network back after its updates, and keeps the exploration low."""

    model: Any

    def __init__(self, hold: Hold) -> None:
        super().__init__()
        self.hold = hold
        self._schedule: HeldSchedule | None = None

    def _on_training_start(self) -> None:
        model = self.model
        hold = self.hold
        _restore_settings(model, hold)  # an earlier call may have been interrupted, or saved while it ran
        if hold.reason is not None:
            return
        if hold.table.is_one_frame and not Frames.frame_spaces(model, hold.table.space):
            raise ValueError("the model was started under a frame stack; use the same wrappers, or call release_hold")
        frames = Frames(model, hold.table.space, hold.table.is_one_frame)
        self._network = network_of(model, partial(frames.inputs, rng=hold.rng))
        self._targets = make_targets(hold.table.observations, hold.table.q, model.device)
        self._dispatcher = CallbackDispatcher(
            self, hold, hold.table.space, deepcopy, read=lambda seen: hold.row_of(frames.latest(seen))
        )

        self._schedule = HeldSchedule(model.exploration_schedule)
        model.exploration_schedule = self._schedule
        model.exploration_rate = min(model.exploration_rate, _HIGHEST_EPSILON)
        # A warm-up of random steps would throw the table's start away. HER needs it, to have an episode to sample.
        if not isinstance(model.replay_buffer, HerReplayBuffer):
            hold.own_learning_starts = model.learning_starts
            model.learning_starts = 0

    def _on_step(self) -> bool:
        hold = self.hold
        if self._schedule is None:
            return True
        if hold.reason is None:
            self._dispatcher.read_locals(self.locals)
            if hold.reason is not None:
                self._schedule.restarted_at = 1 - progress_remaining(self.model)
                warnings.warn(
                    f"the warm start has let go of its table, because {hold.reason}. The model's own schedule of "
                    "exploration starts again",
                    stacklevel=2,
                )
        self.logger.record("gym_transfer/hold", hold.share)
        return True

    def _on_rollout_start(self) -> None:
        self._pull()

    def _on_training_end(self) -> None:
        self._pull()
        _restore_settings(self.model, self.hold)
        if self.hold.reason is not None and get_hold(self.model) is None:
            release_hold(self.model)

    def _pull(self) -> None:
        """DQN's updates wear down the small lead of the best action, most of all in states that it never visits."""
        if not self.hold.pulls or self.hold.reason is not None:
            return
        rows = np.flatnonzero(self.hold.is_held)
        n_updates = self.model.gradient_steps
        for _ in range(_MOST_PULLS if n_updates < 0 else np.clip(n_updates, _FEWEST_PULLS, _MOST_PULLS)):
            batch = rows if len(rows) <= _BATCH else self.hold.rng.choice(rows, _BATCH, replace=False)
            if not len(batch) or not self._restore_lead(self._targets.take(batch)):
                return

    @torch.enable_grad()
    def _restore_lead(self, targets: Targets) -> bool:
        """Take one step towards the full lead, if too much of it is lost. Return whether it was.

        The step has Polyak's length, which would just restore a single state's lead if the network were linear.
        """
        scores, _ = self._network.scores(targets)
        shortfalls = (targets.margin - lead(scores, targets.best)).relu()
        if shortfalls.max() < _SHARE_LOST * targets.margin:
            return False
        loss = shortfalls.square().sum()
        weights = [weight for weight in self._network.module.parameters() if weight.requires_grad]
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        with torch.no_grad():
            slope = _length(gradients).clamp_min(1e-30)
            length = torch.minimum(2 * loss / slope, _LONGEST_PULL * _length(weights))
            for weight, gradient in zip(weights, gradients, strict=True):
                weight -= length / slope * gradient
        return True


def _length(tensors: Any) -> torch.Tensor:
    return torch.stack([tensor.norm() for tensor in tensors]).norm()
