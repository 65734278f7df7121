import pickle
from functools import partial

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import CORRIDOR, counts, edges, grid, rollout, trained, true_edges
from minigrid.wrappers import ImgObsWrapper

import gym_transfer as gt
from gym_transfer import wrappers as w


def test_the_bonus_by_hand():
    env = w.NeighborCountBonus(grid(["S.G"], reward="constant"), beta=2.0)
    env.reset()
    # bump (N=2, d=1), right (1, 1), left (3, 2), right (2, 2), right into the goal (1, 1)
    steps = [env.step(action) for action in (0, 1, 0, 1, 1)]
    rho = np.array([2, 1, 6, 4, 1]) ** -0.5
    np.testing.assert_allclose([step[4]["intrinsic_reward"] for step in steps], rho)
    np.testing.assert_allclose([step[1] for step in steps], 2 * rho + [0, 0, 0, 0, 1])
    assert (steps[-1][4]["extrinsic_reward"], steps[-1][4]["extrinsic_return"]) == (1, 1)
    env.reset(seed=0)  # N is lifelong, d starts again
    assert env.step(1)[4]["intrinsic_reward"] == pytest.approx(3**-0.5)


def test_centring_freezing_and_thawing():
    env = gym.Wrapper(w.NeighborCountBonus(grid(CORRIDOR), beta=1.0, centered=True))
    env.reset()
    assert env.step(0)[1] == pytest.approx(2**-0.5 - 1)
    env.set_wrapper_attr("frozen", True)
    assert [env.step(1)[1], env.step(1)[1]] == [0, 0]
    env.set_wrapper_attr("frozen", False)
    env.step(1)
    graph = env.get_wrapper_attr("graph")
    assert counts(graph) == {0: 2, 3: 1}
    assert not graph.edges
    with pytest.raises(ValueError, match="beta"):
        env.set_wrapper_attr("beta", float("nan"))


def frozen_embedding(env):
    embedding = trained(env, steps=10)
    embedding.freeze()
    return embedding


