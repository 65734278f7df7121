"""Train one Stable-Baselines3 agent on one task of ours, and record what the studies need."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_transfer.embedding.base import Embedding
from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.success import greedy_success
from gym_transfer.experiments.workers import isolated
from gym_transfer.sb3_ext import BonusCallback, State2EmbCallback, State2EmbExtractor

N_ENVS = 8
CHECK_EVERY = 200
SOLVED = 0.9
"""A task is solved once the greedy policy reaches the goal from this share of the cells."""

SETTINGS: dict[str, dict[str, Any]] = {
    "dqn": {
        "learning_rate": 2e-3,
        "gamma": 0.9,
        "n_steps": 3,
        "batch_size": 128,
        "train_freq": 1,
        "target_update_interval": 200,
        "learning_starts": 500,
        "buffer_size": 200_000,
        "epsilon_steps": 10_000,  # from 1 down to 0.1
    },
    "a2c": {"learning_rate": 2e-3, "gamma": 0.95, "ent_coef": 0.01},
    "ppo": {"learning_rate": 2e-3, "gamma": 0.95, "ent_coef": 0.01, "n_steps": 64, "batch_size": 128, "n_epochs": 4},
}


def paper_epsilon(episode: int) -> float:
    """The State2Emb paper's exploration rate."""
    return 0.9 * 0.95**episode + 0.1


class _EpsilonPolicy(ActorCriticPolicy):
    """An actor that acts at random with probability ``epsilon``, as part of its distribution, so it stays on-policy."""

    epsilon = 1.0

    def _get_action_dist_from_latent(self, latent_pi: torch.Tensor) -> Any:
        chances = self.action_net(latent_pi).softmax(dim=-1)
        mixed = (1 - self.epsilon) * chances + self.epsilon / chances.shape[-1]
        return self.action_dist.proba_distribution(mixed.log())


@dataclass
class Record:
    """What happened in a task.

    Attributes:
        returns: The extrinsic return of each episode, in the order in which they ended.
        success: `greedy_success` at step 0 and after every ``CHECK_EVERY`` steps.
        steps: Environment steps taken.
    """

    returns: list[float] = field(default_factory=list)
    success: list[float] = field(default_factory=list)
    steps: int = 0

    @property
    def steps_to_solve(self) -> float:
        """When the task was first solved; infinite if never."""
        return next((check * CHECK_EVERY for check, share in enumerate(self.success) if share >= SOLVED), np.inf)


class _Recorder(BaseCallback):
    def __init__(self, env: GridEnv, episodes: int | None, until_solved: bool, on_step: Callable[[Record], Any] | None):
        super().__init__()
        self.env, self.episodes, self.until_solved, self.report = env, episodes, until_solved, on_step
        self.record = Record()

    def _check(self) -> None:
        if self.episodes is None:
            actions, _ = self.model.predict(np.arange(self.env.layout.n_states), deterministic=True)
            self.record.success.append(greedy_success(self.env, actions))

    def _on_training_start(self) -> None:
        self._check()

    def _on_rollout_start(self) -> None:
        if isinstance(self.model.policy, _EpsilonPolicy):
            self.model.policy.epsilon = paper_epsilon(len(self.record.returns))

    def _on_step(self) -> bool:
        record = self.record
        record.steps = self.num_timesteps
        for env in np.flatnonzero(self.locals["dones"]):  # only an episode's last step is ever rewarded
            record.returns.append(float(self.locals["infos"][env].get("extrinsic_reward", self.locals["rewards"][env])))
        if record.steps % CHECK_EVERY == 0:
            self._check()
        if self.report is not None:
            self.report(record)
        if self.episodes is not None:
            del record.returns[self.episodes :]
            return len(record.returns) < self.episodes
        return not (self.until_solved and record.success[-1] >= SOLVED)


def make_venv(task: dict[str, Any]) -> VecEnv:
    """``N_ENVS`` copies of the `GridEnv` with these arguments."""
    return DummyVecEnv([partial(GridEnv, **task)] * N_ENVS)


def train(
    venv: VecEnv,
    algorithm: str,
    seed: int,
    embedding: Embedding | None = None,
    *,
    steps: int = 10**9,
    episodes: int | None = None,
    until_solved: bool = False,
    on_step: Callable[[Record], Any] | None = None,
    update_every: int | None = None,
    **settings: Any,
) -> Record:
    """Train a new agent, on one-hot states or on ``embedding``, which learns too unless it is frozen.

    With ``episodes`` the run ends after that many and explores by `paper_epsilon`; otherwise it ends after ``steps``.
    ``settings`` override ``SETTINGS``. ``update_every`` goes to the callback.
    """
    settings = SETTINGS[algorithm] | settings
    policy_kwargs: dict[str, Any] = {"net_arch": [64, 64]}
    if embedding is not None:
        policy_kwargs = State2EmbExtractor.policy_kwargs(embedding, **policy_kwargs)
    if algorithm != "a2c":
        policy_kwargs["optimizer_kwargs"] = {"fused": True} | ({"eps": 1e-5} if algorithm == "ppo" else {})
    base: Any = venv.unwrapped
    recorder = _Recorder(base.envs[0], episodes, until_solved, on_step)
    record, decay = recorder.record, settings.pop("epsilon_steps", None)
    policy = _EpsilonPolicy if algorithm == "a2c" and episodes else "MlpPolicy"
    callbacks: list[BaseCallback] = [recorder]
    if embedding is not None and not embedding.frozen:
        callbacks.append(State2EmbCallback(update_every))
    elif "replay_buffer_class" in settings:
        callbacks.append(BonusCallback())
    with isolated():
        make: Any = {"dqn": DQN, "a2c": A2C, "ppo": PPO}[algorithm]
        model = make(policy, venv, policy_kwargs=policy_kwargs, seed=seed, device="cpu", **settings)
        model.set_logger(Logger(None, []))  # the default makes a temporary folder for every run
        if algorithm == "dqn":
            model.exploration_schedule = lambda _: (
                paper_epsilon(len(record.returns)) if episodes else max(0.1, 1 - 0.9 * record.steps / decay)
            )
        model.learn(steps, callback=callbacks)
    return record
