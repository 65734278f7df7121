"""Ready methods for `run_sequence`. Each class takes a seed first, so ``partial`` sets the rest."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer._layers import layers
from gym_transfer.experiments.lifelong import AgentFactory, EvaluatedEnv
from gym_transfer.mdp import FiniteMDP, QTable, value_iteration
from gym_transfer.mdp.export.timed import without_clock
from gym_transfer.policy import ActionFunction, Actor, BoundPolicy, CallablePolicy
from gym_transfer.transfer.qlearning import QLearning
from gym_transfer.worlds import registry
from gym_transfer.worlds.explorer import Explorer
from gym_transfer.worlds.library.priors import TakesPriors
from gym_transfer.worlds.library.task_library import TaskLibrary
from gym_transfer.wrappers import MDPExport


def _spaces(env: gym.Env) -> tuple[spaces.Discrete, spaces.Discrete]:
    states = env.observation_space
    if not isinstance(states, spaces.Discrete):
        raise ValueError(
            f"the tabular methods need Discrete observations, got {states}; on our grids, use 'cell', or take deep "
            "methods such as 'ppo' and 'learned-world'"
        )
    return states, _checks.discrete_actions(env.action_space)


def _greedy(table: np.ndarray, env: gym.Env) -> ActionFunction:
    states, actions = _spaces(env)
    return lambda observation: int(table[observation - states.start].argmax() + actions.start)


class _ConstantReward(gym.Wrapper):
    """Pays a goal's reward in the constant form that the other methods get; the timed one would be noise to a table."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            reward = without_clock(self.env, action, float(reward))
        return observation, reward, terminated, truncated, info


class Scratch:
    """Q-learning from a new table in each task. The other Q-learners differ only in that table.

    The defaults were tuned on small rooms without slip; elsewhere, tune them before you trust a gain over this.

    Args:
        seed: Seed of all its tasks.
        initial: The value that a new table holds. At or above the largest possible, it drives exploration.
        **settings: For `QLearning`. ε is 0.05, and α is 1 on our grids without slip and 0.5 elsewhere.
    """

    def __init__(self, seed: int, initial: float = 1.0, **settings: Any) -> None:
        self.initial = _checks.number("initial", initial)
        self._rng = np.random.default_rng(seed)
        self.settings: dict[str, Any] = {"epsilon": 0.05, "gamma": 0.95} | settings
        self.tables: list[np.ndarray] = []
        self.policies: list[ActionFunction] = []

    def first_table(self, env: gym.Env, new: np.ndarray) -> np.ndarray:
        """The table with which a task begins."""
        return new

    def learn(self, env: gym.Env, steps: int) -> None:
        states, actions = _spaces(env)
        table = self.first_table(env, np.full((int(states.n), int(actions.n)), self.initial))
        is_deterministic = getattr(env.unwrapped, "slip", None) == 0
        settings: dict[str, Any] = {"alpha": 1.0 if is_deterministic else 0.5} | self.settings
        seed = int(self._rng.integers(2**31))
        learner = QLearning(_ConstantReward(env), np.asarray(table), seed=seed, **settings)
        # The table changes in place, so the policy is up to date whenever an evaluation interrupts the learning.
        self.tables.append(learner.q)
        self.policies.append(_greedy(learner.q, env))
        learner.learn(steps)

    def act(self, observation: Any) -> int:
        return self.policies[-1](observation)


class FineTuning(Scratch):
    """Q-learning that goes on with the last task's table."""

    def first_table(self, env: gym.Env, new: np.ndarray) -> np.ndarray:
        return self.tables[-1] if self.tables else new


class MaxQInit(Scratch):
    """Abel et al. (2018): start from the elementwise maximum of the earlier tables, once there are enough of them.

    Enough is more than ``ln(delta) / ln(1 - p_min)``, five by default; until then it starts from ``initial``.

    Args:
        p_min: The least chance of any task. The method's guarantee needs the true one.
        delta: The chance that the maximum may be too low.
    """

    def __init__(self, seed: int, p_min: float = 0.5, delta: float = 0.05, **settings: Any) -> None:
        super().__init__(seed, **settings)
        p_min = _checks.number("p_min", p_min, 0, 1, "()")
        delta = _checks.number("delta", delta, 0, 1, "()")
        self.needed = math.log(delta) / math.log(1 - p_min)

    def first_table(self, env: gym.Env, new: np.ndarray) -> np.ndarray:
        if len(self.tables) <= self.needed:
            return new
        return np.max(self.tables, axis=0)


