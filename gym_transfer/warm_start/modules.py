"""Starting plain PyTorch modules from a policy, as in a CleanRL or TorchRL script."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.policy import plain_action
from gym_transfer.sb3_view import takes_masks
from gym_transfer.states import batches
from gym_transfer.states.actions import effective_action_space
from gym_transfer.states.batches import Batch
from gym_transfer.warm_start.dagger import Budget, Clone, clone, known_observations
from gym_transfer.warm_start.practice import Outcome, View
from gym_transfer.warm_start.students import Answer, Student
from gym_transfer.warm_start.teachers import teacher_of

Modules = torch.nn.Module | Sequence[torch.nn.Module]


class _ModuleStudent(Student):
    def __init__(
        self,
        actor: torch.nn.Module,
        critics: list[torch.nn.Module],
        values_actions: bool,
        env: gym.Env,
        prepare: Callable[[Batch], Any] | None,
    ) -> None:
        if not list(actor.parameters()):
            raise ValueError("the actor has no parameters")
        super().__init__(torch.nn.ModuleList([actor, *critics]), effective_action_space(env), critics)
        self.actor = actor
        self.critics = critics
        self.values_actions = values_actions
        self.observation_space = env.observation_space
        self.tensors = prepare or self._as_floats

    def _as_floats(self, observations: Batch) -> Any:
        space = self.observation_space
        if isinstance(space, spaces.Discrete):
            observations = observations[:, None] == np.arange(space.start, space.start + space.n)
        return batches.map_arrays(self.tensor, observations)

    def answer(self, inputs: Batch, tried: torch.Tensor | None = None) -> Answer:
        prepared = self.tensors(inputs)
        choices = self.actor(prepared)
        shape = (batches.length(inputs), self.actions.width)
        if not isinstance(choices, torch.Tensor) or (len(choices), choices[0].numel()) != shape:
            raise ValueError(f"the actor must return a tensor of shape {shape}, got {choices!r:.200}")
        choices = choices.reshape(shape)
        if not self.actions.are_discrete:
            choices = (choices - self.middle) / self.half_range
        if not self.critics or (self.values_actions and tried is None):
            return Answer(choices)
        arguments = [prepared]
        if self.values_actions and tried is not None:
            arguments.append(self.middle + self.half_range * tried)
        return Answer(choices, torch.cat([critic(*arguments).reshape(shape[0], -1) for critic in self.critics], dim=1))

    def check(self, observation: Any) -> None:
        """Refuse modules that do not fit, before any of them has changed."""
        inputs = batches.stack([observation] * 2, self.observation_space)
        tried = self.tensor(np.zeros((2, self.actions.width)))
        with self.in_mode(training=False):
            before = self.answer(inputs, tried).values
            if before is None:
                return
            biases = [layer.bias.clone() for layer in self.value_layers]
            for layer in self.value_layers:
                layer.bias += 1
            after: Any = self.answer(inputs, tried).values
            for layer, bias in zip(self.value_layers, biases, strict=True):
                layer.bias.copy_(bias)
        if before.shape[1] != len(self.critics) or not torch.allclose(after, before + 1, atol=1e-3):
            raise ValueError("a critic must return one value for each state, straight from its last torch.nn.Linear")


class _OneEnv:
    """A `Stage` of one Gymnasium environment."""

    def __init__(self, env: gym.Env, seed: int, policy: Any) -> None:
        self.env = env
        self.seed = seed
        self._read_masks = None
        if takes_masks(policy):
            from gym_transfer.sb3_view.running import mask_reader  # this loads SB3

            self._read_masks = mask_reader(env)

    def _view(self, observation: Any) -> View:
        batch = batches.stack([observation], self.env.observation_space)
        return View(batch, batch, None if self._read_masks is None else self._read_masks())

    def reset(self) -> View:
        observation, _ = self.env.reset(seed=self.seed)
        return self._view(observation)

    def step(self, actions: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, _ = self.env.step(plain_action(actions[0]))
        if terminated or truncated:
            observation, _ = self.env.reset()
        rewards = np.array([_checks.finite_reward(reward)])
        return Outcome(self._view(observation), rewards, np.array([terminated]), np.array([terminated or truncated]))


def _listed(name: str, modules: Modules) -> list[torch.nn.Module]:
    listed: list[Any] = list(modules) if isinstance(modules, list | tuple) else [modules]
    if not all(isinstance(module, torch.nn.Module) for module in listed):
        raise TypeError(f"{name} must be a torch.nn.Module, got {modules!r:.200}")
    return listed


def warm_start_module(
    actor: torch.nn.Module,
    policy: Any,
    env: gym.Env,
    *,
    critic: Modules = (),
    q_critic: Modules = (),
    prepare: Callable[[Any], Any] | None = None,
    gamma: float = 0.99,
    observations: Any = None,
    env_steps: int | None = None,
    max_steps: int = 3000,
    seed: int = 0,
) -> Clone:
    """Fit plain PyTorch modules to a policy, in place, as `warm_start` does for Stable-Baselines3.

    Your own noise of exploration is left as it is. A deviation of 0.3 times half the actions' range suits the clone.
    Copy the weights into any target networks afterwards. A `Tether` keeps an off-policy agent from erasing its start.

    Args:
        actor: Maps a batch of observations to the logits of Discrete actions, or to continuous actions in the
            environment's own units.
        policy: Whatever has ``predict``, or a function from one observation to its action.
        env: One environment, whose observations the policy takes. It is reset.
        critic: One module or several that map a batch of observations to their values.
        q_critic: Or else such as take the observations and continuous actions.
        prepare: Turns a batch of observations, as NumPy arrays, into what the modules take. By default they get float
            tensors of the same shape, and one-hot rows for ``Discrete`` observations.
        gamma: The discount of the values.
        observations: More observations to label, as a list or as `Trajectories`.
        env_steps: Steps to take in ``env``, by default 10,000. The policy labels each state that the actor reaches.
        max_steps: Gradient steps.
        seed: Seed of the environment, the exploration and the batches.
    """
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must be one Gymnasium environment, and no vector of them; got {env!r}")
    (actor,) = _listed("actor", [actor])
    critics = _listed("critic", critic)
    q_critics = _listed("q_critic", q_critic)
    if q_critics and (critics or isinstance(env.action_space, spaces.Discrete)):
        raise ValueError("q_critic goes with continuous actions, and without critic")
    budget = Budget.checked(env_steps, max_steps, seed)
    gamma = _checks.number("gamma", gamma, 0, 1)
    student = _ModuleStudent(actor, critics + q_critics, bool(q_critics), env, prepare)
    teacher = teacher_of(policy, env.observation_space, env.action_space)
    known = known_observations(teacher, observations)
    observation, _ = env.reset(seed=budget.seed)
    student.check(observation)
    return clone(student, teacher, known, lambda batch: batch, _OneEnv(env, budget.seed, policy), gamma, budget)
