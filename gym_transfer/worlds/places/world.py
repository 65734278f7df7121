"""A world that is learned from raw observations."""

import os
from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.data.tasks import GoalWatch
from gym_transfer.data.trajectories import Trajectories, check_trajectories
from gym_transfer.data.transition import Transition
from gym_transfer.mdp import FiniteMDP
from gym_transfer.states import Codec, batches, describe
from gym_transfer.states.actions import check_action_space, checked_action
from gym_transfer.worlds.experience import segments
from gym_transfer.worlds.experience.store import Experience
from gym_transfer.worlds.places.check import WorldCheck
from gym_transfer.worlds.places.embedding import LearnedEmbedding
from gym_transfer.worlds.places.fit import fitting
from gym_transfer.worlds.places.fit.fit_state import FitState
from gym_transfer.worlds.places.perception import inputs
from gym_transfer.worlds.places.place_map import Choices, PlaceFinder
from gym_transfer.worlds.places.planning import plan_warnings, tasks
from gym_transfer.worlds.places.planning.goal_policy import GoalPolicy
from gym_transfer.worlds.places.planning.plan import Plan
from gym_transfer.worlds.places.planning.planner import Planner
from gym_transfer.worlds.places.planning.tasks import PlaceTask
from gym_transfer.worlds.places.settings import Settings
from gym_transfer.worlds.tasks import ObservationFunction, TaskArguments


