"""Stepping a single or a vector environment under a policy."""

import math
from collections.abc import Callable, Hashable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from tqdm.auto import tqdm

from gym_transfer import _checks
from gym_transfer._layers import layers
from gym_transfer.collect.collector import Collector, Sight
from gym_transfer.data.random_actions import RandomActions
from gym_transfer.data.readers.episodes import Fields
from gym_transfer.mdp.env import available_actions
from gym_transfer.policy import Actor, check_policy, with_memory
from gym_transfer.sb3_view import is_model, takes_masks
from gym_transfer.states import MiniGridKey, batches, minigrid
from gym_transfer.states.observations import pick
from gym_transfer.wrappers.recorder import Recorder
from gym_transfer.wrappers.vector_recorder import VectorRecorder

# What Python needs for one recorded step, beside its numbers.
_BYTES_OF_A_STEP = 300


def collect(
    env: Any, steps: int, policy: Any, seed: int, epsilon: float, hold: float, new_levels: bool, progress: bool
) -> Fields:
    """Do the work of `Trajectories.collect`."""
    steps = _checks.integer("steps", steps, 1)
    seed = _checks.integer("seed", seed)
    epsilon = _checks.number("epsilon", epsilon, 0, 1)
    hold = _checks.number("hold", hold, 1)
    if policy is None:
        epsilon = 1.0
    observation_space, action_space = _single_spaces(env)
    batches.check_stackable(observation_space)
    batches.check_stackable(action_space)
    # Each step is held twice at the end: as it was recorded, and as a row of the arrays.
    step_bytes = 2 * (_n_bytes(observation_space) + _n_bytes(action_space)) + _BYTES_OF_A_STEP
    _checks.fits_in_memory(f"recording {steps:,} steps", steps * step_bytes, "take fewer, or use RecordWorld")

    _refuse_drifting_normalizer(env)

    rng = np.random.default_rng([seed, 1])  # not the stream that the environment draws from the same seed
    if isinstance(env, gym.Env):
        collector = Collector(steps, env)
        later_seed = seed if minigrid.redraws_world(env) and not new_levels else None
        run = _run_single(env, collector, policy, RandomActions(action_space, epsilon, hold, rng), seed, later_seed)
    else:
        collector = Collector(steps, None)
        random = [RandomActions(action_space, epsilon, hold, rng) for _ in range(env.num_envs)]
        run = _run_vector(env, collector, policy, random, seed)
    with tqdm(total=steps, desc="collecting", unit=" steps", delay=2, disable=not progress or None, leave=False) as bar:
        while collector.steps < steps:
            next(run)
            bar.update(collector.steps - bar.n)
    return collector.fields(observation_space, action_space)


def _refuse_drifting_normalizer(env: Any) -> None:
    for layer in layers(env):
        is_normalizer = isinstance(layer, gym.wrappers.NormalizeObservation | gym.wrappers.vector.NormalizeObservation)
        if is_normalizer and layer.update_running_mean:
            raise ValueError(
                "normalised observations drift, so they are no states; collect from the environment inside "
                "NormalizeObservation, or set its update_running_mean to False"
            )


def _n_bytes(space: Any) -> int:
    """Return the size of one value of a space, less its text."""
    if isinstance(space, gym.spaces.Dict):
        return sum(map(_n_bytes, space.values()))
    if isinstance(space, gym.spaces.Tuple):
        return sum(map(_n_bytes, space))
    return 0 if space.shape is None else math.prod(space.shape) * space.dtype.itemsize


