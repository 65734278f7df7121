"""One task of a library: its MDP, its table, and the world model if it came as one."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_transfer import storage
from gym_transfer.mdp import FiniteMDP, QTable, value_iteration
from gym_transfer.mdp.tables import as_table, table_of
from gym_transfer.states import KeyFunction, as_key, describe
from gym_transfer.world.model import Dynamics, WorldModel

_TRIES = 100  # what an exact MDP's word on an action counts for


def _identity(world: WorldModel) -> list[Any]:
    """What two models must share for a key to mean the same state in both."""
    both = (world.observation_space, world.action_space)
    return [*map(describe.space_to_json, both), describe.key_to_json(world.state_key)]


@dataclass(frozen=True, eq=False)
class StoredTask:
    """What a `TaskLibrary` holds under a name.

    Attributes:
        mdp: The task, or the estimate of it if it came as a `WorldModel`.
        q: Its table, with a row for each of that MDP's states.
    """

    mdp: FiniteMDP
    q: QTable
    _world: bytes = field(default=b"", repr=False)
    _spaces: list[Any] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, task: FiniteMDP | WorldModel, q: ArrayLike | None) -> "StoredTask":
        """Check a task and its table, and copy what may change."""
        if not isinstance(task, FiniteMDP | WorldModel):
            raise TypeError(f"task must be a WorldModel or a FiniteMDP, as MDPExport(env).export() gives; got {task!r}")
        mdp = task if isinstance(task, FiniteMDP) else task.to_mdp()
        q = value_iteration(mdp) if q is None else q
        if (values := as_table(q, mdp)).shape != mdp.action_mask.shape:
            raise ValueError(f"q must have the task's shape {mdp.action_mask.shape}, got {values.shape}")
        table = table_of(mdp, values, getattr(q, "gamma", None))
        return cls(mdp, table) if isinstance(task, FiniteMDP) else cls(mdp, table, task.to_bytes(), _identity(task))

    def world(self, state_key: KeyFunction | None = None) -> WorldModel | None:
        """A copy of the model that was stored, if one was. Pass its ``state_key`` again, as for `WorldModel.load`."""
        return WorldModel.load(self._world, state_key=state_key) if self._world else None

    def fits(self, world: WorldModel) -> bool:
        """Whether the task's states and actions can be those of ``world``."""
        if self._spaces is not None:
            return self._spaces == _identity(world)
        space, mdp = world.observation_space, self.mdp
        if mdp.n_actions != world.action_space.n or (mdp.keys is None) != _is_numbered(world):
            return False
        return mdp.keys is not None or space == spaces.Discrete(mdp.n_states - bool(mdp.extra_end))

    @cached_property
    def dynamics(self) -> Dynamics:
        """What follows each state and action, as a prior for a `WorldModel`."""
        if (world := self.world(as_key)) is not None:
            return world.dynamics()
        mdp, found = self.mdp, Dynamics()
        keys = range(mdp.n_states - bool(mdp.extra_end)) if mdp.keys is None else mdp.keys
        for pair, end, chance in zip(*(part.tolist() for part in mdp.outcomes[:3]), strict=True):
            if end < len(keys):
                state, action = divmod(pair, mdp.n_actions)
                found.setdefault((keys[state], action), {})[keys[end]] = max(1, round(_TRIES * chance))
        return found

    def to_parts(self) -> storage.Parts:
        """The header and the arrays that a file holds."""
        header, arrays = self.mdp.to_parts()
        header |= {"gamma": self.q.gamma, "spaces": self._spaces}
        return storage.Parts(header, arrays | {"q": np.asarray(self.q), "world": np.frombuffer(self._world, np.uint8)})

    @classmethod
    def from_parts(cls, header: dict[str, Any], arrays: storage.Arrays) -> "StoredTask":
        """Invert `to_parts`."""
        mdp = FiniteMDP.from_parts(header, arrays)
        if arrays["q"].shape != mdp.action_mask.shape:
            raise ValueError("its table does not fit its MDP")
        return cls(mdp, table_of(mdp, arrays["q"], header["gamma"]), arrays["world"].tobytes(), header["spaces"])


def _is_numbered(world: WorldModel) -> bool:
    return isinstance(world.observation_space, spaces.Discrete) and world.state_key is None
