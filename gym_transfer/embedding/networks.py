"""The trainable part of a neural embedding: a table or an MLP, and its optimiser."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, Literal, get_args

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from gym_transfer import _checks, storage
from gym_transfer.embedding.base import Embedding
from gym_transfer.embedding.devices import device_problem, usable_device
from gym_transfer.states import KeyFunction
from gym_transfer.states.keys import is_countable
from gym_transfer.states.observations import observation_of

Network = Literal["table", "mlp"]

_HIDDEN_UNITS = 64
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


def to_input(space: gym.Space, state: Any) -> np.ndarray:
    """An observation as an MLP's input: categories one-hot, and bounded numbers scaled to [-1, 1]."""
    if isinstance(state, bytes):
        raise ValueError("network='mlp' needs observations, but got a state key (as MiniGrid gives); use 'table'")
    if isinstance(space, spaces.Tuple):
        return np.concatenate([to_input(part, value) for part, value in zip(space.spaces, state, strict=True)])
    if isinstance(space, spaces.Dict):
        return np.concatenate([to_input(part, state[name]) for name, part in space.spaces.items()])
    if isinstance(space, spaces.Box):
        low, high, values = (np.ravel(x).astype(float) for x in (space.low, space.high, state))
        bounded = (high - low < 1e30) & (high > low)
        values[bounded] = 2 * (values - low)[bounded] / (high - low)[bounded] - 1
        return values.astype(np.float32)
    return np.asarray(spaces.flatten(space, state), dtype=np.float32)


