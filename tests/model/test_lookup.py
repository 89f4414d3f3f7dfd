"""Table look-ups in an equation, in NumPy and compiled."""

from dataclasses import dataclass

import numpy as np
import pytest
import sympy
from examples import gap

from cnnsim import Cell, Lattice, Network, SimulationError, settle, simulate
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
