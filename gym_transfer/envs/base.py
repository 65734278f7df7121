"""What the grid and the puck share: a task on a map, and showing it."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.envs.layout import Layout
from gym_transfer.envs.task import Task


class MapEnv(gym.Env):
    """An environment whose task is to reach a goal on a `Layout`."""

    metadata = {"render_modes": ["rgb_array", "ansi", "human"], "render_fps": 10}  # noqa: RUF012
    layout: Layout
    task: Task
    _window: Any = None

    @property
    def start(self) -> Any:
        """The start as ``(row, column)``, a tuple of several, or ``"random"``."""
        return self.task.start

    @property
    def goal(self) -> Any:
        """The goal as ``(row, column)``, or a tuple of several."""
        return self.layout.named(self.task.goals)

    @property
    def task_goal(self) -> Any:
        """The goal, under the name by which our recorders notice that it has moved."""
        return self.goal

    def _agent_state(self) -> int:
        """Return the layout's state in which the agent is."""
        raise NotImplementedError

    def _frame(self) -> np.ndarray:
        """Return the RGB picture that `render` shows."""
        raise NotImplementedError

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() does nothing without a render_mode; pass one to gym.make")
            return None
        if self.render_mode == "ansi":
            return "\n".join(self.layout.rows([(self.task.goals, "G"), (self._agent_state(), "A")])) + "\n"
        frame = self._frame()
        if self.render_mode == "rgb_array":
            return frame
        if self._window is None:
            from gym_transfer.envs.drawing import Window

            self._window = Window(frame, self.metadata["render_fps"])
        self._window.show(frame)
        return None

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_window": None}
