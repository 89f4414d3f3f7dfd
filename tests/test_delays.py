"""Delayed couplings: against closed forms and ngspice, and in every function that takes a network."""

# ruff: noqa: RUF012
import inspect
import math
import tracemalloc
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from examples import gap
from scipy.special import gammainc

import cnnsim
from cnnsim import Frames, Lattice, Network, NotSettled, analysis, hardware, settle, simulate, spice


@dataclass(frozen=True)
class Linear(cnnsim.Cell):
    lag: float = 1.0
    input_lag: float = 0.0
    leak: float = 1.0

    couplings = ("echo", "drive")
    delays = {"echo": "lag", "drive": "input_lag"}

    def rate(self, x, echo, drive):
        return -self.leak * x + echo + drive

    def send(self, x, u):
        return x, u


@dataclass(frozen=True)
class LateChuaYang(cnnsim.ChuaYang):
    lag: float = 2.0
    input_lag: float = 0.0

    delays = {"feedback": "lag", "control": "input_lag"}


@dataclass(frozen=True)
class LateMembrane(cnnsim.Membrane):
    lag: float = 0.7e-6

    delays = {"inhibition": "lag"}


@dataclass(frozen=True)
class ThreeWays(cnnsim.Cell):
    short: float = 0.3
    long: float = 1.1

    states = ("v", "w")
    couplings = ("prompt", "soon", "late")
    delays = {"soon": "short", "late": "long"}

    def rate(self, v, w, u, prompt, soon, late):
        return u - v - w + prompt + soon, (v - w + late) / 2

    def send(self, v, w, u):
        return v, w, cnnsim.activate("tanh", v + u)


def lone(cell, **weights):
    return Network(cell, Lattice(1), **weights)


def step_response(t, gain, lag):
    """Of dx/dt = -x + gain x(t - lag) + 1 from rest, by the method of steps."""
    return sum(gain**k * gammainc(k + 1, np.maximum(t - k * lag, 0)) for k in range(400))


@pytest.mark.parametrize("lag", [2.0, 0.37, 0.01, 1e-4, 1e-9])
def test_a_delayed_cell_follows_the_method_of_steps_at_a_cost_that_no_short_delay_raises(lag):
    run = simulate(lone(Linear(lag), echo=-0.9, drive=1), 1.0, 10)
    assert gap(run.state[:, 0], step_response(run.t, -0.9, lag)) < 1e-5
    assert run.stats.steps < 300


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_state_is_x0_before_time_zero(dtype):
    run = simulate(lone(Linear(leak=0.0), echo=-1), 0, 8, x0=1, dtype=dtype)
    exact = sum((-1) ** k * np.maximum(run.t - k + 1, 0) ** k / math.factorial(k) for k in range(10))
    assert gap(run.state[:, 0], exact) < 1e-5


def test_a_tighter_tolerance_is_met():
    run = simulate(lone(Linear(0.7), echo=-0.9, drive=1), 1.0, 10, rtol=1e-10)
    assert gap(run.state[:, 0], step_response(run.t, -0.9, 0.7)) < 1e-9


@pytest.mark.parametrize("solver", [simulate, spice.simulate])
def test_a_short_pulse_of_input_arrives_late_and_echoes(solver, ngspice):
    pulse = Frames([0, 1, 1.001], [0.001, 1.001, 0.001])
    run = solver(lone(Linear(1.3, input_lag=2.05), echo=0.8, drive=1), pulse, 10)
    exact = sum(k * step_response(run.t - t, 0.8, 1.3) for k, t in [(0.001, 0), (1, 3.05), (-1, 3.051)])
    assert gap(run.state[:, 0], exact) < (1e-5 if solver is simulate else 1e-4)


def test_a_function_input_holds_its_first_value_before_time_zero():
    run = simulate(lone(Linear(input_lag=2.0, leak=0.0), drive=1), np.cos, 9)
    assert gap(run.state[:, 0], np.minimum(run.t, 2) + np.sin(np.maximum(run.t - 2, 0))) < 1e-5


def test_memory_does_not_grow_with_the_length_of_the_run():
    net, peaks = Network(Linear(leak=0.0), Lattice(2000), echo=-np.pi / 2), []
    for t_end in (1, 10, 80):
        tracemalloc.start()
        simulate(net, 0, t_end, x0=1, t_eval=[t_end])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize("topology", ["reflect", "wrap", 0.4, "graph"])
