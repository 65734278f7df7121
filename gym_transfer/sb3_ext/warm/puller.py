"""Telling a tether the steps of ``learn``, and having it pull the model's network back after its updates."""

from collections.abc import Hashable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from gym_transfer.data.transition import Transition
from gym_transfer.sb3_ext.recorder import CallbackDispatcher
from gym_transfer.sb3_ext.warm.networks import lead, make_targets, network_of
from gym_transfer.sb3_ext.warm.students import student_of
from gym_transfer.sb3_ext.warm.table_tether import TableTether
from gym_transfer.sb3_view.view import ModelView
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.warm_start.tether import Tether

_N_RECENT = 64
# Each environment in turn replaces one of the recent observations, once in so many steps of all environments together.
# The recent ones so reach back about a thousand steps.
_REPLACE_EVERY = 16
_STEPS_BETWEEN_PULLS = 8
# Of a larger table, each pull looks at a random sample of so many states.
_MOST_STATES = 1024


class Puller:
    """Serves a tether during one call of ``learn``."""

    def __init__(self, callback: BaseCallback, tether: Tether) -> None:
        self.model: Any = callback.model
        self.tether = tether
        self._student = student_of(self.model)
        self._recent: list[Batch] = []
        self._n_seen = 0
        self._n_seen_at_pull = 0
        self._rewards: dict[Hashable, list[float]] = {}
        view = ModelView(self.model)
        if not isinstance(tether, TableTether):
            self._dispatcher = CallbackDispatcher(callback, self, view.whole, None)
            return
        table = tether.table
        level = view.fitting([table.space], "table of the warm start")
        tether.tie_if_untied(self._student.actor_weights())
        self._network = network_of(self.model, level, tether.rng)
        self._targets = make_targets(table.observations, table.q, self.model.device)
        self._targets = self._targets.take(np.flatnonzero(tether.is_fitted))
        self._dispatcher = CallbackDispatcher(callback, self, level, lambda seen, _: tether.row_of(seen))

    def begin(self, env: Hashable, state: Any) -> None:
        """An episode starts, for a recorder."""
        self._rewards[env] = []

    def listen(self, transition: Transition) -> None:
        """Hear a step, for a recorder. The tether is told the discounted return of each whole episode."""
        if isinstance(self.tether, TableTether):
            self.tether.check(transition)
        rewards = self._rewards.get(transition.env)
        if rewards is None:
            return
        rewards.append(transition.reward)
        if transition.terminated or transition.truncated:
            self.tether.hear(np.dot(rewards, self.model.gamma ** np.arange(len(rewards))))

    def hear(self, values: dict[str, Any]) -> None:
        """Take in the local variables of ``learn`` after a step."""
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
        """Pull the network back after its updates."""
        tether = self.tether
        student = self._student
        if isinstance(tether, TableTether) and not tether.pulls:
            return
        if isinstance(tether, TableTether) and tether.is_taut:
            self._pull_taut(tether)
        elif self._n_seen - self._n_seen_at_pull >= (1 if is_last else _STEPS_BETWEEN_PULLS):
            self._n_seen_at_pull = self._n_seen
            with student.in_mode(training=False):
                tether.pull(student.actor_weights(), partial(student.behavior, batches.concatenate(self._recent)))

    def _pull_taut(self, tether: TableTether) -> None:
        targets = self._targets
        if len(targets.values) > _MOST_STATES:
            targets = targets.take(tether.rng.choice(len(targets.values), _MOST_STATES, replace=False))

        def has_lost_an_action() -> bool:
            scores, _ = self._network.scores(targets)
            return bool((lead(scores, targets.best) <= 0).any())

        if len(targets.values):
            tether.pull_taut(self._student.actor_weights(), has_lost_an_action)
