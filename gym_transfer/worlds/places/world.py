"""A world that is learned from raw observations."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import gymnasium as gym

from gym_transfer import _checks, storage
from gym_transfer.control.routes import check_coverage
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.mdp import FiniteMDP
from gym_transfer.states.actions import check_action_space, check_countable
from gym_transfer.worlds.experience import segments
from gym_transfer.worlds.fitted import FittedWorld
from gym_transfer.worlds.places.changes import motors
from gym_transfer.worlds.places.check import WorldCheck
from gym_transfer.worlds.places.embedding import LearnedEmbedding
from gym_transfer.worlds.places.fit import fitting
from gym_transfer.worlds.places.fit.fit_state import FitState
from gym_transfer.worlds.places.objectives import objective_task
from gym_transfer.worlds.places.perception import inputs
from gym_transfer.worlds.places.place_map import Choices, PlaceFinder
from gym_transfer.worlds.places.planning import plan_warnings, tasks
from gym_transfer.worlds.places.planning.goal_policy import GoalPolicy
from gym_transfer.worlds.places.planning.plan import Plan
from gym_transfer.worlds.places.planning.planner import Planner
from gym_transfer.worlds.places.planning.tasks import PlaceTask
from gym_transfer.worlds.places.recognition import evidence_for
from gym_transfer.worlds.places.settings import Settings
from gym_transfer.worlds.places.strategy import Roaming
from gym_transfer.worlds.reports import Evidence
from gym_transfer.worlds.strategy import Setup
from gym_transfer.worlds.tasks import Objective, ObservationFunction, Task


class LearnedWorld(FittedWorld[FitState]):
    """A world for observations that never recur, such as pictures and noisy sensors, and for continuous actions.

    It learns an embedding in which neighbours in time lie near each other, cuts that into *places*, and learns a local
    policy that reaches a nearby place. Any goal then gives a policy, with no new step.

    It learns from recorded data through `fit`, inside an `Explorer`, or beside any agent through `RecordWorld`,
    `VectorRecordWorld` or `WorldModelCallback`. Live steps count at once, between the present places. When they have
    outgrown the last fit, the next use of the world fits it anew, which takes a while and changes the places. If they
    show other motors, a new wall or a new background, the world adapts and the places stay.

    In `plan`, a ``goal`` leads to its place, and there to the observation itself. A ``reward`` is averaged over 4 to 32
    recorded observations of each place. An ``objective`` is asked about the stored steps, and with continuous actions
    it is split into what the place that they enter pays and what force costs. `plan` refuses a task
    that has no rewards, no known route, or a goal far from all that was seen. It warns if the world has failed its
    `check`, if a goal lies just outside the data, and if the task is to hold a balance that the data has never held.
    Its default discount rises with the length of the routes, since a plan that is impatient takes risky shortcuts.

    Args:
        observation_space: Vectors, pictures, categories, or a ``Dict`` or ``Tuple`` of them. Text is left out, and so
            is the ``desired_goal`` of a goal-conditioned environment.
        action_space: A ``Discrete`` or ``MultiDiscrete`` space, or a ``Box`` of floats.
        seed: Seed of the fit. On one machine's CPU, equal seeds and data give equal worlds.
        history: A place also depends on so many earlier observations and actions, up to 32. Use it where a velocity is
            hidden, or rooms look alike. There is then no `place`, `embedding` or `to_mdp`.
        ignore_distractors: Leave out what moves by itself. `check` names what was left out.
        time_scale: Observations up to so many steps apart are drawn together. By default held-out steps decide this
            and the next two, and `choices` tells the result.
        look_ahead: The policy heads for places that the data has reached within so many steps.
        n_places: The number of places, up to 4,096. There are fewer if there are fewer distinct observations.
        updates: Gradient steps of a fit. The default is 3,000 for 30,000 to 100,000 steps, and follows the data.
        dim: The length of a point in the embedding.
        memory: The most bytes of experience that are kept for later fits. Beyond it, a random sample is kept.
        device: Where the networks are trained, or ``"auto"``. Plans always run on the CPU.
        progress: Show a progress bar on a terminal.

    Attributes:
        codec: The spaces.
        settings: The arguments from ``seed`` to ``memory``.
        known_goal: The present task's goal, if a recorder could tell it.
    """

    kind = "learned-world"
    version = 2

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        seed: int = 0,
        *,
        history: int = 0,
        ignore_distractors: bool = True,
        time_scale: int | None = None,
        look_ahead: int | None = None,
        n_places: int | None = None,
        updates: int | None = None,
        dim: int = 16,
        memory: int = 2**30,
        device: str = "cpu",
        progress: bool = True,
    ) -> None:
        inputs.parts_of(observation_space)
        check_action_space(action_space)
        super().__init__(observation_space, action_space, seed, memory=memory)
        self.settings = Settings.checked(
            seed=self.seed,
            history=history,
            ignore_distractors=ignore_distractors,
            time_scale=time_scale,
            look_ahead=look_ahead,
            n_places=n_places,
            updates=updates,
            dim=dim,
            memory=self.memory,
        )
        self.device = _checked_device(device)
        self.progress = progress
        self._can_refit = True

    # Learning

    def fit(self, data: Trajectories | None = None) -> "LearnedWorld":
        """Add recorded steps to the present task, learn anew from all experience, and return the world.

        It warns if its own `check` finds a problem. Data that is refused changes nothing, and nor does an interrupt.
        """
        super().fit(data)
        plan_warnings.warn_of_problems(self.check(), stacklevel=3)
        return self

    def learn(self) -> FitState:
        if not self._can_refit:
            raise ValueError("this world was saved without its experience, so a new fit would lose what it knows")
        experience = self._experience
        spaces = (self.observation_space, self.action_space)
        old = None if self._model is None else self._model.caught_up(experience).adapted(experience)
        steps = experience.all() if old is None else old.in_present_terms(experience)
        fit = fitting.fit(steps, *spaces, self.settings, self.device, self.progress)
        serial = experience.n_closed
        model = FitState(fit.place_map, fit.check, fit.steps, fit.steps.n_steps, serial, experience.task, serial)
        return model if old is None else replace(model, rewirings=old.rewirings, repaintings=old.repaintings)

    def updated(self, model: FitState) -> FitState | None:
        adapted = model.caught_up(self._experience).adapted(self._experience)
        if model.place_map.has_memory and len(adapted.rewirings) > len(model.rewirings):
            return None  # its places depend on the actions
        return None if self._can_refit and adapted.is_outgrown else adapted

    def planner(self) -> Planner:
        """Return the places with all steps so far, and fit the world first if that is due."""
        return self.model.planner

    def strategy(self, setup: Setup) -> Roaming:
        return Roaming(self, setup)

    # What it has learned

    @property
    def has_history(self) -> bool:
        return self.settings.history > 0

    @property
    def choices(self) -> Choices:
        """The time scale, the look-ahead, the number of places and the number of updates of the fit."""
        return self.planner().place_map.choices

    @property
    def n_places(self) -> int:
        """The number of places."""
        return self.choices.n_places

    @property
    def place(self) -> PlaceFinder:
        """A ``state_key`` from an observation to the number of its place. It stays as it is at a later fit."""
        return PlaceFinder(self.planner().place_map)

    @property
    def embedding(self) -> LearnedEmbedding:
        """The embedding, for use wherever a frozen `State2Emb` is. It stays as it is at a later fit."""
        return LearnedEmbedding.of(self.planner())

    def example(self, place: int) -> Any:
        """Return the recorded observation that lies nearest to the middle of a place."""
        return self.planner().place_map.example(_checks.integer("place", place, 0, self.n_places - 1))

    def check(self, held_out: Trajectories | None = None, *, data: Trajectories | None = None) -> WorldCheck:  # type: ignore[override]
        """Report whether the world can be trusted, on some steps or else on the tenth that its fit held back.

        Args:
            held_out: Steps that the fit has not seen.
            data: The same, under the name that every world takes.
        """
        if held_out is not None and data is not None:
            raise ValueError("held_out and data are two names for the same steps; pass one of them")
        data = data or held_out
        if data is None:
            return replace(self.model.check, changes=self.model.changes)
        planner = self.planner()
        parts = list(segments.cut(self._checked(data), 0))
        check = fitting.check_on(parts, planner.place_map, planner.steps)
        matrix = motors.matrix_for(planner.place_map, self.model.check.action_skill, parts)
        return check if matrix is None else replace(check, other_motors=motors.describe(matrix))

    def evidence(self, seen: Trajectories | list[Any]) -> Evidence:
        return evidence_for(self.planner(), self.model.check.action_skill, seen)

    # Planning

    def _place_task(self, task: Task) -> PlaceTask:
        planner = self.planner()
        if task.objective is not None:
            if not self._can_refit:
                raise ValueError("an objective needs the steps, and this world was saved without them; use reward=")
            return objective_task(planner, task, self.model.in_present_terms(self._experience))
        if task.on is not None:
            return tasks.partial_goal_task(planner.place_map, planner.hazards, task)
        if task.goals is not None:
            return tasks.goal_task(planner.place_map, planner.hazards, task, planner.is_within_reach)
        if not task.is_recorded:
            return tasks.function_task(planner.place_map, planner.hazards, task)
        if plan_warnings.has_several_goals(self._experience):
            raise ValueError(
                "this task's steps had different values of desired_goal, so no one plan serves them; use "
                "goal_policy(), or name a task with goal= or reward="
            )
        plan_warnings.refuse_missing_rewards(planner.present)
        plan_warnings.warn_of_unexplained_rewards(planner.present, planner.recorded_task, self.check())
        return planner.recorded_task

    def plan_for(self, task: Task, gamma: float) -> Plan:
        place_task = self._place_task(task)
        plan = self.planner().solve(place_task, gamma)
        plan_warnings.warn_of_problems(self.check(), stacklevel=4)
        check_coverage(plan.covered[self.planner().starts], stacklevel=4)
        plan_warnings.warn_of_untried_rest(self.planner(), place_task)
        return plan

    def best_effort(self, gamma: float) -> Plan | GoalPolicy:
        """Return the policy of an agent that is still learning the present task, and so may not know what pays."""
        planner = self.planner()
        if plan_warnings.has_several_goals(self._experience):
            return self.goal_policy(gamma)
        plan_warnings.warn_of_problems(self.check(), stacklevel=5)
        return planner.solve(planner.recorded_task, gamma)

    def coverage(self, plan: Plan) -> dict[str, int]:
        starts = sorted(set(self.planner().starts.tolist()))
        return {
            "n_places": self.n_places,
            "covered_places": int(plan.covered.sum()),
            "starts": len(starts),
            "covered_starts": int(plan.covered[starts].sum()),
        }

    def goal_policy(self, gamma: float | None = None) -> GoalPolicy:
        """Return a policy that plans for each observation's own ``desired_goal``. ``gamma`` is as in `plan`."""
        policy = GoalPolicy(self.planner(), self._checked_gamma(gamma))
        plan_warnings.warn_of_problems(self.check(), stacklevel=3)
        return policy

    def _default_gamma(self) -> float:
        return self.planner().patient_gamma

    def to_mdp(
        self,
        notes: Sequence[str] = (),
        seed: int | None = None,
        *,
        goal: Any = None,
        goals: Any = None,
        reward: ObservationFunction | None = None,
        terminal: ObservationFunction | None = None,
        on: Any = None,
        objective: Objective | None = None,
    ) -> FiniteMDP:
        """Return the MDP between the places, for SS2. It needs discrete actions, and its tables act on observations.

        The arguments are those of `WorldModel.to_mdp`.
        """
        check_countable(self.action_space)
        space = self.observation_space
        task = Task(space, goal=goal, goals=goals, on=on, reward=reward, terminal=terminal, objective=objective)
        planner = self.planner()
        origin = f"estimated from {planner.steps.n_steps:,} steps between {self.n_places:,} learned places"
        mdp = planner.to_mdp(self._place_task(task), [origin, *notes], seed)
        plan_warnings.warn_of_problems(self.check(), stacklevel=3)
        return mdp

    # Storing

    def arguments(self) -> dict[str, Any]:
        return asdict(self.settings)

    def to_parts(self, first_serial: int = 0) -> storage.Parts:
        """Return the fit, and the stored segments from this number on."""
        header, arrays = self._experience.to_parts(first_serial)
        if self._model is not None:
            more_header, more_arrays = self._model.to_parts()
            header |= more_header
            arrays |= more_arrays
        return storage.Parts(header, arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        super().restore(header, arrays)
        self._can_refit = header["can_refit"]
        if "place_map" in arrays:
            self._model = FitState.from_parts(header, arrays)

    def to_bytes(self, experience: bool = True) -> bytes:
        """Return the contents of the file that `save` writes."""
        first_serial = 0
        if not experience:
            self.catch_up()
            first_serial = self._experience.n_closed
        return self._packed(*self.to_parts(first_serial), can_refit=self._can_refit and bool(experience))

    def without_experience(self) -> "LearnedWorld":
        return self.load(self.to_bytes(experience=False))

    def save(self, path: storage.PathLike, experience: bool = True) -> None:
        """Write the world, with its present task.

        Args:
            path: The file.
            experience: Whether to write the recorded observations too. Without them the file is small, and the world
                plans and takes up new tasks as before, but it can never be fitted again.
        """
        storage.write_atomically(path, self.to_bytes(experience))

    @classmethod
    def load(cls, path: storage.PathLike | bytes, *, device: str = "cpu", progress: bool = True) -> "LearnedWorld":  # type: ignore[override]
        """Read what `save` wrote. ``device`` and ``progress`` are for later fits."""
        return super().load(path, device=_checked_device(device), progress=progress)

    def __getstate__(self) -> dict[str, Any]:
        # Only a fit needs the device, so a world from a GPU opens anywhere.
        return super().__getstate__() | {"device": self.device, "progress": self.progress}

    def __repr__(self) -> str:
        if self._model is None:
            return f"LearnedWorld({self.n_steps:,} steps, not yet fitted)"
        choices = self._model.place_map.choices
        return (
            f"LearnedWorld({self.n_steps:,} steps, n_places={choices.n_places}, time_scale={choices.time_scale}, "
            f"look_ahead={choices.look_ahead})"
        )


def _checked_device(device: Any) -> str:
    if device == "cpu":
        return "cpu"
    from gym_transfer.embedding.devices import usable_device  # this loads PyTorch

    return str(usable_device(device))
