"""SS2, Song's distance and the uniform baseline."""

from typing import Any, Literal

import numpy as np

from gym_transfer import _checks
from gym_transfer.mdp.arrays import Outcomes
from gym_transfer.mdp.finite import FiniteMDP, check_mdp
from gym_transfer.similarity import dense, sparse
from gym_transfer.similarity.actions import ActionCosts, ComparedMDP, Recursion
from gym_transfer.similarity.bounds import Ends
from gym_transfer.similarity.distance import MDPDistance
from gym_transfer.similarity.fixed_point import Limits

Normalize = Literal["separate", "joint"] | None
Stopping = Literal["relative", "paper"]
Solver = Literal["auto", "dense", "sparse"]


def _limits(
    how: Recursion, floor: float, stopping: Stopping, tol: float, max_sweeps: int, n_jobs: int, progress: bool
) -> Limits:
    tol = _checks.number("tol", tol, 0, 1, "()")
    if _checks.choice("stopping", stopping, ("relative", "paper")) == "paper":
        # The paper tests its distances with NumPy's allclose, and ours have the floor taken off.
        atol = 1e-8 + 1e-5 * floor
        rtol = 1e-5
    else:
        contraction = how.c * how.scale
        atol = 0.0
        rtol = max(tol * (1 - contraction) / contraction, 1e-15)
    if n_jobs != -1:  # the cores are counted only when they are needed, since that can take longer than the distance
        n_jobs = _checks.workers(n_jobs)
    return Limits(atol, rtol, _checks.integer("max_sweeps", max_sweeps, 1), n_jobs, progress)


