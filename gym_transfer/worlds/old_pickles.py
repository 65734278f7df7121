"""Opening an `Explorer` that an earlier release pickled, when it still did its strategy's work itself."""

from copy import deepcopy
from typing import Any

from gym_transfer.data.episode_trace import EpisodeTrace
from gym_transfer.data.tasks import GoalWatch, goal_of
from gym_transfer.states import env_key
from gym_transfer.worlds.strategy import ExplorerSettings, Setup

_KEPT = ("env", "world", "seed", "steps", "episode_returns", "episode_lengths", "_length", "_return")


def upgraded_explorer(old: dict[str, Any]) -> dict[str, Any]:
    """Return the present attributes of an agent that had these."""
    env = old["env"]
    world = old["world"]
    new = {name: old[name] for name in _KEPT}
    new["library"] = old.get("library")
    new["settings"] = old.get("settings") or ExplorerSettings()
    new["_read"] = env_key(env, world.recording_key, raw=True)
    new["_state"] = old.get("_observation")
    if "_trace" in old:
        new |= {name: old[name] for name in ("_trace", "_goal_watch", "_in_episode")}
    else:
        new |= _episode_of_0_2_0(old)

    # Making a strategy may draw from its generator, so it is made with a copy.
    rng = old.get("_rng") or (old.get("_strategy") or old["_random"]).rng
    new["strategy"] = world.strategy(Setup(env, deepcopy(rng), old["gamma"], new["settings"], new["library"]))
    new["strategy"].rng = rng
    if "_rng" in old:
        _take_over_from_0_2_0(new["strategy"], old)
    elif "_strategy" in old:
        _take_over_counting(new["strategy"], old)
    else:
        _take_over_roaming(new["strategy"], old)
        new["_trace"].actions = []
    return new


def _episode_of_0_2_0(old: dict[str, Any]) -> dict[str, Any]:
    trace = EpisodeTrace(old["seed"], hold_level=True)
    trace.has_begun = old["steps"] > 0
    goal_watch = GoalWatch(old["world"], [goal_of(old["env"])])
    goal_watch.tell()
    return {"_trace": trace, "_goal_watch": goal_watch, "_in_episode": old["_state"] is not None}


def _take_over_from_0_2_0(strategy: Any, old: dict[str, Any]) -> None:
    """Keep the place in the present episode. The search begins anew."""
    vars(strategy).update(_node=old["_node"], _world_steps=old["_counted"])
    strategy.start_over()
    if strategy.chooser is not None:
        strategy.chooser.chosen = old["matched"]


def _take_over_counting(strategy: Any, old: dict[str, Any]) -> None:
    vars(strategy).update(vars(old["_strategy"]))
    vars(strategy).update(_node=old["_node"], _world_steps=old["_world_steps"], chooser=old["_chooser"])


def _take_over_roaming(strategy: Any, old: dict[str, Any]) -> None:
    for name in ("_random", "_task", "_is_explored", "_n_endings", "_steps_with_plan", "_steps_followed"):
        setattr(strategy, name, old[name])
    strategy._latest = old.get("_observation")
