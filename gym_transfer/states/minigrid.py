"""All that is particular to MiniGrid. Nothing here imports it, since that loads pygame."""

import sys
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer.states.babyai import instruction_memory
from gym_transfer.states.keys import as_key, digest

MARKER_ATTRIBUTE = "agent_dir"
"""The attribute by which a MiniGrid environment is known in a worker."""


def qualified(env_id: str) -> str:
    """The id under which ``gym.make`` imports MiniGrid if it is needed."""
    if env_id.startswith(("MiniGrid-", "BabyAI-")):
        return f"minigrid:{env_id}"
    return env_id


def walls(env: Any) -> list[object]:
    """The objects on the grid that no step changes; none for other environments."""
    if not is_minigrid(env):
        return []
    return [thing for thing in env.unwrapped.grid.grid if thing is not None and thing.type == "wall"]


def is_minigrid(env: gym.Env) -> bool:
    """Whether ``env`` is a MiniGrid environment."""
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def redraws_world(env: gym.Env) -> bool:
    """Whether a reset may draw new walls and objects, so that one seed stands for one MDP."""
    return is_minigrid(env) and not getattr(env.unwrapped, "fixed_world", False)


def is_view(space: gym.Space) -> bool:
    """Whether a MiniGrid environment's observations of ``space`` fail to tell its states apart."""
    return not isinstance(space, spaces.Discrete) and not is_full_view(space)


def is_full_view(space: gym.Space | None) -> bool:
    """Whether ``space`` has the entries of `FullView`."""
    return isinstance(space, spaces.Dict) and space.keys() == {"image", "carrying", "target"}


def is_stock_space(space: gym.Space) -> bool:
    """Whether ``space`` has the entries of MiniGrid's own observations, or is that of its usual view alone."""
    if isinstance(space, spaces.Dict):
        return {"image", "direction"} <= space.keys()
    return space == spaces.Box(0, 255, (7, 7, 3), np.uint8)


def hides_state(env: gym.Env) -> bool:
    """Whether ``env`` is a MiniGrid environment whose observations do not tell its states apart."""
    return is_minigrid(env) and is_view(env.observation_space)


def wrapper_types(*names: str) -> tuple[type, ...]:
    """Return MiniGrid's wrappers of these names. If they were never imported, no environment can hold one."""
    module = sys.modules.get("minigrid.wrappers")
    if module is None:
        return ()
    return tuple(getattr(module, name) for name in names)


class KeyAtCell(bytes):
    """The key of a state, which also tells the agent's ``cell``."""

    cell: tuple[int, int]

    @classmethod
    def of(cls, key: bytes, cell: tuple[int, int]) -> "KeyAtCell":
        made = cls(key)
        made.cell = cell
        return made


class MiniGridKey:
    """The ``state_key`` under which a world that was learned on a MiniGrid level carries over to another goal.

    The state is the agent's position and heading, what it carries, and every object on the grid except the goal
    squares. The mission is left out too. Without a ``state_key``, the state includes both, so a new goal makes every
    state new.

    No observation shows all this, so whatever is given this key reads the state from its environment. Under a vector
    wrapper or a callback, wrap each environment in ``RecordStateKey(env, MiniGridKey())``.
    """

    # The first byte of each key, by which one with the goal in it cannot be taken for one without.
    PREFIX = b"\x01"

    def __call__(self, observation: Any) -> NoReturn:
        raise ValueError(
            "MiniGridKey reads the state from the environment, and no observation shows it. Record through Explorer, "
            "RecordWorld or another wrapper of ours, and act through BoundPolicy(table, env)"
        )

    def at(self, env: gym.Env, position: tuple[int, int]) -> list[bytes]:
        """Return the four states in which the agent stands at ``(x, y)``, for ``WorldModel.plan(goals=...)``.

        The objects on the level, and what the agent carries, are as they are now in ``env``.
        """
        if not is_minigrid(env):
            raise ValueError(f"MiniGridKey needs a MiniGrid environment, got {env}")
        reader = StateReader(env, with_goal=False)
        reader.check_reset()
        x, y = position
        return [KeyAtCell.of(reader.key_at(x, y, heading), (x, y)) for heading in range(4)]

    def made(self, key: object) -> bool:
        """Whether ``key`` is one of this kind."""
        return isinstance(key, bytes) and len(key) == len(self.PREFIX + digest(b""))

    def __repr__(self) -> str:
        return "MiniGridKey()"


