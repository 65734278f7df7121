"""The *hold*, which keeps DQN from erasing a table for as long as its experience does not speak against that."""

import warnings
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.data.transition import Transition
from gym_transfer.sb3_ext.warm.tables import ObservedTable
from gym_transfer.states import as_key, batches, describe
from gym_transfer.warm_start.audit import Audit, Step

STEPS_BETWEEN_REVIEWS = 250
# Steps in states that the table lacks count against it, once there are so many.
_FEWEST_STEPS_OUTSIDE = 1000


class Hold:
    """A table that a model is being held to, and the evidence against it. `get_hold` returns a model's.

    Attributes:
        is_held: For each row of the table, whether the network is pulled towards its best action.
        reason: Why the hold has let go, or None while it lasts.
        pulls: Whether the network is pulled at all. If not, only the model's exploration is kept low.
    """

    def __init__(self, table: ObservedTable, is_fitted: np.ndarray, pulls: bool, rng: np.random.Generator) -> None:
        assert table.gamma is not None
        self.table = table
        self.pulls = pulls
        self.rng = rng
        self.reason: str | None = None

        self._audit = Audit(table.q, table.gamma)
        self._is_fitted = is_fitted & self._audit.has_advice
        self.is_held = self._is_fitted
        self._unheard: list[Step] = []
        self._steps_outside = 0
        self._steps_since_review = 0

    @property
    def share(self) -> float:
        """The share of the states that the network took from the table in which that still stands."""
        return int(self.is_held.sum()) / max(int(self._is_fitted.sum()), 1)

    def _key(self, observation: Any) -> Hashable:
        if self.table.state_key is None:
            return as_key(observation)
        return as_key(self.table.state_key(observation))

    @cached_property
    def _rows(self) -> dict[Hashable, int]:
        return {self._key(batches.value_at(self.table.observations, row)): row for row in range(len(self.table.q))}

    def row_of(self, observation: Any) -> int:
        """Return the row of an observation, or the number of rows if it has none."""
        return self._rows.get(self._key(observation), len(self.table.q))

    def begin(self, env: int, state: Hashable) -> None:
        """An episode starts, for a recorder."""

    def listen(self, transition: Transition) -> None:
        """Hear a step between two rows, for a recorder."""
        if self.reason is not None:
            return
        outside = len(self.table.q)
        if transition.state == outside:
            self._steps_outside += 1
        # A normaliser keeps no exact copy of an episode's last observation.
        elif not (transition.truncated and transition.next_state == outside):
            column = int(transition.action)
            self._unheard.append(
                Step(transition.state, column, transition.reward, transition.next_state, transition.terminated)
            )
        self._steps_since_review += 1
        if self._steps_since_review >= STEPS_BETWEEN_REVIEWS:
            self._review()

    def _review(self) -> None:
        """Let go of the states in which the table is refuted, and of all if most steps are taken in those."""
        self._steps_since_review = 0
        self._audit.hear(self._unheard)
        self._unheard = []
        verdict = self._audit.verdict()
        is_refuted = verdict.is_broken | verdict.is_beaten
        self.is_held = self._is_fitted & ~is_refuted

        steps_outside = self._steps_outside if self._steps_outside >= _FEWEST_STEPS_OUTSIDE else 0
        if not verdict.visits.any():
            if 0 < steps_outside < _FEWEST_STEPS_OUTSIDE + STEPS_BETWEEN_REVIEWS:
                warnings.warn(
                    f"none of {steps_outside:,} observations was one of the table's, so the warm start cannot check "
                    "the table, and will hold it for good. Give the table a state_key, or call release_hold(model)",
                    stacklevel=2,
                )
            return
        steps_where_broken = verdict.visits[verdict.is_broken].sum()
        steps_where_beaten = verdict.visits[verdict.is_beaten & ~verdict.is_broken].sum()
        steps_against = {
            "in which the table's policy earns next to none of what it promised": steps_where_broken,
            "in which another action earns clearly more": steps_where_beaten,
            "that the table has no row for": steps_outside,
        }
        n_steps = verdict.visits[self._audit.has_advice].sum() + steps_outside
        if sum(steps_against.values()) > n_steps / 2:
            cause = max(steps_against, key=steps_against.__getitem__)
            self.reason = f"{steps_against[cause]:,.0f} of {n_steps:,.0f} steps were taken in states {cause}"
            self.is_held = np.zeros_like(self.is_held)

    def __getstate__(self) -> dict[str, Any]:
        # Model files hold the versioned format rather than our attributes.
        self._audit.hear(self._unheard)
        self._unheard = []
        arrays = self._audit.to_arrays() | {"q": self.table.q, "is_fitted": self._is_fitted, "is_held": self.is_held}
        header = {
            "observations": batches.pack(self.table.observations, "observations", arrays),
            "space": describe.space_to_json(self.table.space),
            "gamma": self.table.gamma,
            "is_one_frame": self.table.is_one_frame,
            "pulls": self.pulls,
            "rng": self.rng.bit_generator.state,
            "reason": self.reason,
            "steps": [self._steps_outside, self._steps_since_review],
        }
        return {"data": storage.pack("hold", header, arrays), "state_key": self.table.state_key}

    def __setstate__(self, state: dict[str, Any]) -> None:
        def build(header: dict[str, Any], arrays: storage.Arrays) -> Hold:
            table = ObservedTable(
                q=arrays["q"],
                gamma=header["gamma"],
                state_key=state["state_key"],
                observations=batches.unpack(header["observations"], arrays),
                space=describe.space_from_json(header["space"]),
                is_one_frame=header["is_one_frame"],
            )
            hold = Hold(table, arrays["is_fitted"], header["pulls"], np.random.default_rng(0))
            hold.rng.bit_generator.state = header["rng"]
            hold.reason = header["reason"]

            hold.is_held = arrays["is_held"]
            hold._audit.restore(arrays)
            hold._steps_outside, hold._steps_since_review = header["steps"]
            return hold

        vars(self).update(vars(storage.load(state["data"], "hold", build)))

    def __repr__(self) -> str:
        if self.reason is not None:
            return f"Hold(let go, because {self.reason})"
        return f"Hold({self.share:.0%} of {np.count_nonzero(self._is_fitted):,} states)"
