"""What a plan remembers of an episode, in the form that an agent's file holds."""

from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.control.follower import Headway
from gym_transfer.worlds.places.memory.aliased_states import Belief
from gym_transfer.worlds.places.memory.history import Past
from gym_transfer.worlds.places.place_map import Memory
from gym_transfer.worlds.places.planning.episode_state import EpisodeState
from gym_transfer.worlds.places.planning.plan import Plan

_NUMBERS = ("n_given_up", "place", "best_place", "steps_since_best")
_TUPLES: dict[str, Any] = {kind.__name__: kind for kind in (Past, Belief, Headway)}


def pack_tuple(value: Memory | Headway, name: str, arrays: dict[str, np.ndarray]) -> str | None:
    """Add the fields of a memory or a headway to a file's arrays, and return the name of its class."""
    if value is None:
        return None
    arrays |= {f"{name}.{field}": np.asarray(part) for field, part in value._asdict().items() if part is not None}
    return type(value).__name__


def unpack_tuple(kind: str | None, name: str, arrays: storage.Arrays) -> Any:
    """Invert `pack_tuple`."""
    if kind is None:
        return None
    parts = [arrays.get(f"{name}.{field}") for field in _TUPLES[kind]._fields]
    return _TUPLES[kind](*[part.item() if part is not None and part.ndim == 0 else part for part in parts])


def pack_plan(plan: Plan, state: EpisodeState | None, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Add a plan and its state to a file's arrays, and return the rest as JSON values."""
    arrays[name] = storage.nest(plan.to_bytes())
    if state is None:
        return None
    if state.course is not state.origin:
        arrays[f"{name}.course"] = storage.nest(Plan(state.course.problem, state.course.solution).to_bytes())
    return {
        "numbers": [getattr(state, field) for field in _NUMBERS],
        "failures": list(state.failures.items()),
        "memory": pack_tuple(state.memory, f"{name}.memory", arrays),
        "headway": pack_tuple(state.headway, f"{name}.headway", arrays),
    }


def unpack_plan(stored: Any, name: str, arrays: storage.Arrays) -> tuple[Plan, EpisodeState | None]:
    """Invert `pack_plan`."""
    plan = Plan.load(arrays[name].tobytes())
    if stored is None:
        return plan, None
    course = plan.course
    if f"{name}.course" in arrays:
        course = Plan.load(arrays[f"{name}.course"].tobytes()).course
    return plan, EpisodeState(
        origin=plan.course,
        course=course,
        failures=dict(stored["failures"]),
        memory=unpack_tuple(stored["memory"], f"{name}.memory", arrays),
        headway=unpack_tuple(stored["headway"], f"{name}.headway", arrays),
        **dict(zip(_NUMBERS, stored["numbers"], strict=True)),
    )
