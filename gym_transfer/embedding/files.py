"""Saving, loading and copying embeddings, a user's own subclasses included."""

import ast
import inspect
import pkgutil
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from gym_transfer import storage
from gym_transfer.states import Codec, KeyFunction, describe

Self = TypeVar("Self", bound="Stored")

_OUR_CLASSES = (
    "State2Emb",
    "PVF",
    "Node2Vec",
    "SuccessorRepresentation",
    "DeepSuccessorFeatures",
    "LearnedEmbedding",
    "Embedding",
)
"""The only classes that a file can make us import."""


def _our_base(cls: type) -> Any:
    """The class of ours that ``cls`` is, or is derived from."""
    return next(
        base for base in cls.__mro__ if base.__name__ in _OUR_CLASSES and base.__module__.startswith("gym_transfer.")
    )


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject


def _is_literal(value: object) -> bool:
    try:
        parsed = ast.literal_eval(repr(value))
        return type(parsed) is type(value) and parsed == value
    except (ValueError, SyntaxError):
        return False


def _is_storable(value: object) -> bool:
    return _is_array(value) or _is_literal(value)


def _read_added(header: Mapping[str, Any], arrays: storage.Arrays, options: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a user's subclass. Those that the user passed to ``load`` are taken out of ``options``."""
    attributes = {}
    for name, literal in header.get("added", {}).items():
        if name in options:
            attributes[name] = options.pop(name)
        elif literal is not None:
            attributes[name] = ast.literal_eval(literal)
        elif f"added.{name}" in arrays:
            attributes[name] = arrays[f"added.{name}"][()]
        else:
            raise ValueError(f"it could not hold the attribute {name}; pass it as {name}=")
    return attributes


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

    @classmethod
    def _stored_key(cls, arrays: storage.Arrays) -> KeyFunction | None:
        """The ``state_key``, if `_parts` has put it into the file."""
        return None

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _our_base(type(self))._SETTINGS}

    def _added(self) -> dict[str, Any]:
        """The attributes that a user's subclass has beyond ours."""
        method = _our_base(type(self))
        if method is type(self):
            return {}
        plain = object.__new__(type(self))
        method.__init__(plain, self.observation_space, state_key=self.state_key, **self._arguments())
        return {name: value for name, value in vars(self).items() if name not in vars(plain)}

    def _unstored(self) -> dict[str, Any]:
        """What a pickle holds beside the file's contents."""
        is_wanted = describe.is_wanted(describe.key_to_json(self.state_key), self.state_key)
        return {"state_key": self.state_key if is_wanted else None, **self._added()}

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` writes."""
        header, arrays = self._parts()
        method = _our_base(type(self))
        codec_header, _ = self.codec.to_parts(keys=())
        header |= {"method": method.__name__, "settings": self._arguments(), **codec_header}
        if method is not type(self):
            header["subclass"] = type(self).__name__
            header["added"] = {}
            for name, value in self._added().items():
                header["added"][name] = None
                if _is_array(value):
                    arrays[f"added.{name}"] = value
                elif _is_literal(value):
                    header["added"][name] = repr(value)
        return storage.pack("embedding", header, arrays)

    def save(self, path: storage.PathLike) -> None:
        """Write the embedding with its graph, optimiser and random generator.

        A file holds no objects, so `load` asks for those that a subclass has as attributes.
        """
        storage.write_atomically(path, self.to_bytes())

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
            if header["method"] not in _OUR_CLASSES:
                raise ValueError(f"it names the unknown method {header['method']!r}")
            method = pkgutil.resolve_name(f"gym_transfer:{header['method']}")
            is_users_class = _our_base(cls) is not cls
            kind = cls if is_users_class else method
            stored_name = header.get("subclass", method.__name__)
            if not issubclass(kind, cls) or _our_base(kind) is not method or inspect.isabstract(kind):
                raise ValueError(f"it holds a {stored_name}; open it with {stored_name}.load")
            if stored_name not in (kind.__name__, method.__name__):
                warnings.warn(f"the file holds a {stored_name}, but is opened as a {kind.__name__}", stacklevel=4)

            embedding = object.__new__(kind)
            if is_users_class:
                vars(embedding).update(_read_added(header, arrays, options))
            codec = Codec.from_parts(header, arrays, state_key=state_key or method._stored_key(arrays))
            describe.require_key(codec.state_key)
            settings = header["settings"]
            method.__init__(embedding, codec.observation_space, state_key=codec.state_key, **settings, **options)
            embedding._adopt(header, arrays)
            return embedding

        return storage.load(path, "embedding", build)

    def load_bytes(self, data: bytes) -> None:
        """Become, in place, the embedding that `to_bytes` gave ``data`` for."""
        in_file = {name for name, value in self._added().items() if _is_storable(value)}
        kept = {name: value for name, value in self._unstored().items() if name not in in_file}
        self.__setstate__(kept | {"data": data})

    def __getstate__(self) -> dict[str, Any]:
        # Pickles, and so SB3's model files, hold the versioned format rather than our attributes.
        return {**self._unstored(), "data": self.to_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = dict(state)
        vars(self).update(vars(self.load(options.pop("data"), **options)))
