import pickle
from dataclasses import dataclass

import dask.array as da
import networkx as nx
import numpy as np
import pytest

import cnnsim
from cnnsim import ChuaYang, Lattice, Membrane, Network, Shunting
from cnnsim.errors import NotSettled
from cnnsim.solvers.chunked import equilibrium as block_equilibrium
from cnnsim.solvers.dispatch import iterate, settle
from cnnsim.solvers.steady.bilinear import Bilinear
from cnnsim.solvers.steady.contraction import Contraction

RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8


def light(shape):
    return np.random.default_rng(0).uniform(1, 255, shape)


@dataclass(frozen=True)
class Pair(cnnsim.Cell):
    states = ("v", "w")
    couplings = ("link",)

    def rate(self, v, w, u, link):
        return u - v - 0.3 * w + link, v - w


@pytest.mark.parametrize(
    ("shape", "boundary", "steps"),
    [
        ((90,), "wrap", 70),
        ((70, 45), "reflect", 37),
        ((70, 45), "wrap", 20),
        ((40, 5, 6), "nearest", 3),
        ((70, 45), 2.0, 0),
    ],
)
def test_iterates_equal_those_in_memory(shape, boundary, steps):
    net = Network(Shunting(decay=0.1), Lattice(shape, boundary), inhibition=light((3,) * len(shape)) / 999)
    u = light(shape)
    np.testing.assert_array_equal(iterate(net, da.from_array(u, 20), steps), iterate(net, u, steps))


def test_parameters_and_weights_are_cropped_and_the_clamp_keeps_its_mean():
    cell = Membrane(v_rest=-light((70, 9)) / 1e4, v_scale=light((70, 9)))
    net = Network(cell, Lattice((70, 9), cnnsim.Clamp(0.1)), inhibition=light((70, 9, 3, 3)) * 1e-7)
    u, x0 = light(net.shape) * 1e-9, light(net.shape) / 999
    np.testing.assert_array_equal(iterate(net, u, 20, x0=da.from_array(x0, 9)), iterate(net, u, 20, x0=x0))
    rest, whole = settle(net, da.from_array(u, 9)), settle(net, u)
    assert np.asarray(rest.output) == pytest.approx(whole.output, rel=2e-8)


def test_several_states_keep_the_last_axis():
    net, x0 = Network(Pair(), Lattice(80), link=[0.2, 0, 0.3]), light((80, 2))
    np.testing.assert_array_equal(
        iterate(net, 1.0, 20, x0=da.from_array(x0, 10)), iterate(net, 1.0, 20, x0=x0)
    )


def test_many_steps_are_lazy_and_keep_the_chunks():
    net = Network(Shunting(), Lattice(4000), inhibition=[1, 0, 1])
    state = iterate(net, da.full(4000, np.nan, chunks=1000), 2000)
    assert state.chunksize == (1000,)
    with pytest.raises(ValueError, match="must be finite"):
        state.compute()


@pytest.mark.parametrize(("boundary", "rtol"), [("wrap", 1e-8), ("reflect", 1e-3), (3.0, 1e-8)])
def test_the_bound_holds_for_a_known_equilibrium_with_black_regions(boundary, rtol):
    net = Network(Shunting(decay=0.1), Lattice(3000, boundary), inhibition=[0.5, 0, 0.5])
    exact = 15 + light(3000) / 255
    exact[1100:2100] = 0
    u = exact * (0.1 + net.weights["inhibition"].apply(exact, net.clamped[0]))
    rest = settle(net, da.from_array(u, 500), rtol=rtol)
    assert rest.state.npartitions > 1
    assert rest.error_bound <= rtol
    assert (np.abs(rest.state.compute() - exact) <= rest.error_bound * exact).all()


def test_an_overlap_too_wide_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(block_equilibrium, "_MOST_CELLS", 100)
    net = Network(Shunting(decay=0.1), Lattice(1000), inhibition=[0.5, 0, 0.5])
    with pytest.raises(NotSettled, match="so far apart"):
        settle(net, da.from_array(light(1000) + 999, 130))


def test_a_cluster_gives_the_same_state(client):
    net, u = Network(Shunting(decay=0.1), Lattice((300, 40)), inhibition=RING), light((300, 40))
    lazy = da.from_array(u, 150)
    np.testing.assert_array_equal(iterate(net, lazy, 30).compute(scheduler=client), iterate(net, u, 30))
    assert iterate(net, lazy).compute(scheduler=client) == pytest.approx(settle(net, u).state, rel=1e-8)


@pytest.mark.parametrize(
    ("net", "level", "message"),
    [
        (Network(Shunting(decay=0), Lattice(9), inhibition=[1, 0, 1]), 1, "decay > 0"),
        (Network(Shunting(activation="x**2"), Lattice(9), inhibition=[1, 0, 1]), 1, "never rises"),
        (Network(ChuaYang(), Lattice(9), feedback=[1, 2, 1]), 1, "only shunts"),
        (Network(Shunting(), Lattice(9), inhibition=[1, 0, 1]), -1, "input ≥ 0"),
        (Network(Shunting(decay=1e-12), Lattice(9), inhibition=[1, 0, 0]), 1, "rounding"),
        (Network(Shunting(), nx.path_graph(9), inhibition=1), 1, "not a graph"),
        (Network(Shunting(), Lattice(8)), 1, "does not fit"),
    ],
)
def test_what_cannot_be_proven_is_refused_with_the_reason(net, level, message):
    for solver in (settle, iterate):
        with pytest.raises(ValueError, match=message):
            solver(net, da.full(9, level, chunks=3))


def test_a_lazy_equilibrium_is_shown_plotted_and_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(block_equilibrium, "_PLOTTED", 10)
    rest = settle(Network(Shunting(), Lattice((20, 20)), inhibition=RING), da.full((20, 20), 6, chunks=10))
    assert "shape=(20, 20)" in repr(rest)
    assert rest.plot().axes[0].images[0].get_array().shape == (10, 10)
    rest.save(tmp_path / "rest.npz")
    assert cnnsim.load(tmp_path / "rest.npz").output == pytest.approx(np.full((20, 20), 2), rel=1e-8)


def test_the_solvers_can_be_sent_to_a_process():
    assert pickle.loads(pickle.dumps(settle)) is settle


def test_next_to_no_decay_needs_no_trajectory():
    net, exact = Network(Shunting(decay=1e-12), Lattice((30, 30)), inhibition=RING), light((30, 30))
    rest = settle(net, exact * (1e-12 + net.weights["inhibition"].apply(exact, np.empty(0)).reshape(30, 30)))
    assert (rest.stats.method, rest.error_bound) == ("contraction", None)
    assert rest.state == pytest.approx(exact, rel=1e-8)


def test_a_small_residual_is_not_trusted_beside_a_slow_mode():
    # Raising the even cells and lowering the odd ones changes next to no rate.
    net = Network(Shunting(decay=1e-12), Lattice(50, "wrap"), inhibition=[0.5, 0, 0.5])
    form = Bilinear.of(net, np.array(1.0))
    wrong = Contraction(form).certify(np.tile([1.001, 1 / 1.001], 25)[None] * (1 - 5e-13))
    assert wrong.residual < 1e-14
    assert not Contraction(form).recovers(wrong, 1e-8)
