"""Five goals from noisy pictures, with the ready deep methods. It resumes from results/deep_sequence."""

import dask
import numpy as np
from distributed import LocalCluster
from harness import RESULTS, main, show

import gym_transfer as gt
from gym_transfer.experiments import run_sequence

METHODS = ["ppo", "ppo-fine-tuning", "learned-world", "ppo-warm-start"]
OUT = RESULTS / "deep_sequence"


def tasks(seed):
    return gt.task_sequence("GymTransfer/FourRooms-v0", 5, seed=seed, observation="picture", start="random")


def run(methods, out, **options):
    return run_sequence(methods, tasks, 10_000, baseline="ppo", n_points=5, n_seeds=5, seed=100, out=out, **options)


def study():
    result = run([*METHODS, "learned-explorer"], OUT / "local")
    result.save(OUT / "local")
    for name, row in result.table().rows.items():
        show(f"{name}: {'; '.join(row)}", "; ".join(map(str, row.values())))
    transfer = result.metrics("learned-world", "learned-explorer")["forward_transfer"]
    show("Forward transfer of learned-world against nothing carried", f"{transfer:.2f}")


def cluster():
    # By default Dask's workers hand freed memory back at once, which slows PyTorch.
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers:
        theirs = run(METHODS, OUT / "dask", scheduler=workers.scheduler_address)
    ours = run(METHODS, OUT / "local")
    show("The table is the same on a Dask cluster", str(ours) == str(theirs))
    same_curves = all(np.array_equal(ours.success[name], theirs.success[name]) for name in METHODS)
    show("So is every point of every curve", same_curves)


if __name__ == "__main__":
    main(study, cluster)
