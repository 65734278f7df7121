"""The reader of Stable-Baselines3's replay buffers."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import is_image_space

from gym_transfer import _checks
from gym_transfer.data import columns
from gym_transfer.data.readers.borders import FEWEST_BORDERS, as_matrix, evenly
from gym_transfer.data.readers.episodes import Fields, StepRows, breaks, cut_into_episodes, episode_lengths
from gym_transfer.sb3_view.layouts import in_layout, with_channels_last
from gym_transfer.states import batches
from gym_transfer.states.batches import Batch

_ROWS_TO_COMPARE = 20_000
# Calls of learn are few beside the episodes.
_SHARE_OF_PAUSES = 0.1


def read_buffer(buffer: Any, observation_space: gym.Space | None, time_limit: int | None) -> Fields:
    """Do the work of `Trajectories.from_buffer`."""
    if not isinstance(buffer, ReplayBuffer):
        raise TypeError(
            f"buffer must be an SB3 replay buffer, such as model.replay_buffer; got {buffer!r:.200}. An on-policy "
            "model keeps none, so record it with WorldModelCallback or Trajectories.collect"
        )
    time_limit = _checks.optional_integer("time_limit", time_limit, 1)
    if observation_space is None:
        observation_space = with_channels_last(buffer.observation_space)
    rows = _rows_in_order(buffer)

    def read_column(stored: Batch, stored_rows: np.ndarray = rows) -> Batch:
        """Return these rows of the first environment, then of the second, and so on."""
        environments = np.repeat(np.arange(buffer.n_envs), len(stored_rows))
        return batches.select(stored, (np.tile(stored_rows, buffer.n_envs), environments))

    def read_observations(name: str, stored: Batch, stored_rows: np.ndarray = rows) -> Batch:
        batch = in_layout(read_column(stored, stored_rows), observation_space)
        return columns.read_recorded(name, batch, observation_space)

    observations = read_observations("observations", buffer.observations)
    done = read_column(buffer.dones) != 0
    if buffer.optimize_memory_usage:
        next_observations = read_observations("observations", buffer.observations, (rows + 1) % buffer.buffer_size)
        has_successor = ~done  # the next episode's start has overwritten it
    else:
        next_observations = read_observations("next_observations", buffer.next_observations)
        has_successor = np.ones_like(done)

    # A second call of learn() resets the environments without marking it, which only a break shows.
    is_last = done | breaks(observations, next_observations)
    is_last[len(rows) - 1 :: len(rows)] = True
    is_cut_in = np.zeros_like(done)
    is_cut_in[:: len(rows)] = buffer.full

    actions = _own_actions(read_column(buffer.actions), buffer.action_space)
    rewards = columns.read_rewards(read_column(_task_rewards(buffer)))
    terminated = done & (read_column(buffer.timeouts) == 0)
    steps = StepRows(observations, actions, rewards, terminated, next_observations, is_last, has_successor, is_cut_in)
    if not buffer.handle_timeout_termination:
        _take_out_time_limits(steps, time_limit)
    if buffer.optimize_memory_usage:
        _take_out_pauses(steps)
    elif _has_rounded_endings(steps, observation_space):
        steps.has_successor = steps.has_successor & ~done
        warnings.warn(
            "episodes end in observations in which others go on. Under VecNormalize, SB3 rounds an episode's last "
            "observation wrongly, so those are taken as unknown",
            stacklevel=3,
        )
    return cut_into_episodes(steps, observation_space, buffer.action_space)


def _rows_in_order(buffer: ReplayBuffer) -> np.ndarray:
    """Return the rows of the ring that hold a step, the oldest first."""
    if buffer.full:
        rows = np.roll(np.arange(buffer.buffer_size), -buffer.pos)
        if buffer.optimize_memory_usage:
            rows = rows[1:]  # the newest step's successor has overwritten the oldest observation
    else:
        rows = np.arange(buffer.pos)
    if not len(rows):
        raise ValueError("the replay buffer is empty; a saved model does not hold it, so call load_replay_buffer first")
    return rows


def _task_rewards(buffer: Any) -> np.ndarray:
    """Return the rewards without our bonuses, where a callback has noted them for the step that is still stored."""
    rewards = getattr(buffer, "rewards_without_bonus", buffer.rewards)
    if not hasattr(buffer, "task_rewards"):
        return rewards
    own, stored = buffer.task_rewards
    is_current = ~np.isnan(own) if hasattr(buffer, "rewards_without_bonus") else stored == rewards
    return np.where(is_current, own, rewards)


def _own_actions(stored: np.ndarray, space: gym.Space) -> np.ndarray:
    """Return the actions that the environment got. SB3 stores continuous ones scaled to [-1, 1]."""
    actions = stored.reshape(len(stored), *(space.shape or ()))
    # A buffer that was filled by hand may hold the environment's own.
    if isinstance(space, spaces.Box) and np.abs(actions).max() <= 1 + 1e-5:
        actions = space.low + 0.5 * (actions + 1) * (space.high - space.low)
    return columns.conform_actions(columns.read_batch("actions", actions, space), space)


def _take_out_time_limits(steps: StepRows, time_limit: int | None) -> None:
    """Tell endings from time limits by the episodes' lengths, in a buffer that marks both alike."""
    last_rows = np.flatnonzero(steps.is_last)
    lengths = episode_lengths(steps.is_last)
    is_marked = steps.terminated[last_rows]
    # An episode whose beginning was overwritten may have been of any length.
    is_of_unknown_length = steps.is_cut_in[last_rows - lengths + 1]
    if time_limit is not None and lengths.max() > time_limit:
        _cut_unmarked_episodes(steps, time_limit)
        return
    is_longest = lengths == (time_limit or lengths.max())
    steps.terminated[last_rows[is_longest | is_of_unknown_length]] = False

    n_guessed = np.count_nonzero(is_marked & is_longest)
    if time_limit is None and n_guessed:
        raise ValueError(
            "this buffer does not mark time limits, since it has handle_timeout_termination=False, so its "
            f"{n_guessed:,} longest episodes, of {lengths.max():,} steps, may have ended or been cut off. Pass "
            "time_limit=, as any larger number if there was none"
        )


