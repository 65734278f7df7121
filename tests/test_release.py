"""Programs written against a release keep working, and what it stored keeps opening."""

import json
import lzma
import pickle
import pkgutil
import re
import shutil

import gymnasium as gym
import numpy as np
import pytest
import stored_study
import surface
from grid_games import minigrid
from helpers import CLIFF, DATA, ROOT, counts, edges, grid
from learned_worlds import pictured, puck, seen_at
from scipy.sparse import csr_array
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_transfer as gt
from gym_transfer.embedding.base import Embedding
from gym_transfer.experiments import StaleResultsWarning, load_results, success_rate
from gym_transfer.sb3_ext import (
    BonusCallback,
    State2EmbCallback,
    VecNeighborCountBonus,
    VecProgressShaping,
    get_embedding,
    get_graph,
    get_hold,
)

RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(DATA.glob("api/*.json"))}
each_release = pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)


# The changelog has the upgrade step of each. These defaults have become None, which stands for "where it is needed".
AUTOMATIC = {(name, "False") for name in ("directed", "extend", "rescale", "reversible")} | {("gamma", "0.95")}
# This one has become None too, which means the same in each kind of world that had been released.
AUTOMATIC |= {("gamma", "0.99")}
REMOVED = {"gym_transfer.sb3_ext.Hold"}


def accepts(new, old):
    """Whether every call that fits the parameters ``old`` means the same under ``new``."""
    automatic = {name for name, _, default in new if default == "None"}
    old = [[*one[:2], "None"] if one[0] in automatic and (one[0], one[2]) in AUTOMATIC else one for one in old]
    required = {name for name, _, default in old if default is None}
    new = [[name, kind, None if name in required else default] for name, kind, default in new]  # it may gain a default
    positional = [one for one in old if one[1].startswith("POSITIONAL")]
    added = [one for one in new if one not in old]
    optional = all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    return new[: len(positional)] == positional and all(one in new for one in old) and optional


def test_the_signature_check_can_fail():
    old = surface.parameters(lambda a, b=1, *, c=2: None)
    assert accepts(surface.parameters(lambda a, b=1, d=0, *, e=0, c=2: None), old)
    for broken in (lambda a, d=0, b=1, *, c=2: 0, lambda a, b=2, *, c=2: 0, lambda a, b=1, *, c=2, d: 0, lambda a: 0):
        assert not accepts(surface.parameters(broken), old)


@each_release
def test_names_and_signatures(release):
    for pinned in release["names"].values():
        path = pinned["also"]  # the one that the manual promised
        if path in REMOVED:
            continue
        value = pkgutil.resolve_name(path)
        for name, old in pinned["members"].items():
            member = value if name == "()" else getattr(value, name)
            assert old is None or accepts(surface.parameters(member), old), f"{path}: {name}"


@each_release
def test_environment_ids_and_command_line_flags(release):
    now = surface.environments()
    assert {name: now[name] for name in release["environments"]} == release["environments"]
    for command, flags in release["commands"].items():
        flags = dict(flags)
        for name in ("extend", "rescale"):
            if flags.pop(f"--{name}", None):
                flags[f"--{name}/--no-{name}"] = "None"
        if command == "plan" and flags.get("--gamma") == "0.99":  # the world now names it, and theirs name the same
            assert gt.WorldModel.usual_gamma == gt.LearnedWorld.usual_gamma == 0.99
            flags["--gamma"] = "None"
        assert flags.items() <= surface.commands()[command].items(), command


def test_every_documented_name_is_where_its_section_says():
    for path, short in surface.documented().items():
        assert pkgutil.resolve_name(short) is pkgutil.resolve_name(path)


# The files in data/v1 are never rewritten: every later version must open them. All come from the map "S..G".
V1 = DATA / "v1"
WRITTEN = json.loads((V1 / "expected.json").read_text()) | json.loads((V1 / "expected_sb3.json").read_text())
pickled = pytest.mark.skipif(np.__version__ < "2", reason="SB3 pickles NumPy objects, and NumPy 1 cannot read 2's")


def test_version_1_tables_graphs_and_results():
    mdp = gt.FiniteMDP.load(V1 / "mdp.npz")
    assert (mdp.keys, mdp.method, mdp.terminal.tolist()) == (((0, 0), (0, 1), (0, 2), (0, 3)), "model", [0, 0, 0, 1])
    np.testing.assert_allclose(gt.load_q(V1 / "q.npz"), gt.value_iteration(mdp))
    graph = gt.TransitionGraph.load(V1 / "graph.npz")
    assert (counts(graph), edges(graph), graph.loops) == ({b"a": 0, (1, "b"): 2}, {(b"a", (1, "b"))}, {1})
    assert load_results(V1 / "run")["job/0"]["value"].tolist() == [1, 2]


