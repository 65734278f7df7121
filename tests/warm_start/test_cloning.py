"""Any policy into plain PyTorch modules."""

import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import grid
from learned_worlds import grid_world, pictured, puck, puck_world, seen_at
from torch import nn

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.warm_start.returns import value_targets

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def network(n_inputs, n_outputs, *last):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        hidden = [nn.Linear(n_inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, n_outputs), *last)


def outputs(module, *observations):
    return module(torch.as_tensor(np.array(observations), dtype=torch.float32)).detach().numpy()


def damping(observation):
    return np.clip([-0.8 * observation[2] + observation[1]], -2, 2)


@pytest.mark.slow
def test_a_plan_starts_an_actor_and_a_critic_at_the_users_own_discount():
    env = puck()
    plan = puck_world().plan(goal=seen_at(env, (2, 0)))
    actor, critic = network(64, 2), network(64, 1)
    state = torch.get_rng_state()
    report = gt.warm_start_module(actor, plan, env, critic=critic, gamma=0.97, env_steps=1500, max_steps=400)
    assert torch.equal(state, torch.get_rng_state())
    assert (report.env_steps, report.steps) == (1500, 400)
    assert report.states > 1500
    assert report.agreement > 0.7
    assert success_rate(env, lambda seen: outputs(actor, seen)[0], 5) == 1
    far, near = outputs(critic, seen_at(env, (0, 1)), seen_at(env, (2, 1))).ravel()
    assert far == pytest.approx(0.97**50, abs=0.12)
    assert near == pytest.approx(0.9, abs=0.15)


@pytest.mark.slow
def test_a_plans_own_observations_need_no_step():
    env = pictured()
    plan = grid_world().plan()
    actor = network(gym.spaces.flatdim(env.observation_space), 4)

    def prepare(pictures):
        return torch.as_tensor(pictures) / 255

    report = gt.warm_start_module(actor, plan, env, prepare=prepare, env_steps=0, max_steps=300)
    assert report.env_steps == 0
    assert np.isnan(report.value_error)
    assert success_rate(env, lambda seen: int(actor(prepare(seen[None])).argmax()), 5) == 1


def test_a_critic_of_actions_prefers_the_policys_own_in_the_environments_units():
    class QCritic(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = network(4, 1)

        def forward(self, observations, actions):
            return self.layers(torch.cat([observations, actions], dim=1))

    env = gym.make("Pendulum-v1", max_episode_steps=40)
    actor, critic = network(3, 1), QCritic()
    gt.warm_start_module(actor, damping, env, q_critic=[critic], gamma=0.8, env_steps=2000, max_steps=800)
    seen = torch.as_tensor(np.array([env.reset(seed=seed)[0] for seed in range(40)]))
    own = torch.as_tensor(np.array([damping(row) for row in seen.numpy()]), dtype=torch.float32)
    assert (actor(seen) - own).abs().mean() < 0.1
    assert (critic(seen, own) > critic(seen, (own + 1.5).clip(-2, 2))).float().mean() > 0.8
    assert -45 < critic(seen, own).mean() < -8


def test_a_table_starts_a_module_that_gets_one_hot_rows():
    env = grid(["S..", ".#G"])
    table = gt.value_iteration(gt.wrappers.MDPExport(env).export())
    actor = network(5, 4)
    gt.warm_start_module(actor, table, env, env_steps=300, max_steps=100)
    assert success_rate(env, lambda state: int(outputs(actor, np.eye(5)[state]).argmax())) == 1


def test_values_are_ranked_by_the_teacher_and_scaled_by_the_returns():
    rng = np.random.default_rng(0)
    teachers = rng.uniform(size=4000)
    returns = -100 * (1 - teachers) + rng.normal(0, 20, 4000)
    returns[::2] = np.nan
    teachers[1] = np.nan
    targets = value_targets(teachers, returns)
    assert np.nanmean(np.abs(targets + 100 * (1 - teachers))) < 3
    assert targets[1] == returns[1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"actor": network(3, 2)}, ValueError, "shape"),
        ({"critic": network(3, 1, nn.Tanh())}, ValueError, "straight from its last"),
        ({"critic": network(3, 2)}, ValueError, "one value for each state"),
        ({"critic": network(3, 1), "q_critic": network(4, 1)}, ValueError, "without critic"),
        ({"env_steps": 0}, ValueError, "no observations of its own"),
        ({"env_steps": -1}, ValueError, "env_steps"),
        ({"observations": [[1, 2]]}, ValueError, "observation"),
        ({"policy": lambda seen: [1, 2]}, ValueError, "must give actions of"),
        ({"policy": lambda seen: [np.nan]}, ValueError, "must give actions of"),
        ({"policy": 3}, TypeError, "predict"),
        ({"policy": gt.QTable([[0.0, 1.0]], observation_space=gym.spaces.Discrete(1))}, ValueError, "was made for"),
        ({"env": gym.make_vec("Pendulum-v1", 2)}, TypeError, "one Gymnasium environment"),
    ],
)
def test_what_does_not_fit_is_refused_and_changes_nothing(options, error, message):
    arguments = {"actor": network(3, 1), "policy": damping, "env": gym.make("Pendulum-v1")} | options
    before = nn.utils.parameters_to_vector(arguments["actor"].parameters())
    with pytest.raises(error, match=message):
        gt.warm_start_module(**arguments)
    assert torch.equal(before, nn.utils.parameters_to_vector(arguments["actor"].parameters()))


