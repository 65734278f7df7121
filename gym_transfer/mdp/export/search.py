"""Export by ``search``, which enumerates a deterministic environment."""

from collections import deque
from collections.abc import Hashable

from tqdm.auto import tqdm

from gym_transfer.mdp.export.sandbox import ExportError, Sandbox, Snapshot
from gym_transfer.mdp.export.tally import Tally
from gym_transfer.mdp.export.verify import Verifier

_FEW_RESETS, _MANY_RESETS = 50, 2_000
_RETRIES, _FIRST_RETRIES = 12, 100
_REAL_STEPS = 3_000


def _find_starts(box: Sandbox, tally: Tally) -> dict[Hashable, Snapshot]:
    starts: dict[Hashable, Snapshot] = {}
    for episode in range(1 if box.one_world else _MANY_RESETS):
        if episode == _FEW_RESETS and len(starts) == 1:
            break
        tally.start(key := box.reset(episode))
        if key not in starts:
            box.share_constants()
            starts[key] = box.snapshot()
            box.restore(starts[key])
    if len(starts) > 1:
        tally.notes.append(f"the initial distribution is estimated from {_MANY_RESETS} resets")
    return starts


def search(box: Sandbox, max_states: int, progress: bool) -> Tally:
    """Try every action in every reachable state, on copies. Raises `ExportError` at the first sign of randomness."""
    tally = Tally(max_states)
    queue = deque(_find_starts(box, tally).items())
    queued, drawing = {key for key, _ in queue}, 0
    with tqdm(desc="searching", unit=" states", delay=2, disable=not progress, leave=False) as bar:
        while queue:
            key, snapshot = queue.popleft()
            for action in range(box.n_actions):
                box.restore(snapshot)
                before = box.noise()
                next_key, reward, terminated, _ = box.step(action)
                tally.add(key, action, next_key, reward, terminated)
                if not terminated and next_key not in queued:
                    queued.add(next_key)
                    queue.append((next_key, box.snapshot()))
                if box.noise() != before:
                    drawing += 1
                    for noise in range(_FIRST_RETRIES if drawing <= box.n_actions else _RETRIES):
                        box.restore(snapshot, noise)
                        if box.step(action)[:3] != (next_key, reward, terminated):
                            raise ExportError(f"it is random: action {action} in state {key!r} has several outcomes")
            bar.update()
    if drawing:
        tally.notes.append(f"steps draw random numbers, but {_RETRIES} or more retries of each gave one outcome")
    Verifier(box, tally).roam(_REAL_STEPS, known_starts=False)
    return tally
