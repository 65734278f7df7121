"""One task of a library: its MDP, its table, and the counted world if it came as one."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_transfer import storage
from gym_transfer.mdp import FiniteMDP, QTable, value_iteration
from gym_transfer.mdp.tables import as_table, is_of_another_mdp, table_of
from gym_transfer.states import Codec, KeyFunction, as_key, describe
from gym_transfer.worlds.library.priors import Dynamics, TakesPriors
from gym_transfer.worlds.registry import load_world

# As a prior, an MDP's probabilities count like so many tries of each action.
_TRIES = 100


def _adds_spaces(codec: Codec, mdp: FiniteMDP) -> bool:
    """Whether a table's codec tells how to observe the states of an MDP whose own codec does not."""
    names_states_alike = (codec.states is None) == (mdp.keys is None)
    return names_states_alike and mdp.codec.observation_space is None and mdp.codec.action_space is None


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
    def of(cls, task: FiniteMDP | TakesPriors, q: ArrayLike | None) -> "StoredTask":
        """Check a task and its table, and copy what may change."""
        if isinstance(task, TakesPriors):
            mdp = task.to_mdp()
        elif isinstance(task, FiniteMDP):
            mdp = task
        else:
            raise TypeError(f"task must be a World or a FiniteMDP, as MDPExport(env).export() gives; got {task!r}")
        if q is None:
            q = value_iteration(mdp)

        values = as_table(q, mdp)
        if values.shape != mdp.action_mask.shape:
            raise ValueError(f"q must have the task's shape {mdp.action_mask.shape}, got {values.shape}")
        if is_of_another_mdp(q, mdp):
            raise ValueError(
                "q was made for another MDP than this task; if you mean it, pass "
                "q[:]. transfer_q moves a table from its own MDP to another"
            )
        if isinstance(q, QTable) and _adds_spaces(q.codec, mdp):
            mdp = mdp.with_codec(q.codec.replace(states=mdp.keys))

        table = table_of(mdp, values, getattr(q, "gamma", None))
        if isinstance(task, TakesPriors):
            return cls(mdp, table, task.to_bytes(), task.codec.identity())
        return cls(mdp, table)

    def world(self, state_key: KeyFunction | None = None) -> Any:
        """A copy of the model that was stored, if one was. Pass its ``state_key`` again, as for `WorldModel.load`."""
        return load_world(self._world, state_key=state_key) if self._world else None

    def fits(self, world: TakesPriors) -> bool:
        """Whether the task's states and actions can be those of ``world``."""
        if self._spaces is not None:
            return self._spaces == world.codec.identity()
        mdp = self.mdp
        if mdp.n_actions != world.codec.n_actions:
            return False
        if mdp.keys is not None:
            return not world.codec.numbered
        space = spaces.Discrete(mdp.n_states - bool(mdp.extra_end), start=mdp.codec.first_state)
        return world.codec.numbered and world.codec.observation_space == space

    @cached_property
    def dynamics(self) -> Dynamics:
        """What follows each state and action, as a prior for a `WorldModel`."""
        # No observation is read here, so any function can stand in for the user's state_key.
        world = self.world(state_key=as_key)
        if world is not None:
            return world.dynamics()

        mdp = self.mdp
        keys: Any = mdp.keys
        if keys is None:
            first = mdp.codec.first_state
            keys = range(first, first + mdp.n_states - bool(mdp.extra_end))
        outcomes = mdp.outcomes
        rows = zip(outcomes.pairs.tolist(), outcomes.next_states.tolist(), outcomes.probabilities.tolist(), strict=True)
        dynamics: Dynamics = {}
        for pair, next_state, probability in rows:
            if next_state < len(keys):  # an appended terminal state has no key
                state, action = divmod(pair, mdp.n_actions)
                successors = dynamics.setdefault((keys[state], action), {})
                successors[keys[next_state]] = max(1, round(_TRIES * probability))
        return dynamics

    def to_parts(self) -> storage.Parts:
        """The header and the arrays that a file holds."""
        header, arrays = self.mdp.to_parts()
        header |= {"gamma": self.q.gamma, "spaces": self._spaces}
        return storage.Parts(header, arrays | {"q": np.asarray(self.q), "world": storage.nest(self._world)})

    @classmethod
    def from_parts(
        cls, header: dict[str, Any], arrays: storage.Arrays, state_key: KeyFunction | None = None
    ) -> "StoredTask":
        """Invert `to_parts`. ``state_key`` is used only if the task was stored with a function of the user's."""
        world = arrays["world"].tobytes()
        if world and "space" not in header:  # 0.2.0 kept the spaces only with the world
            codec = _stored_codec(world, header["spaces"], state_key)
            mdp = FiniteMDP.from_parts(header, arrays)
            mdp = mdp.with_codec(codec.replace(states=mdp.keys))
        else:
            is_wanted = describe.is_wanted(header.get("state_key"), state_key)
            mdp = FiniteMDP.from_parts(header, arrays, state_key if is_wanted else None)
        if arrays["q"].shape != mdp.action_mask.shape:
            raise ValueError("its table does not fit its MDP")
        return cls(mdp, table_of(mdp, arrays["q"], header["gamma"]), world, header["spaces"])


def _stored_codec(world: bytes, identity: list[Any], state_key: KeyFunction | None) -> Codec:
    """The codec of a stored world, even if its ``state_key`` is not at hand."""
    described_key = identity[-1]
    key = describe.key_from_json(described_key, state_key if describe.is_wanted(described_key, state_key) else None)
    return load_world(world, state_key=as_key).codec.replace(state_key=key)
