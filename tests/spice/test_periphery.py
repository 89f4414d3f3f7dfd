"""The photodiode at each cell's input and the converter at its output."""

import pickle

import numpy as np
import pytest
from scipy.constants import elementary_charge

import cnnsim
from cnnsim import hardware, spice
from cnnsim.spice import ngspice

pytestmark = pytest.mark.usefixtures("ngspice")

RC = """.subckt rc x in out sum
Vin in x 0
R1 x 0 1meg
C1 x 0 1p
Eout out 0 x 0 1
Rsum sum 0 1meg
.ends
"""
LIGHT = np.array([0.0, 0.21, 0.48, 0.97])


@pytest.fixture
def rc(tmp_path):
    """Four cells of 1 MΩ and 1 pF, so that 1 µA is one unit of input and gives one unit of state."""
    (path := tmp_path / "rc.cir").write_text(RC)
    net = cnnsim.Network(cnnsim.Shunting(1.0), cnnsim.Lattice(4))
    return spice.design(net, (0, 1), circuit=spice.Subcircuit(path, "rc"))


def codes_in_ngspice(design, u, t_end):
    deck = spice.netlist(design, u, t_end)
    names = [element.name[1:] for element in deck.description.elements if element.name.startswith("Badc")]
    plot = ngspice.transient(str(deck), [], t_end * design.seconds, None)
    return plot.vectors(f"v({name})" for name in names)[-1].reshape(design.net.shape)


@pytest.mark.parametrize(
    ("options", "celsius", "dark"), [({}, 27, 0.01), ({}, 51, 0.08), ({"doubling": 10}, 7, 0.0025)]
)
def test_the_dark_current_adds_to_the_input_and_doubles_with_the_temperature(rc, options, celsius, dark):
    design = rc.with_photodiode(dark_current=1e-8, **options).at(temperature=celsius)
    assert spice.simulate(design, LIGHT, 20).state[-1] == pytest.approx(LIGHT + dark, abs=1e-5)


def test_the_converter_rounds_the_output_and_clips_it_to_its_range(rc):
    design = rc.with_adc(2, range=(0.1, 0.7))
    run = spice.simulate(design, LIGHT, 20)
    assert run.state[-1] == pytest.approx(LIGHT, abs=1e-5)
    assert run.output[-1] == pytest.approx([0.1, 0.3, 0.5, 0.7])
    assert pickle.loads(pickle.dumps(run)).output == pytest.approx(run.output)
    assert spice.operating_point(design, LIGHT).output == pytest.approx(run.output[-1])
    assert codes_in_ngspice(design, LIGHT, 20) == pytest.approx([0, 1, 2, 3])


def test_the_converter_takes_the_output_in_its_own_units():
    cell = cnnsim.Membrane(v_rest=0.9, v_shunt=0.9, v_scale=np.array([0.1, 0.2, 0.1]))
    net = cnnsim.Network(cell, cnnsim.Lattice(3), inhibition=[1e-7, 0, 1e-7])
    design = spice.design(net, (0, 1e-7), circuit="triode").with_adc(4)
    assert (design.adc.low, design.adc.high) == pytest.approx((0, design.full_scale / 0.1))
    run = spice.simulate(design, [2e-8, 9e-8, 6e-8], 1e-5)
    codes = np.round((run.state[-1] - 0.9) / cell.v_scale / design.adc.step)
    assert run.output[-1] == pytest.approx(codes * design.adc.step)
    assert codes_in_ngspice(design, [2e-8, 9e-8, 6e-8], 1e-5) == pytest.approx(codes)


def test_both_are_saved_with_the_design(rc, tmp_path):
    design = rc.with_photodiode(np.float64(1e-9), doubling=7).with_adc(6, (0, 2))
    design.save(tmp_path / "design.npz")
    loaded = spice.load(tmp_path / "design.npz")
    assert (loaded.photodiode, loaded.adc) == (design.photodiode, design.adc)
    assert str(spice.netlist(loaded, 0.5, 1)) == str(spice.netlist(design, 0.5, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.with_photodiode(-1e-12), "dark_current"),
        (lambda d: d.with_photodiode(np.nan), "dark_current"),
        (lambda d: d.with_photodiode(1e-12, doubling=0), "doubling"),
        (lambda d: d.with_adc(0, (0, 1)), "bits"),
        (lambda d: d.with_adc(2.5, (0, 1)), "bits"),
        (lambda d: d.with_adc(64, (0, 1)), "at most 24"),
        (lambda d: d.with_adc(8, (1, 1)), "range"),
        (lambda d: d.with_adc(8, 1), "range"),
        (lambda d: d.with_adc(8), "no full scale"),
    ],
)
def test_bad_arguments_are_explained(rc, change, message):
    with pytest.raises(ValueError, match=message):
        change(rc)


