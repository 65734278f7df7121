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
from gym_transfer.experiments.inputs import is_users
from gym_transfer.states import Codec
from gym_transfer.world.model import WorldModel

_LONGEST_PATH = 1024
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}


class Fingerprint(NamedTuple):
    """A digest, and the files that were named in what it covers."""

    digest: str
    files: frozenset[str] = frozenset()


class Fingerprints:
    """Digests values by their contents. One object remembers what many jobs share.

    A function counts by its name, its defaults and the variables that it closes over. With ``deep``, a user's own
    functions, classes and modules also count by their code and by the values that it names.
    """

    def __init__(self, deep: bool) -> None:
        self.deep = deep
        self._known: dict[int, tuple[object, Fingerprint]] = {}  # the object is kept, so that its id is not used again
        self._open: dict[int, Fingerprint] = {}  # what is being digested, or was as part of a cycle in this job
        self._cycles = 0

    def __call__(self, job: object) -> Fingerprint:
        self._open.clear()
        return self._fingerprint(job)

    def _fingerprint(self, value: Any) -> Fingerprint:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if type(value) is str:
            named = len(value) < _LONGEST_PATH and os.path.isfile(path := os.path.expanduser(value))
            return Fingerprint(repr(value), frozenset([os.path.abspath(path)] if named else []))
        if value is None or value is ... or type(value) in (bool, int, float, complex):
            return Fingerprint(repr(value))
        if isinstance(value, bytes | bytearray):
            return Fingerprint(hashlib.sha256(value).hexdigest())
        if id(value) in self._known:
            return self._known[id(value)][1]
        if id(value) in self._open:
            self._cycles += 1
            return self._open[id(value)]
        self._open[id(value)], cycles = Fingerprint(f"cycle {len(self._open)}"), self._cycles
        parts = [self._fingerprint(part) for part in self._parts(value)]
        digests = [part.digest for part in parts]
        text = repr((type(value).__name__, sorted(digests) if isinstance(value, set | frozenset) else digests))
        found = Fingerprint(
            hashlib.sha256(text.encode()).hexdigest(), frozenset().union(*(part.files for part in parts))
        )
        if cycles == self._cycles:
            del self._open[id(value)]
            self._known[id(value)] = value, found
        else:
            self._open[id(value)], self._known[-id(value)] = found, (value, found)
        return found

    def _parts(self, value: Any) -> list[Any]:
        kind, torch = type(value), sys.modules.get("torch")
        if kind in (list, tuple, set, frozenset):
            return list(value)
        if kind is dict:
            return sorted(value.items(), key=lambda item: self._fingerprint(item[0]).digest)
        if kind is np.ndarray:
            return [str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
        if torch is not None and isinstance(value, torch.Tensor):
            flat = value.detach().cpu().to_dense().reshape(-1).clone(memory_format=torch.contiguous_format)
            return [str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy()]
        if isinstance(value, WorldModel):  # whose pickle tells its process
            return [value.to_bytes(), value.state_key]
        if isinstance(value, Codec):  # whose pickle holds its state_key as bytes
            return [value.identity(), value.state_key, value.states, value.hidden]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, type):
            own = self.deep and is_users(value.__module__)
            members = {name: x for name, x in vars(value).items() if own and name not in _BOOKKEEPING}
            return [value.__qualname__, members, value.__bases__ if own else ()]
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

    def _function(self, function: FunctionType) -> list[Any]:
        cells = [cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)]
        parts = [function.__qualname__, function.__defaults__, function.__kwdefaults__, cells]
        if not (self.deep and is_users(function.__globals__.get("__name__"))):
            return parts
        names: set[str] = set()
        codes = [function.__code__]
        while codes:
            names.update((code := codes.pop()).co_names)
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        spaces = [function.__globals__]
        for values in spaces:  # which grows by the user's modules that are named
            modules = [x for name in sorted(names & values.keys()) if isinstance(x := values[name], ModuleType)]
            spaces += [vars(x) for x in modules if is_users(x.__name__) and all(vars(x) is not s for s in spaces)]
        return [
            *parts,
            function.__code__,
            [{name: values[name] for name in names & values.keys()} for values in spaces],
        ]

    def _reduced(self, value: Any) -> list[Any]:
        """What pickle would store, less the caches that merely using an object fills."""
        kind = type(value)
        try:
            reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
        except Exception:  # a lock or an open file, say: it holds no setting
            return [kind, getattr(value, "__dict__", None)]
        if isinstance(reduced, str):
            return [reduced]
        make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if type(state) is dict:
            caches = set(SPARSE_CACHES)
            caches |= {SPACE_GENERATOR} if isinstance(value, gym.Space) and not self.deep else set()
            caches |= {name for name in state if isinstance(getattr(kind, str(name), None), cached_property)}
            state = {name: x for name, x in state.items() if name not in caches}
        return [kind, make, arguments, state, list(items or ()), list(pairs or ())]
