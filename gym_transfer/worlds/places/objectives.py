"""An `Objective` in a learned world. It speaks of whole steps, so it is asked about the stored ones."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.places.fit.fit_state import located_steps
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.planning import tasks
from gym_transfer.worlds.places.planning.efforts import without_costs
from gym_transfer.worlds.places.planning.planner import Planner
from gym_transfer.worlds.places.planning.tasks import PlaceTask
from gym_transfer.worlds.places.steps import PlaceSteps
from gym_transfer.worlds.tasks import Outcomes, Task

_LEAST_EXPLAINED = 0.3


def objective_task(planner: Planner, task: Task, segments: Sequence[Segment]) -> PlaceTask:
    """Return the task in which the stored steps pay and end as the objective says."""
    assert task.objective is not None
    place_map = planner.place_map
    has_endings = task.objective.terminal is not None
    steps = reduce(PlaceSteps.joined, [_relabelled(task, *each) for each in located_steps(place_map, segments)])
    tasks.check_functions(Outcomes(steps.rewards, steps.terminated if has_endings else None))
    steps, effort_rewards = without_costs(steps, place_map.n_places)
    if effort_rewards is not None and np.ptp(steps.rewards) == 0 and not steps.terminated.any():
        raise ValueError("this objective only charges for force, so there is no place to plan for")

    rows, is_entered = _samples(place_map, steps)
    rewards = np.where(is_entered, steps.rewards[rows], steps.usual_reward())
    endings = steps.terminated[rows] & is_entered if has_endings else None
    points = np.where(is_entered[:, None], steps.points[rows], place_map.centers[place_map.example_places])
    place_task = tasks.task_of_samples(place_map, planner.hazards, Outcomes(rewards, endings), points)

    # The samples show where in a place to head for, and all steps together what it pays.
    n_places = place_map.n_places
    place_task = place_task._replace(
        rewards=tasks.mean_on_entering(steps.rewards, steps, n_places, steps.usual_reward()),
        effort_rewards=effort_rewards,
    )
    if has_endings:
        place_task = place_task._replace(endings=tasks.mean_on_entering(steps.terminated, steps, n_places))
    if not place_map.actions.are_discrete:
        _refuse_pay_for_moving(task, place_task, steps, segments)
    return planner.with_outcomes_of_moves(place_task, steps, has_endings)


def _whole_steps(segments: Sequence[Segment]) -> tuple[Batch, np.ndarray, Batch]:
    left = [batches.select(segment.observations, slice(None, -1)) for segment in segments]
    entered = [batches.select(segment.observations, slice(1, None)) for segment in segments]
    actions = np.concatenate([segment.actions for segment in segments])
    return batches.concatenate(left), actions, batches.concatenate(entered)


def _relabelled(task: Task, segments: Sequence[Segment], steps: PlaceSteps) -> PlaceSteps:
    """Return the steps whose next observation is known, with the task's rewards and endings."""
    is_seen = np.ones(steps.n_steps, dtype=bool)
    is_seen[steps.room == 0] = [segment.end_is_seen for segment in segments]
    rewards, endings = task.outcomes(*batches.select(_whole_steps(segments), is_seen))
    if endings is None:
        endings = np.zeros(len(rewards), dtype=bool)
    return steps.select(is_seen)._replace(rewards=rewards, terminated=endings, has_reward=np.ones_like(endings))


def _samples(place_map: PlaceMap, steps: PlaceSteps) -> tuple[np.ndarray, np.ndarray]:
    """Return a step into each place for each of its examples, spread over all, and whether that place has any."""
    counts = np.bincount(steps.ends, minlength=place_map.n_places)
    firsts = np.cumsum(counts) - counts
    positions = firsts[:, None] + np.arange(place_map.n_examples) * counts[:, None] // place_map.n_examples
    rows = np.argsort(steps.ends, kind="stable")[positions.ravel().clip(max=steps.n_steps - 1)]
    return rows, counts[place_map.example_places] > 0


def _refuse_pay_for_moving(task: Task, place_task: PlaceTask, steps: PlaceSteps, segments: Sequence[Segment]) -> None:
    """With continuous actions a plan knows only what places pay and force costs, so that must be most of it."""
    unexplained = np.var(steps.rewards - place_task.rewards[steps.ends])
    if unexplained <= (1 - _LEAST_EXPLAINED) * np.var(steps.rewards):
        return
    # A goal that is smaller than a place is unexplained too, and is no fault.
    left, actions, entered = _whole_steps(segments[:: max(1, len(segments) // 50)])
    others = 0 * actions if place_task.effort_rewards is None else -actions
    if np.array_equal(task.outcomes(left, actions, entered).rewards, task.outcomes(entered, others, entered).rewards):
        return
    raise ValueError(
        "with continuous actions, a learned world plans by what entering each place pays and by the cost of force, "
        "but most of this objective depends on the action's direction or on the observation that is left. Write it as "
        "a function of next_observations, or use a DynamicsWorld"
    )
