"""Callbacks that teach the embedding, log, and keep counts in checkpoints."""

from collections.abc import Iterator
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_transfer import _checks
from gym_transfer.embedding.graph import TransitionGraph
from gym_transfer.sb3_ext.buffers import BonusReplayBuffer
from gym_transfer.sb3_ext.extractor import get_embedding, split_states
from gym_transfer.sb3_ext.vec_env import VecAddedReward, VecNeighborCountBonus, layers
from gym_transfer.states import WorkerKey
from gym_transfer.wrappers import NeighborCountBonus, ProgressShaping
from gym_transfer.wrappers.controls import RewardControls

_PREFIX = "gym_transfer"
_SAVED = "gym_transfer_graphs"  # an attribute of the model, and so part of the stored format


def _family(callback: Any) -> Iterator[BaseCallback]:
    yield callback
    children = callback.callbacks if isinstance(callback, CallbackList) else []
    for child in [callback.callback] if isinstance(callback, EventCallback) else children:
        yield from _family(child)


def _reward_wrappers(venv: VecEnv) -> list[RewardControls]:
    """Our reward wrappers in this process."""
    found: list[RewardControls] = [layer for layer in layers(venv) if isinstance(layer, VecAddedReward)]
    base = venv.unwrapped
    for env in base.envs if isinstance(base, DummyVecEnv) else ():
        layer: Any = env
        while layer is not env.unwrapped:
            found += [layer] if isinstance(layer, RewardControls) else []
            layer = layer.env
    return found


