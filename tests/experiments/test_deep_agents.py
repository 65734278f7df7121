"""SB3 agents in a study, and tasks that have no win."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from helpers import CLIFF, grid
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

import gym_transfer as gt
from gym_transfer.experiments import SB3Agent, learning_curve, mean_return, run_sequence, scoring, success_rate
from gym_transfer.experiments.jobs.runner import stacked
from gym_transfer.experiments.lifelong import evaluate
from gym_transfer.sb3_ext import (
    State2EmbCallback,
    State2EmbExtractor,
    VecNeighborCountBonus,
    VecWaypoints,
    get_embedding,
)
from gym_transfer.wrappers import EmbedObservation, FirstVisitBonus, NeighborCountBonus

QUICK = {"n_seeds": 1, "n_points": 1, "n_jobs": 1, "progress": False}


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=12)


SINGLE = {
    "mirror": lambda env: wrappers.TransformObservation(env, np.negative, env.observation_space),
    "reverse": lambda env: wrappers.TransformAction(env, lambda action: -50 * action, env.action_space),
    "normalise": wrappers.NormalizeObservation,
    "stack": lambda env: wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 2)),
    "skip": lambda env: wrappers.MaxAndSkipObservation(env, 2),
    "pay": lambda env: wrappers.TransformReward(env, lambda reward: 7.0),
    "monitor": Monitor,
    "first visits": lambda env: FirstVisitBonus(env, 1.0, lambda seen: round(float(seen[0]), 1)),
}
VECTOR = {"normalise": VecNormalize, "stack": partial(VecFrameStack, n_stack=2), "monitor": VecMonitor}


def wrapped(envs, singles, vectors):
    for name in singles:
        envs = [SINGLE[name](env) for env in envs]
    venv = DummyVecEnv([lambda env=env: env for env in envs])
    for name in vectors:
        venv = VECTOR[name](venv)
    return venv


def inner_layers(venv):
    yield from gt.wrappers.stack.layers(venv)
    yield from gt.wrappers.stack.layers(venv.unwrapped.envs[0])


def return_by_hand(model, singles, vectors):
    task = wrappers.RecordEpisodeStatistics(pendulum(), stats_key="own")
    venv = wrapped([task], singles, vectors)
    for trained, new in zip(inner_layers(model.get_env()), inner_layers(venv), strict=False):
        if "obs_rms" in vars(new):
            new.obs_rms = trained.obs_rms
            new.training = new.update_running_mean = False
    for seed in (5, 6):
        venv.seed(seed)
        observations = venv.reset()
        dones = [False]
        while not dones[0]:
            observations, _, dones, _ = venv.step(model.predict(observations, deterministic=True)[0])
    return np.mean(task.return_queue)


@pytest.mark.filterwarnings("ignore:.*Monitor")
@pytest.mark.parametrize("seed", range(12))
def test_any_stack_of_wrappers_gives_the_score_of_an_evaluation_by_hand(seed):
    rng = np.random.default_rng(seed)
    singles = rng.permutation(list(SINGLE))[: rng.integers(5)].tolist()
    vectors = rng.permutation(list(VECTOR))[: rng.integers(4)].tolist()

    def make(env, seed):
        envs = [env, *[env.another() for _ in range(seed % 2)]]
        return PPO("MlpPolicy", wrapped(envs, singles, vectors), n_steps=16, batch_size=16, n_epochs=1, seed=0)

    agent = SB3Agent(make, seed)
    measure = partial(mean_return, episodes=2, seed=5)
    learning_curve(lambda _: agent, pendulum, 32, seed, n_points=2, success=measure)
    assert evaluate(agent, pendulum(), measure) == pytest.approx(
        return_by_hand(agent.model, singles, vectors), rel=1e-6
    )


def test_an_evaluation_changes_nothing_that_training_has_learned():
    def weights(n_points):
        agents = []

        def method(seed):
            agents.append(SB3Agent(make, seed))
            return agents[0]

        def make(env, seed):
            venv = wrapped([env], ["normalise"], ["normalise", "stack"])
            return PPO("MlpPolicy", venv, n_steps=32, batch_size=32, seed=seed)

        learning_curve(method, pendulum, 64, 0, n_points=n_points, success=partial(mean_return, episodes=1))
        return agents[0].model.policy.parameters_to_vector()

    np.testing.assert_array_equal(weights(1), weights(8))


def test_waypoints_and_embedded_observations_are_evaluated_as_they_train():
    def with_waypoints(env, seed):
        venv = DummyVecEnv([lambda: env])
        venv = VecWaypoints(venv, 1.0, position=lambda seen: seen[:2], goal=(0.0, 2.0))
        return PPO("MultiInputPolicy", venv, n_steps=64, seed=seed)

    def embedded(env, seed):
        return PPO("MlpPolicy", EmbedObservation(env, gt.State2Emb(env.observation_space)), n_steps=64, seed=seed)

    puck = partial(gym.make, "GymTransfer/Puck-Grid-v0", layout=["S.G"], max_steps=20)
    for make, task in ((with_waypoints, puck), (embedded, partial(grid, max_steps=20))):
        agent = SB3Agent(make, 0)
        agent.learn(task(), 64)
        env, policy = agent.for_evaluation(task())
        assert env.observation_space == agent.model.observation_space
        assert 0 <= evaluate(agent, task(), partial(success_rate, episodes=2)) <= 1
        assert policy(env.reset(seed=0)[0]) in env.action_space


def test_statistics_counts_and_the_embedding_are_carried():
    def make(env, seed):
        embedding = gt.State2Emb(env.observation_space)
        venv = VecNormalize(VecNeighborCountBonus(DummyVecEnv([lambda: env])), norm_obs=False)
        return PPO("MlpPolicy", venv, n_steps=64, policy_kwargs=State2EmbExtractor.policy_kwargs(embedding), seed=seed)

    steps = []
    agent = SB3Agent(make, 0, callback=lambda *_: steps.append(1) or True)
    agent.learn(grid(), 128)
    agent.learn(grid(), 64)
    venv = agent.model.get_env()
    assert len(steps) == 192
    assert round(venv.ret_rms.count) == 192
    assert sum(venv.venv.graph.visits) > 192
    assert sum(get_embedding(agent.model).graph.visits) == 192


def test_our_callback_is_not_added_twice_and_a_single_environments_counts_are_carried():
    def make(env, seed):
        features = State2EmbExtractor.policy_kwargs(gt.State2Emb(env.observation_space))
        return DQN("MlpPolicy", NeighborCountBonus(env), policy_kwargs=features, buffer_size=200, seed=seed)

    agent = SB3Agent(make, 0, callback=[State2EmbCallback()])
    for _ in range(2):
        agent.learn(grid(), 40)
    assert sum(get_embedding(agent.model).graph.visits) == 80
    assert 80 < sum(agent.model.get_env().get_attr("graph")[0].visits) < 100


def test_the_carried_world_runs_on_minigrids_own_view():
    result = run_sequence(["world"], ["MiniGrid-Empty-5x5-v0"] * 2, 300, baseline="world", eval_episodes=1, **QUICK)
    assert result.success["world"][0, :, -1].tolist() == [1, 1]


cliff = partial(gym.make, CLIFF, max_episode_steps=50)


def test_a_task_of_costs_is_scored_by_return_and_says_so(tmp_path):
    with pytest.warns(UserWarning, match="no episode ended with a positive reward.*scored by return"):
        result = run_sequence(["scratch", "planning"], [cliff], 20, eval_episodes=2, **QUICK)
    assert result.success["planning"].min() == 1
    assert result.returns["planning"].min() == -13
    assert result.success["scratch"].max() < 1
    assert "last_return" in str(result)

    result = run_sequence(
        ["planning"], [cliff], 20, baseline="planning", score="return", return_range=(-20, -10), **QUICK
    )
    assert result.success["planning"].min() == pytest.approx(0.7)
    assert run_sequence(["planning"], [cliff], 20, baseline="planning", score="success", **QUICK).returns is None


def test_falling_is_no_win_and_a_task_with_costs_and_wins_keeps_its_success():
    class Pushing:
        def __init__(self, seed):
            self.act = lambda observation: 0

        def learn(self, env, steps):
            env.reset()

    with pytest.warns(UserWarning, match="pay for lasting"):
        result = run_sequence({"scratch": Pushing}, ["CartPole-v1"], 10, **QUICK)
    assert result.success["scratch"].max() == 0
    taxi = max(name for name in gym.registry if name.startswith("Taxi"))
    assert run_sequence(["scratch", "planning"], [taxi], 10, eval_episodes=2, **QUICK).returns is None


def test_success_rate_says_when_it_means_nothing():
    table = gt.value_iteration(gt.wrappers.MDPExport(cliff()).export())
    for env, policy in ((cliff(), table), (gym.make("CartPole-v1"), lambda _: 0)):
        with pytest.raises(ValueError, match="Use mean_return"):
            success_rate(env, policy)
    with pytest.warns(UserWarning, match="use mean_return"):
        success_rate(pendulum(), lambda _: [0.0])
    assert mean_return(cliff(), table) == -13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "reward"}, "score"),
        ({"return_range": (0, 1)}, "goes with"),
        ({"score": "return", "return_range": (1, 0)}, "a low and a higher"),
        ({"eval_episodes": 0}, "eval_episodes"),
        ({"eval_episodes": 3, "success": lambda env, policy: 1}, "its own episodes"),
    ],
)
def test_impossible_ways_of_scoring_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run_sequence(["scratch"], [cliff], 20, **options, **QUICK)


def test_a_model_on_an_environment_of_its_own_is_refused():
    method = partial(SB3Agent, lambda env, seed: PPO("MlpPolicy", grid(), n_steps=8, batch_size=8, seed=seed))
    with pytest.raises(ValueError, match="neither counted nor scored"):
        learning_curve(method, grid, 8, 0, n_points=2)


def test_runs_of_an_earlier_release_that_never_won_say_that_they_cannot_be_scored_by_return():
    old = {"success": np.zeros((1, 2)), "final": np.zeros(1), "taken": np.ones(1)}
    new = old | {"returns": -np.ones((1, 2)), "has_costs": np.array(True)}
    for runs in ([old], [old, new]):
        results = {"scratch": stacked("scratch", [scoring.completed(run) for run in runs])}
        with pytest.warns(UserWarning, match="pass redo=True"):
            assert not scoring.is_scored_by_return("auto", results)
    with pytest.raises(ValueError, match="must give the same results"):
        stacked("scratch", [old, new])
