"""A characterised design against the same transistors in ngspice, and as an ordinary network."""

import pickle

import dask.array as da
import networkx as nx
import numpy as np
import pytest
from examples import RING8

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Network, Shunting, SimulationError, analysis, hardware, spice
from cnnsim.spice import ngspice as runner

pytestmark = pytest.mark.usefixtures("ngspice")
PHOTO = cnnsim.sample_image()[180:198:3, 230:248:3]


def errors(design, u, t_end, **options):
    """The worst cell's distance from ngspice over the peak: along the run, and at its end."""
    theirs = spice.simulate(design, u, t_end, **options).state
    ours = cnnsim.simulate(spice.characterise(design), u, t_end, **options).state
    gaps = np.abs(ours.reshape(*theirs.shape, -1)[..., 0] - theirs) / np.abs(theirs).max()
    return gaps.max(), gaps[-1].max()


def assert_agrees(design, u, t_end=12, **options):
    along, at_rest = errors(design, u, t_end, **options)
    assert along < 0.01
    assert at_rest < 0.003


def test_a_chip_is_the_same_here_and_in_ngspice(subthreshold_design):
    one, other = (subthreshold_design.at(seed=seed) for seed in (1, 2))
    assert_agrees(one, PHOTO)
    rests = [cnnsim.simulate(spice.characterise(chip), PHOTO, 12).state[-1, ..., 0] for chip in (one, other)]
    assert np.abs(rests[0] / rests[1] - 1).max() > 0.05


def test_slow_nodes_become_states_and_start_at_their_operating_point(subthreshold_design):
    array = spice.characterise(subthreshold_design.at(seed=1))
    assert array.cell.states[:3] == ("x", "v_in", "v_low")
    assert_agrees(subthreshold_design.at(seed=1), PHOTO, 2, x0=PHOTO[::-1])


def test_a_bright_cell_follows_neighbours_that_leave_black(subthreshold_design):
    spot = np.zeros(PHOTO.shape)
    spot[2, 3] = 1
    times = 4 + np.linspace(0.002, 0.3, 150)
    assert_agrees(subthreshold_design.at(seed=1), Frames([0, 4], [spot, 1 - spot]), times[-1], t_eval=times)


def test_tables_are_cached_by_content(subthreshold_design, monkeypatch):
    first = spice.characterise(subthreshold_design.at(seed=1))
    larger = Network(Shunting(0.3), Lattice((9, 7)), inhibition=RING8)
    design = spice.design(larger, (0, 1), circuit="subthreshold", models=subthreshold_design.models)
    monkeypatch.setattr(runner, "scripted", None)
    assert spice.characterise(design.at(seed=5)).cell.equation is first.cell.equation


def test_leaving_the_tables_is_an_error(subthreshold_design):
    array = spice.characterise(subthreshold_design.at(seed=1))
    with pytest.raises(ValueError, match="input: spans 2 to 2, and the tables cover 0 to 1"):
        cnnsim.simulate(array, 2, 1)
    with pytest.raises(SimulationError, match="outside its table"):
        cnnsim.simulate(array, 0.5, 1, x0=1e4)
    with pytest.raises(ValueError, match="pass its Design"):
        spice.netlist(array, 0.5, 1)


@pytest.mark.extras
def test_the_analyses_take_it_as_any_network(subthreshold_design):
    array = pickle.loads(pickle.dumps(spice.characterise(subthreshold_design.at(seed=1))))
    rest = cnnsim.settle(array, PHOTO)
    assert rest.residual < 1e-6
    assert rest.state[..., 0] == pytest.approx(
        spice.operating_point(subthreshold_design.at(seed=1), PHOTO).state, rel=3e-3
    )
    report, ideal = analysis.stability(array, PHOTO), analysis.stability(subthreshold_design.net, PHOTO)
    assert report.verdict == "locally stable"
    assert report.abscissa == pytest.approx(ideal.abscissa, rel=0.15)
    brighter = cnnsim.settle(array, PHOTO + 1e-4).state[..., 0].mean()
    slopes = hardware.sensitivity(array, PHOTO).derivative("input")
    assert np.sum(slopes) == pytest.approx((brighter - rest.state[..., 0].mean()) / 1e-4, rel=1e-2)
    lazy = cnnsim.iterate(array, da.from_array(PHOTO, 3), 2)
    assert np.asarray(lazy) == pytest.approx(cnnsim.iterate(array, PHOTO, 2))


@pytest.mark.extras
def test_a_large_array_is_proven_stable_at_its_equilibrium(subthreshold_design):
    net = Network(Shunting(0.3), Lattice((24, 24)), inhibition=RING8)
    design = spice.design(net, (0, 1), circuit="subthreshold", models=subthreshold_design.models)
    report = analysis.stability(
        spice.characterise(design.at(seed=1)), cnnsim.sample_image()[200:224, 200:224]
    )
    assert (report.verdict, report.abscissa_is_bound) == ("locally stable", True)
    assert np.linalg.eigvals(report.jacobian.toarray()).real.max() <= report.abscissa < -0.1


