"""Distributed delays, against closed forms and a direct quadrature of the past."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import expm

from cnnsim import (
    Cell,
    ChuaYang,
    ExponentialDelay,
    Frames,
    GammaDelay,
    Lattice,
    Membrane,
    Network,
    NotSettled,
    Shunting,
    Signal,
    UniformDelay,
    load,
    settle,
    simulate,
)


@dataclass(frozen=True)
class Linear(Cell):
    leak: float = 1.0
    couplings = ("w",)

    def rate(self, x, u, w):
        return u - self.leak * x + w


def linear(delay, w=-2.0, leak=1.0, cells=1):
    return Network(Linear(leak), Lattice(cells), w=w, delays={"w": delay})


@pytest.mark.parametrize("method", ["auto", "ESDIRK4", "LSODA"])
def test_a_gamma_delay_follows_its_linear_system(method):
    run = simulate(linear(GammaDelay(1.0, 2)), 0, 6, x0=1, method=method)
    matrix = np.array([[-1, 0, -2], [2, -2, 0], [0, 2, -2]])
    assert run.state.shape == run.output.shape == (101, 1)
    assert run.state[:, 0] == pytest.approx([expm(matrix * t)[0].sum() for t in run.t], abs=3e-6)


MEANS = np.array([0.5, 1.0, 2.0])


@pytest.mark.parametrize(
    "delay",
    [
        GammaDelay(1.0, 2),
        GammaDelay(MEANS, 2),
        UniformDelay(0.5, 2),
        UniformDelay(MEANS / 2, 2 * MEANS),
        UniformDelay(0, 1),
    ],
    ids=str,
)
def test_a_history_that_solves_the_equation_goes_on_solving_it(delay):
    """The input is chosen so that x = cos(t) solves the equation at all times."""
    gain = 1j + 1 + 0.5 * delay.transform(1j)
    u = Signal("a*cos(t) - b*sin(t)", a=gain.real, b=gain.imag)
    run = simulate(linear(delay, -0.5, cells=3), u, 8, history=np.cos)
    assert run.state == pytest.approx(np.cos(run.t)[:, None].repeat(3, 1), abs=5e-6)


def by_quadrature(density, reach, rate, sums, past, t_end, h):
    """Heun's method, with the trapezoidal rule over the past."""
    ages = np.arange(round(reach / h) + 1) * h
    weights = density(ages) * h * np.r_[0.5, np.ones(len(ages) - 2), 0.5]
    x, n = past(0.0), len(ages)
    totals = np.zeros((n + round(t_end / h), len(x)))
    totals[:n] = [sums(past(-age)) for age in ages[::-1]]
    for k in range(round(t_end / h)):
        first = rate(k * h, x, weights[::-1] @ totals[k : k + n])
        totals[k + n] = sums(x + h * first)
        x = x + h / 2 * (first + rate(k * h + h, x + h * first, weights[::-1] @ totals[k + 1 : k + 1 + n]))
        totals[k + n] = sums(x)
    return x


@pytest.mark.parametrize("topology", ["lattice", "graph"])
@pytest.mark.parametrize(
    ("delay", "density", "reach"),
    [(GammaDelay(0.5, 3), lambda s: 108 * s**2 * np.exp(-6 * s), 5), (UniformDelay(0, 1), np.ones_like, 1)],
    ids=["gamma", "uniform"],
)
def test_a_shunting_line_with_varying_weights_agrees_with_quadrature(delay, density, reach, topology):
    u, gain = np.array([1.0, 2, 3]), Signal("1 + cos(t)/2")
    where, weights = (Lattice(3, 0), [1, 0, 1] * gain) if topology == "lattice" else (nx.path_graph(3), gain)
    net = Network(Shunting(activation="tanh"), where, inhibition=weights, delays={"inhibition": delay})
    problem = (
        lambda t, x, total: u - (1 + (1 + np.cos(t) / 2) * total) * x,
        lambda x: np.convolve(np.tanh(x), [1, 0, 1], "same"),
        past := lambda t: 1 + np.sin(u * t),
    )
    coarse, fine = (by_quadrature(density, reach, *problem, 3, h) for h in (0.01, 0.005))
    assert simulate(net, u, 3, history=past).state[-1] == pytest.approx(fine + (fine - coarse) / 3, abs=3e-6)


