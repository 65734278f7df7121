"""One search from one scene, and reading its states."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.planning import kernel
from gym_transfer.worlds.rules.planning.program import empty_tree, level_of, program_of
from gym_transfer.worlds.rules.scenes import Scenes, hashed, pose_keys

# The kernel comes back after so many states, so that Ctrl-C works.
_STATES_OF_A_CALL = 200_000
_ENTRIES_OF_A_CHUNK = 2**23


class Route(NamedTuple):
    """Some actions, and the key of the scene in which each is taken."""

    keys: list[int]
    actions: list[int]


class Search:
    """A breadth-first search. Its states are numbered in the order in which they were found, and 0 is the first.

    Args:
        game: The rules.
        scene: The one scene from which it starts.
        limit: The most states.
        pruning: Which arrangements it keeps, as `kernel` names them.
        records: Whether it keeps each step's successor and reward.
    """

    def __init__(self, game: Game, scene: Scenes, limit: int, pruning: int, records: bool = False) -> None:
        self.game = game
        self.pruning = pruning
        self._shape = scene.cells.shape[1:]
        self._program = program_of(game, *self._shape[:2])
        self._level = level_of(game, scene)
        self.tree = empty_tree(self._level, game.n_actions, limit, pruning, records)
        position = scene.positions[0] @ [self._shape[1], 1]
        kernel.plant(self.tree, int(hashed(scene.entries())[0]), int(position * 4 + scene.headings[0]) * 2)

    @property
    def n_states(self) -> int:
        """The states found so far."""
        return int(self.tree.counters[kernel.N_STATES])

    @property
    def n_expanded(self) -> int:
        """Those whose successors have been found."""
        return int(self.tree.counters[kernel.N_EXPANDED])

    @property
    def is_full(self) -> bool:
        """Whether it has met its limit."""
        return bool(self.tree.counters[kernel.IS_FULL])

    @property
    def is_over(self) -> bool:
        """Whether it can go no further."""
        return self.is_full or self.n_expanded == self.n_states

    @property
    def is_complete(self) -> bool:
        """Whether it has found all states that can be reached."""
        return self.pruning == kernel.ALL_STATES and self.n_expanded == self.n_states

    def expand(self, last_state: int, stop_counter: int = -1) -> None:
        """Expand the states up to this number."""
        kernel.expand(self._program, self._level, self.tree, self.pruning, last_state, stop_counter)

    def run(self, stop_counter: int = -1) -> "Search":
        """Go on to the end, or until the kernel has set the ``stop_counter``."""
        while not self.is_over and (stop_counter < 0 or self.tree.counters[stop_counter] < 0):
            self.expand(self.n_expanded + _STATES_OF_A_CALL, stop_counter)
        return self

    def chunks(self, states: np.ndarray) -> Iterator[np.ndarray]:
        """Yield these states in parts whose scenes take little memory."""
        size = max(1, _ENTRIES_OF_A_CHUNK // len(self._level.first))
        for start in range(0, len(states), size):
            yield states[start : start + size]

    def has_ended(self, states: np.ndarray) -> np.ndarray:
        """Return whether the episode is over in each state."""
        return (self.tree.codes[states] & 1).astype(bool)

    def end_in(self, states: np.ndarray) -> None:
        """Let the episode be over in states that have not been expanded yet."""
        self.tree.codes[states] |= 1

    def _decode(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        arrangements, poses = np.divmod(self.tree.codes[states] >> 1, 4 * self._level.n_cells)
        return arrangements, np.column_stack(np.divmod(poses >> 2, self._shape[1])), poses & 3

    def keys(self, states: np.ndarray) -> np.ndarray:
        """Return the `Scenes.keys` of some states."""
        arrangements, positions, headings = self._decode(states)
        return self.tree.hashes[arrangements] + pose_keys(positions, headings)

    def scenes(self, states: np.ndarray) -> Scenes:
        """Return the scenes of some states."""
        arrangements, positions, headings = self._decode(states)
        entries = np.tile(self._level.first, (len(states), 1))
        kernel.unpack(self.tree.first_differences, self.tree.differences, arrangements, entries)
        n_cell_entries = self._level.n_cells * self._shape[2]
        cells = entries[:, :n_cell_entries].reshape(len(states), *self._shape)
        extras = entries[:, n_cell_entries : n_cell_entries + self._level.n_extras]
        counts = entries[:, entries.shape[1] - len(self._program.watched) :]
        return Scenes(cells, extras, positions, headings, counts, np.ones(len(states), dtype=bool))

    def route(self, state: int, last_action: int) -> Route:
        """Return the way to a state, and one more action there."""
        states = [state]
        actions = [last_action]
        while states[-1]:
            actions.append(int(self.tree.actions[states[-1]]))
            states.append(int(self.tree.parents[states[-1]]))
        return Route(self.keys(np.array(states[::-1])).tolist(), actions[::-1])

    def route_at(self, counter: int) -> Route | None:
        """Return the route to the first win or the first gain, if the kernel has noted one at this counter."""
        state, action = self.tree.counters[counter : counter + 2].tolist()
        return None if state < 0 else self.route(state, action)
