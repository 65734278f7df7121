import io
import json
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import DATA, grid, random_mdp, trained
from hypothesis import given
from hypothesis import strategies as st

import gym_transfer as gt
from gym_transfer import storage
from gym_transfer.storage import FileFormatError

V1 = DATA / "v1"
LOADERS = {
    "mdp": gt.FiniteMDP.load,
    "q": gt.load_q,
    "graph": gt.TransitionGraph.load,
    "State2Emb-table": gt.State2Emb.load,
}
keys = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda inner: st.lists(inner).map(tuple),
    max_leaves=4,
)


@given(st.integers(0, 10**6))
def test_mdps_and_tables_round_trip(tmp_path_factory, seed):
    mdp, path = random_mdp(seed), tmp_path_factory.mktemp("files") / "saved"
    mdp.save(path)
    loaded = gt.FiniteMDP.load(path)
    for name in ("outcomes", "rewards", "terminal", "action_mask", "initial", "exact"):
        np.testing.assert_equal(getattr(loaded, name), getattr(mdp, name))
    gt.save_q(path, q := gt.value_iteration(mdp))
    np.testing.assert_equal(gt.load_q(path), q)


@given(st.lists(st.tuples(keys, keys), max_size=6))
def test_graphs_round_trip_with_any_keys(tmp_path_factory, steps):
    graph, path = gt.TransitionGraph(), tmp_path_factory.mktemp("files") / "saved"
    for step in steps:
        graph.observe(*step)
    graph.save(path)
    assert vars(gt.TransitionGraph.load(path)) == vars(graph)


@pytest.mark.parametrize("name", LOADERS)
@given(place=st.floats(0, 0.999), bit=st.integers(0, 7))
def test_damage_is_an_error_or_harmless(tmp_path_factory, name, place, bit):
    data, path = bytearray((V1 / f"{name}.npz").read_bytes()), tmp_path_factory.mktemp("files") / "damaged"
    path.write_bytes(data[: int(place * len(data))])
    with pytest.raises(FileFormatError, match="cut off"):
        LOADERS[name](path)
    data[int(place * len(data))] ^= 1 << bit
    path.write_bytes(data)
    try:
        loaded = LOADERS[name](path)
    except FileFormatError:
        return
    contents = []
    for value in (loaded, LOADERS[name](V1 / f"{name}.npz")):
        gt.save_q(path, value) if name == "q" else value.save(path)
        contents.append(path.read_bytes())
    assert contents[0] == contents[1]


def forged(path, version=1, **members):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": "gym-transfer/q-table", "version": version}))
        for name, data in members.items():
            archive.writestr(f"{name}.npy", data)
    return path


def test_foreign_newer_pickled_and_oversized_files(tmp_path, monkeypatch):
    np.savez(tmp_path / "numpy.npz", q=np.eye(2))
    pickled, huge = io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([print], dtype=object))
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)})
    for path, message in (
        (tmp_path / "numpy.npz", "not a gym-transfer file"),
        (V1 / "mdp.npz", "holds 'gym-transfer/mdp'"),
        (forged(tmp_path / "newer", 2), "upgrade gym-transfer"),
        (forged(tmp_path / "pickled", q=pickled.getvalue()), "damaged"),
        (forged(tmp_path / "huge", q=huge.getvalue()), "does not match its data"),
    ):
        with pytest.raises(FileFormatError, match=message):
            gt.load_q(path)
    monkeypatch.setattr(storage, "MAX_BYTES", 10)
    with pytest.raises(FileFormatError, match="the limit is 10"):
        gt.load_q(V1 / "q.npz")


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    gt.save_q(tmp_path / "q", [[1]])
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        gt.save_q(tmp_path / "q", [[2]])
    assert gt.load_q(tmp_path / "q") == 1
    assert len(list(tmp_path.iterdir())) == 1


def test_state_keys_in_embedding_files(tmp_path):
    space = gym.spaces.Box(0.0, 1.0, (1,))
    binned = gt.State2Emb(space, state_key=gt.BinningKey(space, 4))
    binned.observe([0.1], [0.9])
    binned.update(5)
    np.testing.assert_equal(gt.State2Emb.load(binned.to_bytes()).encode([[0.2]]), binned.encode([[0.1]]))
    trained(grid(), state_key=str).save(tmp_path / "custom")
    with pytest.raises(FileFormatError, match="pass it as state_key="):
        gt.State2Emb.load(tmp_path / "custom")
    assert gt.State2Emb.load(tmp_path / "custom", state_key=str).graph.successors("0") == {"1", "4"}


def test_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path, monkeypatch):
    refusals = [PermissionError("in use")] * 2
    replace = Path.replace

    def as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    storage.write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]
