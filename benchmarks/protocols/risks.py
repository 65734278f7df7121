"""Small worlds in which the shortest way is not the best one, or in which a recorded way has been closed."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import gym_transfer as gt
from gym_transfer.experiments import success_rate

STEPS = 30_000
N_EPISODES = 100

_LEDGE = ("S.H...H..", "..H.H.H..", "....H...G")
_CLIFF = (".......", ".......", ".......", "SHHHHHG")
_HAIRPIN = ("S.......", ".######.", "#G......", "########", "..######")

_RING = ("S.....G", ".#####.", ".......")
_CLOSED_RING = ("S..#..G", ".#####.", ".......")


class Pad(gym.Wrapper):
    """A cell that sends the puck to one of some others, drawn evenly."""

    def __init__(self, env: gym.Env, cell: tuple[int, int], exits: list[tuple[int, int]]) -> None:
        super().__init__(env)
        self.cell = cell
        self.exits = exits

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        base: Any = self.unwrapped
        if tuple(base.position.round()) == self.cell:
            base.position = self.np_random.choice(self.exits).astype(float)
        return self.env.step(action)


def _puck(layout: tuple[str, ...], observation: str, **task: Any) -> gym.Env:
    return gym.make("GymTransfer/Puck-Grid-v0", layout=layout, observation=observation, **task)


def _padded(layout: tuple[str, ...], observation: str, cell: Any, exits: Any, **task: Any) -> gym.Env:
    return Pad(_puck(layout, observation, **task), cell, exits)


def _pictured(layout: tuple[str, ...], **task: Any) -> gym.Env:
    return gym.make("GymTransfer/Grid-v0", layout=layout, observation="picture", **task)


def _located(layout: tuple[str, ...], **task: Any) -> gym.Env:
    env = gym.make("GymTransfer/Grid-v0", layout=layout, observation="coords", **task)
    return gym.wrappers.TransformObservation(env, np.float32, gym.spaces.Box(0, 10, (2,)))


class Case(NamedTuple):
    """Functions that make the environment in which steps are recorded and, if it differs, that of the test."""

    recorded: Any
    tested: Any = None


_GAMBLE = {"cell": (1, 0), "exits": [(2, 2), (4, 0)]}
_FERRY = {"cell": (1, 0), "exits": [(2, 3)]}
CASES = {
    "Puck between holes": Case(partial(_puck, _LEDGE, "sensor")),
    "Slippery cliff by picture": Case(partial(_pictured, _CLIFF, slip=0.2)),
    "A pad to the goal or a trap, by position": Case(partial(_padded, _HAIRPIN, "position", **_GAMBLE)),
    "A pad to the goal or a trap, by picture": Case(partial(_padded, _HAIRPIN, "picture", **_GAMBLE)),
    "A sure pad, and no time to walk": Case(
        partial(_padded, _HAIRPIN, "position", **_FERRY), partial(_padded, _HAIRPIN, "position", **_FERRY, max_steps=60)
    ),
    "Puck in a corridor that has been closed": Case(
        partial(_puck, _RING, "sensor"), partial(_puck, _CLOSED_RING, "sensor")
    ),
    "Grid with a corridor that has been closed": Case(partial(_located, _RING), partial(_located, _CLOSED_RING)),
}


def run(name: str, seed: int) -> dict[str, Any]:
    """Fit on random steps from random starts, and go from the map's start to its goal."""
    warnings.simplefilter("ignore")
    case = CASES[name]
    env = case.recorded(start="random")
    world = gt.LearnedWorld(env.observation_space, env.action_space, seed, progress=False)
    plan = world.fit(gt.Trajectories.collect(env, STEPS, seed=seed, progress=False)).plan()
    test = (case.tested or case.recorded)()
    stateless = success_rate(test, lambda observation: plan.predict(observation).actions, 20) if case.tested else np.nan
    return {"success": success_rate(test, plan, N_EPISODES), "without state": stateless}
