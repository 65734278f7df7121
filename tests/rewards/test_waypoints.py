import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from matplotlib.figure import Figure
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common import env_checker
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

import gym_transfer as gt
from gym_transfer.plots import plot_waypoints
from gym_transfer.sb3_ext import BonusCallback, VecWaypoints, get_graph
from gym_transfer.storage import FileFormatError
from gym_transfer.wrappers import VectorWaypoints, Waypoints, freeze

PLANE = spaces.Box(-np.inf, np.inf, (2,), np.float64)


class Bend(gym.Env):
    """A square of side 3 with a wall of thickness 1 that leaves a U. The goal lies straight across it."""

    observation_space = spaces.Dict(achieved_goal=PLANE, desired_goal=PLANE, observation=PLANE)
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, goal=(2.6, 0.4), radius=0.2):
        self.goal, self.radius = np.array(goal), radius

    def seen(self):
        return {"achieved_goal": self.at.copy(), "desired_goal": self.goal.copy(), "observation": self.at / 3}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.steps = self.np_random.uniform(0.3, 0.7, 2), 0
        return self.seen(), {}

    def step(self, action):
        for move in 0.1 * np.diag(np.clip(action, -1, 1)):
            x, y = after = np.clip(self.at + move, 0, 2.99)
            self.at = self.at if 1 <= x < 2 and y < 2 else after
        self.steps += 1
        won = math.dist(self.at, self.goal) < self.radius
        return self.seen(), float(won), won, self.steps >= 200 and not won, {}


def steer(observation):
    offset = observation["waypoint"]
    return offset / (np.abs(offset).max(axis=-1, keepdims=True) + 1e-9)


def episode(env, seed=None):
    observation, steps = env.reset(seed=seed)[0], []
    while not steps or not any(steps[-1][2:4]):
        steps.append(env.step(steer(observation)))
        observation = steps[-1][0]
    return steps


def explored(env=None, **options):
    env = Waypoints(env or Bend(), **options)
    for seed in range(30):
        episode(env, seed)
    return env


def test_following_waypoints_explores_and_then_takes_the_way_round():
    env = explored()
    assert all(episode(env)[-1][2] and env.unwrapped.steps < 75 for _ in range(5))
    assert not any(1 <= x < 2 and y < 2 for x, y in env.graph.positions)
    with pytest.raises(ValueError, match="no graph"):
        episode(Waypoints(Bend(), frozen=True))


def test_a_new_goal_needs_no_learning_and_frozen_waypoints_change_nothing():
    graph = explored().graph
    before = pickle.dumps(graph)
    for goal in [(0.5, 2.5), (2.5, 2.5), (2.9, 0.05)]:
        steps = episode(Waypoints(Bend(goal), graph=graph, frozen=True), seed=0)
        assert [step[1] for step in steps] == [0] * (len(steps) - 1) + [1]
    assert pickle.dumps(graph) == before


def test_a_goal_whose_own_cell_is_never_entered_is_reached():
    env = explored(Bend((2.75, 0.25), radius=0.7))
    assert env.graph.key((2.75, 0.25)) not in env.graph.nodes
    freeze(env)
    assert episode(env)[-1][2]


def test_the_pay_is_progress_towards_the_waypoint_that_was_shown():
    env, rng = Waypoints(Bend(), scale=3), np.random.default_rng(0)
    observation = env.reset(seed=0)[0]
    assert observation.keys() == {"observation", "waypoint"}
    for action in rng.uniform(-1, 1, (150, 2)):
        before, waypoint = env.unwrapped.at, env.unwrapped.at + observation["waypoint"]
        observation, reward, _, _, info = env.step(action)
        progress = math.dist(before, waypoint) - math.dist(env.unwrapped.at, waypoint)
        assert reward == info["waypoint_reward"] == pytest.approx(3 * progress, abs=1e-5)
        assert info["extrinsic_reward"] == 0
        assert observation in env.observation_space


def test_functions_stand_in_for_the_goal_keys():
    flat = gym.wrappers.FlattenObservation(Bend())
    wanted = explored().graph
    for goal in (lambda seen: seen[2:4], (2.6, 0.4)):
        env = explored(flat, position=lambda seen: seen[:2], goal=goal, view=lambda seen: seen[4])
        assert vars(env.graph) == vars(wanted)
        assert env.observation_space["observation"].shape == (1,)
    with freeze(env):
        check_env(env, skip_render_check=True)


@pytest.mark.parametrize("kind", [DummyVecEnv, SubprocVecEnv])
def test_the_vector_form_agrees_with_the_single_one(kind):
    single, venv = Waypoints(Bend()), VecWaypoints(kind([Bend]))
    venv.seed(3)
    ours, theirs, ends = single.reset(seed=3)[0], venv.reset(), 0
    for _ in range(1500):
        np.testing.assert_array_equal(theirs["waypoint"][0], ours["waypoint"])
        theirs, rewards, dones, infos = venv.step(steer(ours)[None])
        ours, reward, terminated, truncated, _ = single.step(steer(ours))
        assert rewards[0] == pytest.approx(reward, abs=1e-6)
        assert dones[0] == (terminated or truncated)
        if dones[0]:
            np.testing.assert_equal(infos[0]["terminal_observation"], ours)
            ours, ends = single.reset()[0], ends + 1
    assert ends > 4
    assert vars(venv.graph) == vars(single.graph)
    assert all(np.abs(np.subtract(*(venv.graph.keys[n] for n in edge))).max() == 1 for edge in venv.graph.edges)
    venv.close()


