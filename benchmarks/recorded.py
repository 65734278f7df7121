"""Recorded data in, a policy for any goal out: the routes, and the speed of fitting and planning.

Name the parts to run, or none for all. They take a few minutes.
"""

import time
import tracemalloc
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from harness import best_time, main, show

import gym_transfer as gt
from gym_transfer.wrappers import MDPExport

SEEDS = range(100, 105)
GAMMA = 0.99


def ours(name, seed, task):
    return gym.make(f"GymTransfer/{name}-v0", layout_seed=seed, task_seed=task, start="random", reward="constant")


def lake(seed, task):
    """FrozenLake 8x8 without slip. A second task has its goal in the top right corner."""
    rows = list(generate_random_map(8, 0.85, seed))
    if task:
        rows[-1] = rows[-1][:-1] + "F"
        rows[0] = rows[0][:-1] + "G"
    return gym.make("FrozenLake-v1", desc=rows, is_slippery=False)


def true_successors(envs):
    """Each state's successor under each action, from the exports of tasks in one world; -1 where none lets it act."""
    successors = None
    for env in envs:
        mdp = MDPExport(env).export()
        if successors is None:
            successors = np.full((env.observation_space.n, mdp.n_actions), -1)
        outcomes = mdp.outcomes
        successors.flat[outcomes.pairs] = outcomes.next_states
    return successors


def shortest_routes(successors, goal):
    """The fewest steps from each state to the goal, by plain relaxation."""
    steps = np.full(len(successors) + 1, np.inf)  # the last entry stands for the successor -1
    steps[goal] = 0
    while True:
        relaxed = np.minimum(steps[:-1], 1 + steps[successors].min(axis=1))
        if np.array_equal(relaxed, steps[:-1]):
            return relaxed
        steps[:-1] = relaxed


def count_shortest(world, successors, states, reversible):
    """Over all goals and cells between which a route exists, how many the plan walks in the fewest steps."""
    n_shortest = 0
    n_routes = 0
    for goal in states:
        fewest = shortest_routes(successors, goal)
        starts = states[np.isfinite(fewest[states]) & (states != goal)]
        n_routes += len(starts)
        if goal not in world.graph.nodes or not len(starts):
            continue
        plan = world.plan(GAMMA, goal=goal, reversible=reversible)
        actions = plan.predict(np.arange(len(successors))).actions
        followed = successors[np.arange(len(successors)), actions][:, None]
        walked = shortest_routes(followed, goal)
        n_shortest += np.count_nonzero((walked[starts] == fewest[starts]) & plan.covers(starts))
    return n_shortest, n_routes


def explore_and_count(envs, successors, seed):
    """The steps of exploring one task and then another, and the counts of routes in the three ways of `routes`."""
    states = np.flatnonzero(np.isfinite(shortest_routes(successors, 0)) & (successors >= 0).any(axis=1))
    first = gt.Explorer(envs[0], seed=seed).learn(10**6, until_explored=True)
    world = first.world
    counts = [count_shortest(world, successors, states, reversible) for reversible in (False, True)]
    world.new_task()
    second = gt.Explorer(envs[1], world, seed=seed).learn(10**6, until_explored=True)
    counts.append(count_shortest(world, successors, states, reversible=False))
    return [first.steps, first.steps, first.steps + second.steps], counts


def routes():
    """A recorded goal is never left, so one task cannot show the steps out of it. A second task does."""
    warnings.filterwarnings("ignore", "no known route")
    worlds = {"FourRooms": partial(ours, "FourRooms"), "MultiRoom": partial(ours, "MultiRoom"), "FrozenLake 8x8": lake}
    for name, make in worlds.items():
        runs = []
        for seed in SEEDS:
            envs = [make(seed, task) for task in (0, 1)]
            runs.append(explore_and_count(envs, true_successors(envs), seed))
        steps = np.median([steps for steps, _ in runs], axis=0)
        totals = np.sum([counts for _, counts in runs], axis=0)
        ways = ("one task", "one task, reversible", "two tasks")
        for way, n_steps, (n_shortest, n_routes) in zip(ways, steps, totals, strict=True):
            share = f"{n_shortest / n_routes:.2%} of {n_routes:,}"
            show(f"{name}, {way}: steps explored; shortest routes", f"{n_steps:,.0f}; {share}")