class _SavedGraphs(dict[str, TransitionGraph]):
    """The live graphs of a run. They pickle as a plain dict, which is how those from a file are told apart."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class BonusCallback(BaseCallback):
    """Looks after our reward wrappers during ``learn``.

    It logs coverage, edges and the bonus under ``gym_transfer/``, keeps logged returns extrinsic, and freezes the
    wrappers of every ``EvalCallback``'s environment. It also hangs the counts on the model, so that ``model.save``
    and ``CheckpointCallback`` store them, and restores them when a loaded model goes on learning.

    Args:
        restore_counts: Whether a loaded model's counts go into a wrapper that has seen no step yet. Turn this off to
            explore a new task afresh.
    """

    def __init__(self, restore_counts: bool = True) -> None:
        super().__init__()
        self.restore_counts = restore_counts
        self._graph: TransitionGraph | None = None

    def _on_training_start(self) -> None:
        self._refuse_private_copies()
        self._freeze_evaluation()
        wrappers = _reward_wrappers(self.training_env)
        graphs = _SavedGraphs({wrapper._core.info_name: wrapper.graph for wrapper in wrappers})
        saved = getattr(self.model, _SAVED, {})
        for name, graph in graphs.items():
            unused = name == "shaping_reward" or not (graph.edges or graph.loops)  # shaping reads no counts
            if self.restore_counts and name in saved and not isinstance(saved, _SavedGraphs) and unused:
                graph.merge(saved[name])
        if graphs:
            setattr(self.model, _SAVED, graphs)
        self._graph = graphs.get("intrinsic_reward", graphs.get("shaping_reward"))
        if isinstance(buffer := getattr(self.model, "replay_buffer", None), BonusReplayBuffer):
            model: Any = self.model
            for wrapper in wrappers:
                if isinstance(wrapper, VecNeighborCountBonus):
                    buffer.attach(wrapper._core, model.n_steps, model.gamma)

    def _refuse_private_copies(self) -> None:
        venv = self.training_env
        local = isinstance(venv.unwrapped, DummyVecEnv)
        for wrapper, advice in (
            (NeighborCountBonus, "VecNeighborCountBonus(venv)"),
            (ProgressShaping, "VecProgressShaping(venv)"),
        ):
            if any(venv.env_is_wrapped(wrapper)) and (venv.num_envs > 1 or not local):
                raise ValueError(f"each environment has its own {wrapper.__name__}, out of reach; use {advice} instead")

    def _freeze_evaluation(self) -> None:
        for callback in _family(self.locals.get("callback")):
            if not isinstance(callback, EvalCallback):
                continue
            venv = callback.eval_env
            training = _reward_wrappers(self.training_env)
            if venv.unwrapped is self.training_env.unwrapped or any(w in training for w in _reward_wrappers(venv)):
                raise ValueError("EvalCallback would reset the training environment in mid-episode; give it its own")
            for wrapper in _reward_wrappers(venv):
                wrapper.frozen = True
            for single in (NeighborCountBonus, ProgressShaping):
                if any(venv.env_is_wrapped(single)):
                    venv.unwrapped.env_method("set_wrapper_attr", "frozen", True)

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        for info in infos:
            if "episode" in info and "extrinsic_return" in info:  # a Monitor outside the wrapper counts the bonus
                info["episode"]["r"] = info["extrinsic_return"]
        for name, key in (("intrinsic_reward", "bonus"), ("shaping_reward", "shaping")):
            if name in infos[0]:
                self.logger.record_mean(f"{_PREFIX}/{key}", sum(info[name] for info in infos) / len(infos))
        if self._graph is not None:
            self.logger.record(f"{_PREFIX}/states", self._graph.n_states)
            self.logger.record(f"{_PREFIX}/edges", self._graph.n_edges)
            if isinstance(space := self.training_env.observation_space, spaces.Discrete):
                self.logger.record(f"{_PREFIX}/coverage", self._graph.n_states / int(space.n))
        return True


class State2EmbCallback(BonusCallback):
    """Teaches the embedding in the model's `State2EmbExtractor`, and does all that `BonusCallback` does.

    It records each step, and trains only between rollouts, so that features never change between a PPO rollout and
    its update. A frozen embedding is left alone.

    Args:
        update_every: Transitions for each gradient step of the embedding. The default is 8 for an off-policy agent,
            which learns in few steps and so needs its features early, and 32 for an on-policy one.
        restore_counts: See `BonusCallback`.
    """

    def __init__(self, update_every: int | None = None, restore_counts: bool = True) -> None:
        super().__init__(restore_counts)
        self.update_every = None if update_every is None else _checks.integer("update_every", update_every, 1)

    def _on_training_start(self) -> None:
        self.embedding = get_embedding(self.model)
        self._every = self.update_every or (8 if isinstance(self.model, OffPolicyAlgorithm) else 32)
        super()._on_training_start()
        self._refuse_unfit_observations()
        if self._graph is None:
            self._graph = self.embedding.graph
        # After an early stop or an evaluation, the model's last observation is not where the environment is.
        # Only a reset vouches for it; otherwise the first step is left out.
        self._states = self._split(self.model._last_obs) if self.locals["reset_num_timesteps"] else None

    def _refuse_unfit_observations(self) -> None:
        normalizer = self.model.get_vec_normalize_env()
        if normalizer is not None and normalizer.norm_obs:
            raise ValueError("normalised observations drift, so they are no states; use VecNormalize(norm_obs=False)")
        key = WorkerKey(
            self.embedding.observation_space, self.embedding.state_key, self.training_env.has_attr("agent_dir")
        )
        if key.hidden:
            raise ValueError(
                "the extractor sees only observations, and a MiniGrid view does not tell states apart; wrap the "
                "environment in DiscreteObservation, or give the embedding a state_key"
            )

    def _split(self, batch: Any) -> Any:
        return split_states(batch, self.embedding.observation_space)

    def _on_rollout_start(self) -> None:
        self.embedding.train_online(self._every)

    def _on_training_end(self) -> None:
        self.embedding.train_online(self._every)  # the last rollout counts too

    def _on_step(self) -> bool:
        states = self._split(self.locals["new_obs"])
        if self._states is not None and not self.embedding.frozen:
            for state, end, done, info in zip(
                self._states, states, self.locals["dones"], self.locals["infos"], strict=True
            ):
                self.embedding.observe(state, self._last_state(info["terminal_observation"]) if done else end)
        self._states = states
        if self.embedding.loss is not None:
            self.logger.record(f"{_PREFIX}/embedding_loss", self.embedding.loss)
        return super()._on_step()

    def _last_state(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return self._split({name: [value] for name, value in observation.items()})[0]
        return self._split([observation])[0]
