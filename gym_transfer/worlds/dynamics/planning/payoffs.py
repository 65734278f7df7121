"""What a step pays to a plan: by the learned outcomes, by a named task, or for being novel."""

from dataclasses import dataclass, replace

import numpy as np

from gym_transfer.worlds.dynamics.networks import Outcomes, Physics, outcome_inputs
from gym_transfer.worlds.dynamics.planning.plan import Payoff
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import Controls, States
from gym_transfer.worlds.task_steps import wins
from gym_transfer.worlds.tasks import Task

Rewards = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Recorded:
    """The present task."""

    layout: States
    outcomes: Outcomes

    def __call__(self, states: np.ndarray, controls: np.ndarray, next_states: np.ndarray) -> Rewards:
        return self.outcomes.of(outcome_inputs(self.layout, states, controls, next_states))


@dataclass(frozen=True)
class Novel:
    """What the model is least sure of."""

    physics: Physics

    def __call__(self, states: np.ndarray, controls: np.ndarray, next_states: np.ndarray) -> Rewards:
        return np.log1p(self.physics.novelty(states, controls)), np.zeros(len(states), np.float32)


def dangers(outcomes: Outcomes | None, steps: Steps, layout: States) -> Recorded | None:
    """Return what foretells the endings of the recorded task, unless it has none or they are its wins."""
    if outcomes is None or not steps.endings.any():
        return None
    usual_reward = float(np.median(steps.rewards))
    if wins(steps.endings, steps.rewards, usual_reward).sum() > steps.endings.sum() / 2:
        return None
    return Recorded(layout, outcomes)


def _chances(known: Recorded | None, *steps: np.ndarray) -> np.ndarray:
    return np.zeros(len(steps[0]), np.float32) if known is None else known(*steps)[1]


@dataclass(frozen=True)
class Functions:
    """A task that is named by ``reward=`` or ``objective=``."""

    task: Task
    layout: States
    controls: Controls
    dangers: Recorded | None

    def __call__(self, states: np.ndarray, controls: np.ndarray, next_states: np.ndarray) -> Rewards:
        decode = self.layout.decode
        rewards, endings = self.task.outcomes(decode(states), self.controls.decode(controls), decode(next_states))
        if endings is None:
            return rewards, _chances(self.dangers, states, controls, next_states)
        return rewards, endings.astype(np.float32)


@dataclass(frozen=True)
class Nearness:
    """Coming to a goal and staying there. A step pays more the nearer it ends, and never less than an ending does.

    Attributes:
        columns: The entries that the goals give, or None for the ``desired_goal`` of each state.
        goals: Their values, with a row for each goal.
        scales: What each of those entries is divided by.
        far: Where a step may end the episode, a distance beyond any that was recorded.
    """

    layout: States
    columns: np.ndarray | None
    goals: np.ndarray
    scales: np.ndarray
    far: float
    dangers: Recorded | None

    @classmethod
    def of(cls, task: Task | None, steps: Steps, layout: States, known: Recorded | None) -> "Nearness":
        """Entries that ``on=`` names keep their own units. Those of a whole observation count by their spread."""
        if task is None:
            nearness = cls(layout, None, np.zeros(0), np.ones(1), 0.0, known)
        else:
            columns = layout.columns_of(task.values)
            spreads = steps.states[:, columns].std(axis=0)
            scales = np.where(spreads > 0, spreads, np.inf) if task.on is None else np.ones(len(columns))
            nearness = cls(
                layout, columns, task.goal_values().astype(np.float32), scales.astype(np.float32), 0.0, known
            )
        if known is None:
            return nearness
        return replace(nearness, far=2 * float(nearness.distances(steps.states).max()))

    def distances(self, states: np.ndarray) -> np.ndarray:
        """Return how far each state is from the nearest goal."""
        if self.columns is None:
            return np.linalg.norm(self.layout.gaps(states), axis=1)
        return np.linalg.norm((states[:, None, self.columns] - self.goals) / self.scales, axis=2).min(axis=1)

    def __call__(self, states: np.ndarray, controls: np.ndarray, next_states: np.ndarray) -> Rewards:
        return self.far - self.distances(next_states), _chances(self.dangers, states, controls, next_states)


@dataclass(frozen=True)
class Dangers:
    """A step pays nothing, and may end the episode. A plan that steers earns its progress beside this."""

    known: Recorded | None

    @property
    def outcomes(self) -> Outcomes | None:
        """The same as a network, or None if no step ends an episode."""
        if self.known is None:
            return None
        return self.known.outcomes._replace(bounds=self.known.outcomes.bounds * np.array([0, 0, 1], np.float32))

    def __call__(self, states: np.ndarray, controls: np.ndarray, next_states: np.ndarray) -> Rewards:
        return np.zeros(len(states), np.float32), _chances(self.known, states, controls, next_states)


@dataclass(frozen=True)
class Penalised:
    """Another payoff, less a user's penalty. Each step also gets ``allowance``, so that no plan seeks an ending."""

    payoff: Payoff
    penalty: Functions
    allowance: float

    def __call__(self, states: np.ndarray, controls: np.ndarray, next_states: np.ndarray) -> Rewards:
        rewards, chances = self.payoff(states, controls, next_states)
        return rewards + self.allowance - self.penalty(states, controls, next_states)[0], chances


def aim_of(outcomes: Outcomes | None, steps: Steps, layout: States, has_frame: bool) -> str:
    """Return the `Model`'s ``aim``, from the steps of these outcomes."""
    n_rewards = 0 if outcomes is None else len(np.unique(steps.rewards))
    if has_frame and n_rewards <= 2:
        return "waypoints"
    if outcomes is None:
        return "novelty"
    if layout.has_goal and n_rewards <= 2:
        return "goal"
    return "rewards" if n_rewards > 1 or steps.endings.any() else "novelty"


def payoff_of(aim: str, physics: Physics, outcomes: Outcomes | None, steps: Steps, layout: States) -> Payoff:
    """Return what a step pays for an aim."""
    if aim == "waypoints":
        return Dangers(dangers(outcomes, steps, layout))
    if aim == "novelty" or outcomes is None:
        return Novel(physics)
    if aim == "goal":
        return Nearness.of(None, steps, layout, dangers(outcomes, steps, layout))
    return Recorded(layout, outcomes)
