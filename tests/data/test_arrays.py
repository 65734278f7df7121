import pickle
import warnings
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import CLIFF
from hypothesis import given
from hypothesis import strategies as st
from recordings import Log, assert_same_outcomes, new_world, observed, steps_of, walk

import gym_transfer as gt
from gym_transfer.data.labels import label_rows
from gym_transfer.storage import FileFormatError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
from_arrays = gt.Trajectories.from_arrays


def lake(steps=600, seed=0, **options):
    return walk(Log(gym.make("FrozenLake-v1", max_episode_steps=9, **options)), steps, seed)


def clean(log):
    return {name: np.array(values) for name, values in log.columns().items()}


FORMS = {
    "lists": lambda column: column.tolist(),
    "tuples": lambda column: tuple(column.tolist()),
    "one column": lambda column: column[:, None],
    "lists of one": lambda column: column[:, None].tolist(),
    "floats": lambda column: column.astype(np.float32),
    "bytes": lambda column: column.astype(np.uint8),
    "objects": lambda column: column.astype(object),
    "series": lambda column: pd.Series(column, index=np.arange(len(column))[::-1]),
    "nullable series": lambda column: pd.Series(column).convert_dtypes(),
    "categories": lambda column: pd.Series(column).astype("category"),
    "frame": lambda column: pd.DataFrame({"x": column}),
    "strided": lambda column: column.repeat(2)[::2],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("with_spaces", [False, True])
def test_arrays_as_people_hold_them_give_the_same_world(form, with_spaces):
    log = lake()
    known = {"observation_space": log.observation_space, "action_space": log.action_space} if with_spaces else {}
    data = from_arrays(**{name: form(column) for name, column in clean(log).items()}, **known)
    assert len(data) == 600
    assert len(data.observations) == 600 + data.n_episodes
    assert steps_of(data) == steps_of(from_arrays(**clean(log)))
    assert_same_outcomes(new_world(log).fit(data), observed(log, log.steps))


def test_the_data_does_not_share_the_users_arrays():
    arrays = clean(lake())
    data = from_arrays(**arrays)
    before = steps_of(data)
    for column in arrays.values():
        column[:] = 0
    assert steps_of(data) == before


def test_without_flags_a_break_is_a_border_and_no_ending():
    data = from_arrays([0, 1, 0, 1], [1, 1, 1, 0], next_observations=[1, 2, 1, 0])
    assert data.lengths.tolist() == [2, 2]
    assert data.observations.tolist() == [0, 1, 2, 0, 1, 0]
    assert not data.terminated.any()
    assert data.truncated.tolist() == [False, True, False, True]


def test_observations_may_hold_each_episodes_last_one():
    data = from_arrays([0, 1, 2, 5, 6], [1, 1, 0], [0, 1, 0], terminated=[0, 1, 0])
    assert steps_of(data) == [(0, 1, 0, False, 1), (1, 1, 1, True, 2), (5, 0, 0, False, 6)]
    assert from_arrays([3, 4, 5], [1, 1]).lengths.tolist() == [2]


def d4rl(log):
    arrays = clean(log)
    del arrays["next_observations"]
    return arrays


def test_d4rl_last_steps_are_kept_as_endings_and_no_step_joins_two_episodes():
    log = lake(6000)
    with pytest.warns(UserWarning, match="last steps terminated and have no successor.* They are kept"):
        data = from_arrays(**d4rl(log))
    world = new_world(log).fit(data)
    kept = [step for step in log.steps[:-1] if step[3] or not step[4]] + [step for step in log.steps[-1:] if step[3]]
    whole = observed(log, kept)
    assert len(data) == len(kept)
    assert set(world.graph.keys) == set(range(16)) - {5, 7, 11, 12, 15}
    assert world.plan().max() > 0.1
    np.testing.assert_allclose(world.plan(), whole.plan())  # so the risk of the holes is not lost
    np.testing.assert_allclose(world.plan(goal=10), whole.plan(goal=10))
    with pytest.raises(ValueError, match="the goal 15 was never seen"):
        world.plan(goal=15)


def test_unseen_ends_survive_files_and_merges_and_are_not_carried(tmp_path):
    log = lake(3000)
    with pytest.warns(UserWarning, match="no successor"):
        world = new_world(log).fit(from_arrays(**d4rl(log)))
    world.save(tmp_path / "world.npz")
    merged = new_world(log)
    merged.merge(world)
    for copy in (gt.WorldModel.load(tmp_path / "world.npz"), deepcopy(world), merged):
        assert_same_outcomes(copy, world)
    world.new_task()
    assert (0, 0) in world.dynamics()
    assert (1, 1) not in world.dynamics()  # the second may slip into a hole


def test_a_paying_last_step_that_is_left_out_is_named():
    with pytest.warns(UserWarning, match="1 last steps paid more than usual, the first in row 2.* left out"):
        data = from_arrays([0, 1, 2, 0, 1], [1] * 5, [0, 0, 1, 0, 0], truncated=[0, 0, 1, 0, 1])
    assert data.lengths.tolist() == [2, 1]


def ogbench():
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (5, 21, 2)).astype(np.float32)
    positions = rng.uniform(0, 100, (5, 1, 2)).astype(np.float32) + actions.cumsum(axis=1) - actions
    terminals = np.tile(np.arange(21) == 20, 5).astype(np.float32)
    return positions.reshape(-1, 2), actions.reshape(-1, 2), terminals