def test_a_reset_through_step_is_no_edge():
    env = Waypoints(gym.wrappers.Autoreset(Bend()))
    observation, wins = env.reset(seed=0)[0], 0
    for _ in range(5000):
        observation, _, terminated, _, _ = env.step(steer(observation))
        wins += terminated
    assert wins > 5
    assert all(math.dist(*env.graph.positions[list(edge)]) < 1.3 for edge in env.graph.edges)


@pytest.mark.parametrize("make", [PPO, SAC])
def test_models_keep_their_graph_and_log_the_tasks_own_return(make, tmp_path):
    settings = {"n_steps": 128, "n_epochs": 1} if make is PPO else {"train_freq": 64}
    venv, test = VecWaypoints(DummyVecEnv([Bend] * 2)), make_vec_env(Bend)
    evaluation = EvalCallback(VecWaypoints(test, graph=venv.graph), n_eval_episodes=1, eval_freq=200, verbose=0)
    model = make("MultiInputPolicy", VecMonitor(venv), seed=0, **settings).learn(512, [BonusCallback(), evaluation])
    assert [one["r"] for one in model.ep_info_buffer] == [0, 0]
    assert evaluation.last_mean_reward == 0
    assert sum(venv.graph.visits) == 512 + 4  # the steps and the resets of training alone
    model.save(tmp_path / "model")
    loaded = make.load(tmp_path / "model", again := VecWaypoints(DummyVecEnv([Bend] * 2)))
    assert vars(get_graph(loaded)) == vars(venv.graph)
    loaded.learn(0, BonusCallback())
    assert again.graph.n_edges == venv.graph.n_edges
    assert get_graph(loaded) is again.graph
    with pytest.raises(ValueError, match="holds no waypoint graph"):
        get_graph(make("MultiInputPolicy", venv))


def test_graphs_save_merge_and_plot(tmp_path):
    graph = explored().graph
    graph.save(tmp_path / "cells.npz")
    loaded = gt.CellGraph.load(tmp_path / "cells.npz")
    assert vars(loaded) == vars(graph)
    with pytest.raises(FileFormatError, match="cells"):
        gt.TransitionGraph.load(tmp_path / "cells.npz")
    (one := gt.CellGraph([1])).visit(None, (0.1,))
    (two := gt.CellGraph([1])).visit(two.visit(None, (0.4,)), (0.7,))
    one.merge(two)
    assert one.positions == pytest.approx(0.4)
    with pytest.raises(ValueError, match="cannot take in"):
        loaded.merge(one)
    ax = plot_waypoints(Figure().subplots(), graph, (0.5, 0.5), (2.6, 0.4))
    route = ax.lines[1].get_xydata()
    assert len(ax.collections[0].get_segments()) == graph.n_edges
    assert route[:, 1].max() > 2
    assert route[[0, -1]].tolist() == [[0.5, 0.5], [2.6, 0.4]]
    one.visit(None, (5.0,))
    assert len(plot_waypoints(Figure().subplots(), one).lines[0].get_xydata()) == 2
    with pytest.raises(ValueError, match="no route"):
        one.route([0.2], [5.0])


def test_a_cell_wider_than_the_wall_makes_a_false_route():
    graph = explored(cell=(2.3, 0.5)).graph
    assert graph.route((0.5, 0.4), (2.6, 0.4))[:, 1].max() < 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"cell": cell}, "cell must be a positive") for cell in (0, -1, np.nan, np.inf, "1", None, [1] * 3, [1, 0])],
        ({"cell": 1, "graph": gt.CellGraph([0.5, 0.5])}, "learned with cell"),
        ({"graph": gt.TransitionGraph()}, "CellGraph"),
        ({"position": "achieved_goal"}, "function"),
        ({"goal": (1, 2, 3)}, "vector of 2"),
        ({"lookahead": 0}, "lookahead"),
    ],
)
def test_bad_arguments_are_named(options, message):
    for wrapper, env in [(Waypoints, Bend()), (VecWaypoints, DummyVecEnv([Bend]))]:
        with pytest.raises((ValueError, TypeError), match=message):
            wrapper(env, **options)


