"""How an `Explorer` chooses its actions. Each kind of world supplies its own strategy."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.data.random_actions import RandomActions
from gym_transfer.data.transition import Transition
from gym_transfer.mdp import QTable
from gym_transfer.mdp.env import available_actions

HOLD = 3.0
"""The fewest steps for which a random action is held, on average."""

_EPSILON = 0.1
# A plan is made again once the steps have grown by this share, and by so many at least.
_GROWTH = 0.1
_FEWEST_STEPS_BETWEEN_PLANS = 100


@dataclass
class ExplorerSettings:
    """The checked values of `Explorer`'s keyword arguments, which its docstring explains."""

    noisy_tries: int = 3
    seek_budget: float = 10.0
    risk_cost: float = 200.0
    replan_per_state: float = 0.05
    replan_per_step: float = 0.02
    match_margin: float = 1.0
    quiet_episodes: int = 16
    longest_episode: int = 1000

    def __post_init__(self) -> None:
        for name in ("noisy_tries", "quiet_episodes", "longest_episode"):
            setattr(self, name, _checks.integer(name, getattr(self, name), 1))
        for name in ("seek_budget", "risk_cost", "replan_per_state", "replan_per_step", "match_margin"):
            setattr(self, name, _checks.number(name, getattr(self, name), 0))


class Setup(NamedTuple):
    """What an `Explorer` tells its strategy: its environment, its generator, and its arguments of these names."""

    env: gym.Env
    rng: np.random.Generator
    gamma: float | None
    settings: ExplorerSettings
    library: Any


class Strategy(ABC):
    """Chooses an `Explorer`'s actions, and teaches its world each step. `World.strategy` makes one.

    Attributes:
        resumes_episodes: Whether its file holds all that is needed to go on inside an episode.
        takes_settings: Whether it uses the agent's library and the settings after it. If not, they are refused.
        holds_level: Whether a MiniGrid environment that would draw a new level at each reset is held to one.
        world: The world.
        rng: The agent's generator.
        gamma: The plan's discount.
    """

    resumes_episodes: ClassVar[bool] = False
    takes_settings: ClassVar[bool] = False
    holds_level: ClassVar[bool] = True

    def __init__(self, world: Any, setup: Setup) -> None:
        if not self.takes_settings:
            _refuse_settings(world, setup)
        self.world = world
        self.rng = setup.rng
        self.gamma: float = world.usual_gamma if setup.gamma is None else setup.gamma
        self._reviewed_plan: Any = None
        self._policy: tuple[object, Any] | None = None

    # What it knows

    @property
    def explored(self) -> bool:
        """Whether nothing is left to seek. By default that is never known."""
        return False

    @property
    def matched(self) -> str | None:
        """The name of the library's world that this task takes place in, or None."""
        return None

    @property
    def latest_plan(self) -> Any:
        """The plan of the last `review`, or None if that knew no reward. Reading it never fits the world."""
        return self._reviewed_plan

    def policy(self) -> Any:
        """Return the plan on all that was seen so far."""
        made_from = (self._knowledge(), self.gamma)
        if self._policy is None or self._policy[0] != made_from:
            self._policy = (made_from, self.world.best_effort(self.gamma))
        return self._policy[1]

    def _knowledge(self) -> object:
        """Return a value that changes whenever the world's plan may have."""
        return self.world.n_steps, self.world.task_number

    def table(self) -> QTable:
        """Return the `policy`, if that is a table."""
        raise AttributeError(f"the plan of a {type(self.world).__name__} is no table; use predict(), or world.plan()")

    def locate(self, observation: Any) -> np.ndarray:
        """Return the number by which the world knows the state of one observation, or of each in a batch."""
        raise ValueError(f"a {type(self.world).__name__} does not number its states")

    @abstractmethod
    def review(self) -> None:
        """Take in all steps so far, and renew `latest_plan`."""

    # Acting

    def start(self) -> None:  # noqa: B027
        """A call of ``learn`` begins. The world may have been taught, or given a new task, since the last."""

    def begin(self, state: Any) -> None:
        """An episode starts."""
        self.world.begin(id(self), state)

    @abstractmethod
    def choose(self, state: Any, episode_length: int) -> Any:
        """Return the next action."""

    def take_in(self, transition: Transition, episode_length: int) -> None:
        """Teach the world a step, with which the episode has come to this length."""
        self.world.listen(transition._replace(env=id(self)))

    # Storing

    def is_at(self, state: Any) -> bool:
        """Whether a replayed episode has come to where the agent was saved. Only `resumes_episodes` needs this."""
        return False

    def to_parts(self) -> storage.Parts:
        """Return what the agent's file holds of it."""
        return storage.Parts({"rng": self.rng.bit_generator.state}, {})

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        """Invert `to_parts`."""
        self.rng.bit_generator.state = header["rng"]

    def __getstate__(self) -> Any:
        return vars(self) | {"_policy": None, "_reviewed_plan": None}  # plans are made again when they are needed


def _refuse_settings(world: Any, setup: Setup) -> None:
    defaults = asdict(ExplorerSettings())
    given = [name for name, value in asdict(setup.settings).items() if value != defaults[name]]
    if setup.library is not None:
        given.insert(0, "library")
    if given:
        raise ValueError(f"with a {type(world).__name__}, Explorer takes only gamma and seed, got {', '.join(given)}")


class EpsilonGreedy(Strategy):
    """Acts at random until a step has ended an episode or paid unlike the others. Then it mostly follows the plan."""

    def __init__(self, world: Any, setup: Setup) -> None:
        super().__init__(world, setup)
        self._random = RandomActions(setup.env.action_space, 1.0, HOLD, self.rng)
        self._available = available_actions(setup.env)
        self._state: Any = None
        self._start_task()

    def _start_task(self) -> None:
        self._task = self.world.task_number
        self._first_reward: float | None = None
        self._knows_reward = False
        self._steps = 0
        self._next_review = 0
        self._reviewed_plan = None

    def start(self) -> None:
        if self._task != self.world.task_number:
            self._start_task()

    def review(self) -> None:
        self.start()
        self._next_review = self._steps + max(_FEWEST_STEPS_BETWEEN_PLANS, round(_GROWTH * self._steps))
        self._state = None
        if self._knows_reward:
            self._reviewed_plan = self.policy()
        elif self.world.n_steps:
            self.world.catch_up()

    def begin(self, state: Any) -> None:
        super().begin(state)
        self.start()
        self._state = None

    def choose(self, state: Any, episode_length: int) -> Any:
        if self._knows_reward and self._steps >= self._next_review:
            self.review()
        action = None
        self._random.epsilon = 1.0
        if self.latest_plan is not None:
            action, self._state = self.latest_plan.predict(state, self._state)
            self._random.epsilon = _EPSILON
        available = None if self._available is None else self._available[state]
        return self._random.replace(action, episode_length == 0, available)

    def take_in(self, transition: Transition, episode_length: int) -> None:
        super().take_in(transition, episode_length)
        self._steps += 1
        if self._first_reward is None:
            self._first_reward = transition.reward
        if transition.terminated or transition.reward != self._first_reward:
            self._knows_reward = True

    def to_parts(self) -> storage.Parts:
        header, arrays = super().to_parts()
        header["task"] = [self._steps, self._first_reward, self._knows_reward]
        return storage.Parts(header, arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        super().restore(header, arrays)
        self._steps, self._first_reward, self._knows_reward = header["task"]
        self._random = RandomActions(self._random.space, 1.0, HOLD, self.rng)

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"_next_review": 0, "_state": None}
