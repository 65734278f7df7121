"""The wrapper that turns an environment into a finite MDP."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_transfer import _checks
from gym_transfer.mdp.export import export_mdp
from gym_transfer.mdp.sandbox import action_space, without_clock
from gym_transfer.mdp.tally import Tally, TooManyStates
from gym_transfer.states import KeyFunction, env_key

if TYPE_CHECKING:
    from gym_transfer.mdp import FiniteMDP


class MDPExport(gym.Wrapper, RecordConstructorArgs):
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
        gym.Wrapper.__init__(self, env)
        self._first_action = int(action_space(env).start)
        self._state_key, self._key = state_key, env_key(env, state_key)
        self._recorded = Tally(_checks.integer("max_states", max_states, 1))
        self._overflow: TooManyStates | None = None
        self._state: list[Hashable] = []  # empty between episodes

    def _record(self, record: Any, *entry: Any) -> None:
        try:
            record(*entry)
        except TooManyStates as error:  # the agent's run matters more than our record of it
            self._overflow = error

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        task = getattr(self.unwrapped, "task", None)
        observation, info = self.env.reset(seed=seed, options=options)
        if getattr(task, "goal", None) != getattr(getattr(self.unwrapped, "task", None), "goal", None):
            self._recorded, self._overflow = Tally(self._recorded.max_states), None  # another goal is another MDP
        self._state = [self._key(observation)]
        self._record(self._recorded.start, *self._state)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._state:
            key = self._key(observation)
            paid = without_clock(self.env, float(reward)) if terminated else float(reward)
            self._record(
                self._recorded.add, self._state[0], int(action) - self._first_action, key, paid, bool(terminated)
            )
            self._state = [] if terminated or truncated else [key]
        return observation, reward, terminated, truncated, info

    def export(
        self,
        method: str = "auto",
        seed: int = 0,
        *,
        steps: int | None = None,
        max_states: int | None = None,
        progress: bool = True,
    ) -> "FiniteMDP":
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
