"""The one callback that records an SB3 agent's learning curve, for the studies and the benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.success import greedy_success

CHECK_EVERY = 200
"""The steps between two scores, unless a study says otherwise."""

SOLVED = 0.9
"""A task is solved once the greedy policy reaches the goal from this share of the cells."""


@dataclass
class Record:
    """What happened in a task.

    Attributes:
        returns: The extrinsic return of each episode, in the order in which they ended.
        success: The score at step 0, and after every ``check_every`` steps.
        steps: Environment steps taken.
        check_every: The steps between two scores.
    """

    returns: list[float] = field(default_factory=list)
    success: list[Any] = field(default_factory=list)
    steps: int = 0
    check_every: int = CHECK_EVERY

    @property
    def steps_to_solve(self) -> float:
        """The step at which the task was first solved; infinite if it never was."""
        for check, share in enumerate(self.success):
            if share >= SOLVED:
                return check * self.check_every
        return np.inf


def model_success(env: GridEnv, model: BaseAlgorithm, starts: np.ndarray | None = None) -> float:
    """Return the share of ``starts`` (all cells by default) from which a model's greedy policy reaches the goal."""
    actions, _ = model.predict(np.arange(env.layout.n_states), deterministic=True)
    return greedy_success(env, actions, starts)


class CurveCallback(BaseCallback):
    """Fills in a `Record` during ``learn``, on tasks that reward only an episode's last step.

    Args:
        record: The record to fill in.
        score: Gives the present score. Without it, only returns are recorded.
        episodes: Stop training after this many episodes.
        until_solved: Stop training once the score reaches ``SOLVED``.
        on_step: Is called with the record after each step.
    """

    def __init__(
        self,
        record: Record,
        score: Callable[[], Any] | None = None,
        *,
        episodes: int | None = None,
        until_solved: bool = False,
        on_step: Callable[[Record], Any] | None = None,
    ) -> None:
        super().__init__()
        self.record = record
        self.score = score
        self.episodes = episodes
        self.until_solved = until_solved
        self.after_step = on_step

    def _take_score(self) -> None:
        if self.score is not None:
            self.record.success.append(self.score())

    def _on_training_start(self) -> None:
        self._take_score()

    def _on_step(self) -> bool:
        record = self.record
        record.steps = self.num_timesteps
        for env in np.flatnonzero(self.locals["dones"]):
            info = self.locals["infos"][env]
            last_reward = info.get("extrinsic_reward", self.locals["rewards"][env])
            record.returns.append(float(last_reward))
        if record.steps % record.check_every == 0:
            self._take_score()
        if self.after_step is not None:
            self.after_step(record)

        if self.episodes is not None:
            # Several environments can end their episodes in the same step.
            del record.returns[self.episodes :]
            return len(record.returns) < self.episodes
        return not (self.until_solved and record.success[-1] >= SOLVED)
