"""The settings among which each baseline is tuned. The worlds run with their defaults."""

from typing import Any

from protocols.headline.cases import GOAL, LAYOUT, MASS, MOTOR

Settings = dict[str, Any]


def _dqn(learning_rate: float, gamma: float, epsilon_steps: int) -> Settings:
    fixed = {"n_envs": 8, "n_steps": 3, "batch_size": 128, "train_freq": 1, "target_update_interval": 200}
    fixed |= {"learning_starts": 200, "buffer_size": 50_000}
    return {"algorithm": "DQN", "learning_rate": learning_rate, "gamma": gamma, "epsilon_steps": epsilon_steps} | fixed


def _ppo(learning_rate: float, gamma: float, n_steps: int, ent_coef: float = 0.01) -> Settings:
    fixed = {"n_envs": 8, "batch_size": 128, "n_epochs": 4, "ent_coef": ent_coef}
    return {"algorithm": "PPO", "learning_rate": learning_rate, "gamma": gamma, "n_steps": n_steps} | fixed


def _sac(learning_rate: float, gamma: float, n_steps: int) -> Settings:
    return {"algorithm": "SAC", "learning_rate": learning_rate, "gamma": gamma, "n_steps": n_steps, "n_envs": 1}


_SAC = [_sac(1e-3, 0.99, 1), _sac(3e-3, 0.98, 1), _sac(3e-3, 0.98, 3), _sac(1e-2, 0.95, 3)]
AGENTS = {
    GOAL: [
        _dqn(2e-3, 0.9, 10_000),
        _dqn(2e-3, 0.9, 3_000),
        _dqn(5e-3, 0.9, 3_000),
        _dqn(2e-3, 0.97, 3_000),
        _ppo(2e-3, 0.95, 64),
        _ppo(1e-2, 0.9, 32),
    ],
    LAYOUT: [
        _ppo(2e-3, 0.98, 128),
        _ppo(2e-3, 0.98, 128, ent_coef=0.05),
        _ppo(7e-4, 0.98, 32, ent_coef=0.03),
        _ppo(5e-3, 0.95, 128, ent_coef=0.05),
    ],
    MOTOR: _SAC,
    MASS: _SAC,
}
TABLES = [{"alpha": alpha, "epsilon": epsilon, "gamma": 0.95} for alpha in (0.1, 1.0) for epsilon in (0.01, 0.1, 0.5)]
