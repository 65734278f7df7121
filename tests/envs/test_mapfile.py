import io

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gym_transfer as gt
from gym_transfer.envs.maps.mapfile import read_layout
from gym_transfer.wrappers import MDPExport


def as_rows(layout):
    marks = ((layout.start, "S"), (layout.goal, "G"), (layout.either, "C"))
    return layout.rows([(layout.states(cells), mark) for cells, mark in marks if cells is not None and len(cells)])


@given(
    seed=st.integers(0, 999),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "  \n", "\r\r\n"]),
    separator=st.sampled_from(["", " ", ",", ";", "\t", ", "]),
    lower=st.booleans(),
)
def test_maps_load_as_people_save_them(tmp_path_factory, seed, encoding, newline, separator, lower):
    rng = np.random.default_rng(seed)
    cells = rng.choice(list("#.H"), rng.integers(2, 6, 2))
    cells.flat[rng.choice(cells.size, 2, replace=False)] = ["S", "G"]
    text = newline + newline.join(separator.join(row) for row in cells) + newline
    path = tmp_path_factory.mktemp("maps") / "map.txt"
    path.write_bytes((text.lower() if lower else text).encode(encoding))
    assert as_rows(read_layout(path)) == ["".join(row) for row in cells]


@pytest.mark.parametrize(
    "text",
    [
        '"S","F"\n"H","G"\n',
        "sep=;\nS;.\nH;G\n",
        ",,,\n,S,.,\n,H,G,\n,,,\n",
        '"SF",\n"HG"\n',
        "  S.\n  HG\n",
        "SF\t\nHG\n",
        "My maze\n\nS.\nHG",
        "# Level 1\n=========\nS.\nHG",
        "My maze,\n,\nS,.\nH,G",
        "2,2\nS.\nHG",
        "```text\nS.\nHG\n```\n",
        "left,right\nS,.\nH,G",
        ",0,1\n0,S,.\n1,H,G\n",
        "0,1\nS,.\nH,G\n",
        "0,S,.\n1,H,G\n",
        ",0\n0,S.\n1,HG\n",
        "[['S', '.'],\n ['H', 'G']]\n",
        b"S.\nHG",
        [b"S.\n", b"HG\n"],
        np.array(["S.", "HG"]),
        np.array([["S", "F"], ["H", "G"]], dtype="c"),
    ],
)
def test_spreadsheets_and_pasted_lists(text):
    assert as_rows(read_layout(text)) == ["S.", "HG"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nS..\n.x.\n..G", "line 3, column 2: 'x'"),
        ("S. .\n...G", "line 1, column 3: ' '"),
        ("S,,.\n.,.,G", "line 1, column 2: a cell is empty"),
        (",S,.\n.,G,", "line 2, column 1: a cell is empty"),
        ("S..\n.G", "line 2, column 3: this row has 2 cells"),
        ("S.\n G#\n", "line 2, column 1"),
        ("S.\n# G\n", "line 2, column 2"),
        ("S,#,#\n,,\nG,#,#", "line 2: a blank row"),
        ("S.\n.G\n\nS#\n.G", "line 3: a blank row"),
        ("S.G\n\nS.G\n", "line 2: a blank row"),
        ("S .   .\n. .   G", "line 1, column 5: a cell is empty"),
        ("S,,.\n.,,G", "line 1, column 2: a cell is empty"),
        ("S.x\n...\n..G", "line 1, column 3: 'x'"),
        ("S.x.\n...\n..G", "line 1, column 3: 'x'"),
        ("****\nS..G", r"line 1, column 1: '\*'.*a legend such as \{'\*': '#'\}"),
        ("@OT.\n....", "line 1, column 1: '@'.*legend='movingai'"),
        ("X X\nS.G", "line 1, column 1: 'X'.*legend='laplacian' or a legend"),
        ("wwg\na--", "line 1, column 1: 'w'.*legend='simple_rl'"),
        ("###\\#OG", "line 2, column 2: 'O'.*legend='d4rl'"),
        ("0,0,0\n0,2,1", "line 2, column 2: '2'.*1 wall"),
        ("0,inf,0\n0,0,1\n1,0,0", "line 1, column 2: 'inf'"),
        ("0;about 0\n0;1\n1;0", "line 1, column 2: 'about 0'"),
        ("0 inf 0\n0 0 1\n1 0 0", "line 1, column "),
        ("S.key.\n.....G", "line 1, column 3: 'k'"),
        ("S,#NAME?,.\n.,.,G", "line 1, column 2: '#NAME"),
        ("3,3\nS..\n..G", "states 3 rows of 3 cells, but has 2 of 3"),
        ("type octile\nheight 3\nwidth 2\nmap\n..\n.@\n", "states 3 rows of 2 cells, but has 2 of 2"),
        ("type octile\nheight 2\nwidth 2\nmap\n..\n.x\n", "line 6, column 2: 'x'"),
        ("type octile\nheight 5000\nwidth 2\nmap\n", "at most 1024 rows"),
        ("S.\n" + "\n" * 5000 + ".G", "at most 1024 rows"),
        ("\n \n", "holds no map"),
        pytest.param("\n" * 2**22, "holds no map", id="newlines"),
        ("S" + "." * 2000 + "\n", "at most 1024 columns"),
        ("..\n" * 2000, "at most 1024 rows"),
    ],
)
def test_ambiguous_maps_name_the_place(text, message):
    with pytest.raises(ValueError, match=message):
        read_layout(text)


