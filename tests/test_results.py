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


def three_changes():
    cells = {}
    for row in table("headline.study"):
        method = re.search(", (.*?):", row["case"])[1]
        target, source = (part.split()[0] for part in row["result"].split("; ")[:2])
        cells.setdefault(method, []).append(target if source == "0" else f"{target} (+{source})")
    assert len(cells) == 6
    for method, figures in cells.items():
        name = "SS2, given both MDPs" if method == "SS2" else method
        yield f"| {name} | {' | '.join(figures)} |"


def the_source_is_not_repaid():
    carried, empty = (results("headline.study", f".*, {method}:") for method in ("World carried", "Nothing carried"))
    assert len(carried) == 4
    for ours, theirs in zip(carried, empty, strict=True):
        assert number(ours[2]) >= number(theirs[2])
        assert number(ours[1]) + 2 * number(ours[0]) < 2 * number(theirs[0])
    yield "the carried world never beats the empty one. At these rates, it does from the second change"


def counted_world():
    ratios = [number(parts[0]) for parts in results("world.goals", ".*: nothing carried over")]
    yield f"at least {min(ratios)} times fewer steps than without"


def learned_world():
    shares = [number(parts[0]) for parts in results("learned.given", ".*: the plan")]
    assert len(shares) == 5
    yield f"In five mazes, it reaches at least {min(shares):.0f}% of the goals"


def rule_world():
    shares = [number(parts[0]) for parts in results("rules.levels", ".*: success")]
    assert len(shares) == 9
    yield f"it wins {min(shares):.0f}% of the unseen levels of nine MiniGrid and Boxoban sets"


def dynamics_world():
    yield f"its return on Pendulum is −{number(results('dynamics.tasks', 'Pendulum')[0][0]):.0f}"


def ogbench():
    shares = [number(parts[0]) for parts in results("ogbench_points.success", "")]
    assert len(shares) == 8
    yield f"it wins at least {int(min(shares))}% of the episodes"


def ss2():
    ours = {tuple(row.values())[:4]: float(row["mean"]) for row in table("ss2.summary")}
    theirs = csv.DictReader(data_file("ss2_table2.csv").splitlines())
    gaps = [abs(ours[tuple(row.values())[:4]] - float(row["mean"])) for row in theirs]
    yield f"within {max(gaps):.1f} points of the paper's"


def the_embedding():
    claims = [row for row in table("transfer.claims") if re.search("beats (dqn|pvf)", row["claim"])]
    assert [row["verdict"] for row in claims] == ["not held"] * 4
    yield "embedding alone did not beat one-hot states or scaled PVF"


def speed():
    yield f"{number(results('tabular.papers_pairs', 'Median of 100')[0][0]):.0f} times as fast as plain NumPy"


@pytest.mark.parametrize(
    "figures",
    [
        three_changes,
        the_source_is_not_repaid,
        counted_world,
        learned_world,
        rule_world,
        dynamics_world,
        ogbench,
        ss2,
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
    assert len(ratios) == 8
    assert all(number(ratio.split(", ")[1]) >= 1 for ratio in ratios)
