"""Seeing each state from the body's own position and heading, so that one step teaches all places and directions."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import States

_SLACK_OF_A_UNIT_LENGTH = 0.1
_CHANGES_ACROSS_A_SPOT = 3


@dataclass(frozen=True)
class BodyFrame:
    """Tells a `DynamicsWorld` where in its observations a body has its position and its heading.

    The world then takes the physics to be the same in each place and each direction, so they carry to other layouts.
    An `Explorer` maps the places that the body can reach.

    An entry is named by its number. In a ``Dict`` it is named as ``"observation[3]"``, and a key names all of its own.

    Args:
        position: The entries of the position. With a heading, the first two span the ground.
        heading: The entry of an angle in radians, or those of its cosine and its sine. It rises as the body turns from
            the first axis towards the second.
        quaternion: Or else the four entries of the orientation, in the order w, x, y, z, where z points up.
        vectors: The pairs of entries that give anything else along the ground's two axes, such as a velocity.

    >>> ant = BodyFrame(position=[0, 1], quaternion=[3, 4, 5, 6], vectors=[[15, 16]])
    """

    position: Any
    heading: Any = None
    quaternion: Any = None
    vectors: Any = ()

    def to_json(self) -> dict[str, Any]:
        """Return its arguments as plain values."""
        return {name: _plain(value) for name, value in asdict(self).items()}

    def in_layout(self, layout: States) -> "Frame":
        """Return the frame for these states, or refuse entries that do not fit them."""
        if self.heading is not None and self.quaternion is not None:
            raise ValueError("a BodyFrame takes a heading or a quaternion, and not both")
        position = _columns("position", self.position, layout, (1, 2, 3))
        facing: list[int] = []
        if self.heading is not None:
            facing = _columns("heading", self.heading, layout, (1, 2))
        if self.quaternion is not None:
            facing = _columns("quaternion", self.quaternion, layout, (4,))
        pairs = [(_columns("each of the vectors", pair, layout, (2,)), 1.0) for pair in self.vectors]
        named = position + facing + [column for pair, _ in pairs for column in pair]
        if len(set(named)) < len(named):
            raise ValueError(f"a BodyFrame names each entry once at most, got {self}")
        if pairs and not facing:
            raise ValueError("vectors turn with the body, so they go with a heading or a quaternion")
        if facing and len(position) < 2:
            raise ValueError(f"a body that has a heading needs a position of two entries, got {self.position!r}")

        if facing:
            pairs.append((position[:2], 1.0))
        if len(facing) == 2:
            pairs.append((facing, 1.0))
        if len(facing) == 4:  # a turn about z turns (w, z) and (x, y) by half its angle
            pairs += [(facing[::3], 0.5), (facing[1:3], 0.5)]
        partners = np.arange(layout.size)
        rates = np.zeros(layout.size, np.float32)
        for (first, second), rate in pairs:
            partners[[first, second]] = second, first
            rates[[first, second]] = -rate, rate
        kept = np.ones(layout.size, np.float32)
        kept[position + (facing[-1:] if len(facing) < 4 else [])] = 0
        return Frame(position, facing, partners, rates, kept)


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    return [_plain(each) for each in value] if np.iterable(value) else int(value)


def _columns(name: str, entries: Any, layout: States, counts: tuple[int, ...]) -> list[int]:
    columns: list[int] = []
    for entry in entries if np.iterable(entries) and not isinstance(entries, str) else [entries]:
        is_number = isinstance(entry, Integral) and not isinstance(entry, bool)
        if is_number and None in layout.slices and -layout.size <= int(entry) < layout.size:
            columns.append(int(entry) % layout.size)
        elif isinstance(entry, str) and entry in layout.slices:
            columns += range(layout.size)[layout.slices[entry]]
        elif isinstance(entry, str) and entry in layout.names:
            columns.append(layout.names.index(entry))
        else:
            raise ValueError(
                f"{name} names {entry!r}, but the observations go from {layout.names[0]} to {layout.names[-1]}"
            )
    if len(columns) not in counts:
        raise ValueError(f"{name} must name {' or '.join(map(str, counts))} entries, got {entries!r:.200}")
    return columns


class Frame(NamedTuple):
    """A `BodyFrame` for the states of one layout. Where a method takes ``xp``, that is NumPy or PyTorch.

    Attributes:
        position: The columns of the position.
        facing: Those of the angle, of its cosine and sine, or of the quaternion. There may be none.
        partners: The column with which each column turns, or itself.
        rates: The share of an angle by which each turns. It is negative for the first of a pair.
        kept: It is 0 for the columns that tell only where the body is and which way it faces, and otherwise 1.
    """

    position: list[int]
    facing: list[int]
    partners: Any
    rates: Any
    kept: Any

    def headings(self, states: Any, xp: Any = np) -> Any:
        """Return the angle by which each body is turned, as a column."""
        parts = [states[:, column : column + 1] for column in self.facing]
        if len(parts) < 2:
            return parts[0] if parts else 0 * states[:, :1]
        if len(parts) == 2:
            return xp.arctan2(parts[1], parts[0])
        w, x, y, z = parts
        angles = xp.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
        # A quaternion and its negative are one orientation. A whole turn more picks the one whose w is positive.
        return angles + 2 * math.pi * (w * xp.cos(angles / 2) + z * xp.sin(angles / 2) < 0)

    def turned(self, values: Any, angles: Any, xp: Any = np) -> Any:
        """Return states, or their changes, turned about the vertical."""
        angles = angles * self.rates
        return values * xp.cos(angles) + values[:, self.partners] * xp.sin(angles)

    def own(self, states: Any, headings: Any, xp: Any = np) -> Any:
        """Return each state as it would be with the body at the origin, facing along the first axis."""
        return self.turned(states, -headings, xp) * self.kept

    def own_steps(self, steps: Steps) -> Steps:
        """Return each step as the body sees it from where the step begins."""
        headings = self.headings(steps.states).astype(np.float32)
        changes = self.turned(steps.next_states - steps.states, -headings)
        if len(self.facing) == 1:
            changes[:, self.facing] = (changes[:, self.facing] + math.pi) % (2 * math.pi) - math.pi
        states = self.own(steps.states, headings)
        return steps._replace(states=states, next_states=states + changes)

    def spots(self, steps: Steps, scales: np.ndarray) -> np.ndarray:
        """Return the number of the small cell in which each step begins. ``scales`` are the usual changes."""
        cells = np.round(steps.states[:, self.position] / (_CHANGES_ACROSS_A_SPOT * scales[self.position].max()))
        return np.unique(cells, axis=0, return_inverse=True)[1].ravel()

    def check_states(self, states: np.ndarray) -> None:
        """Refuse states in which the named entries cannot be an orientation."""
        lengths = np.linalg.norm(states[:, self.facing], axis=1)
        if len(self.facing) > 1 and np.median(np.abs(lengths - 1)) > _SLACK_OF_A_UNIT_LENGTH:
            raise ValueError(
                f"the frame takes the entries {self.facing} for an orientation, so their squares must add up to 1; "
                f"they add up to about {np.median(lengths) ** 2:.2g}"
            )
