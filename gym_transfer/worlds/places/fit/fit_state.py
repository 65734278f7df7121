"""What a learned world knows: its latest fit, and the steps since then, located on that fit's map."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.states import batches
from gym_transfer.worlds.experience.segments import Segment, count_steps
from gym_transfer.worlds.experience.store import Experience
from gym_transfer.worlds.places.changes import motors, scenery
from gym_transfer.worlds.places.changes.motors import Rewiring
from gym_transfer.worlds.places.changes.scenery import Repainting
from gym_transfer.worlds.places.check import WorldCheck
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.planning.planner import Planner
from gym_transfer.worlds.places.steps import PlaceSteps

# A fit is out of date once the steps since it are this share of its own, or the unfamiliar ones among them the next.
_GROWTH = 0.3
_UNFAMILIAR_GROWTH = 0.05
_FEWEST_UNFAMILIAR = 200


def located_steps(place_map: PlaceMap, segments: Sequence[Segment]) -> Iterator[tuple[Sequence[Segment], PlaceSteps]]:
    """Yield a few segments at a time, with their steps."""
    for some, series, located in place_map.locate_segments(segments):
        yield some, PlaceSteps.of(some, located, series.is_jump, place_map.actions)


@dataclass(frozen=True, eq=False)
class FitState:
    """A fit and the steps since.

    Attributes:
        place_map: What the fit has learned.
        check: Its check.
        steps: The steps that it was made from, and then those of the segments that were closed later.
        n_fitted: How many of them it was made from.
        next_serial: The number of the experience's first segment that is not among them.
        task: The number of the present task.
        first_new_serial: The number of the first segment since the fit, or since the latest change.
        rewirings: All changes of motors. The map and the steps are in the terms of the present ones.
        repaintings: Likewise, all changes of the pictures' background.
        running: The episodes that are still going on.
    """

    place_map: PlaceMap
    check: WorldCheck
    steps: PlaceSteps
    n_fitted: int
    next_serial: int
    task: int
    first_new_serial: int
    rewirings: tuple[Rewiring, ...] = ()
    repaintings: tuple[Repainting, ...] = ()
    running: Sequence[Segment] = ()

    def _with(self, segments: Sequence[Segment]) -> PlaceSteps:
        steps = self.steps
        for _, more in located_steps(self.place_map, segments):
            steps = steps.joined(more)
        return steps

    def caught_up(self, experience: Experience) -> "FitState":
        """Return it with all steps that were taken meanwhile."""
        steps = self._with(experience.closed(self.next_serial))
        running = experience.running()
        return replace(self, steps=steps, next_serial=experience.n_closed, task=experience.task, running=running)

    def adapted(self, experience: Experience) -> "FitState":
        """Return it after any change of background or motors in the latest steps. It must have `caught_up`."""
        return self._repainted(experience)._rewired(experience)

    def _new_segments(self, experience: Experience) -> tuple[list[Segment], list[int]]:
        serials = [serial for serial in experience.serials() if serial >= self.first_new_serial]
        return experience.closed(self.first_new_serial) + experience.running(), serials

    def _rows_before(self, serial: int, experience: Experience) -> slice:
        return slice(self.steps.n_steps - count_steps(experience.closed(serial)))

    def _repainted(self, experience: Experience) -> "FitState":
        segments, serials = self._new_segments(experience)
        is_familiar = self._all_steps.is_familiar[self._all_steps.n_steps - count_steps(segments) :]
        repainting = scenery.latest_repainting(self.place_map, segments, serials, is_familiar)
        if repainting is None:
            return self
        first = repainting.first_serial
        return replace(
            self,
            place_map=scenery.repainted_map(self.place_map, repainting),
            steps=self.steps.select(self._rows_before(first, experience)),
            next_serial=first,
            first_new_serial=first,
            repaintings=(*self.repaintings, repainting),
        ).caught_up(experience)

    def _rewired(self, experience: Experience) -> "FitState":
        rewiring = motors.latest_rewiring(self.place_map, self.check.action_skill, *self._new_segments(experience))
        if rewiring is None:
            return self
        actions = self.place_map.actions
        name = "columns" if actions.are_discrete else "pushes"
        taken = getattr(self.steps, name).copy()
        earlier = self._rows_before(rewiring.first_serial, experience)
        taken[earlier] = rewiring.applied_to(taken[earlier], actions)
        return replace(
            self,
            place_map=motors.rewired_map(self.place_map, rewiring.matrix),
            steps=self.steps._replace(**{name: taken}),
            first_new_serial=rewiring.first_serial,
            rewirings=(*self.rewirings, rewiring),
        )

    def in_present_terms(self, experience: Experience) -> list[Segment]:
        """Return the stored steps as they would look now, with the actions that the present motors would need."""
        return list(map(self._in_present_terms, experience.all(), experience.serials()))

    def _in_present_terms(self, segment: Segment, serial: int) -> Segment:
        actions = self.place_map.actions
        for repainting in self.repaintings:
            if serial < repainting.first_serial:
                segment = segment._replace(observations=repainting.applied_to(segment.observations))
        for rewiring in self.rewirings:
            if serial < rewiring.first_serial:
                rewired = rewiring.applied_to(actions.encode(segment.actions), actions)
                segment = segment._replace(actions=actions.decode(rewired))
        return segment

    @property
    def changes(self) -> tuple[str, ...]:
        """A sentence for each change that it has adapted to."""
        sentences = [f"The motors have changed: {motors.describe(each.matrix)}." for each in self.rewirings]
        sentences += ["The background of the pictures has changed."] * len(self.repaintings)
        if self.planner.n_closed:
            sentences.append(
                f"A way is closed, or has been: later steps overrule {self.planner.n_closed:,} of the moves."
            )
        return tuple(sentences)

    @cached_property
    def _all_steps(self) -> PlaceSteps:
        return self._with(self.running)

    @cached_property
    def planner(self) -> Planner:
        """Plans on all its steps, those of the running episodes included."""
        return Planner(self.place_map, self._all_steps, self.n_fitted, self.task)

    @property
    def is_outgrown(self) -> bool:
        """Whether the steps since the fit call for a new one."""
        steps = self.planner.steps
        if steps.n_steps - self.n_fitted >= _GROWTH * self.n_fitted:
            return True
        if np.count_nonzero(~steps.is_familiar) >= max(_FEWEST_UNFAMILIAR, _UNFAMILIAR_GROWTH * self.n_fitted):
            return True
        if steps.n_steps - self.n_fitted < _FEWEST_UNFAMILIAR and not steps.is_familiar[self.n_fitted :].any():
            return False  # the background may have changed, which takes some steps to tell
        # A goal that lies outside the map would be taken for whichever place the encoder happens to give it.
        present = self.planner.present
        sought = present.worth_seeking()
        return bool(sought.any() and not present.is_familiar[sought].any())

    def to_parts(self) -> storage.Parts:
        """Return what a file holds."""
        header = {"check": asdict(self.check), "n_fitted": self.n_fitted, "next_serial": self.next_serial}
        header["first_new_serial"] = self.first_new_serial
        header["rewirings"] = [(serial, matrix.tolist()) for serial, matrix in self.rewirings]
        arrays = self.steps.to_arrays()
        header["repaintings"] = [
            (serial, batches.pack(tuple(backgrounds), f"backgrounds{number}", arrays))
            for number, (serial, *backgrounds) in enumerate(self.repaintings)
        ]
        arrays["place_map"] = storage.nest(self.place_map.to_bytes())
        return storage.Parts(header, arrays)

    @classmethod
    def from_parts(cls, header: dict[str, Any], arrays: storage.Arrays) -> "FitState":
        """Invert `to_parts`."""
        place_map = PlaceMap.from_bytes(arrays["place_map"].tobytes())
        steps = PlaceSteps.from_arrays(arrays, place_map.actions)
        places = np.concatenate([steps.origins, steps.ends])
        if len({len(column) for column in steps}) > 1 or places.min() < 0 or places.max() >= place_map.n_places:
            raise ValueError("its steps do not fit its places")
        if header["version"] == 1:
            header = header | {"first_new_serial": header["next_serial"], "rewirings": [], "repaintings": []}
        rewirings = tuple(Rewiring(serial, np.array(matrix)) for serial, matrix in header["rewirings"])
        repaintings = tuple(
            Repainting(serial, *batches.unpack(nesting, arrays)) for serial, nesting in header["repaintings"]
        )
        numbers = {name: header[name] for name in ("n_fitted", "next_serial", "task", "first_new_serial")}
        return cls(
            place_map, WorldCheck(**header["check"]), steps, rewirings=rewirings, repaintings=repaintings, **numbers
        )
