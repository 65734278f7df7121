"""Rules in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_transfer.worlds.rules.board import Board
from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.rule import NO_SLOT, Condition, Rule, Write
from gym_transfer.worlds.rules.scenes import OUTSIDE
from gym_transfer.worlds.rules.windows import PLACES

_DIRECTIONS = ("up", "right", "down", "left")
_TURNS = ("ahead", "to the right", "backwards", "to the left")
_CENSUS = ("some cell has {}", "no cell has {}", "the last cell with {} goes")


class Names:
    """The words for a board's channels, extras and values, and for the actions.

    Attributes:
        given: What the user gave, as JSON values.
        variables: The name of each channel, and then of each extra.
        actions: The name of each action.
    """

    def __init__(self, given: Any, board: Board, action_space: spaces.Discrete) -> None:
        keys = {"grid" if key is None else key: key for key in board.layers + board.extras}
        if not isinstance(given, Mapping) or not given.keys() <= {"actions", *keys}:
            raise ValueError(f"names must be a dict with some of the keys {['actions', *keys]}, got {given!r:.200}")
        self.given: dict[str, Any] = {}
        self.variables: list[str] = []
        self._values: list[list[str]] = []
        self._low = board.low
        for label, key in keys.items():
            count = int(np.prod(board.parts[key].shape[2 if key in board.layers else 0 :]))
            stem = "channel" if key in board.layers and len(board.layers) == 1 else label
            plain = [stem] if count == 1 and stem == label else [f"{stem} {number}" for number in range(count)]
            entries: Any = given.get(label, {name: [] for name in plain})
            if not isinstance(entries, Mapping) or len(entries) != count:
                raise ValueError(f"names[{label!r}] must be a dict with {count} entries, got {entries!r:.200}")
            self.given[label] = {str(name): _words(values, f"{label!r}][{name!r}") for name, values in entries.items()}
            self.variables += self.given[label].keys()
            self._values += self.given[label].values()

        numbered = [f"action {action_space.start + number}" for number in range(action_space.n)]
        self.actions = _words(given.get("actions", numbered), "'actions'")
        if len(self.actions) != action_space.n:
            raise ValueError(f"names must have a name for each of the {action_space.n} actions, got {self.actions}")
        self.given["actions"] = self.actions

    def value(self, variable: int, value: int) -> str:
        """Return the name of one value of a channel or an extra."""
        if value == OUTSIDE:
            return "off the grid"
        number = value - self._low[variable]
        return self._values[variable][number] if 0 <= number < len(self._values[variable]) else str(value)

    def content(self, values: Sequence[int]) -> str:
        """Return the words for a cell's content. Channels at their least value are left out, unless all are."""
        channels = [channel for channel, value in enumerate(values) if value != self._low[channel]]
        shown = sorted({0, *channels})
        return ", ".join(f"{self.variables[channel]}: {self.value(channel, values[channel])}" for channel in shown)

    def of_slots(self, game: Game) -> "Words":
        """Return the words for a game's slots."""
        return Words(self, game)


def _words(values: Any, where: str) -> list[str]:
    if isinstance(values, str | Mapping) or not np.iterable(values):
        raise ValueError(f"names[{where}] must be a list with a name for each value, got {values!r:.200}")
    return [str(value) for value in values]


def _place(ahead: int, right: int) -> str:
    if (ahead, right) in ((0, 0), (1, 0)):
        return "ahead" if ahead else "here"
    parts = []
    if ahead:
        parts.append(f"{abs(ahead)} {'ahead' if ahead > 0 else 'behind'}")
    if right:
        parts.append(f"{abs(right)} to the {'right' if right > 0 else 'left'}")
    return " and ".join(parts)


def _listed(parts: list[str]) -> str:
    return " and ".join(parts) if len(parts) < 3 else f"{', '.join(parts[:-1])}, and {parts[-1]}"


