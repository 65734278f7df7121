"""The bonuses and shaping for a single environment."""

from collections.abc import Callable, Collection, Hashable
from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_transfer import _checks
from gym_transfer.rewards.bonus import Fading, FirstVisits, FirstVisitsAndEvents
from gym_transfer.states import INFO_KEY, KeyFunction, env_key, minigrid
from gym_transfer.wrappers.controls import BetaControl, BonusControls, ShapingControls
from gym_transfer.wrappers.recorder import Recorder

FactFunction = Callable[[gym.Env], Collection[Hashable]]


class NeighborCountBonus(BonusControls, Recorder):
    """Add State2Emb's exploration bonus ``ρ(s') = 1 / sqrt(N(s') d(s'))`` to the reward.

    N counts arrivals over all episodes, and d is 1 plus the successors of s' seen in this episode. ``info`` gets
    ``extrinsic_reward``, the unscaled ρ as ``intrinsic_reward``, and ``extrinsic_return`` at an episode's end.
    Each wrapper counts alone: for several environments use `VectorNeighborCountBonus` or `VecNeighborCountBonus`.

    Args:
        env: The environment.
        beta: The reward becomes ``r + beta * ρ``.
        centered: Pay ``beta * (ρ - 1)`` instead. That stops the agent loitering, but rewards it for dying where an
            episode can end in failure.
        state_key: Maps an observation to its state; needed for continuous observations.
        graph: Counts to go on from, as a `TransitionGraph` or its file. The object is updated in place.
        frozen: Start in evaluation mode.

    >>> env = NeighborCountBonus(gym.make("GymTransfer/Grid-v0", layout=["S..G"]), beta=0.5)
    >>> _ = env.reset(seed=0)
    >>> env.step(1)[1], env.step(0)[1]
    (0.5, 0.25)
    """


class _WithFacts:
    """Reads a state together with the facts that hold in it."""

    def __init__(self, read: KeyFunction, env: gym.Env, events: FactFunction | None) -> None:
        if events is None and not minigrid.is_minigrid(env):
            raise ValueError(
                "off MiniGrid, event_beta needs events=, a function from the environment to a set of facts"
            )
        if events is not None and not callable(events):
            raise TypeError(f"events must be a function from the environment to a set of facts, got {events!r}")
        self.read = read
        self.env = env
        self.events = events or minigrid.facts

    def __call__(self, observation: Any) -> tuple[Hashable, frozenset[Hashable]]:
        facts = self.events(self.env)
        if not isinstance(facts, set | frozenset | list | tuple):
            raise TypeError(f"events must return a set of facts, got {facts!r:.200}")
        return self.read(observation), frozenset(facts)


class FirstVisitBonus(BetaControl, Recorder):
    """Add ``beta`` to the reward whenever the agent enters a state for the first time in its episode.

    This is the bonus for worlds that are drawn anew at each reset. It keeps no states between episodes, so wrap each
    environment in its own, in workers too. ``info`` gets the entries of `NeighborCountBonus`, with 1 or 0 as
    ``intrinsic_reward``; where both are stacked, that entry is the outer one's.

    Args:
        env: The environment.
        beta: The pay for a first visit. Without ``fade``, an episode's worth of it should stay below the task's reward.
        state_key: Maps an observation to its state; needed for continuous observations. On MiniGrid the default is
            the agent's cell and whether it carries something.
        frozen: Start in evaluation mode.
        event_beta: The pay for each fact that comes to hold for the first time in an episode.
        events: Maps ``env`` to the set of the facts that hold in it now. On MiniGrid the default is which object is
            carried and which doors are open.
        fade: Multiply both payments by the squared share of this environment's last ten or so episodes that were not
            won. A win ends an episode with a positive reward.

    >>> env = FirstVisitBonus(gym.make("GymTransfer/Grid-v0", layout=["S..G"]), beta=0.5)
    >>> _ = env.reset(seed=0)
    >>> [env.step(action)[1] for action in (1, 0, 1, 1)]
    [0.5, 0.0, 0.0, 0.5]
    """

    _FOR_VECTORS = "wrap each of its environments, as wrappers= of make_vec and wrapper_class= of make_vec_env do"

    def __init__(
        self,
        env: gym.Env,
        beta: float = 0.02,
        state_key: KeyFunction | None = None,
        *,
        frozen: bool = False,
        event_beta: float = 0.0,
        events: FactFunction | None = None,
        fade: bool = False,
    ) -> None:
        event_beta = _checks.number("event_beta", event_beta, 0)
        self.term = FirstVisitsAndEvents(beta, event_beta) if event_beta else FirstVisits(beta)
        if fade:
            self.term.fading = Fading()
        RecordConstructorArgs.__init__(
            self, beta=beta, state_key=state_key, frozen=frozen, event_beta=event_beta, events=events, fade=fade
        )
        Recorder.__init__(self, env, self.term, state_key, frozen)
        if state_key is None and minigrid.is_minigrid(env):
            self.dispatcher.read = minigrid.PlaceKey(env)
        if event_beta:
            self.dispatcher.read = _WithFacts(self.dispatcher.read, env, events)
        elif events is not None:
            raise ValueError("events pay nothing while event_beta is 0; pass both")


class ProgressShaping(ShapingControls, Recorder):
    """Add ``scale * (d(s) - d(s'))`` to the reward, where d is the distance to the nearest goal.

    It uses only the graph that the agent has seen, here or in an earlier task. By default a goal is a state in which
    an episode terminated with a positive reward, and it warns if episodes keep ending without one. This form of shaping
    can change which policy is optimal. ``info`` gets ``shaping_reward`` and the bonus wrapper's extrinsic entries.

    Args:
        env: The environment.
        knowledge: An embedding, `WorldModel` or `TransitionGraph` of this world, or its file. Its graph is copied.
            The copy grows and, if actions are Discrete, loses the edges that this task contradicts.
        scale: The pay for one step of progress.
        distance: ``"hops"`` in the graph, or ``"embedding"``: ``Dmax ‖φs − φg‖²`` over the largest such square.
        explore: Until the goal is found, the pay for a step towards the nearest known state that this task has not
            visited yet.
        directed: Count hops only along transitions as they were seen. By default that is done from the moment
            that some move is known to be one-way, and until then each leads both ways.
        state_key: Maps an observation to its state. The default is the embedding's.
        frozen: Start in evaluation mode.
        goal: The goal's observation, or a list or set of them. No others are looked for.
        is_goal: Tells from an observation whether it is a goal, in place of the rule above.
    """


class RecordStateKey(gym.Wrapper, RecordConstructorArgs):
    """Put the state's key into ``info["state_key"]``, where our vector wrappers look first.

    They cannot see into a worker, so wrap each MiniGrid environment in this to have its full state counted.

    Args:
        env: The environment.
        state_key: Maps an observation to its state.
    """

    def __init__(self, env: gym.Env, state_key: KeyFunction | None = None) -> None:
        RecordConstructorArgs.__init__(self, state_key=state_key)
        gym.Wrapper.__init__(self, env)
        self._key = env_key(env, state_key)

    def _noted(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        # The key goes into a tuple, because a vector environment would cast a bare number to an array's dtype.
        return {**info, INFO_KEY: (self._key(observation),)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._noted(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._noted(observation, info)
