"""Networks that are stiff because a state diffuses over a mesh."""

from dataclasses import dataclass

import numpy as np
import pytest
from examples import RING8, brusselator, gap
from scipy import linalg, sparse

from cnnsim import Cell, Frames, Lattice, Network, Shunting, sample_image, settle, simulate
from cnnsim.solvers.algebra import linear, spectrum
from cnnsim.solvers.algebra.mesh import meshes
from cnnsim.solvers.imex import EXPLICIT_STAGES
from cnnsim.solvers.tableaus import ESDIRK4

LAPLACIAN = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0.0]])


@dataclass(frozen=True)
class Supplied(Cell):
    """A cell x loads a mesh d, and the mesh's current reaches x as it would through a capacitance."""

    speed: float = 1e6
    bend: float = 0.0
    decay: float = 1.0
    states = ("x", "d")
    couplings = ("mesh",)

    def rate(self, x, d, u, mesh):
        current = self.speed * (mesh + (x + u) / 50 - d / 100) / (1 + self.bend * x**2 / 10)
        return self.decay * (u - x) - d - self.bend * x**3 + current / 20, current

    def send(self, d):
        return d


def supplied(shape=(7, 8), boundary="nearest", kernel=LAPLACIAN, **fields):
    return Network(Supplied(**fields), Lattice(shape, boundary), mesh=kernel)


def test_the_two_methods_together_have_order_four():
    a, implicit = np.zeros((2, 6, 6))
    for s, (row, other) in enumerate(zip(EXPLICIT_STAGES, ESDIRK4.rows, strict=False), start=1):
        a[s, :s], implicit[s, : s + 1] = row, [*other, ESDIRK4.gamma]
    b, c = np.array(EXPLICIT_STAGES[-1]), implicit.sum(axis=1)
    assert a.sum(axis=1) == pytest.approx(c, abs=1e-14)
    trees = [a @ c, c * (a @ c), a @ c**2, a @ a @ c, a @ implicit @ c, implicit @ a @ c]
    assert 1 / (trees @ b) == pytest.approx([6, 8, 12, 24, 24, 24], rel=1e-12)


@pytest.mark.parametrize("boundary", ["nearest", "wrap", 0.0])
@pytest.mark.parametrize("shape", [(9,), (5, 6), (3, 4, 5)])
def test_a_mesh_is_diagonalised_along_its_axes(shape, boundary, rng):
    kernel = np.zeros((3,) * len(shape))
    for axis in range(len(shape)):
        np.moveaxis(kernel, axis, -1)[(1,) * (len(shape) - 1)] += np.array([1, -2, 1]) * (axis + 1)
    net = supplied(shape, boundary, kernel)
    (mesh,), field = meshes(net), rng.random(net.size)
    assert mesh.state == 1
    assert mesh.filtered(field, mesh.values) == pytest.approx(net.matrix("mesh") @ field, abs=1e-12)


@pytest.mark.parametrize("kernel", [np.ones((3, 3)), [[0, 1, 0], [2, -4, 1], [0, 1, 0]], np.eye(3), [[1]]])
def test_other_weights_are_no_mesh(kernel):
    assert not meshes(supplied(kernel=kernel))


@pytest.mark.parametrize("speed", [1e5, 1e8])
def test_a_linear_network_follows_its_matrix_exponential_in_every_frame(speed, rng):
    net, u = supplied(speed=speed), rng.uniform(0.5, 1, (7, 8))
    one, times = np.eye(net.size), np.r_[np.geomspace(0.1 / speed, 0.1, 15), 0.3, 1, 2, 5]
    current = speed * np.hstack([one / 50, net.matrix("mesh").toarray() - one / 100])
    matrix = np.vstack([np.hstack([-one, -one]) + current / 20, current])
    rest = np.linalg.solve(matrix, -np.outer([1 + speed / 1000, speed / 50], u).ravel())
    values, vectors = linalg.eig(matrix)
    exact = rest - (np.exp(np.outer(times, values)) * np.linalg.solve(vectors, rest) @ vectors.T).real
    run = simulate(net, u, 5, t_eval=times)
    assert run.stats.method == "Tsit5, then ARK4"
    assert run.stats.evaluations < 5000
    assert gap(np.moveaxis(run.state, -1, 1).reshape(exact.shape), exact) < 1e-5


