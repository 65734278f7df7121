"""How every kernel is compiled."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event
from numba.extending import register_jitable

from gym_transfer._internals.numba import ignore_bad_cache_files

Function = TypeVar("Function", bound=Callable[..., Any])


# No kernel is called from C, and a wrapper for that would hold a second copy of its code.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _CompilingNotice(event.Listener):
    """Says, once in a process, that one of our kernels is being compiled. A kernel from the cache sets off no event."""

    has_spoken = False

    def on_start(self, compiling: Any) -> None:
        module = compiling.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("gym_transfer.") and not self.has_spoken:
            self.has_spoken = True
            logging.getLogger("gym_transfer").warning(
                "gym-transfer is compiling its solvers. That takes some seconds, and later runs reuse the result."
            )

    def on_end(self, compiling: Any) -> None:
        """There is nothing to say at the end."""


event.register("numba:compile", _CompilingNotice())


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile a function as a serial kernel that releases the GIL.

    Threads come from a pool of ours, since Numba's own parallel back end kills a forked child. Let the caller make the
    arrays, because each of NumPy's functions that a kernel calls adds up to two seconds to its compiling.
    """

    def decorate(function: Function) -> Function:
        try:
            compiled = njit(nogil=True, cache=True, **_OPTIONS, **options)(function)
            if compiled is not function:  # NUMBA_DISABLE_JIT hands the plain function back
                ignore_bad_cache_files(compiled)
        except RuntimeError:  # no cache folder is writable, as in a read-only install
            compiled = njit(nogil=True, **_OPTIONS, **options)(function)
        return cast(Function, compiled)

    return decorate


def inlined(function: Function) -> Function:
    """Compile a function into each kernel that calls it. It must not allocate, as it counts no references."""
    return cast(Function, register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function))
