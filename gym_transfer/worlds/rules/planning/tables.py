"""From a search that has recorded all steps of a level to its MDP."""

from typing import Any, NamedTuple

import numpy as np

from gym_transfer.mdp import FiniteMDP
from gym_transfer.mdp.assemble import Steps, assemble
from gym_transfer.states import Codec, as_key, batches
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.rules.game import Game
from gym_transfer.worlds.rules.planning.search import Search


class Edges(NamedTuple):
    """For each live state and each action that is carried out, with doing nothing as the last."""

    states: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray
    endings: np.ndarray


def edges_of(search: Search) -> Edges:
    """Return all steps of a complete search."""
    states = np.flatnonzero(~search.has_ended(np.arange(search.n_states)))
    successors = np.column_stack([search.tree.successors[states], states])
    rewards = np.column_stack([search.tree.step_rewards[states], np.full(len(states), search.game.usual_reward)])
    return Edges(states, successors, rewards, search.has_ended(successors))


def with_slip(edges: Edges, game: Game) -> Steps:
    """Return the outcomes of each action that is chosen."""
    chosen, carried_out = np.nonzero(game.slip)
    return Steps(
        pairs=(edges.states[:, None] * game.n_actions + chosen).ravel(),
        next_states=edges.successors[:, carried_out].ravel(),
        terminated=edges.endings[:, carried_out].ravel(),
        weights=np.tile(game.slip[chosen, carried_out], len(edges.states)),
        rewards=edges.rewards[:, carried_out].ravel(),
    )


def level_mdp(search: Search, start: Batch, action_space: Any) -> FiniteMDP:
    """Return the MDP of a complete search, whose states are known by their observations."""
    avatar = search.game.avatar
    codec = Codec(avatar.board.space_of(start), action_space)
    numbers: dict[Any, int] = {}
    rows = []
    for states in search.chunks(np.arange(search.n_states)):
        observations = avatar.draw(search.scenes(states), start)
        for row in range(len(states)):
            observation = batches.value_at(observations, row)
            key = as_key(observation)
            codec.remember(key, observation)
            rows.append(numbers.setdefault(key, len(numbers)))

    # The search holds an observation twice if some steps into it end the episode and others do not.
    row_of_state = np.array(rows)
    edges = edges_of(search)
    edges = edges._replace(states=row_of_state[edges.states], successors=row_of_state[edges.successors])
    return assemble(with_slip(edges, search.game), list(numbers), codec, {0: 1.0}, exact=True, method="rules")
