"""Choosing among the three ways to get an MDP from an environment."""

import warnings
from copy import deepcopy
from typing import Literal, get_args

import gymnasium as gym

from gym_transfer import _checks
from gym_transfer.mdp.export.model import read_model
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox
from gym_transfer.mdp.export.search import sample, search
from gym_transfer.mdp.export.tally import Tally, TooManyStates, check_state_limit
from gym_transfer.mdp.export.toy_text import NoModel, refuse_hidden_rules
from gym_transfer.mdp.finite import FiniteMDP
from gym_transfer.states import KeyFunction
from gym_transfer.states.minigrid import redraws_world

Method = Literal["auto", "model", "search", "observed"]
_DEFAULT_STEPS = 100_000


def export_mdp(
    env: gym.Env,
    state_key: KeyFunction | None,
    recorded: Tally,
    method: Method,
    seed: int,
    steps: int | None,
    max_states: int,
    progress: bool,
) -> FiniteMDP:
    """Do what `MDPExport.export` describes."""
    _checks.choice("method", method, get_args(Method))
    seed, max_states = _checks.integer("seed", seed), _checks.integer("max_states", max_states, 1)
    if isinstance(env.observation_space, gym.spaces.Discrete) and state_key is None:
        check_state_limit(int(env.observation_space.n), max_states)
    world = seed if redraws_world(env) else None
    notes, distrusted = [], False
    for way in ("model", "search") if method == "auto" else () if method == "observed" else (method,):
        try:
            refuse_hidden_rules(env.unwrapped)
            with Sandbox(env, state_key, seed) as box:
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

    tally = deepcopy(recorded)
    tally.max_states = max_states
    if steps is None:
        steps = 0 if recorded.table and method == "observed" else _DEFAULT_STEPS
    if _checks.integer("steps", steps, 0 if recorded.table else 1):
        with Sandbox(env, state_key, seed) as box:
            sample(box, tally, steps, progress)
    total = sum(cell.weight for cells in tally.table.values() for cell in cells.values())
    tally.notes += [f"estimated from {total:,.0f} steps", *notes]
    if distrusted:
        warnings.warn(f"the MDP is only an estimate ({notes[0]})", stacklevel=3)
    return tally.build(env, state_key, "observed", None if recorded.table else world)
