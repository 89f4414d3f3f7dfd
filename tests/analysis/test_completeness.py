"""`equilibria` finds every point on any scale, and claims so only with a proof."""

import itertools
from dataclasses import dataclass

import mpmath
import numpy as np
import pytest
import sympy
from examples import PAIR, chua_yang, shunting
from scipy.optimize import brentq
from sympy.codegen.cfunctions import expm1, log1p

import cnnsim
from cnnsim import Lattice, Network, Polynomial, analysis
from cnnsim.model.intervals import Ranges, horner

X, P = sympy.symbols("x p", real=True)
BESIDE = shunting([[0, 1, 0], [1, 0, 0], [0, 0, 0]], activation="x**2")


def exactly(expected):
    return pytest.approx(np.array(expected), rel=1e-10, abs=0)


def kinds(found):
    return [point.stability for point in found]


def pair_states(u):
    """x (1 + y²) = y (1 + x²) = u has x = y, or x y = 1 and x + y = u."""
    high, even = (u + np.sqrt(u * u - 4)) / 2, brentq(lambda x: x + x**3 - u, 0, u ** (1 / 3), xtol=1e-15)
    return [[1 / high, high], [even, even], [high, 1 / high]]


@pytest.mark.parametrize("cubic", [1e-14, 1e-3, 1e14])
def test_the_wells_of_a_cubic_are_found_on_any_scale(cubic):
    found = analysis.equilibria(Network(Polynomial(cubic=-cubic), Lattice(1)), 0)
    assert found.states[:, 0] == exactly([-(cubic**-0.5), 0, cubic**-0.5])
    assert (kinds(found), found.well_sampled) == (["stable", "unstable", "stable"], True)


@pytest.mark.parametrize("u", [2.0001, 3e4, 1e12])
def test_a_square_law_pair_has_three_at_any_input(u):
    found = analysis.equilibria(shunting(PAIR, activation="x**2"), u)
    assert found.states == exactly(pair_states(u))
    assert (kinds(found), found.well_sampled) == (["stable", "unstable", "stable"], True)


@pytest.mark.parametrize("size", [4, 6])
def test_uncoupled_chua_yang_cells_have_three_each(size):
    found = analysis.equilibria(chua_yang(2 * np.eye(size)), 0)
    assert found.states == exactly(list(itertools.product([-2, 0, 2], repeat=size)))
    assert (len(found.stable), found.well_sampled) == (2**size, True)


@pytest.mark.parametrize("seed", range(8))
def test_strong_random_feedback_agrees_with_solving_every_linear_region(seed):
    rng = np.random.default_rng(seed)
    weights, bias, expected = 2 * rng.normal(size=(5, 5)) + 2 * np.eye(5), rng.normal(size=5), []
    for region in map(np.array, itertools.product([-1, 0, 1], repeat=5)):
        x = np.linalg.solve(np.eye(5) - weights * (region == 0), weights @ region + bias)
        if np.array_equal(np.sign(x) * (abs(x) > 1), region):
            expected.append(x.tolist())
    found = analysis.equilibria(chua_yang(weights, bias), 0)
    assert found.well_sampled
    assert found.states == exactly(sorted(expected))


@pytest.mark.parametrize("seed", range(8))
def test_a_quintic_has_the_roots_that_made_it(seed):
    rng = np.random.default_rng(seed)
    roots = np.sort(rng.choice([-1, 1], 5) * 10 ** rng.uniform(-4, 4, 5))
    found = analysis.equilibria(Network(Polynomial(*-np.poly(roots)[::-1]), Lattice(1)), 0)
    assert found.states[:, 0] == exactly(roots)
    assert (kinds(found), found.well_sampled) == (["stable", "unstable"] * 2 + ["stable"], True)


def test_dim_cells_beside_a_bright_one_keep_their_equilibria_and_basins():
    found = analysis.basins(BESIDE, [10, 10, 1e8], limits=(0, 12), resolution=8)
    assert found.equilibria.states == exactly([[*states, 1e8] for states in pair_states(10)])
    assert kinds(found.equilibria) == ["stable", "unstable", "stable"]
    assert np.array_equal(found.labels, 1 + np.sign(found.x - found.y[:, None]))


def test_a_basin_boundary_is_as_sharp_beside_a_bright_cell():
    # Unequal inputs bend the boundary, so that only an accurate path finds the right side of it.
    options = {"limits": [(2.2, 2.6), (2.2, 2.3)], "resolution": 12}
    alone, beside = (analysis.basins(BESIDE, [10, 11, third], **options) for third in (1, 1e8))
    assert set(alone.shares) == {0, 2}
    assert np.array_equal(beside.labels, alone.labels)


def test_random_starts_also_keep_each_cell_to_its_own_scale():
    net = chua_yang(np.diag([2.0] * 19 + [0]), [0] * 19 + [1e8])
    found = analysis.equilibria(net, 0, starts=60)
    assert not found.well_sampled
    assert len(found.stable) >= 10
    assert set(found.states.round(6).ravel()) == {-2, 0, 2, 1e8}


