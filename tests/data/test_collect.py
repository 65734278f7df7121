import gymnasium as gym
import numpy as np
import pytest
from helpers import grid, random_mdp
from recordings import Log, assert_same_outcomes, assert_same_world, new_world, observed, steps_of
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.wrappers import FirstVisitBonus, RecordStateKey, RecordWorld, VectorRecordWorld

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
collect = gt.Trajectories.collect
VECTORS = {
    "next step": lambda makers: gym.vector.SyncVectorEnv(makers, autoreset_mode="NextStep"),
    "same step": lambda makers: gym.vector.SyncVectorEnv(makers, autoreset_mode="SameStep"),
    "disabled": lambda makers: gym.vector.SyncVectorEnv(makers, autoreset_mode="Disabled"),
    "sb3": DummyVecEnv,
}


def lake(**options):
    return gym.make("FrozenLake-v1", max_episode_steps=7, **options)


@pytest.mark.parametrize("vectorize", VECTORS.values(), ids=VECTORS)
def test_a_vector_environment_gives_exactly_so_many_real_steps(vectorize):
    logs = [Log(lake()) for _ in range(3)]
    data = collect(vectorize([lambda log=log: log for log in logs]), 200)
    real = [(*step[:4], step[5]) for log in logs for step in log.steps]
    assert len(data) == 200
    assert len(real) <= 202
    assert data.lengths.max() == 7
    for step in steps_of(data):
        real.remove(step)


@pytest.mark.parametrize("vectorize", [lambda makers: makers[0](), *VECTORS.values()], ids=["single", *VECTORS])
def test_any_policy_is_followed_and_the_seed_decides_the_rest(vectorize):
    plan = gt.value_iteration(gt.wrappers.MDPExport(lake()).export())
    model = PPO("MlpPolicy", lake(), seed=0)
    for policy in (plan, model, lambda observation: int(plan.predict(observation).actions)):
        data = collect(vectorize([lake] * 2), 60, policy)
        teacher = model if policy is model else plan
        assert data.actions.tolist() == teacher.predict(data.observations[data.rows], deterministic=True)[0].tolist()
    first, again, other = (steps_of(collect(vectorize([lake] * 2), 60, plan, seed, epsilon=0.5)) for seed in (1, 1, 2))
    assert first == again != other
    assert any(plan.predict(observation).actions != action for observation, action, *_ in first)


def test_random_actions_are_held_and_leave_the_spaces_generator_alone():
    env = gym.make("Pendulum-v1")
    env.action_space.seed(0)
    before = env.action_space.np_random.bit_generator.state
    changes = [np.diff(collect(env, 2000, hold=hold).actions[:, 0]).astype(bool).mean() for hold in (1, 4)]
    assert changes == [1, pytest.approx(0.25, abs=0.04)]
    assert env.action_space.np_random.bit_generator.state == before


def test_unavailable_actions_are_never_taken():
    mdp = random_mdp(3)
    data = collect(gt.MDPEnv(mdp, max_steps=10), 300)
    assert mdp.action_mask[data.observations[data.rows], data.actions].all()
    assert not mdp.action_mask[mdp.live].all()


def test_it_records_what_a_live_recorder_does_beneath_a_bonus_and_an_autoreset():
    live = RecordWorld(grid(), new_world(grid()))
    data = collect(FirstVisitBonus(live, beta=1.0), 400)
    assert set(data.rewards) == {0, 1}
    assert_same_world(new_world(grid()).fit(data), live.world)

    log = Log(lake())
    data = collect(gym.wrappers.Autoreset(log), 100)
    assert_same_outcomes(new_world(log).fit(data), observed(log, log.steps))


def test_an_array_that_the_environment_reuses_is_copied():
    shared = np.zeros(2, dtype=np.int64)

    def overwrite(cell):
        shared[:] = cell
        return shared

    env = grid(observation="coords")
    data = collect(gym.wrappers.TransformObservation(env, overwrite, env.observation_space), 100)
    assert steps_of(data) == steps_of(collect(env, 100))


def test_observations_may_exceed_a_box_but_are_never_changed_by_a_cast():
    def observing(value):
        return gym.wrappers.TransformObservation(
            lake(), lambda _: np.array([value]), gym.spaces.Box(0, 9, (1,), np.uint8)
        )

    assert collect(observing(200), 3).observations.tolist() == [[200]] * len(collect(lake(), 3).observations)
    for value in (300, 0.5):
        with pytest.raises(ValueError, match=f"row 0 of observations is .{value}."):
            collect(observing(value), 3)


def test_data_of_two_goals_becomes_two_tasks(tmp_path):
    envs = [grid(goal=goal, start="random") for goal in [(2, 3), (0, 3)]]
    world = new_world(envs[0])
    first, second = (collect(RecordWorld(env, world), 600) for env in envs)
    (first + second).save(tmp_path / "data.npz")
    assert_same_world(new_world(envs[0]).fit(gt.Trajectories.load(tmp_path / "data.npz")), world)
    assert_same_world(new_world(envs[0]).fit(first).fit(second), world)
    assert success_rate(envs[1], world.plan()) == 1


def level():
    return gym.make("minigrid:MiniGrid-LavaGapS5-v0")


@pytest.mark.parametrize("state_key", [None, gt.MiniGridKey()])
def test_minigrid_keeps_its_level_and_its_hidden_states(state_key, tmp_path):
    live = RecordWorld(level(), new_world(level(), state_key))
    collect(live, 300, seed=3).save(tmp_path / "data.npz")
    data = gt.Trajectories.load(tmp_path / "data.npz")
    assert data.n_episodes > 3
    assert live.world.n_states <= 36
    assert_same_world(new_world(level(), state_key).fit(data), live.world)


def test_minigrid_in_a_vector_keeps_the_states_that_are_recorded():
    key = gt.MiniGridKey()
    envs = gym.vector.SyncVectorEnv([lambda: RecordStateKey(gym.make("minigrid:MiniGrid-Empty-5x5-v0"), key)])
    live = VectorRecordWorld(envs, new_world(level(), key))
    assert_same_outcomes(new_world(level(), key).fit(collect(live, 90)), live.world)
    assert collect(gym.vector.SyncVectorEnv([level] * 2), 20).hidden_states == {}


def test_bad_arguments_are_refused_before_a_step():
    log = Log(lake())
    for arguments, error, message in [
        ((log, 0), ValueError, "steps"),
        ((log, 5, np.zeros((16, 4))), TypeError, "QTable"),
        (("FrozenLake-v1", 5), TypeError, "env must be"),
        ((VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")])), 5), ValueError, "normalised"),
        ((gym.wrappers.TransformObservation(log, list, gym.spaces.Sequence(log.action_space)), 5), ValueError, "shape"),
    ]:
        with pytest.raises(error, match=message):
            collect(*arguments)
    assert not log.steps
