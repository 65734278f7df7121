"""Many small MDPs as one, so that a single call serves them all."""

from collections.abc import Sequence

import numpy as np

from gym_transfer.mdp.arrays import Outcomes
from gym_transfer.mdp.finite import FiniteMDP


def side_by_side(mdps: Sequence[FiniteMDP]) -> FiniteMDP:
    """The MDP that holds the states of each in turn, with no way from one to another. All need as many actions."""
    if len(mdps) == 1:
        return mdps[0]
    tables = [mdp.transitions for mdp in mdps]
    firsts, sizes = np.cumsum([0, *(mdp.n_states for mdp in mdps)]), [len(table.data) for table in tables]
    widths = np.concatenate([table.indptr[1:] - table.indptr[:-1] for table in tables])
    outcomes = Outcomes(
        np.repeat(np.arange(len(widths)), widths),
        np.concatenate([table.indices for table in tables]) + np.repeat(firsts[:-1], sizes),
        np.concatenate([table.data for table in tables]),
        np.concatenate([mdp.outcome_rewards for mdp in mdps]),
    )
    terminal, mask = (np.concatenate([getattr(mdp, name) for mdp in mdps]) for name in ("terminal", "action_mask"))
    return FiniteMDP(int(firsts[-1]), mdps[0].n_actions, outcomes, terminal=terminal, action_mask=mask)
