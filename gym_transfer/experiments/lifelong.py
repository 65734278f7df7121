"""Agents that meet one task after another, and measuring them while they learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gym_transfer import _checks
from gym_transfer.experiments.success import success_rate
from gym_transfer.policy import ActionFunction
from gym_transfer.states import minigrid

TaskSpec = EnvSpec | str | Callable[[], gym.Env]
Success = Callable[[gym.Env, ActionFunction], float]


class Agent(Protocol):
    """What `run_sequence` and `learning_curve` need of an agent. A *method* is a function from a seed to a new one.

    If it also has ``recall(number)``, that gives its policy for an earlier task, and forgetting is measured on that.
    If it has ``for_evaluation(env)``, that gives the environment and the policy to evaluate, in place of ``act``.
    """

    def learn(self, env: gym.Env, steps: int) -> object:
        """Train on a new task, by stepping this very ``env`` about that often. ``env.another()`` gives more of it."""

    def act(self, observation: Any) -> Any:
        """The greedy action. It is called while `learn` runs too, and must not change what is learned."""


AgentFactory = Callable[[int], Agent]


def make(task: TaskSpec) -> gym.Env:
    """A new environment of a task."""
    if isinstance(task, str):
        return gym.make(minigrid.qualified(task))
    if isinstance(task, EnvSpec):
        return gym.make(task)
    env = task() if callable(task) else None
    if not isinstance(env, gym.Env):
        raise TypeError(f"a task must be a spec, an id or a function that makes an environment, got {task!r}")
    return env


@dataclass
class _Evaluator:
    """Counts the steps in a task, and takes a score each time that they pass one of ``points``."""

    task: TaskSpec
    points: Sequence[int]
    score: Callable[[], Any]
    rng: np.random.Generator
    steps: int = 0
    scores: list[Any] = field(default_factory=list)
    envs: list[gym.Env] = field(default_factory=list)

    def before_step(self) -> None:
        """Take the scores that are due, and count the step. By now the agent has learned from the step before."""
        while len(self.scores) < len(self.points) and self.points[len(self.scores)] <= self.steps:
            self.scores.append(self.score())
        self.steps += 1

    def __reduce__(self) -> Any:
        raise TypeError("a copy of this environment would not count its steps; use env.another(), in this process")


class EvaluatedEnv(gym.Wrapper):
    """A task's environment, whose steps set off the evaluations. So no agent needs a callback."""

    def __init__(self, evaluator: _Evaluator) -> None:
        super().__init__(make(evaluator.task))
        self._evaluator = evaluator
        self._seed: int | None = int(evaluator.rng.integers(2**31))
        evaluator.envs.append(self)

    @property
    def steps_taken(self) -> int:
        """The steps in all environments of the task so far."""
        return self._evaluator.steps

    def another(self) -> "EvaluatedEnv":
        """One more environment of the task, whose steps count too."""
        return EvaluatedEnv(self._evaluator)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            seed = self._seed  # only the first reset has one
        self._seed = None
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._evaluator.before_step()
        return self.env.step(action)


def checkpoints(steps: int, n_points: int) -> np.ndarray:
    """0, and ``n_points`` evenly spread steps up to ``steps``."""
    steps = _checks.integer("steps", steps, 1)
    n_points = _checks.integer("n_points", n_points, 1)
    return np.unique(np.linspace(0, steps, n_points + 1).round().astype(int))


def evaluate(agent: Any, env: gym.Env, measure: Callable[[gym.Env, Any], Any]) -> Any:
    """Measure an agent's present policy in an environment of a task."""
    if hasattr(agent, "for_evaluation"):
        return measure(*agent.for_evaluation(env))
    return measure(env, agent.act)


def learn_and_evaluate(
    agent: Agent, task: TaskSpec, points: np.ndarray, success: Callable[[gym.Env, Any], Any], seed: list[int]
) -> tuple[list[Any], int]:
    """Let the agent learn a task. Returns its success at each of ``points``, and the steps that it took."""
    if not (callable(getattr(agent, "learn", None)) and callable(getattr(agent, "act", None))):
        raise TypeError(f"a method must make an agent with learn(env, steps) and act(observation), got {agent!r}")
    with make(task) as test:
        evaluator = _Evaluator(
            task, points.tolist(), lambda: evaluate(agent, test, success), np.random.default_rng(seed)
        )
        try:
            agent.learn(EvaluatedEnv(evaluator), int(points[-1]))
        finally:
            for env in evaluator.envs:
                env.close()
        # No step follows the last point, or those that an agent never reached, so they get its final score.
        n_missing = len(points) - len(evaluator.scores)
        if n_missing:
            evaluator.scores += [evaluator.score()] * n_missing
    return evaluator.scores, evaluator.steps


def learning_curve(
    method: AgentFactory, task: TaskSpec, steps: int, seed: int, *, n_points: int = 20, success: Success = success_rate
) -> tuple[np.ndarray, np.ndarray]:
    """The steps and scores of a new agent on one task. Fix all but the seed with ``partial``, and `compare` takes it.

    `run_sequence` has the arguments, but here ``success`` may return any score.
    """
    points = checkpoints(steps, n_points)
    scores, _ = learn_and_evaluate(method(seed), task, points, success, [seed, 0])
    return points, np.array(scores, dtype=float)
