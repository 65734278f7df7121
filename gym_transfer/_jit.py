"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile a function as a serial kernel that releases the GIL.

    Threads come from a pool of ours, since Numba's own parallel back end kills a forked child.
    """

    def decorate(function: Function) -> Function:
        try:
            compiled = njit(nogil=True, cache=True, error_model="numpy", **options)(function)
        except RuntimeError:  # no cache folder is writable, as in a read-only install
            compiled = njit(nogil=True, error_model="numpy", **options)(function)
        return cast(Function, compiled)

    return decorate
