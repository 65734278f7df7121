"""Tabular Q-learning."""

import math
import warnings
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gym_transfer import _checks, storage
from gym_transfer.data.episode_log import FOREVER, EpisodeLog
from gym_transfer.data.episode_trace import LOST_EPISODE, EpisodeTrace
from gym_transfer.mdp import FiniteMDP, QTable
from gym_transfer.mdp.env import available_actions
from gym_transfer.mdp.qtable import drawn_best
from gym_transfer.mdp.tables import as_table, finite_table
from gym_transfer.policy import Prediction
from gym_transfer.states import Codec
from gym_transfer.transfer import qlearning_kernels
from gym_transfer.transfer.extension import USUAL_GAMMA

# Random numbers are drawn for so many steps at once. Under a limit on episodes, blocks start small and double.
_LARGEST_BLOCK = 2**16
_FIRST_BLOCK = 256
# The compiled loop is unrolled for up to so many actions.
_MOST_UNROLLED_ACTIONS = 8
_BETWEEN_EPISODES = -1
_SETTINGS = ("alpha", "gamma", "epsilon", "epsilon_decay", "epsilon_min", "ties")


def _mdp_of(env: gym.Env | FiniteMDP) -> object:
    """The MDP whose numbers the states have, as under `DiscreteObservation`; otherwise the environment itself."""
    if isinstance(env, gym.Env) and env.has_wrapper_attr("mdp"):
        return env.get_wrapper_attr("mdp")
    return env


