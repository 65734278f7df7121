"""Choosing between the two ways to get an exact MDP from an environment."""

import warnings
from typing import Literal

import gymnasium as gym

from gym_transfer.mdp.export.grid import agrees_with_real_steps, grid_mdp, is_bare_grid
from gym_transfer.mdp.export.model import read_model
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox
from gym_transfer.mdp.export.search import search
from gym_transfer.mdp.export.table import TooManyStates, check_state_limit
from gym_transfer.mdp.export.toy_text import NoModel, refuse_hidden_rules
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import KeyFunction
from gym_transfer.states.minigrid import redraws_world

ExportMethod = Literal["auto", "model", "search", "observed"]


def _ways_to_try(method: ExportMethod) -> tuple[str, ...]:
    if method == "auto":
        return ("model", "search")
    if method == "observed":
        return ()
    return (method,)


def _export_bare_grid(env: gym.Env, seed: int, max_states: int) -> FiniteMDP | None:
    """Read one of our own grids straight from its layout, if nothing can have changed its rules."""
    sandbox = Sandbox(env, None, seed)
    if not is_bare_grid(sandbox):
        return None
    check_state_limit(sandbox.base.layout.n_states, max_states)
    mdp = grid_mdp(sandbox.base)
    if not agrees_with_real_steps(sandbox.base, mdp, seed):
        return None
    return mdp


def export_exactly(
    env: gym.Env,
    state_key: KeyFunction | None,
    method: ExportMethod,
    seed: int,
    max_states: int,
    progress: bool,
    deadline: float,
) -> FiniteMDP | list[str]:
    """Return the exact MDP, or else the reasons why ``"auto"`` found no way to one.

    It warns if the environment has a table that turned out to be wrong.
    """
    ways = _ways_to_try(method)
    if isinstance(env.observation_space, gym.spaces.Discrete) and state_key is None:
        check_state_limit(int(env.observation_space.n), max_states)
    if "model" in ways and state_key is None:
        mdp = _export_bare_grid(env, seed, max_states)
        if mdp is not None:
            return mdp

    notes = []
    has_wrong_table = False
    for way in ways:
        try:
            refuse_hidden_rules(env.unwrapped)
            with Sandbox(env, state_key, seed, deadline) as sandbox:
                if way == "model":
                    table = read_model(sandbox, max_states)
                else:
                    table = search(sandbox, max_states, progress)
        except TooManyStates:
            raise
        except ExportError as error:
            if method != "auto":
                raise ExportError(
                    f"method={way!r} does not fit this environment: {error}. Try method='auto'"
                ) from error
            notes.append(f"not {way}: {error}")
            if way == "model" and not isinstance(error, NoModel):
                has_wrong_table = True
        else:
            table.notes += notes
            return table.build(env, state_key, way, seed if redraws_world(env) else None)
    if has_wrong_table:
        warnings.warn(f"the MDP is only an estimate ({notes[0]})", stacklevel=3)
    return notes
