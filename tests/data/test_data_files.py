"""Files as people hold them."""

import pickle
import warnings
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import gym_transfer as gt
from gym_transfer.sb3_ext import BonusCallback, VecNeighborCountBonus

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*last steps:UserWarning")


@cache
def walk(name="GymTransfer/FourRooms-v0", steps=2000):
    """Columns of a random walk that has endings and time limits, if the task has both."""
    options = {"size": 9, "observation": "coords", "start": "random", "max_steps": 40} if "Rooms" in name else {}
    data = gt.Trajectories.collect(gym.make(name, **options), steps, hold=1)
    before, actions, after = data.steps()
    is_last = data.terminated | data.truncated
    return SimpleNamespace(
        data=data, o=before, a=actions, r=data.rewards, o2=after, end=data.terminated, cut=data.truncated, last=is_last
    )


def assert_steps(data, log, has_successors=True, has_endings=True):
    """Without successors, only the last steps that ended an episode are kept."""
    kept = has_successors | ~log.last | (log.end & has_endings)
    before, actions, after = data.steps()
    np.testing.assert_allclose(np.reshape(before, log.o[kept].shape), log.o[kept], atol=1e-6)
    np.testing.assert_allclose(np.reshape(actions, log.a[kept].shape), log.a[kept], atol=1e-6)
    np.testing.assert_array_equal(data.terminated, (log.end & has_endings)[kept])
    is_seen = (has_successors | ~log.last)[kept]
    np.testing.assert_allclose(np.reshape(after, log.o[kept].shape)[is_seen], log.o2[kept][is_seen], atol=1e-6)