@pytest.mark.parametrize("name", WRITTEN["embeddings"])
def test_version_1_embeddings(name):
    embedding = Embedding.load(V1 / f"{name}.npz")
    np.testing.assert_allclose(embedding.encode(range(4)), WRITTEN["embeddings"][name], atol=1e-5)
    assert type(embedding).__name__ in name
    assert embedding.graph.n_edges == 6
    if name == "Node2Vec":
        pytest.importorskip("gensim")
    embedding.update(1)


@pickled
def test_version_1_sb3_model():
    venv = VecNeighborCountBonus(DummyVecEnv([lambda: grid(["S..G"])]))
    model = DQN.load(V1 / "dqn.zip", venv)
    np.testing.assert_allclose(get_embedding(model).encode(range(4)), WRITTEN["model_features"], atol=1e-5)
    values = model.q_net(model.policy.obs_to_tensor(np.arange(4))[0]).detach()
    np.testing.assert_allclose(values, WRITTEN["model_values"], atol=1e-5)
    model.learn(0, callback=State2EmbCallback(), reset_num_timesteps=False)
    assert sum(venv.graph.visits) == WRITTEN["model_visits"] + 1


@pickled
def test_version_1_model_with_shaping():
    venv = VecProgressShaping(DummyVecEnv([lambda: grid(["S..G"])]))
    model = PPO.load(V1 / "ppo.zip", venv)
    values = model.policy.predict_values(model.policy.obs_to_tensor(np.arange(4))[0]).detach().flatten()
    np.testing.assert_allclose(values, WRITTEN["ppo_values"], atol=1e-5)
    model.learn(0, callback=BonusCallback())
    assert venv.graph.n_edges == WRITTEN["ppo_edges"] == 5
    assert type(get_embedding(model)) is gt.PVF


@pickled
def test_version_1_replay_buffer():
    model = DQN("MlpPolicy", VecNeighborCountBonus(DummyVecEnv([lambda: grid(["S..G"])])))
    model.load_replay_buffer(V1 / "buffer.pkl")
    rewards = model.replay_buffer._get_samples(np.arange(20)).rewards.flatten()
    np.testing.assert_allclose(rewards, WRITTEN["buffer_rewards"], atol=1e-5)
    assert model.learn(4, callback=BonusCallback()).replay_buffer.full


def test_version_1_spec_of_a_wrapped_environment():
    env = gym.make(gym.envs.registration.EnvSpec.from_json((V1 / "spec.json").read_text()))
    env.reset()
    assert env.step(1)[1] == 0.5
    assert env.export("observed").action_mask.sum() == 1


def test_a_version_1_mlp_still_encodes_by_bins():
    embedding = gt.State2Emb.load(V1 / "binned-mlp.npz")
    features = embedding.encode(np.linspace(0, 1, 40, dtype=np.float32)[:, None])
    np.testing.assert_allclose(features, embedding._features.repeat(10, axis=0))


V020 = DATA / "0.2.0"  # also never rewritten; the world was learned on "S..G", and then on "G..S"
PLAN = [[1, 0.25, 0.5, 0.5], [0.5, 0.125, 0.25, 0.25], [0.25, 0.125, 0.125, 0.125]]
CELLS = [(0, column) for column in range(4)]


def test_the_worlds_and_tables_of_0_2_0():
    world, q = gt.WorldModel.load(V020 / "world.npz"), gt.load_q(V020 / "q.npz")
    for table in (world.plan(0.5), q):
        np.testing.assert_allclose(table[table.rows(CELLS[1:])], PLAN)
    assert (world.counts.steps, len(world.counts.carried)) == (30, 12)
    assert q.gamma == 0.5
    assert q.predict(np.array([0, 2])).actions == 0
    assert gt.FiniteMDP.load(V020 / "mdp.npz").keys == tuple(CELLS)
    np.testing.assert_allclose(gt.CellGraph.load(V020 / "cells.npz").positions, [[0.4, 0.2], [1.5, 0.25]])


def test_the_folders_of_0_2_0(tmp_path):
    library = gt.TaskLibrary(shutil.copytree(V020 / "library", tmp_path / "library"))
    assert library.names == ["exact é", "learned"]
    assert library["learned"].world().counts.steps == 30
    np.testing.assert_allclose(library["exact é"].q.max(axis=1), [0.95**2, 0.95, 1, 0])
    assert load_results(V020 / "run")["job/0"]["value"].tolist() == [1, 2]


