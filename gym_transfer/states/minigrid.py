"""All that is particular to MiniGrid. Nothing here imports it, since that loads pygame."""

import sys
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from gym_transfer.states.keys import digest

MARK = "agent_dir"
"""The attribute by which a MiniGrid environment is known in a worker."""


def qualified(env_id: str) -> str:
    """The id under which ``gym.make`` imports MiniGrid if it is needed."""
    return f"minigrid:{env_id}" if env_id.startswith(("MiniGrid-", "BabyAI-")) else env_id


def walls(env: Any) -> list[object]:
    """The objects on the grid that no step changes; none for other environments."""
    return [x for x in env.unwrapped.grid.grid if x is not None and x.type == "wall"] if is_minigrid(env) else []


def is_minigrid(env: gym.Env) -> bool:
    """Whether ``env`` is a MiniGrid environment."""
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def redraws_world(env: gym.Env) -> bool:
    """Whether a reset may draw new walls and objects, so that one seed stands for one MDP."""
    return is_minigrid(env) and not getattr(env.unwrapped, "fixed_world", False)


def is_view(space: gym.Space) -> bool:
    """Whether a MiniGrid environment's observations of ``space`` fail to tell its states apart."""
    return not isinstance(space, spaces.Discrete)


class MiniGridKey:
    """MiniGrid's full state: position, heading, the carried object, the mission and every object on the grid.

    For BabyAI it also holds what the instruction remembers.
    In our own twins only the agent can change, so the key leaves the grid out and survives a change of goal.
    """

    hidden = True

    def __init__(self, env: gym.Env) -> None:
        self.env: Any = env.unwrapped
        self.with_grid = redraws_world(env)

    def __call__(self, observation: Any) -> bytes:
        env = self.env
        state: list[Any] = [int(env.agent_pos[0]), int(env.agent_pos[1]), int(env.agent_dir)]
        if self.with_grid:
            state += [env.mission, _describe(env.carrying)]
            state += [(place, _describe(thing)) for place, thing in enumerate(env.grid.grid) if thing is not None]
            state += _memory(env, env.instrs) if hasattr(env, "instrs") else []
        return digest(repr(state).encode())


class PlaceKey:
    """Where MiniGrid's agent is, and whether it carries something.

    With the heading or the doors in the key, a bonus would pay for spinning and toggling.
    """

    hidden = True

    def __init__(self, env: gym.Env) -> None:
        self.env: Any = env.unwrapped

    def __call__(self, observation: Any) -> tuple[int, int, bool]:
        return int(self.env.agent_pos[0]), int(self.env.agent_pos[1]), self.env.carrying is not None


def _describe(thing: Any) -> Any:
    return None if thing is None else (thing.encode(), _describe(thing.contains))


def _memory(env: Any, instruction: Any, path: str = "") -> list[Any]:
    """What a BabyAI instruction knows that the grid does not show. It is empty at first, and mostly stays so."""
    notes: list[Any] = [(path, "matched")] if getattr(instruction, "lastStepMatch", False) else []
    for part in "ab" if hasattr(instruction, "instr_a") else "":
        done = getattr(instruction, f"{part}_done") == "success"
        notes += [(path + part, "done")] if done else _memory(env, getattr(instruction, f"instr_{part}"), path + part)
    for name in ("desc", "desc_move", "desc_fixed"):
        if (wanted := getattr(instruction, name, None)) is None:
            continue
        things = [(divmod(place, env.width)[::-1], x) for place, x in enumerate(env.grid.grid) if x is not None]
        places = sorted(place for place, thing in things if thing in wanted.obj_set)
        looks = {(thing.type, thing.color) for thing in wanted.obj_set}
        others = [x for x in [env.carrying, *(x for _, x in things)] if x is not None and x not in wanted.obj_set]
        if any((x.type, x.color) in looks for x in others):  # "the ball on your left" stays that very ball
            moved = places != sorted(
                tuple(map(int, x.cur_pos if x.init_pos is None else x.init_pos)) for x in wanted.obj_set
            )
            notes += [(path, name, places, env.carrying in wanted.obj_set)] * moved
        if type(instruction).__name__ == "GoToInstr" and sorted(wanted.obj_poss) != places:  # stale until a drop
            notes.append((path, sorted(wanted.obj_poss)))
    return notes
