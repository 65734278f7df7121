"""Holding a Q-table against the steps that are really taken, by a test that noise does not fool.

If the table is right, the outcome ``X = r + γ max Q(s')`` of each step has the mean ``Q(s, a)``. For each state and
action, the audit bets a share of its wealth that the outcomes are lower than that, and another that they are higher
than the state's value. A fair bet does not grow. So by Ville's inequality, the chance that any wealth ever reaches
``n_bets / FALSE_ALARM_RATE`` is below that rate, however often the audit looks and whatever the agent does.
"""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gym_transfer import storage
from gym_transfer.mdp.tables import best_actions, finite_table
from gym_transfer.worlds.counted.model import WorldModel

FALSE_ALARM_RATE = 0.001
"""The most chance that a right table is ever refuted anywhere. It holds if no step's outcome lies farther outside the
table's values than these lie apart."""

_STAKES = np.array([0.1, 0.4, 0.95])
# A promise is broken if the table's policy earns less than it by this share of its size.
_SHORTFALL = 0.95
# Another action must be better by this share of the largest value.
_CLEAR_LEAD = 0.1
_ROUNDING = 1e-9


class Step(NamedTuple):
    """A step between two rows of the table. A state that has no row has the number of rows."""

    row: int
    column: int
    reward: float
    next_row: int
    terminated: bool


class Verdict(NamedTuple):
    """For each row of the table.

    Attributes:
        is_broken: Whether the table's policy earns next to none of what the table promised there.
        is_beaten: Whether another action is known to earn clearly more.
        visits: The steps that were taken there.
    """

    is_broken: np.ndarray
    is_beaten: np.ndarray
    visits: np.ndarray


class Audit:
    """Gathers the evidence against a table.

    A table whose values are off, but whose policy works, stands. That is so when a reward falls with time, for example.

    Attributes:
        has_advice: Which rows prefer some actions to others.
    """

    def __init__(self, q: np.ndarray, gamma: float) -> None:
        self.gamma = min(gamma, 0.9999)
        self._q = finite_table(q)
        self._values = self._q.max(axis=1)
        self._is_greedy = best_actions(q)
        self.has_advice = self._is_greedy.any(axis=1) & ~self._is_greedy.all(axis=1)
        lowest = min(self._q.min(), 0)
        highest = max(self._q.max(), 0)
        self._bounds = (2 * lowest - highest, 2 * highest - lowest)
        n_rows, n_columns = q.shape
        self._seen = WorldModel(spaces.Discrete(n_rows + 1), spaces.Discrete(n_columns))
        self._seen.notices_changes = False  # one row stands for all states that the table lacks
        # The first axis is that of the two bets: on lower outcomes, and on higher ones.
        self._log_wealth = np.zeros((2, n_rows, n_columns, len(_STAKES)))
        self._has_won = np.zeros((2, n_rows, n_columns), dtype=bool)

    def _outcomes(self, rewards: np.ndarray, next_rows: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        return rewards + self.gamma * np.append(self._values, 0)[next_rows] * ~terminated

    def hear(self, steps: list[Step]) -> None:
        """Take in some steps, each from a state that has a row."""
        if not steps:
            return
        for step in steps:
            self._seen.observe(step.row, step.column, step.reward, step.next_row, step.terminated)
        rows, columns, rewards, next_rows, terminated = map(np.array, zip(*steps, strict=True))
        lowest, highest = self._bounds
        outcomes = self._outcomes(rewards, next_rows, terminated).clip(lowest, highest)
        values = self._values[rows]
        gains_if_lower = self._is_greedy[rows, columns] * (values - outcomes) / (highest - values)
        gains_if_higher = (outcomes - values) / (values - lowest)
        for bet, gains in enumerate([gains_if_lower, gains_if_higher]):
            np.add.at(self._log_wealth[bet], (rows, columns), np.log1p(gains[:, None] * _STAKES))
        self._has_won |= self._log_wealth.max(axis=3) >= np.log(self._log_wealth.size / FALSE_ALARM_RATE)

    def verdict(self) -> Verdict:
        """Return what the steps so far say. Nothing is refuted until a bet has been won."""
        n_rows, n_columns = self._q.shape
        nowhere = np.zeros(n_rows, dtype=bool)
        steps = self._seen.counts.seen()
        row_of_node = np.array(self._seen.graph.keys, dtype=int)
        rows = row_of_node[steps.pairs // n_columns]
        visits = np.bincount(rows, steps.weights, n_rows)
        if not self._has_won.any():
            return Verdict(nowhere, nowhere, visits)

        # Each surprise that a bet has proved changes the value of all states from which the table's policy leads there.
        columns = steps.pairs % n_columns
        next_rows = row_of_node[steps.next_states]
        counts = steps.weights * self._is_greedy[rows, columns]
        chances = counts / np.maximum(np.bincount(rows, counts, n_rows), 1)[rows]
        surprises = self._outcomes(steps.rewards, next_rows, steps.terminated) - self._values[rows]
        surprises *= self._has_won[:, rows, columns].any(axis=0)
        goes_on = ~steps.terminated & (next_rows < n_rows)
        transitions = sparse.csc_array((chances[goes_on], (rows[goes_on], next_rows[goes_on])), shape=(n_rows, n_rows))
        system = sparse.identity(n_rows, format="csc") - self.gamma * transitions
        changes = np.atleast_1d(spsolve(system, np.bincount(rows, chances * surprises, n_rows)))

        is_broken = self.has_advice & (changes < -_SHORTFALL * np.abs(self._values) - _ROUNDING)
        if not self._has_won[1].any():
            return Verdict(is_broken, nowhere, visits)
        earned = self._values + changes
        best_other = np.where(self._is_greedy, -np.inf, self._seen.plan(self.gamma)[:n_rows]).max(axis=1)
        is_beaten = (visits > 0) & (best_other > earned + _CLEAR_LEAD * np.abs(earned).max())
        return Verdict(is_broken, is_beaten & self.has_advice, visits)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the evidence, for a file."""
        return {"seen": storage.nest(self._seen.to_bytes()), "log_wealth": self._log_wealth, "has_won": self._has_won}

    def restore(self, arrays: Any) -> None:
        """Invert `to_arrays`."""
        self._seen = WorldModel.load(arrays["seen"].tobytes())
        self._seen.notices_changes = False
        self._log_wealth[:] = arrays["log_wealth"]
        self._has_won[:] = arrays["has_won"]
