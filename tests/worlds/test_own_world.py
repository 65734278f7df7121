"""A user's own world works wherever ours do."""

import json
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOM, grid, python
from own_worlds import NeighborWorld
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import gym_transfer as gt
from gym_transfer.experiments import CarriedLearnedWorld, CarriedWorld, run_jobs, success_rate
from gym_transfer.experiments.jobs.fingerprint import Fingerprints
from gym_transfer.sb3_ext import WarmStartCallback, WorldModelCallback
from gym_transfer.storage import FileFormatError
from gym_transfer.wrappers import RecordWorld, VectorRecordWorld

room = partial(grid, observation="coords")


def new_world(**options):
    return NeighborWorld(room().observation_space, room().action_space, **options)


def fitted(layout=ROOM, **options):
    return new_world(**options).fit(gt.Trajectories.collect(room(layout, start="random"), 1500))


def test_the_recorders_teach_it():
    world = new_world()
    gt.Trajectories.collect(RecordWorld(room(), world), 50)
    gt.Trajectories.collect(VectorRecordWorld(gym.vector.SyncVectorEnv([room] * 2), world), 50)
    assert world.n_steps >= 100
    observations, _, next_observations = world.experience.steps()
    assert np.abs(next_observations - observations).sum(axis=1).max() == 1


def test_the_callback_makes_one_that_learns_from_beneath_a_stack_and_a_normaliser(tmp_path):
    venv = VecNormalize(VecFrameStack(DummyVecEnv([lambda: gym.make("CartPole-v1")]), 3))
    callback = WorldModelCallback(kind=NeighborWorld, n_neighbors=5, save=tmp_path / "world")
    PPO("MlpPolicy", venv, n_steps=64, n_epochs=1, seed=0).learn(64, callback)
    world = gt.load(tmp_path / "world")
    assert (type(world), world.n_steps, world.n_neighbors) == (NeighborWorld, 64, 5)
    observations, _, next_observations = world.experience.steps()
    np.testing.assert_allclose(next_observations[:, 0], observations[:, 0] + 0.02 * observations[:, 1], atol=1e-5)


def test_an_explorer_finds_the_goal_notices_the_next_and_goes_on_after_a_pause(tmp_path):
    class Counting(gt.Explorer):
        def learn(self, steps):
            self.calls = getattr(self, "calls", 0) + 1
            return super().learn(steps)

    agent = Counting(room(), new_world()).learn(600)
    assert agent.calls == 1
    assert success_rate(room(), agent) == 1
    assert np.mean(agent.episode_lengths[-20:]) < gt.Trajectories.collect(room(), 2000).lengths.mean() / 2

    agent = gt.Explorer(room(goal=(2, 0)), agent.world).learn(300)
    assert agent.world.task_number == 1
    agent.save(tmp_path / "agent")
    for loaded in (gt.Explorer.load(tmp_path / "agent", room(goal=(2, 0))), pickle.loads(pickle.dumps(agent))):
        assert loaded.learn(100).world.n_steps == 1000
        assert np.median(loaded.episode_lengths[-10:]) == 2
    with pytest.raises(ValueError, match="with a NeighborWorld, Explorer takes only gamma and seed, got library"):
        gt.Explorer(room(), new_world(), library=gt.TaskLibrary())


def test_the_warm_start_callback_plans_in_it_for_a_partial_goal():
    callback = WarmStartCallback(fitted(), goal=[2], on=[0], env_steps=200, max_steps=150)
    model = PPO("MlpPolicy", room(goal=(2, 0)), n_steps=64, n_epochs=1, seed=0).learn(64, callback)
    assert success_rate(room(goal=(2, 0)), model) == 1


def test_a_library_stores_and_recognises_it(tmp_path):
    gt.TaskLibrary(tmp_path).add("room", fitted())
    library = gt.TaskLibrary(tmp_path)
    assert success_rate(room(), library["room"].world().plan()) == 1
    assert library.recognize(gt.Trajectories.collect(room(), 50, seed=1)) == "room"
    mirrored = gym.wrappers.TransformAction(room(), lambda action: 3 - action, None)
    assert library.recognize(gt.Trajectories.collect(mirrored, 50)) is None
    with pytest.raises(ValueError, match="cannot be stored without its experience"):
        library.add("small", fitted(), experience=False)


