"""Recorded steps in blocks of one size of level, which bound the memory that learning takes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gym_transfer.states import batches
from gym_transfer.states.batches import Batch
from gym_transfer.worlds.experience.segments import Segment
from gym_transfer.worlds.rules.board import Board

_STEPS_IN_A_BLOCK = 2000


class Block(NamedTuple):
    """Some consecutive steps.

    Attributes:
        observations: Those of whole segments.
        rows: The observation from which each step was taken. Its successor is the next.
        actions: The action of each step, counted from 0.
        rewards: Its reward, or NaN if none was recorded.
        endings: Whether it ended its episode for good.
        is_seen: Whether its successor was recorded.
        is_present: Whether it belongs to the present task.
    """

    observations: Batch
    rows: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    endings: np.ndarray
    is_seen: np.ndarray
    is_present: np.ndarray


def blocks_of(segments: Sequence[Segment], board: Board, first_action: int, task: int) -> Iterator[Block]:
    """Yield all steps in their order. ``task`` is the number of the present one."""
    run: list[Segment] = []
    n_steps = 0
    for segment in segments:
        is_other_size = bool(run) and board.size_of(segment.observations) != board.size_of(run[0].observations)
        if is_other_size or n_steps >= _STEPS_IN_A_BLOCK:
            yield _block(run, first_action, task)
            run = []
            n_steps = 0
        run.append(segment)
        n_steps += segment.n_steps
    if run:
        yield _block(run, first_action, task)


def _block(segments: list[Segment], first_action: int, task: int) -> Block:
    lengths = [segment.n_steps for segment in segments]
    is_last = np.zeros(sum(lengths), dtype=bool)
    is_last[np.cumsum(lengths) - 1] = True
    rewards = np.concatenate([segment.rewards for segment in segments])
    has_rewards = np.repeat([segment.has_rewards for segment in segments], lengths)
    return Block(
        observations=batches.concatenate([segment.observations for segment in segments]),
        rows=np.arange(sum(lengths)) + np.repeat(np.arange(len(segments)), lengths),
        actions=np.concatenate([segment.actions for segment in segments]).astype(int) - first_action,
        rewards=np.where(has_rewards, rewards, np.nan),
        endings=is_last & np.repeat([segment.terminated for segment in segments], lengths),
        is_seen=~is_last | np.repeat([segment.end_is_seen for segment in segments], lengths),
        is_present=np.repeat([segment.task == task for segment in segments], lengths),
    )
