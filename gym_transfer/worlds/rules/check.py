"""Which steps no rule explains, and why."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_transfer.states import batches
from gym_transfer.worlds.reports import Check
from gym_transfer.worlds.rules.explaining import are_explained
from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.learning.records import Block
from gym_transfer.worlds.rules.rule import Rule, touched_slots
from gym_transfer.worlds.rules.scenes import REACH, are_same, reach_of_change
from gym_transfer.worlds.rules.sentences import Names
from gym_transfer.worlds.rules.windows import AHEAD, BEYOND, HERE, Window

_STEPS_NAMED = 5
_FEW_STEPS = 4


class RuleCheck(Check):
    """What `RuleWorld.check` has found. It is true if the rules explain every step, and none looks like an accident.

    Attributes:
        unexplained: The numbers of the steps that they do not explain, in the data or in the world's ``experience``.
    """

    def __init__(self, problems: list[str], figures: dict[str, Any], unexplained: np.ndarray) -> None:
        super().__init__(problems, figures)
        self.unexplained = unexplained


def check_rules(blocks: Sequence[Block], game: Game, names: Names) -> RuleCheck:
    """Do the work of `RuleWorld.check`."""
    unexplained: list[int] = []
    stories: dict[str, int] = {}
    n_steps = 0
    for block in blocks:
        steps = np.flatnonzero(~are_explained(block, game))
        unexplained += (n_steps + steps).tolist()
        for step in steps[: 10 * _STEPS_NAMED].tolist():
            if len(stories) < _STEPS_NAMED:
                stories.setdefault(_story(block, step, game, names), n_steps + step)
        n_steps += len(block.rows)

    problems = [f"Step {step:,}, {story}." for story, step in stories.items()]
    if unexplained:
        problems.insert(0, f"No rule explains {len(unexplained):,} of {n_steps:,} steps, among them these.")
    if unexplained and game.has_bystanders:
        problems.append("Something in this game moves by itself. A plan takes it to stand still, and plans again.")
    n_flimsy = sum(_is_flimsy(rule, game.window) for rules in game.effects + game.outcomes for rule in rules)
    if n_flimsy:
        problems.append(
            f"{n_flimsy} of the rules rest on fewer than {_FEW_STEPS} steps, and on cells or facts away from what they "
            "do. They may be accidents: take more steps, or show what is hidden."
        )
    figures = {
        "steps": n_steps,
        "explained": 1 - len(unexplained) / n_steps,
        "rules": sum(map(len, game.effects + game.outcomes)),
        "slip": game.chance_of_slip,
    }
    return RuleCheck(problems, figures, np.array(unexplained, dtype=int))


def _is_flimsy(rule: Rule, window: Window) -> bool:
    near = {HERE, AHEAD, BEYOND, *map(window.place_of, touched_slots(rule.writes, window))}
    slots = [condition.slot for condition in rule.conditions if condition.slot not in window.extras]
    return rule.support < _FEW_STEPS and any(window.place_of(slot) not in near for slot in slots)


def _story(block: Block, step: int, game: Game, names: Names) -> str:
    """Say how one step differs from what the rules expected."""
    row = block.rows[step]
    scenes = game.avatar.parse(batches.select(block.observations, [row, row + 1]))
    before = scenes.select([0])
    after = scenes.select([1])
    actions = block.actions[[step]]
    action = names.actions[actions[0]]
    if not before.is_valid[0] or not (after.is_valid[0] or block.endings[step]):
        return f"{action}: not exactly one avatar is in sight"
    predicted = game.step(before, actions)
    if block.endings[step] or are_same(predicted.scenes, after)[0]:
        expected = _outcome(predicted.rewards[0], predicted.endings[0])
        return f"{action}: it {_outcome(block.rewards[step], block.endings[step])}, but by the rules it {expected}"
    if reach_of_change(before, after) > REACH:
        return (
            f"{action}: something has changed more than {REACH} moves from the avatar. It moves by itself, or is "
            "worked from afar, and no local rule can tell that"
        )
    directions = game.controls.directions_in(before, actions)
    seen, expected_window = (
        game.window.read(each, directions, before.positions)[0] for each in (after, predicted.scenes)
    )
    slots = np.flatnonzero((seen != expected_window)[: game.window.direction]).tolist()
    words = names.of_slots(game)
    differences = [
        f"{words.slot(slot)} is {words.value(slot, seen[slot])}, not {words.value(slot, expected_window[slot])}"
        for slot in slots
    ]
    return f"{action}: afterwards, {'; '.join(differences[:3])}"


def _outcome(reward: float, ends: bool) -> str:
    return f"pays {reward:g} and {'ends the episode' if ends else 'goes on'}"
