"""The sparse solver: exact SS2 for deterministic tasks in which only the last step can pay anything unusual.

Call a state's fewest steps to an ending its *level*. Of two states on different levels, the nearer can end its episode
before anything else tells them apart, and nothing later weighs as much. So their distance is a number that belongs to
the nearer state alone, and only pairs on one level need storing and sweeping. The docs' methods have the proof.
"""

from collections.abc import Iterator

import numpy as np

from gym_transfer import _checks
from gym_transfer._jit import kernel
from gym_transfer.mdp.reach import NEVER, endings, steps_to
from gym_transfer.similarity import bounds, fixed_point
from gym_transfer.similarity.actions import Actions, Columns, ComparedMDP, Recursion, as_columns, read_actions
from gym_transfer.similarity.fixed_point import Convergence, Limits
from gym_transfer.similarity.storage import Levels, Side
from gym_transfer.similarity.sweeps import Bands, deterministic_row, is_due


def step_reward(source: ComparedMDP, target: ComparedMDP) -> float | str:
    """What every step pays that does not end an episode, or else why this solver does not apply."""
    for name, task in (("source", source), ("target", target)):
        if not task.mdp.deterministic:
            return f"the {name} is stochastic"
    paid = np.concatenate([rewards[mdp.action_mask][~endings(mdp)] for mdp, rewards in (source, target)])
    if not len(paid):
        return 0.0
    if paid.min() != paid.max():
        return f"steps that end no episode pay from {paid.min():g} to {paid.max():g} once normalised, not all the same"
    return float(paid[0])


@kernel(_nrt=False)
def _from_afar(far: np.ndarray, actions: Actions, levels: np.ndarray, how: Recursion, usual: float) -> None:
    """Fill in each state's distance from any state on a higher level, given those of level 0."""
    for state in range(len(levels)):
        for action in range(actions.first[state], actions.first[state + 1]):
            end = actions.ends[action]
            if levels[end] < levels[state]:
                x = how.weight * abs(actions.rewards[action] - usual) + how.c * far[end]
                far[state] = max(far[state], how.scale * x)


@kernel(_nrt=False)
def _start(e: Bands, top: int, bottom: int, ours: np.ndarray, theirs: np.ndarray, both_ends: float) -> None:
    """Fill the bands of some rows with their lower bounds, given each state's chance of an ending."""
    for u in range(top, bottom):
        for v in range(e.low[u], e.high[u]):
            e.values[e.offsets[u] + v] = both_ends * min(ours[u], theirs[v]) + 0.0  # no negative zeros


@kernel(_nrt=False)
def _sweep(
    rows: np.ndarray,
    sweep: int,
    e: Bands,
    stamps: np.ndarray,
    source: Actions,
    target: Columns,
    how: Recursion,
    space: np.ndarray,
) -> bool:
    """Sweep the rows' bands in place, and return whether anything changed."""
    changed = False
    for u in rows:
        if not is_due(u, source, stamps, sweep):
            continue
        new = space[-1, : e.high[u] - e.low[u]]
        deterministic_row(new, u, e.low[u], e, source, target, how, space)
        band = e.values[e.offsets[u] + e.low[u] :]
        n_different = 0
        for v in range(len(new)):
            n_different += new[v] != band[v]
            band[v] = new[v]
        if n_different:
            stamps[u] = sweep & 255
            changed = True
    return changed


def _side(task: ComparedMDP, how: Recursion, ends: bounds.Ends, usual: float) -> tuple[Side, Actions, np.ndarray]:
    """An MDP's states sorted by level, with their actions and their chances of an ending in that order."""
    levels = steps_to(task.mdp, endings(task.mdp))
    order = np.argsort(levels, kind="stable")
    actions = read_actions(task, order)
    far = np.where(levels[order] == 0, ends.one, 0.0)
    _from_afar(far, actions, levels[order], how, usual)
    ending_chances = bounds.ending_chance(task, levels, how)[order]
    return Side(order, levels[order], far), actions, ending_chances


def solve(
    source: ComparedMDP, target: ComparedMDP, how: Recursion, ends: bounds.Ends, limits: Limits, usual: float
) -> tuple[Levels, Convergence]:
    """The distances, given the tasks' `step_reward`. They settle exactly, so no tolerance applies."""
    rows, our_actions, our_chances = _side(source, how, ends, usual)
    columns, their_actions, their_chances = _side(target, how, ends, usual)
    # A row's band holds the columns on its own level.
    low = np.searchsorted(columns.levels, rows.levels, "left")
    high = np.searchsorted(columns.levels, rows.levels, "right")
    # The rows above `top` have no actions, and those from `bottom` on never end. Each of the two groups shares a band.
    top, bottom = np.searchsorted(rows.levels, [1, NEVER]).tolist()
    sizes = high - low
    sizes[1:top] = 0
    sizes[bottom + 1 :] = 0
    band_ends = np.cumsum(sizes)
    n_pairs = band_ends[-1]
    advice = "few endings, far apart, leave the fewest pairs"
    _checks.fits_in_memory(f"storing {n_pairs:,} pairs of states", 10.0 * n_pairs, advice)

    e = Bands(np.zeros(n_pairs), band_ends - high, low, high, rows.far, columns.far)
    if top:
        e.values[: sizes[0]] = ends.both
    _start(e, top, bottom, our_chances, their_chances, ends.both)

    their_columns = as_columns(their_actions)
    stamps = np.zeros(len(low), dtype=np.uint8)
    swept_rows = top + np.flatnonzero(sizes[top:bottom])
    work = n_pairs * source.mdp.n_actions * len(their_columns.ends)
    n_blocks = min(int(work / fixed_point.BLOCK_WORK) + 1, len(swept_rows))
    outwards = np.array_split(swept_rows, n_blocks) if n_blocks else []
    inwards = [block[::-1].copy() for block in reversed(outwards)]

    space = np.empty((4 + len(their_columns.ends), sizes[top:bottom].max(initial=0)))

    def sweep(number: int) -> Iterator[bool]:
        # What tells two states apart may lie on either side of them, so the direction alternates.
        for block in outwards if number % 2 else inwards:
            yield _sweep(block, number, e, stamps, our_actions, their_columns, how, space)

    convergence = fixed_point.iterate(sweep, limits)
    fixed_point.check_underflow(how, e.values, e.of_rows, e.of_columns)
    return Levels(e, rows, columns), convergence
