"""Parameters and weights that vary in time, against closed forms and SciPy on equations written out."""

import pickle
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import solve_ivp

from cnnsim import (
    Cell,
    ChuaYang,
    ExponentialDelay,
    Frames,
    GammaDelay,
    Lattice,
    Membrane,
    Network,
    Shunting,
    Signal,
    UniformDelay,
    analysis,
    hardware,
    iterate,
    settle,
    simulate,
)

LINE, U, TIMES = Lattice(3, 0), np.array([1.0, 2.0, 3.0]), np.linspace(0, 6, 13)


def shunting_line(decay, kernel):
    """Three cells with a black boundary. Both arguments are functions of time."""

    def rate(t, x):
        near = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), 3)
        return U - (decay(t) + (near * kernel(t)).sum(axis=1)) * x

    return solve_ivp(rate, (0, 6), np.zeros(3), t_eval=TIMES, rtol=1e-11, atol=1e-13, max_step=0.05).y.T


def assert_follows(net, decay, kernel, **options):
    run = simulate(net, U, 6, t_eval=TIMES, **options)
    assert run.state == pytest.approx(shunting_line(decay, kernel), abs=1e-5)


def test_arithmetic_gives_the_values_of_the_same_arithmetic():
    wave = Signal("sin(t)")
    signal = (2 - [1, 2] * wave) ** 2 / (3 + Signal(np.cos)) + abs(-wave) * np.array([1, 0])
    expected = (2 - np.sin(4) * np.array([1, 2])) ** 2 / (3 + np.cos(4)) + [abs(np.sin(4)), 0]
    assert pickle.loads(pickle.dumps(signal))(4.0) == pytest.approx(expected)
    assert Signal([["t", 2], ["t^2", "t"]])(3.0).tolist() == [[3, 2], [9, 3]]


@pytest.mark.parametrize(
    ("formula", "message"),
    [("sin(x)", "'x' is not understood; use a formula in t"), ([["t"], ["t", 1]], "regular array")],
)
def test_a_bad_formula_is_named(formula, message):
    with pytest.raises(ValueError, match=message):
        Signal(formula)


def wave(t):
    return 2 + np.sin(U * t)


@pytest.mark.parametrize("method", ["auto", "ESDIRK4", "Radau"])
@pytest.mark.parametrize("decay", [Signal("2 + sin(w*t)", w=U), wave], ids=["formula", "function"])
def test_a_parameter_varies(decay, method):
    net = Network(Shunting(decay), LINE, inhibition=[1, 0, 1])
    assert_follows(net, wave, lambda t: [1, 0, 1], method=method)


def test_frames_of_a_parameter_are_not_stepped_over():
    decay = Frames([0, 50, 50.001], [1, 1001, 1])
    run = simulate(Network(Shunting(decay), Lattice(1)), 1, 50.001, x0=1)
    assert run.state[-1, 0] == pytest.approx(1 / 1001 + 1000 / 1001 * np.exp(-1.001), rel=1e-6)


def taps(t):
    return np.array([1 + np.cos(t) / 2, 0, np.sin(t) ** 2])


@pytest.mark.parametrize(
    "kernel", [Signal(["1 + cos(t)/2", 0, "sin(t)^2"]), taps], ids=["formulas", "function"]
)
def test_each_weight_varies_in_its_own_way(kernel):
    net = pickle.loads(pickle.dumps(Network(Shunting(), LINE, inhibition=kernel)))
    assert_follows(net, lambda t: 1, taps)
    assert_follows(net.replace(inhibition=[1, 0, 2]), lambda t: 1, lambda t: [1, 0, 2])


GAIN, PATH = Signal("1 + cos(t)/2"), nx.path_graph(3)


@pytest.mark.parametrize(
    "net",
    [
        Network(Shunting(), LINE, inhibition=[1, 0, 1] * GAIN),
        Network(Shunting(), PATH, inhibition=GAIN),
        Network(Shunting(), PATH, inhibition="weight" * GAIN),
        Network.from_matrices(Shunting(), inhibition=nx.to_numpy_array(PATH) * GAIN),
        Network.from_matrices(Shunting(), inhibition=sparse.csr_array(nx.to_numpy_array(PATH)) * GAIN),
        Network.from_matrices(Shunting(), inhibition=lambda t: nx.to_numpy_array(PATH) * GAIN(t)),
    ],
    ids=["kernel", "graph", "attribute", "matrix", "sparse", "function"],
)
def test_all_weights_vary_together(net):
    assert_follows(net, lambda t: 1, lambda t: np.array([1, 0, 1]) * (1 + np.cos(t) / 2))


@dataclass(frozen=True)
class Ramp(Cell):
    tau: float = 1.0

    def __post_init__(self):
        object.__setattr__(self, "speed", 1 / self.tau)

    def rate(self, x, t):
        return t * self.speed


def test_a_rate_takes_the_time_and_values_derived_from_a_signal():
    run = simulate(Network(Ramp(Signal("1 + t^2")), Lattice(1)), 0, 3)
    assert run.state[:, 0] == pytest.approx(np.log1p(run.t**2) / 2, abs=1e-6)


def test_a_resting_voltage_varies():
    run = simulate(Network(Membrane(1.0, 1.0, v_rest=Signal("1 + t")), Lattice(1)), 0, 3)
    assert run.state[:, 0] == pytest.approx(run.t + np.exp(-run.t), abs=1e-6)


@pytest.mark.parametrize("call", [settle, iterate, analysis.equilibria, hardware.sensitivity])
def test_what_needs_a_constant_network_says_so(call):
    with pytest.raises(ValueError, match="varies in time"):
        call(Network(Shunting(), LINE, inhibition=[1, 0, 1] * GAIN), U)


def test_any_network_takes_delays():
    net = Network(ChuaYang(0.3), Lattice(1), feedback=-0.5, delays={"feedback": 2})
    # Until the delay has passed, the cell receives its start.
    assert simulate(net, 0, 2, x0=1).state[-1, 0] == pytest.approx(-0.2 + 1.2 * np.exp(-2), abs=1e-6)
    assert net.replace(bias=0).delays == hardware.fabricate(net, {"input": 0.1}).delays == {"feedback": 2}
    assert net.replace(feedback_delay=3).delays == {"feedback": 3}
    chip = hardware.fabricate(net, {"input": 0.1}).replace(
        delays={"feedback": 0, "control": GammaDelay(4, 2)}
    )
    assert chip.delays == chip.nominal.delays == {"control": GammaDelay(4, 2)}
    with pytest.raises(ValueError, match="'inhibition' is none of the couplings"):
        net.replace(delays={"inhibition": 1})


@pytest.mark.parametrize(
    ("delay", "density"),
    [
        (ExponentialDelay(2), lambda t: np.exp(-t / 2) / 2),
        (GammaDelay(2, 2), lambda t: t * np.exp(-t)),
        (UniformDelay(0.5, 1.5).with_mean(2), lambda t: (abs(t - 2) < 1) / 2),
    ],
)
def test_a_distributions_transform_is_that_of_its_density(delay, density):
    t, s = (np.arange(60_000) + 0.5) / 1000, 0.1 + 2j
    assert delay.transform(s) == pytest.approx((density(t) * np.exp(-s * t)).sum() / 1000, abs=1e-6)
