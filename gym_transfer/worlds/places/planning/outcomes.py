"""What each choice in each place may lead to, as a small MDP.

With Discrete actions, the choices are the actions, and their outcomes are counted. With continuous ones, the choices
are *options*: each edge out of a place is one, which the local policy carries out in a few steps, and staying in the
place is another.
"""

from typing import TYPE_CHECKING

import numpy as np

from gym_transfer.control.places import squared_distances
from gym_transfer.mdp.assemble import Steps
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.planning.moves import LAST_RESORT, Moves
from gym_transfer.worlds.places.planning.tasks import PlaceTask
from gym_transfer.worlds.task_steps import TaskSteps

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csr_array

# A Discrete action that was tried n times counts as _DOUBT / n steps slower.
_DOUBT = 0.5
# In telling where a place's jumps lead, those from the places around it count like so many of its own.
_WEIGHT_OF_NEARBY_JUMPS = 20


def counted(moves: Moves, task: PlaceTask, n_actions: int) -> Steps:
    """Return the outcomes of Discrete actions."""
    rewards = task.rewards[moves.ends]
    endings = task.endings[moves.ends]
    if task.move_rewards is not None and task.move_endings is not None:
        rewards = task.move_rewards
        endings = task.move_endings
    pairs = moves.origins * n_actions + moves.columns
    outcomes = _split_by_ending(pairs, moves.ends, moves.counts, rewards, endings)

    # An action that was given up all but stays where it is.
    stuck = np.unique(pairs[moves.durations >= LAST_RESORT])
    places = stuck // n_actions
    weights = LAST_RESORT * np.bincount(pairs, moves.counts)[stuck]
    stays = Steps(stuck, places, np.zeros(len(stuck), dtype=bool), weights, np.full(len(stuck), min(rewards.min(), 0)))
    return Steps(*map(np.append, outcomes, stays))


def with_doubt(outcomes: Steps, moves: Moves, task: PlaceTask, n_actions: int, gamma: float) -> TaskSteps:
    """Give each action a small weight of getting lost, which matters only where it was rarely tried."""
    pairs = np.unique(outcomes.pairs)
    lost = Steps(
        pairs=pairs,
        next_states=pairs // n_actions,
        terminated=np.ones(len(pairs), dtype=bool),
        weights=np.full(len(pairs), _DOUBT * (1 - gamma)),
        rewards=np.full(len(pairs), min(task.usual_reward, 0)),
    )
    is_lost = np.arange(len(outcomes.pairs) + len(pairs)) >= len(outcomes.pairs)
    left_places = np.unique(moves.origins).tolist()
    return TaskSteps(Steps(*map(np.append, outcomes, lost)), {}, left_places, task.usual_reward, is_lost)


def option_numbers(moves: Moves) -> np.ndarray:
    """Return the number of each move among those that leave its place."""
    return np.arange(len(moves.origins)) - np.searchsorted(moves.origins, moves.origins)


def jump_chances(moves: Moves) -> np.ndarray:
    """Return for each move the chance that a step in its place makes it as a jump."""
    return moves.is_jump * moves.counts / np.bincount(moves.origins, moves.counts)[moves.origins]


def _by_place(moves: Moves, values: np.ndarray, n_places: int) -> "csr_array":
    """Return a value of each move as a matrix, from the place that it leaves to the one that it enters."""
    from scipy.sparse import csr_array

    matrix = csr_array((values, (moves.origins, moves.ends)), shape=(n_places, n_places))
    matrix.eliminate_zeros()
    return matrix


def jump_matrix(moves: Moves, place_map: PlaceMap) -> "csr_array":
    """Return the chance that a step in each place jumps to each other.

    Of the many places around one teleporter, some have only had lucky jumps, and a plan would seek out just those. So
    where a place's jumps lead is also judged by the jumps within a look-ahead of it.
    """
    from scipy.sparse import csr_array

    n_places = place_map.n_places
    counts = _by_place(moves, moves.is_jump * moves.counts, n_places)
    origins = np.unique(moves.origins[moves.is_jump])
    if not len(origins):
        return counts.astype(float)
    centers = place_map.centers[origins]
    is_near = squared_distances(centers, centers) <= (place_map.speed * place_map.choices.look_ahead) ** 2
    np.fill_diagonal(is_near, True)
    n_jumps = counts.sum(axis=1)[origins]
    weights = np.eye(len(origins)) + _WEIGHT_OF_NEARBY_JUMPS * is_near / (is_near @ n_jumps)[:, None]
    # How often a place jumps at all stays as it was counted.
    rates = np.bincount(moves.origins, jump_chances(moves))[origins]
    weights *= (rates / (n_jumps + _WEIGHT_OF_NEARBY_JUMPS))[:, None]
    rows, columns = np.nonzero(weights)
    return csr_array((weights[rows, columns], (origins[rows], origins[columns])), shape=counts.shape) @ counts


