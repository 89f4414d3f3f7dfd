"""Behavioural cells fitted to circuits."""

import networkx as nx
import numpy as np
import pytest

import cnnsim
from cnnsim import ChuaYang, Lattice, Membrane, Network, Shunting, spice

LINE = Network(Shunting(), Lattice(6), inhibition=[0.6, 0, 0.4])
BSIM3 = """\
.model n nmos level=8 version=3.3.0 vth0=0.6 tox=14n
.model p pmos level=8 version=3.3.0 vth0=-0.7 tox=14n
"""


def test_fit_finds_the_values_that_a_cell_was_built_with(ngspice, tmp_path):
    (path := tmp_path / "cell.sub").write_text(
        ".subckt cell x in out sum\nC1 x 0 1p\nR1 x 0 800k\nVin in 0 0\nF1 0 x Vin 0.9\nVsum sum 0 0\n"
        "B1 out 0 v=0.7*v(x)*exp(-0.2*v(x))\nB2 x 0 i=i(Vsum)*v(x)\n.ends\n"
    )
    fit = spice.fit(LINE, (0, 2), 6, circuit=spice.Subcircuit(path, "cell"), runs=3)
    found = [getattr(fit.cell, name) for name in ("decay", "gain", "weight", "curvature", "own", "offset")]
    np.testing.assert_allclose(found, [1.25, 0.9, 0.7, -0.2, 0, 0], atol=0.01)
    assert fit.error < 1e-3 < 0.1 < fit.ideal_error

    assert (fit.network(Lattice(6)).matrix("inhibition") != LINE.matrix("inhibition")).nnz == 0
    assert fit.network(nx.path_graph(3), inhibition=0.5).cell == fit.cell
    with pytest.raises(ValueError, match="pass inhibition="):
        fit.network(nx.path_graph(3))


@pytest.mark.parametrize(
    ("circuit", "net", "bounds"),
    [
        ("triode", LINE.replace(decay=0.3), (0, 2)),
        ("ota", Network(ChuaYang(), Lattice(4), feedback=[0.2, 0.5, 0.2], control=[1, 0, 1]), (-1, 1)),
    ],
)
def test_fit_predicts_a_larger_array_of_bsim3_cells(ngspice, tmp_path, rng, circuit, net, bounds):
    (models := tmp_path / "bsim3.lib").write_text(BSIM3)
    fit = spice.fit(net, bounds, 6, circuit=circuit, models=models, runs=3)
    assert fit.error < fit.ideal_error / 2

    kernels = {name: weights.kernel for name, weights in net.weights.items()}
    larger, input = Network(net.cell, Lattice(16), **kernels), rng.uniform(*bounds, 16)
    true = spice.simulate(larger, input, 6, circuit=circuit, models=models, full_scale=fit.full_scale).state
    fitted, ideal = (cnnsim.simulate(n, input, 6).state for n in (fit.network(Lattice(16)), larger))
    assert np.abs(fitted - true).max() < np.abs(ideal - true).max() / 2


def test_the_error_covers_dim_inputs(ngspice, tmp_path):
    # A floor of 0.05 on the input, which the fitted cell lacks and only a dim input shows.
    (path := tmp_path / "cell.sub").write_text(
        ".subckt cell x in out sum\nC1 x 0 1p\nR1 x 0 1meg\nVin in 0 0\nB1 0 x i=max(i(Vin),50n)\n"
        "Vsum sum 0 0\nE1 out 0 x 0 1\nB2 x 0 i=i(Vsum)*v(x)\n.ends\n"
    )
    cell, dim = spice.Subcircuit(path, "cell"), np.linspace(0.02, 0.08, 6)
    fit = spice.fit(LINE, (0, 1), 6, circuit=cell, runs=3)
    true = spice.simulate(LINE, dim, 6, circuit=cell).state
    assert np.abs(cnnsim.simulate(fit.network(), dim, 6).state - true).max() / true.max() < 2 * fit.error


@pytest.mark.extras
def test_the_error_is_no_smaller_than_a_checkerboards(ngspice, pdk_root):
    net = Network(Shunting(0.1), Lattice((4, 4)), inhibition=np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4)
    design = spice.design(net, (0, 1), circuit="triode", models=spice.pdk("gf180mcu", pdk_root))
    fit, board = spice.fit(design, (0, 1), 6, runs=3), np.indices(net.shape).sum(axis=0) % 2
    true = spice.simulate(design, board, 6).state
    error = np.abs(cnnsim.simulate(fit.network(), board, 6).state - true).max() / true.max()
    # The factor allows for the solvers' own tolerances.
    assert fit.error > 0.999 * error > 0.01


@pytest.mark.parametrize(
    ("net", "bounds", "reason"),
    [
        (Network(Membrane(), Lattice(3)), (0, 1), "to_shunting"),
        (LINE.replace(decay=np.arange(6)), (0, 1), "all alike"),
        (LINE, (1, 1), "the least and the largest"),
    ],
)
def test_what_cannot_be_fitted_is_refused(net, bounds, reason):
    with pytest.raises(ValueError, match=reason):
        spice.fit(net, bounds, 1, circuit="triode")
