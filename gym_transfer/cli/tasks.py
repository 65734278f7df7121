"""Tasks as they are typed: a saved MDP, a map file or an environment id, with arguments."""

import ast
import os
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from gym_transfer import storage
from gym_transfer.states import minigrid

if TYPE_CHECKING:
    from gym_transfer.mdp import FiniteMDP


_CALL = re.compile(r"(.+?)\s*\((\s*(?:\w+\s*=.*)?)\)", re.DOTALL)
_WORDS = {"true": True, "false": False, "none": None}

_DATA_SUFFIXES = (".npy", ".h5", ".hdf5", ".pkl", ".csv")


def _parse_value(node: ast.expr) -> Any:
    """Read a Python literal, or a bare word as a string."""
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id.lower(), node.id)
    return ast.literal_eval(node)


def _parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """Split ``name(a=1, b=word)`` into the name and the arguments. Nothing is evaluated."""
    match = _CALL.fullmatch(text)
    if match is None:
        return text, {}
    name, arguments = match.groups()
    try:
        call: Any = ast.parse(f"f({arguments})", mode="eval").body
        return name, {keyword.arg: _parse_value(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(f"cannot read the arguments in {text!r}; write them as name(size=9, map_name='8x8')") from None


def split(text: str) -> tuple[str, dict[str, Any]]:
    """A task's file or id, and its arguments."""
    path = os.path.expanduser(text)
    if os.path.isfile(path):  # a file's own name may hold brackets
        return path, {}
    name, arguments = _parse_call(text)
    return os.path.expanduser(name), arguments


def as_id(text: str) -> tuple[str, dict[str, Any]]:
    """The id and the arguments that make the environment of a map file or an id."""
    name, given = split(text)
    if os.path.isfile(name):
        return "GymTransfer/Grid-v0", given | {"layout": name}
    return name, given


def make(text: str) -> gym.Env:
    """The environment of a map file or an id."""
    name, arguments = as_id(text)
    try:
        return gym.make(minigrid.qualified(name), **arguments)
    except (gym.error.Error, ModuleNotFoundError) as error:
        raise ValueError(f"{text!r} is neither a file nor an environment that can be made: {error}") from error
    except (ValueError, TypeError, LookupError, AssertionError) as error:
        if not split(text)[1]:
            raise
        raise ValueError(f"{text!r} cannot be made with these arguments: {type(error).__name__}: {error}") from error


def load(text: str, seed: int, method: Any = "auto", **options: Any) -> tuple["FiniteMDP", gym.Env | None]:
    """A task's MDP, and its environment unless it was saved."""
    from gym_transfer.mdp import FiniteMDP
    from gym_transfer.wrappers import MDPExport

    name, arguments = split(text)
    if os.path.isfile(name):
        with open(name, "rb") as file:
            saved = file.read(2) == b"PK" or name.endswith(".npz")
        if saved and arguments:
            raise ValueError(f"a saved MDP takes no arguments, got {text!r}")
        if saved:
            return FiniteMDP.load(name), None
    env = make(text)
    return MDPExport(env).export(method, seed, **options), env


def _input_files(tasks: list[str], others: tuple[Path | None, ...]) -> list[str]:
    """The files that tasks name, also in their arguments, and the ``others``. A folder stands for all its files."""
    named = []
    for name, arguments in map(split, tasks):
        named.append(name)
        named += [value for value in arguments.values() if isinstance(value, str)]
    for other in others:
        if other is None:
            continue
        named.append(str(other))
        if other.expanduser().is_dir():
            named += map(str, other.expanduser().iterdir())
    paths = map(os.path.expanduser, named)
    return [path for path in paths if os.path.isfile(path)]


def _is_same_file(first: str, second: str) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def protect(tasks: list[str], outputs: list[Path | None], *others: Path | None, kinds: Collection[str] = ()) -> None:
    """Refuse to write over a file that the command reads, for its ``tasks`` or as ``others``, or writes as well.

    Nor may it replace data of other ``kinds`` than those that it writes.
    """
    in_use = _input_files(tasks, others)
    for output in outputs:
        if output is None:
            continue
        path = os.path.expanduser(output)
        for other in in_use:
            if _is_same_file(path, other):
                raise ValueError(f"writing {path} would overwrite {other}, which this command uses; name another file")
        _refuse_other_data(path, kinds)
        in_use.append(path)


def _refuse_other_data(path: str, kinds: Collection[str]) -> None:
    if not os.path.isfile(path) or not os.path.getsize(path):
        return
    try:
        found = storage.kind_of(path)
    except storage.FileFormatError:
        if not kinds or not (zipfile.is_zipfile(path) or Path(path).suffix.lower() in _DATA_SUFFIXES):
            return
        found = "data"
    if found not in kinds:
        raise ValueError(f"{path} holds {found}, which this command would destroy; name another file, or delete it")
