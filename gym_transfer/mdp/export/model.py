"""Export by ``model``: the environment's own table, passed through the wrappers around it."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.env import MDPEnv
from gym_transfer.mdp.export import toy_text
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox
from gym_transfer.mdp.export.table import ExportTable, check_state_limit
from gym_transfer.mdp.export.verify import ESTIMATED_STARTS, RESETS, Verifier, is_plausible

# So many real steps check the table, and so many are watched for a wrapper that draws random numbers.
_REAL_STEPS = 20_000
_WATCHED_STEPS = 200


def _find_model(base: Any) -> tuple[range, Callable[[int, Any], list[Any]]]:
    if isinstance(base, GridEnv):
        if base.noise:
            raise toy_text.NoModel("the grid's table does not tell its noisy pictures")
        return range(base.layout.n_states), base.outcomes
    if isinstance(base, MDPEnv):
        return range(base.mdp.n_states), base.outcomes
    return toy_text.read_table(base)


class _ScriptedEnv:
    """Stands in for the bare environment's ``reset`` and ``step``, to show the wrappers one chosen outcome.

    Attributes:
        state: The state that ``reset`` gives.
        choice: Which of the action's outcomes ``step`` gives.
        listed: The possible outcomes of the last action.
        calls: The steps since the last reset.
    """

    def __init__(self, base: Any, outcomes: Callable[[int, Any], list[Any]]) -> None:
        self.base = base
        self.outcomes = outcomes
        self.observe = base.observe if isinstance(base, GridEnv) else int
        self.state = 0
        self.choice = 0
        self.calls = 0
        self.listed: list[Any] = []

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        self.base.s = self.state
        self.calls = 0
        return self.observe(self.state), {"prob": 1.0}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self.calls += 1
        self.listed = [outcome for outcome in self.outcomes(self.state, action) if outcome[0] != 0]
        if not self.listed:  # the action is unavailable
            self.base.s = self.state
            return self.observe(self.state), 0, False, False, {"prob": 0}
        probability, next_state, reward, terminated = self.listed[self.choice]
        self.base.s = next_state
        return self.observe(next_state), reward, terminated, False, {"prob": probability}


def _wrapped_outcomes(sandbox: Sandbox, script: _ScriptedEnv, action: int) -> list[tuple[Hashable, float, bool, float]]:
    """The next key, the reward, the ending and the probability of each outcome of an action in the script's state."""
    outcomes = []
    script.choice = 0
    while True:
        sandbox.reset()
        next_key, reward, terminated, _ = sandbox.step(action)
        if script.calls != 1:
            raise ExportError(f"a wrapper turns one step into {script.calls}")
        if script.listed:
            probability = float(script.listed[script.choice][0])
            outcomes.append((next_key, reward, terminated, probability))
        script.choice += 1
        if script.choice >= len(script.listed):
            return outcomes


def _replay(
    sandbox: Sandbox, table: ExportTable, states: range, outcomes: Callable[[int, Any], list[Any]]
) -> list[Hashable]:
    """Fill ``table`` with what the wrappers make of every outcome, and return the key of each state."""
    script = _ScriptedEnv(sandbox.base, outcomes)
    sandbox.base.reset = script.reset
    sandbox.base.step = script.step
    keys = []
    found = {}
    for state in states:
        script.state = state
        key = sandbox.reset()
        if key in table.states:
            raise ExportError(f"two states of the table look the same, {key!r}, so the observations are not Markov")
        keys.append(key)
        table.meet(key)
        for action in range(sandbox.n_actions):
            found[key, action] = _wrapped_outcomes(sandbox, script, action)

    # The outcomes are added only now, so that the states keep the order of the environment's own table.
    for (key, action), listed in found.items():
        for next_key, reward, terminated, probability in listed:
            if next_key not in table.states:
                raise ExportError(
                    f"the table leads to {next_key!r}, which is none of its states; a wrapper may keep a history"
                )
            table.add(key, action, next_key, reward, terminated, probability)
    return keys


