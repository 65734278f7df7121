"""The wrapper that turns an environment into a finite MDP."""

from collections.abc import Hashable
from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_transfer import _checks
from gym_transfer.mdp import FiniteMDP
from gym_transfer.mdp.export.choose import Method, export_mdp
from gym_transfer.mdp.export.sandbox import without_clock
from gym_transfer.mdp.export.tally import Tally, TooManyStates
from gym_transfer.states import KeyFunction
from gym_transfer.world.experience import Transition
from gym_transfer.wrappers.recorder import Recorder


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
        self._state_key, self._first_action = state_key, int(_checks.discrete_actions(env.action_space).start)
        Recorder.__init__(self, env, self, state_key)
        self._recorded = Tally(_checks.integer("max_states", max_states, 1))
        self._overflow: TooManyStates | None = None
        self._goal = None

    def _record(self, record: Any, *entry: Any) -> None:
        try:
            record(*entry)
        except TooManyStates as error:  # the agent's run matters more than our record of it
            self._overflow = error

    def begin(self, env: int, state: Hashable) -> None:
        if self._goal != (goal := getattr(getattr(self.unwrapped, "task", None), "goal", None)):  # another MDP
            self._goal, self._recorded, self._overflow = goal, Tally(self._recorded.max_states), None
        self._record(self._recorded.start, state)

    def listen(self, transition: Transition) -> None:
        _, state, action, _, end, terminated, _, _, reward = transition
        paid = without_clock(self.env, _checks.reward(reward)) if terminated else _checks.reward(reward)
        self._record(self._recorded.add, state, int(action) - self._first_action, end, paid, bool(terminated))

    def export(
        self,
        method: Method = "auto",
        seed: int = 0,
        *,
        steps: int | None = None,
        max_states: int | None = None,
        progress: bool = True,
    ) -> FiniteMDP:
        """Return the MDP, leaving the environment exactly as it was, even in mid-episode.

        Time limits are no part of an MDP, and a goal reward that falls with time is exported in its constant form.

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
        if method == "observed" and self._overflow is not None:
            raise self._overflow
        limit = self._recorded.max_states if max_states is None else max_states
        recorded = self._recorded if self._overflow is None else Tally(limit)
        return export_mdp(self.env, self._state_key, recorded, method, seed, steps, limit, progress)
