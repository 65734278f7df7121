"""The whole of learning, from blocks of steps to a `Game`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from gym_transfer.worlds.rules.board import Board
from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.learning import slip
from gym_transfer.worlds.rules.learning.avatar import discover
from gym_transfer.worlds.rules.learning.conditions import ConditionFinder
from gym_transfer.worlds.rules.learning.effects import learn_effects
from gym_transfer.worlds.rules.learning.kinds import find_kinds
from gym_transfer.worlds.rules.learning.outcomes import learn_outcomes
from gym_transfer.worlds.rules.learning.records import Block
from gym_transfer.worlds.rules.learning.steps import (
    dwindling_contents,
    has_conflicts,
    is_restless,
    read_steps,
    without_bystanders,
)
from gym_transfer.worlds.rules.situations import situations
from gym_transfer.worlds.rules.windows import Window

_USUALLY = 2 / 3


def learn_game(blocks: Sequence[Block], board: Board, action_space: spaces.Discrete) -> Game:
    """Return the game that these steps show. Nothing in this is random."""
    n_actions = int(action_space.n)
    avatar, controls = discover(blocks, board, n_actions)
    watched = dwindling_contents(read_steps(blocks, avatar, controls), Window(avatar))
    avatar = replace(avatar, watched=watched)
    window = Window(avatar)
    chosen = read_steps(blocks, avatar, controls)
    has_bystanders = is_restless(chosen, window)
    is_noisy = has_bystanders or has_conflicts(chosen)
    steps = chosen
    if has_bystanders:
        steps = without_bystanders(chosen, window)
    elif is_noisy:
        steps = read_steps(slip.as_carried_out(blocks, avatar, controls), avatar, controls)

    finder = ConditionFinder(window, find_kinds(steps, window), bool(avatar.headings), is_noisy)
    groups = controls.groups[steps.actions]
    effects = tuple(learn_effects(steps.select(groups == group), finder) for group in range(controls.n_groups))
    outcomes, usual_reward = learn_outcomes(steps, effects, controls, finder)
    game = Game(
        avatar=avatar,
        window=window,
        controls=controls,
        effects=effects,
        outcomes=outcomes,
        usual_reward=usual_reward,
        slip=np.eye(n_actions, n_actions + 1),
        has_rewards=not np.isnan(steps.rewards[steps.is_present]).any(),
        is_noisy=is_noisy,
        has_bystanders=has_bystanders,
        plentiful=(steps.counts.max(axis=0) > 1) & (np.mean(steps.counts > 0, axis=0) > _USUALLY),
        tried=np.zeros(0, np.int64),
        first_action=int(action_space.start),
    )
    game = replace(game, tried=situations(game, chosen.before, chosen.actions).ravel())
    return replace(game, slip=slip.estimate_slip(blocks, game)) if is_noisy and not has_bystanders else game
