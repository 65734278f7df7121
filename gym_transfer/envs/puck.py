"""A puck with inertia on any of our maps."""

import math
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.envs import senses
from gym_transfer.envs.base import MapEnv
from gym_transfer.envs.layout import Cell, Cells, Layout
from gym_transfer.envs.maps.legends import Legend
from gym_transfer.envs.maps.mapfile import MapSource
from gym_transfer.envs.task import Task, apply_options, draw_task
from gym_transfer.envs.worlds import make_layout

# Lengths are in cells, and time is in steps.
RETAINED_VELOCITY = 0.8
PUSH = 0.03
TOP_SPEED = PUSH / (1 - RETAINED_VELOCITY)
HALF_WIDTH = 0.2
GOAL_RADIUS = 0.5
_START_JITTER = 0.25
_DRAWN_RADIUS = 0.35
_STEPS_PER_CELL = 10
_DEFAULT_NOISE = {"position": 0.0, "sensor": 0.05, "picture": 0.1}


class PuckEnv(MapEnv):
    """Push a puck to the goal. An action is a force along the rows and one along the columns, each from -1 to 1.

    At each step the velocity becomes ``0.8 * velocity + 0.03 * action``, so the top speed is 0.15 cells along each
    axis. A wall stops the part of the velocity that points into it. Coming within half a cell of a goal's centre pays 1
    and ends the episode, and entering a hole ends it with nothing. No observation shows the goal.

    ``reset(options={"goal": (row, column), "start": ...})`` sets a new task in the same world, until the next change.

    Args:
        world: Which generator draws the map; the registered id sets it.
        observation: ``"position"`` is the row, the column and the velocity along each. ``"sensor"`` is 64 readings,
            each of which mixes those four numbers. ``"picture"`` shows the map and the puck, and so hides the velocity.
        noise: The deviation of the Gaussian noise on each number. The default is 0 for a position, 0.05 for the
            sensor, whose readings lie between -1 and 1, and 0.1 for a picture, as a share of its range.
        max_steps: Steps until truncation. The default is 300, or 20 for each cell of the map's longest path.
        render_mode: ``"rgb_array"``, ``"ansi"`` or ``"human"``.
        size: As in `GridEnv`.
        layout: As in `GridEnv`.
        legend: As in `GridEnv`.
        density: As in `GridEnv`.
        rotate: As in `GridEnv`.
        layout_seed: As in `GridEnv`.
        task_seed: As in `GridEnv`.
        start: As in `GridEnv`. The puck starts at rest, within a quarter of a cell of that cell's centre.
        goal: As in `GridEnv`.

    Attributes:
        position: The row and the column of the puck's centre. A cell's centre has whole numbers.
        velocity: Their change in the last step.

    >>> import gymnasium as gym
    >>> env = gym.make("GymTransfer/Puck-Grid-v0", layout=["S.G"])
    >>> _ = env.reset(seed=0)
    >>> [env.step([0, 1])[2] for _ in range(16)].index(True)
    14
    """

    metadata = {"render_modes": ["rgb_array", "ansi", "human"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        world: str = "Grid",
        *,
        observation: Literal["position", "sensor", "picture"] = "position",
        noise: float | None = None,
        max_steps: int | None = None,
        render_mode: Literal["rgb_array", "ansi", "human"] | None = None,
        size: int | None = None,
        layout: MapSource | Layout | None = None,
        legend: Legend | None = None,
        density: float | None = None,
        rotate: bool = False,
        layout_seed: int = 0,
        task_seed: int = 0,
        start: Cells | Literal["random"] | None = None,
        goal: Cells | None = None,
    ) -> None:
        self.observation = _checks.choice("observation", observation, _DEFAULT_NOISE)
        if noise is None:
            noise = _DEFAULT_NOISE[observation]
        self.noise = _checks.number("noise", noise, 0)
        self.render_mode = _checks.choice("render_mode", render_mode, (*self.metadata["render_modes"], None))
        self._given_max_steps = _checks.optional_integer("max_steps", max_steps, 1)
        self.layout = make_layout(
            world, layout_seed, size=size, layout=layout, legend=legend, density=density, rotate=rotate
        )
        self._set_task(draw_task(self.layout, task_seed, start, goal))
        self._walls = np.pad(self.layout.walls, 1, constant_values=True)  # the map's edge is a wall too
        self._states = self.layout.to_grid(np.arange(self.layout.n_states), fill=-1)
        self.position = self.layout.cells[self.task.starts[0]].astype(float)
        self.velocity = np.zeros(2)
        self.step_count = 0

        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        low = np.array([-0.5, -0.5, -TOP_SPEED, -TOP_SPEED])
        high = np.array([*np.subtract(self.layout.walls.shape, 0.5), TOP_SPEED, TOP_SPEED])
        if observation == "picture":
            self._background = senses.enlarge(senses.background(self.layout), senses.pixels_per_cell(self.layout))
            self.observation_space = spaces.Box(0, 255, self._background.shape, np.uint8)
        elif observation == "sensor":
            self._sensor = senses.MixingSensor(low, high)
            self.observation_space = spaces.Box(-np.inf, np.inf, self._sensor.offsets.shape, np.float32)
        elif self.noise:
            self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
        else:
            self.observation_space = spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def _set_task(self, task: Task) -> None:
        self.task = task
        self.max_steps = self._given_max_steps or max(300, 2 * _STEPS_PER_CELL * task.span)

    # Observing

    def observation_at(self, cell: Cell, seed: int = 0) -> np.ndarray:
        """Return what is observed at rest in the middle of a cell, to name it as a goal. ``seed`` draws the noise."""
        position = self.layout.cells[self.layout.state(cell)].astype(float)
        return self._observe(position, np.zeros(2), np.random.default_rng(seed))

    def _observe(self, position: np.ndarray, velocity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.observation == "picture":
            return senses.add_pixel_noise(self._with_puck(self._background, position), self.noise, rng)
        state = np.concatenate([position, velocity])
        if self.observation == "sensor":
            return self._sensor.read(state, self.noise, rng)
        if self.noise:
            state += self.noise * rng.standard_normal(4)
        return state.astype(np.float32)

    def _with_puck(self, picture: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Return a float copy of a picture of the map, with a disc whose soft edge shows moves of less than a pixel."""
        scale = picture.shape[0] / self.layout.walls.shape[0]
        radius = max(_DRAWN_RADIUS * scale, 1.0)
        row, column = (position + 0.5) * scale - 0.5
        rows = np.arange(max(0, math.floor(row - radius)), min(picture.shape[0], math.ceil(row + radius) + 1))
        columns = np.arange(max(0, math.floor(column - radius)), min(picture.shape[1], math.ceil(column + radius) + 1))
        distances = np.hypot(rows[:, None] - row, columns - column)
        cover = (radius + 0.5 - distances).clip(0, 1)[:, :, None]
        picture = picture.astype(np.float32)
        patch = picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        patch += cover * (np.array(senses.AGENT_COLOR) - patch)
        return picture

    # Moving

    def _touches_wall(self, row: float, column: float) -> bool:
        # Adding 1.5 rounds a position to its cell, and steps over the ring of walls around the map.
        rows = slice(math.floor(row - HALF_WIDTH + 1.5), math.floor(row + HALF_WIDTH + 1.5) + 1)
        columns = slice(math.floor(column - HALF_WIDTH + 1.5), math.floor(column + HALF_WIDTH + 1.5) + 1)
        return bool(self._walls[rows, columns].any())

    def _slide(self, axis: int) -> None:
        """Move along one axis, as far as the walls allow."""
        before = self.position[axis]
        self.position[axis] += self.velocity[axis]
        if self._touches_wall(*self.position):
            room = 0.5 - HALF_WIDTH - 1e-6
            self.position[axis] = round(before) + math.copysign(room, self.velocity[axis])
            self.velocity[axis] = 0.0

    def _agent_state(self) -> int:
        row, column = self.position
        return int(self._states[round(row), round(column)])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._set_task(apply_options(self.layout, self.task, options))
        super().reset(seed=seed)
        cell = self.layout.cells[self.task.draw_start(self.np_random)]
        self.position = cell + self.np_random.uniform(-_START_JITTER, _START_JITTER, 2)
        self.velocity = np.zeros(2)
        self.step_count = 0
        if self.render_mode == "human":
            self.render()
        return self._observe(self.position, self.velocity, self.np_random), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        force = np.asarray(action, dtype=float)
        if force.shape != (2,) or not np.isfinite(force).all():
            raise ValueError(f"action must be two finite numbers, got {action!r}")
        self.velocity = RETAINED_VELOCITY * self.velocity + PUSH * force.clip(-1, 1)
        self._slide(0)
        self._slide(1)
        self.step_count += 1

        state = self._agent_state()
        arrived = state in self.task.goal_set and math.dist(self.position, self.layout.cells[state]) <= GOAL_RADIUS
        terminated = arrived or bool(self.layout.holes[state])
        truncated = not terminated and self.step_count >= self.max_steps
        if self.render_mode == "human":
            self.render()
        return self._observe(self.position, self.velocity, self.np_random), float(arrived), terminated, truncated, {}

    def _frame(self) -> np.ndarray:
        picture = senses.background(self.layout)
        picture[tuple(self.layout.cells[self.task.goals].T)] = senses.GOAL_COLOR
        scale = int(np.clip(1024 // max(self.layout.walls.shape), 4, 32))
        return self._with_puck(senses.enlarge(picture, scale), self.position).round().astype(np.uint8)
