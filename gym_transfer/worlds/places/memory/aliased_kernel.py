"""The forward-backward algorithm for clones."""

import numpy as np

from gym_transfer._jit import kernel


@kernel()
def expected_counts(
    chances: np.ndarray,
    offsets: np.ndarray,
    heights: np.ndarray,
    widths: np.ndarray,
    block_of_step: np.ndarray,
    run_starts: np.ndarray,
) -> np.ndarray:
    """Return how often each move between clones is expected to have been made.

    Args:
        chances: The chance of each move, in blocks. A block has a row for each clone that is left, and a column for
            each that is entered.
        offsets: Where each block begins.
        heights: Its number of rows.
        widths: Its number of columns.
        block_of_step: The block of each recorded step.
        run_starts: The first step of each run of consecutive ones, and at last the number of all steps.
    """
    counts = np.zeros(len(chances))
    most_clones = max(heights.max(), widths.max())
    forward = np.empty((np.diff(run_starts).max() + 1, most_clones))
    totals = np.empty(len(forward))
    backward = np.empty(most_clones)
    earlier = np.empty(most_clones)
    for run in range(len(run_starts) - 1):
        blocks = block_of_step[run_starts[run] : run_starts[run + 1]]
        forward[0] = 1.0
        for step, block in enumerate(blocks):
            width = widths[block]
            following = forward[step + 1, :width]
            following[:] = 0.0
            for row in range(heights[block]):
                start = offsets[block] + row * width
                for column in range(width):
                    following[column] += forward[step, row] * chances[start + column]
            totals[step] = following.sum()
            following /= totals[step]

        backward[:] = 1.0
        for step in range(len(blocks) - 1, -1, -1):
            block = blocks[step]
            width = widths[block]
            for row in range(heights[block]):
                start = offsets[block] + row * width
                earlier[row] = 0.0
                for column in range(width):
                    weight = chances[start + column] * backward[column] / totals[step]
                    counts[start + column] += forward[step, row] * weight
                    earlier[row] += weight
            for row in range(heights[block]):
                backward[row] = earlier[row]
    return counts