def _cut_unmarked_episodes(steps: StepRows, time_limit: int) -> None:
    """Cut at the limit, in a compact buffer whose ``dones`` are only terminations, as CleanRL's are."""
    lengths = episode_lengths(steps.is_last)
    first_rows = np.flatnonzero(steps.is_last) - lengths + 1
    marks_a_longer_limit = np.count_nonzero(lengths == lengths.max()) >= FEWEST_BORDERS
    if marks_a_longer_limit or steps.has_successor[steps.terminated].any():
        raise ValueError(f"time_limit is {time_limit}, but the buffer holds an episode of {lengths.max()} steps")
    ages = np.arange(len(steps.is_last)) + 1 - np.repeat(first_rows, lengths)
    # Where the beginning was overwritten, the resets cannot be placed, so no step is kept.
    is_cut = ((ages % time_limit == 0) | np.repeat(steps.is_cut_in[first_rows], lengths)) & ~steps.terminated
    steps.is_last |= is_cut
    steps.has_successor = steps.has_successor & ~is_cut


def _keys(steps: StepRows, rows: np.ndarray, with_action: bool) -> list[bytes]:
    parts = [as_matrix(steps.observations, rows), *([as_matrix(steps.actions, rows)] if with_action else [])]
    return [row.tobytes() for row in np.hstack(parts)]


def _take_out_pauses(steps: StepRows) -> None:
    """A compact buffer marks the last step before another call of ``learn`` as done, which looks like an ending."""
    assert steps.rewards is not None
    endings = np.flatnonzero(steps.terminated)
    going_on = np.flatnonzero(~steps.is_last)
    suspects = endings[np.isin(steps.rewards[endings], steps.rewards[going_on])]
    if not 0 < len(suspects) <= _SHARE_OF_PAUSES * steps.is_last.sum():
        return
    gone_on = set(_keys(steps, evenly(going_on, _ROWS_TO_COMPARE), with_action=True))
    paused = suspects[[key in gone_on for key in _keys(steps, suspects, with_action=True)]]
    steps.terminated[paused] = False
    if len(paused) < len(suspects):
        warnings.warn(
            f"{len(suspects) - len(paused):,} episodes end at a usual reward. They count as endings, but a buffer with "
            "optimize_memory_usage marks the pause between two calls of learn in the same way",
            stacklevel=4,
        )


def _has_rounded_endings(steps: StepRows, space: gym.Space) -> bool:
    """Whether whole-numbered vectors in which an episode has ended also occur inside one."""
    if not isinstance(space, spaces.Box) or np.dtype(space.dtype).kind == "f" or is_image_space(space):
        return False
    live = set(_keys(steps, evenly(np.arange(len(steps.is_last)), _ROWS_TO_COMPARE), with_action=False))
    endings = as_matrix(steps.next_observations, evenly(np.flatnonzero(steps.terminated)))
    return any(row.tobytes() in live for row in endings)
