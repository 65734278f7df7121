"""Finite MDPs: the type, the ways to get one from an environment, and planning."""

import lazy_loader

# Planning loads Numba, which a worker that only runs a wrapper has no use for.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
