"""Noise in cells that declare their own sources, characterised ones among them."""

from dataclasses import dataclass

import numpy as np
import pytest
from examples import gap
from scipy.constants import Boltzmann, elementary_charge, zero_Celsius
from scipy.linalg import solve_continuous_lyapunov

import cnnsim
from cnnsim import Lattice, Network, hardware, spice
from cnnsim.hardware import simulate_noise
from cnnsim.spice import analyses
from cnnsim.spice.printer import Element

RC = """.subckt rc x in out sum
Vin in x 0
R1 x 0 1meg
C1 x 0 1p
Eout out 0 {buffer} 0 1
Rbuffer x noisy 1g
Vsum sum x 0
.ends
"""


@dataclass(frozen=True)
class TwoStates(cnnsim.Cell):
    """A fast state that drives a slow one in far larger units. One source enters both."""

    density: float = 0.02
    states = ("v", "w")
    couplings = ("drive",)

    def rest(self):
        return 2, 0

    def rate(self, v, w, drive):
        return -5 * (v - 2) - 2e-3 * w + 1e-3 * drive, 3e3 * (v - 2) - w

    def send(self, w):
        return w

    def noise_sources(self, v):
        return [(self.density, (1, -300)), (1e-3 * v**2, (0, 1e3))]


def test_a_cell_with_two_states_has_the_covariance_of_the_lyapunov_equation():
    net = Network(TwoStates(), Lattice((3000, 2), "wrap"), drive=[[0, 0, 1]])
    own, across, units = np.array([[-5, -2e-3], [3e3, -1]]), np.array([[0, 1e-3], [0, 0]]), [1, 1e-3] * 2
    diffusion = 0.01 * np.outer([1, -300], [1, -300]) + np.diag([0, 2e3])
    jacobian = np.block([[own, across], [across, own]])
    expected = solve_continuous_lyapunov(jacobian, -np.kron(np.eye(2), diffusion)) * np.outer(units, units)
    frames = simulate_noise(net, 0.0, 8, t_eval=np.arange(3, 9), seed=0).state
    assert gap(np.cov((frames.reshape(-1, 4) * units).T), expected) < 0.03


@pytest.mark.extras
def test_a_stuck_state_has_no_noise():
    chip = hardware.fabricate(Network(TwoStates(), Lattice(50)), stuck=1.0, stuck_at=2.5, seed=0)
    v, w = simulate_noise(chip, 0.0, 1, seed=0).state[-1].T
    assert v == pytest.approx(2.5)
    assert w.std() > 10


@pytest.mark.parametrize(
    "sources", [[], [(1, 1)], [(1, (1, 1, 1))], [1], 1, [(1, (1, 1), 1)], [("a", (1, 1))]]
)
def test_sources_of_the_wrong_form_are_explained(sources):
    @dataclass(frozen=True)
    class Wrong(TwoStates):
        def noise_sources(self):
            return sources

    with pytest.raises(ValueError, match=r"list of \(density, gains\)"):
        simulate_noise(Network(Wrong(), Lattice(2)), 0.0, 1)


def test_a_negative_density_and_an_unused_temperature_are_refused():
    with pytest.raises(ValueError, match="cannot be negative"):
        simulate_noise(Network(TwoStates(-1.0), Lattice(2)), 0.0, 1)
    with pytest.raises(ValueError, match="do not take one"):
        simulate_noise(Network(TwoStates(), Lattice(2)), 0.0, 1, temperature=77)


def rc_design(folder, cells, buffer="x", **weights):
    (path := folder / "rc.cir").write_text(RC.format(buffer=buffer))
    net = Network(cnnsim.Shunting(1.0), Lattice(cells), **weights)
    return spice.design(net, (0, 1), circuit=spice.Subcircuit(path, "rc"))


@pytest.mark.extras
def test_the_photodiode_adds_the_shot_noise_of_its_light_and_its_dark_current(ngspice, tmp_path):
    many, one = (rc_design(tmp_path, n).with_photodiode(2e-8).at(temperature=51) for n in (20_000, 1))
    thermal = Boltzmann * (51 + zero_Celsius) / 1e-12
    shot = elementary_charge * (1e-7 + 8 * 2e-8) * 1e6 / 2e-12
    array = spice.characterise(many)
    for on in (False, True):
        state = simulate_noise(array, 0.1, 10, shot=on, seed=0, t_eval=[10]).state
        assert state.var() / (thermal + on * shot) == pytest.approx(1, rel=0.03)
        assert spice.noise(one, 0.1, shot=on).variance / (thermal + on * shot) == pytest.approx(1, rel=0.01)
    with pytest.raises(ValueError, match=r"design\.at\(temperature"):
        simulate_noise(array, 0.1, 10, temperature=300)


@pytest.mark.extras
def test_a_noisy_output_is_refused_and_not_left_out(ngspice, tmp_path):
    array = spice.characterise(rc_design(tmp_path, 4, "noisy", inhibition=[0.2, 0, 0.2]))
    with pytest.raises(ValueError, match="reaches the neighbours"):
        simulate_noise(array, 0.1, 10)


@pytest.mark.extras
def test_the_subthreshold_array_has_the_white_noise_that_ngspice_gives(subthreshold_design):
    design, u = subthreshold_design, 0.1
    bench = analyses._Testbench(design, u)
    extra = analyses._noise_sources(bench, elementary_charge / (2 * Boltzmann * 300.15))
    analysis = ["noise", "v(log_3_3)", "Vreference", *bench.sweep(None, 6), 1]
    _, (plot,) = bench.run(analysis, extra=[*extra, Element("Vreference", "reference 0", "0 AC 1")])
    flicker = (plot.vectors(name for name in plot.names if "1overf" in name) ** 2).sum(axis=1)
    white = plot.vectors(["onoise_spectrum"])[:, 0] ** 2 - flicker
    volts = np.trapezoid(white * plot.sweep, np.log(plot.sweep)) ** 0.5
    # The capacitor holds the logarithm of the state. Two operating points give the state for one volt on it.
    points = [ngspice_point(design, level) for level in (0.98 * u, 1.02 * u)]
    per_state, per_log = np.subtract(*points)
    run = simulate_noise(spice.characterise(design), u, 60, seed=0, t_eval=np.arange(15, 61))
    assert run.state[:, 1:5, 1:5, 0].std() == pytest.approx(volts * per_state / per_log, rel=0.1)


def ngspice_point(design, u):
    deck = spice.netlist(design, u, 40)
    plot = spice.ngspice.transient(str(deck), [], 40 * design.seconds, None)
    state, log = plot.vectors(["v(x_3_3)", "v(log_3_3)"])[-1]
    return state / deck.scaling.volts, log
