"""The random generators that an environment may draw from: reading, replacing and putting back their states."""

import random
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

KINDS = np.random.Generator | np.random.RandomState | random.Random
N_EXTREMES = 2
"""The first retries of a step are made with `_Extreme` generators."""


class _Extreme(np.random.Generator):
    """A generator whose uniform draws all fall at one end, which exposes a rare branch at once. They use up no bits."""

    end = 0.0

    def random(self, size: Any = None, *args: Any, **kwargs: Any) -> Any:
        return self.end if size is None else np.full(size, self.end)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * self.random(size)


def state_of(generator: Any) -> Any:
    """A value that changes with every draw."""
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        _, words, *rest = generator.get_state()
        return np.asarray(words).tobytes(), rest
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state().numpy().tobytes()  # PyTorch's


def replacement(generator: Any, entropy: list[int], retry: int) -> Any:
    """A generator of the same kind, for the numbered retry."""
    seed = int(np.random.SeedSequence([*entropy, retry]).generate_state(1)[0])
    if not isinstance(generator, np.random.Generator):
        return type(generator)(seed)
    if retry >= N_EXTREMES:
        return np.random.default_rng(seed)
    extreme = _Extreme(np.random.PCG64(seed))
    extreme.end = 1e-300 if retry == 0 else 1 - 1e-15
    return extreme


def distinct(generators: Iterable[Any]) -> list[Any]:
    """Return each generator once."""
    return list({id(generator): generator for generator in generators}.values())


def _can_be_seeded(value: object) -> bool:
    return isinstance(value, KINDS) and not isinstance(value, random.SystemRandom)


class GlobalGenerators:
    """The generators that no copy of an environment holds: the process's own, and those of its classes and modules.

    From creation until `put_back` they follow ``seed``, so an export is repeatable and leaves them where they were.
    """

    def __init__(self, layers: Iterable[object], seed: int) -> None:
        found = [np.random.random.__self__, random.random.__self__]  # type: ignore[attr-defined]
        for owner in {base for layer in layers for base in type(layer).__mro__}:
            module = sys.modules.get(owner.__module__)
            for namespace in (vars(owner), getattr(module, "__dict__", {})):
                found += filter(_can_be_seeded, namespace.values())
        torch = sys.modules.get("torch")
        if torch is not None:
            found.append(torch.default_generator)
        self.generators = distinct(found)
        self._undo = [self._seed_in_place(generator, seed) for generator in self.generators]

    @staticmethod
    def _seed_in_place(generator: Any, seed: int) -> Any:
        """Seed a generator in place, and return the function that undoes it."""
        state: Any
        if isinstance(generator, np.random.Generator):
            bits = generator.bit_generator
            state = bits.state
            bits.state = type(bits)(seed + 1).state
            return lambda: setattr(bits, "state", state)
        if isinstance(generator, random.Random):
            state = generator.getstate()
            restore = generator.setstate
        else:
            state = generator.get_state()
            restore = generator.set_state
        set_seed = getattr(generator, "manual_seed", generator.seed)  # PyTorch's `seed` takes no argument
        set_seed((seed + 1) % 2**32)
        return lambda: restore(state)

    def put_back(self) -> None:
        """Undo every draw."""
        for undo in self._undo:
            undo()
