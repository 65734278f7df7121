import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import gymnasium as gym
import numpy as np
import pytest
from helpers import grid, random_mdp
from matplotlib.figure import Figure

import gym_transfer as gt
from gym_transfer.plots import plot_task_distances
from gym_transfer.storage import FileFormatError
from gym_transfer.transfer.score import transfer_score
from gym_transfer.wrappers import MDPExport

pytestmark = pytest.mark.filterwarnings("ignore:for the best source")


def maze(seed, **options):
    return MDPExport(gym.make("GymTransfer/RandomObstacles-v0", layout_seed=seed, **options)).export()


def rooms(layout, task, observation="cell"):
    options = {"size": 9, "layout_seed": layout, "task_seed": task, "start": "random", "observation": observation}
    return gym.make("GymTransfer/FourRooms-v0", **options)


def test_tasks_come_back_whole_under_any_name(tmp_path):
    names, world = ["../a", "A", "a", "=1+1", "é 迷路.npz"], gt.Explorer(rooms(0, 1, "coords")).learn(300).world
    library = gt.TaskLibrary(tmp_path / "tasks")
    for seed, name in enumerate(names):
        library.add(name, maze(seed), gt.value_iteration(maze(seed), 0.9))
    library.add("world", world, world.plan())
    again = gt.TaskLibrary(tmp_path / "tasks")
    assert again.names == sorted([*names, "world"])
    assert [path.name for path in tmp_path.iterdir()] == ["tasks"]
    for seed, name in enumerate(names):
        assert again[name].mdp.fingerprint == maze(seed).fingerprint
        assert again[name].world() is None
        assert again[name].q.gamma == 0.9
        assert np.array_equal(again[name].q, gt.value_iteration(maze(seed), 0.9))
    assert again["world"].world().to_bytes() == world.to_bytes()
    library.add("a", maze(9), replace=True)
    library.remove("A")
    assert again["a"].mdp.fingerprint == maze(9).fingerprint
    assert "A" not in again
    with pytest.raises(KeyError, match="no task 'A'"):
        again["A"]


