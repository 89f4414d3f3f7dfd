"""Eigenvalues are right or labelled as bounds, however lopsided or stiff the network."""

import numpy as np
import pytest
from examples import RING4, RING8, array, chua_yang
from scipy import sparse

from cnnsim import ChuaYang, Lattice, Network, analysis, settle
from cnnsim.solvers.algebra import spectrum


def line(size, kernel):
    return Network(ChuaYang(), Lattice(size, 0), feedback=kernel)


@pytest.mark.parametrize(
    ("kernel", "size"), [([2, 0, -0.1], 100), ([0.9, 0, -0.05], 200), ([1.5, 0, -0.5], 250)]
)
def test_an_asymmetric_line_of_opposite_signs_is_similar_to_a_skew_one(kernel, size):
    report = analysis.stability(net := line(size, kernel), 0)
    assert (report.abscissa, report.abscissa_is_bound) == (pytest.approx(-1), False)
    assert not settle(net, 0).state.any()
    assert analysis.slowest_modes(net, 0, 1).eigenvalues.real == pytest.approx(-1)


def test_equilibria_of_a_short_asymmetric_line_have_their_true_eigenvalues():
    (point,) = analysis.equilibria(chua_yang(2 * np.eye(32, k=-1) - 0.01 * np.eye(32, k=1)), 0, starts=1)
    assert point.stability == "stable"
    assert point.eigenvalues.real == pytest.approx(-1)


def test_a_line_with_no_two_way_link_is_balanced():
    report = analysis.stability(array(300, [0, 1, 0, 0, 0.01], boundary=0), 5)
    entries, tilted = report.jacobian.tocoo(), np.zeros((300, 300))
    tilted[entries.row, entries.col] = entries.data * 3.7 ** (entries.col - entries.row)
    assert not report.abscissa_is_bound
    assert report.abscissa == pytest.approx(np.linalg.eigvals(tilted).real.max(), rel=1e-6)


def test_eigenvalues_that_no_scaling_makes_trustworthy_get_a_bound(rng):
    # A rotated Jordan block: every eigenvalue is -1, and rounding scatters them by a half.
    rotation = np.linalg.qr(rng.normal(size=(60, 60)))[0]
    net = chua_yang(rotation @ (0.9 * np.eye(60, k=1)) @ rotation.T)
    report = analysis.stability(net, 0)
    assert report.abscissa_is_bound
    assert -1 <= report.abscissa < 0
    with pytest.raises(ValueError, match="far from normal"):
        analysis.slowest_modes(net, 0)


def test_a_double_eigenvalue_is_still_exact():
    assert spectrum.abscissa(np.array([[0.0, 1], [-1, -2]])) == (pytest.approx(-1, rel=1e-6), True)


@pytest.mark.parametrize("decades", [4, 8])
def test_fast_cells_do_not_hide_the_slowest_mode(decades, rng):
    net = array((24, 24), RING8, decay=10 ** rng.uniform(-2, decades, (24, 24)))
    report = analysis.stability(net, 1)
    exact = np.linalg.eigvals(report.jacobian.toarray()).real.max()
    assert (report.abscissa, report.abscissa_is_bound) == (pytest.approx(exact, rel=2e-4), False)
    assert analysis.slowest_modes(net, 1, 1).eigenvalues == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize(("size", "fastest"), [(50, 1e18), (2000, 1e8)])
def test_a_very_fast_cell_cuts_a_chain_in_two(size, fastest, monkeypatch):
    diagonal = np.where(np.arange(size) == 9, -fastest, -2.5)
    chain = sparse.diags_array([np.ones(size - 1), diagonal, np.ones(size - 1)], offsets=[-1, 0, 1])
    exact = -2.5 + 2 * np.cos(np.pi / (size - 9))
    assert spectrum.abscissa(chain) == (pytest.approx(exact, rel=2e-4), True)
    monkeypatch.setattr(spectrum, "_WIDEST_CUT", 0)
    assert spectrum.abscissa(chain + sparse.diags_array(0.1 * (np.arange(size) == 20))).exact is False


def test_degenerate_modes_are_all_found():
    modes = analysis.slowest_modes(array((32, 32), 4 * RING4, decay=1, boundary="wrap"), 5, k=9)
    waves = 2 * np.cos(2 * np.pi * np.arange(32) / 32)
    assert modes.eigenvalues == pytest.approx(-5 - np.sort(np.add.outer(waves, waves).ravel())[:9], rel=1e-6)
    assert np.linalg.matrix_rank(modes.shapes.reshape(9, -1), tol=1e-3) == 9


def test_the_order_of_a_rows_entries_does_not_matter(rng):
    full = rng.normal(size=(12, 12)) * 10 ** rng.uniform(-1, 1, (12, 1)) - 5 * np.eye(12)
    columns = rng.permuted(np.tile(np.arange(12), (12, 1)), axis=1)
    entries = np.take_along_axis(full, columns, 1).ravel(), columns.ravel(), 12 * np.arange(13)
    found = spectrum.abscissa(sparse.csr_array(entries))
    assert found == (pytest.approx(np.linalg.eigvals(full).real.max()), True)
