"""Callbacks that teach an embedding, log, and keep counts in checkpoints."""

import atexit
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from gym_transfer import _checks, storage
from gym_transfer._layers import layers, local_layers
from gym_transfer.graphs.cells import CellGraph
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.rewards import kept_graphs
from gym_transfer.sb3_ext.buffers import BonusReplayBuffer
from gym_transfer.sb3_ext.checks import all_callbacks, check_training, freeze_evaluation
from gym_transfer.sb3_ext.extractor import get_extractor, has_learning_embedding
from gym_transfer.sb3_ext.recorder import CallbackDispatcher
from gym_transfer.sb3_ext.vec_env import VecNeighborCountBonus
from gym_transfer.sb3_view.layouts import own_layout
from gym_transfer.sb3_view.view import ModelView
from gym_transfer.states import WorkerKey, minigrid
from gym_transfer.wrappers.controls import RewardControls
from gym_transfer.wrappers.dispatcher import BENEATH
from gym_transfer.wrappers.stack import freeze

LOG_PREFIX = "gym_transfer"
_LOGGED = {"intrinsic_reward": "bonus", "shaping_reward": "shaping", "waypoint_reward": "waypoints"}


def _monitor_counted_our_rewards(info: dict[str, Any]) -> bool:
    """Whether an episode's logged return comes from a monitor that lies outside one of our reward wrappers."""
    return "episode" in info and "extrinsic_so_far" in info and BENEATH not in info["episode"]


class SavingCallback(BaseCallback):
    """A callback that writes a file when training ends, or else when the program does.

    After Ctrl-C, ``learn`` ends no callback, and the RL Zoo ends only the first.
    """

    def __init__(self, save: storage.PathLike | None) -> None:
        super().__init__()
        self.save = None if save is None else storage.as_path(save).absolute()
        if self.save is None:
            return
        # A path that cannot be written is refused now, and not after the training.
        if self.save.is_dir():
            raise IsADirectoryError(f"save must name a file, but {self.save} is a folder")
        self.save.parent.mkdir(parents=True, exist_ok=True)

    @abstractmethod
    def _to_save(self) -> Any:
        """Return the object whose ``save`` is called."""

    def _write(self) -> None:
        atexit.unregister(self._write)
        self._to_save().save(self.save)

    def _on_training_start(self) -> None:
        if self.save is not None:
            atexit.register(self._write)

    def _on_training_end(self) -> None:
        if self.save is not None:
            self._write()


def get_graph(model: BaseAlgorithm) -> CellGraph:
    """The graph of the waypoints that a model was trained with, to pass on as ``graph=``. It survives ``load``."""
    graph = getattr(model, kept_graphs.ATTRIBUTE, {}).get("waypoint_reward")
    if graph is None:
        raise ValueError("the model holds no waypoint graph; train it under VecWaypoints")
    return graph


def attach_counts(model: Any) -> None:
    """Hand a model's `BonusReplayBuffer`, if it has one, the counts of its bonus."""
    bonus = next((layer for layer in layers(model.get_env()) if isinstance(layer, VecNeighborCountBonus)), None)
    if bonus is not None and isinstance(getattr(model, "replay_buffer", None), BonusReplayBuffer):
        model.replay_buffer.attach(bonus.term, model.n_steps, model.gamma)


class BonusCallback(SavingCallback):
    """Looks after our reward wrappers during ``learn``.

    It logs coverage, edges and the bonus under ``gym_transfer/``, keeps logged returns extrinsic, and freezes the
    wrappers of every ``EvalCallback``'s environment. The graphs and counts are saved with the model, and restored when
    a loaded model goes on learning, with this callback or without it.

    Args:
        restore_counts: Whether a loaded model's counts go into a wrapper that has seen no step yet. Turn this off to
            explore a new task afresh.
        save: A file for the wrapper's graph, which is written when training ends or is interrupted.
        thaw: Thaw our wrappers of the training environment. Where one configuration builds every environment, as in
            the RL Zoo, build them frozen and pass this, so that they pay only in training.
    """

    def __init__(
        self, restore_counts: bool = True, *, save: storage.PathLike | None = None, thaw: bool = False
    ) -> None:
        super().__init__(save)
        self.thaw = thaw
        self.restore_counts = restore_counts
        self._graph: TransitionGraph | None = None

    def _on_training_start(self) -> None:
        model: Any = self.model
        if self.thaw:
            freeze(self.training_env, frozen=False)
        check_training(model, self.training_env)
        freeze_evaluation(self.locals.get("callback"), self.training_env)
        wrappers = [layer for layer in local_layers(self.training_env) if isinstance(layer, RewardControls)]
        graphs = {wrapper.term.info_name: wrapper.graph for wrapper in wrappers}
        kept_graphs.keep(model, graphs, self.restore_counts)
        self._graph = next((graphs[name] for name in _LOGGED if name in graphs), None)
        attach_counts(model)
        if self.save is not None and self._to_save() is None:
            raise ValueError(f"no wrapper of the training environment has a graph to save in {self.save}")
        super()._on_training_start()

    def _to_save(self) -> Any:
        return self._graph

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        for info in infos:
            if _monitor_counted_our_rewards(info):
                info["episode"]["r"] = info["extrinsic_so_far"]
        self._keep_own_rewards(infos)
        for name, key in _LOGGED.items():
            if name in infos[0]:
                self.logger.record_mean(f"{LOG_PREFIX}/{key}", sum(info[name] for info in infos) / len(infos))
        if self._graph is not None:
            self.logger.record(f"{LOG_PREFIX}/states", self._graph.n_states)
            self.logger.record(f"{LOG_PREFIX}/edges", self._graph.n_edges)
            space = self.training_env.observation_space
            if isinstance(space, spaces.Discrete):
                self.logger.record(f"{LOG_PREFIX}/coverage", self._graph.n_states / int(space.n))
        return True

    def _keep_own_rewards(self, infos: list[dict[str, Any]]) -> None:
        """Note the task's own rewards beside those that a replay buffer is about to store, for `from_buffer`."""
        buffer = getattr(self.model, "replay_buffer", None)
        if buffer is not None and "extrinsic_reward" in infos[0]:
            if not hasattr(buffer, "task_rewards"):
                buffer.task_rewards = np.full((2, *buffer.rewards.shape), np.nan, dtype=np.float32)
            own = [info["extrinsic_reward"] for info in infos]
            normalizer = self.model.get_vec_normalize_env()
            stored = self.locals["rewards"] if normalizer is None else normalizer.get_original_reward()
            buffer.task_rewards[:, buffer.pos] = own, stored


