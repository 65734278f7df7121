"""Transfer in reinforcement learning, for Gymnasium.

Importing the package registers its environments. The names in ``__init__.pyi`` load on first use, so that ``gym.make``
never pays for PyTorch, POT, Numba, pygame or Matplotlib.
"""

import pkgutil

import lazy_loader

from gym_transfer import _moved
from gym_transfer.envs import register_environments

__version__ = "0.4.0"
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted(set(_names) - {module.name for module in pkgutil.iter_modules(__path__)})

_moved.install()
register_environments()
