"""Jumps are weighed by their chances, and an edge that keeps failing is given up."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from learned_worlds import new_world, puck, run_episode

import gym_transfer as gt
from gym_transfer.mdp.assemble import Steps
from gym_transfer.states import Codec
from gym_transfer.worlds import task_steps
from gym_transfer.worlds.places.perception.jumps import StepSizes
from gym_transfer.worlds.places.planning import outcomes
from gym_transfer.worlds.places.planning.moves import LAST_RESORT, Moves
from gym_transfer.worlds.places.planning.outcomes import jump_matrix

pytestmark = pytest.mark.filterwarnings("ignore:this world may not have learned")


class Line(gym.Env):
    """The goal lies at 10. Stepping below 0 jumps to 9.5 with the chance ``luck``, and otherwise into a pit at -5."""

    observation_space = spaces.Box(-6, 11, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, luck, start=None):
        self.luck = luck
        self.start = start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.start or self.np_random.uniform(0, 10)
        self.steps = 0
        return np.float32([self.position]), {}

    def step(self, action):
        is_in_pit = self.position < -2
        self.position += 0.2 * float(action[0])
        if is_in_pit:
            self.position = np.clip(self.position, -5.5, -4.5)
        elif self.position < 0:
            self.position = 9.5 if self.np_random.random() < self.luck else -5
        self.steps += 1
        has_won = bool(self.position >= 10)
        return np.float32([self.position]), float(has_won), has_won, self.steps >= 80, {}


@pytest.mark.slow
@pytest.mark.parametrize(("luck", "fewest", "most"), [(0.5, 40, 80), (1.0, 1, 25)])
def test_a_jump_is_taken_if_it_is_sure_and_shunned_if_it_is_a_gamble(luck, fewest, most):
    world = new_world(Line(luck), updates=400).fit(gt.Trajectories.collect(Line(luck), 12_000))
    plan = world.plan()
    for seed in range(5):
        steps, reward = run_episode(Line(luck, start=1.0), plan, seed)
        assert reward == 1
        assert fewest <= steps <= most
    impatient = world.plan(gamma=0.9)
    assert impatient.predict(np.float32([1.0])).actions < 0


def test_a_jump_is_found_beside_a_fast_velocity_and_a_wild_reading_is_none():
    rng = np.random.default_rng(0)
    values = np.column_stack([np.cumsum(rng.normal(0, 0.01, 1000)), rng.normal(0, 1, 1000)]).astype(np.float32)
    values[500:, 0] += 1
    values[700, 0] += 1
    room = np.arange(999, -1, -1)
    assert np.flatnonzero(StepSizes.fit(values, room).jumps(values, room[::-1], room)).tolist() == [499]


def test_a_bounce_off_a_wall_is_no_jump():
    rng = np.random.default_rng(0)
    states = [(0.0, 0.0)]
    for step in range(4999):
        position, velocity = states[-1]
        velocity = np.clip(velocity + rng.normal(0, 0.002), -0.03, 0.03)
        if abs(position + velocity) > 2:
            velocity = -velocity
        states.append((-np.sign(position) * 1.5 if step == 2500 else position + velocity, velocity))
    values = np.array(states) / np.std(states, axis=0)
    room = np.arange(5000)[::-1]
    assert np.count_nonzero(np.abs(np.diff(np.array(states)[:, 1])) > 0.03) > 3
    assert np.flatnonzero(StepSizes.fit(values, room).jumps(values, room[::-1], room)).tolist() == [2500]


def test_options_without_loops_have_the_same_values():
    rng = np.random.default_rng(0)
    pairs = np.repeat(np.arange(12), 3)
    ends = np.column_stack([np.arange(12) // 2, rng.integers(6, size=(12, 2))]).ravel()
    steps = Steps(pairs, ends, rng.random(36) < 0.1, rng.dirichlet(np.ones(3), 12).ravel(), rng.normal(size=36))

    def values(steps):
        task = task_steps.TaskSteps(steps, {}, range(6))
        return np.asarray(
            task_steps.solve(task, list(range(6)), Codec(spaces.Discrete(6), spaces.Discrete(2)), 0.9)
        ).max(axis=1)

    np.testing.assert_allclose(values(outcomes._without_loops(steps, 2, 0.9)), values(steps), rtol=1e-6)


def located(layout, **task):
    return gym.make("GymTransfer/Grid-v0", layout=layout, observation="coords", **task)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "n_steps"), [(located, 3000), (lambda layout, **task: puck(layout, "position", **task), 15_000)]
)
def test_a_closed_corridor_is_given_up_for_one_episode(make, n_steps, tmp_path):
    opened = ["S...G", ".###.", "....."]
    env = make(opened, start="random")
    world = new_world(env, updates=500).fit(gt.Trajectories.collect(env, n_steps))
    world.plan().save(tmp_path / "plan.npz")
    plan = gt.Plan.load(tmp_path / "plan.npz")
    direct, _ = run_episode(make(opened), plan)
    steps, reward = run_episode(make(["S.#.G", ".###.", "....."], max_steps=500), plan)
    assert reward > 0
    assert steps > 2 * direct
    assert run_episode(make(opened), plan)[0] == direct


def test_slip_alone_hardly_ever_makes_a_plan_give_up():
    env = located(["S....", ".#.#.", "....G"], slip=0.3, start="random")
    plan = new_world(env).fit(gt.Trajectories.collect(env, 6000)).plan()
    n_given_up = 0
    for seed in range(50):
        observation, _ = env.reset(seed=seed)
        state = None
        terminated = False
        while not terminated:
            action, state = plan.predict(observation, state)
            observation, _, terminated, _, _ = env.step(action)
        n_given_up += state[0].n_given_up
    assert n_given_up <= 1


def test_one_lucky_jump_is_judged_by_the_jumps_around_it():
    lucky, beside, far_off, prize, pit = range(5)
    rows = [(lucky, lucky, 3), (lucky, prize, 1), (beside, prize, 9), (beside, pit, 10), (far_off, prize, 1)]
    origins, ends, counts = np.transpose(rows)
    moves = Moves(origins, 0 * origins, ends, counts, np.full(5, LAST_RESORT), is_jump=origins != ends)
    centers = np.array([[0.0], [1], [20], [40], [60]])
    place_map = SimpleNamespace(n_places=5, centers=centers, speed=1.0, choices=SimpleNamespace(look_ahead=4))

    chances = jump_matrix(moves, place_map).toarray()
    np.testing.assert_allclose(chances.sum(axis=1), [1 / 4, 1, 1, 0, 0])
    np.testing.assert_allclose(chances[lucky, [prize, pit]], np.array([11, 10]) / 21 / 4)
    assert chances[far_off, prize] == pytest.approx(1)