class State2EmbCallback(BonusCallback):
    """Teaches the embedding in the model's `State2EmbExtractor`, and does all that `BonusCallback` does.

    It records each step, and trains only between rollouts, so that features never change between a PPO rollout and
    its update. A frozen embedding is left alone.

    Args:
        update_every: Transitions for each gradient step of the embedding. The default is 8 for an off-policy agent,
            which learns in few steps and so needs its features early, and 32 for an on-policy one.
        restore_counts: See `BonusCallback`.
        save: A file for the embedding, which is written when training ends or is interrupted.
        thaw: See `BonusCallback`.
    """

    def __init__(
        self,
        update_every: int | None = None,
        restore_counts: bool = True,
        *,
        save: storage.PathLike | None = None,
        thaw: bool = False,
    ) -> None:
        super().__init__(restore_counts, save=save, thaw=thaw)
        self.update_every = _checks.optional_integer("update_every", update_every, 1)

    def _on_training_start(self) -> None:
        extractor = get_extractor(self.model)
        self.embedding = extractor.embedding
        default_interval = 8 if isinstance(self.model, OffPolicyAlgorithm) else 32
        self._interval = self.update_every or default_interval
        super()._on_training_start()
        if self._graph is None:
            self._graph = self.embedding.graph
        is_minigrid = self.training_env.has_attr(minigrid.MARKER_ATTRIBUTE)
        if WorkerKey(self.embedding.observation_space, self.embedding.state_key, is_minigrid).hidden:
            raise ValueError(
                "the extractor sees only observations, and a MiniGrid view does not tell states apart; wrap the "
                "environment in DiscreteObservation, or give the embedding a state_key"
            )
        if getattr(self.model.get_vec_normalize_env(), "norm_obs", False):
            raise ValueError("normalised observations drift, so they are no states; use VecNormalize(norm_obs=False)")

        def read(observation: Any, recorded_key: Any) -> Any:
            embedded = observation if extractor.embed is None else observation[extractor.embed]
            return own_layout(embedded, self.embedding.observation_space)

        self._dispatcher = CallbackDispatcher(self, self.embedding, ModelView(self.model).whole, read)

    def _on_rollout_start(self) -> None:
        self.embedding.train_online(self._interval)

    def _on_training_end(self) -> None:
        self.embedding.train_online(self._interval)  # the last rollout counts too
        super()._on_training_end()

    def _to_save(self) -> Any:
        return self.embedding

    def _on_step(self) -> bool:
        self._dispatcher.read_locals(self.locals)
        if self.embedding.loss is not None:
            self.logger.record(f"{LOG_PREFIX}/embedding_loss", self.embedding.loss)
        return super()._on_step()


class StepBudget(BaseCallback):
    """Stops ``learn`` once ``count`` has passed the budget, if another callback has taken steps before it began."""

    def __init__(self, count: Callable[[], int], budget: int) -> None:
        super().__init__()
        self._count = count
        self._budget = budget
        self._taken_before = count()

    def _on_training_start(self) -> None:
        self._is_needed = self._count() > self._taken_before

    def _on_step(self) -> bool:
        return not self._is_needed or self._count() <= self._budget


def with_needed_callbacks(model: BaseAlgorithm, callback: Any) -> list[BaseCallback]:
    """Return what ``learn`` takes as its callback, with ours added if the model cannot learn without it."""
    given = callback if isinstance(callback, list) else [callback]
    given = [each if isinstance(each, BaseCallback) else ConvertCallback(each) for each in given]
    present = [each for root in given for each in all_callbacks(root)]

    needed: type[BonusCallback]
    if has_learning_embedding(model):
        needed = State2EmbCallback
    elif isinstance(getattr(model, "replay_buffer", None), BonusReplayBuffer):
        needed = BonusCallback
    else:
        return given
    if any(isinstance(each, needed) for each in present):
        return given
    return [needed(), *given]
