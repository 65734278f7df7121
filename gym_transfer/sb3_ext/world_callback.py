"""The callback that teaches a world."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from gym_transfer import storage
from gym_transfer.files import opened
from gym_transfer.sb3_ext.callbacks import LOG_PREFIX, checked_target
from gym_transfer.sb3_ext.checks import local_layers
from gym_transfer.sb3_ext.frames import Frames
from gym_transfer.sb3_ext.observations import channels_last
from gym_transfer.sb3_ext.recorder import CallbackDispatcher
from gym_transfer.worlds import registry
from gym_transfer.worlds.base import World, checked_world


class WorldModelCallback(BaseCallback):
    """Teaches any `World` every step of ``learn``, with its extrinsic reward.

    It logs ``world_states`` for a `WorldModel`, and ``world_steps`` for a world that is fitted only when it is used or
    saved. The latter learns from beneath ``VecNormalize`` and a frame stack. All environments must run the same task.
    A reward that falls with time is averaged. The world is not saved with the agent.

    Args:
        world: A world for one environment's spaces, which is updated in place, or its file. By default a new one is
            made when training starts.
        kind: The class of that new one, or its ``kind``. The default is `WorldModel`.
        learned: Short for ``kind=LearnedWorld``.
        new_task: Whether the first call of ``learn`` begins a new task in the given world. On our own environments a
            goal that has moved is noticed anyway.
        save: A file for the world, which is written when training ends.
        **settings: For a new world, such as ``seed`` or ``history``.
    """

    def __init__(
        self,
        world: World | storage.PathLike | None = None,
        *,
        kind: type[World] | str | None = None,
        learned: bool = False,
        new_task: bool = False,
        save: storage.PathLike | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        for_a_new_world = list(settings) + [name for name, value in (("kind", kind), ("learned", learned)) if value]
        if world is not None and for_a_new_world:
            raise ValueError(f"{for_a_new_world} are for a new world, but one was given")
        if kind is not None and learned:
            raise ValueError("learned names a kind too; pass only one of them")
        self.world: Any = None if world is None else checked_world(opened(world))
        self.save = checked_target(save)
        self._kind = registry.world_class(kind or ("learned-world" if learned else "world"))
        self._settings = settings
        self._is_new_task_due = new_task

    def _new_world(self) -> World:
        spaces = Frames.whole_spaces(self.model)
        if not self._kind.reads_keys:
            spaces = Frames.frame_spaces(self.model, None) or spaces
        return self._kind(spaces[-1], self.model.action_space, **self._settings)

    def _on_training_start(self) -> None:
        venv = self.training_env
        if self.world is None:
            self.world = self._new_world()
        world = self.world
        if any(vars(layer).get("world") is world for layer in local_layers(venv)):
            raise ValueError(
                "RecordWorld already teaches this world model, so the callback would count each step twice"
            )
        if self._is_new_task_due:
            self._is_new_task_due = False
            world.new_task()
        if world.reads_keys:
            world.check_fits(channels_last(venv.observation_space, world.observation_space), venv.action_space)
            self._dispatcher = CallbackDispatcher.of_states(self, world, world.observation_space, world.state_key)
        else:
            frames = Frames.fitting(self.model, world.codec, world.noun)
            world.check_fits(frames.space, venv.action_space)
            self._dispatcher = CallbackDispatcher(self, world, lambda seen, recorded_key: frames.latest(seen))

    def _on_step(self) -> bool:
        self._dispatcher.read_locals(self.locals)
        for name, size in self.world.sizes().items():
            self.logger.record(f"{LOG_PREFIX}/world_{name}", size)
        return True

    def _on_training_end(self) -> None:
        if self.save is None:
            return
        try:
            self.world.catch_up()  # so that no reader of the file has to
        finally:
            self.world.save(self.save)
