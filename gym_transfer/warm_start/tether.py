"""Keeping an actor near its start, for as long as straying from it makes the episodes worse."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from gym_transfer import _checks, storage

_SHORTEST = 0.05
_LONGEST = 1.0
_FIRST_SLACK = 0.1
_FIRST_EPISODES = 20
# Later episodes count as the start's too, up to this many in all, while the length is below this.
_MOST_FIRST_EPISODES = 100
_NEAR_THE_START = 0.15
_RECENT_EPISODES = 20
# The slack grows as long as the returns are, on average, less than so many deviations below the start's.
_TOLERANCE = 0.1
# At a faster pace, the noise of the returns alone would carry the slack to lengths at which a young critic does harm.
_PACE = 0.005
# Where the returns have no noise, any harm shows at once. The slack then doubles in every ten harmless episodes.
_GROWTH_WITHOUT_NOISE = 2 ** (1 / 10)
_MOST_DEVIATIONS = 4
_MOST_PULLS = 4


class Tether:
    """Ties an actor to the weights that it has now.

    A critic that is still learning sends its actor astray, most of all from pictures, and a good start is soon lost.
    The tether lets the actor's behaviour differ from its start's by at most `length`. It is short for the first 20
    episodes, which show what the start earns. From then on it is longer the better the recent episodes are than those,
    and shorter the worse. Over thousands of episodes it also gives way to an actor that merely does as well. It lets go
    for good once the actor has earned a length of 1.

    Args:
        weights: The actor's parameters.

    Attributes:
        length: The most that the behaviour may differ, as a root mean square.
        reason: Why it has let go, or None while it lasts.
    """

    def __init__(self, weights: Iterable[torch.Tensor]) -> None:
        self._tie(weights)
        self.length = _SHORTEST
        self.reason: str | None = None
        self._first_returns: list[float] = []
        self._slack = _FIRST_SLACK
        self._recent_lead = 0.0
        self._has_done_worse = False
        self._distance = 0.0

    def _tie(self, weights: Iterable[torch.Tensor]) -> None:
        self._start = [weight.detach().cpu().numpy().copy() for weight in weights]
        if not self._start:
            raise ValueError("weights holds no parameter")

    @property
    def share(self) -> float:
        """How firmly it holds, from 1 at its shortest to 0 when it lets go."""
        if self.reason is not None:
            return 0.0
        return max(math.log(_LONGEST / self.length) / math.log(_LONGEST / _SHORTEST), 0.0)

    def hear(self, episode_return: float) -> None:
        """Adjust the length to a training episode. Discount its return, or a slower win will seem as good."""
        episode_return = _checks.finite_reward(episode_return)
        if self.reason is not None:
            return
        if len(self._first_returns) < _FIRST_EPISODES:
            self._first_returns.append(episode_return)
            return
        lead = (episode_return - np.mean(self._first_returns)) / self._usual_gap()
        lead = float(np.clip(lead, -_MOST_DEVIATIONS, _MOST_DEVIATIONS))
        self._recent_lead += (lead - self._recent_lead) / _RECENT_EPISODES
        if episode_return < min(self._first_returns):
            self._has_done_worse = True
        self._adjust_slack(lead)
        if self._is_like_the_start(lead):
            self._first_returns.append(episode_return)
        self.length = max(self._slack * math.exp(self._recent_lead), _SHORTEST)
        if self.length >= _LONGEST:
            self.reason = "the agent has left its start far behind, and does no worse"

    def _is_like_the_start(self, lead: float) -> bool:
        """Whether an episode may correct the estimate of what the start earns.

        The slack adds up the error of that estimate over all episodes, so the first 20 are too few.
        """
        if self.length == _SHORTEST:
            return True
        if abs(lead) == _MOST_DEVIATIONS:
            return False
        return self.length < _NEAR_THE_START and len(self._first_returns) < _MOST_FIRST_EPISODES

    def _adjust_slack(self, lead: float) -> None:
        """Move the length that the actor gets when its recent episodes are just as good as the start's."""
        growth = math.exp(_PACE * (lead + _TOLERANCE))
        if np.ptp(self._first_returns) == 0 and not self._has_done_worse:
            growth = _GROWTH_WITHOUT_NOISE
        if growth > 1 and self._distance < self.length / 2:
            return  # an actor that has not used its room has shown nothing about more of it
        self._slack = max(self._slack * growth, _SHORTEST)

    def _usual_gap(self) -> float:
        return max(float(np.std(self._first_returns)), 0.01 * abs(float(np.mean(self._first_returns))), 1e-9)

    def _starts_of(self, weights: list[torch.Tensor]) -> list[torch.Tensor]:
        if [weight.shape for weight in weights] != [start.shape for start in self._start]:
            raise ValueError("these are not the weights that the tether was made for")
        return [torch.as_tensor(start).to(weight) for start, weight in zip(self._start, weights, strict=True)]

    @torch.no_grad()
    def pull(self, weights: Iterable[torch.Tensor], behavior: Callable[[], torch.Tensor]) -> None:
        """Move the weights straight back towards their start, until the behaviour lies within the length.

        Args:
            weights: The same parameters as at the start.
            behavior: Runs the actor on some recent observations. It returns the probabilities of Discrete actions, or
                continuous actions scaled to [-1, 1].
        """
        if self.reason is not None:
            return
        weights = list(weights)
        starts = self._starts_of(weights)
        wanted = _behavior_at(starts, weights, behavior)
        self._distance = 0.0
        for _ in range(_MOST_PULLS):
            distance = (behavior() - wanted).square().mean().sqrt().item()
            self._distance = max(self._distance, min(distance, self.length))
            # The margin saves a pull that would hardly move anything.
            if distance <= 1.1 * self.length:
                return
            for weight, start in zip(weights, starts, strict=True):
                weight.lerp_(start, 1 - self.length / distance)

    def __getstate__(self) -> dict[str, Any]:
        # Model files hold the versioned format rather than our attributes.
        arrays = {f"start.{number}": start for number, start in enumerate(self._start)}
        arrays["first_returns"] = np.array(self._first_returns)
        header = {
            "length": self.length,
            "reason": self.reason,
            "slack": self._slack,
            "recent_lead": self._recent_lead,
            "has_done_worse": self._has_done_worse,
            "distance": self._distance,
            "n_weights": len(self._start),
        }
        return {"data": storage.pack("tether", header, arrays)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        def restore(header: dict[str, Any], arrays: storage.Arrays) -> None:
            self._start = [np.array(arrays[f"start.{number}"]) for number in range(header["n_weights"])]
            self._first_returns = arrays["first_returns"].tolist()
            self.length = header["length"]
            self.reason = header["reason"]
            self._slack = header["slack"]
            self._recent_lead = header["recent_lead"]
            self._has_done_worse = header["has_done_worse"]
            self._distance = header["distance"]

        storage.load(state["data"], "tether", restore)

    def __repr__(self) -> str:
        if self.reason is not None:
            return f"Tether(let go, because {self.reason})"
        return f"Tether(length {self.length:.2f})"


def _behavior_at(
    values: list[torch.Tensor], weights: list[torch.Tensor], behavior: Callable[[], torch.Tensor]
) -> torch.Tensor:
    """Return the behaviour with other values in the weights."""
    present = [weight.data for weight in weights]
    try:
        for weight, value in zip(weights, values, strict=True):
            weight.data = value
        return behavior()
    finally:
        for weight, value in zip(weights, present, strict=True):
            weight.data = value
