"""Keeping DQN from erasing a warm start, for as long as its experience does not speak against the table."""

import weakref
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from gym_transfer._internals.sb3 import progress_remaining
from gym_transfer.mdp import QTable
from gym_transfer.sb3_ext.networks import Targets, ValueNetwork, lead
from gym_transfer.sb3_ext.observations import own_layout
from gym_transfer.states import KeyFunction, as_key
from gym_transfer.states.observations import pick
from gym_transfer.world.audit import refuted_states
from gym_transfer.world.model import WorldModel

_HIGHEST_EPSILON = 0.1
_BATCH = 512
# Where the best action has lost its whole lead, the hook's gradient is so many times as long as the update's own.
_STRENGTH = 2.0
# The table is held against the replay buffer after so many new steps.
_REVIEW_EVERY = 250
# The hook ends once most steps, and at least so many, were taken in states in which the table is refuted.
_CONVINCING_STEPS = 1000
# Each model's hook and its own exploration settings. They are kept here, because SB3 would save an attribute.
_HOOKS: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def _norm(gradients: Any) -> torch.Tensor:
    return torch.stack([gradient.norm() for gradient in gradients]).norm()


def _from_buffer(observation: Any, space: gym.Space) -> Any:
    """An observation as the environment gave it. A buffer holds a Discrete one in an array of shape (1,)."""
    if isinstance(space, spaces.Discrete):
        return observation.item()
    if isinstance(space, spaces.Dict):
        return {name: _from_buffer(observation[name], part) for name, part in space.items()}
    return own_layout(observation, space)


class RetentionHook:
    """A hook before each step of the model's optimiser.

    DQN's updates wear down the small lead of the best action, most of all where few states are ever visited. The hook
    adds the gradient of a hinge on that lead, scaled to outweigh the update's own.
    """

    def __init__(
        self,
        model: Any,
        network: ValueNetwork,
        targets: Targets,
        table: QTable,
        states: list[Any],
        space: gym.Space,
        state_key: KeyFunction | None,
        rng: np.random.Generator,
        pull: bool,
    ) -> None:
        self.model = model
        self.network = network
        self.targets = targets
        self.table = table
        self.rng = rng
        self.space = space
        self.state_key = state_key
        self.rows = {self._key(state): row for row, state in enumerate(states)}
        numbers = spaces.Discrete(len(states) + 1)  # the last stands for all states outside the table
        self.seen = WorldModel(numbers, spaces.Discrete(table.shape[1]))
        self.held = np.arange(len(states))
        self.position = model.replay_buffer.pos
        self.over = False

        self.own_settings = (model.exploration_schedule, model.exploration_initial_eps)
        if model in _HOOKS:  # an earlier warm start has already changed the model's settings
            handle, self.own_settings = _HOOKS.pop(model)
            handle.remove()
        schedule, _ = self.own_settings
        highest_epsilon = _HIGHEST_EPSILON  # a saved schedule takes its local variables along
        model.learning_starts = 0
        model.exploration_initial_eps = min(model.exploration_initial_eps, highest_epsilon)
        model.exploration_schedule = lambda progress: min(highest_epsilon, schedule(progress))
        if pull:
            handle = model.policy.optimizer.register_step_pre_hook(self._pull)
            _HOOKS[model] = (handle, self.own_settings)

    def _key(self, observation: Any) -> Any:
        if self.state_key is None:
            return as_key(observation)
        return as_key(self.state_key(observation))

    def _pull(self, *_: object) -> None:
        if not self.over:
            self._review()
        if not len(self.held):
            return
        rows: np.ndarray = self.held
        if len(rows) > _BATCH:
            rows = self.rng.choice(rows, _BATCH, replace=False)
        targets = self.targets.take(rows)
        with torch.enable_grad():
            scores = self.network.scores(targets)[0]
            hinge = (targets.margin - lead(scores, targets.best)).relu()
            if not hinge.any():
                return
            weights: Any = [weight for weight in self.network.module.parameters() if weight.grad is not None]
            pulls = torch.autograd.grad(hinge.square().sum(), weights)

        update_norm = _norm([weight.grad for weight in weights])
        share_lost = hinge.max().item() / targets.margin
        factor = _STRENGTH * share_lost * update_norm / _norm(pulls).clamp_min(1e-30)
        for weight, pull in zip(weights, pulls, strict=True):
            weight.grad += factor * pull

    def _row(self, observation: Any) -> int:
        return self.rows.get(self._key(_from_buffer(observation, self.space)), len(self.table))

    def _read_step(self, slot: int, env: int) -> None:
        buffer = self.model.replay_buffer
        place = (slot, env)
        state = self._row(pick(buffer.observations, place))
        if state == len(self.table):
            return
        if buffer.optimize_memory_usage:
            next_observation = pick(buffer.observations, ((slot + 1) % buffer.buffer_size, env))
        else:
            next_observation = pick(buffer.next_observations, place)
        action = int(buffer.actions[place].item())
        terminated = buffer.dones[place] and not buffer.timeouts[place]
        self.seen.observe(state, action, buffer.rewards[place], self._row(next_observation), terminated)

    def _review(self) -> None:
        """Read what the replay buffer has gained, and let go of the states in which it refutes the table."""
        buffer = self.model.replay_buffer
        n_new_slots = (buffer.pos - self.position) % buffer.buffer_size
        half_of_buffer = buffer.buffer_size * buffer.n_envs // 2
        if n_new_slots * buffer.n_envs < min(_REVIEW_EVERY, half_of_buffer):
            return
        for offset, env in np.ndindex(n_new_slots, buffer.n_envs):
            self._read_step((self.position + offset) % buffer.buffer_size, env)
        self.position = buffer.pos

        refuted, visits = refuted_states(self.table, self.seen, self.table.gamma or self.model.gamma)
        self.held = np.flatnonzero(~refuted)
        if visits[refuted].sum() > max(_CONVINCING_STEPS, visits.sum() / 2):
            self._give_up()

    def _give_up(self) -> None:
        """Let go of all states, and start the model's own schedule of ε from its beginning."""
        model = self.model
        self.held = self.held[:0]
        schedule, model.exploration_initial_eps = self.own_settings
        spent = 1 - progress_remaining(model)
        model.exploration_schedule = lambda progress: schedule(min(1.0, progress + spent))
        self.over = True
