import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
from gymnasium import spaces
from minigrid.core.world_object import Key

import gym_transfer as gt
from gym_transfer.states import ObservationKey, as_key, env_key

SPACES = [
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
    spaces.Box(0, 1, (2, 2), np.int32),
    spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]),
    spaces.Dict(a=spaces.Discrete(2), b=spaces.MultiDiscrete([2, 2])),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_keys_are_equal_exactly_when_observations_are(space):
    space.seed(0)
    samples = [space.sample() for _ in range(60)]
    pairs = {(ObservationKey(space)(x), spaces.flatten(space, x).tobytes()) for x in samples}
    assert len(pairs) == len({key for key, _ in pairs}) == len({flat for _, flat in pairs}) > 1


def test_long_arrays_are_keyed_by_value():
    values = np.arange(100)
    assert as_key(values) == as_key(values.astype(np.uint8)) == as_key(values.astype(np.float32))
    assert len({as_key(values), as_key(values + 256), as_key(values + 0.5)}) == 3


def test_continuous_observations_need_bins():
    box = spaces.Box(-1.0, 1.0, (2,))
    with pytest.raises(ValueError, match="BinningKey"):
        ObservationKey(spaces.Dict(x=box))
    assert gt.BinningKey(box, [2, 4])([-5, 0.49]) == (0, 2)
    with pytest.raises(ValueError, match="finite low="):
        gt.BinningKey(gym.make("CartPole-v1").observation_space)
    for key in (gt.BinningKey(box), as_key):
        with pytest.raises(ValueError, match="NaN"):
            key(np.array([0, np.nan]))


def test_minigrid_key_sees_heading_and_load_but_not_the_clock():
    env = gym.make("MiniGrid-Empty-5x5-v0")
    key = env_key(env)
    first = key(env.reset(seed=0)[0])
    turns = [key(env.step(0)[0]) for _ in range(4)]
    assert len(set(turns)) == 4
    assert turns[-1] == first
    env.unwrapped.carrying = Key()
    assert key(None) != first
