"""``exact`` means exact."""

import random
from collections import deque

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from helpers import TAXI, edges, grid, rollout
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp import ExportError
from gym_transfer.sb3_ext import VecNeighborCountBonus
from gym_transfer.wrappers import DiscreteObservation, MDPExport, RecordWorld, VectorNeighborCountBonus

MODULE_RNG = np.random.default_rng(5)


class Lock(gym.Env):
    """29 right moves in a row, of which only the last is left to ``chance``."""

    observation_space, action_space = spaces.Discrete(30), spaces.Discrete(2)

    def __init__(self, chance):
        self.chance = chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0
        return 0, {}

    def step(self, action):
        self.x = self.x + 1 if action else 0
        return self.x, float(self.x == 29 and self.chance(self)), self.x == 29, False, {}


def streams():
    legacy = np.random.get_state()  # noqa: NPY002
    return repr((legacy, random.getstate(), torch.get_rng_state().tolist(), MODULE_RNG.bit_generator.state))


COINS = {
    "own": lambda env: env.np_random.random() < 0.5,
    "numpy": lambda _: np.random.random() < 0.5,  # noqa: NPY002
    "python": lambda _: random.random() < 0.5,
    "torch": lambda _: torch.rand(1).item() < 0.5,
    "module": lambda _: MODULE_RNG.random() < 0.5,
}


@pytest.mark.parametrize("coin", COINS)
def test_any_generator_makes_a_repeatable_estimate_and_stays_where_it_was(coin):
    before = streams()
    mdp = MDPExport(Lock(COINS[coin])).export(steps=40_000)
    assert not mdp.exact
    assert "random" in mdp.notes[-1]
    assert mdp.rewards[28, 1] == pytest.approx(0.5, abs=0.12)
    assert streams() == before
    COINS[coin](Lock(None))  # moves the stream
    assert MDPExport(Lock(COINS[coin])).export(steps=40_000).fingerprint == mdp.fingerprint


def test_randomness_out_of_our_sight_is_caught_by_real_episodes():
    hidden = np.random.default_rng(0)
    with pytest.raises(ExportError, match="real step"):
        MDPExport(Lock(lambda _: hidden.random() < 0.5)).export("search")


@pytest.mark.parametrize(
    ("chance", "exact"),
    [
        (lambda env: env.np_random.random() >= 0.0, True),
        (lambda env: env.np_random.choice(2, p=[0, 1]), True),
        (lambda env: env.np_random.random() > 1e-9, False),
        (lambda env: env.np_random.integers(10**6) > 0, False),
        (lambda env: random.random() > 1e-6, False),
    ],
)
def test_a_rare_outcome_is_ruled_out_or_owned_up_to(chance, exact):
    mdp = MDPExport(Lock(chance)).export(steps=100)
    assert mdp.exact == exact
    assert exact or "random" in str(mdp.notes)


def test_a_rarely_random_wrapper_makes_an_estimate():
    mdp = MDPExport(wrappers.StickyAction(gym.make("FrozenLake-v1"), 1e-7)).export(steps=100)
    rare = wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda reward: reward + (random.random() < 1e-9))
    assert not mdp.exact
    assert not MDPExport(rare).export().exact


def test_hidden_state_behind_a_long_way_is_caught():
    class Detour(Lock):
        def reset(self, **options):
            self.turned = False
            return super().reset(**options)

        def step(self, action):
            self.turned |= self.x > 12 and not action
            return super().step(action)

    with pytest.raises(ExportError, match="real step"):
        MDPExport(Detour(lambda env: env.turned)).export("search")


class Starts(gym.Wrapper):
    def __init__(self, env, choose):
        super().__init__(env)
        self.choose = choose

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=self.choose(seed or 0))


def test_starts_are_those_of_the_wrapped_environment():
    one = MDPExport(Starts(gym.make(TAXI), lambda _: 3)).export()
    assert one.exact
    assert np.flatnonzero(one.initial).tolist() == [gym.make(TAXI).reset(seed=3)[0]]
    few = MDPExport(Starts(gym.make(TAXI), lambda seed: seed % 4)).export()
    assert not few.exact
    assert "initial" in few.notes[0]
    assert few.initial.max() == 0.25
    assert few.n_states == one.n_states
    plain = MDPExport(gym.Wrapper(gym.make(TAXI))).export()
    assert plain.exact
    assert np.count_nonzero(plain.initial) == 300
    assert plain.initial.max() == pytest.approx(1 / 300)


@pytest.mark.slow
@pytest.mark.parametrize("slippery", [False, True])
def test_time_in_the_observation_ends_episodes(slippery):
    env = wrappers.TimeAwareObservation(gym.make("FrozenLake-v1", is_slippery=slippery, max_episode_steps=10), False)
    mdp = MDPExport(env).export(max_states=500, steps=5000)
    assert mdp.n_states <= 176
    assert mdp.exact != slippery
    assert "step 10 ends" in mdp.notes[-1]
    assert all(mdp.terminal[state] for state, key in enumerate(mdp.keys) if key[-1] == (10,))
    if not slippery:
        assert mdp.initial @ gt.value_iteration(mdp, 0.5).max(axis=1) == 0.5**5


def test_an_environments_own_clock_is_found_and_a_short_limit_is_no_clock():
    class Ticking(Lock):
        observation_space = spaces.MultiDiscrete([30, 100])

        def reset(self, **options):
            self.time = 0
            return np.array([super().reset(**options)[0], 0]), {}

        def step(self, action):
            self.time += 1
            return np.array([super().step(action)[0], self.time]), 0.0, False, self.time >= 5, {}

    assert MDPExport(Ticking(bool)).export().n_states == 21
    assert MDPExport(grid(["....."] * 2 + ["..S..", "....G"], max_steps=1)).export("search").live.sum() == 19


