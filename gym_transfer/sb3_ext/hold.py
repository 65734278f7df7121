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

_EPSILON = 0.1
_BATCH = 512
_STRENGTH = 2.0
_REVIEW_EVERY = 250
_CONVINCING_STEPS = 1000
_HOLDS: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()  # an attribute would be saved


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
        self.model, self.network, self.targets, self.table, self.rng = model, network, targets, table, rng
        self.space, self.key = space, lambda state: as_key(state if state_key is None else state_key(state))
        self.rows = {self.key(state): row for row, state in enumerate(states)}
        numbers = spaces.Discrete(len(states) + 1)  # the last stands for all states outside the table
        self.seen = WorldModel(numbers, spaces.Discrete(table.shape[1]))
        self.held, self.position = np.arange(len(states)), model.replay_buffer.pos
        self.over = False
        self.own_settings = model.exploration_schedule, model.exploration_initial_eps
        if (earlier := _HOLDS.pop(model, None)) is not None:
            self.own_settings = earlier[1]
            earlier[0].remove()
        schedule, cap = self.own_settings[0], _EPSILON
        model.learning_starts, model.exploration_initial_eps = 0, min(model.exploration_initial_eps, _EPSILON)
        model.exploration_schedule = lambda progress: min(cap, schedule(progress))
        if pull:
            _HOLDS[model] = model.policy.optimizer.register_step_pre_hook(self._pull), self.own_settings

    def _pull(self, *_: object) -> None:
        if not self.over:
            self._review()
        if not len(self.held):
            return
        rows = self.held if len(self.held) <= _BATCH else self.rng.choice(self.held, _BATCH, replace=False)
        targets = self.targets.take(rows)
        with torch.enable_grad():
            hinge = (targets.margin - lead(self.network.scores(targets)[0], targets.best)).relu()
            if not hinge.any():
                return
            weights: Any = [weight for weight in self.network.module.parameters() if weight.grad is not None]
            pulls = torch.autograd.grad(hinge.square().sum(), weights)
        own, ours = (torch.stack([g.norm() for g in grads]).norm() for grads in ([w.grad for w in weights], pulls))
        factor = _STRENGTH * (hinge.max().item() / targets.margin) * own / ours.clamp_min(1e-30)
        for weight, pull in zip(weights, pulls, strict=True):
            weight.grad += factor * pull

    def _row(self, observation: Any) -> int:
        space = self.space
        if isinstance(space, spaces.Discrete):
            return self.rows.get(self.key(observation.item()), len(self.table))
        if isinstance(space, spaces.Dict):
            observation = {n: x.item() if isinstance(space[n], spaces.Discrete) else x for n, x in observation.items()}
        return self.rows.get(self.key(own_layout(observation, space)), len(self.table))

    def _review(self) -> None:
        """Read what the replay buffer has gained, and let go of the states in which it refutes the table."""
        model, buffer = self.model, self.model.replay_buffer
        fresh = (buffer.pos - self.position) % buffer.buffer_size
        if fresh * buffer.n_envs < min(_REVIEW_EVERY, buffer.buffer_size * buffer.n_envs // 2):
            return
        for place in np.ndindex(fresh, buffer.n_envs):
            at: Any = ((self.position + place[0]) % buffer.buffer_size, place[1])
            if buffer.optimize_memory_usage:
                after = pick(buffer.observations, ((at[0] + 1) % buffer.buffer_size, at[1]))  # type: ignore[arg-type]
            else:
                after = pick(buffer.next_observations, at)
            state, over = self._row(pick(buffer.observations, at)), buffer.dones[at] and not buffer.timeouts[at]
            if state < len(self.table):
                self.seen.observe(state, int(buffer.actions[at].item()), buffer.rewards[at], self._row(after), over)
        self.position = buffer.pos
        refuted, visits = refuted_states(self.table, self.seen, self.table.gamma or model.gamma)
        self.held = np.flatnonzero(~refuted)
        if visits[refuted].sum() > max(_CONVINCING_STEPS, visits.sum() / 2):
            self._give_up()

    def _give_up(self) -> None:
        model, self.held = self.model, self.held[:0]
        schedule, model.exploration_initial_eps = self.own_settings
        spent = 1 - progress_remaining(model)
        model.exploration_schedule = lambda progress: schedule(min(1.0, progress + spent))
        self.over = True
