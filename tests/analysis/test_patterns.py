"""Large arrays without symmetry get their verdicts, against dense eigenvalues and closed forms."""

import numpy as np
import pytest
from examples import brusselator, dispersion
from scipy import sparse

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, analysis
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.algebra.linear import factorised
from cnnsim.solvers.steady import stabilised

approx = pytest.approx


def test_a_turing_pattern_ends_where_its_run_does_and_has_the_dense_abscissa():
    net = brusselator((28, 28), 6.0)
    x0 = [3, 2] + 0.1 * np.random.default_rng(0).standard_normal((28, 28, 2))
    report = analysis.stability(net, 0, x0=x0)
    assert (report.verdict, report.abscissa_is_bound) == ("locally stable", False)
    assert report.abscissa == approx(np.linalg.eigvals(report.jacobian.toarray()).real.max(), rel=2e-4)
    run = cnnsim.simulate(net, 0, 1000, x0=x0, t_eval=[1000], method="Tsit5", rtol=1e-8)
    assert report.equilibrium == approx(run.state[-1], abs=1e-5)
    assert report.end.stats.method == stabilised.NAME
    assert report.end.stats.steps < run.stats.steps / 4


@pytest.mark.parametrize(("b", "diffusion"), [(4.0, (1, 8)), (4.5, (1, 8)), (9.9, (1, 1)), (10.1, (1, 1))])
def test_a_uniform_state_has_the_abscissa_of_its_dispersion_relation(b, diffusion):
    squares = 2 - 2 * np.cos(np.pi * np.arange(30) / 30)
    exact = dispersion(b, np.add.outer(squares, squares), diffusion).real.max()
    system = cnnsim.System(brusselator((30, 30), b, diffusion=diffusion), 0)
    found = spectrum.abscissa(system.jacobian(0, np.tile([3, b / 3], 900)))
    assert found == (approx(exact, rel=2e-4), True)


@pytest.mark.parametrize(("ahead", "behind"), [(2.0, 0.1), (3.0, 0.1), (2.0, -0.1)])
def test_a_lopsided_kernel_has_the_abscissa_of_its_toeplitz_matrix_or_a_bound(ahead, behind):
    kernel = [[0, 0.5, 0], [ahead, 0, behind], [0, -0.5, 0]]
    report = analysis.stability(Network(ChuaYang(), Lattice((45, 45), 0), feedback=kernel), 0)
    exact = 2 * np.sqrt(max(ahead * behind, 0)) * np.cos(np.pi / 46) - 1
    assert report.local[0] == ("unstable" if exact > 0 else "locally stable")
    assert report.abscissa == approx(exact, rel=1e-3)


def test_a_pattern_that_still_moves_names_t_max_and_settles_with_it(monkeypatch):
    monkeypatch.setattr(stabilised, "_MOST_COST", 1e3)
    net = brusselator((28, 28), 6.0)
    x0 = [3, 2] + 0.1 * np.random.default_rng(0).standard_normal((28, 28, 2))
    report = analysis.stability(net, 0, x0=x0)
    assert report.verdict == "undecided"
    assert "t_max" in report.reason
    assert cnnsim.settle(net, 0, x0=x0, t_max=1e4).residual < 1e-8


def test_the_third_order_method_measures_its_error_against_a_result_of_order_four():
    a = np.array([[*row, *[0] * (7 - len(row))] for row in [[], *stabilised.THIRD_ORDER.rows]])
    c, densities = a.sum(axis=1), np.array([1, 2, 3, 6, 4, 8, 12, 24])
    trees = np.array([c**0, c, c**2, a @ c, c**3, c * (a @ c), a @ c**2, a @ a @ c])
    assert trees[:4] @ a[-1] == approx(1 / densities[:4], abs=1e-14)
    assert trees @ (a[-1] - stabilised.THIRD_ORDER.error) == approx(1 / densities, abs=1e-14)


@pytest.mark.parametrize(
    ("tableau", "left"), [(stabilised.SECOND_ORDER, -27.2), (stabilised.THIRD_ORDER, -15.6)]
)
def test_a_stabilised_method_is_of_second_order_at_least_and_damps_a_long_stretch(tableau, left):
    a = np.array([[*row, *[0] * (7 - len(row))] for row in [[], *tableau.rows]])

    def factor(z):
        return np.linalg.solve(np.eye(7) - z * a, np.ones(7))[-1]

    assert abs(factor(-1e-3) - np.exp(-1e-3)) < 1e-10
    assert max(abs(factor(z)) for z in np.linspace(left, -0.2, 300)) < 0.901


@pytest.mark.parametrize("diagonal", [0, 1e-14, 1e-5, 0.3])
def test_an_indefinite_matrix_gets_sparse_and_accurate_factors(diagonal, rng):
    line = sparse.diags_array([np.ones(39)] * 2, offsets=[-1, 1])
    matrix = sparse.kronsum(line, 0.7 * line) + diagonal * sparse.eye_array(1600)
    factors, x = factorised(matrix), rng.normal(size=1600)
    assert factors.solve(matrix @ x) == approx(x, abs=1e-7)
    assert factors.solve(matrix.T @ x, "T") == approx(x, abs=1e-7)
    assert factors.nnz < 100 * 1600
