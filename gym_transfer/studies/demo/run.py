"""Running the demo's parts."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from gym_transfer.experiments.jobs.runner import run_jobs
from gym_transfer.studies.demo import goal, layout, papers, physics, pictures


def run_demo(out: Path, seed: int, scale: float) -> Iterator[str]:
    """Run all parts, and yield what there is to print. The networks train while those that need none run."""
    out.mkdir(parents=True, exist_ok=True)  # a bad folder fails now, not after the training
    seeds = range(seed, seed + (2 if scale == 1 else 1))
    jobs: dict[str, Any] = {"physics": partial(physics.adapt_to_physics, seed, scale)}
    jobs |= {str(run): partial(papers.learn_both_goals, run, scale) for run in seeds}
    jobs["pictures"] = partial(pictures.learn_from_pictures, seed, scale)
    with ThreadPoolExecutor(1) as background:
        training = background.submit(run_jobs, jobs, progress=False)
        yield "A new goal: what a counted world has learned of FourRooms' walls serves again."
        yield goal.move_world(out, seed)
        yield "\nA new layout: a rule world learns DoorKey on small levels, and wins large ones."
        yield layout.move_rules(out, seed)
        moved_table = papers.move_q_table(out, seed)
        results = training.result()
    yield "\nNew physics: a dynamics world meets a heavier pendulum, whose motor is reversed."
    yield physics.show_physics(out, results["physics"])
    yield "\nNew goals from pictures: a learned world maps a puck's maze, and any picture is then a goal."
    yield pictures.show_learned_world(out, results["pictures"])
    yield "\nSS2: a Q-table moves between two different mazes."
    yield moved_table
    yield "\nState2Emb: an embedding and its graph move between two goals of FourRooms."
    yield papers.show_embedding(out, seeds, [results[str(run)] for run in seeds], scale)
    yield "\nSo few seeds only show how each method works. The manual's results measure them."
    yield f"The pictures are in {out}."