@pytest.mark.parametrize("change", [lambda r: 10 * r, lambda r: r * r - 1])
def test_each_method_gives_the_same_reward_under_a_wrapper(change):
    env = MDPExport(wrappers.TransformReward(grid(["HS..G"]), change))
    world = gt.WorldModel(env.observation_space, env.action_space)
    recorder, rng = RecordWorld(env, world), np.random.default_rng(0)
    for seed in range(40):
        rollout(recorder, lambda _: int(rng.integers(4)), seed)
    explored = gt.Explorer(env.env).learn(100).world.to_mdp()
    for mdp in [*map(env.export, ("model", "search", "observed")), world.to_mdp(), explored]:
        assert (mdp.rewards[3, 1], mdp.rewards[1, 0]) == pytest.approx((change(1), change(0)))


def test_minigrids_timed_reward_under_a_wrapper():
    env = MDPExport(wrappers.TransformReward(gym.make("MiniGrid-Empty-5x5-v0"), lambda reward: 10 * reward))
    plan = iter([2, 2, 1, 2, 2])
    assert rollout(env, lambda _: next(plan), 0)[0][-1] < 10
    assert env.export("observed").rewards.max() == pytest.approx(10)


class Reusing(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.array = np.zeros(2, dtype=np.int64)

    def observation(self, observation):
        self.array[:] = observation
        return self.array


@pytest.mark.parametrize("reuse", [False, True])
def test_a_reused_observation_array_is_named(reuse):
    def make():
        return (Reusing if reuse else gym.Wrapper)(grid(["S.G"], observation="coords"))

    same_step = gym.vector.SyncVectorEnv([make], autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    for env in (VecNeighborCountBonus(DummyVecEnv([make])), VectorNeighborCountBonus(same_step)):
        env.reset()
        try:
            for _ in range(4):
                env.step(np.array([1]))
        except ValueError as error:
            assert reuse
            assert "reuses one array" in str(error)
        else:
            assert edges(env.graph) == {((0, 0), (0, 1)), ((0, 1), (0, 2))}


def test_a_patched_grid_class_is_not_read_from_its_layout(monkeypatch):
    monkeypatch.setattr(GridEnv, "_reward", lambda _: 7.0)
    assert MDPExport(grid(["S.G"])).export().rewards.max() == 7


def way_to(mdp, state, wanted):
    """The actions of a shortest way through a deterministic MDP to a state in ``wanted``, if there is one."""
    queue, seen = deque([(state, [])]), {state}
    while queue:
        state, way = queue.popleft()
        if state in wanted:
            return way
        for action in np.flatnonzero(mdp.action_mask[state]):
            if (end := mdp.transitions.indices[mdp.transitions.indptr[state * mdp.n_actions + action]]) not in seen:
                seen.add(end)
                queue.append((end, [*way, action]))
    return []


def assert_real_episodes_fit(env, episodes):
    """Episodes outside any sandbox: to a random state, about there at random, and then to an ending."""
    mdp, rng, errors = env.mdp, np.random.default_rng(1), []

    def policy(state):
        for wanted in ({rng.choice(np.flatnonzero(mdp.live))}, None, set(np.flatnonzero(mdp.terminal))):
            yield from way_to(mdp, state(), wanted) if wanted else rng.integers(mdp.n_actions, size=10)

    for seed in range(episodes):
        state = env.reset(seed=seed)[0]
        assert mdp.initial[state] > 0
        for action in policy(lambda: state):  # noqa: B023
            pair, (state, reward, terminated, truncated, _) = state * mdp.n_actions + action, env.step(action)
            span = slice(*mdp.transitions.indptr[pair : pair + 2])
            paid = dict(zip(mdp.transitions.indices[span], mdp.outcome_rewards[span], strict=True))
            assert state in paid
            assert mdp.terminal[state] == terminated
            errors.append(0 if 0 < reward < paid[state] == 1 else reward - paid[state])  # or the timed form
            if terminated or truncated:
                break
    assert not any(errors) if mdp.deterministic else abs(sum(errors)) <= 4 * np.linalg.norm(errors)  # means of several


@pytest.mark.slow
def test_a_babyai_instruction_remembers():
    env = DiscreteObservation(gym.make("BabyAI-OpenRedBlueDoors-v0"))
    assert env.mdp.exact
    assert_real_episodes_fit(env, 60)


def is_small(name):
    """Whether the walls, the doors and what can be carried leave a few thousand states at most."""
    base = gym.make(name, disable_env_checker=True).unwrapped
    base.reset(seed=0)
    things = [thing for thing in base.grid.grid if thing is not None]
    floor = len(base.grid.grid) - sum(thing.type == "wall" for thing in things)
    movable, doors = sum(thing.can_pickup() for thing in things), sum(thing.type == "door" for thing in things)
    return 4 * floor * (floor + 1) ** movable * 2**doors <= SMALL


SMALL = 1_500
FAMILIES = [name for name, spec in gym.registry.items() if "minigrid" in str(spec.entry_point) and "WFC" not in name]
TOY_TEXT = [name for name, spec in gym.registry.items() if "toy_text" in str(spec.entry_point)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TOY_TEXT + [name for name in FAMILIES if is_small(name)])
def test_every_small_environment_is_exact_or_says_why_not(name):
    mdp = MDPExport(gym.make(name)).export(steps=500, progress=False)
    assert mdp.exact == (not any(word in name for word in ("Blackjack", "Dynamic"))), mdp.notes
    if mdp.exact:
        assert_real_episodes_fit(DiscreteObservation(gym.make(name), mdp), 10)
    else:
        assert "not search" in mdp.notes[-1]
