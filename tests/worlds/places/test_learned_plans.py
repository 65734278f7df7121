import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from learned_worlds import (
    cells,
    grid_data,
    grid_world,
    new_world,
    pictured,
    puck,
    puck_data,
    puck_world,
    run_episode,
    seen_at,
)
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer.experiments import success_rate

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def is_at(env, cell):
    """A function that reads from a picture whether the agent is in a cell."""
    size = env.observation_space.shape[0] // env.unwrapped.layout.walls.shape[0]
    rows, columns = (slice(size * index, size * index + size) for index in cell)
    return lambda picture: picture[rows, columns, 0].mean() > 200 > 2 * picture[rows, columns, 1].mean()


def test_each_pictured_goal_is_reached_by_the_shortest_route_that_avoids_the_old_goal():
    world = grid_world()
    without_old_goal = pictured(["S...", ".##.", "..G#"]).unwrapped.layout
    env = pictured()
    for goal in cells(env)[:-1]:
        plan = world.plan(goal=seen_at(env, goal))
        distances = without_old_goal.distances([without_old_goal.state(goal)])
        for start in set(cells(env)[:-1]) - {goal}:
            steps, reward = run_episode(env, plan, start=start, goal=goal)
            assert reward > 0
            assert steps == distances[without_old_goal.state(start)]


def test_the_puck_goes_round_a_wall_to_a_goal_that_lies_right_behind_it():
    world = puck_world()
    for start, goal in [((0, 0), (2, 1)), ((2, 1), (0, 0))]:
        env = puck(start=start, goal=goal)
        plan = world.plan(goal=seen_at(env, goal))
        assert success_rate(env, plan) >= 0.9
        assert run_episode(env, plan)[0] < 90  # the top speed would take 47 steps through the middle of each cell


@pytest.mark.parametrize("world, env", [(grid_world, pictured), (puck_world, puck)])
def test_the_recorded_task_is_planned_until_a_new_one_begins(world, env):
    world = world()
    assert success_rate(env(), world.plan()) >= 0.9
    world.new_task()
    with pytest.raises(ValueError, match="nothing to plan for"):
        world.plan()


def test_the_nearest_of_several_goals_is_taken():
    env = pictured()
    plan = grid_world().plan(goals=[seen_at(env, cell) for cell in [(0, 3), (2, 1)]])
    assert run_episode(env, plan, start=(0, 1), goal=[(0, 3), (2, 1)])[0] == 2
    assert run_episode(env, plan, start=(1, 0), goal=[(0, 3), (2, 1)])[0] == 2


def test_functions_name_a_task():
    env = pictured(goal=(0, 3), start=(2, 1))
    at_goal = is_at(env, (0, 3))
    world = grid_world()
    assert run_episode(env, world.plan(reward=at_goal, terminal=at_goal))[0] == 6
    assert run_episode(env, world.plan(reward=lambda _: -1.0, terminal=at_goal))[0] == 6
    with pytest.raises(ValueError, match="reward must return a finite number"):
        world.plan(reward=lambda _: np.nan)
    with pytest.raises(ValueError, match="reward is 0"):
        world.plan(reward=lambda _: 0)


def test_a_function_that_writes_into_its_observation_changes_nothing():
    world = grid_world()
    before = world.to_bytes()
    world.plan(reward=lambda picture: picture.fill(0) or 1.0)
    world.plan(goal=seen_at(pictured(), (0, 3)))
    assert world.to_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("make, steps", [(pictured, 6000), (puck, 25_000)])
def test_a_hole_is_avoided_on_the_way_to_another_goal(make, steps):
    layout = ["S.H.G", ".....", "....."]
    env = make(layout, start="random")
    world = new_world(env, updates=800).fit(gt.Trajectories.collect(env, steps))
    plan = world.plan(goal=seen_at(env, (0, 3)))
    assert success_rate(make(layout, goal=(0, 3)), plan) >= 0.9


def test_a_goal_like_nothing_seen_is_named():
    world = grid_world()
    elsewhere = seen_at(pictured(["S...", "....", "...G"]), (1, 1))
    with pytest.warns(UserWarning, match="like nothing that this world has seen, so the plan leads only"):
        world.plan(goal=elsewhere)
    with pytest.raises(ValueError, match="like nothing that this world has seen"):
        world.plan(goal=255 - elsewhere)
    known = seen_at(pictured(), (0, 3))
    with pytest.raises(ValueError, match="goal number 1"):
        world.plan(goals=[known, elsewhere])
    assert world.plan(goal=known).covers(np.stack([known, elsewhere])).tolist() == [True, False]
    with pytest.raises(ValueError, match="like nothing"):
        puck_world().plan(goal=np.full(64, 9, np.float32))


