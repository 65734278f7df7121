"""How every kernel is compiled."""

from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def _survive_damage(cache: Any) -> None:
    """Make a bad cache file count as a missing one.

    At a file that a full disk cut off, Numba would raise at every call. And processes that compile at once can leave
    one signature's code under another's name, which Numba would run on the wrong types.
    """
    load = cache.load_overload

    def load_or_forget(types: Any, context: Any) -> Any:
        try:
            found = load(types, context)
        except (EOFError, UnpicklingError):
            cache.flush()
            return None
        return found if found is not None and found.signature.args == types else None

    cache.load_overload = load_or_forget


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile a function as a serial kernel that releases the GIL.

    Threads come from a pool of ours, since Numba's own parallel back end kills a forked child.
    """

    def decorate(function: Function) -> Function:
        try:
            compiled = njit(nogil=True, cache=True, error_model="numpy", **options)(function)
            _survive_damage(compiled._cache)
        except RuntimeError:  # no cache folder is writable, as in a read-only install
            compiled = njit(nogil=True, error_model="numpy", **options)(function)
        return cast(Function, compiled)

    return decorate


def inlined(function: Function) -> Function:
    """Compile a function into each kernel that calls it. It must not allocate, as it counts no references."""
    return cast(Function, register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function))
