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

_REAL_STEPS, _WATCHED_STEPS = 20_000, 200


def _find_model(base: Any) -> tuple[range, Callable[[int, Any], list[Any]]]:
    if isinstance(base, GridEnv):
        return range(base.layout.n_states), base.outcomes
    if isinstance(base, MDPEnv):
        return range(base.mdp.n_states), base.outcomes
    return toy_text.read_table(base)


class _Script:
    """Stands in for the bare environment's ``reset`` and ``step``, to show the wrappers one chosen outcome."""

    def __init__(self, base: Any, outcomes: Callable[[int, Any], list[Any]]) -> None:
        self.base, self.outcomes = base, outcomes
        self.observe = base.observe if isinstance(base, GridEnv) else int
        self.state = self.choice = self.calls = 0
        self.listed: list[Any] = []

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        self.base.s, self.calls = self.state, 0
        return self.observe(self.state), {"prob": 1.0}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self.calls += 1
        self.listed = [outcome for outcome in self.outcomes(self.state, action) if outcome[0] != 0]
        chance, self.base.s, reward, terminated = self.listed[self.choice] if self.listed else (0, self.state, 0, False)
        return self.observe(self.base.s), reward, terminated, False, {"prob": chance}


def _replay(
    box: Sandbox, tally: ExportTable, states: range, outcomes: Callable[[int, Any], list[Any]]
) -> list[Hashable]:
    """Fill ``tally`` with what the wrappers make of every outcome, and return the key of each state."""
    script, keys, rows = _Script(box.base, outcomes), [], []
    box.base.reset, box.base.step = script.reset, script.step
    for state in states:
        script.state = state
        keys.append(key := box.reset())
        if key in tally.states:
            raise ExportError(f"two states of the table look the same, {key!r}, so the observations are not Markov")
        tally.meet(key)
        for action in range(box.n_actions):
            script.choice = 0
            while script.choice == 0 or script.choice < len(script.listed):
                box.reset()
                next_key, reward, terminated, _ = box.step(action)
                if script.calls != 1:
                    raise ExportError(f"a wrapper turns one step into {script.calls}")
                if script.listed:
                    rows.append((key, action, next_key, reward, terminated, float(script.listed[script.choice][0])))
                script.choice += 1
    for row in rows:  # only now, so that states keep the table's order
        if row[2] not in tally.states:
            raise ExportError(
                f"the table leads to {row[2]!r}, which is none of its states; a wrapper may keep a history"
            )
        tally.add(*row)
    return keys


def _wrappers_draw(box: Sandbox, tally: ExportTable) -> bool:
    """Whether, in some steps of play, a generator moves outside the bare environment's ``step``."""
    step, marks = box.base.step, []

    def watched(action: Any) -> Any:
        marks.append(box.draws())
        result = step(action)
        marks.append(box.draws())
        return result

    box.base.step, key = watched, box.reset()
    for turn in range(_WATCHED_STEPS):
        choices = [action for action in range(box.n_actions) if (key, action) in tally.table]
        marks[:] = [box.draws()]
        key, _, *ends = box.step(choices[turn % len(choices)]) if choices else (key, 0, True, True)
        if marks[::2] != [*marks[1::2], box.draws()]:
            return True
        key = box.reset(turn) if any(ends) else key
    return False


def _read_starts(box: Sandbox, tally: ExportTable, keys: dict[int, Hashable]) -> None:
    """Take the environment's own distribution if resets fit it and no wrapper changes them; otherwise count resets."""
    counts: Counter[Hashable] = Counter()
    chances, untouched = getattr(box.base, "initial_state_distrib", None), True
    for episode in range(RESETS):
        counts[key := box.reset(episode)] += 1
        if untouched and box.env is not box.base:
            observation, _ = box.base.reset(seed=box.seed + episode)
            untouched = key == keys.get(getattr(box.base, "s", observation))
    stated = {} if chances is None else {key: p for key, p in zip(keys.values(), chances, strict=False) if p}
    fits = counts.keys() <= stated.keys() and all(is_plausible(counts[key], RESETS, p) for key, p in stated.items())
    for key, weight in (stated if untouched and fits else counts).items():
        tally.start(key, weight)
    if len(counts) > 1 and not (untouched and fits):
        tally.doubt(ESTIMATED_STARTS)


def read_model(box: Sandbox, max_states: int) -> ExportTable:
    """Read the table through the wrappers, then hold it against real steps."""
    states, outcomes = _find_model(box.base)
    check_state_limit(len(states), max_states)
    tally, fresh = ExportTable(max_states), box.snapshot()
    box.restore(fresh)
    box.reset()  # which may be what makes the generators
    box.restore(fresh := box.snapshot())
    before = box.draws()
    try:
        keys = _replay(box, tally, states, outcomes)
    except (LookupError, TypeError, AttributeError) as error:
        raise ExportError(f"its table could not be read through the wrappers ({error!r})") from error
    drew = box.draws() != before  # the bare environment was scripted
    box.restore(fresh)
    if drew or (box.env is not box.base and _wrappers_draw(box, tally)):
        tally.doubt("a wrapper draws random numbers, so the table may lack a rare outcome")
    box.restore(fresh)
    _read_starts(box, tally, dict(zip(states, keys, strict=True)))

    verifier = Verifier(box, tally)
    box.reset()
    if hasattr(box.base, "s"):  # try each action in states that random play may never reach
        over = {end for cells in tally.table.values() for end, terminated in cells if terminated}
        pairs = [(key, action) for key, action in tally.table if key not in over]
        for trial, pick in enumerate(np.random.default_rng(box.seed).permutation(len(pairs))[:_REAL_STEPS].tolist()):
            box.reset(_REAL_STEPS + trial)
            box.base.s = states[tally.states[pairs[pick][0]]]
            verifier.step(*pairs[pick])
    verifier.check_episodes(_REAL_STEPS)
    return tally
