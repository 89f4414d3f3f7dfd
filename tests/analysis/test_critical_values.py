"""Critical values and kinds of bifurcation, against closed forms."""

from dataclasses import dataclass

import numpy as np
import pytest
import sympy
from examples import ONE_WAY_RING, PAIR, RING4, Brusselator, brusselator, chua_yang, shunting

import cnnsim
from cnnsim import ChuaYang, Lattice, Network
from cnnsim.analysis import critical_value

approx = pytest.approx


@dataclass(frozen=True)
class Polynomial(cnnsim.Cell):
    linear: float = -1.0
    square: float = 0.0
    cube: float = 0.0

    couplings = ("echo",)

    def rate(self, x, u, echo):
        return u + self.linear * x + self.square * x**2 + self.cube * x**3 + echo


def lone(echo=0, delays=None, **fields):
    return Network(Polynomial(**fields), Lattice(1), echo=echo, delays=delays)


@pytest.mark.parametrize(("cube", "criticality"), [(0, None), (-1, "supercritical"), (1, "subcritical")])
def test_the_critical_delay_of_one_cell(cube, criticality):
    found = critical_value(lone(-2, {"echo": 1.0}, cube=cube), 0, "echo_delay", (0, 5))
    assert (found.value, found.frequency) == approx((np.arccos(-1 / 2) / np.sqrt(3), np.sqrt(3)), rel=1e-8)
    assert (found.kind, found.criticality, found.stable_side) == ("Hopf", criticality, "below")
    assert "echo_delay = 1.2092" in repr(found)


def test_the_critical_delay_of_an_uneven_array_is_that_of_its_strongest_mode():
    gains = np.random.default_rng(0).uniform(0.5, 1, (16, 16, 1, 1))
    net = Network(ChuaYang(), Lattice((16, 16)), feedback=-gains * (RING4 + np.pad([[1]], 1)))
    weight = np.linalg.eigvals(cnnsim.System(net, 0).jacobian(0, np.zeros(256)).toarray()).real.min() + 1
    found = critical_value(net.replace(delays={"feedback": 1.0}), 0, "feedback_delay", (0.9796, 2.5), steps=2)
    assert found.value == approx(np.arccos(1 / weight) / np.sqrt(weight**2 - 1))


def test_wrights_equation_has_a_supercritical_hopf_bifurcation():
    # Only quadratic terms act here, so the sign comes from the delayed second harmonic.
    @dataclass(frozen=True)
    class Wright(cnnsim.Cell):
        couplings = ("echo",)

        def rate(self, x, echo):
            return -echo * (1 + x)

    found = critical_value(Network(Wright(), Lattice(1), echo=1, delays={"echo": 1.0}), 0, "echo", (1, 2))
    assert (found.value, found.period, found.criticality) == (approx(np.pi / 2), approx(4), "supercritical")


def test_the_mean_of_a_distributed_delay():
    # (s + 1)(1 + s/2)² + 9 = 0 has the roots ±i√8.
    found = critical_value(lone(-9, {"echo": cnnsim.GammaDelay(1.0, 2)}), 0, "echo_delay", (0.1, 2))
    assert (found.value, found.frequency) == approx((1, np.sqrt(8)))


@pytest.mark.parametrize("span", [(1e-4, 1), (0.01, 0)])
def test_a_ring_of_three_stops_oscillating(span):
    # The inhibition equals the decay at x = 5. The roots are then -2 - 4 times the cube roots of 1.
    found = critical_value(shunting(ONE_WAY_RING, activation="x**4"), 10, "inhibition", span)
    assert (found.value, found.frequency) == approx((0.0016, 2 * np.sqrt(3)), rel=1e-7)
    assert (found.kind, found.criticality, found.stable_side) == ("Hopf", "supercritical", "below")
    assert found.equilibrium == approx([5, 5, 5])


def test_a_brusselator_cell_starts_to_oscillate():
    found = critical_value(Network(Brusselator(), Lattice(1)), 0, "b", (1, 20))
    assert (found.value, found.frequency, found.criticality) == (approx(10), approx(3), "supercritical")


def test_two_competing_cells_part_at_a_pitchfork():
    found = critical_value(shunting(PAIR, activation="x**2"), 1, "input", (0, 10))
    assert (found.value, found.kind, found.criticality) == (approx(2), "pitchfork", "supercritical")
    assert (found.mode[0] * found.mode[1], found.period) == (approx(-1), None)


