"""Cloning a policy in rounds, each of which adds the states that the clone reaches (DAgger; Ross et al., 2011)."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from gym_transfer import _checks
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.states import batches, observations
from gym_transfer.states.batches import Batch
from gym_transfer.teacher import Teacher
from gym_transfer.warm_start.practice import Lessons, Practice, Stage
from gym_transfer.warm_start.returns import value_targets
from gym_transfer.warm_start.students import Student

DEFAULT_ENV_STEPS = 10_000

_N_ROUNDS = 5
_BATCH = 128
_LEARNING_RATE = 0.003
# A layer with more inputs than this learns more slowly, since Adam moves each of its weights equally far.
_USUAL_INPUTS = 64
_HELD_OUT_EVERY = 20
_POOR_AGREEMENT = {"discrete": 0.8, "continuous": 0.5}
_LEAST_COVERED = 0.5


class Clone(NamedTuple):
    """How well a network took a policy. Both measures are of states that it was not fitted on, if there were such.

    Attributes:
        agreement: With Discrete actions, the share of states in which it picks the policy's. With continuous ones, the
            share of their variance that it explains.
        value_error: The critic's mean absolute error, or NaN if no critic was fitted.
        states: How many states were labelled.
        steps: Gradient steps taken.
        env_steps: Environment steps taken. Count them when you compare with an agent that starts from scratch.
    """

    agreement: float
    value_error: float
    states: int
    steps: int
    env_steps: int


class Budget(NamedTuple):
    """What cloning may spend, and its seed."""

    env_steps: int
    max_steps: int
    seed: int

    @classmethod
    def checked(cls, env_steps: int | None, max_steps: int, seed: int) -> "Budget":
        if env_steps is None:
            env_steps = DEFAULT_ENV_STEPS
        return cls(
            _checks.integer("env_steps", env_steps),
            _checks.integer("max_steps", max_steps, 1),
            _checks.integer("seed", seed),
        )


def known_observations(teacher: Teacher, given: Any) -> Batch | None:
    """Return the teacher's own observations, and those that the user has given as a list or as `Trajectories`."""
    space = teacher.observation_space
    parts = [teacher.examples()]
    if isinstance(given, Trajectories):
        parts.append(given.in_spaces(space, teacher.action_space).observations)
    elif given is not None:
        given = list(given)
        for observation in given:
            observations.check_form(observation, space)
        parts.append(batches.stack(given, space))
    parts = [part for part in parts if part is not None and batches.length(part)]
    if not parts:
        return None
    return batches.concatenate(parts)


def share_of_learning_rate(steps_taken: int, max_steps: int) -> float:
    """Return 1 at first, and a share that falls to zero over the last quarter of the steps."""
    return min(1, 4 * (1 - steps_taken / max_steps))


class _Fitter:
    """Takes the gradient steps of all rounds, and keeps the scale of the latest values."""

    def __init__(self, student: Student, max_steps: int, rng: np.random.Generator, bar: tqdm) -> None:
        self.student = student
        self.max_steps = max_steps
        self.rng = rng
        self.bar = bar
        self.n_steps = 0
        self.mean = 0.0
        self.deviation = 1.0
        by_rate = defaultdict(list)
        for weight in student.module.parameters():
            by_rate[_learning_rate(weight)].append(weight)
        self.rates = list(by_rate)
        self.optimizer = torch.optim.Adam([{"params": weights} for weights in by_rate.values()], fused=True)

    def standardized(self, lessons: Lessons) -> np.ndarray:
        values = value_targets(lessons.values, lessons.returns)
        if np.isfinite(values).any():
            self.mean = float(np.nanmean(values))
            # Values that are all alike still need a scale, for the gaps between actions.
            self.deviation = max(float(np.nanstd(values)), 0.05 * abs(self.mean)) or 1.0
        return (values - self.mean) / self.deviation

    def fit(self, lessons: Lessons, rows: np.ndarray, until: int) -> None:
        values = self.standardized(lessons)
        with self.student.in_mode(training=True):
            while self.n_steps < until:
                share = share_of_learning_rate(self.n_steps, self.max_steps)
                for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
                    group["lr"] = share * rate
                batch = self.rng.choice(rows, _BATCH)
                inputs = batches.select(lessons.inputs, batch)
                self.optimizer.zero_grad()
                self.student.loss(inputs, lessons.actions[batch], values[batch], self.rng).backward()
                self.optimizer.step()
                self.n_steps += 1
                self.bar.update()
        self.optimizer.zero_grad()

    def judge(self, lessons: Lessons, rows: np.ndarray) -> tuple[float, float]:
        """Return the agreement and the error of the values."""
        student = self.student
        wanted = lessons.actions[rows]
        chosen = []
        values = []
        with student.in_mode(training=False):
            for some in np.array_split(rows, math.ceil(len(rows) / _BATCH)):
                answer = student.answer(batches.select(lessons.inputs, some), student.tensor(lessons.actions[some]))
                chosen.append(student.greedy(answer.choices))
                if answer.values is not None:
                    values.append(answer.values.mean(dim=1).cpu().numpy())
        agreement = _agreement(np.concatenate(chosen), wanted)
        targets = self.standardized(lessons)[rows]
        if not values or not np.isfinite(targets).any():
            return agreement, math.nan
        return agreement, self.deviation * float(np.nanmean(np.abs(np.concatenate(values) - targets)))


