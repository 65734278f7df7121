"""Private attributes of Numba."""

from pickle import UnpicklingError
from typing import Any


def ignore_bad_cache_files(compiled: Any) -> None:
    """Make a kernel treat a bad cache file as a missing one.

    At a file that a full disk cut off, Numba would raise at every call. And processes that compile at once can leave
    one signature's code under another's name, which Numba would run on the wrong types.
    """
    cache = compiled._cache
    load = cache.load_overload

    def load_or_forget(types: Any, context: Any) -> Any:
        try:
            found = load(types, context)
        except (EOFError, UnpicklingError):
            cache.flush()
            return None
        if found is None or found.signature.args != types:
            return None
        return found

    cache.load_overload = load_or_forget
