"""From a task's outcomes between a world's nodes to its MDP and its optimal table."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.graphs.counts import Counts
from gym_transfer.mdp import FiniteMDP, QTable
from gym_transfer.mdp.assemble import Steps, assemble
from gym_transfer.states import Codec


class TaskSteps(NamedTuple):
    """A task in a world.

    Attributes:
        steps: The outcomes, with this task's rewards and endings.
        starts: How often its episodes begin in each node.
        live: Further nodes in which an episode is known to go on.
        usual_reward: What a step pays as a rule.
        is_lost: Which outcomes lead to an unknown state, and are no ending of this task.
    """

    steps: Steps
    starts: Mapping[int, float]
    live: Collection[int]
    usual_reward: float = 0.0
    is_lost: np.ndarray | bool = False

    @classmethod
    def recorded(cls, counts: Counts, steps: Steps) -> "TaskSteps":
        """Return the task that the counts hold, with these outcomes."""
        return cls(steps, counts.starts, counts.live, counts.usual_reward())


def wins(terminated: np.ndarray, rewards: np.ndarray, usual_reward: float) -> np.ndarray:
    """Return which outcomes win: endings that pay more than usual or, in a task of costs, that cost no more."""
    pay_more = terminated & (rewards > usual_reward)
    if usual_reward < 0 and not pay_more.any():
        return terminated & (rewards == usual_reward)
    return pay_more


def to_mdp(task: TaskSteps, keys: list[Hashable], codec: Codec, **provenance: Any) -> FiniteMDP:
    """Return the task's MDP, in which untried actions are unavailable."""
    check_has_steps(task.steps)
    return assemble(task.steps, keys, codec, task.starts, task.live, exact=False, method="observed", **provenance)


def check_has_steps(steps: Steps) -> None:
    """Refuse a world that is still empty."""
    if not len(steps.pairs):
        raise ValueError("the world has seen no step yet; let an agent run, or call fit() or observe()")


def as_plan(mdp: FiniteMDP, values: np.ndarray, gamma: float, covered: np.ndarray) -> QTable:
    """Return an MDP's values as a table of the world's own states, without the end that the MDP may have appended."""
    n_rows = mdp.n_states - bool(mdp.extra_end)
    plan = QTable(values[:n_rows], gamma, codec=mdp.codec)
    plan.covered = covered[:n_rows].copy()
    return plan


def solve(task: TaskSteps, keys: list[Hashable], codec: Codec, gamma: float) -> QTable:
    """Return the task's optimal table. Entering a state with no known way out is valued like staying there for ever."""
    from gym_transfer.mdp.planning import value_iteration  # this loads Numba, which recording does not need

    steps = task.steps
    has_way_out = np.isin(steps.next_states, steps.pairs // codec.n_actions)
    stranded = (~steps.terminated & ~has_way_out) | task.is_lost
    rewards = steps.rewards.copy()
    rewards[stranded] += gamma * min(task.usual_reward, 0) / (1 - gamma)
    mdp = to_mdp(task._replace(steps=steps._replace(rewards=rewards)), keys, codec)
    return as_plan(mdp, value_iteration(mdp, gamma), gamma, covered=mdp.live)
