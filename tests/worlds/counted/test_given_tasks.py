"""Planning for tasks that were never run."""

import pickle
import warnings
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from helpers import CLIFF, TAXI, grid
from hypothesis import assume, given
from hypothesis import strategies as st
from recordings import Log, new_world
from stable_baselines3 import PPO

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.mdp.backups import policy_values
from gym_transfer.sb3_ext import warm_start
from gym_transfer.wrappers import MDPExport

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
HOLES = ["S...", ".H#.", "....", "#..G"]


def fitted(env, steps=3000, state_key=None):
    return new_world(env, state_key).fit(gt.Trajectories.collect(env, steps, hold=1))


def line(*steps, n=6):
    world = gt.WorldModel(gym.spaces.Discrete(n), gym.spaces.Discrete(2))
    world.begin(0, steps[0][0])
    for step in steps:
        world.observe(*step)
    return world


@pytest.mark.parametrize("observation", ["index", "coords", "onehot"])
def test_any_goal_gets_the_true_tasks_values_without_a_step(observation):
    options = {"observation": observation, "start": "random", "reward": "constant"}
    log = Log(grid(HOLES, **options))
    world = fitted(log)
    world.fit(gt.Trajectories.collect(grid(HOLES, goal=(0, 0), **options), 3000))  # this leaves the first goal too
    before = world.to_bytes()
    layout = log.unwrapped.layout
    floor = np.flatnonzero(~layout.holes)
    for goal in floor:
        task = grid(HOLES, goal=layout.cell(goal), **options)
        truth = gt.value_iteration(MDPExport(task).export(), 0.9)
        plan = world.plan(0.9, goal=task.unwrapped.observe(int(goal)))
        cells = np.array([task.unwrapped.observe(int(state)) for state in floor])
        np.testing.assert_allclose(plan[plan.locate(cells)].max(axis=1), truth[truth.locate(cells)].max(axis=1))
        assert plan.covers(cells).all()
        assert success_rate(task, plan) == 1
    assert len(log.steps) == 3000
    assert world.to_bytes() == before


STEPS = st.tuples(st.integers(0, 5), st.integers(0, 1), st.sampled_from([0, 1, -1]), st.integers(0, 5), st.booleans())


@given(st.lists(STEPS, min_size=1, max_size=14), st.sets(st.integers(0, 5), min_size=1, max_size=2), st.booleans())
def test_a_plan_for_goals_is_value_iteration_on_their_mdp(steps, goals, is_deterministic):
    if is_deterministic:
        steps = list({step[:2]: step for step in steps}.values())
    entered = {step[3] for step in steps}
    goals = goals & entered
    assume(goals and {step[0] for step in steps} - goals)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        world = line(*steps)
        world.counts.starts.clear()  # a goal that no start reaches would be refused
        mdp = world.to_mdp(goals=goals)
        plan = world.plan(0.9, goals=goals)
    np.testing.assert_allclose(plan, gt.value_iteration(mdp, 0.9)[:6], atol=1e-9)
    assert plan.covered.tolist() == [plan[state].max() > 0 or state in goals & entered for state in range(6)]


def test_a_recorded_win_neither_pays_nor_ends_but_a_hole_stays():
    steps = [(0, 0, 5.0, 1, True), (1, 0, 0.0, 3, False), (0, 1, 0.0, 2, True), (2, 0, 0.0, 3, False)]
    world = line(*steps, (4, 0, 0.0, 5, False))
    plan = world.plan(0.5, goal=3)
    assert plan[0].tolist() == [0.5, 0]
    assert plan.covers([0, 1, 3, 4, 5]).tolist() == [True, True, True, False, False]
    assert world.plan(0.5)[0].tolist() == [5, 0]