def _wrappers_draw(sandbox: Sandbox, table: ExportTable) -> bool:
    """Whether, in some steps of play, a generator moves outside the bare environment's ``step``."""
    # The generators' states are noted wherever control passes between the wrappers and the bare environment.
    marks = []
    bare_step = sandbox.base.step

    def watched_step(action: Any) -> Any:
        marks.append(sandbox.draws())
        result = bare_step(action)
        marks.append(sandbox.draws())
        return result

    sandbox.base.step = watched_step
    key = sandbox.reset()
    for turn in range(_WATCHED_STEPS):
        actions = table.actions(key, sandbox.n_actions)
        is_over = True
        if actions:
            marks[:] = [sandbox.draws()]
            key, _, terminated, truncated = sandbox.step(actions[turn % len(actions)])
            marks.append(sandbox.draws())
            entering_wrappers = marks[::2]
            leaving_wrappers = marks[1::2]
            if entering_wrappers != leaving_wrappers:
                return True
            is_over = terminated or truncated
        if is_over:
            key = sandbox.reset(turn)
    return False


def _read_starts(sandbox: Sandbox, table: ExportTable, keys: dict[int, Hashable]) -> None:
    """Take the environment's own distribution if resets fit it and no wrapper changes them; otherwise count resets."""
    counts: Counter[Hashable] = Counter()
    probabilities = getattr(sandbox.base, "initial_state_distrib", None)
    wrappers_keep_starts = True
    for episode in range(RESETS):
        key = sandbox.reset(episode)
        counts[key] += 1
        if wrappers_keep_starts and sandbox.env is not sandbox.base:
            observation, _ = sandbox.base.reset(seed=sandbox.seed + episode)
            bare_state = getattr(sandbox.base, "s", observation)
            wrappers_keep_starts = key == keys.get(bare_state)

    stated = {}
    if probabilities is not None:
        stated = {key: chance for key, chance in zip(keys.values(), probabilities, strict=False) if chance}
    counts_fit = counts.keys() <= stated.keys() and all(
        is_plausible(counts[key], RESETS, stated[key]) for key in stated
    )
    is_exact = wrappers_keep_starts and counts_fit
    weights = stated if is_exact else counts
    for key, weight in weights.items():
        table.start(key, weight)
    if len(counts) > 1 and not is_exact:
        table.doubt(ESTIMATED_STARTS)


def _try_each_pair(verifier: Verifier, states: range) -> None:
    """Put the environment into each state and try each action there, since random play may never get that far."""
    sandbox = verifier.sandbox
    table = verifier.table
    final_keys: set[Hashable] = set()
    for outcomes in table.outcomes.values():
        final_keys.update(next_key for next_key, terminated in outcomes if terminated)
    pairs = [(key, action) for key, action in table.outcomes if key not in final_keys]
    order = np.random.default_rng(sandbox.seed).permutation(len(pairs))
    for trial, place in enumerate(order[:_REAL_STEPS].tolist()):
        key, action = pairs[place]
        sandbox.reset(_REAL_STEPS + trial)
        sandbox.base.s = states[table.states[key]]
        verifier.step(key, action)


def read_model(sandbox: Sandbox, max_states: int) -> ExportTable:
    """Read the table through the wrappers, then hold it against real steps."""
    states, outcomes = _find_model(sandbox.base)
    check_state_limit(len(states), max_states)
    table = ExportTable(max_states)
    sandbox.restore(sandbox.snapshot())
    sandbox.reset()  # some environments make their generators only now
    fresh = sandbox.snapshot()

    sandbox.restore(fresh)
    generators_before = sandbox.draws()
    try:
        keys = _replay(sandbox, table, states, outcomes)
    except (LookupError, TypeError, AttributeError) as error:
        raise ExportError(f"its table could not be read through the wrappers ({error!r})") from error
    # The bare environment was scripted, so any draw was a wrapper's.
    drew_in_replay = sandbox.draws() != generators_before

    sandbox.restore(fresh)
    is_wrapped = sandbox.env is not sandbox.base
    if drew_in_replay or (is_wrapped and _wrappers_draw(sandbox, table)):
        table.doubt("a wrapper draws random numbers, so the table may lack a rare outcome")

    sandbox.restore(fresh)
    _read_starts(sandbox, table, dict(zip(states, keys, strict=True)))

    verifier = Verifier(sandbox, table)
    sandbox.reset()
    if hasattr(sandbox.base, "s"):
        _try_each_pair(verifier, states)
    verifier.check_episodes(_REAL_STEPS)
    return table
