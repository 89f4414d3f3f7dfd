# ruff: noqa: RUF012
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import sympy

import cnnsim
from cnnsim import Lattice, Network, Shunting, Signal, analysis, hardware, settle, simulate, spice


@dataclass(frozen=True)
class Memristor(cnnsim.Cell):
    top: float = 1.0
    states = ("w",)
    couplings = ("drive",)
    limits = {"w": (0, "top")}

    def rate(self, u, drive):
        return u + drive


@dataclass(frozen=True)
class Pair(cnnsim.Cell):
    """w would grow by itself, and v follows it."""

    states = ("v", "w")
    limits = {"w": (None, 0.7)}

    def rate(self, v, w, u):
        return w - v, w + u

    def rest(self):
        return 0, 0.1


LONE = Network(Memristor(), Lattice(1))
REVERSAL = cnnsim.Frames([0, 20], [0.1, -0.1])


def reversed_run(t):
    """From 0.1 up to 1 at t = 9, and from t = 20 down to 0 at t = 30."""
    return np.where(t < 20, np.minimum(0.1 + 0.1 * t, 1), np.maximum(3 - 0.1 * t, 0))


@pytest.mark.parametrize("method", ["auto", "Tsit5", "ESDIRK4", "RK45", "Radau", "LSODA"])
def test_a_state_stops_at_its_limits_and_leaves_them_at_once(method):
    run = simulate(LONE, REVERSAL, 40, x0=0.1, method=method)
    assert run.state[:, 0] == pytest.approx(reversed_run(run.t), abs=3e-6)
    assert (run.state.min(), run.state.max()) == (0, 1)


def test_ngspice_keeps_the_limits(ngspice):
    run = spice.simulate(LONE, REVERSAL, 40, x0=0.1)
    assert run.state[:, 0] == pytest.approx(reversed_run(run.t), abs=1e-4)


def test_a_state_that_is_pressed_against_its_limit_is_at_rest():
    net = Network(Memristor([1, 0.5, 2]), Lattice(3))
    rest = settle(net, [0.1, 0.1, -0.1], x0=0.1)
    assert (rest.state.tolist(), rest.residual) == ([1, 0.5, 0], 0)
    for x0 in (0.1, 1):
        report = analysis.stability(LONE, 0.1, x0=x0)
        assert (report.verdict, report.abscissa) == ("locally stable", -math.inf)
    assert analysis.stability(LONE, 0, x0=0.5).verdict == "undecided"
    assert analysis.settling_time(LONE, 0.1, x0=0.1).time == pytest.approx(8.9, rel=1e-5)


def test_verify_stops_when_the_limit_is_reached(ngspice):
    report = cnnsim.verify(LONE, 0.1, x0=0.1)
    status = {check.name: check.status for check in report.checks}
    assert status["ODE vs equilibrium"] == status["ODE vs ngspice, at rest"] == "passed"
    assert 9 <= report.settling.t[-1] < 9.5
    assert report.passed


def test_the_free_states_decide_the_stability_at_a_limit():
    report = analysis.stability(Network(Pair(), Lattice(1)), 0)
    assert report.verdict == "locally stable"
    assert report.equilibrium[0] == pytest.approx([0.7, 0.7], rel=1e-8)
    assert report.abscissa == pytest.approx(-1)
    assert analysis.stability(Network(Pair(), Lattice(1)), -0.1).verdict == "unstable"


@pytest.mark.parametrize(("u", "rest"), [(0.3, 0.3), (0, 0)])
def test_an_equilibrium_needs_no_drive_against_a_limit(u, rest):
    report = analysis.stability(LONE.replace(drive=-1), u, x0=0.9)
    assert report.verdict == "locally stable"
    assert report.equilibrium == pytest.approx(rest, abs=1e-9)
    assert report.end.residual < 1e-7


