"""Recognising the jobs in a run's folder that an earlier release wrote."""

from collections.abc import Mapping
from functools import partial
from types import FunctionType
from typing import Any

from gym_transfer import storage
from gym_transfer.experiments.jobs.fingerprint import Fingerprints
from gym_transfer.experiments.success import mean_return, success_rate
from gym_transfer.mdp import FiniteMDP, QTable
from gym_transfer.worlds.counted.model import WorldModel

_STATE = 3  # the place of an object's attributes among the parts that `Fingerprints` takes from its pickle
_DEFAULTS = 1  # and that of a function's defaults among its parts
_KEYWORD_DEFAULTS = 2


def fits_version_1(noted: Any, value: Any) -> bool:
    """Whether a job's plain arguments are those that 0.1.0 noted. Of other arguments it has digests that we lack."""
    if isinstance(value, partial):
        value = [value.func, value.args, value.keywords]
    if isinstance(value, list | tuple):
        return isinstance(noted, list) and len(noted) == len(value) and all(map(fits_version_1, noted, value))
    if isinstance(value, Mapping):
        named = {str(key): part for key, part in value.items()}
        if not isinstance(noted, dict) or noted.keys() != named.keys():
            return False
        return all(fits_version_1(noted[key], part) for key, part in named.items())
    if isinstance(value, float):
        return bool(noted == repr(float(value)))
    if value is None or isinstance(value, int | str):
        return bool(noted == value)
    return True


class PickleFingerprints(Fingerprints):
    """The digests of 0.3.0, which took every object as its pickle has it."""

    def _kind(self, value: Any) -> str:
        return type(value).__name__

    def _contents(self, value: Any) -> None:
        return None

    def _function(self, function: FunctionType) -> list[Any]:
        parts = super()._function(function)
        if function in (success_rate, mean_return):
            parts[_KEYWORD_DEFAULTS] = None
        return parts


class FingerprintsWithoutCodecs(PickleFingerprints):
    """The digests of 0.2.0, in which MDPs, tables and worlds held no `Codec`, and `success_rate` had no defaults."""

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, WorldModel):
            return [_world_file_version_1(value), value.state_key]
        parts = super()._parts(value)
        if isinstance(value, FiniteMDP):
            del parts[_STATE]["codec"]
            parts[_STATE]["keys"] = value.keys
        elif isinstance(value, QTable):
            parts[_STATE] = _table_attributes(value)
        elif value is success_rate:
            parts[_DEFAULTS] = None
        return parts


def _table_attributes(table: QTable) -> dict[str, Any]:
    attributes = {"gamma": table.gamma, "states": table.states, "origin": table.origin}
    # A table of an exact MDP knew nothing of the spaces.
    source = table if table.origin is None else QTable([[0.0]])
    for name in ("observation_space", "state_key", "first_action", "examples"):
        attributes[name] = getattr(source, name)
    return attributes


def _world_file_version_1(world: WorldModel) -> bytes:
    header, arrays = storage.load(world.to_bytes(), "world", lambda *parts: parts, world.version)
    observations, actions, state_key = world.codec.identity()
    old_header = {
        "keys": header["keys"],
        "spaces": [observations, actions],
        "state_key": state_key,
        "hidden": world.codec.hidden,
        "varied_rewards": header["varied_rewards"],
    }
    order = ("visits", "edges", "carried", "task", "rewards", "starts", "example_places", "examples")
    return storage.pack("world", old_header, {name: arrays[name] for name in order if name in arrays}, version=1)
