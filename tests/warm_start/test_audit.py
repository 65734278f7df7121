"""The audit keeps a right table under any noise, and refutes a wrong one."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import CLIFF, grid

import gym_transfer as gt
from gym_transfer.warm_start import audit
from gym_transfer.warm_start.audit import Audit, Step
from gym_transfer.wrappers import MDPExport

ROOM = ["S....", ".#.#.", "....G"]


def optimal(env):
    return np.array(gt.value_iteration(MDPExport(env).export(), 0.99))[: env.observation_space.n]


def verdicts(env, q, n_steps, seed=0, reward_noise=0.0):
    """Follow the table with ε = 0.1, and yield the verdict every 250 steps."""
    rng = np.random.default_rng(seed)
    judge = Audit(q, 0.99)
    state, _ = env.reset(seed=seed)
    for _ in range(n_steps // 250):
        steps = []
        for _ in range(250):
            action = int(rng.integers(q.shape[1]) if rng.random() < 0.1 else q[state].argmax())
            next_state, reward, terminated, truncated, _ = env.step(action)
            steps.append(Step(state, action, reward + reward_noise * rng.uniform(-1, 1), next_state, terminated))
            state = env.reset()[0] if terminated or truncated else next_state
        judge.hear(steps)
        yield judge.verdict()


def is_refuted(verdict):
    return (verdict.is_broken | verdict.is_beaten).any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("FrozenLake-v1"),
        lambda: gym.make(CLIFF, is_slippery=True, max_episode_steps=200),
        lambda: grid(ROOM, slip=2 / 3, reward="timed"),
        lambda: grid(ROOM, reward="timed", max_steps=10),
    ],
)
def test_an_optimal_table_is_never_refuted_in_any_state(make):
    q = optimal(make())
    for seed in range(3):
        assert not any(map(is_refuted, verdicts(make(), q, 6000, seed)))


def test_noisy_rewards_refute_nothing():
    env = grid(ROOM, reward="constant")
    assert not any(map(is_refuted, verdicts(env, optimal(env), 10_000, reward_noise=0.5)))


def test_bets_are_won_by_chance_no_more_often_than_stated(monkeypatch):
    monkeypatch.setattr(audit, "FALSE_ALARM_RATE", 0.5)
    rng = np.random.default_rng(0)
    alarms = []
    for _ in range(100):
        judge = Audit(np.array([[0.5, 0.0]]), 0.99)
        for rewards in rng.integers(2, size=(20, 5)).tolist():
            judge.hear([Step(0, 0, float(reward), 0, True) for reward in rewards])
        alarms.append(judge.to_arrays()["has_won"].any())
    assert 0 < np.mean(alarms) <= 0.5


@pytest.mark.parametrize("slip", [0.0, 0.3])
def test_a_table_for_another_goal_is_broken_at_the_start(slip):
    q = optimal(grid(["G.S..", ".#.#.", "....."], slip=slip))
    *_, last = verdicts(grid(["..S..", ".#.#.", "....G"], slip=slip), q, 2000)
    assert last.is_broken[2]


def test_a_table_that_walks_into_a_new_wall_is_broken():
    q = optimal(grid(["S...G", "....."], observation="index"))
    env = gym.wrappers.TransformObservation(grid(["S.#.G", "....."]), lambda state: state + (state >= 2), None)
    *_, last = verdicts(env, q, 3000)
    assert last.is_broken[:2].all()


def test_a_table_that_passes_a_richer_goal_is_beaten():
    class RichHole(gym.Wrapper):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, 2.0 if state == 0 else reward, *rest

    env = grid(["HS..G"], reward="constant")
    *_, last = verdicts(RichHole(env), optimal(env), 8000)
    assert last.is_beaten[1]
    assert not last.is_broken.any()