def test_a_voltage_input_has_no_photodiode():
    net = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice(3), feedback=2, control=1)
    design = spice.design(net, (-1, 1), circuit="ota")
    with pytest.raises(ValueError, match="is a voltage, so it has no photocurrent"):
        design.with_photodiode(1e-12)
    assert spice.simulate(design.with_adc(1), [-1, 1, -1], 5).output[-1].tolist() == [-1, 1, -1]


@pytest.mark.extras
def test_the_characterised_array_has_the_dark_current_and_the_converter(rc):
    array = spice.characterise(rc.with_photodiode(1e-8).at(temperature=43).with_adc(3, (0, 1.4)))
    run = cnnsim.simulate(array, LIGHT, 20)
    assert run.state[-1] == pytest.approx(LIGHT + 0.04, abs=1e-4)
    assert run.output[-1] == pytest.approx([0, 0.2, 0.6, 1.0])


@pytest.mark.extras
@pytest.mark.parametrize("simulator", ["ngspice", "cnnsim"])
def test_a_yield_counts_the_errors_of_the_dark_current_and_the_converter(subthreshold_design, simulator):
    u = np.tile([0.2, 0.2, 0.2, 0.9, 0.9, 0.9], (6, 1))

    def study(design, criterion):
        return hardware.monte_carlo(design, u, runs=1, t_end=5, criterion=criterion, simulator=simulator)

    plain = study(subthreshold_design, hardware.Within(0.3))
    dark = study(subthreshold_design.with_photodiode(2e-8), hardware.Within(0.3))
    coarse = study(subthreshold_design.with_adc(1), None)
    assert (plain.passed, dark.passed, coarse.passed) == (1, 0, 0)
    assert set(np.unique(coarse.mean)) <= {0, subthreshold_design.full_scale}
    for found in (dark, coarse):
        assert found.ideal == pytest.approx(plain.ideal, rel=2e-3)


@pytest.mark.extras
def test_verify_finds_the_edges_after_the_converter(rc):
    found = cnnsim.verify(rc.with_adc(1, (0, 4)), LIGHT)
    assert found.edges.any()
    assert not found.chip.edges.any()
    assert "100.0% of peak" in found.checks[-1].detail


@pytest.mark.extras
def test_transistors_and_tables_give_the_same_codes_in_the_same_steps(subthreshold_design):
    design, u = subthreshold_design.with_adc(5), np.random.default_rng(0).random((6, 6))
    plain, run = (cnnsim.simulate(spice.characterise(d), u, 10) for d in (subthreshold_design, design))
    assert run.stats == plain.stats
    assert np.array_equal(run.state, plain.state)
    codes = run.state[-1, ..., 0] / design.full_scale * 31
    clear = np.abs(codes % 1 - 0.5) > 0.03
    assert run.output[-1] == pytest.approx(codes.round() * design.full_scale / 31)
    assert spice.simulate(design, u, 10).output[-1][clear] == pytest.approx(run.output[-1][clear])
    assert codes_in_ngspice(design, u, 10)[clear] == pytest.approx(codes.round()[clear])


def rc_cells(rc, count):
    return spice.design(
        cnnsim.Network(cnnsim.Shunting(1.0), cnnsim.Lattice(count)), (0, 1), circuit=rc.circuit
    )


def shot_variance(u):
    """qIR/2C for the cells of `rc`."""
    return elementary_charge * u * 1e-6 * 1e6 / 2e-12


