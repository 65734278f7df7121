"""What a library needs of a world in order to store it as a task with a table, and to lend it priors."""

from collections.abc import Hashable, Mapping
from typing import Protocol, runtime_checkable

from gym_transfer.mdp import FiniteMDP
from gym_transfer.states import Codec

Dynamics = dict[tuple[Hashable, int], dict[Hashable, int]]
"""For a state's key and an action's column, how often each next key followed."""


@runtime_checkable
class TakesPriors(Protocol):
    """A world whose knowledge is a table of next states, which another world's can replace. `WorldModel` is one."""

    codec: Codec

    def dynamics(self, carried_only: bool = False) -> Dynamics:
        """Return what it believes."""

    def set_prior(self, dynamics: Dynamics) -> None:
        """Replace what it has carried from earlier tasks."""

    def log_likelihoods(self, candidates: Mapping[str, Dynamics]) -> dict[str, float]:
        """Return how well each candidate explains its present task's steps."""

    def to_mdp(self) -> FiniteMDP:
        """Return its present task."""

    def to_bytes(self) -> bytes:
        """Return the contents of its file."""
