"""Pictures. Each function draws on a Matplotlib axis that you pass in, and returns it."""

from gym_transfer.plots.any_world import plot_world
from gym_transfer.plots.curves import plot_curves
from gym_transfer.plots.distances import plot_distances, plot_task_distances
from gym_transfer.plots.dynamics import plot_predictions
from gym_transfer.plots.maps import plot_bonus, plot_embedding, plot_heatmap, plot_map, plot_matching, plot_visits
from gym_transfer.plots.places import plot_places, plot_route
from gym_transfer.plots.rules import plot_level, plot_rule
from gym_transfer.plots.worlds import plot_plan, plot_waypoints

__all__ = [
    "plot_bonus",
    "plot_curves",
    "plot_distances",
    "plot_embedding",
    "plot_heatmap",
    "plot_level",
    "plot_map",
    "plot_matching",
    "plot_places",
    "plot_plan",
    "plot_predictions",
    "plot_route",
    "plot_rule",
    "plot_task_distances",
    "plot_visits",
    "plot_waypoints",
    "plot_world",
]
