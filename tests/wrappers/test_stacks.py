"""Our wrappers among other people's: whatever the order, they see what a plain loop sees."""

import copy
from functools import partial

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import Autoreset, TimeLimit, TransformReward
from helpers import CORRIDOR, counts, edges, grid, observe_all, rollout
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

import gym_transfer as gt
from gym_transfer import sb3_ext
from gym_transfer import wrappers as w


class Witness(gym.Wrapper):
    """Sits on the bare environment, where every real step and reset passes, and notes them."""

    def __init__(self, env):
        super().__init__(env)
        self.episodes = []

    def reset(self, **options):
        self.episodes.append([])
        return self.env.reset(**options)

    def step(self, action):
        before, result = self.unwrapped.s, self.env.step(action)
        self.episodes[-1].append((before, int(action), result[0], result[1]))
        return result


class Heard:
    def __init__(self):
        self.steps = []

    def begin(self, env, state):
        pass

    def listen(self, step):
        self.steps.append((step.state, int(step.action), step.next_state))


THEIRS = {
    "limit": partial(TimeLimit, max_episode_steps=4),
    "autoreset": Autoreset,
    "scale": lambda env: TransformReward(env, lambda reward: 10 * reward),
    "monitor": Monitor,
}
PAYING = ("bonus", "shaping")
FORMS = {  # the bonus, shaping and the bare recorder
    "single": (w.NeighborCountBonus, w.ProgressShaping, w.Recorder),
    "vector": (w.VectorNeighborCountBonus, w.VectorProgressShaping, w.VectorRecorder),
    "sb3": (sb3_ext.VecNeighborCountBonus, sb3_ext.VecProgressShaping, sb3_ext.VecRecorder),
}


class Stack:
    """Two or so environments under ``inner`` wrappers each and ``outer`` ones together, with or without ours."""

    def __init__(self, mode, inner, outer, ours):
        self.mode, self.ours, self.witnesses, self.records = mode, ours, [], {}
        self.relies_on_autoreset = mode == "single" and "autoreset" in inner
        if self.relies_on_autoreset and "monitor" in inner:  # Monitor refuses a step after an end that it has seen
            self.relies_on_autoreset = inner.index("monitor") < inner.index("autoreset")
        if mode == "single":
            self.env = self.part(inner)
            return
        parts = [partial(self.part, inner)] * 2
        self.env = DummyVecEnv(parts) if mode == "sb3" else SyncVectorEnv(parts, autoreset_mode=mode)
        for name in outer:
            self.env = self.wrap(self.env, name, "sb3" if mode == "sb3" else "vector")

    def part(self, names):
        self.witnesses.append(env := Witness(grid(["S.H", "..G"], start="random", reward="constant", max_steps=7)))
        for name in names:
            env = THEIRS[name](env) if name in THEIRS else self.wrap(env, name, "single")
        return env

    def wrap(self, env, name, form):
        if not self.ours:
            return env
        bonus, shaping, recorder = FORMS[form]
        if name in PAYING:
            env = bonus(env, beta=0.5) if name == "bonus" else shaping(env)
            record = env.graph
        else:
            record = Heard() if name == "listener" else gt.PVF(gym.spaces.Discrete(6))
            env = recorder(env, record)
        self.records.setdefault(name, []).append(record)
        return env

    def run(self, actions):
        """The rewards of all steps, and for each environment the returns reported at the ends that we saw."""
        env, rewards, returns = self.env, [], [[], []]
        if self.mode == "sb3":
            env.seed(0), env.reset()
        else:
            env.reset(seed=0)
        for pair in actions:
            if self.mode == "single":
                _, reward, terminated, truncated, info = env.step(pair[0])
                ended, infos = [terminated or truncated], [info]
                if ended[0] and not self.relies_on_autoreset:
                    env.reset()
            elif self.mode == "sb3":
                _, reward, ended, infos = env.step(pair)
            else:
                _, reward, terminated, truncated, batch = env.step(pair)
                ended = terminated | truncated
                name, final = "extrinsic_so_far", batch.get("final_info", {})
                parts = [part for part in (batch, final) if name in part]
                so_far = [next((part[name][n] for part in parts if part[f"_{name}"][n]), None) for n in (0, 1)]
                infos = [{name: value} for value in so_far]
                if self.mode == AutoresetMode.DISABLED and ended.any():
                    env.reset(options={"reset_mask": ended})
            rewards.append(reward)
            for n in np.flatnonzero(ended):
                returns[n].append(infos[n].get("extrinsic_so_far"))
        return np.array(rewards), returns


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["single", "sb3", *AutoresetMode])
@settings(max_examples=60)
@given(order=st.permutations([*THEIRS, *PAYING, "listener", "embedding"]), used=st.integers(3, 8), data=st.data())
def test_any_stack_records_and_reports_what_a_plain_loop_does(mode, order, used, data):
    names, actions = order[:used], np.random.default_rng(used).integers(4, size=(120, 2))
    outer = [name for name in names if name not in THEIRS and mode != "single" and data.draw(st.booleans())]
    inner = [name for name in names if name not in outer]
    plain, ours = Stack(mode, inner, outer, ours=False), Stack(mode, inner, outer, ours=True)
    plain_rewards, _ = plain.run(actions)

    with w.freeze(ours.env):
        np.testing.assert_array_equal(ours.run(actions)[0], plain_rewards)
    for witness in ours.witnesses:
        witness.episodes.clear()
    rewards, returns = ours.run(actions)
    assert (rewards != plain_rewards).any() or "bonus" not in names

    steps = [step[:3] for witness in plain.witnesses for episode in witness.episodes for step in episode]
    for name, records in ours.records.items():
        if name == "listener":
            assert sorted(step for record in records for step in record.steps) == sorted(steps)
        else:
            found = set().union(*(edges(getattr(record, "graph", record)) for record in records))
            assert found == {(state, end) for state, _, end in steps if state != end}

    stacked = inner + outer
    paying = [place for place, name in enumerate(stacked) if name in PAYING]
    cut_short = ours.relies_on_autoreset and "limit" in inner[inner.index("autoreset") :]  # ends that reset nothing
    if paying and not cut_short:
        scale = 10 if "scale" in stacked[: paying[0]] else 1
        for witness, reported in zip(plain.witnesses, returns, strict=False):
            wanted = [scale * sum(step[3] for step in episode) for episode in witness.episodes]
            assert len(reported) >= len(wanted) - 1 > 5
            assert reported == wanted[: len(reported)]


