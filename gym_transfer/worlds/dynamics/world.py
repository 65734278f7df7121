"""The world that learns how a vector of numbers changes."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.states import batches
from gym_transfer.states.actions import checked_action
from gym_transfer.worlds.dynamics import changes
from gym_transfer.worlds.dynamics.check import DynamicsCheck, check_model, evidence_of
from gym_transfer.worlds.dynamics.env import DynamicsEnv
from gym_transfer.worlds.dynamics.frame import BodyFrame
from gym_transfer.worlds.dynamics.model import GAMMA, Model
from gym_transfer.worlds.dynamics.planning import payoffs
from gym_transfer.worlds.dynamics.planning.planner import Planner
from gym_transfer.worlds.dynamics.steps import Steps, steps_of
from gym_transfer.worlds.dynamics.strategy import NoisyPlanning
from gym_transfer.worlds.dynamics.vectors import Controls, States
from gym_transfer.worlds.experience import segments
from gym_transfer.worlds.fitted import FittedWorld
from gym_transfer.worlds.reports import Evidence
from gym_transfer.worlds.strategy import Setup, Strategy
from gym_transfer.worlds.tasks import MISSING_REWARDS, StepFunction, Task

_FEWEST_STEPS = 20


class DynamicsWorld(FittedWorld[Model]):
    """A network that predicts the next observation, and a planner that tries actions in it before each step.

    It suits vectors that show the whole state, such as a robot's joints and their speeds. It learns the rewards and the
    endings too, plans for any other reward, and adapts to other physics within a few hundred steps.

    Args:
        observation_space: A vector, or a ``Dict`` of vectors.
        action_space: A bounded ``Box``, ``Discrete`` or ``MultiDiscrete``.
        seed: Seed of all its randomness.
        frame: A `BodyFrame`, for a body that moves about. Its physics then hold in every place and direction.
        effort: Multiplies every number of gradient steps.
        memory: The most bytes of steps that are kept.
    """

    kind = "dynamics-world"
    usual_gamma = GAMMA

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        seed: int = 0,
        *,
        frame: BodyFrame | None = None,
        effort: float = 1.0,
        memory: int = 2**30,
    ) -> None:
        super().__init__(observation_space, action_space, seed, memory=memory)
        self.layout = States(observation_space)
        self.controls = Controls(action_space)
        self.effort = _checks.number("effort", effort, 0, 1000, "(]")
        if isinstance(frame, dict):  # as a file holds it
            frame = BodyFrame(**frame)
        if frame is not None and not isinstance(frame, BodyFrame):
            raise TypeError(f"frame must be a BodyFrame(position=...), got {frame!r:.200}")
        self.frame = frame
        self._frame = None if frame is None else frame.in_layout(self.layout)

    @property
    def steps_in_task(self) -> int:
        """The steps of the present task."""
        return self._experience.steps_in_task

    @property
    def n_fitted(self) -> int:
        """The steps that its networks have taken in. They take in the rest once those have grown by a third."""
        return self.model.n_fitted if self.n_steps >= _FEWEST_STEPS else 0

    # Learning

    def recorded(self, data: Trajectories | None = None) -> Steps:
        """Return some steps as matrices, or else its own that come from the present physics."""
        if data is None:
            return self._steps().since(self.model.physics_era.first_valid)
        return steps_of(list(segments.cut(self._checked(data), 0)), len(data), self.layout, self.controls)

    def _steps(self, first: int = 0) -> Steps:
        kept = self._experience.all()
        n_from_the_end = np.cumsum([segment.n_steps for segment in kept[::-1]])
        kept = kept[-1 - int(np.searchsorted(n_from_the_end, self.n_steps - first)) :]
        return steps_of(kept, self.n_steps, self.layout, self.controls).since(first)

    def _learner(self, purpose: int) -> Any:
        from gym_transfer.worlds.dynamics.learning.learner import Learner  # this loads PyTorch

        if self.n_steps < _FEWEST_STEPS:
            raise ValueError(f"a DynamicsWorld needs at least {_FEWEST_STEPS} steps, and has {self.n_steps}")
        steps = self._steps()
        if self._frame is not None:
            self._frame.check_states(steps.states)
        rng = np.random.default_rng([self.seed, self.n_steps, purpose])
        return Learner(self.codec, self._frame, steps, self.effort, rng)

    def _reviewed(self, model: Model) -> Model:
        """Return the model with a trial for a new task, or for latest steps that contradict it."""
        if model.task != self.task_number:
            model = changes.with_new_task(model, self.task_number, self.n_steps - self.steps_in_task)
        if self.n_steps > model.n_fitted:
            first = max(model.n_fitted, model.n_reviewed - changes.MOST_STEPS_BETWEEN_FITS)
            model = changes.with_alarms(model, self._steps(first), self.layout)
        return replace(model, n_reviewed=self.n_steps)

    def _next_model(self, old: Model | None, is_whole_fit: bool) -> Model:
        return self._learner(0).next_model(old, self.task_number, self.n_steps - self.steps_in_task, is_whole_fit)

    def learn(self) -> Model:
        """Return networks that go on from the present ones, and have taken in all steps."""
        return self._next_model(None if self._model is None else self._reviewed(self._model), is_whole_fit=True)

    def updated(self, model: Model) -> Model:
        """Hold each 50 new steps against the model, and learn on from them when that is due."""
        between = changes.STEPS_BETWEEN_REVIEWS
        has_new_steps = self.n_steps // between > model.n_reviewed // between
        if not has_new_steps and model.task == self.task_number:
            return model
        model = self._reviewed(model)
        if has_new_steps and self.steps_in_task and changes.is_due(model, self.n_steps):
            return self._next_model(model, is_whole_fit=False)
        return model

    def strategy(self, setup: Setup) -> Strategy:
        """Follow the plan with some noise. Until the task has paid, head for what the model is least sure of.

        With a frame and no graded reward, map the places that the body can reach.
        """
        return NoisyPlanning(self, setup)

    # Judging

    def check(self, data: Trajectories | None = None) -> DynamicsCheck:
        """Report the error over the horizon, on these steps or else on held-out ones, and any change of physics."""
        return check_model(self.model, self.recorded(data), data is None, self.layout, self.controls)

    def evidence(self, seen: Trajectories | list[Any]) -> Evidence:
        """Judge by how well it predicts the steps."""
        if not isinstance(seen, Trajectories):
            return super().evidence(seen)
        return evidence_of(self.model, self.recorded(seen))

    # Predicting

    def step(self, observations: Any, actions: Any) -> Any:
        """Return the predicted next observation, for one observation and its action or for a batch of each."""
        batch, is_single = batches.as_batch(observations, self.observation_space)
        each = [actions] if is_single or not np.iterable(actions) else list(actions)
        if len(each) != batches.length(batch):
            raise ValueError(f"{batches.length(batch):,} observations need as many actions, got {len(each):,}")
        controls = self.controls.encode(np.array([checked_action(action, self.action_space) for action in each]))
        predicted = self.layout.decode(self.model.physics.step(self.layout.encode(batch), controls))
        return batches.value_at(predicted, 0) if is_single else predicted

    def as_env(self, start: Any = None, max_steps: int | None = None) -> gym.Env:
        """Return a Gymnasium environment that steps by the present model, with the present task's rewards and endings.

        Args:
            start: One observation, or a batch from which each reset draws. The default is the recorded first ones.
            max_steps: Its time limit. The default is the length of the longest recorded episode.
        """
        payoff = self._recorded_payoff()
        if start is None:
            steps = self._steps()
            starts = steps.states[steps.is_first | ~steps.is_first.any()]
        else:
            starts = self.layout.encode(batches.as_batch(start, self.observation_space)[0])
        limit = int(self.experience.lengths.max()) if max_steps is None else max_steps
        return DynamicsEnv(self.layout, self.controls, self.model.physics, payoff, starts, limit)

    # Planning

    def _recorded_payoff(self) -> payoffs.Recorded:
        if not self.steps_in_task:
            raise ValueError("this task has no steps yet; let an agent run, or name a task with goal= or objective=")
        if self.model.outcomes is None:
            raise ValueError(MISSING_REWARDS)
        return payoffs.Recorded(self.layout, self.model.outcomes)

    def planner(self) -> Planner:
        """Return what makes the plans of the present model."""
        first_of_task = self.n_steps - self.steps_in_task
        return Planner(self.codec, self.model, self._steps(), first_of_task, lambda: self._learner(1))

    def plan(self, gamma: float | None = None, *, penalty: StepFunction | None = None, **task: Any) -> Any:  # type: ignore[override]
        """Return a policy for the present task, or for a named one. `World.plan` explains the other arguments.

        A named task takes some seconds, in which it gets a guide of its own. With a frame, a goal for the position
        takes none. If ``on=`` names up to three entries and the goal is far, the plan follows a route through their
        recorded values.

        Args:
            gamma: The discount. The default is 0.95.
            penalty: Beside a goal, what each step costs, in the units of the goal's entries. It is called like an
                `Objective`'s functions.
            **task: ``goal``, ``goals``, ``on``, ``reward``, ``terminal`` or ``objective``.
        """
        return self.plan_for(Task(self.observation_space, **task), self._checked_gamma(gamma), penalty)

    def plan_for(self, task: Task, gamma: float, penalty: StepFunction | None = None) -> Any:
        if task.goals is not None:
            return self.planner().for_goals(task, gamma, penalty)
        if penalty is not None:
            raise ValueError("penalty goes with goal or goals; in another task, put it into the objective's reward")
        if not task.is_recorded:
            return self.planner().for_functions(task, gamma)
        self._recorded_payoff()
        return self.planner().for_recorded_task(gamma)

    def best_effort(self, gamma: float) -> Any:
        """Return the plan for the present task or, until that has paid, one that seeks novelty."""
        return self.planner().best_effort(gamma)

    def goal_policy(self, gamma: float | None = None, *, penalty: StepFunction | None = None) -> Any:
        """Return a policy that brings each observation's ``achieved_goal`` to its ``desired_goal``, as `plan` would."""
        if not self.layout.has_goal:
            raise ValueError("these observations have no achieved_goal and desired_goal; use plan(goal=...)")
        return self.planner().for_goals(None, self._checked_gamma(gamma), penalty)

    # Storing

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"frame": None if self.frame is None else self.frame.to_json()}

    def to_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the stored steps and the networks."""
        header, arrays = super().to_parts()
        if self._model is None:
            return header, arrays
        model_header, model_arrays = self._model.to_parts()
        return header | {"model": model_header}, arrays | model_arrays

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        """Invert `to_parts`."""
        super().restore(header, arrays)
        if "model" in header:
            self._model = Model.from_parts(header["model"], arrays, self._frame)
