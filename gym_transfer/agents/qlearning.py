"""Tabular Q-learning."""

import math
import warnings
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_transfer import _checks
from gym_transfer.agents import kernels
from gym_transfer.agents.episodes import FOREVER, EpisodeLog
from gym_transfer.mdp import FiniteMDP, QTable
from gym_transfer.mdp.env import available_actions
from gym_transfer.mdp.tables import as_table, finite_table

_BLOCK = 2**16


def _mdp_of(env: gym.Env | FiniteMDP) -> object:
    """The MDP whose numbers the states have, as under `DiscreteObservation`; else the environment."""
    return env.get_wrapper_attr("mdp") if isinstance(env, gym.Env) and env.has_wrapper_attr("mdp") else env


class QLearning(EpisodeLog):
    """ε-greedy Q-learning on a Gymnasium environment with Discrete spaces, or, compiled, on a `FiniteMDP`.

    The arguments from ``q`` to ``ties`` are attributes too, and can be changed between calls of `learn`.

    Args:
        env: The environment or the MDP.
        q: The first table, which is copied; zeros by default. It may have a row for an appended terminal state.
        alpha: The learning rate.
        gamma: The discount.
        epsilon: The chance of a random action.
        epsilon_decay: Subtracted from ε at every step.
        epsilon_min: Where that decay stops.
        ties: Among equally good actions take a ``"random"`` one or the ``"first"``.
        max_steps: Cut episodes off after this many steps.
        seed: Seed of the agent and of the environment's first reset.

    Attributes:
        q: The table.
        steps: Steps taken so far.
        episode_returns: The return of each finished episode, without any bonus or shaping of ours.
        episode_lengths: The length of each.

    >>> agent = QLearning(gym.make("GymTransfer/Grid-v0", layout=["S.G"]), seed=0).learn(500)
    >>> agent.act(0), agent.act(1)
    (1, 1)
    """

    def __init__(
        self,
        env: gym.Env | FiniteMDP,
        q: ArrayLike | None = None,
        *,
        alpha: float = 0.1,
        gamma: float = 0.95,
        epsilon: float = 0.1,
        epsilon_decay: float = 0.0,
        epsilon_min: float = 0.0,
        ties: Literal["random", "first"] = "random",
        max_steps: int | None = None,
        seed: int = 0,
    ) -> None:
        self.env, self.alpha, self.gamma, self.ties = env, alpha, gamma, ties
        self.epsilon, self.epsilon_decay, self.epsilon_min = epsilon, epsilon_decay, epsilon_min
        self._read_settings()
        self._max_steps = FOREVER if max_steps is None else _checks.integer("max_steps", max_steps, 1)
        self._seed: int | None = _checks.integer("seed", seed)
        self._rng = np.random.default_rng([seed, 1])  # not the stream that the environment draws from the same seed
        self._first_state = self._first_action = 0
        if isinstance(env, FiniteMDP):
            self._mask, self._world = env.action_mask.copy(), kernels.compile_mdp(env, self._max_steps)
        else:
            self._read_spaces(env)
        self._shape, self._bars = self._mask.shape, np.where(self._mask, 0.0, -np.inf)
        self.q = np.zeros(self._shape) if q is None else self._adopt(q, stacklevel=3)
        self._check_table()
        super().__init__()
        self._scratch: tuple[np.ndarray, ...] = (np.zeros(0),) * 3
        self._state = -1

    def _read_settings(self) -> None:
        names = ("alpha", "gamma", "epsilon_decay", "epsilon_min", "epsilon")
        alpha, gamma, decay, least, self.epsilon = (_checks.number(name, getattr(self, name), 0, 1) for name in names)
        random_ties = _checks.choice("ties", self.ties, ("random", "first")) == "random"
        self._rules = kernels.Rules(alpha, gamma, decay, least, random_ties)

    def _adopt(self, q: ArrayLike, stacklevel: int) -> np.ndarray:
        table = finite_table(as_table(q, _mdp_of(self.env)))
        if isinstance(q, QTable) and q.gamma is not None and not math.isclose(q.gamma, self.gamma, rel_tol=1e-6):
            warnings.warn(
                f"q holds values for gamma={q.gamma:g}, which a learner with gamma={self.gamma:g} must first undo; "
                "give both the same discount",
                stacklevel=stacklevel,
            )
        return table

    def _read_spaces(self, env: Any) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be a Gymnasium environment or a FiniteMDP, got {env!r}")
        states, actions = env.observation_space, _checks.discrete_actions(env.action_space)
        if not isinstance(states, spaces.Discrete):
            raise ValueError(
                f"observations must be Discrete, got {states}; wrap the environment in DiscreteObservation"
            )
        self._first_state, self._first_action = int(states.start), int(actions.start)
        mask = available_actions(env)
        self._mask = np.ones((states.n, actions.n), dtype=bool) if mask is None else mask

    def _check_table(self) -> None:
        rows, columns = self._shape
        if isinstance(self.q, QTable):  # the attribute has been set
            self.q = self._adopt(self.q, stacklevel=4)
        if np.shape(self.q) not in ((rows, columns), (rows + 1, columns)):
            raise ValueError(
                f"q must have shape {self._shape}, or one more row, got {np.shape(self.q)}; see transfer_q"
            )
        self.q = np.require(self.q, float, ["C", "W"])
        if not np.isfinite(self.q).all():  # the attribute may have been set, and the kernels check nothing
            self.q = finite_table(as_table(self.q))

    def _index(self, observation: Any) -> int:
        if not 0 <= (state := int(observation) - self._first_state) < self._shape[0]:
            raise ValueError(f"observation {observation!r} is not one of the {self._shape[0]} states")
        return state

    def act(self, observation: int) -> int:
        """The greedy action, the first on ties."""
        state = self._index(observation)
        return int(np.argmax(self.q[state] + self._bars[state])) + self._first_action

    def learn(
        self, steps: int | None = None, *, episodes: int | None = None, until_length: float | None = None
    ) -> "QLearning":
        """Learn until the first of the given limits, and return the agent.

        A later call goes on in the same episode, so evaluate on another copy of the environment.

        Args:
            steps: Stop after this many more steps.
            episodes: Stop after this many more episodes.
            until_length: Stop once the last 20 episodes took at most this many steps on average.
        """
        last_step, last_episode = self._limits(steps, episodes)
        goal = 0.0 if until_length is None else _checks.number("until_length", until_length, 1)
        self._read_settings()
        self._check_table()
        run = self._run_compiled if isinstance(self.env, FiniteMDP) else self._run_environment
        block, stopped = _BLOCK if episodes is None else 256, False
        while self.steps < last_step and not stopped:
            stopped, block = run(min(last_step - self.steps, block), last_episode, goal), min(2 * block, _BLOCK)
        return self

    def _run_compiled(self, steps: int, last_episode: int, until_length: float) -> bool:
        world, recent = self._world, self.episode_lengths[-kernels.WINDOW :]
        if len(self._scratch[0]) < steps:  # fresh pages for every block are slow
            size = kernels.WINDOW + steps
            self._scratch = np.empty((steps, 3 if world.noisy else 1)), np.empty(size, dtype=np.int64), np.empty(size)
        draws, lengths, returns = self._scratch
        draws = self._rng.random(out=draws[:steps])  # the action, then the start and the outcome if those are random
        lengths[: len(recent)] = recent
        now = (self._state, self._length, self._return, self.epsilon)
        taken, done, stopped, now = kernels.run(
            self.q,
            self._bars,
            tuple(range(self._shape[1] if self._shape[1] <= 8 else 0)),
            world,
            self._rules,
            draws,
            now,
            lengths,
            returns,
            len(recent),
            last_episode - self.episodes,
            until_length,
        )
        self._state, self._length, self._return, self.epsilon = now
        self.steps += taken
        self.episode_lengths += lengths[len(recent) : done].tolist()
        self.episode_returns += returns[len(recent) : done].tolist()
        return stopped

    def _run_environment(self, steps: int, last_episode: int, until_length: float) -> bool:
        env: Any = self.env
        q, bars, rules = self.q, self._bars, self._rules
        for draw in self._rng.random(steps).tolist():
            if self._state < 0:
                self._state, self._seed = self._index(env.reset(seed=self._seed)[0]), None
            action = kernels.choose(q, bars, self._state, self.epsilon, rules.random_ties, draw)
            observation, reward, terminated, truncated, info = env.step(action + self._first_action)
            if not math.isfinite(reward := _checks.reward(reward)):
                raise ValueError(f"the environment paid the reward {reward} in step {self.steps + 1}")
            end = self._index(observation)
            kernels.update(q, bars, self._state, action, reward, end, bool(terminated), rules.alpha, rules.gamma)
            if self.epsilon > rules.epsilon_min:
                self.epsilon = max(rules.epsilon_min, self.epsilon - rules.epsilon_decay)
            over = terminated or truncated or self._length + 1 == self._max_steps
            self._state = -1 if over else end
            self._note_step(float(info.get("extrinsic_reward", reward)), over)
            if over:
                recent = self.episode_lengths[-kernels.WINDOW :]
                if self.episodes == last_episode or (
                    len(recent) == kernels.WINDOW and sum(recent) <= len(recent) * until_length
                ):
                    return True
        return False
