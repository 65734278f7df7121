"""Making a matched table fit its target: rescaling it to the target's rewards, and extending it past its reach."""

import numpy as np

from gym_transfer.mdp.arrays import Outcomes
from gym_transfer.mdp.backups import expected, policy_values
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.mdp.planning import value_iteration
from gym_transfer.mdp.tables import state_values

USUAL_GAMMA = 0.95
_MOST_GAMMA = 0.9999
_SAME_SCALE = 0.25


def implied_discount(mdp: FiniteMDP, q: np.ndarray) -> float:
    """The discount that a table's best actions obey as a rule, or `USUAL_GAMMA` if they show none."""
    states = np.flatnonzero(mdp.live)
    best_actions = np.where(mdp.action_mask, q, -np.inf).argmax(axis=1)[states]
    best = (states, best_actions)
    # By Bellman's equation, the discount is the ratio of these two.
    discounted_future = (q - mdp.rewards)[best]
    future = expected(mdp, state_values(mdp, q))[best]
    telling = (np.sign(discounted_future) * np.sign(future) > 0) & (q[best] != 0)
    if not telling.any():
        return USUAL_GAMMA
    return min(float(np.median(discounted_future[telling] / future[telling])), _MOST_GAMMA)


def reward_range(mdp: FiniteMDP) -> tuple[float, float]:
    """The lowest and the highest reward, with 0 included."""
    return min(0.0, float(mdp.outcome_rewards.min())), max(0.0, float(mdp.outcome_rewards.max()))


def scales_differ(source: FiniteMDP, target: FiniteMDP) -> bool:
    """Whether an end of the reward range moves by more than a quarter of the narrower range."""
    ranges = np.array([reward_range(source), reward_range(target)])
    narrower_width = np.ptp(ranges, axis=1).min()
    largest_move = np.ptp(ranges, axis=0).max()
    return bool(narrower_width > 0 and largest_move > _SAME_SCALE * narrower_width)


def rescaled(q: np.ndarray, source: FiniteMDP, target: FiniteMDP, gamma: float) -> np.ndarray:
    """What the source's table would hold if its reward range were mapped onto the target's.

    A shift is paid on every step, so it counts once for each discounted step that the table's policy takes.
    """
    low, high = reward_range(source)
    new_low, new_high = reward_range(target)
    if low == high or new_low == new_high:
        raise ValueError(f"rescale=True needs a reward, but the {'source' if low == high else 'target'} pays none")
    factor = (new_high - new_low) / (high - low)
    shift = new_low - factor * low
    if shift == 0:
        return factor * q
    is_live = source.live[:, None]
    best_actions = np.where(source.action_mask, q, -np.inf).argmax(axis=1)
    policy = np.eye(source.n_actions)[best_actions] * is_live
    steps = policy_values(source, policy, min(gamma, 1 - 1e-9), rewards=np.ones(q.shape))
    return factor * q + shift * is_live * (1 + gamma * expected(source, steps))


def extended(q: np.ndarray, mdp: FiniteMDP, states: np.ndarray, gamma: float) -> np.ndarray:
    """The table with the rows of ``states`` planned: as if entering any other state paid its value, and ended."""
    if not len(states):
        return q
    settled = np.ones(mdp.n_states, dtype=bool)
    settled[states] = False
    pairs, ends, chances, rewards = mdp.outcomes
    outcomes = Outcomes(pairs, ends, chances, rewards + gamma * (state_values(mdp, q) * settled)[ends])
    rest = FiniteMDP(mdp.n_states, mdp.n_actions, outcomes, terminal=settled, action_mask=mdp.action_mask)
    return np.where(settled[:, None], q, value_iteration(rest, gamma))
