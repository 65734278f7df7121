"""From a file to a policy: the speed of reading, the choice of a world, and starts from demonstrations.

Name the parts to run, or none for all. They take about half a core-hour, and resume from results/files.
"""

import tempfile
import tracemalloc
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
from harness import RESULTS, best_time, main, show, with_worst
from protocols import demonstrations as protocol
from protocols import rules

import gym_transfer as gt
from gym_transfer.experiments.estimates import median
from gym_transfer.experiments.jobs.runner import over_seeds
from gym_transfer.worlds.choice import choose_for_data

SEEDS = range(100, 105)


def _read_hdf5(path):
    with h5py.File(path) as file:
        return {name: file[name][()] for name in file}


def _write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


def _write_csv(path, arrays):
    frames = [
        pd.DataFrame(array).add_prefix(f"{name}_") if array.ndim > 1 else pd.DataFrame({name: array})
        for name, array in arrays.items()
    ]
    pd.concat(frames, axis=1).to_csv(path, index=False, float_format="%.4g")


def reading():
    """A million steps of HalfCheetah's size in D4RL's layout. The CSV log has a fifth of them."""
    rng = np.random.default_rng(0)
    n = 10**6
    arrays = {
        "observations": rng.standard_normal((n // 1000, 1000, 17), dtype=np.float32).cumsum(axis=1).reshape(n, 17),
        "actions": rng.uniform(-1, 1, (n, 6)).astype(np.float32),
        "rewards": rng.random(n, dtype=np.float32),
        "terminals": np.zeros(n, dtype=bool),
        "timeouts": np.arange(n) % 1000 == 999,
    }
    formats = {
        "plain.npz": (lambda path: np.savez(path, **arrays), lambda path: dict(np.load(path))),
        "compressed.npz": (lambda path: np.savez_compressed(path, **arrays), lambda path: dict(np.load(path))),
        "plain.hdf5": (lambda path: _write_hdf5(path, arrays), _read_hdf5),
        "compressed.hdf5": (lambda path: _write_hdf5(path, arrays, compression="gzip", compression_opts=1), _read_hdf5),
        "log.csv": (
            lambda path: _write_csv(path, {name: array[: n // 5] for name, array in arrays.items()}),
            pd.read_csv,
        ),
    }
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name, (write, read) in formats.items():
            path = Path(folder) / name
            write(path)
            ours, bare = (best_time(partial(function, path), 3) for function in (gt.Trajectories.load, read))
            tracemalloc.start()
            data = gt.Trajectories.load(path)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            size = data.observations.nbytes + data.actions.nbytes + data.rewards.nbytes + data.terminated.nbytes
            show(
                f"{name}: time over the bare library's; peak memory over the arrays'",
                f"{ours / bare:.2f}; {peak / size:.2f}",
            )


def kinds():
    puck = "GymTransfer/Puck-FourRooms-v0"
    makers = {
        name: partial(gym.make, name)
        for name in ("GymTransfer/FourRooms-v0", "FrozenLake-v1", "GymTransfer/Sokoban-v0")
    }
    makers["MiniGrid-DoorKey-5x5-v0"] = partial(gym.make, "minigrid:MiniGrid-DoorKey-5x5-v0")
    makers["DoorKey-6x6 under FullView"] = partial(rules.make, "DoorKey-6x6")
    makers["FourRooms, noisy pictures"] = partial(
        gym.make, "GymTransfer/FourRooms-v0", observation="picture", start="random"
    )
    for observation in ("position", "sensor", "picture"):
        makers[f"The puck, {observation}"] = partial(gym.make, puck, observation=observation, start="random")
    others = [
        "gymnasium_robotics:PointMaze_UMaze-v3",
        "gymnasium_robotics:PointMaze_Medium-v3",
        "gymnasium_robotics:PointMaze_Large-v3",
        "Pendulum-v1",
        "CartPole-v1",
        "Acrobot-v1",
    ]
    others += ["MountainCar-v0", "Reacher-v5", "gymnasium_robotics:FetchReach-v4", "HalfCheetah-v5"]
    for name, make in (makers | {name: partial(gym.make, name) for name in others}).items():
        data = gt.Trajectories.collect(make(), 5000, seed=100, progress=False)
        show(name.rpartition(":")[2], type(choose_for_data(data, 0).world).__name__)


def demonstrations():
    cases = {case: partial(protocol.learn, *case) for case in product(protocol.EXPERTS, protocol.STEPS, (True, False))}
    found = over_seeds(cases, SEEDS, RESULTS / "files/demonstrations")
    for task, agent in product(protocol.EXPERTS, protocol.STEPS):
        started = found[task, agent, True]
        gains = started["returns"] - started["random"][:, None]
        clone, end, scratch = map(
            median, (started["returns"][:, 0], started["returns"][:, -1], found[task, agent, False]["returns"][:, -1])
        )
        lowest = with_worst(gains[:, 1:].min(axis=1) / gains[:, 0], ".0%")
        show(
            f"{task}, {agent}: the clone; its lowest share; at the end; scratch",
            f"{clone:.0f}; {lowest}; {end:.0f}; {scratch:.0f}",
        )


if __name__ == "__main__":
    main(reading, kinds, demonstrations)
