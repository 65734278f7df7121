import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from learned_worlds import cells, grid_data, grid_world, new_world, pictured, puck, puck_world, seen_at
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.sb3_ext import WorldModelCallback
from gym_transfer.wrappers import RecordWorld, VectorRecordWorld


def segments(world):
    return world._experience.all()


def assert_steps_are_the_pucks(world, n_steps):
    """Each recorded step obeys the puck's law of motion, unless it met a wall."""
    assert world.n_steps == sum(segment.n_steps for segment in segments(world)) == n_steps
    assert len(segments(world)) < n_steps / 10
    for segment in segments(world):
        before, after = segment.observations[:-1, 2:], segment.observations[1:, 2:]
        assert np.abs(segment.actions).max() <= 1
        assert (np.isclose(after, 0.8 * before + 0.03 * segment.actions, atol=1e-6) | (after == 0)).all()


def located(**options):
    return puck(observation="position", max_steps=40, **options)


def test_wrappers_that_share_a_world_keep_their_episodes_apart():
    world = new_world(located())
    envs = DummyVecEnv([lambda: RecordWorld(located(), world)] * 2)
    envs.reset()
    for actions in np.random.default_rng(0).uniform(-1, 1, (100, 2, 2)):
        envs.step(actions)
    assert_steps_are_the_pucks(world, 200)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_environment_teaches_it(mode):
    world = new_world(located())
    envs = VectorRecordWorld(gym.vector.SyncVectorEnv([located] * 3, autoreset_mode=mode), world)
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).uniform(-1, 1, (100, 3, 2)):
        envs.step(actions)
    assert_steps_are_the_pucks(world, {"NextStep": 294, "SameStep": 300}[mode])


@pytest.mark.parametrize("algorithm, options", [(PPO, {"n_steps": 64, "n_epochs": 1}), (SAC, {"learning_starts": 120})])
def test_the_callback_teaches_it_the_actions_that_the_environment_got(algorithm, options):
    world = new_world(located())
    algorithm("MlpPolicy", DummyVecEnv([located] * 2), seed=0, **options).learn(128, WorldModelCallback(world))
    assert_steps_are_the_pucks(world, 128)


def test_the_callback_gives_it_pictures_with_their_channels_last():
    world = new_world(pictured())
    PPO("CnnPolicy", pictured(), n_steps=64, n_epochs=1).learn(64, WorldModelCallback(world))
    assert grid_world().plan().covers(segments(world)[0].observations[:-1]).all()


def test_minigrid_teaches_it_its_view_and_not_its_hidden_state():
    env = gym.make("GymTransfer/MiniGrid-Grid-v0", layout=["S..G"])
    world = new_world(env)
    observation, _ = RecordWorld(env, world).reset()
    gt.Explorer(env, world).learn(5)
    np.testing.assert_array_equal(segments(world)[0].observations["image"][0], observation["image"])


@pytest.mark.slow
@pytest.mark.own_fits
def test_live_steps_give_the_world_that_recorded_ones_give_even_under_no_grad():
    world = new_world(pictured())
    gt.Trajectories.collect(RecordWorld(pictured(start="random"), world), len(grid_data()))
    with torch.inference_mode():
        assert world.place == grid_world().place


def test_a_bad_live_step_is_refused_and_leaves_no_trace():
    world = puck_world()
    before = world.to_bytes()
    good = seen_at(puck(), (0, 0))
    step = gt.Transition(0, good, np.zeros(2), 0.0, good, False, False, good, 0.0)
    for change in ({"next_state": good * np.nan}, {"state": good[:3]}, {"action": 1}, {"reward": np.inf}):
        with pytest.raises(ValueError):
            world.listen(step._replace(**change))
    assert world.to_bytes() == before


@pytest.mark.parametrize("is_familiar", [True, False])
def test_one_misplaced_observation_is_no_shortcut(is_familiar):
    world = puck_world()
    start, goal = (seen_at(puck(), cell) for cell in [(0, 0), (2, 1)])
    before = world.plan(goal=goal)
    glitch = goal if is_familiar else goal + np.resize([1, -1], 64).astype(np.float32)
    assert before.covers(glitch) == is_familiar
    for state, next_state in [(start, glitch), (glitch, start)]:
        world.listen(gt.Transition(0, state, np.zeros(2), 0.0, next_state, False, False, next_state, 0.0))
    after = world.plan(goal=goal)
    assert after.route(start) == before.route(start)
    np.testing.assert_allclose(after.targets, before.targets, atol=0.01)