def written(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


LAYOUTS = {
    "d4rl.hdf5": lambda w: {
        "observations": w.o,
        "actions": w.a,
        "rewards": w.r[:, None],
        "terminals": w.end,
        "timeouts": w.cut,
    },
    "d3rlpy.h5": lambda w: {
        "observations": w.o.astype("f"),
        "actions": w.a,
        "rewards": w.r,
        "terminals": (w.end | np.roll(w.end, -1) & ~w.last).astype("f"),
        "episode_terminals": w.last.astype("f"),
        "discrete_action": True,
        "version": "1.0",
    },
    "buffer.npz": lambda w: {"Obs": w.o, "Action": w.a, "Reward": w.r, "dones": w.last, "timeouts": w.cut},
    "cleanrl.npz": lambda w: {"obs": w.o, "actions": w.a, "rewards": w.r, "dones": w.last},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_without_successors(name, tmp_path):
    log = walk()
    if name == "cleanrl.npz":  # its last, unfinished episode would look like an ending
        log = SimpleNamespace(
            **{key: value[: np.flatnonzero(log.last)[-2] + 1] for key, value in vars(log).items() if key != "data"}
        )
    with pytest.warns(UserWarning, match="time limit|last steps") if name == "cleanrl.npz" else nullcontext():
        data = gt.Trajectories.load(written(tmp_path / name, LAYOUTS[name](log)))
    assert_steps(data, log, has_successors=False)


def test_the_expert_files_of_stable_baselines_and_imitation(tmp_path):
    log = walk()
    old = {"obs": log.o, "actions": log.a[:, None], "rewards": log.r, "episode_starts": np.roll(log.last, 1)}
    assert_steps(gt.Trajectories.load(written(tmp_path / "a.npz", old | {"episode_returns": [0]})), log, False, False)

    for log in (walk(), walk("Pendulum-v1")):
        flags = log.end[log.last] | (not log.end.any())  # imitation raises them at Pendulum's time limits
        new = {"obs": log.data.observations, "acts": log.a, "rews": log.r, "terminal": flags}
        new |= {"indices": log.data.last_steps[:-1] + 1, "infos": np.array([{}] * len(log.a))}
        with pytest.warns(UserWarning, match="also holds infos|looks like a time limit") as caught:
            assert_steps(gt.Trajectories.load(written(tmp_path / "b.npz", new)), log)
        assert "also holds infos" in str(caught[0].message)


def test_ogbenchs_terminals_are_no_endings(tmp_path):
    log = walk("Pendulum-v1")
    path = written(
        tmp_path / "maze.npz", {"observations": log.o, "actions": log.a, "terminals": log.last, "qpos": log.o}
    )
    assert_steps(gt.Trajectories.load(path, names={"qpos": None}), log, has_successors=False)


def test_groups_are_dicts_and_minaris_episodes_come_in_their_order(tmp_path):
    log = walk()
    arrays = {}
    for number, last in enumerate(log.data.last_steps):
        rows = slice(last + 1 - log.data.lengths[number], last + 1)
        seen = np.vstack([log.o[rows], log.o2[last]])
        parts = {"observations/row": seen[:, 0], "observations/column": seen[:, 1], "actions": log.a[rows]}
        parts |= {"rewards": log.r[rows], "terminations": log.end[rows], "truncations": log.cut[rows]}
        arrays |= {f"episode_{number}/{name}": values for name, values in parts.items()}
    data = gt.Trajectories.load(written(tmp_path / "main_data.hdf5", arrays))
    np.testing.assert_array_equal(data.observations["row"], log.data.observations[:, 0])
    np.testing.assert_array_equal(data.terminated, log.end)


def test_an_unknown_array_is_named_and_unknown_flags_are_refused(tmp_path):
    log = walk()
    path = written(
        tmp_path / "a.npz", {"s": log.o, "a": log.a, "r": log.r, "next_s": log.o2, "over": log.end, "x": log.r}
    )
    with pytest.raises(ValueError, match="over looks like flags"):
        gt.Trajectories.load(path)
    with pytest.warns(UserWarning, match="also holds x,"):
        assert_steps(gt.Trajectories.load(path, names={"over": "terminated"}), log)
    with pytest.raises(ValueError, match="names has 'ove'"):
        gt.Trajectories.load(path, names={"ove": "terminated"})


def test_nothing_is_unpickled(tmp_path):
    (tmp_path / "buffer.pkl").write_bytes(pickle.dumps([1]))
    with pytest.raises(ValueError, match="is a pickle"):
        gt.Trajectories.load(tmp_path / "buffer.pkl")
    with pytest.raises(ValueError, match="is not unpickled"):
        gt.Trajectories.load(written(tmp_path / "a.npz", {"obs": np.array([{}]), "actions": [0]}))


def table(log):
    frame = pd.DataFrame({f"state_{entry}": log.o[:, entry] for entry in range(log.o.shape[1])})
    frame[["action", "reward", "terminated", "truncated"]] = list(zip(log.a, log.r, log.end, log.cut, strict=True))
    return frame.assign(**{f"next_state_{entry}": log.o2[:, entry] for entry in range(log.o.shape[1])})


CSV_FORMS = {
    "plain": lambda frame: frame.to_csv(index=False),
    "with the index": lambda frame: frame.to_csv(),
    "tabs and capitals": lambda frame: frame.rename(columns=str.upper).to_csv(index=False, sep="\t"),
    "European": lambda frame: "\ufeff" + frame.astype({"reward": float}).to_csv(index=False, sep=";", decimal=","),
    "a title and empty rows": lambda frame: (
        "Run 7\n\n" + frame.to_csv(index=False).replace("\n", "\r\n\r\n", 3) + ",,\n"
    ),
    "shuffled columns": lambda frame: frame[frame.columns[::-1]].to_csv(index=False),
}


@pytest.mark.parametrize("form", CSV_FORMS)
def test_a_csv_log_as_people_save_it(form, tmp_path):
    log = walk("CartPole-v1", 300)
    (tmp_path / "log.csv").write_bytes(CSV_FORMS[form](table(log)).encode())
    assert_steps(gt.Trajectories.load(tmp_path / "log.csv"), log)


@pytest.mark.parametrize("printed", [str, repr, lambda vector: str(vector.tolist())])
def test_a_cell_may_hold_a_whole_vector(printed, tmp_path):
    log = walk("CartPole-v1", 300)
    cells = {"observation": map(printed, log.o), "action": log.a, "next_observation": map(printed, log.o2)}
    pd.DataFrame({name: list(values) for name, values in cells.items()}).to_csv(tmp_path / "log.csv", index=False)
    assert_steps(gt.Trajectories.load(tmp_path / "log.csv"), log, has_endings=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n", "no header with columns such as state and action"),
        ("state,action,next_state\n", "no step"),
        ("state,action,next_state\n0,1,1\n1,,2\n", "line 3 has no value for action"),
        ("state,action,next_state\n0,1,1\nTotal,1,2\n", "line 3 has 'Total' for state"),
        ('state,action,next_state\n"1,234",1,1\n', "line 2 has '1,234' for state"),
        ("state,action,reward,next_state\n0,1,(0.5),1\n", r"line 2 has '\(0.5\)' for reward"),
        ("state,action,next_state\n0,1,1\n1,1,2,3\n", "cannot be read as CSV"),
        ("state,state_name,action\n0,1,1\n", "which both stand for observations"),
        ("episode,state,action\n" + "0,0,1\n1,0,1\n" * 3, "sort them by episode"),
    ],
)
def test_a_bad_csv_log_is_refused_with_the_cause(text, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        gt.Trajectories.load(tmp_path / "log.csv")


@pytest.mark.parametrize("form", ["last observation", "steps", "objects", "no last observation"])
def test_a_list_of_episodes(form):
    log = walk()
    episodes = []
    for rows in np.split(np.arange(len(log.a)), log.data.last_steps[:-1] + 1):
        seen = log.o[rows] if form == "no last observation" else np.vstack([log.o[rows], log.o2[rows[-1]]])
        episode = {"observations": seen, "actions": log.a[rows], "rewards": log.r[rows]}
        episode |= {"terminated": log.end[rows[-1]], "truncated": log.cut[rows[-1]]}
        if form == "steps":
            episode = [
                {"obs": log.o[i], "action": log.a[i], "next_obs": log.o2[i], "terminated": log.end[i]} for i in rows
            ]
        episodes.append(SimpleNamespace(**episode) if form == "objects" else episode)
    assert_steps(gt.Trajectories.from_episodes(episodes), log, form != "no last observation")
    with pytest.raises(ValueError, match="in episode 0, observations has 1 rows"):
        gt.Trajectories.from_episodes([{"observations": [0], "actions": [0, 1, 1]}])


@pytest.mark.parametrize("name", ["GymTransfer/FourRooms-v0", "CartPole-v1"])
@pytest.mark.parametrize("has_successors", [True, False])
def test_flags_that_are_one_row_late_are_put_right(name, has_successors):
    log = walk(name)
    late = [np.append(False, flags[:-1]) for flags in (log.end, log.cut)]
    with pytest.warns(UserWarning, match="one row late"):
        data = gt.Trajectories.from_arrays(log.o, log.a, log.r, *late, log.o2 if has_successors else None)
    assert_steps(data, log, has_successors)


def test_resets_that_no_flag_marks_are_found_or_refused():
    log = walk()
    with pytest.warns(UserWarning, match="after every 40 steps"):
        assert_steps(gt.Trajectories.from_arrays(log.o, log.a, log.r, log.end), log, has_successors=False)
    log = walk("CartPole-v1")
    some = log.end & (np.cumsum(log.end) % 9 > 0)
    with pytest.raises(ValueError, match="no flag marks a border"):
        gt.Trajectories.from_arrays(log.o, log.a, log.r, some)


def test_short_episodes_of_equal_length_may_have_been_won():
    columns = ([2, 1, 2, 3] * 5, [0, 0, 1, 1] * 5, [-1] * 20, [0, 1] * 10)
    with pytest.raises(ValueError, match="pass truncated"):
        gt.Trajectories.from_arrays(*columns, next_observations=[1, 0, 3, 4] * 5)
    assert gt.Trajectories.from_arrays(*columns, [0] * 20, [1, 0, 3, 4] * 5).terminated.sum() == 10


def test_rows_that_hold_the_previous_action_are_put_right_or_refused():
    log = walk()
    firsts = log.data.last_steps - log.data.lengths + 1
    actions, rewards, endings = (np.insert(column, firsts, 0) for column in (log.a, log.r, log.end))
    is_last = np.insert(log.last, firsts, False)
    with pytest.warns(UserWarning, match="moved up by one row"):
        assert_steps(
            gt.Trajectories.from_arrays(log.data.observations, actions, rewards, endings, is_last & ~endings), log
        )
    with pytest.raises(ValueError, match="the action that led to its observation"):
        gt.Trajectories.from_arrays(log.o, np.roll(log.a, 1), log.r, log.end, log.cut)


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "Acrobot-v1",
        "MountainCar-v0",
        "Pendulum-v1",
        "FrozenLake-v1",
        "Taxi-v3",
        "Blackjack-v1",
        "GymTransfer/Puck-FourRooms-v0",
    ],
)
@pytest.mark.parametrize("hold", [1, 5])
def test_clean_logs_raise_no_alarm(name, hold):
    name = max(each for each in gym.registry if each.startswith(name[:-1]))
    data = gt.Trajectories.collect(gym.make(name), 3000, hold=hold)
    before, actions, _ = data.steps()
    before = np.column_stack(before) if isinstance(before, tuple) else before
    read = gt.Trajectories.from_arrays(before, actions, data.rewards, data.terminated, data.truncated)
    assert len(read) == len(data) - data.truncated.sum()


