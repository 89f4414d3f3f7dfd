"""The JAX rate against the engine's, and diffrax's gradients against the adjoint."""

from dataclasses import dataclass

import numpy as np
import pytest
from cases import CASES, CELLS, VARIANTS, build

import cnnsim
from cnnsim import Frames, Lattice, Network, Shunting, Signal, hardware, learn, spice
from cnnsim.backends import backend

approx = pytest.approx


def assert_same_rate(net, state, u, t=0.0, rtol=1e-11):
    rate = learn.jax_rate(net)
    packed = backend().rate(net.at(t), net.pack(state), net.per_cell(u, "u"))
    expected = np.moveaxis(packed, 0, -1).reshape(state.shape)
    for values in ({}, rate.parameters):
        found = np.asarray(rate(t, state, values | {"input": u}))
        assert found == approx(expected, abs=rtol * abs(expected).max())
    assert np.asarray(rate.output(state, t=t)) == approx(net.at(t).output(state), rel=1e-11, abs=1e-13)


@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_the_rate_is_that_of_the_engine(case, rng, jax):
    net, u, tau = build(*case, rng)
    assert_same_rate(net, cnnsim.simulate(net, u, tau, t_eval=[tau]).state[0], rng.permutation(u))


@pytest.mark.parametrize("cell", CELLS | VARIANTS)
def test_the_slopes_at_the_resting_state_are_finite(cell, rng, jax):
    net, u, _ = build(cell, "1-D", "clamp", rng)
    rate = learn.jax_rate(net)
    total = jax.grad(lambda x, values: rate(0, x, values).sum(), (0, 1))
    slopes = jax.tree.leaves(total(rate.start(), rate.parameters | {"input": u}))
    assert all(np.isfinite(slope).all() for slope in slopes)
    assert np.any(slopes[0])


def test_diffrax_keeps_to_hard_limits(rng, jax):
    import diffrax

    net, u = (
        Network(cnnsim.FullRange(), Lattice(6), feedback=[0.2, 1.2, 0.3], control=[2]),
        rng.normal(size=6),
    )
    rate, steps = learn.jax_rate(net), diffrax.PIDController(rtol=1e-8, atol=1e-10)
    term, x = diffrax.ODETerm(rate), rate.start()
    for values in ({"input": u}, {"input": -u}):
        x = diffrax.diffeqsolve(term, diffrax.Bosh3(), 0, 2, None, x, values, stepsize_controller=steps).ys[0]
    expected = cnnsim.simulate(net, Frames([0, 2], [u, -u]), 4, t_eval=[2, 4], rtol=1e-9).output
    assert np.isclose(expected[0] * expected[1], -1).any()
    assert np.asarray(rate.output(x)) == approx(expected[1], abs=1e-5)


@pytest.mark.parametrize("boundary", ["reflect", "wrap", 0.3])
def test_a_kernel_that_is_larger_than_the_array(boundary, rng, jax):
    net = Network(Shunting(), Lattice((2, 3), boundary), inhibition=rng.random((9, 9)))
    assert_same_rate(net, *rng.random((2, 2, 3)))


@pytest.mark.parametrize("t", [-1, 0.0, 0.4, 1.0, 1.7, 5])
def test_values_that_vary_in_time(t, rng, jax):
    cell = Shunting(
        Frames([0, 1, 2], rng.random((3, 4)), "linear") + Signal("step(t - 1) + mod(t, 0.7)"),
        "exponential",
        beta=Frames([0, 1], [1, 2]),
    )
    net = Network(cell, Lattice(4), inhibition=[1, 0, 2] * Signal("2 + sin(t)") + [0, 1, 0])
    assert_same_rate(net, *rng.random((2, 4)), t)


def test_a_graph_with_virtual_cells_and_a_flawed_chip(rng, jax):
    net, u, _ = build("shunting", "2-D", "clamp", rng)
    graph = Network(net.cell, net.graph(), inhibition="inhibition")
    chip = hardware.fabricate(graph, {"inhibition": 0.1, "input": 0.1}, swing=(0, 0.5), stuck=0.2, seed=1)
    assert_same_rate(chip, chip.unpack(chip.pack(rng.random(15))), u)