def test_ogbench_terminals_end_nothing_under_either_name():
    observations, actions, terminals = ogbench()
    right = from_arrays(observations, actions, truncated=terminals)
    with pytest.warns(UserWarning, match="5 episodes of exactly 21 rows.* time limit"):
        mended = from_arrays(observations, actions, terminated=terminals)
    for data in (right, mended):
        assert len(data) == 100
        assert not data.terminated.any()
        assert data.rewards is None
        moves = data.observations[data.rows + 1] - data.observations[data.rows]
        np.testing.assert_allclose(moves, data.actions, atol=1e-4)


def test_old_dones_lose_their_time_limits_but_an_experts_equal_episodes_stay_endings():
    log = lake(2000)
    arrays = clean(log)
    dones = arrays["terminated"] | arrays.pop("truncated")
    with pytest.warns(UserWarning, match="exactly 9 rows"):
        data = from_arrays(**arrays | {"terminated": dones})
    assert not (data.terminated & ~arrays["terminated"]).any()
    assert data.terminated.sum() > 100

    expert = from_arrays([0, 1] * 4, [1] * 8, [-1] * 8, terminated=[0, 1] * 4, next_observations=[1, 2] * 4)
    assert expert.terminated.sum() == 4


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_log_straight_from_a_vector_environment_is_refused(mode):
    envs = gym.vector.SyncVectorEnv([lambda: gym.make("FrozenLake-v1")], autoreset_mode=mode)
    rows = []
    observations, _ = envs.reset(seed=0)
    for _ in range(100):
        next_observations, rewards, terminated, truncated, _ = envs.step([1])
        rows.append((observations, [1], rewards, terminated, truncated, next_observations))
        observations = next_observations
    with pytest.raises(ValueError, match=r"the first in row \d+.* would join two episodes"):
        from_arrays(*zip(*rows, strict=True))


def spoil(name, value):
    def change(arrays):
        arrays[name] = arrays[name].astype(object)
        arrays[name][37] = value

    return change


def shorten(name):
    return lambda arrays: arrays.update({name: arrays[name][:37]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoil("observations", np.nan), "row 37 of observations is nan"),
        (spoil("observations", None), "row 37 of observations is None"),
        (spoil("observations", pd.NA), "row 37 of observations is <NA>"),
        (spoil("observations", "x"), "row 37 of observations is 'x'"),
        (spoil("observations", [1, 2]), r"row 37 of observations has the shape \(2,\)"),
        (spoil("observations", 16), r"row 37 of observations is 16, which lies outside Discrete\(16\)"),
        (spoil("observations", 2.5), "row 37 of observations is 2.5, but Discrete.* whole numbers"),
        (spoil("next_observations", -1), "row 37 of next_observations is -1"),
        (spoil("actions", 4), "row 37 of actions is 4"),
        (spoil("actions", np.nan), "row 37 of actions is nan"),
        (spoil("rewards", np.nan), "row 37 of rewards is nan"),
        (spoil("rewards", np.inf), "row 37 of rewards is inf"),
        (spoil("terminated", 2), "row 37 of terminated is 2"),
        (spoil("truncated", 0.5), "row 37 of truncated is 0.5"),
        *[
            (shorten(name), f"{name} has 37 rows, but actions has 600, so row 37")
            for name in ("observations", "rewards", "terminated", "truncated", "next_observations")
        ],
        (lambda arrays: arrays.update(rewards=np.zeros((600, 4))), r"rewards must hold one number.*\(600, 4\)"),
        (lambda arrays: arrays.update(actions=[]), "actions is empty"),
    ],
)
@pytest.mark.parametrize("with_spaces", [False, True])
def test_each_error_names_the_array_and_the_row_and_nothing_is_recorded(change, message, with_spaces):
    log = lake()
    arrays = clean(log)
    change(arrays)
    known = {"observation_space": log.observation_space, "action_space": log.action_space} if with_spaces else {}
    world = new_world(log)
    with pytest.raises(ValueError, match=message):
        world.fit(from_arrays(**arrays, **known))
    assert world.n_states == 0


@pytest.mark.parametrize("terminated", [None, [0, 0, 0]])
def test_borders_that_cannot_be_told_are_refused(terminated):
    with pytest.raises(ValueError, match="borders of the episodes cannot be told"):
        from_arrays([0, 1, 2], [1, 1, 1], terminated=terminated)


