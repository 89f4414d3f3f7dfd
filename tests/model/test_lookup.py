"""Table look-ups in an equation, in NumPy and compiled."""

from dataclasses import dataclass

import numba
import numpy as np
import pytest
import sympy
from examples import gap
from scipy.interpolate import NdBSpline

from cnnsim import Cell, Lattice, Network, SimulationError, settle, simulate
from cnnsim.backends import backend
from cnnsim.backends.interface import K
from cnnsim.jit import elementary
from cnnsim.model import dynamics
from cnnsim.model.lookup import Axis, Spline, shared

X, S = np.meshgrid(np.linspace(-1, 2, 7), np.linspace(-2, 5, 9), indexing="ij")
# A cubic spline is exact for cubics.
CUBICS = Spline([Axis("x", -1, 2), Axis("the sum", -2, 5)], np.stack([X**3 + X * S, 1 + X**2], axis=-1))


@dataclass(frozen=True)
class Exact(Cell):
    gain: float = 1.0
    couplings = ("shunt",)

    def parts(self, x, shunt):
        return x**3 + x * shunt, 1 + x**2

    def rate(self, x, u, shunt):
        current, capacitance = self.parts(x, shunt)
        return (u - current * self.gain) / capacitance


class Tabulated(Exact):
    def parts(self, x, shunt):
        return [shared(CUBICS.column(k, shared(sympy.sympify(x) * 2) / 2, shunt)) for k in range(2)]


def both(**options):
    return [Network(kind(**options), Lattice(5), shunt=[0.3, 0, 0.5]) for kind in (Tabulated, Exact)]


def test_a_table_of_cubics_gives_their_rate_and_jacobian(rng):
    x, u = rng.uniform(-1, 2, (1, 5)), rng.random(5)
    assert gap(*(dynamics.rate(net, x, u) for net in both(gain=2.0))) < 1e-13
    assert gap(*(dynamics.jacobian(net, x, u).toarray() for net in both(gain=2.0))) < 1e-12


def test_a_table_runs_in_the_compiled_engine(rng):
    u = rng.uniform(0, 3, 5)
    assert gap(*(simulate(net, u, 3).state for net in both())) < 1e-6
    assert gap(*(settle(net, u).state for net in both())) < 1e-8


@pytest.mark.parametrize(("u", "x0"), [(50, 0), (1, -1.01)])
def test_leaving_a_table_is_an_error(u, x0):
    with pytest.raises((SimulationError, ValueError), match=r"x .* table.* -1 to 2"):
        simulate(both()[0], u, 3, x0=x0)


def wide_table(axes, rng):
    return Spline([Axis(f"axis {k}", -2, 2) for k in range(axes)], rng.normal(size=(*range(6, 6 + axes), 11)))


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.extras)])
def test_compiled_look_ups_of_any_width_agree_with_scipy(rng, dtype):
    # A line of 150 cells ends in a part of a block, and in a part of a SIMD vector.
    net, x, u = Network(Exact(), Lattice(150), shunt=[1, 0, 0]), *rng.uniform(0.2, 1.9, (2, 150))
    state, drive = net.cell.equation.states[0], net.cell.equation.input
    expr, expected = 0, 0
    for axes, columns, order in [(1, [3], 1), (2, range(11), 0), (3, [9, 4], 0)]:
        spline, given = wide_table(axes, rng), [state, sympy.log(drive), state - drive][:axes]
        knots = [-2 + 4 * np.arange(-3, n + 1) / (n - 3) for n in spline.coefficients.shape[:-1]]
        points = np.column_stack([x, np.log(u), x - u][:axes])
        values = NdBSpline(tuple(knots), spline.coefficients, 3)(points, nu=[order] + [0] * (axes - 1))
        expr += sum((k + 1) * spline.column(k, *given).diff(state, order) for k in columns)
        expected += sum((k + 1) * values[:, k] for k in columns)
    sweeper = backend().sweeper(net, (expr,), dtype=dtype)
    sweeper.set_input(u)
    sweeper.evaluate(x)
    tolerance = 1e-12 if dtype == "float64" else 1e-5
    assert gap(sweeper.array(K)[0], expected) < tolerance * np.abs(expected).max()
    assert gap(net.evaluate((expr,), x[None], u)[0], expected) < 1e-12 * np.abs(expected).max()


def test_the_vectorised_logarithm_is_within_one_rounding(rng):
    x = np.r_[10 ** rng.uniform(-323, 308, 2000), 1 + rng.normal(0, 0.2, 2000), 1, 0, -1, np.inf, np.nan]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            [*map(numba.njit(lambda v: elementary.log(v)), x)], np.log(x), rtol=2.3e-16
        )


@pytest.mark.extras
def test_threads_share_a_small_array_of_tables_and_change_nothing(rng, monkeypatch):
    net = Network(Tabulated(), Lattice((80, 80)), shunt=rng.uniform(0, 0.1, (3, 3)))
    u, runs = rng.uniform(0, 3, net.shape), []
    for threads in (1, 3):
        monkeypatch.setattr("cnnsim.backends.cpu.engine.available_threads", lambda threads=threads: threads)
        runs.append(simulate(net, u, 1).state)
    assert backend().sweeper(net, net.cell.equation.rates)._layout.workers > 1
    assert np.array_equal(*runs)
