"""The callback that teaches a world."""

from typing import Any

from gym_transfer import storage
from gym_transfer._layers import local_layers
from gym_transfer.files import opened
from gym_transfer.sb3_ext.callbacks import LOG_PREFIX, SavingCallback
from gym_transfer.sb3_ext.recorder import CallbackDispatcher, as_seen, state_reader
from gym_transfer.sb3_view.view import ModelView
from gym_transfer.worlds import registry
from gym_transfer.worlds.base import World, checked_world


class WorldModelCallback(SavingCallback):
    """Teaches any `World` every step of ``learn``, with its extrinsic reward.

    It logs ``world_states`` for a `WorldModel`, and ``world_steps`` for a world that is fitted only when it is used or
    saved. A new one of that kind learns single frames. All environments must run the same task. Any world learns from
    beneath ``VecNormalize``.
    A reward that falls with time is averaged. The world is not saved with the agent.

    Args:
        world: A world for one environment's spaces, which is updated in place, or its file. By default a new one is
            made when training starts.
        kind: The class of that new one, or its ``kind``. The default is `WorldModel`.
        learned: Short for ``kind=LearnedWorld``.
        new_task: Whether the first call of ``learn`` begins a new task in the given world. A task that has changed is
            noticed anyway, once its rewards or endings contradict the old ones.
        save: A file for the world, which is written when training ends or is interrupted.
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
        super().__init__(save)
        for_a_new_world = list(settings) + [name for name, value in (("kind", kind), ("learned", learned)) if value]
        if world is not None and for_a_new_world:
            raise ValueError(f"{for_a_new_world} are for a new world, but one was given")
        if kind is not None and learned:
            raise ValueError("learned names a kind too; pass only one of them")
        self.world: Any = None if world is None else checked_world(opened(world))
        self._kind = registry.world_class(kind or ("learned-world" if learned else "world"))
        self._settings = settings
        self._is_new_task_due = new_task

    def _on_training_start(self) -> None:
        venv = self.training_env
        view = ModelView(self.model)
        if self.world is None:
            level = view.whole if self._kind.reads_keys else view.frame
            self.world = self._kind(level.space, self.model.action_space, **self._settings)
        world = self.world
        if any(vars(layer).get("world") is world for layer in local_layers(venv)):
            raise ValueError("RecordWorld already teaches this world, so the callback would count each step twice")
        if self._is_new_task_due:
            self._is_new_task_due = False
            world.new_task()
        level = view.taken_by(world.codec, world.noun)
        world.check_fits(level.space, venv.action_space)
        read = state_reader(venv, level.space, world.state_key) if world.reads_keys else as_seen
        self._dispatcher = CallbackDispatcher(self, world, level, read)
        super()._on_training_start()

    def _on_step(self) -> bool:
        self._dispatcher.read_locals(self.locals)
        for name, size in self.world.sizes().items():
            self.logger.record(f"{LOG_PREFIX}/world_{name}", size)
        return True

    def _to_save(self) -> Any:
        return self.world

    def _on_training_end(self) -> None:
        try:
            if self.save is not None:
                self.world.catch_up()  # so that no reader of the file has to
        finally:
            super()._on_training_end()
