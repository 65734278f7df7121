"""A task in a learned world: what entering each place pays, and how often it ends the episode."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.control.places import means_by_place, nearest, spread_out, squared_distances
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.states.observations import check_observation
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.steps import PlaceSteps
from gym_transfer.worlds.tasks import Outcomes, Task, short

# Observations look alike if they differ by less than so many usual steps.
_LOOK_ALIKE = 1.0
# A place holds a partial goal if that lies within so many deviations of the mean of its examples.
_DEVIATIONS_TO_THE_RIM = 2.0
_MOST_COMPARED = 256
_ROUNDING = 1e-9

FAR = 3.0
"""A goal lies far from the data if no example is within so many times the `usual_gap`."""


class PlaceTask(NamedTuple):
    """A task.

    Attributes:
        rewards: The mean reward of a step that enters each place, or stays in it.
        endings: The chance that such a step ends the episode.
        aims: The point to head for in each place. Where only a part of the place pays, it lies in that part.
        usual_reward: What a step pays as a rule.
        goals: The places of the goals, if the task is to reach one.
        move_rewards: The mean reward of each move, if the task was recorded and so may pay by the action too.
        move_endings: Likewise, the chance that each move ends the episode.
        summit: The point that pays most, if it pays to stay there.
        summit_places: The places around it, from which the local policy heads straight for it.
        effort_rewards: If continuous actions have a cost, what force pays at each of the `EFFORTS`, beside ``rewards``.
        effort: The share of their full force with which the plan uses them.
    """

    rewards: np.ndarray
    endings: np.ndarray
    aims: np.ndarray
    usual_reward: float = 0.0
    goals: np.ndarray | None = None
    move_rewards: np.ndarray | None = None
    move_endings: np.ndarray | None = None
    summit: np.ndarray | None = None
    summit_places: np.ndarray | None = None
    effort_rewards: np.ndarray | None = None
    effort: float = 1.0

    @property
    def pays_for_staying(self) -> bool:
        """Whether the place that pays most lets the episode go on."""
        return bool(self.endings[self.rewards.argmax()] == 0)

    @property
    def pays_only_somewhere(self) -> bool:
        """Whether a value of 0 means that no reward is in reach."""
        return self.usual_reward == 0 and self.rewards.min() >= 0 and self.rewards.max() > 0


def mean_on_entering(values: np.ndarray, steps: PlaceSteps, n_places: int, default: float = 0.0) -> np.ndarray:
    counts = np.bincount(steps.ends, minlength=n_places)
    sums = np.bincount(steps.ends, values, n_places)
    return np.where(counts > 0, sums / np.maximum(counts, 1), default)


def _aims(place_map: PlaceMap, points: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the mean of these points in each place, or its centre if it has none of them."""
    aims = place_map.centers.copy()
    aims[places] = means_by_place(points, places, place_map.n_places)[places]
    return aims


def _best_around(place_map: PlaceMap, best_place: Any, places: np.ndarray, pays: np.ndarray) -> np.ndarray:
    """Return which examples around the best place pay most, taking as many as one place has.

    The best spot seldom lies in the middle of a place. If each place around it kept its own aim, the agent would swing
    between them, so they all head for the mean of these examples.
    """
    is_near = place_map.steps_between(places, best_place) <= place_map.choices.look_ahead
    ranked_pays = np.sort(pays[is_near])[::-1]
    return is_near & (pays > ranked_pays[min(place_map.n_examples, len(ranked_pays) - 1)])


def hazards(place_map: PlaceMap, present: PlaceSteps) -> np.ndarray:
    """Return the chance that entering each place ends an episode of the present task without a win."""
    return mean_on_entering(present.terminated & ~present.wins(), present, place_map.n_places)


def recorded_task(place_map: PlaceMap, present: PlaceSteps) -> PlaceTask:
    """Return the task whose steps these are. A place that they have not entered pays the usual reward."""
    usual_reward = present.usual_reward()
    sought = present.worth_seeking()
    return PlaceTask(
        rewards=mean_on_entering(present.rewards, present, place_map.n_places, usual_reward),
        endings=mean_on_entering(present.terminated, present, place_map.n_places),
        aims=_aims(place_map, present.points[sought], present.ends[sought]),
        usual_reward=usual_reward,
    )


