"""The README's figures and the tuned settings are those that the benchmarks and the studies wrote down."""

import csv
import json
import re

import pytest
from helpers import ROOT

from gym_transfer.studies.ss2.protocol import data_file
from gym_transfer.studies.state2emb import recipe, transfer

README = " ".join((ROOT / "README.md").read_text().split())


def table(name):
    return list(csv.DictReader((ROOT / "benchmarks" / "summaries" / f"{name}.csv").read_text().splitlines()))


def results(name, case):
    """The results of the cases that begin like this pattern, each as the list of its parts."""
    return [row["result"].split("; ") for row in table(name) if re.match(case, row["case"])]


def number(text):
    return float(re.search(r"\d[\d,.]*", text)[0].replace(",", ""))


def span(values, spec):
    return f"{min(values):{spec}} to {max(values):{spec}}"


def carried_world():
    def spread(name, measure, spec):
        return span([number(parts[0]) for parts in results(name, f".*: {measure}")], spec)

    yield f"{spread('world.goals', 'nothing carried over', '.1f')} times fewer steps than with nothing carried"
    yield f"{spread('world.goals', 'new tasks that repay', '.0f')} goals repay the source task"
    yield f"On FrozenLake, only {spread('world.lake', 'nothing carried over', '.1f')}"
    yield f"needs {spread('world.goals', 'the better DQN', '.0f')} times fewer steps than DQN"
    assert max(number(share) for (share,) in results("world.goals", ".*: carried steps over states")) < 1
    yield "takes fewer steps than the map has cells"


def warm_start():
    assert {least for (least,) in results("world.fit", "")} == {"median 100.0%, least 100.0%"}
    kept = [number(runs.split(" in ")[1]) for _, runs in results("world.keep", ".*True")]
    yield f"start optimal, and {sum(kept):.0f} of {30 * len(kept)} runs stay above 90% success"


def recorded_data():
    def shares(way):
        return [number(share) for _, share in results("recorded.routes", f".*, {way}:")]

    assert shares("two tasks") == [100] * 3
    yield f"{span(shares('one task'), '.0f')}% of all routes are shortest after one explored task, and 100% after two"


def learned_world():
    shares = [number(parts[0]) for parts in results("learned.given", ".*: the plan")]
    assert len(shares) == 5
    yield f"reaches {span(shares, '.0f')}% of goals that are given as observations"


def changed_walls():
    cases = ("eight new obstacles:", "all four doors moved:", "MultiRoom:", "one of ten stored: FourRooms")
    obstacles, doors, unrelated, stored = (number(results("many_tasks.walls", case)[0][3]) for case in cases)
    yield f"{obstacles} times after eight new obstacles, {doors} after all doors have moved, and {unrelated} in an"
    yield f"{stored} times, in an unnamed one of ten"


def open_worlds():
    tasks = ("MultiRoom-N4-S5", "DoorKey-8x8")
    rooms, key = (number(results("open_worlds.generated", f"{task}, first visit")[0][0]) for task in tasks)
    assert all(results("open_worlds.generated", f"{task}, no bonus")[0][0] == "never" for task in tasks)
    yield f"`MultiRoom-N4-S5` in {rooms:,.0f} steps and `DoorKey-8x8` in {key:,.0f}"
    agents = ("PPO, waypoints:", "SAC with HER")
    ours, her = (number(results("open_worlds.continuous", f"Large maze, {agent}")[0][0]) for agent in agents)
    yield f"PPO solves {ours:.0f}% of `PointMaze_Large` after 49,152 steps, against {her:.0f}% for"


def ss2():
    ours = {tuple(row.values())[:4]: float(row["mean"]) for row in table("ss2.summary")}
    best, ceiling = ([mean for key, mean in ours.items() if key[3] == method] for method in ("state-act", "planning"))
    scratch = max(float(row["mean"]) for row in table("ss2.extras") if row["study"] == "scratch")
    yield f"{span(best, '.0f')}% of optimal on the paper's mazes, where scratch gets under {int(scratch) + 1}%"
    yield f"and planning {span(ceiling, '.0f')}%"
    gaps = {True: [], False: []}
    for row in csv.DictReader(data_file("ss2_table2.csv").splitlines()):
        by_plan = "avg" in row["method"] and row["metric"] != "uniform"
        gaps[by_plan].append(abs(ours[tuple(row.values())[:4]] - float(row["mean"])))
    yield f"within {max(gaps[False]):.1f} points in the `state` and `uniform` columns, and {max(gaps[True]):.1f} in the"


def the_recipe():
    rows = [row for row in table("state2emb.summary") if row["method"] == "recipe"]
    alone, with_source, over_shaping = (
        span([float(row["value"]) for row in rows if row["measure"] == f"speedup{kind}"], ".1f")
        for kind in ("", "_with_source", "_over_shaping")
    )
    yield f"{alone} times fewer steps than DQN on a new goal, but {with_source} on the first with the source task"
    yield f"Over shaping with nothing carried, {over_shaping}"


def the_embedding():
    claims = [row for row in table("transfer.claims") if re.search("beats (dqn|pvf)", row["claim"])]
    assert [row["verdict"] for row in claims] == ["not held"] * 4
    yield "embedding alone did not beat one-hot states or scaled PVF"


def speed():
    yield f"{number(results('tabular.papers_pairs', 'Median of 100')[0][0]):.0f} times plain NumPy"


@pytest.mark.parametrize(
    "figures",
    [
        carried_world,
        recorded_data,
        learned_world,
        warm_start,
        changed_walls,
        open_worlds,
        ss2,
        the_recipe,
        the_embedding,
        speed,
    ],
)
def test_the_readme_states_what_was_measured(figures):
    assert [words for words in figures() if words not in README] == []


def test_the_tuned_settings_are_the_best_that_the_search_found():
    rows = [row for row in table("tuning.summary") if row["best"] == "True"]
    by_map = {(name, variant): one for name, tuned in recipe.TUNED.items() for variant, one in tuned.items()}
    assert {(row["case"], row["variant"]): json.loads(row["settings"]) for row in rows} == by_map | transfer.TUNED


def test_no_update_interval_is_clearly_better_than_the_default():
    ratios = [ratio for _, ratio in results("learning.interval", "")]
    assert len(ratios) == 8 and all(number(ratio.split(", ")[1]) >= 1 for ratio in ratios)
