"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

from gym_transfer._internals.numba import ignore_bad_cache_files

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile a function as a serial kernel that releases the GIL.

    Threads come from a pool of ours, since Numba's own parallel back end kills a forked child.
    """

    def decorate(function: Function) -> Function:
        try:
            compiled = njit(nogil=True, cache=True, error_model="numpy", **options)(function)
            if compiled is not function:  # NUMBA_DISABLE_JIT hands the plain function back
                ignore_bad_cache_files(compiled)
        except RuntimeError:  # no cache folder is writable, as in a read-only install
            compiled = njit(nogil=True, error_model="numpy", **options)(function)
        return cast(Function, compiled)

    return decorate


def inlined(function: Function) -> Function:
    """Compile a function into each kernel that calls it. It must not allocate, as it counts no references."""
    return cast(Function, register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function))
