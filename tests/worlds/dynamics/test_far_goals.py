"""A body's own frame, and routes to goals that lie behind a wall."""

import pickle
from copy import deepcopy
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.spatial.transform import Rotation

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.worlds.dynamics.vectors import States

HAIRPIN = ("....", "###.", "....")
OTHER_HAIRPIN = ("......", ".#####", "......")
FRAME = gt.BodyFrame(position=[0, 1], heading=2)
GOAL = np.array([2.0, 0.0])


class Cart(gym.Env):
    """A cart that drives and turns between walls. It observes its row, its column and its heading."""

    observation_space = spaces.Box(-10, 10, (3,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, layout=HAIRPIN, start=None, goal=None):
        self.cells = np.argwhere(np.array([list(row) for row in layout]) == ".").tolist()
        self.start, self.goal = start, goal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cell = self.np_random.choice(self.cells) if self.start is None else self.start
        self.state = np.append(cell + self.np_random.uniform(-0.3, 0.3, 2), self.np_random.uniform(-3, 3))
        self.n_steps = 0
        return self.state.astype(np.float32), {}

    def step(self, action):
        drive, turn = np.clip(action, -1, 1)
        heading = self.state[2]
        for move in np.diag(0.1 * drive * np.array([np.cos(heading), np.sin(heading)])):
            if np.round(self.state[:2] + move).tolist() in self.cells:
                self.state[:2] += move
        self.state[2] = (heading + 0.4 * turn + np.pi) % (2 * np.pi) - np.pi
        self.n_steps += 1
        has_won = self.goal is not None and bool(np.linalg.norm(self.state[:2] - self.goal) < 0.25)
        return self.state.astype(np.float32), float(has_won), has_won, self.n_steps == 200, {}


@cache
def _mapped():
    world = gt.DynamicsWorld(Cart.observation_space, Cart.action_space, frame=FRAME, effort=0.25)
    return gt.Explorer(Cart(start=(0, 0)), world).learn(3500).world


def mapped():
    return deepcopy(_mapped())


@pytest.mark.parametrize("facing", ["angle", "cosine and sine", "quaternion"])
def test_a_body_looks_the_same_from_its_own_frame_wherever_it_stands(facing):
    rng = np.random.default_rng(0)
    tilts = Rotation.random(20, rng)
    angles, speeds, joints = rng.uniform(-3, 3, (20, 1)), rng.normal(size=(20, 2)), rng.normal(size=(20, 1))

    def states(turn, position):
        turned = Rotation.from_euler("z", turn)
        orientation = {
            "angle": angles + turn,
            "cosine and sine": np.hstack([np.cos(angles + turn), np.sin(angles + turn)]),
            "quaternion": np.sign(turn) * np.roll((turned * tilts).as_quat(), 1, axis=1),
        }[facing]
        return np.hstack([np.tile(position, (20, 1)), speeds @ turned.as_matrix()[:2, :2].T, joints, orientation])

    here, there = states(0.3, [0, 0]), states(-2.5, [7, -3])
    name = "quaternion" if facing == "quaternion" else "heading"
    body = gt.BodyFrame([0, 1], vectors=[[2, 3]], **{name: range(5, here.shape[1])})
    frame = body.in_layout(States(spaces.Box(-9, 9, here.shape[1:])))
    own = frame.own(here, frame.headings(here))
    np.testing.assert_allclose(frame.own(there, frame.headings(there)), own, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(own[:, 2:4], axis=1), np.linalg.norm(speeds, axis=1), atol=1e-5)
    twin = frame._replace(rates=torch.tensor(frame.rates), kept=torch.tensor(frame.kept))
    seen = torch.tensor(here)
    np.testing.assert_allclose(twin.own(seen, twin.headings(seen, torch), torch), own, atol=1e-5)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (gt.BodyFrame([0, 7]), "position names 7"),
        (gt.BodyFrame([0, 1], heading=1), "each entry once"),
        (gt.BodyFrame([0], heading=2), "position of two entries"),
        (gt.BodyFrame([0], vectors=[[1, 2]]), "go with a heading"),
        (gt.BodyFrame([0, 1], quaternion=[2]), "must name 4 entries"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(frame, message):
    with pytest.raises(ValueError, match=message):
        gt.DynamicsWorld(Cart.observation_space, Cart.action_space, frame=frame)


@pytest.mark.slow
def test_an_explorer_maps_a_hairpin_from_one_start_and_a_plan_goes_round_it():
    world = gt.load(mapped().to_bytes())
    plan = pickle.loads(pickle.dumps(world.plan(goal=GOAL, on=[0, 1])))
    env = Cart(start=(0, 0), goal=GOAL)
    assert success_rate(env, plan, 3) == 1
    assert success_rate(env, lambda observation: plan.predict(observation)[0], 2) == 1
    starts = np.float32([[0, 0, 0], [9, 9, 0]])
    assert plan.route(starts[0])[:, 1].max() > 2.5
    assert plan.covers(starts).tolist() == [True, False]
    assert plan.as_teacher(env.observation_space, env.action_space).advise(starts).actions.shape == (2, 2)
    assert world.check().changes == []
    np.testing.assert_allclose(world.step(np.float32([9, 9, np.pi / 2]), [1, 0]), [9, 9.1, np.pi / 2], atol=0.03)

    with pytest.raises(ValueError, match="no recorded step has come near the goal"):
        world.plan(goal=[8, 8], on=[0, 1])
    with pytest.raises(ValueError, match="say which entries"):
        world.plan(goal=[2, 0, 0])
    with pytest.raises(ValueError, match="nothing to plan for"):
        world.plan()


@pytest.mark.slow
def test_a_penalty_shapes_the_way_to_a_goal():
    def reversing(observations, actions, next_observations):
        return np.maximum(-actions[:, 0], 0)

    world = mapped()
    behind = np.float32([0, 1, -np.pi / 2])
    assert world.plan(goal=[0, 3], on=[0, 1]).predict(behind).actions[0] < -0.5
    assert world.plan(goal=[0, 3], on=[0, 1], penalty=reversing).predict(behind).actions[0] > -0.2
    with pytest.raises(ValueError, match="penalty goes with goal"):
        world.plan(penalty=reversing)


@pytest.mark.slow
def test_the_body_carries_to_another_layout_whose_goal_is_found_and_whose_walls_count():
    world = mapped()
    world.new_task()
    goal = np.array([2.0, 4.0])
    gt.Explorer(Cart(OTHER_HAIRPIN, goal=goal), world, seed=1).learn(3000)
    plan = world.plan()
    assert world.check().changes == []
    assert plan.route(np.float32([0, 3, 0]))[:, 1].min() < 0.5
    assert success_rate(Cart(OTHER_HAIRPIN, start=(0, 3), goal=goal), plan, 3) == 1


@pytest.mark.slow
def test_a_body_with_a_frame_still_notices_other_motors():
    world = mapped()
    world.new_task()
    gt.Explorer(gt.wrappers.ScalePhysics(Cart(), {"motors": [-1, 1]}), world, seed=1).learn(300)
    (change,) = world.check().changes
    assert "step 3,500" in change
    np.testing.assert_allclose(world.step(np.float32([0, 1, np.pi / 2]), [1, 0])[:2], [0, 0.9], atol=0.04)


@pytest.mark.slow
def test_a_far_goal_gets_a_route_without_a_frame_too():
    def puck(**task):
        return gym.make("GymTransfer/Puck-Grid-v0", layout=["S....", "####.", "G...."], **task)

    env = puck(start="random")
    world = gt.DynamicsWorld(env.observation_space, env.action_space, effort=0.4)
    plan = world.fit(gt.Trajectories.collect(env, 10_000)).plan(goal=[2, 0], on=[0, 1])
    assert isinstance(plan, gt.RoutePlan)
    assert success_rate(puck(), plan, 3) == 1