def test_shot_noise_has_the_variance_of_each_cells_light_and_dark_current_and_cells_are_independent(rc):
    design, u = rc_cells(rc, 24).with_photodiode(1e-7), np.tile([0.0, 0.8], 12)
    run = spice.simulate(design, u, 210, t_eval=np.arange(10, 210), shot_seed=0)
    noise = (run.state - u - 0.1) / shot_variance(u + 0.1) ** 0.5
    # Each mean is of 2,400 samples, which gives a standard error of 3.3%.
    assert [np.mean(noise[:, k::2] ** 2) for k in (0, 1)] == pytest.approx([1, 1], rel=0.1)
    assert np.mean(noise[1:] * noise[:-1]) == pytest.approx(np.exp(-1), abs=0.06)
    assert np.abs(np.corrcoef(noise.T) - np.eye(24)).max() < 0.3
    assert 24 * noise.mean(axis=1).var() == pytest.approx(1, rel=0.35)


def test_a_seed_repeats_the_shot_noise(rc):
    first, again, other = (spice.simulate(rc, LIGHT, 3, shot_seed=seed).state for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert np.abs(first - other).max() > shot_variance(1) ** 0.5 / 2
    assert not first[:, 0].any()


@pytest.mark.extras
@pytest.mark.parametrize(
    "light",
    [
        cnnsim.Frames([0, 4, 8], [0.1, 1, 0]),
        cnnsim.Frames([0, 8, 12], [0, 1, 0.1], "linear"),
        lambda t: np.sin(t / 2) ** 2,
    ],
)
def test_shot_noise_follows_a_changing_input(rc, light):
    design, times = rc_cells(rc, 200), np.arange(1, 13)
    state = spice.simulate(design, light, 12, t_eval=times, shot_seed=0).state
    # The variance obeys dv/dt = qI/C² - 2v/RC.
    lag = cnnsim.Network(cnnsim.Shunting(2.0), cnnsim.Lattice(1))
    expected = 2 * shot_variance(cnnsim.simulate(lag, light, 12, t_eval=times).state[:, 0])
    ratios = state.var(axis=1) / expected
    assert ratios == pytest.approx(1, abs=0.35)
    assert ratios.mean() == pytest.approx(1, abs=0.09)


@pytest.mark.extras
def test_a_physical_cell_has_shot_noise_without_a_circuit():
    net = cnnsim.Network(cnnsim.Membrane(capacitance=1e-12), cnnsim.Lattice(30))
    quiet = cnnsim.settle(net, 1e-8).state
    tau = quiet[0] * 1e-12 / 1e-8
    state = spice.simulate(net, 1e-8, 50 * tau, x0=quiet, t_eval=np.arange(4, 50) * tau, shot_seed=0).state
    assert state.var() / (elementary_charge * quiet[0] / 2e-12) == pytest.approx(1, rel=0.13)


@pytest.mark.extras
def test_transistors_and_tables_give_the_same_shot_noise(subthreshold_design):
    design, times = subthreshold_design, np.arange(4, 41) / 2
    array, options = spice.characterise(design), {"t_eval": times, "seed": 0, "max_step": 2**-8}
    start = cnnsim.settle(array, 0.5).state
    # With the same steps and seed the devices' noise is the same, and the difference is the shot noise.
    both, devices = (
        hardware.simulate_noise(array, 0.5, 20, x0=start, shot=shot, **options) for shot in (True, False)
    )
    assert both.stats.steps == devices.stats.steps
    noisy, quiet = (
        spice.simulate(design, 0.5, 20, x0=start[..., 0], t_eval=times, shot_seed=seed) for seed in (0, None)
    )
    ratio = np.var(noisy.state - quiet.state) / np.var((both.state - devices.state)[..., 0])
    assert ratio == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shot_seed": True}, "shot_seed: expected a whole number"),
        ({"shot_seed": -1}, "shot_seed: expected a whole number"),
        ({"shot_step": 0.1}, "unless you pass shot_seed"),
        ({"shot_seed": 0, "shot_step": 0}, "shot_step"),
        ({"shot_seed": 0, "shot_step": 2}, "into 0.5 parts"),
        ({"shot_seed": 0, "shot_step": 1e-9}, "into 1e.09 parts"),
    ],
)
def test_bad_arguments_for_shot_noise_are_explained(rc, options, message):
    with pytest.raises(ValueError, match=message):
        spice.netlist(rc, LIGHT, 1, **options)


def test_only_a_current_has_shot_noise():
    net = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice(3), feedback=2, control=1)
    with pytest.raises(ValueError, match="not in amperes"):
        spice.netlist(net, 1, 1, shot_seed=0)
    with pytest.raises(ValueError, match="no input current"):
        spice.netlist(net, 1, 1, circuit="ota", shot_seed=0)
