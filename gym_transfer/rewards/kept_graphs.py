"""Keeping the graphs of our reward wrappers on the SB3 model that learns under them, so that its file holds them."""

from collections.abc import Mapping
from typing import Any

from gym_transfer.graphs.graph import TransitionGraph

ATTRIBUTE = "gym_transfer_graphs"
"""The model's attribute that holds them, by the names of their rewards. This is part of the stored format."""


class _LiveGraphs(dict[str, TransitionGraph]):
    """The graphs of a run. They pickle as a plain dict, which is how those from a file are told apart."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def keep(model: Any, graphs: Mapping[str, TransitionGraph], restore: bool = True) -> None:
    """Hang the graphs on a model. With ``restore``, those that have seen no step first get a loaded model's counts."""
    saved = getattr(model, ATTRIBUTE, {})
    if restore and not isinstance(saved, _LiveGraphs):
        for name, graph in graphs.items():
            has_seen_steps = graph.n_edges > 0 or len(graph.loops) > 0
            # Shaping reads no counts, so adding the saved ones to its graph does no harm in any case.
            if name in saved and (name == "shaping_reward" or not has_seen_steps):
                graph.merge(saved[name])
    if graphs:
        setattr(model, ATTRIBUTE, _LiveGraphs(graphs))
