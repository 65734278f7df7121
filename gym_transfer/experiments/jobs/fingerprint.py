"""Digests of jobs that are the same in every process, which pickles are not."""

import copyreg
import hashlib
import os
import sys
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer._internals.gymnasium import SPACE_GENERATOR
from gym_transfer._internals.scipy import SPARSE_CACHES
from gym_transfer.experiments.jobs.inputs import is_users
from gym_transfer.states import Codec
from gym_transfer.worlds.base import World

_LONGEST_PATH = 1024
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}


class Fingerprint(NamedTuple):
    """A digest, and the files that were named in what it covers."""

    digest: str
    files: frozenset[str] = frozenset()


def _plain_fingerprint(value: Any) -> Fingerprint | None:
    """The fingerprint of a value that has no parts, or None for any other."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if type(value) is str:
        return Fingerprint(repr(value), _named_files(value))
    if value is None or value is ... or type(value) in (bool, int, float, complex):
        return Fingerprint(repr(value))
    if isinstance(value, bytes | bytearray):
        return Fingerprint(hashlib.sha256(value).hexdigest())
    return None


def _named_files(text: str) -> frozenset[str]:
    """The file that a string is the path of, if there is one."""
    if len(text) >= _LONGEST_PATH:
        return frozenset()
    path = os.path.expanduser(text)
    if not os.path.isfile(path):
        return frozenset()
    return frozenset([os.path.abspath(path)])


def _names_in(code: CodeType) -> set[str]:
    """The global names and attributes that code uses, in its nested functions too."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
    return names


def _namespaces(function: FunctionType, names: set[str]) -> list[dict[str, Any]]:
    """A function's globals, and those of each of the user's modules that it may reach through these names."""
    namespaces = [function.__globals__]
    for namespace in namespaces:  # the list grows while it is read
        for name in sorted(names & namespace.keys()):
            module = namespace[name]
            if not isinstance(module, ModuleType) or not is_users(module.__name__):
                continue
            if all(vars(module) is not listed for listed in namespaces):
                namespaces.append(vars(module))
    return namespaces


