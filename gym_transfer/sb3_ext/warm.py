"""Starting a Stable-Baselines3 agent from a Q-table."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm

from gym_transfer import _checks
from gym_transfer.mdp import QTable
from gym_transfer.mdp.tables import as_table, check_rows
from gym_transfer.sb3_ext.extractor import State2EmbExtractor
from gym_transfer.sb3_ext.hold import RetentionHook
from gym_transfer.sb3_ext.networks import ActorCritic, Targets, ValueNetwork, lead, make_targets, network_of
from gym_transfer.sb3_ext.observations import channels_last, own_layout
from gym_transfer.states import Codec
from gym_transfer.states.describe import MissingKey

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


def _reads_model_observations(table: QTable, model: Any) -> bool:
    """Whether the table's own codec can tell the state behind each observation of the model."""
    space = table.observation_space
    if space is None or isinstance(table.state_key, MissingKey):
        return False
    return table.codec.fits(channels_last(model.observation_space, space))


def _may_differ_in_space(table: QTable, model: Any, observations: Sequence[Any] | None) -> bool:
    """Whether something else than the table's space can say which observation of the model each row is."""
    venv = model.get_env()
    is_renumbered = venv is not None and venv.has_attr("mdp")  # by DiscreteObservation
    is_of_an_export = table.origin is not None or isinstance(table.state_key, MissingKey)
    return observations is not None or is_renumbered or is_of_an_export


def _numbering_task(model: Any, space: spaces.Discrete) -> Any:
    """What says which state has which number: the MDP under `DiscreteObservation`, or else the space itself."""
    venv = model.get_env()
    if venv is not None and venv.has_attr("mdp"):
        return venv.get_attr("mdp", 0)[0]
    task: gym.Env = gym.Env()
    task.observation_space = space
    return task


def _table_for(model: Any, q: ArrayLike, observations: Sequence[Any] | None) -> tuple[QTable, list[Any], gym.Space]:
    """The table's rows that have an observation, those observations, and their space."""
    table = QTable(q)
    actions = _checks.discrete_actions(model.action_space)
    if not _reads_model_observations(table, model):
        if table.observation_space is not None and not _may_differ_in_space(table, model, observations):
            raise ValueError(
                f"q is a table of {table.observation_space}, but the model observes {model.observation_space}"
            )
        table.codec = Codec(states=table.states, examples=table.examples)
    space = model.observation_space if table.observation_space is None else table.observation_space
    if table.shape[1] != actions.n:
        raise ValueError(f"q must have a column for each of the model's {actions.n} actions, got shape {table.shape}")
    states: list[Any]
    if observations is not None:
        states = list(observations)
    elif isinstance(space, spaces.Discrete):
        states = list(range(space.n))
        check_rows(table, len(states))
        if table.states is not None:
            table = QTable(as_table(table, _numbering_task(model, space)), table.gamma)
    elif table.states is None:
        raise ValueError(f"a plain array fits Discrete observations only, not {space}; pass observations=, one a row")
    else:
        states = [table.codec.observation_of(key, space) for key in table.states]
    if len(table) - len(states) not in (0, 1):
        raise ValueError(
            f"q must have a row for each of the {len(states)} states, or one more, got shape {table.shape}"
        )
    if any(state is None or not space.contains(own_layout(state, space)) for state in states):
        raise ValueError(f"the table's states cannot be read as observations of {space}; pass observations=, one a row")
    return table, states, space


def _warn_of_the_set_up(model: Any, table: QTable) -> None:
    if table.gamma not in (None, model.gamma):
        warnings.warn(
            f"q has the discount {table.gamma} and the model {model.gamma}, so learning will change its values",
            stacklevel=3,
        )
    normalizer = model.get_vec_normalize_env()
    if normalizer is not None and normalizer.norm_reward:
        warnings.warn(
            "VecNormalize rescales the rewards, so learning will change the table's values; use norm_reward=False",
            stacklevel=3,
        )
    extractors = [module for module in model.policy.modules() if isinstance(module, State2EmbExtractor)]
    if any(not extractor.embedding.frozen for extractor in extractors):
        warnings.warn(
            "the embedding is not frozen, and if it goes on learning the network loses the table; call its freeze()",
            stacklevel=3,
        )


