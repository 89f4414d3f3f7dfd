"""What the compiled path promises besides its answers."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from examples import RING8, Adapting, array, chua_yang, gap, shunting
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Network, Shunting, iterate, settle, simulate
from cnnsim.backends.cpu import kernels

SMALL_RUN = """
import cnnsim
net = cnnsim.Network(cnnsim.Shunting(), cnnsim.Lattice(3), inhibition=[0.5, 0, 0.5])
print(round(cnnsim.simulate(net, 6, 30).state[-1, 0], 4), flush=True)
"""


def python(code, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | environment, **pipes)


@pytest.mark.parametrize("kind", ["plane", "wide", "wrap", "line", "box", "graph"])
def test_results_do_not_depend_on_the_thread_count(kind, rng):
    net = {
        "plane": lambda: array((301, 257), rng.random((5, 3)) / 8, activation="tanh"),
        "wide": lambda: array((40, 3100), boundary=0.5),
        "wrap": lambda: array((200, 190), boundary="wrap"),
        "line": lambda: array(70_001, [0.2, 0, 0.8]),
        "box": lambda: array((40, 30, 35), rng.random((3, 3, 3)) / 14),
        "graph": lambda: shunting(sparse.random_array((20_000, 20_000), density=2e-4, rng=rng)),
    }[kind]()
    u, results = rng.random(net.shape), []
    for count in (1, 2, 3):
        with cnnsim.threads(count):
            results.append(
                [simulate(net, u, 1, t_eval=[0.3, 1]).state, settle(net, u).state, iterate(net, u, 9)]
            )
    for other in results[1:]:
        assert all(np.array_equal(a, b) for a, b in zip(results[0], other, strict=True))


def test_runs_in_several_threads_do_not_disturb_each_other(rng):
    net, u = array((200, 200)), rng.random((200, 200))
    with ThreadPoolExecutor(4) as pool:
        states = list(pool.map(lambda _: simulate(net, u, 2, t_eval=[2]).state, range(8)))
    assert all(np.array_equal(state, states[0]) for state in states)


@given(st.integers(0, 2**32), st.sampled_from(["reflect", "nearest", "wrap", 0.7]), st.booleans())
def test_a_compiled_step_is_numpys_for_any_shape_and_kernel(seed, boundary, varying):
    rng = np.random.default_rng(seed)
    ndim = rng.integers(1, 4)
    shape = tuple(np.exp(rng.uniform(0, np.log([0, 9000, 190, 40][ndim]), ndim)).astype(int).tolist())
    box = tuple((2 * rng.integers(0, [0, 9, 5, 3][ndim], ndim) + 1).tolist())
    kernel = rng.random((shape if varying else ()) + box) * (rng.random(box) < 0.7)
    net, expected = array(shape, kernel, 1, "tanh" if seed % 2 else "linear", boundary), rng.random(shape)
    u, system = expected, cnnsim.System(net, 0)
    for _ in range(8):
        expected = u / (-system(0, expected.ravel()).reshape(shape) / expected)
    assert iterate(net, u, 8) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("shape", [(1200, 2), (3, 400, 2)])
def test_a_thin_array_gives_what_its_graph_does(shape, rng):
    kernels_ = rng.random(shape + (3,) * len(shape)) / 9
    net = Network(Adapting(rng.uniform(0.5, 1, shape)), Lattice(shape, 0.2), inhibition=kernels_)
    graph = Network(net.cell, net.graph(), inhibition="inhibition")
    frames, x0 = Frames([0, 1], rng.random((2, *shape)), "linear"), rng.random((*shape, 2))
    run, flat = simulate(net, frames, 2, x0=x0), simulate(graph, frames, 2, x0=x0)
    assert gap(run.state.reshape(flat.state.shape), flat.state) < 1e-6
    assert run.output.shape == (101, *shape)
    assert gap(settle(net, frames(1)).state.reshape(-1, 2), settle(graph, frames(1)).state) < 1e-7


@pytest.mark.parametrize("activation", ["linear", "tanh"])
def test_float32_follows_float64(activation, rng):
    u = rng.random((90, 101))
    net = array(u.shape, activation=activation)
    run = simulate(net, u, 5, dtype=np.float32)
    assert run.state.dtype == run.output.dtype == np.float32
    assert gap(run.state, simulate(net, u, 5).state) < 5e-6


def test_changing_parameters_weights_or_topology_never_recompiles(rng):
    simulate(array((4, 4)), 1, 1)
    compiled = kernels.kernel.cache_info().misses
    for net in (
        array((4, 4), decay=0),
        array((9, 5), np.zeros((3, 3)), rng.random((9, 5))),
        array(7, rng.random((7, 5)), boundary=1),
        shunting(np.eye(3)),
    ):
        simulate(net, 1, 1)
    assert kernels.kernel.cache_info().misses == compiled


@pytest.mark.extras
def test_first_runs_may_race_and_the_cache_may_be_unwritable(tmp_path):
    (tmp_path / "file").touch()
    folders = [tmp_path / "cache", tmp_path / "cache", tmp_path / "file" / "cache"]
    for process in [python(SMALL_RUN, CNNSIM_CACHE=str(folder)) for folder in folders]:
        assert process.communicate() == ("2.0\n", "")
    before = {path: path.stat().st_mtime_ns for path in folders[0].rglob("*.nb*")}
    assert python(SMALL_RUN, CNNSIM_CACHE=str(folders[0])).communicate() == ("2.0\n", "")
    assert before == {path: path.stat().st_mtime_ns for path in folders[0].rglob("*.nb*")} != {}


def test_ctrl_c_stops_a_long_run():
    long_run = """
