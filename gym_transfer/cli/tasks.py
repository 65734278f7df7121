"""Tasks as they are typed: a saved MDP, a map file or an environment id, with arguments."""

import ast
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from gym_transfer.states import minigrid

if TYPE_CHECKING:
    from gym_transfer.mdp import FiniteMDP


def _parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """Split ``name(a=1, b=word)``. Values are Python literals or bare words; nothing is evaluated."""
    if not (match := re.fullmatch(r"(.+?)\s*\((\s*(?:\w+\s*=.*)?)\)", text, re.DOTALL)):
        return text, {}
    words = {"true": True, "false": False, "none": None}
    try:
        call: Any = ast.parse(f"f({match[2]})", mode="eval").body
        return match[1], {
            part.arg: words.get(part.value.id.lower(), part.value.id)
            if isinstance(part.value, ast.Name)
            else ast.literal_eval(part.value)
            for part in call.keywords
        }
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(f"cannot read the arguments in {text!r}; write them as name(size=9, map_name='8x8')") from None


def split(text: str) -> tuple[str, dict[str, Any]]:
    """A task's file or id, and its arguments."""
    name, arguments = (text, {}) if os.path.isfile(os.path.expanduser(text)) else _parse_call(text)
    return os.path.expanduser(name), arguments


def as_id(text: str) -> tuple[str, dict[str, Any]]:
    """The id and the arguments that make the environment of a map file or an id."""
    name, given = split(text)
    return ("GymTransfer/Grid-v0", given | {"layout": name}) if os.path.isfile(name) else (name, given)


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
    return MDPExport(env := make(text)).export(method, seed, **options), env


def protect(tasks: list[str], outputs: list[Path | None], *others: Path | None) -> None:
    """Refuse to write over a file that the command reads, for its ``tasks`` or as ``others``, or writes as well."""
    named = [x for name, arguments in map(split, tasks) for x in (name, *arguments.values()) if isinstance(x, str)]
    taken = [os.path.expanduser(path) for path in [*named, *map(str, filter(None, others))]]
    folders = [path for path in others if path is not None and path.expanduser().is_dir()]
    taken = [path for path in taken if os.path.isfile(path)] + [
        str(x) for one in folders for x in one.expanduser().iterdir()
    ]
    for path in (os.path.expanduser(output) for output in outputs if output is not None):
        for other in taken:
            both = os.path.exists(path) and os.path.exists(other)
            if os.path.samefile(path, other) if both else os.path.realpath(path) == os.path.realpath(other):
                raise ValueError(f"writing {path} would overwrite {other}, which this command uses; name another file")
        taken.append(path)
