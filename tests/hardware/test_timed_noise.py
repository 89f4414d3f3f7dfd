"""Noisy transients with delays and varying coefficients, against closed forms and `simulate`."""

from dataclasses import dataclass

import numpy as np
import pytest
from examples import gap
from scipy.constants import Boltzmann
from scipy.integrate import quad

from cnnsim import Cell, Frames, GammaDelay, Lattice, Membrane, Network, Signal, UniformDelay, simulate
from cnnsim.hardware import simulate_noise

MANY = Lattice(40_000)


@dataclass(frozen=True)
class Echo(Cell):
    """dx = (-leak x + echo + drive) dt + sqrt(strength) dW."""

    leak: float = 1.0
    strength: float = 1.0

    couplings = ("echo", "drive")

    def rate(self, x, echo, drive):
        return -self.leak * x + echo + drive

    def send(self, x, u):
        return x, u

    def noise_sources(self):
        return [(2 * self.strength, 1)]


def end(net, t_end, u=0.0, **options):
    return simulate_noise(net, u, t_end, t_eval=[t_end], seed=0, **options).state[0]


def echo(delay, leak=1.0, gain=-2.0, lattice=MANY):
    return Network(Echo(leak), lattice, echo=gain, delays={"echo": delay})


def stationary_variance(a, b, delay):
    """Of dx = -(a x + b x(t - delay)) dt + dW for b > |a| (Küchler and Mensch 1992)."""
    omega = np.sqrt(b * b - a * a)
    return (1 + b * np.sin(omega * delay) / omega) / (2 * (a + b * np.cos(omega * delay)))


@pytest.mark.parametrize(("leak", "delay"), [(1.0, 0.7), (0.0, 0.4), (1.0, 0.03)])
def test_a_delayed_cell_has_the_variance_of_the_closed_form(leak, delay):
    assert end(echo(delay, leak), 10).var() == pytest.approx(stationary_variance(leak, 2, delay), rel=0.025)


def test_each_cell_has_the_variance_of_its_own_delay():
    delays = np.linspace(0, 0.7, 40_000)
    squares = end(echo(delays), 10) ** 2 / stationary_variance(1, 2, delays)
    assert squares.reshape(2, -1).mean(axis=1) == pytest.approx(1, rel=0.03)


@pytest.mark.extras
@pytest.mark.parametrize(
    "delay", [GammaDelay(0.8), GammaDelay(0.8, 4), UniformDelay(0, 1.6), UniformDelay(0.5, 1)]
)
def test_a_distributed_delay_has_the_variance_of_its_spectrum(delay):
    spectrum = quad(lambda w: abs(1j * w + 1 + 2 * delay.transform(1j * w)) ** -2, 0, 200, limit=500)[0]
    assert end(echo(delay), 12).var() == pytest.approx((spectrum + 1 / 200) / np.pi, rel=0.025)


@pytest.mark.extras
@pytest.mark.parametrize(
    "delay",
    [
        1.0,
        1e-3,
        [0, 0.4, 1.3],
        Signal("1 + sin(2*t)"),
        Frames([0, 3], [2, 0.5]),
        GammaDelay(1.0, 3),
        UniformDelay(0, 2),
    ],
)
@pytest.mark.parametrize(
    "u", [Frames([0, 1, 1.01, 4], [0, 100, 0, 1]), Signal("sin(3*t)")], ids=["pulse", "wave"]
)
def test_without_noise_the_run_is_that_of_simulate(delay, u):
    couplings = {"echo": [-1, 0, 0.5] * Signal("1 + cos(t)/2"), "drive": [0, 1, 0.5]}
    net = Network(Echo(strength=0), Lattice(3, 0), delays=dict.fromkeys(couplings, delay), **couplings)
    times = [2.5, 5, 8]
    assert gap(simulate_noise(net, u, 8, t_eval=times).state, simulate(net, u, 8, t_eval=times).state) < 1e-3


@pytest.mark.extras
def test_a_switched_resistor_leaves_kt_over_c():
    switch = Frames([0, 1e-6], [1e-3, 1e-12])
    for leak in (switch, Signal("1e-6*(1 + sin(3e6*t))")):
        volts = end(Network(Membrane(1e-12, leak), MANY), 1e-5)
        assert volts.var() / (Boltzmann * 300 / 1e-12) == pytest.approx(1, rel=0.025)


@pytest.mark.extras
@pytest.mark.parametrize("strength", [Signal("1 + cos(2*pi*t)"), Frames([0, 99.9, 99.95], [0, 30, 0])])
def test_noise_whose_strength_alone_varies(strength):
    # A hundredth of the run is exactly one period.
    expected = quad(lambda t: strength(t) * np.exp(-6 * (100 - t)), 95, 100, points=[99.9, 99.95])[0]
    samples = end(Network(Echo(3.0, strength), Lattice(10_000)), 100)
    assert samples.var() == pytest.approx(expected, rel=0.04)


@pytest.mark.extras
@pytest.mark.parametrize(
    "delay", [1.0, [0, 0.4, 1.3], Signal("1 + sin(2*t)"), GammaDelay(1.0, 3), UniformDelay(0, 2)]
)
@pytest.mark.parametrize("x0", [None, 2.0])
def test_a_history_is_read_as_simulate_reads_it(delay, x0):
    net = Network(Echo(strength=0), Lattice(3, 0), echo=[-1, 0, 0.5], delays={"echo": delay})
    options = {"x0": x0, "history": lambda t: np.cos([t, 2 * t, 3 * t]) + (t < -0.3), "t_eval": [0, 1, 3]}
    assert gap(simulate_noise(net, 0, 3, **options).state, simulate(net, 0, 3, **options).state) < 1e-3


def test_only_the_part_of_a_long_history_that_is_read_is_fitted():
    net = Network(Echo(strength=0), Lattice(3, 0), echo=[-1, 0, 0.5], delays={"echo": 1e6})
    options = {"history": np.cos, "t_eval": [0, 1, 3]}
    assert gap(simulate_noise(net, 0, 3, **options).state, simulate(net, 0, 3, **options).state) < 1e-3
