"""Running several methods through a sequence of tasks, over several seeds."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.experiments import scoring
from gym_transfer.experiments.jobs.runner import Redo, runs_over_seeds, seed_range, stacked
from gym_transfer.experiments.lifelong import (
    AgentFactory,
    Success,
    TaskSpec,
    checkpoints,
    evaluate,
    learn_and_evaluate,
    make,
)
from gym_transfer.experiments.scoring import Evaluation
from gym_transfer.experiments.sequence_result import SequenceResult
from gym_transfer.experiments.success import EPISODES, FIRST_SEED, Scores, success_rate, why_no_win

Tasks = Sequence[TaskSpec] | Callable[[int], Sequence[TaskSpec]]


def _but_for_size(space: gym.Space) -> Any:
    """Return what must be equal between two tasks. Grids of whole numbers may differ in their rows and columns."""
    if isinstance(space, gym.spaces.Dict):
        return {name: _but_for_size(part) for name, part in space.items()}
    if len(space.shape or ()) > 1 and np.issubdtype(space.dtype, np.integer):
        return type(space), space.shape[2:]  # type: ignore[index]
    return space


def _check_tasks(tasks: Sequence[TaskSpec]) -> None:
    if not isinstance(tasks, Sequence) or isinstance(tasks, str) or not tasks:
        raise ValueError(f"tasks must be a list, such as task_sequence gives, got {tasks!r}")
    found = []
    for number, task in enumerate(tasks):
        with make(task) as env:
            found.append((env.observation_space, env.action_space))
        if (_but_for_size(found[-1][0]), found[-1][1]) != (_but_for_size(found[0][0]), found[0][1]):
            raise ValueError(
                f"all tasks need the same spaces, but task 0 has {found[0]} and task {number} has {found[-1]}; on our "
                "grids, observation='cell' gives maps of one size the same"
            )


def _live(
    method: AgentFactory, tasks: Tasks, points: np.ndarray, success: Success, seed: int, **settings: Any
) -> dict[str, Any]:
    """Take one agent through all the tasks. ``settings`` are those of the `Evaluation` that differ from its defaults.

    Stored results know their job by this function's name and arguments, so they must stay.
    """
    if callable(tasks):
        tasks = tasks(seed)
        _check_tasks(tasks)
    evaluation = Evaluation(**settings)

    def measure(env: gym.Env, policy: Any) -> Scores:
        if success is success_rate:
            return evaluation(env, policy)
        return Scores(float(success(env, policy)))

    agent = method(seed)
    curves = []
    taken = []
    for number, task in enumerate(tasks):
        curve, steps = learn_and_evaluate(agent, task, points, measure, [seed, number])
        curves.append(curve)
        taken.append(steps)

    final = []
    random_returns = np.full(len(tasks), np.nan)
    every_score = [scores for curve in curves for scores in curve]
    pay = scoring.summary(every_score)
    may_lack_wins = why_no_win(max(scores.success for scores in every_score), **pay) is not None
    for number, task in enumerate(tasks):
        with make(task) as env:
            if hasattr(agent, "recall"):
                final.append(measure(env, agent.recall(number)))
            else:
                final.append(evaluate(agent, env, measure))
            if may_lack_wins or evaluation.needs_return:
                random_returns[number] = evaluation.random_return(env)
    if not all(0 <= scores.success <= 1 for scores in every_score + final):
        raise ValueError(f"success must lie in [0, 1], got {[scores.success for scores in every_score + final]}")
    return {
        "success": [[scores.success for scores in curve] for curve in curves],
        "returns": [[scores.mean_return for scores in curve] for curve in curves],
        "final": [scores.success for scores in final],
        "final_returns": [scores.mean_return for scores in final],
        "random_return": random_returns,
        "taken": taken,
        **pay,
    }


def _factories(methods: Mapping[str, AgentFactory | str] | Iterable[str]) -> dict[str, AgentFactory]:
    """Each method's function from a seed to an agent, by name."""
    from gym_transfer.experiments.deep import DEEP  # these load the solvers, which a user's own agents may not need
    from gym_transfer.experiments.methods import READY

    ready = READY | DEEP
    if isinstance(methods, str):
        methods = [methods]
    if not isinstance(methods, Mapping):
        methods = {name: name for name in methods}
    factories = {}
    for name, method in methods.items():
        factories[name] = method if callable(method) else ready[_checks.choice("a method", method, ready)]
    return factories


def _warn_if_maxqinit_never_transfers(name: str, method: Any, n_tasks: int, seed: int) -> None:
    from gym_transfer.experiments.methods import MaxQInit

    if getattr(method, "func", method) is not MaxQInit:  # a partial holds its class as `func`
        return
    needed = method(seed).needed
    if n_tasks - 1 <= needed:
        warnings.warn(
            f"{name!r} first transfers in task {int(needed) + 2}, so in {n_tasks} it learns each from "
            "scratch; add tasks, or raise MaxQInit's p_min",
            stacklevel=3,
        )


