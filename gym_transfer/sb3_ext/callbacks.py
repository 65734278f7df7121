"""Callbacks that teach an embedding, log, and keep counts in checkpoints."""

from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from gym_transfer import _checks, storage
from gym_transfer.graphs.cells import CellGraph
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.sb3_ext.buffers import BonusReplayBuffer
from gym_transfer.sb3_ext.checks import all_callbacks, check_training, freeze_evaluation, local_layers
from gym_transfer.sb3_ext.extractor import get_extractor, has_learning_embedding
from gym_transfer.sb3_ext.recorder import CallbackDispatcher
from gym_transfer.sb3_ext.vec_env import VecNeighborCountBonus
from gym_transfer.states import WorkerKey, minigrid
from gym_transfer.wrappers.controls import RewardControls
from gym_transfer.wrappers.dispatcher import BENEATH
from gym_transfer.wrappers.stack import freeze

LOG_PREFIX = "gym_transfer"
_LOGGED = {"intrinsic_reward": "bonus", "shaping_reward": "shaping", "waypoint_reward": "waypoints"}
# The graphs are kept in this attribute of the model, so its name is part of the stored format.
_SAVED = "gym_transfer_graphs"


class _SavedGraphs(dict[str, TransitionGraph]):
    """The live graphs of a run. They pickle as a plain dict, which is how those from a file are told apart."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _monitor_counted_our_rewards(info: dict[str, Any]) -> bool:
    """Whether an episode's logged return comes from a monitor that lies outside one of our reward wrappers."""
    return "episode" in info and "extrinsic_so_far" in info and BENEATH not in info["episode"]


def checked_target(save: storage.PathLike | None) -> Path | None:
    """Return where a callback will save. A path that cannot be written is refused now, and not after the training."""
    if save is None:
        return None
    path = storage.as_path(save).absolute()
    if path.is_dir():
        raise IsADirectoryError(f"save must name a file, but {path} is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def get_graph(model: BaseAlgorithm) -> CellGraph:
    """The graph of the waypoints that a model was trained with, to pass on as ``graph=``. It survives ``load``."""
    graph = getattr(model, _SAVED, {}).get("waypoint_reward")
    if graph is None:
        raise ValueError("the model holds no waypoint graph; train it under VecWaypoints with callback=BonusCallback()")
    return graph


class BonusCallback(BaseCallback):
    """Looks after our reward wrappers during ``learn``.

    It logs coverage, edges and the bonus under ``gym_transfer/``, keeps logged returns extrinsic, and freezes the
    wrappers of every ``EvalCallback``'s environment. It also hangs the graphs and counts on the model, so that
    ``model.save`` and ``CheckpointCallback`` store them, and restores them when a loaded model goes on learning.

    Args:
        restore_counts: Whether a loaded model's counts go into a wrapper that has seen no step yet. Turn this off to
            explore a new task afresh.
        save: A file for the wrapper's graph, which is written when training ends.
        thaw: Thaw our wrappers of the training environment. Where one configuration builds every environment, as in
            the RL Zoo, build them frozen and pass this, so that they pay only in training.
    """

    def __init__(
        self, restore_counts: bool = True, *, save: storage.PathLike | None = None, thaw: bool = False
    ) -> None:
        super().__init__()
        self.save = checked_target(save)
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
        self._keep_graphs(_SavedGraphs({wrapper.term.info_name: wrapper.graph for wrapper in wrappers}))
        bonus = next((wrapper for wrapper in wrappers if isinstance(wrapper, VecNeighborCountBonus)), None)
        if bonus is not None and isinstance(getattr(model, "replay_buffer", None), BonusReplayBuffer):
            model.replay_buffer.attach(bonus.term, model.n_steps, model.gamma)
        if self.save is not None and self._to_save() is None:
            raise ValueError(f"no wrapper of the training environment has a graph to save in {self.save}")

    def _to_save(self) -> Any:
        return self._graph

    def _on_training_end(self) -> None:
        if self.save is not None:
            self._to_save().save(self.save)

    def _keep_graphs(self, graphs: _SavedGraphs) -> None:
        saved = getattr(self.model, _SAVED, {})
        came_from_file = not isinstance(saved, _SavedGraphs)
        if self.restore_counts and came_from_file:
            for name, graph in graphs.items():
                has_seen_steps = graph.n_edges > 0 or len(graph.loops) > 0
                # Shaping reads no counts, so adding the saved ones to its graph does no harm in any case.
                if name in saved and (name == "shaping_reward" or not has_seen_steps):
                    graph.merge(saved[name])
        if graphs:
            setattr(self.model, _SAVED, graphs)
        self._graph = next((graphs[name] for name in _LOGGED if name in graphs), None)

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        for info in infos:
            if _monitor_counted_our_rewards(info):
                info["episode"]["r"] = info["extrinsic_so_far"]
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


class State2EmbCallback(BonusCallback):
    """Teaches the embedding in the model's `State2EmbExtractor`, and does all that `BonusCallback` does.

    It records each step, and trains only between rollouts, so that features never change between a PPO rollout and
    its update. A frozen embedding is left alone.

    Args:
        update_every: Transitions for each gradient step of the embedding. The default is 8 for an off-policy agent,
            which learns in few steps and so needs its features early, and 32 for an on-policy one.
        restore_counts: See `BonusCallback`.
        save: A file for the embedding, which is written when training ends.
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
        self._dispatcher = CallbackDispatcher.of_states(
            self, self.embedding, self.embedding.observation_space, self.embedding.state_key, extractor.embed
        )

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


def with_needed_callbacks(model: BaseAlgorithm, callback: Any) -> Any:
    """Return what ``learn`` takes as its callback, with ours added if the model cannot learn without it."""
    given = callback if isinstance(callback, list) else [callback]
    present = [each for root in given for each in all_callbacks(root)]

    needed: type[BonusCallback]
    if has_learning_embedding(model):
        needed = State2EmbCallback
    elif isinstance(getattr(model, "replay_buffer", None), BonusReplayBuffer):
        needed = BonusCallback
    else:
        return callback
    if any(isinstance(each, needed) for each in present):
        return callback
    return [needed(), *[each if isinstance(each, BaseCallback) else ConvertCallback(each) for each in given]]
