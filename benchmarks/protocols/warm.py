"""Whether a warm start takes, lasts, and can be unlearned."""

import warnings
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp import value_iteration
from gym_transfer.mdp.export.grid import grid_mdp
from gym_transfer.sb3_ext import VecNeighborCountBonus, VecProgressShaping, get_hold, warm_start
from gym_transfer.sb3_ext.warm.table_tether import STEPS_BETWEEN_REVIEWS
from gym_transfer.studies import deep
from gym_transfer.studies.curves import CurveCallback, Record, model_success
from gym_transfer.warm_start.audit import Audit, Step
from gym_transfer.wrappers import FirstVisitBonus, MDPExport
from protocols import world

HOLES = ["S.......", "........", "...H....", ".....H..", "...H....", ".HH...H.", ".H..H.H.", "...H...G"]
"""FrozenLake's large map."""


def _agent(algorithm: str, env: Any, seed: int, **settings: Any) -> Any:
    make: Any = {"dqn": DQN, "ppo": PPO, "a2c": A2C}[algorithm]
    model = make("MlpPolicy", env, seed=seed, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    return model


def _greedy(model: Any) -> np.ndarray:
    return model.predict(np.arange(model.observation_space.n), deterministic=True)[0]


def _share_optimal(model: Any, mdp: Any, q: np.ndarray) -> float:
    actions = _greedy(model)
    optimal = np.isclose(q[np.arange(len(actions)), actions], q[: len(actions)].max(axis=1), rtol=1e-7, atol=0)
    return optimal[~mdp.terminal[: len(actions)]].mean()


def fit(env_id: str, algorithm: str, seed: int) -> dict[str, float]:
    """The share of live states in which a stock agent's greedy action is optimal, after a start from the optimum."""
    env = gym.make(env_id, task_seed=seed) if env_id.startswith("GymTransfer") else gym.make(env_id)
    mdp = MDPExport(env).export()
    q = value_iteration(mdp, 0.99)
    model = _agent(algorithm, env, seed)
    warm_start(model, q, seed=seed)
    return {"optimal": _share_optimal(model, mdp, q)}


def _learn(model: Any, env: GridEnv, steps: int, until_solved: bool = False) -> Record:
    """Train, and record the greedy policy's success from the task's starts."""
    record = Record()
    score = partial(model_success, env, model, env.task.starts)
    model.learn(steps, callback=CurveCallback(record, score, until_solved=until_solved))
    return record


def keep(name: str, algorithm: str, hold: bool, seed: int, steps: int = 10_000, **settings: Any) -> dict[str, float]:
    """The lowest success of a stock agent while it learns on from the optimum, on ``"FR"`` or ``"holes"``."""
    env = GridEnv(**world.task("FR", seed, target=True)) if name == "FR" else GridEnv(layout=HOLES)
    model = _agent(algorithm, env, seed, **settings)
    warm_start(model, value_iteration(grid_mdp(env), model.gamma), hold=hold, seed=seed)
    return {"lowest": min(_learn(model, env, steps).success)}


def _rooms(slip: float, seed: int) -> gym.Env:
    return gym.make("GymTransfer/FourRooms-v0", size=11, slip=slip, task_seed=seed, start="random")


NOISY_TASKS: dict[str, Any] = {
    "FourRooms": partial(_rooms, 0),
    "FourRooms, slip 1/3": partial(_rooms, 1 / 3),
    "FourRooms, slip 2/3": partial(_rooms, 2 / 3),
    "FrozenLake": lambda seed: gym.make("FrozenLake-v1"),
    "FrozenLake 8x8": lambda seed: gym.make("FrozenLake8x8-v1"),
    "Rainy Taxi": lambda seed: gym.make(next(name for name in gym.registry if name.startswith("Taxi")), is_rainy=True),
    "CliffWalking": lambda seed: gym.make("CliffWalking-v1", max_episode_steps=200),
    "Slippery CliffWalking": lambda seed: gym.make("CliffWalking-v1", is_slippery=True, max_episode_steps=200),
}
BONUSES = ("counts", "centred counts", "first visits", "shaping")


def stays(task: str, bonus: str | None, seed: int, steps: int = 10_000) -> dict[str, float]:
    """How much of an optimal table stock DQN still holds in the end, and in how many states it acts optimally."""
    warnings.simplefilter("ignore")
    make = partial(NOISY_TASKS[task], seed)
    wrapper = partial(FirstVisitBonus, beta=0.1) if bonus == "first visits" else None
    venv: Any = make_vec_env(make, 4, wrapper_class=wrapper)
    if bonus == "shaping":
        venv = VecProgressShaping(venv, directed=False)
    elif bonus in ("counts", "centred counts"):
        venv = VecNeighborCountBonus(venv, 0.1, centered=bonus == "centred counts")
    mdp = MDPExport(make()).export()
    q = value_iteration(mdp, 0.99)
    model = _agent("dqn", venv, 4 * seed, buffer_size=steps)
    warm_start(model, q, seed=seed)
    hold = get_hold(model.learn(steps))
    return {"held": 0 if hold is None else hold.share, "optimal": _share_optimal(model, mdp, q)}


def false_alarm(task: str, seed: int, steps: int = 10_000) -> dict[str, bool]:
    """Whether the tether's test ever refutes an optimal table in any state, while it is followed with ε = 0.1."""
    env = NOISY_TASKS[task](seed)
    q = np.array(value_iteration(MDPExport(env).export(), 0.99))[: env.observation_space.n]
    greedy = q.argmax(axis=1).tolist()
    audit = Audit(q, 0.99)
    rng = np.random.default_rng([seed, 1])
    state, _ = env.reset(seed=seed)
    for _ in range(steps // STEPS_BETWEEN_REVIEWS):
        taken = []
        for _ in range(STEPS_BETWEEN_REVIEWS):
            action = greedy[state]
            if rng.random() < 0.1:
                action = int(rng.integers(q.shape[1]))
            next_state, reward, terminated, truncated, _ = env.step(action)
            taken.append(Step(state, action, reward, next_state, terminated))
            state = next_state
            if terminated or truncated:
                state, _ = env.reset()
        audit.hear(taken)
        verdict = audit.verdict()
        if verdict.is_broken.any() or verdict.is_beaten.any():
            return {"refuted": True}
    return {"refuted": False}


def unlearn(wrong: bool, seed: int, steps: int = 60_000) -> dict[str, float]:
    """Steps until the studies' DQN solves a goal of FR, from the table for another goal or from scratch."""
    warnings.filterwarnings("ignore", "the warm start has let go")
    settings = {name: value for name, value in deep.SETTINGS["dqn"].items() if name != "epsilon_steps"}
    settings |= {"exploration_fraction": deep.SETTINGS["dqn"]["epsilon_steps"] / steps, "exploration_final_eps": 0.1}
    source, target = (world.task("FR", seed, target) for target in (False, True))
    model = _agent("dqn", deep.make_venv(target), seed, policy_kwargs={"optimizer_kwargs": {"fused": True}}, **settings)
    if wrong:
        warm_start(model, value_iteration(grid_mdp(GridEnv(**source)), model.gamma), seed=seed)
    record = _learn(model, GridEnv(**target), steps, until_solved=True)
    return {"steps": record.steps_to_solve}