class Fingerprints:
    """Digests values by their contents. One object remembers what many jobs share.

    A function counts by its name, its defaults and the variables that it closes over. With ``deep``, a user's own
    functions, classes and modules also count by their code and by the values that it names.
    """

    def __init__(self, deep: bool) -> None:
        self.deep = deep
        self._known: dict[int, tuple[object, Fingerprint]] = {}  # the object is kept, so that its id is not used again
        self._in_progress: dict[int, Fingerprint] = {}  # what is being digested, or was as part of a cycle in this job
        self._kept_alive: list[object] = []
        self._cycles = 0

    def __call__(self, job: object) -> Fingerprint:
        self._in_progress.clear()
        return self._fingerprint(job)

    def _fingerprint(self, value: Any) -> Fingerprint:
        if isinstance(value, np.generic):
            value = value.item()
        plain = _plain_fingerprint(value)
        if plain is not None:
            if self.deep and type(value) is str and value in gym.registry:  # the same id may be registered otherwise
                spec = gym.registry[value]
                made = self._fingerprint([spec.entry_point, spec.kwargs, spec.max_episode_steps])
                return Fingerprint(plain.digest + made.digest, made.files)
            return plain
        if id(value) in self._known:
            _, known = self._known[id(value)]
            return known
        if id(value) in self._in_progress:
            self._cycles += 1
            return self._in_progress[id(value)]

        self._in_progress[id(value)] = Fingerprint(f"cycle {len(self._in_progress)}")
        cycles_before = self._cycles
        parts = [self._fingerprint(part) for part in self._parts(value)]
        digests = [part.digest for part in parts]
        if isinstance(value, set | frozenset):
            digests.sort()
        text = repr((self._kind(value), digests))
        files = frozenset().union(*(part.files for part in parts))
        found = Fingerprint(hashlib.sha256(text.encode()).hexdigest(), files)

        if self._cycles == cycles_before:
            del self._in_progress[id(value)]
            self._known[id(value)] = (value, found)
        else:  # the digest of a part of a cycle depends on where the cycle was entered, so it holds for this job only
            self._in_progress[id(value)] = found
            self._kept_alive.append(value)
        return found

    def _kind(self, value: Any) -> str:
        """Every class counts as a ``type``, since a library's upgrade may give it another metaclass."""
        return "type" if isinstance(value, type) else type(value).__name__

    def _contents(self, value: Any) -> list[Any] | None:
        """Return what counts of an object whose pickle changes with its library's version, or with mere use."""
        sparse = sys.modules.get("scipy.sparse")
        if sparse is not None and sparse.issparse(value):
            entries = value.tocoo()
            return [value.shape, entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data]
        policies = sys.modules.get("stable_baselines3.common.policies")
        if policies is not None and isinstance(value, policies.BaseModel):
            extras = [getattr(value, "optimizer", None) and value.optimizer.state_dict()]
            return [
                type(value),
                str(value),
                dict(value.state_dict()),
                value.observation_space,
                value.action_space,
                extras,
            ]
        return None

    def _parts(self, value: Any) -> list[Any]:
        contents = self._contents(value)
        if contents is not None:
            return contents
        kind = type(value)
        torch = sys.modules.get("torch")
        if kind in (list, tuple, set, frozenset):
            return list(value)
        if kind is dict:
            return sorted(value.items(), key=lambda item: self._fingerprint(item[0]).digest)
        if kind is np.ndarray:
            return [str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
        if torch is not None and isinstance(value, torch.Tensor):
            flat = value.detach().cpu().to_dense().reshape(-1).clone(memory_format=torch.contiguous_format)
            return [str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy()]
        if isinstance(value, World):
            return self._world(value)
        if isinstance(value, Codec):  # whose pickle holds its state_key as bytes
            return [value.identity(), value.state_key, value.states, value.hidden]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, property | cached_property):
            return [getattr(value, "fget", None), getattr(value, "func", None)]
        if "__wrapped__" in getattr(value, "__dict__", ()) or isinstance(value, staticmethod | classmethod):
            return [value.__wrapped__]
        if hasattr(value, "__func__") and hasattr(value, "__self__"):
            return [value.__func__, value.__self__]
        return self._reduced(value)

    def _world(self, world: World) -> list[Any]:
        if self.deep and is_users(type(world).__module__):  # its code counts, as that of any class of the user's
            return [*world.contents(), type(world)]
        return world.contents()

    def _home(self, module: str | None) -> list[str | None]:
        """Two modules of a library may have classes of one name. An upgrade may move those, so this is no identity."""
        return [module] if self.deep else []

    def _class(self, kind: type) -> list[Any]:
        if not (self.deep and is_users(kind.__module__)):
            return [kind.__qualname__, {}, (), *self._home(kind.__module__)]
        members = {name: member for name, member in vars(kind).items() if name not in _BOOKKEEPING}
        return [kind.__qualname__, members, kind.__bases__]

    def _function(self, function: FunctionType) -> list[Any]:
        cells = [cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)]
        parts = [function.__qualname__, function.__defaults__, function.__kwdefaults__, cells]
        if not (self.deep and is_users(function.__globals__.get("__name__"))):
            return [*parts, *self._home(function.__module__)]
        names = _names_in(function.__code__)
        used_values = []
        for namespace in _namespaces(function, names):
            used_values.append({name: namespace[name] for name in names & namespace.keys()})
        return [*parts, function.__code__, used_values]

    def _reduced(self, value: Any) -> list[Any]:
        """What pickle would store, less the caches that merely using an object fills."""
        kind = type(value)
        try:
            if kind in copyreg.dispatch_table:
                reduced = copyreg.dispatch_table[kind](value)
            else:
                reduced = value.__reduce_ex__(4)
        except Exception:  # a lock or an open file, say: it holds no setting
            return [kind, getattr(value, "__dict__", None)]
        if isinstance(reduced, str):
            return [reduced]
        make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if type(state) is dict:
            caches = set(SPARSE_CACHES)
            if isinstance(value, gym.Space) and not self.deep:
                caches.add(SPACE_GENERATOR)
            caches |= {name for name in state if isinstance(getattr(kind, str(name), None), cached_property)}
            state = {name: x for name, x in state.items() if name not in caches}
        return [kind, make, arguments, state, list(items or ()), list(pairs or ())]
