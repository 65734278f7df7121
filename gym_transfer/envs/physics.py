"""Giving any environment other physics."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

MOTORS = "motors"

_MUJOCO_ARRAYS = {
    "mass": ("body_mass", "body_inertia"),
    "friction": ("geom_friction",),
    "damping": ("dof_damping",),
    MOTORS: ("actuator_gear",),
}


def _mujoco_model(env: gym.Env) -> Any:
    model = getattr(env.unwrapped, "model", None)
    return model if hasattr(model, "body_mass") else None


def usual_physics(env: gym.Env) -> list[str]:
    """Return what a sequence varies unless it is told."""
    return ["mass", "friction", MOTORS] if _mujoco_model(env) is not None else [MOTORS]


class ScalePhysics(gym.Wrapper, RecordConstructorArgs):
    """Multiply some of an environment's constants, once and in place.

    Args:
        env: The environment.
        factors: A factor for each name. In MuJoCo, the names are ``"mass"``, ``"friction"``, ``"damping"`` and
            ``"motors"``, and a factor may also be a list with one for each body, geom, joint or motor. Elsewhere,
            ``"motors"`` multiplies a continuous action before the environment clips it. Any other name is a number of
            the bare environment, such as Pendulum's ``"m"``. What it has worked out from that at its start, such as
            CartPole's ``"total_mass"``, must be named too.

    >>> ScalePhysics(gym.make("Pendulum-v1"), {"m": 2.0, "motors": -1.0}).unwrapped.m
    2.0
    """

    def __init__(self, env: gym.Env, factors: Mapping[str, Any]) -> None:
        RecordConstructorArgs.__init__(self, factors=factors)
        gym.Wrapper.__init__(self, env)
        if not isinstance(factors, Mapping):
            raise TypeError(f"factors must be a dict from names to numbers, got {factors!r:.200}")
        self._gains: np.ndarray | None = None
        base = env.unwrapped
        model = _mujoco_model(env)
        for name, factor in factors.items():
            if model is not None and name in _MUJOCO_ARRAYS:
                for array in (getattr(model, each) for each in _MUJOCO_ARRAYS[name]):
                    array.T[...] *= _checked(name, factor, len(array))
            elif name == MOTORS and isinstance(env.action_space, spaces.Box):
                self._gains = _checked(name, factor, env.action_space.shape[-1]).astype(env.action_space.dtype)
            elif isinstance(getattr(base, name, None), Real):
                setattr(base, name, getattr(base, name) * _checked(name, factor, 1).item())
            else:
                numbers = [each for each, value in (vars(type(base)) | vars(base)).items() if isinstance(value, float)]
                raise ValueError(f"{base} has no {name!r} to scale; its numbers are {', '.join(numbers)}")

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return self.env.step(action if self._gains is None else self._gains * action)


def _checked(name: str, factor: Any, count: int) -> np.ndarray:
    factors = np.asarray(factor)
    if factors.dtype.kind not in "iuf" or factors.shape not in ((), (count,)) or not np.isfinite(factors).all():
        raise ValueError(f"the factor of {name!r} must be a number, or a list of {count}; got {factor!r:.200}")
    return factors
