"""Polynomial, full-range and Hopfield cells, and arrays of two cell types or two neighbourhoods."""

import pickle

import numpy as np
import pytest
from examples import RING4, Adapting, gap
from scipy import ndimage, optimize
from scipy.integrate import solve_ivp

import cnnsim
from cnnsim import (
    ChuaYang,
    FullRange,
    HopfieldTank,
    Lattice,
    Membrane,
    Network,
    Polynomial,
    Shunting,
    analysis,
    mix_cells,
    mix_kernels,
    settle,
    simulate,
)


def test_a_cubic_cell_follows_the_solution_of_bernoullis_equation():
    x0 = np.array([-2, -0.1, 0.01, 0.5])
    run = simulate(Network(Polynomial(), Lattice(4)), 0, 6, x0=x0)
    assert gap(run.state, x0 / np.sqrt(x0**2 + (1 - x0**2) * np.exp(-2 * run.t[:, None]))) < 1e-5


def test_a_quintic_cell_has_three_stable_states():
    cell = Polynomial(linear=-4, cubic=5, quintic=-1)  # -x (x² - 1) (x² - 4)
    assert np.allclose(settle(Network(cell, Lattice(4)), 0, x0=[-1.1, -0.9, 0.9, 3]).state, [-2, 0, 0, 2])


def test_each_coefficient_multiplies_its_own_power():
    state = settle(Network(Polynomial(0.7, -1, 0.2, -0.5, 0.1, -0.3), Lattice(1), control=2), 0.5).state
    roots = np.roots([-0.3, 0.1, -0.5, 0.2, -1, 1.7])
    assert np.allclose(state, roots[roots.imag == 0].real)


@pytest.mark.parametrize("sharpness", [100, 1e4])
def test_a_full_range_cell_stops_at_the_limit_and_leaves_it_at_once(sharpness):
    net = Network(FullRange(sharpness=sharpness), Lattice(1), control=3)
    run = simulate(net, cnnsim.Frames([0, 2], [1, -1]), 4, t_eval=np.linspace(0, 4, 801))
    ideal = np.where(run.t < 2, 3 - 3 * np.exp(-run.t), 4 * np.exp(2 - run.t) - 3).clip(-1, 1)
    assert np.abs(run.state[:, 0] - ideal).max() < 1.05 * 2 / (np.e * sharpness)
    assert np.abs(run.state).max() < 1 + 1e-5


def test_full_range_cells_fill_holes(rng):
    black = rng.random((16, 16)) < 0.55
    net = Network(FullRange(-1), Lattice(black.shape, -1), feedback=4 * RING4 + np.pad([[3]], 1), control=4)
    assert np.allclose(settle(net, 2 * black - 1, x0=1).state, 2 * ndimage.binary_fill_holes(black) - 1)


def test_a_hopfield_pair_lets_the_stronger_input_win():
    weights, u = np.array([[0, -2], [-2, 0]]), np.array([1.0, 0.9])
    root = optimize.fsolve(lambda x: -x + weights @ (1 + np.tanh(x / 0.4)) / 2 + u, [1, -1])
    net = Network.from_matrices(HopfieldTank(0.4), feedback=weights)
    report = analysis.stability(net, u)
    assert np.allclose(report.equilibrium, root)
    assert report.verdict != "globally stable"
    assert settle(net, u, x0=[-1, 1]).state[0] < 0


def test_two_cell_types_follow_their_own_equations(rng):
    where, u = np.indices((4, 5)).sum(axis=0) % 2 == 1, rng.uniform(0, 1, (4, 5))
    a, b, w = rng.uniform(-1, 1, (3, 3)), rng.uniform(-1, 1, (3, 3)), rng.uniform(0, 1, (3, 3))
    cell = mix_cells(Shunting(0.5, "x**2"), ChuaYang(0.3), where)
    net = Network(cell, Lattice(u.shape), feedback=a, control=b, inhibition=w)

    def rate(t, x):
        x = x.reshape(u.shape)
        y = np.where(where, x.clip(-1, 1), x**2)
        additive = -x + ndimage.correlate(y, a) + ndimage.correlate(u, b) + 0.3
        return np.where(where, additive, u - (0.5 + ndimage.correlate(y, w)) * x).ravel()

    exact = solve_ivp(rate, (0, 1), np.zeros(u.size), rtol=1e-10, atol=1e-12).y[:, -1].reshape(u.shape)
    assert gap(simulate(pickle.loads(pickle.dumps(net)), u, 1).state[-1], exact) < 1e-5


