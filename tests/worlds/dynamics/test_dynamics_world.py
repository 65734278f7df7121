"""The dynamics world, on a small machine whose answers are known."""

from copy import deepcopy
from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from matplotlib.figure import Figure
from stable_baselines3 import PPO

import gym_transfer as gt
from gym_transfer.experiments import mean_return
from gym_transfer.plots import plot_predictions
from gym_transfer.sb3_ext import warm_start
from gym_transfer.states import batches
from gym_transfer.worlds.dynamics import errors, networks
from gym_transfer.worlds.dynamics.learning import descent, learner
from gym_transfer.worlds.dynamics.steps import with_other_goals
from gym_transfer.wrappers import ScalePhysics


class Slider(gym.Env):
    """A point that two motors move. It is paid for being near a spot, less the cost of its actions."""

    observation_space = spaces.Box(-3, 3, (2,))
    action_space = spaces.Box(-2, 2, (2,))

    def __init__(self, spot=(1.0, 0.0), motors=(1, 1)):
        self.spot, self.motors = np.array(spot), np.array(motors)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.n_steps = self.np_random.uniform(-1.5, 1.5, 2), 0
        return self.at.astype(np.float32), {}

    def step(self, action):
        self.at = 0.97 * self.at + 0.1 * self.motors * np.clip(action, -2, 2)
        self.n_steps += 1
        reward = -np.linalg.norm(self.at - self.spot) - 0.01 * np.square(action).sum()
        return self.at.astype(np.float32), reward, False, self.n_steps == 25, {}


def new_world(env, effort=0.15):
    return gt.DynamicsWorld(env.observation_space, env.action_space, effort=effort)


@cache
def _fitted():
    return new_world(Slider(), 0.6).fit(gt.Trajectories.collect(Slider(), 1500))


def fitted():
    return deepcopy(_fitted())


def last_observation(env, policy, seed=0):
    data = gt.Trajectories.collect(env, 25, policy, seed)
    return batches.value_at(data.observations, 25)


def test_it_predicts_steps_and_plans_for_the_learned_reward():
    world, data = fitted(), gt.Trajectories.collect(Slider(), 50, seed=9)
    before, actions, after = data.steps()
    np.testing.assert_allclose(world.step(before, actions), after, atol=0.03)
    np.testing.assert_allclose(world.step(before[0], actions[0]), after[0], atol=0.03)
    np.testing.assert_allclose(last_observation(Slider(), world.plan()), [1, 0], atol=0.2)
    assert world.check()
    assert world.check(data).errors[0] < 0.02
    with pytest.raises(ValueError, match="50 observations need as many actions"):
        world.step(before, actions[:3])


@pytest.mark.slow
def test_a_goal_some_entries_and_an_objective_need_no_new_step():
    world = fitted()
    np.testing.assert_allclose(last_observation(Slider(), world.plan(goal=[-1, 1])), [-1, 1], atol=0.15)
    assert last_observation(Slider(), world.plan(goal=[-0.5], on=[1]))[1] == pytest.approx(-0.5, abs=0.15)
    idle = gt.Objective(lambda seen, actions, next_seen: -torch.as_tensor(actions - [0.5, 0]).square().sum(dim=1))
    np.testing.assert_allclose(world.plan(objective=idle).predict(np.zeros(2, np.float32)).actions, [0.5, 0], atol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("is_announced", [True, False])
def test_a_reversed_motor_is_noticed_named_and_adapted_to(is_announced):
    world, changed = fitted(), Slider(motors=(-1, 1))
    assert "other physics" in str(world.check(gt.Trajectories.collect(changed, 100)))
    if is_announced:
        world.new_task()
    world.fit(gt.Trajectories.collect(changed, 100))
    (change,) = world.check().changes
    assert "at step 1,50" in change
    assert "action 0 acts -1.0 times" in change
    np.testing.assert_allclose(last_observation(changed, world.plan()), [1, 0], atol=0.3)


@pytest.mark.slow
def test_another_reward_is_no_change_of_physics():
    world, moved = fitted(), Slider(spot=(-1, 0.5))
    world.new_task()
    with pytest.raises(ValueError, match="no steps yet"):
        world.plan()
    world.fit(gt.Trajectories.collect(moved, 500, seed=1))
    assert world.check().changes == []
    np.testing.assert_allclose(last_observation(moved, world.plan()), [-1, 0.5], atol=0.3)


def test_a_library_tells_physics_apart():
    library, weak = gt.TaskLibrary(), Slider(motors=(0.5, 1))
    library.add("usual", fitted())
    library.add("weak", new_world(weak).fit(gt.Trajectories.collect(weak, 600)))
    found = [
        library.recognize(gt.Trajectories.collect(env, 40, seed=7)) for env in (Slider(), weak, Slider(motors=(1, -1)))
    ]
    assert found == ["usual", "weak", None]


@pytest.mark.slow
def test_a_network_is_started_in_as_env_with_no_real_step():
    world = fitted()
    model = PPO("MlpPolicy", world.as_env(), seed=0)
    warm_start(model, world.plan(), env_steps=400, max_steps=300)
    assert mean_return(Slider(), model, 4) > 1.3 * mean_return(Slider(), world.plan(), 4)


class Reaching(gym.Wrapper):
    """Goals in a Dict, a sparse reward, and a choice of three for each motor."""

    def __init__(self):
        super().__init__(Slider())
        box = self.env.observation_space
        self.observation_space = spaces.Dict(achieved_goal=box, desired_goal=box)
        self.action_space = spaces.MultiDiscrete([3, 3], start=[-1, -1])

    def reset(self, *, seed=None, options=None):
        seen, info = self.env.reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"achieved_goal": seen, "desired_goal": self.goal}, info

    def step(self, action):
        seen, _, *rest = self.env.step(1.5 * action)
        return {"achieved_goal": seen, "desired_goal": self.goal}, float(np.linalg.norm(seen - self.goal) < 0.1), *rest