@pytest.mark.parametrize(
    ("fields", "kind", "criticality"),
    [
        ({"square": 1, "cube": -1}, "transcritical", None),
        ({"cube": -1}, "pitchfork", "supercritical"),
        ({"cube": 1}, "pitchfork", "subcritical"),
        ({}, "branch point", None),
    ],
)
def test_a_real_root_crosses(fields, kind, criticality):
    found = critical_value(lone(**fields), 0, "linear", (-1, 1))
    assert (found.value, found.kind, found.criticality) == (approx(0, abs=1e-9), kind, criticality)


@pytest.mark.parametrize("linear", [3, 0.03])
def test_both_folds_of_a_bistable_cell(linear):
    net, fold = lone(linear=linear, cube=-1), 2 * (linear / 3) ** 1.5
    up, down = (critical_value(net, 1, "input", span) for span in [(-5, 4), (5, -4)])
    assert (up.value, up.kind, up.stable_side) == (approx(fold), "fold", "below")
    assert (down.value, down.kind, down.stable_side) == (approx(-fold), "fold", "above")
    middle = critical_value(net, 1, "input", (0, 4), x0=0)
    assert (middle.value, middle.kind, middle.stable_side) == (approx(fold), "fold", None)


def test_an_equilibrium_meets_a_corner():
    vanishes = critical_value(chua_yang([[2]]), 0, "bias", (-3, 2.9))
    assert (vanishes.value, vanishes.kind, vanishes.stable_side) == (approx(1), "border collision", "below")
    # x = bias / 3 oscillates until it saturates.
    net = Network(ChuaYang(), Lattice(1), feedback=-2, delays={"feedback": 2.0})
    jumps = critical_value(net, 0, "bias", (0, 5))
    assert (jumps.value, jumps.kind, jumps.stable_side) == (approx(3), "border collision", "above")


@pytest.mark.parametrize(("shape", "boundary"), [(40, "reflect"), ((32, 32), "wrap")])
def test_a_turing_instability_has_the_threshold_and_wavelength_of_the_dispersion_relation(shape, boundary):
    found = critical_value(brusselator(shape, 1.0, boundary), 0, "b", (2, 8), x0=[3, 1], steps=4)
    waves = (
        np.array([np.arange(1, 40) / 80]) if shape == 40 else np.indices((17, 17)).reshape(2, -1)[:, 1:] / 32
    )
    squares = (2 - 2 * np.cos(2 * np.pi * waves)).sum(axis=0)
    thresholds = 1 + squares + 9 / 8 + 9 / (8 * squares)
    assert found.value == approx(thresholds.min())
    assert found.wavelength == approx(1 / np.linalg.norm(waves[:, thresholds.argmin()]))
    assert found.kind == ("pitchfork" if shape == 40 else "branch point")
    assert "Turing" in repr(found)
    assert found.plot().axes


@dataclass(frozen=True)
class Root(cnnsim.Cell):
    def rate(self, x, u):
        return sympy.sqrt(u) - x


@pytest.mark.parametrize(
    ("net", "parameter", "span", "message"),
    [
        (lone(-0.5, {"echo": 1.0}), "echo_delay", (0, 9), "stays stable as echo_delay goes from 0 to 9"),
        (lone(), "linear", (1, 2), "stays unstable"),
        (lone(), "linear", (-1, 0.9), "grows without bound"),
        (lone(linear=0, square=1), "input", (1, 2), "found no equilibrium at input = 1"),
        (Network(Root(), Lattice(1)), "input", (1, -2), "cannot be followed past input"),
        (lone(), "decay", (1, 2), "'decay' is none of"),
        (lone(), "linear", (1, 1), "two different values"),
        (lone(-1, {"echo": 1.0}), "echo_delay", (1, -1), "cannot be negative"),
        (lone(-1, {"echo": cnnsim.Signal("2 + sin(t)")}), "linear", (-3, -2), "varies in time"),
    ],
)
def test_what_has_no_critical_value_says_why(net, parameter, span, message):
    with pytest.raises(ValueError, match=message):
        critical_value(net, 1, parameter, span, x0=0.5)


def test_a_coupling_is_reported_as_a_factor_on_its_weights():
    net = Network(ChuaYang(), Lattice(1), feedback=-2, delays={"feedback": 2 * np.pi / 27**0.5})
    found = critical_value(net, 0, "feedback", (0.3, 3))
    assert (found.parameter, found.value, found.is_factor) == ("feedback", approx(1), True)
    assert "the factor on feedback = 1: Hopf" in repr(found)
    with pytest.raises(ValueError, match="as the factor on feedback goes from 2 to 3"):
        critical_value(net, 0, "feedback", (2, 3))


def test_a_coupling_without_a_delay_is_given_one():
    found = critical_value(Network(ChuaYang(), Lattice(1), feedback=-2), 0, "feedback_delay", (0, 2))
    assert found.value == approx(2 * np.pi / 27**0.5)
