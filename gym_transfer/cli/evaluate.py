"""The command that runs a plan in an environment."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Exit, Option

from gym_transfer import storage
from gym_transfer.cli import tasks, worlds
from gym_transfer.cli.options import AsJson
from gym_transfer.cli.output import FAILED, check_picture, prints_to_stderr, show

_POLICIES = ("q-table", "plan", "plan-recipe")


def evaluate(
    file: Annotated[Path, Argument(metavar="PLAN", help="A saved plan or table, or a world for its recorded task.")],
    env: Annotated[str, Option(help="The environment in which it runs.")],
    episodes: Annotated[int, Option(min=1, help="How many episodes are run.")] = 20,
    min_success: Annotated[float | None, Option(min=0, max=1, help="Exit with 3 below this share of wins.")] = None,
    min_return: Annotated[float | None, Option(help="Exit with 3 below this mean return.")] = None,
    kind: worlds.Kind = None,
    plot: Annotated[Path | None, Option(help="Draw the episodes' returns into this image file.")] = None,
    seed: Annotated[int, Option(min=0, help="The first episode's seed.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Run a plan in an environment, and print how well it does."""
    from gym_transfer.experiments.success import play, scores_of, why_no_win
    from gym_transfer.files import load

    tasks.protect([env], [plot], file)
    check_picture(plot)
    policy = load(file) if storage.kind_of(file) in _POLICIES else worlds.open_world(file, kind).plan()
    environment: Any = worlds.make_env(env, getattr(getattr(policy, "codec", None), "observation_space", None))
    with prints_to_stderr():
        played = play(environment, policy, episodes, seed, progress=True)
    scores = scores_of(played)
    no_win = why_no_win(
        scores.success, scores.pays_for_lasting, scores.has_costs and (scores.has_ended_well or scores.is_graded)
    )
    if no_win and min_success is not None:
        raise ValueError(f"this task has no win to count, since {no_win}; use --min-return")
    returns = [sum(episode.rewards) for episode in played]
    summary = {
        "episodes": episodes,
        "success": None if no_win else scores.success,
        "mean_return": scores.mean_return,
        "least_return": min(returns),
        "mean_length": float(np.mean([len(episode.rewards) for episode in played])),
    }
    if plot is not None:
        from gym_transfer.experiments.report import figure

        with figure(plot, 1, 1, width=6, height=4) as (ax,):
            ax.bar(seed + np.arange(episodes), returns)
            ax.set(xlabel="seed of the episode", ylabel="return")
            ax.locator_params(axis="x", integer=True)
    show(summary, as_json)
    if scores.success < (min_success or 0) or (min_return is not None and scores.mean_return < min_return):
        raise Exit(FAILED)
