import dataclasses

import matplotlib.pyplot as plt
import numpy as np
import pytest
from examples import PAIR, RING4, RING8, Adapting, array, gap, shunting
from scipy.constants import Boltzmann, elementary_charge
from scipy.linalg import solve_continuous_lyapunov

import cnnsim
from cnnsim import Lattice, Membrane, Network, analysis, hardware, spice

pytestmark = pytest.mark.usefixtures("ngspice")

C, KT = 1e-12, Boltzmann * 300
IMAGE = np.random.default_rng(0).uniform(0.5, 2, (3, 4))
REVERSAL = Membrane(v_rest=-0.07, v_shunt=-0.08, v_excite=0.0, v_scale=0.02, activation="tanh")
CASES = {
    "shunting": (array((3, 4)), 100 * IMAGE),
    "membrane": (Network(REVERSAL, Lattice((3, 4), -0.06), inhibition=1e-6 * RING8), 1e-6 * IMAGE),
    "chua-yang": (Network(cnnsim.ChuaYang(-0.5), Lattice((3, 4)), feedback=RING4 / 2, control=1), IMAGE),
    "two states": (Network(Adapting(), Lattice((3, 4)), inhibition=RING8), IMAGE),
}


@pytest.mark.parametrize(("net", "input"), CASES.values(), ids=CASES)
def test_the_operating_point_and_the_slowest_gain_are_those_of_settle(net, input):
    found, rest = spice.operating_point(net, input), cnnsim.settle(net, input, rtol=1e-12)
    assert gap(found.state, rest.state) < 1e-8
    assert found.residual < 1e-8
    above, below = (cnnsim.settle(net, input * (1 + h), rtol=1e-12).state for h in (1e-5, -1e-5))
    assert gap(spice.ac(net, input, input).gain[0].real, (above - below) / 2e-5) < 1e-5


@pytest.mark.parametrize("x0", [[3, 0.1], [0.1, 3]])
def test_the_start_chooses_among_equilibria(x0):
    found = spice.operating_point(shunting(PAIR, activation="x**2"), 10.0, x0=x0)
    assert found.state == pytest.approx(5 + np.sign(np.subtract(x0, 1)) * np.sqrt(24))


def test_another_root_is_refused(monkeypatch):
    def misled(*args, **options):
        return dataclasses.replace(spice.netlist(*args, **options), starts={"x_0": -3.0, "x_1": -3.0})

    monkeypatch.setattr("cnnsim.spice.analyses.netlist", misled)
    with pytest.raises(cnnsim.SimulationError, match="another root"):
        spice.operating_point(shunting(PAIR), 6.0)


@pytest.mark.parametrize("physical", [False, True])
def test_a_spatial_wave_has_the_gain_of_small_signal_theory(physical):
    net, level = Network(cnnsim.Shunting(0.3, "saturating"), Lattice(8, "wrap"), inhibition=[2, 0, 0.5]), 40.0
    if physical:
        net, level = cnnsim.to_membrane(net, level, v_scale=0.01, v_rest=0.9)
    k, cells = np.pi / 2, np.arange(8)
    found = spice.ac(net, level, np.cos(k * cells))
    theory, omega = analysis.small_signal(net, level), 2 * np.pi * found.frequency
    waves = (np.outer(theory.frequency_response(q, omega=omega), np.exp(1j * q * cells)) for q in (k, -k))
    assert np.allclose(found.gain, sum(waves) / 2, rtol=1e-6, atol=1e-9 * np.abs(found.gain).max())


def test_a_passive_cell_has_johnson_noise_and_kt_over_c():
    found = spice.noise(Network(Membrane(), Lattice(1)), 0.0, temperature=77)
    johnson = 4 * Boltzmann * 77 * 1e6 / (1 + (2e-6 * np.pi * found.frequency) ** 2)
    assert np.allclose(found.density / johnson, 1, rtol=1e-4)
    assert found.variance / (Boltzmann * 77 / C) == pytest.approx(1, rel=2e-3)


def test_a_conductance_input_has_thermal_noise_only():
    net = Network(dataclasses.replace(REVERSAL, capacitance=[C, 3 * C], leak=[1e-6, 0]), Lattice(2))
    assert spice.noise(net, 3e-6, 1).variance / (KT / (3 * C)) == pytest.approx(1, rel=2e-3)


@pytest.mark.parametrize("shot", [True, False])
def test_a_coupled_array_has_the_variance_of_the_lyapunov_equation_and_of_a_noisy_run(shot):
    cell, kernel, current = Membrane(v_scale=0.05), np.array([2e-6, 0, 1e-6]), np.array([1e-7, 3e-7, 2e-7])
    net = Network(cell, Lattice(3, "wrap"), inhibition=kernel)
    v, weights = cnnsim.settle(net, current).state, net.matrix("inhibition").toarray() / 0.05
    conductance = 1e-6 + weights @ v
    jacobian = -(np.diag(conductance) + v[:, None] * weights) / C
    diffusion = (2 * KT * conductance + shot * elementary_charge * current) / C**2
    found = spice.noise(net, current, shot=shot).variance
    assert found / solve_continuous_lyapunov(jacobian, -np.diag(diffusion))[1, 1] == pytest.approx(
        1, rel=2e-3
    )
    copies = Network(cell, Lattice((10_000, 3), "wrap"), inhibition=kernel[None])
    times = np.arange(2, 6) * 1e-6
    run = hardware.simulate_noise(copies, current[None], 5e-6, shot=shot, seed=0, x0=v[None], t_eval=times)
    assert run.state[..., 1].var() / found == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("circuit", ["triode", "log-domain"])
