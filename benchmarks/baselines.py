"""Plain versions of SS2, to time ours against."""

import numpy as np
import ot

C_S = 0.9995
C_A = 0.5
FLOOR = (1 - C_S) / (1 - C_S * C_A)


def first_distances(source, target):
    either = source.terminal[:, None] | target.terminal
    both = source.terminal[:, None] & target.terminal
    return np.where(both, 1 - C_S - FLOOR, np.where(either, 1 - FLOOR, 0.0)), either


def yardstick(source, target, sweeps=27):
    """SS2 on deterministic MDPs as NumPy broadcasting over the (n, 4, m, 4) array."""
    P, R = source.to_arrays()
    Q, S = target.to_arrays()
    ours = P.argmax(axis=2)[:, :, None, None]
    theirs = Q.argmax(axis=2)
    gaps = (1 - C_A) * np.abs(R[:, :, None, None] - S)
    e, fixed = first_distances(source, target)
    for _ in range(sweeps):
        x = gaps + C_A * e[ours, theirs]
        e = np.where(fixed, e, C_S * np.maximum(x.min(axis=3).max(axis=1), x.min(axis=1).max(axis=2)))
    return e + FLOOR


def pot_rows(source, target, e, rows):
    """Some rows of one SS2 sweep, with one ``ot.emd2`` call for each pair of actions."""
    P, R = source.to_arrays()
    Q, S = target.to_arrays()
    new = e.copy()
    for u in rows:
        for v in np.flatnonzero(~target.terminal):
            x = np.empty((4, 4))
            for a, b in np.ndindex(4, 4):
                i = np.flatnonzero(P[u, a])
                j = np.flatnonzero(Q[v, b])
                x[a, b] = (1 - C_A) * abs(R[u, a] - S[v, b]) + C_A * ot.emd2(P[u, a, i], Q[v, b, j], e[np.ix_(i, j)])
            new[u, v] = C_S * max(x.min(axis=0).max(), x.min(axis=1).max())
    return new
