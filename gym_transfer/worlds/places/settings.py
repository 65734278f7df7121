"""The checked arguments of a learned world."""

from dataclasses import dataclass

from gym_transfer import _checks
from gym_transfer.worlds.experience.segments import LONGEST_SEGMENT
from gym_transfer.worlds.places.fit.places import MOST_PLACES
from gym_transfer.worlds.places.memory.history import LONGEST_HISTORY


@dataclass(frozen=True)
class Settings:
    """`LearnedWorld`'s docstring explains each. None leaves the choice to the data."""

    seed: int
    history: int
    ignore_distractors: bool
    time_scale: int | None
    look_ahead: int | None
    n_places: int | None
    updates: int | None
    dim: int
    memory: int

    @classmethod
    def checked(
        cls,
        *,
        seed: int,
        history: int,
        ignore_distractors: bool,
        time_scale: int | None,
        look_ahead: int | None,
        n_places: int | None,
        updates: int | None,
        dim: int,
        memory: int,
    ) -> "Settings":
        """Return the settings as plain ints, or refuse them."""
        return cls(
            seed=seed,
            history=_checks.integer("history", history, 0, LONGEST_HISTORY),
            ignore_distractors=bool(ignore_distractors),
            time_scale=_checks.optional_integer("time_scale", time_scale, 1, LONGEST_SEGMENT),
            look_ahead=_checks.optional_integer("look_ahead", look_ahead, 1, LONGEST_SEGMENT),
            n_places=_checks.optional_integer("n_places", n_places, 2, MOST_PLACES),
            updates=_checks.optional_integer("updates", updates, 1),
            dim=_checks.integer("dim", dim, 2, 256),
            memory=memory,
        )
