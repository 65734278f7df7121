"""Paths in place of objects, callbacks that save, and TensorBoard."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import grid
from learned_worlds import puck, puck_world
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gym_transfer as gt
from gym_transfer import sb3_ext, wrappers
from gym_transfer.storage import FileFormatError

LAYOUT = ["S..", "#.G"]


def room():
    return grid(LAYOUT)


def ppo(env, **settings):
    return PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What the callbacks of one run have saved."""
    folder = tmp_path_factory.mktemp("run") / "not yet there"
    venv = sb3_ext.VecNeighborCountBonus(DummyVecEnv([room]), frozen=True)
    callbacks = [
        sb3_ext.State2EmbCallback(save=folder / "embedding", thaw=True),
        sb3_ext.BonusCallback(save=folder / "graph"),
        sb3_ext.WorldModelCallback(save=str(folder / "world")),
    ]
    model = ppo(venv, policy_kwargs=sb3_ext.State2EmbExtractor.policy_kwargs(), tensorboard_log=folder / "logs")
    model.learn(256, callbacks).save(folder / "model")
    gt.load(folder / "world").plan().save(folder / "table")
    wrappers.MDPExport(room()).export().save(folder / "mdp")
    return folder


def test_each_file_opens_as_what_it_holds(folder):
    kinds = {"embedding": gt.State2Emb, "graph": gt.TransitionGraph, "world": gt.WorldModel, "table": gt.QTable}
    assert all(type(gt.load(folder / name)) is kind for name, kind in kinds.items())
    assert gt.load(folder / "graph").n_states == gt.load(folder / "world").n_states == 5
    loaded = sb3_ext.get_embedding(PPO.load(folder / "model"))
    np.testing.assert_array_equal(loaded.encode(range(5)), gt.load(folder / "embedding").encode(range(5)))


def test_our_values_reach_tensorboard(folder):
    events = EventAccumulator(str(folder / "logs" / "PPO_1")).Reload()
    assert events.Scalars("gym_transfer/states")[-1].value == events.Scalars("gym_transfer/world_states")[-1].value == 5
    assert [event.step for event in events.Scalars("gym_transfer/bonus")] == [64, 128, 192, 256]
    assert events.Scalars("gym_transfer/coverage")[-1].value == 1
    assert events.Scalars("gym_transfer/embedding_loss")


@pytest.mark.parametrize("as_path", [str, lambda path: path])
def test_every_wrapper_takes_a_path(folder, as_path):
    graph, world, embedding, mdp = (as_path(folder / name) for name in ("graph", "world", "embedding", "mdp"))
    kinds = [
        (wrappers, "", room),
        (wrappers, "Vector", lambda: gym.vector.SyncVectorEnv([room] * 2)),
        (sb3_ext, "Vec", lambda: DummyVecEnv([room] * 2)),
    ]
    for module, prefix, make in kinds:
        assert getattr(module, f"{prefix}NeighborCountBonus")(make(), graph=graph).graph.n_states == 5
        for knowledge in (graph, world, embedding):
            assert getattr(module, f"{prefix}ProgressShaping")(make(), knowledge).graph.n_states == 5
        if module is wrappers:
            assert getattr(module, f"{prefix}RecordWorld")(make(), world).world.n_states == 5
            assert len(getattr(module, f"{prefix}EmbedObservation")(make(), embedding).embedding.vectors) == 5
    assert wrappers.DiscreteObservation(room(), mdp).mdp.n_states == 5


def test_waypoints_take_a_path(tmp_path):
    def make():
        return puck(observation="position")

    options = {"position": lambda seen: seen[:2], "goal": (2, 0)}
    env = wrappers.Waypoints(make(), **options)
    gt.Trajectories.collect(env, 200)
    env.graph.save(tmp_path / "cells")
    options["graph"] = tmp_path / "cells"
    layers = [
        wrappers.Waypoints(make(), **options),
        wrappers.VectorWaypoints(gym.vector.SyncVectorEnv([make]), **options),
        sb3_ext.VecWaypoints(DummyVecEnv([make]), **options),
    ]
    assert {layer.graph.n_edges for layer in layers} == {env.graph.n_edges} != {0}


def test_an_extractor_and_a_warm_start_take_a_path(folder):
    extractor = sb3_ext.State2EmbExtractor
    model = DQN("MlpPolicy", room(), policy_kwargs=extractor.policy_kwargs(folder / "embedding"))
    assert model.q_net.features_extractor.embedding is model.q_net_target.features_extractor.embedding
    assert not sb3_ext.get_embedding(model).frozen
    assert extractor(room().observation_space, folder / "embedding").embedding.frozen

    model = DQN("MlpPolicy", room(), policy_kwargs=extractor.policy_kwargs(gt.PVF))
    assert model.q_net.features_extractor.embedding is model.q_net_target.features_extractor.embedding

    model = DQN("MlpPolicy", room(), gamma=gt.load(folder / "table").gamma, seed=0)
    model.learn(8, sb3_ext.WarmStartCallback(folder / "table"))
    assert gt.experiments.success_rate(room(), model) == 1
    assert sb3_ext.get_hold(model).share == 1


def test_a_learned_world_is_taught_beneath_a_normaliser_and_saved_fitted(tmp_path):
    venv = VecNormalize(DummyVecEnv([lambda: puck(observation="position", max_steps=50)]))
    ppo(venv).learn(512, sb3_ext.WorldModelCallback(learned=True, updates=20, save=tmp_path / "world"))
    world = gt.load(tmp_path / "world")
    assert world.is_fitted
    assert world.n_steps == 512
    for segment in world._experience.closed():
        assert np.abs(np.diff(segment.observations[:, :2], axis=0)).max() < 0.16


def test_a_stored_world_goes_on_in_a_new_task(tmp_path):
    puck_world().save(tmp_path / "world")
    callback = sb3_ext.WorldModelCallback(tmp_path / "world", new_task=True)
    ppo(puck()).learn(64, callback).learn(64, callback)
    assert callback.world.task_number == 1
    assert callback.world.planner().present.n_steps == 128


def test_wrong_paths_are_named_before_any_training(folder, tmp_path):
    (tmp_path / "text").write_text("a,b")
    with pytest.raises(FileFormatError, match="not a gym-transfer file"):
        wrappers.RecordWorld(room(), tmp_path / "text")
    with pytest.raises(FileNotFoundError, match="missing"):
        sb3_ext.WorldModelCallback(tmp_path / "missing")
    with pytest.raises(TypeError, match="must be a TransitionGraph"):
        wrappers.NeighborCountBonus(room(), graph=folder / "table")
    with pytest.raises(IsADirectoryError, match="must name a file"):
        sb3_ext.BonusCallback(save=tmp_path)
    with pytest.raises(ValueError, match="has a graph to save"):
        ppo(room()).learn(64, sb3_ext.BonusCallback(save=tmp_path / "graph"))
    with pytest.raises(ValueError, match="for a new world"):
        sb3_ext.WorldModelCallback(folder / "world", learned=True)
