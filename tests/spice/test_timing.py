"""Netlists of networks that vary in time or have delays: against closed forms and `cnnsim.simulate`."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
import sympy
from examples import Kuramoto, almost_periodic, gap
from scipy.integrate import cumulative_simpson
from scipy.special import gammainc

import cnnsim
from cnnsim import Frames, Lattice, Network, Shunting, Signal, simulate, spice
from cnnsim.study.study import Study

pytestmark = pytest.mark.usefixtures("ngspice")


@dataclass(frozen=True)
class Linear(cnnsim.Cell):
    leak: float = 0.0
    gain: float = 1.0

    couplings = ("echo", "drive")

    def rate(self, x, echo, drive):
        return -self.leak * x + echo + drive

    def send(self, x, u):
        return self.gain * x, u


def line(size, cell=None, **options):
    return Network(cell or Linear(), Lattice(size), **options)


def integral(function, t):
    fine = np.linspace(0, t[-1], 200_001)
    return np.interp(t, fine, cumulative_simpson(function(fine), x=fine, initial=0))


@pytest.mark.extras
def test_an_almost_periodic_array_with_a_varying_delay_and_a_history_agrees():
    net, u, past = almost_periodic(Signal("1 + sin(t)/2"))
    assert gap(spice.simulate(net, u, 7, **past).state, simulate(net, u, 7, **past).state) < 1e-4


def test_formulas_are_written_as_expressions_of_time():
    net, u, _ = almost_periodic(0.0)
    text = str(spice.netlist(net, u, 100))
    assert "cos(1000000*time)" in text
    assert text.count("PWL") < 3


@pytest.mark.parametrize(
    "leak",
    [
        Signal("1 + k*sin(3*t)", k=[1, -2]),
        pytest.param(lambda t: 1 + np.array([1, -2]) * np.sin(3 * t), marks=pytest.mark.extras),
        Frames([0, 1, 1.002, 2], [[1, 2], [300, 0], [0.5, 1], [0, 3]]),
        Frames([0.5, 2], [1, 3], "linear") * Signal("1 + cos(t)"),
    ],
)
def test_a_parameter_may_vary(leak):
    run = spice.simulate(line(2, Linear(leak)), 0, 3, x0=1)
    t = (np.arange(6000) + 0.5) / 2000
    total = np.cumsum([np.broadcast_to(leak(time), 2) for time in t], axis=0)[59::60] / 2000
    assert gap(run.state[1:], np.exp(-total)) < 1e-4


def test_a_rate_may_take_the_time():
    class Forced(cnnsim.Cell):
        def rate(self, x, t):
            return sympy.sin(t) - x

    run = spice.simulate(Network(Forced(), Lattice(1)), 0, 10)
    assert gap(run.state[:, 0], (np.sin(run.t) - np.cos(run.t) + np.exp(-run.t)) / 2) < 1e-4


def test_a_narrow_pulse_in_a_formula_is_not_stepped_over():
    pulse = Signal("100*exp(-((t - 7.03)/0.004)**2)")
    area = 0.4 * np.sqrt(np.pi)
    assert spice.simulate(line(1, drive=1), pulse, 10).state[-1] == pytest.approx(area, rel=1e-4)
    assert spice.simulate(line(1, Linear(pulse)), 0, 10, x0=1).state[-1] == pytest.approx(
        np.exp(-area), rel=1e-4
    )


def test_a_membranes_capacitance_may_vary():
    net = Network(cnnsim.Membrane(capacitance=1e-12 * Signal("1 + 1e6*t")), Lattice(1))
    run = spice.simulate(net, 0, 4e-6, x0=0.1)
    assert gap(run.state[:, 0], 0.1 / (1 + 1e6 * run.t)) < 1e-4


@pytest.mark.parametrize("x0", [None, 2.0])
@pytest.mark.parametrize(
    "delay", [2.0, [2.0, 2.7], pytest.param(Signal("2.3 + sin(t)/5"), marks=pytest.mark.extras)]
)
def test_the_history_comes_out_of_the_line_first(delay, x0):
    if callable(delay) and x0:
        x0 = 1.001
    run = spice.simulate(line(2, echo=1, delays={"echo": delay}), 0, 2, x0=x0, history=np.cos)
    for i in range(2):
        lag = (lambda t: 2.3 + np.sin(t) / 5) if callable(delay) else lambda t: np.broadcast_to(delay, 2)[i]  # noqa: B023
        assert gap(run.state[:, i], (x0 or 1) + integral(lambda t: np.cos(t - lag(t)), run.t)) < 1e-4  # noqa: B023


def test_each_cell_may_have_its_own_delay_or_none():
    lags = np.array([0.0, 0.4, 1.3])
    run = spice.simulate(line(3, Linear(1.0), echo=-0.9, drive=1, delays={"echo": lags}), 1.0, 8)
    exact = sum((-0.9) ** k * gammainc(k + 1, np.maximum(run.t[:, None] - k * lags, 0)) for k in range(400))
    assert gap(run.state, exact) < 1e-4


def test_relays_with_their_own_delays_switch_on_time():
    class Relay(Linear):
        def send(self, x, u):
            return cnnsim.activate("sign", x), u

    lags = np.array([1.0, 0.7])
    run = spice.simulate(line(2, Relay(), echo=-1, delays={"echo": lags}), 0, 9, x0=0.37)
    assert gap(run.state, np.abs((run.t[:, None] + lags - 0.37) % (4 * lags) - 2 * lags) - lags) < 1e-4


def test_a_delayed_input_that_is_a_formula():
    run = spice.simulate(line(1, drive=1, delays={"drive": 2.0}), Signal("cos(5*t)"), 9)
    assert gap(run.state[:, 0], np.minimum(run.t, 2) + np.sin(5 * np.maximum(run.t - 2, 0)) / 5) < 1e-4


@pytest.mark.extras
def test_a_delay_that_grows_from_zero_gives_the_pantograph_series():
    run = spice.simulate(line(1, echo=-1, delays={"echo": Signal("t/2")}), 0, 3, x0=1)
    factors = np.cumprod([1, *(-(0.5**k) / (k + 1) for k in range(20))])
    assert gap(run.state[:, 0], np.polyval(factors[::-1], run.t)) < 1e-4


@pytest.mark.parametrize(
    "delay", [cnnsim.GammaDelay(1.5, 3), cnnsim.ExponentialDelay([1.0, 0.3]), cnnsim.UniformDelay(0.5, 2.0)]
)
def test_a_distributed_delay_keeps_an_exponential_solution(delay):
    # exp(s t) solves dx/dt = w (k * x)(t) if s = w K(s), where K is the density's Laplace transform.
    weights = np.diag(np.broadcast_to(0.4 / delay.transform(0.4), 2))
    net = Network.from_matrices(Linear(), echo=weights, delays={"echo": delay})
    run = spice.simulate(net, 0, 5, history=lambda t: np.exp(0.4 * t))
    assert gap(run.state, np.outer(np.exp(0.4 * run.t), [1, 1])) < 1e-4


def test_the_frequency_response_has_each_cells_delay():
    for delay in (np.array([0.5, 1.5]), cnnsim.GammaDelay(np.array([0.5, 1.5]), 2)):
        net = line(2, Linear(1.0), echo=-0.5, drive=1, delays={"echo": delay})
        response = spice.ac(net, 1.0, band=(0.01, 1))
        s = 2j * np.pi * response.frequency[:, None]
        late = np.exp(-s * delay) if isinstance(delay, np.ndarray) else delay.transform(s)
        assert np.allclose(response.gain, 1 / (s + 1 + 0.5 * late), rtol=1e-6)


@pytest.mark.extras
@pytest.mark.parametrize(
    "delay",
    [
        0.8,
        Signal("k + sin(t)/10", k=[0.3, 0.5, 0.7, 0.9]),
        cnnsim.UniformDelay(0, np.array([0.5, 1, 1.5, 2])),
        cnnsim.GammaDelay(0.8, 2),
    ],
)
def test_what_a_cell_sends_may_vary_too_and_pyspice_keeps_it(delay):
    cell = Linear(1.0, Signal("1 + sin(2*t)/2"))
    net = Network(cell, nx.cycle_graph(4), echo=-0.4, drive=0.3, delays={"echo": delay})
    u, past = [1, 0, 2, 0.5], {"history": lambda t: np.sin(t + np.arange(4))}
    deck = spice.netlist(net, u, 5, **past)
    assert deck.circuit
    assert gap(deck.run().state, simulate(net, u, 5, **past).state) < 1e-4


def test_nothing_that_needs_a_constant_network_takes_its_value_at_time_zero():
    fixed = Network(Shunting(), Lattice(3), inhibition=[0.5, 0, 0.5])
    for net in (fixed.replace(decay=Signal("1 + t")), fixed.replace(inhibition=lambda t: [0.5, 0, 0.5 + t])):
        for function, *arguments in [(spice.operating_point,), (spice.ac,)]:
            with pytest.raises(ValueError, match="varies"):
                function(net, 1.0, *arguments)
        for function, *arguments in [
            (spice.design, (0, 1)),
            (spice.netlist, 1, 5),
            (spice.fit, (0, 1), 5),
            (spice.noise, 1),
        ]:
            with pytest.raises(ValueError, match="varies"):
                function(net, *arguments, circuit="triode")
    with pytest.raises(ValueError, match="with_errors"):
        spice.design(fixed, (0, 1), circuit="triode").with_errors(fixed.replace(decay=Signal("1 + t")))
    for delay in (Signal("1 + sin(t)/2"), cnnsim.UniformDelay(0, 1)):
        with pytest.raises(ValueError, match="no operating point"):
            spice.ac(fixed.replace(delays={"inhibition": delay}), 1.0)


def test_angles_keep_their_accuracy_as_they_grow():
    # The difference obeys Adler's equation dφ/dt = 1.25 - sin φ.
    weights = [[0, 0.5], [0.5, 0]]
    run = spice.simulate(Network.from_matrices(Kuramoto(), sines=weights, cosines=weights), [10, 11.25], 30)
    exact = 2 * np.arctan(0.8 + 0.6 * np.tan(0.375 * run.t - np.arctan(4 / 3)))
    assert np.abs(np.exp(1j * np.diff(run.state)[:, 0]) - np.exp(1j * exact)).max() < 1e-4


def test_impulses_add_decaying_exponentials():
    kicks = {0: 1.0, 1: [2, -1], 1 + 1e-13: 0.5, 2.55: -3, 5: 1, 7: 9}
    run = spice.simulate(line(2, Linear(1.0)), 0, 5, impulses=kicks, t_eval=[0, 0.5, 1.001, 2.55, 4, 5])
    exact = sum(np.exp(at - run.t[:, None]) * (run.t[:, None] >= at) * kick for at, kick in kicks.items())
    assert gap(run.state, exact) < 1e-4


def test_an_impulse_comes_out_of_the_line_and_leaves_the_past_alone():
    run = spice.simulate(line(1, echo=1, delays={"echo": 2.0}), 0, 4, x0=0.5, impulses={0: 1, 1.5: -2})
    late = np.maximum(run.t - 2, 0)
    exact = 1.5 + run.t / 2 + late + late**2 / 4 - 2 * (run.t >= 1.5) - 2 * np.maximum(run.t - 3.5, 0)
    assert gap(run.state[:, 0], exact) < 1e-4


def test_impulses_that_a_circuit_cannot_make_are_refused():
    class Bounded(Linear):
        limits = {"x": (0, 1)}  # noqa: RUF012

    class Junction(cnnsim.Cell):
        physical = True

        def currents(self, x, u):
            return u - 1e-6 * x

        def capacitances(self, x):
            return 1e-12 * (1 + x**2)

    for net, change, options, message in [
        (line(1), lambda t, x: x, {}, "function of the state"),
        (line(1, Bounded()), 1, {}, "hard limits"),
        (line(1, Junction()), 1, {}, "capacitance of x depends"),
        (line(1, Shunting()), 1, {"circuit": "triode"}, "transistor circuit"),
        (line(1, echo=1, delays={"echo": Signal("1 + sin(t)/2")}), 1, {}, "cannot carry a jump"),
    ]:
        with pytest.raises(ValueError, match=f"impulses: .*{message}"):
            spice.netlist(net, 0, 2, impulses={1: change}, **options)


def test_a_cropped_study_still_varies():
    net = Network(Shunting(Signal("k + t", k=[1, 2, 3])), Lattice(3))
    assert Study(network=net, input=np.ones(3)).crop((slice(1, 3),)).network.cell.decay(1.0).tolist() == [
        3,
        4,
    ]


def test_what_a_line_cannot_do_is_refused():
    with pytest.raises(ValueError, match="256 taps"):
        spice.netlist(line(1, Linear(500.0), echo=1, delays={"echo": Signal("2 + sin(t)")}), 0, 9, x0=1)
    with pytest.raises(ValueError, match="cannot be negative"):
        spice.netlist(line(1, echo=1, delays={"echo": Signal("1 - t")}), 0, 9)
    with pytest.raises(ValueError, match="history: a netlist starts at time 0"):
        spice.netlist(line(1), 0, 1, history=spice.simulate(line(1, Linear(1.0)), 0, 1))