@pytest.mark.slow
def test_a_goal_without_a_route_is_named():
    env = pictured(["S.#..", "..#.G"], start=[(0, 0), (0, 3)], goal=[(1, 1), (1, 4)])
    with pytest.warns(UserWarning, match="The places do not connect"):
        world = new_world(env).fit(gt.Trajectories.collect(env, 4000))
    with pytest.warns(UserWarning) as caught:
        plan = world.plan(goal=seen_at(env, (0, 1)))
    assert any("no route to the goal is known from" in str(warning.message) for warning in caught)
    assert {warning.filename for warning in caught} == {__file__}
    assert plan.covers(seen_at(env, (0, 0)))
    assert not plan.covers(seen_at(env, (0, 3)))


@pytest.mark.slow
def test_data_without_rewards_gives_given_goals_and_no_recorded_task():
    data = replace(grid_data(), rewards=None, terminated=np.zeros(len(grid_data()), dtype=bool))
    world = new_world(pictured()).fit(data)
    assert success_rate(pictured(goal=(0, 3)), world.plan(goal=seen_at(pictured(), (0, 3)))) == 1
    with pytest.raises(ValueError, match="data without rewards"):
        world.plan()


@pytest.mark.parametrize("world, make", [(grid_world, pictured), (puck_world, puck)])
def test_a_batch_gets_the_actions_of_its_observations_and_sb3_evaluates_a_plan(world, make):
    plan = world().plan()
    env = make()
    batch = np.stack([seen_at(env, cell) for cell in cells(env)])
    actions = plan.predict(batch).actions
    np.testing.assert_allclose(actions, [plan.predict(one).actions for one in batch], atol=1e-3)
    assert all(env.action_space.contains(action) for action in actions)
    returns, _ = evaluate_policy(plan, DummyVecEnv([lambda: Monitor(make())] * 3), 6, return_episode_rewards=True)
    assert min(returns) > 0


def test_a_plan_is_refused_in_other_spaces_and_for_bad_observations():
    plan = puck_world().plan()
    with pytest.raises(ValueError, match="made for observations of"):
        success_rate(pictured(), plan)
    good = seen_at(puck(), (0, 0))
    for bad, cause in [(good[:5], "got shape"), (good * np.nan, "NaN"), (puck().reset(), "reset")]:
        for use in (plan.predict, plan.covers, plan.place, lambda goal: puck_world().plan(goal=goal)):
            with pytest.raises(ValueError, match=cause):
                use(bad)
    with pytest.raises(ValueError, match="state must be what predict returned"):
        plan.predict(np.stack([good, good]), plan.predict(good).state)


def test_a_stalled_plan_tries_other_actions_and_forgets_that_at_a_new_episode():
    world = puck_world()
    plan = world.plan()
    stuck = seen_at(puck(), (0, 1))
    state = None
    actions = []
    for _ in range(4 * world.choices.look_ahead):
        action, state = plan.predict(stuck, state)
        actions.append(tuple(action))
    assert len(set(actions[: world.choices.look_ahead])) == 1
    assert len(set(actions)) >= 3
    assert plan.predict(stuck, state, episode_start=np.array([True])).state[0].headway.n_stalls == 0


def test_a_plan_rests_at_its_goal():
    world = puck_world()
    goal = seen_at(puck(), (0, 2))
    plan = world.plan(goal=goal)
    state = None
    for _ in range(3 * world.choices.look_ahead):
        _, state = plan.predict(goal, state)
    assert state[0].headway.n_stalls == 0


def test_a_stalled_plan_beyond_its_data_does_not_take_the_habit_off():
    place_map = puck_world().planner().place_map
    observations = np.array([seen_at(puck(), (0, 1)), 3 * seen_at(puck(), (0, 1))])
    percept = place_map.perceive(place_map.features(observations))
    targets = np.repeat(place_map.points(seen_at(puck(), (0, 2))[None]), 2, axis=0)
    usual = place_map.head_for(percept, targets)
    stalled = place_map.head_for(percept, targets, np.ones(2, dtype=bool))
    informed = place_map.networks.action_scores(percept.inputs, targets).informed[1]
    assert np.array_equal(usual[0], stalled[0])
    assert not np.allclose(usual[1], stalled[1])
    np.testing.assert_allclose(stalled[1] / np.abs(stalled[1]).max(), informed / np.abs(informed).max(), rtol=1e-4)


