"""Finding the teacher of a policy."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.mdp import QTable
from gym_transfer.policy import check_policy
from gym_transfer.states import Codec
from gym_transfer.states.batches import Batch
from gym_transfer.teacher import Advice, Teacher


class _TableTeacher(Teacher):
    policy: QTable

    def advise(self, observations: Batch, is_first: np.ndarray | None = None) -> Advice:
        rows = self.policy.locate(observations)
        values = self.policy[rows].max(axis=1)
        is_known = (rows >= 0) & np.isfinite(values)
        return super().advise(observations)._replace(values=np.where(is_known, values, np.nan))


def spaces_of(policy: Any) -> Codec:
    """Return the spaces that a policy was made for, as far as it tells them."""
    codec = getattr(policy, "codec", None)
    if not isinstance(codec, Codec):
        return Codec(getattr(policy, "observation_space", None), getattr(policy, "action_space", None))
    if codec.hidden:
        raise ValueError(
            "this policy reads its states from a MiniGrid environment and not from the observations, so no network "
            "can learn it from those; learn it under FullyObsWrapper, or wrap the environment in DiscreteObservation"
        )
    return codec


def teacher_of(policy: Any, observation_space: gym.Space, action_space: gym.Space) -> Teacher:
    """Return a policy's teacher, or refuse a policy that was made for other spaces."""
    check_policy(policy, observation_space, action_space)
    spaces_of(policy).check_fits(observation_space, action_space, "policy")
    if hasattr(policy, "as_teacher"):
        return policy.as_teacher(observation_space, action_space)
    if isinstance(policy, QTable):
        return _TableTeacher(policy, observation_space, action_space)
    return Teacher(policy, observation_space, action_space)