@pytest.mark.skipif(type(csr_array) is type, reason="the study's digests are of a later SciPy's sparse arrays")
def test_a_study_of_0_2_0_resumes_whatever_its_jobs_were_given(tmp_path):
    with pytest.warns(StaleResultsWarning, match="gym-transfer") as caught:
        markers = stored_study.run(shutil.copytree(V020 / "study", tmp_path / "study"))
    assert markers == [2] * 16
    assert [len(warning.message.jobs) for warning in caught if warning.category is StaleResultsWarning] == [15, 1, 3]


def test_an_export_keeps_the_fingerprint_by_which_stored_tables_know_it():
    assert gt.wrappers.MDPExport(gym.make(CLIFF, is_slippery=True)).export().fingerprint.startswith("2aa905db")


def test_a_library_table_of_0_2_0_gets_the_spaces_of_its_world(tmp_path):
    library = gt.TaskLibrary(shutil.copytree(V020 / "library", tmp_path / "library"))
    assert library["learned"].q.predict(np.array([[0, 1], [0, 2]])).actions.tolist() == [0, 0]


@pickled
def test_what_users_pickled_with_0_2_0():
    mdp, table, plan, world, learner, compiled, later = pickle.loads((V020 / "objects.pkl").read_bytes())
    assert mdp.keys == table.states == tuple(CELLS)
    assert table.origin.fingerprint == mdp.fingerprint
    np.testing.assert_array_equal(world.plan(), plan)
    assert plan.predict(np.array([0, 1])).actions == 1
    assert plan.gamma == 0.99
    for agent, q in zip((learner, compiled), later, strict=True):
        np.testing.assert_allclose(agent.learn(100).q, q)


@pickled
def test_an_explorer_that_was_pickled_with_0_2_0_goes_on():
    plain, guided = pickle.loads((V020 / "explorers.pkl").read_bytes())
    assert (plain.steps, guided.steps, guided.gamma, guided.library.names) == (60, 8, 0.9, ["corridor"])
    assert plain.q.predict([0, 1, 2]).actions.tolist() == [1, 1, 1]
    guided.learn(92)
    assert guided.world.counts.steps == 100
    assert guided.episode_lengths[-1] == 3
    assert guided.matched == "corridor"
    assert not guided.world.counts.noisy  # so it went on from the cell in which it really was


@pickled
def test_the_sb3_models_of_0_2_0():
    written, policy = json.loads((V020 / "expected.json").read_text()), PPO.load(V020 / "joined.zip").policy
    values = policy.predict_values(policy.obs_to_tensor(np.array(CELLS))[0]).detach().flatten()
    np.testing.assert_allclose(values, written["joined_values"], atol=1e-5)
    assert list(get_graph(PPO.load(V020 / "waypoints.zip")).visits) == written["cell_visits"]


V030 = DATA / "0.3.0"  # also never rewritten
CORRIDOR = ["S..G"]
WRITTEN_BY_030 = json.loads((V030 / "expected.json").read_text())
# The learned worlds were fitted on few steps, to keep their files small, and their stored checks say so.
from_few_steps = pytest.mark.filterwarnings("ignore:this world may not have learned")


def test_the_recording_the_world_and_the_table_of_0_3_0():
    assert gt.load(V030 / "trajectories.npz").actions.tolist() == WRITTEN_BY_030["recorded_actions"]
    world = gt.load(V030 / "world.npz")
    assert world.counts.steps == 30
    for table in (world.plan(0.5), gt.load(V030 / "q.npz")):
        np.testing.assert_allclose(table[table.rows([0, 1, 2])].max(axis=1), [0.25, 0.5, 1])


def test_the_agents_of_0_3_0_go_on_as_if_they_had_never_stopped():
    explorer = gt.Explorer.load(V030 / "explorer.npz", grid(CORRIDOR))
    assert list(explorer.learn(30).episode_lengths) == WRITTEN_BY_030["explorer_episodes"]
    learner = gt.QLearning.load(V030 / "q-learning.npz", grid(CORRIDOR))
    np.testing.assert_allclose(learner.learn(40).q, WRITTEN_BY_030["later_q"])


@from_few_steps
def test_the_world_that_0_3_0_learned_from_pictures():
    env = pictured(CORRIDOR, noise=0.0)
    pictures = [seen_at(env, cell) for cell in CELLS]
    world = gt.load(V030 / "pictures.npz")
    assert [world.place(picture) for picture in pictures] == WRITTEN_BY_030["picture_places"]
    assert world.n_steps == 600
    assert world.plan().predict(np.array(pictures[:3])).actions.tolist() == [1, 1, 1]
    features = gt.load(V030 / "embedding.npz").encode([pictures[1]])
    np.testing.assert_allclose(features, WRITTEN_BY_030["embedding"], atol=1e-4)
    explorer = gt.Explorer.load(V030 / "learned-explorer.npz", env)
    assert explorer.steps == 20
    assert explorer.learn(10).episode_lengths[-1] == 3