def task_of_places(place_map: PlaceMap, endings: np.ndarray, goals: np.ndarray) -> PlaceTask:
    """Return the task in which entering one of the ``goals`` pays 1 and ends the episode."""
    rewards = np.zeros(place_map.n_places)
    rewards[goals] = 1
    return PlaceTask(rewards, np.maximum(endings, rewards), place_map.centers, goals=goals)


def nearest_task(place_map: PlaceMap, endings: np.ndarray, points: np.ndarray, distances: np.ndarray) -> PlaceTask:
    """Return the task to reach the examples, at these ``points``, whose ``distances`` from a goal are least."""
    places = place_map.example_places
    best_place = places[distances.argmin()]
    if place_map.actions.are_discrete:
        return task_of_places(place_map, endings, np.unique(places[distances == distances.min()]))
    is_best = _best_around(place_map, best_place, places, -distances)
    is_best[distances.argmin()] = True
    task = task_of_places(place_map, endings, np.unique(places[is_best]))
    return task._replace(summit=points[is_best].mean(axis=0), summit_places=task.goals)


def _places_that_show(place_map: PlaceMap, goals: Batch) -> np.ndarray:
    """Return the places whose latest observations look like one of the goals, whatever led up to them."""
    n_values = place_map.features.n_values
    typical = place_map.familiarity.typical_features[:, :n_values]
    distances = squared_distances(place_map.features(goals)[:, :n_values], typical)
    margin = (_LOOK_ALIKE * place_map.step_sizes.usual) ** 2
    return np.flatnonzero((distances <= distances.min(axis=1, keepdims=True) + margin).any(axis=0))


def usual_gap(place_map: PlaceMap, values: np.ndarray) -> float:
    """Return how far the examples' ``values`` usually lie apart, within a place and from one place to the next."""
    by_place = values.reshape(place_map.n_places, place_map.n_examples, -1)
    means = by_place.mean(axis=1)
    squares = squared_distances(spread_out(means, _MOST_COMPARED), means).clip(min=0)
    gaps = np.sqrt(np.where(squares > _ROUNDING * squares.max(), squares, np.inf).min(axis=1))
    return float(np.median(np.where(np.isfinite(gaps), gaps, 0)) + np.median(np.sqrt(by_place.var(axis=1).sum(axis=1))))


def _check_goals(place_map: PlaceMap, task: Task, is_familiar: np.ndarray) -> None:
    """Refuse goals that are like nothing seen. If all lie just outside the data, the plan can still lead close."""
    if is_familiar.all():
        return
    goals = task.goals or []
    is_far = task.distances(place_map.examples).min(axis=0) > FAR * usual_gap(
        place_map, task.values(place_map.examples)
    )
    is_refused = ~is_familiar & (is_far | is_familiar.any())
    first = int(is_refused.argmax()) if is_refused.any() else 0
    name = "the goal" if len(goals) == 1 else f"goal number {first}"
    message = f"{name}, {short(goals[first])}, is like nothing that this world has seen"
    advice = "Check that it comes from the same environment and wrappers, or record steps that reach it"
    if is_refused.any():
        raise ValueError(f"{message}. {advice}")
    warnings.warn(f"{message}, so the plan leads only to a place that resembles it. {advice}", stacklevel=6)


def goal_task(place_map: PlaceMap, endings: np.ndarray, task: Task, is_within_reach: np.ndarray) -> PlaceTask:
    """Return `task_of_places` for goals that are observations."""
    goals = task.goals or []
    for goal in goals:
        check_observation(goal, place_map.observation_space)
    batch = batches.stack(goals, place_map.observation_space)
    if place_map.features.is_covered(place_map.features(batch)).any():
        raise ValueError("the agent cannot be seen in a goal's picture, since a distractor covers it; give another one")
    located = place_map.locate(batch)
    _check_goals(place_map, task, located.is_familiar)
    if place_map.clones is not None:
        looks = place_map.clones.looks
        return task_of_places(place_map, endings, np.flatnonzero(np.isin(looks, looks[located.places])))
    if place_map.history.length:
        return task_of_places(place_map, endings, _places_that_show(place_map, batch))
    places = located.places
    points = located.points
    if not place_map.actions.are_discrete:
        # Some places on the fringe have only ever been left. The local policy gets there from within its horizon.
        neighbors = np.flatnonzero(is_within_reach)[nearest(points, place_map.centers[is_within_reach])]
        is_next_to = place_map.steps_between(places, neighbors) <= place_map.horizon
        places = np.append(places, neighbors[is_next_to])
        points = np.vstack([points, points[is_next_to]])
    # The mean of several goals need not be a goal, so a place that has several heads for its first.
    places, firsts = np.unique(places, return_index=True)
    aims = _aims(place_map, points[firsts], places)
    return task_of_places(place_map, endings, places)._replace(aims=aims)


