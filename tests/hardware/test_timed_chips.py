"""Chips, sweeps, sensitivity and power of networks that have delays or vary in time."""

import pickle
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from examples import gap

from cnnsim import (
    Cell,
    ChuaYang,
    Frames,
    GammaDelay,
    Lattice,
    Membrane,
    Network,
    NotSettled,
    Shunting,
    Signal,
    UniformDelay,
    hardware,
    simulate,
)
from cnnsim.hardware import Pelgrom, fabricate
from cnnsim.hardware.chips import Process, side_by_side
from cnnsim.hardware.fingerprints import fingerprint
from cnnsim.model import dynamics

LINE, U, WAVE = Lattice(3, 0), np.array([1.0, 2.0, 3.0]), Signal("2 + sin(t)")
TAPS = Signal(["1 + cos(t)/2", 0, "sin(t)^2"])


def decays(t):
    return 2 + np.sin(U * t)


def rate_at(net, t, x=U):
    return dynamics.rate(net.at(t), np.resize(x, (1, net.size)), np.array(1.0))[0]


def late(delay):
    return Network(Shunting(), LINE, inhibition=[1, 0, 1], delays={"inhibition": delay})


@pytest.mark.parametrize("topology", [LINE, nx.path_graph(3)], ids=["lattice", "graph"])
@pytest.mark.parametrize("decay", [WAVE, decays, Frames([0, 1], [U, 2 * U], "linear")])
def test_at_any_time_a_varying_chip_is_the_chip_of_the_values_at_that_time(topology, decay):
    weights = TAPS if topology is LINE else Signal("1 + cos(t)/2")
    every = dict.fromkeys(["decay", "inhibition", "input"], 0.2)
    flaws = {"mismatch": every, "gradients": every, "offsets": {"decay": 3.0}, "seed": 4}
    chip = fabricate(Network(Shunting(decay), topology, inhibition=weights), **flaws)
    for t in (0.7, 4.0):
        held = fabricate(Network(Shunting(decay(t)), topology, inhibition=weights(t)), **flaws)
        assert rate_at(chip, t) == pytest.approx(rate_at(held, t), rel=1e-6)


def test_varying_weights_take_offsets_and_bits():
    matrix, x = np.array([[0, 0.9, 0], [-0.4, 0, 0.2], [0, 0, 0]]), U / 4
    for weights, flaws in [
        (matrix * WAVE + np.eye(3) * Signal("cos(t)"), {"offsets": {"feedback": 0.1}}),
        (matrix * Signal("cos(t)"), {"bits": 3, "offsets": {"feedback": 0.1}}),
    ]:
        varying, held = (
            fabricate(Network.from_matrices(ChuaYang(), feedback=w), {"feedback": 0.1}, seed=1, **flaws)
            for w in (weights, weights(2.0))
        )
        assert rate_at(varying, 2.0, x) == pytest.approx(rate_at(held, 2.0, x), rel=1e-6)


@pytest.mark.parametrize(
    ("flaws", "message"),
    [
        ({"bits": 4}, "weights of inhibition vary in time in different ways"),
        ({"offsets": {"inhibition": 0.1}}, "could make a conductance"),
        ({"mismatch": {"decay": Pelgrom(0.02, 4, unit=1)}}, "leave out Pelgrom's unit"),
        ({"mismatch": {"_time": 0.1}}, "none of inhibition, beta, inhibition_delay, decay, input$"),
    ],
)
def test_a_flaw_with_no_meaning_is_refused_under_the_users_names(flaws, message):
    with pytest.raises(ValueError, match=message):
        fabricate(Network(Shunting(WAVE), LINE, inhibition=TAPS, delays={"inhibition": 1}), **flaws)


def test_each_cell_has_its_own_delay_which_is_never_negative():
    def drawn(delay, **flaws):
        net = Network(Shunting(), Lattice(10_000), delays={"inhibition": delay})
        return fabricate(net, {"inhibition_delay": 0.1}, seed=0, **flaws).delays["inhibition"]

    fixed = drawn(2.0)
    assert (fixed.mean(), fixed.std()) == pytest.approx((2, 0.2), rel=0.03)
    assert drawn(WAVE)(0.0) == pytest.approx(fixed)
    assert drawn(GammaDelay(2.0, 3)).mean == pytest.approx(fixed)
    assert drawn(UniformDelay(1, 3)).longest == pytest.approx(1.5 * fixed)
    wide = {"offsets": {"inhibition_delay": 5.0}}
    assert drawn(2.0, **wide).min() > 0
    assert drawn(WAVE, **wide)(4.7).min() > 0


@pytest.mark.parametrize("topology", [LINE, nx.path_graph(3)], ids=["lattice", "graph"])
@pytest.mark.parametrize("decay", [WAVE, decays, Frames([0, 1], [U, 2 * U])])
def test_varying_chips_side_by_side_are_the_chips_one_by_one(topology, decay):
    net = Network(Shunting(decay), topology, inhibition=TAPS if topology is LINE else WAVE)
    flaws, seeds = {"mismatch": {"decay": 0.2, "inhibition": 0.2}, "offsets": {"decay": 0.1}}, [1, 2]
    together = pickle.loads(pickle.dumps(side_by_side(Process(net, **flaws), seeds)))
    apart = [rate_at(fabricate(net, seed=seed, **flaws), 1.5) for seed in seeds]
    assert rate_at(together, 1.5) == pytest.approx(np.ravel(apart), rel=1e-12)