def test_reversible_leads_through_the_recorded_goal_and_never_out_of_a_hole():
    rows = ["S.G..", ".#H#.", ".....", "....."]
    world = fitted(grid(rows, start="random"))
    target = grid(rows, start="random", goal=(0, 4), reward="constant")
    truth = gt.value_iteration(MDPExport(target).export(), 0.5)
    assert world.plan(0.5, goal=4)[0].max() == 0.5**7
    assert not world.plan(goal=4).covers(2)
    plan = world.plan(0.5, goal=4, reversible=True)
    np.testing.assert_allclose(plan.max(axis=1), truth.max(axis=1))
    np.testing.assert_allclose(plan, gt.value_iteration(world.to_mdp(goal=4, reversible=True), 0.5))
    assert world.plan(0.5, goal=4)[0].max() == 0.5**7

    with pytest.raises(ValueError, match="none has undone action number 0"):
        line((0, 0, 0.0, 1, False), (1, 0, 1.0, 2, True)).plan(goal=1, reversible=True)


def test_slip_is_weighed_against_the_holes():
    env = gym.make("FrozenLake-v1")
    world = fitted(env, 60_000)
    # No recorded step leaves the old goal, so to the plan it is one more hole.
    target = gym.make("FrozenLake-v1", desc=["SFFF", "FHFH", "FFFH", "HGFH"])
    truth = MDPExport(target).export()
    policy = np.eye(4)[world.plan(goal=13).argmax(axis=1)]
    assert policy_values(truth, policy, 0.99)[0] > 0.98 * gt.value_iteration(truth, 0.99)[0].max()


def test_a_task_of_costs_and_a_third_party_grid():
    world = gt.Explorer(gym.make(CLIFF, max_episode_steps=200)).learn(5000, until_explored=True).world
    assert world.plan(0.5, goal=11)[36].max() == 0.5**13
    costs = world.plan(0.99, reward=lambda cell: -1, terminal=lambda cell: cell == 11)
    assert costs[36].max() == pytest.approx(-(1 - 0.99**14) / 0.01)


def test_several_goals_in_taxi_end_at_the_nearest():
    env = gym.make(TAXI)
    world = gt.Explorer(env).learn(60_000, until_explored=True).world
    in_corner = [state for state in world.graph.keys if tuple(env.unwrapped.decode(state))[:2] == (4, 4)]
    plan = world.plan(0.5, goals=in_corner)
    assert plan[env.unwrapped.encode(0, 0, 1, 2)].max() == 0.5**7


def test_a_reward_function_is_shown_observations_and_terminal_alone_decides_the_endings():
    env = grid(HOLES, observation="coords", start="random")
    world = fitted(env)
    shown = []

    def toll(cell):
        shown.append(cell)
        return -10 if cell.tolist() == [1, 0] else -1

    def is_home(cell):
        return (cell == (2, 0)).all()

    plan = world.plan(0.99, reward=toll, terminal=is_home)
    assert all(env.observation_space.contains(cell) for cell in shown)
    assert len(shown) == world.n_states
    assert plan[plan.locate(np.array([0, 0]))].max() == pytest.approx(-(1 - 0.99**8) / 0.01)  # round the wall
    to_the_hole = world.plan(0.99, reward=lambda cell: -1)
    assert to_the_hole[to_the_hole.locate(np.array([0, 1]))].max() == -1


def test_a_state_key_shows_an_example_of_each_state():
    env = gym.make("MountainCar-v0")
    world = fitted(env, 4000, gt.BinningKey(env.observation_space, 12))
    plan = world.plan(reward=lambda observation: abs(observation[1]))
    assert plan.covers(env.reset(seed=0)[0])
    assert not plan.covers(np.float32([0.59, 0.069]))


def test_a_goal_without_a_route_is_named():
    world = line((0, 0, 0.0, 1, False), (2, 0, 0.0, 3, False))
    with pytest.raises(ValueError, match="the goal 5 was never seen"):
        world.plan(goal=5)
    with pytest.raises(ValueError, match="the goal 2 has no known route"):
        world.to_mdp(goal=2)
    with pytest.raises(ValueError, match="the goal 5 was never seen"):
        world.plan(goals=[1, 5])
    with pytest.raises(ValueError, match="no known route leads to the goal from any state in which an episode began"):
        world.plan(goal=3)


