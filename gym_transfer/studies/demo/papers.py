"""SS2 between two mazes, and State2Emb between two goals."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gym_transfer import plots
from gym_transfer.embedding.state2emb import State2Emb
from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.jobs.runner import Result
from gym_transfer.experiments.metrics import compare
from gym_transfer.experiments.report import figure, markdown_table
from gym_transfer.mdp import value_iteration
from gym_transfer.similarity import ss2_distance
from gym_transfer.studies.curves import CHECK_EVERY
from gym_transfer.studies.demo.table import steps_table
from gym_transfer.studies.ss2.protocol import CURVE_STEPS, train_source
from gym_transfer.studies.state2emb import recipe
from gym_transfer.transfer.qlearning import QLearning
from gym_transfer.transfer.tables import transfer_q
from gym_transfer.wrappers import MDPExport

_DEEP_STEPS = 8_000
_DEEP_LABELS = {
    "scratch, untuned": "from scratch",
    "shaping, nothing carried": "shaping, nothing carried",
    "recipe": "shaping, embedding and graph carried",
}


def _goals_reached(env: GridEnv, q: np.ndarray | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    agent = QLearning(env, q, seed=seed).learn(int(CURVE_STEPS[-1]))
    goals = np.cumsum(agent.episode_lengths)[np.array(agent.episode_returns) > 0]
    return CURVE_STEPS, np.searchsorted(goals, CURVE_STEPS, side="right")


def move_q_table(out: Path, seed: int) -> str:
    """Learn one obstacle maze, and start another from its Q-table. Returns the results as a table."""
    source_env = GridEnv("RandomObstacles", size=13, rotate=True, layout_seed=2 * seed)
    target_env = GridEnv("RandomObstacles", size=13, rotate=True, layout_seed=2 * seed + 1)
    source = MDPExport(source_env).export()
    target = MDPExport(target_env).export()
    distance = ss2_distance(source, target, progress=False)
    tables = {
        "from scratch": None,
        "SS2 transfer": transfer_q(
            train_source(source, source_env.shortest_path, seed), distance, extend=False, rescale=False
        ),
        "planning (ceiling)": value_iteration(target),
    }
    methods: Any = {name: partial(_goals_reached, target_env, q) for name, q in tables.items()}
    curves = compare(methods, baseline="from scratch", threshold=1, n_seeds=20, seed=seed, n_jobs=1).scores
    with figure(out / "ss2.png", 1, 3, width=3.8) as (left, middle, right):
        plots.plot_matching(left, middle, source_env, target_env, distance)
        left.set_title("source, by steps to its goal")
        middle.set_title("target, by nearest source cell")
        plots.plot_curves(right, CURVE_STEPS, curves).set(xlabel="steps in the target", ylabel="goals reached")
    rows = [[name, f"{scores[:, -1].mean():.1f}"] for name, scores in curves.items()]
    return markdown_table(["Q-learning, 20 seeds", f"goals in {CURVE_STEPS[-1]:,} steps"], rows)


def learn_both_goals(seed: int, scale: float) -> dict[str, Any]:
    """Learn an embedding on one goal, and train DQN on another with it and without."""
    source = recipe.learn_source("FR", seed, scale)["embedding"]
    options = {"steps": int(scale * _DEEP_STEPS), "until_solved": False}
    runs = [recipe.learn_target("FR", seed, one, source, recipe.tuned("FR", one) | options) for one in _DEEP_LABELS]
    return {"embedding": source, "success": [run["success"] for run in runs]}


def show_embedding(out: Path, seeds: range, runs: list[Result], scale: float) -> str:
    """Draw the runs that learned an embedding on one goal of FourRooms and reused it on another. Returns a table."""
    curves = dict(zip(_DEEP_LABELS.values(), np.stack([run["success"] for run in runs], axis=1), strict=True))
    embedding = State2Emb.load(runs[0]["embedding"].tobytes())
    steps = CHECK_EVERY * np.arange(runs[0]["success"].shape[1])
    source = GridEnv(**recipe.task("FR", seeds[0], target=False))
    target = GridEnv(**recipe.task("FR", seeds[0], target=True))
    with figure(out / "state2emb.png", 1, 3, width=3.8) as (left, middle, right):
        plots.plot_visits(left, source, embedding.graph).set_title("source task")
        plots.plot_embedding(middle, target, embedding).set_title("its embedding, and the new goal")
        plots.plot_curves(right, steps, curves).set(xlabel="steps on the new goal", ylabel="share of cells solved")
        right.set(ylim=(-0.03, 1.4), yticks=np.linspace(0, 1, 6))  # room for the legend
        right.get_legend().set_loc("upper left")
    return steps_table("DQN", seeds, steps, curves, [int(scale * recipe.MAPS["FR"].source_steps)] * len(seeds))
