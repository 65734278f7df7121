"""How far a dynamics world can be trusted."""

import math
from typing import Any

import numpy as np

from gym_transfer.worlds.dynamics import errors
from gym_transfer.worlds.dynamics.model import Model
from gym_transfer.worlds.dynamics.planning.payoffs import Recorded
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import Controls, States
from gym_transfer.worlds.reports import Check, Evidence

_FEWEST_STEPS = 20
# Shares of what is missed by predicting no change, and by predicting the mean reward.
_WORST_ERROR = 0.7
_WORST_REWARD_ERROR = 0.5


class DynamicsCheck(Check):
    """What `DynamicsWorld.check` has found.

    Attributes:
        errors: The median error after 1, 2, ... predicted steps, as a share of the spread of the observations.
        changes: A sentence for each change of physics that the world has noticed and adapted to. They are no problems.
    """

    def __init__(self, problems: list[str], figures: dict[str, Any], by_depth: np.ndarray, changes: list[str]) -> None:
        super().__init__(problems, figures)
        self.errors = by_depth
        self.changes = changes

    def _measurements(self) -> list[str]:
        return super()._measurements() + self.changes


def check_model(model: Model, steps: Steps, is_own: bool, layout: States, controls: Controls) -> DynamicsCheck:
    """Judge a model on its own held-out steps, or on all of some others."""
    changes = [f"The physics changed at step {int(step):,}. {text}." for step, text in model.changes.items()]
    is_judged = steps.is_seen & (steps.is_held_out if is_own else True)
    if is_own and model.physics_era.has_changed:
        is_judged = steps.is_seen & steps.judges_an_adaptation
    figures: dict[str, Any] = {"steps judged": int(is_judged.sum()), "horizon": model.search.horizon}
    if is_judged.sum() < _FEWEST_STEPS:
        return DynamicsCheck(["There are too few held-out steps to judge by."], figures, np.zeros(0), changes)

    runs = errors.predicted_runs(model.physics, steps, is_judged)
    by_depth = errors.errors_by_depth(runs, steps)
    unchanged = errors.errors_by_depth(runs._replace(predicted=runs.real[:, :1]), steps)
    depth = min(model.search.horizon, len(by_depth))
    figures |= {"error after a step": float(by_depth[0]), f"error after {depth} steps": float(by_depth[depth - 1])}
    problems = []
    judged = steps.select(is_judged)
    if not is_own and errors.physics_differ(model.physics, judged):
        problems.append(
            f"These steps come from other physics. {errors.describe_change(model.physics, judged, layout, controls)}."
        )
    elif by_depth[depth - 1] > _WORST_ERROR * unchanged[depth - 1]:
        problems.append(
            f"After {depth} steps, the predictions are hardly better than predicting no change. There are too few "
            "steps, or the observations are noisy, or they hide part of the state, such as a velocity."
        )
    if model.outcomes is not None and not np.isnan(judged.rewards).any() and np.ptp(judged.rewards) > 0:
        rewards, _ = Recorded(layout, model.outcomes)(judged.states, judged.controls, judged.next_states)
        figures["error of the rewards"] = float(
            np.sqrt(np.square(rewards - judged.rewards).mean()) / judged.rewards.std()
        )
        if figures["error of the rewards"] > _WORST_REWARD_ERROR and is_own:
            problems.append(
                "The rewards are predicted poorly. They are rare, or depend on something that is not observed."
            )
    return DynamicsCheck(problems, figures, by_depth, changes)


def evidence_of(model: Model, steps: Steps) -> Evidence:
    """Return a Gaussian likelihood of the steps' changes, which is comparable between worlds."""
    steps = steps.select(steps.is_seen)
    changes = steps.next_states - steps.states
    is_changing = changes.std(axis=0) > 0
    if not is_changing.any():
        return Evidence(-math.inf, is_plausible=False)
    misses = (model.physics.misses(steps) * model.physics.scales)[:, is_changing] / changes.std(axis=0)[is_changing]
    shares = np.square(misses).mean(axis=0) + 1e-12
    is_plausible = not errors.physics_differ(model.physics, steps) and np.median(shares) < _WORST_ERROR**2
    return Evidence(float(-steps.n_steps * np.log(shares).sum() / 2), bool(is_plausible))
