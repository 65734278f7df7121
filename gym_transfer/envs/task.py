"""A task on a map: where episodes start, and where the goal is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_transfer import _checks
from gym_transfer.envs.layout import Layout


@dataclass(frozen=True)
class Task:
    """A solvable task.

    Attributes:
        start: A ``(row, column)``, or ``"random"``.
        starts: The states in which an episode may begin, all equally likely.
        goal: The goal's state.
        span: The length of a long shortest path in the goal's region.
    """

    start: Any
    starts: np.ndarray
    goal: int
    span: int

    def draw_start(self, rng: np.random.Generator) -> int:
        """The first state of an episode."""
        return int(self.starts[0 if len(self.starts) == 1 else rng.integers(len(self.starts))])


def _is_random(start: Any) -> bool:
    if isinstance(start, str) and start != "random":
        raise ValueError(f"start must be a (row, column) pair or 'random', got {start!r}")
    return isinstance(start, str)


def _floor_state(layout: Layout, cell: Any, name: str) -> int:
    state = layout.state(cell, name)
    if layout.holes[state]:
        raise ValueError(f"{name}={layout.cell(state)} is a hole; choose a floor cell")
    return state


def make_task(layout: Layout, start: Any, goal: Any) -> Task:
    """Check a start and a goal."""
    goal_state = _floor_state(layout, goal, "goal")
    steps = layout.distances(goal_state)
    starts = np.flatnonzero(np.isfinite(steps) & (steps > 0))
    if not _is_random(start):
        state = _floor_state(layout, start, "start")
        start, starts = layout.cell(state), starts[starts == state]
        if state == goal_state:
            raise ValueError(f"start and goal are both {start}; move one of them")
    if not len(starts):
        raise ValueError(f"goal={layout.cell(goal_state)} is unreachable from start={start!r}; move one, or open a way")
    return Task(start, starts, goal_state, layout.far_pair(goal_state)[2])


def draw_task(layout: Layout, task_seed: int, start: Any = None, goal: Any = None) -> Task:
    """Fill in what was not given: from the map's marks in task 0, and otherwise at random.

    A drawn end lies in the farther half of the cells as seen from the other end, so that no task is trivial.
    """
    rng = np.random.default_rng(_checks.integer("task_seed", task_seed))
    random = _is_random(start)
    origin = None if random else start
    if task_seed == 0:
        origin = layout.start if origin is None else origin
        goal = layout.goal if goal is None else goal

    def far_from(cell: Any, name: str) -> Any:
        steps = np.nan_to_num(layout.distances(_floor_state(layout, cell, name)), posinf=-1)
        if steps.max() == 0:
            raise ValueError(f"every other cell is unreachable from {name}={cell}; move it, or open a way")
        return layout.cell(rng.choice(np.flatnonzero(steps >= steps.max() / 2)))

    if origin is None:
        origin = layout.cell(rng.choice(layout.largest_region())) if goal is None else far_from(goal, "goal")
    return make_task(layout, start if random else origin, far_from(origin, "start") if goal is None else goal)


def apply_options(layout: Layout, task: Task, options: dict[str, Any] | None) -> Task:
    """The task after ``reset(options=...)``."""
    if not options:
        return task
    for name in options.keys() - {"start", "goal"}:
        raise ValueError(f"unknown reset option {name!r}={options[name]!r}; the options are 'start' and 'goal'")
    return make_task(layout, options.get("start", task.start), options.get("goal", layout.cell(task.goal)))
