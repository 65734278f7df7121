"""Reaching all our layers in a stack of wrappers, whichever library built it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym

from gym_transfer.wrappers.dispatcher import Dispatcher


def layers(env: Any) -> Iterator[Any]:
    """An environment and all that it wraps, outermost first. It stops at a vector environment's parts."""
    while env is not None:
        yield env
        env = env.env if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else vars(env).get("venv")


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
        return [layer.dispatcher.frozen for layer in layers(self) if isinstance(layer, Layer)]

    @frozen_layers.setter
    def frozen_layers(self, values: Sequence[bool]) -> None:
        for layer, value in zip((x for x in layers(self) if isinstance(x, Layer)), values, strict=False):
            layer.dispatcher.frozen = bool(value)

    def note_options(self, options: dict[str, Any] | None) -> None:
        """Take in the options of a reset. A ``goal`` among them may begin a new task."""
        self.dispatcher.see_options(options)


def _set_in_workers(base: Any, switches: list[list[bool]]) -> None:
    if isinstance(base, gym.vector.VectorEnv):
        base.set_attr("frozen_layers", switches)  # type: ignore[attr-defined]
    else:  # SB3's set_attr reaches only the outermost wrapper
        for env, values in enumerate(switches):
            base.env_method("set_wrapper_attr", "frozen_layers", values, indices=env)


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
    undo, stack = ExitStack(), list(layers(env))
    if top := next((layer for layer in stack if isinstance(layer, Layer)), None):
        undo.callback(setattr, top, "frozen_layers", before := top.frozen_layers)
        top.frozen_layers = [frozen] * len(before)
    base = stack[-1]
    call = None if isinstance(base, gym.Env) else getattr(base, "env_method", getattr(base, "call", None))
    if call is not None and any(call("has_wrapper_attr", "frozen_layers")):
        call("set_wrapper_attr", "frozen_layers", [])  # a worker that has no layer must answer too
        undo.callback(_set_in_workers, base, switches := list(base.get_attr("frozen_layers")))
        _set_in_workers(base, [[frozen] * len(values) for values in switches])
    return undo
