"""One number for each pair of several tasks."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any, Literal, get_args

import numpy as np

from gym_transfer import _checks
from gym_transfer.mdp.arrays import Outcomes
from gym_transfer.mdp.finite import FiniteMDP, check_mdp
from gym_transfer.similarity import metrics

Measure = Literal["kantorovich", "hausdorff"]


def without_unused(mdp: FiniteMDP) -> FiniteMDP:
    """The MDP without the states that have no action and no way in, such as walls among numbered cells."""
    pairs, next_states, probabilities, rewards = mdp.outcomes
    has_way_in = np.bincount(next_states, minlength=mdp.n_states) > 0
    used = mdp.live | mdp.terminal | has_way_in
    if used.all():
        return mdp
    new_number = used.cumsum() - 1
    states, actions = np.divmod(pairs, mdp.n_actions)
    outcomes = Outcomes(new_number[states] * mdp.n_actions + actions, new_number[next_states], probabilities, rewards)
    return FiniteMDP(
        used.sum(), mdp.n_actions, outcomes, terminal=mdp.terminal[used], action_mask=mdp.action_mask[used]
    )


def task_distances(
    mdps: Sequence[FiniteMDP], measure: Measure = "kantorovich", metric: Literal["ss2", "song"] = "ss2", **options: Any
) -> np.ndarray:
    """The symmetric matrix of distances between tasks, shape (tasks, tasks).

    SS2 puts a task about 0.001 from itself, and not 0. These numbers describe tasks but do not predict transfer;
    `rank_sources` does.

    Args:
        mdps: The tasks.
        measure: The method of `MDPDistance` that sums up the distances between states.
        metric: ``"ss2"`` or ``"song"``.
        **options: For that metric.
    """
    _checks.choice("measure", measure, get_args(Measure))
    _checks.choice("metric", metric, ("ss2", "song"))
    between = getattr(metrics, f"{metric}_distance")
    tasks = [without_unused(check_mdp("each task", mdp)) for mdp in mdps]
    matrix = np.zeros((len(tasks), len(tasks)))
    for i, j in combinations_with_replacement(range(len(tasks)), 2):
        distance = between(tasks[i], tasks[j], **options)
        matrix[i, j] = getattr(distance, measure)()
        matrix[j, i] = matrix[i, j]
    return matrix
