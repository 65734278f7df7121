"""Ready methods for pictures, sensors and continuous actions. Each takes a seed first, so ``partial`` sets the rest."""

import warnings
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.experiments.lifelong import AgentFactory
from gym_transfer.experiments.methods import CarriedWorld, SB3Agent, latest_policy
from gym_transfer.policy import ActionFunction, CallablePolicy
from gym_transfer.worlds import registry
from gym_transfer.worlds.explorer import Explorer
from gym_transfer.worlds.library.task_library import TaskLibrary

_N_ENVS = 4
_ROLLOUT = 500
_PPO_SETTINGS = {"n_steps": _ROLLOUT // _N_ENVS, "batch_size": 125, "n_epochs": 4, "ent_coef": 0.01, "device": "cpu"}
# SB3's convolutions leave nothing of a picture with a shorter side.
_SMALLEST_FOR_CONVOLUTIONS = 36
_STEPS_TO_RECOGNIZE = 32


def _policy_name(space: gym.Space) -> str:
    from stable_baselines3.common.preprocessing import is_image_space

    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    if is_image_space(space) and not _is_small_image(space):
        return "CnnPolicy"
    return "MlpPolicy"


def _is_small_image(space: Any) -> bool:
    from stable_baselines3.common.preprocessing import is_image_space

    return is_image_space(space) and sorted(space.shape)[1] < _SMALLEST_FOR_CONVOLUTIONS


def _with_small_images_flat(env: gym.Env) -> gym.Env:
    """Return an environment in whose ``Dict`` SB3 finds no image that its convolutions would leave nothing of."""
    space = env.observation_space
    if not isinstance(space, spaces.Dict):
        return env
    small = [name for name, part in space.items() if _is_small_image(part)]
    if not small:
        return env

    def flattened(observation: dict[str, Any]) -> dict[str, Any]:
        return observation | {name: observation[name].ravel() / np.float32(255) for name in small}

    flat = {name: spaces.Box(0, 1, (spaces.flatdim(space[name]),), np.float32) for name in small}
    return gym.wrappers.TransformObservation(env, flattened, spaces.Dict(space.spaces | flat))


class StockPPO(SB3Agent):
    """SB3's PPO on four environments, with the policy that suits the observations.

    A rollout has 500 steps, and is learned from in 4 epochs with batches of 125. ``ent_coef`` is 0.01. These settings
    were not tuned on your task, so tune them before you trust a gain over this.

    Args:
        seed: Seed of all its tasks.
        carry: Fine-tune one model. ``False`` builds a new one for each task.
        **settings: For ``PPO``, ``policy`` among them.
    """

    def __init__(self, seed: int, carry: bool = False, **settings: Any) -> None:
        super().__init__(self._make, seed, carry)
        self.settings = _PPO_SETTINGS | settings

    def _make(self, env: Any, seed: int) -> Any:
        from stable_baselines3 import PPO  # these load PyTorch
        from stable_baselines3.common.logger import Logger
        from stable_baselines3.common.vec_env import DummyVecEnv

        envs = [env, *[env.another() for _ in range(_N_ENVS - 1)]]
        venv = DummyVecEnv([partial(_with_small_images_flat, each) for each in envs])
        settings: dict[str, Any] = {"policy": _policy_name(env.observation_space)} | self.settings
        # SB3 seeds the environments with the numbers from the seed on, so neighbouring seeds would share episodes.
        model = PPO(env=venv, seed=seed * _N_ENVS % 2**31, **settings)
        if not {"tensorboard_log", "verbose"} & settings.keys():
            model.set_logger(Logger(None, []))  # the default one makes a folder for each call of learn
        return model


class CarriedLearnedWorld:
    """`Explorer` in a `LearnedWorld`, or in any other that a `TaskLibrary` can recognise.

    Each later task begins with 32 random steps, by which it recognises one of its earlier worlds or starts a new one.
    It is scored on the explorer's latest plan, and keeps each task's last.

    Args:
        seed: Seed of all its tasks.
        carry: ``False`` starts a new world for each task, which tells transfer from planning.
        gamma: The plan's discount. The default is that of `Explorer`.
        kind: The class of the world, or its ``kind``. The default is `LearnedWorld`.
        **settings: For that class.
    """

    def __init__(
        self, seed: int, carry: bool = True, gamma: float | None = None, *, kind: Any = "learned-world", **settings: Any
    ) -> None:
        self.carry = carry
        self.gamma = gamma
        self.kind = registry.world_class(kind)
        self.settings = settings
        if "progress" in registry.constructor_arguments(self.kind):
            self.settings.setdefault("progress", False)
        self.library = TaskLibrary()
        self.policies: list[ActionFunction] = []
        self._rng = np.random.default_rng(seed)

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _begin(self, env: gym.Env, steps: int) -> tuple[str, int]:
        """Make the task's explorer. Return the name of its world, and the steps that are left."""
        self._explorer: Explorer | None = None
        self._env = env
        name = None
        if len(self.library) and steps > _STEPS_TO_RECOGNIZE:
            seen = Trajectories.collect(env, _STEPS_TO_RECOGNIZE, seed=self._seed(), progress=False)
            name = self.library.recognize(seen)
            steps -= len(seen)
        if name is None:
            name = f"{len(self.library):09}"
            world = registry.make_world(
                self.kind, env.observation_space, env.action_space, self._seed(), **self.settings
            )
        else:
            world = self.library[name].world()
            world.new_task()
        self._explorer = Explorer(env, world, self.gamma, self._seed())
        return name, steps

    def _explore(self, steps: int) -> Any:
        assert self._explorer is not None
        self._explorer.learn(steps)
        self._explorer.strategy.review()
        return self._explorer.strategy.latest_plan

    def _end(self, name: str) -> None:
        assert self._explorer is not None
        self.policies.append(self._policy())
        if self.carry and self._explorer.world.is_fitted:
            self.library.add(name, self._explorer.world, replace=True)

    def learn(self, env: gym.Env, steps: int) -> None:
        name, steps = self._begin(env, steps)
        self._explore(steps)
        self._end(name)

    def _policy(self) -> ActionFunction:
        return latest_policy(self._explorer, self._env)

    def for_evaluation(self, env: gym.Env) -> tuple[gym.Env, Any]:
        """The plan itself is evaluated, since it remembers its episode."""
        return env, self._policy()

    def act(self, observation: Any) -> Any:
        return self._policy()(observation)

    def recall(self, number: int) -> ActionFunction:
        return self.policies[number]


class WarmStartedPPO(CarriedLearnedWorld):
    """`CarriedLearnedWorld`, whose plan then starts a new `StockPPO` in each task.

    It explores for half of a task's steps, and then in rollouts of 500 until it has a plan. The clone practises for
    half of the rest, up to 10,000 steps, and PPO learns for the other half. Until PPO begins, the plan is scored.

    Args:
        seed: Seed of all its tasks.
        carry: ``False`` starts a new world for each task.
        gamma: The discount of the plan and of PPO.
        max_steps: Gradient steps of the warm start.
        ppo: Settings for `StockPPO`.
        **settings: For `CarriedLearnedWorld`, ``kind`` among them.
    """

    def __init__(
        self,
        seed: int,
        carry: bool = True,
        gamma: float = 0.99,
        max_steps: int = 3000,
        ppo: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(seed, carry, gamma, **settings)
        self.max_steps = _checks.integer("max_steps", max_steps, 1)
        self.ppo: dict[str, Any] = {"gamma": gamma, "ent_coef": 0.0} | (ppo or {})
        self.model: Any = None

    def learn(self, env: gym.Env, steps: int) -> None:
        self.model = None
        name, left = self._begin(env, steps)
        n_explored = left - steps // 2 // _ROLLOUT * _ROLLOUT
        plan = self._explore(n_explored)
        left -= n_explored
        while left and (plan is None or left == _ROLLOUT):
            plan = self._explore(_ROLLOUT)
            left -= _ROLLOUT
        if left:
            self._start_ppo(env, plan, left)
        self._end(name)

    def _start_ppo(self, env: gym.Env, plan: Any, steps: int) -> None:
        from gym_transfer.sb3_ext.warm.start import warm_start
        from gym_transfer.warm_start.dagger import DEFAULT_ENV_STEPS  # these load PyTorch

        seed = self._seed()
        model = StockPPO(seed, **self.ppo).make(env, seed)
        env_steps = min(steps // 2 // _ROLLOUT * _ROLLOUT, DEFAULT_ENV_STEPS)
        report = warm_start(model, plan, env_steps=env_steps, max_steps=self.max_steps, seed=seed)
        self.model = model
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the warm start has let go")
            model.learn(steps - report.env_steps)

    def _policy(self) -> ActionFunction:
        if self.model is None:
            return super()._policy()
        return CallablePolicy(self.model)


DEEP: dict[str, AgentFactory] = {
    "ppo": StockPPO,
    "ppo-fine-tuning": partial(StockPPO, carry=True),
    "learned-world": CarriedLearnedWorld,
    "learned-explorer": partial(CarriedLearnedWorld, carry=False),
    "ppo-warm-start": WarmStartedPPO,
    "rule-world": partial(CarriedWorld, kind="rule-world"),
    "rule-explorer": partial(CarriedWorld, carry=False, kind="rule-world"),
    "dynamics-world": partial(CarriedWorld, kind="dynamics-world"),
    "dynamics-explorer": partial(CarriedWorld, carry=False, kind="dynamics-world"),
}
"""The deep methods that `run_sequence` knows by name."""
