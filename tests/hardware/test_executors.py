import dataclasses
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from examples import array

import cnnsim
from cnnsim import hardware, spice
from cnnsim.cli import cluster, main
from cnnsim.parallel import executors
from cnnsim.parallel.threads import available_threads

NET, U = array((40, 40)), np.random.default_rng(0).random((40, 40))


def bits(study):
    return repr(study), study.mean.tobytes(), study.std.tobytes(), study.failed_seeds, study.worst_deviation


def test_own_cells_and_lambdas_give_the_same_bits_on_a_cluster(client):
    @dataclasses.dataclass(frozen=True)
    class Leaky(cnnsim.Cell):
        leak: float = 2.0

        def rate(self, x, u):
            return u - self.leak * x

    problem = (cnnsim.Network(Leaky(), cnnsim.Lattice(U.shape)), U, {"leak": 0.05, "input": 0.01})
    options = {"runs": 510, "criterion": lambda state, ideal: state.sum() > ideal.sum()}
    alone = hardware.monte_carlo(*problem, **options)
    assert 0 < alone.passed < 510
    assert bits(hardware.monte_carlo(*problem, executor=client, **options)) == bits(alone)


def test_the_length_of_spans_does_not_change_a_bit(monkeypatch):
    found = []
    for seconds in (0, 100):
        monkeypatch.setattr(executors, "_MIN_SECONDS", seconds)
        monkeypatch.setattr(executors, "_SECONDS_PER_CORE", 0)
        with cnnsim.threads(1):
            found.append(bits(hardware.monte_carlo(NET, U, {"decay": 0.1}, runs=450)))
    assert found[0] == found[1]


@pytest.mark.extras
def test_a_killed_worker_does_not_change_the_result():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as own,
    ):
        victims = list(own.run(os.getpid).values())[:1]

        def kill(share):
            if share > 0.2 and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        found = hardware.monte_carlo(NET, U, {"decay": 0.1}, runs=800, executor=own, progress=kill)
    assert not victims
    assert bits(found) == bits(hardware.monte_carlo(NET, U, {"decay": 0.1}, runs=800))


def test_tasks_have_one_thread_and_blas_gets_its_own_back(client):
    def measure(net, u):
        blas = [lib["num_threads"] for lib in threadpoolctl.threadpool_info() if lib["user_api"] == "blas"]
        return {"threads": max([available_threads(), *blas]), "process": os.getpid()}

    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        for executor, processes in ((pool, 1), (client, 2)):
            table = hardware.sweep(NET, U, {"decay": [1, 2, 3, 4]}, measure, executor=executor)
            assert table["threads"] == [1] * 4
            assert len(set(table["process"])) == processes
        with cnnsim.threads(1):
            assert measure(NET, U)["threads"] == 2


def test_ngspice_runs_chips_and_decks(client, ngspice):
    problem, options = (array(3, [1, 0, 1]), [1, 2, 3], {"decay": 0.1}), {"runs": 3, "t_end": 2}
    found = hardware.monte_carlo(*problem, simulator="ngspice", executor=client, **options)
    assert found.std == pytest.approx(hardware.monte_carlo(*problem, **options).std, rel=1e-2)
    decks = [spice.netlist(problem[0], u, 2) for u in (1, 2)]
    for run, deck in zip(spice.run_all(decks, [2], executor=client), decks, strict=True):
        assert np.array_equal(run.state, deck.run([2]).state)


def test_the_command_runs_on_a_scheduler_or_says_that_there_is_none(client, capsys, monkeypatch, tmp_path):
    np.save(tmp_path / "u.npy", U)
    command = ["montecarlo", str(tmp_path / "u.npy"), "--runs", "50", "--json"]
    assert main(command) == main([*command, "--scheduler", client.scheduler.address]) == 0
    text = capsys.readouterr().out
    assert text == 2 * text[: len(text) // 2]
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert main([*command, "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}"]) == 2
    assert "no Dask scheduler answers" in capsys.readouterr().err
