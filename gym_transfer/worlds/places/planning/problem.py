"""One task between the places, and its solution by value iteration."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_transfer import storage
from gym_transfer.control import routes
from gym_transfer.control.routes import Reach
from gym_transfer.states import Codec, batches
from gym_transfer.worlds import task_steps
from gym_transfer.worlds.places.place_map import PlaceMap
from gym_transfer.worlds.places.planning import outcomes
from gym_transfer.worlds.places.planning.moves import LAST_RESORT, Moves
from gym_transfer.worlds.places.planning.tasks import PlaceTask

NO_ACTION = -1

_SURPRISE = 1e-3
_FEWEST_FAILURES = 2
# In a world in which this share of all tries has succeeded, one failure shows that something is not as recorded.
_RELIABLE = 0.97
# Once an edge is given up, a place is out of reach if the way there has become so many times as long.
_DETOUR = 1.5


class Solution(NamedTuple):
    """What to do in each place. `Plan` explains the first five fields.

    Attributes:
        patience: With Discrete actions, how often in a row each place's action may fail to lead to a place of higher
            value, until it is given up. It is infinite where that was never expected of it.
    """

    values: np.ndarray
    covered: np.ndarray
    successors: np.ndarray
    columns: np.ndarray
    targets: np.ndarray
    patience: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """All that a plan needs in order to be solved again. ``run_ups`` are the points that set off a place's jumps."""

    place_map: PlaceMap
    moves: Moves
    reach: Reach
    run_ups: np.ndarray
    task: PlaceTask
    gamma: float

    @cached_property
    def _jumping(self) -> Any:
        return outcomes.jump_matrix(self.moves, self.place_map)

    def _table(self) -> np.ndarray:
        """Return the value of each choice in each place."""
        actions = self.place_map.actions
        if actions.are_discrete:
            n_choices = actions.width
            counted = outcomes.counted(self.moves, self.task, n_choices)
            steps = outcomes.with_doubt(counted, self.moves, self.task, n_choices, self.gamma)
        else:
            n_choices = int(outcomes.option_numbers(self.moves).max()) + 1
            steps = outcomes.of_options(self.moves, self._jumping, self.task, n_choices, self.gamma)
        n_places = self.place_map.n_places
        codec = Codec(spaces.Discrete(n_places), spaces.Discrete(n_choices))
        return np.asarray(task_steps.solve(steps, list(range(n_places)), codec, self.gamma))

    def solve(self) -> Solution:
        """Return the optimal solution."""
        place_map = self.place_map
        moves = self.moves
        task = self.task
        table = self._table()
        choices = table.argmax(axis=1)
        values = table.max(axis=1)

        covered = np.zeros(place_map.n_places, dtype=bool)
        covered[moves.origins] = True
        if task.goals is not None or task.pays_only_somewhere:
            covered &= values > 0
        acts = covered.copy()
        if task.goals is not None:
            covered[task.goals] = True
            acts[task.goals] = False
            values[task.goals] = 1
        worth = task.rewards + self.gamma * (1 - task.endings) * values

        columns = np.full(place_map.n_places, NO_ACTION)
        waits = np.zeros(place_map.n_places, dtype=bool)
        if place_map.actions.are_discrete:
            columns[acts] = choices[acts]
            is_chosen = moves.columns == columns[moves.origins]
        else:
            is_chosen = (outcomes.option_numbers(moves) == choices[moves.origins]) & acts[moves.origins]
            waits = self._waits_for_a_jump(is_chosen, worth)
            is_chosen = np.where(waits[moves.origins], moves.is_jump, is_chosen)
        successors = self._likeliest_successors(is_chosen)
        targets = routes.targets(place_map.centers, self.reach, worth, task.aims, successors, covered)
        targets[waits] = self.run_ups[waits]
        if task.summit is not None:
            targets[task.summit_places] = task.summit
        return Solution(values, covered, successors, columns, targets, self._patience(is_chosen, values))

    def _sum_by_origin(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.moves.origins, values, self.place_map.n_places)

    def _waits_for_a_jump(self, is_chosen: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """Return in which places the best option takes no edge, because their jumps are worth more."""
        moves = self.moves
        gains = self._jumping @ worth - self._jumping.sum(axis=1) * worth
        return (self._sum_by_origin(is_chosen & ~moves.is_edge) > 0) & (gains > 0)

    def _likeliest_successors(self, is_chosen: np.ndarray) -> np.ndarray:
        """Return the other place to which each place's chosen moves most often lead, or the place itself."""
        moves = self.moves
        successors = np.arange(self.place_map.n_places)
        leaving = np.flatnonzero(is_chosen & (moves.origins != moves.ends))
        leaving = leaving[np.argsort(-moves.counts[leaving], kind="stable")]
        origins, likeliest = np.unique(moves.origins[leaving], return_index=True)
        successors[origins] = moves.ends[leaving[likeliest]]
        return successors

    def _patience(self, is_chosen: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A run of failures is too long if the counts make it very unlikely, or if it outweighs all recorded tries."""
        moves = self.moves
        counts = is_chosen * moves.counts * (moves.durations < LAST_RESORT)
        tries = self._sum_by_origin(counts)
        successes = self._sum_by_origin(counts * (values[moves.ends] > values[moves.origins]))
        patience = np.full(len(values), np.inf)
        expected = successes > 0
        unlikely = np.log(_SURPRISE) / np.log1p(-successes[expected] / (tries[expected] + 1))
        patience[expected] = np.minimum(unlikely, tries[expected]).clip(min=_FEWEST_FAILURES)
        if successes.sum() >= _RELIABLE * tries.sum():
            patience[expected] = 1
        return patience

    def without(self, is_given_up: np.ndarray) -> "Problem":
        """Return the problem in which these moves are a last resort."""
        moves = self.moves._replace(durations=np.where(is_given_up, LAST_RESORT, self.moves.durations))
        if self.place_map.actions.are_discrete:
            return replace(self, moves=moves)

        # The local policy must no longer head for the places that lay behind those edges.
        reach = self.reach
        failed = self.moves.origins[is_given_up]
        sources = np.union1d(reach.origins[np.isin(reach.ends, failed)], failed)
        affected = np.flatnonzero(np.isin(reach.origins, sources))
        cells = (np.searchsorted(sources, reach.origins[affected]), reach.ends[affected])
        before = self.moves.steps_from(sources, self.place_map.n_places)[cells]
        after = moves.steps_from(sources, self.place_map.n_places)[cells]
        lost = affected[after > _DETOUR * before]
        return replace(self, moves=moves, reach=Reach(*[np.delete(column, lost) for column in reach]))

    # Storing

    def to_parts(self) -> storage.Parts:
        """Return what a file holds."""
        arrays = {"place_map": storage.nest(self.place_map.to_bytes()), "run_ups": self.run_ups}
        task = {name: np.asarray(value) for name, value in self.task._asdict().items() if value is not None}
        nested = {"moves": tuple(self.moves), "reach": tuple(self.reach), "task": task}
        return storage.Parts({"gamma": self.gamma, "nesting": batches.pack(nested, "problem", arrays)}, arrays)

    @classmethod
    def from_parts(cls, header: dict[str, Any], arrays: storage.Arrays) -> "Problem":
        """Invert `to_parts`."""
        nested = batches.unpack(header["nesting"], arrays)
        task = PlaceTask(**nested["task"])
        return cls(
            place_map=PlaceMap.from_bytes(arrays["place_map"].tobytes()),
            moves=Moves(*nested["moves"]),
            reach=Reach(*nested["reach"]),
            run_ups=arrays["run_ups"],
            task=task._replace(usual_reward=float(task.usual_reward), effort=float(task.effort)),
            gamma=header["gamma"],
        )
