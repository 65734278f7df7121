"""The wrapper that turns an environment into a finite MDP."""

import math
from collections.abc import Hashable
from copy import deepcopy
from functools import partial
from typing import get_args

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_transfer import _checks
from gym_transfer.data.tasks import goal_of
from gym_transfer.data.transition import Transition
from gym_transfer.mdp import FiniteMDP
from gym_transfer.mdp.export.choose import ExportMethod, export_exactly
from gym_transfer.mdp.export.sandbox import ObservationsHoldTime, Sandbox
from gym_transfer.mdp.export.table import check_state_limit
from gym_transfer.mdp.export.timed import without_clock
from gym_transfer.states import Codec, KeyFunction, as_key
from gym_transfer.states.minigrid import redraws_world
from gym_transfer.worlds.counted.model import WorldModel
from gym_transfer.worlds.counted.sampling import sample
from gym_transfer.wrappers.recorder import Recorder

_DEFAULT_STEPS = 100_000
_KEYS: gym.Space = gym.spaces.Sequence(gym.spaces.Discrete(1))  # a space without a shape, for states that are keys


class MDPExport(Recorder):
    """Export the wrapped environment, with all its wrappers, as a `FiniteMDP`.

    It changes nothing that an agent sees, and records the agent's transitions for ``method="observed"``.

    Args:
        env: An environment with Discrete actions.
        state_key: Maps an observation to its state; needed for continuous observations.
        max_states: The most states to record or export.

    >>> MDPExport(gym.make("FrozenLake-v1")).export()
    FiniteMDP(16 states, 4 actions, stochastic, exact, from model)
    """

    def __init__(self, env: gym.Env, state_key: KeyFunction | None = None, *, max_states: int = 100_000) -> None:
        RecordConstructorArgs.__init__(self, state_key=state_key, max_states=max_states)
        _checks.discrete_actions(env.action_space)
        self.known_goal: Hashable = None
        Recorder.__init__(self, env, self, state_key)
        self._state_key = state_key
        self._max_states = _checks.integer("max_states", max_states, 1)
        self._recorded = self._new_model()

    def _new_model(self) -> WorldModel:
        # The recorder hands over keys, which are observations only where those are the states' numbers.
        if Codec.of_env(self.env, self._state_key).numbered:
            return WorldModel(self.observation_space, self.action_space)
        return WorldModel(_KEYS, self.action_space, as_key)

    def goal_moved(self) -> None:
        """Drop the recorded steps, which belong to another MDP."""
        self._recorded = self._new_model()

    def begin(self, env: int, state: Hashable) -> None:
        if self._recorded.n_states <= self._max_states:  # the agent's run matters more than our record of it
            self._recorded.begin(env, state)

    def listen(self, transition: Transition) -> None:
        if self._recorded.n_states > self._max_states:
            return
        reward = transition.full_reward  # the MDP includes what the wrappers inside add
        if transition.terminated:
            reward = without_clock(self.env, transition.action, _checks.reward(reward))
        self._recorded.observe(
            transition.state, transition.action, reward, transition.next_state, transition.terminated
        )

    def export(
        self,
        method: ExportMethod = "auto",
        seed: int = 0,
        *,
        steps: int | None = None,
        max_states: int | None = None,
        progress: bool = True,
    ) -> FiniteMDP:
        """Return the MDP, leaving the environment exactly as it was, even in mid-episode.

        A time limit is no part of an MDP unless the observations hold the time. A goal reward that falls with time is
        exported in its constant form.

        Args:
            method: ``"model"`` reads the environment's own table through the wrappers and checks it against real
                steps. ``"search"`` enumerates a deterministic environment. ``"observed"`` estimates from transitions,
                and leaves untried actions unavailable. ``"auto"`` takes the first that fits; see the result's
                ``method`` and ``notes``.
            seed: Seeds the checks and the sampling. For MiniGrid it picks the world.
            steps: Steps to sample for an estimate, on top of the recorded ones. The default is 100,000, or none if
                ``"observed"`` was asked for and an agent has made transitions.
            max_states: Overrides the wrapper's limit.
            progress: Show a progress bar if it takes a while.

        Raises:
            ExportError: If the method asked for would give a wrong MDP, or there are too many states.
        """
        _checks.choice("method", method, get_args(ExportMethod))
        limit = _checks.optional_integer("max_states", max_states, 1) or self._max_states
        # The goal may have moved while this wrapper was frozen, or beneath it.
        self.dispatcher.see_goal(0, goal_of(self.env))
        self.dispatcher.tell_goal()
        if method == "observed":
            check_state_limit(self._recorded.n_states, min(limit, self._max_states))
        run = partial(self._export, method, _checks.integer("seed", seed), steps, limit, progress)
        try:
            return run(math.inf)
        except ObservationsHoldTime as clock:
            mdp = run(clock.deadline)
            mdp.notes += (f"the observations hold the time, so step {clock.deadline:g} ends an episode",)
            return mdp

    def _export(
        self, method: ExportMethod, seed: int, steps: int | None, limit: int, progress: bool, deadline: float
    ) -> FiniteMDP:
        exact_or_notes = export_exactly(self.env, self._state_key, method, seed, limit, progress, deadline)
        if isinstance(exact_or_notes, FiniteMDP):
            return exact_or_notes

        has_record = self._recorded.counts.steps > 0 and self._recorded.n_states <= self._max_states
        if has_record:
            world = deepcopy(self._recorded)
            default_steps = 0 if method == "observed" else _DEFAULT_STEPS
            fewest_steps = 0
        else:
            world = self._new_model()
            default_steps = _DEFAULT_STEPS
            fewest_steps = 1
        steps = _checks.integer("steps", default_steps if steps is None else steps, fewest_steps)
        if steps:
            with Sandbox(self.env, self._state_key, seed, deadline) as sandbox:
                sample(sandbox, world, steps, limit, progress)

        is_of_one_level = redraws_world(self.env) and not has_record  # an agent's own steps may come from any level
        mdp = world.to_mdp(exact_or_notes, seed if is_of_one_level else None)
        return mdp.with_codec(Codec.of_env(self.env, self._state_key).replace(states=mdp.keys))