@pytest.mark.parametrize(
    ("fields", "method"),
    [
        ({}, "Tsit5, then ARK4"),
        ({"decay": 1e5}, "Tsit5, then ARK4, then ESDIRK4"),
        ({"speed": np.geomspace(1e4, 1e7, 5)[None]}, "Tsit5, then ESDIRK4"),
    ],
    ids=["only the mesh is stiff", "the cells are stiff too", "the cells differ"],
)
def test_a_nonlinear_network_under_a_jumping_input_agrees_with_scipy(fields, method, rng):
    net, times = supplied((4, 5), bend=1, **fields), [1e-5, 0.5, 1, 1 + 1e-6, 1.001, 1.3, 2.5, 4]
    u = Frames([0, 1], rng.uniform(0.5, 1, (2, 4, 5)))
    run = simulate(net, u, 4, t_eval=times)
    assert run.stats.method == method
    assert gap(run.state, simulate(net, u, 4, t_eval=times, method="LSODA", rtol=1e-9).state) < 1e-5


def test_it_settles_where_the_currents_balance(rng):
    net, u = supplied((16, 16)), rng.uniform(0.5, 1, (16, 16))
    found = settle(net, u)
    assert found.stats.method.endswith("ARK4")
    d = np.linalg.solve(0.03 * np.eye(net.size) - net.matrix("mesh").toarray(), u.ravel() / 25)
    assert found.state.reshape(-1, 2) == pytest.approx(np.column_stack([u.ravel() - d, d]), rel=1e-7)


def test_a_linear_solve_factorises_only_the_state_that_diffuses(rng, monkeypatch):
    one = sparse.eye_array(cells := 3000)
    mesh = 1e9 * sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=one.shape)
    matrix, x = sparse.block_array([[one, mesh / 20], [-one, mesh]], format="csr"), rng.random(2 * cells)
    sizes, factorised = [], linear.factorised
    monkeypatch.setattr(linear, "factorised", lambda m: sizes.append(m.shape[0]) or factorised(m))
    x[cells:] *= 1e-9
    found = linear.linear_solver(matrix, 1e-12, np.repeat([1, 1e-9], cells), states=2)(matrix @ x)
    assert sizes == [cells]
    assert found[:cells] == pytest.approx(x[:cells], abs=1e-6)


@pytest.mark.parametrize("decay", [1.0, -0.5])
def test_the_bound_on_the_eigenvalues_sees_through_a_stiff_mesh(decay):
    net = supplied((12, 12), 0.0, speed=1e6)
    one, mesh = sparse.eye_array(net.size), net.matrix("mesh")
    current = sparse.hstack([one / 2, 1e6 * mesh])
    matrix = sparse.vstack([sparse.hstack([-decay * one, -one]) + current / 20, current], format="csr")
    exact = linalg.eigvals(matrix.toarray()).real.max()
    assert exact <= spectrum.cell_bound(matrix, 2) <= exact + 0.01
    if decay > 0:
        assert spectrum.side(matrix, spectrum.Extreme(exact, False), 2) == -1


def turing(shape):
    return brusselator(shape, 8.0), [3, 8 / 3] + 0.1 * np.random.default_rng(0).standard_normal((*shape, 2))


def test_a_moving_pattern_goes_back_to_explicit_steps():
    net, x0 = turing((28, 28))
    run, plain = (simulate(net, 0, 1500, x0=x0, method=method) for method in ("auto", "Tsit5"))
    assert run.stats.method.startswith("in turn Tsit5")
    assert run.stats.steps == pytest.approx(plain.stats.steps, rel=0.02)
    assert gap(run.state, plain.state) < 1e-4


def test_a_pattern_at_rest_takes_implicit_steps():
    net, x0 = turing((12, 12))
    run = simulate(net, 0, 1e7, x0=x0, t_eval=[1e7])
    assert run.stats.steps < 1e6
    assert run.state[-1] == pytest.approx(simulate(net, 0, 2000, x0=x0, method="Tsit5").state[-1], abs=1e-4)


def test_cells_that_are_stiff_in_their_own_leak_keep_implicit_steps():
    """Winners shunt their neighbours ever harder, which explicit steps follow only by the ten thousand."""
    net = Network(Shunting(0.1, "x**2"), Lattice((32, 32)), inhibition=4 * np.asarray(RING8))
    run = simulate(net, 10 * sample_image()[136:168, 236:268], 100)
    # A winner reaches 10 / 0.1, and so its neighbours a rate over 5000. Tsit5 needs h × rate < 3.5.
    assert run.stats.steps < 100 * 5000 / 3.5 / 2
