"""The small-signal response with delays, against closed forms and ngspice."""

import numpy as np
import pytest
from examples import Adapting, gap

from cnnsim import ChuaYang, GammaDelay, Lattice, Network, Shunting, Signal, UniformDelay, spice
from cnnsim.analysis import small_signal
from cnnsim.analysis.delayed_waves import unstable_wave

OMEGA = np.array([[-2.0], [0.0], [0.7], [5.0]])


def chua_yang(kernel, **delays):
    return Network(ChuaYang(), Lattice(8, "wrap"), feedback=kernel, control=[0, 1, 0.5], delays=delays)


@pytest.mark.parametrize(
    ("delay", "factor"),
    [
        (1.5, np.exp(-1.5j * OMEGA)),
        (GammaDelay(1.0, 2), (1 + 0.5j * OMEGA) ** -2),
        (UniformDelay(1, 3), np.exp(-2j * OMEGA) * np.sinc(OMEGA / np.pi)),
    ],
)
def test_each_coupling_is_multiplied_by_the_transform_of_its_delay(delay, factor):
    k, kernel = np.linspace(-3, 3, 7), [-0.6, 0, 0.2]
    found = small_signal(chua_yang(kernel, feedback=delay, control=0.3), 0.0)
    feedback, control = -0.6 * np.exp(-1j * k) + 0.2 * np.exp(1j * k), 1 + 0.5 * np.exp(1j * k)
    expected = control * np.exp(-0.3j * OMEGA) / (1j * OMEGA + 1 - feedback * factor)
    assert gap(found.frequency_response(k, omega=OMEGA), expected) < 1e-12
    assert gap(found.impulse_response, small_signal(chua_yang(kernel), 0.0).impulse_response) < 1e-12


@pytest.mark.extras
@pytest.mark.parametrize("cell", [Shunting(), Adapting()])
def test_ngspice_finds_the_same_response(cell, ngspice):
    net = Network(cell, Lattice(8, "wrap"), inhibition=[0.8, 0, 0.1], delays={"inhibition": 1.2})
    circuit = spice.ac(net, 2.0, np.eye(8)[0], band=(0.02, 2))
    waves = np.fft.fft(circuit.gain.reshape(len(circuit.frequency), 8, -1)[..., 0])
    k, omega = 2 * np.pi * np.arange(8) / 8, 2 * np.pi * circuit.frequency[:, None]
    assert gap(small_signal(net, 2.0).frequency_response(k, omega=omega), waves) < 1e-5


def test_a_wave_that_the_delay_makes_unstable_is_named():
    # The wave of π rad/cell follows dx/dt = -x - 2 x(t - τ), which is stable below τ = 1.2092.
    assert small_signal(chua_yang([0.5, -1, 0.5], feedback=1.209), 0.0).dc_gain == pytest.approx(1.5)
    with pytest.raises(ValueError, match=r"wave of \(3\.1\d\) rad/cell does not decay with these delays"):
        small_signal(chua_yang([0.5, -1, 0.5], feedback=1.2094), 0.0)


def test_stability_under_a_gamma_delay_is_that_of_its_filters():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(60):
        prompt, late = rng.normal(size=(2, 2, 2)) + 0.3j * rng.normal(size=(2, 2, 2))
        prompt, one, zero = prompt - np.eye(2), np.eye(2), np.zeros((2, 2))
        whole = np.block([[prompt, zero, late], [one, -one, zero], [zero, one, -one]])
        verdicts.append(np.linalg.eigvals(whole).real.max() < 0)
        found = unstable_wave(np.array([[prompt], [late]]), [0.0, GammaDelay(2.0, 2)])
        assert (found is None) == verdicts[-1]
    assert 10 < sum(verdicts) < 50


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (chua_yang(0.5, feedback=Signal("2 + sin(t)")), "delay of feedback varies in time"),
        (chua_yang(0.5, feedback=np.arange(8)), "feedback_delay differs from cell to cell"),
        (chua_yang(Signal("sin(t)/2")), "varies in time"),
    ],
)
def test_a_network_without_a_frequency_response_is_refused(net, message):
    with pytest.raises(ValueError, match=message):
        small_signal(net, 0.0)