def _evaluation_settings(success: Success, score: str, episodes: int, seed: int) -> dict[str, Any]:
    evaluation = Evaluation(
        _checks.integer("eval_episodes", episodes, 1),
        _checks.integer("eval_seed", seed),
        needs_return=_checks.choice("score", score, scoring.SCORES) == "return",
    )
    settings = {name: value for name, value in evaluation._asdict().items() if value != getattr(Evaluation(), name)}
    if settings and success is not success_rate:
        raise ValueError("your own success= runs its own episodes, so it takes no score, eval_episodes or eval_seed")
    return settings


def _checked_range(return_range: Any, score: str) -> tuple[float, float] | None:
    if return_range is None:
        return None
    if score != "return":
        raise ValueError("return_range goes with score='return'")
    if np.shape(return_range) != (2,) or not np.isfinite(return_range).all() or return_range[0] >= return_range[1]:
        raise ValueError(f"return_range must be a low and a higher return, got {return_range!r}")
    return float(return_range[0]), float(return_range[1])


def run_sequence(
    methods: Mapping[str, AgentFactory | str] | Iterable[str],
    tasks: Tasks,
    steps: int = 2000,
    *,
    baseline: str = "scratch",
    threshold: float = 0.9,
    n_points: int = 20,
    success: Success = success_rate,
    score: str = "auto",
    return_range: tuple[float, float] | None = None,
    eval_episodes: int = EPISODES,
    eval_seed: int = FIRST_SEED,
    n_seeds: int = 10,
    seed: int = 0,
    out: storage.PathLike | None = None,
    redo: Redo = False,
    **options: Any,
) -> SequenceResult:
    """Let each method live through the tasks in order, once for each seed, as jobs of `run_jobs`.

    Args:
        methods: Names of ready methods, or a dict from your names to those or to functions from a seed to an `Agent`.
            Ready are ``"scratch"``, ``"fine-tuning"``, ``"maxqinit"``, ``"ss2"``, ``"world"``, ``"planning"``, and
            ``"explorer"``, which is ``"world"`` with nothing carried. For pictures, sensors and continuous actions,
            there are ``"ppo"``, ``"ppo-fine-tuning"``, ``"learned-world"``, ``"ppo-warm-start"``, and
            ``"learned-explorer"``, which is ``"learned-world"`` with nothing carried. ``"rule-world"`` and
            ``"dynamics-world"`` have such twins too, ``"rule-explorer"`` and ``"dynamics-explorer"``.
        tasks: Specs, ids or functions that make an environment, all with the same spaces but for the size of a
            grid. Or a function from the seed to such a list, so that the intervals cover the choice of tasks too.
        steps: Steps in each task.
        baseline: The name of the method that learns from scratch.
        threshold: The success that counts as solved.
        n_points: Evaluations in each task, after that at step 0.
        success: From an environment and a policy to a number in [0, 1]. Its steps are not counted.
        score: ``"success"`` or ``"return"``. ``"auto"`` takes the return, with a warning, if a win cannot be told.
        return_range: The returns that count as 0 and as 1. The default for each task and seed is the mean return of
            random actions, and the highest that any of the methods has reached.
        eval_episodes: The episodes of each evaluation. Success on a bare grid of ours is exact, and needs none.
        eval_seed: The first one's seed. Each further one takes the next number.
        n_seeds: Runs of each method.
        seed: The first run's seed; the others count up from it.
        out: A folder to store the runs in and to resume from.
        redo: ``True``, or the names of the methods to run again.
        **options: ``n_jobs``, ``scheduler``, ``progress`` and ``version``.
    """
    factories = _factories(methods)
    _checks.choice("baseline", baseline, factories)
    threshold = _checks.number("threshold", threshold, 0, 1)
    settings = _evaluation_settings(success, score, eval_episodes, eval_seed)
    return_range = _checked_range(return_range, score)
    points = checkpoints(steps, n_points)
    first_tasks = tasks(seed) if callable(tasks) else tasks
    _check_tasks(first_tasks)
    for name, method in factories.items():
        _warn_if_maxqinit_never_transfers(name, method, len(first_tasks), seed)

    jobs = {name: partial(_live, method, tasks, points, success, **settings) for name, method in factories.items()}
    results = {}
    for name, runs in runs_over_seeds(jobs, seed_range(seed, n_seeds), out, redo, **options).items():
        results[name] = stacked(name, [scoring.completed(run) for run in runs])
    result = SequenceResult(
        steps=points,
        success={name: runs["success"] for name, runs in results.items()},
        final={name: runs["final"] for name, runs in results.items()},
        taken={name: runs["taken"] for name, runs in results.items()},
        baseline=baseline,
        threshold=threshold,
    )
    if scoring.is_scored_by_return(score, results):
        low, high = scoring.return_scale(results, return_range)
        result = replace(
            result,
            success={name: scoring.scaled(runs["returns"], low, high) for name, runs in results.items()},
            final={name: scoring.scaled(runs["final_returns"], low, high) for name, runs in results.items()},
            returns={name: runs["returns"] for name, runs in results.items()},
        )
    for name, taken in result.taken.items():
        if taken.max() > 1.1 * steps:
            warnings.warn(
                f"{name!r} took up to {taken.max():,} steps in a task, not {steps:,}. Its curves end at {steps:,}, but "
                "it carries the rest on; make steps a multiple of its rollout",
                stacklevel=2,
            )
    return result
