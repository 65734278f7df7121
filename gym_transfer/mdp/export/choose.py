"""Choosing between the two ways to get an exact MDP from an environment."""

import warnings
from typing import Literal

import gymnasium as gym

from gym_transfer.mdp.export.grid import bears_out, grid_mdp, is_bare_grid
from gym_transfer.mdp.export.model import read_model
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox
from gym_transfer.mdp.export.search import search
from gym_transfer.mdp.export.table import TooManyStates, check_state_limit
from gym_transfer.mdp.export.toy_text import NoModel, refuse_hidden_rules
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import KeyFunction
from gym_transfer.states.minigrid import redraws_world

ExportMethod = Literal["auto", "model", "search", "observed"]


def export_exactly(
    env: gym.Env,
    state_key: KeyFunction | None,
    method: ExportMethod,
    seed: int,
    max_states: int,
    progress: bool,
    deadline: float,
) -> FiniteMDP | list[str]:
    """The exact MDP, or the reasons why ``"auto"`` found no way to one. Warns if a table was not to be trusted."""
    if isinstance(env.observation_space, gym.spaces.Discrete) and state_key is None:
        check_state_limit(int(env.observation_space.n), max_states)
    if method in ("auto", "model") and state_key is None and is_bare_grid(box := Sandbox(env, None, seed)):
        check_state_limit(box.base.layout.n_states, max_states)
        if bears_out(box.base, mdp := grid_mdp(box.base), seed):
            return mdp
    world = seed if redraws_world(env) else None
    notes, distrusted = [], False
    for way in ("model", "search") if method == "auto" else () if method == "observed" else (method,):
        try:
            refuse_hidden_rules(env.unwrapped)
            with Sandbox(env, state_key, seed, deadline) as box:
                tally = read_model(box, max_states) if way == "model" else search(box, max_states, progress)
        except TooManyStates:
            raise
        except ExportError as error:
            if method != "auto":
                raise ExportError(
                    f"method={way!r} does not fit this environment: {error}. Try method='auto'"
                ) from error
            notes.append(f"not {way}: {error}")
            distrusted |= way == "model" and not isinstance(error, NoModel)
        else:
            tally.notes += notes
            return tally.build(env, state_key, way, world)
    if distrusted:
        warnings.warn(f"the MDP is only an estimate ({notes[0]})", stacklevel=3)
    return notes
