import numpy as np
import pytest

from gym_transfer.control.optimiser import Optimiser, smooth_noise


def test_the_noise_is_standard_and_as_smooth_as_asked():
    noise = smooth_noise((6, 20_000), 0.7, np.random.default_rng(0))
    np.testing.assert_allclose(noise.std(axis=1), 1, atol=0.03)
    assert np.corrcoef(noise[4], noise[5])[0, 1] == pytest.approx(0.7, abs=0.03)


def nearness(targets):
    return lambda sequences: -np.square(sequences - targets[:, None, None]).sum(axis=(0, 3))


def test_each_problem_of_a_batch_gets_its_own_answer_and_more_rounds_never_lose():
    targets, draws = np.array([-0.8, 0.3]), np.array([5, 900])
    returns = [Optimiser(3, 1, n_rounds=rounds).best(nearness(targets), draws)[1] for rounds in (1, 2, 5)]
    assert (np.diff(returns, axis=0) >= 0).all()
    best, _ = Optimiser(3, 1, n_rounds=5).best(nearness(targets), draws)
    np.testing.assert_allclose(best[..., 0], np.tile(targets, (3, 1)), atol=0.1)
    np.testing.assert_allclose(
        Optimiser(3, 1, n_rounds=5).best(nearness(targets[1:]), draws[1:])[0], best[:, 1:], atol=1e-6
    )


def test_a_perfect_start_is_kept():
    start = np.full((3, 1, 1), 0.4, np.float32)
    np.testing.assert_array_equal(Optimiser(3, 1).best(nearness(start[0, 0]), np.array([0]), start)[0], start)
