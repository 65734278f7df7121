"""From a model and a task to a plan: which payoff, which guide, and whether it needs a route."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gym_transfer.control.routes import check_coverage
from gym_transfer.states import Codec
from gym_transfer.worlds.dynamics.model import GAMMA, Model
from gym_transfer.worlds.dynamics.planning import payoffs
from gym_transfer.worlds.dynamics.planning.outlook import Outlook, Steering
from gym_transfer.worlds.dynamics.planning.plan import DynamicsPlan, Payoff
from gym_transfer.worlds.dynamics.routes.atlas import LOOK_AHEAD, Atlas, in_present_layout
from gym_transfer.worlds.dynamics.routes.plan import RoutePlan
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import Controls, States
from gym_transfer.worlds.task_steps import wins
from gym_transfer.worlds.tasks import Objective, StepFunction, Task, short

_MOST_ENTRIES_OF_A_ROUTE = 3
# A goal is far if a route to it takes more brisk steps than this, which is twice as far as a guide's values reach.
_FAR = 2 / (1 - GAMMA)
# A goal is off the map if no place lies within so many look-aheads.
_OFF_THE_MAP = 2


class Planner:
    """Makes the plans of one model. ``learner`` returns a `Learner`, for those that need a guide of their own."""

    def __init__(
        self, codec: Codec, model: Model, steps: Steps, first_of_task: int, learner: Callable[[], Any]
    ) -> None:
        self.codec = codec
        self.model = model
        self.steps = steps
        self.layout = States(codec.observation_space)
        self.frame = model.physics.frame
        self._present = steps.since(first_of_task)
        self._learner = learner
        self._atlases: dict[tuple[int, ...], Atlas] = {}

    @cached_property
    def _dangers(self) -> payoffs.Recorded | None:
        return payoffs.dangers(self.model.outcomes, self.steps.since(self.model.outcomes_era.first_valid), self.layout)

    def _functions(self, task: Task) -> payoffs.Functions:
        return payoffs.Functions(task, self.layout, Controls(self.codec.action_space), self._dangers)

    def _anew(self, payoff: Payoff, gamma: float) -> DynamicsPlan:
        return self._learner().plan_anew(self.model, payoff, Outlook(self.layout, self.frame), gamma, None)

    def _penalised(self, payoff: Payoff, penalty: StepFunction | None) -> Payoff:
        if penalty is None:
            return payoff
        if not callable(penalty):
            raise TypeError(
                f"penalty must be a function of observations, actions and next_observations, got {penalty!r:.200}"
            )
        costs = self._functions(Task(self.layout.space, objective=Objective(penalty)))
        recorded, _ = costs(self.steps.states, self.steps.controls, self.steps.next_states)
        return payoffs.Penalised(payoff, costs, 0.0 if self._dangers is None else float(recorded.max()))

    # Named tasks

    def for_functions(self, task: Task, gamma: float) -> DynamicsPlan:
        """Return the plan for ``reward=`` or ``objective=``."""
        return self._anew(self._functions(task), gamma)

    def for_goals(self, task: Task | None, gamma: float, penalty: StepFunction | None) -> DynamicsPlan | RoutePlan:
        """Return the plan for a task's goals or, without one, for each observation's ``desired_goal``."""
        if task is not None and task.on is None and self.frame is not None:
            raise ValueError("with a frame, say which entries the goal gives, such as the position's with on=[0, 1]")
        goals = None if task is None else task.goal_values()
        columns = self._achieved if task is None else self.layout.columns_of(task.values).tolist()
        if self.frame is not None and goals is not None and sorted(columns) == sorted(self.frame.position):
            goals = goals[:, [columns.index(column) for column in self.frame.position]]
            columns = self.frame.position
        atlas = self._atlas_if_far(columns, goals) if task is None or task.on is not None else None
        if atlas is None:
            nearness = payoffs.Nearness.of(task, self.steps, self.layout, self._dangers)
            return self._anew(self._penalised(nearness, penalty), gamma)
        if goals is not None:
            self._check_goals(atlas, columns, goals)
        return RoutePlan(self.steerer(columns, atlas.speed, gamma, penalty), atlas, goals)

    @property
    def _achieved(self) -> list[int]:
        return list(range(self.layout.size)[self.layout.slices["achieved_goal"]])

    def atlas(self, columns: list[int]) -> Atlas:
        """Return the places of these entries. No edge leads into a danger."""
        if tuple(columns) not in self._atlases:
            steps = self.steps
            is_safe = steps.is_seen & ~(steps.endings & (self._dangers is not None))
            is_last = steps.is_last | ~np.append(is_safe[1:], True)
            steps = in_present_layout(steps._replace(is_last=is_last).select(is_safe), columns)
            self._atlases[tuple(columns)] = Atlas.of(steps, columns, self.model.physics)
        return self._atlases[tuple(columns)]

    def _atlas_if_far(self, columns: list[int], goals: np.ndarray | None) -> Atlas | None:
        if len(columns) > _MOST_ENTRIES_OF_A_ROUTE:
            return None
        atlas = self.atlas(columns)
        if self.frame is not None and columns == self.frame.position:
            return atlas
        steps = atlas.steps_from(int(atlas.visits.argmax() if goals is None else atlas.locate(goals)[0]))
        is_reached = np.isfinite(steps)
        is_far = atlas.visits[is_reached & (steps > _FAR)].sum() > 0.1 * atlas.visits[is_reached].sum()
        return atlas if is_far else None

    def _check_goals(self, atlas: Atlas, columns: list[int], goals: np.ndarray) -> None:
        gaps = np.linalg.norm(goals - atlas.centers[atlas.locate(goals)], axis=1)
        if gaps.max() > _OFF_THE_MAP * LOOK_AHEAD * atlas.speed:
            raise ValueError(
                f"no recorded step has come near the goal {short(goals[gaps.argmax()])}, so no route to it is known. "
                f"The nearest lies {gaps.max():.3g} away; record steps that reach it"
            )
        steps = self._present if self._present.is_first.any() else self.steps
        starts = atlas.locate(steps.states[steps.is_first][:, columns])
        check_coverage(atlas.course_to(goals).routes.covered[starts], stacklevel=6)

    def steerer(self, columns: list[int], speed: float, gamma: float, penalty: StepFunction | None) -> DynamicsPlan:
        """Return a plan that brings these entries to any waypoint. The model's own guide serves where it can."""
        model = self.model
        payoff = self._penalised(payoffs.Dangers(self._dangers), penalty)
        if model.aim != "waypoints" or self.frame is None or columns != self.frame.position:
            return self._learner().plan_anew(
                model, payoff, Steering(self.layout, self.frame, columns, speed), gamma, None
            )
        steering = Steering(self.layout, self.frame, columns, float(model.guide.speed))
        if gamma != GAMMA or penalty is not None:
            return self._learner().plan_anew(model, payoff, steering, gamma, model.guide)
        return DynamicsPlan(self.codec, model.physics, payoff, steering, model.guide, gamma, model.search)

    # The recorded task

    def _paying_positions(self) -> np.ndarray:
        assert self.frame is not None
        steps = self._present
        usual_reward = float(np.median(steps.rewards)) if steps.n_steps else 0.0
        has_paid = wins(steps.endings, steps.rewards, usual_reward) | (steps.rewards > usual_reward)
        return steps.next_states[has_paid][:, self.frame.position]

    @property
    def knows_where_to_go(self) -> bool:
        """With a frame, whether the observations name a goal, or the present task has paid somewhere."""
        return self.layout.has_goal or len(self._paying_positions()) > 0

    def for_recorded_task(self, gamma: float) -> DynamicsPlan | RoutePlan:
        """Return `best_effort`, or refuse a task whose steps do not say what to do."""
        aim = self.model.aim
        is_at_a_place = aim == "waypoints" and not self.layout.has_goal
        if aim == "novelty" or (is_at_a_place and not self.knows_where_to_go):
            raise ValueError(
                "no step of this task has paid more than the others, so there is nothing to plan for. Let an "
                "Explorer run, or name a task with goal= or objective="
            )
        if is_at_a_place and np.ptp(self._paying_positions(), axis=0).max() > 2 * LOOK_AHEAD * self.model.guide.speed:
            raise ValueError(
                "this task has paid in places that lie far apart, so its goal may differ between episodes; name one "
                "with goal= and on="
            )
        if aim == "rewards" and not self._present.endings.any() and np.ptp(self._present.rewards) == 0:
            warnings.warn(
                "this task's steps have all paid alike, so the plan is for the earlier task's rewards, which they do "
                "not contradict",
                stacklevel=4,
            )
        return self.best_effort(gamma)

    def best_effort(self, gamma: float) -> DynamicsPlan | RoutePlan:
        """Return the plan for the present task or, until that has paid, one that seeks what is least known."""
        if self.model.aim == "goal" and self._atlas_if_far(self._achieved, None) is not None:
            return self.for_goals(None, gamma, None)
        if self.model.aim != "waypoints":
            return self.own_plan(gamma)
        if self.layout.has_goal:
            return self.for_goals(None, gamma, None)
        assert self.frame is not None
        atlas = self.atlas(self.frame.position)
        goals = self._paying_positions()
        if len(goals):
            is_near_the_latest = np.linalg.norm(goals - goals[-1], axis=1) <= 2 * LOOK_AHEAD * atlas.speed
            goals = goals[is_near_the_latest].mean(axis=0, keepdims=True)
        else:
            goals = atlas.centers[[atlas.visits.argmin()]]
        return RoutePlan(self.steerer(self.frame.position, atlas.speed, gamma, None), atlas, goals)

    def own_plan(self, gamma: float) -> DynamicsPlan:
        """Return the plan for the model's aim, with no route."""
        model = self.model
        if self.frame is not None and model.aim == "waypoints":
            return self.steerer(self.frame.position, float(model.guide.speed), gamma, None)
        steps = self.steps.since(model.outcomes_era.first)
        fitted = steps.select(steps.numbers < model.n_fitted)
        payoff = payoffs.payoff_of(model.aim, model.physics, model.outcomes, fitted, self.layout)
        if gamma != GAMMA:
            return self._anew(payoff, gamma)
        outlook = Outlook(self.layout, self.frame)
        return DynamicsPlan(self.codec, model.physics, payoff, outlook, model.guide, gamma, model.search)
