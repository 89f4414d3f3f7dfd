from dataclasses import dataclass

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
import sympy
from examples import RING8, gap

import cnnsim
from cnnsim import Lattice, Membrane, Network
from cnnsim.hardware import fabricate, power

C, LEAK = 1e-12, 1e-6
IMAGE = np.random.default_rng(0).uniform(0.2, 1, (5, 6))
REVERSAL = Membrane(v_rest=-0.07, v_shunt=-0.08, v_excite=0.0, v_scale=0.02, activation="rectified")
PLAIN = Network(Membrane(v_rest=0.9, v_scale=0.01), Lattice((5, 6)), inhibition=1e-6 * RING8)
CASES = {
    "current": (PLAIN, 5e-8 * IMAGE),
    "reversal": (Network(REVERSAL, Lattice((5, 6), -0.06), inhibition=1e-6 * RING8), 2e-6 * IMAGE),
    "graph": (Network(REVERSAL, nx.path_graph(6), inhibition=1e-6), 2e-6 * IMAGE[0]),
    "chip": (fabricate(PLAIN, {"capacitance": 0.1, "inhibition": 0.1, "input": 0.1}, seed=0), 5e-8 * IMAGE),
}


def near(value, rel=1e-5):
    return pytest.approx(value, rel=rel, abs=0)


def test_an_rc_cell_has_the_closed_forms():
    found, watts, tau = power(Network(Membrane(), Lattice(3)), 2e-8), 4e-16 / LEAK, C / LEAK
    rise = 1 - np.exp(-found.t / tau)
    assert found.settling_time == near(tau * np.log(100), 1e-3)
    assert found.rest.source == near(watts)
    assert found.rest.total_dissipation == near(3 * watts)
    assert gap(found.total_source, 3 * watts * rise) < 1e-5
    assert gap(found.dissipation[:, 1], watts * rise**2) < 1e-5
    assert found.energy_map == near(watts * (found.t_end - tau * rise[-1]))
    assert found.stored == near(3 * C / 2 * (0.02 * rise[-1]) ** 2)


def test_two_batteries_dissipate_across_their_series_conductance():
    rest = power(Network(REVERSAL, Lattice(1)), 3e-6).rest
    assert rest.total_dissipation == near(0.07**2 / (1 / LEAK + 1 / 3e-6))


@pytest.mark.parametrize(("net", "input"), CASES.values(), ids=CASES)
def test_power_balances_at_rest_and_energy_over_the_transient(net, input):
    found = power(net, input)
    assert found.rest.dissipation.min() > 0
    assert found.rest.source == near(found.rest.dissipation, 1e-7)
    assert found.stored > 0.01 * found.energy
    assert found.energy == near(found.heat + found.stored)
    assert found.energy == near(np.trapezoid(found.total_source, found.t), 1e-3)


def test_a_discharge_turns_the_stored_energy_into_heat():
    found = power(PLAIN, 0.0, 2e-5, x0=0.95, t_eval=[1e-6])
    assert found.energy == 0
    assert found.heat == near(30 * C / 2 * 0.05**2)
    assert (found.rest, found.settling_time, found.source.shape) == (None, None, (1, 5, 6))


@pytest.mark.parametrize(
    "input", [cnnsim.Frames([0, 3e-6, 3.01e-6], [0, 1e-6, 0]), lambda t: 1e-8 * np.sin(2e6 * t) ** 2]
)
def test_energy_balances_under_a_varying_input_whatever_the_frames(input):
    found = power(PLAIN, input, 4e-6, t_eval=[0])
    assert found.heat > 0
    assert found.energy == near(found.heat + found.stored)


def test_a_frame_of_a_million_time_constants_draws_the_resting_power():
    net, input = CASES["reversal"]
    assert power(net, input, 1.0).energy == near(power(net, input).rest.total_source)


def test_a_network_that_is_at_rest_already_takes_no_energy():
    found = power(PLAIN, 0.0)
    assert (found.settling_time, found.energy, found.rest.total_source) == (0, 0, 0)


@dataclass(frozen=True)
class Cubic(cnnsim.Cell):
    farads: float = 1e-12
    saturates: bool = False
    physical = True

    def rate(self, x, u):
        return (u + 1e-6 - 1e-6 * (sympy.tanh(x) if self.saturates else x**3)) / self.farads


def test_your_own_cell_is_read_branch_by_branch():
    assert power(Network(Cubic(), Lattice(1)), 7e-6).rest.total_dissipation == near(16e-6)
    saturating = power(Network(Cubic(saturates=True), Lattice(1)), -5e-7)
    assert saturating.rest.total_dissipation == near(5e-7 * np.arctanh(0.5))


def test_a_dead_cell_draws_nothing_and_leaves_the_others_alone():
    net = Network(REVERSAL, Lattice(20))
    watts = power(fabricate(net, dead=0.5, swing=(-1, 1), seed=0), 3e-6).rest.source
    assert 0 < np.count_nonzero(watts) < 20
    assert watts[watts != 0] == near(power(net, 3e-6).rest.source[0])


def test_a_varying_input_needs_the_length_of_the_frame():
    with pytest.raises(ValueError, match="t_end"):
        power(PLAIN, lambda t: 1e-9)


def test_the_figure_and_repr_carry_units():
    found = power(*CASES["current"])
    assert "J in" in repr(found)
    assert found.plot().axes[0].get_ylabel() == "total power (nW)"
    plt.close("all")
