"""Describes what programs can rely on. To pin a release, keep what this prints in tests/data/api."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import gymnasium as gym
import typer

import gym_transfer
from gym_transfer import cli


def parameters(function):
    """Name, kind and default of each parameter."""
    return [
        [one.name, one.kind.name, None if one.default is one.empty else re.sub(" at 0x\\w+", "", repr(one.default))]
        for one in inspect.signature(function).parameters.values()
    ]


def members(value):
    """The parameters of a function, or of a class and of each public method that we wrote. Attributes have none."""
    if not inspect.isclass(value):
        return {"()": parameters(value)}
    ours = [base for base in value.__mro__ if base.__module__.startswith("gym_transfer")]
    found = {"()": parameters(value)} if any({"__init__", "__new__"} & vars(base).keys() for base in ours) else {}
    for name in sorted({name for base in ours for name in vars(base) if not name.startswith("_")}):
        member = getattr(value, name)
        found[name] = parameters(member) if inspect.isfunction(member) or inspect.ismethod(member) else None
    return found


def commands(command=None, prefix=""):
    """The arguments and flags of each command and each group of commands, with their defaults."""
    command = command or typer.main.get_command(cli.app)
    flags = {"/".join(one.opts + one.secondary_opts): str(one.default) for one in command.params}
    found = {prefix.strip(): flags}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{prefix} {name}")
    return found


def environments():
    """The entry point and the fixed arguments of each id."""
    return {name: [spec.entry_point, spec.kwargs] for name, spec in gym.registry.items() if "GymTransfer/" in name}


def documented():
    """Each path in docs/api.md, and the shorter one that its section promises."""
    paths = {}
    for section in (Path(gym_transfer.__file__).parent.parent / "docs" / "api.md").read_text().split("\n## ")[1:]:
        home = re.search(r"^From `([\w.]+)`", section, re.MULTILINE)
        for path in re.findall(r"^::: (\S+)", section, re.MULTILINE):
            name = path.rpartition(".")[2]
            errors = {"ExportError": "gym_transfer.mdp", "FileFormatError": "gym_transfer.storage"}
            paths[path] = f"{errors.get(name, home[1])}.{name}" if home else path
    return paths


if __name__ == "__main__":
    names = {
        path: {"also": short, "members": members(pkgutil.resolve_name(path))} for path, short in documented().items()
    }
    print(json.dumps({"names": names, "environments": environments(), "commands": commands()}, sort_keys=True))