def _snapped(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Make rewards that differ only by rounding equal: 1e-16 would drown all that lies 50 steps from a reward."""
    values = np.unique(np.concatenate((first.ravel(), second.ravel())))
    is_apart = np.diff(values) > 1e-14 * np.abs(values).max()
    lowest_of_each_group = values[np.concatenate(([True], is_apart))]
    snapped = []
    for rewards in (first, second):
        group = np.searchsorted(lowest_of_each_group, rewards, side="right") - 1
        snapped.append(lowest_of_each_group[group])
    return snapped


def _normalized(source: FiniteMDP, target: FiniteMDP, normalize: Normalize) -> list[np.ndarray]:
    """Both MDPs' expected rewards, mapped onto [0, 1] as ``normalize`` says."""
    _checks.choice("normalize", normalize, ("separate", "joint", None))
    ranges = [(min(0, mdp.rewards.min()), max(0, mdp.rewards.max())) for mdp in (source, target)]
    lowest = min(low for low, _ in ranges)
    highest = max(high for _, high in ranges)
    if normalize == "joint":
        ranges = [(lowest, highest)] * 2
    elif normalize is None:
        if lowest < -1e-6 or highest > 1 + 1e-6:
            raise ValueError(
                f"normalize=None needs rewards in [0, 1], got [{lowest:g}, {highest:g}]; pass 'separate' or 'joint'"
            )
        ranges = [(0, 1)] * 2

    rewards = []
    for mdp, (low, high) in zip((source, target), ranges, strict=True):
        width = (high - low) or 1  # an MDP may pay nothing at all
        rewards.append((mdp.rewards - low) / width)
    return _snapped(*rewards)


def ss2_distance(
    source: FiniteMDP,
    target: FiniteMDP,
    c_s: float = 0.9995,
    c_a: float = 0.5,
    normalize: Normalize = "separate",
    n_jobs: int = -1,
    *,
    solver: Solver = "auto",
    stopping: Stopping = "relative",
    tol: float = 1e-7,
    max_sweeps: int = 100_000,
    progress: bool = True,
) -> MDPDistance:
    """SS2, from Ashcraft et al., "Structural Similarity for Improved Transfer in Reinforcement Learning".

    With ``floor = (1 − c_s) / (1 − c_s c_a)`` and ``e = distance − floor``, the paper's Eq. 6 and 7 are::

        x(α, β) = (1 − c_a) |E r_α − E r_β| + c_a EMD(p_α, p_β; e)
        e(u, v) = c_s Hausdorff(actions of u, actions of v; x)

    Two states without actions are ``1 − c_s`` apart, and such a state is 1 from any other.

    Args:
        source: The source MDP.
        target: The target MDP. Its actions may differ in number and in meaning.
        c_s: The most that two states can be alike, in (0, 1).
        c_a: The weight of transitions against rewards, in (0, 1).
        normalize: ``"separate"`` maps each MDP's expected rewards, with 0 included in the range, onto [0, 1].
            ``"joint"`` uses one map for both, and ``None`` takes rewards that are in [0, 1] already.
        n_jobs: Threads of the dense solver; -1 uses all cores. The result is the same for any number.
        solver: ``"sparse"`` is exact, and skips all pairs of states but those equally far from an ending. It applies to
            deterministic MDPs in which all steps that end no episode pay the same, and refuses others. ``"dense"``
            takes any. ``"auto"`` is the sparse one where it applies.
        stopping: ``"relative"`` goes on until each entry of e is within about ``tol`` of its limit, relative to itself.
            ``"paper"`` is the paper's rule, which stops before a reward over 27 steps away has been felt. It
            needs the dense solver.
        tol: See ``stopping``.
        max_sweeps: Give up, with an error, after this many sweeps.
        progress: Show a progress bar if it takes a while.

    >>> loop = FiniteMDP.from_arrays([[[1.0]]], [[0.0]])
    >>> ss2_distance(loop, loop, c_s=0.5, c_a=0.5).states.round(3).tolist()
    [[0.667]]
    """
    c_s = _checks.number("c_s", c_s, 0, 1, "()")
    c_a = _checks.number("c_a", c_a, 0, 1, "()")
    source_rewards, target_rewards = _normalized(check_mdp("source", source), check_mdp("target", target), normalize)
    ours = ComparedMDP(source, source_rewards)
    theirs = ComparedMDP(target, target_rewards)
    how = Recursion(weight=1 - c_a, c=c_a, scale=c_s, matched=False)
    floor = (1 - c_s) / (1 - c_s * c_a)
    ends = Ends(one=1 - floor, both=1 - c_s - floor)
    limits = _limits(how, floor, stopping, tol, max_sweeps, n_jobs, progress)
    _checks.choice("solver", solver, ("auto", "dense", "sparse"))

    # This is a reward if the sparse solver applies, and otherwise the reason why it does not.
    step_reward: float | str = "stopping='paper' counts dense sweeps"
    if stopping != "paper":
        step_reward = sparse.step_reward(ours, theirs)
    excess: Any
    if isinstance(step_reward, str):
        if solver == "sparse":
            raise ValueError(f"solver='sparse' does not apply: {step_reward}; use solver='auto'")
        advice = f"the sparse solver does not apply, as {step_reward}"
        excess, convergence = dense.solve(ours, theirs, how, ends, limits, stopping == "paper", advice)
    elif solver == "dense":
        excess, convergence = dense.solve(ours, theirs, how, ends, limits, False, "use solver='auto'")
    else:
        excess, convergence = sparse.solve(ours, theirs, how, ends, limits, step_reward)

    return MDPDistance(
        "ss2",
        source,
        target,
        excess,
        floor,
        convergence.converged,
        convergence.sweeps,
        _action_costs=ActionCosts(ours, theirs, excess, how),
        _action_floor=c_a * floor,
    )


def with_looping_ends(mdp: FiniteMDP, reward: float = 0.0) -> FiniteMDP:
    """The MDP in which every action of a terminal state stays there and pays ``reward``."""
    pairs = np.flatnonzero(np.repeat(mdp.terminal, mdp.n_actions))
    loops = Outcomes(pairs, pairs // mdp.n_actions, np.ones(len(pairs)), np.full(len(pairs), reward))
    outcomes = Outcomes(*map(np.concatenate, zip(mdp.outcomes, loops, strict=True)))
    return FiniteMDP(mdp.n_states, mdp.n_actions, outcomes, action_mask=mdp.action_mask | mdp.terminal[:, None])


def song_distance(
    source: FiniteMDP,
    target: FiniteMDP,
    c: float = 0.5,
    *,
    n_jobs: int = -1,
    stopping: Stopping = "relative",
    tol: float = 1e-7,
    max_sweeps: int = 100_000,
    progress: bool = True,
) -> MDPDistance:
    """The distance of Song et al., "Measuring the Distance Between Finite Markov Decision Processes".

    ``d(s, t) = max_a |E r − E r'| + c EMD(p, p'; d)``, on raw rewards. Both MDPs need the same actions, available in
    every live state. A terminal state counts as looping on itself without reward. See `ss2_distance` for the options.
    """
    how = Recursion(weight=1.0, c=_checks.number("c", c, 0, 1, "()"), scale=1.0, matched=True)
    limits = _limits(how, 0.0, stopping, tol, max_sweeps, n_jobs, progress)
    looping_source = with_looping_ends(check_mdp("source", source))
    looping_target = with_looping_ends(check_mdp("target", target))
    n_unavailable = (~looping_source.action_mask).sum() + (~looping_target.action_mask).sum()
    if source.n_actions != target.n_actions or n_unavailable:
        raise ValueError(
            f"song_distance needs the same actions in every state of both MDPs, got {source.n_actions} and "
            f"{target.n_actions}, with {n_unavailable} unavailable; use ss2_distance"
        )
    source_rewards, target_rewards = _snapped(looping_source.rewards, looping_target.rewards)
    ours = ComparedMDP(looping_source, source_rewards)
    theirs = ComparedMDP(looping_target, target_rewards)
    # The sweeps are plain: many of these distances tie in the limit, and another order would pick other states.
    excess, convergence = dense.solve(ours, theirs, how, Ends(0.0, 0.0), limits, True, "use smaller MDPs")
    return MDPDistance("song", source, target, excess, 0.0, convergence.converged, convergence.sweeps)


def uniform_distance(source: FiniteMDP, target: FiniteMDP) -> MDPDistance:
    """The baseline in which every source state is at distance 1 from every target state."""
    shape = check_mdp("source", source).n_states, check_mdp("target", target).n_states
    return MDPDistance("uniform", source, target, np.broadcast_to(0.0, shape), floor=1.0)
