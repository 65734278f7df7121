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


def summary(scores: list[Scores]) -> dict[str, bool]:
    """Return what all evaluations of one run say about the way in which its tasks pay."""
    return {
        "pays_for_lasting": all(each.pays_for_lasting for each in scores),
        "has_costs": any(each.has_costs for each in scores),
    }


def completed(run: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a run's results, with blanks where it comes from 0.2.0, which recorded nothing but the success."""
    blanks = {
        "returns": np.full(run["success"].shape, np.nan),
        "final_returns": np.full(run["final"].shape, np.nan),
        "random_return": np.full(run["final"].shape, np.nan),
        "pays_for_lasting": np.array(False),
        "has_costs": np.array(False),
    }
    return {**blanks, **run, "is_old": np.array("returns" not in run)}


def is_scored_by_return(score: str, runs: Runs) -> bool:
    """Decide it for a whole study, and say so if ``"auto"`` comes to the return or cannot tell."""
    if score != "auto":
        return score == "return"

    def anywhere(name: str) -> bool:
        return any(each[name].any() for each in runs.values())

    reason = success.why_no_win(anywhere("success"), anywhere("pays_for_lasting"), anywhere("has_costs"))
    if anywhere("is_old"):
        if reason or not anywhere("success"):
            warnings.warn(
                "these tasks may have no win, so their success may mean nothing. Some runs were stored by an earlier "
                "release, which recorded no returns; pass redo=True, or score='success' to keep them",
                stacklevel=3,
            )
        return False
    if reason:
        warnings.warn(
            f"in these tasks {reason}, so a win cannot be told, and the study is scored by return. Pass "
            "score='return' or score='success' to choose yourself",
            stacklevel=3,
        )
    return reason is not None


def return_scale(runs: Runs, return_range: tuple[float, float] | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the returns that count as 0 and as 1, each of shape (seeds, tasks)."""
    best = np.max([each["returns"].max(axis=2) for each in runs.values()], axis=0)
    if return_range is not None:
        return np.full_like(best, return_range[0]), np.full_like(best, return_range[1])
    random = np.fmin.reduce([each["random_return"] for each in runs.values()])
    # A seed in which every method could tell its wins has run no random actions.
    worst = np.min([each["returns"].min(axis=2) for each in runs.values()], axis=0)
    return np.where(np.isnan(random), worst, random), best


def scaled(returns: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the returns on that scale, clipped to [0, 1]. They are all 0 where nothing has beaten the low end."""
    shape = low.shape + (1,) * (returns.ndim - low.ndim)
    spans = np.where(high > low, high - low, np.inf)
    return np.nan_to_num((returns - low.reshape(shape)) / spans.reshape(shape)).clip(0, 1)
