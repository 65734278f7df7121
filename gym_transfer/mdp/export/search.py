"""Export by ``search``, which enumerates a deterministic environment."""

from collections import deque
from collections.abc import Hashable
from typing import Any

from tqdm.auto import tqdm

from gym_transfer.mdp.export.generators import N_EXTREMES
from gym_transfer.mdp.export.sandbox import ExportError, Sandbox, Snapshot
from gym_transfer.mdp.export.table import ExportTable
from gym_transfer.mdp.export.verify import ESTIMATED_STARTS, RESETS, Verifier

# If so many resets all give one start, and a further one draws no random number, that start is the only one.
_FEW_RESETS = 50
# A step that draws random numbers is repeated so often. The first few such steps are repeated more often.
_RETRIES = 12
_FIRST_RETRIES = 100
_REAL_STEPS = 3_000


def _find_starts(sandbox: Sandbox, table: ExportTable) -> dict[Hashable, Snapshot]:
    starts: dict[Hashable, Snapshot] = {}
    n_resets = 1 if sandbox.one_world else RESETS
    for episode in range(n_resets):
        key = sandbox.reset(episode)
        table.start(key)
        if key not in starts:
            sandbox.share_constants()
            starts[key] = sandbox.snapshot()
            sandbox.restore(starts[key])
        if episode == _FEW_RESETS and len(starts) == 1:
            before = sandbox.draws()
            if sandbox.reset(reseed=False) == key and sandbox.draws() == before:
                break
    if len(starts) > 1:
        table.doubt(ESTIMATED_STARTS)
    return starts


def _check_deterministic(
    sandbox: Sandbox, table: ExportTable, snapshot: Snapshot, pair: tuple[Hashable, int], outcome: Any, times: int
) -> None:
    """Repeat a step that drew random numbers, and raise `ExportError` if it ever has another outcome.

    Equal outcomes rule others out only if all draws were uniform ones from the environment's own generator, because
    those were tried at both ends of their range. Otherwise the table is marked as an estimate.
    """
    key, action = pair
    only_uniform_draws = True
    for retry in range(times):
        sandbox.restore(snapshot, retry)
        before = sandbox.draws()
        if sandbox.step(action)[:3] != outcome:
            raise ExportError(f"it is random: action {action} in state {key!r} has several outcomes")
        if retry < N_EXTREMES and sandbox.draws() != before:  # an extreme uniform draw leaves the state as it was
            only_uniform_draws = False
    if not only_uniform_draws:
        table.doubt(f"steps draw random numbers, so {_RETRIES} retries may have missed a rare outcome")


def search(sandbox: Sandbox, max_states: int, progress: bool) -> ExportTable:
    """Try every action in every reachable state, on copies. Raises `ExportError` at the first sign of randomness."""
    table = ExportTable(max_states)
    starts = _find_starts(sandbox, table)
    queue = deque(starts.items())
    queued = set(starts)
    n_drawing_steps = 0
    with tqdm(desc="searching", unit=" states", delay=2, disable=not progress or None, leave=False) as bar:
        while queue:
            key, snapshot = queue.popleft()
            for action in range(sandbox.n_actions):
                sandbox.restore(snapshot)
                before = sandbox.draws()
                next_key, reward, terminated, _ = sandbox.step(action)
                table.add(key, action, next_key, reward, terminated)
                if not terminated and next_key not in queued:
                    queued.add(next_key)
                    queue.append((next_key, sandbox.snapshot()))
                if sandbox.draws() != before:
                    n_drawing_steps += 1
                    times = _FIRST_RETRIES if n_drawing_steps <= sandbox.n_actions else _RETRIES
                    _check_deterministic(sandbox, table, snapshot, (key, action), (next_key, reward, terminated), times)
            bar.update()
    Verifier(sandbox, table).check_episodes(_REAL_STEPS)
    return table