net = cnnsim.Network(cnnsim.Shunting(), cnnsim.Lattice((500, 500)), inhibition=1)
cnnsim.simulate(net, 1, 1, t_eval=[1], max_step=1e-8, progress=lambda share: print(flush=True))
"""
    process = python(SMALL_RUN + long_run)
    try:
        assert [process.stdout.readline() for _ in range(3)] == ["2.0\n", "\n", "\n"]
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    finally:
        process.kill()


def test_importing_cnnsim_loads_nothing_heavy():
    code = "import sys, cnnsim; print({'numpy', 'numba', 'sympy', 'scipy'} & set(sys.modules))"
    assert python(code).communicate()[0] == "set()\n"


@pytest.mark.parametrize("boundary", [-1, "reflect"])
def test_hole_filling_is_decided_without_a_step(boundary, rng):
    black = ndimage.gaussian_filter(rng.standard_normal((120, 130)), 2) > 0.02
    net = Network(
        ChuaYang(-1), Lattice(black.shape, boundary), feedback=[[0, 1, 0], [1, 3, 1], [0, 1, 0]], control=4
    )
    rest = settle(net, 2.0 * black - 1, x0=1)
    # With zero flux no white comes in from outside.
    assert np.array_equal(rest.output > 0, ndimage.binary_fill_holes(black) | (boundary == "reflect"))
    assert (rest.stats.steps, rest.residual) == (0, 0)


@given(st.integers(0, 2**32))
def test_a_predicted_end_is_where_the_trajectory_ends(seed):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(-1, 1, (12, 12)) * (rng.random((12, 12)) < 0.2)
    net = chua_yang(
        (weights + weights.T) / 2 + np.diag(rng.uniform(0.8, 2.5, 12)), rng.uniform(-1.5, 1.5, 12)
    )
    x0 = rng.uniform(-2, 2, 12)
    assert (
        gap(settle(net, 0, x0=x0).state, simulate(net, 0, 5000, x0=x0, t_eval=[5000], rtol=1e-10).state[0])
        < 1e-7
    )


@pytest.mark.parametrize("kind", ["leak", "inhibition", "two states", "pulses"])
def test_each_kind_of_stiffness_is_handled(kind, rng):
    shape = (21, 22)
    decay = 10 ** rng.uniform(0, 7, shape)
    net, u = {
        "leak": lambda: (array(shape, decay=decay), rng.random(shape) * decay),
        "inhibition": lambda: (
            array(shape, 1e6 * RING8),
            Frames([0, 5], 1e6 * rng.uniform(1, 2, (2, *shape)), "linear"),
        ),
        "two states": lambda: (
            Network(Adapting(), Lattice(shape), inhibition=RING8),
            rng.random(shape) * 1e9,
        ),
        "pulses": lambda: (
            Network(Shunting(decay), Lattice(shape)),
            Frames([0, 1, 1.5], [decay, 0, 2 * decay]),
        ),
    }[kind]()
    times = [1e-7, 1e-3, 1, 1.001, 2.2, 5]
    run = simulate(net, u, 5, t_eval=times)
    assert run.stats.method.endswith("ESDIRK4")
    assert gap(run.state, simulate(net, u, 5, t_eval=times, method="LSODA", rtol=1e-8).state) < 1e-5


def test_a_result_keeps_its_memory_while_later_runs_reuse_the_rest(rng):
    net, u = array((300, 300)), rng.random((300, 300))
    rows = [solve(net, u)[7] for solve in (lambda *a: settle(*a).state, iterate)]
    copies = [row.copy() for row in rows]
    for _ in range(3):
        settle(net, 2 * u), iterate(net, 3 * u, 2)
    assert np.array_equal(rows, copies)


@pytest.mark.parametrize("own", [1.5, 0.9])
def test_following_only_the_cells_that_are_still_free_ends_in_the_same_place(own, rng):
    net = Network(ChuaYang(-0.1), Lattice((60, 70), 0.3), feedback=RING8 + np.pad([[own]], 1), control=1)
    u = rng.uniform(-1, 1, net.shape)
    assert gap(settle(net, u).state, simulate(net, u, 3000, t_eval=[3000], rtol=1e-8).state[0]) < 1e-6
