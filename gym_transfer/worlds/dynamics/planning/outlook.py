"""What a guide reads of a state. One that steers also has a waypoint, and is paid for coming nearer to that."""

from typing import Any

import numpy as np

from gym_transfer.worlds.dynamics.frame import Frame
from gym_transfer.worlds.dynamics.vectors import States

# In brisk steps: the distance at which a waypoint looks half as far as the farthest, and the range of practice.
_NEAR = 5
_NEAREST_IN_PRACTICE = 1
FAR = 100


class Outlook:
    """The outlook of a guide for one task. Its waypoints have no entries. ``xp`` is NumPy or PyTorch.

    Attributes:
        speed: The most that a step is expected to earn by `progress`.
    """

    speed = 0.0

    def __init__(self, layout: States, frame: Frame | None) -> None:
        self.layout = layout
        self.frame = frame

    def inputs(self, states: Any, waypoints: Any, xp: Any = np) -> Any:
        """Return what the actor reads."""
        parts = [states]
        if self.layout.has_goal:
            parts.append(self.layout.gaps(states))
        if self.frame is not None:
            parts.append(self.frame.own(states, self.frame.headings(states, xp), xp))
        return xp.concatenate(parts, axis=1) if len(parts) > 1 else states

    def progress(self, states: Any, next_states: Any, waypoints: Any, xp: Any = np) -> Any:
        """Return what each step earns beside its task's reward."""
        return 0.0

    def draw_waypoints(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a waypoint to practise with for each state."""
        return states[:, :0]


class Steering(Outlook):
    """The outlook of a guide that brings some ``columns`` to any waypoint. ``speed`` is the way of a brisk step."""

    def __init__(self, layout: States, frame: Frame | None, columns: list[int], speed: float) -> None:
        super().__init__(layout, frame)
        self.columns = columns
        self.speed = speed
        self._physical = np.flatnonzero(layout.is_physical)

    def inputs(self, states: Any, waypoints: Any, xp: Any = np) -> Any:
        gaps = waypoints - states[:, self.columns]
        gaps = gaps / (_lengths(gaps)[:, None] + _NEAR * self.speed)
        frame = self.frame
        if frame is not None and self.columns == frame.position:
            headings = frame.headings(states, xp)
            states = frame.own(states, headings, xp)
            if frame.facing:
                cosines, sines = xp.cos(headings), xp.sin(headings)
                x, y = gaps[:, :1], gaps[:, 1:2]
                gaps = xp.concatenate([cosines * x + sines * y, cosines * y - sines * x, gaps[:, 2:]], axis=1)
        if self.layout.has_goal:
            states = states[:, self._physical]
        return xp.concatenate([states, gaps], axis=1)

    def progress(self, states: Any, next_states: Any, waypoints: Any, xp: Any = np) -> Any:
        """Each step also earns a brisk step's way, so that an ending is never better than going on."""
        before = _lengths(waypoints - states[:, self.columns])
        return self.speed + before - _lengths(waypoints - next_states[:, self.columns])

    def draw_waypoints(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Half of them are far, and the others lie at all scales."""
        directions = rng.standard_normal((len(states), len(self.columns)))
        steps = np.minimum(FAR, _NEAREST_IN_PRACTICE * (FAR / _NEAREST_IN_PRACTICE) ** rng.uniform(0, 2, len(states)))
        gaps = directions * (self.speed * steps / _lengths(directions))[:, None]
        return (states[:, self.columns] + gaps).astype(np.float32)


def _lengths(vectors: Any) -> Any:
    return ((vectors * vectors).sum(axis=1) + 1e-20) ** 0.5
