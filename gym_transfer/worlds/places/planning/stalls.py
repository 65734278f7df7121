"""Noticing that the local policy is stuck, as against the corner of a wall, and getting it free."""

from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.places.place_map import PlaceMap

# A policy has stalled if a whole look-ahead has not taken it this share of the way that brisk steps would.
_LEAST_HEADWAY = 0.25
_NEIGHBORS = 16


class Headway(NamedTuple):
    """What a plan remembers of one episode.

    Attributes:
        anchor: The point from which the agent's headway is measured.
        age: The steps since it was there.
        n_stalls: How often it has stalled.
        detour_steps: For how many more steps it heads for ``detour``.
        detour: The place by which it is trying to get free.
    """

    anchor: np.ndarray
    age: int = 0
    n_stalls: int = 0
    detour_steps: int = 0
    detour: int = 0


def stall_radius(place_map: PlaceMap) -> float:
    """Return the distance in the embedding within which a stalled agent stays."""
    return _LEAST_HEADWAY * place_map.speed * place_map.choices.look_ahead


def advanced(
    headway: Headway | None, place_map: PlaceMap, point: np.ndarray, successor: int, may_rest: bool
) -> Headway:
    """Return what is remembered after one more step.

    After a stall the agent heads for the very next place of its route. After every other one it heads for a random
    neighbour, since that may have been the trouble.
    """
    if headway is None:
        return Headway(point)
    if headway.detour_steps:
        return headway._replace(anchor=point, detour_steps=headway.detour_steps - 1)
    if may_rest or np.linalg.norm(point - headway.anchor) > stall_radius(place_map):
        return headway._replace(anchor=point, age=0)
    look_ahead = place_map.choices.look_ahead
    if headway.age < look_ahead:
        return headway._replace(age=headway.age + 1)

    detour = successor
    if headway.n_stalls % 2:
        neighbors = np.argsort(np.linalg.norm(place_map.centers - point, axis=1))[:_NEIGHBORS]
        detour = int(np.random.default_rng(headway.n_stalls).choice(neighbors))
    return Headway(point, 0, headway.n_stalls + 1, max(look_ahead // 2, 1), detour)