@pytest.mark.extras
@pytest.mark.parametrize("circuit", ["triode", "log-domain", "ota"])
@pytest.mark.parametrize("kind", ["clamped line", "graph"])
def test_each_built_in_circuit_on_generic_devices(circuit, kind, rng):
    cell, name = (ChuaYang(0.1), "feedback") if circuit == "ota" else (Shunting(1.0), "inhibition")
    line = kind == "clamped line"
    weights = {name: [0.5, 0, 0.25] if line else 0.25} | (
        {"control": 1 if line else 0.5} if circuit == "ota" else {}
    )
    net = Network(cell, Lattice(11, 0.4) if line else nx.cycle_graph(10), **weights)
    design = spice.design(net, (0, 1), circuit=circuit).at(temperature=40)
    assert_agrees(design, Frames([0, 3], rng.uniform(0.1, 1, (2, net.size))), 10)


@pytest.mark.extras
def test_a_fabricated_chips_errors_are_in_the_tables(rng):
    net = Network(Shunting(1.0), Lattice(12), inhibition=[0.5, 0, 0.5])
    chip = hardware.fabricate(net, {"decay": 0.1, "inhibition": 0.1, "input": 0.05}, seed=0)
    assert_agrees(spice.design(chip, (0, 1), circuit="triode"), rng.uniform(0.1, 1, 12))


@pytest.mark.extras
def test_tables_that_miss_their_tolerance_are_refused():
    design = spice.design(
        Network(Shunting(1.0), Lattice(4), inhibition=[0.5, 0, 0.5]), (0, 1), circuit="triode"
    )
    with pytest.raises(SimulationError, match=r"from ngspice, and .* raise tolerance"):
        spice.characterise(design, tolerance=1e-9)
    with pytest.raises(ValueError, match=r"expected what spice\.design returns"):
        spice.characterise(design.net)


@pytest.mark.extras
def test_a_weight_that_leaves_saturation_kicks_its_sender(pdk_root):
    net, spot = Network(Shunting(0.3), Lattice((3, 3)), inhibition=RING8), np.pad([[1.0]], 1)
    design = spice.design(net, (0, 1), circuit="subthreshold", models=spice.pdk("sky130", pdk_root))
    times = np.r_[8 + np.linspace(0.002, 0.3, 150), 20]
    deck = spice.netlist(design, u := Frames([0, 8], [spot, 1 - spot]), times[-1])
    # With its usual steps, ngspice is itself 0.07% off here.
    deck.options["trtol"] = 3e-3
    theirs = spice.run_all([deck], times)[0].state
    ours = cnnsim.simulate(spice.characterise(design), u, times[-1], t_eval=times).state[..., 0]
    gaps = np.abs(ours - theirs) / np.abs(theirs).max()
    assert gaps.max() < 0.01
    assert gaps[-1].max() < 0.003


@pytest.mark.extras
def test_dim_cells_come_to_rest_in_ngspice_without_rounding_noise(pdk_root):
    net = Network(Shunting(0.3), Lattice((3, 3), "wrap"), inhibition=RING8)
    design = spice.design(net, (0, 1), circuit="subthreshold", models=spice.pdk("sky130", pdk_root))
    dim = np.random.default_rng(0).uniform(0.025, 0.05, (3, 3))
    late = spice.simulate(design.at(corner="ss"), dim, 30, t_eval=np.linspace(22, 30, 20)).state
    assert np.ptp(late, axis=0).max() < 2e-4 * late.max()


@pytest.mark.extras
def test_a_constant_boundary_holds_still_beside_many_weights(pdk_root, rng):
    net = Network(Shunting(0.3), Lattice((5, 5), 0.2), inhibition=RING8)
    design = spice.design(net, (0, 1), circuit="subthreshold", models=spice.pdk("gf180mcu", pdk_root))
    assert_agrees(design, rng.uniform(0, 1, net.shape))


@pytest.mark.extras
@pytest.mark.parametrize("darkest", [0, 0.5], ids=["from black", "without slow nodes"])
def test_a_foundrys_bipolar_weights_load_each_cell_by_its_own_fan_out(pdk_root, rng, darkest):
    net = Network(Shunting(0.1), Lattice(9, 0), inhibition=[0.75, 0, 0.25])
    design = spice.design(net, (darkest, 1), circuit="log-domain", models=spice.pdk("gf180mcu", pdk_root))
    assert_agrees(design, Frames([0, 3], rng.uniform(darkest, 1, (2, net.size))), 10)
