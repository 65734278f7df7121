import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from helpers import ROOM, grid, random_mdp

import gym_transfer as gt
from gym_transfer.studies.ss2.protocol import maze_mdp
from gym_transfer.wrappers import MDPExport

pytestmark = pytest.mark.filterwarnings("ignore:.*(extend|rescale)=True")  # test_extension.py has those


def test_one_update_by_hand():
    env = grid(["S.G"], reward="constant", max_steps=1)
    q = [[0, 1, 0, 0], [0, 4, 0, 0], [9, 9, 9, 9]]
    assert gt.QLearning(env, q, alpha=0.5, gamma=0.5, epsilon=0).learn(1).q[0, 1] == 1.5  # truncation bootstraps
    env.reset(options={"start": (0, 1)})
    assert gt.QLearning(env, q, alpha=0.5, gamma=0.5, epsilon=0).learn(1).q[1, 1] == 2.5  # termination does not


@pytest.mark.parametrize("ties", ["random", "first"])
def test_the_compiled_loop_is_the_python_loop(ties):
    options = {"epsilon": 0.9, "epsilon_decay": 1e-4, "epsilon_min": 0.2, "ties": ties, "max_steps": 30, "seed": 3}
    compiled = gt.QLearning(maze_mdp(ROOM)[0], **options).learn(7).learn(19_993)
    plain = gt.QLearning(grid(reward="constant"), **options).learn(20_000)
    np.testing.assert_equal(compiled.q, plain.q)
    assert (compiled.episode_lengths, compiled.episode_returns) == (plain.episode_lengths, plain.episode_returns)
    assert compiled.epsilon == plain.epsilon == 0.2


@pytest.mark.parametrize("seed", range(3))
def test_learning_converges_on_stochastic_masked_mdps(seed):
    mdp = random_mdp(seed)
    agent = gt.QLearning(mdp, alpha=0.002, gamma=0.5, epsilon=1.0, max_steps=3).learn(1_000_000)
    np.testing.assert_allclose(agent.q[mdp.action_mask], gt.value_iteration(mdp, 0.5)[mdp.action_mask], atol=0.03)
    assert not gt.QLearning(gt.MDPEnv(mdp), epsilon=1.0).learn(500).q[~mdp.action_mask].any()


def test_random_ties_are_even():
    mdp = gt.FiniteMDP.from_arrays(np.eye(2)[[[1] * 3] * 2], [[0, 1, 2]] * 2, terminal=[1])
    returns = gt.QLearning(mdp, alpha=0).learn(30_000).episode_returns
    np.testing.assert_allclose(np.bincount(np.int64(returns)) / 30_000, 1 / 3, atol=0.01)


@pytest.mark.parametrize("env", [grid(), maze_mdp(ROOM)[0]])
def test_stopping_rules(env):
    assert gt.QLearning(env).learn(episodes=3).learn(episodes=4).episodes == 7
    lengths = gt.QLearning(env).learn(10**6, until_length=6).episode_lengths
    assert np.mean(lengths[-20:]) <= 6 < np.mean(lengths[-21:-1])


def test_offset_spaces_and_the_appended_row():
    env = wrappers.TransformObservation(grid(["S.G"]), lambda s: s + 7, spaces.Discrete(3, start=7))
    env = wrappers.TransformAction(env, lambda a: a + 2, spaces.Discrete(4, start=-2))
    assert gt.QLearning(env).learn(500).act(7) == -1
    taxi = gym.make(next(name for name in gym.registry if name.startswith("Taxi")))
    mdp = MDPExport(taxi).export()
    agent = gt.QLearning(taxi, gt.value_iteration(mdp), epsilon=0).learn(episodes=20)
    assert min(agent.episode_returns) > 0
    assert gt.QLearning(mdp, agent.q[:500]).q.shape == (501, 6)
    assert gt.transfer_q(agent.q[:500], gt.uniform_distance(mdp, mdp), "avg").shape == (501, 6)