@from_few_steps
def test_the_plan_and_the_library_of_0_3_0_with_a_history_and_continuous_actions(tmp_path):
    env = puck(CORRIDOR, "position")
    observations = np.array([seen_at(env, cell) for cell in CELLS])
    library = gt.TaskLibrary(shutil.copytree(V030 / "library", tmp_path / "library"))
    world = library["puck"].world()
    assert world.n_places == WRITTEN_BY_030["puck_places"]
    assert world.plan(goal=observations[3]).covers(observations[0])
    actions, _ = gt.load(V030 / "plan.npz").predict(observations[:3])
    np.testing.assert_allclose(actions, WRITTEN_BY_030["plan_actions"], atol=1e-3)


@pickled
def test_the_sb3_models_of_0_3_0_keep_their_hold_and_their_tether():
    held = DQN.load(V030 / "held.zip", grid(CORRIDOR))
    tethered = PPO.load(V030 / "tethered.zip", grid(CORRIDOR))
    assert get_hold(held).share == 1
    assert get_hold(tethered).length == WRITTEN_BY_030["tether_length"]
    for model in (held, tethered):
        model.learn(64)
        assert model.predict(np.arange(3), deterministic=True)[0].tolist() == [1, 1, 1]


@pickled
@from_few_steps
def test_what_users_pickled_with_0_3_0():
    stored = pickle.loads(lzma.decompress((V030 / "objects.pkl.xz").read_bytes()))
    later = json.loads((V030 / "objects.json").read_text())
    assert stored["explorer"].learn(200).episode_lengths == later["explorer_episodes"]
    assert stored["guided"].learn(50).matched == "corridor"
    assert stored["learned-explorer"].learn(20).episode_lengths[-1] == 3
    np.testing.assert_allclose(stored["q-learning"].learn(40).q, later["q"])
    action, _ = stored["goal-policy"].predict(stored["goal-observation"])
    np.testing.assert_allclose(action, later["goal_action"], atol=1e-3)
    assert stored["library"]["pictures"].world().check() == stored["check"]
    assert stored["wrappers"].step(1)[4]["extrinsic_reward"] == 0
    stored["carried"].learn(grid(CORRIDOR), 20)
    assert stored["carried"].act(0) == 1


V040 = DATA / "0.4.0"  # also never rewritten; it has the formats that this release added or changed
WRITTEN_BY_040 = json.loads((V040 / "expected.json").read_text())


def test_the_rule_world_of_0_4_0_and_the_recipe_of_its_plan():
    world = gt.load(V040 / "rules.npz")
    assert world.n_steps == 400
    for plan in (world.plan(), gt.load(V040 / "recipe.npz")):
        assert success_rate(minigrid("DoorKey-8x8"), plan, 3) == 1


def test_the_dynamics_world_of_0_4_0_keeps_its_networks_and_the_change_that_it_noticed():
    world = gt.load(V040 / "dynamics.npz")
    assert (world.n_steps, world.steps_in_task) == (500, 100)
    assert "The physics changed at step 400" in str(world.check())
    predicted = world.step(np.float32([[0, 1, 0]]), np.float32([[2]]))[0]
    np.testing.assert_allclose(predicted, WRITTEN_BY_040["next_observation"], atol=1e-3)


@from_few_steps
def test_the_learned_world_and_the_plan_of_0_4_0():
    observations = np.array([seen_at(puck(CORRIDOR, "position"), cell) for cell in CELLS])
    world = gt.load(V040 / "places.npz")
    assert [world.place(observation) for observation in observations] == WRITTEN_BY_040["places"]
    assert world.n_steps == 1500
    actions, _ = gt.load(V040 / "plan.npz").predict(observations[:3])
    np.testing.assert_allclose(actions, WRITTEN_BY_040["plan_actions"], atol=1e-3)


@pickled
def test_the_sb3_model_of_0_4_0_keeps_the_tether_of_its_table():
    model = DQN.load(V040 / "held.zip", grid(CORRIDOR))
    assert get_hold(model).share == 1
    assert model.learn(64).predict(np.arange(3), deterministic=True)[0].tolist() == [1, 1, 1]


def test_the_version_is_the_same_everywhere():
    patterns = {"pyproject.toml": 'version = "(.*)"', "CITATION.cff": "version: (.*)", "CHANGELOG.md": r"## (\d.*)"}
    found = {re.search(f"^{pattern}", (ROOT / name).read_text(), re.MULTILINE)[1] for name, pattern in patterns.items()}
    assert found == {gt.__version__}
    assert gt.__version__ in RELEASES