@pytest.mark.parametrize("kind", ["chua-yang", "membrane", "two states"])
def test_ngspice_agrees(kind, topology, rng, ngspice):
    cell, weight, drive, tau, low = {
        "chua-yang": (LateChuaYang(-0.3, 0.8, 0.45), 1, 3, 1, -1),
        "membrane": (LateMembrane(v_rest=0.39, v_scale=0.01), 1e-6, 1e-8, 1e-6, 0),
        "two states": (ThreeWays(), 0.5, 1, 1, -1),
    }[kind]
    if topology == "graph":
        where, shape = nx.gnp_random_graph(6, 0.4, seed=1, directed=True), (6,)
        weights = {name: weight * rng.uniform(low, 1) / 2 for name in cell.couplings}
    else:
        where, shape = Lattice((2, 3), topology), (2, 3)
        weights = {name: weight * rng.uniform(low, 1, (3, 3)) / 3 for name in cell.couplings}
    net = Network(cell, where, **weights)
    u = Frames([0, 2 * tau], drive * rng.uniform(low, 1, (2, *shape)))
    rest = net.unpack(net.pack(None))
    x0 = rest + drive / weight * rng.uniform(low, 1, rest.shape) / 2
    ours, theirs = (solve(net, u, 8 * tau, x0=x0).state - rest for solve in (simulate, spice.simulate))
    assert gap(theirs, ours) < 1e-4
    graph = Network(cell, net.graph(), **{name: name for name in net.weights})
    flat = Frames(u.t, u.values.reshape(2, -1))
    again = simulate(graph, flat, 8 * tau, x0=x0.reshape(6, *rest.shape[len(shape) :])).state
    assert gap(again.reshape(ours.shape) - rest, ours) < 1e-5


@pytest.mark.parametrize(("solver", "limit"), [(simulate, 1e-5), (spice.simulate, 1e-4)])
def test_a_delayed_relay_switches_on_time(solver, limit, ngspice):
    @dataclass(frozen=True)
    class Relay(Linear):
        def send(self, x, u):
            return cnnsim.activate("sign", x), u

    run = solver(lone(Relay(leak=0.0), echo=-1), 0, 9, x0=0.37)
    assert gap(run.state[:, 0], np.abs((run.t + 0.63) % 4 - 2) - 1) < limit


def test_the_frequency_response_has_the_delay(ngspice):
    response = spice.ac(lone(Linear(1.5), echo=-0.5, drive=1), 1.0, band=(0.01, 1))
    s = 2j * np.pi * response.frequency
    assert np.allclose(response.gain[:, 0], 1 / (s + 1 + 0.5 * np.exp(-1.5 * s)), rtol=1e-6)


def test_settle_reports_an_oscillation_that_only_the_delay_causes():
    assert settle(lone(LateChuaYang(0.3, lag=0.0), feedback=-2), 0).state == pytest.approx(0.1)
    with pytest.raises(NotSettled) as caught:
        settle(lone(LateChuaYang(0.3), feedback=-2), 0)
    assert caught.value.reason == "oscillates"


def test_an_equilibrium_loses_stability_at_the_critical_delay():
    critical = np.arccos(-1 / 2) / np.sqrt(3)
    below, above = (lone(LateChuaYang(lag=k * critical), feedback=-2) for k in (0.9, 1.1))
    assert settle(below, 0).state == 0
    assert settle(below.replace(bias=0.3), 0).state == pytest.approx(0.1, rel=1e-8)
    with pytest.raises(NotSettled) as caught:
        settle(above, 0)
    assert caught.value.reason == "unstable"


def test_settle_ends_where_the_delayed_run_does():
    # The first cell turns black at once, but the second hears of it only after it has latched white.
    weights, ends = [[2, 0], [0.9, 2]], []
    for lag in (0.0, 30.0):
        net = Network.from_matrices(LateChuaYang(np.array([3, 0]), lag), feedback=weights)
        ends.append(settle(net, 0, x0=[-1, -0.2]).state)
        assert ends[-1] == pytest.approx(simulate(net, 0, 400, x0=[-1, -0.2]).state[-1], abs=1e-4)
    assert ends[0][1] > 1 > -1 > ends[1][1]


@pytest.mark.parametrize("lag", [-1.0, np.array([1.0, -2.0])])
def test_a_delay_is_not_negative(lag):
    with pytest.raises(ValueError, match=r"Linear\.lag: a delay cannot be negative"):
        Network(Linear(lag), Lattice(2))


