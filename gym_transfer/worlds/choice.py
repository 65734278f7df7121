"""Choosing the kind of world that suits some data."""

import logging
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.data.guessing import MOST_SYMBOLS, with_spaces
from gym_transfer.data.readers.borders import as_matrix, evenly
from gym_transfer.data.trajectories import Trajectories, check_trajectories
from gym_transfer.data.transition import Transition
from gym_transfer.states import KeyFunction, MiniGridKey, batches
from gym_transfer.states.keys import is_countable
from gym_transfer.states.observations import is_goal_conditioned
from gym_transfer.worlds import registry
from gym_transfer.worlds.base import World, checked_world

STEPS_TO_CHOOSE_BY = 500

_PICTURES = "the observations are pictures or the like"
_EXPLAINED_BY_RULES = 0.99
_ROWS_TO_COUNT = 20_000
_NUMBERS_TO_COUNT = 2 * 10**7
_SHARE_OF_NEW_STATES = 0.5
_FEW_REWARDS = 50
_RANDOM_FEATURES = 200
# Noise makes most entries rough. A wall makes only the speeds so, which are half of a point's entries.
_ROUGHNESS_OF_NOISE = 0.2
_ROUGHNESS_OF_WALLS = 0.07
_ENTRIES_OF_A_POINT = 6


class Choice(NamedTuple):
    """A world, and the reason for its kind."""

    world: World
    reason: str

    def announce(self) -> None:
        """Say which kind was chosen and why, through the ``gym_transfer`` logger."""
        logging.getLogger("gym_transfer").warning("Chose a %s, since %s.", type(self.world).__name__, self.reason)


def _made(kind: str, observation_space: Any, action_space: Any, seed: int, **settings: Any) -> Any:
    """Return an empty world, or None if that kind does not take these spaces."""
    try:
        return registry.make_world(kind, observation_space, action_space, seed, **settings)
    except ValueError:
        return None


def _with_rules(data: Trajectories, seed: int) -> World | None:
    """Return a fitted rule world, if the observations are a grid of symbols whose steps its rules explain."""
    world = _made("rule-world", data.observation_space, data.action_space, seed)
    if world is None or len(np.unique(as_matrix(data.observations, evenly(data.rows, 100)))) > MOST_SYMBOLS:
        return None
    try:
        is_explained = world.fit(data).check().figures["explained"] >= _EXPLAINED_BY_RULES
    except ValueError:  # there is no avatar
        return None
    return world if is_explained else None