class LearnedWorld:
    """A world for observations that never recur, such as pictures and noisy sensors, and for continuous actions.

    It learns an embedding in which neighbours in time lie near each other, cuts that into *places*, and learns a local
    policy that reaches a nearby place. Any goal then gives a policy, with no new step.

    It learns from recorded data through `fit`, inside an `Explorer`, or beside any agent through `RecordWorld`,
    `VectorRecordWorld` or `WorldModelCallback`. Live steps count at once, between the present places. When they have
    outgrown the last fit, the next use of the world fits it anew, which takes a while and changes the places.

    Args:
        observation_space: Vectors, pictures, categories, or a ``Dict`` or ``Tuple`` of them. Text is left out, and so
            is the ``desired_goal`` of a goal-conditioned environment.
        action_space: A ``Discrete`` space, or a ``Box`` of floats.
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
        self.codec = Codec(observation_space, action_space)
        self.settings = Settings.checked(
            seed=seed,
            history=history,
            ignore_distractors=ignore_distractors,
            time_scale=time_scale,
            look_ahead=look_ahead,
            n_places=n_places,
            updates=updates,
            dim=dim,
            memory=memory,
        )
        self.device = _checked_device(device)
        self.progress = progress
        self.known_goal: Hashable = None
        self.process = os.getpid()  # tells a worker's copy from the original
        self._experience = Experience(observation_space, action_space, self.settings.memory, self.settings.seed)
        self._can_refit = True
        self._knowledge: FitState | None = None
        self._planner: Planner | None = None

    @property
    def observation_space(self) -> Any:
        """The space of the observations."""
        return self.codec.observation_space

    @property
    def action_space(self) -> Any:
        """The space of the actions."""
        return self.codec.action_space

    @property
    def n_steps(self) -> int:
        """The number of steps that it was given, in all tasks."""
        return self._experience.n_steps

    @property
    def task_number(self) -> int:
        """How often a new task has begun."""
        return self._experience.task

    @property
    def is_fitted(self) -> bool:
        """Whether it has been fitted at all."""
        return self._knowledge is not None

    def check_fits(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Refuse spaces that are not this world's."""
        self.codec.check_fits(observation_space, action_space, "learned world")

    # Learning

    def fit(self, data: Trajectories | None = None) -> "LearnedWorld":
        """Add recorded steps to the present task, learn anew from all experience, and return the world.

        It warns if its own `check` finds a problem. Data that is refused changes nothing, and nor does an interrupt.
        """
        if not self._can_refit:
            raise ValueError("this world was saved without its experience, so a new fit would lose what it knows")
        draft = deepcopy(self)  # this world changes only once the fit has succeeded
        experience = draft._experience
        experience.close_all()
        first_serial = experience.n_closed
        if data is not None:
            for part in self._checked(data).split_by_goal():
                GoalWatch(draft, part.goals[:1]).tell()
                for segment in segments.cut(part, experience.task):
                    experience.add(segment)
        knowledge = self._fitted(experience)
        experience.settle(first_serial)
        self._experience = experience
        self._knowledge = knowledge
        self._planner = None
        self.known_goal = draft.known_goal
        plan_warnings.warn_of_problems(knowledge.check, stacklevel=3)
        return self

    def _checked(self, data: Trajectories) -> Trajectories:
        data = check_trajectories(data).in_spaces(self.observation_space, self.action_space)
        # The readers refuse these too, but the arrays may have been written to since.
        for name, array in batches.named_arrays(
            {"observations": data.observations, "actions": data.actions}, "data"
        ).items():
            if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
                raise ValueError(f"{name} holds NaN or infinity")
        return data

    def _fitted(self, experience: Experience) -> FitState:
        spaces = (self.observation_space, self.action_space)
        fit = fitting.fit(experience.closed(), *spaces, self.settings, self.device, self.progress)
        return FitState(fit.place_map, fit.check, fit.steps, fit.steps.n_steps, experience.n_closed)

    def begin(self, env: Hashable, state: Any) -> None:
        """Record an episode's first observation, for a recorder. The world keeps it, so pass a copy."""
        inputs.check_observation(state, self.observation_space)
        self._experience.begin(env, state)

    def listen(self, transition: Transition) -> None:
        """Record a step, for a recorder. The world keeps its observations, so pass copies."""
        action = checked_action(transition.action, self.action_space)
        reward = _checks.finite_reward(transition.reward)
        inputs.check_observation(transition.next_state, self.observation_space)
        if not self._experience.continues(transition.env, transition.state):
            inputs.check_observation(transition.state, self.observation_space)
        self._experience.step(transition.env, transition.state, action, reward, transition.next_state)
        if transition.terminated or transition.truncated:
            self._experience.end(transition.env, bool(transition.terminated))
        self._planner = None

    def new_task(self) -> None:
        """Forget the rewards, the endings and the starts. The embedding, the places and their edges stay."""
        self._experience.new_task()
        self.known_goal = None
        self._planner = None

    def goal_moved(self) -> None:
        """`new_task`, for a recorder that has noticed another goal. It does nothing if the task is still empty."""
        if self._experience.steps_in_task:
            self.new_task()

    def planner(self) -> Planner:
        """Return the places with all steps so far, and fit the world first if that is due. `Explorer` plans with it."""
        if self._planner is not None:
            return self._planner
        experience = self._experience
        if self._knowledge is not None:
            self._knowledge = self._knowledge.caught_up(experience)
            steps = self._knowledge.with_running(experience)
        if self._knowledge is None or (self._can_refit and self._knowledge.is_outgrown_by(steps, experience.task)):
            experience.close_all()
            self._knowledge = self._fitted(experience)
            steps = self._knowledge.steps
        self._planner = Planner(self._knowledge.place_map, steps, self._knowledge.n_fitted, experience.task)
        return self._planner

    # What it has learned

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

    def check(self, held_out: Trajectories | None = None) -> WorldCheck:
        """Report whether the world can be trusted, on these steps or else on the tenth that its fit held back."""
        planner = self.planner()
        if held_out is None:
            assert self._knowledge is not None
            return self._knowledge.check
        return fitting.check_on(list(segments.cut(self._checked(held_out), 0)), planner.place_map, planner.steps)

    # Planning

    def _task(self, arguments: TaskArguments) -> PlaceTask:
        planner = self.planner()
        if arguments.reward is not None:
            return tasks.function_task(planner.place_map, planner.hazards, arguments.reward, arguments.terminal)
        if not arguments.is_recorded:
            return tasks.goal_task(
                planner.place_map, planner.hazards, arguments.listed_goals(), planner.is_within_reach
            )
        if inputs.is_goal_conditioned(self.observation_space):
            plan_warnings.warn_of_several_goals(self._experience)
        plan_warnings.warn_of_missing_rewards(planner.present)
        plan_warnings.warn_of_unexplained_rewards(planner.present, planner.recorded_task, self.check())
        return planner.recorded_task

    def plan(
        self,
        gamma: float | None = None,
        *,
        goal: Any = None,
        goals: Any = None,
        reward: ObservationFunction | None = None,
        terminal: ObservationFunction | None = None,
    ) -> Plan:
        """Return a policy for the present task, or for a named one. It takes no step.

        In a named task, the recorded one's wins neither pay nor end the episode. Its other endings, such as holes,
        stay, unless ``terminal`` is given. It warns if the world has failed its `check`, if a goal is like nothing
        that was seen, if no route is known, and if the task is to hold a balance that the data has never held.

        Args:
            gamma: The discount. The default is 0.99, or more in a world whose routes are long: a plan that is impatient
                takes risky shortcuts.
            goal: An observation. The policy goes to its place, and there heads for the observation itself.
            goals: Several of them, any of which will do.
            reward: Gives what a step pays, from the observation that it enters. It is averaged over 4 to 32 recorded
                observations of each place.
            terminal: Tells whether entering an observation ends the episode.
        """
        arguments = TaskArguments(goal, goals, reward, terminal, reversible=False)
        arguments.check()
        gamma = self._checked_gamma(gamma)
        task = self._task(arguments)
        plan = self.planner().solve(task, gamma)
        plan_warnings.warn_of_problems(self.check(), stacklevel=3)
        plan_warnings.warn_of_missing_routes(plan, self.planner())
        plan_warnings.warn_of_untried_rest(self.planner(), task)
        return plan

    def goal_policy(self, gamma: float | None = None) -> GoalPolicy:
        """Return a policy that plans for each observation's own ``desired_goal``. ``gamma`` is as in `plan`."""
        policy = GoalPolicy(self.planner(), self._checked_gamma(gamma))
        plan_warnings.warn_of_problems(self.check(), stacklevel=3)
        return policy

    def _checked_gamma(self, gamma: float | None) -> float:
        if gamma is None:
            return self.planner().patient_gamma
        return _checks.number("gamma", gamma, 0, 1, "()")

    def to_mdp(
        self,
        notes: Sequence[str] = (),
        seed: int | None = None,
        *,
        goal: Any = None,
        goals: Any = None,
        reward: ObservationFunction | None = None,
        terminal: ObservationFunction | None = None,
    ) -> FiniteMDP:
        """Return the MDP between the places, for SS2. It needs Discrete actions, and its tables act on observations.

        The arguments are those of `WorldModel.to_mdp`.
        """
        _checks.discrete_actions(self.action_space)
        arguments = TaskArguments(goal, goals, reward, terminal, reversible=False)
        arguments.check()
        planner = self.planner()
        origin = f"estimated from {planner.steps.n_steps:,} steps between {self.n_places:,} learned places"
        mdp = planner.to_mdp(self._task(arguments), [origin, *notes], seed)
        plan_warnings.warn_of_problems(self.check(), stacklevel=3)
        return mdp

    # Storing

    def to_bytes(self, experience: bool = True) -> bytes:
        """Return the contents of the file that `save` writes."""
        first_serial = 0
        if not experience:
            self.planner()
            first_serial = self._experience.n_closed
        header, arrays = self._experience.to_parts(first_serial)
        if self._knowledge is not None:
            more_header, more_arrays = self._knowledge.to_parts()
            header |= more_header
            arrays |= more_arrays
        header["spaces"] = [describe.space_to_json(space) for space in (self.observation_space, self.action_space)]
        header["settings"] = asdict(self.settings)
        header["can_refit"] = self._can_refit and bool(experience)
        header["goal"] = storage.keys_to_json([self.known_goal])
        return storage.pack("learned-world", header, arrays)

    def save(self, path: storage.PathLike, experience: bool = True) -> None:
        """Write the world, with its present task.

        Args:
            path: The file.
            experience: Whether to write the recorded observations too. Without them the file is small, and the world
                plans and takes up new tasks as before, but it can never be fitted again.
        """
        storage.write_atomically(path, self.to_bytes(experience))

    @classmethod
    def load(cls, path: storage.PathLike | bytes, *, device: str = "cpu", progress: bool = True) -> "LearnedWorld":
        """Read what `save` wrote. ``device`` and ``progress`` are for later fits."""
        device = _checked_device(device)

        def build(header: dict[str, Any], arrays: storage.Arrays) -> "LearnedWorld":
            observation_space, action_space = map(describe.space_from_json, header["spaces"])
            world = cls(observation_space, action_space, **header["settings"], device=device, progress=progress)
            world._experience.restore(header, arrays)
            world._can_refit = header["can_refit"]
            (world.known_goal,) = storage.keys_from_json(header["goal"])
            if "place_map" in arrays:
                world._knowledge = FitState.from_parts(header, arrays)
            return world

        return storage.load(path, "learned-world", build)

    def __getstate__(self) -> dict[str, Any]:
        # Pickles hold the versioned format rather than our attributes.
        return {"data": self.to_bytes(), "device": self.device, "progress": self.progress, "process": self.process}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.load(state["data"], progress=state["progress"])))
        self.device = state["device"]  # only a fit needs it, so a world from a GPU opens anywhere
        self.process = state["process"]

    def __deepcopy__(self, memo: dict[int, Any]) -> "LearnedWorld":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._experience = self._experience.copy()  # all else is replaced and never changed, so it can be shared
        return twin

    def __repr__(self) -> str:
        if self._knowledge is None:
            return f"LearnedWorld({self.n_steps:,} steps, not yet fitted)"
        choices = self._knowledge.place_map.choices
        return (
            f"LearnedWorld({self.n_steps:,} steps, n_places={choices.n_places}, time_scale={choices.time_scale}, "
            f"look_ahead={choices.look_ahead})"
        )


def _checked_device(device: Any) -> str:
    if device == "cpu":
        return "cpu"
    from gym_transfer.embedding.devices import usable_device  # this loads PyTorch

    return str(usable_device(device))