def _single_spaces(env: Any) -> tuple[gym.Space, gym.Space]:
    """Return the spaces of one environment's observations and actions."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    is_sb3_vector = hasattr(env, "step_wait")
    if isinstance(env, gym.Env) or is_sb3_vector:
        return env.observation_space, env.action_space
    raise TypeError(f"env must be a Gymnasium environment, or a vector of them from Gymnasium or SB3; got {env!r}")


def _mask_reader(env: Any, policy: Any) -> Callable[[], np.ndarray] | None:
    """Return what tells the random actions which are allowed, if the policy keeps to masks."""
    if not takes_masks(policy) or not isinstance(policy.action_space, gym.spaces.Discrete):
        return None
    from gym_transfer.sb3_view.running import mask_reader  # this loads SB3

    return mask_reader(env)


def _run_single(
    env: gym.Env, collector: Collector, policy: Any, random: RandomActions, seed: int, later_seed: int | None
) -> Iterator[None]:
    """Yield after each step of one environment."""
    readers = {}
    if minigrid.hides_state(env):
        readers["with_goal"] = minigrid.StateReader(env)
    if minigrid.is_minigrid(env):
        readers["without_goal"] = minigrid.StateReader(env, with_goal=False)

    def see(observation: Any) -> Sight:
        return Sight(deepcopy(observation), {kind: read(observation) for kind, read in readers.items()})

    recorder = Recorder(env, collector, raw=True)
    recorder.dispatcher.read = see
    actor = None if policy is None else Actor(policy, env)
    available = available_actions(env)
    read_masks = _mask_reader(env, policy)
    observation, _ = recorder.reset(seed=seed)
    while True:
        is_new_episode = not collector.running[0].actions
        chosen = None
        if actor is not None:
            if is_new_episode:
                actor.reset()
            chosen = actor(observation)
        allowed = None if available is None else available[observation]
        if read_masks is not None:
            (allowed,) = read_masks()
        action = random.replace(chosen, is_new_episode, allowed)
        observation, _, terminated, truncated, _ = recorder.step(action)
        yield
        if terminated or truncated:
            observation, _ = recorder.reset(seed=later_seed)


def _see_in_worker(observation: Any, recorded: tuple[Hashable] | None) -> Sight:
    """Keep the key that a `RecordStateKey` has read from a MiniGrid environment, if there is one."""
    hidden_states = {}
    if recorded is not None and isinstance(recorded[0], bytes):
        kind = "without_goal" if MiniGridKey().made(recorded[0]) else "with_goal"
        hidden_states[kind] = recorded[0]
    return Sight(deepcopy(observation), hidden_states)


def _see_without_key(observation: Any, recorded: object) -> Sight:
    return Sight(deepcopy(observation), {})


def _read_sights(dispatcher: Any) -> None:
    """Make a vector recorder hand over sights in place of keys."""
    dispatcher.read = _see_in_worker if dispatcher.read.hidden else _see_without_key


class _Vector(NamedTuple):
    """A recorded vector environment of either library: its first observations, and a step that returns the next."""

    observations: Any
    step: Callable[[Any], Any]


def _start_gymnasium(env: VectorEnv, collector: Collector, seed: int) -> _Vector:
    recorder = VectorRecorder(env, collector)
    _read_sights(recorder.dispatcher)

    def step(actions: Any) -> Any:
        observations, _, terminated, truncated, _ = recorder.step(actions)
        ended = terminated | truncated
        if not recorder.resets_itself and ended.any():
            observations, _ = recorder.reset(options={"reset_mask": ended})
        return observations

    observations, _ = recorder.reset(seed=seed)
    return _Vector(observations, step)


def _start_sb3(env: Any, collector: Collector, seed: int) -> _Vector:
    from stable_baselines3.common.vec_env import unwrap_vec_normalize

    from gym_transfer.sb3_ext.recorder import VecRecorder

    if unwrap_vec_normalize(env) is not None:
        raise ValueError("normalised observations drift, so they are no states; collect from the VecNormalize's venv")
    recorder = VecRecorder(env, collector)
    _read_sights(recorder.dispatcher)

    def step(actions: Any) -> Any:
        observations, _, _, _ = recorder.step(actions)
        return observations

    recorder.seed(seed)
    return _Vector(recorder.reset(), step)


def _vector_policy(policy: Any, env: Any) -> Callable[[Any, Any, np.ndarray], tuple[Any, Any]]:
    """Return a function from the observations, the recurrent state and the starts to each action and the next state."""
    observation_space, action_space = _single_spaces(env)
    numbers = range(env.num_envs)
    if policy is None:
        return lambda observations, state, starts: ([None] * env.num_envs, None)
    check_policy(policy, observation_space, action_space)
    if is_model(policy):
        from gym_transfer.sb3_view.running import ModelPolicy  # this loads SB3

        return partial(ModelPolicy(policy, observation_space, env).act, deterministic=True)
    if not hasattr(policy, "predict"):
        return lambda observations, state, starts: ([policy(pick(observations, number)) for number in numbers], None)

    def predict(observations: Any, state: Any, starts: np.ndarray) -> tuple[Any, Any]:
        actions, state = policy.predict(observations, state=state, episode_start=starts, deterministic=True)
        return [pick(actions, number) for number in numbers], state

    return predict


def _run_vector(env: Any, collector: Collector, policy: Any, random: list[RandomActions], seed: int) -> Iterator[None]:
    """Yield after each step of all environments."""
    _, action_space = _single_spaces(env)
    choose = _vector_policy(with_memory(policy), env)
    read_masks = _mask_reader(env, policy)
    start = _start_gymnasium if isinstance(env, VectorEnv) else _start_sb3
    observations, step = start(env, collector, seed)
    numbers = range(env.num_envs)
    recurrent_state = None
    while True:
        is_new_episode = np.array([not collector.running[number].actions for number in numbers])
        chosen, recurrent_state = choose(observations, recurrent_state, is_new_episode)
        allowed = [None] * env.num_envs if read_masks is None else read_masks()
        actions = [
            random[number].replace(chosen[number], is_new_episode[number], allowed[number]) for number in numbers
        ]
        observations = step(batches.stack(actions, action_space))
        yield
