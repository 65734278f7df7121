"""How the steps that a world gives back tell its tasks apart."""

from collections.abc import Hashable


def task_label(task: int, present_task: int, known_goal: Hashable) -> Hashable:
    """Return what `Trajectories.goals` holds for a task, so that a fit to them keeps the tasks apart."""
    if task == present_task and (known_goal is not None or task == 0):
        return known_goal
    return f"task {task}"