class QLearning(EpisodeLog):
    """ε-greedy Q-learning on a Gymnasium environment with Discrete spaces, or, compiled, on a `FiniteMDP`.

    The arguments from ``q`` to ``ties`` are attributes too, and can be changed between calls of `learn`.

    Args:
        env: The environment or the MDP.
        q: The first table, which is copied; zeros by default. It may have a row for an appended terminal state.
        alpha: The learning rate.
        gamma: The discount. The default is that of ``q``, if it knows its own, and else 0.95.
        epsilon: The chance of a random action.
        epsilon_decay: Subtracted from ε at every step.
        epsilon_min: Where that decay stops.
        ties: Among equally good actions take a ``"random"`` one or the ``"first"``.
        max_steps: Cut episodes off after this many steps.
        seed: Seed of the agent and of the environment's first reset.

    Attributes:
        q: The values, as a plain array that `learn` changes in place. `table` gives a copy that knows its spaces.
        codec: The environment's spaces, or the MDP's codec.
        steps: Steps taken so far.
        episode_returns: The return of each finished episode, without any bonus or shaping of ours.
        episode_lengths: The length of each.

    >>> agent = QLearning(gym.make("GymTransfer/Grid-v0", layout=["S.G"]), seed=0).learn(500)
    >>> agent.act(0), agent.predict([0, 1]).actions
    (1, array([1, 1]))
    """

    def __init__(
        self,
        env: gym.Env | FiniteMDP,
        q: ArrayLike | None = None,
        *,
        alpha: float = 0.1,
        gamma: float | None = None,
        epsilon: float = 0.1,
        epsilon_decay: float = 0.0,
        epsilon_min: float = 0.0,
        ties: Literal["random", "first"] = "random",
        max_steps: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.env = env
        self.alpha = alpha
        if gamma is None:
            gamma = q.gamma if isinstance(q, QTable) and q.gamma is not None else USUAL_GAMMA
        self.gamma = gamma
        self.epsilon = epsilon
        self.epsilon_decay = epsilon_decay
        self.epsilon_min = epsilon_min
        self.ties = ties
        self._read_settings()
        self._max_steps = _checks.optional_integer("max_steps", max_steps, 1) or FOREVER
        self._trace = EpisodeTrace(_checks.integer("seed", seed), hold_level=False)
        self._rng = np.random.default_rng([seed, 1])  # not the stream that the environment draws from the same seed

        self._first_state = 0
        self._first_action = 0
        if isinstance(env, FiniteMDP):
            self.codec = env.codec
            self._compiled_mdp = qlearning_kernels.compile_mdp(env, self._max_steps)
            available = env.action_mask
        else:
            available = self._read_spaces(env)
        self._shape = available.shape
        self._penalties = np.where(available, 0.0, -np.inf)

        self.q = np.zeros(self._shape) if q is None else self._adopt(q)
        self._check_table()
        self._buffers: tuple[np.ndarray, ...] = (np.zeros(0),) * 3
        self._state = _BETWEEN_EPISODES

    def _read_settings(self) -> None:
        self.epsilon = _checks.number("epsilon", self.epsilon, 0, 1)
        self._rules = qlearning_kernels.Rules(
            alpha=_checks.number("alpha", self.alpha, 0, 1),
            gamma=_checks.number("gamma", self.gamma, 0, 1),
            epsilon_decay=_checks.number("epsilon_decay", self.epsilon_decay, 0, 1),
            epsilon_min=_checks.number("epsilon_min", self.epsilon_min, 0, 1),
            random_ties=_checks.choice("ties", self.ties, ("random", "first")) == "random",
        )

    def _read_spaces(self, env: Any) -> np.ndarray:
        """Take in an environment's spaces, and return which actions are available in each state."""
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be a Gymnasium environment or a FiniteMDP, got {env!r}")
        states = env.observation_space
        actions = _checks.discrete_actions(env.action_space)
        if not isinstance(states, spaces.Discrete):
            raise ValueError(
                f"observations must be Discrete, got {states}; wrap the environment in DiscreteObservation"
            )
        self.codec = Codec(states, actions)
        self._first_state = self.codec.first_state
        self._first_action = self.codec.first_action
        available = available_actions(env)
        if available is None:
            return np.ones((states.n, actions.n), dtype=bool)
        return available

    def _adopt(self, q: ArrayLike) -> np.ndarray:
        table = finite_table(as_table(q, _mdp_of(self.env)))
        if isinstance(q, QTable) and q.gamma is not None and not math.isclose(q.gamma, self.gamma, rel_tol=1e-6):
            raise ValueError(
                f"q holds values for gamma={q.gamma:g}, which a learner with gamma={self.gamma:g} must first undo; "
                "give both the same discount or, if you mean it, pass q[:]"
            )
        return table

    def _check_table(self) -> None:
        """The user may have set ``q`` to anything, and the kernels check nothing."""
        rows, columns = self._shape
        if isinstance(self.q, QTable):
            self.q = self._adopt(self.q)
        if np.shape(self.q) not in ((rows, columns), (rows + 1, columns)):
            raise ValueError(
                f"q must have shape {self._shape}, or one more row, got {np.shape(self.q)}; see transfer_q"
            )
        self.q = np.require(self.q, float, ["C", "W"])
        if not np.isfinite(self.q).all():
            self.q = finite_table(as_table(self.q))

    # Acting

    @cached_property
    def _ties_rng(self) -> np.random.Generator:
        """Evaluating must not change what is learned, so `predict` has its own generator."""
        return np.random.default_rng([self._trace.seed, 2])

    def _index(self, observation: Any) -> int:
        state = int(observation) - self._first_state
        if not 0 <= state < self._shape[0]:
            raise ValueError(f"observation {observation!r} is not one of the {self._shape[0]} states")
        return state

    def act(self, observation: int) -> int:
        """Return the greedy action, the first on ties. On an MDP it takes a state's number and gives a column."""
        state = self._index(observation)
        return int(np.argmax(self.q[state] + self._penalties[state])) + self._first_action

    @property
    def table(self) -> QTable:
        """A copy of ``q`` that knows its discount and its spaces. Unavailable actions are worth ``-inf``."""
        self._check_table()
        has_actions = (self._penalties == 0).any(axis=1, keepdims=True)
        values = self.q[: self._shape[0]] + np.where(has_actions, self._penalties, 0)
        return QTable(values, self.gamma, codec=self.codec)

    def locate(self, observation: Any) -> np.ndarray:
        """Return the row of one observation, or of each in a batch; -1 for an unknown state."""
        return self.codec.locate(observation, self._shape[0])

    def predict(
        self, observation: Any, state: None = None, episode_start: object = None, deterministic: bool = True
    ) -> Prediction:
        """Return the greedy action for one observation, or for each in a batch, as `QTable.predict` does.

        An agent that learned on an exported MDP takes the observations of the environment that it came from.
        """
        rows = self.locate(observation)
        values = self.q[rows] + self._penalties[rows]
        if not deterministic:
            return Prediction(self.codec.action(drawn_best(values, rows >= 0, self._ties_rng)))
        best = np.argmax(values, axis=-1)
        return Prediction(self.codec.action(np.where(rows < 0, 0, best)))

    # Learning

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
        wanted_length = 0.0 if until_length is None else _checks.number("until_length", until_length, 1)
        self._read_settings()
        self._check_table()
        if self._trace.needs_replay:
            self._resume()

        run = self._run_compiled if isinstance(self.env, FiniteMDP) else self._run_environment
        block = _LARGEST_BLOCK if episodes is None else _FIRST_BLOCK
        stopped = False
        while self.steps < last_step and not stopped:
            stopped = run(min(last_step - self.steps, block), last_episode, wanted_length)
            block = min(2 * block, _LARGEST_BLOCK)
        return self

    def _run_compiled(self, steps: int, last_episode: int, until_length: float) -> bool:
        """Take up to ``steps`` in the MDP, and return whether a stopping rule was met."""
        mdp = self._compiled_mdp
        if len(self._buffers[0]) < steps:  # the buffers are kept, because fresh pages for every block are slow
            draws_per_step = 3 if mdp.noisy else 1  # the action, and the start and the outcome if those are random
            size = qlearning_kernels.WINDOW + steps
            self._buffers = (np.empty((steps, draws_per_step)), np.empty(size, dtype=np.int64), np.empty(size))
        draws, lengths, returns = self._buffers
        draws = self._rng.random(out=draws[:steps])
        recent = self.episode_lengths[-qlearning_kernels.WINDOW :]
        lengths[: len(recent)] = recent
        n_actions = self._shape[1]
        unrolled_actions = tuple(range(n_actions)) if n_actions <= _MOST_UNROLLED_ACTIONS else ()

        taken, n_listed, stopped, position = qlearning_kernels.run(
            self.q,
            self._penalties,
            unrolled_actions,
            mdp,
            self._rules,
            draws,
            (self._state, self._length, self._return, self.epsilon),
            lengths,
            returns,
            len(recent),
            last_episode - self.episodes,
            until_length,
        )
        self._state, self._length, self._return, self.epsilon = position
        self.steps += taken
        self.episode_lengths += lengths[len(recent) : n_listed].tolist()
        self.episode_returns += returns[len(recent) : n_listed].tolist()
        return stopped

    def _run_environment(self, steps: int, last_episode: int, until_length: float) -> bool:
        """Take up to ``steps`` in the environment, and return whether a stopping rule was met."""
        env: Any = self.env
        q = self.q
        penalties = self._penalties
        rules = self._rules
        for draw in self._rng.random(steps).tolist():
            if self._state == _BETWEEN_EPISODES:
                self._state = self._index(self._trace.reset(env))
            column = qlearning_kernels.choose(q, penalties, self._state, self.epsilon, rules.random_ties, draw)
            action = column + self._first_action
            observation, reward, terminated, truncated, info = env.step(action)
            self._trace.actions.append(action)
            reward = _checks.reward(reward)
            if not math.isfinite(reward):
                raise ValueError(f"the environment paid the reward {reward} in step {self.steps + 1}")

            next_state = self._index(observation)
            terminated = bool(terminated)
            qlearning_kernels.update(
                q, penalties, self._state, column, reward, next_state, terminated, rules.alpha, rules.gamma
            )
            if self.epsilon > rules.epsilon_min:
                self.epsilon = max(rules.epsilon_min, self.epsilon - rules.epsilon_decay)

            is_last = terminated or truncated or self._length + 1 == self._max_steps
            self._state = _BETWEEN_EPISODES if is_last else next_state
            self._note_step(float(info.get("extrinsic_reward", reward)), is_last)
            if is_last and (self.episodes == last_episode or self._episodes_are_short(until_length)):
                return True
        return False

    def _episodes_are_short(self, length: float) -> bool:
        recent = self.episode_lengths[-qlearning_kernels.WINDOW :]
        return len(recent) == qlearning_kernels.WINDOW and sum(recent) <= qlearning_kernels.WINDOW * length

    # Storing

    def _resume(self) -> None:
        env: Any = self.env
        in_episode = self._state != _BETWEEN_EPISODES
        observation = self._trace.replay(env, in_episode)
        if in_episode and (observation is None or self._index(observation) != self._state):
            warnings.warn(LOST_EPISODE, stacklevel=3)
            self._end_episode()
            self._state = _BETWEEN_EPISODES

    def _task_identity(self) -> Any:
        """What the environment or the MDP that a loaded agent is given must share with this one."""
        if isinstance(self.env, FiniteMDP):
            return self.env.fingerprint
        return self.codec.identity()

    def save(self, path: storage.PathLike) -> None:
        """Write the table, the settings, the episodes so far and the random generators."""
        self._read_settings()
        self._check_table()
        header, arrays = self._log_to_parts()
        header["settings"] = {name: np.array(getattr(self, name)).item() for name in _SETTINGS}
        header["settings"] |= {"max_steps": self._max_steps, "seed": self._trace.seed}
        header["task"] = self._task_identity()
        header["state"] = int(self._state)
        header["generator"] = self._rng.bit_generator.state
        arrays["q"] = self.q
        if isinstance(self.env, gym.Env):
            trace = self._trace.to_parts(self.env, in_episode=self._state != _BETWEEN_EPISODES)
            header |= trace.header
            arrays |= trace.arrays
        storage.save(path, "q-learning", header, arrays)

    @classmethod
    def load(cls, path: storage.PathLike, env: gym.Env | FiniteMDP, *, replay: bool = True) -> "QLearning":
        """Read what `save` wrote. The agent then goes on exactly as it would have without the pause.

        Args:
            path: The file.
            env: The MDP, or an environment made with the same arguments.
            replay: Before the next step, reset ``env`` and repeat the actions of the unfinished episode. Turn this off
                if ``env`` is the very object that the agent ran in, and nothing has touched it since.
        """

        def build(header: dict[str, Any], arrays: storage.Arrays) -> "QLearning":
            agent = cls(env, **header["settings"])
            if agent._task_identity() != header["task"]:
                raise ValueError(f"it was saved on another MDP, or on an environment with other spaces than {env}")
            agent.q = arrays["q"]
            agent._check_table()
            agent._restore_log(header, arrays)
            agent._state = _checks.integer("its state", header["state"], _BETWEEN_EPISODES, agent._shape[0] - 1)
            agent._rng.bit_generator.state = header["generator"]
            if isinstance(env, gym.Env):
                agent._trace.restore(header, arrays, replay)
            return agent

        return storage.load(path, "q-learning", build)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "codec" in state:
            vars(self).update(state)
            return
        # Earlier releases had no `save`, so users pickled their agents. Those hold other private attributes.
        QLearning.__init__(self, state["env"], seed=state["_seed"] or 0)
        vars(self).update({name: value for name, value in state.items() if name in vars(self)})
        if isinstance(self.env, FiniteMDP):
            self._compiled_mdp = state["_world"]
        self._trace.has_begun = state["_seed"] is None
