"""``gym-transfer demo``: each kind of transfer, beside learning from scratch."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_transfer import plots
from gym_transfer.embedding.state2emb import State2Emb
from gym_transfer.envs.grid import GridEnv
from gym_transfer.experiments.estimates import steps_to_threshold
from gym_transfer.experiments.jobs.runner import Result, run_jobs
from gym_transfer.experiments.metrics import compare
from gym_transfer.experiments.report import figure, markdown_table
from gym_transfer.experiments.success import greedy_success
from gym_transfer.mdp import value_iteration
from gym_transfer.similarity import ss2_distance
from gym_transfer.studies.curves import CHECK_EVERY, SOLVED
from gym_transfer.studies.demo_learned import learn_from_pictures, show_learned_world
from gym_transfer.studies.ss2.protocol import CURVE_STEPS, train_source
from gym_transfer.studies.state2emb import recipe
from gym_transfer.transfer.qlearning import QLearning
from gym_transfer.transfer.tables import transfer_q
from gym_transfer.worlds.explorer import Explorer
from gym_transfer.wrappers import MDPExport

_DEEP_STEPS = 8_000
_DEEP_LABELS = {
    "scratch, untuned": "from scratch",
    "shaping, nothing carried": "shaping, nothing carried",
    "recipe": "shaping, embedding and graph carried",
}


def carry(source: gym.Env, seed: int) -> Explorer:
    """Return an agent that has explored ``source``, with its world ready for a new task."""
    agent = Explorer(source, seed=seed).learn(10**6, until_explored=True)
    agent.world.new_task()
    return agent


def grid_success(agent: Explorer) -> float:
    """Return the share of cells from which the agent's plan reaches the goal."""
    if not agent.total_reward:
        return 0.0
    env: Any = agent.env.unwrapped
    return greedy_success(env, agent.q.argmax(axis=1)[env.mdp_states])


def _table(agent: str, seeds: range, steps: np.ndarray, curves: Mapping[str, Any], spent: list[int]) -> str:
    """The steps that each run needed on the new goal, and those ``spent`` in the source task."""
    rows = []
    for name, runs in curves.items():
        needed = steps_to_threshold(steps, np.array(runs), SOLVED)
        cells = [f"{count:,.0f}" if count < np.inf else f"over {steps[-1]:,}" for count in needed]
        rows.append([name, *cells])
    rows.append(["(the source task, once)", *(f"{count:,}" for count in spent)])
    header = [f"{agent}, steps to solve 90% of cells", *(f"seed {run}" for run in seeds)]
    return markdown_table(header, rows)


def _goals_reached(env: GridEnv, q: np.ndarray | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    agent = QLearning(env, q, seed=seed).learn(int(CURVE_STEPS[-1]))
    goals = np.cumsum(agent.episode_lengths)[np.array(agent.episode_returns) > 0]
    return CURVE_STEPS, np.searchsorted(goals, CURVE_STEPS, side="right")


def move_world(out: Path, seed: int) -> str:
    """Explore FourRooms once, and find a new goal with that world and without. Returns the results as a table."""
    steps = np.arange(0, 1501, 20)
    seeds = range(seed, seed + 5)
    curves: dict[str, list[list[float]]] = {"carried world": [], "nothing carried": []}
    sources = [carry(GridEnv(**recipe.task("FR", run, target=False)), run) for run in seeds]
    for run, source in zip(seeds, sources, strict=True):
        for runs, model in zip(curves.values(), (source.world, None), strict=True):
            agent = Explorer(GridEnv(**recipe.task("FR", run, target=True)), model, seed=run)
            runs.append([grid_success(agent.learn(step - agent.steps)) for step in steps.tolist()])
    with figure(out / "world.png", 1, 3, width=3.8) as (left, middle, right):
        plots.plot_map(left, sources[0].env).set_title("source task")
        values = sources[0].world.plan().max(axis=1)
        plots.plot_heatmap(middle, GridEnv(**recipe.task("FR", seed, target=True)), np.where(values, values, np.nan))
        middle.set_title("values planned for the new goal")
        plots.plot_curves(right, steps, curves).set(xlabel="steps on the new goal", ylabel="share of cells solved")
    return _table("Explorer", seeds, steps, curves, [source.steps for source in sources])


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


def _learn_both_goals(seed: int, scale: float) -> dict[str, Any]:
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
    return _table("DQN", seeds, steps, curves, [int(scale * recipe.MAPS["FR"].source_steps)] * len(seeds))


def run_demo(out: Path, seed: int, scale: float) -> Iterator[str]:
    """Run the four parts, and yield what there is to print. The networks train while the first two run."""
    out.mkdir(parents=True, exist_ok=True)  # a bad folder fails now, not after the training
    seeds = range(seed, seed + (2 if scale == 1 else 1))
    jobs: dict[str, Any] = {"pictures": partial(learn_from_pictures, seed, scale)}
    jobs |= {str(run): partial(_learn_both_goals, run, scale) for run in seeds}
    with ThreadPoolExecutor(1) as background:
        training = background.submit(run_jobs, jobs, progress=False)
        yield "The carried world: what was learned of FourRooms' walls serves a new goal."
        yield move_world(out, seed)
        yield "\nSS2: a Q-table moves between two different mazes."
        yield move_q_table(out, seed)
        yield "\nState2Emb: an embedding and its graph move between two goals of FourRooms."
        results = training.result()
    yield show_embedding(out, seeds, [results[str(run)] for run in seeds], scale)
    yield "So few seeds only show how it works; `reproduce state2emb` measures it."
    yield "\nThe learned world: a puck's maze is learned from noisy pictures, and any picture is then a goal."
    yield show_learned_world(out, results["pictures"])
    yield f"\nPictures: {out / 'world.png'}, {out / 'ss2.png'}, {out / 'state2emb.png'} and {out / 'learned.png'}"
