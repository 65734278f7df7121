"""Section 8.2 of the State2Emb paper: agents with and without the bonus, and three other bonuses."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.jobs.runner import Result, Stage
from gym_transfer.rewards.bonus import NeighborCounts
from gym_transfer.sb3_ext import VecRecorder
from gym_transfer.studies import deep
from gym_transfer.studies.state2emb.transfer import WORLDS
from gym_transfer.transfer.qlearning import QLearning
from gym_transfer.wrappers import Recorder

ALPHA = 0.5
GAMMA = 0.9
BETA = 0.01
SNAPSHOT_EPISODE = 100
MAX_STEPS = {"ER": 100, "FR": 200, "MR": 300}
"""The paper gives no step limit, and every result here depends strongly on it."""


class _VisitsOnly(NeighborCounts):
    """MiniGrid's ``PositionBonus``."""

    @staticmethod
    def rho(visits: int, degree: int) -> float:
        return 1 / math.sqrt(visits)


class _StepCost(NeighborCounts):
    """Centred, this pays ``-beta`` at every step."""

    @staticmethod
    def rho(visits: int, degree: int) -> float:
        return 0.0


BONUSES: dict[str, Callable[[], NeighborCounts]] = {
    "none": partial(NeighborCounts, 0.0),
    "paper": partial(NeighborCounts, BETA),
    "centred": partial(NeighborCounts, BETA, centered=True),
    "1/sqrt(N)": partial(_VisitsOnly, BETA),
    "step cost": partial(_StepCost, BETA, centered=True),
}
TABULAR = ("q-learning", "sr")
DEEP = ("dqn", "a2c")


class SuccessorAgent:
    """Tabular control with the successor representation: ``Q(s, a) = M(s, a, ·) · w``, both learned by TD."""

    def __init__(self, env: gym.Env, seed: int) -> None:
        base: Any = env.unwrapped
        n = base.layout.n_states
        self.env = env
        self.rng = np.random.default_rng(seed)
        self.epsilon = 1.0
        self.successors = np.zeros((n, 4, n))
        self.rewards = np.zeros(n)
        self.episode_returns: list[float] = []

    def _greedy(self, state: int) -> int:
        values = self.successors[state] @ self.rewards
        best = np.flatnonzero(values == values.max())
        return int(best[int(self.rng.random() * len(best))])

    def learn(self, episodes: int) -> None:
        """Learn for this many episodes."""
        for _ in range(episodes):
            state, _ = self.env.reset()
            greedy = self._greedy(state)
            terminated = False
            truncated = False
            while not (terminated or truncated):
                action = self.rng.integers(4) if self.rng.random() < self.epsilon else greedy
                end, reward, terminated, truncated, info = self.env.step(action)
                self.rewards[end] += ALPHA * (float(reward) - self.rewards[end])
                discount = 0 if terminated else GAMMA
                wanted = discount * self.successors[end, self._greedy(end)]
                wanted[end] += 1
                self.successors[state, action] += ALPHA * (wanted - self.successors[state, action])
                state = end
                greedy = self._greedy(end)
            self.episode_returns.append(info["extrinsic_return"])


def far_task(name: str) -> dict[str, Any]:
    """The map with start and goal at its two far ends."""
    layout = GridEnv(WORLDS[name]).layout
    goal, start, _ = layout.far_pair()
    return {"world": WORLDS[name], "start": layout.cell(start), "goal": layout.cell(goal), "max_steps": MAX_STEPS[name]}


def explore(name: str, agent: str, bonus: str, seed: int, episodes: int) -> dict[str, Any]:
    """One run. Returns each episode's return, and the visits and the bonus of each state after 100 episodes."""
    task = far_task(name)
    counts = BONUSES[bonus]()
    n_states = GridEnv(**task).layout.n_states
    snapshot: dict[str, np.ndarray] = {}

    def look(finished: int) -> None:
        if not snapshot and finished >= min(SNAPSHOT_EPISODE, episodes):
            snapshot["visits"] = np.array([counts.graph.count(state) for state in range(n_states)])
            snapshot["bonus"] = np.array([counts.peek(0, state) for state in range(n_states)])

    if agent in DEEP:
        venv = VecRecorder(deep.make_venv(task), counts)
        record = deep.train(venv, agent, seed, episodes=episodes, on_step=lambda record: look(len(record.returns)))
        return {"returns": record.returns, **snapshot}

    env = Recorder(GridEnv(**task), counts)
    learner: SuccessorAgent | QLearning
    if agent == "sr":
        learner = SuccessorAgent(env, seed)
    else:
        learner = QLearning(env, alpha=ALPHA, gamma=GAMMA, seed=seed)
    for episode in range(episodes):
        learner.epsilon = deep.paper_epsilon(episode)
        learner.learn(episodes=1)
        look(episode + 1)
    return {"returns": learner.episode_returns, **snapshot}


def run(stage: Stage, seeds: range, episodes: int, cheap: int) -> dict[tuple[str, str, str, int], Result]:
    """By map, agent, bonus and seed. Deep agents run on ER alone, as in the paper.

    Q-learning costs so little that it gets ``cheap`` times the seeds, and up to three times the episodes.
    """
    jobs = {}
    for agent in TABULAR + DEEP:
        maps = list(WORLDS) if agent in TABULAR else ["ER"]
        agent_seeds = seeds
        agent_episodes = episodes
        if agent == "q-learning":
            agent_seeds = range(seeds.start, seeds.start + cheap * len(seeds))
            agent_episodes = episodes * min(cheap, 3)
        for name, bonus, seed in product(maps, BONUSES, agent_seeds):
            jobs[name, agent, bonus, seed] = partial(explore, name, agent, bonus, seed, agent_episodes)
    return stage("exploration", jobs)
