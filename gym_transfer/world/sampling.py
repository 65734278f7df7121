"""Filling a world model with steps of our own, for an estimated export."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np
from tqdm.auto import tqdm

from gym_transfer.mdp.export.sandbox import Sandbox
from gym_transfer.mdp.export.tally import check_state_limit
from gym_transfer.world.model import WorldModel


def sample(box: Sandbox, world: WorldModel, steps: int, max_states: int, progress: bool) -> None:
    """Add ``steps`` real transitions to ``world``, taking in each state the action tried least there."""
    rng, episode = np.random.default_rng(box.seed), 0
    tries: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(box.n_actions))
    with tqdm(total=steps, desc="sampling", unit=" steps", delay=2, disable=not progress, leave=False) as bar:
        while steps > 0:
            world.begin(0, key := box.reset(episode, reseed=episode == 0))
            episode += 1
            for _ in range(min(box.episode_limit, steps)):
                action = int(np.argmin(tries[key] + rng.random(box.n_actions)))
                next_key, reward, terminated, truncated = box.step(action)
                world.observe(key, action + box.first_action, reward, next_key, terminated)
                check_state_limit(world.n_states, max_states)
                tries[key][action] += 1
                key, steps = next_key, steps - 1
                bar.update()
                if terminated or truncated:
                    break