def test_bad_set_ups_are_named():
    with pytest.raises(ValueError, match=r"no vector 'achieved_goal'.*position="):
        Waypoints(gym.make("MountainCar-v0"))
    with pytest.raises(ValueError, match=r"no vector 'desired_goal'.*goal="):
        Waypoints(gym.wrappers.FilterObservation(Bend(), ["achieved_goal"]))
    with pytest.raises(TypeError, match="VecWaypoints"):
        Waypoints(DummyVecEnv([Bend]))
    with pytest.raises(ValueError, match="VecNormalize"):
        VecWaypoints(VecNormalize(DummyVecEnv([Bend])))
    with pytest.raises(ValueError, match="use VecWaypoints"):
        PPO("MultiInputPolicy", DummyVecEnv([lambda: Waypoints(Bend())] * 2)).learn(1, BonusCallback())
    with pytest.raises(ValueError, match="HerReplayBuffer"):
        SAC(
            "MultiInputPolicy", VecWaypoints(DummyVecEnv([Bend])), replay_buffer_class=HerReplayBuffer, buffer_size=9
        ).learn(1, BonusCallback())
    (env := Waypoints(Bend())).reset()
    with pytest.raises(ValueError, match="position holds NaN"):
        env.step([np.nan, 0])
    assert np.isfinite(env.graph.positions).all()


@pytest.mark.parametrize(("cell", "advice"), [(100, "smaller"), (0.01, "larger")])
def test_cells_that_cannot_work_say_so(cell, advice):
    env = Waypoints(Bend(), cell)
    env.reset(seed=0)
    with pytest.warns(UserWarning, match=f"choose a {advice} one"):
        for action in np.random.default_rng(0).uniform(-1, 1, (5000, 2)):
            if any(env.step(action)[2:4]):
                env.reset()


def test_the_real_point_maze():
    def maze(**options):
        return Waypoints(gym.make("gymnasium_robotics:PointMaze_UMaze-v3", continuing_task=False), **options)

    def wins(env, seed):
        observation, over = env.reset(seed=seed)[0], (False, False)
        while not any(over):
            observation, _, *over, _ = env.step(
                np.float32(5 * observation["waypoint"] - observation["observation"][2:])
            )
        return over[0]

    env = maze()
    for seed in range(15):
        wins(env, seed)
    test = maze(graph=env.graph, frozen=True)
    assert env.graph.n_states <= 28
    assert all(wins(test, seed) for seed in range(100, 110))


def test_an_edge_through_a_wall_is_dropped_and_no_true_one():
    env = explored()
    true_edges = set(env.graph.edges)
    env.graph.link(*(env.graph.locate(point) for point in [(0.9, 0.4), (2.1, 0.4)]))
    with freeze(env):
        assert not any(episode(env, seed)[-1][2] for seed in range(3))
    wins = [episode(env, seed)[-1][2] for seed in range(10)]
    assert all(wins[2:])
    assert true_edges <= set(env.graph.edges)


def test_a_policy_that_stalls_everywhere_loses_no_edge():
    env = explored()
    env = Waypoints(Bend(), graph=env.graph)
    for seed in range(3):
        env.reset(seed=seed)
        for _ in range(199):
            env.step(np.zeros(2))
    assert env.graph.withdrawals == 0


def test_a_frame_stack_beneath_is_refused_unless_the_position_is_read_from_it():
    with pytest.raises(ValueError, match="VecFrameStack stacks achieved_goal"):
        VecWaypoints(VecMonitor(VecFrameStack(DummyVecEnv([Bend]), 2)))
    with pytest.raises(ValueError, match="FrameStackObservation stacks achieved_goal"):
        Waypoints(gym.wrappers.FrameStackObservation(Bend(), 2))
    latest = {"position": lambda seen: seen["achieved_goal"][-2:], "goal": lambda seen: seen["desired_goal"][-2:]}
    assert VecWaypoints(VecFrameStack(DummyVecEnv([Bend]), 2), **latest).reset()["waypoint"].shape == (1, 2)


def test_sb3s_checker_passes_on_a_point_maze():
    maze = gym.make("gymnasium_robotics:PointMaze_UMaze-v3").unwrapped
    env = Waypoints(maze)
    env_checker.check_env(env)
    env.unwrapped.note = 1
    assert isinstance(env.unwrapped, type(maze))
    assert maze.note == 1
    assert env.unwrapped.maze is maze.maze
    assert env.get_wrapper_attr("compute_reward") == maze.compute_reward


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_vector_environment_gets_the_waypoints_and_rewards_of_a_single_one(mode):
    single = Waypoints(Bend())
    vector = VectorWaypoints(gym.vector.SyncVectorEnv([Bend], autoreset_mode=mode))
    expected, _ = single.reset(seed=3)
    shown, _ = vector.reset(seed=3)
    for _ in range(450):
        assert shown in vector.observation_space
        np.testing.assert_array_equal(shown["waypoint"][0], expected["waypoint"])
        action = np.sign(expected["waypoint"]).astype(np.float32)
        expected, reward, terminated, truncated, _ = single.step(action)
        shown, rewards, _, _, infos = vector.step(action[None])
        assert rewards[0] == reward
        if not (terminated or truncated):
            continue
        if mode == gym.vector.AutoresetMode.SAME_STEP:
            np.testing.assert_array_equal(infos["final_obs"][0]["waypoint"], expected["waypoint"])
        elif mode == gym.vector.AutoresetMode.NEXT_STEP:
            shown, *_ = vector.step(action[None])
        else:
            shown, _ = vector.reset(options={"reset_mask": np.array([True])})
        expected, _ = single.reset()
    assert vector.graph.edges == single.graph.edges
