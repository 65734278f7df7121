"""How an `Explorer` acts in a dynamics world."""

import math
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.data.random_actions import RandomActions
from gym_transfer.data.transition import Transition
from gym_transfer.states import batches
from gym_transfer.worlds.dynamics.changes import STEPS_BETWEEN_REVIEWS
from gym_transfer.worlds.dynamics.routes.mapping import Mapper
from gym_transfer.worlds.dynamics.vectors import Controls
from gym_transfer.worlds.strategy import Setup, Strategy

_RANDOM_STEPS = 1000
# The noise falls from 1 to this over a task's first steps, in which it must show what each action does there.
_LEAST_NOISE = 0.25
_STEPS_OF_MORE_NOISE = 100
# A map is made anew whenever the root of the steps, in this unit, has grown by one.
_STEPS_OF_THE_FIRST_MAP = 10
_SHARE_OF_SEEKING = 0.5


class NoisyPlanning(Strategy):
    """Begins at random, and then follows the plan with some noise. Until the task has paid, that plan seeks novelty.

    A body that has a frame and no graded reward maps its surroundings instead. Once it knows where its task pays, it
    goes there in half of its episodes.
    """

    def __init__(self, world: Any, setup: Setup) -> None:
        super().__init__(world, setup)
        self._controls = Controls(world.action_space)
        # Held actions would drive a light body to speeds that dwarf those of any task, and so blur the model there.
        self._random = RandomActions(world.action_space, 1.0, 1.0, self.rng)
        self._plan: Any = None
        self._mapper: Mapper | None = None
        self._known: object = None
        self._mapped_task = world.task_number
        self._seeks_goal = False

    def _knowledge(self) -> object:
        known = (self.world.n_fitted, self.world.task_number)
        if self.world.n_fitted and self.world.model.aim == "waypoints":
            return *known, math.isqrt(self.world.steps_in_task // _STEPS_OF_THE_FIRST_MAP)
        return known

    def review(self) -> None:
        if not self.world.n_fitted or self._known == (self._knowledge(), self.gamma):
            return
        self._known = (self._knowledge(), self.gamma)
        planner = self.world.planner()
        self._plan = planner.own_plan(self.gamma)
        if planner.model.aim != "waypoints":
            self._mapper = None
            self._reviewed_plan = None if planner.model.aim == "novelty" else self._plan
            return
        atlas = planner.atlas(planner.frame.position)
        if self._mapper is None or self._mapped_task != self.world.task_number:
            self._mapper = Mapper(atlas, self.rng)
            self._mapped_task = self.world.task_number
        self._mapper.take_in(atlas)
        self._reviewed_plan = planner.best_effort(self.gamma) if planner.knows_where_to_go else None

    def begin(self, state: Any) -> None:
        super().begin(state)
        if self._mapper is not None:
            self._mapper.begin()
            self._seeks_goal = self._reviewed_plan is not None and self.rng.random() < _SHARE_OF_SEEKING

    def _planned_action(self, state: Any, episode_length: int) -> Any:
        if self._mapper is None:
            return self._plan.predict(state)[0]
        if self._seeks_goal and self._reviewed_plan is not None:
            return self._reviewed_plan.predict(state, episode_start=episode_length == 0)[0]
        states = self.world.layout.encode(batches.stack([state], self.world.observation_space))
        waypoint = self._mapper.waypoint(states[0, self._plan.outlook.columns])
        return self._plan.proposals(states, waypoint[None].astype(np.float32))[0]

    def start(self) -> None:
        if self.world.n_steps >= _RANDOM_STEPS:
            self.review()

    def choose(self, state: Any, episode_length: int) -> Any:
        if self.world.n_steps < _RANDOM_STEPS or self._plan is None:
            return self._random.replace(None, episode_length == 0)
        action = self._planned_action(state, episode_length)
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
