"""A table predicts the same actions, whatever its spaces and key, and however it was copied."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import grid
from hypothesis import given, settings
from hypothesis import strategies as st

import gym_transfer as gt
from gym_transfer.wrappers import DiscreteObservation, MDPExport

LENGTH = 5
LINE = spaces.Box(0.0, LENGTH, (1,))
VIEWS = {  # the space, the observation at each place, and the state_key
    "numbers": (spaces.Discrete(LENGTH), lambda at: at, None),
    "offset numbers": (spaces.Discrete(LENGTH, start=-2), lambda at: at - 2, None),
    "keyed numbers": (spaces.Discrete(2 * LENGTH, start=1), lambda at: 2 * at + 1, lambda seen: (seen - 1) // 2),
    "vector": (spaces.MultiDiscrete([3, 2], start=[1, -1]), lambda at: np.array([1 + at // 2, at % 2 - 1]), None),
    "flags": (spaces.MultiBinary(LENGTH), lambda at: np.eye(LENGTH, dtype=np.int8)[at], None),
    "image": (spaces.Box(0, 255, (4, 4, 3), np.uint8), lambda at: np.full((4, 4, 3), 9 * at, np.uint8), None),
    "tuple": (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), lambda at: divmod(at, 2), None),
    "dict": (
        spaces.Dict(row=spaces.Discrete(3), rest=spaces.MultiDiscrete([2])),
        lambda at: {"row": at // 2, "rest": np.array([at % 2])},
        None,
    ),
    "bins": (LINE, lambda at: np.float32([at + 0.5]), gt.BinningKey(LINE, LENGTH)),
    "function": (LINE, lambda at: np.float32([at + 0.5]), lambda seen: str(int(seen[0]))),
}


class Lock(gym.Env):
    """One action leads on from each place, and the others lead back to the start."""

    def __init__(self, view, code, first_action):
        self.observation_space, self.observe, _ = VIEWS[view]
        self.action_space = spaces.Discrete(3, start=first_action)
        self.code = [first_action + column for column in code]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return self.observe(0), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.at = self.at + 1 if action == self.code[self.at] else 0
        won = self.at == LENGTH - 1
        return self.observe(self.at), float(won), won, False, {}


def through_file(value, folder, state_key):
    value.save(folder / "file")
    return type(value).load(folder / "file", state_key=state_key)


def through_library(task, q, folder, state_key):
    gt.TaskLibrary(folder / "library").add("task", task, q, replace=True)
    return gt.TaskLibrary(folder / "library", state_key=state_key)["task"].q


ANY_COPY = [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
TABLE_COPIES = [
    *ANY_COPY,
    gt.QTable,
    gt.QTable.copy,
    gt.QTable.view,
    lambda q: q.astype(np.float32),
    lambda q: np.array(q, subok=True),
    lambda q: np.asanyarray(q, dtype=np.float16),
    lambda q: gt.QTable(q + 0, codec=q.codec),
]
SOURCES = {  # from an environment and a key to an MDP or a world
    "export": lambda env, key: MDPExport(env, key).export(progress=False),
    "estimate": lambda env, key: MDPExport(env, key).export("observed", steps=300, progress=False),
    "explorer": lambda env, key: gt.Explorer(env, state_key=key).learn(100).world,
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("view", VIEWS)
@settings(max_examples=4)
@given(code=st.lists(st.integers(0, 2), min_size=4, max_size=4), first_action=st.integers(-1, 2), data=st.data())
def test_any_table_predicts_the_same_after_any_copies(tmp_path_factory, view, source, code, first_action, data):
    folder = tmp_path_factory.mktemp("copies")
    env = Lock(view, code, first_action)
    state_key = VIEWS[view][2]
    own_key = None if isinstance(state_key, gt.BinningKey) else state_key
    each = [env.observe(at) for at in range(LENGTH - 1)]
    batch = concatenate(env.observation_space, each, create_empty_array(env.observation_space, len(each)))

    task = SOURCES[source](env, state_key)
    for route in data.draw(st.permutations([*ANY_COPY, lambda value: through_file(value, folder, own_key)])):
        task = route(task)
    mdp = task.to_mdp() if isinstance(task, gt.WorldModel) else task
    q = task.plan() if isinstance(task, gt.WorldModel) else gt.value_iteration(mdp)
    learner = gt.QLearning(mdp, q, gamma=q.gamma)
    assert learner.predict(batch).actions.tolist() == learner.table.predict(batch).actions.tolist() == env.code

    stored = [lambda q: through_file(q, folder, own_key), lambda q: through_library(task, q, folder, own_key)]
    for route in data.draw(st.permutations([*TABLE_COPIES, *stored])):
        q = route(q)
        assert q.predict(batch).actions.tolist() == [q.predict(one).actions for one in each] == env.code


def test_a_transferred_table_reads_the_targets_observations():
    envs = [Lock("image", [0, 1, 2, 0], 0), Lock("dict", [2, 2, 1, 0], 5)]
    source, target = (MDPExport(env).export() for env in envs)
    q = gt.transfer_q(gt.value_iteration(source), gt.ss2_distance(source, target))
    assert [q.predict(envs[1].observe(at)).actions for at in range(4)] == envs[1].code


def test_offset_observations_are_renumbered_for_the_wrappers_own_tables():
    env = DiscreteObservation(Lock("offset numbers", [0, 1, 2, 0], 1))
    assert gt.value_iteration(env.mdp).predict(range(4)).actions.tolist() == [1, 2, 3, 1]


def test_what_has_other_rows_is_no_table_of_those_states():
    q = gt.QTable(np.eye(2), 0.9, states=["a", "b"], first_action=3)
    assert {type(x) for x in (q.T, np.transpose(q), q.swapaxes(0, 1), q[::-1])} == {np.ndarray}
    assert q.reshape(1, 4).states is None
    assert q.astype(int).states == ("a", "b")


def test_a_key_that_was_not_passed_again_is_named_when_it_is_needed(tmp_path):
    env = Lock("function", [0] * 4, 0)
    mdp = MDPExport(env, VIEWS["function"][2]).export()
    library = gt.TaskLibrary(tmp_path / "library")
    library.add("task", mdp)
    assert library["task"].q.predict(env.observe(0)).actions == 0
    tables = [
        gt.value_iteration(through_file(mdp, tmp_path, None)),
        through_file(gt.value_iteration(mdp), tmp_path, None),
        gt.TaskLibrary(tmp_path / "library")["task"].q,
    ]
    for q in tables:
        with pytest.raises(ValueError, match="pass it as state_key="):
            q.predict(env.observe(0))


NO_OBSERVATIONS = {
    "numbers": [99, -1, 1.5, "1", [0, 99], [[0]]],
    "keyed numbers": [0, 11],
    "vector": [[0, 0], [1.5, 0], [1, 0, 0], 1],
    "flags": [[2, 0, 0, 0, 0]],
    "image": [np.full((4, 4, 3), 0.5), np.full((4, 4, 3), 256), np.zeros((3, 4, 4), np.uint8)],
    "tuple": [(0, 2), (0,), 0],
    "dict": [{"row": 0}, {"row": 3, "rest": [0]}, {"row": [0, 0], "rest": [0]}],
    "bins": [[0.0, 1.0], "a"],
}


@pytest.mark.parametrize("view", NO_OBSERVATIONS)
def test_what_is_no_observation_gets_no_action(view):
    env = Lock(view, [0] * 4, 0)
    agent = gt.Explorer(env, state_key=VIEWS[view][2]).learn(60)
    for value in [*NO_OBSERVATIONS[view], None, env.reset()]:
        with pytest.raises(ValueError, match="expected observations of"):
            agent.predict(value)


def test_the_result_of_reset_is_pointed_out():
    env = grid()
    with pytest.raises(ValueError, match=r"what reset\(\) returned"):
        gt.QLearning(env).predict(env.reset())


def test_rows_of_numbered_states_need_no_index(monkeypatch):
    monkeypatch.setattr("gym_transfer.states.index.StateIndex.__init__", None)
    codec = gt.Codec(spaces.Discrete(10**12, start=5))
    assert codec.rows([5, 6.0, 4, 5.5, "5", 10**12 + 4], 10**12).tolist() == [0, 1, -1, -1, -1, 10**12 - 1]