def test_unclipped_actions_are_clipped_and_another_scale_is_refused():
    log, space, rng = walk("Pendulum-v1"), gym.spaces.Box(-2, 2, (1,)), np.random.default_rng(0)
    noisy = rng.normal(0, 2, log.a.shape)
    data = gt.Trajectories.from_arrays(log.o, noisy, truncated=log.cut, next_observations=log.o2, action_space=space)
    np.testing.assert_allclose(data.actions, noisy.clip(-2, 2), atol=1e-6)
    for scale in (1.5, 10):
        with pytest.raises(ValueError, match="another scale"):
            gt.Trajectories.from_arrays(log.o, scale * log.a, truncated=log.cut, action_space=space)


def test_a_buffer_that_was_filled_by_hand_keeps_its_actions():
    log = walk("Pendulum-v1", 100)
    buffer = SAC("MlpPolicy", gym.make("Pendulum-v1"), buffer_size=200).replay_buffer
    for row in range(100):
        buffer.add(log.o[[row]], log.o2[[row]], log.a[[row]], log.r[[row]], np.zeros(1), [{}])
    assert_steps(gt.Trajectories.from_buffer(buffer), log)


def test_a_compact_buffer_that_marks_only_endings_is_cut_at_the_limit():
    log = walk()
    spaces = (log.data.observation_space, log.data.action_space)
    buffer = ReplayBuffer(3000, *spaces, optimize_memory_usage=True, handle_timeout_termination=False)
    for row in range(len(log.a)):
        buffer.add(log.o[[row]], log.o2[[row]], log.a[[row]], log.r[[row]], log.end[[row]], [{}])
    data = gt.Trajectories.from_buffer(buffer, time_limit=40)
    before, _, after = data.steps()
    assert np.abs(after - before).sum(axis=1).max() == 1
    assert data.terminated.sum() == log.end.sum()


