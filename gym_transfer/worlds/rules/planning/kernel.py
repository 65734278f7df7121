"""The compiled breadth-first search.

A state is an *arrangement* of things, and the avatar's pose. An arrangement is stored as the entries in which it
differs from the first, so a step that only moves the avatar copies nothing. The entries are one vector: the cells,
then the window's slots that are no cells, and then the counts of the watched contents.

A search may leave out arrangements that show no new pair of facts, as in iterated width (Lipovetzky and Geffner, 2012).
Walking is never left out.
"""

from typing import NamedTuple

import numpy as np

from gym_transfer._jit import inlined, kernel
from gym_transfer.worlds.rules.game import OWN_HEADING
from gym_transfer.worlds.rules.rule import NO_SLOT
from gym_transfer.worlds.rules.scenes import OUTSIDE
from gym_transfer.worlds.rules.windows import LAST_GONE, NONE_LEFT, SOME_LEFT

ALL_STATES, COARSE_FACTS, FINE_FACTS = range(3)
"""Coarse facts say what the avatar holds, how many there are of each thing, and which things have left their first
places. Fine facts also say where each thing is."""

GOES_ON, ENDS, WINS = range(3)
LEFT_OUT = -1
N_STATES, N_EXPANDED, N_ARRANGEMENTS, LOADED, IS_FULL, WIN_FROM, WIN_BY, GAIN_FROM, GAIN_BY = range(9)
"""The entries of `Tree.counters`."""

_SPREAD = -0x61C8864680B583EB
_LEAST_GAIN = 1e-6


class Program(NamedTuple):
    """A game's rules as arrays, for levels of one width. Rule r has the rows from ``first_x[r]`` up to the next."""

    groups: np.ndarray
    directions: np.ndarray
    addresses: np.ndarray  # for each direction and slot; a cell's is counted from the avatar's cell
    first_rules: np.ndarray  # each group's effects, and then its outcomes
    first_conditions: np.ndarray
    conditions: np.ndarray
    first_writes: np.ndarray
    writes: np.ndarray  # slot, source, amount, low and high
    first_touched: np.ndarray
    touched: np.ndarray
    moves: np.ndarray  # for each rule and direction, in cells
    turns: np.ndarray  # each rule's new heading, or -1
    rewards: np.ndarray
    endings: np.ndarray
    watched: np.ndarray
    channel_weights: np.ndarray
    usual_reward: float
    n_cell_slots: int
    heading_slot: int
    direction_slot: int


class Level(NamedTuple):
    """The first arrangement, and room to work. ``before`` holds the loaded one, and ``after`` one step's result."""

    first: np.ndarray
    before: np.ndarray
    after: np.ndarray
    weights: np.ndarray
    is_rare: np.ndarray
    written: np.ndarray
    facts: np.ndarray
    contents: np.ndarray
    tallies: np.ndarray
    n_cells: int
    n_extras: int


class Tree(NamedTuple):
    """The states found so far. A state's code is ``(arrangement * cells + position) * 4 + heading``, doubled, plus 1
    if the episode has ended. Both tables are open-addressed, and hold numbers plus 1."""

    counters: np.ndarray
    codes: np.ndarray
    parents: np.ndarray
    actions: np.ndarray
    gains: np.ndarray
    state_table: np.ndarray
    hashes: np.ndarray
    first_differences: np.ndarray
    differences: np.ndarray  # address and value
    arrangement_table: np.ndarray
    seen_pairs: np.ndarray
    successors: np.ndarray  # for each state and action; without rows, nothing is recorded
    step_rewards: np.ndarray


@inlined
def _mix(value: int) -> int:
    value = (value ^ (value >> 31)) * _SPREAD
    return value ^ (value >> 29)


@inlined
def _address(program: Program, slot: int, direction: int, origin: int) -> int:
    return program.addresses[direction, slot] + (origin if slot < program.n_cell_slots else 0)


