"""The generators behind the registered ids."""

from itertools import pairwise
from typing import Any

import numpy as np

from gym_transfer import _checks
from gym_transfer.envs.layout import MAX_SIDE, MOVES, Cell, Layout
from gym_transfer.envs.mapfile import read_layout

_LARGEST_BY_REJECTION = 13


def empty_room(rng: np.random.Generator, size: int = 15) -> Layout:
    """One room inside an outer wall."""
    return Layout(np.pad(np.zeros((size - 2, size - 2), dtype=bool), 1, constant_values=True))


def four_rooms(rng: np.random.Generator, size: int = 19) -> Layout:
    """Two by two rooms, with a door at a random place in each inner wall."""
    return _rooms(rng, size, 2, [(0, 0), (0, 1), (1, 1), (1, 0), (0, 0)])


def multi_room(rng: np.random.Generator, size: int = 25) -> Layout:
    """A chain of six rooms that winds at random through a three by three lattice."""
    chain: list[Cell] = []
    while len(chain) < 6:
        steps = [(chain[-1][0] + dr, chain[-1][1] + dc) for dr, dc in MOVES] if chain else np.ndindex(3, 3)
        free = [(r, c) for r, c in steps if 0 <= r < 3 and 0 <= c < 3 and (r, c) not in chain]
        chain = [*chain, free[rng.integers(len(free))]] if free else []
    return _rooms(rng, size, 3, chain)


def _rooms(rng: np.random.Generator, size: int, per_side: int, chain: list[Cell]) -> Layout:
    lines = np.arange(per_side + 1) * (size - 1) // per_side
    walls = np.ones((size, size), dtype=bool)
    for r, c in chain:
        walls[lines[r] + 1 : lines[r + 1], lines[c] + 1 : lines[c + 1]] = False
    for room, neighbor in pairwise(chain):
        door = [
            rng.integers(lines[a] + 1, lines[a + 1]) if a == b else lines[max(a, b)]
            for a, b in zip(room, neighbor, strict=True)
        ]
        walls[tuple(door)] = False
    return Layout(walls)


def random_obstacles(
    rng: np.random.Generator, size: int = 9, density: float | None = None, rotate: bool = False
) -> Layout:
    """Scattered walls with a way from one corner to the opposite one.

    By default, up to 13x13, this is the SS2 paper's rule: draw a density from [0.5, 0.75], wall each cell with it,
    and start again until the maze is solvable. That cannot scale, so a larger maze, or one with a given ``density``,
    is drawn once and loses the fewest walls that make it solvable.
    """
    from scipy.ndimage import label

    by_rejection = density is None and size <= _LARGEST_BY_REJECTION
    while True:
        share = rng.uniform(0.5, 0.75) if density is None else _checks.number("density", density, 0, 1)
        walls = rng.random((size, size)) < share
        walls[0, 0] = walls[-1, -1] = False
        regions, _ = label(~walls)
        if regions[0, 0] == regions[-1, -1]:
            break
        if not by_rejection:
            _open_way(walls, rng)
            break
    turns = int(rng.integers(4)) if rotate else 0
    corners = [(0, 0), (size - 1, 0), (size - 1, size - 1), (0, size - 1)]
    return Layout(np.rot90(walls, turns).copy(), corners[turns], corners[turns - 2])


def _open_way(walls: np.ndarray, rng: np.random.Generator) -> None:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    ends = Layout(np.zeros_like(walls)).moves.ravel().astype(np.int32)
    price = walls.ravel() + rng.uniform(0.1, 1, walls.size) / walls.size  # any way costs less than one wall more
    starts = np.arange(0, len(ends) + 1, 4, dtype=np.int32)
    _, before = dijkstra(csr_array((price[ends], ends, starts)), indices=0, return_predecessors=True)
    cell = walls.size - 1
    while cell > 0:
        walls.flat[cell] = False
        cell = before[cell]


_GENERATORS: dict[str, tuple[Any, int, tuple[str, ...]]] = {  # generator, smallest size, arguments
    "EmptyRoom": (empty_room, 4, ("size",)),
    "FourRooms": (four_rooms, 5, ("size",)),
    "MultiRoom": (multi_room, 7, ("size",)),
    "RandomObstacles": (random_obstacles, 2, ("size", "density", "rotate")),
    "Grid": (None, 0, ("layout", "legend")),
}


def make_layout(world: str, layout_seed: int, **arguments: Any) -> Layout:
    """Build the map of a registered world from those ``arguments`` that are not ``None``."""
    generate, smallest, accepted = _GENERATORS[_checks.choice("world", world, _GENERATORS)]
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in given.keys() - accepted:
        raise ValueError(f"{world} does not take {name}={given[name]!r}; its map is set by {', '.join(accepted)}")
    rng = np.random.default_rng(_checks.integer("layout_seed", layout_seed))
    if generate is None:
        if "layout" not in given:
            raise ValueError("Grid needs layout=, a list of rows such as ['S.#', '..G'] or the path of a map file")
        map_ = given["layout"]
        return map_ if isinstance(map_, Layout) else read_layout(map_, given.get("legend"))
    if "size" in given:
        given["size"] = _checks.integer("size", given["size"], smallest, MAX_SIDE)
    return generate(rng, **given)