def test_a_start_beyond_a_limit_is_refused():
    with pytest.raises(ValueError, match=r"x0: w = 1\.5 is beyond its limit of 1"):
        simulate(LONE, 0, 1, x0=1.5)
    with pytest.raises(ValueError, match="must be below the high one, got 0 and -1"):
        LONE.replace(top=-1)
    with pytest.raises(ValueError, match="cannot vary in time"):
        LONE.replace(top=Signal("1 + t"))


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"limits": (0, 1)}, "expected a dict"),
        ({"limits": {"y": (0, 1)}}, "none of the states"),
        ({"limits": {"x": 1}}, r"expected \(low, high\)"),
        ({"limits": {"x": (0, "absent")}}, "name of a numeric field"),
        ({"limits": {"x": (0, math.nan)}}, "name of a numeric field"),
        ({"angles": "x"}, "expected a tuple"),
        ({"angles": ("x",)}, "changes when x grows by 2π"),
        ({"angles": ("x",), "limits": {"x": (0, 1)}}, "is an angle"),
    ],
)
def test_a_bad_declaration_is_explained(declared, message):
    with pytest.raises(ValueError, match=message):
        Network(type("Bad", (Shunting,), declared)(), Lattice(1))


@pytest.mark.extras
def test_wrappers_keep_the_limits():
    mixed = Network(cnnsim.mix_cells(Memristor(), Shunting(), [False, True, True]), Lattice(3))
    assert settle(pickle.loads(pickle.dumps(mixed)), [5, 5, -5]).state == pytest.approx([1, 5, -5])
    chip = hardware.fabricate(Network(Memristor(), Lattice(4)), {"input": 0.1}, seed=0)
    assert (settle(chip, 0.1).state == 1).all()
    late = Network(Memristor(), Lattice(1), drive=0.5, delays={"drive": 1.0})
    assert analysis.stability(late, 0, x0=0.1).verdict == "locally stable"
    assert settle(late, 0, x0=0.1).state == 1


@pytest.mark.extras
def test_noise_does_not_carry_a_state_past_its_limit():
    @dataclass(frozen=True)
    class Noisy(Memristor):
        def noise_sources(self):
            return [(2, sympy.S.One)]

    # A random walk between two walls is spread evenly.
    run = hardware.simulate_noise(Network(Noisy(), Lattice(4000)), 0, 2, x0=0.5, seed=0, max_step=2e-4)
    assert run.state[-1].var() == pytest.approx(1 / 12, rel=0.1)


def test_equilibria_and_basins_include_the_limits():
    # Each state grows while the other is below 1/2, so the higher one wins.
    net = Network.from_matrices(Memristor(), drive=[[0, -1], [-1, 0]])
    found = analysis.equilibria(net, 0.5)
    assert found.well_sampled
    assert found.states == pytest.approx(np.array([[0, 1], [0.5, 0.5], [1, 0]]))
    assert [point.stability for point in found] == ["stable", "unstable", "stable"]
    assert (found[0].eigenvalues == -math.inf).all()
    assert (analysis.basins(net, 0.5, resolution=4).labels == 1 + np.sign(range(4) - np.c_[:4])).all()
    assert analysis.bifurcation(net, 0.5, "input", [0.5, 0.9, 1.3]).changes == pytest.approx([1], abs=0.01)


def test_a_held_state_has_no_finite_root():
    net = Network(Pair(), Lattice(1))
    assert analysis.stability(net, 0).roots == pytest.approx([-1, -math.inf])
    assert analysis.slowest_modes(net, 0, k=2).eigenvalues == pytest.approx([-1, -math.inf])
    # The drive at the limit is 0.7 + u.
    assert analysis.critical_value(net, 1, "input", (0, -1)).value == pytest.approx(-0.7, abs=1e-5)


@pytest.mark.extras
def test_a_distributed_delay_keeps_the_limits():
    for delay in (cnnsim.GammaDelay(1.0, 2), cnnsim.UniformDelay(0.5, 1.5)):
        late = Network(Memristor(), Lattice(1), drive=0.5, delays={"drive": delay})
        assert settle(late, 0, x0=0.1).state == 1
