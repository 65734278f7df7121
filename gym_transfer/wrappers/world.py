"""Teaching a world beside any agent."""

import multiprocessing
import os
from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv

from gym_transfer.data.transition import Transition
from gym_transfer.files import opened
from gym_transfer.mdp.export.timed import without_clock
from gym_transfer.storage import PathLike
from gym_transfer.worlds.base import World, checked_world
from gym_transfer.wrappers.recorder import Recorder, current, live
from gym_transfer.wrappers.vector_recorder import VectorRecorder

_VECTOR_MODULES = ("gymnasium.vector.async_vector_env", "stable_baselines3.common.vec_env.subproc_vec_env")


def _is_worker_of_a_vector() -> bool:
    """The worker of a study also holds a copy, but that is the one which its job goes on to use."""
    target = vars(multiprocessing.current_process()).get("_target")
    return getattr(target, "__module__", None) in _VECTOR_MODULES


class RecordWorld(Recorder):
    """Teach a world every step of the environment, with its extrinsic reward. The agent sees no difference.

    A goal reward that falls with time, as ours and MiniGrid's does, is recorded in its constant form. A reset that
    moves the goal begins a new task.

    Args:
        env: The environment.
        world: Any `World`, made for this environment's spaces. It is updated in place. Given
            its file, the wrapper's ``world`` is a copy, and the file stays as it is.

    >>> from gym_transfer import WorldModel
    >>> env = gym.make("GymTransfer/Grid-v0", layout=["SG"])
    >>> env = RecordWorld(env, WorldModel(env.observation_space, env.action_space))
    >>> _ = env.reset(), env.step(1)
    >>> env.world.plan()[0].tolist()
    [-inf, 1.0, -inf, -inf]
    """

    def __init__(self, env: gym.Env, world: World | PathLike) -> None:
        self.world: Any = checked_world(opened(current(world)))
        RecordConstructorArgs.__init__(self, world=live(self.world))
        Recorder.__init__(self, env, self, self.world.recording_key, raw=True)
        self.world.check_fits(env.observation_space, env.action_space)

    def _task_listener(self) -> object:
        return self.world

    def begin(self, env: int, state: object) -> None:
        if self.world.process != os.getpid() and _is_worker_of_a_vector():
            raise ValueError(
                "this worker would record into its own copy of the world, and the original would learn nothing; use "
                "VectorRecordWorld or WorldModelCallback"
            )
        self.world.begin(id(self), state)

    def listen(self, transition: Transition) -> None:
        if transition.terminated:
            transition = transition._replace(reward=without_clock(self.env, transition.action, transition.reward))
        # Several of these wrappers may share a world, which must keep their episodes apart.
        self.world.listen(transition._replace(env=id(self)))


class VectorRecordWorld(VectorRecorder):
    """`RecordWorld` for a vector environment, whose parts must run the same task. A timed reward is averaged."""

    def __init__(self, env: VectorEnv, world: World | PathLike) -> None:
        world = checked_world(opened(world))
        self.world: Any = world
        VectorRecorder.__init__(self, env, world, world.recording_key, raw=True)
        world.check_fits(env.single_observation_space, env.single_action_space)
