"""A warm start as a callback, for set-ups that give no access to the model before ``learn``."""

import warnings
from typing import Any

import gymnasium as gym
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.vec_env import DummyVecEnv

from gym_transfer import _checks
from gym_transfer._internals.sb3 import CALLBACK_FACTORY, begin_episodes, has_been_updated
from gym_transfer.files import opened
from gym_transfer.sb3_ext.warm.start import warm_start
from gym_transfer.sb3_ext.warm.tether_callback import HoldCallback, get_hold
from gym_transfer.states.observations import is_goal_conditioned
from gym_transfer.worlds.base import World
from gym_transfer.worlds.explorer import Explorer
from gym_transfer.worlds.tasks import Objective

_HIGHEST_GAMMA = 0.9999  # a plan needs one below 1


class WarmStartCallback(CallbackList):
    """Calls `warm_start` just before a new model's first step. One that has been trained is left as it is.

    The steps that it takes come on top of those of ``learn``. It logs them as ``warm_start_env_steps``, and the sum as
    ``total_env_steps``, by which to compare agents. The network's agreement is logged as ``warm_start_agreement``.

    Args:
        source: What `warm_start` takes, or a world, or the file of either.
        goal: For a world, the observation to plan for. By default the plan is for its present task or, if the
            observations have a ``desired_goal``, for each one of those.
        on: The entries that this goal gives, if not all.
        objective: Or else an `Objective` to plan for.
        explore_steps: For a world, first let an `Explorer` take so many steps in a new task, to find its rewards.
        **options: For `warm_start`.

    Attributes:
        report: What `warm_start` has returned.
    """

    model: Any

    def __init__(
        self,
        source: Any,
        *,
        goal: Any = None,
        on: Any = None,
        objective: Objective | None = None,
        explore_steps: int = 0,
        **options: Any,
    ) -> None:
        super().__init__([])
        self.source = opened(source)
        self.goal = goal
        self.on = on
        self.objective = objective
        self.explore_steps = _checks.integer("explore_steps", explore_steps)
        self.options = options
        self.report: Any = None
        self._env_steps = 0
        names_task = any(value is not None for value in (goal, on, objective))
        if not isinstance(self.source, World) and (names_task or explore_steps):
            raise ValueError(
                f"a task and explore_steps need a world to plan in, but the source is {self.source!r:.200}"
            )

    def _init_callback(self) -> None:
        # This runs before any callback's training starts, so none of them sees the episodes of the warm start.
        self.callbacks = []
        if self.report is not None:
            return
        if has_been_updated(self.model) or get_hold(self.model) is not None:
            warnings.warn("this model has been trained or started before, so it gets no warm start", stacklevel=2)
            return
        self.report = warm_start(self.model, self._policy(), **self.options)
        env_steps = self.explore_steps + self.report.env_steps
        self._env_steps = env_steps
        if env_steps:
            begin_episodes(self.model)
        self.logger.record("gym_transfer/warm_start_env_steps", env_steps)
        self.logger.record("gym_transfer/warm_start_agreement", self.report.agreement)
        # The model adds the tether's callback by itself only from its next call of learn on.
        if CALLBACK_FACTORY in vars(self.model):
            self.callbacks.append(HoldCallback(vars(self.model)[CALLBACK_FACTORY]))
        super()._init_callback()

    def _on_step(self) -> bool:
        self.logger.record("gym_transfer/total_env_steps", self.num_timesteps + self._env_steps)
        return super()._on_step()

    def _policy(self) -> Any:
        world = self.source
        if not isinstance(world, World):
            return world
        if self.explore_steps:
            world.new_task()
            Explorer(self._first_env(), world, seed=self.options.get("seed", 0)).learn(self.explore_steps)
        gamma = min(self.model.gamma, _HIGHEST_GAMMA)
        names_task = any(value is not None for value in (self.goal, self.on, self.objective))
        if not names_task and is_goal_conditioned(world.observation_space) and hasattr(world, "goal_policy"):
            return world.goal_policy(gamma)
        return world.plan(gamma, goal=self.goal, on=self.on, objective=self.objective)

    def _first_env(self) -> gym.Env:
        base = self.training_env.unwrapped
        if not isinstance(base, DummyVecEnv):
            raise ValueError("explore_steps needs an environment in this process; use a DummyVecEnv")
        return base.envs[0]
