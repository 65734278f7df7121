"""The finite MDP."""

import hashlib
from collections.abc import Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gym_transfer import _checks, storage
from gym_transfer.mdp.arrays import DenseArrays, Matrix, Outcomes, check_size, read_arrays, read_terminal, state_first
from gym_transfer.states import Codec, KeyFunction

# Probabilities may miss a sum of 1 by this much, which admits float32 rounding.
_SUM_TOLERANCE = 1e-5
# A sum closer to 1 than this is not normalised again, so that saving and loading changes no bit.
_ROUNDING = 1e-12
_PROVENANCE = ("exact", "method", "notes", "seed")


class FiniteMDP:
    """A finite MDP, stored sparse. Get one from `from_arrays`, `load` or `MDPExport`.

    Attributes:
        n_states: The number of states.
        n_actions: The number of actions.
        transitions: Sparse probabilities, shape (states * actions, states); row ``s * n_actions + a``.
        outcome_rewards: The mean reward of each entry in ``transitions.data``.
        rewards: Expected rewards, shape (states, actions).
        action_mask: Which actions are available, shape (states, actions). Terminal states have none.
        terminal: Whether an episode ends on entering each state.
        initial: The probability of starting in each state.
        exact: False if anything in it is an estimate; ``notes`` says what.
        method: How it was made: ``"arrays"``, ``"model"``, ``"search"`` or ``"observed"``.
        notes: What an export wants its user to know, such as why a method was passed over.
        codec: How an environment's observations and actions map to the states and actions here. Tables inherit it.
        seed: The seed that drew the world, for environments that draw a new one at each reset.
        extra_end: Whether an export appended the last state to the environment's own; None if that is not known.
            Such a state is terminal, and has no key.
    """

    extra_end: bool | None = None

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        outcomes: Outcomes,
        *,
        terminal: ArrayLike | None = None,
        action_mask: ArrayLike | None = None,
        initial: ArrayLike | None = None,
        exact: bool = True,
        method: Literal["arrays", "model", "search", "observed"] = "arrays",
        notes: Sequence[str] = (),
        keys: Sequence[Hashable] | None = None,
        seed: int | None = None,
        extra_end: bool | None = None,
        codec: Codec | None = None,
    ) -> None:
        self.n_states = _checks.integer("n_states", n_states)
        self.n_actions = _checks.integer("n_actions", n_actions)
        check_size(self.n_states, self.n_actions)
        self.exact = bool(exact)
        self.method = method
        self.notes = tuple(notes)
        self.seed = seed
        self.extra_end = extra_end
        self.codec = Codec() if codec is None else codec
        if keys is not None:
            self.keys = tuple(keys)
        self.terminal = read_terminal(terminal, n_states)
        mask = np.ones((n_states, n_actions), dtype=bool) if action_mask is None else np.asarray(action_mask)
        if mask.shape != (n_states, n_actions) or not np.isin(mask, (0, 1)).all():
            raise ValueError(
                f"action_mask must be booleans of shape {(n_states, n_actions)}, got {mask.dtype} {mask.shape}"
            )
        self.action_mask = mask.astype(bool) & ~self.terminal[:, None]
        self._set_outcomes(outcomes)
        self._set_initial(initial)
        for array in (self.terminal, self.action_mask, self.rewards, self.outcome_rewards, self.initial):
            array.flags.writeable = False  # they depend on each other, and kernels trust them

    @property
    def keys(self) -> tuple[Hashable, ...] | None:
        """The key of each exported state, or None if state i is simply observation i."""
        return self.codec.states

    @keys.setter
    def keys(self, keys: tuple[Hashable, ...] | None) -> None:
        self.codec = self.codec.replace(states=keys)

    def with_codec(self, codec: Codec) -> "FiniteMDP":
        """Return the same MDP under another codec. The two share their arrays."""
        other = copy(self)
        other.codec = codec
        return other

    def _check_outcomes(self, outcomes: Outcomes) -> None:
        pairs, next_states, probabilities, rewards = outcomes
        if not len(pairs):
            return
        pairs_fit = pairs.min() >= 0 and pairs.max() < self.action_mask.size
        states_fit = next_states.min() >= 0 and next_states.max() < self.n_states
        if not (pairs_fit and states_fit):
            raise ValueError(
                f"an outcome names a state or an action outside the {self.n_states} states and {self.n_actions} actions"
            )
        if not (np.isfinite(rewards).all() and np.isfinite(probabilities).all()):
            raise ValueError("probabilities and rewards must be finite, got NaN or infinity")
        if (probabilities < 0).any():
            state, action = divmod(int(pairs[probabilities.argmin()]), self.n_actions)
            raise ValueError(f"P[{state}, {action}] holds {probabilities.min():g}; probabilities cannot be negative")

    def _set_outcomes(self, outcomes: Outcomes) -> None:
        self._check_outcomes(outcomes)
        available = self.action_mask.ravel()
        possible = available[outcomes.pairs] & (outcomes.probabilities > 0)
        kept = Outcomes(*(column[possible] for column in outcomes))
        pairs, next_states, probabilities, rewards = _merge_repeats(kept, self.n_states)

        totals = np.bincount(pairs, probabilities, len(available))
        wrong = available & (np.abs(totals - 1) > _SUM_TOLERANCE)
        if wrong.any():
            pair = int(wrong.argmax())
            state, action = divmod(pair, self.n_actions)
            raise ValueError(
                f"P[{state}, {action}] sums to {totals[pair]:.8g}, not 1; normalise it, or mark the state in "
                "terminal or the action in action_mask"
            )
        probabilities /= np.where(np.abs(totals - 1) > _ROUNDING, totals, 1)[pairs]

        shape = (len(available), self.n_states)
        self.transitions = sparse.csr_array((probabilities, (pairs, next_states)), shape=shape)
        self.outcome_rewards = rewards
        expected_rewards = np.bincount(pairs, probabilities * rewards, len(available))
        self.rewards = expected_rewards.astype(float).reshape(self.n_states, -1)

    def _set_initial(self, initial: ArrayLike | None) -> None:
        live = self.live
        if not live.any():
            raise ValueError("no state has an available action; check terminal and action_mask")
        chances = live / live.sum() if initial is None else np.array(initial, dtype=float)
        if chances.shape != live.shape or not ((chances >= 0).all() and abs(chances.sum() - 1) <= _SUM_TOLERANCE):
            raise ValueError(f"initial must be {self.n_states} probabilities that sum to 1, got {chances}")
        if abs(chances.sum() - 1) > _ROUNDING:
            chances = chances / chances.sum()
        self.initial = chances

    @classmethod
    def from_arrays(
        cls,
        P: Matrix,
        R: Matrix,
        terminal: ArrayLike | None = None,
        action_mask: ArrayLike | None = None,
        *,
        initial: ArrayLike | None = None,
    ) -> "FiniteMDP":
        """Build an MDP from arrays, which are checked and copied.

        Args:
            P: ``P[s, a, s']``, or a SciPy sparse matrix of shape (states * actions, states).
            R: ``R[s, a]`` or ``R[s, a, s']``; the latter may be sparse like ``P``.
            terminal: A boolean for each state, or a list of states. Their rows are ignored.
            action_mask: Which actions are available. The rows of the others are ignored.
            initial: Probabilities of the first state. The default is uniform over the states that have actions.

        >>> FiniteMDP.from_arrays([[[0, 1]], [[0, 1]]], [[5], [0]], terminal=[1])
        FiniteMDP(2 states, 1 actions, deterministic, exact, from arrays)
        """
        return cls(*read_arrays(P, R), terminal=terminal, action_mask=action_mask, initial=initial)

    @classmethod
    def from_mdptoolbox(cls, P: Matrix, R: Matrix, **options: ArrayLike) -> "FiniteMDP":
        """`from_arrays` for pymdptoolbox's ``P[a][s, s']`` and ``R[s]``, ``R[s, a]`` or ``R[a][s, s']``."""
        return cls.from_arrays(*state_first(P, R), **options)

    def to_arrays(self) -> DenseArrays:
        """Dense ``P[s, a, s']`` and expected ``R[s, a]``. Terminal states loop; unavailable actions are all zero."""
        n = self.n_states
        _checks.fits_in_memory("the dense P", 8.0 * n * self.n_actions * n, "use the sparse mdp.transitions")
        P = self.transitions.toarray().reshape(n, self.n_actions, n)
        ends = np.flatnonzero(self.terminal)
        P[ends, :, ends] = 1
        return DenseArrays(P, self.rewards.copy())

    @property
    def outcomes(self) -> Outcomes:
        """Every outcome of every available action."""
        pairs = np.repeat(np.arange(self.action_mask.size), np.diff(self.transitions.indptr))
        return Outcomes(pairs, self.transitions.indices, self.transitions.data, self.outcome_rewards)

    @cached_property
    def live(self) -> np.ndarray:
        """Which states have an action. Episodes end in the others."""
        live = np.asarray(self.action_mask.any(axis=1))
        live.flags.writeable = False
        return live

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the transitions and rewards, by which a `QTable` knows its MDP."""
        table = self.transitions
        digest = hashlib.sha256()
        for part in (table.shape, table.indptr, table.indices, table.data, self.outcome_rewards):
            # Adding zero turns -0.0 into 0.0, and one dtype gives the same digest on every machine.
            digest.update(np.add(part, 0.0, dtype="<f8").data)
        return digest.hexdigest()[:32]

    @property
    def deterministic(self) -> bool:
        """Whether every action has one successor."""
        return bool(self.transitions.nnz == self.action_mask.sum())

    @property
    def coverage(self) -> float:
        """The share of actions that are known, in the live states that a start or a known transition leads to."""
        met = self.live | (self.initial > 0)
        met[self.transitions.indices] = True
        return float(self.action_mask[met & ~self.terminal].mean())

    def to_parts(self) -> storage.Parts:
        """Return the header and the arrays that a file holds."""
        header, arrays = self.codec.to_parts(self.keys or ())
        for name in (*_PROVENANCE, "extra_end"):
            header[name] = getattr(self, name)
        header["keys"] = None if self.keys is None else storage.keys_to_json(self.keys)
        arrays |= {"terminal": self.terminal, "action_mask": self.action_mask, "initial": self.initial}
        arrays |= self.outcomes._asdict()
        return storage.Parts(header, arrays)

    @classmethod
    def from_parts(
        cls, header: dict[str, Any], arrays: storage.Arrays, state_key: KeyFunction | None = None
    ) -> "FiniteMDP":
        """Invert `to_parts`."""
        n_states, n_actions = arrays["action_mask"].shape
        keys = None if header["keys"] is None else storage.keys_from_json(header["keys"])
        return cls(
            n_states,
            n_actions,
            Outcomes(*(arrays[name] for name in Outcomes._fields)),
            terminal=arrays["terminal"],
            action_mask=arrays["action_mask"],
            initial=arrays["initial"],
            keys=keys,
            extra_end=header.get("extra_end"),
            codec=Codec.from_parts(header, arrays, keys or (), state_key),
            **{name: header[name] for name in _PROVENANCE},
        )

    def save(self, path: storage.PathLike) -> None:
        """Write the MDP."""
        storage.save(path, "mdp", *self.to_parts())

    @classmethod
    def load(cls, path: storage.PathLike, *, state_key: KeyFunction | None = None) -> "FiniteMDP":
        """Read what `save` wrote. For its tables to ``predict``, it needs a ``state_key`` of your own again."""
        return storage.load(path, "mdp", lambda header, arrays: cls.from_parts(header, arrays, state_key))

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if "codec" not in attributes:  # earlier releases pickled the keys alone
            self.codec = Codec(states=vars(self).pop("keys"))

    def __repr__(self) -> str:
        kind = "deterministic" if self.deterministic else "stochastic"
        quality = "exact" if self.exact else f"estimated with {self.coverage:.0%} coverage"
        return f"FiniteMDP({self.n_states} states, {self.n_actions} actions, {kind}, {quality}, from {self.method})"


def _merge_repeats(outcomes: Outcomes, n_states: int) -> Outcomes:
    """Sort the outcomes, and make one of those that share their pair and their next state."""
    codes = outcomes.pairs.astype(np.int64) * n_states + outcomes.next_states
    codes, first_of_group, group = np.unique(codes, return_index=True, return_inverse=True)
    probabilities = np.bincount(group, outcomes.probabilities, len(codes)).astype(float)
    # Averaging the differences leaves a reward exactly as it was where all its outcomes agree.
    first_rewards = outcomes.rewards[first_of_group]
    differences = outcomes.rewards - first_rewards[group]
    rewards = first_rewards + np.bincount(group, outcomes.probabilities * differences) / probabilities
    pairs, next_states = np.divmod(codes, n_states)
    return Outcomes(pairs, next_states, probabilities, rewards)


def check_mdp(name: str, value: Any) -> FiniteMDP:
    """Return ``value`` if it is an MDP."""
    if not isinstance(value, FiniteMDP):
        raise TypeError(f"{name} must be a FiniteMDP, such as MDPExport(env).export() gives, got {value!r}")
    return value