def partial_goal_task(place_map: PlaceMap, endings: np.ndarray, task: Task) -> PlaceTask:
    """Return `task_of_places` for goals that give only some entries. Any place that holds one will do."""
    shape = (place_map.n_places, place_map.n_examples)
    values = task.values(place_map.examples).reshape(*shape, -1)
    radii = _DEVIATIONS_TO_THE_RIM * np.sqrt(values.var(axis=1).sum(axis=1))
    gaps = np.linalg.norm(values.mean(axis=1)[:, None] - task.goal_values(), axis=2)
    holds = (gaps <= radii[:, None]) | np.isclose(gaps, 0)
    distances = task.distances(place_map.examples)
    _check_goals(place_map, task, holds.any(axis=0))
    nearest_places = place_map.example_places[distances.argmin(axis=0)]
    places = np.union1d(np.flatnonzero(holds.any(axis=1)), nearest_places)
    place_task = task_of_places(place_map, endings, places)
    if place_map.has_memory or place_map.actions.are_discrete:
        return place_task

    points = place_map.points(place_map.examples)
    closeness = -distances.min(axis=1)
    aims = place_map.centers.copy()
    for place in places:
        is_best = _best_around(place_map, place, place_map.example_places, closeness)
        if is_best.any():
            aims[place] = points[is_best].mean(axis=0)
    return place_task._replace(aims=aims)


def function_task(place_map: PlaceMap, endings: np.ndarray, task: Task) -> PlaceTask:
    """Return the task that ``reward=`` names. Its functions are averaged over the examples of each place."""
    examples = [place_map.example(*index) for index in np.ndindex(place_map.n_places, place_map.n_examples)]
    outcomes = task.on_entering(examples)
    check_functions(outcomes)
    # With a memory, an example has no history, and so no point of its own.
    points = None if place_map.has_memory else place_map.points(place_map.examples)
    return task_of_samples(place_map, endings, outcomes, points)


def check_functions(outcomes: Outcomes) -> None:
    """Refuse a reward that never pays, and warn of a terminal that never holds."""
    if not outcomes.rewards.any():
        raise ValueError(
            "reward is 0 in every example of every place, so there is nothing to plan for. Widen the region that pays, "
            "or name an observation in it with goal="
        )
    if outcomes.endings is not None and not outcomes.endings.any():
        warnings.warn("terminal is false in every example of every place, so no episode ends", stacklevel=6)


def task_of_samples(
    place_map: PlaceMap, endings: np.ndarray, outcomes: Outcomes, points: np.ndarray | None
) -> PlaceTask:
    """Return the task that has these outcomes at these points, which are as many in each place as it has examples."""
    shape = (place_map.n_places, place_map.n_examples)
    pays = outcomes.rewards.reshape(shape)
    ends = np.zeros(shape, dtype=bool)
    if outcomes.endings is not None:
        ends = outcomes.endings.reshape(shape)
        endings = ends.mean(axis=1)

    usual_reward = 0.0
    if not ends.all():
        usual_reward = float(np.quantile(pays[~ends], 0.5, method="lower"))
    worth = pays - usual_reward * ends  # an ending saves at least one usual cost, or loses one usual reward
    task = PlaceTask(pays.mean(axis=1), endings, place_map.centers, usual_reward)
    if points is None:
        return task

    places = place_map.example_places
    is_best = worth == worth.max(axis=1, keepdims=True)
    is_best[is_best.all(axis=1)] = False
    task = task._replace(aims=_aims(place_map, points[is_best.ravel()], places[is_best.ravel()]))
    if place_map.actions.are_discrete or not task.pays_for_staying:
        return task
    is_at_summit = _best_around(place_map, task.rewards.argmax(), places, pays.ravel())
    if not is_at_summit.any():
        return task
    return task._replace(summit=points[is_at_summit].mean(axis=0), summit_places=np.unique(places[is_at_summit]))
