"""What the command says when its Dask cluster fails."""

import threading

import numpy as np
import pytest
from distributed import KilledWorker, LocalCluster

from cnnsim import SimulationError
from cnnsim.cli import main
from cnnsim.cli.cluster import connected


@pytest.fixture
def cluster():
    """A scheduler on loopback with no workers, so that every task waits."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=0, **options) as made:
        yield made


def test_a_lost_scheduler_is_one_line_and_no_traceback(cluster, tmp_path, capsys):
    np.save(tmp_path / "u.npy", np.ones((2, 2)))
    address, over = cluster.scheduler_address, threading.Event()

    def close_once_it_has_tasks():
        while not cluster.scheduler.tasks and not over.wait(0.01):
            pass
        cluster.close()

    (closer := threading.Thread(target=close_once_it_has_tasks)).start()
    try:
        assert main(["montecarlo", str(tmp_path / "u.npy"), "--runs", "50", "--scheduler", address]) == 1
    finally:
        over.set()
        closer.join()
    assert capsys.readouterr().err.splitlines()[1:] == [
        f"cnnsim: error: lost the Dask scheduler at {address}; start it again, and repeat the command"
    ]


def test_other_errors_are_not_blamed_on_the_scheduler(cluster):
    with pytest.raises(OSError, match="disk is full"), connected(cluster.scheduler_address):
        raise OSError("the disk is full")


def test_a_task_that_kills_its_workers_is_explained(cluster):
    with pytest.raises(SimulationError, match="every worker that"), connected(cluster.scheduler_address):
        raise KilledWorker("task", None, 3)
