"""What every kind of world is."""

import inspect
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable
from copy import deepcopy
from typing import Any, ClassVar, TypeVar

import gymnasium as gym

from gym_transfer import _checks, storage
from gym_transfer.data.trajectories import Trajectories
from gym_transfer.data.transition import Transition
from gym_transfer.states import Codec, KeyFunction, describe
from gym_transfer.worlds import registry
from gym_transfer.worlds.reports import Check, Evidence
from gym_transfer.worlds.strategy import EpsilonGreedy, Setup, Strategy
from gym_transfer.worlds.tasks import Objective, ObservationFunction, Task

AnyWorld = TypeVar("AnyWorld", bound="World")

_RESERVED_IN_HEADERS = {"spaces", "settings", "goal", "format", "version"}


class World(ABC):
    """What an agent has learned of an environment. It outlives its tasks, and gives a policy for any of them.

    `Explorer`, the recorders, the callbacks, `load`, `TaskLibrary`, the ready methods and the command line take any
    subclass. To write one, begin with `FittedWorld`, and try the result with `check_world`.

    Args:
        observation_space: The space of the observations.
        action_space: The space of the actions.
        seed: Seed of all that is random in the world.

    Attributes:
        kind: The name that its files carry. By default it is the name of the class.
        version: The version of its files. It reads the earlier ones too.
        usual_gamma: The discount wherever none is given.
        reads_keys: Whether it tells states apart exactly, by the keys of its ``codec``. Recorders then hand it the
            states that MiniGrid's views hide, and refuse normalised observations.
        codec: The spaces.
        known_goal: The present task's goal, if a recorder could tell it.
    """

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    usual_gamma: ClassVar[float] = 0.99
    reads_keys: ClassVar[bool] = False

    def __init_subclass__(cls, abstract: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        if abstract:
            return
        if not hasattr(cls, "kind"):
            cls.kind = cls.__name__
        registry.register(cls)

    def __init__(self, observation_space: gym.Space, action_space: gym.Space, seed: int = 0) -> None:
        for space in (observation_space, action_space):
            if not isinstance(space, gym.Space):
                raise TypeError(f"expected a Gymnasium space, such as env.observation_space, got {space!r}")
        self.codec = Codec(observation_space, action_space)
        self.seed = _checks.integer("seed", seed)
        self.known_goal: Hashable = None
        self.process = os.getpid()  # tells a worker's copy from the original
        self._task_number = 0

    @property
    def observation_space(self) -> Any:
        """The space of the observations."""
        return self.codec.observation_space

    @property
    def action_space(self) -> Any:
        """The space of the actions."""
        return self.codec.action_space

    @property
    def state_key(self) -> KeyFunction | None:
        """The function from an observation to its state, if there is one."""
        return self.codec.state_key

    @property
    def noun(self) -> str:
        """What a message calls it, such as "learned world"."""
        return re.sub("(?<=[a-z])(?=[A-Z])", " ", type(self).__name__).lower()

    @property
    def recording_key(self) -> KeyFunction | None:
        """The ``state_key`` for its recorder. Given none, a recorder would read MiniGrid's hidden state."""
        return self.state_key if self.reads_keys else deepcopy

    @property
    @abstractmethod
    def n_steps(self) -> int:
        """The number of steps that it was given, in all tasks."""

    @property
    def task_number(self) -> int:
        """A number that grows with each new task."""
        return self._task_number

    @property
    def is_fitted(self) -> bool:
        """Whether it has learned anything yet."""
        return self.n_steps > 0

    @property
    def has_history(self) -> bool:
        """Whether its plans need the earlier observations of an episode in order to know where they are."""
        return False

    def sizes(self) -> dict[str, int]:
        """Return what a callback logs of it at each step, so this must be quick."""
        return {"steps": self.n_steps}

    def space_of(self, observations: Any) -> gym.Space:
        """Return the space in which one observation, or a batch, must lie. A world of several sizes overrides this."""
        return self.observation_space

    def check_fits(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Refuse spaces that are not this world's."""
        self.codec.check_fits(observation_space, action_space, self.noun)

    # Learning

    @abstractmethod
    def fit(self: AnyWorld, data: Trajectories) -> AnyWorld:
        """Add recorded steps to the present task, and return the world. Data that is refused changes nothing."""

    @abstractmethod
    def observe(self, transition: Transition, /) -> None:
        """Add one step to the present task."""

    def begin(self, env: Any, state: Any) -> None:  # noqa: B027
        """Hear from a recorder that an episode starts. By default that teaches nothing."""

    def listen(self, transition: Transition) -> None:
        """`observe`, for a recorder, which hands over copies that the world may keep."""
        self.observe(transition)

    @abstractmethod
    def new_task(self) -> None:
        """Forget the rewards, the endings and the starts, and keep the rest. A subclass calls this one too."""
        self.known_goal = None
        self._task_number += 1

    def goal_moved(self) -> None:
        """`new_task`, for a recorder that has noticed another goal."""
        self.new_task()

    def catch_up(self) -> None:  # noqa: B027
        """Do now whatever learning it has put off until its next use."""

    def strategy(self, setup: Setup) -> Strategy:
        """Return how an `Explorer` chooses its actions here. By default it follows the plan, or acts at random."""
        return EpsilonGreedy(self, setup)

    # Judging

    @abstractmethod
    def check(self, data: Trajectories | None = None) -> Check:
        """Report whether the world can be trusted, on these steps or else by its own means."""

    def evidence(self, seen: Trajectories | list[Any]) -> Evidence:
        """Judge for `TaskLibrary.recognize` whether some steps come from this world. By default `check` decides.

        Raises:
            ValueError: If they are of other spaces, or are single observations and the world needs steps.
        """
        if not isinstance(seen, Trajectories):
            raise ValueError(f"a {type(self).__name__} is recognised by steps; pass Trajectories")
        if self.check(seen.in_spaces(self.space_of(seen.observations), self.action_space)):
            return Evidence(0.0, is_plausible=True)
        return Evidence(-math.inf, is_plausible=False)

    # Planning

    def plan(
        self,
        gamma: float | None = None,
        *,
        goal: Any = None,
        goals: Any = None,
        on: Any = None,
        reward: ObservationFunction | None = None,
        terminal: ObservationFunction | None = None,
        objective: Objective | None = None,
    ) -> Any:
        """Return a policy for the present task, or for a named one. It takes no step, and changes nothing.

        In a named task, the recorded one's wins neither pay nor end the episode. Its other endings, such as holes,
        stay, unless the task names its own.

        Args:
            gamma: The discount. The default is 0.99, or more in a world that knows its routes to be long. In a
                `DynamicsWorld` it is 0.95.
            goal: An observation to reach.
            goals: Several of them, any of which will do.
            on: The entries that a goal gives, if not all: their numbers in a vector, or their keys in a ``Dict``.
            reward: Gives what a step pays, from the one observation that it enters.
            terminal: Tells whether entering an observation ends the episode.
            objective: Gives rewards and endings from whole steps, a batch at a time.
        """
        space = self.space_of(goals[0] if isinstance(goals, list | tuple) and goals else goal)
        task = Task(space, goal=goal, goals=goals, on=on, reward=reward, terminal=terminal, objective=objective)
        return self.plan_for(task, self._checked_gamma(gamma))

    @abstractmethod
    def plan_for(self, task: Task, gamma: float) -> Any:
        """Do the work of `plan`. The policy has SB3's ``predict``, which takes one observation or a batch."""

    def best_effort(self, gamma: float) -> Any:
        """Return an `Explorer`'s policy. A world whose `plan` refuses a task that has not paid yet gives one here."""
        return self.plan(gamma)

    def _checked_gamma(self, gamma: float | None) -> float:
        if gamma is None:
            return self._default_gamma()
        return _checks.number("gamma", gamma, 0, 1, "()")

    def _default_gamma(self) -> float:
        return self.usual_gamma

    def coverage(self, plan: Any) -> dict[str, int]:
        """Return the figures by which the command line tells how much of the world one of its plans covers."""
        return self.sizes()

    # Storing

    @abstractmethod
    def to_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return what it has learned: a header of JSON values, and NumPy arrays by name."""

    @abstractmethod
    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        """Invert `to_parts`, in a new world. ``header["version"]`` is that of the file."""

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments after the spaces, as JSON values. By default each is an attribute."""
        names = registry.constructor_arguments(type(self))
        missing = [name for name in names if not hasattr(self, name)]
        if missing:
            raise TypeError(
                f"{type(self).__name__} must keep its arguments {missing} in attributes of those names, or override "
                "arguments(), or its files would lose them"
            )
        return {name: getattr(self, name) for name in names}

    def to_bytes(self) -> bytes:
        """Return the contents of the file that `save` writes."""
        return self._packed(*self.to_parts())

    def _packed(self, header: dict[str, Any], arrays: storage.Arrays, **more: Any) -> bytes:
        taken = sorted(_RESERVED_IN_HEADERS & header.keys())
        if taken:
            raise ValueError(f"every world's file has the entries {taken}, so to_parts must call its own otherwise")
        spaces = [describe.space_to_json(space) for space in (self.observation_space, self.action_space)]
        goal = storage.keys_to_json([self.known_goal])
        header = {**header, "spaces": spaces, "settings": self.arguments(), **more, "goal": goal}
        return storage.pack(self.kind, header, arrays, self.version)

    def save(self, path: storage.PathLike) -> None:
        """Write the world, with its present task."""
        storage.write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls: type[AnyWorld], path: storage.PathLike | bytes, **options: Any) -> AnyWorld:
        """Read what `save` wrote. The ``options`` are arguments that no file holds. ``World.load`` opens any kind."""
        if inspect.isabstract(cls):
            return registry.load_world(path, **options)

        def build(header: dict[str, Any], arrays: storage.Arrays) -> AnyWorld:
            observation_space, action_space = map(describe.space_from_json, header["spaces"])
            world = cls(observation_space, action_space, **header["settings"], **options)
            world.restore(header, arrays)
            (world.known_goal,) = storage.keys_from_json(header["goal"])
            return world

        return storage.load(path, cls.kind, build, cls.version)

    def without_experience(self: AnyWorld) -> AnyWorld:
        """Return a copy that plans as this one does, and holds none of the recorded observations."""
        raise ValueError(f"a {type(self).__name__} cannot be stored without its experience")

    def contents(self) -> list[Any]:
        """Return all that a study's result can depend on. A pickle would also tell the process that made it."""
        return [self.to_bytes()]


def checked_world(world: object) -> World:
    """Return ``world`` if it is one."""
    if not isinstance(world, World):
        raise TypeError(
            f"world must be a World, such as WorldModel(env.observation_space, env.action_space); got {world!r}"
        )
    return world
