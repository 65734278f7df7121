"""Reaching all our layers in a stack of wrappers, whichever library built it."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym

from gym_transfer._layers import layers
from gym_transfer.wrappers.dispatcher import Dispatcher


class Layer:
    """A wrapper that records."""

    dispatcher: Dispatcher

    @property
    def frozen(self) -> bool:
        """Whether nothing is recorded here, and nothing added to the reward. For evaluation, use `freeze`.

        A reward wrapper's switch is its own. Any other passes it on to our wrappers inside.
        """
        return self.dispatcher.frozen

    @frozen.setter
    def frozen(self, value: bool) -> None:
        self.dispatcher.frozen = bool(value)
        if self.dispatcher.term is None:
            freeze(self, value)

    @property
    def frozen_layers(self) -> list[bool]:
        """The switch of this layer, and of each of ours inside. This is how `freeze` reaches into a worker."""
        return [layer.dispatcher.frozen for layer in _our_layers(self)]

    @frozen_layers.setter
    def frozen_layers(self, values: Sequence[bool]) -> None:
        for layer, value in zip(_our_layers(self), values, strict=False):
            layer.dispatcher.frozen = bool(value)

    def note_arguments(self, **arguments: Any) -> None:
        """Keep the constructor's arguments for the environment's spec. Only a single environment has one."""

    def note_options(self, options: dict[str, Any] | None, envs: Sequence[int] | None = None) -> None:
        """Take in the options of a reset of these environments, or of all. A ``goal`` among them may begin a task."""
        self.dispatcher.see_options(options, envs)


def _our_layers(env: Any) -> list[Layer]:
    return [layer for layer in layers(env) if isinstance(layer, Layer)]


def _set_in_workers(base: Any, switches: list[list[bool]]) -> None:
    if isinstance(base, gym.vector.VectorEnv):
        base.set_attr("frozen_layers", switches)  # type: ignore[attr-defined]
    else:  # SB3's set_attr reaches only the outermost wrapper
        for env, values in enumerate(switches):
            base.env_method("set_wrapper_attr", "frozen_layers", values, indices=env)


def _freeze_parts(base: Any, frozen: bool, undo: ExitStack) -> None:
    """Freeze our layers in each part of a vector environment, and note how to undo that."""
    call = getattr(base, "env_method", None) or getattr(base, "call", None)  # SB3's name, and Gymnasium's
    if call is None or not any(call("has_wrapper_attr", "frozen_layers")):
        return
    call("set_wrapper_attr", "frozen_layers", [])  # this lets a part that has no layer of ours answer too
    switches = list(base.get_attr("frozen_layers"))
    undo.callback(_set_in_workers, base, switches)
    _set_in_workers(base, [[frozen] * len(values) for values in switches])


def freeze(env: object, frozen: bool = True) -> ExitStack:
    """Freeze every layer of ours in ``env``, for evaluation: none learns, counts or pays.

    An embedding or a graph that the layers share with a training environment goes on learning there.

    Args:
        env: A Gymnasium environment, a Gymnasium vector environment or an SB3 one, under any wrappers. Layers in
            worker processes are reached too.
        frozen: ``False`` thaws them all.

    Returns:
        A context manager, which puts each layer back as it was. The layers are frozen whether or not you use it.
    """
    if not hasattr(env, "unwrapped"):
        raise TypeError(f"env must be a Gymnasium or an SB3 environment, got {env!r}; of a model, pass get_env()")
    undo = ExitStack()
    ours = _our_layers(env)
    if ours:
        outermost = ours[0]
        undo.callback(setattr, outermost, "frozen_layers", outermost.frozen_layers)
        outermost.frozen_layers = [frozen] * len(ours)
    *_, base = layers(env)
    if not isinstance(base, gym.Env):
        _freeze_parts(base, frozen, undo)
    return undo