def test_a_chain_of_filters_leaves_zero_under_an_input_that_starts_at_zero():
    run = simulate(linear(GammaDelay(1.0, 6), w=1e-9), Signal("t^2"), 3)
    assert run.state[:, 0] == pytest.approx(run.t**2 - 2 * run.t + 2 - 2 * np.exp(-run.t), abs=1e-5)
    assert run.stats.steps < 300


def test_a_uniform_delay_leaves_no_offset_however_long_the_run():
    run = simulate(linear(UniformDelay(0.5, 2), -0.5), Signal("sin(3*t)*step(2000 - t)"), 2200, x0=1)
    assert abs(run.state[-1, 0]) < 1e-12


@pytest.mark.parametrize("delay", [GammaDelay(1.0, 2), UniformDelay(0.5, 2)], ids=str)
def test_a_saved_run_goes_on_exactly(delay, tmp_path):
    net = linear(delay)
    simulate(net, 1, 3, x0=2, rtol=1e-10).save(tmp_path / "run.npz")
    earlier = load(tmp_path / "run.npz")
    whole = simulate(net, 1, 6, x0=2, rtol=1e-10).state[-1]
    assert simulate(net, 1, 6, history=earlier, rtol=1e-10).state[-1] == pytest.approx(whole, abs=1e-8)
    with pytest.raises(ValueError, match="same distributed delays"):
        simulate(net.replace(w_delay=3), 1, 6, history=earlier)


def test_a_delay_on_the_input_smooths_a_step():
    net = Network(ChuaYang(), Lattice(1), control=1, delays={"control": ExponentialDelay(1)})
    run = simulate(net, Frames([0, 1], [0, 1]), 6, dtype=np.float32)
    since = (run.t - 1).clip(0)
    assert run.state.dtype == np.float32
    assert run.state[:, 0] == pytest.approx(1 - (1 + since) * np.exp(-since), abs=1e-5)


def test_a_very_short_delay_hands_over_to_the_implicit_method():
    run = simulate(linear(GammaDelay(1e-8, 2)), 0, 2, x0=1)
    assert "ESDIRK4" in run.stats.method
    assert run.state[:, 0] == pytest.approx(np.exp(-3 * run.t), abs=1e-5)


def test_a_membrane_agrees_with_its_normalised_form():
    def run(cell, scale, volts, **options):
        delays = {"inhibition": GammaDelay(2 * scale, 2)}
        net = Network(cell, Lattice(3), inhibition=np.array([1, 0, 1]) * scale, delays=delays)
        return simulate(net, 3 * scale, 9 * scale, **options).state - volts

    assert run(Membrane(v_rest=0.2), 1e-6, 0.2, atol=1e-7) == pytest.approx(run(Shunting(), 1, 0), abs=1e-5)


@pytest.mark.parametrize("delay", [GammaDelay(1.0, 2), UniformDelay(0.5, 2)], ids=str)
def test_settle_finds_the_equilibrium(delay):
    assert settle(linear(delay, -0.5), 3).state == pytest.approx([2], rel=1e-8)


def test_settle_does_not_return_an_equilibrium_that_the_delay_makes_unstable():
    """(s + 1)³ + k has roots on the right for k > 8."""
    net = Network(ChuaYang(), Lattice(1), feedback=-9, delays={"feedback": GammaDelay(2.0, 2)})
    assert settle(net.replace(feedback=-7), 0, x0=0.1).state == pytest.approx([0], abs=1e-8)
    with pytest.raises(NotSettled, match="oscillates"):
        settle(net, 0, x0=0.1)


def test_what_has_no_meaning_is_refused():
    with pytest.raises(ValueError, match="mean of a distributed delay cannot vary"):
        linear(GammaDelay(1.0, 2)).replace(w_delay=Signal("2 + sin(t)"))
    with pytest.raises(ValueError, match="average over the distributed delay does not converge"):
        simulate(linear(GammaDelay(1.0, 2)), 0, 1, history=lambda t: np.exp(-3 * t))


@pytest.mark.parametrize(
    ("delay", "message"), [(UniformDelay(0, 1e-9), "steps"), (UniformDelay(1, 1 + 1e-13), "rounding")]
)
def test_a_uniform_delay_that_a_run_cannot_resolve_is_refused(delay, message):
    with pytest.raises(ValueError, match=f"{message}.*single delay"):
        simulate(linear(delay), 1.0, 10)