def test_basins_reach_wells_that_lie_far_away():
    found = analysis.basins(Network(Polynomial(cubic=-1e-10), Lattice(2)), 0, limits=(-1, 1), resolution=2)
    assert found.equilibria.states[found.labels] == exactly(1e5 * found.starts)


def test_a_bifurcation_diagram_loses_no_branch_at_large_inputs():
    found = analysis.bifurcation(shunting(PAIR, activation="x**2"), 1, "input", np.geomspace(10, 1e6, 6))
    assert (len(found.changes), [len(branch.values) for branch in found.branches]) == (0, [6, 6, 6])
    assert "proven" not in repr(found)


@pytest.mark.parametrize("size", [4, 10])
def test_many_equilibria_appear_where_the_self_feedback_passes_one(size):
    found = analysis.bifurcation(chua_yang(np.eye(size)), 0, "feedback", [0.7, 1.4, 3], starts=20)
    assert found.changes == pytest.approx([1], abs=0.007)
    assert (len(found.branches) == 81) == (size == 4)
    assert ("not proven" in repr(found)) == (size == 10)


@pytest.mark.parametrize(("size", "forward", "back"), [(20, 10, 0), (32, 3, 0.01), (16, 10, -0.05)])
def test_an_asymmetric_chain_has_one_point_and_no_continuum(size, forward, back):
    found = analysis.equilibria(chua_yang(forward * np.eye(size, k=-1) + back * np.eye(size, k=1)), 0)
    assert found.states.tolist() == [[0] * size]
    assert (kinds(found), len(found.continuum), found.well_sampled) == (["stable"], 0, True)


def test_an_asymmetric_chain_is_no_continuum_in_a_search_that_cannot_finish():
    weights = 10 * np.eye(24, k=-1)
    weights[12:] = 2 * np.eye(24)[12:]
    found = analysis.equilibria(chua_yang(weights), 0, starts=30)
    assert (len(found.continuum), found.well_sampled, len(found) > 0) == (0, False, True)
    assert not found.states[:, :12].any()


def test_an_infinite_slope_does_not_multiply_a_point():
    found = analysis.equilibria(shunting(PAIR, activation="sqrt(x)"), [0, 3])
    assert (found.states, found.well_sampled) == (exactly([[0, 3]]), True)


@dataclass(frozen=True)
class Unbounded(cnnsim.Cell):
    """It has a function for which there is no interval arithmetic."""

    def rate(self, x):
        return 1 - x - sympy.erfc(x) / 2


@pytest.mark.parametrize(
    ("net", "input", "count"),
    [
        (chua_yang([[2]], bias=1), 0, 2),
        (chua_yang(np.diag([2.0] * 4), bias=[1, 0, 0, 0]), 0, 54),
        (chua_yang([[1]]), 0, 0),
        (Network(Unbounded(), Lattice(1)), 0, 1),
    ],
    ids=["fold", "many folds", "continuum", "unknown function"],
)
def test_what_is_not_proven_is_found_and_not_claimed(net, input, count):
    found = analysis.equilibria(net, input, starts=100)
    assert (len(found), found.well_sampled) == (count, False)
    assert "not proven" in repr(found)


@pytest.mark.parametrize(
    "formula",
    [
        X - X**3 / 1000 + P * X**2,
        X / (1 + X) - 1 / X**2 + X**-3,
        sympy.sqrt(abs(X)) * sympy.tanh(X / P) + abs(X) ** P,
        X**P,
        sympy.log(X) + log1p(X),
        sympy.sin(3 * X) + sympy.cos(X * P),
        expm1(-X) + sympy.cosh(X) - sympy.erf(X) * sympy.atan(X),
        sympy.Max(-1, sympy.Min(1, 2 * X)) - X * sympy.sign(X - P),
        sympy.Piecewise((X, (X > 1) & (X < 3)), (-2, sympy.Eq(P, 2)), (1 / (X - 5), X <= 0), (P, True)),
    ],
    ids=str,
)
def test_a_range_holds_the_exact_values(formula, rng):
    low = rng.normal(size=120) * 10 ** rng.uniform(-2, 1, 120)
    boxes = np.array([low, low + rng.choice([0, 1e-9, 0.1, 5], 120)])
    p = rng.choice([-3, -0.5, 0.3, 2, 3], 120)
    with np.errstate(all="ignore"):
        found = Ranges({X: boxes[..., None], P: np.array([p, p])[..., None]})(horner(formula, X))[..., 0]
    exact, checked = sympy.lambdify((X, P), formula, "mpmath"), 0
    with mpmath.workdps(40):
        for box, value, limits in zip(boxes.T, p, found.T, strict=True):
            for x in np.linspace(*box, 5):
                if not (y := mpmath.mpmathify(exact(mpmath.mpf(x), mpmath.mpf(value)))).imag:
                    assert limits[0] <= y.real <= limits[1]
                    assert box[0] < box[1] or limits[1] - limits[0] < 1e-10 * (1 + abs(y))
                    checked += 1
    assert checked > 200
