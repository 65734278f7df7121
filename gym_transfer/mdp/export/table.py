"""The exact table that ``model`` and ``search`` fill, between state keys."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import gymnasium as gym

from gym_transfer import _checks
from gym_transfer.data.counts import TransitionCounts
from gym_transfer.mdp.assemble import Steps, assemble, own_numbering
from gym_transfer.mdp.export.sandbox import ExportError
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import KeyFunction, StateIndex


class ExportTable:
    """Transitions with their probabilities.

    Attributes:
        states: Every key met, in order.
        starts: The weight of each first state.
        table: For each ``(key, action)``, the probability and the rewards of each ``(next key, terminated)``.
    """

    def __init__(self, max_states: int) -> None:
        self.max_states = max_states
        self.states = StateIndex()
        self.starts: Counter[Hashable] = Counter()
        self.table: TransitionCounts[tuple[Hashable, int], Hashable] = TransitionCounts()
        self.notes: list[str] = []
        self.exact = True

    def doubt(self, reason: str) -> None:
        """Keep the table, but as an estimate."""
        self.exact = False
        self.notes += [reason] * (reason not in self.notes)

    def meet(self, key: Hashable) -> None:
        """Number a state if it is new."""
        if key not in self.states:
            check_state_limit(len(self.states) + 1, self.max_states)
            self.states.add(key)

    def start(self, key: Hashable, weight: Any = 1) -> None:
        """Record a first state."""
        self.meet(key)
        self.starts[key] += weight

    def add(
        self, key: Hashable, action: int, next_key: Hashable, reward: float, terminated: bool, weight: float = 1
    ) -> None:
        """Record a transition."""
        self.meet(key)
        self.meet(next_key)
        self.table.add((key, action), next_key, terminated, reward, weight)

    def build(self, env: gym.Env, state_key: KeyFunction | None, method: str, seed: int | None) -> FiniteMDP:
        """Make the MDP."""
        index, n_actions = self.states, int(_checks.discrete_actions(env.action_space).n)
        numbering = own_numbering(env.observation_space, state_key)
        if numbering is not None and (strange := index.keys() - numbering.keys()):
            raise ExportError(f"the environment gave {strange.pop()!r}, which is not in its {env.observation_space}")
        steps = Steps.from_rows(
            (index[key] * n_actions + action, index[end], terminated, cell.count, cell.reward)
            for (key, action), cells in self.table.items()
            for (end, terminated), cell in cells.items()
        )
        starts = {index[key]: weight for key, weight in self.starts.items()}
        mdp = assemble(
            steps, index.states, numbering, n_actions, starts, exact=True, method=method, notes=self.notes, seed=seed
        )
        mdp.exact = self.exact  # whatever the doubt, the weights are probabilities and the states are enumerated
        return mdp


class TooManyStates(ExportError):
    """An environment has more states than ``max_states``."""


def check_state_limit(n_states: int, max_states: int) -> None:
    """Refuse more states than the user allowed."""
    if n_states > max_states:
        raise TooManyStates(
            f"there are more than max_states={max_states:,} states; raise it, or pass a coarser state_key"
        )
