"""How a learned world says that a plan should not be trusted, or cannot be made."""

import warnings

import numpy as np

from gym_transfer.states.observations import TASK_KEY, is_goal_conditioned
from gym_transfer.worlds.experience.store import Experience
from gym_transfer.worlds.places.check import WorldCheck
from gym_transfer.worlds.places.planning import outcomes
from gym_transfer.worlds.places.planning.planner import Planner
from gym_transfer.worlds.places.planning.tasks import PlaceTask
from gym_transfer.worlds.places.steps import PlaceSteps
from gym_transfer.worlds.tasks import MISSING_REWARDS

_LEAST_EXPLAINED = 0.3
_FEWEST_UNUSUAL_REWARDS = 20
# In a world of momentum, such as a pendulum's, about nine crossings in ten have no reverse.
_MOST_ONE_WAY = 0.7
# A place pays nearly the most if it falls short by less than this share of the most's lead over the usual reward.
_NEARLY_THE_MOST = 0.05
_LOOK_AHEADS_OF_A_REST = 8


def warn_of_problems(check: WorldCheck, stacklevel: int) -> None:
    """Warn if the world has failed its check."""
    if check.problems:
        warnings.warn(f"this world may not have learned. {' '.join(check.problems)}", stacklevel=stacklevel)


def refuse_missing_rewards(present: PlaceSteps) -> None:
    """Refuse a recorded task whose steps do not say what to do."""
    if present.n_steps and not present.has_reward.any():
        raise ValueError(MISSING_REWARDS)
    present = present.select(present.has_reward)
    if not present.terminated.any() and len(np.unique(present.rewards)) <= 1:
        raise ValueError(
            f"none of this task's {present.n_steps:,} steps has ended an episode or paid more than another, so there "
            "is nothing to plan for. Let an Explorer find the goal, or name one with goal="
        )


def warn_of_unexplained_rewards(present: PlaceSteps, task: PlaceTask, check: WorldCheck) -> None:
    """Warn if the recorded rewards may depend on a distractor, which the places know nothing of."""
    if not check.left_out or np.count_nonzero(present.rewards != task.usual_reward) < _FEWEST_UNUSUAL_REWARDS:
        return
    explained = 1 - np.var(present.rewards - task.rewards[present.ends]) / np.var(present.rewards)
    if explained < _LEAST_EXPLAINED:
        warnings.warn(
            f"the places explain only {explained:.0%} of this task's rewards, which may depend on what was left out: "
            f"{check.left_out}. Name the task with goal= or reward=, or pass ignore_distractors=False",
            stacklevel=5,
        )


def _longest_stay(steps: PlaceSteps, is_inside: np.ndarray) -> int:
    """Return the most steps in a row that one segment has spent in these places, counting the step that left them."""
    stays = is_inside[steps.ends] & (steps.room > 0)
    return int(np.diff(np.flatnonzero(~stays), prepend=-1).max())


def warn_of_untried_rest(planner: Planner, task: PlaceTask) -> None:
    """Warn if the task is to hold a spot against momentum, and no recorded episode has done so.

    The few steps that have passed through such a spot cannot tell where in it the agent can rest.
    """
    place_map = planner.place_map
    lead = task.rewards.max() - task.usual_reward
    if not task.pays_for_staying or lead <= 0 or place_map.step_sizes.are_distinct_states(place_map.actions):
        return
    if outcomes.share_one_way(planner.moves, place_map.n_places) <= _MOST_ONE_WAY:
        return
    longest = _longest_stay(planner.steps, task.rewards >= task.rewards.max() - _NEARLY_THE_MOST * lead)
    if longest < min(_LOOK_AHEADS_OF_A_REST * place_map.choices.look_ahead, planner.steps.room.max() / 2):
        warnings.warn(
            "this task pays for holding one spot against momentum, and no recorded episode has stayed there for more "
            f"than {longest} steps. The plan may reach the spot and fall off; let an Explorer practise the task first",
            stacklevel=4,
        )


def has_several_goals(experience: Experience) -> bool:
    """Whether the recorded task is really many, in a goal-conditioned environment."""
    if not is_goal_conditioned(experience.observation_space):
        return False
    segments = [segment for segment in experience.all() if segment.task == experience.task]
    return len({segment.observations[TASK_KEY][row].tobytes() for segment in segments for row in (0, -1)}) > 1
