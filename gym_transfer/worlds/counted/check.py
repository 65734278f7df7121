"""Whether a counted world can be trusted."""

from collections import Counter

from gym_transfer.data.trajectories import Trajectories, check_trajectories
from gym_transfer.worlds.counted.counting import CountingWorld
from gym_transfer.worlds.reports import Check

_LEAST_TRIED = 0.8
_LEAST_KNOWN = 0.8


def check_counts(world: CountingWorld, data: Trajectories | None) -> Check:
    """Do the work of `WorldModel.check`."""
    counts = world.counts
    n_tried = len(counts.pairs())
    figures = {"n_states": world.n_states, "pairs_tried": n_tried, "deterministic": not counts.noisy}
    if not n_tried:
        return Check(["There is too little data: the world has seen no step."], figures)
    if data is not None:
        return _check_on(world, data, figures)

    live = counts.live | {pair // counts.n_actions for pair in counts.pairs()}
    share = n_tried / (len(live) * counts.n_actions)
    problems = []
    if share < _LEAST_TRIED:
        problems.append(
            f"Only {share:.0%} of the actions in its states were tried, and a plan uses no others. Either there is too "
            "little data, or the recording policy never varied its actions, or the states do not recur."
        )
    return Check(problems, figures | {"share_tried": share})


def _check_on(world: CountingWorld, data: Trajectories, figures: dict[str, int]) -> Check:
    from gym_transfer.data.numbering import UNSEEN, number_steps  # this loads Numba

    data = check_trajectories(data).in_spaces(world.observation_space, world.action_space)
    numbered = number_steps(data, world.codec)
    nodes = [world.graph.nodes.get(key, -1) for key in numbered.keys]
    columns = world.codec.columns(data.actions)
    steps = Counter(zip(numbered.origins.tolist(), columns.tolist(), numbered.ends.tolist(), strict=True))
    n_known = 0
    n_contradicted = 0
    for (origin, column, end), times in steps.items():
        successors = (
            world.counts.dynamics(nodes[origin] * world.counts.n_actions + column) if nodes[origin] >= 0 else {}
        )
        if successors and (end == UNSEEN or nodes[end] in successors):
            n_known += times
        elif successors and not world.counts.noisy:
            n_contradicted += times

    share = n_known / len(data)
    problems = []
    if n_contradicted:
        problems.append(
            f"{n_contradicted:,} of the {len(data):,} steps led elsewhere than their actions ever have. Either the "
            "world has changed, or it has noise that was not seen, or the observations do not tell its states apart."
        )
    if (n_known + n_contradicted) / len(data) < _LEAST_KNOWN:
        problems.append(f"There is too little data: the world knows only {share:.0%} of these steps.")
    return Check(problems, figures | {"share_known": share, "contradicted": n_contradicted})