def test_a_poor_clone_a_critic_without_values_and_a_plan_for_another_world_are_named():
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        random = lambda seen: rng.uniform(-2, 2, 1)  # noqa: E731
        options = {"env_steps": 100, "max_steps": 5}
        gt.warm_start_module(network(3, 1), random, gym.make("Pendulum-v1"), critic=network(3, 1), **options)
        env = pictured(["S.#.", "#...", "..#G"])
        gt.warm_start_module(network(gym.spaces.flatdim(env.observation_space), 4), grid_world().plan(), env, **options)
    text = " ".join(str(warning.message) for warning in caught)
    assert all(words in text for words in ("agreement", "critic was not started", "knows what to do in only 0%"))


def run_tether(returns_at, n_episodes, noise=0.1, seed=0):
    """An actor whose one weight drifts away. Return its tether, and how far it was in each episode."""
    weight = nn.Parameter(torch.zeros(1))
    tether = gt.Tether([weight])
    rng = np.random.default_rng(seed)
    distances = []
    for episode in range(n_episodes):
        weight.data += 0.2
        tether.pull([weight], weight.clone)
        distances.append(weight.item())
        tether.hear(returns_at(weight.item()) + rng.normal(0, noise))
        if episode % 30 == 0:
            copied = pickle.loads(pickle.dumps(tether))
            np.testing.assert_equal(vars(copied), vars(tether))
            tether = copied
    return tether, np.array(distances)


def test_a_tether_holds_an_actor_that_straying_harms_and_lets_a_better_one_go():
    tether, distances = run_tether(lambda distance: float(distance < 0.3), 2000)
    assert tether.reason is None
    assert np.mean(distances > 0.3) < 0.12
    assert distances[20:].mean() > 0.1
    tether, distances = run_tether(lambda distance: distance, 80)
    assert "does no worse" in repr(tether)
    assert tether.share == 0
    assert distances[:20].max() < 0.06 < 2 < distances[-1]


def test_noise_alone_does_not_loosen_a_tether_within_three_hundred_episodes():
    runs = [run_tether(lambda distance: 0.5, 300, seed=seed) for seed in range(20)]
    assert max(distances.max() for _, distances in runs) < 0.3


def test_harm_close_to_the_start_does_not_become_the_standard():
    for seed in range(3):
        _, distances = run_tether(lambda distance: float(distance < 0.08), 2000, seed=seed)
        assert np.mean(distances[-1000:] > 0.08) < 0.1


def test_a_tether_gives_way_in_the_long_run_to_an_actor_that_does_as_well():
    tether, _ = run_tether(lambda distance: 0.5, 10_000)
    assert tether.reason is not None


def test_a_start_that_never_earns_anything_is_soon_let_go():
    tether, _ = run_tether(lambda distance: 0.0, 60, noise=0)
    assert tether.reason is not None


def test_a_start_that_always_earns_the_same_is_kept_once_straying_has_lost_some_of_it():
    tether, distances = run_tether(lambda distance: float(distance < 0.3), 500, noise=0)
    assert tether.reason is None
    assert np.mean(distances > 0.3) < 0.06


def test_a_tether_grows_no_slack_that_the_actor_has_not_tried():
    weight = nn.Parameter(torch.zeros(1))
    tether = gt.Tether([weight])
    for _ in range(200):
        tether.pull([weight], weight.clone)
        tether.hear(1.0)
    assert tether.length == 0.1
    with pytest.raises(ValueError, match="not the weights"):
        tether.pull([weight, weight], weight.clone)
