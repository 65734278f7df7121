"""What every tabular agent keeps of its episodes."""

from typing import Any

import numpy as np

from gym_transfer import _checks, storage

FOREVER = 2**62


class EpisodeLog:
    """The steps taken, and each finished episode's return and length."""

    def __init__(self) -> None:
        self.steps = 0
        self.episode_returns: list[float] = []
        self.episode_lengths: list[int] = []
        self._length = 0
        self._return = 0.0

    @property
    def episodes(self) -> int:
        """Episodes finished so far."""
        return len(self.episode_lengths)

    @property
    def total_reward(self) -> float:
        """All reward so far, the unfinished episode's included."""
        return sum(self.episode_returns) + self._return

    def _limits(self, steps: int | None, episodes: int | None) -> tuple[int, int]:
        """Return the step and the episode at which a call of ``learn`` ends."""
        if steps is None and episodes is None:
            raise ValueError("learn needs a limit: pass steps or episodes")
        more_steps = FOREVER if steps is None else _checks.integer("steps", steps)
        more_episodes = FOREVER if episodes is None else _checks.integer("episodes", episodes, 1)
        return self.steps + more_steps, self.episodes + more_episodes

    def _note_step(self, reward: float, is_last: bool) -> None:
        self.steps += 1
        self._length += 1
        self._return += reward
        if is_last:
            self._end_episode()

    def _end_episode(self) -> None:
        self.episode_lengths.append(self._length)
        self.episode_returns.append(self._return)
        self._length = 0
        self._return = 0.0

    def _log_to_parts(self) -> storage.Parts:
        header = {"steps": self.steps, "length": self._length, "return": self._return}
        arrays = {
            "episode_returns": np.array(self.episode_returns, dtype=float),
            "episode_lengths": np.array(self.episode_lengths, dtype=np.int64),
        }
        return storage.Parts(header, arrays)

    def _restore_log(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        self.steps = header["steps"]
        self._length = header["length"]
        self._return = header["return"]
        self.episode_returns = arrays["episode_returns"].tolist()
        self.episode_lengths = arrays["episode_lengths"].tolist()
