"""Counting the cost of continuous actions. A plan pushes with one share of their full force, the one that pays best."""

from dataclasses import replace

import numpy as np

from gym_transfer.control.places import means_by_place
from gym_transfer.worlds.places.planning.problem import Problem, Solution
from gym_transfer.worlds.places.steps import PlaceSteps

EFFORTS = 2 ** (-np.arange(9) / 2)

# The actions have a cost if their size explains this share of what the places leave unexplained of the rewards.
_LEAST_EXPLAINED = 0.2
_FEWEST_STEPS = 100
_ROUNDING = 1e-4


def _sizes(pushes: np.ndarray) -> np.ndarray:
    return np.hstack([np.abs(pushes), np.square(pushes)], dtype=float)


def without_costs(steps: PlaceSteps, n_places: int) -> tuple[PlaceSteps, np.ndarray | None]:
    """Return the steps as if force were free, and what it pays at each of the `EFFORTS`, or None if it has no cost.

    The cost is fitted as a sum over the sizes and the squares of an action's numbers.
    """
    known = steps.select(steps.has_reward & ~steps.terminated & np.isfinite(steps.pushes).all(axis=1))
    if known.n_steps < _FEWEST_STEPS or not known.pushes.any():
        return steps, None
    columns = np.column_stack([known.rewards, _sizes(known.pushes)])
    columns -= means_by_place(columns, known.ends, n_places)[known.ends]
    weights, *_ = np.linalg.lstsq(columns[:, 1:], columns[:, 0], rcond=None)
    # The local policy stretches each action until its largest number meets a bound.
    stretched = known.pushes / np.maximum(np.abs(known.pushes).max(axis=1, keepdims=True), 1e-12)
    rewards = np.array([_sizes(effort * stretched).mean(axis=0) @ weights for effort in EFFORTS])
    is_explained = np.var(columns[:, 1:] @ weights) > _LEAST_EXPLAINED * np.var(columns[:, 0])
    if not is_explained or rewards[0] >= rewards[-1]:
        return steps, None
    paid = np.nan_to_num(_sizes(steps.pushes) @ weights, nan=float(np.mean(_sizes(known.pushes) @ weights)))
    unit = -_ROUNDING * rewards[0]  # steps that paid alike but for their force must come out equal
    return steps._replace(rewards=np.round((steps.rewards - paid) / unit) * unit), rewards


def _at_effort(problem: Problem, effort: float, extra: float) -> Problem:
    """The speed is taken to be in proportion to the effort. Resting where the task pays most needs none."""
    task = problem.task
    extras = np.full(len(task.rewards), extra)
    if task.pays_for_staying:
        extras[task.rewards.argmax()] = 0
    task = task._replace(rewards=task.rewards + extras, usual_reward=task.usual_reward + extra, effort=effort)
    return replace(problem, task=task, moves=problem.moves._replace(durations=problem.moves.durations / effort))


def solved(problem: Problem, starts: np.ndarray) -> tuple[Problem, Solution]:
    """Return the problem at the effort whose value is highest in the ``starts``, or else anywhere, and its solution."""
    if problem.task.effort_rewards is None:
        return problem, problem.solve()
    problems = [_at_effort(problem, *each) for each in zip(EFFORTS.tolist(), problem.task.effort_rewards, strict=True)]
    judged = starts if len(starts) else slice(None)
    return max(((each, each.solve()) for each in problems), key=lambda pair: pair[1].values[judged].mean())
