"""All that one fit has learned about observations. It never changes afterwards."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer import storage
from gym_transfer.learned import inputs
from gym_transfer.learned.actions import Actions
from gym_transfer.learned.familiarity import Familiarity
from gym_transfer.learned.features import Features, Projection, regrouped
from gym_transfer.learned.networks import Networks
from gym_transfer.learned.places import nearest
from gym_transfer.states import batches, describe
from gym_transfer.states.batches import Batch

EXAMPLES_PER_PLACE = 4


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
        networks: The encoder and the local policy.
        centers: The point in the middle of each place.
        examples: `EXAMPLES_PER_PLACE` observations of each place in turn. The first is the nearest to its centre.
        familiarity: What was seen.
        speed: How far a brisk step goes in the embedding.
        horizon: The longest lag on which the local policy was trained.
        choices: The settings of the fit.
    """

    observation_space: gym.Space
    actions: Actions
    features: Features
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

    def example(self, place: int, number: int = 0) -> Any:
        """Return a copy of an observation that lies in a place."""
        row = place * EXAMPLES_PER_PLACE + number
        return batches.value_at(batches.select(self.examples, [row]), 0)

    def points(self, observations: Batch) -> np.ndarray:
        """Return the point of each observation."""
        return np.vstack([self.networks.points(self.features(chunk)) for chunk in regrouped([observations])])

    def places(self, observations: Batch) -> np.ndarray:
        """Return the place of each observation."""
        return nearest(self.points(observations), self.centers)

    def locate(self, pieces: Iterable[Batch]) -> Located:
        """Locate the observations of all batches, one after another."""
        found = [self.locate_features(chunk, self.features(chunk)) for chunk in regrouped(pieces)]
        return Located(*map(np.concatenate, zip(*found, strict=True)))

    def locate_features(self, observations: Batch, features: np.ndarray) -> Located:
        """Locate observations whose features are at hand."""
        points = self.networks.points(features)
        places = nearest(points, self.centers)
        return Located(points, places, self.familiarity.holds(self.features, observations, features, places))

    def steps_between(self, places: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the brisk steps from each place to a nearby other one."""
        return np.linalg.norm(self.centers[places] - self.centers[others], axis=-1) / self.speed

    def head_for(self, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the local policy's encoded action for each row of features, on the way to a nearby point."""
        scores = self.networks.action_scores(features, targets)
        if self.actions.are_discrete:
            return scores.argmax(axis=1)
        # What the data did anyway, such as holding its last action, says nothing of the way. The mean of random
        # actions is small even where they tell the way well, so it is stretched until it meets a bound.
        direction = scores - self.networks.action_scores(features, None)
        return direction / np.maximum(np.abs(direction).max(axis=1, keepdims=True), 1e-12)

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
        }
        header = {
            "nesting": batches.pack(nested, "map", arrays),
            "observation_space": describe.space_to_json(self.observation_space),
            "action_space": describe.space_to_json(self.actions.space),
            "speed": self.speed,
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
            place_map = PlaceMap(
                observation_space=space,
                actions=Actions(describe.space_from_json(header["action_space"]), *nested["bounds"]),
                features=Features(inputs.parts_of(space), projections, arrays["waves"]),
                networks=Networks(list(nested["encoder"]), list(nested["policy"])),
                centers=arrays["centers"],
                examples=nested["examples"],
                familiarity=Familiarity(*nested["familiarity"]),
                speed=header["speed"],
                horizon=header["horizon"],
                choices=Choices(**header["choices"]),
            )
            place_map.locate([batches.select(place_map.examples, [0])])  # this refuses arrays that do not fit together
            return place_map

        return storage.load(data, "place-map", build)

    def __reduce__(self) -> tuple[Any, ...]:
        return PlaceMap.from_bytes, (self.to_bytes(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "PlaceMap":
        return self


class PlaceFinder(describe.LearnedKey):
    """The ``state_key`` of one fit of a `LearnedWorld`: it maps an observation to the number of its place.

    It stays as it is when the world is fitted again, so whatever has counted by it stays right.
    """

    def __init__(self, place_map: PlaceMap) -> None:
        self.place_map = place_map
        self.fingerprint = place_map.fingerprint

    def __call__(self, observation: Any) -> Any:
        """Return the place of one observation as an int, or those of a batch as an array."""
        batch, is_single = inputs.as_batch(observation, self.place_map.observation_space)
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