def test_borders_from_terminated_alone_are_named():
    with pytest.warns(UserWarning) as caught:
        data = from_arrays([0, 1, 0, 1, 2], [1] * 5, [0, 1, 0, 0, 1], terminated=[0, 1, 0, 0, 1])
    assert "from terminated alone" in str(caught[0].message)
    assert data.lengths.tolist() == [2, 3]
    assert {warning.filename for warning in caught} == {__file__}


def test_continuous_values_must_keep_their_bounds_but_for_rounding():
    box = spaces.Box(-0.1, 0.1, (2,), np.float64)
    observations = np.float32([[0.1, 0], [0, -0.1], [0, 0.2]])
    assert len(from_arrays(observations[:2], [0], observation_space=box)) == 1
    with pytest.raises(ValueError, match="row 2 of observations"):
        from_arrays(observations, [0, 0], observation_space=box)


NESTED = spaces.Dict(
    image=spaces.Box(0, 255, (4, 4, 3), np.uint8),
    pair=spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 1, (1,))]),
    text=spaces.Text(6),
    bits=spaces.MultiBinary(3),
)


def nested_rows(n):
    space = deepcopy(NESTED)
    space.seed(0)
    return [space.sample() for _ in range(n)]


@pytest.mark.parametrize("space", [None, NESTED])
def test_any_observation_survives_sums_files_and_pickles(space, tmp_path):
    rows = nested_rows(5)
    data = from_arrays(rows, np.zeros((4, 2)), observation_space=space)
    both = sum([data, from_arrays(rows, np.ones((4, 2)), observation_space=NESTED)])
    both.save(tmp_path / "data.npz")
    for copy in (both, gt.Trajectories.load(tmp_path / "data.npz"), pickle.loads(pickle.dumps(both))):
        assert len(copy) == 8
        assert copy.lengths.tolist() == [4, 4]
        assert copy.actions[:, 0].tolist() == [0] * 4 + [1] * 4
        assert copy.observations["image"].dtype == np.uint8
        assert copy.observations["image"].shape == (10, 4, 4, 3)
        assert copy.observations["text"].tolist() == [row["text"] for row in rows] * 2
        assert copy.observations["pair"][1].tolist() == [row["pair"][1].tolist() for row in rows] * 2


def test_a_dict_of_columns_and_rows_of_tuples():
    log = walk(Log(gym.make("Blackjack-v1")), 300)
    assert_same_outcomes(new_world(log).fit(from_arrays(**log.columns())), observed(log, log.steps))
    with pytest.raises(ValueError, match=r"observations\['b'\] has 2 rows, but observations\['a'\] has 3"):
        from_arrays({"a": [0, 1, 2], "b": [0, 1]}, [0, 0])
    with pytest.raises(ValueError, match="row 1 of observations has the keys"):
        from_arrays([{"a": 0}, {"b": 0}], [0])


def test_data_that_does_not_belong_together_is_refused(tmp_path):
    data = from_arrays([0, 1], [0], [1.0])
    with pytest.raises(ValueError, match="one data set has rewards"):
        data + from_arrays([0, 1], [0])
    with pytest.raises(ValueError, match="different shapes"):
        data + from_arrays([[0, 0], [1, 1]], [0], [1.0])
    with pytest.raises(ValueError, match=r"holds observations of Discrete\(48\), but Discrete\(16\)"):
        new_world(lake()).fit(gt.Trajectories.collect(gym.make(CLIFF), 5))
    with pytest.raises(TypeError, match="data must be Trajectories"):
        new_world(lake()).fit([(0, 1, 0.0, 1, False)])
    data.save(tmp_path / "data.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "data.npz").read_bytes()[:-40])
    with pytest.raises(FileFormatError):
        gt.Trajectories.load(tmp_path / "cut.npz")


def test_a_plan_for_the_recorded_task_says_that_rewards_were_missing():
    world = gt.WorldModel(spaces.Discrete(3), spaces.Discrete(2)).fit(from_arrays([0, 1, 2], [1, 1]))
    with pytest.raises(ValueError, match="without rewards"):
        deepcopy(world).plan()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert world.plan(goal=2).predict(0).actions == 1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-(2**40), 2**40).map(lambda x: x % 5 << 33)), max_size=200))
def test_labels_are_those_of_a_dict(rows):
    array = np.array(rows, dtype=np.int64).reshape(-1, 2)
    index = {}
    expected = [index.setdefault(row, len(index)) for row in rows]
    for batch in (array, {"a": array[:, 0], "b": array[:, 1]}):
        labels = label_rows(batch)
        assert labels.of_row.tolist() == expected
        assert labels.first_rows.tolist() == list(map(rows.index, index))


def test_labels_outgrow_their_first_table():
    values = np.random.default_rng(0).permutation(200_000)
    labels = label_rows(np.tile(values, 2))
    np.testing.assert_array_equal(labels.of_row, np.tile(np.arange(200_000), 2))
