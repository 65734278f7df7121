"""What a rule world learns, and what it says of that."""

import gymnasium as gym
import numpy as np
import pytest
from grid_games import (
    LARGE_CELLAR,
    LARGE_LAKE,
    LARGE_WOOD,
    SMALL_LAKE,
    Cellar,
    Lake,
    Woodcutter,
    explored,
    learned,
    minigrid,
    sokoban,
)
from gymnasium import spaces
from minigrid.wrappers import FullyObsWrapper, ReseedWrapper

import gym_transfer as gt
from gym_transfer.experiments import mean_return, success_rate
from gym_transfer.wrappers import FullView

WAREHOUSE = ["#########", "#   #   #", "# $ $ . #", "#@  # . #", "#  $  . #", "#########"]
TARGETS = {
    "door": lambda: minigrid("DoorKey-16x16"),
    "sokoban": lambda: sokoban(WAREHOUSE),
    "cellar": lambda: Cellar([LARGE_CELLAR]),
    "wood": lambda: Woodcutter([LARGE_WOOD]),
    "lake": lambda: Lake([LARGE_LAKE]),
}


def fitted(env, steps, **options):
    data = gt.Trajectories.collect(env, steps, new_levels=True, **options)
    return gt.RuleWorld(env.observation_space, env.action_space).fit(data)


@pytest.mark.parametrize("game", TARGETS)
def test_rules_from_small_levels_win_a_large_one_and_explain_its_steps(game):
    world, env = learned(game), TARGETS[game]()
    n_steps = world.n_steps
    assert success_rate(env, world.plan(), 3) == 1
    assert world.n_steps == n_steps
    check = world.check(gt.Trajectories.collect(env, 150, world.plan(), epsilon=0.1, hold=1))
    assert check.problems == []


def test_the_rules_read_as_sentences_in_the_adapters_words():
    rules = learned("door").rules
    assert any(rule.startswith("left: the avatar turns to face to the left") for rule in rules)
    assert any("is locked and the carried object is key, then the door state ahead becomes open" in r for r in rules)
    assert "forward: if the object ahead is goal, then the step pays 1 and ends the episode" in str(rules)
    assert len(rules) < 14


def test_four_moves_share_their_rules_and_the_win_is_learned_as_a_thing_running_out():
    rules = learned("sokoban").rules
    assert all(rule.startswith("up, right, down, left:") for rule in rules)
    assert sum("if the last cell with" in rule and "pays 10.9 and ends" in rule for rule in rules) == 1


def test_a_counter_counts_beyond_the_values_that_were_seen():
    world = learned("cellar")
    assert world.experience.observations["keys"].max() < 4
    route = world.plan().route(Cellar([["###########", "#@kkkkDDDD#", "#########E#", "###########"]]).reset()[0])
    assert route.observations["keys"].tolist() == [0, 1, 2, 3, 4, 3, 2, 1, 0, 0]


def test_a_user_gives_the_names():
    env = Lake([SMALL_LAKE])
    names = {"grid": {"ground": ["ice", "rock", "hole", "hut"], "skater": []}, "actions": list("WSEN")}
    assert "W, S, E, N: if the ground ahead is hut" in str(explored(env, 100, names=names).rules)
    with pytest.raises(ValueError, match=r"names\['grid'\] must be a dict with 2 entries"):
        gt.RuleWorld(env.observation_space, env.action_space, names={"grid": {"ground": []}})
    with pytest.raises(ValueError, match="a name for each of the 4 actions"):
        gt.RuleWorld(env.observation_space, env.action_space, names={"actions": ["W"]})


class OneWay(Lake):
    """Nothing can climb."""

    def play(self, action):
        return (0.0, False) if action == 3 else super().play(action)


class Arrows(Lake):
    """A rock lets the avatar through, but only from the left."""

    def play(self, action):
        ahead = self.beside(self.at, action)
        if action == 2 and ahead is not None and self.cells[ahead] == "#":
            self.at = ahead
            return 0.0, False
        return super().play(action)


@pytest.mark.parametrize("game", [OneWay, Arrows])
def test_a_symmetry_that_the_data_contradicts_is_not_assumed(game):
    level = ["     ", " @ # ", " #   ", "    G"]
    world = fitted(game([level], max_steps=20), 1500, hold=1)
    assert world.check(gt.Trajectories.collect(game([["  @   ", "# ## #", "  #   ", "     G"]]), 300, seed=1))


def test_an_avatar_that_draws_on_every_channel_is_found():
    def make(name):
        return FullyObsWrapper(gym.make(f"minigrid:MiniGrid-LavaCrossing{name}-v0"))

    assert success_rate(make("S11N5"), explored(make("S9N1"), 400).plan(), 5) == 1


def test_slip_is_measured_and_a_plan_keeps_away_from_the_edge():
    world = fitted(Lake([SMALL_LAKE], slip=0.3), 3000, hold=1)
    assert world.check().figures["slip"] == pytest.approx(0.3, abs=0.05)
    assert world.check()
    assert "slips" in str(world.rules)
    cliff = Lake([["      ", "      ", "@    G", "HHHHHH"]], slip=0.3)
    assert world.plan().predict(cliff.reset()[0]).actions == 3
    assert success_rate(cliff, world.plan(), 30) > 0.9


def test_check_names_the_steps_that_no_rule_explains():
    world = learned("door")
    data = gt.Trajectories.collect(minigrid("LavaGapS5"), 300)
    lava = np.flatnonzero(data.terminated & (data.rewards == 0))
    check = world.check(data)
    assert len(lava) > 0
    assert check.unexplained.tolist() == lava.tolist()
    assert f"Step {lava[0]}, forward: it pays 0 and ends the episode, but by the rules it pays 0 and" in str(check)