def _batches(n: int) -> list[np.ndarray]:
    return np.array_split(np.arange(n), math.ceil(n / _BATCH))


@torch.no_grad()
def _judge(network: ValueNetwork | ActorCritic, targets: Targets, steps: int) -> WarmStart:
    parts = [network.scores(targets.take(rows)) for rows in _batches(len(targets.values))]
    scores, values = (torch.cat(part) for part in zip(*parts, strict=True))
    agrees = (lead(scores, targets.best) > 0)[~targets.best.all(dim=1)]
    error = (values - targets.values.amax(dim=1)).abs().mean().item()
    return WarmStart(agrees.double().mean().item(), error, len(values), steps)


def _fit(network: ValueNetwork | ActorCritic, targets: Targets, max_steps: int, rng: np.random.Generator) -> WarmStart:
    optimizer = torch.optim.Adam(network.module.parameters(), lr=_LEARNING_RATE)
    n_states = len(targets.values)
    check_every = _CHECK_EVERY * math.ceil(n_states / (10 * _BATCH))  # a check passes over all states
    for step in range(1, max_steps + 1):
        # The learning rate falls to zero over the last quarter of the steps.
        share_left = 1 - (step - 1) / max_steps
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 4 * share_left)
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


def _network_inputs(model: BaseAlgorithm, states: list[Any], space: gym.Space) -> Any:
    """The observations as the model's network gets them."""
    empty: Any = create_empty_array(space, len(states))
    batch: Any = concatenate(space, [own_layout(state, space) for state in states], empty)
    normalizer = model.get_vec_normalize_env()
    if normalizer is not None and normalizer.norm_obs:
        if normalizer.training:
            raise ValueError(
                "normalised observations drift from those fitted; set VecNormalize's norm_obs or training off"
            )
        batch = normalizer.normalize_obs(batch)
    inputs, _ = model.policy.obs_to_tensor(batch)
    return inputs


def warm_start(
    model: BaseAlgorithm,
    q: ArrayLike,
    *,
    observations: Sequence[object] | None = None,
    max_steps: int = 3000,
    hold: bool = True,
    seed: int = 0,
) -> WarmStart:
    """Fit a new DQN, QR-DQN, PPO, A2C or MaskablePPO to a Q-table, in place.

    An actor is given the table's best actions with 10% spread over all, and its critic the values. For DQN and QR-DQN,
    so that ``learn`` does not undo the fit, it also:

    - copies the network into the target network, sets ``learning_starts`` to 0 and caps ε at 0.1;
    - with ``hold``, adds to each update a pull towards the table's best actions. The pull leaves a state where the
      replay buffer shows the table to be wrong. If most steps are in such states it ends, and ε starts its own
      schedule again. It is not saved with the model, so after ``load`` call this again.

    Args:
        model: The agent, with a stock policy or `State2EmbExtractor`.
        q: A `QTable`, or an array with a row for each ``Discrete`` observation, such as `transfer_q` gives.
        observations: One for each row, if the table cannot tell them, as with an export of images.
        max_steps: The most gradient steps. It stops sooner once the network agrees everywhere.
        hold: See above.
        seed: Seed of the batches, for tables of over 1,024 rows.

    Returns:
        How well the network agrees with the table. There is a warning below 90%.

    Raises:
        ValueError: If the table does not fit the model, which is then left as it was.
    """
    network = network_of(model)
    table, states, space = _table_for(model, q, observations)
    max_steps = _checks.integer("max_steps", max_steps, 1)
    rng = np.random.default_rng(_checks.integer("seed", seed))
    targets = make_targets(_network_inputs(model, states, space), table[: len(states)], model.device)
    if targets.best.all():
        raise ValueError("q prefers no action in any state, so there is nothing to start from; has it seen a reward?")
    _warn_of_the_set_up(model, table)

    report = _fit(network, targets, max_steps, rng)
    if isinstance(network, ValueNetwork):
        rows = QTable(table[: len(states)], table.gamma)
        RetentionHook(model, network, targets, rows, states, space, table.state_key, rng, pull=hold)
    if report.agreement < _POOR_AGREEMENT:
        warnings.warn(
            f"the network agrees with the table in only {report.agreement:.0%} of states; raise max_steps or net_arch, "
            "or use observations that tell the states apart",
            stacklevel=2,
        )
    return report