def test_a_characterised_array(subthreshold_design, ngspice, rng, jax):
    array, u = spice.characterise(subthreshold_design), rng.uniform(0.2, 1, (6, 6))
    state = cnnsim.simulate(array, u, 0.5, t_eval=[0.5]).state[0]
    assert_same_rate(array, state, u, rtol=1e-9)
    assert np.isnan(learn.jax_rate(array, [])(0, state + 100, {"input": u})).any()


@pytest.mark.parametrize(
    "case",
    [("reversal potentials", "2-D", "clamp"), ("two states", "directed", ""), ("chua-yang", "1-D", "wrap")],
    ids=" ".join,
)
def test_diffrax_has_the_gradient_of_the_adjoint(case, rng, jax):
    import diffrax

    net, u, tau = build(*case, rng)
    rate, target = learn.jax_rate(net), rng.random(net.shape)
    x0 = cnnsim.simulate(net, u / 2, tau / 9, t_eval=[tau / 9]).state[0]

    def loss(values, x0):
        steps = diffrax.PIDController(rtol=1e-11, atol=1e-13)
        run = diffrax.diffeqsolve(
            diffrax.ODETerm(rate), diffrax.Tsit5(), 0, tau, None, x0, values, stepsize_controller=steps
        )
        return ((rate.output(run.ys[-1], values) - target) ** 2).mean()

    value, (theirs, by_start) = jax.jit(jax.value_and_grad(loss, (0, 1)))(rate.parameters | {"input": u}, x0)
    expected, ours = learn.gradient(net, u, target, tau, x0=x0, rtol=1e-9)
    assert value == approx(expected, rel=1e-7)
    assert theirs.keys() | {"x0"} == ours.keys()
    for name, slope in (theirs | {"x0": by_start}).items():
        mine = ours[name][net.matrix(name).nonzero()] if hasattr(ours[name], "tocsr") else ours[name]
        assert np.asarray(slope) == approx(mine, abs=1e-5 * np.abs(mine).max()), name


def test_a_batch_in_single_precision_and_the_network_back(rng, jax):
    net = Network(Shunting(0.5), Lattice(4), inhibition=[0, 0, 0])
    changes, (x, u) = {"inhibition": np.array([1.0, 0, 0])}, rng.random((2, 3, 4))
    with jax.enable_x64(False):
        rate = learn.jax_rate(net)
        found = jax.vmap(lambda x, u: rate(0, x, changes | {"input": u}))(x, u)
    assert found.dtype == np.float32
    assert np.asarray(found) == approx(u - (0.5 + x[:, [0, 0, 1, 2]]) * x, abs=1e-6)
    assert rate.network(changes).weights["inhibition"].kernel.tolist() == [1, 0, 0]


@dataclass(frozen=True)
class Derived(cnnsim.Cell):
    tau: float = 2.0

    def __post_init__(self):
        super().__post_init__()
        object.__setattr__(self, "speed", 1 / self.tau)

    def rate(self, x, u):
        return self.speed * (u - x)


def test_what_jax_cannot_follow_is_refused(jax):
    line, net = Lattice(3), Network(Shunting(), Lattice(3), inhibition=[1, 0, 1])
    assert "tau" not in learn.jax_rate(Network(Derived(), line)).parameters
    rate = learn.jax_rate(net)
    for call, message in [
        (lambda: learn.jax_rate(Network(Derived(), line), "tau"), "computes speed from tau"),
        (lambda: learn.jax_rate(Network(Shunting(lambda t: 1 + t), line)), "decay is a Python function"),
        (lambda: learn.jax_rate(net.replace(delays={"inhibition": 1})), "does not cover delays"),
        (lambda: rate(0, np.ones(3), rate.parameters), "expected a dict such as"),
        (lambda: rate(0, np.ones(3), {"input": 1, "leak": 1}), "'leak' is none of"),
        (lambda: rate(0, np.ones(3), {"input": np.ones(2)}), r"expected the shape \(3,\)"),
        (lambda: rate(0, np.ones(4), {"input": 1}), "x: expected a state"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
