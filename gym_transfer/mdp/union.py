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
    first_states = np.cumsum([0, *(mdp.n_states for mdp in mdps)])
    offsets = np.repeat(first_states[:-1], [len(table.data) for table in tables])
    outcomes_per_pair = np.concatenate([table.indptr[1:] - table.indptr[:-1] for table in tables])
    outcomes = Outcomes(
        pairs=np.repeat(np.arange(len(outcomes_per_pair)), outcomes_per_pair),
        next_states=np.concatenate([table.indices for table in tables]) + offsets,
        probabilities=np.concatenate([table.data for table in tables]),
        rewards=np.concatenate([mdp.outcome_rewards for mdp in mdps]),
    )
    return FiniteMDP(
        int(first_states[-1]),
        mdps[0].n_actions,
        outcomes,
        terminal=np.concatenate([mdp.terminal for mdp in mdps]),
        action_mask=np.concatenate([mdp.action_mask for mdp in mdps]),
    )
