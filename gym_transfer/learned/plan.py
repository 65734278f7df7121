"""The policy that a learned world gives for one task."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.learned import inputs
from gym_transfer.learned.place_map import PlaceKey, PlaceMap
from gym_transfer.learned.places import nearest
from gym_transfer.policy import Prediction
from gym_transfer.states import Codec

NO_ACTION = -1
_ARRAYS = ("values", "covered", "successors", "columns", "targets")


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What `LearnedWorld.plan` returns. It holds all that it needs, and stays as it is when the world learns more.

    Attributes:
        place_map: The embedding, the places and the local policy.
        values: The discounted return that is expected from each place. With continuous actions, it rests on a rough
            guess of how long each edge takes.
        covered: Whether each place has a known route to a goal or a reward or, in a task of costs, any known way out.
        successors: The next place along each place's route, or the place itself where the route ends.
        columns: With Discrete actions, the column of each place's action. It is -1 where the local policy acts.
        targets: The point for which the local policy heads from each place.
        gamma: The discount.
    """

    place_map: PlaceMap
    values: np.ndarray
    covered: np.ndarray
    successors: np.ndarray
    columns: np.ndarray
    targets: np.ndarray
    gamma: float

    @cached_property
    def place(self) -> PlaceKey:
        """The function from an observation to its place."""
        return PlaceKey(self.place_map)

    @property
    def codec(self) -> Codec:
        """The spaces, and `place` as the ``state_key``."""
        return Codec(self.observation_space, self.action_space, self.place)

    @property
    def observation_space(self) -> Any:
        """The space of the observations."""
        return self.place_map.observation_space

    @property
    def action_space(self) -> Any:
        """The space of the actions."""
        return self.place_map.actions.space

    def predict(
        self, observation: Any, state: None = None, episode_start: object = None, deterministic: bool = True
    ) -> Prediction:
        """Return the action for one observation, or the actions for a batch, as an SB3 model does. It is never random."""
        batch, is_single = inputs.as_batch(observation, self.observation_space)
        features = self.place_map.features(batch)
        places = nearest(self.place_map.networks.points(features), self.place_map.centers)
        actions = self.actions_in(places, features)
        if is_single:
            return Prediction(actions[0])
        return Prediction(actions)

    def actions_in(self, places: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the actions for observations that lie in these places, and have these features."""
        columns = self.columns[places]
        if (columns != NO_ACTION).all():
            return self.place_map.actions.decode(columns)
        encoded = self.place_map.head_for(features, self.targets[places])
        if self.place_map.actions.are_discrete:
            encoded = np.where(columns == NO_ACTION, encoded, columns)
        return self.place_map.actions.decode(encoded)

    def covers(self, observation: Any) -> np.ndarray:
        """Return whether one observation, or each in a batch, is like some that were seen and has a known route."""
        batch, is_single = inputs.as_batch(observation, self.observation_space)
        located = self.place_map.locate([batch])
        covers = located.is_familiar & self.covered[located.places]
        if is_single:
            return covers[0]
        return covers

    def route(self, observation: Any) -> list[int]:
        """Return the places through which the plan expects to lead from one observation, beginning with its own."""
        inputs.check_observation(observation, self.observation_space)
        return self.route_from(self.place(observation))

    def route_from(self, place: int) -> list[int]:
        """Return the `route` from a place."""
        route = [place]
        while int(self.successors[route[-1]]) not in route:
            route.append(int(self.successors[route[-1]]))
        return route

    # Storing

    def to_bytes(self) -> bytes:
        """Return the contents of the file that `save` writes."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays["place_map"] = storage.nest(self.place_map.to_bytes())
        return storage.pack("plan", {"gamma": self.gamma}, arrays)

    def save(self, path: storage.PathLike) -> None:
        """Write the plan. It opens and runs without its world."""
        storage.write_atomically(path, self.to_bytes())

    @staticmethod
    def load(path: storage.PathLike | bytes) -> "Plan":
        """Read what `save` wrote."""

        def build(header: dict[str, Any], arrays: storage.Arrays) -> Plan:
            place_map = PlaceMap.from_bytes(arrays["place_map"].tobytes())
            if any(len(arrays[name]) != place_map.n_places for name in _ARRAYS):
                raise ValueError("its arrays do not fit its places")
            return Plan(place_map, gamma=header["gamma"], **{name: arrays[name] for name in _ARRAYS})

        return storage.load(path, "plan", build)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan.load, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"Plan({np.count_nonzero(self.covered)} of {self.place_map.n_places} places covered)"
