"""Starting a Stable-Baselines3 agent from any policy."""

import warnings
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from gym_transfer.sb3_ext.frames import Frames
from gym_transfer.sb3_ext.observations import normalizes_observations, original_observations
from gym_transfer.sb3_ext.warm.students import student_of
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.states.observations import TASK_KEY, is_goal_conditioned, pick
from gym_transfer.warm_start.dagger import Budget, Clone, clone, known_observations
from gym_transfer.warm_start.practice import Outcome, View
from gym_transfer.warm_start.teachers import spaces_of, teacher_of

# So many steps of the policy give an untrained normaliser its statistics, if there are no observations to take.
_STEPS_FOR_STATISTICS = 1000


class _ModelStage:
    """A `Stage` of the model's own environments, so that it sees and is paid what it will be when it learns."""

    def __init__(self, model: Any, frames: Frames) -> None:
        self.venv = model.get_env()
        self.frames = frames
        self.normalizer = model.get_vec_normalize_env()
        self.goals: set[bytes] = set()
        self._is_masked = hasattr(getattr(model.policy, "action_dist", None), "apply_masking")

    def _view(self, inputs: Batch) -> View:
        original = original_observations(self.normalizer, inputs)
        latest = [self.frames.latest(pick(original, env)) for env in range(self.venv.num_envs)]
        if is_goal_conditioned(self.frames.space) and len(self.goals) < 2:
            self.goals |= {observation[TASK_KEY].tobytes() for observation in latest}
        allowed = None
        if self._is_masked:
            allowed = np.array(self.venv.env_method("action_masks"), dtype=bool)
        return View(deepcopy(inputs), batches.stack(latest, self.frames.space), allowed)

    def reset(self) -> View:
        return self._view(self.venv.reset())

    def step(self, actions: np.ndarray) -> Outcome:
        inputs, rewards, dones, infos = self.venv.step(actions)
        truncated = np.array([bool(info.get("TimeLimit.truncated")) for info in infos])
        return Outcome(self._view(inputs), rewards, dones & ~truncated, dones)


def _observe_for_statistics(stage: _ModelStage, teacher: Any, n_steps: int) -> Batch:
    """Follow the teacher for a while, and return what it saw."""
    view = stage.reset()
    is_first = np.ones(stage.venv.num_envs, dtype=bool)
    seen = []
    for _ in range(n_steps // stage.venv.num_envs):
        seen.append(view.observations)
        actions = teacher.advise(view.observations, is_first).actions
        teacher.notice(actions)
        view, _, _, is_first = stage.step(actions)
    return batches.concatenate([*seen, view.observations])


def clone_into(model: Any, policy: Any, observations: Any, budget: Budget) -> Clone:
    """Do the work of `warm_start` for a policy, but for the hold."""
    student = student_of(model)
    frames = Frames.fitting(model, spaces_of(policy), "policy")
    teacher = teacher_of(policy, frames.space, model.action_space)
    known = known_observations(teacher, observations)
    venv = model.get_env()
    if budget.env_steps and venv is None:
        raise ValueError("the model has no environment to practise in; call its set_env, or pass env_steps=0")

    stage = _ModelStage(model, frames)
    rng = np.random.default_rng(budget.seed)
    spent = 0
    try:
        if known is not None:
            frames.settle_statistics(known, rng)
        elif normalizes_observations(stage.normalizer) and budget.env_steps:
            spent = min(_STEPS_FOR_STATISTICS, budget.env_steps // 2) // venv.num_envs * venv.num_envs
            frames.settle_statistics(_observe_for_statistics(stage, teacher, spent), rng)
        budget = budget._replace(env_steps=budget.env_steps - spent)
        inputs_of = partial(frames.seen_by_the_model, rng=rng)
        report = clone(student, teacher, known, inputs_of, stage, model.gamma, budget)
    finally:
        if budget.env_steps:
            model.set_env(venv)  # its next call of learn must begin with a reset

    if teacher.has_own_goal and len(stage.goals) > 1:
        warnings.warn(
            f"the environment draws its {TASK_KEY}, and a plan has one goal of its own; pass world.goal_policy()",
            stacklevel=3,
        )
    is_deterministic = hasattr(model.policy, "actor_target")
    if is_deterministic and model.action_noise is None:
        warnings.warn("the model has no action_noise, so it will not explore beyond its start", stacklevel=3)
    return report._replace(env_steps=report.env_steps + spent)
