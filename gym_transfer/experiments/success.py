"""How often a greedy policy solves a task, and what it earns there."""

import math
import warnings
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from tqdm.auto import tqdm

from gym_transfer import _checks
from gym_transfer.envs.grid import GridEnv
from gym_transfer.mdp.export.grid import is_bare_grid
from gym_transfer.mdp.export.sandbox import Sandbox
from gym_transfer.policy import ActionFunction, Actor, Policy
from gym_transfer.states import minigrid

EPISODES = 20
_LONGEST = 2_000
_NEARLY_ALL = 0.95
# A task with more distinct rewards than this grades each step, as Pendulum does.
_FEW_REWARDS = 50
FIRST_SEED = 10**9


class Scores(NamedTuple):
    """Of some episodes.

    Attributes:
        success: The share that was won.
        mean_return: Their mean return, or NaN if the success was worked out without running any.
        pays_for_lasting: Whether the environment flags no wins, and nearly all steps on the way had a positive reward.
            An ending is then no win.
        has_costs: Whether it flags none, and a step on the way had a negative reward. An ending may then be a win that
            pays nothing.
        has_ended_well: Whether an episode has ended with a reward that is no worse than some other step's.
        is_graded: Whether the steps had very many different rewards.
    """

    success: float
    mean_return: float = math.nan
    pays_for_lasting: bool = False
    has_costs: bool = False
    has_ended_well: bool = False
    is_graded: bool = False


def why_no_win(success: float, pays_for_lasting: bool, has_costs: bool) -> str | None:
    """Return why a win cannot be told in episodes with these `Scores`, or None if it can."""
    if pays_for_lasting:
        return "the steps pay for lasting"
    if has_costs and not success:
        return "the steps have costs, and no episode ended with a positive reward"
    return None


class _Episode(NamedTuple):
    rewards: list[float]
    terminated: bool
    flag: bool | None

    @property
    def is_won(self) -> bool:
        if self.flag is not None:
            return self.flag
        return self.terminated and self.rewards[-1] > 0

    @property
    def has_ended_well(self) -> bool:
        """Whether it ended with a reward that is no worse than some other step's."""
        return self.terminated and self.rewards[-1] >= min(self.rewards[:-1], default=1)


def greedy_success(
    env: GridEnv, actions: np.ndarray, starts: np.ndarray | None = None, limit: float | None = None
) -> float:
    """The share of ``starts`` (all cells by default) from which always taking ``actions[state]`` reaches the goal.

    With slip, where any policy gets there in the end, it is the mean chance of doing so within the time limit.
    A ``limit`` takes the place of that, and holds without slip too.
    """
    states = np.arange(env.layout.n_states)
    is_goal = np.isin(states, env.task.goals)
    is_terminal = env.layout.holes | is_goal
    if starts is None:
        starts = states[~is_terminal]
    moves = np.where(is_terminal[:, None], states[:, None], env.layout.moves)

    if env.slip or limit:
        probabilities = np.where(np.eye(4)[actions], 1 - env.slip, env.slip / 3)
        chance_of_arriving = is_goal.astype(float)
        for _ in range(int(limit or env.max_steps)):
            chance_of_arriving = (probabilities * chance_of_arriving[moves]).sum(axis=1)
        return float(chance_of_arriving[starts].mean())

    # Each round doubles the steps that `ends` looks ahead, until they outnumber the states.
    ends = moves[states, actions]
    for _ in range(len(states).bit_length()):
        ends = ends[ends]
    return float(np.mean(is_goal[ends[starts]]))


def success_rate(
    env: gym.Env,
    policy: Policy | ActionFunction,
    episodes: int = EPISODES,
    seed: int = FIRST_SEED,
    *,
    deterministic: bool = True,
) -> float:
    """Return the share of episodes that ``policy`` wins: exactly on a bare grid of ours, and else in some that are run.

    An episode is won if its last ``info`` says so under ``is_success`` or ``success``, or else if it terminates with a
    positive reward. One that has not ended after 2,000 steps, with no time limit, is lost. The rewards are the task's
    own, without any bonus or shaping of ours.

    Args:
        env: The environment, which is reset.
        policy: Whatever has SB3's ``predict``, such as a model, a table or an agent; or a plain function from an
            observation to an action. An SB3 model sees through its own normaliser and frame stack, and gets its masks.
        episodes: How many episodes are run.
        seed: The first one's seed. Each further one takes the next number.
        deterministic: ``False`` draws the policy's actions, with its own generator.

    Raises:
        ValueError: If the episodes show that the task has no win, as on CliffWalking or CartPole. Use `mean_return`.
    """
    scores = score(env, policy, episodes, seed, False, deterministic)
    # One poor policy says nothing about a task, unless it has seen how the task pays.
    has_unpaid_win = scores.has_costs and scores.has_ended_well
    reason = why_no_win(scores.success, scores.pays_for_lasting, has_unpaid_win)
    if scores.pays_for_lasting or (reason and not _pays_for_a_goal(env)):
        raise ValueError(
            f"this task has no win to count: it sets no is_success, and {reason}. Use mean_return, or set "
            "info['is_success'] in a wrapper"
        )
    if reason or (scores.has_costs and scores.is_graded and not scores.success):
        warnings.warn(
            "no episode was won, and this task may have no win: it sets no is_success, and its steps have costs. If it "
            "has none, use mean_return",
            stacklevel=2,
        )
    return scores.success