def test_a_plan_keeps_its_target_for_a_while_in_a_worse_place_only_among_hazards():
    plan = puck_world().plan(goal=seen_at(puck(), (0, 2)))
    centers = plan.place_map.centers
    worse, better = plan.route(seen_at(puck(), (0, 0)))[:2]
    assert not np.array_equal(plan.targets[worse], plan.targets[better])
    state = plan.first_state().moved_to(better, centers[better]).moved_to(worse, centers[worse])
    np.testing.assert_array_equal(state.target, plan.targets[worse])

    problem = plan.course.problem
    endings = problem.task.endings.copy()
    endings[worse] = 0.03
    risky = gt.Plan(replace(problem, task=problem.task._replace(endings=endings)), plan.course.solution)
    state = risky.first_state().moved_to(better, centers[better]).moved_to(worse, centers[worse])
    np.testing.assert_array_equal(state.target, plan.targets[better])
    for _ in range(plan.place_map.choices.look_ahead // 2):
        state = state.moved_to(worse, centers[worse])
    np.testing.assert_array_equal(state.target, plan.targets[worse])


def test_the_places_around_the_best_spot_of_a_graded_reward_all_head_for_it():
    world = puck_world()
    place_map = world.planner().place_map
    misses = []
    offsets = []
    for spot in puck_data().observations[100:3100:500]:
        plan = world.plan(reward=lambda seen, spot=spot: -np.linalg.norm(seen - spot))
        task = plan.course.problem.task
        assert len(task.summit_places) > 1
        assert (plan.targets[task.summit_places] == task.summit).all()
        assert np.array_equal(gt.Plan.load(plan.to_bytes()).course.problem.solve().targets, plan.targets)
        (point,) = place_map.points(spot[None])
        misses.append(np.linalg.norm(task.summit - point))
        offsets.append(np.linalg.norm(place_map.centers[task.rewards.argmax()] - point))
    assert np.mean(misses) < np.mean(offsets)


@pytest.mark.slow
def test_actions_keep_the_bounds_and_the_start_of_their_space():
    env = gym.wrappers.RescaleAction(puck(start="random"), np.float32([0, 10]), np.float32([1, 30]))
    world = new_world(env, updates=600).fit(gt.Trajectories.collect(env, 12_000))
    assert success_rate(env, world.plan()) >= 0.9
    env = gym.wrappers.TransformAction(
        pictured(start="random"), lambda action: action - 5, gym.spaces.Discrete(4, start=5)
    )
    assert success_rate(env, new_world(env).fit(gt.Trajectories.collect(env, 4000)).plan()) == 1


def test_the_mdp_of_the_places_gives_a_table_that_acts_on_pictures():
    world = grid_world()
    env = pictured(goal=(0, 3))
    assert success_rate(env, gt.value_iteration(world.to_mdp(goal=seen_at(env, (0, 3))))) == 1
    assert success_rate(pictured(), gt.value_iteration(world.to_mdp())) == 1
    with pytest.raises(ValueError, match="Discrete"):
        puck_world().to_mdp()


@pytest.mark.slow
def test_ss2_moves_a_table_between_two_worlds_that_were_learned_from_pictures():
    env = pictured(["S....", ".###.", "....G"], start="random")
    target = new_world(env).fit(gt.Trajectories.collect(env, 5000)).to_mdp()
    source = grid_world().to_mdp()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        moved = gt.transfer_q(gt.value_iteration(source), gt.ss2_distance(source, target))
    assert success_rate(env, moved) >= 0.8


@pytest.mark.slow
def test_a_plan_warns_if_it_must_hold_a_balance_that_the_data_has_never_held():
    def balances(observation):
        angle = np.arctan2(observation[1], observation[0])
        return np.clip([-10 * angle - 2 * observation[2]], -2, 2)

    env = gym.make("Pendulum-v1")
    world = new_world(env, updates=400, n_places=200).fit(gt.Trajectories.collect(env, 8000))
    with pytest.warns(UserWarning, match="holding one spot against momentum"):
        world.plan()

    class Upright(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed, options={"x_init": 0.05, "y_init": 0.05})

    world.fit(gt.Trajectories.collect(Upright(env), 400, balances))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "this task pays for holding")
        world.plan()
        puck_world().plan(reward=lambda seen: seen[0])  # a puck can rest anywhere