class Words:
    """Puts the slots and the rules of one game into words."""

    def __init__(self, names: Names, game: Game) -> None:
        self.names = names
        self.game = game
        self.window = game.window

    def slot(self, slot: int) -> str:
        """Return the name of a slot that a rule can change."""
        window = self.window
        if slot >= window.heading:
            return ("its heading", "its move ahead", "its move to the right")[slot - window.heading]
        variable = window.variables[slot]
        place = window.place_of(slot)
        name = self.names.variables[variable]
        if place is not None:
            return f"the {name} {_place(*PLACES[place])}"
        return f"the avatar's {name}" if variable < window.cells.shape[1] else f"the {name}"

    def value(self, slot: int, value: int) -> str:
        """Return the name of such a slot's value."""
        if slot == self.window.heading:
            return _TURNS[value]
        return self.names.value(self.window.variables[slot], value) if slot < self.window.heading else str(value)

    def _condition(self, condition: Condition) -> str:
        window = self.window
        slot, low, high, other = condition
        if other != NO_SLOT:
            return f"{self.slot(slot)} equals {self.slot(other)}"
        if slot == window.direction:
            return f"the direction is {_DIRECTIONS[low]}"
        if slot == window.is_present:
            return "it is the present task" if low else "it is an earlier task"
        if slot in window.census:
            return _CENSUS[low].format(f"({self.names.content(window.watched[slot - window.census[0]].tolist())})")
        if low == high:
            return f"{self.slot(slot)} is {self.value(slot, low)}"
        if high < window.high[slot]:
            return f"{self.slot(slot)} is at most {self.value(slot, high)}"
        if low == window.low[slot] + 1:
            return f"{self.slot(slot)} is not {self.value(slot, low - 1)}"
        return f"{self.slot(slot)} is at least {self.value(slot, low)}"

    def _write(self, write: Write) -> str:
        if write.slot == self.window.heading:
            return f"the avatar turns to face {_TURNS[write.amount]}"
        if write.source == NO_SLOT:
            return f"{self.slot(write.slot)} becomes {self.value(write.slot, write.amount)}"
        if write.source == write.slot:
            return f"{self.slot(write.slot)} {'rises' if write.amount > 0 else 'falls'} by {abs(write.amount)}"
        return f"{self.slot(write.slot)} becomes what {self.slot(write.source)} was"

    def _result(self, rule: Rule) -> str:
        if not rule.writes:
            return f"the step pays {rule.reward:.3g}" + (" and ends the episode" if rule.ends else "")
        move = self.window.move.tolist()
        parts = [self._write(write) for write in rule.writes if write.slot not in move]
        amounts = {write.slot: write.amount for write in rule.writes}
        if not amounts.keys().isdisjoint(move):
            parts.insert(0, f"the avatar moves {_place(*(amounts.get(slot, 0) for slot in move))}")
        return _listed(parts)

    def sentence(self, group: int, rule: Rule) -> str:
        """Return a whole rule."""
        actions = ", ".join(self.names.actions[each] for each in np.flatnonzero(self.game.controls.groups == group))
        conditions = _listed([self._condition(condition) for condition in rule.conditions])
        statement = f"if {conditions}, then {self._result(rule)}" if conditions else self._result(rule)
        return f"{actions}: {statement} ({rule.support:,} {'step' if rule.support == 1 else 'steps'})."


class Rules(Sequence[str]):
    """A rule world's rules, one sentence each: first what the actions change, and then what they pay.

    *Ahead* is the avatar's heading or, for an action with a direction of its own, that direction.

    Attributes:
        numbered: Each rule with its group of actions, in the same order.
    """

    def __init__(self, game: Game, names: Names) -> None:
        self.game = game
        self.names = names
        lists = [*enumerate(game.effects), *enumerate(game.outcomes)]
        self.numbered = [(group, rule) for group, rules in lists for rule in rules]
        self._sentences = [names.of_slots(game).sentence(*pair) for pair in self.numbered]

    def __getitem__(self, index: Any) -> Any:
        return self._sentences[index]

    def __len__(self) -> int:
        return len(self._sentences)

    def _notes(self) -> Iterator[str]:
        yield f"Where no rule holds, nothing changes, and the step pays {self.game.usual_reward:g}."
        for action, chances in zip(self.names.actions, self.game.slip, strict=True):
            if np.count_nonzero(chances) > 1:
                pairs = zip([*self.names.actions, "nothing"], chances, strict=True)
                shares = [f"{name} {chance:.0%}" for name, chance in pairs if chance]
                yield f"{action} slips: it does {_listed(shares)}."

    def __str__(self) -> str:
        return "\n".join([*(f"{number}. {sentence}" for number, sentence in enumerate(self)), *self._notes()])

    __repr__ = __str__
