"""An SB3 policy as a network that should agree with a Q-table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from gym_transfer.mdp.tables import best_actions, finite_table
from gym_transfer.sb3_ext.warm.students import is_actor_critic, name_of_value_network
from gym_transfer.sb3_view.view import Level
from gym_transfer.states import batches
from gym_transfer.warm_start.students import SPREAD

# The best action should lead by this share of the largest value.
_MARGIN = 0.02


Prepare = Callable[[Any], Any]
"""Turns a batch of observations into a network's input."""


class Targets(NamedTuple):
    """What the table wants in some states: their observations, the values, and which actions are best or allowed."""

    observations: Any
    values: torch.Tensor
    best: torch.Tensor
    allowed: torch.Tensor
    margin: float

    def take(self, rows: np.ndarray) -> "Targets":
        """Those of some states."""
        observations = batches.select(self.observations, rows)
        return Targets(observations, self.values[rows], self.best[rows], self.allowed[rows], self.margin)


def make_targets(observations: Any, q: np.ndarray, device: torch.device) -> Targets:
    """Return what a network should learn from a table.

    The other actions' values are put at least a margin below the best, since a network cannot keep finer gaps.
    """
    values = finite_table(q)
    top = values.max(axis=1, keepdims=True)
    is_known = np.isfinite(q)
    knows_none = ~is_known.any(axis=1, keepdims=True)
    allowed = is_known | knows_none
    best = best_actions(q) | knows_none
    margin = _MARGIN * float(np.abs(top).max() or np.abs(values).max() or 1)
    values = np.where(best, values, np.minimum(values, top - margin))
    return Targets(
        observations,
        torch.as_tensor(values, dtype=torch.get_default_dtype(), device=device),
        torch.as_tensor(best, device=device),
        torch.as_tensor(allowed, device=device),
        margin,
    )


def lead(scores: torch.Tensor, best: torch.Tensor) -> torch.Tensor:
    """How far the top score of the best actions lies above all others, for each state; infinite if all are best."""
    top_of_best = scores.masked_fill(~best, -torch.inf).amax(dim=1)
    top_of_others = scores.masked_fill(best, -torch.inf).amax(dim=1)
    return top_of_best - top_of_others


class ValueNetwork:
    """The network of DQN or QR-DQN."""

    def __init__(self, network: torch.nn.Module, target: torch.nn.Module, prepare: Prepare) -> None:
        self.prepare = prepare
        self.module = network
        self.target = target

    def _quantiles(self, targets: Targets) -> torch.Tensor:
        return self.module(self.prepare(targets.observations)).reshape(len(targets.values), -1, targets.values.shape[1])

    def scores(self, targets: Targets) -> tuple[torch.Tensor, torch.Tensor]:
        """What the greedy action is chosen by, and the value of each state."""
        q = self._quantiles(targets).mean(dim=1)
        return q, q.amax(dim=1)

    def loss(self, targets: Targets) -> torch.Tensor:
        """Regression alone leaves errors as large as the gaps between actions, so a hinge keeps the best ahead."""
        quantiles = self._quantiles(targets)
        error = (quantiles - targets.values[:, None]) / targets.margin
        hinge = (1 - lead(quantiles.mean(dim=1), targets.best) / targets.margin).relu()
        return torch.nn.functional.smooth_l1_loss(error, torch.zeros_like(error)) + hinge.mean()

    def finish(self) -> None:
        """Bring the target network up to date."""
        self.target.load_state_dict(self.module.state_dict())


class ActorCritic:
    """The policy of PPO, A2C or MaskablePPO."""

    def __init__(self, policy: Any, prepare: Prepare) -> None:
        self.prepare = prepare
        self.module = policy

    def scores(self, targets: Targets) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-probabilities, and the value of each state."""
        inputs = self.prepare(targets.observations)
        logits = self.module.get_distribution(inputs).distribution.logits
        return logits, self.module.predict_values(inputs).flatten()

    def loss(self, targets: Targets) -> torch.Tensor:
        """Cross-entropy to the best actions, with some chance left for the others, and the critic's error."""
        logits, values = self.scores(targets)
        over_best = targets.best / targets.best.sum(dim=1, keepdim=True)
        over_allowed = targets.allowed / targets.allowed.sum(dim=1, keepdim=True)
        error = (values - targets.values.amax(dim=1)) / targets.margin
        wanted = (1 - SPREAD) * over_best + SPREAD * over_allowed
        cross_entropy = -(wanted * logits).sum(dim=1).mean()
        return cross_entropy + 0.1 * torch.nn.functional.smooth_l1_loss(error, torch.zeros_like(error))

    def finish(self) -> None:
        """An actor-critic has no target network to bring up to date."""


def check_model(model: BaseAlgorithm) -> None:
    """Refuse agents that can take no table."""
    if not is_actor_critic(model) and name_of_value_network(model) is None:
        raise TypeError(f"model must be a DQN, QR-DQN, PPO, A2C or MaskablePPO, got {type(model).__name__}")


def network_of(model: BaseAlgorithm, level: Level, rng: np.random.Generator) -> ValueNetwork | ActorCritic:
    """Return what has to agree with a table of this level's observations."""

    def prepare(observations: Any) -> Any:
        tensors, _ = model.policy.obs_to_tensor(level.inputs_with_any_past(observations, rng))
        return tensors

    name = name_of_value_network(model)
    if name is None:
        return ActorCritic(model.policy, prepare)
    return ValueNetwork(getattr(model.policy, name), getattr(model.policy, f"{name}_target"), prepare)