@pytest.mark.parametrize("method", [CarriedWorld, CarriedLearnedWorld])
def test_the_ready_methods_carry_it(method):
    agent = method(0, kind=NeighborWorld, n_neighbors=2)
    agent.learn(room(start="random"), 1500)
    agent.learn(room(start="random", goal=(0, 3)), 150)
    assert success_rate(*agent.for_evaluation(room(start="random", goal=(0, 3)))) >= 0.9


@pytest.mark.slow
def test_a_study_sends_its_class_to_workers():
    class Sent(NeighborWorld):
        kind = "sent"

    def job():
        world = Sent(room().observation_space, room().action_space).fit(gt.Trajectories.collect(room(), 50))
        return {"is_own": type(gt.World.load(world.to_bytes())) is Sent}

    assert run_jobs({"job": job}, n_jobs=2, progress=False)["job"]["is_own"]


def test_its_fingerprint_follows_its_steps_and_its_arguments_and_not_its_process():
    elsewhere = fitted()
    elsewhere.process += 1
    worlds = [fitted(), elsewhere, fitted(n_neighbors=2), new_world()]
    digests = [Fingerprints(deep=True)(world).digest for world in worlds]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


def test_the_command_line_fits_it_and_plans_in_it(run):
    gt.Trajectories.collect(room(start="random"), 1500).save("steps.npz")
    kind = ("--kind", "own_worlds:NeighborWorld")
    summary = json.loads(run("fit", "steps.npz", "--out", "world.npz", *kind, "--json"))
    assert (summary["steps"], summary["problems"]) == (1500, [])
    assert json.loads(run("plan", "world.npz", *kind, "--goal", "2", "--on", "0", "--json")) == {"steps": 1500}
    run("plan", "world.npz", "--out", "plan.npz", "--goal", "2", "--on", "0")
    assert hasattr(gt.load("plan.npz"), "predict")
    assert "has no picture" in run("plan", "world.npz", "--plot", "plan.png")
    assert "takes no --reversible" in run("plan", "world.npz", "--reversible")
    assert "no --bins" in run("fit", "steps.npz", "--out", "other.npz", *kind, "--bins", "3")
    assert "cannot import the kind" in run("fit", "steps.npz", "--out", "other.npz", "--kind", "nowhere:World")


def test_its_file_opens_only_where_its_class_was_imported(tmp_path):
    fitted().save(tmp_path / "world")
    assert type(gt.World.load(tmp_path / "world")) is NeighborWorld
    script = "import gym_transfer as gt\ntry: gt.load('world')\nexcept ValueError as error: print(error)"
    assert "import the class first" in python("-c", script, cwd=tmp_path)
    with pytest.raises(FileFormatError, match="NeighborWorld"):
        gt.WorldModel.load(tmp_path / "world")


def test_what_its_files_would_lose_or_mistake_is_refused():
    class Forgetful(NeighborWorld):
        def __init__(self, observation_space, action_space, depth=2, **options):
            super().__init__(observation_space, action_space, **options)

    class Clashing(NeighborWorld):
        def to_parts(self):
            return {"goal": 3}, {}

    spaces = (room().observation_space, room().action_space)
    with pytest.raises(TypeError, match=r"must keep its arguments \['depth'\]"):
        Forgetful(*spaces).to_bytes()
    with pytest.raises(ValueError, match="must call its own otherwise"):
        Clashing(*spaces).to_bytes()
    for kind in ("world", "plan"):
        with pytest.raises(ValueError, match="one of gym-transfer's own"):
            type("Taken", (NeighborWorld,), {"kind": kind})


def test_a_fit_that_fails_half_way_leaves_no_trace():
    class Failing(NeighborWorld):
        def learn(self):
            self.n_neighbors = 99
            raise KeyboardInterrupt

    world = Failing(room().observation_space, room().action_space)
    with pytest.raises(KeyboardInterrupt):
        world.fit(gt.Trajectories.collect(room(), 50))
    assert (world.n_steps, world.n_neighbors) == (0, 3)
