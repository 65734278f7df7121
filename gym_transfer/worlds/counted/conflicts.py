"""Signs that the counts of two models belong to different tasks."""

from collections.abc import Sequence

from gym_transfer.data.counts import OutcomeCount
from gym_transfer.graphs.counts import Counts
from gym_transfer.worlds.counted.changes import endings_are_random


def _pay_differently(ours: OutcomeCount, theirs: OutcomeCount) -> bool:
    """Whether two outcomes each paid one reward repeatedly, and not the same one."""
    for outcome in (ours, theirs):
        if outcome.count < 2 or outcome.lowest != outcome.highest:
            return False
    return abs(ours.reward - theirs.reward) > 1e-6 * max(abs(ours.reward), abs(theirs.reward))


def find_conflict(ours: Counts, theirs: Counts, nodes: Sequence[int]) -> int | None:
    """Return a node of ours that the same step enters with another ending or reward in their task, if there is one.

    Their node i is our ``nodes[i]``, or -1 if we lack it. What varies within either task is no conflict.
    """
    endings_are_fixed = not (endings_are_random(ours) or endings_are_random(theirs))
    rewards_are_fixed = not (ours.varied_rewards or theirs.varied_rewards)
    for pair, outcomes in theirs.task.items():
        node, column = divmod(pair, theirs.n_actions)
        our_outcomes = ours.task.get(nodes[node] * ours.n_actions + column, {})
        for (their_next_node, terminated), outcome in outcomes.items():
            next_node = nodes[their_next_node]
            if endings_are_fixed and (next_node, not terminated) in our_outcomes:
                return next_node
            same = our_outcomes.get((next_node, terminated))
            if rewards_are_fixed and same is not None and _pay_differently(same, outcome):
                return next_node
    return None
