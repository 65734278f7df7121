import csv
import re
import sys

import gymnasium as gym
import numpy as np
import pytest
from helpers import needs_gensim

from gym_transfer.experiments import Estimate
from gym_transfer.experiments.success import greedy_success
from gym_transfer.studies.ss2.protocol import data_file
from gym_transfer.studies.state2emb.claims import Claim
from gym_transfer.studies.state2emb.study import reproduce_state2emb
from gym_transfer.studies.state2emb.transfer import METHODS


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_one_condition_matches_the_paper(run, tmp_path):
    run("reproduce", "ss2", "--mazes", "large-rotated", "--goal-reward", "1", "--trials", "10", "--out", "out")
    paper = list(csv.DictReader(data_file("ss2_table2.csv").splitlines()))
    ours = rows(tmp_path / "out" / "summary.csv")
    assert list(ours[0]) == list(paper[0])
    for mine, theirs in zip(ours[:8], paper[8:16], strict=True):
        assert list(mine.values())[:4] == list(theirs.values())[:4]
        by_plan = "avg" in mine["method"] and mine["metric"] != "uniform"
        assert float(mine["mean"]) == pytest.approx(float(theirs["mean"]), abs=7 if by_plan else 2)
    assert [row["method"] for row in ours[8:]] == ["scratch", "planning"]
    assert "another configuration" in run("reproduce", "ss2", "--out", "out")


@pytest.mark.slow
def test_the_ss2_study_depends_on_its_seed_alone(run, tmp_path):
    for jobs in ("1", "2"):
        run("reproduce", "ss2", "--fresh", "--sources", "2", "--trials", "2", "--jobs", jobs, "--out", jobs)
    report = (tmp_path / "1" / "report.md").read_text()
    assert report == (tmp_path / "2" / "report.md").read_text()
    assert all(
        title in report for title in ("Table I:", "Table IV", "long paths", "shorter", "several", "choosing", "fairer")
    )


@pytest.mark.slow
@needs_gensim
def test_the_quick_state2emb_study_runs_every_method(run, tmp_path):
    run("reproduce", "state2emb", "--quick", "--jobs", "1", "--out", "out")
    summary = rows(tmp_path / "out" / "summary.csv")
    assert {(row["method"], row["objective"]) for row in summary if row["study"] == "transfer"} == set(METHODS)
    assert len(list(tmp_path.glob("out/*.png"))) == 4
    verdicts = re.findall(r"\| ((?:not )?held) +\|", (tmp_path / "out" / "report.md").read_text())
    assert verdicts == ["not held"] * 22  # one seed gives no interval, so it can bear out no claim


def test_without_gensim_the_study_says_that_it_leaves_node2vec_out(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    result = {"returns": np.ones((2, 4)), "steps": [9, 9], "states_seen": 3}
    monkeypatch.setattr("gym_transfer.studies.state2emb.transfer.run_method", lambda *_: result)
    with pytest.warns(UserWarning, match="node2vec is left out"):
        report = reproduce_state2emb(tmp_path, quick=True, parts=["transfer"], n_jobs=1).read_text()
    assert {row["method"] for row in rows(tmp_path / "summary.csv")} == {name for name, _ in METHODS} - {"node2vec"}
    assert "node2vec was left out" in report
    assert "competitive" not in report
    assert "beats pvf" in report


def test_a_claim_holds_only_if_its_whole_interval_does():
    leads = [Estimate(0.2, 0.1, 0.3), Estimate(0.2, -0.01, 0.3), Estimate(-0.2, -0.3, -0.1)]
    assert [Claim("", lead).verdict for lead in leads] == ["held", "not held", "not held"]
    assert [Claim("", lead, 0.05).verdict for lead in leads] == ["held", "held", "not held"]


@pytest.mark.slow
def test_the_demo(run, tmp_path):
    printed = run("demo", "--quick", "--out", "out")
    rows = [line.replace(",", "").split("|") for line in printed.splitlines() if line.startswith("|")]
    cells = {row[1].strip(): row[2].strip() for row in reversed(rows)}  # a label stands for its first row
    assert float(cells["world carried"]) < float(cells["nothing carried"]) / 2
    assert cells["16 by 16"] == "100%"
    assert float(cells["200 new steps world carried"]) > float(cells["new physics the stale plan"])
    assert float(cells["SS2 transfer"]) > 10
    assert float(cells["from scratch"]) < float(cells["SS2 transfer"]) <= 1.02 * float(cells["planning (ceiling)"])
    drawn = {path.stem for path in tmp_path.glob("out/*.png")}
    assert drawn == {"goal", "layout", "physics", "pictures", "ss2", "state2emb"}
    assert "the picture of cell (5, 7)" in printed
    assert "too little data" in printed


def test_greedy_success_by_hand():
    env = gym.make("GymTransfer/Grid-v0", layout=["S...G"]).unwrapped
    assert greedy_success(env, np.array([1, 0, 1, 1, 0])) == 0.5
