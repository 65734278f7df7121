"""The listener that turns a recorder's steps into `Trajectories`."""

from collections.abc import Hashable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_transfer import _checks
from gym_transfer.data import columns
from gym_transfer.data.readers.episodes import Fields
from gym_transfer.data.transition import Transition
from gym_transfer.mdp.export.timed import without_clock


class Sight(NamedTuple):
    """A copy of an observation, and the hidden states behind it, as `Trajectories` names them."""

    observation: Any
    hidden_states: dict[str, bytes]


@dataclass
class Episode:
    """What has been recorded of one episode."""

    goal: Hashable
    sights: list[Sight]
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False


class Collector:
    """The listener that keeps the steps, up to a limit.

    Attributes:
        running: The present episode of each environment.
        known_goal: The goal of the episode that begins next, which the recorder keeps up to date.
    """

    keeps_each_goal = True

    def __init__(self, limit: int, single_env: gym.Env | None) -> None:
        self.limit = limit
        self.single_env = single_env
        self.steps = 0
        self.known_goal: Hashable = None
        self.running: dict[int, Episode] = {}
        self._episodes: list[Episode] = []

    def goal_moved(self) -> None:
        """Nothing is forgotten, because each episode keeps its own goal."""

    def begin(self, env: int, state: Any) -> None:
        self.running[env] = Episode(self.known_goal, [state])
        self._episodes.append(self.running[env])

    def listen(self, transition: Transition) -> None:
        if self.steps == self.limit:
            return
        reward = _checks.reward(transition.reward)
        if transition.terminated and self.single_env is not None:
            reward = without_clock(self.single_env, transition.action, reward)
        episode = self.running[transition.env]
        episode.sights.append(transition.next_state)
        episode.actions.append(deepcopy(transition.action))
        episode.rewards.append(reward)
        episode.terminated = bool(transition.terminated)
        self.steps += 1

    def fields(self, observation_space: gym.Space, action_space: gym.Space) -> Fields:
        """Return what was recorded."""
        episodes = [episode for episode in self._episodes if episode.actions]
        sights = [sight for episode in episodes for sight in episode.sights]
        observations = [sight.observation for sight in sights]
        actions = [action for episode in episodes for action in episode.actions]
        hidden_states = {}
        for kind in sights[0].hidden_states:
            keys = b"".join(sight.hidden_states[kind] for sight in sights)
            hidden_states[kind] = np.frombuffer(keys, np.uint8).reshape(len(sights), -1).copy()

        lengths = np.array([len(episode.actions) for episode in episodes])
        terminated = np.zeros(self.steps, dtype=bool)
        terminated[np.cumsum(lengths) - 1] = [episode.terminated for episode in episodes]
        return {
            "observations": columns.read_recorded("observations", observations, observation_space),
            "actions": columns.read_recorded("actions", actions, action_space),
            "rewards": columns.read_rewards([reward for episode in episodes for reward in episode.rewards]),
            "terminated": terminated,
            "lengths": lengths,
            "begins_at_reset": np.ones(len(episodes), dtype=bool),
            "end_is_seen": np.ones(len(episodes), dtype=bool),
            "goals": tuple(episode.goal for episode in episodes),
            "hidden_states": hidden_states,
            "observation_space": observation_space,
            "action_space": action_space,
        }
