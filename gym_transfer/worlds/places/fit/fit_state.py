"""What a learned world knows: its latest fit, and the steps since then, located on that fit's map."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.experience.store import Experience
from gym_transfer.worlds.places.check import WorldCheck
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.steps import PlaceSteps

# A fit is out of date once the steps since it are this share of its own, or the unfamiliar ones among them the next.
_GROWTH = 0.3
_UNFAMILIAR_GROWTH = 0.05
_FEWEST_UNFAMILIAR = 200
_SEGMENTS_AT_ONCE = 256


@dataclass(frozen=True)
class FitState:
    """A fit and the steps since.

    Attributes:
        place_map: What the fit has learned.
        check: Its check.
        steps: The steps that it was made from, and then later ones.
        n_fitted: How many of them it was made from.
        next_serial: The number of the experience's first segment that is not among them.
    """

    place_map: PlaceMap
    check: WorldCheck
    steps: PlaceSteps
    n_fitted: int
    next_serial: int

    def _with(self, segments: list[Segment]) -> PlaceSteps:

        steps = self.steps
        # The features of a million steps would not fit into memory at once.
        for start in range(0, len(segments), _SEGMENTS_AT_ONCE):
            some = segments[start : start + _SEGMENTS_AT_ONCE]
            series = self.place_map.series(some)
            located = self.place_map.locate_series(some, series)
            steps = steps.joined(PlaceSteps.of(some, located, series.is_jump, self.place_map.actions))
        return steps

    def caught_up(self, experience: Experience) -> "FitState":
        """Return it with all segments that were closed meanwhile."""
        return replace(self, steps=self._with(experience.closed(self.next_serial)), next_serial=experience.n_closed)

    def with_running(self, experience: Experience) -> PlaceSteps:
        """Return its steps, and those of the episodes that are still running."""
        return self._with(experience.running())

    def is_outgrown_by(self, steps: PlaceSteps, task: int) -> bool:
        """Whether these steps, which begin with its own, call for a new fit."""
        if steps.n_steps - self.n_fitted >= _GROWTH * self.n_fitted:
            return True
        if np.count_nonzero(~steps.is_familiar) >= max(_FEWEST_UNFAMILIAR, _UNFAMILIAR_GROWTH * self.n_fitted):
            return True
        # A goal that lies outside the map would be taken for whichever place the encoder happens to give it.
        present = steps.select(steps.tasks == task)
        sought = present.worth_seeking()
        return bool(sought.any() and not present.is_familiar[sought].any())

    def to_parts(self) -> storage.Parts:
        """Return what a file holds."""
        header = {"check": asdict(self.check), "n_fitted": self.n_fitted, "next_serial": self.next_serial}
        arrays = {f"steps.{name}": column for name, column in self.steps._asdict().items()}
        arrays["place_map"] = storage.nest(self.place_map.to_bytes())
        return storage.Parts(header, arrays)

    @classmethod
    def from_parts(cls, header: dict[str, Any], arrays: storage.Arrays) -> "FitState":
        """Invert `to_parts`."""
        place_map = PlaceMap.from_bytes(arrays["place_map"].tobytes())
        steps = PlaceSteps(*[arrays[f"steps.{name}"] for name in PlaceSteps._fields])
        places = np.concatenate([steps.origins, steps.ends])
        if len({len(column) for column in steps}) > 1 or places.min() < 0 or places.max() >= place_map.n_places:
            raise ValueError("its steps do not fit its places")
        return cls(place_map, WorldCheck(**header["check"]), steps, header["n_fitted"], header["next_serial"])