class SS2FromLibrary(Scratch):
    """Q-learning from the table that `TaskLibrary.rank` puts first, of those that it learned in earlier tasks.

    It is given each task's MDP, at no cost in steps, and keeps each table.
    """

    def __init__(self, seed: int, **settings: Any) -> None:
        super().__init__(seed, **settings)
        self.library = TaskLibrary()

    def first_table(self, env: gym.Env, new: np.ndarray) -> np.ndarray:
        self._mdp = _model(env)
        if not self.tables:
            return new
        return self.library.rank(self._mdp, extend=False, rescale=False)[0].q  # extending would be planning

    def learn(self, env: gym.Env, steps: int) -> None:
        super().learn(env, steps)
        self.library.add(f"{len(self.tables):09}", self._mdp, QTable(self.tables[-1], self.settings["gamma"]))

    def recall(self, number: int) -> ActionFunction:
        return self.policies[number]


def _model(env: gym.Env) -> FiniteMDP:
    return MDPExport(env).export(progress=False)


class Planning:
    """The ceiling: it is given each task's MDP, solves it without a step, and keeps each plan."""

    def __init__(self, seed: int, gamma: float = 0.99) -> None:
        self.gamma = gamma
        self.policies: list[ActionFunction] = []

    def learn(self, env: gym.Env, steps: int) -> None:
        self.policies.append(_greedy(value_iteration(_model(env), self.gamma), env))

    def act(self, observation: Any) -> int:
        return self.policies[-1](observation)

    def recall(self, number: int) -> ActionFunction:
        return self.policies[number]


class CarriedWorld:
    """`Explorer`, which carries one world from task to task. A `WorldModel` also has all earlier ones as its library.

    Args:
        seed: Seed of all its tasks.
        carry: ``False`` gives the same agent with nothing carried, which tells transfer from planning.
        gamma: The plan's discount.
        kind: The class of the world, or its ``kind``. The default is `WorldModel`.
        **settings: For that class.
    """

    def __init__(
        self, seed: int, carry: bool = True, gamma: float = 0.99, *, kind: Any = "world", **settings: Any
    ) -> None:
        self.carry = carry
        self.gamma = gamma
        self.kind = registry.world_class(kind)
        self.settings = settings
        self._rng = np.random.default_rng(seed)
        self.library = TaskLibrary()
        self._world: Any = None

    def learn(self, env: gym.Env, steps: int) -> None:
        seed = int(self._rng.integers(2**31))
        world = self._world
        if world is None:
            world = registry.make_world(self.kind, env.observation_space, env.action_space, seed, **self.settings)
        library = self.library if isinstance(world, TakesPriors) else None
        if self._world is not None:
            if library is not None:
                library.add(f"{len(library):09}", world)
            world.new_task()
        self._agent = Explorer(env, world, self.gamma, seed, library=library)
        self._agent.learn(steps)
        self._agent.strategy.review()
        self._world = world if self.carry else None

    def act(self, observation: Any) -> Any:
        return latest_policy(self._agent, self._agent.env)(observation)

    def for_evaluation(self, env: gym.Env) -> tuple[gym.Env, Any]:
        """The plan itself is evaluated, since it may remember its episode, or read its state from the environment."""
        return env, latest_policy(self._agent, env)


def latest_policy(explorer: Explorer | None, env: gym.Env) -> ActionFunction:
    """Return an explorer's latest plan in ``env``. Until it has one, the policy takes the first action, or 0."""
    plan = None if explorer is None else explorer.strategy.latest_plan
    if plan is not None:
        return CallablePolicy(BoundPolicy(plan, env))
    space: Any = env.action_space
    if isinstance(space, spaces.Discrete):
        action: Any = int(space.start)
    elif isinstance(space, spaces.Box):
        action = np.zeros(space.shape, space.dtype).clip(space.low, space.high)
    else:
        action = np.zeros(space.shape, space.dtype) + getattr(space, "start", 0)
    return lambda observation: action


