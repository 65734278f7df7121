"""All that one fit has learned about observations. It never changes afterwards."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer import storage
from gym_transfer.control.places import nearest
from gym_transfer.states import batches, describe
from gym_transfer.states.actions import Actions
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.places.distractors.images import Eraser
from gym_transfer.worlds.places.distractors.vectors import EntryFilter
from gym_transfer.worlds.places.memory.aliased_states import Belief, Clones
from gym_transfer.worlds.places.memory.history import History, Past
from gym_transfer.worlds.places.perception import inputs
from gym_transfer.worlds.places.perception.familiarity import Familiarity
from gym_transfer.worlds.places.perception.features import Features, Projection, regrouped
from gym_transfer.worlds.places.perception.jumps import StepSizes
from gym_transfer.worlds.places.perception.networks import Networks
from gym_transfer.worlds.places.perception.series import Rows, Series

# What the data did anyway, such as holding its last action, says little of the way, so most of it is taken off. Not all
# is, because where an expert always went one way, nothing would be left.
_WEIGHT_OF_HABIT = 0.75
_SEGMENTS_AT_ONCE = 256


class Choices(NamedTuple):
    """The settings with which a world was fitted, whether the user gave them or the data decided.

    Attributes:
        time_scale: Observations up to so many steps apart were drawn together in the embedding.
        look_ahead: The policy heads for places that the data has reached within so many steps.
        n_places: The number of places.
        updates: The number of gradient steps.
    """

    time_scale: int
    look_ahead: int
    n_places: int
    updates: int


Memory = Past | Belief | None
"""What is remembered of an episode in order to locate its next observation. It is None at the start."""


class Percept(NamedTuple):
    """The latest observation of each of some episodes: the encoder's inputs, its point, its place and the memory."""

    inputs: np.ndarray
    points: np.ndarray
    places: np.ndarray
    memories: list[Memory]


