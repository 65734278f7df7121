import numpy as np
import pytest
from grid_games import learned, sokoban
from gymnasium.utils.env_checker import check_env

FILE = "; 0\n######\n#@$ .#\n######\n\n; 1\n  ####\n###+ #\n# $* #\n#    #\n######\n"


@pytest.mark.parametrize("mode", ["ansi", "rgb_array"])
def test_it_passes_gymnasiums_check(mode):
    check_env(sokoban(render_mode=mode).unwrapped)


def test_the_rewards_are_boxobans():
    env = sokoban(["########", "#@$.  ##", "# $.   #", "########"], render_mode="ansi")
    env.reset()
    rewards = [env.step(action)[1] for action in (0, 1, 1)]
    assert rewards == pytest.approx([-0.1, 0.9, -1.1])
    assert env.render().splitlines()[1] == "#  +$ ##"
    env.reset()
    *_, last = (env.step(action) for action in (1, 3, 2, 1))
    assert last[1:] == (pytest.approx(10.9), True, False, {"is_success": True})


def test_a_box_moves_neither_another_box_nor_off_the_map_and_time_runs_out():
    env = sokoban(["#@$$..#"], max_steps=2)
    start, _ = env.reset()
    np.testing.assert_array_equal(env.step(1)[0], start)
    assert env.step(0)[3]


def test_each_of_our_levels_can_be_won():
    env, plan = sokoban(), learned("sokoban").plan()
    for level in range(len(env.unwrapped.levels)):
        *_, last = (env.step(action) for action in plan.route(env.reset(options={"level": level})[0]).actions)
        assert last[2]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FILE.replace("\n", "\r\n"),
        "My levels, #1 to #2\n\n\n" + FILE.replace("; ", "Level ") + "\n\nAuthor: nobody\n",
        FILE.replace("#\n", "#  \n"),
        FILE.replace("; ", ";").replace(" ", "-"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_levels(text, tmp_path):
    (tmp_path / "levels.txt").write_bytes(text.encode())
    levels = sokoban(tmp_path / "levels.txt").unwrapped.levels
    assert levels.shape == (2, 5, 6, 2)
    np.testing.assert_array_equal(levels, sokoban(FILE).unwrapped.levels)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (["#@$.x#"], "line 1, has 'x'"),
        (["#$.#"], "one player"),
        (["#@$.#", "#@$.#"], "an empty line parts two levels"),
        (["#@$$.#"], "2 boxes and 1 targets"),
        (["#@*#"], "a box that is on none"),
        (["a title"], "holds no level"),
        (["#@$." + "#" * 300], "at most 256"),
    ],
)
def test_bad_levels_are_refused_with_the_cause(levels, message):
    with pytest.raises(ValueError, match=message):
        sokoban(levels)
