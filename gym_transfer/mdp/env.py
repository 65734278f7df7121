"""A finite MDP as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_transfer import _checks
from gym_transfer.envs.grid import Outcome
from gym_transfer.mdp.finite import FiniteMDP, check_mdp


def start_chances(mdp: FiniteMDP) -> np.ndarray:
    """``mdp.initial`` over the states in which an agent can act."""
    chances = mdp.initial * mdp.action_mask.any(axis=1)
    if not chances.any():
        raise ValueError("no initial state of this MDP has an available action; set initial= to states that do")
    return chances / chances.sum()


class MDPEnv(gym.Env):
    """Run a `FiniteMDP`. Observation i is state i, and ``info["action_mask"]`` marks the available actions.

    An episode is truncated on entering a state whose actions an estimate never tried.

    Args:
        mdp: The MDP.
        max_steps: Steps until truncation, if there is a limit.
    """

    def __init__(self, mdp: FiniteMDP, max_steps: int | None = None) -> None:
        self.mdp = check_mdp("mdp", mdp)
        self.max_steps = _checks.optional_integer("max_steps", max_steps, 1) or np.inf
        self.observation_space = spaces.Discrete(mdp.n_states)
        self.action_space = spaces.Discrete(mdp.n_actions)
        self.initial_state_distrib = start_chances(mdp)
        self.s: int = -1
        self.step_count = 0

    def action_masks(self) -> np.ndarray:
        """The available actions, under the name that MaskablePPO looks for; shape (actions,)."""
        return self.mdp.action_mask[self.s].copy()

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        """The model: each outcome of an action."""
        mdp = self.mdp
        table = mdp.transitions
        pair = state * mdp.n_actions + action
        entries = slice(table.indptr[pair], table.indptr[pair + 1])
        next_states = table.indices[entries]
        columns = (table.data[entries], next_states, mdp.outcome_rewards[entries], mdp.terminal[next_states])
        return list(map(Outcome, *(column.tolist() for column in columns)))

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.mdp.action_mask[self.s].astype(np.int8)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        if options:
            raise ValueError(f"MDPEnv has no reset options, got {options!r}")
        super().reset(seed=seed)
        self.s = int(self.np_random.choice(self.mdp.n_states, p=self.initial_state_distrib))
        self.step_count = 0
        return self.s, self._info()

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self.s < 0:
            raise gym.error.ResetNeeded("call reset() before step()")
        outcomes = self.outcomes(self.s, _checks.action(action, self.mdp.n_actions))
        if not outcomes:
            available = np.flatnonzero(self.action_masks()).tolist()
            raise ValueError(f"action {action} is unavailable in state {self.s}; the available ones are {available}")
        outcome = self._draw(outcomes)
        self.s = outcome.next_state
        self.step_count += 1
        cannot_go_on = self.step_count >= self.max_steps or not self.mdp.action_mask[self.s].any()
        truncated = cannot_go_on and not outcome.terminated
        return self.s, outcome.reward, outcome.terminated, truncated, self._info()

    def _draw(self, outcomes: list[Outcome]) -> Outcome:
        left = self.np_random.random()
        for outcome in outcomes:
            left -= outcome.probability
            if left < 0:
                return outcome
        return outcomes[-1]  # the probabilities may sum to a little less than 1


def available_actions(env: gym.Env) -> np.ndarray | None:
    """The action mask, shape (states, actions), if ``env`` is an `MDPEnv` whose spaces no wrapper has changed."""
    base = env.unwrapped
    has_same_spaces = env.observation_space is base.observation_space and env.action_space is base.action_space
    if isinstance(base, MDPEnv) and has_same_spaces:
        return base.mdp.action_mask.copy()
    return None
