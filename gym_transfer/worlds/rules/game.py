"""All that a rule world has learned, and what follows from it for any scene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.rules.rule import Condition, Rule, apply_rules, first_rules
from gym_transfer.worlds.rules.scenes import Avatar, Scenes
from gym_transfer.worlds.rules.windows import Window
from gym_transfer.worlds.task_steps import wins

OWN_HEADING = -1

RuleLists = tuple[tuple[Rule, ...], ...]
"""An ordered list of rules for each group of actions."""


class Controls(NamedTuple):
    """For each action, the group whose rules it shares, and its direction, which may be `OWN_HEADING`."""

    groups: np.ndarray
    directions: np.ndarray

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return int(self.groups.max()) + 1

    def directions_in(self, scenes: Scenes, actions: np.ndarray) -> np.ndarray:
        """Return the direction to which the window of each action is turned."""
        directions = self.directions[actions]
        return np.where(directions == OWN_HEADING, scenes.headings, directions)


class Predicted(NamedTuple):
    """Where some steps lead, what they pay, and whether they end the episode."""

    scenes: Scenes
    rewards: np.ndarray
    endings: np.ndarray


@dataclass(frozen=True, eq=False)
class Game:
    """The rules of a game. Actions are counted from 0 here.

    Attributes:
        avatar: How observations become scenes.
        window: The slots that the rules speak of.
        controls: What the actions have in common.
        effects: What changes in a step.
        outcomes: What a step pays in the present task, and whether it ends the episode.
        usual_reward: What a step pays if none of the outcomes holds.
        slip: For each action, the chance that each action is carried out. The last column is that none is.
        has_rewards: Whether the present task's steps all came with rewards.
        is_noisy: Whether the same action has had different results in the same window, or it has bystanders.
        has_bystanders: Whether things move by themselves.
        plentiful: Which watched contents are usually in the level, and have been there more than once.
        tried: The situations of all recorded steps, as `situations` names them.
        first_action: The environment's number for action 0.
    """

    avatar: Avatar
    window: Window
    controls: Controls
    effects: RuleLists
    outcomes: RuleLists
    usual_reward: float
    slip: np.ndarray
    has_rewards: bool
    is_noisy: bool
    has_bystanders: bool
    plentiful: np.ndarray
    tried: np.ndarray
    first_action: int

    @property
    def n_actions(self) -> int:
        """The number of actions. As an action, this number itself does nothing."""
        return len(self.slip)

    @property
    def chance_of_slip(self) -> float:
        """The greatest chance with which an action is not carried out."""
        return float(1 - self.slip.diagonal().min())

    @property
    def outcome_rules(self) -> list[Rule]:
        """The outcomes of all groups."""
        return [rule for rules in self.outcomes for rule in rules]

    @property
    def winning_rules(self) -> list[Rule]:
        """The outcomes that win an episode."""
        rules = self.outcome_rules
        endings = np.array([rule.ends for rule in rules], dtype=bool)
        are_wins = wins(endings, np.array([rule.reward for rule in rules]), self.usual_reward)
        return [rule for rule, is_win in zip(rules, are_wins, strict=True) if is_win]

    @property
    def has_something_to_gain(self) -> bool:
        """Whether some way of playing is known to be better than waiting."""
        pays_more = any(rule.reward > self.usual_reward for rule in self.outcome_rules)
        return pays_more or bool(self.winning_rules) or self.usual_reward > 0

    def windows(self, scenes: Scenes, actions: np.ndarray) -> np.ndarray:
        """Return what the rules see when each action is taken in its scene."""
        return self.window.read(scenes, self.controls.directions_in(scenes, actions))

    def step(self, scenes: Scenes, actions: np.ndarray) -> Predicted:
        """Return what follows if each action is carried out in its scene."""
        is_idle = actions == self.n_actions
        actions = np.where(is_idle, 0, actions)
        groups = np.where(is_idle, -1, self.controls.groups[actions])
        rows_of_group = {group: groups == group for group in np.unique(groups[~is_idle])}
        before = self.windows(scenes, actions)
        after = before.copy()
        for group, rows in rows_of_group.items():
            after[rows] = apply_rules(self.effects[group], before[rows], self.window)

        counts = self.window.counts_after(scenes.counts, before, after)
        judged = self.window.for_outcomes(before, counts)
        rewards = np.full(len(actions), self.usual_reward)
        endings = np.zeros(len(actions), dtype=bool)
        for group, rows in rows_of_group.items():
            rules = self.outcomes[group]
            numbers = first_rules(rules, judged[rows])
            rewards[rows] = np.array([*(rule.reward for rule in rules), self.usual_reward])[numbers]
            endings[rows] = np.array([*(rule.ends for rule in rules), False])[numbers]
        return Predicted(self.window.write(scenes, after, counts), rewards, endings)

    def for_named_task(self, keeps_dangers: bool) -> "Game":
        """Return the game without its rewards and wins, and without its other endings unless it ``keeps_dangers``."""
        winning = self.winning_rules

        def unpaid(rule: Rule) -> Rule:
            return rule._replace(reward=0.0, ends=keeps_dangers and rule.ends and rule not in winning)

        outcomes = tuple(tuple(map(unpaid, rules)) for rules in self.outcomes)
        return replace(self, outcomes=outcomes, usual_reward=0.0)

    def avoiding(self, scene: Scenes, action: int, places: Sequence[int]) -> "Game":
        """Return the game in which this action does nothing where these places and the extras are as in ``scene``."""
        (seen,) = self.windows(scene, np.array([action])).tolist()
        slots = [*self.window.cells[list(places)].ravel().tolist(), *self.window.extras.tolist()]
        nothing = Rule(tuple(Condition(slot, seen[slot], seen[slot]) for slot in slots), reward=self.usual_reward)

        def with_exception(lists: RuleLists) -> RuleLists:
            group = self.controls.groups[action]
            return (*lists[:group], (nothing, *lists[group]), *lists[group + 1 :])

        return replace(self, effects=with_exception(self.effects), outcomes=with_exception(self.outcomes))