@inlined
def _first_rule(program: Program, rule_list: int, entries: np.ndarray, direction: int, origin: int) -> int:
    """Return the first rule of a list that holds, or -1."""
    for rule in range(program.first_rules[rule_list], program.first_rules[rule_list + 1]):
        holds = True
        for row in range(program.first_conditions[rule], program.first_conditions[rule + 1]):
            value = entries[_address(program, program.conditions[row, 0], direction, origin)]
            other = program.conditions[row, 3]
            if other == NO_SLOT:
                holds = program.conditions[row, 1] <= value <= program.conditions[row, 2]
            else:
                holds = value == entries[_address(program, other, direction, origin)]
            if not holds:
                break
        if holds:
            return rule
    return -1


@inlined
def _is_on_the_grid(program: Program, rule: int, entries: np.ndarray, direction: int, origin: int) -> bool:
    is_on_it = True
    for row in range(program.first_touched[rule], program.first_touched[rule + 1]):
        is_on_it &= entries[_address(program, program.touched[row], direction, origin)] != OUTSIDE
    return is_on_it


@inlined
def _content(program: Program, entries: np.ndarray, cell: int) -> int:
    n_channels = len(program.channel_weights)
    content = 0
    for channel in range(n_channels):
        content += entries[cell * n_channels + channel] * program.channel_weights[channel]
    return content


@inlined
def _count(program: Program, level: Level, address: int, amount: int) -> None:
    """Add to the count of what an entry's cell now holds."""
    cell = address // len(program.channel_weights)
    if cell < level.n_cells:
        content = _content(program, level.after, cell)
        first_count = len(level.after) - len(program.watched)
        for number in range(len(program.watched)):
            if program.watched[number] == content:
                level.after[first_count + number] += amount


@inlined
def _carry_out(program: Program, level: Level, rule: int, direction: int, origin: int) -> int:
    """Write a rule's effect into ``after``. List the changed addresses in ``written``, and return their number."""
    n_written = 0
    for row in range(program.first_writes[rule], program.first_writes[rule + 1]):
        address = _address(program, program.writes[row, 0], direction, origin)
        source = program.writes[row, 1]
        value = program.writes[row, 2]
        if source != NO_SLOT:
            value += level.before[_address(program, source, direction, origin)]
            value = min(max(value, program.writes[row, 3]), program.writes[row, 4])
        if value != level.before[address]:
            _count(program, level, address, -1)
            level.after[address] = value
            _count(program, level, address, 1)
            level.written[n_written] = address
            n_written += 1
    if n_written:
        for address in range(len(level.after) - len(program.watched), len(level.after)):
            if level.after[address] != level.before[address]:
                level.written[n_written] = address
                n_written += 1
    return n_written


@inlined
def _take_census(program: Program, level: Level) -> None:
    """Set the census slots of ``before`` from both counts. With no step in between, none is `LAST_GONE`."""
    n_watched = len(program.watched)
    for address in range(len(level.after) - n_watched, len(level.after)):
        if level.after[address] > 0:
            level.before[address - n_watched] = SOME_LEFT
        else:
            level.before[address - n_watched] = LAST_GONE if level.before[address] > 0 else NONE_LEFT


@inlined
def _load(program: Program, level: Level, tree: Tree, arrangement: int) -> None:
    loaded = tree.counters[LOADED]
    for row in range(tree.first_differences[loaded], tree.first_differences[loaded + 1]):
        address = tree.differences[row, 0]
        level.before[address] = level.first[address]
        level.after[address] = level.first[address]
    for row in range(tree.first_differences[arrangement], tree.first_differences[arrangement + 1]):
        address = tree.differences[row, 0]
        level.before[address] = tree.differences[row, 1]
        level.after[address] = tree.differences[row, 1]
    tree.counters[LOADED] = arrangement
    _take_census(program, level)


@inlined
def _note_difference(level: Level, tree: Tree, address: int, end: int) -> int:
    if level.after[address] == level.first[address]:
        return end
    tree.differences[end, 0] = address
    tree.differences[end, 1] = level.after[address]
    return end + 1


@inlined
def _tally(level: Level, n_contents: int, content: int, amount: int) -> int:
    for number in range(n_contents):
        if level.contents[number] == content:
            level.tallies[number] += amount
            return n_contents
    level.contents[n_contents] = content
    level.tallies[n_contents] = amount
    return n_contents + 1