def test_a_rule_that_memorises_a_few_steps_fails_the_check():
    class Lottery(Lake):
        """The goal pays only when it is entered from the left."""

        def play(self, action):
            reward, terminated = super().play(action)
            return reward * (action == 2), terminated

    env = Lottery([["@ G"]])
    data = gt.Trajectories.collect(env, 4, lambda _: 2) + gt.Trajectories.collect(Lottery([["G @"]]), 100)
    assert "may be accidents" in str(gt.RuleWorld(env.observation_space, env.action_space).fit(data).check())


def test_what_moves_by_itself_fails_the_check_and_is_not_taken_for_the_avatar():
    world = explored(Lake([["       ", "       ", "@  #  G"]], ghost=True), 300)
    assert "moves by itself" in str(world.check())
    assert success_rate(Lake([LARGE_LAKE], ghost=True), world.plan(), 1) == 1


@pytest.mark.parametrize("name", ["minigrid:MiniGrid-DoorKey-8x8-v0", "GymTransfer/FourRooms-v0"])
def test_a_partial_view_and_pictures_are_refused_with_what_serves_there(name):
    env = gym.make(name) if "Mini" in name else gym.make(name, observation="picture")
    world = gt.RuleWorld(env.observation_space, env.action_space)
    with pytest.raises(ValueError, match=r"FullView.*LearnedWorld"):
        world.fit(gt.Trajectories.collect(env, 500))
    assert world.n_steps == 0
    agent = gt.Explorer(env, world)
    with pytest.raises(ValueError, match="FullView"):
        agent.learn(1000)
    assert agent.steps < 200


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Box(0, 1, (5, 5, 2)), spaces.Discrete(4), "whole numbers"),
        (spaces.Discrete(9), spaces.Discrete(4), "needs a grid"),
        (spaces.Box(0, 1, (2, 9, 40), np.int8), spaces.Discrete(4), "at most 32 channels"),
        (spaces.Box(0, 1, (5, 5, 2), np.int8), spaces.Box(0, 1), "must be Discrete"),
    ],
)
def test_other_spaces_are_refused(observations, actions, message):
    with pytest.raises(ValueError, match=message):
        gt.RuleWorld(observations, actions)


def test_a_first_locked_door_is_learned_and_the_old_rules_stay():
    world = explored(minigrid("MultiRoom-N2-S4"), 200)
    env = minigrid("DoorKey-8x8")
    with pytest.raises(ValueError, match="no route"):
        world.plan().route(env.reset(seed=0)[0])
    old = {rule.split(" (")[0] for rule in world.rules}
    gt.Explorer(env, world).learn(300)
    assert old < {rule.split(" (")[0] for rule in world.rules}
    assert success_rate(env, world.plan(), 3) == 1


class Diver(Lake):
    """Here the holes are what pays."""

    def play(self, action):
        _, terminated = super().play(action)
        return float(self.cells[self.at] == "H"), terminated


def test_a_key_that_was_carried_only_out_of_its_door_can_be_carried_anywhere():
    """The colour underfoot has always been the carried one, but mostly because both were none."""
    env = FullView(ReseedWrapper(gym.make("minigrid:MiniGrid-DoorKey-6x6-v0"), seeds=[105_000]))
    world = gt.RuleWorld(env.observation_space, env.action_space)
    gt.Explorer(env, world, seed=210).learn(86)
    assert "if the object ahead is nothing, then the avatar moves ahead" in str(world.rules)
    assert success_rate(minigrid("DoorKey-8x8"), world.plan(), 5) == 1


def test_wins_that_no_rule_explains_are_not_denied():
    env = gym.wrappers.RecordEpisodeStatistics(minigrid("MemoryS7"))
    world = gt.RuleWorld(env.observation_space, env.action_space)
    gt.Explorer(env, world).learn(200)
    assert max(env.return_queue) > 0
    with pytest.raises(ValueError, match=r"if some have, check\(\) names those"):
        world.plan()
    assert "it pays 1 and ends the episode, but by the rules" in str(world.check())


def test_a_new_task_forgets_the_rewards_and_keeps_the_moves():
    world = learned("lake")
    world.new_task()
    with pytest.raises(ValueError, match="nothing to plan for"):
        world.plan()
    gt.Explorer(Diver([SMALL_LAKE]), world).learn(30)
    assert success_rate(Diver([LARGE_LAKE]), world.plan(), 1) == 1


def test_a_task_that_changes_unannounced_is_noticed():
    world = fitted(Lake([SMALL_LAKE]), 1500)
    world.fit(gt.Trajectories.collect(Diver([SMALL_LAKE]), 1000))
    assert mean_return(Diver([LARGE_LAKE]), world.plan(), 1) == 1


class Ferry(Lake):
    """The rocks have become fords."""

    def play(self, action):
        self.at = self.beside(self.at, action) or self.at
        return float(self.cells[self.at] == "G"), self.cells[self.at] in "HG"


def test_a_rule_that_has_changed_with_the_task_is_overruled():
    world = fitted(Ferry([SMALL_LAKE]), 500)
    world.new_task()
    gt.Explorer(Lake([SMALL_LAKE]), world).learn(150)
    assert world.plan().route(Lake([["@#G", "   "]]).reset()[0]).actions.tolist() == [1, 2, 2, 3]