class Located(NamedTuple):
    """Where some observations are, and whether each is like any that the fit has seen."""

    points: np.ndarray
    places: np.ndarray
    is_familiar: np.ndarray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlaceMap:
    """The embedding, its places and the local policy.

    Attributes:
        observation_space: The space of the observations.
        actions: The space of the actions.
        features: Maps an observation to the encoder's input.
        history: Adds the last few steps to that input.
        clones: Or else these tell apart places that look alike, and so have one centre.
        step_sizes: Tells a jump from an ordinary step.
        networks: The encoder and the local policy.
        centers: The point in the middle of each place.
        examples: `n_examples` observations of each place in turn. The first is the nearest to its centre.
        familiarity: What was seen.
        speed: How far a brisk step goes in the embedding.
        horizon: The longest lag on which the local policy was trained.
        choices: The settings of the fit.
    """

    observation_space: gym.Space
    actions: Actions
    features: Features
    history: History
    clones: Clones | None
    step_sizes: StepSizes
    networks: Networks
    centers: np.ndarray
    examples: Batch
    familiarity: Familiarity
    speed: float
    horizon: int
    choices: Choices

    @property
    def n_places(self) -> int:
        """The number of places."""
        return len(self.centers)

    @property
    def n_examples(self) -> int:
        """The number of examples of each place."""
        return batches.length(self.examples) // self.n_places

    @property
    def example_places(self) -> np.ndarray:
        """The place of each of the `examples`."""
        return np.repeat(np.arange(self.n_places), self.n_examples)

    def example(self, place: int, number: int = 0) -> Any:
        """Return a copy of an observation that lies in a place."""
        row = place * self.n_examples + number
        return batches.value_at(batches.select(self.examples, [row]), 0)

    def points(self, observations: Batch) -> np.ndarray:
        """Return the point of each observation, taken as the first of its episode."""
        chunks = regrouped([observations])
        return np.vstack([self.networks.points(self.history.inputs(self.features(chunk))) for chunk in chunks])

    def places(self, observations: Batch) -> np.ndarray:
        """Return the place of each observation, taken as the first of its episode."""
        return np.concatenate([self.perceive(self.features(chunk)).places for chunk in regrouped([observations])])

    @property
    def has_memory(self) -> bool:
        """Whether a place depends on the episode so far."""
        return bool(self.history.length) or self.clones is not None

    def perceive(self, features: np.ndarray, memories: list[Any] | None = None) -> Percept:
        """Locate the latest observation of each of some episodes. Without memories, each is its episode's first."""
        inputs = self.history.inputs(features, memories)
        points = self.networks.points(inputs)
        places = nearest(points, self.centers)
        memories = memories or [None] * len(features)
        if self.clones is not None:
            memories = list(map(self.clones.updated, memories, self.clones.look_of(places).tolist()))
            places = np.array([self.clones.likeliest(belief) for belief in memories])
        return Percept(inputs, points, places, memories)

    def remembered(self, percept: Percept, row: int, action: Any) -> Memory:
        """Return the memory of one of the percept's episodes, after the environment's ``action`` was taken in it."""
        if not self.has_memory:
            return None
        memory = percept.memories[row]
        encoded = self.actions.encode(np.array([action]))
        if isinstance(memory, Belief):
            return memory._replace(column=int(encoded[0]))
        return self.history.advanced(memory, percept.inputs[row], self.actions.as_numbers(encoded)[0])

    def locate(self, observations: Batch) -> Located:
        """Locate observations, each taken as the first of its episode."""
        found = [self.judge(chunk, self.perceive(self.features(chunk))) for chunk in regrouped([observations])]
        return Located(*map(np.concatenate, zip(*found, strict=True)))

    def series(self, segments: Sequence[Segment]) -> Series:
        """Return segments that the fit has not seen as a series."""
        rows = Rows.of(segments, self.features, self.actions)
        return Series.of(rows, self.actions, self.history, self.step_sizes, hold_out_all=True)

    def locate_series(self, segments: Sequence[Segment], series: Series) -> Located:
        """Locate all observations of the segments, whose `series` this is."""
        points = self.networks.points(series.inputs)
        places = nearest(points, self.centers)
        if self.clones is not None:
            places = self.clones.follow(self.clones.look_of(places), series.actions, series.ages)
        chunks = regrouped(segment.observations for segment in segments)
        is_quiet = np.concatenate([self.familiarity.is_quiet(self.features, chunk) for chunk in chunks])
        return Located(points, places, is_quiet & self.familiarity.is_near(series.features, places))

    def locate_segments(self, segments: Sequence[Segment]) -> Iterator[tuple[Sequence[Segment], Series, Located]]:
        """Locate a few segments at a time. The features of a million steps would not fit into memory."""
        for start in range(0, len(segments), _SEGMENTS_AT_ONCE):
            some = segments[start : start + _SEGMENTS_AT_ONCE]
            series = self.series(some)
            yield some, series, self.locate_series(some, series)

    def judge(self, observations: Batch, percept: Percept) -> Located:
        """Tell which of the observations that were perceived are familiar."""
        features = percept.inputs[:, : self.features.width]
        is_near = self.familiarity.is_near(features, percept.places) & ~self.features.is_covered(features)
        return Located(percept.points, percept.places, is_near & self.familiarity.is_quiet(self.features, observations))

    def steps_between(self, places: np.ndarray | int, others: np.ndarray) -> np.ndarray:
        """Return the brisk steps from each place to a nearby other one."""
        return np.linalg.norm(self.centers[places] - self.centers[others], axis=-1) / self.speed

    def head_for(
        self, percept: Percept, targets: np.ndarray, has_stalled: np.ndarray | None = None, effort: float = 1.0
    ) -> np.ndarray:
        """Return the local policy's encoded action for each observation, on the way to a nearby point."""
        scores = self.networks.action_scores(percept.inputs, targets)
        if self.actions.are_discrete:
            return scores.informed.argmax(axis=1)
        weights = np.full((len(targets), 1), _WEIGHT_OF_HABIT, dtype=scores.blind.dtype)
        if has_stalled is not None and has_stalled.any():
            # Beyond the data the habit is a mere guess, and taking it off can turn the agent away from its target.
            is_near = self.familiarity.is_near(percept.inputs[:, : self.features.width], percept.places)
            weights[has_stalled & ~is_near] = 0
        # The mean of random actions is small even where they tell the way well, so it is stretched to meet a bound.
        direction = scores.informed - weights * scores.blind
        return effort * direction / np.maximum(np.abs(direction).max(axis=1, keepdims=True), 1e-12)

    # Storing

    @cached_property
    def fingerprint(self) -> str:
        """A digest of what decides an observation's place."""
        digest = hashlib.sha256()
        for array in (self.centers, *self.networks.encoder):
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def to_bytes(self) -> bytes:
        """Return it in its versioned format."""
        arrays: dict[str, np.ndarray] = {"centers": self.centers, "waves": self.features.waves}
        nested = {
            "bounds": (self.actions.low, self.actions.high),
            "projections": tuple(tuple(projection) for projection in self.features.projections),
            "encoder": tuple(self.networks.encoder),
            "policy": tuple(self.networks.policy),
            "familiarity": tuple(self.familiarity),
            "examples": self.examples,
            "history": self.history.scales,
            "step_sizes": tuple(self.step_sizes),
            "clones": tuple(self.clones or ()),
            "filters": tuple(tuple(part.filter or ()) for part in self.features.parts),
        }
        header = {
            "nesting": batches.pack(nested, "map", arrays),
            "observation_space": describe.space_to_json(self.observation_space),
            "action_space": describe.space_to_json(self.actions.space),
            "speed": self.speed,
            "least_foreground": self.features.least_foreground,
            "horizon": self.horizon,
            "choices": self.choices._asdict(),
        }
        return storage.pack("place-map", header, arrays)

    @staticmethod
    def from_bytes(data: bytes) -> "PlaceMap":
        """Invert `to_bytes`."""

        def build(header: dict[str, Any], arrays: storage.Arrays) -> PlaceMap:
            nested = batches.unpack(header["nesting"], arrays)
            space = describe.space_from_json(header["observation_space"])
            projections = [Projection(*projection) for projection in nested["projections"]]
            parts = list(map(_with_stored_filter, inputs.parts_of(space), nested["filters"]))
            actions = Actions(describe.space_from_json(header["action_space"]), *nested["bounds"])
            features = Features(parts, projections, arrays["waves"], header["least_foreground"])
            place_map = PlaceMap(
                observation_space=space,
                actions=actions,
                features=features,
                history=History(nested["history"], features.n_values, actions.width),
                clones=Clones(*nested["clones"]) if nested["clones"] else None,
                step_sizes=StepSizes(*nested["step_sizes"]),
                networks=Networks(list(nested["encoder"]), list(nested["policy"])),
                centers=arrays["centers"],
                examples=nested["examples"],
                familiarity=Familiarity(*nested["familiarity"]),
                speed=header["speed"],
                horizon=header["horizon"],
                choices=Choices(**header["choices"]),
            )
            place_map.locate(batches.select(place_map.examples, [0]))  # this refuses arrays that do not fit together
            return place_map

        return storage.load(data, "place-map", build)

    def __reduce__(self) -> tuple[Any, ...]:
        return PlaceMap.from_bytes, (self.to_bytes(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "PlaceMap":
        return self


def _with_stored_filter(part: inputs.Part, arrays: tuple[np.ndarray, ...]) -> inputs.Part:
    if not arrays:
        return part
    if part.is_picture:
        return part._replace(filter=Eraser(*arrays))
    return part._replace(filter=EntryFilter(*arrays))


class PlaceFinder(describe.LearnedKey):
    """The ``state_key`` of one fit of a `LearnedWorld`: it maps an observation to the number of its place.

    It stays as it is when the world is fitted again, so whatever has counted by it stays right.
    """

    def __init__(self, place_map: PlaceMap) -> None:
        if place_map.has_memory:
            raise ValueError(
                "with history=, a place depends on the episode so far, so an observation alone has no place, embedding "
                "or row in an MDP. Use a plan's predict(), or stack frames with a wrapper and leave history at 0"
            )
        self.place_map = place_map
        self.fingerprint = place_map.fingerprint

    def __call__(self, observation: Any) -> Any:
        """Return the place of one observation as an int, or those of a batch as an array."""
        batch, is_single = batches.as_batch(observation, self.place_map.observation_space)
        places = self.place_map.places(batch)
        if is_single:
            return int(places[0])
        return places

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlaceFinder) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"PlaceFinder({self.place_map.n_places} places, {self.fingerprint})"
