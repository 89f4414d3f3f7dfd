from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
import sympy
from examples import CHAOS, CYCLE, ONE_WAY_RING, PAIR, RING4, RING8, Adapting, array, chua_yang, shunting

import cnnsim
from cnnsim import ChuaYang, Lattice, Membrane, Network
from cnnsim.analysis import energy, stability
from cnnsim.analysis.convergence import theorems

WEST = [[0, 0, 0], [1, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("net", "u", "x0", "verdict", "equilibrium"),
    [
        (shunting(PAIR, decay=0), 5, [5, 5], "undecided", [5**0.5] * 2),
        (shunting(PAIR, decay=0), [5, 6], None, "diverging", None),
        (shunting(PAIR, activation="x**2"), 10, [3, 0.1], "convergent", [9.899, 0.101]),
        (shunting(PAIR, activation="x**2"), 10, None, "convergent", [2, 2]),
        (shunting(1 - np.eye(3), activation="x**2"), 10, [1, 1.1, 1.2], "convergent", [1.613] * 3),
        (shunting(ONE_WAY_RING, activation="x**4"), 10, [1, 2, 3], "oscillating", None),
        (shunting(ONE_WAY_RING, activation="x**4"), 10, None, "unstable", [1.533] * 3),
        (shunting(PAIR), -5, None, "diverging", None),
        (chua_yang(CYCLE), 0, 0.1, "oscillating", None),
        (chua_yang(CHAOS), 0, 0.1, "oscillating", None),
        (shunting(ONE_WAY_RING), 6, None, "globally stable", [2] * 3),
        (shunting(ONE_WAY_RING, activation="x**2"), 2, None, "locally stable", [1] * 3),
        (shunting(PAIR), 6, [-0.5, 1], "locally stable", [2, 2]),
        (shunting(PAIR, activation="x**2"), -10, [-3, 0.1], "convergent", [-9.899, -0.101]),
        (shunting([[0, 0], [1, 0]], activation="x**4"), 2, None, "globally stable", [2, 2 / 17]),
        (chua_yang([[-3, 0.9], [-0.5, 0.4]], 0.31), 0, None, "globally stable", [0.1632, 0.3807]),
        (chua_yang([[0.5, 0], [9, 0.5]], 1), 0, None, "globally stable", [1.5, 10.5]),
        (chua_yang([[2, -1], [-1, 2]]), 0, [0.1, 0], "convergent", [3, -3]),
        (Network(Adapting(), Lattice(1)), 7 / 3, None, "locally stable", [[1, 1]]),
    ],
)
def test_verdicts(net, u, x0, verdict, equilibrium):
    report = stability(net, u, x0=x0)
    assert report.verdict == verdict
    assert report.proven == (verdict in ("globally stable", "convergent"))
    assert report.proven or "by simulation" in report.reason
    if equilibrium is None:
        assert report.equilibrium is report.abscissa is None
    else:
        assert report.equilibrium == pytest.approx(np.array(equilibrium), abs=1e-3)


def test_an_unstable_ring_has_the_abscissa_of_its_circulant():
    report = stability(shunting(ONE_WAY_RING, activation="x**4"), 10)
    assert report.abscissa == pytest.approx(report.equilibrium[0] ** 4 - 1)
    assert report.abscissa == pytest.approx(4.5, abs=0.05)


def test_the_reason_names_the_theorem_its_margins_and_what_a_stronger_one_lacks():
    reason = stability(shunting(PAIR, decay=0.25, activation="x**2"), 10).reason
    for words in (
        "Energy theorem",
        "decay > 0 (least 0.25)",
        "no real circuit stays",
        "x f'/f lies in [2, 2]",
    ):
        assert words in reason


@pytest.mark.parametrize(
    ("activation", "verdict"),
    [
        *((f, "globally stable") for f in ("rectified", "saturating", "tanh", "exponential", "clip")),
        *(
            (f, "globally stable")
            for f in ("sqrt(x)", "log(1 + x)", "2*x/(3 + x) + atan(x/2)", "1 - exp(-3*x)")
        ),
        *((f, "convergent") for f in ("x**2/(1 + x**2)", "x + 1e-30*x**9", "exp(x) - 1")),
        # Each looks harmless at any state that this run visits.
        *((f, "locally stable") for f in ("x - 1e-30*x**9", "min(x, 1000 - x)", "sign")),
    ],
)
def test_conditions_on_a_formula_are_established_not_sampled(activation, verdict):
    report = stability(shunting(PAIR / 10, activation=activation), 1, x0=0.5)
    assert report.contracts == (verdict == "globally stable")
    assert theorems.shunting_energy(report.subject).holds == report.proven == (verdict != "locally stable")
    assert report.proven or report.verdict == verdict


@pytest.mark.parametrize(
    ("boundary", "proven"), [("reflect", True), ("wrap", True), (1, True), ("nearest", False)]
)
def test_symmetry_is_that_of_the_matrix_not_the_kernel(boundary, proven):
    assert stability(array(30, [1, 2, 0, 2, 1], activation="x**2", boundary=boundary), 10).proven == proven


@pytest.mark.parametrize(("boundary", "proven"), [(0, True), ("reflect", False), ("wrap", False)])
def test_a_one_sided_kernel_is_acyclic_only_with_a_clamped_boundary(boundary, proven):
    report = stability(array(8, [1, 0, 0], activation="x**2", boundary=boundary), 10)
    assert theorems.acyclic_weights(report.subject).holds == proven
    # At a reflecting boundary the only loop is a cell that inhibits itself, which the M-matrix test allows.
    assert report.proven == (boundary != "wrap")


def test_feedback_that_sums_to_exactly_one_is_no_contraction():
    assert stability(chua_yang(np.full((10, 10), 0.1)), 0).verdict == "convergent"


def test_binary_outputs_need_self_feedback_above_one():
    assert stability(chua_yang([[1.1, 0.5], [0.5, 2]]), 0, x0=0.1).binary
    assert not stability(chua_yang([[1, 0.5], [0.5, 2]]), 0, x0=0.1).binary


def test_an_equilibrium_on_a_corner_that_gives_way_is_not_called_stable():
    # x = 1 is at rest, and saturated from above; from just below, the cell runs to -3.
    assert stability(chua_yang([[2]], bias=-1), 0, x0=1).local[0] == "undecided"


@dataclass(frozen=True)
class Resonator(cnnsim.Cell):
    """v'' + v' + v = u, whose second state is zero at rest."""

    states = ("v", "w")

    def rate(self, v, w, u):
        return w, u - v - w


@pytest.mark.parametrize(
    ("net", "u", "x0", "abscissa"),
    [
        *((chua_yang([[0.5, -1], [1, 0.5]]), 0, x0, -0.5) for x0 in (None, [0.3, 0.1], [30, 5], 1e-30)),
        (Network(Resonator(), Lattice(1)), 1, None, -0.5),
        (Network(Resonator(), Lattice(1)), 0, [1, 0], -0.5),
        (shunting(ONE_WAY_RING, activation="x**2"), 0, [1, 2, 3], -1),
        (Network(cnnsim.Polynomial(linear=-1), Lattice(1)), 0, 1, -1),
    ],
)
def test_a_state_that_rests_at_zero_is_decided(net, u, x0, abscissa):
    report = stability(net, u, x0=x0)
    assert (report.local[0], report.abscissa) == ("locally stable", pytest.approx(abscissa))


@pytest.mark.parametrize("other", [0, 1])
def test_a_corner_at_zero_that_gives_way_is_seen_from_its_stable_side(other):
    @dataclass(frozen=True)
    class OneSided(cnnsim.Cell):
        couplings = ("feedback",)

        def rate(self, x, u, feedback):
            return u - x + feedback

        def output(self, x):
            return cnnsim.model.activations.clip(x, 0, 1)

    verdict, reason = stability(Network(OneSided(), Lattice(2), feedback=2), [0, other], x0=[-1, 0]).local
    assert verdict == "undecided"
    assert "corner" in reason


def test_a_bright_cell_does_not_put_dim_ones_on_a_corner():
    # The pair rests at (0.04, 0.08), and a ten-millionth of the third state would reach past 1.
    net = chua_yang([[0.5, -1, 0], [1, 0.5, 0], [0, 0, 0]], [0.1, 0, 1e7])
    assert stability(net, 0, x0=[0.04, 0.08, 1e7]).local[0] == "locally stable"


def test_black_cells_on_the_corner_of_a_rectifier_are_still_stable():
    assert stability(shunting(PAIR, activation="rectified"), [0, 1]).local[0] == "locally stable"


def test_boundedness_holds_for_any_input_if_f_is_never_negative():
    assert stability(shunting(ONE_WAY_RING, 2, "x**4"), [-10, 3, 4]).state_bound == 5
    assert stability(chua_yang(CYCLE, bias=1), 0).state_bound == 5
    assert stability(shunting(PAIR), -5).state_bound is None


def test_membranes_and_users_cells_get_the_theorems_from_their_equation():
    @dataclass(frozen=True)
    class Own(cnnsim.Cell):
        couplings = ("c",)

        def rate(self, x, u, c):
            return (u**2 - x * (2 + 3 * c)) / 5

    grid = Lattice(4)
    assert stability(Network(Own(), grid, c=[1, 0, 2]), -1).verdict == "globally stable"
    assert not stability(Network(Own(), grid, c=[1, 0, -0.1]), -1).proven
    assert stability(Network(Membrane(v_rest=0.9), grid, inhibition=[1e-6, 0, 0]), 1e-6).proven
    assert not stability(Network(Membrane(v_shunt=-0.1), grid, inhibition=[1e-6, 0, 0]), 1e-6).proven


@pytest.mark.parametrize(
    ("net", "u", "verdict", "rate", "period"),
    [
        (shunting(PAIR), 6, "converges", 2 / 3, None),
        (shunting(PAIR, decay=0), 5, "cycles", None, 2),
        (shunting(1 - np.eye(3), activation="x**2"), 10, "cycles", None, 2),
        (chua_yang([[0.5]], 0.1), 0, "converges", 0.5, None),
        (chua_yang([[-3]], 0.1), 0, "cycles", None, 2),
    ],
)
def test_the_iteration_has_its_own_verdict(net, u, verdict, rate, period):
    found = stability(net, u).discrete
    assert (found.verdict, found.rate, found.period) == (
        verdict,
        rate and pytest.approx(rate, rel=1e-3),
        period,
    )


@pytest.mark.parametrize(
    ("kernel", "lowest"), [(RING4, lambda c: c), (RING8, lambda c: (4 * c + 4 * c * c) / 8)]
)
def test_a_flat_array_has_the_abscissa_of_its_cosine_modes(kernel, lowest):
    net, x = array((96, 96), kernel, decay=1), 2.0
    c = np.cos(np.pi * 95 / 96)
    symbol = lowest(c) if kernel is RING4 else (2 * c + 2 + 4 * c) / 8
    assert stability(net, 6).abscissa == pytest.approx(-(1 + x) - x * symbol, rel=2e-4)


def test_a_one_sided_kernel_has_its_diagonal_for_a_spectrum():
    report = stability(array((128, 128), WEST), 0.5)
    assert report.abscissa == pytest.approx(-(0.1 + np.sqrt(2.01)) / 2, rel=1e-7)
    assert not report.abscissa_is_bound


def test_an_asymmetric_line_has_the_abscissa_of_a_toeplitz_matrix():
    # With the boundary at the uniform solution x = 2, J is tridiagonal: -3, and -1.8 and -0.2 beside it.
    report = stability(array(2000, [0.9, 0, 0.1], decay=1, boundary=2), 6)
    assert report.abscissa == pytest.approx(-3 + 2 * np.sqrt(0.36) * np.cos(np.pi / 2001), rel=2e-4)


@pytest.mark.parametrize("side", [12, 42])
def test_a_kernel_that_cannot_be_symmetrised_gets_eigenvalues_or_a_labelled_bound(side, rng):
    kernel = rng.random((3, 3)) / 4
    report = stability(array((side, side), kernel, boundary="wrap"), 1)
    x, padded = report.equilibrium[0, 0], np.roll(np.pad(kernel, (0, side - 3)), (-1, -1), (0, 1))
    exact = (-1 / x - x * np.fft.fft2(padded)).real.max()
    assert report.abscissa_is_bound == (side > 40)
    assert exact - 1e-7 <= report.abscissa <= exact + 1e-3


def test_the_abscissa_matches_dense_eigenvalues_on_images_and_graphs(rng):
    # Just too many cells for a dense symmetric solve; the two-state cells get one at any size.
    u = rng.random((20, 20)) * (rng.random((20, 20)) < 0.85)
    graph = nx.gnp_random_graph(u.size, 0.005, seed=0, directed=True)
    for net in (
        array(u.shape, activation="tanh"),
        Network(cnnsim.Shunting(0.2), graph, inhibition=1),
        Network(Adapting(), Lattice((8, 10)), inhibition=RING4),
        Network(ChuaYang(), Lattice(u.shape), feedback=0.9 * RING8, control=0.3),
    ):
        report = stability(net, np.resize(u, net.shape))
        assert report.abscissa == pytest.approx(
            np.linalg.eigvals(report.jacobian.toarray()).real.max(), rel=2e-4
        )


@pytest.mark.parametrize(
    "term",
    [
        lambda x, s: sympy.Piecewise((1, x > 0), (-1, True)),
        lambda x, s: sympy.Piecewise((2, s > 0), (-2, True)),
        lambda x, s: sympy.sign(x),
    ],
)
def test_a_jump_in_a_users_rate_gets_no_theorem(term):
    @dataclass(frozen=True)
    class Latch(cnnsim.Cell):
        couplings = ("c",)

        def rate(self, x, u, c):
            return u - x + term(x, c)

    report = stability(net := Network(Latch(), Lattice(1), c=1), 0, x0=0.1)
    assert (report.verdict, report.state_bound) == ("locally stable", None)
    with pytest.raises(ValueError, match="no Lyapunov"):
        energy(net, 0, [1])


def test_a_rate_that_switches_on_its_input_alone_keeps_its_theorem():
    @dataclass(frozen=True)
    class Gated(cnnsim.Cell):
        def rate(self, x, u):
            return 1 + sympy.Piecewise((-x, u > 0), (-2 * x, True))

    assert stability(Network(Gated(), Lattice(1)), -1).state_bound == 0.5


@pytest.mark.parametrize(
    ("net", "u", "x0", "verdict", "rate"),
    [
        (chua_yang(CYCLE), 0, None, "unstable", 8**0.5),
        (shunting(PAIR, activation="x**2"), 10, 2, "unstable", 1.6),
        (Network(ChuaYang(0.05), Lattice(8, "wrap"), feedback=[0.5, -0.7, 0.5]), 0, None, "unstable", 1.7),
        (chua_yang([[2]], bias=-1), 0, 1, "undecided", None),
        (shunting(PAIR, decay=0), 4, 2, "undecided", None),
        # At v = w = 1 each cell's own slopes sum to -4, and its neighbour's is -1.
        (Network.from_matrices(Adapting(), inhibition=PAIR), 10 / 3, None, "converges", 0.25),
    ],
)
def test_the_iteration_converges_only_where_its_limit_attracts(net, u, x0, verdict, rate):
    found = stability(net, u, x0=x0).discrete
    assert (found.verdict, found.rate) == (verdict, rate and pytest.approx(rate))


@pytest.mark.parametrize(("f", "proven"), [("1/x", False), ("1/(1 + x)", True)])
def test_continuity_includes_zero(f, proven):
    assert stability(shunting([[0, 0], [1, 0]], activation=f), 1).proven == proven


def test_a_large_weight_does_not_hide_the_asymmetry_of_small_ones():
    assert not stability(chua_yang([[2, -2, 0], [2, 2, 0], [0, 0, 1e15]]), 0).proven


def test_the_reason_says_just_what_is_proved_and_what_is_in_the_way():
    assert "approaches the set of equilibria" in stability(chua_yang([[2]]), 0).reason
    assert "sign(x) may jump" in stability(shunting(PAIR, activation="sign"), 5, x0=1).reason
    net = Network.from_matrices(Membrane(v_rest=-0.07, v_shunt=-0.08), inhibition=1e-6 * PAIR)
    assert stability(net, 1e-8).reason.count("v_shunt is not its v_rest") == 1