class NeuralEmbedding(Embedding):
    """An embedding trained with Adam. Weights are drawn from the embedding's own generator, never PyTorch's."""

    _SETTINGS = (*Embedding._SETTINGS, "network", "learning_rate")

    def __init__(
        self,
        observation_space: gym.Space,
        dim: int,
        network: Network,
        learning_rate: float | None,
        device: str | torch.device,
        seed: int,
        state_key: KeyFunction | None,
    ) -> None:
        super().__init__(observation_space, dim, seed=seed, state_key=state_key)
        self.network = _checks.choice("network", network, get_args(Network))
        if learning_rate is None:
            learning_rate = 0.01 if network == "table" else 0.003
        self.learning_rate = _checks.number("learning_rate", learning_rate, 0, ends="()")
        self.device = usable_device(device)
        self._by_value = network == "mlp" and not is_countable(observation_space)
        self._inputs: list[np.ndarray] = []
        self._input_tensor = self._tensor(np.zeros(0))
        self._set_weights(self._first_weights(), {})

    def _first_weights(self) -> list[np.ndarray]:
        """An empty table, or the matrix and the bias of each layer, drawn as PyTorch's ``Linear`` draws them."""
        if self.network == "table":
            return [np.zeros((0, self.dim))]
        widths = (self._input_width(self.observation_space), _HIDDEN_UNITS, _HIDDEN_UNITS, self.dim)
        weights = []
        for fan_in, fan_out in pairwise(widths):
            weights.append(self._rng.uniform(-1, 1, (fan_in, fan_out)) / np.sqrt(fan_in))
            weights.append(self._rng.uniform(-1, 1, fan_out) / np.sqrt(fan_in))
        return weights

    def _input_width(self, space: gym.Space) -> int:
        try:
            return spaces.flatdim(space)
        except (ValueError, NotImplementedError):
            raise ValueError(f"network='mlp' needs numeric observations, got {space}; use 'table'") from None

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    @torch.inference_mode(False)  # an agent may step its environment under that, or under no_grad
    def _set_weights(self, weights: list[np.ndarray], moments: dict[int, dict[str, Any]]) -> None:
        self._weights = [self._tensor(values).requires_grad_() for values in weights]
        self._optimizer = torch.optim.Adam(self._weights, lr=self.learning_rate, betas=(0.9, 0.99), fused=True)
        state = {number: {name: self._tensor(x) for name, x in named.items()} for number, named in moments.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})

    def observe(self, state: object, next_state: object) -> None:
        if self.network == "mlp" and not self.frozen:
            for value in (state, next_state):
                if self.key(value) not in self.graph.nodes:
                    to_input(self.observation_space, value)  # a state that is no input must not enter the graph
        super().observe(state, next_state)

    def _record(self, node: int, next_node: int, state: Any, next_state: Any, count: int) -> None:
        if self.network == "mlp":
            for number, value in ((node, state), (next_node, next_state)):
                if number == len(self._inputs):
                    self._inputs.append(to_input(self.observation_space, value))

    def _grow(self) -> None:
        """Make room for the states seen since the last update."""
        if self.network == "mlp":
            self._grow_inputs()
        elif len(self._weights[0]) < self.graph.n_states:
            self._grow_table()

    def _grow_inputs(self) -> None:
        # States that have no input yet came with a graph that was merged in.
        for key in self.graph.keys[len(self._inputs) :]:
            state = observation_of(key, self.observation_space) if self.state_key is None else None
            if state is None:
                raise ValueError("network='mlp' needs observations, and these keys do not tell them; use 'table'")
            self._inputs.append(to_input(self.observation_space, state))
        if len(self._inputs) > len(self._input_tensor):
            self._input_tensor = self._tensor(np.stack(self._inputs))

    def _grow_table(self) -> None:
        n_old = len(self._weights[0])
        padding = ((0, self.graph.n_states - n_old), (0, 0))
        table = np.pad(self._weights[0].detach().cpu().numpy(), padding)
        table[n_old:] = self._rng.normal(0, 0.1, table[n_old:].shape)
        if n_old == 0:
            self._set_weights([table], {})
            return

        # A new state disturbs the others least if it starts beside its neighbours.
        for node in range(n_old, len(table)):
            neighbors = self.graph.incoming[node] | self.graph.outgoing[node]
            placed = sorted(neighbor for neighbor in neighbors if neighbor < node)
            if placed:
                table[node] = table[placed].mean(axis=0) + 0.2 * table[node]

        old_moments = self._optimizer.state_dict()["state"][0]
        moments = {"step": old_moments["step"].item()}
        for name in ("exp_avg", "exp_avg_sq"):
            moments[name] = np.pad(old_moments[name].cpu().numpy(), padding)
        # With a second moment of zero, Adam's first steps on the new rows would be huge.
        moments["exp_avg_sq"][n_old:] = moments["exp_avg_sq"][:n_old].mean()
        self._set_weights([table], {0: moments})

    def _forward(self, nodes: torch.Tensor | slice) -> torch.Tensor:
        if self.network == "mlp":
            return self._mlp(self._input_tensor[nodes])
        (table,) = self._weights
        if isinstance(nodes, slice):
            return table[nodes]
        return table.index_select(0, nodes)  # its gradient is faster than that of indexing

    def _mlp(self, inputs: torch.Tensor) -> torch.Tensor:
        w1, b1, w2, b2, w3, b3 = self._weights
        hidden = torch.addmm(b1, inputs, w1).relu()
        hidden = torch.addmm(b2, hidden, w2).relu()
        return torch.addmm(b3, hidden, w3)

    @abstractmethod
    def _losses(self) -> Iterator[tuple[torch.Tensor, int]]:
        """For one gradient step after another, the loss and the factor on its gradient."""

    def _descend(self, steps: int) -> None:
        """Take gradient steps, and note the last one's loss."""
        for loss, factor in islice(self._losses(), steps):
            self._optimizer.zero_grad()
            (loss * factor).backward()
            self._optimizer.step()
        self.loss = loss.item()

    @torch.inference_mode(False)
    def _fit(self, steps: int) -> np.ndarray:
        self._grow()
        self._descend(steps)
        return self._forward(slice(None)).detach().cpu().numpy()

    def _generalize(self, states: list[Any]) -> np.ndarray | None:
        if self.network == "table" or not len(self.vectors):
            return None
        if self.codec.numbered:  # an MLP learns nothing about a one-hot input that it never saw
            return None
        inputs = np.stack([to_input(self.observation_space, state) for state in states])
        return self._mlp(self._tensor(inputs)).detach().cpu().numpy()

    def _parts(self) -> storage.Parts:
        header, arrays = super()._parts()
        moments = self._optimizer.state_dict()["state"]
        for number, weight in enumerate(self._weights):
            for name, values in {"weight": weight, **moments.get(number, {})}.items():
                arrays[f"{name}{number}"] = values.detach().cpu().numpy()
        header["by_value"] = self._by_value
        if self._inputs:
            arrays["inputs"] = np.stack(self._inputs)
        return storage.Parts(header, arrays)

    def _adopt(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        super()._adopt(header, arrays)
        self._by_value = header.get("by_value", False)  # a policy saved by 0.1.0 was trained on its bins' features
        self._inputs = list(arrays.get("inputs", ()))
        weights = []
        moments = {}
        for number in range(len(self._weights)):
            weights.append(arrays[f"weight{number}"])
            if f"step{number}" in arrays:  # Adam has no state before its first step
                moments[number] = {name: arrays[f"{name}{number}"] for name in _ADAM_STATE}
        self._set_weights(weights, moments)

    def _unstored(self) -> dict[str, Any]:
        return {**super()._unstored(), "device": str(self.device)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A model trained on a GPU must open on a machine without one.
        if device_problem(state["device"]) is not None:
            state = state | {"device": "cpu"}
        super().__setstate__(state)
