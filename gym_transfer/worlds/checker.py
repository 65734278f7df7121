"""Testing that a kind of world behaves as the rest of the library expects."""

import inspect
import pickle
import tempfile
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.data.transition import Transition
from gym_transfer.policy import Actor, plain_action
from gym_transfer.states import batches
from gym_transfer.worlds import registry
from gym_transfer.worlds.base import World
from gym_transfer.worlds.explorer import Explorer
from gym_transfer.worlds.reports import Check
from gym_transfer.worlds.tasks import Objective

_STEPS_OF_A_TRIAL = 30
_OBSERVATIONS_IN_A_BATCH = 16


def check_world(make_world: Callable[..., World], env: gym.Env, steps: int = 2000) -> None:
    """Test a kind of world, as Gymnasium's ``check_env`` tests an environment. It tests behaviour, and not skill.

    Equal seeds must give equal worlds, and a saved, pickled or copied world must plan the same. Planning must change
    nothing, and a fit that fails must lose nothing. A plan's ``predict`` must take one observation or a batch. Single
    steps, new tasks, `World.check` and `Explorer` must work.

    Args:
        make_world: Returns a new, empty world, always with the same seed. It takes no arguments, or takes the
            observation space and the action space, as the world's class does.
        env: An environment that suits the world, in which random actions meet a reward or an ending.
        steps: The random steps to which the world is fitted.

    Raises:
        AssertionError: With the promise that the world has broken.
    """
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must be one Gymnasium environment, got {env!r}")
    make = _without_arguments(make_world, env)
    data = Trajectories.collect(env, _checks.integer("steps", steps, _OBSERVATIONS_IN_A_BATCH), progress=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a world may well doubt what it has learned from so few steps
        world = _fitted(make, data, env)
        _check_predict(world, data)
        trial = _Trial(world, env, data)
        trial.check_planning()
        trial.expect_the_same(_fitted(make, data, env), "equal seeds and data must give equal worlds")
        trial.check_storing()
        trial.check_failed_fits()
        _check_live_steps(deepcopy(world), env, data)


def _require(holds: Any, promise: str) -> None:
    if not holds:
        raise AssertionError(promise)


def _without_arguments(make_world: Any, env: gym.Env) -> Callable[[], World]:
    if callable(make_world):
        for arguments in ((), (env.observation_space, env.action_space)):
            try:
                inspect.signature(make_world).bind(*arguments)
            except TypeError:
                continue
            return lambda: make_world(*arguments)
    raise TypeError(f"make_world must be a class of world, or a function without arguments; got {make_world!r:.200}")


def _fitted(make: Callable[[], World], data: Trajectories, env: gym.Env) -> World:
    world = make()
    _require(isinstance(world, World), f"make_world must return a World, got {world!r:.200}")
    _require(hasattr(world, "codec"), "the world's __init__ must call super().__init__")
    world.check_fits(env.observation_space, env.action_space)
    _require(world.n_steps == 0, "make_world must return a new, empty world at each call")
    given = deepcopy(data)
    _require(world.fit(given) is world, "fit must return the world")
    _require(batches.are_equal(given.steps(), data.steps()), "fit must not write into its data")
    _require(world.n_steps == len(data), f"n_steps must count all {len(data):,} fitted steps, got {world.n_steps:,}")
    for report in (world.check(), world.check(data)):
        _require(isinstance(report, Check), f"check must return a Check, got {report!r:.200}")
    return world


def _some_observations(data: Trajectories) -> batches.Batch:
    rows = np.linspace(0, len(data) - 1, _OBSERVATIONS_IN_A_BATCH).astype(int)
    return batches.select(data.observations, data.rows[rows])


def _check_predict(world: World, data: Trajectories) -> None:
    plan = world.plan()
    _require(hasattr(plan, "predict"), f"a plan must have predict, got {plan!r:.200}")
    if world.codec.hidden:  # no observation tells its state, and the trial runs it in the environment
        return
    space = world.action_space
    batch = _some_observations(data)
    for given, shape in ((batches.value_at(batch, 0), space.shape), (batch, (_OBSERVATIONS_IN_A_BATCH, *space.shape))):
        promise = f"predict must take one observation or a batch, and return actions of shape {shape} and a state"
        try:
            actions, _ = plan.predict(given, state=None, episode_start=None, deterministic=True)
        except Exception as error:
            raise AssertionError(f"{promise}, but raised {error!r}") from error
        _require(np.shape(actions) == shape, f"{promise}, got shape {np.shape(actions)}")
        for action in np.reshape(actions, (-1, *space.shape)):
            _require(space.contains(plain_action(action)), f"predict must return actions of {space}, got {action!r}")


class _Trial:
    """Compares worlds by what their plans do: for the recorded task, for a goal, and for an objective."""

    def __init__(self, world: World, env: gym.Env, data: Trajectories) -> None:
        self.world = world
        self.env = env
        self.data = data
        self.tasks: list[dict[str, Any]] = [{}]
        if not world.codec.hidden:
            goal = batches.value_at(data.observations, int(data.rows[len(data) // 2]) + 1)
            self.tasks += [{"goal": goal}, {"objective": Objective(_first_entry)}]
        self.stored = world.to_bytes()
        self.actions = self._actions(world)

    def _actions(self, world: World) -> list[Any]:
        actions = []
        for task in self.tasks:
            plan = world.plan(**task)
            if not world.codec.hidden:
                actions.append(plan.predict(_some_observations(self.data), deterministic=True)[0])
            actor = Actor(plan, self.env)
            observation, _ = self.env.reset(seed=0)
            for _ in range(_STEPS_OF_A_TRIAL):
                actions.append(actor(observation))
                observation, _, terminated, truncated, _ = self.env.step(actions[-1])
                if terminated or truncated:
                    break
        return actions

    def expect_the_same(self, world: World, promise: str) -> None:
        """Require that a world has as many steps as the first one had, and plans as that did."""
        _require(world.n_steps == len(self.data), f"{promise}, but n_steps is {world.n_steps:,}")
        actions = self._actions(world)
        is_same = len(actions) == len(self.actions) and all(map(np.array_equal, actions, self.actions))
        _require(is_same, f"{promise}, but the plans differ")

    def check_planning(self) -> None:
        promise = "planning must change nothing"
        _require(self.world.to_bytes() == self.stored, f"{promise}, but the world's file differs afterwards")
        self.expect_the_same(self.world, promise)

    def check_storing(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "world.npz"
            self.world.save(path)
            kind = type(self.world).kind
            _require(issubclass(type(self.world), registry.world_class(kind)), f"another class has the kind {kind!r}")
            # No file holds a function, so its user passes it again.
            options = {} if self.world.state_key is None else {"state_key": self.world.state_key}
            loaded = type(self.world).load(path, **options)
        self.expect_the_same(loaded, "a saved world must plan the same")

        import cloudpickle  # studies send worlds to their workers with it

        self.expect_the_same(pickle.loads(cloudpickle.dumps(self.world)), "a pickled world must plan the same")
        self.expect_the_same(deepcopy(self.world), "a copied world must plan the same")

    def check_failed_fits(self) -> None:
        for what, data in _bad_data(self.data).items():
            world = deepcopy(self.world)
            try:
                world.fit(data)
            except ValueError:
                promise = f"a failed fit must lose nothing, as on data with {what}"
                _require(world.to_bytes() == self.stored, f"{promise}, but the world's file differs afterwards")
                self.expect_the_same(world, promise)
            else:
                raise AssertionError(f"fit must refuse data with {what}, by a ValueError; call data.in_spaces first")


def _first_entry(observations: Any, actions: Any, next_observations: Any) -> np.ndarray:
    array = next(array for array in batches.arrays_of(next_observations) if array.dtype.kind != "U")
    return array.reshape(len(array), -1)[:, 0]


def _bad_data(data: Trajectories) -> dict[str, Trajectories]:
    """Return data that every world must refuse. One set is wrong only at its end, where a careless fit is half done."""
    other_space = spaces.MultiDiscrete([2] * 7 + [3])
    others = np.zeros((batches.length(data.observations), *other_space.shape), dtype=np.int64)
    actions = data.actions.astype(float)
    actions[-1] = 1e39  # beyond float32, and so outside any space that is not a float64 Box without bounds
    bad = {"observations of another space": replace(data, observations=others, observation_space=other_space)}
    if not np.all(getattr(data.action_space, "high", 0) > 1e39):
        bad["a last action outside its space"] = replace(data, actions=actions, action_space=None)
    return bad


def _check_live_steps(world: World, env: gym.Env, data: Trajectories) -> None:
    if not world.codec.hidden:
        state, action, next_state = (batches.value_at(batch, 0) for batch in data.steps())
        reward = 0.0 if data.rewards is None else float(data.rewards[0])
        world.observe(Transition(0, state, action, reward, next_state, bool(data.terminated[0])))
        _require(world.n_steps == len(data) + 1, "observe must add one to n_steps")

    before = world.n_steps
    Explorer(env, world).learn(_STEPS_OF_A_TRIAL)
    _require(world.n_steps == before + _STEPS_OF_A_TRIAL, "each step of an Explorer must add one to n_steps")

    task_number = world.task_number
    world.new_task()
    _require(world.task_number > task_number, "new_task must call super().new_task()")
    _require(world.n_steps > 0, "new_task must keep what was learned of the world")
