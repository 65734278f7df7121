"""Finding the teacher of a policy."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer.mdp import QTable
from gym_transfer.policy import check_policy, with_memory
from gym_transfer.sb3_view import is_model, takes_masks
from gym_transfer.states import Codec, batches
from gym_transfer.states.batches import Batch
from gym_transfer.teacher import Advice, Teacher


class _TableTeacher(Teacher):
    policy: QTable

    def advise(self, observations: Batch, is_first: np.ndarray | None = None) -> Advice:
        rows = self.policy.locate(observations)
        values = self.policy[rows].max(axis=1)
        is_known = (rows >= 0) & np.isfinite(values)
        return super().advise(observations)._replace(values=np.where(is_known, values, np.nan))


class _ModelTeacher(Teacher):
    """An SB3 model, which sees through its own wrappers."""

    def __init__(self, model: Any, observation_space: gym.Space, action_space: gym.Space) -> None:
        from gym_transfer.sb3_view.running import ModelPolicy  # this loads SB3

        super().__init__(model, observation_space, action_space)
        self._runner = ModelPolicy(model, observation_space)

    def _predict(self, observations: Batch, state: Any, is_first: np.ndarray | None) -> tuple[Any, Any]:
        if is_first is not None:
            return self._runner.act(observations, state, is_first, True, self.allowed)
        if takes_masks(self.policy):
            raise ValueError("this model needs action masks, and observations come without them; give it none")
        return self._runner.act(observations, None, np.ones(batches.length(observations), dtype=bool), True)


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
    policy = with_memory(policy)
    check_policy(policy, observation_space, action_space)
    if is_model(policy):
        Codec(None, policy.action_space).check_fits(observation_space, action_space, "policy")
        return _ModelTeacher(policy, observation_space, action_space)
    spaces_of(policy).check_fits(observation_space, action_space, "policy")
    if hasattr(policy, "as_teacher"):
        return policy.as_teacher(observation_space, action_space)
    if isinstance(policy, QTable):
        return _TableTeacher(policy, observation_space, action_space)
    return Teacher(policy, observation_space, action_space)
