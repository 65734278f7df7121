"""Stable-Baselines3's policies as students of any other policy. They are known by their parts, as sb3-contrib's are."""

import math
from typing import Any

import torch

from gym_transfer.states.batches import Batch
from gym_transfer.warm_start.students import NOISE, Answer, Student

# DQN's best action should lead by a third of the values' deviation, which is 3.6 such temperatures with four actions.
_TEMPERATURE = 0.1
# SAC's entropy should add about this share of the values' deviation to them. Ten times as much keeps its actions from
# their bounds, where the quickest ones often lie.
_SHARE_OF_ENTROPY = 0.01


class PolicyStudent(Student):
    """The policy of a model."""

    def __init__(self, model: Any, critics: list[torch.nn.Module]) -> None:
        super().__init__(model.policy, model.action_space, critics)
        self.model = model
        self.policy = model.policy

    def tensors(self, inputs: Batch) -> Any:
        tensors, _ = self.policy.obs_to_tensor(inputs)
        return tensors

    def actor_weights(self) -> list[torch.Tensor]:
        """Return the weights that decide its actions."""
        raise NotImplementedError


class _ActorCritic(PolicyStudent):
    """PPO, A2C, TRPO or MaskablePPO."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, [model.policy.value_net])
        if self.policy.squash_output:  # its actions then lie in [-1, 1], and not in the environment's own units
            self.middle = torch.zeros_like(self.middle)
            self.half_range = torch.ones_like(self.half_range)

    def prepare(self) -> None:
        if not self.actions.are_discrete and not self.model.use_sde:
            self.policy.log_std.data.copy_((NOISE * self.half_range).log())

    def answer(self, inputs: Batch, tried: torch.Tensor | None = None) -> Answer:
        actions, values, _ = self.policy(self.tensors(inputs), deterministic=True)
        distribution = self.policy.action_dist.distribution
        if self.actions.are_discrete:
            return Answer(distribution.logits, values)
        choices = (actions.flatten(1) - self.middle) / self.half_range
        return Answer(choices, values, distribution.stddev / self.half_range)

    def actor_weights(self) -> list[torch.Tensor]:
        policy = self.policy
        parts = (policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net)
        return [weight for part in parts for weight in part.parameters()]


class _ActorWithQCritics(PolicyStudent):
    """SAC, TD3, DDPG, TQC or CrossQ."""

    values_actions = True

    def __init__(self, model: Any) -> None:
        super().__init__(model, model.policy.critic.q_networks)

    def answer(self, inputs: Batch, tried: torch.Tensor | None = None) -> Answer:
        tensors = self.tensors(inputs)
        actor = self.policy.actor
        if hasattr(actor, "action_dist"):
            answer = Answer(actor(tensors, deterministic=True), None, actor.action_dist.distribution.stddev)
        else:
            answer = Answer(actor(tensors))
        if tried is None:
            return answer
        values = self.policy.critic(tensors, tried)
        if isinstance(values, tuple):
            values = torch.cat(values, dim=1)
        return answer._replace(values=values.flatten(1))

    def finish(self, mean: float, deviation: float) -> None:
        super().finish(mean, deviation)
        for name in ("actor", "critic"):
            target = getattr(self.policy, f"{name}_target", None)
            if target is not None:
                target.load_state_dict(getattr(self.policy, name).state_dict())
        # SAC's weight of the entropy starts at 1, which would outweigh most tasks' rewards and undo the actor.
        if getattr(self.model, "log_ent_coef", None) is not None:
            weight = _SHARE_OF_ENTROPY * deviation * max(1 - self.model.gamma, 1e-3)
            self.model.log_ent_coef.data.fill_(math.log(weight))

    def actor_weights(self) -> list[torch.Tensor]:
        return list(self.policy.actor.parameters())


class _QNetwork(PolicyStudent):
    """DQN or QR-DQN."""

    def __init__(self, model: Any, name: str) -> None:
        self.network = getattr(model.policy, name)
        self.target = getattr(model.policy, f"{name}_target")
        super().__init__(model, [self.network])

    def answer(self, inputs: Batch, tried: torch.Tensor | None = None) -> Answer:
        outputs = self.network(self.tensors(inputs))
        quantiles = outputs.reshape(len(outputs), -1, self.actions.width)
        return Answer(quantiles.mean(dim=1) / _TEMPERATURE, quantiles.amax(dim=2))

    def behavior(self, inputs: Batch) -> torch.Tensor:
        """Its values have no fixed scale, so only its greedy action counts."""
        chosen = self.answer(inputs).choices.argmax(dim=1)
        return torch.nn.functional.one_hot(chosen, self.actions.width).float()

    def finish(self, mean: float, deviation: float) -> None:
        super().finish(mean, deviation)
        self.target.load_state_dict(self.network.state_dict())

    def actor_weights(self) -> list[torch.Tensor]:
        return list(self.network.parameters())


def name_of_value_network(model: Any) -> str | None:
    """Return the attribute under which the policy of DQN or QR-DQN has its network, or None for other models."""
    policy = getattr(model, "policy", None)
    return next((name for name in ("q_net", "quantile_net") if hasattr(policy, name)), None)


def is_actor_critic(model: Any) -> bool:
    """Whether a model has an actor and a critic of states, and no memory."""
    policy = getattr(model, "policy", None)
    return hasattr(policy, "predict_values") and not hasattr(policy, "lstm_actor")


def student_of(model: Any) -> PolicyStudent:
    """Return a model's policy as a student, or refuse a model of another kind."""
    name = name_of_value_network(model)
    if name is not None:
        return _QNetwork(model, name)
    if is_actor_critic(model):
        return _ActorCritic(model)
    if hasattr(getattr(getattr(model, "policy", None), "critic", None), "q_networks"):
        return _ActorWithQCritics(model)
    raise TypeError(
        f"model must be a DQN, QR-DQN, PPO, A2C, MaskablePPO, SAC, TD3 or their like, got {type(model).__name__}"
    )
