"""Starting a Stable-Baselines3 agent from any policy."""

import warnings
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer

from gym_transfer._internals.sb3 import begin_episodes, last_observations, store_step
from gym_transfer.sb3_ext.callbacks import attach_counts
from gym_transfer.sb3_ext.warm.students import student_of
from gym_transfer.sb3_view import is_model, takes_masks
from gym_transfer.sb3_view.running import mask_reader
from gym_transfer.sb3_view.stages import Stack, VecNormalizer
from gym_transfer.sb3_view.view import Level, ModelView
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.states.observations import TASK_KEY, is_goal_conditioned, pick
from gym_transfer.teacher import Teacher
from gym_transfer.warm_start.dagger import Budget, Clone, clone, known_observations
from gym_transfer.warm_start.practice import Outcome, View
from gym_transfer.warm_start.teachers import spaces_of, teacher_of

# So many steps of the policy give an untrained normaliser its statistics, if there are no observations to take.
_STEPS_FOR_STATISTICS = 1000


class _ModelStage:
    """A `Stage` of the model's own environments, so that it sees and is paid what it will be when it learns.

    An off-policy model keeps the steps in its replay buffer.
    """

    def __init__(self, model: Any, level: Level, teacher: Teacher) -> None:
        self.model = model
        self.venv = model.get_env()
        self.level = level
        self._buffer = getattr(model, "replay_buffer", None)
        self._has_stored = False
        self._only_one_goal = teacher.has_own_goal and is_goal_conditioned(level.space)
        self._goals: set[bytes] = set()
        self._read_masks = None
        if self.venv is not None and (takes_masks(model) or takes_masks(teacher.policy)):
            self._read_masks = mask_reader(self.venv)

    def _view(self, inputs: Batch) -> View:
        unnormalized = self.level.unnormalized(inputs)
        latest = [self.level.read(pick(unnormalized, env)) for env in range(self.venv.num_envs)]
        if self._only_one_goal:
            self._goals |= {observation[TASK_KEY].tobytes() for observation in latest}
        if len(self._goals) > 1:
            raise ValueError(
                f"the environment draws its {TASK_KEY}, and a plan has one goal of its own; pass world.goal_policy()"
            )
        allowed = None if self._read_masks is None else self._read_masks()
        return View(deepcopy(inputs), batches.stack(latest, self.level.space), allowed)

    def reset(self) -> View:
        self.cut_off()
        attach_counts(self.model)
        begin_episodes(self.model)
        return self._view(last_observations(self.model))

    def step(self, actions: np.ndarray) -> Outcome:
        inputs, rewards, dones, infos = self.venv.step(actions)
        if self._buffer is not None:
            store_step(self.model, actions, inputs, rewards, dones, infos)
            self._has_stored = True
        truncated = np.array([bool(info.get("TimeLimit.truncated")) for info in infos])
        return Outcome(self._view(inputs), rewards, dones & ~truncated, dones)

    def cut_off(self) -> None:
        """Mark the buffer's running episodes as cut off, since a reset follows."""
        buffer: Any = self._buffer
        if not self._has_stored:
            return
        if isinstance(buffer, HerReplayBuffer):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The last trajectory")
                buffer.truncate_last_trajectory()
        elif buffer.handle_timeout_termination:
            is_running = buffer.dones[buffer.pos - 1] == 0
            buffer.dones[buffer.pos - 1, is_running] = 1
            buffer.timeouts[buffer.pos - 1, is_running] = 1


def _observe_for_statistics(stage: _ModelStage, teacher: Teacher, n_steps: int) -> Batch:
    """Follow the teacher for a while, and return what it saw."""
    view = stage.reset()
    is_first = np.ones(stage.venv.num_envs, dtype=bool)
    seen = []
    for _ in range(n_steps // stage.venv.num_envs):
        seen.append(view.observations)
        teacher.allowed = view.allowed
        actions = teacher.advise(view.observations, is_first).actions
        teacher.notice(actions)
        view, _, _, is_first = stage.step(actions)
    return batches.concatenate([*seen, view.observations])


def _teachers_level(model: Any, policy: Any) -> Level:
    """Return the level of the model's observations that the policy takes."""
    view = ModelView(model)
    if is_model(policy):
        return view.fitting([level.space for level in ModelView(policy).readable], "policy")
    codec = spaces_of(policy)
    if codec.observation_space is not None:
        return view.taken_by(codec, "policy")
    if view.whole.passes(Stack):
        raise ValueError(
            "whole stacks cannot be read from beneath VecNormalize, and this policy does not say that it takes single "
            "frames; give it the environment's observation_space as an attribute"
        )
    return view.whole


def clone_into(model: Any, policy: Any, observations: Any, budget: Budget) -> Clone:
    """Do the work of `warm_start` for a policy, but for the tether."""
    student = student_of(model)
    level = _teachers_level(model, policy)
    teacher = teacher_of(policy, level.space, model.action_space)
    known = known_observations(teacher, observations)
    venv = model.get_env()
    if budget.env_steps and venv is None:
        raise ValueError("the model has no environment to practise in; call its set_env, or pass env_steps=0")

    stage = _ModelStage(model, level, teacher)
    rng = np.random.default_rng(budget.seed)
    spent = 0
    try:
        if known is not None:
            level.settle_statistics(known, rng)
        elif level.passes(VecNormalizer) and budget.env_steps:
            spent = min(_STEPS_FOR_STATISTICS, budget.env_steps // 2) // venv.num_envs * venv.num_envs
            level.settle_statistics(_observe_for_statistics(stage, teacher, spent), rng)
        budget = budget._replace(env_steps=budget.env_steps - spent)
        inputs_of = partial(level.inputs_with_any_past, rng=rng)
        report = clone(student, teacher, known, inputs_of, stage, model.gamma, budget)
    finally:
        if budget.env_steps:
            stage.cut_off()
            model.set_env(venv)  # its next call of learn must begin with a reset

    is_deterministic = hasattr(model.policy, "actor_target")
    if is_deterministic and model.action_noise is None:
        warnings.warn("the model has no action_noise, so it will not explore beyond its start", stacklevel=3)
    return report._replace(env_steps=report.env_steps + spent)
