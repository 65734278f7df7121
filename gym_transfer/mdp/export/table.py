"""The exact table that ``model`` and ``search`` fill, between state keys."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import gymnasium as gym

from gym_transfer import _checks
from gym_transfer.data.counts import OutcomeCount, TransitionCounts
from gym_transfer.mdp.assemble import Steps, assemble
from gym_transfer.mdp.export.sandbox import ExportError
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import Codec, KeyFunction, StateIndex


def _mean_reward(outcome: OutcomeCount) -> float:
    """Stored tables know their MDP by a digest, so this must round as it always has. The running mean would not."""
    if outcome.lowest == outcome.highest:
        return outcome.lowest
    return outcome.total / outcome.count


class ExportTable:
    """Transitions with their probabilities.

    Attributes:
        states: Every key met, in order.
        starts: The weight of each first state.
        outcomes: For each ``(key, action)``, the probability and the rewards of each ``(next key, terminated)``.
    """

    def __init__(self, max_states: int) -> None:
        self.max_states = max_states
        self.states = StateIndex()
        self.starts: Counter[Hashable] = Counter()
        self.outcomes: TransitionCounts[tuple[Hashable, int], Hashable] = TransitionCounts()
        self.notes: list[str] = []
        self.exact = True

    def doubt(self, reason: str) -> None:
        """Keep the table, but as an estimate."""
        self.exact = False
        if reason not in self.notes:
            self.notes.append(reason)

    def actions(self, key: Hashable, n_actions: int) -> list[int]:
        """Return the actions that have outcomes in a state."""
        return [action for action in range(n_actions) if (key, action) in self.outcomes]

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
        self.outcomes.add((key, action), next_key, terminated, reward, weight)

    def build(self, env: gym.Env, state_key: KeyFunction | None, method: str, seed: int | None) -> FiniteMDP:
        """Make the MDP."""
        codec = Codec.of_env(env, state_key)
        index = self.states
        if codec.numbered:
            space: Any = env.observation_space
            outside = codec.rows(index.states, space.n) < 0
            if outside.any():
                key = index.states[outside.argmax()]
                raise ExportError(f"the environment gave {key!r}, which is not in its {space}")

        n_actions = int(_checks.discrete_actions(env.action_space).n)
        rows = []
        for (key, action), outcomes in self.outcomes.items():
            pair = index[key] * n_actions + action
            for (next_key, terminated), outcome in outcomes.items():
                rows.append((pair, index[next_key], terminated, outcome.count, _mean_reward(outcome)))
        starts = {index[key]: weight for key, weight in self.starts.items()}

        # Whatever the doubt, the weights are probabilities and the states are enumerated.
        steps = Steps.from_rows(rows)
        mdp = assemble(steps, index.states, codec, starts, exact=True, method=method, notes=self.notes, seed=seed)
        mdp.exact = self.exact
        return mdp


class TooManyStates(ExportError):
    """An environment has more states than ``max_states``."""


def check_state_limit(n_states: int, max_states: int) -> None:
    """Refuse more states than the user allowed."""
    if n_states > max_states:
        raise TooManyStates(
            f"there are more than max_states={max_states:,} states; raise it, or pass a coarser state_key"
        )
