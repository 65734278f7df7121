"""What a BabyAI instruction remembers. It decides the reward, so it is part of the state, but the grid hides it."""

from typing import Any

Position = tuple[int, int]


def instruction_memory(env: Any, instruction: Any, path: str = "") -> list[Any]:
    """Return notes on the instruction's progress. The list is empty at first, and mostly stays so.

    ``path`` says which part of a compound instruction this is, with a letter for each level of nesting.
    """
    notes: list[Any] = []
    if getattr(instruction, "lastStepMatch", False):
        notes.append((path, "matched"))

    if hasattr(instruction, "instr_a"):
        for part in ("a", "b"):
            if getattr(instruction, f"{part}_done") == "success":
                notes.append((path + part, "done"))
            else:
                notes += instruction_memory(env, getattr(instruction, f"instr_{part}"), path + part)

    for name in ("desc", "desc_move", "desc_fixed"):
        description = getattr(instruction, name, None)
        if description is None:
            continue
        wanted = description.obj_set
        positions = sorted(position for position, thing in _things(env) if thing in wanted)
        # "The ball on your left" stays that very ball, so it matters which of two equal balls went where.
        if _has_lookalike(env, wanted) and positions != _first_positions(wanted):
            notes.append((path, name, positions, env.carrying in wanted))
        # "Go to" keeps the positions that it last saw, until the agent drops something.
        if type(instruction).__name__ == "GoToInstr" and sorted(description.obj_poss) != positions:
            notes.append((path, sorted(description.obj_poss)))
    return notes


def _things(env: Any) -> list[tuple[Position, Any]]:
    """Each object on the grid, with its (x, y)."""
    things = []
    for place, thing in enumerate(env.grid.grid):
        if thing is not None:
            y, x = divmod(place, env.width)
            things.append(((x, y), thing))
    return things


def _has_lookalike(env: Any, wanted: list[Any]) -> bool:
    """Whether another object has the type and the colour of a wanted one."""
    looks = {(thing.type, thing.color) for thing in wanted}
    for thing in [env.carrying, *env.grid.grid]:
        if thing is not None and thing not in wanted and (thing.type, thing.color) in looks:
            return True
    return False


def _first_positions(things: list[Any]) -> list[Position]:
    positions = []
    for thing in things:
        x, y = thing.cur_pos if thing.init_pos is None else thing.init_pos
        positions.append((int(x), int(y)))
    return sorted(positions)
