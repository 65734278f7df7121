"""How each kind of hold hears the steps of ``learn``, and pulls a model's network back after its updates."""

from collections.abc import Hashable
from copy import deepcopy
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from gym_transfer.data.transition import Transition
from gym_transfer.sb3_ext.frames import Frames
from gym_transfer.sb3_ext.recorder import CallbackDispatcher
from gym_transfer.sb3_ext.warm.hold import Hold
from gym_transfer.sb3_ext.warm.networks import Targets, lead, make_targets, network_of
from gym_transfer.sb3_ext.warm.students import student_of
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.warm_start.tether import Tether

_BATCH = 512
# A pull begins once a best action has lost this share of its lead.
_SHARE_LOST = 0.5
_FEWEST_PULLS = 2
_MOST_PULLS = 32
_LONGEST_PULL = 0.01  # as a share of the length of the weights

_N_RECENT = 64
# Each environment in turn replaces one of the recent observations, once in so many steps of all environments together.
# The recent ones so reach back about a thousand steps.
_REPLACE_EVERY = 16
_STEPS_BETWEEN_PULLS = 8


class Puller(Protocol):
    """Serves a hold during one call of ``learn``."""

    def hear(self, values: dict[str, Any]) -> None:
        """Take in the local variables of ``learn`` after a step."""

    def pull(self, is_last: bool) -> None:
        """Pull the network back after its updates."""


class TablePuller:
    """DQN's updates wear down the small lead of the best action, most of all in states that it never visits."""

    def __init__(self, callback: BaseCallback, hold: Hold) -> None:
        model = callback.model
        if hold.table.is_one_frame and not Frames.frame_spaces(model, hold.table.space):
            raise ValueError("the model was started under a frame stack; use the same wrappers, or call release_hold")
        frames = Frames(model, hold.table.space, hold.table.is_one_frame)
        self.model: Any = model
        self.hold = hold
        self._network = network_of(model, partial(frames.inputs, rng=hold.rng))
        self._targets = make_targets(hold.table.observations, hold.table.q, model.device)
        self._dispatcher = CallbackDispatcher(callback, hold, lambda seen, _: hold.row_of(frames.latest(seen)))

    def hear(self, values: dict[str, Any]) -> None:
        self._dispatcher.read_locals(values)

    def pull(self, is_last: bool) -> None:
        if not self.hold.pulls:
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


class TetherPuller:
    """Tells a tether the discounted return of each whole episode, and has it pull on recent observations."""

    def __init__(self, callback: BaseCallback, tether: Tether) -> None:
        self.model: Any = callback.model
        self.tether = tether
        self._student = student_of(self.model)
        self._recent: list[Batch] = []
        self._n_seen = 0
        self._n_seen_at_pull = 0
        self._rewards: dict[Hashable, list[float]] = {}
        self._dispatcher = CallbackDispatcher(callback, self, lambda seen, recorded_key: None)

    def begin(self, env: Hashable, state: Any) -> None:
        """An episode starts, for a recorder. One that starts with a warm-up of random steps tells nothing."""
        self._rewards.pop(env, None)
        if self.model.num_timesteps >= getattr(self.model, "learning_starts", 0):
            self._rewards[env] = []

    def listen(self, transition: Transition) -> None:
        """Hear a step, for a recorder."""
        rewards = self._rewards.get(transition.env)
        if rewards is None:
            return
        rewards.append(transition.reward)
        if transition.terminated or transition.truncated:
            self.tether.hear(np.dot(rewards, self.model.gamma ** np.arange(len(rewards))))

    def hear(self, values: dict[str, Any]) -> None:
        self._dispatcher.read_locals(values)
        for env in range(self.model.n_envs):
            self._n_seen += 1
            if len(self._recent) < _N_RECENT:
                self._remember(values["new_obs"], env)
            elif self._n_seen % _REPLACE_EVERY == 0:
                self._remember(values["new_obs"], self._n_seen // _REPLACE_EVERY % self.model.n_envs)

    def _remember(self, observations: Batch, env: int) -> None:
        self._recent.append(deepcopy(batches.select(observations, [env])))
        del self._recent[:-_N_RECENT]

    def pull(self, is_last: bool) -> None:
        if self._n_seen - self._n_seen_at_pull < (1 if is_last else _STEPS_BETWEEN_PULLS):
            return
        self._n_seen_at_pull = self._n_seen
        student = self._student
        with student.in_mode(training=False):
            self.tether.pull(student.actor_weights(), partial(student.behavior, batches.concatenate(self._recent)))
