"""Searching by the rules."""

import numpy as np
import pytest
from grid_games import LARGE_LAKE, SMALL_LAKE, SOURCES, Lake, learned, minigrid, sokoban

import gym_transfer as gt
from gym_transfer.experiments import success_rate
from gym_transfer.states import batches
from gym_transfer.worlds.rules.planning import kernel, planner
from gym_transfer.worlds.rules.planning.search import Search
from gym_transfer.wrappers import MDPExport


def plain_search(game, scene):
    """The twin of the kernel: each state's key and ending, with those of its successors and their rewards."""
    actions = np.arange(game.n_actions)
    found, waiting = {}, [scene]
    while waiting:
        scene = waiting.pop()
        if scene.keys()[0] not in found:
            after, rewards, endings = game.step(scene.select([0] * game.n_actions), actions)
            found[scene.keys()[0]] = list(zip(after.keys(), endings, rewards, strict=True))
            waiting += [after.select([action]) for action in actions[~endings]]
    return found


@pytest.mark.parametrize("name", SOURCES)
def test_the_kernel_agrees_with_its_plain_twin(name):
    game = learned(name).model
    env = sokoban(["######", "#@$ .#", "# $. #", "#    #", "######"]) if name == "sokoban" else SOURCES[name]()[0]
    env = minigrid("DoorKey-5x5") if name == "door" else env
    _, scene = game.avatar.one_scene(env.reset(seed=1)[0])
    search = Search(game, scene, 10**5, kernel.ALL_STATES, records=True).run()
    found = {}
    for state in np.flatnonzero(~search.has_ended(np.arange(search.n_states))):
        after = search.tree.successors[state]
        steps = zip(search.keys(after), search.has_ended(after), search.tree.step_rewards[state], strict=True)
        found[search.keys(np.array([state]))[0]] = list(steps)
    assert search.is_complete
    assert found == plain_search(game, scene)
    states = np.arange(search.n_states)
    np.testing.assert_array_equal(search.scenes(states).keys(), search.keys(states))


def test_a_levels_mdp_from_one_look_equals_its_export():
    env = minigrid("DoorKey-5x5")
    start, _ = env.reset(seed=0)
    ours, true = learned("door").to_mdp(start=start), MDPExport(env).export(seed=0)
    assert ours.n_states == true.n_states == 270
    values = [np.sort(np.asarray(gt.value_iteration(mdp)).max(axis=1)) for mdp in (ours, true)]
    np.testing.assert_allclose(*values)
    assert success_rate(env, gt.value_iteration(ours), 1, seed=0) == 1
    with pytest.raises(ValueError, match="more than max_states=100 states"):
        learned("door").to_mdp(start, max_states=100)


@pytest.mark.parametrize("name", SOURCES)
def test_as_env_plays_like_the_real_one(name):
    real = SOURCES[name]()[0]
    start, _ = real.reset(seed=5)
    copy = learned(name).as_env(start=start)
    assert copy.observation_space == real.observation_space
    copy.reset(seed=0)
    for action in np.random.default_rng(0).integers(real.action_space.n, size=60):
        (seen, reward, terminated, *_), ours = real.step(action), copy.step(action)
        assert (ours[1] > 0, ours[2]) == (reward > 0, terminated)
        if terminated:
            break
        assert batches.are_equal(*(batches.stack([each], real.observation_space) for each in (seen, ours[0])))


def test_a_route_is_shortest_and_foretells_its_observations():
    env = Lake([LARGE_LAKE])
    route = learned("lake").plan().route(env.reset()[0])
    assert len(route.actions) == 14
    np.testing.assert_array_equal([env.step(action)[0] for action in route.actions], route.observations[1:])


def test_no_route_and_the_limit_are_told_apart():
    world = learned("sokoban")
    stuck = sokoban(["#####", "#$ .#", "# @ #", "#####"])
    with pytest.raises(ValueError, match="none of the 5 states"):
        world.plan().route(stuck.reset()[0])
    with pytest.warns(UserWarning, match="no route"):
        assert success_rate(stuck, world.plan(), 1) == 0
    world.max_states = 20
    with pytest.raises(ValueError, match="within the limit of 20 states"):
        world.plan().route(sokoban().reset(seed=0)[0])


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """Take each level for a small one, and then for one that only a search with left-out states can solve."""
    if request.param == "large":
        monkeypatch.setattr(planner, "SMALL_LEVEL", 3)


def test_a_goal_is_a_whole_observation_of_any_size_or_some_keys(any_size):
    env = Lake([LARGE_LAKE])
    start, _ = env.reset()
    goal = start.copy()
    goal[..., 1] = 0
    goal[5, 3, 1] = 1
    route = learned("lake").plan(goal=goal).route(start)
    np.testing.assert_array_equal(route.observations[-1], goal)
    assert len(route.actions) == 10  # round the holes
    with pytest.raises(ValueError, match="the goal has 128 numbers"):
        learned("lake").plan(goal=goal).predict(Lake([SMALL_LAKE]).reset()[0])

    start, _ = minigrid("DoorKey-8x8").reset(seed=0)
    route = learned("door").plan(goal={"carrying": [5, 5, 0, 0]}, on="carrying").route(start)
    assert route.actions[-1] == 3
    assert route.observations["carrying"][-1].tolist() == [5, 5, 0, 0]


def test_an_objective_names_the_task_and_its_own_endings(any_size):
    def in_corner(observations, actions, next_observations):
        return next_observations[:, 0, 3, 1] == 1

    def ends(observations, actions, next_observations):
        return in_corner(observations, actions, next_observations) | (next_observations[:, 0, 1, 1] == 1)

    plan = learned("lake").plan(objective=gt.Objective(in_corner, ends))
    assert len(plan.route(Lake([["@   ", "    "]]).reset()[0]).actions) == 5


def test_a_small_level_is_solved_for_all_its_rewards():
    start, _ = sokoban(["#######", "#@$.  #", "# $.  #", "#######"]).reset()
    assert len(learned("sokoban").plan().route(start).actions) == 4


class Sticky(Lake):
    """The cell below the start looks free, and is not."""

    def play(self, action):
        return (0.0, False) if self.beside(self.at, action) == (1, 0) else super().play(action)


@pytest.mark.parametrize("passes_state", [True, False])
def test_a_frozen_plan_avoids_a_step_that_keeps_surprising_it(passes_state):
    env, plan = Sticky([["@ #", "  #", "G #"]]), learned("lake").plan()
    for _ in range(4):
        observation, _ = env.reset()
        for n_steps in range(1, 20):
            action, _ = plan.predict(observation, episode_start=n_steps == 1 if passes_state else None)
            observation, reward, terminated, *_ = env.step(action)
            if terminated:
                break
        assert reward == 1
        assert n_steps <= 8


def test_a_plan_takes_batches_and_refuses_another_game():
    env, plan = minigrid("DoorKey-8x8"), learned("door").plan()
    starts = [env.reset(seed=seed)[0] for seed in range(4)]
    each = [plan.route(start).actions[0] for start in starts]
    assert plan.predict(batches.stack(starts, env.observation_space)).actions.tolist() == each
    with pytest.raises(ValueError, match="the policy was made for"):
        success_rate(sokoban(), plan)
