"""Every back end and every Runge-Kutta method, through the one interface and the one driver."""

from dataclasses import dataclass

import numpy as np
import pytest
from examples import RING8, Adapting, array, gap
from scipy import ndimage

from cnnsim import Cell, ChuaYang, Frames, Lattice, Membrane, Network, Shunting, iterate, settle, simulate
from cnnsim.backends import BACKENDS, backend, correlate
from cnnsim.hardware import simulate_noise
from cnnsim.solvers.tableaus import TABLEAUS


@dataclass(frozen=True)
class Late(Cell):
    lag: float = 1.0
    couplings = ("feedback",)
    delays = {"feedback": "lag"}  # noqa: RUF012

    def rate(self, feedback):
        return feedback


@pytest.mark.parametrize("method", TABLEAUS)
def test_each_method_follows_the_closed_form(method, each_backend):
    # dx/dt = 1 - x², which is tanh.
    run = simulate(Network(Shunting(0), Lattice(2), inhibition=1), 1, 3, method=method, rtol=1e-8)
    assert run.stats.method == TABLEAUS[method].name
    assert gap(run.state[:, 0], np.tanh(run.t)) < 1e-6


@pytest.mark.parametrize("method", ["auto", *TABLEAUS])
@pytest.mark.parametrize(("feedback", "start", "t_end"), [(0, 0, 100), (0, 10, 20), (-1, 0, 50)])
def test_a_step_of_exactly_one_time_constant_is_not_taken_for_exact(method, feedback, start, t_end):
    net, rate = Network(ChuaYang(), Lattice(1), feedback=feedback, control=1), 1 - feedback
    run = simulate(net, Frames([-1, start], [0, 0.5]), t_end, method=method)
    assert gap(run.state[:, 0], -0.5 / rate * np.expm1(-rate * (run.t - start).clip(0))) < 1e-5


@pytest.mark.parametrize("tableau", TABLEAUS.values(), ids=TABLEAUS)
def test_each_tableau_has_its_order(tableau):
    a = np.diag([0, *[tableau.gamma] * len(tableau.rows)]).astype(float)
    for s, row in enumerate(tableau.rows, start=1):
        a[s, :s] = row
    for weights, order in ((a[-1], tableau.order), (a[-1] - tableau.error, tableau.order - 1)):
        for k in range(order):
            assert weights @ a.sum(axis=1) ** k == pytest.approx(1 / (k + 1))
            assert weights @ np.linalg.matrix_power(a, k).sum(axis=1) == pytest.approx(
                1 / np.prod(range(1, k + 2))
            )


@pytest.mark.parametrize("name", set(BACKENDS) - {"numpy"})
@pytest.mark.parametrize("kind", ["shunting", "two states", "corners", "ramp", "stiff"])
def test_a_back_end_takes_the_same_steps_as_numpy(name, kind, monkeypatch, rng):
    u, lattice = rng.random((7, 9)), Lattice((7, 9), 0.3)
    net, input = {
        "shunting": (array(u.shape), u),
        "two states": (Network(Adapting(), lattice, inhibition=RING8), u),
        "corners": (Network(ChuaYang(-0.2), lattice, feedback=2 * RING8, control=1), u),
        "ramp": (array(u.shape), Frames([0, 1], [u, 2 * u], "linear")),
        "stiff": (array(u.shape, decay=10 ** (7 * u)), u),
    }[kind]
    found = []
    for each in (name, "numpy"):
        monkeypatch.setenv("CNNSIM_BACKEND", each)
        found.append((simulate(net, input, 2), settle(net, u).state, iterate(net, u, 8)))
    (run, *states), (reference, *expected) = found
    assert run.stats.method == reference.stats.method
    # At corners, rounding can change a rejection.
    assert run.stats.steps == pytest.approx(reference.stats.steps, rel=0.02)
    assert max(map(gap, [run.state, *states], [reference.state, *expected])) < 1e-6


def test_delays_and_noise_run_on_each_back_end(each_backend):
    # By the method of steps, x = 1 - t + (t - 1)²/2 between t = 1 and 2.
    run = simulate(Network(Late(), Lattice(1), feedback=-1), 0, 2, x0=1, t_eval=[1.5, 2])
    assert run.state[:, 0] == pytest.approx([-0.375, -0.5], abs=1e-6)
    noisy = simulate_noise(Network(Membrane(1e-12), Lattice(20_000)), 0, 1e-5, seed=0, t_eval=[1e-5])
    assert noisy.state.std() == pytest.approx(64.4e-6, rel=0.02)


def test_the_vector_jacobian_product_is_the_gradient(each_backend, rng):
    net = Network(Adapting(), Lattice((3, 4)), inhibition=rng.random((3, 3)))
    (x, vector, direction), u = rng.random((3, 2, net.size)), rng.random(net.size)
    above, below = (backend().rate(net, x + step * direction, u) for step in (1e-6, -1e-6))
    pullback = backend().pullback_class(net)
    pullback.set_values(u)
    gradient = pullback.array.take(pullback.by_states(pullback.at(x, vector)))
    assert np.sum(gradient * direction) == pytest.approx(np.sum(vector * (above - below)) / 2e-6)


@pytest.mark.parametrize(("boundary", "dtype"), [("reflect", "f4"), ("wrap", "f8"), (0.5, "f8")])
def test_correlate_is_scipys(boundary, dtype, each_backend, rng):
    image, kernel = rng.random((150, 170)).astype(dtype), rng.random((3, 5))
    mode = {"mode": boundary} if isinstance(boundary, str) else {"mode": "constant", "cval": boundary}
    found = correlate(image, kernel, boundary)
    assert found.dtype == dtype
    assert gap(found, ndimage.correlate(image, kernel, **mode)) < 10 * np.finfo(dtype).eps


def test_an_unknown_back_end_is_named(monkeypatch):
    monkeypatch.setenv("CNNSIM_BACKEND", "abacus")
    with pytest.raises(ValueError, match=f"CNNSIM_BACKEND: expected one of {', '.join(BACKENDS)}"):
        simulate(array((2, 2)), 1, 1)
