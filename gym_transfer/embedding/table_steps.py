"""State2Emb's gradient step for a table on the CPU, in NumPy. PyTorch would spend most of its time on overhead."""

import math

import numpy as np
import torch

SMALLEST_SQUARE = 1e-6
"""This floor keeps a state's distance to itself out of the gradient."""


def loss_and_gradients(
    first: np.ndarray, second: np.ndarray, similarity: np.ndarray, hinge: str, margin: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return `state2emb_loss`, and its gradients by ``first`` and by ``second``."""
    products = first @ second.T
    squares = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1)
    squares -= 2 * products
    lengths = np.sqrt(np.maximum(squares, np.float32(SMALLEST_SQUARE)))
    sign = 1 if hinge == "near" else -1
    excess = np.maximum(sign * (lengths - np.float32(margin)), 0)
    errors = products - similarity
    loss = (np.vdot(errors, errors) + excess.sum()) / errors.size

    # The hinge pulls the two vectors of a pair together, or pushes them apart, by so much for each unit between them.
    pulls = sign * ((excess > 0) & (squares > SMALLEST_SQUARE)).astype(np.float32) / lengths
    by_product = 2 * errors - pulls
    by_first = by_product @ second + pulls.sum(axis=1)[:, None] * first
    by_second = by_product.T @ first + pulls.sum(axis=0)[:, None] * second
    return float(loss), by_first / errors.size, by_second / errors.size


def adam_step(optimizer: torch.optim.Adam, gradient: np.ndarray) -> None:
    """Take the next step of an optimiser that has one parameter, on the CPU, and has stepped before."""
    (group,) = optimizer.param_groups
    (weight,) = group["params"]
    state = optimizer.state[weight]
    step = state["step"].numpy()
    mean = state["exp_avg"].numpy()
    square = state["exp_avg_sq"].numpy()
    mean_decay, square_decay = group["betas"]
    step += 1
    mean += (1 - mean_decay) * (gradient - mean)
    square += (1 - square_decay) * (np.square(gradient) - square)
    scale = np.sqrt(square) / math.sqrt(1 - square_decay ** float(step)) + group["eps"]
    values = weight.detach().numpy()
    values -= group["lr"] / (1 - mean_decay ** float(step)) * mean / scale
