"""Our worlds as real MiniGrid environments."""

from typing import Any, Literal

from gymnasium import spaces
from minigrid.core.mission import MissionSpace
from minigrid.minigrid_env import MiniGridEnv

from gym_transfer import _checks
from gym_transfer.envs.drawing import to_minigrid
from gym_transfer.envs.grid import GridEnv
from gym_transfer.envs.task import apply_options

_SHARED = (
    "size",
    "layout",
    "legend",
    "density",
    "rotate",
    "layout_seed",
    "task_seed",
    "start",
    "goal",
    "reward",
    "goal_reward",
)


def _mission() -> str:
    return "get to the green goal square"


class MiniGridTwin(MiniGridEnv):
    """The same map and task as the `GridEnv` with these arguments, under MiniGrid's actions and view.

    Cells are given as ``(row, column)`` of the map, as there. A map without an outer wall gets one. Holes are lava.
    The agent starts facing right, or in a random direction if ``start="random"``.

    Args:
        world: Which generator draws the map; the registered id sets it.
        observation: ``"view"`` is MiniGrid's own; ``"index"`` is ``4 * cell + heading``, the same in every task.
        max_steps: The default is twice the `GridEnv`'s, since turning takes steps.
        **kwargs: `GridEnv`'s arguments for map, task and reward (there is no ``slip``), and ``MiniGridEnv``'s.
    """

    fixed_world = True

    def __init__(
        self,
        world: str = "Grid",
        *,
        observation: Literal["view", "index"] = "view",
        max_steps: int | None = None,
        **kwargs: Any,
    ):
        shared = {name: kwargs.pop(name) for name in _SHARED if name in kwargs}
        plain = GridEnv(world, max_steps=max_steps, **shared)
        if max_steps is None:
            max_steps = 2 * int(plain.max_steps)
        self.layout = plain.layout
        self.task = plain.task
        self.reward = plain.reward
        self.goal_reward = plain.goal_reward
        self.observation = _checks.choice("observation", observation, ("view", "index"))
        walls = self.layout.walls
        has_outer_wall = walls[[0, -1]].all() and walls[:, [0, -1]].all()
        self.border = 0 if has_outer_wall else 1
        super().__init__(
            MissionSpace(mission_func=_mission),
            width=walls.shape[1] + 2 * self.border,
            height=walls.shape[0] + 2 * self.border,
            max_steps=int(max_steps),
            **kwargs,
        )
        if observation == "index":
            self.observation_space = spaces.Discrete(4 * self.layout.n_states)

    @property
    def task_goal(self) -> Any:
        """The goal, under the name by which our recorders notice that it has moved."""
        return self.layout.named(self.task.goals)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.task = apply_options(self.layout, self.task, options)
        return super().reset(seed=seed)

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = to_minigrid(self.layout, self.task.goals, self.border)
        row, column = self.layout.cell(self.task.draw_start(self.np_random))
        self.agent_pos = (column + self.border, row + self.border)
        self.agent_dir = int(self.np_random.integers(4)) if self.task.start == "random" else 0

    def gen_obs(self) -> Any:
        if self.observation == "view":
            return super().gen_obs()
        column, row = self.agent_pos
        return 4 * self.layout.state((row - self.border, column - self.border)) + int(self.agent_dir)

    def _reward(self) -> float:
        if self.reward == "timed":
            return self.goal_reward * super()._reward()
        return self.goal_reward
