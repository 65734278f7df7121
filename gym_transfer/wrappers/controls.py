"""The arguments and the switches that the single, vector and Stable-Baselines3 forms of a reward wrapper share."""

from collections.abc import Hashable
from typing import Any, ClassVar

import gymnasium as gym
from numpy.typing import ArrayLike

from gym_transfer._internals.sb3 import caller
from gym_transfer._layers import local_layers
from gym_transfer.files import opened
from gym_transfer.graphs.cells import CellGraph
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.rewards import kept_graphs
from gym_transfer.rewards.bonus import Bonus, NeighborCounts
from gym_transfer.rewards.goals import GoalTest
from gym_transfer.rewards.shaping import Distance, Knowledge, Progress
from gym_transfer.rewards.waypoints import WaypointPlanner
from gym_transfer.sb3_view import is_model
from gym_transfer.states import KeyFunction
from gym_transfer.storage import PathLike
from gym_transfer.wrappers.recorder import current, live
from gym_transfer.wrappers.stack import Layer
from gym_transfer.wrappers.waypoint_observer import Reader, WaypointObserver, refuse_frame_stack


class RewardControls(Layer):
    """What the reward wrappers that learn a graph offer, beside ``frozen``."""

    term: NeighborCounts | Progress | WaypointPlanner

    @property
    def graph(self) -> TransitionGraph:
        """The states, edges and lifelong counts seen so far."""
        return self.term.graph

    def _record(self, env: Any, state_key: KeyFunction | None, frozen: bool) -> None:
        """Start the recorder of this wrapper's style, which comes after this class among its bases."""
        recorder: Any = super()
        recorder.__init__(env, self.term, state_key, frozen)
        self.dispatcher.before_first_step = self._keep_graphs_with_the_learner

    def _keep_graphs_with_the_learner(self) -> None:
        """If an SB3 model is training here, see to it that its file will hold the graphs. That needs no callback."""
        model = caller("collect_rollouts")
        if not is_model(model) or (isinstance(self, gym.Env) and model.n_envs > 1):
            return
        wrappers = [layer for layer in local_layers(model.get_env()) if isinstance(layer, RewardControls)]
        if self in wrappers:  # it is not in an evaluation's environment
            kept_graphs.keep(model, {wrapper.term.info_name: wrapper.graph for wrapper in wrappers})


class BetaControl:
    """What every bonus offers."""

    term: Bonus

    @property
    def beta(self) -> float:
        """The weight of the bonus; it can be changed at any time."""
        return self.term.beta

    @beta.setter
    def beta(self, value: float) -> None:
        self.term.beta = value


class BonusControls(BetaControl, RewardControls):
    """What every form of the lifelong bonus offers."""

    term: NeighborCounts

    def __init__(
        self,
        env: Any,
        beta: float = 0.01,
        centered: bool = False,
        state_key: KeyFunction | None = None,
        *,
        graph: TransitionGraph | PathLike | None = None,
        frozen: bool = False,
    ) -> None:
        graph = opened(current(graph))
        self.term = NeighborCounts(beta, centered, graph)
        self.note_arguments(beta=beta, centered=centered, state_key=state_key, graph=live(graph), frozen=frozen)
        self._record(env, state_key, frozen)


class WaypointControls(RewardControls):
    """What all forms of waypoints offer."""

    term: WaypointPlanner
    dispatcher: Any
    _FRAME_STACK: ClassVar[type] = gym.wrappers.FrameStackObservation

    def __init__(
        self,
        env: Any,
        cell: ArrayLike = 0.5,
        *,
        position: Reader | None = None,
        goal: Reader | ArrayLike | None = None,
        view: Reader | None = None,
        scale: float = 10.0,
        lookahead: int = 2,
        graph: CellGraph | PathLike | None = None,
        frozen: bool = False,
        seed: int = 0,
    ) -> None:
        refuse_frame_stack(env, self._FRAME_STACK, position)
        space = getattr(env, "single_observation_space", env.observation_space)
        self._observer = WaypointObserver(space, position, goal, view)
        self.term = WaypointPlanner(self._observer.axes, cell, scale, lookahead, opened(current(graph)), seed)
        self.note_arguments(
            position=position,
            goal=goal,
            view=view,
            scale=scale,
            seed=seed,
            cell=cell,
            lookahead=lookahead,
            graph=live(self.graph),
            frozen=frozen,
        )
        self._record(env, self._observer, frozen)
        self._set_space(self._observer.space)

    def _set_space(self, space: gym.Space) -> None:
        """Declare what one environment's observations have become."""
        self.observation_space = space

    @property
    def graph(self) -> CellGraph:
        """The cells seen so far, and which followed which."""
        return self.term.graph

    def _show(self, env: int, observation: Any) -> dict[str, Any]:
        """Return what the agent sees in place of an environment's latest observation."""
        position, goal = self.dispatcher.states[env]
        return self._observer.show(observation, position, self.term.aim(env, position, goal, self.frozen))


class ShapingControls(RewardControls):
    """What every form of progress shaping offers."""

    term: Progress

    def __init__(
        self,
        env: Any,
        knowledge: Knowledge | PathLike = None,
        scale: float = 0.1,
        *,
        distance: Distance = "hops",
        explore: float = 0.0,
        directed: bool | None = None,
        state_key: KeyFunction | None = None,
        frozen: bool = False,
        goal: object = None,
        is_goal: GoalTest | None = None,
    ) -> None:
        settings: dict[str, Any] = {
            "scale": scale,
            "distance": distance,
            "explore": explore,
            "directed": directed,
            "state_key": state_key,
            "goal": goal,
            "is_goal": is_goal,
        }
        self.term = Progress(opened(current(knowledge)), **settings)
        self.note_arguments(knowledge=live(self.term.knowledge), frozen=frozen, **settings)
        self._record(env, self.term.state_key, frozen)

    @property
    def goals(self) -> set[Hashable]:
        """The keys of all goals that were given or found."""
        return set(self.term.goals)

    @property
    def found_goal(self) -> Hashable | None:
        """The key of the goal (of several, the last one reached), or ``None`` until there is one."""
        goals = self.term.goals
        return goals[-1] if goals else None

    def new_task(self, goal: object = None) -> None:
        """Forget the goals that were found, and head for ``goal`` if there is one.

        A reset that moves the environment's goal forgets them too.
        """
        self.term.new_task(goal)