@pytest.mark.parametrize("on_disk", [False, True])
def test_bad_tasks_are_refused_and_leave_the_rest(on_disk, tmp_path):
    library = gt.TaskLibrary(tmp_path if on_disk else None)
    library.add("one", maze(0))
    for arguments, message in [
        (("one", maze(1)), "already"),
        (("two", random_mdp(0)), "3 actions, but 'one' has 4"),
        (("two", maze(1), np.zeros((2, 4))), "shape"),
        (("two", grid()), "FiniteMDP"),
        (("", maze(1)), "name must"),
        (("x" * 300, maze(1)), "name must"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            library.add(*arguments)
    assert library.names == ["one"]
    assert library["one"].mdp.fingerprint == maze(0).fingerprint
    with pytest.raises(ValueError, match="other spaces"):
        gt.Explorer(rooms(0, 1), library=library)


def test_other_folders_and_newer_libraries_are_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(FileExistsError, match="no task library"):
        gt.TaskLibrary(tmp_path)
    (tmp_path / "library.json").write_text('{"format": "gym-transfer/library", "version": 2}')
    with pytest.raises(FileFormatError, match="newer"):
        gt.TaskLibrary(tmp_path)


def test_a_damaged_entry_is_named_and_the_rest_serves(tmp_path):
    library = gt.TaskLibrary(tmp_path)
    for seed, name in enumerate("abc"):
        library.add(name, maze(seed))
    (path := next(tmp_path.glob("task.a.*"))).write_bytes(path.read_bytes()[:99])
    with pytest.raises(FileFormatError, match="cut off"):
        library["a"]
    with pytest.warns(UserWarning, match="task 'a' is left out"):
        ranked, matrix = library.rank(maze(3)), library.distances()
        library.add("a", maze(0), replace=True)
    assert {one.name for one in ranked} == {"b", "c"}
    assert np.isnan(matrix).tolist() == [[1, 1, 1], [1, 0, 0], [1, 0, 0]]
    assert np.isfinite(library.distances()).all()


def add_all(folder, writer):
    library, added = gt.TaskLibrary(folder), []
    for number in range(40):
        try:
            library.add(str(number), maze(writer))
            added.append(str(number))
        except ValueError:
            pass
    return added


@pytest.mark.slow
def test_two_writers_never_take_the_same_name(tmp_path):
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        first, second = pool.map(add_all, [tmp_path / "new"] * 2, [0, 1])
    library = gt.TaskLibrary(tmp_path / "new")
    assert sorted(first + second) == library.names
    assert len(library) == 40
    assert all(task.mdp.fingerprint == maze(int(name in second)).fingerprint for name, task in library.items())


@pytest.mark.parametrize("method", ["state", "state-act"])
def test_ranking_many_at_once_is_ranking_each_alone(method):
    mdps = [maze(seed, rotate=True, goal_reward=1 + seed % 2, slip=0.1 * (seed == 5)) for seed in range(12)]
    mdps.append(MDPExport(grid(["S.H", "#..", "G.."], observation="cell")).export())
    library, target = gt.TaskLibrary(), maze(20)
    for seed, mdp in enumerate(mdps):
        library.add(str(seed), mdp, gt.QLearning(mdp, seed=seed).learn(20_000).q)
    ranked = library.rank(target, method)
    assert len(ranked) == 13
    assert np.all(np.diff([one.score for one in ranked]) <= 0)
    assert ranked[0].score > ranked[-1].score
    for name, score, q in library.rank(target, method, extend=False, rescale=False):
        distance = gt.ss2_distance(library[name].mdp, target)
        alone = gt.transfer_q(library[name].q, distance, method, extend=False, rescale=False)
        assert np.array_equal(q, alone)
        assert score == pytest.approx(transfer_score(target, alone), abs=1e-9)


def test_distances_ignore_walls_and_like_tasks_are_drawn_together():
    rows = {"near": ["S.G"], "far": ["S.....G"], "$near$": ["G.S", "###"], "far too": ["G.....S"]}
    library = gt.TaskLibrary()
    for name, layout in rows.items():
        library.add(name, MDPExport(grid(layout, observation="cell")).export())
    matrix, (near, far) = library.distances(), (MDPExport(grid(rows[name])).export() for name in ("near", "far"))
    assert library.names == ["$near$", "far", "far too", "near"]
    assert np.array_equal(matrix, matrix.T)
    assert matrix[0, 1] == pytest.approx(gt.ss2_distance(near, far).kantorovich())
    assert matrix[0, 3] < 0.01
    ax = plot_task_distances(Figure().subplots(), matrix, library.names)
    labels = [label.get_text() for label in ax.get_yticklabels()]
    order = [library.names.index(label) for label in labels]
    assert abs(labels.index("near") - labels.index("$near$")) == 1
    np.testing.assert_array_equal(ax.images[0].get_array(), matrix[np.ix_(order, order)])


@pytest.mark.parametrize("observation", ["cell", "coords"])
@pytest.mark.parametrize("stored", ["world", "mdp"])
def test_an_unnamed_world_is_recognised(stored, observation, tmp_path):
    library = gt.TaskLibrary(tmp_path / "made")
    for layout in (0, 1, 2, 4):  # 3 has the walls of 2
        env = rooms(layout, 1, observation)
        library.add(str(layout), gt.Explorer(env).learn(600).world if stored == "world" else MDPExport(env).export())
    library = gt.TaskLibrary(shutil.copytree(tmp_path / "made", tmp_path / "moved"))
    for layout in (0, 1, 2, 4):  # 3 has the walls of 2
        env = rooms(layout, 2, observation)
        agent = gt.Explorer(env, library=library).learn(90)
        assert agent.matched == next(iter(library.match(agent.world))) == str(layout)
        assert agent.world.to_mdp().coverage > 0.9 > gt.Explorer(env).learn(90).world.to_mdp().coverage


def test_what_is_carried_stays_unless_the_library_explains_more():
    library = gt.TaskLibrary()
    library.add("other", MDPExport(rooms(1, 1)).export())
    for layout, matched in [(0, None), (1, "other")]:
        world = gt.Explorer(rooms(0, 1)).learn(600).world
        world.new_task()
        assert gt.Explorer(rooms(layout, 2), world, library=library).learn(200).matched == matched


def test_another_tasks_table_is_refused():
    ours, theirs = (MDPExport(grid(rows)).export() for rows in (["S..", "#.G"], ["G..", "#.S"]))
    with pytest.raises(ValueError, match="made for another MDP"):
        gt.TaskLibrary().add("task", ours, gt.value_iteration(theirs))


@pytest.mark.parametrize("seed", range(1, 6))
def test_an_unrelated_world_is_no_match(seed):
    def make(layout):
        return gym.make("GymTransfer/RandomObstacles-v0", layout_seed=layout, observation="cell", start="random")

    library = gt.TaskLibrary()
    library.add("other", gt.Explorer(make(0)).learn(1500).world)
    assert gt.Explorer(make(seed), library=library).learn(600).matched is None
    assert gt.Explorer(make(0), library=library, seed=seed).learn(600).matched == "other"


@pytest.mark.parametrize("rename", [lambda name: name.replace("old", "new"), lambda _: "task.new.npz"])
def test_a_file_renamed_by_hand_is_the_task_of_its_new_name(rename, tmp_path):
    library = gt.TaskLibrary(tmp_path)
    library.add("old", maze(0))
    file = next(tmp_path.glob("task.*"))
    file.rename(file.with_name(rename(file.name)))
    assert library.names == ["new"]
    assert library["new"].mdp.fingerprint == maze(0).fingerprint
    assert "old" not in library
    library.add("new", maze(1), replace=True)
    assert gt.TaskLibrary(tmp_path)["new"].mdp.fingerprint == maze(1).fingerprint
    library.remove("new")
    assert library.names == []


def test_equal_sources_score_alike_where_all_policies_tie():
    ends = np.array([[1, 0], [0, 0], [4, 0], [3, 1], [5, 5], [3, 3], [4, 4], [7, 7]])
    mdp, library = gt.FiniteMDP.from_arrays(np.eye(8)[ends], -np.ones((8, 2)), terminal=[7]), gt.TaskLibrary()
    for name in "abcde":
        library.add(name, mdp)
    assert [one.score for one in library.rank(mdp, "state", n_jobs=1)] == pytest.approx([1] * 5)
