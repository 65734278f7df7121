"""Choosing between success and return as a study's score, and scaling returns to [0, 1]."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer.experiments import success
from gym_transfer.experiments.success import Scores

SCORES = ("auto", "success", "return")
Runs = Mapping[str, Mapping[str, np.ndarray]]


class Evaluation(NamedTuple):
    """How a policy is evaluated: in so many episodes from this seed on, and by return even on a bare grid of ours."""

    episodes: int = success.EPISODES
    seed: int = success.FIRST_SEED
    needs_return: bool = False

    def __call__(self, env: gym.Env, policy: Any) -> Scores:
        return success.score(env, policy, *self)

    def random_return(self, env: gym.Env) -> float:
        """Return the mean return of uniformly random actions, which is the 0 of the scale."""
        space = deepcopy(env.action_space)
        space.seed(self.seed)
        return success.mean_return(env, lambda _: space.sample(), self.episodes, self.seed)


def may_lack_wins(scores: list[Scores]) -> bool:
    """Whether these evaluations leave open that the task's wins cannot be told."""
    if any(each.is_flagged for each in scores):
        return False
    return any(each.has_costs or each.pays_for_lasting for each in scores)


def is_scored_by_return(score: str, runs: Runs) -> bool:
    """Decide it for a whole study, and say so if ``"auto"`` comes to the return."""
    if score != "auto":
        return score == "return"
    # The runs of an earlier release have recorded nothing but their success.
    if not all("may_lack_wins" in each for each in runs.values()):
        return False
    if not any(each["may_lack_wins"].any() for each in runs.values()):
        return False
    has_won = any(each["success"].any() for each in runs.values())
    pays_for_lasting = any(each["pays_for_lasting"].any() for each in runs.values())
    if has_won and not pays_for_lasting:
        return False
    reason = "pay for lasting" if pays_for_lasting else "have costs, and no episode ended with a positive reward"
    warnings.warn(
        f"these tasks {reason}, so a win cannot be told, and the study is scored by return. Pass score='return' or "
        "score='success' to choose yourself",
        stacklevel=3,
    )
    return True


def return_scale(runs: Runs, return_range: tuple[float, float] | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the returns that count as 0 and as 1, each of shape (seeds, tasks)."""
    best = np.max([each["returns"].max(axis=2) for each in runs.values()], axis=0)
    if return_range is not None:
        return np.full_like(best, return_range[0]), np.full_like(best, return_range[1])
    return np.fmin.reduce([each["random_return"] for each in runs.values()]), best


def scaled(returns: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the returns on that scale, clipped to [0, 1]. They are all 0 where nothing has beaten the low end."""
    shape = low.shape + (1,) * (returns.ndim - low.ndim)
    spans = np.where(high > low, high - low, np.inf)
    return np.nan_to_num((returns - low.reshape(shape)) / spans.reshape(shape)).clip(0, 1)