WRAPPERS = {
    "bonus": partial(w.NeighborCountBonus, frozen=True),
    "shaping": partial(w.ProgressShaping, frozen=True),
    "embed": lambda env: w.EmbedObservation(env, frozen_embedding(env)),
    "export": w.MDPExport,
    "discrete": w.DiscreteObservation,
    "key": w.RecordStateKey,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrappers_pass_the_checker_pickle_and_remake(wrap):
    env = wrap(grid(observation="coords"))
    check_env(env, skip_render_check=True)
    for copy in (pickle.loads(pickle.dumps(env)), gym.make(env.spec)):
        np.testing.assert_equal(
            copy.reset(seed=0, options={"start": (0, 2)}), env.reset(seed=0, options={"start": (0, 2)})
        )
        np.testing.assert_equal(copy.step(1), env.step(1))


def test_wrappers_use_minigrids_full_state():
    env = gym.make("MiniGrid-Empty-16x16-v0")  # the middle of the room looks the same from many cells
    embedding = gt.State2Emb(env.observation_space)
    bonus = w.NeighborCountBonus(env)
    shaping = w.ProgressShaping(bonus)
    env = w.EmbedObservation(shaping, embedding)
    env.reset(seed=0)
    steps = [env.step(2) for _ in range(10)]
    assert bonus.graph.n_states == shaping.graph.n_states == embedding.graph.n_states == 11
    np.testing.assert_equal(embedding.encode([steps[-1][4]["state"]])[0], steps[-1][0])
    assert pickle.loads(pickle.dumps(embedding)).graph.keys == bonus.graph.keys


def test_embedded_observations_learn_online_even_under_no_grad():
    import torch

    base, rng = grid(max_steps=7, start="random"), np.random.default_rng(0)
    embedding = gt.State2Emb(base.observation_space)
    env = w.EmbedObservation(base, embedding, update_every=4)
    with torch.no_grad():
        for seed in range(150):
            rollout(env, lambda _: rng.integers(4), seed)
    assert edges(embedding.graph) == true_edges(base)
    assert embedding.distance([0], [1]) < embedding.distance([0], [10])
    with pytest.raises(ValueError, match="was made for"):
        w.EmbedObservation(grid(CORRIDOR), embedding)


def shaped(env, actions, **options):
    env.reset(options=options or None)
    return [round(env.step(action)[4]["shaping_reward"], 6) for action in actions]


@pytest.mark.parametrize("tells_goal", [True, False])
def test_shaping_waits_for_the_goal_and_forgets_a_moved_one(tells_goal, monkeypatch):
    if not tells_goal:  # as another library's environment
        monkeypatch.delattr("gym_transfer.envs.base.MapEnv.task_goal")
    env = w.ProgressShaping(grid(["S..G."]))
    assert shaped(env, [1, 1, 1]) == [0, 0, 0.1]
    assert env.found_goal == 3
    assert shaped(env, [0, 1, 0, 1, 1]) == [0, 0.1, -0.1, 0.1, 0.1]
    env.unwrapped.reset(options={"goal": (0, 4)})  # behind the wrapper's back
    towards_the_old_goal = 0 if tells_goal else 0.1
    assert shaped(env, [1, 1, 1, 1]) == [towards_the_old_goal] * 2 + [0, 0.1]
    assert env.found_goal == 4
    shaped(env, [1] * 4, goal=(0, 4))
    assert shaped(env, [1], goal=[0, 4]) == [0.1]
    assert shaped(env, [1], goal=(0, 2)) == [0]
    assert env.found_goal is None


def test_shaping_follows_a_shortcut_as_soon_as_it_is_seen():
    env = w.ProgressShaping(grid(["S.G", "..."]))
    shaped(env, [3, 1, 1, 2])
    assert shaped(env, [3]) == [0.1]
    shaped(env, [1, 1])
    assert shaped(env, [3]) == [-0.1]


def test_directed_shaping_does_not_walk_edges_backwards():
    graph = gt.TransitionGraph()
    graph.observe(1, 0)
    paid = {}
    for directed in (False, True):
        env = w.ProgressShaping(grid([".SG"]), graph, directed=directed)
        shaped(env, [1])
        paid[directed] = shaped(env, [0])
    assert paid == {False: [-0.1], True: [0]}
    assert graph.n_edges == 1


def test_shaping_by_embedding_and_towards_unvisited_states():
    embedding = trained(grid(CORRIDOR), steps=300)
    env = w.ProgressShaping(grid(CORRIDOR), embedding, distance="embedding", explore=0.05)
    assert shaped(env, [1, 0, 1, 1, 1, 1, 1]) == [0.05, -0.05, *[0.05] * 5]
    shaped(env, [1] * 6)
    np.testing.assert_allclose(shaped(env, [1] * 6), 0.1, atol=0.02)


def test_a_hole_is_no_goal_even_with_a_bonus_inside():
    env = w.ProgressShaping(w.NeighborCountBonus(grid(["HSG"]), beta=1.0))
    env.reset()
    assert env.step(0)[4]["extrinsic_reward"] == 0
    assert env.found_goal is None


class Spy(gym.Wrapper):
    """Reports through ``call`` where the environment really was."""

    def __init__(self, env):
        super().__init__(env)
        self.arrivals = []

    def reset(self, **options):
        result = self.env.reset(**options)
        self.arrivals.append(self.unwrapped.s)
        return result

    def step(self, action):
        result = self.env.step(action)
        self.arrivals.append(self.unwrapped.s)
        return result


def spied():
    return Spy(grid(start="random", max_steps=5, reward="constant"))


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_vector_wrappers_in_every_mode(kind, mode):
    base = kind([spied] * 3, autoreset_mode=mode)
    embedding = gt.State2Emb(base.single_observation_space)
    bonus = w.VectorNeighborCountBonus(base, beta=0.5)
    shaping = w.VectorProgressShaping(bonus)
    env, rng = w.VectorEmbedObservation(shaping, embedding), np.random.default_rng(0)
    env.reset(seed=0)
    for _ in range(400):
        features, rewards, terminated, truncated, infos = env.step(rng.integers(4, size=3))
        np.testing.assert_equal(infos["extrinsic_reward"], 1.0 * terminated)
        np.testing.assert_allclose(rewards, terminated + 0.5 * infos["intrinsic_reward"] + infos["shaping_reward"])
        np.testing.assert_equal(features, embedding.encode(infos["state"]))
        assert infos["state"].tolist() == list(base.get_attr("s"))
        if mode == AutoresetMode.SAME_STEP and terminated.any():
            assert (infos["final_info"]["state"][terminated] == 10).all()
            np.testing.assert_equal(infos["final_obs"][terminated][0], embedding.encode([10])[0])
        if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})
    assert counts(bonus.graph) == dict(enumerate(np.bincount(np.concatenate(base.get_attr("arrivals")))))
    assert edges(bonus.graph) == edges(shaping.graph) == edges(embedding.graph) == true_edges(grid())
    assert shaping.found_goal == 10
    env.close()


def test_vector_episodes_are_separate_and_counts_shared():
    env = w.VectorNeighborCountBonus(SyncVectorEnv([partial(grid, CORRIDOR)] * 2))
    env.reset()
    env.step([1, 0])
    np.testing.assert_allclose(env.step([0, 0])[4]["intrinsic_reward"], [(4 * 2) ** -0.5, (5 * 1) ** -0.5])


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_vector_minigrid_needs_recorded_keys(mode):
    def make(wrap):
        return ImgObsWrapper(wrap(gym.make("MiniGrid-Empty-16x16-v0", max_steps=10)))

    with pytest.raises(ValueError, match="RecordStateKey"):
        w.VectorNeighborCountBonus(SyncVectorEnv([partial(make, gym.Wrapper)])).reset()
    bonus = w.VectorNeighborCountBonus(SyncVectorEnv([partial(make, w.RecordStateKey)] * 2, autoreset_mode=mode))
    embedding = gt.State2Emb(bonus.single_observation_space)
    env = w.VectorEmbedObservation(bonus, embedding)
    env.reset(seed=0)
    for _ in range(25):
        env.step([2, 2])
    assert (bonus.graph.n_states, bonus.graph.n_edges) == (11, 10)
    assert edges(embedding.graph) == edges(bonus.graph)
