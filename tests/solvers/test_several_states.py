"""The equilibrium and the stability bound of a large array of cells with several states."""

import dataclasses

import numpy as np
import pytest
from scipy import sparse

import cnnsim
from cnnsim import Cell, Lattice, Network
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.steady.krylov import equilibrium_near


@dataclasses.dataclass(frozen=True)
class Ringing(Cell):
    """At rest y = x, so that x³ + x = u + the neighbours' sum."""

    states = ("x", "y")
    couplings = ("near",)

    def rate(self, x, y, u, near):
        return u + near - x**3 - y, 5 * (x - y)

    def send(self, x):
        return x


def array_with_known_rest(weight):
    """The network, its input and its equilibrium, which spans four decades."""
    x = 10 ** np.linspace(-4, 0, 1200) * np.random.default_rng(0).uniform(0.5, 1, 1200)
    net = Network(Ringing(), Lattice(1200), near=[weight, 0, weight])
    return net, x**3 + x - net.matrix("near") @ x, x


def test_settle_is_accurate_in_each_cell():
    net, u, x = array_with_known_rest(-0.3)
    assert cnnsim.settle(net, u).state == pytest.approx(np.c_[x, x], rel=1e-8, abs=0)


@pytest.mark.parametrize(("weight", "by_differences"), [(-0.3, True), (0.7, False)])
def test_the_jacobian_is_used_only_where_differences_do_not_converge(weight, by_differences):
    net, u, x = array_with_known_rest(weight)
    start = np.array([x, x]) * (1 + 1e-6)
    limits = {"shift": 0.0, "reach": start, "tolerance": 1e-8 * start}
    assert (equilibrium_near(net, start, u, fallback=False, **limits) is not None) == by_differences
    assert equilibrium_near(net, start, u, **limits)[0] == pytest.approx(x, rel=1e-8, abs=0)


def test_the_bound_is_exact_for_a_ring_of_damped_oscillators():
    # Each cell has the eigenvalues -1 ± 5i, and the ring's weights add up to 0.6 to them.
    ring = 0.3 * sparse.diags_array([1.0] * 4, offsets=[-2999, -1, 1, 2999], shape=(3000, 3000))
    matrix = sparse.kron([[-1, 25], [-1, -1]], sparse.eye_array(3000)) + sparse.kron(np.eye(2), ring)
    assert spectrum.cell_bound(matrix, 2) == pytest.approx(-0.4)
