"""The generators behind the registered ids."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gym_transfer import _checks
from gym_transfer.envs.layout import MAX_SIDE, MOVES, Cell, Layout
from gym_transfer.envs.maps.mapfile import read_layout

_LARGEST_BY_REJECTION = 13


def empty_room(rng: np.random.Generator, size: int = 15) -> Layout:
    """One room inside an outer wall."""
    return Layout(np.pad(np.zeros((size - 2, size - 2), dtype=bool), 1, constant_values=True))


def four_rooms(rng: np.random.Generator, size: int = 19) -> Layout:
    """Two by two rooms, with a door at a random place in each inner wall."""
    return _rooms(rng, size, 2, [(0, 0), (0, 1), (1, 1), (1, 0), (0, 0)])


def multi_room(rng: np.random.Generator, size: int = 25) -> Layout:
    """A chain of six rooms that winds at random through a three by three lattice."""
    lattice = list(np.ndindex(3, 3))
    chain: list[Cell] = []
    while len(chain) < 6:
        candidates: list[Any] = lattice
        if chain:
            row, column = chain[-1]
            candidates = [(row + down, column + right) for down, right in MOVES]
        free = [room for room in candidates if room in lattice and room not in chain]
        if free:
            chain.append(free[rng.integers(len(free))])
        else:  # the chain has run into a dead end, so it starts again
            chain = []
    return _rooms(rng, size, 3, chain)


def _rooms(rng: np.random.Generator, size: int, per_side: int, chain: list[Cell]) -> Layout:
    """Open the rooms of ``chain`` in a square lattice, with a door between each room and the next."""
    lines = np.arange(per_side + 1) * (size - 1) // per_side  # where the walls run, along either axis
    walls = np.ones((size, size), dtype=bool)
    for row, column in chain:
        walls[lines[row] + 1 : lines[row + 1], lines[column] + 1 : lines[column + 1]] = False
    for room, neighbor in pairwise(chain):
        door = []
        for ours, theirs in zip(room, neighbor, strict=True):
            if ours == theirs:  # the shared wall runs along this axis
                door.append(rng.integers(lines[ours] + 1, lines[ours + 1]))
            else:
                door.append(lines[max(ours, theirs)])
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
        walls[0, 0] = False
        walls[-1, -1] = False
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
    """Remove the fewest walls that join the first corner to the opposite one."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    ends = Layout(np.zeros_like(walls)).moves.ravel().astype(np.int32)
    # The random part picks among equally good ways. Over a whole way, it adds up to less than one wall.
    price = walls.ravel() + rng.uniform(0.1, 1, walls.size) / walls.size
    starts = np.arange(0, len(ends) + 1, 4, dtype=np.int32)
    _, before = dijkstra(csr_array((price[ends], ends, starts)), indices=0, return_predecessors=True)
    cell = walls.size - 1
    while cell > 0:
        walls.flat[cell] = False
        cell = before[cell]


class _Generator(NamedTuple):
    """The function that draws a world's map, the smallest size that it can draw, and the arguments that it takes."""

    draw: Any
    smallest_size: int
    arguments: tuple[str, ...]


_GENERATORS = {
    "EmptyRoom": _Generator(empty_room, 4, ("size",)),
    "FourRooms": _Generator(four_rooms, 5, ("size",)),
    "MultiRoom": _Generator(multi_room, 7, ("size",)),
    "RandomObstacles": _Generator(random_obstacles, 2, ("size", "density", "rotate")),
    "Grid": _Generator(None, 0, ("layout", "legend")),
}


def make_layout(world: str, layout_seed: int, rotate: bool | None = False, **arguments: Any) -> Layout:
    """Build the map of a registered world from those ``arguments`` that are not ``None``."""
    generator = _GENERATORS[_checks.choice("world", world, _GENERATORS)]
    given = {name: value for name, value in arguments.items() if value is not None}
    if rotate is not None and _checks.choice("rotate", rotate, (False, True, np.False_, np.True_)):
        given["rotate"] = rotate
    for name, value in given.items():
        if name not in generator.arguments:
            accepted = ", ".join(generator.arguments)
            raise ValueError(f"{world} does not take {name}={value!r}; its map is set by {accepted}")
    rng = np.random.default_rng(_checks.integer("layout_seed", layout_seed))

    if generator.draw is not None:
        if "size" in given:
            given["size"] = _checks.integer("size", given["size"], generator.smallest_size, MAX_SIDE)
        return generator.draw(rng, **given)
    if "layout" not in given:
        raise ValueError("Grid needs layout=, a list of rows such as ['S.#', '..G'] or the path of a map file")
    if isinstance(given["layout"], Layout):
        return given["layout"]
    return read_layout(given["layout"], given.get("legend"))