def test_types_with_different_rests_and_numbers_of_states_mix():
    cell = mix_cells(Membrane(v_rest=-0.07), Membrane(leak=2e-6, v_rest=0.9), [0, 1])
    assert np.allclose(settle(Network(cell, Lattice(2)), 1e-8).state, [-0.06, 0.905])
    state = settle(Network(mix_cells(Shunting(2), Adapting(), [0, 1]), Lattice(2)), 7 / 3).state
    assert np.allclose(state, [[7 / 6, 0], [1, 1]])


def test_each_type_checks_only_its_own_input():
    net = Network(mix_cells(Membrane(), Membrane(v_excite=0.05), [0, 1]), Lattice(2))
    assert np.allclose(settle(net, [-1e-8, 1e-6]).state, [-0.01, 0.025])
    with pytest.raises(ValueError, match="conductance cannot be negative"):
        settle(net, [1e-8, -1e-6])


@pytest.mark.parametrize("cell", [FullRange(), mix_cells(ChuaYang(0.1), Polynomial(0, -1), [0, 1, 0])])
def test_an_equilibrium_in_the_linear_range_is_recognised(cell):
    net = Network(cell, Lattice(3), feedback=[0.1, 0.2, -0.3], control=0.7)
    report = analysis.stability(net, [0.1, -0.2, 0.3])
    assert report.end.residual < 1e-8
    assert report.local[0] == "locally stable"


def test_two_neighbourhood_sizes_share_an_array(rng):
    u, where = rng.uniform(-1, 1, (7, 8)), rng.random((7, 8)) < 0.3
    fine, coarse = rng.normal(size=(3, 3)), rng.normal(size=(5, 5))
    net = Network(ChuaYang(), Lattice(u.shape), control=mix_kernels(fine, coarse, where))
    expected = np.where(where, ndimage.correlate(u, coarse), ndimage.correlate(u, fine))
    assert gap(settle(net, u).state, expected) < 1e-8


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FullRange(sharpness=0), "must be positive"),
        (lambda: HopfieldTank(-1), "must be positive"),
        (lambda: mix_cells(Shunting(), Membrane(), [0, 1]), "volts"),
        (lambda: mix_cells(Shunting, ChuaYang(), [0, 1]), "expected a cell"),
        (lambda: mix_cells(Shunting(), ChuaYang(), [0, 0.5]), "True or False"),
        (lambda: Network(mix_cells(Shunting(), ChuaYang(), [0, 1]), Lattice(3)), "does not fit"),
        (
            lambda: Network(mix_cells(Shunting(), ChuaYang(), 1), Lattice(3)).replace(first_decay=-1),
            "negative",
        ),
        (lambda: mix_kernels([1, 1], 1, [0, 1]), "odd lengths"),
        (lambda: mix_kernels(1, 1, True), "lattice's shape"),
    ],
)
def test_bad_values_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("cell", "state"),
    [('"polynomial", bias = 6', 2), ('"full-range", bias = 6', 1), ('"hopfield-tank"', 0.5)],
)
def test_a_study_file_names_the_cell(cell, state, tmp_path):
    file = tmp_path / "study.toml"
    file.write_text(f"version = 1\ncell = {{ type = {cell} }}\ntopology.shape = 2\ninput.value = 0.5\n")
    study = cnnsim.read_study(file)
    assert np.allclose(settle(study.network, study.input).state, state)