def test_chips_keep_the_delay():
    net, flaws = Network(Linear(), Lattice(3), echo=[-0.9, 0, 0], drive=1), {"echo": 0.1, "input": 0.1}
    chips = [hardware.fabricate(net, flaws, seed=(0, k)) for k in range(3)]
    assert chips[0].delays == {"echo": 1.0}
    study = hardware.monte_carlo(net, 1.0, flaws, runs=3, t_end=2)
    assert gap(study.mean, np.mean([simulate(chip, 1.0, 2).state[-1] for chip in chips], axis=0)) < 1e-5
    assert gap(study.ideal[0], step_response(2, -0.9, 1)) < 1e-5


def test_stability_gives_no_verdict_that_ignores_the_delay():
    report = analysis.stability(lone(LateChuaYang(), feedback=-2), 0)
    assert (report.verdict, report.jacobian) == ("unstable", None)
    assert "delay" in report.reason


#: These get their figures from `simulate`, `settle` or the netlist, or look at no dynamics.
HANDLED = {
    *("simulate", "settle", "stability", "energy", "lyapunov_function", "brackets", "edge_map"),
    *("equilibria", "bifurcation", "slowest_modes", "critical_value", "verify", "explore"),
    *("netlist", "ac", "noise", "operating_point", "check_size"),
    *("fabricate", "monte_carlo", "sweep", "yield_curve", "largest_mismatch", "fewest_bits"),
    *("simulate_noise", "sensitivity", "small_signal", "power", "verdict_map", "settling_time"),
}


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (hardware.monte_carlo, [{"bias": 0.1}]),
        (hardware.yield_curve, [{"bias": 0.1}]),
        (hardware.largest_mismatch, [{"bias": 0.1}]),
        (hardware.fewest_bits, []),
        (spice.operating_point, []),
        (spice.ac, []),
    ],
)
def test_what_needs_a_steady_state_finds_that_the_delay_has_taken_it(function, arguments, ngspice):
    with pytest.raises(NotSettled, match="oscillates"):
        function(lone(LateChuaYang(0.3), feedback=-2), 0, *arguments)


def test_a_delay_can_be_swept():
    table = hardware.sweep(lone(LateChuaYang(0.3), feedback=-2), 0, {"lag": [0, 1, 2]})
    assert table["status"] == ["ok", "ok", "oscillates"]


def test_the_contraction_theorem_holds_with_a_delay():
    net, u = Network(LateMembrane(lag=5e-6), Lattice(3), inhibition=[1e-6, 0, 1e-6]), [1e-6, 2e-6, 1e-6]
    end = simulate(net, u, 3e-4, t_eval=[3e-4]).state[0]
    assert all(gap(found, end) < 1e-5 for found in (settle(net, u).state, *analysis.brackets(net, u)))


def test_every_other_function_of_a_network_refuses_a_delay():
    net, refused = Network(LateMembrane(), Lattice(2), inhibition=[1e-6, 0, 1e-6]), set()
    for package in (cnnsim, analysis, hardware, spice):
        for name in set(package.__all__) - HANDLED:
            function = getattr(package, name)
            if not (inspect.isfunction(function) or function is cnnsim.System):
                continue
            first, *others = [*inspect.signature(function).parameters.values(), None]
            if first is None or first.name != "net":
                continue
            needed = {p.name: 1e-9 for p in others[:-1] if p.default is p.empty and p.kind != p.VAR_KEYWORD}
            with pytest.raises(ValueError, match="LateMembrane" if name[:3] == "to_" else "not cover delays"):
                function(net, **needed)
            refused.add(name)
    assert refused >= {"iterate", "System", "fit", "to_shunting"}
    with pytest.raises(ValueError, match="method ESDIRK4: does not cover delays"):
        simulate(net, 1e-9, 1e-6, method="ESDIRK4")
    late_input = cnnsim.templates.Template(terms=[cnnsim.Term(1, "input", delay=1)]).network((2, 2))
    with pytest.raises(ValueError, match=r"method ESDIRK4: does not cover delays.*method='auto'"):
        simulate(late_input, np.sin, 1, method="ESDIRK4")
    with pytest.raises(ValueError, match="transistor circuit: does not cover delays"):
        spice.netlist(net, 1e-9, 1e-6, circuit="triode")
    with pytest.raises(ValueError, match="cannot step further than the delay"):
        spice.netlist(net, 1e-9, 1.0)
