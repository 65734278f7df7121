"""Holding recorded steps against the rules."""

import numpy as np

from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.learning.outcomes import outcome_labels
from gym_transfer.worlds.rules.learning.records import Block
from gym_transfer.worlds.rules.scenes import are_same


def explanations(block: Block, game: Game, is_possible: np.ndarray) -> np.ndarray:
    """Return for each step and each action, with doing nothing as the last, whether that action explains the step.

    Of a last step only the outcome is judged, and of an earlier task's step only the effect.

    Args:
        block: The steps.
        game: The rules.
        is_possible: For each chosen action, which ones may have been carried out.
    """
    scenes = game.avatar.parse(block.observations)
    explains = np.zeros((len(block.rows), game.n_actions + 1), dtype=bool)
    for action in range(game.n_actions + 1):
        steps = np.flatnonzero(is_possible[block.actions, action] & scenes.is_valid[block.rows])
        if not len(steps):
            continue
        rows = block.rows[steps]
        predicted = game.step(scenes.select(rows), np.full(len(steps), action))
        endings = block.endings[steps]
        has_effect = are_same(predicted.scenes, scenes.select(rows + 1)) | endings | ~block.is_seen[steps]
        rewards = np.where(np.isnan(block.rewards[steps]), predicted.rewards, block.rewards[steps])
        expected = outcome_labels(predicted.rewards, predicted.endings, game.usual_reward)
        has_outcome = expected == outcome_labels(rewards, endings, game.usual_reward)
        explains[steps, action] = has_effect & (has_outcome | ~block.is_present[steps])
    return explains


def are_explained(block: Block, game: Game) -> np.ndarray:
    """Return whether the rules explain each step, if need be by a slip."""
    return explanations(block, game, game.slip > 0).sum(axis=1) > 0