def test_a_reset_inside_step_is_no_transition():
    def walk(wrap):
        env = wrap(Autoreset(grid(["S......G"], reward="constant")))
        env.reset(seed=0)
        return env, [env.step(1)[4] for _ in range(15)]  # 7 steps, the reset, 7 steps

    bonus, infos = walk(w.NeighborCountBonus)
    assert not bonus.graph.successors(7)
    assert [i["extrinsic_return"] for i in infos if "extrinsic_return" in i] == [1, 1]
    assert [info["shaping_reward"] for info in walk(w.ProgressShaping)[1][7:]] == pytest.approx([0] + [0.1] * 7)
    assert not walk(lambda env: w.EmbedObservation(env, gt.PVF(env.observation_space)))[0].embedding.graph.successors(7)
    assert walk(w.MDPExport)[0].export("observed").notes == ("estimated from 14 steps",)


def test_another_librarys_autoreset_makes_no_edge_either():
    class Again(gym.Wrapper):
        over = False

        def step(self, action):
            result = (self.env.reset()[0], 0, False, False, {}) if self.over else self.env.step(action)
            self.over = result[2]
            return result

    env = w.NeighborCountBonus(Again(grid(["S.G"])))
    env.reset()
    assert [env.step(1)[0] for _ in range(5)] == [1, 2, 0, 1, 2]
    assert edges(env.graph) == {(0, 1), (1, 2)}


def test_autoreset_keeps_a_minigrid_world():
    env = w.DiscreteObservation(Autoreset(gym.make("MiniGrid-LavaGapS5-v0", max_steps=2)))
    first = env.reset(seed=0)[0]
    assert [env.step(0)[0] for _ in range(30)][2::3] == [first] * 10


def both():
    return gym.Wrapper(w.ProgressShaping(w.NeighborCountBonus(grid(CORRIDOR), beta=1.0), goal=6, frozen=True))


@pytest.mark.parametrize(
    "kind", [SyncVectorEnv, AsyncVectorEnv, DummyVecEnv, partial(SubprocVecEnv, start_method="fork")]
)
def test_freeze_reaches_workers_and_puts_each_layer_back(kind):
    base = kind([both, partial(grid, CORRIDOR)])
    if isinstance(base, gym.vector.VectorEnv):
        env = gym.vector.VectorWrapper(outer := w.VectorNeighborCountBonus(base, beta=1.0))
    else:
        env = VecMonitor(outer := sb3_ext.VecNeighborCountBonus(base, beta=1.0))
    env.reset()
    with pytest.raises(KeyError), w.freeze(env):
        assert env.step(np.array([1, 1]))[1].tolist() == [0, 0]
        raise KeyError
    assert list(base.get_attr("frozen_layers")) == [[True, False], []]
    assert not outer.frozen
    np.testing.assert_allclose(env.step(np.array([1, 1]))[1], [2, 0.5**0.5])
    w.freeze(env)
    assert not env.step(np.array([1, 1]))[1].any()
    w.freeze(env, False)
    assert list(base.get_attr("frozen_layers")) == [[False, False], []]
    env.close()


