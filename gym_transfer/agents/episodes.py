"""What every tabular agent keeps of its episodes."""

from gym_transfer import _checks

FOREVER = 2**62


class EpisodeLog:
    """The steps taken, and each finished episode's return and length."""

    def __init__(self) -> None:
        self.steps = 0
        self.episode_returns: list[float] = []
        self.episode_lengths: list[int] = []
        self._length, self._return = 0, 0.0

    @property
    def episodes(self) -> int:
        """Episodes finished so far."""
        return len(self.episode_lengths)

    @property
    def total_reward(self) -> float:
        """All reward so far, the unfinished episode's included."""
        return sum(self.episode_returns) + self._return

    def _limits(self, steps: int | None, episodes: int | None) -> tuple[int, int]:
        """The step and the episode at which a call of ``learn`` ends."""
        if steps is None and episodes is None:
            raise ValueError("learn needs a limit: pass steps or episodes")
        return (
            self.steps + (FOREVER if steps is None else _checks.integer("steps", steps)),
            self.episodes + (FOREVER if episodes is None else _checks.integer("episodes", episodes, 1)),
        )

    def _note_step(self, reward: float, over: bool) -> None:
        self.steps, self._length, self._return = self.steps + 1, self._length + 1, self._return + reward
        if over:
            self.episode_lengths.append(self._length)
            self.episode_returns.append(self._return)
            self._length, self._return = 0, 0.0
