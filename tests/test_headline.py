"""The headline benchmark's tasks differ as they claim, and its one rule counts what it says."""

import math

import numpy as np
import pytest
from protocols.headline import figure, learners, methods, race, settings
from protocols.headline.cases import CASES, GOAL, LAYOUT, MOTOR

import gym_transfer as gt
from gym_transfer.policy import Actor
from gym_transfer.wrappers import MDPExport


class Late:
    """Walks into a wall until it has taken so many steps, and then follows the optimal table."""

    def __init__(self, task, needed):
        self.env, self.needed, self.steps = task(), needed, 0
        self.table = gt.value_iteration(MDPExport(task()).export())

    def learn(self, steps):
        self.steps += steps

    def actors(self):
        return [(self.env, Actor(self.table if self.steps >= self.needed else lambda observation: 0, self.env))]


@pytest.mark.parametrize(("needed", "counted"), [(0, 0), (25, 30), (61, 72), (101, math.inf)])
def test_the_steps_are_those_of_the_first_test_that_is_passed(needed, counted):
    case = CASES[GOAL]._replace(limit=100)
    learner = Late(case.tasks(0)[0], needed)
    assert race.steps_to_solve(case, learner, 0) == counted
    assert learner.steps == min(counted, 100)


@pytest.mark.parametrize("seed", range(3))
def test_a_new_goal_is_all_that_changes_on_the_lake(seed):
    old, new = (task().unwrapped.desc for task in CASES[GOAL].tasks(seed))
    assert sorted(old[old != new]) == sorted(new[old != new]) == [b"G", b"S"]


def test_a_level_stays_the_same_and_differs_from_the_other():
    old, new = (task() for task in CASES[LAYOUT].tasks(0))
    grids = []
    for env in (old, old, new):
        env.reset()
        grids.append(env.unwrapped.grid.encode().tolist())
    assert grids[0] == grids[1] != grids[2]


def test_only_a_method_that_carries_pays_for_the_source():
    carried, empty = (race.run(GOAL, learners.World, carries, 0) for carries in (True, False))
    assert empty["source"] == 0 < carried["source"]
    assert carried["target"] < empty["target"]


def test_fine_tuning_keeps_what_sac_has_learned_and_none_of_its_steps():
    case = CASES[MOTOR]
    source, target = case.tasks(0)
    earlier = learners.Agent(settings.AGENTS[MOTOR][0], case, source, 0, None)
    earlier.learn(110)
    later = learners.Agent(settings.AGENTS[MOTOR][0], case, target, 1, earlier)
    upright = np.float32([1, 0, 0])
    assert later.model.predict(upright, deterministic=True)[0] == earlier.model.predict(upright, deterministic=True)[0]
    assert later.model.log_ent_coef.item() == earlier.model.log_ent_coef.item() != 0
    assert later.steps == later.model.replay_buffer.size() == 0


def test_the_figure_takes_zero_steps_and_unsolved_seeds(tmp_path):
    steps = {"source": np.array([500, 600]), "target": np.array([0, np.inf])}
    found = {case: dict.fromkeys([methods.CARRIED, *names], steps) for case, names in methods.BASELINES.items()}
    figure.draw(found, tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
