"""Train one Stable-Baselines3 agent on one task of ours, and record what the studies need."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_transfer.embedding.base import Embedding
from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.jobs.workers import isolated
from gym_transfer.sb3_ext import BonusCallback, State2EmbCallback, State2EmbExtractor
from gym_transfer.studies.curves import CurveCallback, Record, model_success

N_ENVS = 8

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


class _EpsilonSchedule(BaseCallback):
    """Gives an `_EpsilonPolicy` the paper's ε for the present episode, between rollouts."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self.record = record

    def _on_rollout_start(self) -> None:
        policy: Any = self.model.policy
        policy.epsilon = paper_epsilon(len(self.record.returns))

    def _on_step(self) -> bool:
        return True


def make_venv(task: dict[str, Any]) -> VecEnv:
    """``N_ENVS`` copies of the `GridEnv` with these arguments."""
    return DummyVecEnv([partial(GridEnv, **task)] * N_ENVS)


def _policy_kwargs(algorithm: str, embedding: Embedding | None) -> dict[str, Any]:
    arguments: dict[str, Any] = {"net_arch": [64, 64]}
    if embedding is not None:
        arguments = State2EmbExtractor.policy_kwargs(embedding, **arguments)
    # Fused Adam is the same optimiser, but faster. Passing any option makes SB3 drop PPO's own epsilon.
    if algorithm == "dqn":
        arguments["optimizer_kwargs"] = {"fused": True}
    elif algorithm == "ppo":
        arguments["optimizer_kwargs"] = {"fused": True, "eps": 1e-5}
    return arguments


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
    epsilon_steps = settings.pop("epsilon_steps", None)
    record = Record()
    callbacks: list[BaseCallback] = []

    policy: Any = "MlpPolicy"
    if algorithm == "a2c" and episodes:
        policy = _EpsilonPolicy
        callbacks.append(_EpsilonSchedule(record))
    if embedding is not None and not embedding.frozen:
        callbacks.append(State2EmbCallback(update_every))
    elif "replay_buffer_class" in settings:
        callbacks.append(BonusCallback())

    def dqn_epsilon(progress_remaining: float) -> float:
        if episodes:
            return paper_epsilon(len(record.returns))
        return max(0.1, 1 - 0.9 * record.steps / epsilon_steps)

    with isolated():
        make: Any = {"dqn": DQN, "a2c": A2C, "ppo": PPO}[algorithm]
        policy_kwargs = _policy_kwargs(algorithm, embedding)
        model = make(policy, venv, policy_kwargs=policy_kwargs, seed=seed, device="cpu", **settings)
        model.set_logger(Logger(None, []))  # the default makes a temporary folder for every run
        if algorithm == "dqn":
            model.exploration_schedule = dqn_epsilon

        base: Any = venv.unwrapped
        score = partial(model_success, base.envs[0], model) if episodes is None else None
        curve = CurveCallback(record, score, episodes=episodes, until_solved=until_solved, on_step=on_step)
        model.learn(steps, callback=[curve, *callbacks])
    return record
