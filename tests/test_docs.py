import csv
import re
import shlex

import gymnasium as gym
import numpy as np
import pytest
from forked import script
from helpers import ROOT

import gym_transfer as gt

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]
CLAIMS = {  # each example prints lines of "name: number"
    "carry_world": lambda found: (
        min(found["plan after 400 steps"], found["started PPO"]) > 0.75
        and max(found["the same with nothing carried"], found["new PPO"]) < 0.3
    ),
    "pytorch_warm_start": lambda found: (
        found["new actor"] < 0.5 and min(found["started actor"], found["after further training"]) >= 0.9
    ),
    "drop_in": lambda found: all(
        abs(found[f"reward at {goal}"] - (1 - 0.9 * found[f"steps to {goal}"] / 10_000)) < 1e-3
        for goal in [(1, 7), (7, 1)]
    ),
    "tabular_transfer": lambda found: found["scratch"] < 10 and found["transfer"] > 0.9 * found["planning"],
    "third_party_transfer": lambda found: all(
        found[f"{pair}, scratch"] < found[f"{pair}, transfer"] < found[f"{pair}, planning"]
        and found[f"{pair}, extended"] >= 0.8 * found[f"{pair}, planning"]
        for pair in ("FrozenLake", "FrozenLake without slip", "MiniGrid Empty")
    ),
    "sb3_transfer": lambda found: found["transfer"] > 0.7 and found["transfer"] > found["scratch"],
    "pytorch_dqn": lambda found: found["first"] < 0.5 and found["last"] > 0.8,
    "torchrl_dqn": lambda found: found["first"] < 0.3 and found["last"] > 0.6,
    "generated_levels": lambda found: found["solved"] > 0.8,
    "point_maze": lambda found: min(found["Large"], found["Medium"]) > 0.8,
    "minari_any_goal": lambda found: found["steps to the new goal"] == 14,
    "learned_world": lambda found: (
        min(found["success on the given goal"], found["success on the hidden goal"]) >= 0.9
        and found["steps to find the hidden goal"] < 1500
    ),
    "new_levels": lambda found: found["success on unseen levels"] == 1,
    "other_physics": lambda found: found["cost after adapting"] < found["cost of the stale plan"] / 2,
    "mountain_car": lambda found: found["centred"] < found["none"] / 2,
}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs_beside_a_users_own_wrappers_module(page, tmp_path):
    (tmp_path / "wrappers.py").write_text("raise ImportError('shadowed')")
    (tmp_path / "page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    script("page.py", cwd=tmp_path)


def test_the_overview_lists_the_pages_of_the_sites_navigation():
    in_overview = re.findall(r"^\| \w+ \| (\[.*)", (ROOT / "docs/index.md").read_text(), re.MULTILINE)
    in_navigation = re.findall(r"- ([\w-]+\.md)", (ROOT / "mkdocs.yml").read_text())
    assert ["index.md", *re.findall(r"\(([\w-]+\.md)\)", "".join(in_overview))] == in_navigation


def test_the_readmes_links_lead_to_files_and_headings():
    for name, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", (ROOT / "README.md").read_text()):
        assert (ROOT / name).exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in (ROOT / name).read_text().lower()


def check_distances(path, arguments):
    """The file names the command's tasks, and each lies nearer to itself than to any other."""
    header, *rows = csv.reader(path.read_text().splitlines())
    tasks = arguments[: arguments.index("--out")]
    assert header == ["task", *tasks]
    assert [row[0] for row in rows] == tasks
    assert len(tasks) > 1
    matrix = np.array([row[1:] for row in rows], dtype=float)
    np.testing.assert_array_equal(matrix, matrix.T)
    assert matrix.diagonal().max() < 0.01 < matrix[~np.eye(len(tasks), dtype=bool)].min()


@pytest.mark.slow
def test_the_commands_in_the_reference_run(tmp_path):
    gt.Trajectories.collect(gym.make("GymTransfer/FourRooms-v0", start="random"), 10_000).save(tmp_path / "steps.npz")
    for command in re.findall(r"^gym-transfer (.*)", (ROOT / "docs" / "cli.md").read_text(), re.MULTILINE):
        name, *arguments = shlex.split(command)
        printed = script("-m", "gym_transfer", name, *arguments, cwd=tmp_path)
        if name == "distances":
            check_distances(tmp_path / "matrix.csv", arguments)
        else:
            assert {"rank": "FourRooms", "sequence": "forgetting", "evaluate": "success: 1"}.get(
                name, "n_states"
            ) in printed
    written = {"lake.npz", "matching.png", "q.npz", "matrix.csv", "matrix.png", "study"}
    written |= {"steps.npz", "world.npz", "plan.npz", "plan.png"}
    assert {path.name for path in tmp_path.iterdir()} == written


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_shows_what_it_claims(example, tmp_path):
    if example.stem.startswith("minari"):
        pytest.importorskip("minari", reason="Minari needs Python 3.11")
    printed = script(example, cwd=tmp_path)
    found = {name: float(value) for name, value in re.findall(r"^([^:\n]+): (\d+\.?\d*)", printed, re.MULTILINE)}
    assert CLAIMS[example.stem](found), printed
