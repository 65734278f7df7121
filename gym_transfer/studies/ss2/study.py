"""``gym-transfer reproduce ss2``: the paper's study, and the questions that it leaves open."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gym_transfer import _checks, storage
from gym_transfer.experiments.jobs.runner import Stage, by_group
from gym_transfer.studies.ss2 import protocol, report
from gym_transfer.studies.ss2.extras import Extras


def reproduce_ss2(
    out: storage.PathLike,
    *,
    mazes: Sequence[str] = protocol.MAZE_SETS,
    goal_rewards: Sequence[float] = protocol.GOAL_REWARDS,
    sources: int = 100,
    trials: int = 50,
    fresh: bool = False,
    extras: bool | None = None,
    seed: int = 0,
    **options: Any,
) -> Path:
    """Run the study, or what is left of it, and return the path of the report.

    Args:
        out: The folder for ``summary.csv``, ``raw.csv``, the figures, ``report.md`` and each job's result.
        mazes: Which of the four sets.
        goal_rewards: Which rewards at the goal.
        sources: Source mazes in each set.
        trials: Target agents for each source and method.
        fresh: Draw new mazes by the paper's rule, instead of using its own.
        extras: Also study path length, several sources and ties. The default is to do so if no condition is left out.
        seed: Seed of all agents, and of new mazes.
        **options: ``n_jobs``, ``scheduler``, ``progress`` and ``redo``, for `run_jobs`.
    """
    names = sorted({_checks.choice("mazes", name, protocol.MAZE_SETS) for name in mazes})
    numbers = {_checks.number("goal_reward", reward, 0, ends="()") for reward in goal_rewards}
    rewards = sorted(int(reward) if reward.is_integer() else reward for reward in numbers)
    if not names or not rewards:
        raise ValueError(f"mazes and goal_rewards must not be empty, got {mazes!r} and {goal_rewards!r}")
    _checks.integer("sources", sources, 1, 100_000 if fresh else 100)
    _checks.integer("trials", trials, 1)
    _checks.integer("seed", seed)
    study = {
        "mazes": names,
        "goal_rewards": rewards,
        "sources": sources,
        "trials": trials,
        "fresh": fresh,
        "seed": seed,
    }
    stage = Stage(out, "ss2", **options)
    sets = {name: protocol.load_mazes(name, sources, seed if fresh else None) for name in names}

    def job_seed(*key: Any) -> int:  # depends on the job alone, so a part of the study agrees with the whole
        return int(np.random.SeedSequence([seed, *repr(key).encode()]).generate_state(1)[0])

    jobs: dict[Any, Any] = {}
    for name, (target, source_mazes) in sets.items():
        for reward in rewards:
            for number, maze in enumerate(source_mazes):
                key = (name, reward, number)
                jobs[key] = partial(protocol.run_source, maze, target, reward, trials, job_seed(*key))
    conditions = by_group(stage("conditions", jobs))
    if extras is None:
        extras = len(names) == len(protocol.MAZE_SETS) and rewards == list(protocol.GOAL_REWARDS)
    blocks = []
    if extras:
        blocks = Extras(stage, sets, trials, job_seed).report()
    return report.write(stage.out, study, conditions, blocks)
