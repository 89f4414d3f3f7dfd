"""A yield study on one Dask worker and on two, and what a task costs the client and scheduler."""

import time

import numpy as np
from distributed import Client, LocalCluster

import cnnsim
from benchmarks.timing import RING8, header, row, show
from cnnsim import hardware
from cnnsim.parallel.executors import in_order

RUNS, TASKS, ROUNDS = 20_000, 1000, 3


def cluster(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


def main():
    image = np.random.default_rng(0).uniform(0.2, 1, (64, 64))
    net = cnnsim.Network(cnnsim.Shunting(decay=0.1), cnnsim.Lattice(image.shape), inhibition=RING8)

    def study(executor, runs=RUNS):
        start = time.perf_counter()
        found = hardware.monte_carlo(net, image, {"inhibition": 0.02}, runs=runs, executor=executor)
        return time.perf_counter() - start, (repr(found), found.mean.tobytes(), found.std.tobytes())

    expected = study(None)[1]
    with cluster(1) as small, cluster(2) as large, Client(small) as one, Client(large) as two:
        for client in (one, two):
            study(client, 200)
        rounds = [(study(one), study(two)) for _ in range(ROUNDS)]
        # The scheduler lives in this process, so its time counts too. Each result is as large as a tally.
        start = time.process_time()
        for _ in in_order(lambda k: np.full((2, net.size), float(k)), range(TASKS), two):
            pass
        cost = (time.process_time() - start) / TASKS
    alone, both = (min(seconds for seconds, _ in side) for side in zip(*rounds, strict=True))
    same = all(result == expected for pair in rounds for _, result in pair)
    header("Work", "One worker", "Two workers", "Ratio", "Same bits as one process")
    row(
        f"{RUNS:,} chips of 64×64",
        show(alone),
        show(both),
        f"{alone / both:.2f}×",
        "yes" if same else "NO",
    )
    print()
    header("A chip", "A task, at client and scheduler together", "Their load with 1,000 cores and 20 s tasks")
    row(show(alone / RUNS), show(cost), f"{1000 * cost / 20:.0%}")
