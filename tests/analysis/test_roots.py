"""Characteristic roots under delays, against Lambert's W, polynomials and the argument principle."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from examples import PAIR, RING4
from scipy.special import lambertw

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, Shunting, analysis
from cnnsim.solvers.algebra.characteristic import Characteristic
from cnnsim.solvers.algebra.roots import rightmost_roots

approx = pytest.approx


def lone(weight, delay, bias=0.0):
    return Network(ChuaYang(bias), Lattice(1), feedback=weight, delays={"feedback": delay})


def lambert(weights, delay, own=-1.0, k=6):
    """The rightmost roots of s = own + weight exp(-s delay), for all these weights."""
    arguments = np.ravel(weights * delay * np.exp(-own * delay))[:, None] + 1e-300
    roots = (own + lambertw(arguments, np.arange(-k, k + 1)) / delay).ravel()
    return roots[np.argsort(-roots.real - 1e-10 * roots.imag)][:k]


@pytest.mark.parametrize(
    ("weight", "delay"),
    [(-2, 1.2), (-2, 1.22), (0.5, 1), (3, 0.5), (-0.9, 100), (-30, 2), (-0.1, 0.01), (1e-4, 3)],
)
def test_one_cell_has_the_roots_of_lamberts_function(weight, delay):
    report, exact = analysis.stability(lone(weight, delay), 0), lambert(weight, delay)
    assert report.roots == approx(exact, rel=1e-9)
    assert (report.abscissa, report.abscissa_is_bound) == (approx(exact[0].real, rel=1e-8), False)
    assert report.local[0] == ("unstable" if exact[0].real > 0 else "locally stable")


def test_a_double_root_and_a_root_on_the_axis():
    assert analysis.stability(lone(-np.exp(-2), 1.0), 0).roots[:2] == approx([-2, -2], rel=1e-5)
    assert analysis.stability(lone(-2, np.arccos(-1 / 2) / np.sqrt(3)), 0).verdict == "undecided"


def test_settle_sees_a_growth_that_is_too_slow_to_simulate():
    delay = 1.0001 * np.arccos(-1 / 2) / np.sqrt(3)
    with pytest.raises(cnnsim.NotSettled, match=f"rate {lambert(-2, delay)[0].real:.3g}"):
        cnnsim.settle(lone(-2, delay), 0)


def test_delays_around_a_ring_add_up():
    # (s + 1)² = -9 exp(-2 s), whichever way the total delay of 2 is shared.
    for delays in ([0.5, 1.5], [0, 2]):
        net = Network.from_matrices(ChuaYang(), feedback=[[0, 3], [-3, 0]], delays={"feedback": delays})
        assert analysis.stability(net, 0).roots == approx(lambert(np.array([3j, -3j]), 1.0), rel=1e-9)


@pytest.mark.parametrize(("shape", "weight"), [(1, -5), (3, -5), (8, -1.5), (2, 0.5)])
def test_a_gamma_delay_has_the_roots_of_a_polynomial(shape, weight):
    s = np.polynomial.Polynomial([0, 1])
    exact = ((s + 1) * (1 + 2 * s / shape) ** shape - weight).roots()
    report = analysis.stability(lone(weight, cnnsim.GammaDelay(2.0, shape)), 0)
    assert report.roots == approx(exact[np.argsort(-exact.real - 1e-10 * exact.imag)][:6], rel=1e-8)


def zeros_right_of(real, determinant, radius):
    """The argument principle, on a rectangle."""
    corners = real + radius * np.array([-1j, 1 - 1j, 1 + 1j, 1j, -1j])
    path = np.linspace(corners[:-1], corners[1:], 4000).T.ravel()
    return round(np.ptp(np.unwrap(np.angle(determinant(path)))[[0, -1]]) / (2 * np.pi))


@dataclass(frozen=True)
class TwoWays(cnnsim.Cell):
    couplings = ("prompt", "early", "late")

    def rate(self, x, prompt, early, late):
        return -x + prompt + early + late


@pytest.mark.parametrize("seed", range(4))
def test_no_root_of_a_random_network_is_missed(seed):
    rng = np.random.default_rng(seed)
    (prompt, early, late), delays = rng.normal(size=(3, 4, 4)), rng.uniform(0.1, 2, 4)
    spread = cnnsim.UniformDelay(seed / 2, 3)
    net = Network.from_matrices(
        TwoWays(), prompt=prompt, early=early, late=late, delays={"early": delays, "late": spread}
    )

    def determinant(s):
        s = s[:, None, None]
        average = (np.exp(-s * spread.shortest) - np.exp(-s * 3)) / (s * (3 - spread.shortest))
        return np.linalg.det(
            (s + 1) * np.eye(4) - prompt - np.exp(-s * delays[:, None]) * early - average * late
        )

    roots = analysis.stability(net, 0).roots
    assert np.abs(determinant(roots)).max() < 1e-9
    line = roots[-1].real + 0.01
    assert zeros_right_of(line, determinant, 40) == (roots.real > line).sum() > 0


@pytest.mark.parametrize("boundary", ["wrap", "reflect", 0])
def test_a_large_uniform_array_has_exact_roots(boundary):
    net = Network(ChuaYang(), Lattice((60, 60), boundary), feedback=-2 * RING4, delays={"feedback": 1.0})
    step = {"wrap": 2 * np.arange(60) / 60, "reflect": np.arange(60) / 60, 0: np.arange(1, 61) / 61}[boundary]
    weights = -np.add.outer(np.cos(np.pi * step), np.cos(np.pi * step))
    report = analysis.stability(net, 0)
    assert report.roots == approx(lambert(weights, 1.0), rel=1e-8)
    assert report.verdict == "unstable"


def test_a_graph_whose_matrices_commute_has_exact_roots():
    weights = -0.1 * nx.to_numpy_array(nx.gnp_random_graph(200, 0.06, seed=0))
    net = Network.from_matrices(ChuaYang(), feedback=weights, delays={"feedback": 2.0})
    assert analysis.stability(net, 0).roots == approx(lambert(np.linalg.eigvalsh(weights), 2.0), rel=1e-8)


def test_a_lopsided_line_has_the_roots_of_its_toeplitz_matrix():
    net = Network(ChuaYang(), Lattice(80, 0), feedback=[2, 0, -0.1], delays={"feedback": 1.0})
    weights = 2j * np.sqrt(0.2) * np.cos(np.pi * np.arange(1, 81) / 81)
    report = analysis.stability(net, 0)
    assert (report.abscissa, report.abscissa_is_bound) == (
        approx(lambert(weights, 1.0)[0].real, rel=2e-4),
        False,
    )
    chain = net.replace(feedback=[5, 0, 0])
    assert analysis.stability(chain, 0).roots == approx([-1] * 6)


def test_a_large_uneven_array_gets_a_bound_that_holds_for_its_delay(rng):
    gains = rng.uniform(0.5, 1, (90, 90, 1, 1))
    net = Network(ChuaYang(), Lattice((90, 90)), feedback=0.8 * RING4 * gains, delays={"feedback": 2.0})
    report = analysis.stability(net, 0)
    assert (report.local[0], report.abscissa_is_bound, len(report.roots)) == ("locally stable", True, 0)
    assert lambert(0.8 * gains.mean(), 2.0)[0].real < report.abscissa < lambert(0.8, 2.0)[0].real


@pytest.mark.parametrize(("weight", "stability"), [(-0.9, "stable"), (-1.1, "undecided")])
def test_a_varying_delay_gets_only_the_verdict_that_holds_for_all_delays(weight, stability):
    net = lone(weight, cnnsim.Signal("0.2 + sin(t)/10"))
    (point,) = analysis.equilibria(net, 0)
    assert (point.stability, len(point.eigenvalues), repr(point)) == (
        stability,
        0,
        f"Equilibrium({stability} at (0))",
    )
    report = analysis.stability(net, 0)
    assert (report.local[0].split()[-1], report.abscissa, report.roots) == (stability, None, None)
    with pytest.raises(ValueError, match="varies in time"):
        analysis.slowest_modes(net, 0)


def test_a_delay_too_long_to_resolve_gives_a_bound_and_no_root(monkeypatch):
    monkeypatch.setattr("cnnsim.solvers.algebra.roots._MOST_ENTRIES", 1e5)
    monkeypatch.setattr("cnnsim.solvers.algebra.spectrum.MOST_DENSE", 100)
    system = Characteristic.of(lone(-2, 1e7), np.zeros((1, 1)), np.zeros(()))
    roots = rightmost_roots(system)
    assert not roots.found
    assert roots.bound >= np.log(2) / 1e7 * (1 - 1e-6)


def test_equilibria_and_modes_take_delays():
    net = Network.from_matrices(Shunting(1.0, "x**2"), inhibition=PAIR, delays={"inhibition": 0.5})
    found = analysis.equilibria(net, 10)
    assert [point.stability for point in found] == ["stable", "unstable", "stable"]
    # At (2, 2) each cell decays at the rate 5, and is inhibited with the slope 8.
    exact = lambert(np.array([8, -8]), 0.5, own=-5.0)
    assert found[1].eigenvalues == approx(exact[:2], rel=1e-8)
    modes = analysis.slowest_modes(net, 10, k=3, x0=2)
    assert modes.eigenvalues == approx(exact[:3], rel=1e-7)
    assert modes.shapes[:, 0] / modes.shapes[:, 1] == approx([-1, 1, 1], abs=1e-6)


@pytest.mark.extras
def test_a_bifurcation_diagram_along_a_delay():
    diagram = analysis.bifurcation(lone(-2, 1.0), 0, "feedback_delay", [0, 1, 2])
    assert diagram.changes == approx([1.2092], abs=0.01)
    late = cnnsim.simulate(lone(-2, 2.0), 0, 100, x0=0.1, t_eval=np.linspace(80, 100, 999)).state
    assert diagram.swing[2, :, 0] == approx([late.min(), late.max()], rel=1e-2)