def test_transistor_circuits_follow_the_equation_and_have_their_own_noise(circuit):
    net, band = array((3, 4), RING4, decay=1.0), (0.01, 1.0)
    found, ideal = spice.ac(net, IMAGE, band=band, circuit=circuit), spice.ac(net, IMAGE, band=band)
    assert 0 < gap(found.rest.state, ideal.rest.state) < 0.03
    assert found.frequency[[0, -1]] == pytest.approx(band)
    assert gap(found.gain, ideal.gain) < 0.05
    devices, both = (spice.noise(net, IMAGE, circuit=circuit, shot=shot).variance for shot in (False, True))
    assert 1e-6**2 < devices < both < 1e-2**2


def test_a_circuit_that_strays_from_the_equation_is_checked_by_its_own_transient(monkeypatch):
    monkeypatch.setattr("cnnsim.spice.analyses._DEVICE_GAP", 1e-4)
    net = array((3, 4), RING4, decay=1.0)
    found = spice.operating_point(net, IMAGE, circuit="log-domain")
    assert 1e-4 < gap(found.state, cnnsim.settle(net, IMAGE).state) < 0.03


@pytest.mark.parametrize("analyse", [spice.operating_point, spice.ac, spice.noise])
@pytest.mark.parametrize("circuit", ["triode", "log-domain"])
def test_a_range_that_the_circuit_cannot_resolve_is_refused(analyse, circuit):
    with pytest.raises(ValueError, match=r"the limit is [25]0000"):
        analyse(array((3, 3), RING4, decay=0.01), np.pad([[255.0]], 1), circuit=circuit)


def test_an_unstable_equilibrium_can_be_allowed():
    net = Network(cnnsim.ChuaYang(), Lattice(3), feedback=[0, 2, 0], control=1)
    with pytest.raises(cnnsim.SimulationError, match="allow_unstable=True"):
        spice.operating_point(net, 0.0)
    assert spice.ac(net, 0.0, allow_unstable=True).gain[0].real == pytest.approx(-1, rel=1e-6)


def test_a_negative_cell_counts_from_the_end():
    last, same = (spice.noise(*CASES["membrane"], cell) for cell in [(-1, -2), (2, 2)])
    assert (last.cell, last.variance) == ((2, 2), same.variance)


def test_figures_carry_units():
    net, input = CASES["membrane"]
    assert spice.ac(net, input).plot().axes[1].get_xlabel() == "frequency (Hz)"
    axes = spice.noise(net, input).plot().axes[0]
    assert axes.get_ylabel() == "noise (V/√Hz)"
    assert "(1, 2)" in axes.get_title()
    plt.close("all")


def test_bad_arguments_and_failures_are_explained():
    net, input = CASES["membrane"]
    with pytest.raises(ValueError, match="to_membrane"):
        spice.noise(array((2, 2)), 1.0)
    for options in {"cell": (3, 0)}, {"band": (1e3, 1e2)}, {"per_decade": 0}, {"temperature": 0}:
        with pytest.raises(ValueError, match=next(iter(options))):
            spice.noise(net, input, **options)
    with pytest.raises(cnnsim.SimulationError, match="no conductance"):
        spice.operating_point(Network(Membrane(leak=0), Lattice(1)), 0.0)
    with pytest.raises(cnnsim.SimulationError, match="raise timeout"):
        spice.ac(net, input, timeout=1e-4)


@pytest.mark.parametrize("flaw", [{"dead": 1e-9}, {"swing": (-1, 1)}])
def test_a_flawed_chip_keeps_its_capacitor_and_so_its_thermal_noise(flaw):
    chip = hardware.fabricate(Network(Membrane(capacitance=10 * C), Lattice(3)), seed=0, **flaw)
    assert spice.noise(chip, 1e-9, shot=False).variance / (KT / (10 * C)) == pytest.approx(1, rel=2e-3)


def test_a_designs_temperature_overrides_a_temp_line_in_its_file(tmp_path):
    cell = ["Cstate x 0 1p", "Rleak x 0 1meg", "Vin in x 0", "Vout out 0 0", "Vsum sum 0 0"]
    heat = "Bheat 0 x i=1e-8*(temper - 27)"
    lines = [".temp 127", ".subckt mine x in out sum", *cell, heat, ".ends"]
    (tmp_path / "cell.sub").write_text("\n".join(lines))
    design = spice.design(shunting(PAIR), (0, 1), circuit=spice.Subcircuit(tmp_path / "cell.sub", "mine"))
    assert spice.operating_point(design.at(temperature=77), 1.0).state == pytest.approx(1.5)