def random_walks(size, n_steps, slip=0.0):
    """Random walks of 1,000 steps in an open grid, as arrays with successors."""
    rng = np.random.default_rng(0)
    actions = rng.integers(4, size=(1000, n_steps // 1000))
    moves = np.where(rng.random(actions.shape) < slip, rng.integers(4, size=actions.shape), actions)
    cells = [rng.integers(size, size=(actions.shape[1], 2))]
    for move in moves:
        cells.append(np.clip(cells[-1] + np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])[move], 0, size - 1))
    states = np.array(cells) @ (size, 1)
    is_last = np.arange(n_steps) % 1000 == 999
    return {
        "observations": states[:-1].T.ravel(),
        "actions": actions.T.ravel(),
        "rewards": np.zeros(n_steps),
        "terminated": np.zeros(n_steps, dtype=bool),
        "truncated": is_last,
        "next_observations": states[1:].T.ravel(),
    }


def new_world(size):
    return gt.WorldModel(gym.spaces.Discrete(size**2), gym.spaces.Discrete(4))


def loop_over_observe(size, arrays):
    """The loop at its best: over plain Python numbers, whose making is not timed."""
    names = ("observations", "actions", "rewards", "next_observations", "terminated")
    steps = list(zip(*[arrays[name].tolist() for name in names], strict=True))
    world = new_world(size)
    start = time.perf_counter()
    for step in steps:
        world.observe(*step)
    return time.perf_counter() - start


def fit_cost(size, arrays):
    """The seconds of a fit, and its peak of memory."""
    data = gt.Trajectories.from_arrays(**arrays)
    seconds = best_time(lambda: new_world(size).fit(data), 3)
    tracemalloc.start()
    new_world(size).fit(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak


def fit():
    for size, slip in [(13, 0.0), (32, 0.1), (100, 0.0), (316, 0.0)]:
        case = f"{size**2:,} states, slip {slip}"
        arrays = random_walks(size, 10**6, slip)
        seconds, peak = fit_cost(size, arrays)
        show(
            f"A million steps, {case}: the loop over fit",
            f"{loop_over_observe(size, arrays) / seconds:.1f}x; {seconds:.3f} s",
        )
        if size == 13:
            show(
                "    from_arrays over fit",
                f"{best_time(partial(gt.Trajectories.from_arrays, **arrays)) / seconds:.1f}x",
            )
        more_seconds, more_peak = fit_cost(size, random_walks(size, 10**7, slip))
        show("    ten million over one: time; memory", f"{more_seconds / seconds:.1f}x; {more_peak / peak:.1f}x")


def plan():
    env = gym.make("GymTransfer/RandomObstacles-v0", size=382, density=0.3, start="random", reward="constant")
    outcomes = MDPExport(env).export(max_states=200_000).outcomes
    states, actions = np.divmod(outcomes.pairs, 4)
    data = gt.Trajectories.from_arrays(states, actions, next_observations=outcomes.next_states)
    world = gt.WorldModel(env.observation_space, env.action_space).fit(data)
    region = np.flatnonzero(np.isfinite(env.unwrapped.layout.distances(env.unwrapped.task.goals)))
    first, *others = np.random.default_rng(0).choice(region, 6, replace=False).tolist()
    new_world(2).fit(gt.Trajectories.from_arrays([0, 1], [0])).plan(goal=1)  # this loads the kernels
    first_seconds = best_time(partial(world.plan, GAMMA, goal=first), 1)

    planning = []
    iterating = []
    for goal in others:
        mdp = world.to_mdp(goal=goal)
        np.testing.assert_allclose(world.plan(GAMMA, goal=goal), gt.value_iteration(mdp, GAMMA), rtol=1e-8)
        planning.append(best_time(partial(world.plan, GAMMA, goal=goal)))
        iterating.append(best_time(partial(gt.value_iteration, mdp, GAMMA)))
    ratio = np.median(planning) / np.median(iterating)
    show(
        f"Another goal at {world.n_states:,} states, over value_iteration", f"{ratio:.2f}x; {np.median(planning):.3f} s"
    )
    show(
        "The first goal after a change of the world",
        f"{first_seconds / np.median(iterating):.1f}x; {first_seconds:.2f} s",
    )


if __name__ == "__main__":
    main(routes, fit, plan)
