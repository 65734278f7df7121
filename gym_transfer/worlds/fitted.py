"""The base of the worlds that keep their steps, and learn from all of them at once."""

from abc import abstractmethod
from copy import deepcopy
from typing import Any, Generic, TypeVar

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.data.tasks import GoalWatch
from gym_transfer.data.trajectories import Trajectories, check_trajectories
from gym_transfer.data.transition import Transition
from gym_transfer.states import batches
from gym_transfer.states.actions import checked_action
from gym_transfer.states.observations import check_observation
from gym_transfer.worlds.base import World
from gym_transfer.worlds.experience import segments
from gym_transfer.worlds.experience.labels import task_label
from gym_transfer.worlds.experience.store import Experience

Model = TypeVar("Model")
AnyFittedWorld = TypeVar("AnyFittedWorld", bound="FittedWorld[Any]")

_LEAST_MEMORY = 2**20


class FittedWorld(World, Generic[Model], abstract=True):
    """A `World` that keeps its steps, and learns a `model` from them when it is next used.

    A subclass writes `learn`, `plan_for` and `check`. It gets recording, tasks, files, and a fit that either succeeds
    or changes nothing. Its files hold the steps, from which a loaded world learns its model again.

    Args:
        observation_space: The space of the observations.
        action_space: The space of the actions.
        seed: Seed of all that is random in the world.
        memory: The most bytes of experience that are kept for later fits. Beyond it, a random sample is kept.
    """

    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, seed: int = 0, *, memory: int = 2**30
    ) -> None:
        super().__init__(observation_space, action_space, seed)
        batches.check_stackable(observation_space)
        if action_space.shape is None:
            raise ValueError(f"an action must be a number or one array, got {action_space}; flatten it with a wrapper")
        self.memory = _checks.integer("memory", memory, _LEAST_MEMORY)
        self._experience = Experience(observation_space, action_space, self.memory, self.seed)
        self._model: Model | None = None
        self._is_current = False  # whether the model has taken in all steps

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
        return self._model is not None

    # The stored steps

    @property
    def experience(self) -> Trajectories:
        """A copy of the steps that it keeps, of all tasks. Their ``goals`` tell the tasks apart.

        They have ``rewards`` only if every step came with one.
        """
        return self._as_trajectories(self._experience.all(), "this world holds no steps")

    @property
    def task_experience(self) -> Trajectories:
        """The like of the present task alone."""
        present = [segment for segment in self._experience.all() if segment.task == self.task_number]
        return self._as_trajectories(present, "this task has no steps yet")

    def _as_trajectories(self, kept: list[segments.Segment], if_empty: str) -> Trajectories:
        if not kept:
            raise ValueError(f"{if_empty}; let an agent run, or call fit() or observe()")
        goals = {segment.task: task_label(segment.task, self.task_number, self.known_goal) for segment in kept}
        space = self.space_of(kept[0].observations)
        if any(self.space_of(segment.observations) is not space for segment in kept):
            raise ValueError("these steps are from levels of several sizes, which no one Trajectories can hold")
        return segments.joined(kept, goals, space, self.action_space)

    def _check_observation(self, observation: Any) -> None:
        check_observation(observation, self.space_of(observation))

    def begin(self, env: Any, state: Any) -> None:
        """Record an episode's first observation, for a recorder. The world keeps it, so pass a copy."""
        self._check_observation(state)
        self._experience.begin(env, state)

    def observe(self, transition: Transition, /) -> None:
        """Add one step to the present task. It continues its environment's episode if it begins where that stands."""
        self._check_observation(transition.state)
        state = self._experience.equal_to_latest(transition.env, transition.state)
        self.listen(transition._replace(state=state, next_state=deepcopy(transition.next_state)))

    def listen(self, transition: Transition) -> None:
        """Record a step, for a recorder. The world keeps its observations, so pass copies."""
        action = checked_action(transition.action, self.action_space)
        reward = _checks.finite_reward(transition.reward)
        self._check_observation(transition.next_state)
        if not self._experience.continues(transition.env, transition.state):
            self._check_observation(transition.state)
        self._experience.step(transition.env, transition.state, action, reward, transition.next_state)
        if transition.terminated or transition.truncated:
            self._experience.end(transition.env, bool(transition.terminated))
        self._is_current = False

    def n_running(self, env: Any) -> int:
        """Return how many steps of an environment's episode it holds as unfinished. `resume` needs that."""
        return self._experience.n_running(env)

    def resume(self, env: Any, latest: Any, n_running: int) -> None:
        """In a copy or a loaded world, take an unfinished episode up again at its ``latest`` observation."""
        self._experience.resume(env, latest, n_running)

    def new_task(self) -> None:
        """Forget the rewards, the endings and the starts. What was learned of the world stays."""
        super().new_task()
        self._experience.new_task()
        self._is_current = False

    def goal_moved(self) -> None:
        """`new_task`, for a recorder that has noticed another goal. It does nothing if the task is still empty."""
        if self._experience.steps_in_task:
            self.new_task()

    # Fitting

    @abstractmethod
    def learn(self) -> Model:
        """Return a model of the `experience`. Nothing may change that model afterwards, since copies share it."""

    def updated(self, model: Model) -> Model | None:
        """Return a model that has taken in the steps and tasks since, or None if they call for a new fit.

        By default any change does. A world that overrides this must store its model, in `to_parts` and `restore`.
        """
        return None

    @property
    def model(self) -> Model:
        """What `learn` has made of all steps so far. Reading it fits the world first, if that is due."""
        self.catch_up()
        assert self._model is not None
        return self._model

    def catch_up(self) -> None:
        """Take in the latest steps, and fit the world anew if they call for that."""
        if self._is_current:
            return
        model = None if self._model is None else self.updated(self._model)
        if model is None:
            self._fit(None)
        else:
            self._model = model
            self._is_current = True

    def fit(self: AnyFittedWorld, data: Trajectories | None = None) -> AnyFittedWorld:
        """Add recorded steps to the present task, learn anew from all experience, and return the world.

        Data that is refused changes nothing, and nor does an interrupt.
        """
        self._fit(data)
        return self

    def _fit(self, data: Trajectories | None) -> None:
        draft = deepcopy(self)  # this world changes only once the fit has succeeded
        experience = draft._experience
        experience.close_all()
        first_serial = experience.n_closed
        if data is not None:
            for part in self._checked(data).split_by_goal():
                GoalWatch(draft, part.goals[:1]).tell()
                for segment in segments.cut(part, experience.task):
                    experience.add(segment)
        draft._model = draft.learn()
        draft._is_current = True
        experience.settle(first_serial)
        vars(self).update(vars(draft))

    def _checked(self, data: Trajectories) -> Trajectories:
        data = check_trajectories(data).in_spaces(self.space_of(data.observations), self.action_space)
        # The readers refuse these too, but the arrays may have been written to since.
        arrays = batches.named_arrays({"observations": data.observations, "actions": data.actions}, "data")
        for name, array in arrays.items():
            if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
                raise ValueError(f"{name} holds NaN or infinity")
        return data

    # Storing

    def to_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the stored steps. A subclass whose fit takes long adds its model."""
        return self._experience.to_parts()

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        """Invert `to_parts`."""
        self._experience.restore(header, arrays)

    def __getstate__(self) -> dict[str, Any]:
        # Pickles hold the versioned format rather than our attributes.
        return {"data": self.to_bytes(), "process": self.process}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.load(state.pop("data"))))
        vars(self).update(state)

    def __deepcopy__(self: AnyFittedWorld, memo: dict[int, Any]) -> AnyFittedWorld:
        twin = object.__new__(type(self))
        memo[id(self)] = twin
        for name, value in vars(self).items():
            vars(twin)[name] = value if name == "_model" else deepcopy(value, memo)
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_steps:,} steps)"
