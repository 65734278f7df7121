"""Slip: now and then another action is carried out than the chosen one, or none."""

from collections.abc import Sequence

import numpy as np

from gym_transfer.worlds.rules.explaining import explanations
from gym_transfer.worlds.rules.game import OWN_HEADING, Controls, Game
from gym_transfer.worlds.rules.learning.records import Block
from gym_transfer.worlds.rules.learning.steps import read_steps
from gym_transfer.worlds.rules.scenes import DIRECTIONS, Avatar, hashed
from gym_transfer.worlds.rules.windows import Window, to_grid

# A change is taken for another action's if that one brings it about so many times as often.
_LEAD_OF_THE_TRUE_ACTION = 3
_ROUNDS = 100
_LEAST_CHANCE = 0.005
_MOST_BLOCKS = 5


def as_carried_out(blocks: Sequence[Block], avatar: Avatar, controls: Controls) -> list[Block]:
    """Return the blocks with the action that each change points to. Where nothing changed, the chosen one stays."""
    window = Window(avatar)
    unturned = controls._replace(directions=np.full(len(controls.groups), OWN_HEADING))
    steps = read_steps(blocks, avatar, unturned)
    actions = steps.actions.copy()
    is_changed = steps.is_changed

    # A change is known by the slots that rise and fall, and by what it does to the avatar.
    poses = steps.after[:, window.heading : window.direction]
    _, changes = np.unique(hashed(np.hstack([np.sign(steps.after - steps.before), poses])), return_inverse=True)
    rates = np.zeros((changes.max() + 1, len(controls.groups)))
    np.add.at(rates, (changes, actions), 1 / np.bincount(actions)[actions])
    is_foreign = is_changed & (rates.max(axis=1)[changes] >= _LEAD_OF_THE_TRUE_ACTION * rates[changes, actions])
    actions[is_foreign] = rates.argmax(axis=1)[changes[is_foreign]]

    # A move may slip sideways as often as it goes straight, so there the direction decides.
    moves = np.sign(to_grid(steps.after[:, window.move], steps.before[:, window.direction]))
    for action in np.flatnonzero(controls.directions != OWN_HEADING):
        went_its_way = (moves == DIRECTIONS[controls.directions[action]]).all(axis=1)
        actions[is_changed & went_its_way & (controls.groups[actions] == controls.groups[action])] = action

    relabelled = []
    first = 0
    for block in blocks:
        is_valid = avatar.parse(block.observations).is_valid[block.rows]
        carried_out = block.actions.copy()
        carried_out[is_valid] = actions[first : first + is_valid.sum()]
        relabelled.append(block._replace(actions=carried_out))
        first += is_valid.sum()
    return relabelled


def estimate_slip(blocks: Sequence[Block], game: Game) -> np.ndarray:
    """Return the likeliest chances of `Game.slip`, by expectation maximisation on the latest steps."""
    blocks = blocks[-_MOST_BLOCKS:]
    n_actions = game.n_actions
    every_action = np.ones((n_actions, n_actions + 1), dtype=bool)
    explains = np.concatenate([explanations(block, game, every_action) for block in blocks])
    actions = np.concatenate([block.actions for block in blocks])
    is_explained = explains.any(axis=1)
    chosen = np.eye(n_actions)[actions[is_explained]]
    explains = explains[is_explained]

    no_slip = np.eye(n_actions, n_actions + 1)
    slip = (no_slip + 1 / (n_actions + 1)) / 2
    for _ in range(_ROUNDS):
        shares = explains * (chosen @ slip)
        counts = chosen.T @ (shares / shares.sum(axis=1, keepdims=True)) + no_slip
        slip = counts / counts.sum(axis=1, keepdims=True)
    slip[slip < _LEAST_CHANCE] = 0
    return slip / slip.sum(axis=1, keepdims=True)
