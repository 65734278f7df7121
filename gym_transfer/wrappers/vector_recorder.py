"""The recorder for Gymnasium's vector environments, in every auto-reset mode."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from gym_transfer.data.tasks import GOAL_ATTRIBUTE
from gym_transfer.data.transition import Listener
from gym_transfer.states import INFO_KEY, KeyFunction, WorkerKey, minigrid
from gym_transfer.wrappers.dispatcher import Dispatcher, Info
from gym_transfer.wrappers.stack import Layer


def _entries(infos: Info, env: int) -> Info:
    """What a recorder reads in one environment's share of ``infos``."""
    if not isinstance(infos, dict):
        raise TypeError("infos must be a dict; put DictInfoToList outside our wrappers")
    entries = {}
    for name in (INFO_KEY, "extrinsic_reward"):
        if name in infos and infos[f"_{name}"][env]:
            entries[name] = infos[name][env]
    return entries


class VectorRecorder(Layer, VectorWrapper):
    """`Recorder` for a vector environment, with one listener in this process.

    A reward term's entries in ``infos`` line up with the rewards. A reset pays nothing.

    Attributes:
        final_states: In same-step mode, the last state of each episode that the latest step ended.
    """

    def __init__(
        self,
        env: VectorEnv,
        listener: Listener,
        state_key: KeyFunction | None = None,
        frozen: bool = False,
        raw: bool = False,
    ) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"env must be a Gymnasium vector environment, such as gym.make_vec gives, got {env!r}")
        VectorWrapper.__init__(self, env)
        base: Any = env.unwrapped
        # Vector environments share their metadata with their class, so another instance may have overwritten it.
        mode = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
        self._mode = AutoresetMode(mode)
        is_minigrid = hasattr(base, "call") and any(base.call("has_wrapper_attr", minigrid.MARKER_ATTRIBUTE))
        read = WorkerKey(env.single_observation_space, state_key, is_minigrid, raw)
        self.dispatcher = Dispatcher(
            listener, read, (env.single_observation_space, env.single_action_space), self.num_envs, frozen
        )
        self.dispatcher.watch_goals(listener, self._read_goals)
        self._ended = np.zeros(self.num_envs, dtype=bool)
        self.final_states: dict[int, Any] = {}

    @property
    def resets_itself(self) -> bool:
        """Whether the environments are reset without being asked when their episodes end."""
        return self._mode != AutoresetMode.DISABLED

    def _read_goals(self) -> list[Any]:
        base: Any = self.env.unwrapped
        if hasattr(base, "call") and all(base.call("has_wrapper_attr", GOAL_ATTRIBUTE)):
            return list(base.get_attr(GOAL_ATTRIBUTE))
        return [None] * self.num_envs

    def _begin(self, starts: dict[int, Any]) -> None:
        """Begin the episodes of the environments that were reset, given the first state of each."""
        if starts and self.dispatcher.reads_goals:
            goals = self.env.unwrapped.get_attr(GOAL_ATTRIBUTE)  # type: ignore[attr-defined]
            for env in starts:
                self.dispatcher.see_goal(env, goals[env])
        for env, state in starts.items():
            self.dispatcher.begin(env, state)

    def _before_reset(self, env: int, infos: Info) -> None:
        """In same-step mode, an episode's last step has been recorded, and the next episode is about to begin."""

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool)))
        observations, infos = self.env.reset(seed=seed, options=None if options is None else dict(options))
        self.note_options(options, np.flatnonzero(mask).tolist())
        self._ended[mask] = False
        starts = {}
        for env, observation in enumerate(iterate(self.env.observation_space, observations)):
            if mask[env]:
                starts[env] = self.dispatcher.read(observation, _entries(infos, env).get(INFO_KEY))
        self._begin(starts)
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        dispatcher = self.dispatcher
        term = dispatcher.term
        only_reset = self._ended & (self._mode == AutoresetMode.NEXT_STEP)
        self._ended = terminated | truncated
        resets_in_same_step = self._mode == AutoresetMode.SAME_STEP
        self.final_states = {}

        added: Info = {}
        if term is not None:
            rewards = np.array(rewards, dtype=np.float64)
            # These entries are present on every step, even on one in which all environments were only reset.
            for name in (term.info_name, "extrinsic_reward", "extrinsic_so_far"):
                added[name] = np.zeros(self.num_envs)
                added[f"_{name}"] = ~only_reset

        each = zip(iterate(self.env.observation_space, observations), iterate(self.action_space, actions), strict=True)
        for env, (observation, action) in enumerate(each):
            info = _entries(infos, env)
            state = dispatcher.read(observation, info.pop(INFO_KEY, None))
            if only_reset[env]:
                self._begin({env: state})
                continue

            next_state = state
            also_reset = resets_in_same_step and self._ended[env]
            if also_reset:  # the observation is already the next episode's first
                observation = infos["final_obs"][env]
                info = _entries(infos.get("final_info", {}), env) | info
                next_state = dispatcher.read(observation, info.pop(INFO_KEY, None))
                self.final_states[env] = next_state
                is_copy = not isinstance(self.env.unwrapped, SyncVectorEnv)
                dispatcher.check_ending(env, observation, next_state, state, bool(terminated[env]), is_copy)
            reward, info = dispatcher.step(
                env, action, next_state, observation, rewards[env], bool(terminated[env]), bool(truncated[env]), info
            )
            if term is not None:
                rewards[env] = reward
                added = self._add_info(added, info, env)
            if also_reset:
                self._before_reset(env, infos)
                self._begin({env: state})
        return observations, rewards, terminated, truncated, infos | added
