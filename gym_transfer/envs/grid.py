"""The grid environment."""

from array import array
from typing import Any, Literal, NamedTuple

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

_OBSERVATIONS = ("index", "cell", "coords", "onehot", "image", "picture")
_PICTURE_NOISE = 0.1


class Outcome(NamedTuple):
    """One way in which an action can turn out, in the order of toy-text's tables."""

    probability: float
    next_state: int
    reward: float
    terminated: bool


class GridEnv(MapEnv):
    """Walk to the goal on a fixed map. Actions: 0 left, 1 right, 2 up, 3 down; a move into a wall stays put.

    ``reset(options={"goal": (row, column), "start": ...})`` sets a new task in the same world, until the next change.

    Args:
        world: Which generator draws the map; the registered id sets it.
        size: Side of the map, an outer wall included.
        layout: For ``Grid``: rows of ``# . S G H``, a matrix in which 1 is a wall, a `Layout`, or a map file's path.
        legend: For ``Grid``: the map's alphabet if it is another, by name or as a dict such as ``{"X": "#"}``.
        density: For ``RandomObstacles``: the share of cells that are walls.
        rotate: For ``RandomObstacles``: let ``layout_seed`` pick the starting corner.
        layout_seed: Seed of the walls.
        task_seed: Seed of start and goal. Task 0 uses the map's own, where it has them.
        start: A ``(row, column)``, several to draw from in each episode, or ``"random"`` for all.
        goal: A ``(row, column)``, or several, each of which ends the episode.
        observation: ``"index"``, ``"cell"``, ``"coords"``, ``"onehot"``, ``"image"`` or ``"picture"``. A cell is
            ``row * columns + column``, which stays the same when walls change. An image is exact and shows the goal.
            A picture is noisy and does not.
        noise: For a picture: the deviation of the noise on each value, as a share of its range. The default is 0.1.
        reward: ``"timed"`` pays ``goal_reward * (1 - 0.9 * steps / max_steps)`` at the goal, and ``"constant"`` pays
            ``goal_reward``. The default is ``"constant"`` for ``RandomObstacles`` and ``"timed"`` elsewhere.
        goal_reward: See ``reward``.
        slip: Probability of taking one of the other three actions instead.
        max_steps: Steps until truncation. The default is 100, or twice the map's longest path if that is more.
        render_mode: ``"rgb_array"``, ``"ansi"`` or ``"human"``.

    >>> import gymnasium as gym
    >>> env = gym.make("GymTransfer/Grid-v0", layout=["S.G"], reward="constant")
    >>> env.reset(seed=0)
    (0, {})
    >>> env.step(1)[:3], env.step(1)[:3]
    ((1, 0.0, False), (2, 1.0, True))
    """

    noise = 0.0

    def __init__(
        self,
        world: str = "Grid",
        *,
        size: int | None = None,
        layout: MapSource | Layout | None = None,
        legend: Legend | None = None,
        density: float | None = None,
        rotate: bool = False,
        layout_seed: int = 0,
        task_seed: int = 0,
        start: Cells | Literal["random"] | None = None,
        goal: Cells | None = None,
        observation: Literal["index", "cell", "coords", "onehot", "image", "picture"] = "index",
        noise: float | None = None,
        reward: Literal["timed", "constant"] | None = None,
        goal_reward: float = 1.0,
        slip: float = 0.0,
        max_steps: int | None = None,
        render_mode: Literal["rgb_array", "ansi", "human"] | None = None,
    ) -> None:
        self.observation = _checks.choice("observation", observation, _OBSERVATIONS)
        if observation == "picture":
            self.noise = _checks.number("noise", _PICTURE_NOISE if noise is None else noise, 0)
        elif noise is not None:
            raise ValueError(f"noise goes with observation='picture', got observation={observation!r}")
        default_reward = "constant" if world == "RandomObstacles" else "timed"
        self.reward = _checks.choice("reward", reward, ("timed", "constant", None)) or default_reward
        self.goal_reward = _checks.number("goal_reward", goal_reward)
        self.slip = _checks.number("slip", slip, 0, 1)
        self.render_mode = _checks.choice("render_mode", render_mode, (*self.metadata["render_modes"], None))
        self._given_max_steps = _checks.optional_integer("max_steps", max_steps, 1)
        self.layout = make_layout(
            world, layout_seed, size=size, layout=layout, legend=legend, density=density, rotate=rotate
        )
        self._set_task(draw_task(self.layout, task_seed, start, goal))
        # Each step looks these up, and indexing a plain array or bytes is faster than indexing NumPy's.
        self._moves = array("i", self.layout.moves.ravel().tolist())
        self._holes = self.layout.holes.tobytes()
        self.s = int(self.task.starts[0])
        self.step_count = 0

        self.action_space = spaces.Discrete(4)
        if observation == "index":
            self.observation_space = spaces.Discrete(self.layout.n_states)
        elif observation == "cell":
            self.observation_space = spaces.Discrete(self.layout.walls.size)
        elif observation == "coords":
            self.observation_space = spaces.MultiDiscrete(list(self.layout.walls.shape))
        elif observation == "onehot":
            self.observation_space = spaces.MultiBinary(self.layout.n_states)
        else:
            self._background = senses.background(self.layout)
            self.observation_space = spaces.Box(0, 255, self._draw(self.s).shape, np.uint8)

    def _set_task(self, task: Task) -> None:
        self.task = task
        self.max_steps: float = self._given_max_steps or max(100, 2 * task.span)

    @property
    def shortest_path(self) -> float:
        """Steps from the start to the nearest goal, averaged over the starts."""
        return float(self.layout.distances(self.task.goals)[self.task.starts].mean())

    @property
    def initial_state_distrib(self) -> np.ndarray:
        """Probability of each first state, under the name that Gymnasium's toy-text environments use."""
        return np.bincount(self.task.starts, minlength=self.layout.n_states) / len(self.task.starts)

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        """The model: each outcome of an action, with the constant reward."""
        goals = self.task.goal_set
        if state in goals or self._holes[state]:
            return [Outcome(1.0, state, 0.0, True)]
        outcomes = []
        for taken in range(4):
            probability = 1 - self.slip if taken == action else self.slip / 3
            next_state = self._moves[4 * state + taken]
            is_goal = next_state in goals
            terminated = is_goal or bool(self._holes[next_state])
            if probability > 0:
                outcomes.append(Outcome(probability, next_state, self.goal_reward * is_goal, terminated))
        return outcomes

    def observe(self, state: int) -> Any:
        """The observation that the agent gets in ``state``."""
        if self.observation == "index":
            return state
        if self.observation == "cell":
            return int(self.layout.numbers[state])
        if self.observation == "coords":
            return self.layout.cells[state].copy()
        if self.observation == "onehot":
            onehot = np.zeros(self.layout.n_states, dtype=np.int8)
            onehot[state] = 1
            return onehot
        if self.noise:
            return senses.add_pixel_noise(self._draw(state), self.noise, self.np_random)
        return self._draw(state)

    def observation_at(self, cell: Cell, seed: int = 0) -> Any:
        """Return what is observed in a cell, to name it as a goal. ``seed`` draws a picture's noise."""
        state = self.layout.state(cell)
        if self.noise:
            return senses.add_pixel_noise(self._draw(state), self.noise, np.random.default_rng(seed))
        return self.observe(state)

    def _draw(self, state: int) -> np.ndarray:
        image = self._background.copy()
        if self.observation == "image":
            image[tuple(self.layout.cells[self.task.goals].T)] = senses.GOAL_COLOR
        image[self.layout.cell(state)] = senses.AGENT_COLOR
        return senses.enlarge(image, senses.pixels_per_cell(self.layout))

    @property
    def mdp_states(self) -> np.ndarray:
        """The number that each of the layout's states has in the exported MDP."""
        if self.observation == "cell":
            return self.layout.numbers
        return np.arange(self.layout.n_states)

    @property
    def mdp_size(self) -> int:
        """The states of the exported MDP, among which the walls count if cells are observed."""
        if self.observation == "cell":
            return self.layout.walls.size
        return self.layout.n_states

    def _reward(self) -> float:
        """What reaching the goal pays now."""
        if self.reward == "timed":
            return self.goal_reward * (1 - 0.9 * self.step_count / self.max_steps)
        return self.goal_reward

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._set_task(apply_options(self.layout, self.task, options))
        super().reset(seed=seed)
        self.s = self.task.draw_start(self.np_random)
        self.step_count = 0
        if self.render_mode == "human":
            self.render()
        return self.observe(self.s), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = _checks.action(action, 4)
        if self.slip:
            draw = self.np_random.random()
            if draw < self.slip:  # the same draw also picks which of the other three actions is taken
                other = min(int(3 * draw / self.slip), 2)
                action = (action + 1 + other) % 4
        state = self._moves[4 * self.s + action]
        self.s = state
        self.step_count += 1

        arrived = state in self.task.goal_set
        reward = self._reward() if arrived else 0.0
        terminated = arrived or self._holes[state] == 1
        truncated = not terminated and self.step_count >= self.max_steps
        if self.render_mode == "human":
            self.render()
        return self.observe(state), reward, terminated, truncated, {}

    def _agent_state(self) -> int:
        return self.s

    def _frame(self) -> np.ndarray:
        from gym_transfer.envs.drawing import draw_frame

        return draw_frame(self.layout, self.task.goals, self.s)