def _pays_for_a_goal(env: gym.Env) -> bool:
    """Whether the bare environment is known to end some episodes with a positive reward."""
    base: Any = env.unwrapped
    if minigrid.is_minigrid(env) or getattr(base, "goal_reward", 0) > 0:
        return True
    table = getattr(base, "P", None)  # that of a toy-text environment
    if not isinstance(table, dict):
        return False
    outcomes = (outcome for actions in table.values() for each in actions.values() for outcome in each)
    return any(terminated and reward > 0 for _, _, reward, terminated in outcomes)


def mean_return(
    env: gym.Env,
    policy: Policy | ActionFunction,
    episodes: int = EPISODES,
    seed: int = FIRST_SEED,
    *,
    deterministic: bool = True,
) -> float:
    """Return the mean undiscounted return of some episodes. The arguments are those of `success_rate`."""
    return score(env, policy, episodes, seed, True, deterministic).mean_return


def score(
    env: gym.Env,
    policy: Policy | ActionFunction,
    episodes: int,
    seed: int,
    needs_return: bool,
    deterministic: bool = True,
) -> Scores:
    """Return both measures of the same episodes. Unless the return is needed, a bare grid of ours needs no episode."""
    episodes = _checks.integer("episodes", episodes, 1)
    seed = _checks.integer("seed", seed)
    actor = Actor(policy, env, deterministic)
    if deterministic and not needs_return:
        exact = _exact_success(env, actor)
        if exact is not None:
            return Scores(exact)
    return scores_of(_play(env, actor, episodes, seed, progress=False))


def play(env: gym.Env, policy: Policy | ActionFunction, episodes: int, seed: int, progress: bool) -> list[_Episode]:
    """Run some episodes, perhaps with a progress bar on a terminal."""
    return _play(env, Actor(policy, env), episodes, seed, progress)


def _play(env: gym.Env, actor: Actor, episodes: int, seed: int, progress: bool) -> list[_Episode]:
    max_steps = _time_limit(env) or _LONGEST
    seeds = tqdm(range(seed, seed + episodes), unit=" episodes", delay=2, disable=not progress or None, leave=False)
    return [_run_episode(env, actor, each, max_steps) for each in seeds]


def _exact_success(env: gym.Env, actor: Actor) -> float | None:
    base = env.unwrapped
    if not isinstance(base, GridEnv) or not isinstance(env.action_space, gym.spaces.Discrete):
        return None
    if not is_bare_grid(Sandbox(env, lambda _: 0, 0)):
        return None
    actions = _action_in_each_state(base, actor)
    if actions is None:
        return None
    return greedy_success(base, actions, base.task.starts, min(_time_limit(env) or math.inf, base.max_steps))


def _time_limit(env: gym.Env) -> int | None:
    return env.spec.max_episode_steps if env.spec else None


def _action_in_each_state(env: GridEnv, actor: Actor) -> np.ndarray | None:
    """The policy as a table, or None if its actions depend on the episode so far."""
    actions = []
    for state in range(env.layout.n_states):
        actions.append(int(actor(env.observe(state))))
        if actor.recurrent:
            return None
    return np.array(actions)


def _run_episode(env: gym.Env, actor: Actor, seed: int, max_steps: int) -> _Episode:
    observation, _ = env.reset(seed=seed)
    actor.reset()
    rewards = []
    for _ in range(max_steps):
        observation, reward, terminated, truncated, info = env.step(actor(observation))
        rewards.append(float(info.get("extrinsic_reward", reward)))
        if terminated or truncated:
            break
    flag = next((bool(info[name]) for name in ("is_success", "success") if name in info), None)
    return _Episode(rewards, bool(terminated), flag)


def scores_of(played: list[_Episode]) -> Scores:
    """Return the scores of some episodes."""
    scores = Scores(
        success=sum(episode.is_won for episode in played) / len(played),
        mean_return=sum(sum(episode.rewards) for episode in played) / len(played),
    )
    if any(episode.flag is not None for episode in played):
        return scores
    on_the_way = np.array([reward for episode in played for reward in episode.rewards[:-1]])
    return scores._replace(
        pays_for_lasting=bool(np.count_nonzero(on_the_way > 0) > _NEARLY_ALL * len(on_the_way)),
        has_costs=bool((on_the_way < 0).any()),
        has_ended_well=any(episode.has_ended_well for episode in played),
        is_graded=len(set(on_the_way)) > _FEW_REWARDS,
    )
