"""Taking an unfinished episode up again in a new copy of its environment, after an agent was loaded."""

import json
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import storage
from gym_transfer.policy import plain_action
from gym_transfer.states import minigrid

LOST_EPISODE = (
    "replaying the unfinished episode did not bring the environment back to where the agent was saved, so that episode "
    "is cut off and a new one begins. The environment has other arguments, or state beside its np_random"
)


class EpisodeTrace:
    """Resets an agent's environment, and notes enough to bring a new copy of it to the same point.

    A file holds no environment. It holds the state of the environment's generator when the episode began, and the
    actions since. Replaying those is exact wherever nothing but ``np_random`` lasts from one episode to the next.

    Args:
        seed: Seed of the first reset.
        hold_level: Whether every reset gets that seed, if the environment would otherwise draw a new MiniGrid level.

    Attributes:
        actions: The actions of the present episode. The agent appends to it.
        has_begun: Whether the first reset has happened.
        needs_replay: Whether the agent was loaded, and its environment has yet to be brought to where it was.
    """

    def __init__(self, seed: int, hold_level: bool) -> None:
        self.seed = seed
        self.hold_level = hold_level
        self.actions: list[Any] = []
        self.needs_replay = False
        self.has_begun = False
        self._generator_state: Any = None  # from before the last reset; None if that was seeded

    def reset(self, env: gym.Env) -> Any:
        """Begin an episode, and return its first observation."""
        is_seeded = not self.has_begun or (self.hold_level and minigrid.redraws_world(env))
        self.has_begun = True
        self._generator_state = None if is_seeded else _generator_state(env)
        self.actions = []
        observation, _ = env.reset(seed=self.seed if is_seeded else None)
        return observation

    def replay(self, env: gym.Env, in_episode: bool) -> Any:
        """Bring ``env`` to where the agent was saved. Return its observation there, or None if it has none."""
        self.needs_replay = False
        if not self.has_begun:
            return None
        observation, _ = env.reset(seed=self.seed)
        if self._generator_state is not None:
            env.np_random.bit_generator.state = self._generator_state
            if in_episode:
                observation, _ = env.reset()
        if not in_episode:
            return None
        for action in self.actions:
            observation, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                return None
        return observation

    def to_parts(self, env: gym.Env, in_episode: bool) -> storage.Parts:
        """Return what a file holds. Between episodes nothing is replayed, so it holds the generator as it is now."""
        state = self._generator_state
        if self.has_begun and not in_episode and not self.needs_replay:
            state = _generator_state(env)
        header = {"has_begun": self.has_begun, "env_generator": json.dumps(state, default=np.ndarray.tolist)}
        return storage.Parts(header, {"actions": np.array(self.actions)})

    def restore(self, header: dict[str, Any], arrays: storage.Arrays, replay: bool) -> None:
        """Invert `to_parts`."""
        self.has_begun = header["has_begun"]
        self._generator_state = json.loads(header["env_generator"])
        self.actions = [plain_action(action) for action in arrays["actions"]]
        self.needs_replay = replay


def _generator_state(env: gym.Env) -> Any:
    generator = env.unwrapped.np_random
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return None