@inlined
def _list_facts(program: Program, level: Level, tree: Tree, start: int, end: int, pruning: int) -> int:
    """Put the facts of ``after``, whose differences are in these rows, into ``facts``. Return their number."""
    n_channels = len(program.channel_weights)
    held = 0
    for address in range(level.n_cells * n_channels, level.n_cells * n_channels + level.n_extras):
        held += level.after[address] * level.weights[address]
    level.facts[0] = _mix(held + 1)
    n_facts = 1
    n_contents = 0
    for row in range(start, end):
        address = tree.differences[row, 0]
        cell = address // n_channels
        is_first_of_its_cell = cell < level.n_cells
        for earlier in range(cell * n_channels, address):
            is_first_of_its_cell &= level.after[earlier] == level.first[earlier]
        if not is_first_of_its_cell:
            continue
        content = _content(program, level.after, cell)
        n_contents = _tally(level, n_contents, content, 1)
        n_contents = _tally(level, n_contents, _content(program, level.first, cell), -1)
        if level.is_rare[cell]:
            level.facts[n_facts] = _mix(level.weights[cell])
            n_facts += 1
        if pruning == FINE_FACTS:
            level.facts[n_facts] = _mix(level.weights[cell] + _mix(content + 1))
            n_facts += 1
    for number in range(n_contents):
        if level.tallies[number]:
            level.facts[n_facts] = _mix(level.contents[number] + level.tallies[number])
            n_facts += 1
    return n_facts


@inlined
def _has_new_pair(level: Level, tree: Tree, n_facts: int) -> bool:
    """Mark all pairs of the facts as seen. Two pairs may share a mark, which only leaves a little more out."""
    is_new = False
    for first in range(n_facts):
        for second in range(first + 1):
            place = (level.facts[first] + level.facts[second]) & (len(tree.seen_pairs) - 1)
            is_new |= not tree.seen_pairs[place]
            tree.seen_pairs[place] = True
    return is_new


@inlined
def _arrangement_after(program: Program, level: Level, tree: Tree, n_written: int, pruning: int) -> int:
    """Return the number of the arrangement in ``after``, which is stored if it is new; or `LEFT_OUT`."""
    loaded = tree.counters[LOADED]
    key = tree.hashes[loaded]
    for number in range(n_written):
        address = level.written[number]
        key += (level.after[address] - level.before[address]) * level.weights[address]
    mask = len(tree.arrangement_table) - 1
    place = _mix(key) & mask
    while tree.arrangement_table[place]:
        if tree.hashes[tree.arrangement_table[place] - 1] == key:
            return tree.arrangement_table[place] - 1
        place = (place + 1) & mask

    new = tree.counters[N_ARRANGEMENTS]
    end = tree.first_differences[new]
    for row in range(tree.first_differences[loaded], tree.first_differences[loaded + 1]):
        end = _note_difference(level, tree, tree.differences[row, 0], end)
    for number in range(n_written):
        address = level.written[number]
        if level.before[address] == level.first[address]:
            end = _note_difference(level, tree, address, end)
    if pruning != ALL_STATES:
        n_facts = _list_facts(program, level, tree, tree.first_differences[new], end, pruning)
        if not _has_new_pair(level, tree, n_facts):
            return LEFT_OUT
    tree.hashes[new] = key
    tree.first_differences[new + 1] = end
    tree.arrangement_table[place] = new + 1
    tree.counters[N_ARRANGEMENTS] = new + 1
    return new


@inlined
def _state_of(tree: Tree, code: int, parent: int, action: int, gain: float) -> int:
    """Return the number of the state with this code, which is stored if it is new."""
    mask = len(tree.state_table) - 1
    # The poses of one arrangement lie side by side, which spares most fetches from memory.
    place = (_mix(code >> 6) + (code >> 1 & 31)) & mask
    while tree.state_table[place]:
        if tree.codes[tree.state_table[place] - 1] == code:
            return tree.state_table[place] - 1
        place = (place + 1) & mask
    new = tree.counters[N_STATES]
    tree.codes[new] = code
    tree.parents[new] = parent
    tree.actions[new] = action
    tree.gains[new] = gain
    tree.state_table[place] = new + 1
    tree.counters[N_STATES] = new + 1
    return new


