"""The policy that a learned world gives for one task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.learned import inputs, stalls
from gym_transfer.learned.place_map import PlaceFinder, PlaceMap
from gym_transfer.learned.places import nearest
from gym_transfer.learned.stalls import Headway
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
    def place(self) -> PlaceFinder:
        """The function from an observation to its place."""
        return PlaceFinder(self.place_map)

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
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Prediction:
        """Return the action for one observation, or the actions for a batch, as an SB3 model does.

        With continuous actions, pass the returned ``state`` back at the next step, as for a recurrent SB3 policy. By it
        the plan notices that it is stuck, and gets free. ``evaluate_policy`` and `success_rate` do that.
        """
        batch, is_single = inputs.as_batch(observation, self.observation_space)
        features = self.place_map.features(batch)
        actions, state = self.act_on(features, _remembered(state, episode_start, len(features)))
        if is_single:
            return Prediction(actions[0], state)
        return Prediction(actions, state)

    def act_on(self, features: np.ndarray, state: Sequence[Headway | None]) -> tuple[np.ndarray, Any]:
        """Do the work of `predict`, for observations that have these features."""
        place_map = self.place_map
        points = place_map.networks.points(features)
        places = nearest(points, place_map.centers)
        targets = self.targets[places]
        if place_map.actions.are_discrete:
            columns = self.columns[places]
            if (columns == NO_ACTION).any():
                columns = np.where(columns == NO_ACTION, place_map.head_for(features, targets), columns)
            return place_map.actions.decode(columns), None

        headways = []
        for row, place in enumerate(places):
            headway = stalls.advanced(state[row], place_map, points[row], self.successors[place], self._may_rest[place])
            if headway.detour_steps:
                targets[row] = place_map.centers[headway.detour]
            headways.append(headway)
        return place_map.actions.decode(place_map.head_for(features, targets)), tuple(headways)

    @cached_property
    def _may_rest(self) -> np.ndarray:
        """Whether each place lies at the end of its route, where making no headway is no fault."""
        ends = self.successors
        for _ in range(self.place_map.n_places.bit_length()):
            ends = ends[ends]
        centers = self.place_map.centers
        return self.covered & (np.linalg.norm(centers - centers[ends], axis=1) <= stalls.stall_radius(self.place_map))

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


def _remembered(state: Any, episode_start: Any, n_envs: int) -> list[Headway | None]:
    """Return what `Plan.predict` remembers of each environment's episode, which is None at its start."""
    if state is None:
        return [None] * n_envs
    if not isinstance(state, tuple) or len(state) != n_envs or not isinstance(state[0], Headway):
        raise ValueError(f"state must be what predict returned for these {n_envs} observations, got {state!r:.200}")
    starts = np.broadcast_to(False if episode_start is None else episode_start, n_envs)
    return [None if is_start else headway for headway, is_start in zip(state, starts, strict=True)]