@pytest.mark.slow
def test_dicts_goals_and_several_discrete_choices():
    world = new_world(Reaching(), 0.6).fit(gt.Trajectories.collect(Reaching(), 600))
    for policy in (world.goal_policy(), world.plan()):
        seen = last_observation(Reaching(), policy, seed=3)
        np.testing.assert_allclose(seen["achieved_goal"], seen["desired_goal"], atol=0.2)


def test_the_numpy_networks_agree_with_their_twins_in_training():
    rng = np.random.default_rng(0)
    values = rng.normal(3, 2, (10, 4))
    inputs, outputs = descent.Scaling.of(values), descent.Scaling(np.array([5.0, 1]), np.array([2.0, 0.1]))
    parameters = descent.trainable(None, (8, 8), inputs, outputs, rng)
    weights = descent.in_own_units(parameters, inputs, outputs)
    scaled = descent.forward(parameters, inputs(values)).detach().numpy()
    np.testing.assert_allclose(networks.run(weights, values), scaled * outputs.spreads + outputs.means, rtol=1e-5)
    for back, first in zip(descent.trainable(weights, (8, 8), inputs, outputs, rng), parameters, strict=True):
        np.testing.assert_allclose(back.detach(), first.detach(), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*last steps")
def test_endings_are_learned_from_a_log_without_successors():
    env = gym.make("CartPole-v1")
    data = gt.Trajectories.collect(env, 1000)
    log = gt.Trajectories.from_arrays(*data.steps()[:2], data.rewards, data.terminated, data.truncated)
    imagined = new_world(env).fit(log).as_env(start=np.zeros(4, np.float32))
    imagined.reset(seed=0)
    endings = [imagined.step(1)[2] for _ in range(15)]
    assert 6 <= endings.index(True) <= 11  # the real pole falls at the ninth push


def test_noise_fails_the_check():
    noisy = gym.wrappers.TransformObservation(
        Slider(motors=(0, 0)), partial(np.random.default_rng(0).normal, scale=0.3), None
    )
    data = gt.Trajectories.collect(noisy, 500)
    assert not new_world(Slider(), 0.05).fit(data).check()


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Discrete(2), "LearnedWorld"),
        (spaces.Discrete(5), spaces.Discrete(2), "WorldModel"),
        (spaces.Box(0, 1, (2,)), spaces.Box(-np.inf, np.inf, (1,)), "bounded actions"),
        (spaces.Box(0, 1, (2,)), spaces.MultiBinary(2), "Box, Discrete or MultiDiscrete"),
    ],
)
def test_other_spaces_are_refused(observations, actions, message):
    with pytest.raises(ValueError, match=message):
        gt.DynamicsWorld(observations, actions)


def test_the_plot_shows_predicted_beside_real():
    real, predicted, *_ = plot_predictions(Figure().subplots(), fitted()).lines
    np.testing.assert_allclose(real.get_ydata(), predicted.get_ydata(), atol=0.3)


def test_physics_are_scaled_and_a_sequence_varies_them():
    specs = gt.task_sequence("Pendulum-v1", 4, "physics", physics={"m": (2, 3)}, n_worlds=3)
    masses = [gym.make(spec).unwrapped.m for spec in specs]
    assert masses[0] == 1
    assert 2 <= masses[1] != masses[2] <= 3
    assert masses[3] in masses[:3]
    reversed_ = ScalePhysics(Slider(), {"motors": [-1, 1]})
    start, _ = reversed_.reset(seed=0)
    np.testing.assert_allclose(reversed_.step(np.ones(2))[0], 0.97 * start + [-0.1, 0.1], atol=1e-6)
    plain, heavy = gym.make("Reacher-v5"), ScalePhysics(gym.make("Reacher-v5"), {"mass": 2})
    np.testing.assert_allclose(heavy.unwrapped.model.body_mass, 2 * plain.unwrapped.model.body_mass)
    with pytest.raises(ValueError, match=r"has no 'mass' to scale; its numbers are .* m,"):
        ScalePhysics(gym.make("Pendulum-v1"), {"mass": 2})


