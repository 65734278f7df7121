"""A task on a map: where episodes start, and where the goals are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer import _checks
from gym_transfer.envs.layout import Layout


@dataclass(frozen=True)
class Task:
    """A solvable task.

    Attributes:
        start: A ``(row, column)``, several, or ``"random"``.
        starts: The states in which an episode may begin, all equally likely.
        goals: The goals' states, each of which ends the episode.
        span: The length of a long shortest path in the goals' region.
    """

    start: Any
    starts: np.ndarray
    goals: np.ndarray
    span: int

    @property
    def goal(self) -> int:
        """The state of the first goal."""
        return int(self.goals[0])

    @cached_property
    def goal_set(self) -> frozenset[int]:
        """The goals, for a quick test."""
        return frozenset(self.goals.tolist())

    def draw_start(self, rng: np.random.Generator) -> int:
        """The first state of an episode."""
        if len(self.starts) == 1:
            return int(self.starts[0])
        return int(self.starts[rng.integers(len(self.starts))])


def _is_random(start: Any) -> bool:
    if isinstance(start, str) and start != "random":
        raise ValueError(f"start must be a (row, column) pair or 'random', got {start!r}")
    return isinstance(start, str)


def _floor_states(layout: Layout, cells: Any, name: str) -> np.ndarray:
    states = layout.states(cells, name)
    if not len(states):
        raise ValueError(f"{name} must hold at least one (row, column) pair")
    holes = states[layout.holes[states]]
    if len(holes):
        raise ValueError(f"{name}={layout.cell(holes[0])} is a hole; choose a floor cell")
    return states


def make_task(layout: Layout, start: Any, goal: Any) -> Task:
    """Check starts and goals. Of several starts, those that are goals are left out."""
    goals = _floor_states(layout, goal, "goal")
    steps = layout.distances(goals)
    if _is_random(start):
        starts = np.flatnonzero(np.isfinite(steps) & (steps > 0))
        farthest_start = start
    else:
        states = _floor_states(layout, start, "start")
        start = layout.named(states)
        starts = np.setdiff1d(states, goals)
        if not len(starts):
            raise ValueError(f"start and goal are both {layout.cell(states[0])}; move one of them")
        farthest_start = layout.cell(starts[steps[starts].argmax()])
    if not len(starts) or np.isinf(steps[starts]).any():
        which = f"goal={layout.cell(goals[0])}" if len(goals) == 1 else "every goal"
        raise ValueError(f"{which} is unreachable from start={farthest_start!r}; move one, or open a way")

    _, _, span = layout.far_pair(goals[0])
    if len(goals) > 1:  # they may lie in several regions
        span = max(span, int(steps[np.isfinite(steps)].max()))
    return Task(start, starts, goals, span)


def _marked(layout: Layout, start: Any, goal: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Return the start and the goal, with the map's marks in place of what is None.

    Cells that are marked as either are starts. If no goal is marked, one of them is drawn as the goal instead.
    """
    if goal is None:
        goal = layout.goal
    either = layout.states(layout.either)
    given_start = layout.start if start is None else start
    starts = either[:0] if given_start is None else layout.states(given_start, "start")

    candidates = np.setdiff1d(either, starts)
    if goal is None and len(candidates):
        chosen = rng.choice(candidates)
        goal = layout.cell(chosen)
        either = either[either != chosen]
    if start is None:
        start = layout.named(np.union1d(starts, either))
    return start, goal


def draw_task(layout: Layout, task_seed: int, start: Any = None, goal: Any = None) -> Task:
    """Fill in what was not given: from the map's marks in task 0, and otherwise at random.

    A drawn end lies in the farther half of the cells as seen from the other end, so that no task is trivial.
    """
    rng = np.random.default_rng(_checks.integer("task_seed", task_seed))
    random = _is_random(start)
    origin = None if random else start
    if task_seed == 0:
        origin, goal = _marked(layout, origin, goal, rng)

    def far_from(cells: Any, name: str) -> Any:
        states = _floor_states(layout, cells, name)
        steps = np.nan_to_num(layout.distances(states), posinf=-1)
        if steps.max() == 0:
            raise ValueError(
                f"every other cell is unreachable from {name}={layout.cell(states[0])}; move it, or open a way"
            )
        return layout.cell(int(rng.choice(np.flatnonzero(steps >= steps.max() / 2))))

    if origin is None and goal is None:
        origin = layout.cell(rng.choice(layout.largest_region()))
    elif origin is None:
        origin = far_from(goal, "goal")
    if goal is None:
        goal = far_from(origin, "start")
    return make_task(layout, start if random else origin, goal)


def apply_options(layout: Layout, task: Task, options: dict[str, Any] | None) -> Task:
    """The task after ``reset(options=...)``."""
    if not options:
        return task
    for name, value in options.items():
        if name not in ("start", "goal"):
            raise ValueError(f"unknown reset option {name!r}={value!r}; the options are 'start' and 'goal'")
    return make_task(layout, options.get("start", task.start), options.get("goal", layout.cells[task.goals]))
