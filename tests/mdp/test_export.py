import pickle
import threading

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.utils import EzPickle
from helpers import CLIFF, TAXI, grid, rollout
from stable_baselines3.common.monitor import Monitor

import gym_transfer as gt
from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp import ExportError
from gym_transfer.mdp.export.grid import grid_mdp
from gym_transfer.mdp.export.sandbox import Sandbox
from gym_transfer.wrappers import DiscreteObservation, MDPExport

MODERN = tuple(map(int, gym.__version__.split(".")[:2])) >= (1, 2)  # has rainy and fickle Taxi


def assert_plan_earns_its_value(env, mdp, gamma=0.95, episodes=400, slack=0.0):
    q, returns = gt.value_iteration(mdp, gamma), []
    for seed in range(episodes):
        rewards, _ = rollout(env, lambda state: q[state].argmax(), seed)
        returns.append(np.dot(rewards, gamma ** np.arange(len(rewards))))
    error = 4 * np.std(returns) / episodes**0.5
    assert np.mean(returns) == pytest.approx(mdp.initial @ q.max(axis=1), abs=error + slack + 1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake-v1", {"is_slippery": False, "map_name": "8x8"}),
        (CLIFF, {}),
        (CLIFF, {"is_slippery": True}),
        (TAXI, {}),
        *[(TAXI, {"is_rainy": True})] * MODERN,
        ("GymTransfer/RandomObstacles-v0", {"slip": 0.2, "start": "random"}),
    ],
)
def test_planning_on_a_model_earns_its_value_in_the_real_environment(name, options):
    env = gym.make(name, **options)
    mdp = MDPExport(env).export()
    assert (mdp.method, mdp.exact) == ("model", True)
    assert_plan_earns_its_value(env, mdp)


@pytest.mark.parametrize(("name", "n_states", "value"), [(CLIFF, 48, -12.25), (TAXI, 501, 6.33)])
def test_termination_belongs_to_the_transition(name, n_states, value):
    mdp = MDPExport(gym.make(name)).export()
    assert mdp.n_states == n_states
    assert mdp.initial @ gt.value_iteration(mdp, 0.99).max(axis=1) == pytest.approx(value, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "n_states"),
    [("Empty-8x8", 142), ("DoorKey-5x5", 270), ("LavaGapS7", 90), ("FourRooms", None), ("Unlock", None)],
)
def test_minigrid_plans_reach_the_goal(name, n_states):
    env = DiscreteObservation(gym.make(f"MiniGrid-{name}-v0"))
    mdp, q = env.mdp, gt.value_iteration(env.mdp, 0.9)
    assert (mdp.method, mdp.exact, mdp.rewards.max()) == ("search", True, 1.0)
    assert n_states in (None, mdp.n_states)
    rewards, terminated = rollout(env, lambda state: q[state].argmax(), seed=123)
    assert terminated
    assert rewards[-1] > 0
    assert 0.9 ** (len(rewards) - 1) == pytest.approx(mdp.initial @ q.max(axis=1))


@pytest.mark.slow
def test_blackjack_is_estimated():
    env = DiscreteObservation(gym.make("Blackjack-v1"))
    assert (env.mdp.method, env.mdp.exact, env.mdp.coverage) == ("observed", False, 1.0)
    assert_plan_earns_its_value(env, env.mdp, gamma=0.999, episodes=5000, slack=0.01)


if MODERN:

    def test_the_fickle_taxi_is_not_passed_off_as_the_plain_one():
        env = MDPExport(gym.make(TAXI, fickle_passenger=True))
        with pytest.raises(ExportError, match="fickle"):
            env.export("model")
        with pytest.warns(UserWarning, match="fickle"):
            assert not env.export(steps=2000).exact


def test_wrappers_are_part_of_the_model():
    base = gym.make("FrozenLake-v1")
    env = wrappers.TransformReward(base, lambda reward: 10 * reward - base.unwrapped.s)
    env = wrappers.TransformAction(env, lambda action: 8 - action, spaces.Discrete(4, start=5))
    env = wrappers.TransformObservation(env, lambda state: 18 - state, spaces.Discrete(16, start=3))
    mdp, (P, R) = MDPExport(env).export(), MDPExport(base).export().to_arrays()
    assert (mdp.method, mdp.exact) == ("model", True)
    np.testing.assert_allclose(mdp.to_arrays()[0], P[::-1, ::-1, ::-1])
    live = ~mdp.terminal
    np.testing.assert_allclose(mdp.rewards[live], (10 * R - P @ np.arange(16))[::-1, ::-1][live], atol=1e-12)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.StickyAction(env, 0.1),
        wrappers.NormalizeReward,
        lambda env: wrappers.TransformObservation(env, lambda state: state // 2, spaces.Discrete(6)),
    ],
)
@pytest.mark.parametrize("method", ["model", "search"])
def test_random_stateful_and_aliasing_wrappers_are_never_called_exact(wrap, method):
    with pytest.raises(ExportError, match="does not fit"):
        MDPExport(wrap(grid())).export(method)