@pytest.mark.slow
def test_it_passes_check_world():
    gt.check_world(partial(gt.DynamicsWorld, effort=0.01), Slider(), 300)


@pytest.mark.slow
def test_an_explorer_learns_to_balance_from_endings_alone():
    env = gym.make("CartPole-v1", max_episode_steps=200)
    agent = gt.Explorer(env, new_world(env, 1)).learn(1600)
    assert mean_return(env, agent, 3) > 150


def test_an_explorer_takes_the_discount_of_its_world_unless_it_is_given_one():
    assert gt.Explorer(Slider(), fitted()).gamma == fitted().plan().gamma == 0.95
    assert gt.Explorer(Slider(), fitted(), gamma=0.99).gamma == 0.99
    assert gt.Explorer(gym.make("FrozenLake-v1")).gamma == 0.99


def test_a_given_discount_outlasts_a_change_of_world():
    maze = gym.make("GymTransfer/Puck-Grid-v0", layout=["S.#.", "...G"], observation="sensor")
    agents = [gt.Explorer(deepcopy(maze), gamma=gamma).learn(500) for gamma in (0.95, None)]
    assert [type(agent.world) for agent in agents] == [gt.LearnedWorld] * 2
    assert [agent.gamma for agent in agents] == [0.95, 0.99]


def test_ages_count_from_each_reset_in_repeated_steps_too():
    world = new_world(Reaching())
    steps = world.recorded(gt.Trajectories.collect(Reaching(), 50))
    repeated = with_other_goals(steps, world.layout, np.random.default_rng(0))
    np.testing.assert_array_equal(repeated.ages, np.arange(repeated.n_steps) % 25)


class Cornered(Slider):
    """Every episode begins in one corner, and is short."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.n_steps = np.array([0.8, 0.8]), 22
        return self.at.astype(np.float32), {}


@pytest.mark.slow
def test_a_motor_that_is_reversed_in_one_corner_is_taken_to_be_reversed_everywhere():
    world = fitted()
    world.new_task()
    world.fit(gt.Trajectories.collect(Cornered(motors=(-1, 1)), 100))
    before, actions, after = gt.Trajectories.collect(Slider(motors=(-1, 1)), 100, seed=5).steps()
    np.testing.assert_allclose(world.step(before, actions), after, atol=0.04)


@pytest.mark.slow
def test_a_surprise_that_one_network_can_take_in_is_no_change(monkeypatch):
    world = fitted()
    world.new_task()
    monkeypatch.setattr(errors, "physics_differ", lambda *arguments, **options: True)
    world.fit(gt.Trajectories.collect(Slider(), 200, seed=4))
    assert world.check().changes == []
    assert world.recorded().n_steps == 1700


@pytest.mark.slow
def test_the_network_for_all_steps_is_trained_as_long_as_its_rival(monkeypatch):
    world = fitted()
    world.effort = 0.05
    world.new_task()
    world.fit(gt.Trajectories.collect(Slider(motors=(-1, 1)), 600))
    updates = {}

    def counted(function, *arguments):
        updates[function.__name__] = arguments[-2]
        return function(*arguments)

    for function in (learner.adapt_physics, learner.learn_physics):
        monkeypatch.setattr(learner, function.__name__, partial(counted, function))
    gt.Explorer(Slider(motors=(-1, 1)), world).learn(200)
    assert updates == {"adapt_physics": 40, "learn_physics": 40}


@pytest.mark.slow
def test_an_unannounced_change_still_counts_when_later_steps_show_it_less():
    world, weak = fitted(), Slider(motors=(0.5, 1))
    before = world.model.physics
    world.fit(gt.Trajectories.collect(weak, 100))
    assert len(world.check().changes) == 1

    rng = np.random.default_rng(0)

    def gently(observation):
        return rng.uniform([-0.28, -2], [0.28, 2]).astype(np.float32)

    world.fit(gt.Trajectories.collect(weak, 500, gently, seed=1))
    assert world.recorded().n_steps <= 600
    assert errors.surprise(before, world.recorded()) < errors.SURPRISE_OF_AN_ALARM
    assert len(world.check().changes) == 1


def test_an_explorer_that_still_acts_at_random_has_a_plan_on_request():
    agent = gt.Explorer(Slider(), new_world(Slider(), 0.01)).learn(200)
    assert not agent.world.is_fitted
    agent.strategy.review()
    assert agent.strategy.latest_plan.predict(np.zeros(2, np.float32)).actions.shape == (2,)


def test_predictions_stay_within_a_bound_that_the_steps_have_met():
    world = new_world(gym.make("Pendulum-v1"), 0.01).fit(gt.Trajectories.collect(gym.make("Pendulum-v1"), 400))
    np.testing.assert_array_equal(world.model.physics.high[:2], [1, 1])