@inlined
def _take_action(program: Program, level: Level, tree: Tree, state: int, pose: int, action: int, pruning: int) -> None:
    position = pose >> 2
    heading = pose & 3
    origin = position * len(program.channel_weights)
    direction = heading if program.directions[action] == OWN_HEADING else program.directions[action]
    level.before[program.addresses[0, program.heading_slot]] = (heading - direction) & 3
    level.before[program.addresses[0, program.direction_slot]] = direction

    n_written = 0
    effect = _first_rule(program, 2 * program.groups[action], level.before, direction, origin)
    if effect >= 0 and _is_on_the_grid(program, effect, level.before, direction, origin):
        n_written = _carry_out(program, level, effect, direction, origin)
        position += program.moves[effect, direction]
        if program.turns[effect] >= 0:
            heading = (program.turns[effect] + direction) & 3
    if n_written:
        _take_census(program, level)
    outcome = _first_rule(program, 2 * program.groups[action] + 1, level.before, direction, origin)
    reward = program.rewards[outcome] if outcome >= 0 else program.usual_reward
    ending = program.endings[outcome] if outcome >= 0 else GOES_ON

    arrangement = tree.counters[LOADED]
    if n_written:
        arrangement = _arrangement_after(program, level, tree, n_written, pruning)
        for number in range(n_written):
            level.after[level.written[number]] = level.before[level.written[number]]
        _take_census(program, level)

    gain = tree.gains[state] + reward - program.usual_reward
    if ending == WINS and tree.counters[WIN_FROM] < 0:
        tree.counters[WIN_FROM] = state
        tree.counters[WIN_BY] = action
    if ending == GOES_ON and gain > _LEAST_GAIN and tree.counters[GAIN_FROM] < 0:
        tree.counters[GAIN_FROM] = state
        tree.counters[GAIN_BY] = action
    code = ((arrangement * level.n_cells + position) * 4 + heading) * 2 + (ending != GOES_ON)
    successor = LEFT_OUT
    if code == tree.codes[state]:
        successor = state
    elif arrangement != LEFT_OUT:
        successor = _state_of(tree, code, state, action, gain)
    if len(tree.successors):
        tree.successors[state, action] = successor
        tree.step_rewards[state, action] = reward


@kernel()
def expand(program: Program, level: Level, tree: Tree, pruning: int, last_state: int, stop_counter: int) -> None:
    """Expand states up to ``last_state``, until none is left, the tree is full, or the ``stop_counter`` is set."""
    n_actions = len(program.groups)
    counters = tree.counters
    while counters[N_EXPANDED] < min(last_state, counters[N_STATES]):
        most_differences = tree.first_differences[counters[N_ARRANGEMENTS]] + n_actions * len(level.first)
        if counters[N_STATES] + n_actions > len(tree.codes) or most_differences > len(tree.differences):
            counters[IS_FULL] = 1
            return
        state = counters[N_EXPANDED]
        counters[N_EXPANDED] += 1
        if tree.codes[state] & 1:
            continue
        arrangement, pose = divmod(tree.codes[state] >> 1, 4 * level.n_cells)
        if arrangement != counters[LOADED]:
            _load(program, level, tree, arrangement)
        for action in range(n_actions):
            _take_action(program, level, tree, state, pose, action, pruning)
        if stop_counter >= 0 and counters[stop_counter] >= 0:
            return


@kernel()
def unpack(
    first_differences: np.ndarray, differences: np.ndarray, arrangements: np.ndarray, entries: np.ndarray
) -> None:
    """Turn each row of ``entries`` from the first arrangement into the one with that number."""
    for number in range(len(arrangements)):
        for row in range(first_differences[arrangements[number]], first_differences[arrangements[number] + 1]):
            entries[number, differences[row, 0]] = differences[row, 1]


@kernel()
def plant(tree: Tree, key: int, code: int) -> None:
    """Store the first arrangement, whose hash is ``key``, and the first state."""
    tree.hashes[0] = key
    tree.arrangement_table[_mix(key) & (len(tree.arrangement_table) - 1)] = 1
    tree.counters[N_ARRANGEMENTS] = 1
    _state_of(tree, code, 0, 0, 0.0)