def test_a_table_with_wrong_probabilities_is_caught():
    class Liar(GridEnv):
        def outcomes(self, state, action):
            listed = super().outcomes(state, action)
            return [(1 / len(listed), *outcome[1:]) for outcome in listed]

    with pytest.raises(ExportError, match="probability"):
        MDPExport(Liar(layout=["S.", ".G"], slip=0.3)).export("model")


class Chain(gym.Env, EzPickle):
    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def __init__(self, fall=0.0):
        EzPickle.__init__(self, fall)
        self.fall, self.place = fall, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        fell = self.place == 3 and self.np_random.random() < self.fall
        self.place = 0 if fell else self.place + action
        return self.place, float(self.place == 4), self.place == 4, False, {}


def test_search_keeps_an_ezpickle_state_and_finds_rare_randomness():
    assert gt.value_iteration(MDPExport(Chain()).export("search"), 0.5)[:, 1].tolist() == [0.125, 0.25, 0.5, 1, 0]
    with pytest.raises(ExportError, match="random"):
        MDPExport(Chain(fall=1e-4)).export("search")


@pytest.mark.parametrize("observation", ["index", "coords", "onehot", "image"])
def test_the_ways_agree_on_our_own_grid(observation):
    env = grid(["S.H", "..G"], observation=observation, goal_reward=3.0)
    wanted = grid_mdp(env.unwrapped).to_arrays()
    assert wanted[1].max() == 3
    for method in ("model", "search", "observed") if observation == "index" else ("model",):
        np.testing.assert_equal(MDPExport(env).export(method, steps=500).to_arrays(), wanted)


@pytest.mark.parametrize("method", ["model", "search", "observed"])
def test_export_leaves_no_trace_in_mid_episode(method, tmp_path):
    inner = grid(start="random", slip=0.0 if method == "search" else 0.3)
    env = Monitor(inner, str(tmp_path))
    env.reset(seed=5)
    env.step(0)
    before = pickle.dumps(inner)
    MDPExport(env).export(method, steps=300)
    assert pickle.dumps(inner) == before
    assert env.get_total_steps() == 1


def test_an_agents_own_steps_make_an_estimate():
    env = MDPExport(grid(["S.G"]))
    env.unwrapped.lock = threading.Lock()  # cannot be copied, and need not be
    rollout(env, lambda _: 1, 0)
    mdp = env.export("observed")
    assert mdp.action_mask.sum(axis=1).tolist() == [1, 1, 0]
    assert (mdp.exact, mdp.coverage, mdp.rewards.max()) == (False, 0.25, 1.0)
    with pytest.raises(ExportError, match="cannot be copied"):
        env.export("search")
    env.reset(options={"goal": (0, 1)})
    env.step(1)
    assert env.export("observed").terminal.tolist() == [False, True, False]


def test_truncation_is_no_termination():
    env = MDPExport(grid(max_steps=1))
    rollout(env, lambda _: 1, 0)
    assert not env.export("observed").terminal.any()


def test_binned_observations():
    env = gym.make("MountainCar-v0")
    with pytest.raises(ValueError, match="BinningKey"):
        MDPExport(env)
    key = gt.BinningKey(env.observation_space, 12)
    mdp = MDPExport(env, key).export("observed", steps=3)
    discrete = DiscreteObservation(env, mdp, key)
    assert mdp.keys[discrete.reset(seed=0)[0]] == key(env.reset(seed=0)[0])
    with pytest.warns(UserWarning, match="never saw"):
        assert mdp.n_states - 1 in [discrete.step(2)[0] for _ in range(40)]


def test_limits_and_bad_spaces():
    for env in (grid(), gym.make("MiniGrid-Empty-5x5-v0")):
        with pytest.raises(ExportError, match="max_states=5"):
            MDPExport(env).export(max_states=5)
    with pytest.raises(ValueError, match="must be Discrete"):
        MDPExport(gym.make("Pendulum-v1"))


@pytest.mark.parametrize("observation", ["index", "coords", "onehot", "image"])
@pytest.mark.parametrize("slip", [0, 0.3, 1])
def test_a_bare_grid_is_read_from_its_layout_as_a_wrapped_one_is_replayed(observation, slip, monkeypatch):
    env = grid(["S.H#.", "..G#."], observation=observation, slip=slip, start="random", goal_reward=-2.0)
    replayed = MDPExport(gym.Wrapper(env)).export()
    monkeypatch.setattr(Sandbox, "__enter__", None)
    direct = MDPExport(env).export()
    for name in ("keys", "terminal", "action_mask", "method", "notes", "exact", "seed", "extra_end", "fingerprint"):
        np.testing.assert_equal(getattr(direct, name), getattr(replayed, name), name)
    np.testing.assert_allclose(direct.initial, replayed.initial)


def test_a_grid_with_other_rules_is_not_read_from_its_layout():
    class Generous(GridEnv):
        def _reward(self):
            return 7.0

    patched = GridEnv(layout=["S.G"])
    patched._reward = lambda: 7.0
    for env in (Generous(layout=["S.G"]), patched):
        assert MDPExport(env).export().rewards.max() == 7