@pytest.mark.filterwarnings("ignore:.*blank lines")
@given(st.text('#.SGH ,;\t\n"x\0', max_size=30))
def test_any_text_loads_or_gets_a_value_error(text):
    try:
        layout = read_layout(text + "\n")
    except ValueError as error:
        assert "layout" in str(error)
    else:
        body = "".join(line for line in text.split("\n") if not set(line) & set('x\0"'))  # those may be titles
        for found, mark in ((layout.walls, "#"), (layout.holes, "H")):
            assert body.count(mark) <= found.sum() <= text.count(mark)


@given(st.text("01X#.G2 ,[]'\\\n", max_size=30), st.sampled_from([None, "laplacian", {",": "#"}, {2: "G"}]))
@pytest.mark.filterwarnings("ignore:layout")
def test_no_text_crashes_under_a_legend(text, legend):
    try:
        assert read_layout(text + "\n", legend).n_states >= 2
    except ValueError as error:
        assert "layout" in str(error)


def test_double_spaced_text_loads_and_says_so():
    with pytest.warns(UserWarning, match="blank lines between all its rows"):
        assert as_rows(read_layout("S.\n\n#.\n\n.G\n\n")) == ["S.", "#.", ".G"]


def saved(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


@given(seed=st.integers(0, 999), kind=st.sampled_from([bool, int, float, np.uint8]))
def test_a_matrix_loads_in_every_form(tmp_path_factory, seed, kind):
    rng = np.random.default_rng(seed)
    walls = rng.random(rng.integers(3, 7, 2)) < 0.5
    walls[-1, :2] = False
    matrix, path = walls.astype(kind), tmp_path_factory.mktemp("maps") / "map"
    lines = [",".join(map(str, row)) for row in matrix.tolist()]
    header = ",".join(map(str, range(matrix.shape[1])))
    texts = [
        str(matrix),
        str(matrix.tolist()),
        "\n".join([header, *lines]),
        "\n".join(["," + header, *(f"{number},{line}" for number, line in enumerate(lines))]),
        "\n".join(["Level 1", *("".join(map(str, row)) for row in walls.astype(int))]),
    ]
    files = [saved(np.save, matrix), saved(np.savetxt, matrix), saved(np.savetxt, matrix, fmt="%d", delimiter=";")]
    for content in files + [text.encode() for text in texts]:
        path.write_bytes(content)
        np.testing.assert_array_equal(read_layout(path).walls, walls, str(content))
    for source in (matrix, matrix.tolist(), list(matrix)):
        np.testing.assert_array_equal(read_layout(source).walls, walls)


@pytest.mark.parametrize(
    ("source", "legend", "rows"),
    [
        ([[1, "r", 0], ["c", 1, "g"]], None, ["#S.", "C#G"]),
        ([[0, 1], ["r", "g"]], None, [".#", "SG"]),
        ([[0, 1, 2], [0, 0, 0]], {2: "G"}, [".#G", "..."]),
        ([[0, 1], [1, 1]], {0: "#", 1: "."}, ["#.", ".."]),
        ("type octile\nheight 2\nwidth 3\nmap\nGS@\nTW.\n", None, ["..#", "##."]),
        ("type octile\r\nheight 2\r\nwidth 3\r\nmap\r\nGS@\r\nTW.\r\n", {"W": "H"}, ["..#", "#H."]),
        ("wgw\nla-\nwgw", "simple_rl", ["#G#", "HS.", "#G#"]),
        ("####\\#OG#\\####", "D4RL", ["####", "#.G#", "####"]),
        ("2,3\nXS.\nX.G", "option-discovery", ["#S.", "#.G"]),
        ("Two rooms\n X X\n    \nX X \n  ", "laplacian", [".#.#", "....", "#.#."]),
        ("S,#,#\n,,\nG,#,#", {" ": "."}, ["S##", "...", "G##"]),
        (",0,1\n0,X,\n1,,\n", "laplacian", ["#.", ".."]),
        ("aA,\n█..", {"a": "S", "A": "G", ",": "H", "█": "#"}, ["SGH", "#.."]),
        ("My maze\nS..#..G", None, ["S..#..G"]),
    ],
)
def test_other_alphabets(source, legend, rows):
    assert as_rows(read_layout(source, legend)) == rows


@pytest.mark.parametrize(
    ("source", "legend", "message"),
    [
        ([[0, 1, 2], [0, 0, 0]], None, "line 1, column 3: '2'"),
        ([[0, 0.5], [0, 0]], None, "line 1, column 2: '0.5'"),
        ([[0, 0], [], [0, 0]], None, "line 2: a blank row"),
        ([0, 1], None, "is no row"),
        (np.zeros((2, 2, 3)), None, "shape"),
        (np.broadcast_to(0, (2, 10**9)), None, "at most 1024 columns"),
        (np.broadcast_to(0, (10**9, 2)), None, "at most 1024 rows"),
        ("X  \nX\n", "laplacian", "line 2, column 2: this row has 1"),
        ("S.G\n", "sokoban", "legend must be"),
        ("S.G\n", {"X": "wall"}, "legend maps 'X' to 'wall'"),
    ],
)
def test_bad_matrices_and_legends(source, legend, message):
    with pytest.raises(ValueError, match=message):
        read_layout(source, legend)


def test_a_cut_off_or_pickled_npy_file_is_refused(tmp_path):
    for content in (saved(np.save, np.zeros((4, 4)))[:-9], saved(np.save, np.array([[{}, {}]]))):
        (tmp_path / "map.npy").write_bytes(content)
        with pytest.raises(ValueError, match=r"no whole \.npy"):
            read_layout(tmp_path / "map.npy")


def test_each_of_several_goals_ends_the_episode_everywhere():
    options = {"layout": ["G.S.S..G"], "reward": "constant"}
    env, twin = (gym.make(f"GymTransfer/{name}-v0", **options) for name in ("Grid", "MiniGrid-Grid"))
    base = env.unwrapped
    assert (base.start, base.goal, base.shortest_path) == (((0, 2), (0, 4)), ((0, 0), (0, 7)), 2.5)
    assert {env.reset(seed=seed)[0] for seed in range(20)} == {2, 4}
    for one in (env, gym.wrappers.TransformReward(env, float)):  # from the layout, and through the model
        mdp = MDPExport(one).export()
        assert np.flatnonzero(mdp.terminal).tolist() == [0, 7]
        assert mdp.initial[[2, 4]].tolist() == [0.5, 0.5]
        assert gt.value_iteration(mdp, 0.5).max(axis=1)[[2, 4]].tolist() == [0.5, 0.25]
    for start, actions, turns in ((2, [0, 0], [0, 0]), (4, [1, 1, 1], [])):
        for one, steps in ((env, actions), (twin, turns + [2] * len(actions))):
            one.reset(options={"start": (0, start)})
            assert [one.step(action)[1:3] for action in steps][-2:] == [(0, False), (1, True)]
    image = gym.make("GymTransfer/Grid-v0", observation="image", **options).reset(seed=0)[0]
    assert image[0, 0].tolist() == image[0, -1].tolist() == [0, 255, 0]


def test_cells_marked_as_either_give_the_goal_and_the_starts():
    env = gym.make("GymTransfer/Grid-v0", layout=[["c", 0, "c", 0, "c", "r"]]).unwrapped
    assert sorted([*env.start, env.goal]) == [(0, 0), (0, 2), (0, 4), (0, 5)]
    assert env.goal != (0, 5)


def test_every_start_needs_a_way_to_some_goal():
    assert gym.make("GymTransfer/Grid-v0", layout=["SG#S.G"]).unwrapped.shortest_path == 1.5
    with pytest.raises(ValueError, match=r"every goal is unreachable from start=\(0, 4\)"):
        gym.make("GymTransfer/Grid-v0", layout=["SGG#S"])


@pytest.mark.parametrize("rows", [["0,0,0,0", "1,0,1,0"], ["0;0;1;0;0"]])
def test_a_short_matrix_that_may_have_row_numbers_is_refused(rows):
    with pytest.raises(ValueError, match="may be cells or pandas' index"):
        read_layout(rows)
    assert len(read_layout([row.replace(",", "").replace(";", "") for row in rows]).walls) == len(rows)
    with pytest.raises(ValueError, match="may be a row or pandas' header"):
        read_layout(["0,1", "0,0", "0,0"])