def _learning_rate(weight: torch.Tensor) -> float:
    n_inputs = max(math.prod(weight.shape[1:]), _USUAL_INPUTS)
    return _LEARNING_RATE * math.sqrt(_USUAL_INPUTS / n_inputs)


def _agreement(chosen: np.ndarray, wanted: np.ndarray) -> float:
    if wanted.ndim == 1:
        return float(np.mean(chosen == wanted))
    # A teacher that hardly varies its action is measured against a hundredth of the range.
    return float(1 - np.square(chosen - wanted).mean() / max(wanted.var(axis=0).mean(), 0.02**2))


def _split(n_known: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to fit and those to judge by. The known observations come first, and all of them are fitted."""
    rows = np.arange(n_rows)
    is_held_out = (rows >= n_known) & (rows % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1)
    if not is_held_out.any():
        return rows, rows
    return rows[~is_held_out], rows[is_held_out]


def clone(
    student: Student,
    teacher: Teacher,
    known: Batch | None,
    inputs_of: Callable[[Batch], Batch],
    stage: Stage,
    gamma: float,
    budget: Budget,
) -> Clone:
    """Fit a student to its teacher, in place.

    Args:
        student: The networks.
        teacher: The policy.
        known: Observations that need no step.
        inputs_of: Turns those into the student's inputs.
        stage: Where the student practises. It is not touched without ``env_steps``.
        gamma: The discount of the values.
        budget: The numbers of steps.
    """
    if known is None and not budget.env_steps:
        raise ValueError("this policy brings no observations of its own; pass observations=, or allow some env_steps")
    rng = np.random.default_rng(budget.seed)
    given = []
    if known is not None:
        advice = teacher.advise_on_many(known)
        no_returns = np.full(len(advice.values), np.nan)
        given.append(Lessons(inputs_of(known), student.actions.encode(advice.actions), advice.values, no_returns))
    n_known = sum(len(part.actions) for part in given)

    practice = Practice(stage, teacher, student, gamma, rng) if budget.env_steps else None
    n_rounds = _N_ROUNDS if practice else 1
    with tqdm(total=budget.max_steps, desc="cloning", unit=" updates", delay=2, disable=None, leave=False) as bar:
        fitter = _Fitter(student, budget.max_steps, rng, bar)
        for number in range(1, n_rounds + 1):
            practised = []
            if practice:
                with student.in_mode(training=False):
                    practice.run(math.ceil(budget.env_steps * number / n_rounds), follows_teacher=number == 1)
                practised.append(practice.lessons(n_stale=practice.n_steps // 2))
            if number == 1:
                student.prepare()  # only now, when the teacher has shown that it fits
            lessons = Lessons.joined(given + practised)
            fitted_rows, judged_rows = _split(n_known, len(lessons.actions))
            # The last round gets two shares of the steps.
            share = 1 if number == n_rounds else number / (n_rounds + 1)
            fitter.fit(lessons, fitted_rows, math.ceil(share * budget.max_steps))

    agreement, value_error = fitter.judge(lessons, judged_rows)
    student.finish(fitter.mean, fitter.deviation)
    report = Clone(agreement, value_error, len(lessons.actions), fitter.n_steps, practice.n_steps if practice else 0)
    _warn_of_doubts(report, student, practice)
    return report


def clone_lessons(student: Student, lessons: Lessons, budget: Budget) -> Clone:
    """Fit a student to recorded steps alone, in place. No teacher can label the states that it would reach."""
    student.prepare()
    fitted_rows, judged_rows = _split(0, len(lessons.actions))
    with tqdm(total=budget.max_steps, desc="cloning", unit=" updates", delay=2, disable=None, leave=False) as bar:
        fitter = _Fitter(student, budget.max_steps, np.random.default_rng(budget.seed), bar)
        fitter.fit(lessons, fitted_rows, budget.max_steps)
    agreement, value_error = fitter.judge(lessons, judged_rows)
    student.finish(fitter.mean, fitter.deviation)
    report = Clone(agreement, value_error, len(lessons.actions), fitter.n_steps, 0)
    _warn_of_doubts(report, student, None)
    return report


def _warn_of_doubts(report: Clone, student: Student, practice: Practice | None) -> None:
    doubts = []
    if report.agreement < _POOR_AGREEMENT["discrete" if student.actions.are_discrete else "continuous"]:
        doubts.append(
            f"the network's agreement with the policy is only {report.agreement:.0%}; raise max_steps, env_steps or "
            "the network's size. A policy that has a memory needs a frame stack"
        )
    if student.value_layers and math.isnan(report.value_error):
        doubts.append(
            "the critic was not started, because the policy knows no values and no episode has ended with rewards; "
            "raise env_steps, or record rewards"
        )
    if practice and practice.samples:
        covered = practice.teacher.share_covered(batches.concatenate(practice.samples))
        if covered < _LEAST_COVERED:
            doubts.append(
                f"the policy knows what to do in only {covered:.0%} of the states that were reached; check that it "
                "was learned in this environment, under the same observation wrappers"
            )
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=5)
