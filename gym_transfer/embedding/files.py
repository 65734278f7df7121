"""Saving, loading and copying embeddings, a user's own subclasses included."""

import ast
import inspect
import pkgutil
import warnings
from typing import Any, ClassVar, TypeVar

import numpy as np

from gym_transfer import storage
from gym_transfer.states import Codec, KeyFunction
from gym_transfer.states.describe import CUSTOM, key_to_json, require_key

Self = TypeVar("Self", bound="Stored")

_OURS = ("State2Emb", "PVF", "Node2Vec", "SuccessorRepresentation", "DeepSuccessorFeatures", "Embedding")
"""The only classes that a file can make us import."""


def _method(cls: type) -> Any:
    """The class of ours that ``cls`` is, or is derived from."""
    return next(base for base in cls.__mro__ if base.__name__ in _OURS and base.__module__.startswith("gym_transfer."))


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject


def _is_literal(value: object) -> bool:
    try:
        return type(parsed := ast.literal_eval(repr(value))) is type(value) and parsed == value
    except (ValueError, SyntaxError):
        return False


class Stored:
    """An embedding as a file. What a subclass adds is stored too if it is an array or a literal, such as a number."""

    _SETTINGS: ClassVar[tuple[str, ...]] = ("dim", "seed")  # the constructor arguments that a file holds
    codec: Codec

    @property
    def observation_space(self) -> Any:
        """The space of the states."""
        return self.codec.observation_space

    @property
    def state_key(self) -> KeyFunction | None:
        """The function from an observation to its state, if there is one."""
        return self.codec.state_key

    def _parts(self) -> storage.Parts:
        """What was learned."""
        raise NotImplementedError

    def _adopt(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        """Invert `_parts`."""

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _method(type(self))._SETTINGS}

    def _added(self) -> dict[str, Any]:
        """The attributes that a user's subclass has beyond ours."""
        if (method := _method(type(self))) is type(self):
            return {}
        plain = object.__new__(type(self))
        method.__init__(plain, self.observation_space, state_key=self.state_key, **self._arguments())
        return {name: value for name, value in vars(self).items() if name not in vars(plain)}

    def _unstored(self) -> dict[str, Any]:
        """What a pickle holds beside the file's contents."""
        return {"state_key": self.state_key if key_to_json(self.state_key) == CUSTOM else None, **self._added()}

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` writes."""
        (header, arrays), method, added = self._parts(), _method(type(self)), self._added()
        header |= {"method": method.__name__, "settings": self._arguments()}
        header |= self.codec.to_parts(keys=())[0]
        if method is not type(self):
            arrays |= {f"added.{name}": value for name, value in added.items() if _is_array(value)}
            literals = {name: repr(x) if not _is_array(x) and _is_literal(x) else None for name, x in added.items()}
            header |= {"subclass": type(self).__name__, "added": literals}
        return storage.pack("embedding", header, arrays)

    def save(self, path: storage.PathLike) -> None:
        """Write the embedding with its graph, optimiser and random generator."""
        storage.write_atomically(path, self.to_bytes())
        if lost := [name for name, value in self._added().items() if not (_is_array(value) or _is_literal(value))]:
            warnings.warn(f"a file holds no objects, so load will need {lost} as keywords; or pickle it", stacklevel=2)

    @classmethod
    def load(
        cls: type[Self], path: storage.PathLike | bytes, *, state_key: KeyFunction | None = None, **options: Any
    ) -> Self:
        """Read what `save` wrote. Call it on your own subclass to get that; its constructor is not run.

        Args:
            path: The file.
            state_key: The function that the embedding was made with, unless that was none or a `BinningKey`.
            **options: ``device``, for embeddings that have one (the CPU by default), and the attributes of a
                subclass that no file can hold.
        """

        def build(header: dict[str, Any], arrays: storage.Arrays) -> Self:
            method = pkgutil.resolve_name(f"gym_transfer:{_OURS[_OURS.index(header['method'])]}")
            kind, name = method if _method(cls) is cls else cls, header.get("subclass", method.__name__)
            if not issubclass(kind, cls) or _method(kind) is not method or inspect.isabstract(kind):
                raise ValueError(f"it holds a {name}; open it with {name}.load")
            if name not in (kind.__name__, method.__name__):
                warnings.warn(f"the file holds a {name}, but is opened as a {kind.__name__}", stacklevel=4)
            embedding, added = object.__new__(kind), {} if kind is method else header.get("added", {})
            for attribute, literal in added.items():
                if attribute in options:
                    vars(embedding)[attribute] = options.pop(attribute)
                elif literal is None and f"added.{attribute}" not in arrays:
                    raise ValueError(f"it could not hold the attribute {attribute}; pass it as {attribute}=")
                else:
                    vars(embedding)[attribute] = (
                        ast.literal_eval(literal) if literal else arrays[f"added.{attribute}"][()]
                    )
            codec = Codec.from_parts(header, arrays, state_key=state_key)
            require_key(codec.state_key)
            settings = header["settings"]
            method.__init__(embedding, codec.observation_space, state_key=codec.state_key, **settings, **options)
            embedding._adopt(header, arrays)
            return embedding

        return storage.load(path, "embedding", build)

    def load_bytes(self, data: bytes) -> None:
        """Become, in place, the embedding that `to_bytes` gave ``data`` for."""
        stored = {name for name, value in self._added().items() if _is_array(value) or _is_literal(value)}
        self.__setstate__({name: x for name, x in self._unstored().items() if name not in stored} | {"data": data})

    def __getstate__(self) -> dict[str, Any]:
        # Pickles, and so SB3's model files, hold the versioned format rather than our attributes.
        return {**self._unstored(), "data": self.to_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = dict(state)
        vars(self).update(vars(self.load(options.pop("data"), **options)))