def test_the_switches_of_the_release_reach_every_layer():
    env = both()
    env.set_wrapper_attr("frozen", True)
    assert env.env.frozen_layers == [True, True]
    env.env.frozen = False  # a reward wrapper's own
    assert env.env.frozen_layers == [False, True]
    bonus = w.VectorNeighborCountBonus(SyncVectorEnv([grid]))
    envs = w.VectorEmbedObservation(bonus, gt.PVF(bonus.single_observation_space))
    envs.frozen = True
    envs.reset()
    assert envs.step([1])[1] == 0
    assert not counts(bonus.graph)
    assert not counts(envs.embedding.graph)
    assert not envs.embedding.frozen
    with pytest.raises(TypeError, match="get_env"):
        w.freeze(envs.embedding)


def test_a_spec_remakes_what_was_learned_since():
    embedding, graph = gt.PVF(grid().observation_space), gt.TransitionGraph()
    env = TimeLimit(w.EmbedObservation(w.NeighborCountBonus(grid(), graph=graph), embedding), 3)
    assert env.spec is not None  # which is cached from here on
    rollout(env, lambda _: 1, 0)
    observe_all(embedding, grid()).update()
    embedding.freeze()
    remade = gym.make(env.spec)
    assert remade.get_wrapper_attr("embedding").to_bytes() == embedding.to_bytes()
    assert counts(remade.get_wrapper_attr("graph")) == counts(graph) == {0: 1, 1: 1, 2: 1, 3: 1}
    rollout(remade, lambda _: 1, 0)
    twin = copy.deepcopy(env)
    twin.reset()
    assert (graph.count(0), gym.make(twin.spec).get_wrapper_attr("graph").count(0)) == (1, 2)


@pytest.mark.parametrize("wrap", [w.DiscreteObservation, w.NeighborCountBonus, partial(w.ProgressShaping, goal=[0, 2])])
def test_a_spec_of_plain_arguments_survives_json(wrap):
    env = wrap(grid(["S.G"], observation="coords"))
    remade = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert rollout(remade, lambda _: 1, 0) == rollout(env, lambda _: 1, 0)


def test_odd_rewards_and_infos_are_named():
    def lake():
        return TransformReward(gym.make("FrozenLake-v1"), lambda reward: np.array([reward, -1.0]))

    for wrap in (w.NeighborCountBonus, w.ProgressShaping, w.MDPExport):
        with pytest.raises(TypeError, match="scalarise"):
            rollout(wrap(lake()), lambda _: 0, 0)
    for call in (w.MDPExport(lake()).export, lambda: gt.QLearning(lake()).learn(1)):
        with pytest.raises((TypeError, ValueError), match="scalarise"):
            call()
    env = w.EmbedObservation(lake(), gt.PVF(gym.spaces.Discrete(16)))  # which never looks at the reward
    env.reset()
    assert env.step(0)[1].shape == (2,)
    with pytest.raises(TypeError, match="DictInfoToList outside"):
        w.VectorNeighborCountBonus(gym.wrappers.vector.DictInfoToList(gym.make_vec("FrozenLake-v1", 2))).reset()


@pytest.mark.parametrize("method", [gt.State2Emb, partial(gt.State2Emb, network="mlp"), gt.DeepSuccessorFeatures])
def test_an_embedding_trains_under_inference_mode(method):
    def learned():
        env = w.EmbedObservation(grid(), method(grid().observation_space))
        for seed in range(12):
            rollout(env, lambda _, rng=np.random.default_rng(seed): rng.integers(4), seed)  # noqa: B008
            env.embedding.load_bytes(env.embedding.to_bytes())
        return env.embedding

    with torch.inference_mode():
        embedding = learned()
    assert embedding.loss is not None
    assert embedding.to_bytes() == learned().to_bytes()


def test_a_reward_term_of_ones_own():
    class Toll(gt.RewardTerm):
        info_name = "toll"

        def listen(self, transition):
            return -1.0 * (transition.state == transition.next_state)

    env = w.Recorder(grid(CORRIDOR), Toll())
    env.reset()
    assert env.step(1)[1] == 0
    assert env.step(2)[1::3] == (-1, {"toll": -1, "extrinsic_reward": 0, "extrinsic_so_far": 0})
