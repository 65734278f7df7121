"""Export by ``search``, which enumerates a deterministic environment."""

from collections import deque
from collections.abc import Hashable
from typing import Any

from tqdm.auto import tqdm

from gym_transfer.mdp.export.generators import N_EXTREMES
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox, Snapshot
from gym_transfer.mdp.export.table import ExportTable
from gym_transfer.mdp.export.verify import ESTIMATED_STARTS, RESETS, Verifier

_FEW_RESETS, _RETRIES, _FIRST_RETRIES = 50, 12, 100
_REAL_STEPS = 3_000


def _find_starts(box: Sandbox, tally: ExportTable) -> dict[Hashable, Snapshot]:
    starts: dict[Hashable, Snapshot] = {}
    for episode in range(1 if box.one_world else RESETS):
        tally.start(key := box.reset(episode))
        if key not in starts:
            box.share_constants()
            starts[key] = box.snapshot()
            box.restore(starts[key])
        if episode == _FEW_RESETS and len(starts) == 1:
            before = box.draws()
            if box.reset(reseed=False) == key and box.draws() == before:
                break
    if len(starts) > 1:
        tally.doubt(ESTIMATED_STARTS)
    return starts


def _retry(box: Sandbox, snapshot: Snapshot, action: int, outcome: tuple[Any, ...], times: int) -> bool | None:
    """Repeat a step that drew random numbers. None if it ends otherwise; else whether that rules other ends out.

    It does where all draws are uniform ones from the environment's own generator, which were tried at both ends.
    """
    settled = True
    for retry in range(times):
        box.restore(snapshot, retry)
        before = box.draws()
        if box.step(action)[:3] != outcome:
            return None
        settled &= retry >= N_EXTREMES or box.draws() == before
    return settled


def search(box: Sandbox, max_states: int, progress: bool) -> ExportTable:
    """Try every action in every reachable state, on copies. Raises `ExportError` at the first sign of randomness."""
    tally = ExportTable(max_states)
    queue = deque(_find_starts(box, tally).items())
    queued, drawing = {key for key, _ in queue}, 0
    with tqdm(desc="searching", unit=" states", delay=2, disable=not progress or None, leave=False) as bar:
        while queue:
            key, snapshot = queue.popleft()
            for action in range(box.n_actions):
                box.restore(snapshot)
                before = box.draws()
                next_key, reward, terminated, _ = box.step(action)
                tally.add(key, action, next_key, reward, terminated)
                if not terminated and next_key not in queued:
                    queued.add(next_key)
                    queue.append((next_key, box.snapshot()))
                if box.draws() != before:
                    drawing += 1
                    times = _FIRST_RETRIES if drawing <= box.n_actions else _RETRIES
                    if (settled := _retry(box, snapshot, action, (next_key, reward, terminated), times)) is None:
                        raise ExportError(f"it is random: action {action} in state {key!r} has several outcomes")
                    if not settled:
                        tally.doubt(f"steps draw random numbers, so {_RETRIES} retries may have missed a rare outcome")
            bar.update()
    Verifier(box, tally).check_episodes(_REAL_STEPS)
    return tally