def test_a_pause_between_two_calls_of_learn_is_no_ending():
    env = gym.make("GymTransfer/Grid-v0", layout=["S" + "." * 25 + "G"], max_episode_steps=20)
    compact = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = DQN("MlpPolicy", env, buffer_size=1000, learning_starts=1000, seed=0, **compact).learn(208).learn(208)
    assert not gt.Trajectories.from_buffer(model.replay_buffer, time_limit=20).terminated.any()


def test_a_buffer_gives_the_rewards_without_our_bonus_and_no_ending_that_was_rounded():
    def make():
        grid = gym.make("GymTransfer/Grid-v0", layout=["S...", "....", "...G"], observation="coords", reward="constant")
        return gym.wrappers.TransformObservation(grid, np.int64, gym.spaces.Box(0, 9, (2,), np.int64))

    venv = VecNormalize(VecNeighborCountBonus(make_vec_env(make, seed=0), beta=0.1))
    model = DQN("MlpPolicy", venv, buffer_size=2000, learning_starts=2000, seed=0).learn(1000, BonusCallback())
    with pytest.warns(UserWarning, match="Under VecNormalize"):
        data = gt.Trajectories.from_buffer(model.replay_buffer)
    np.testing.assert_array_equal(data.rewards, data.terminated)
    assert not data.end_is_seen[data.terminated[data.last_steps]].any()


def test_a_drifting_normalizer_is_refused():
    with pytest.raises(ValueError, match="update_running_mean"):
        gt.Trajectories.collect(gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")), 10)


def test_minari_keeps_resets_goals_nested_tuples_and_exact_symbols(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari", reason="Minari needs Python 3.11")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    pair = gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Discrete(4)])
    space = gym.spaces.Tuple([pair, gym.spaces.Box(0, 15, (32, 32), np.uint8)])
    grid = gym.make("GymTransfer/Grid-v0", layout=[".S.......G"], max_steps=3)
    env = gym.wrappers.TransformObservation(
        grid, lambda cell: (divmod(cell, 4), np.full((32, 32), cell, np.uint8)), space
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collector = minari.DataCollector(env)
        for goal, actions in [((0, 0), [0]), ((0, 9), [1] * 4)]:
            collector.reset(seed=0, options={"goal": goal})
            for action in actions:
                collector.step(action)
        collector.create_dataset("walk-v0")
        collector.close()
    data = gt.Trajectories.load(tmp_path / "walk-v0")
    assert data.goals == ((0, 0), (0, 9), (0, 9))
    assert data.begins_at_reset.tolist() == [True, True, False]
    assert data.observations[0][1].tolist() == [1, 0, 1, 2, 3, 0, 0, 1]
