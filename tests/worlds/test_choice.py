"""Choosing a kind of world for a newcomer."""

import gymnasium as gym
import numpy as np
import pytest
from grid_games import minigrid, sokoban

import gym_transfer as gt
from gym_transfer.data.guessing import with_spaces
from gym_transfer.experiments import success_rate
from gym_transfer.worlds.choice import choose_for_data

KINDS = [
    ("rule-world", sokoban),
    ("rule-world", lambda: minigrid("DoorKey-5x5")),
    ("world", lambda: gym.make("minigrid:MiniGrid-DoorKey-5x5-v0")),
    ("world", lambda: gym.make("FrozenLake-v1")),
    ("world", lambda: gym.make("GymTransfer/FourRooms-v0", size=9, observation="picture", noise=0)),
    ("dynamics-world", lambda: gym.make("Pendulum-v1")),
    ("dynamics-world", lambda: gym.make("CartPole-v1")),
    ("dynamics-world", lambda: gym.make("Acrobot-v1")),
    ("learned-world", lambda: gym.make("MountainCar-v0")),
    ("learned-world", lambda: gym.make("GymTransfer/Puck-FourRooms-v0")),
    ("learned-world", lambda: gym.make("GymTransfer/Puck-FourRooms-v0", size=9, observation="position")),
    ("learned-world", lambda: gym.make("GymTransfer/Puck-FourRooms-v0", size=9, observation="picture")),
]


@pytest.mark.parametrize(("kind", "make"), KINDS)
def test_the_data_decides_the_kind(kind, make):
    assert choose_for_data(gt.Trajectories.collect(make(), 1000), 0).world.kind == kind


def without_spaces(data):
    before, actions, after = data.steps()
    return gt.Trajectories.from_arrays(before, actions, data.rewards, data.terminated, data.truncated, after)


@pytest.mark.parametrize("observation", ["index", "coords"])
def test_it_says_why_and_what_is_fitted_from_bare_arrays_runs_in_its_environment(observation, caplog, tmp_path):
    env = gym.make("GymTransfer/Grid-v0", layout=["S.G#.", "...#."], observation=observation)
    gt.fit_world(without_spaces(gt.Trajectories.collect(env, 500))).plan().save(tmp_path / "plan")
    assert "Chose a WorldModel, since the actions are discrete, and the states recur" in caplog.text
    assert success_rate(env, gt.load(tmp_path / "plan")) == 1


def test_guessed_spaces_refuse_an_environment_that_cannot_have_made_the_data():
    codec = gt.Codec(
        *(
            getattr(with_spaces(without_spaces(gt.Trajectories.collect(gym.make("Pendulum-v1"), 300))), name)
            for name in ("observation_space", "action_space")
        )
    )
    seen = gym.spaces.Box(-8, 8, (3,))
    assert codec.fits(seen, gym.spaces.Box(-2, 2, (1,)))
    assert not codec.fits(seen, gym.spaces.Box(-1, 1, (1,)))
    assert not codec.fits(gym.spaces.Box(-8, 8, (4,)))
    assert not codec.fits(gym.spaces.Box(-8, 8, (3,), np.int64))


def test_an_explorer_keeps_the_counted_world_where_that_serves_and_takes_rules_for_named_grids():
    assert gt.Explorer(gym.make("minigrid:MiniGrid-Empty-5x5-v0")).world.kind == "world"
    assert gt.Explorer(gym.make("CartPole-v1"), state_key=lambda seen: seen[2] > 0).world.kind == "world"
    assert gt.Explorer(sokoban()).world.kind == "rule-world"


@pytest.mark.slow
def test_an_explorer_in_a_maze_hands_its_first_steps_to_a_learned_world():
    agent = gt.Explorer(gym.make("GymTransfer/Puck-FourRooms-v0", size=9)).learn(550)
    assert (agent.world.kind, agent.world.n_steps, agent.steps) == ("learned-world", 550, 550)