@pytest.mark.slow
def test_the_places_change_only_when_the_steps_have_outgrown_them_and_what_was_taken_stays():
    world = grid_world()
    place, plan = world.place, world.plan()
    env = RecordWorld(pictured(start="random"), world)
    gt.Trajectories.collect(env, 500, seed=1)
    assert world.place == place
    assert world.planner().steps.n_steps == 4500
    gt.Trajectories.collect(env, 1000, seed=2)
    assert world.place != place == grid_world().place
    assert success_rate(pictured(), plan) == success_rate(pictured(), world.plan()) == 1


@pytest.mark.parametrize(
    "world, make, goal, steps", [(grid_world, pictured, (2, 1), 30), (puck_world, puck, (2, 2), 300)]
)
def test_a_hidden_goal_is_found_quickly_and_then_reached(world, make, goal, steps):
    world = world()
    agent = gt.Explorer(make(goal=goal), world).learn(steps)  # the moved goal begins a new task by itself
    assert isinstance(agent, gt.Explorer)
    assert agent.total_reward > 0
    assert world.task_number == 1
    agent.learn(3 * steps)
    assert success_rate(make(goal=goal), agent) >= 0.9
    assert make().action_space.contains(agent.act(seen_at(make(), (0, 0))))


def test_an_explorer_follows_the_plan_once_the_world_is_explored():
    agent = gt.Explorer(pictured(goal=(0, 3)), grid_world()).learn(2000, until_explored=True)
    assert agent.explored
    assert agent.steps < 2000
    assert agent.learn(episodes=10).episode_lengths[-5:] == [3] * 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(plan is arbitrary|may not have learned)")
def test_from_one_start_it_maps_a_corridor_whose_end_random_steps_do_not_reach():
    rows = ["S" + "." * 9, "#" * 9 + ".", "." * 10, "." + "#" * 9, "." * 9 + "G"]
    env = gym.make("GymTransfer/Grid-v0", layout=rows, observation="onehot", max_steps=60)
    assert not gt.Trajectories.collect(env, 6000).rewards.any()
    world = new_world(env, updates=300)
    assert gt.Explorer(env, world).learn(6000).total_reward > 0
    for goal in cells(env)[3::7]:
        task = gym.make("GymTransfer/Grid-v0", layout=rows, observation="onehot", goal=goal)
        assert success_rate(task, world.plan(goal=seen_at(env, goal))) == 1


@pytest.mark.slow
def test_a_goal_on_new_ground_gets_a_new_fit():
    layout = ["S..G."]
    env = pictured(layout, start=[(0, 0), (0, 1), (0, 2)])
    world = new_world(env).fit(gt.Trajectories.collect(env, 4000))
    before = world.place
    env = RecordWorld(pictured(layout, goal=(0, 4)), world)
    for _ in range(20):
        env.reset()
        for _ in range(4):
            env.step(1)
    assert world.place != before
    assert success_rate(pictured(layout, goal=(0, 4)), world.plan()) == 1


def test_equal_seeds_explore_alike_and_a_stored_explorer_goes_on(tmp_path):
    agent, twin = (gt.Explorer(puck(goal=(2, 2)), puck_world(), seed=3).learn(150) for _ in range(2))
    assert agent.world.to_bytes() == twin.world.to_bytes()
    agent.save(tmp_path / "agent")
    for loaded in (gt.Explorer.load(tmp_path / "agent", puck(goal=(2, 2))), pickle.loads(pickle.dumps(agent))):
        assert loaded.steps == 150
        assert loaded.world.place == agent.world.place
        assert loaded.learn(500).world.n_steps == agent.world.n_steps + 500
        assert loaded.total_reward > 0


def test_what_an_explorer_cannot_do_with_a_learned_world_is_refused():
    with pytest.raises(ValueError, match="takes only gamma and seed, got noisy_tries"):
        gt.Explorer(puck(), puck_world(), noisy_tries=2)
    with pytest.raises(ValueError, match="learned world was made for"):
        gt.Explorer(pictured(), puck_world())
    world = puck_world()
    with pytest.raises(ValueError, match="count each step twice"):
        gt.Explorer(RecordWorld(puck(), world), world)
    with pytest.raises(AttributeError, match="no table"):
        _ = gt.Explorer(puck(), world).q
