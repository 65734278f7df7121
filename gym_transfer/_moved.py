"""Where the classes are now that stored pickles name. An SB3 model holds pickles too.

A pickle names each class by the module that it was in when the pickle was written. When a module moves, and users can
have stored one of its classes, it gets a line here.
"""

import pkgutil
import sys
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PREFIX = "gym_transfer."

MODULES = {
    "agents.explorer": "worlds.explorer",
    "agents.frontier": "worlds.counted.exploring.frontier",
    "agents.kernels": "transfer.qlearning_kernels",
    "agents.learned_explorer": "worlds.explorer",
    "agents.qlearning": "transfer.qlearning",
    "agents.settings": "worlds.strategy",
    "agents.strategy": "worlds.counted.exploring.strategy",
    "agents.trace": "data.episode_trace",
    "cloning.course": "warm_start.dagger",
    "cloning.tether": "warm_start.tether",
    "embedding.bonus": "rewards.bonus",
    "embedding.graph": "graphs.graph",
    "learned.check": "worlds.places.check",
    "learned.course": "worlds.places.planning.episode_state",
    "learned.embedding": "worlds.places.embedding",
    "learned.goal_policy": "worlds.places.planning.goal_policy",
    "learned.moves": "worlds.places.planning.moves",
    "learned.place_map": "worlds.places.place_map",
    "learned.plan": "worlds.places.planning.plan",
    "learned.planning": "worlds.places.planning.planner",
    "learned.problem": "worlds.places.planning.problem",
    "learned.settings": "worlds.places.settings",
    "learned.stalls": "control.follower",
    "learned.steering": "control.routes",
    "learned.steps": "worlds.places.steps",
    "learned.tasks": "worlds.places.planning.tasks",
    "learned.world": "worlds.places.world",
    "sb3_ext.hold": "sb3_ext.warm.table_tether",
    "sb3_ext.holding": "sb3_ext.warm.tether_callback",
    "sb3_ext.table_fit": "sb3_ext.warm.table_fit",
    "tabular.entry": "worlds.library.stored_task",
    "tabular.explorer": "worlds.explorer",
    "tabular.frontier": "worlds.counted.exploring.frontier",
    "tabular.kernels": "transfer.qlearning_kernels",
    "tabular.library": "worlds.library.task_library",
    "tabular.qlearning": "transfer.qlearning",
    "tabular.ranking": "transfer.ranking",
    "tabular.recognition": "worlds.counted.recognition",
    "transfer.entry": "worlds.library.stored_task",
    "transfer.learned_worlds": "worlds.library.stored_world",
    "transfer.library": "worlds.library.task_library",
    "transfer.recognition": "worlds.counted.recognition",
    "world.cells": "graphs.cells",
    "world.counts": "graphs.counts",
    "world.experience": "data.transition",
    "world.graph": "graphs.graph",
    "world.model": "worlds.counted.model",
    "world.revision": "graphs.revision",
    "world.routes": "graphs.routes",
    "wrappers.vector_waypoints": "wrappers.vector",
}

RENAMED = {
    "agents.learned_explorer.LearnedExplorer": "worlds.explorer:Explorer",
    "agents.strategy.Strategy": "worlds.counted.exploring.strategy:Seeking",
    "sb3_ext.hold.Hold": "sb3_ext.warm.table_tether:TableTether",
    "tabular.kernels.World": "transfer.qlearning_kernels:CompiledMDP",
    "world.counts.Seen": "data.counts:OutcomeCount",
}

_PACKAGES = {module.rpartition(".")[0] for module in MODULES}


def _find(module: str, name: str) -> Any:
    if name.startswith("__"):  # the import system and debuggers probe for these
        raise AttributeError(name)
    path = RENAMED.get(f"{module}.{name}", f"{MODULES[module]}:{name}")
    return pkgutil.resolve_name(_PREFIX + path)


class _MovedModules(MetaPathFinder, Loader):
    """Python asks this for a module only after it has found no file of that name."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        name = fullname.removeprefix(_PREFIX)
        if fullname.startswith(_PREFIX) and (name in MODULES or name in _PACKAGES):
            return ModuleSpec(fullname, self, is_package=name in _PACKAGES)
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.removeprefix(_PREFIX)
        if name in MODULES:
            vars(module)["__getattr__"] = partial(_find, name)


def install() -> None:
    """Let `pickle` find the classes that have moved."""
    sys.meta_path.append(_MovedModules())