def _one_way_crossings(moves: Moves, n_places: int) -> np.ndarray:
    """Return for each edge how many of its crossings the data has not made in reverse too."""
    codes = moves.origins * n_places + moves.ends
    reverse_codes = moves.ends * n_places + moves.origins
    reverse = np.searchsorted(codes, reverse_codes).clip(max=len(codes) - 1)
    surplus = moves.counts - (codes[reverse] == reverse_codes) * moves.counts[reverse]
    return moves.is_edge * surplus.clip(min=0)


def _drift_chances(moves: Moves, n_places: int) -> np.ndarray:
    """Return for each edge the chance that a step in its place is carried along it, as a fast body is by momentum."""
    return _one_way_crossings(moves, n_places) / np.bincount(moves.origins, moves.counts)[moves.origins]


def share_one_way(moves: Moves, n_places: int) -> float:
    """Return the share of all crossings of edges that have no reverse."""
    return float(_one_way_crossings(moves, n_places).sum() / max(moves.counts[moves.is_edge].sum(), 1))


def _by_chance(moves: Moves, chances: "csr_array") -> tuple[np.ndarray, "coo_array"]:
    """Given the chances between places, return for each option the chance that none comes, and a row of them all."""
    return (1 - chances.sum(axis=1)[moves.origins]).clip(min=0), chances[moves.origins].tocoo()


def of_options(moves: Moves, jumping: "csr_array", task: PlaceTask, n_options: int, gamma: float) -> TaskSteps:
    """Return the outcomes of options. ``jumping`` is the `jump_matrix`.

    At each step the agent jumps as often as the data did in its place, whatever it is heading for. Otherwise the
    option arrives with a chance of one in its duration, or else the agent stays. In a task that pays for staying, it
    may be carried off instead, so that the plan does not try to rest where the data never could.
    """
    n_places = len(task.rewards)
    drift_chances = np.zeros(len(moves.origins))
    if task.pays_for_staying:
        drift_chances = _drift_chances(moves, n_places)
    walks, jumps = _by_chance(moves, jumping)
    rests, drifts = _by_chance(moves, _by_place(moves, drift_chances, n_places))
    arrives = walks * (moves.origins != moves.ends) / moves.durations
    waits = walks - arrives

    pairs = moves.origins * n_options + option_numbers(moves)
    pairs = np.concatenate([pairs, pairs, pairs[drifts.row], pairs[jumps.row]])
    entered = np.concatenate([moves.ends, moves.origins, drifts.col, jumps.col])
    chances = np.concatenate([arrives, waits * rests, waits[drifts.row] * drifts.data, jumps.data])
    outcomes = _split_by_ending(pairs, entered, chances, task.rewards[entered], task.endings[entered])
    outcomes = _without_loops(outcomes, n_options, gamma)
    return TaskSteps(outcomes, {}, np.unique(moves.origins).tolist(), task.usual_reward)


def _without_loops(outcomes: Steps, n_options: int, gamma: float) -> Steps:
    """Return outcomes of the same optimal values in which no option stays, so that value iteration settles at once.

    The chances of an option must add up to 1. If it stays with chance q, its other outcomes and its reward count
    1 / (1 - γq) times, and the chance that is left over ends the episode.
    """
    stays = ~outcomes.terminated & (outcomes.next_states == outcomes.pairs // n_options)
    staying = np.bincount(outcomes.pairs, outcomes.weights * stays)
    mean_rewards = np.bincount(outcomes.pairs, outcomes.weights * outcomes.rewards)
    return outcomes._replace(
        terminated=outcomes.terminated | stays,
        weights=outcomes.weights * np.where(stays, 1 - gamma, 1),
        rewards=(mean_rewards / (1 - gamma * staying))[outcomes.pairs],
    )


def _split_by_ending(
    pairs: np.ndarray, entered: np.ndarray, weights: np.ndarray, rewards: np.ndarray, endings: np.ndarray
) -> Steps:
    """Return two outcomes for each of the given ones: one that ends the episode, and one that goes on."""
    outcomes = Steps(
        pairs=np.tile(pairs, 2),
        next_states=np.tile(entered, 2),
        terminated=np.repeat([True, False], len(pairs)),
        weights=np.concatenate([weights * endings, weights * (1 - endings)]),
        rewards=np.tile(rewards, 2),
    )
    return Steps(*[column[outcomes.weights > 0] for column in outcomes])