class StateReader:
    """Reads the key of a MiniGrid environment's present state, whatever observation it is called with.

    The state is the position, the heading, the carried object, the mission and every object on the grid. For BabyAI
    it also holds what the instruction remembers. In our own twins only the agent can change, so the key leaves the
    grid out and survives a change of goal.

    Args:
        env: The environment.
        with_goal: ``False`` leaves the goal squares and the mission out, as `MiniGridKey` asks.
    """

    hidden = True

    def __init__(self, env: gym.Env, with_goal: bool = True) -> None:
        self.env: Any = env.unwrapped
        self.with_goal = with_goal
        self.with_grid = redraws_world(env)
        self._last_moment: object = None
        self._last_observation: Any = None

    def __call__(self, observation: Any) -> bytes:
        env = self.env
        key = self.key_at(env.agent_pos[0], env.agent_pos[1], env.agent_dir)
        self._last_moment = (id(env.grid), env.step_count, key)  # each reset makes a new grid
        self._last_observation = observation
        return key

    def key_at(self, x: int, y: int, heading: int) -> bytes:
        """Return the key that the present state would have if the agent stood there."""
        state: list[Any] = [int(x), int(y), int(heading)]
        if self.with_grid:
            state += self._surroundings()
        key = digest(repr(state).encode())
        if not self.with_goal:
            key = MiniGridKey.PREFIX + key
        return key

    def check_reset(self) -> None:
        """Refuse an environment that has no level yet."""
        if self.env.agent_pos is None or min(self.env.agent_pos) < 0:
            raise ValueError("the environment from which the state is read has not been reset yet")

    def _surroundings(self) -> list[Any]:
        env = self.env
        parts = [env.mission if self.with_goal else None, _describe(env.carrying)]
        for place, thing in enumerate(env.grid.grid):
            if thing is not None and (self.with_goal or thing.type != "goal"):
                parts.append((place, _describe(thing)))
        if hasattr(env, "instrs"):
            parts += instruction_memory(env, env.instrs)
        return parts

    def verified(self, observation: Any) -> bytes:
        """Return the key, unless the observation must have come from another environment.

        That shows when the observation changes although this environment has neither stepped nor been reset.
        """
        last_moment = self._last_moment
        last_observation = self._last_observation
        self.check_reset()
        key = self(observation)
        if self._last_moment == last_moment and as_key(observation) != as_key(last_observation):
            self._last_observation = last_observation
            raise ValueError(
                "this observation is not from the environment that the policy reads its state from, and a MiniGrid "
                "view alone does not tell the state. To act in another copy, pass the agent itself to success_rate, "
                "or use BoundPolicy(agent, env)"
            )
        return key


class PlaceKey:
    """Where MiniGrid's agent is, and whether it carries something.

    With the heading or the doors in the key, a bonus would pay for spinning and toggling.
    """

    hidden = True

    def __init__(self, env: gym.Env) -> None:
        self.env: Any = env.unwrapped

    def __call__(self, observation: Any) -> tuple[int, int, bool]:
        return int(self.env.agent_pos[0]), int(self.env.agent_pos[1]), self.env.carrying is not None


def facts(env: gym.Env) -> set[tuple[Any, ...]]:
    """Return which object MiniGrid's agent carries, and which doors are open."""
    base: Any = env.unwrapped
    found: set[tuple[Any, ...]] = set()
    if base.carrying is not None:
        found.add(("carried", base.carrying.type, base.carrying.color))
    for position, thing in enumerate(base.grid.grid):
        if thing is not None and thing.type == "door" and thing.is_open:
            found.add(("open", position))
    return found


def _describe(thing: Any) -> Any:
    if thing is None:
        return None
    return thing.encode(), _describe(thing.contains)
