"""A sampling optimiser of action sequences. It knows nothing of the model that scores them."""

from collections.abc import Callable

import numpy as np

Score = Callable[[np.ndarray], np.ndarray]
"""From sequences of shape (horizon, problems, samples, width) to their returns, shape (problems, samples)."""

_SEQUENCES_IN_THE_BANK = 2048
_SMALLEST_SCALE = 0.05
_SHARE_OF_ELITES = 1 / 8
_SHRINKING = 0.5


def smooth_noise(shape: tuple[int, ...], smoothness: float, rng: np.random.Generator) -> np.ndarray:
    """Return standard normal noise in which neighbours along the first axis have this correlation."""
    noise = rng.standard_normal(shape, dtype=np.float32)
    for step in range(1, len(noise)):
        noise[step] = smoothness * noise[step - 1] + np.sqrt(1 - smoothness**2) * noise[step]
    return noise


class Optimiser:
    """The cross-entropy method with smooth noise and kept elites, after iCEM (Pinneri et al., 2020).

    Each round mixes large and small noise, so that few rounds give both bold and precise sequences. All noise is drawn
    once, and each problem picks its own part of that. So equal problems get equal answers.

    Args:
        horizon: The steps of a sequence.
        width: The numbers of an action, whose usual size is 1.
        n_samples: The sequences that are scored in each round.
        n_rounds: The rounds.
        smoothness: The correlation of the noise from one step to the next.
        seed: Seed of the noise.

    >>> optimiser = Optimiser(horizon=1, width=1, n_rounds=4)
    >>> best, _ = optimiser.best(lambda sequences: -abs(sequences[0, :, :, 0] - 0.5), np.array([0]))
    >>> round(float(best[0, 0, 0]), 1)
    0.5
    """

    def __init__(
        self, horizon: int, width: int, n_samples: int = 64, n_rounds: int = 2, smoothness: float = 0.7, seed: int = 0
    ) -> None:
        self.horizon = horizon
        self.width = width
        self.n_samples = n_samples
        self.n_rounds = n_rounds
        self._bank = smooth_noise((horizon, _SEQUENCES_IN_THE_BANK, width), smoothness, np.random.default_rng(seed))
        self._scales = np.geomspace(_SMALLEST_SCALE, 1.5, n_samples, dtype=np.float32)[:, None]
        ranks = np.arange(1, max(2, round(_SHARE_OF_ELITES * n_samples)) + 1)
        weights = np.log(len(ranks) + 1) - np.log(ranks)
        self._elite_weights = (weights / weights.sum()).astype(np.float32)

    def best(self, score: Score, draws: np.ndarray, start: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return each problem's best sequence, shape (horizon, problems, width), and its return.

        Args:
            score: Gives the returns. It is shown unbounded sequences, and clips them itself.
            draws: A whole number for each problem, which picks its noise.
            start: The sequences around which the first round samples. The default is zeros.
        """
        problems = np.arange(len(draws))
        centre = np.zeros((self.horizon, len(draws), self.width), np.float32) if start is None else start
        best = centre
        for number in range(self.n_rounds):
            picked = (draws[:, None] + number * self.n_samples + np.arange(self.n_samples)) % _SEQUENCES_IN_THE_BANK
            sequences = centre[:, :, None] + self._bank[:, picked] * (self._scales * _SHRINKING**number)
            sequences[:, :, 0] = best
            sequences[:, :, 1] = centre
            returns = score(sequences)
            order = np.argsort(-returns, axis=1, kind="stable")[:, : len(self._elite_weights)]
            elites = sequences[:, problems[:, None], order]
            best = elites[:, :, 0]
            centre = self._elite_weights @ elites
        return best, returns.max(axis=1)
