"""A rule world's rules, and its routes through a level."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CSS4_COLORS, to_rgb
from matplotlib.patches import Patch, Rectangle

from gym_transfer import _checks
from gym_transfer.plots.any_world import plot_world
from gym_transfer.worlds.rules.planning.plan import RulePlan
from gym_transfer.worlds.rules.rule import NO_SLOT, Rule, apply_rules
from gym_transfer.worlds.rules.scenes import DIRECTIONS, OUTSIDE, REACH, Scenes
from gym_transfer.worlds.rules.sentences import Names, Rules
from gym_transfer.worlds.rules.windows import AHEAD, HERE, PLACES
from gym_transfer.worlds.rules.world import RuleWorld

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_POINTERS = ("^", ">", "v", "<")


def _colour(content: tuple[int, ...], number: int, names: Names) -> Any:
    """Return a pale colour: the one that a value is named after, or else one for the content's number."""
    if content[0] == OUTSIDE:
        return "0.4"
    words = [names.value(channel, value) for channel, value in enumerate(content)]
    named = [word for word in words if word in CSS4_COLORS]
    if not named and not any(content):
        return "white"
    full = to_rgb(named[0]) if named else colormaps["tab10"](number % 10)[:3]
    return (np.array(full) + 1) / 2


def _plain(text: str) -> str:
    """Keep Matplotlib from reading a user's names as mathematics."""
    return text.replace("$", r"\$")


def plot_rule(ax: Axes, world: RuleWorld, number: int) -> Axes:
    """One recorded case of ``world.rules[number]``, before and after, turned so that ahead is up.

    Only the cells that the rule tests or changes are shown. Beneath them stand the extras that it tests or changes.
    """
    if not isinstance(world, RuleWorld):
        raise TypeError(f"world must be a RuleWorld, got {world!r}")
    rules = world.rules
    group, rule = rules.numbered[_checks.integer("number", number, 0, len(rules) - 1)]
    window = rules.game.window
    before = np.array([rule.example])
    after = apply_rules([rule._replace(conditions=())] if rule.writes else rules.game.effects[group], before, window)
    slots = _slots_of(rule) | set(np.flatnonzero(before != after).tolist())
    destination = PLACES.index(tuple(after[0, window.move].tolist()))
    places = {HERE, AHEAD, destination, *(window.place_of(slot) for slot in slots)} - {None}
    steps = np.array([PLACES[place] for place in places if place is not None])
    width = np.ptp(steps[:, 1]) + 2

    for left, title, shown in ((0, "before", before[0]), (width, "after", after[0])):
        _draw_window(ax, rules, shown, steps, left)
        ax.text(left + steps[:, 1].mean(), steps[:, 0].max() + 0.6, title, ha="center", style="italic")
        words = rules.names.of_slots(rules.game)
        extras = [slot for slot in window.extras.tolist() if slot in slots]
        lines = [f"{words.slot(slot)}: {words.value(slot, shown[slot])}" for slot in extras]
        ax.text(left, steps[:, 0].min() - 0.6, _plain("\n".join(lines)), ha="center", va="top", fontsize=7)
    ax.set_xlim(steps[:, 1].min() - 1, steps[:, 1].max() + width + 1)
    ax.set_ylim(steps[:, 0].min() - 1.3, steps[:, 0].max() + 1)
    ax.set_aspect("equal")
    ax.set_axis_off()
    ax.set_title(_plain(textwrap.fill(rules[number], 62)), fontsize=8)
    return ax


def _slots_of(rule: Rule) -> set[int]:
    tested = [slot for condition in rule.conditions for slot in (condition.slot, condition.other)]
    written = [slot for write in rule.writes for slot in (write.slot, write.source)]
    return {*tested, *written} - {NO_SLOT}


