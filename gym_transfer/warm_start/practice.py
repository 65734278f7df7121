"""Running a student in its environment, with the teacher's advice on every state that it reaches."""

from typing import NamedTuple, Protocol

import numpy as np

from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.teacher import Teacher
from gym_transfer.warm_start.returns import discounted_returns
from gym_transfer.warm_start.students import NOISE, SPREAD, Student

_MOST_SAMPLES = 200


class View(NamedTuple):
    """The present state of each environment, as the student's inputs and as the teacher's observations.

    ``allowed`` tells which Discrete actions may be taken there, if some may not.
    """

    inputs: Batch
    observations: Batch
    allowed: np.ndarray | None = None


class Outcome(NamedTuple):
    """A step of each environment. Where an episode has ended, ``view`` shows the start of the next."""

    view: View
    rewards: np.ndarray
    terminated: np.ndarray
    is_over: np.ndarray


class Stage(Protocol):
    """One or more environments."""

    def reset(self) -> View:
        """Begin an episode in each."""

    def step(self, actions: np.ndarray) -> Outcome:
        """Take an action in each."""


class Lessons(NamedTuple):
    """Some states: the student's inputs, the teacher's encoded actions and values, and the returns that followed."""

    inputs: Batch
    actions: np.ndarray
    values: np.ndarray
    returns: np.ndarray

    @staticmethod
    def joined(parts: "list[Lessons]") -> "Lessons":
        return Lessons(*[batches.concatenate(column) for column in zip(*parts, strict=True)])


class Practice:
    """All steps that were taken. An episode that one call of `run` leaves unfinished goes on in the next.

    Attributes:
        n_steps: Their number, summed over the environments.
        samples: The teacher's observations at some of them.
    """

    def __init__(
        self, stage: Stage, teacher: Teacher, student: Student, gamma: float, rng: np.random.Generator
    ) -> None:
        self.stage = stage
        self.teacher = teacher
        self.student = student
        self.gamma = gamma
        self.rng = rng
        self.n_steps = 0
        self.samples: list[Batch] = []
        self._lessons: list[Lessons] = []
        self._view = stage.reset()
        self._rewards: list[list[float]] = [[] for _ in range(batches.length(self._view.inputs))]

    def lessons(self, n_stale: int) -> Lessons:
        """Return the lessons of all steps. The returns of the first ``n_stale``, a worse student's, are left out."""
        lessons = Lessons.joined(self._lessons)
        if np.isfinite(lessons.returns[n_stale:]).any():
            lessons.returns[:n_stale] = np.nan
        return lessons

    def run(self, until: int, follows_teacher: bool) -> None:
        """Take steps until there are so many in all."""
        sample_every = max((until - self.n_steps) // len(self._rewards) // _MOST_SAMPLES, 1)
        self.samples = []
        while self.n_steps < until:
            if len(self._lessons) % sample_every == 0 or not self.samples:
                self.samples.append(self._view.observations)
            self._step(follows_teacher)

    def _step(self, follows_teacher: bool) -> None:
        view = self._view
        actions = self.student.actions
        is_first = np.array([not rewards for rewards in self._rewards])
        self.teacher.allowed = view.allowed
        advice = self.teacher.advise(view.observations, is_first)
        advised = actions.encode(advice.actions)
        self._lessons.append(Lessons(view.inputs, advised, advice.values, np.full(len(advised), np.nan)))

        chosen = advised
        if not follows_teacher:
            chosen = self.student.greedy(self.student.answer(view.inputs).choices)
        chosen = self._with_noise(chosen)
        if view.allowed is not None:
            chosen = np.where(view.allowed[np.arange(len(chosen)), chosen], chosen, advised)
        taken = actions.decode(chosen)
        self.teacher.notice(taken)
        outcome = self.stage.step(taken)
        self._view = outcome.view
        self.n_steps += len(taken)
        for env, rewards in enumerate(self._rewards):
            rewards.append(float(outcome.rewards[env]))
            if outcome.is_over[env]:
                self._end_episode(env, bool(outcome.terminated[env]))

    def _with_noise(self, chosen: np.ndarray) -> np.ndarray:
        """Explore as the student will when it learns on, so that it is taught the states that it will then be in."""
        if not self.student.actions.are_discrete:
            return (chosen + NOISE * self.rng.standard_normal(chosen.shape)).clip(-1, 1)
        random = self.rng.integers(self.student.actions.width, size=len(chosen))
        return np.where(self.rng.random(len(chosen)) < SPREAD, random, chosen)

    def _end_episode(self, env: int, terminated: bool) -> None:
        returns = discounted_returns(np.array(self._rewards[env]), terminated, self.gamma)
        for lesson, value in zip(self._lessons[-len(returns) :], returns, strict=True):
            lesson.returns[env] = value
        self._rewards[env].clear()
