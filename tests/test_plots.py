import gymnasium as gym
from matplotlib.figure import Figure

import gym_transfer as gt
from gym_transfer import plots


def test_plots_put_values_in_the_right_cells():
    env, graph = gym.make("GymTransfer/Grid-v0", layout=["S#", ".G"], observation="coords"), gt.TransitionGraph()
    for _ in range(3):
        graph.observe((0, 0), (1, 0))
    left, middle, right = Figure().subplots(1, 3)
    assert plots.plot_visits(left, env, graph).images[-1].get_array().tolist() == [[None, None], [3, None]]
    assert plots.plot_bonus(middle, env, graph).images[-1].get_array().tolist() == [[1, None], [0.5, 1]]
    assert plots.plot_curves(right, [0, 1], {"_$a": [[0, 2], [2, 4]]}).lines[0].get_ydata().tolist() == [1, 3]
    assert len(right.get_legend().texts) == 1
