"""The tether of a DQN that was started from a table. A table tells the best actions, and its steps can refute it."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gym_transfer import storage
from gym_transfer.data.transition import Transition
from gym_transfer.sb3_ext.warm.tables import ObservedTable
from gym_transfer.states import as_key, batches, describe
from gym_transfer.warm_start.audit import Audit, Step
from gym_transfer.warm_start.tether import Tether

STEPS_BETWEEN_REVIEWS = 250
# Steps in states that the table lacks count against it, once there are so many.
_FEWEST_STEPS_OUTSIDE = 1000
# Each pull halves the way back to the start. After so many, the weights go all the way.
_MOST_HALVINGS = 4


class TableTether(Tether):
    """A `Tether` that is *taut* for as long as no step speaks against the table: no best action may be lost.

    One lost action can close a door to half of the world, and a few episodes need not show that. Once the table is
    refuted anywhere, or cannot be checked, this is a tether like any other. It lets go at once if most steps are taken
    where the table is refuted.

    Attributes:
        is_fitted: For each row of the table, whether the network has taken its best action.
        is_taut: Whether all of those must keep it.
        pulls: Whether the network is pulled at all. If not, only the model's exploration is kept low.
    """

    def __init__(
        self,
        weights: Iterable[torch.Tensor],
        table: ObservedTable,
        is_fitted: np.ndarray,
        pulls: bool,
        rng: np.random.Generator,
    ) -> None:
        assert table.gamma is not None
        super().__init__(weights)
        self.table = table
        self.pulls = pulls
        self.rng = rng
        self.is_taut = True
        self._audit = Audit(table.q, table.gamma)
        self.is_fitted = is_fitted & self._audit.has_advice
        self._unheard: list[Step] = []
        self._steps_outside = 0
        self._steps_since_review = 0
        self._has_no_start = False

    def hear(self, episode_return: float) -> None:
        if not self.is_taut:
            super().hear(episode_return)

    def tie_if_untied(self, weights: Iterable[torch.Tensor]) -> None:
        """A file of version 1 holds no weights, so those with which the model learns on are its start."""
        if self._has_no_start:
            self._has_no_start = False
            self._tie(weights)

    @torch.no_grad()
    def pull_taut(self, weights: Iterable[torch.Tensor], has_lost_an_action: Callable[[], bool]) -> None:
        """Move the weights straight back towards their start, until the network picks the table's actions again."""
        weights = list(weights)
        for share in [0.5] * _MOST_HALVINGS + [1.0]:
            if not has_lost_an_action():
                return
            for weight, start in zip(weights, self._starts_of(weights), strict=True):
                weight.lerp_(start, share)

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

    def check(self, transition: Transition) -> None:
        """Hold a step between two rows against the table."""
        if self.reason is not None:
            return
        outside = len(self.table.q)
        if transition.state == outside:
            self._steps_outside += 1
        else:
            column = int(transition.action)
            self._unheard.append(
                Step(transition.state, column, transition.reward, transition.next_state, transition.terminated)
            )
        self._steps_since_review += 1
        if self._steps_since_review >= STEPS_BETWEEN_REVIEWS:
            self._review()

    def _review(self) -> None:
        """Slacken if the table is refuted anywhere, and let go if most steps are taken where it is."""
        self._steps_since_review = 0
        self._audit.hear(self._unheard)
        self._unheard = []
        verdict = self._audit.verdict()
        steps_outside = self._steps_outside if self._steps_outside >= _FEWEST_STEPS_OUTSIDE else 0
        if verdict.is_broken.any() or verdict.is_beaten.any():
            self.is_taut = False
        if not verdict.visits.any():  # the table knows none of the observations, so only the returns can tell
            self.is_taut = not steps_outside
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

    def __getstate__(self) -> dict[str, Any]:
        # Model files hold the versioned format rather than our attributes.
        self._audit.hear(self._unheard)
        self._unheard = []
        arrays = self._audit.to_arrays() | {"q": self.table.q, "is_fitted": self.is_fitted}
        if not self._has_no_start:
            arrays["tether"] = storage.nest(super().__getstate__()["data"])
        header = {
            "observations": batches.pack(self.table.observations, "observations", arrays),
            "space": describe.space_to_json(self.table.space),
            "gamma": self.table.gamma,
            "pulls": self.pulls,
            "is_taut": self.is_taut,
            "rng": self.rng.bit_generator.state,
            "reason": self.reason,
            "steps": [self._steps_outside, self._steps_since_review],
        }
        return {"data": storage.pack("hold", header, arrays), "state_key": self.table.state_key}

    def __setstate__(self, state: dict[str, Any]) -> None:
        def restore(header: dict[str, Any], arrays: storage.Arrays) -> None:
            observations = batches.unpack(header["observations"], arrays)
            space = describe.space_from_json(header["space"])
            table = ObservedTable(arrays["q"], header["gamma"], state["state_key"], observations, space)
            rng = np.random.default_rng(0)
            rng.bit_generator.state = header["rng"]
            TableTether.__init__(self, [torch.zeros(0)], table, arrays["is_fitted"], header["pulls"], rng)
            self._audit.restore(arrays)
            self._steps_outside, self._steps_since_review = header["steps"]
            self._has_no_start = "tether" not in arrays
            if "tether" in arrays:
                Tether.__setstate__(self, {"data": arrays["tether"].tobytes()})
            self.reason = header["reason"]
            if header["version"] == 1:
                self.is_taut = np.array_equal(arrays["is_held"], arrays["is_fitted"])
            else:
                self.is_taut = header["is_taut"]

        storage.load(state["data"], "hold", restore)

    def __repr__(self) -> str:
        if self.reason is None and self.is_taut:
            return f"Tether(taut in {np.count_nonzero(self.is_fitted):,} states)"
        return super().__repr__()
