"""Fitting a Stable-Baselines3 agent to a Q-table, in all of its states."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from gym_transfer.sb3_ext.warm.networks import (
    ActorCritic,
    Targets,
    ValueNetwork,
    check_model,
    lead,
    make_targets,
    network_of,
)
from gym_transfer.sb3_ext.warm.table_tether import TableTether
from gym_transfer.sb3_ext.warm.tables import ObservedTable, observed_table
from gym_transfer.sb3_ext.warm.tether_callback import put_hold, release_hold
from gym_transfer.sb3_view.view import ModelView
from gym_transfer.warm_start.dagger import share_of_learning_rate

_BATCH = 1024
_LEARNING_RATE = 0.003
_CHECK_EVERY = 100
_POOR_AGREEMENT = 0.9


class WarmStart(NamedTuple):
    """How well a network took a table.

    Attributes:
        agreement: Of the states in which the table prefers some actions, the share where the network picks one.
        value_error: The mean absolute error of the states' values.
        states: How many states were fitted.
        steps: Gradient steps taken.
    """

    agreement: float
    value_error: float
    states: int
    steps: int

    @property
    def env_steps(self) -> int:
        """Environment steps taken. A table needs none."""
        return 0


def _batches(n: int) -> list[np.ndarray]:
    return np.array_split(np.arange(n), math.ceil(n / _BATCH))


@torch.no_grad()
def _compare(network: ValueNetwork | ActorCritic, targets: Targets) -> tuple[torch.Tensor, torch.Tensor]:
    """Return in which states the network picks a best action, and the error of each state's value."""
    parts = [network.scores(targets.take(rows)) for rows in _batches(len(targets.values))]
    scores, values = (torch.cat(part) for part in zip(*parts, strict=True))
    return lead(scores, targets.best) > 0, values - targets.values.amax(dim=1)


def _judge(network: ValueNetwork | ActorCritic, targets: Targets, steps: int) -> WarmStart:
    agrees, errors = _compare(network, targets)
    agreement = float(agrees[~targets.best.all(dim=1)].cpu().numpy().mean())
    return WarmStart(agreement, errors.abs().mean().item(), len(errors), steps)


def _fit(network: ValueNetwork | ActorCritic, targets: Targets, max_steps: int, rng: np.random.Generator) -> WarmStart:
    optimizer = torch.optim.Adam(network.module.parameters(), lr=_LEARNING_RATE)
    n_states = len(targets.values)
    check_every = _CHECK_EVERY * math.ceil(n_states / (10 * _BATCH))  # a check passes over all states
    for step in range(1, max_steps + 1):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * share_of_learning_rate(step - 1, max_steps)
        batch = targets
        if n_states > _BATCH:
            batch = targets.take(rng.choice(n_states, _BATCH, replace=False))
        optimizer.zero_grad()
        network.loss(batch).backward()
        optimizer.step()
        if step % check_every == 0 and step >= 3 * _CHECK_EVERY:
            report = _judge(network, targets, step)
            if report.agreement == 1 and report.value_error < targets.margin / 2:
                break
    optimizer.zero_grad()
    network.finish()
    return _judge(network, targets, step)


def _agree_with_the_table(model: Any, table: ObservedTable) -> None:
    """Make the model learn the values that the table holds: at its discount, and from rewards of their own size."""
    if table.gamma not in (None, model.gamma):
        model.gamma = table.gamma
        for name in ("rollout_buffer", "replay_buffer"):
            if hasattr(getattr(model, name, None), "gamma"):
                getattr(model, name).gamma = table.gamma
    normalizer = model.get_vec_normalize_env()
    if normalizer is not None:
        normalizer.norm_reward = False


def fit_table(
    model: Any, q: ArrayLike, observations: Sequence[object] | None, max_steps: int, hold: bool, seed: int
) -> WarmStart:
    """Do the work of `warm_start` for a table."""
    check_model(model)
    table = observed_table(model, q, observations)
    rng = np.random.default_rng(seed)
    targets = make_targets(table.observations, table.q, model.device)
    if targets.best.all():
        raise ValueError("q prefers no action in any state, so there is nothing to start from; has it seen a reward?")
    _agree_with_the_table(model, table)

    level = ModelView(model).fitting([table.space], "table")
    level.settle_statistics(table.observations, rng)
    network = network_of(model, level, rng)
    report = _fit(network, targets, max_steps, rng)
    if isinstance(network, ValueNetwork):
        is_fitted, _ = _compare(network, targets)
        table = table._replace(gamma=float(table.gamma or model.gamma))
        put_hold(model, TableTether(network.module.parameters(), table, is_fitted.cpu().numpy(), bool(hold), rng))
    else:
        release_hold(model)
    if report.agreement < _POOR_AGREEMENT:
        warnings.warn(
            f"the network agrees with the table in only {report.agreement:.0%} of states; raise max_steps or net_arch, "
            "or use observations that tell the states apart",
            stacklevel=3,
        )
    return report
