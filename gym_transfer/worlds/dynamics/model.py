"""All that a dynamics world has learned, and how a file holds that."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gym_transfer import storage
from gym_transfer.states import batches
from gym_transfer.worlds.dynamics.frame import Frame
from gym_transfer.worlds.dynamics.networks import Guide, Outcomes, Physics
from gym_transfer.worlds.dynamics.planning.plan import Search

GAMMA = 0.95
"""The discount of the guide that a world keeps. At 0.99, a critic needs far more updates to get as far."""


class Era(NamedTuple):
    """Which steps a network may learn from. After a new task or a surprise, the steps since are on *trial*.

    Attributes:
        first: The first step that is known to agree with the network, or with the ``old`` one during a trial.
        trial: The first step on trial.
        old: The network from before that, or None if there is no trial.
        has_changed: Whether the steps on trial contradict it.
    """

    first: int = 0
    trial: int = 0
    old: Any = None
    has_changed: bool = False

    @property
    def first_valid(self) -> int:
        """The first step that agrees with the latest ones."""
        return self.trial if self.has_changed else self.first


@dataclass(frozen=True, eq=False)
class Model:
    """The networks, and where their learning stands.

    Attributes:
        physics: What the actions do.
        outcomes: What the present task pays, or None if its steps came without rewards.
        guide: The guide for the ``aim``.
        search: How plans search.
        physics_era: The steps of the physics.
        outcomes_era: The steps of the outcomes.
        aim: What the plan of the present task heads for: its ``"rewards"``; its ``"goal"``, if the observations name
            one and the rewards are too sparse to lead there; or ``"novelty"``, while all steps have paid alike.
            With a frame, ``"waypoints"`` take the place of the last two, and of any sparse rewards.
        task: The number of the present task.
        n_fitted: The steps that the networks have taken in.
        n_reviewed: The steps that were held against them.
        changes: A sentence for each change that was noticed, by its first step.
    """

    physics: Physics
    outcomes: Outcomes | None
    guide: Guide
    search: Search
    physics_era: Era
    outcomes_era: Era
    aim: str
    task: int
    n_fitted: int
    n_reviewed: int
    changes: dict[str, str]

    def to_parts(self) -> storage.Parts:
        """Return what a file holds."""
        header = {field.name: getattr(self, field.name) for field in fields(self)}
        networks = {name: header.pop(name) for name in ("physics", "outcomes", "guide")}
        for name in ("physics_era", "outcomes_era"):
            networks[name] = header[name].old
            header[name] = header[name]._replace(old=None)
        arrays: dict[str, np.ndarray] = {}
        present = {name: network for name, network in networks.items() if network is not None}
        for name in present.keys() & {"physics", "physics_era"}:
            present[name] = present[name][:-1]  # the frame is among the world's arguments
        header["networks"] = batches.pack(present, "model", arrays)
        return storage.Parts(header, arrays)

    @classmethod
    def from_parts(cls, header: dict[str, Any], arrays: storage.Arrays, frame: Frame | None) -> "Model":
        """Invert `to_parts`."""
        values = dict(header)
        stored = batches.unpack(values.pop("networks"), arrays)

        def network(name: str, kind: Any) -> Any:
            return kind(*stored[name]) if name in stored else None

        for name, kind in (("physics", partial(Physics, frame=frame)), ("outcomes", Outcomes)):
            values[name] = network(name, kind)
            values[f"{name}_era"] = Era(*values[f"{name}_era"])._replace(old=network(f"{name}_era", kind))
        values["guide"] = network("guide", Guide)
        values["search"] = Search(*values["search"])
        return cls(**values)