def _draw_window(ax: Axes, rules: Rules, shown: np.ndarray, steps: np.ndarray, left: float) -> None:
    window = rules.game.window
    for ahead, right in steps.tolist():
        content = tuple(shown[window.cells[PLACES.index((ahead, right))]].tolist())
        colour = _colour(content, sum((2 * channel + 1) * value for channel, value in enumerate(content)), rules.names)
        ax.add_patch(Rectangle((left + right - 0.5, ahead - 0.5), 1, 1, facecolor=colour, edgecolor="0.3"))
        label = "off the grid" if content[0] == OUTSIDE else rules.names.content(content).replace(", ", "\n")
        ax.text(left + right, ahead + 0.45, _plain(label), ha="center", va="top", fontsize=6)
    ahead, right = shown[window.move]
    marker = _POINTERS[shown[window.heading]] if rules.game.avatar.headings else "o"
    ax.plot(left + right, ahead - 0.25, marker=marker, color="crimson", markersize=10)


def plot_level(ax: Axes, world: RuleWorld, start: Any, plan: RulePlan | None = None) -> Axes:
    """A level as one observation shows it, with a letter for each kind of thing.

    With a ``plan``, its route is drawn too. A dot marks each cell from which a step changes something.
    """
    if not isinstance(world, RuleWorld):
        raise TypeError(f"world must be a RuleWorld, got {world!r}")
    avatar = world.model.avatar
    _, scene = avatar.one_scene(start)
    cells = scene.cells[0, REACH:-REACH, REACH:-REACH]
    contents, numbers, counts = np.unique(
        cells.reshape(-1, cells.shape[2]), axis=0, return_inverse=True, return_counts=True
    )
    numbers = numbers.reshape(cells.shape[:2])
    names = world.rules.names
    colours = np.array([to_rgb(_colour(tuple(each), number, names)) for number, each in enumerate(contents.tolist())])
    ax.imshow(colours[numbers], interpolation="nearest")

    handles = []
    things = np.flatnonzero(counts <= numbers.size / 5).tolist()
    letters = dict(zip(things, _LETTERS, strict=False))
    for number, content in enumerate(contents.tolist()):
        for row, column in np.argwhere(numbers == number) if number in letters else []:
            ax.text(column, row, letters[number], ha="center", va="center", fontsize=7)
        label = f"{letters[number]} = {names.content(content)}" if number in letters else names.content(content)
        handles.append(Patch(facecolor=colours[number], edgecolor="0.3", label=_plain(label)))
    ax.legend(handles=handles, fontsize=6, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set(xticks=[], yticks=[])

    row, column = scene.positions[0] - REACH
    marker = _POINTERS[scene.headings[0]] if avatar.headings else "o"
    ax.plot(column, row, marker=marker, color="crimson", markersize=9)
    if plan is not None:
        _draw_route(ax, avatar.parse(plan.route(start).observations))
    return ax


def _draw_route(ax: Axes, scenes: Scenes) -> None:
    """The line drifts a little and turns from red to blue, so that a way back does not hide the way there."""
    n_scenes = len(scenes.positions)
    drift = np.linspace(-0.25, 0.25, n_scenes)[:, None] * (DIRECTIONS[1] + DIRECTIONS[2])
    rows, columns = (scenes.positions - REACH + drift).T
    for step in range(n_scenes - 1):
        ax.plot(columns[step : step + 2], rows[step : step + 2], color=(1 - step / n_scenes, 0, step / n_scenes))
    entries = scenes.entries()
    changing = np.flatnonzero((entries[1:] != entries[:-1]).any(axis=1))
    ax.plot(columns[changing], rows[changing], ".", color="black")
    ax.set_title(f"{n_scenes - 1} steps", fontsize=9)


@plot_world.register(RuleWorld)
def _plot_rule_world(world: RuleWorld, ax: Axes, plan: RulePlan, env: Any = None, goals: Any = ()) -> Axes:
    if env is None:
        raise ValueError("a rule world has no map of its own; name an environment, whose first level is then drawn")
    return plot_level(ax, world, env.reset(seed=0)[0], plan)