def _states_recur(data: Trajectories) -> bool:
    if isinstance(data.observation_space, spaces.Discrete):
        return True
    count = min(_ROWS_TO_COUNT, _NUMBERS_TO_COUNT // max(1, as_matrix(data.observations, data.rows[:1]).size))
    rows = evenly(data.rows, count)
    states = data.hidden_states.get("without_goal")
    if states is not None:
        return len(np.unique(states[rows], axis=0)) <= _SHARE_OF_NEW_STATES * len(rows)
    return len({row.tobytes() for row in as_matrix(data.observations, rows)}) <= _SHARE_OF_NEW_STATES * len(rows)


def _roughness(data: Trajectories) -> np.ndarray:
    """Return the share of each changing entry's variance that a smooth function misses on held-out steps."""
    steps = evenly(np.flatnonzero(~data.terminated), 4000)
    before = as_matrix(data.observations, data.rows[steps])
    changes = as_matrix(data.observations, data.rows[steps] + 1) - before
    changes = changes[:, changes.std(axis=0) > 1e-3 * changes.std(axis=0).max(initial=0)]
    if len(steps) < 20 or not changes.size:
        return np.zeros(1)
    inputs = np.hstack([before, as_matrix(data.actions, steps)])
    inputs = (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-12)
    projection = np.random.default_rng(0).normal(
        0, 0.5 / np.sqrt(inputs.shape[1]), (inputs.shape[1] + 1, _RANDOM_FEATURES)
    )
    linear = np.column_stack([inputs, np.ones(len(inputs))])
    features = np.hstack([linear, np.sin(linear @ projection)])
    is_held_out = np.arange(len(steps)) // 10 % 4 == 1
    fitted = features[~is_held_out]
    weights = np.linalg.solve(fitted.T @ fitted + 1e-3 * np.eye(fitted.shape[1]), fitted.T @ changes[~is_held_out])
    misses = np.square(features[is_held_out] @ weights - changes[is_held_out]).mean(axis=0)
    return misses / changes.var(axis=0)


def for_continuous(data: Trajectories, seed: int) -> Choice:
    """Return an empty dynamics world or an empty learned one."""
    arguments = (data.observation_space, data.action_space, seed)
    machine = _made("dynamics-world", *arguments)
    if machine is None:
        return Choice(registry.make_world("learned-world", *arguments), _PICTURES)
    is_graded = data.rewards is not None and len(np.unique(data.rewards[~data.terminated])) > _FEW_REWARDS
    if is_graded and not is_goal_conditioned(machine.observation_space):
        return Choice(machine, "the observations are vectors, and each step is graded")
    roughness = _roughness(data)
    smooth, rough = np.quantile(roughness, [0.25, 0.75])
    has_walls = len(roughness) <= _ENTRIES_OF_A_POINT and rough > _ROUGHNESS_OF_WALLS
    is_a_plane = as_matrix(data.observations, data.rows[:1]).size <= 2
    if smooth <= _ROUGHNESS_OF_NOISE and not has_walls and not is_a_plane:
        return Choice(machine, "the observations are vectors that change smoothly")
    places = _made("learned-world", *arguments)
    if places is None:
        return Choice(machine, "no other kind takes these actions")
    if is_a_plane:
        return Choice(places, "two numbers can be mapped whole, and no graded reward leads the way")
    return Choice(places, "the observations change roughly, as they do between walls or under noise")


def choose_for_data(data: Trajectories, seed: int) -> Choice:
    """Return a world of the kind that suits data which has its spaces. Only a rule world comes back fitted."""
    with_rules = _with_rules(data, seed)
    if with_rules is not None:
        return Choice(with_rules, "the observations are a grid of symbols, and local rules explain its steps")
    if isinstance(data.action_space, spaces.Discrete | spaces.MultiDiscrete) and _states_recur(data):
        is_hidden = "without_goal" in data.hidden_states and not isinstance(data.observation_space, spaces.Discrete)
        state_key = MiniGridKey() if is_hidden else None
        counted = _made("world", data.observation_space, data.action_space, seed, state_key=state_key)
        if counted is not None:
            return Choice(counted, "the actions are discrete, and the states recur")
    return for_continuous(data, seed)


def world_for(env: gym.Env, world: object, state_key: KeyFunction | None, seed: int) -> tuple[World, bool]:
    """Return the checked world of an agent in ``env``, or a new one; and whether it may be `chosen_again`."""
    if world is not None and state_key is not None:
        raise ValueError("state_key belongs to the world; give it to WorldModel instead")
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must be one Gymnasium environment, got {env!r}; for an MDP, pass MDPEnv(mdp)")
    if world is not None:
        checked = checked_world(world)
        checked.check_fits(env.observation_space, env.action_space)
        if env.has_wrapper_attr("world") and env.get_wrapper_attr("world") is world:
            raise ValueError("Explorer records into its world itself, so RecordWorld would count each step twice")
        return checked, False

    arguments = (env.observation_space, env.action_space, seed)
    can_be_counted = isinstance(env.action_space, spaces.Discrete | spaces.MultiDiscrete) and is_countable(
        env.observation_space
    )
    if state_key is None and hasattr(env.observation_space, "names"):
        choice = Choice(registry.make_world("rule-world", *arguments), "the observations are a grid of named symbols")
    elif state_key is not None or can_be_counted:
        return registry.make_world("world", *arguments, state_key=state_key), False
    elif (machine := _made("dynamics-world", *arguments)) is not None:
        return machine, True
    else:
        choice = Choice(registry.make_world("learned-world", *arguments), _PICTURES)
    choice.announce()
    return choice.world, False


def chosen_again(world: Any) -> World:
    """Return this world if its own steps bear its kind out, and otherwise a new one that has been given them."""
    data = world.experience
    choice = for_continuous(data, world.seed)
    choice.announce()
    if type(choice.world) is type(world):
        return world
    before, actions, after = data.steps()
    for step, (reward, terminated, truncated) in enumerate(
        zip(data.rewards, data.terminated, data.truncated, strict=True)
    ):
        state, action, next_state = (batches.value_at(batch, step) for batch in (before, actions, after))
        if step == 0 or step - 1 in data.last_steps:
            choice.world.begin(0, state)
        choice.world.observe(Transition(0, state, action, reward, next_state, terminated, truncated))
    choice.world.known_goal = world.known_goal
    return choice.world


def fit_world(data: Trajectories, seed: int = 0) -> Any:
    """Fit the kind of world that suits the data, and say which and why through the ``gym_transfer`` logger.

    The first of these is taken:

    - a `RuleWorld`, for a grid of symbols whose steps local rules explain;
    - a `WorldModel`, for discrete actions and states that recur;
    - a `DynamicsWorld`, for vectors that change smoothly, or whose steps are graded;
    - a `LearnedWorld`, for pictures, noisy sensors, mazes, and states of two numbers.

    Data that came without spaces gets guessed ones, which fit the environment that it came from.

    >>> data = Trajectories.from_arrays([0, 1, 2], [1, 1], rewards=[0, 1], terminated=[0, 1])
    >>> type(fit_world(data)).__name__
    'WorldModel'
    """
    data = with_spaces(check_trajectories(data))
    choice = choose_for_data(data, _checks.integer("seed", seed))
    choice.announce()
    return choice.world if choice.world.n_steps else choice.world.fit(data)
