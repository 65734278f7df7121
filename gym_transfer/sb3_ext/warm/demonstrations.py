"""Starting a Stable-Baselines3 agent from recorded episodes."""

from contextlib import suppress
from typing import Any

import numpy as np

from gym_transfer.data.trajectories import Trajectories
from gym_transfer.sb3_ext.callbacks import attach_counts
from gym_transfer.sb3_ext.warm.students import student_of
from gym_transfer.sb3_view.stages import Stack
from gym_transfer.sb3_view.view import Level, ModelView
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.warm_start.dagger import Budget, Clone, clone_lessons
from gym_transfer.warm_start.practice import Lessons
from gym_transfer.warm_start.returns import discounted_returns


def _in_the_models_spaces(model: Any, data: Trajectories) -> tuple[Level, Trajectories]:
    """Return the level of the model's observations that the data has, and the data as values of that."""
    view = ModelView(model)
    if data.observation_space is not None:
        level = view.fitting([data.observation_space], "data")
        return level, data.in_spaces(level.space, model.action_space)
    for level in view.readable:
        with suppress(ValueError):
            return level, data.in_spaces(level.space, model.action_space)
    return view.whole, data.in_spaces(view.whole.space, model.action_space)  # this names what does not fit


def _through_wrappers(level: Level, data: Trajectories, normalizes: bool) -> Batch:
    """Return what the model, or else its buffer, gets for each observation. A frame stack holds the true past."""
    n_rows = batches.length(data.observations)
    if not level.passes(Stack):
        return level.inputs(data.observations, None, np.ones(n_rows, dtype=bool), normalizes)[0]
    is_first = np.isin(np.arange(n_rows), np.cumsum(data.lengths + 1) - data.lengths - 1)
    pasts = None
    rows = []
    for row in range(n_rows):
        inputs, pasts = level.inputs(batches.select(data.observations, [row]), pasts, is_first[[row]], normalizes)
        rows.append(inputs)
    return batches.concatenate(rows)


def _returns(data: Trajectories, rewards: np.ndarray, gamma: float) -> np.ndarray:
    episodes = zip(np.split(rewards, data.last_steps[:-1] + 1), data.terminated[data.last_steps], strict=True)
    return np.concatenate([discounted_returns(each, terminated, gamma) for each, terminated in episodes])


def _fill_buffer(model: Any, level: Level, data: Trajectories, encoded: np.ndarray) -> None:
    """Each of the buffer's environments gets a run of the steps. The last is filled up with the first steps."""
    assert data.rewards is not None
    buffer = model.replay_buffer
    seen = _through_wrappers(level, data, normalizes=False)
    n_rows = -(-len(data) // buffer.n_envs)
    is_last = data.terminated | data.truncated
    rows = data.rows
    attach_counts(model)
    for number, steps in enumerate(np.arange(n_rows * buffer.n_envs).reshape(-1, n_rows).T % len(data)):
        dones = is_last[steps] | (number == n_rows - 1)
        infos = [{"TimeLimit.truncated": bool(each)} for each in dones & ~data.terminated[steps]]
        if not buffer.handle_timeout_termination:
            dones = data.terminated[steps]
        before, after = (batches.select(seen, each) for each in (rows[steps], rows[steps] + 1))
        buffer.add(before, after, encoded[steps], data.rewards[steps], dones, infos)


def clone_demonstrations(model: Any, data: Trajectories, budget: Budget) -> Clone:
    """Do the work of `warm_start` for recorded episodes, but for the tether."""
    student = student_of(model)
    level, data = _in_the_models_spaces(model, data)
    buffer = getattr(model, "replay_buffer", None)
    if buffer is not None and buffer.optimize_memory_usage:
        raise ValueError("a buffer with optimize_memory_usage would join the demonstrations' episodes; turn that off")

    level.settle_statistics(data.observations, np.random.default_rng(budget.seed))
    inputs = batches.select(_through_wrappers(level, data, normalizes=True), data.rows)
    unknown = np.full(len(data), np.nan)
    returns = unknown
    if data.rewards is not None:
        normalizer = model.get_vec_normalize_env()
        if normalizer is not None:
            normalizer.norm_reward = False  # the critic learns the task's own values, and must go on with those
        returns = _returns(data, data.rewards, model.gamma)
    encoded = student.actions.encode(data.actions)
    report = clone_lessons(student, Lessons(inputs, encoded, unknown, returns), budget)
    if buffer is not None and data.rewards is not None:
        _fill_buffer(model, level, data, encoded)
    return report
