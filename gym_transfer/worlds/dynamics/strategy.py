"""How an `Explorer` acts in a dynamics world."""

from typing import Any

from gym_transfer import storage
from gym_transfer.data.random_actions import RandomActions
from gym_transfer.data.transition import Transition
from gym_transfer.worlds.dynamics.changes import STEPS_BETWEEN_REVIEWS
from gym_transfer.worlds.dynamics.vectors import Controls
from gym_transfer.worlds.strategy import Setup, Strategy

_RANDOM_STEPS = 1000
# The noise falls from 1 to this over a task's first steps, in which it must show what each action does there.
_LEAST_NOISE = 0.25
_STEPS_OF_MORE_NOISE = 100


class NoisyPlanning(Strategy):
    """Begins at random, and then follows the plan with some noise. Until the task has paid, that plan seeks novelty."""

    def __init__(self, world: Any, setup: Setup) -> None:
        super().__init__(world, setup)
        self._controls = Controls(world.action_space)
        # Held actions would drive a light body to speeds that dwarf those of any task, and so blur the model there.
        self._random = RandomActions(world.action_space, 1.0, 1.0, self.rng)
        self._plan: Any = None

    def _knowledge(self) -> object:
        return self.world.n_fitted, self.world.task_number

    def review(self) -> None:
        if self.world.n_fitted:
            self._plan = self.policy()
            self._reviewed_plan = None if self.world.model.aim == "novelty" else self._plan

    def start(self) -> None:
        if self.world.n_steps >= _RANDOM_STEPS:
            self.review()

    def choose(self, state: Any, episode_length: int) -> Any:
        if self.world.n_steps < _RANDOM_STEPS or self._plan is None:
            return self._random.replace(None, episode_length == 0)
        action = self._plan.predict(state)[0]
        noise = max(_LEAST_NOISE, 1 - self.world.steps_in_task / _STEPS_OF_MORE_NOISE)
        if self._controls.choices:
            self._random.epsilon = noise / 2
            return self._random.replace(action, episode_length == 0)
        noise *= float(self._plan.guide.size)
        control = self._controls.encode(action[None])
        return self._controls.decode(control + noise * self.rng.standard_normal(control.shape))[0]

    def take_in(self, transition: Transition, episode_length: int) -> None:
        super().take_in(transition, episode_length)
        if self.world.n_steps >= _RANDOM_STEPS and self.world.n_steps % STEPS_BETWEEN_REVIEWS == 0:
            self.review()

    def to_parts(self) -> storage.Parts:
        header, arrays = super().to_parts()
        return storage.Parts(header | {"random": self._random.to_json()}, arrays)

    def restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        super().restore(header, arrays)
        self._random.restore(header["random"])