class SB3Agent:
    """A Stable-Baselines3 model. ``partial(SB3Agent, make)`` is a method.

    An on-policy model finishes its rollout, so make the steps of a task a multiple of that. The model is evaluated
    through a frozen copy of the wrappers that ``make`` puts on, and is scored on the task's own rewards. The steps of
    a warm start count.

    Args:
        make: Builds the model from an environment and a seed. For several environments, call ``env.another``.
        seed: That seed, in the first task.
        carry: Fine-tune one model, with an emptied replay buffer and a new schedule in each task. Its embedding, and
            its wrappers' statistics and counts, are carried too. ``False`` builds a new one each time.
        callback: What ``learn`` takes. `State2EmbCallback` or `BonusCallback` is added if the model needs it.
    """

    def __init__(
        self, make: Callable[[gym.Env, int], Any], seed: int, carry: bool = True, callback: Any = None
    ) -> None:
        self.make = make
        self.callback = callback
        self.carry = carry
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self.model: Any = None

    def learn(self, env: gym.Env, steps: int) -> None:
        from gym_transfer.sb3_ext.callbacks import StepBudget, with_needed_callbacks  # these load PyTorch
        from gym_transfer.sb3_ext.carry import carry_wrappers

        if not self.carry:
            self.model = None
        new = self.make(env, self._seed)
        self._seed = int(self._rng.integers(2**31))
        self._env = env
        if self.model is None:
            self.model = new
        else:
            carry_wrappers(self.model.get_env(), new.get_env())
            self.model.set_env(new.get_env())  # with whatever wrappers ``make`` puts on
            if getattr(self.model, "replay_buffer", None) is not None:
                self.model.replay_buffer = new.replay_buffer  # HER's asks its own environment for the rewards
        self._training_layers()  # this refuses a model that trains elsewhere
        count_steps = partial(getattr, env, "steps_taken", 0)  # a warm start's practice is among them
        if count_steps() < steps:
            callbacks = [*with_needed_callbacks(self.model, self.callback), StepBudget(count_steps, steps)]
            self.model.learn(steps - count_steps(), callback=callbacks)

    def _training_layers(self) -> tuple[list[Any], gym.Env, list[Any]]:
        """Return the wrappers around the model's first task environment, that one, and the vector layers."""
        vector_layers = list(layers(self.model.get_env()))[::-1]
        wrappers: list[Any] = []
        for layer in layers(getattr(vector_layers[0], "envs", [None])[0]):
            if layer is self._env or isinstance(layer, EvaluatedEnv):
                return wrappers, layer, vector_layers
            wrappers.insert(0, layer)
        raise ValueError(
            "the model does not train on the environment that make is given, so its steps could be neither counted nor "
            "scored; build it on that one, and call env.another() for more"
        )

    def for_evaluation(self, env: gym.Env) -> tuple[gym.Env, Any]:
        """Return ``env`` inside a frozen copy of the model's wrappers, and the model's policy."""
        from gym_transfer.sb3_ext.eval_env import SeenPolicy, frozen_twin

        if self.model is None:  # a warm start is still practising
            return env, latest_policy(None, env)
        twin = frozen_twin(*self._training_layers(), env)
        return twin, CallablePolicy(SeenPolicy(self.model, twin))

    def act(self, observation: Any) -> Any:
        """Return the action for one of the task's own observations, as if that were an episode's first."""
        return Actor(self.model, self._env)(observation)


READY: dict[str, AgentFactory] = {
    "scratch": Scratch,
    "fine-tuning": FineTuning,
    "maxqinit": MaxQInit,
    "ss2": SS2FromLibrary,
    "world": CarriedWorld,
    "planning": Planning,
    "explorer": partial(CarriedWorld, carry=False),
}
"""The tabular methods that `run_sequence` knows by name."""
