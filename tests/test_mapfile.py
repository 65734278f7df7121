import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gym_transfer.envs.mapfile import read_layout


def as_rows(layout):
    return layout.rows([(layout.state(layout.start), "S"), (layout.state(layout.goal), "G")])


@given(
    seed=st.integers(0, 999),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "  \n\n"]),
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
    ],
)
def test_spreadsheets_and_pasted_lists(text):
    assert as_rows(read_layout(text)) == ["S.", "HG"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S..\n\n.x.\n..G", "line 3, column 2: 'x'"),
        ("S. .\n...G", "line 1, column 3: ' '"),
        ("S,,.\n.,.,G", "line 1, column 2: a cell is empty"),
        (",S,.\n.,G,", "line 2, column 1: a cell is empty"),
        ("S..\n.G", "line 2, column 3: this row has 2 cells"),
        ("S.\n G#\n", "line 2, column 1"),
        ("S.\n# G\n", "line 2, column 2"),
        ("S.G\n..G", "line 2, column 3: a second G"),
        ("\n \n", "holds no map"),
        ("S" + "." * 2000 + "\n", "at most 1024 columns"),
        ("..\n" * 2000, "at most 1024 rows"),
    ],
)
def test_ambiguous_maps_name_the_place(text, message):
    with pytest.raises(ValueError, match=message):
        read_layout(text)


@given(st.text('#.SGH ,;\t\n"x\0', max_size=30))
def test_any_text_loads_or_gets_a_value_error(text):
    try:
        layout = read_layout(text + "\n")
    except ValueError as error:
        assert "layout" in str(error)
    else:
        assert layout.walls.sum() == text.count("#") and layout.holes.sum() == text.count("H")