@pytest.mark.extras
@pytest.mark.parametrize("delay", [1.0, Signal("1 + sin(t)/2"), GammaDelay(1.0, 2), UniformDelay(0.5, 1.5)])
def test_a_study_is_its_chips_one_by_one(delay):
    net, u = late(delay).replace(decay=decays), U * Signal("1 + cos(t)/2")
    flaws = {"decay": 0.1, "inhibition": 0.1, "inhibition_delay": 0.3}
    options = {"t_end": 3, "history": lambda t: 1 + np.cos(U * t)}
    study = hardware.monte_carlo(net, u, flaws, runs=3, **options)
    ends = [simulate(fabricate(net, flaws, seed=(0, k)), u, **options).state[-1] for k in range(3)]
    assert gap(study.mean, np.mean(ends, axis=0)) < 1e-5
    assert gap(study.std, np.std(ends, axis=0, ddof=1)) < 1e-3


def test_a_sweep_scales_all_of_a_varying_coupling():
    net = Network(Shunting(), LINE, inhibition=TAPS)
    table = hardware.sweep(net, 1.0, {"inhibition": [0, 3]}, lambda net, u: {"rate": rate_at(net, 1.0)[1]})
    assert table["rate"] == pytest.approx([-1, -1 - 6 * TAPS(1.0) @ U])
    with pytest.raises(ValueError, match="measure: the network varies"):
        hardware.sweep(net, 1.0, {"decay": [1]})
    with pytest.raises(ValueError, match="t_end: the network varies"):
        hardware.monte_carlo(net, 1.0)


def test_fingerprints_tell_signals_and_delays_apart():
    def own_cell(gain):
        @dataclass(frozen=True)
        class Own(Cell):
            couplings = ("echo",)

            def rate(self, x, echo):
                return gain * echo - x

        return Own()

    def networks():
        signals = [WAVE, Signal("2 + cos(t)"), WAVE * 2, WAVE * 3, decays, lambda t: 2 + t, lambda t: 3 + t]
        signals += [Frames([0, 1], [1, 2]), Frames([0, 2], [1, 2]), Frames([0, 1], [1, 2], "linear")]
        spread = [GammaDelay(1.0), GammaDelay(1.0, 2), UniformDelay(0.5, 1.5), UniformDelay(0, 2)]
        yield from (late(delay) for delay in (1.0, 2.0, U, *spread, *signals))
        yield from (Network(Shunting(signal), LINE) for signal in signals)
        yield from (Network(Shunting(), LINE, inhibition=[1, 0, 1] * Signal(s)) for s in signals[:4])
        yield from (Network(own_cell(gain), LINE, delays={"echo": 1}) for gain in (1, 2))

    first, again = ([fingerprint(net) for net in networks()] for _ in range(2))
    assert first == again
    assert len(set(first)) == len(first)


@pytest.mark.parametrize("delay", [1.0, U, Signal("1 + sin(t)/2"), GammaDelay(1.0, 2)])
def test_delays_do_not_change_a_sensitivity(delay):
    found, prompt = (hardware.sensitivity(net, U, 1) for net in (late(delay), late(0.0)))
    assert found.ranking.keys() == {"input", "decay", "inhibition"}
    assert found.derivative("inhibition") == pytest.approx(prompt.derivative("inhibition"), abs=1e-8)
    assert not found.derivative("inhibition_delay").any()
    with pytest.raises(ValueError, match=r"none of decay, beta, inhibition_delay, input, inhibition$"):
        found.derivative("_time")


@pytest.mark.extras
def test_a_sensitivity_needs_an_equilibrium_that_the_delayed_network_reaches():
    # dx/dt = -x - 2 x(t - τ) + u is stable below τ = 1.2092, where x = u / 3.
    net = Network(ChuaYang(), Lattice(1), feedback=-2, control=1)
    found = hardware.sensitivity(net.replace(delays={"feedback": 0.8}), 0.3)
    assert found.derivative("input") == pytest.approx([1 / 3])
    with pytest.raises(NotSettled):
        hardware.sensitivity(net.replace(delays={"feedback": 2}), 0.3)


@pytest.mark.extras
@pytest.mark.parametrize("delay", [2.0, Signal("2 + t/4"), UniformDelay(2, 3)])
def test_power_counts_the_conductance_that_a_cell_receives(delay):
    # Until the delay has passed, the cell receives its start, and so has the conductance 1 + 3 × 1.
    net = Network(Membrane(1.0, 1.0), Lattice(1), inhibition=3.0, delays={"inhibition": delay})
    found = hardware.power(net, 2.0, 2.0, x0=1.0)
    v = (1 + np.exp(-4 * found.t)) / 2
    assert found.total_source == pytest.approx(2 * v, rel=1e-5)
    assert found.total_dissipation == pytest.approx(4 * v**2, rel=1e-5)
    assert found.energy == pytest.approx(2 + (1 - np.exp(-8)) / 4, rel=1e-6)
    longer = hardware.power(net, 2.0, 6.0, x0=1.0)
    assert longer.heat + longer.stored == pytest.approx(longer.energy, rel=1e-6)


@pytest.mark.extras
@pytest.mark.parametrize(
    "cell", [Membrane(1.0, Signal("1/(1 + t)")), Membrane(Signal("1 + t"), 1.0)], ids=["leak", "capacitance"]
)
def test_power_follows_a_varying_coefficient(cell):
    # Both cells discharge as 1 / (1 + t).
    net = Network(cell, Lattice(1))
    found, order = hardware.power(net, 0.0, 3.0, x0=1.0), 3 if callable(cell.leak) else 2
    assert found.total_dissipation == pytest.approx((1 + found.t) ** -order, rel=1e-5)
    assert found.heat == pytest.approx((1 - 4.0 ** (1 - order)) / (order - 1), rel=1e-5)
    assert found.stored == pytest.approx(-found.heat, rel=1e-5)
    with pytest.raises(ValueError, match="a network that varies has no settling time"):
        hardware.power(net, 0.0)