def test_values_that_vanish_and_functions_that_say_nothing_are_named():
    world = line(*[(state, 0, 0.0, state + 1, False) for state in range(1200)], n=1201)
    with pytest.raises(ValueError, match="use a gamma closer to 1"):
        world.plan(0.5, goal=1200)
    with pytest.raises(ValueError, match="reward is 0 in every state"):
        world.plan(reward=lambda state: state == -1)
    with pytest.warns(UserWarning, match="terminal is false in every state"):
        world.plan(reward=lambda state: 1, terminal=lambda state: False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goal": 1, "goals": [1]}, "only one of"),
        ({"goal": 1, "reward": float}, "only one of"),
        ({"terminal": bool}, "terminal goes with reward"),
        ({"reward": 1.0}, "reward must be a function"),
        ({"goals": []}, "goals is empty"),
        ({"goals": 1}, "for one, pass goal"),
        ({"goal": [0, 1]}, "pass several as goals"),
        ({"goal": 99}, "expected observations of Discrete"),
        ({"goal": "1"}, "expected observations of Discrete"),
        ({"reward": lambda state: None}, "reward must return a finite number, got None for 1"),
        ({"reward": lambda state: np.nan}, "reward must return a finite number"),
        ({"reward": float, "terminal": lambda state: np.ones(2)}, "terminal must return True or False"),
    ],
)
def test_bad_tasks_are_refused(arguments, message):
    world = line((0, 0, 0.0, 1, False))
    for method in (world.plan, world.to_mdp):
        with pytest.raises((ValueError, TypeError), match=message):
            method(**arguments)


def test_a_plan_follows_every_change_of_the_world():
    world = line((0, 0, 0.0, 1, False), (1, 0, 0.0, 2, False))
    assert world.plan(0.5, goal=2)[0].max() == 0.5
    world.observe(0, 1, 0.0, 2, False)
    assert world.plan(0.5, goal=2)[0].max() == 1
    world.new_task()
    world.observe(0, 1, 0.0, 0, False)
    world.observe(1, 0, 0.0, 2, False)
    assert world.plan(0.5, goal=2)[0].max() == 0.5
    world.merge(line((4, 0, 0.0, 2, False)))
    assert world.plan(0.5, goal=2).covers(4)


def test_a_plan_keeps_its_cover_and_serves_ss2_a_library_and_sb3(tmp_path):
    env = grid(HOLES, start="random")
    world = fitted(env)
    plan = world.plan(goal=3)
    plan.save(tmp_path / "plan.npz")
    for copy in (gt.QTable.load(tmp_path / "plan.npz"), deepcopy(plan), pickle.loads(pickle.dumps(plan)), plan.copy()):
        assert copy.covered.tolist() == plan.covered.tolist()
        assert not copy.covered.all()

    source = world.to_mdp(goal=3)
    target = world.to_mdp(goal=0)
    assert "never run" in source.notes[0]
    assert source.terminal[3]
    assert not source.initial[3]
    assert gt.ss2_distance(source, source).hausdorff() < gt.ss2_distance(source, target).hausdorff()
    library = gt.TaskLibrary()
    library.add("corner", source, plan)
    assert library.rank(source)[0].score == pytest.approx(1)
    assert warm_start(PPO("MlpPolicy", env, seed=0), plan).agreement == 1


def test_a_minigrid_goal_is_named_by_its_position():
    env = gym.make("minigrid:MiniGrid-Empty-6x6-v0")
    key = gt.MiniGridKey()
    world = fitted(env, 8000, key)
    observation, _ = env.reset(seed=0)
    policy = gt.BoundPolicy(world.plan(goals=key.at(env, (1, 4))), env)
    for _ in range(4):
        observation, *_ = env.step(int(policy.predict(observation).actions))
    assert tuple(env.unwrapped.agent_pos) == (1, 4)
    with pytest.raises(ValueError, match=r"MiniGridKey\(\).at"):
        world.plan(goal=observation)
    with pytest.raises(ValueError, match="name the states with goals="):
        world.plan(reward=lambda observation: 1)


@pytest.mark.parametrize("slip", [0, 0.1])
def test_a_goal_behind_the_recorded_one_is_reached_by_default(slip):
    world = fitted(grid(["S.....G.."], start="random", slip=slip))
    behind = grid(["S.......G"], slip=slip)
    assert success_rate(behind, world.plan(goal=8)) > 0.99
    assert success_rate(behind, world.plan(reward=lambda cell: cell == 8, terminal=lambda cell: cell == 8)) > 0.99
    assert not world.plan(goal=8, reversible=False).covers(0)
