"""The commands on one or two MDPs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option

from gym_transfer import _checks
from gym_transfer.cli import tasks
from gym_transfer.cli.options import AsJson, Metric, Plot, Seed, TaskArgument
from gym_transfer.cli.output import check_picture, prints_to_stderr, show

if TYPE_CHECKING:
    from gym_transfer.mdp import FiniteMDP
    from gym_transfer.similarity import MDPDistance


def _describe(mdp: "FiniteMDP") -> dict[str, Any]:
    names = ("n_states", "n_actions", "deterministic", "method", "exact", "coverage", "notes")
    return {name: getattr(mdp, name) for name in names} | {"terminal_states": int(mdp.terminal.sum())}


def _draw_matching(path: Path, distance: "MDPDistance", source_env: Any, target_env: Any) -> None:
    """Draw the matching on the two maps if both tasks are grids of ours, and otherwise the matrix of distances."""
    from gym_transfer import plots
    from gym_transfer.envs.grid import GridEnv
    from gym_transfer.experiments.report import figure

    has_maps = all(env is not None and isinstance(env.unwrapped, GridEnv) for env in (source_env, target_env))
    if not has_maps:
        with figure(path, 1, 1, width=7, height=4.5) as (ax,):
            plots.plot_distances(ax, distance)
        return
    with figure(path, 1, 2, width=4.5, height=4.5) as (left, right):
        plots.plot_matching(left, right, source_env, target_env, distance)
        left.set_title("source, by steps to its goal")
        right.set_title("target, by nearest source cell")


def _measure(
    source: str, target: str, metric: str, seed: int, plot: Path | None
) -> tuple["MDPDistance", dict[str, Any]]:
    """Return the distance between two tasks, and the part of the summary that `compare` and `transfer` share."""
    from gym_transfer import similarity

    _checks.choice("--metric", metric, ("ss2", "song", "uniform"))
    check_picture(plot)
    with prints_to_stderr():
        source_mdp, source_env = tasks.load(source, seed)
        target_mdp, target_env = tasks.load(target, seed)
    distance = getattr(similarity, f"{metric}_distance")(source_mdp, target_mdp)
    if plot is not None:
        _draw_matching(plot, distance, source_env, target_env)
    summary = {
        "source": _describe(source_mdp),
        "target": _describe(target_mdp),
        "metric": metric,
        "converged": distance.converged,
    }
    return distance, summary


def export(
    task: TaskArgument,
    out: Annotated[Path | None, Option(help="Save the MDP to this file.")] = None,
    method: Annotated[str, Option(help="auto, model, search or observed.")] = "auto",
    steps: Annotated[int | None, Option(help="Steps to sample for an estimate.")] = None,
    max_states: Annotated[int, Option(help="Refuse more states than this.")] = 100_000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Turn an environment into a checked finite MDP."""
    tasks.protect([task], [out], kinds=["mdp"])
    with prints_to_stderr():
        mdp, _ = tasks.load(task, seed, method, steps=steps, max_states=max_states)
    if out is not None:
        mdp.save(out)
    show(_describe(mdp), as_json)


def compare(
    source: TaskArgument,
    target: TaskArgument,
    metric: Metric = "ss2",
    plot: Plot = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Measure how alike two tasks are."""
    tasks.protect([source, target], [plot])
    distance, summary = _measure(source, target, metric, seed, plot)
    show(summary | {"hausdorff": distance.hausdorff(), "kantorovich": distance.kantorovich()}, as_json)


def transfer(
    source: TaskArgument,
    target: TaskArgument,
    q: Annotated[Path | None, Option(help="The source's Q-table, ours or a .npy. The default is optimal.")] = None,
    method: Annotated[str | None, Option(help="state-act (the default for ss2), state, avg-act or avg.")] = None,
    metric: Metric = "ss2",
    out: Annotated[Path | None, Option(help="Save the target's first Q-table to this file.")] = None,
    steps: Annotated[int, Option(min=1, help="Steps of Q-learning in each trial.")] = 2500,
    trials: Annotated[int, Option(min=1, help="Trials to average.")] = 20,
    gamma: Annotated[float, Option(help="The discount.")] = 0.95,
    extend: Annotated[
        bool | None,
        Option("--extend/--no-extend", help="Plan the states beyond the source's reach. The default is where needed."),
    ] = None,
    rescale: Annotated[
        bool | None,
        Option("--rescale/--no-rescale", help="Map the values to the target's rewards. The default is where needed."),
    ] = None,
    plot: Plot = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Start the target's Q-table from the source's, and try it on the target's MDP beside scratch and planning."""
    from gym_transfer.experiments.estimates import bootstrap
    from gym_transfer.mdp import value_iteration
    from gym_transfer.mdp.qtable import load_q, save_q
    from gym_transfer.transfer.qlearning import QLearning
    from gym_transfer.transfer.tables import transfer_q

    tasks.protect([source, target], [plot, out], q, kinds=["q-table"])
    distance, summary = _measure(source, target, metric, seed, plot)
    method = method or ("state-act" if metric == "ss2" else "state")
    known = value_iteration(distance.source, gamma) if q is None else load_q(q)
    first = transfer_q(known, distance, cast(Any, method), extend=extend, rescale=rescale, gamma=known.gamma or gamma)
    if out is not None:
        save_q(out, first)
    earned = {}
    for name, table in (("scratch", None), ("transfer", first), ("planning", value_iteration(distance.target, gamma))):
        agents = (QLearning(distance.target, table, gamma=gamma, seed=seed * trials + trial) for trial in range(trials))
        earned[name] = bootstrap([agent.learn(steps).total_reward for agent in agents], seed=seed)
    summary |= {"method": method, "steps": steps, "trials": trials}
    if as_json:
        summary["mean_total_reward"] = {name: one.value for name, one in earned.items()}
        summary["interval_95"] = {name: one[1:] for name, one in earned.items()}
    else:
        summary["mean_total_reward"] = {name: f"{one:.4g}" for name, one in earned.items()}
    show(summary, as_json)
