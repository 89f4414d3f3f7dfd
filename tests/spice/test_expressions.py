"""Whatever a user's cell says, ngspice computes the same or the cell is refused."""

import math
from dataclasses import dataclass, make_dataclass

import numpy as np
import pytest
import sympy
from sympy.codegen.cfunctions import expm1, log1p

from cnnsim import Cell, Lattice, Network, Shunting, SimulationError, spice

INPUT = np.array([-2.5, -0.4, 0.3, 1.7])


def relaxing_to(function, size=INPUT.size, n=3.0):
    """Cells that come to rest at ``function(u, n)``."""

    @dataclass(frozen=True)
    class Follower(Cell):
        n: float

        def rate(self, x, u):
            return function(u, self.n) - x

    return Network(Follower(n), Lattice(size))


FORMULAS = {
    "odd powers": (lambda u, n: u**3 + u**7 / 50 - (u - 1) ** -3, lambda u: u**3 + u**7 / 50 - (u - 1) ** -3),
    "even powers": (lambda u, n: u**6 / 50 - 1 / (u**2 * n), lambda u: u**6 / 50 - 1 / (3 * u**2)),
    "parameter as power": (lambda u, n: u**n + 2**-u, lambda u: u**3 + 2**-u),
    "roots and logarithms": (
        lambda u, n: (u + n) ** -1.5 + sympy.sqrt(abs(u)) * sympy.log(u + n) + log1p(u / n),
        lambda u: (u + 3) ** -1.5 + math.sqrt(abs(u)) * math.log(u + 3) + math.log1p(u / 3),
    ),
    "tiny expm1": (lambda u, n: expm1(u * 1e-12), lambda u: math.expm1(u * 1e-12)),
    "large expm1": (lambda u, n: expm1(-1e4 * abs(u)), lambda u: -1),
    "trigonometry": (
        lambda u, n: sympy.sin(sympy.pi * u) - sympy.cos(u) / sympy.cosh(u) + sympy.atan(-u),
        lambda u: math.sin(math.pi * u) - math.cos(u) / math.cosh(u) - math.atan(u),
    ),
    "limits": (
        lambda u, n: sympy.Max(u, -1, u / n) * sympy.Min(u, 1) - sympy.sign(u),
        lambda u: max(u, -1, u / 3) * min(u, 1) - math.copysign(1, u),
    ),
    "pieces": (
        lambda u, n: sympy.Piecewise((-u, (u > -1) & (u <= 1)), (n - u, (u < -n) | (u > 0)), (-n, True)),
        lambda u: -u if -1 < u <= 1 else 3 - u if u > 0 else -3,
    ),
    "staircases": (
        lambda u, n: sympy.floor(u) + 2 * sympy.ceiling(u) + sympy.Heaviside(u) - sympy.Mod(u + 1, n),
        lambda u: math.floor(u) + 2 * math.ceil(u) + (u > 0) - (u + 1) % 3,
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formula_has_pythons_value(ngspice, name):
    symbolic, numeric = FORMULAS[name]
    run = spice.simulate(relaxing_to(symbolic), INPUT, 50)
    np.testing.assert_allclose(run.state[-1], [numeric(u) for u in INPUT], rtol=1e-7)


@pytest.mark.parametrize(
    ("function", "name"),
    [(lambda u, n: sympy.erf(u), "erf"), (lambda u, n: sympy.Piecewise((1, u > 0)), "Piecewise")],
)
def test_what_spice_cannot_express_is_refused_by_name(function, name):
    with pytest.raises(ValueError, match=f"SPICE cannot express.*{name}"):
        spice.netlist(relaxing_to(function), INPUT, 1)


@pytest.mark.parametrize("power", [lambda u, n: u**1.5, lambda u, n: u**n])
def test_fractional_power_of_a_negative_value_fails_instead_of_losing_its_sign(ngspice, power):
    with pytest.raises(SimulationError, match="sqrt"):
        spice.simulate(relaxing_to(power, size=1, n=1.5), lambda t: 1 - t, 1.5)


@pytest.mark.parametrize("activation", ["x**0.3", "x**beta", "sqrt(x)"])
@pytest.mark.parametrize(("x0", "t_end"), [(0, 5), (1, 200)])
def test_fractional_power_of_a_state_that_starts_or_ends_at_zero(deviation, activation, x0, t_end):
    net = Network(Shunting(activation=activation, beta=0.3), Lattice(4), inhibition=[0.5, 0, 0.5])
    assert deviation(net, [1, 0, 3, 0], t_end, x0=x0).max() < 1e-5


@pytest.mark.parametrize(
    "names",
    [
        ("gnd", "time", "temper", "hertz", "pi", "m"),
        ("temper", "gnd", "value", "poly", "time", "params"),
        ("V", "v", "U", "u2", "G", "g"),
        ("τ", "tau", "δ", "é", "λ", "状态"),
        ("a_out", "a_0", "a", "input", "a_clamp0", "table"),
    ],
)
def test_names_cannot_collide_with_each_other_or_with_ngspices(deviation, names):
    x, y, first, second, a, b = names

    def rate(self, **s):
        return s["u"] - s[x] * (getattr(self, a) + s[first]), getattr(self, b) * s[x] ** 2 - s[y] + s[second]

    members = {
        "states": (x, y),
        "couplings": (first, second),
        "rate": rate,
        "send": lambda self, **s: (sympy.tanh(s[x] / getattr(self, b)), s[y] * s["u"]),
    }
    kind = make_dataclass("Zelle_ü", [(a, float), (b, float)], bases=(Cell,), namespace=members, frozen=True)
    net = Network(kind([1.0, 2.0], 3.0), Lattice(2, 0.2), **{first: [1, 0, 2], second: [0.1, 0, -0.3]})
    text = str(spice.netlist(net, [1, 2], 3))
    assert text.isascii()
    assert not any(" poly" in line for line in text.splitlines() if line.startswith("G"))
    assert deviation(net, [1, 2], 3).max() < 1e-5
