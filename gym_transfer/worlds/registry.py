"""The kinds of world, by the names that their files carry. A kind is imported only when it is asked for."""

import inspect
import pkgutil
from typing import Any
from weakref import WeakKeyDictionary

from gym_transfer import storage

_OURS = {
    "world": "gym_transfer.worlds.counted.model:WorldModel",
    "learned-world": "gym_transfer.worlds.places.world:LearnedWorld",
    "rule-world": "gym_transfer.worlds.rules.world:RuleWorld",
    "dynamics-world": "gym_transfer.worlds.dynamics.world:DynamicsWorld",
}

# Defining a subclass of `World` enters it here. A file never names a module, so opening one runs no foreign code.
_subclasses: WeakKeyDictionary[Any, None] = WeakKeyDictionary()


def register(world_class: Any) -> None:
    """Let a class open the files of its ``kind``. One that is defined again, as in a notebook, replaces the first."""
    kind = vars(world_class).get("kind")
    path = f"{world_class.__module__}:{world_class.__qualname__}"
    if kind in storage.VERSIONS or _OURS.get(str(kind), path) != path:
        raise ValueError(f"the kind {kind!r} is one of gym-transfer's own; give {world_class.__name__} another")
    _subclasses[world_class] = None


def _defined() -> dict[str, type]:
    """A class without a kind of its own writes the files of the world that it extends.

    The kinds are read only now, because a class that was sent to a worker gets its attributes after it is made.
    """
    return {each.kind: each for each in _subclasses if "kind" in vars(each) and not inspect.isabstract(each)}


def kinds() -> list[str]:
    """Return the names of our kinds, and of those that have been defined."""
    return list(_OURS | _defined())


def world_class(kind: Any) -> Any:
    """Return the class of a kind that is given by its name, or already as its class."""
    if isinstance(kind, type) and hasattr(kind, "kind"):
        return kind
    if not isinstance(kind, str):
        raise TypeError(f"pass a kind of world, as a subclass of World or as one of {kinds()}; got {kind!r:.200}")
    if kind in _OURS:
        return pkgutil.resolve_name(_OURS[kind])
    if kind not in _defined():
        raise ValueError(
            f"{kind!r} is none of the kinds of world, {kinds()}; if it is your own, import its class first"
        )
    return _defined()[kind]


def make_world(kind: Any, observation_space: Any, action_space: Any, seed: int, **settings: Any) -> Any:
    """Return an empty world. ``kind`` is a name or a class, which gets the ``seed`` if it takes one."""
    make = world_class(kind)
    if "seed" in constructor_arguments(make):
        settings["seed"] = seed
    return make(observation_space, action_space, **settings)


def load_world(source: storage.PathLike | bytes, **options: Any) -> Any:
    """Open a world of any kind. Those of the ``options`` that are not None go to its class's ``load``."""
    kind = storage.kind_of(source)
    if kind not in kinds():
        raise storage.FileFormatError(
            f"{storage.name_of(source)} holds a {kind}, which only its own class can open. If that is a world of your "
            "own, import the class first"
        )
    given = {name: value for name, value in options.items() if value is not None}
    return world_class(kind).load(source, **given)


def constructor_arguments(make: type) -> list[str]:
    """Return the names of the arguments after the two spaces, with those that ``**kwargs`` passes on to a base."""
    names = []
    for each in make.__mro__:
        parameters = list(inspect.signature(each).parameters.values())
        named = [one.name for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        takes_spaces_by_name = all(one.kind != one.VAR_POSITIONAL for one in parameters[:2])
        names += named[2:] if takes_spaces_by_name else named
        if all(one.kind != one.VAR_KEYWORD for one in parameters):
            break
    return list(dict.fromkeys(names))
