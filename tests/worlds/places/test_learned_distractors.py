"""What moves by itself is left out, and nothing else is."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from learned_worlds import grid_data, new_world, pictured, puck_data, run_episode
from protocols import hard, sensed

import gym_transfer as gt
from gym_transfer.envs.senses import add_pixel_noise
from gym_transfer.states.actions import Actions
from gym_transfer.worlds.experience.segments import cut
from gym_transfer.worlds.places.distractors import detection
from gym_transfer.worlds.places.perception import inputs

ROOM = ["S...........", *["..#......#.."] * 10, "...........G"]


class Ghost(gym.ObservationWrapper):
    """A white square that wanders over a clean picture."""

    def __init__(self, env):
        super().__init__(env)
        self.rng = np.random.default_rng(0)
        self.corner = np.array([15, 15])

    def observation(self, observation):
        self.corner = (self.corner + self.rng.integers(-2, 3, 2)).clip(0, 33)
        row, column = self.corner
        picture = observation.copy()
        picture[row : row + 3, column : column + 3] = 255
        return add_pixel_noise(picture, 0.05, self.rng)


def filtered(data):
    actions = Actions.fit(data.action_space, data.actions)
    return detection.with_filters(inputs.parts_of(data.observation_space), list(cut(data, 0)), actions, 0)


def recorded(step, width, n_steps=6000, episode=100):
    """Random pushes on a vector whose episodes start anywhere. ``step`` gives the next vector."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (n_steps, 1)).astype(np.float32)
    before = np.zeros((n_steps, width), dtype=np.float32)
    after = np.zeros_like(before)
    for row in range(n_steps):
        before[row] = after[row - 1] if row % episode else rng.normal(size=width)
        after[row] = step(before[row], actions[row, 0], rng)
    ends = np.arange(n_steps) % episode == episode - 1
    data = gt.Trajectories.from_arrays(before, actions, truncated=ends, next_observations=after)
    return data.in_spaces(spaces.Box(-np.inf, np.inf, (width,)), spaces.Box(-1, 1, (1,)))


@pytest.mark.slow
def test_a_plan_ignores_a_ghost_and_so_does_its_file(tmp_path):
    env = Ghost(pictured(ROOM, start="random", noise=0))
    world = new_world(env, updates=400).fit(gt.Trajectories.collect(env, 15_000))
    assert "things that move by themselves in observation" in str(world.check())
    world.plan().save(tmp_path / "plan.npz")
    plan = gt.Plan.load(tmp_path / "plan.npz")
    assert [run_episode(env, plan, seed)[1] > 0 for seed in range(10)] == [True] * 10

    covered = env.unwrapped.observation_at((6, 6))
    covered[18:21, 18:21] = 255
    with pytest.raises(ValueError, match="a distractor covers it"):
        world.plan(goal=add_pixel_noise(covered, 0.05, env.rng))


def test_the_ghost_is_painted_over_and_the_agent_is_not():
    data = gt.Trajectories.collect(Ghost(pictured(ROOM, start="random", noise=0)), 3000)
    (part,) = filtered(data)
    cleaned = part.read(data.observations[:500]).reshape(500, 36, 36, 3)
    assert np.mean((cleaned[..., 2] > 200).any(axis=(1, 2))) < 0.05
    assert np.mean(((cleaned[..., 0] > 200) & (cleaned[..., 2] < 60)).any(axis=(1, 2))) > 0.95


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:this world may not have learned")
def test_an_agent_that_comes_out_of_hiding_makes_no_jump():
    data = gt.Trajectories.collect(hard.distracted(sensed.PICTURE, "white", 0), 15_000)
    place_map = new_world(data, updates=1).fit(data).planner().place_map
    series = place_map.series(list(cut(data, 0)))
    seem_to_jump = place_map.step_sizes.jumps(series.features, series.ages, series.room)
    assert seem_to_jump.any()
    assert not series.is_jump.any()


@pytest.mark.parametrize("data", [grid_data, puck_data])
def test_nothing_is_left_out_where_nothing_moves_by_itself(data):
    assert [part.filter for part in filtered(data())] == [None]


def test_only_an_entry_that_drifts_by_itself_is_left_out():
    def step(state, push, rng):
        speed, follower, heading, sideways, box, drifter = state
        return [
            0.9 * speed + 0.3 * push,
            0.99 * follower + 0.05 * np.tanh(speed),  # the action reaches it only through another entry
            np.clip(heading + 0.2 * push, -3, 3),
            0.99 * sideways + 0.1 * push * np.sin(heading),  # the action's mean effect on it is nil
            box + (rng.random() < 0.002),
            0.98 * drifter + 0.1 * rng.normal(),
        ]

    (part,) = filtered(recorded(step, 6))
    assert part.filter.columns.tolist() == [5]


def test_a_target_that_is_drawn_for_each_episode_is_taken_out_of_the_offset_to_it():
    def step(state, push, rng):
        offset, target = state
        return [0.8 * (offset + target) + 0.5 * push - target, target]

    data = recorded(step, 2)
    (part,) = filtered(data)
    cleaned = part.read(data.observations)
    assert not cleaned[:, 1].any()
    assert np.corrcoef(cleaned[:, 0], data.observations.sum(axis=1))[0, 1] > 0.99


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:this world may not have learned")
def test_rewards_that_depend_on_what_was_left_out_are_named_and_the_switch_keeps_it():
    steps = recorded(lambda state, push, rng: [0.9 * state[0] + 0.3 * push, state[1]], 2)
    observations = steps.observations.reshape(60, 101, 2)
    ends = np.arange(6000) % 100 == 99
    before = observations[:, :-1].reshape(-1, 2)
    after = observations[:, 1:].reshape(-1, 2)
    data = gt.Trajectories.from_arrays(before, steps.actions, after[:, 1], truncated=ends, next_observations=after)
    with pytest.warns(UserWarning, match=r"left out: entries \[1\] in observation.*ignore_distractors=False"):
        new_world(steps).fit(data).plan()
    assert new_world(steps, ignore_distractors=False).fit(data).check().left_out == ""
