"""Monte Carlo studies, supply power and corner tables of one fixed design, in real ngspice."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cnnsim
from cnnsim import Lattice, Network, Shunting, hardware, spice
from cnnsim.analysis.verification.window import busiest
from cnnsim.hardware.fingerprints import fingerprint
from cnnsim.model.transforms import join, varied
from cnnsim.study.study import Study

pytestmark = pytest.mark.usefixtures("ngspice")
CROSS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4
NET, U = Network(Shunting(0.3), Lattice((2, 2)), inhibition=CROSS), np.array([[0.3, 1.0], [0.8, 0.5]])
# A leaky capacitor with a time constant of 1 µs at 27 °C, which is 1% more for each degree, and a 1 MΩ load.
CELL = """.subckt leaky x u out sum vdd
C1 x 0 1p
R1 x 0 1meg tc1=0.01
Vin u x 0
Rout out 0 1
Rsum sum 0 1
Rload vdd 0 1meg
.ends
"""


@pytest.fixture(scope="module")
def design(pdk_root):
    return spice.design(NET, (0, 1), circuit="subthreshold", models=spice.pdk("gf180mcu", pdk_root))


@pytest.fixture
def leaky(tmp_path):
    (tmp_path / "cell.cir").write_text(CELL)
    cell = spice.Subcircuit(tmp_path / "cell.cir", "leaky", supplies={"vdd": 2.0})
    return spice.design(Network(Shunting(1.0), Lattice(2)), (0, 1), circuit=cell)


@pytest.mark.parametrize("sizing", [{}, {"full_scale": 4.0}])
def test_chips_are_not_trimmed_to_their_own_errors(sizing):
    net = Network(Shunting(0.1), Lattice((4, 4)), inhibition=CROSS)
    u = np.tile([1.0, 1, 2, 2], (4, 1))
    options = {"runs": 4, "t_end": 10, "criterion": hardware.Within(0.03), "simulator": "ngspice"}
    found = hardware.monte_carlo(net, u, {"inhibition": 0.02}, circuit="triode", **options, **sizing)
    assert (found.yield_, found.unsettled) == (0, {})
    # The equation bears the same errors, and so would a circuit that was sized for each of them.
    assert hardware.monte_carlo(net, u, {"inhibition": 0.02}, **options | {"simulator": "cnnsim"}).yield_ == 1
    # The worst chip is still a network, and its own netlist has the same sizes.
    worst = spice.simulate(found.worst_chip(), u, 10, circuit="triode", **sizing).state[-1]
    assert np.abs(worst - found.ideal).max() / found.ideal.max() == pytest.approx(found.worst_deviation)


def test_chip_k_is_the_design_with_that_seed_on_any_executor(design, client, tmp_path):
    hot, path = design.at("ss", 85), tmp_path / "study.checkpoint"
    study = {"runs": 2, "seed": 5, "t_end": 20, "checkpoint": path, "simulator": "ngspice"}
    found = hardware.monte_carlo(hot, U, executor=client, **study)
    chips = np.array([spice.simulate(hot.at(seed=(5, k)), U, 20).state[-1] for k in range(2)])
    assert found.mean == pytest.approx(chips.mean(axis=0), rel=1e-12)
    assert found.std == pytest.approx(chips.std(axis=0, ddof=1), rel=1e-9)
    assert found.std.min() > 0
    assert np.array_equal(found.ideal, spice.simulate(design, U, 20).state[-1])
    assert (found.worst_chip().seed, found.worst_chip().corner) == (found.worst_seed, "ss")
    assert np.array_equal(hardware.monte_carlo(hot, U, **study).std, found.std)
    with pytest.raises(ValueError, match="another design"):
        hardware.monte_carlo(design, U, **study)


def test_flaws_go_on_top_of_the_devices_mismatch(design):
    found = hardware.monte_carlo(design, U, {"decay": 0.2}, runs=1, bits=3)
    chip = hardware.fabricate(NET, {"decay": 0.2}, bits=3, seed=(0, 0))
    expected = spice.simulate(design.at(seed=(0, 0)).with_errors(chip), U, 100).state[-1]
    assert found.mean == pytest.approx(expected, rel=1e-3)
    assert np.array_equal(found.worst_chip().chip.cell.decay, chip.cell.decay)


def test_models_without_mismatch_give_chips_only_the_named_flaws(leaky):
    generic = spice.design(NET, (0, 1), circuit="log-domain")
    found = hardware.monte_carlo(generic, U, {"decay": 0.2}, runs=1)
    chip = hardware.fabricate(NET, {"decay": 0.2}, seed=(0, 0))
    shift = cnnsim.settle(chip, U).state - cnnsim.settle(NET, U).state
    assert found.mean - found.ideal == pytest.approx(shift, abs=0.1 * np.abs(shift).max())
    with pytest.raises(ValueError, match="no device mismatch"):
        hardware.monte_carlo(generic, U, runs=1)
    with pytest.raises(ValueError, match="only 'ngspice'"):
        hardware.monte_carlo(generic, U, {"decay": 0.2}, simulator="cnnsim")
    with pytest.raises(ValueError, match="a Design has its own"):
        hardware.monte_carlo(generic, U, {"decay": 0.2}, circuit="triode")
    with pytest.raises(ValueError, match="with_errors"):
        hardware.fabricate(generic, {"decay": 0.2})


def test_a_fingerprint_follows_the_files_and_not_the_cache(leaky, tmp_path):
    (library := tmp_path / "m.lib").write_text(".model n nmos vto=0.7\n")
    design = spice.design(leaky.net, (0, 1), circuit=leaky.circuit, models=library)
    first = fingerprint(design)
    design.measured["anything"] = 1
    assert fingerprint(design) == first
    library.write_text(".model n nmos vto=0.75\n")
    second = fingerprint(design)
    design.circuit.path.write_text(CELL.replace("1p", "1.5p"))
    assert len({first, second, fingerprint(design)}) == 3


def test_a_checkpoint_that_names_no_design_is_not_continued(tmp_path):
    """Chips in such a file may each have had their own sizes."""
    path = tmp_path / "old.checkpoint"
    options = {"t_end": 1, "simulator": "ngspice", "circuit": "log-domain", "checkpoint": path}
    hardware.monte_carlo(NET, U, {"decay": 0.1}, runs=1, **options)
    first, body = path.read_text().splitlines(keepends=True)
    del (header := json.loads(first))["study"]["design"]
    path.write_text(json.dumps(header) + "\n" + body)
    with pytest.raises(ValueError, match="another design"):
        hardware.monte_carlo(NET, U, {"decay": 0.1}, runs=2, **options)


LATTICE = Network(Shunting(0.3), Lattice((4, 4), cnnsim.Clamp(0.5)), inhibition=CROSS)
GRAPH = Network.from_matrices(Shunting(0.3), inhibition=0.1 * (1 - np.eye(6)))


@pytest.mark.parametrize(
    ("net", "transform"),
    [
        (LATTICE, lambda net: busiest(net, np.arange(16.0), 2).net),
        (GRAPH, lambda net: busiest(net, np.arange(6.0), 2).net),
        (LATTICE, lambda net: Study(network=net, input=np.array(1.0)).crop(np.s_[1:3, :2]).network),
        (LATTICE, lambda net: join([net, net.replace(), net])),
        (LATTICE, lambda net: varied(net, np.array(1.0), "inhibition", 2)[0]),
    ],
    ids=["window", "window of a graph", "crop", "join", "sweep"],
)
def test_a_changed_chip_is_still_sized_for_its_nominal_network(net, transform):
    chip, meant = (
        transform(hardware.fabricate(net, {"inhibition": 0.1, "decay": 0.1}, seed=1)),
        transform(net),
    )
    matrix = meant.weights["inhibition"].matrix.toarray()
    assert np.array_equal(chip.nominal.weights["inhibition"].matrix.toarray(), matrix)
    assert np.all(chip.nominal.cell.decay == 0.3)
    assert not np.array_equal(chip.weights["inhibition"].matrix.toarray(), matrix)


def test_power_of_a_resistive_load_is_in_watts_joules_and_seconds(leaky):
    frame = hardware.power(leaky, [1.0, 0.5])
    assert frame.rest.source == pytest.approx([4e-6, 4e-6], rel=1e-6)
    assert frame.settling_time == frame.t[-1] == pytest.approx(1e-6 * np.log(100), rel=5e-3)
    assert frame.energy == pytest.approx(8e-6 * frame.settling_time, rel=1e-3)
    assert (frame.heat, frame.stored, frame.total_dissipation) == (None, None, None)
    assert "µs" in frame.plot().axes[0].get_xlabel()
    flash = hardware.power(leaky.at(supply=1), cnnsim.Frames([0, 1], [1, 0]), t_end=3)
    assert (flash.t_end, flash.energy, flash.rest) == (
        pytest.approx(3e-6),
        pytest.approx(6e-12, rel=1e-3),
        None,
    )


def test_the_corner_table_of_a_leaky_capacitor_follows_its_closed_form(leaky, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        found = hardware.corners(leaky, [1.0, 0.5], temperatures=[27, 77], executor=pool)
    assert [row[1:4] for row in found.rows] == [(t, v, "ok") for t in (27, 77) for v in (1.8, 2, 2.2)]
    for row in found.rows:
        resistance = 1 + 0.01 * (row.temperature - 27)
        assert row[4:6] == pytest.approx([resistance - 1] * 2, abs=2e-3)
        assert row.settling_time == pytest.approx(1e-6 * resistance * np.log(100), rel=5e-3)
        assert row.power_per_cell == pytest.approx(row.supply**2 / 1e6, rel=1e-6)
    found.save(tmp_path / "corners.csv")
    with (tmp_path / "corners.csv").open() as file:
        assert [float(r["settling_time_s"]) for r in csv.DictReader(file)] == [
            r.settling_time for r in found.rows
        ]
    assert found.worst.temperature == 77
    assert [axes.get_ylabel() for axes in found.plot().axes[2:]] == [
        "settling time (µs)",
        "supply power per cell (µW)",
    ]


@pytest.mark.parametrize(
    ("options", "status"), [({"t_end": 2}, "did not settle"), ({"timeout": 1e-4}, "ngspice failed")]
)
def test_a_corner_that_fails_has_no_figures(leaky, options, status):
    found = hardware.corners(leaky, 1.0, temperatures=27, supplies=2, **options)
    assert found.rows[0][3:8] == (status, None, None, None, None)
    assert status in repr(found)
    assert status in [text.get_text() for text in found.plot().legends[0].get_texts()]


def test_a_corner_of_a_pdk_agrees_with_a_run_of_its_own(design):
    found = hardware.corners(design, U, corners=["tt", "sf"], temperatures=85, supplies=3.0)
    row, hot, ideal = found.rows[1], design.at("sf", 85, 3.0), cnnsim.settle(NET, U).state
    state = spice.simulate(hot, U, 100).state[-1]
    assert row.rest_error == pytest.approx(np.abs(state - ideal).max() / ideal.max(), abs=1e-4)
    assert 4 * row.power_per_cell == pytest.approx(hardware.power(hot, U, 100).total_source[-1], rel=1e-3)
    assert 0 < row.power_per_cell < 1e-6
    assert found.gate_area == design.gate_area
    with pytest.raises(ValueError, match="there is no 'slow-ish'"):
        hardware.corners(design, U, corners=["tt", "slow-ish"])


def test_a_design_that_cannot_be_characterised_still_has_its_window_checked(leaky):
    ripple = spice.Subcircuit(leaky.circuit.path, "leaky", supplies={"vdd": lambda t: 2 + 0.1 * np.sin(t)})
    large = spice.design(Network(Shunting(1.0), Lattice(5000)), (0, 1), circuit=ripple)
    found = cnnsim.verify(large, np.linspace(0, 1, 5000), window=2)
    window, chip = found.checks[-2:]
    assert (window.status, chip.status, found.summary()["chip"]) == ("passed", "not run", None)
    assert "needs constant supplies, and vdd varies" in chip.detail
    assert "PASSED on the transistors of 4 cells only" in repr(found)


@pytest.mark.extras
def test_a_chip_whose_tables_miss_their_check_does_not_pass(leaky):
    leaky.circuit.path.write_text(CELL.replace("R1 x 0", "L1 x y 0.5\nR1 y 0"))
    ringing = spice.design(Network(Shunting(1.0), Lattice(5000)), (0, 1), circuit=leaky.circuit)
    found = cnnsim.verify(ringing, np.linspace(0, 1, 5000), window=2)
    assert [check.status for check in found.checks[-2:]] == ["passed", "failed"]
    assert "it could not be simulated: characterise" in found.checks[-1].detail


@pytest.mark.extras
def test_a_black_picture_passes(subthreshold_design):
    found = cnnsim.verify(subthreshold_design, 0.0, window=3)
    assert found.passed, found
    assert found.chip


def test_chua_yang_cells_are_compared_by_their_outputs():
    net = Network(cnnsim.ChuaYang(), Lattice(2), feedback=[0, 2, 0], control=[0, 4, 0])
    design = spice.design(net, (-1, 1), circuit="ota")
    (row,) = hardware.corners(design, [1, -1], temperatures=27, supplies=design.supply).rows
    assert row.rest_error == 0


def own_design(folder, first_lines, models=None):
    (folder / "own.cir").write_text(first_lines + CELL)
    cell = spice.Subcircuit(folder / "own.cir", "leaky", supplies={"vdd": 2.0})
    return spice.design(Network(Shunting(1.0), Lattice(2)), (0, 1), circuit=cell, models=models)


@pytest.mark.parametrize("line", [".temp 50\n", ".options temp=50\n"])
def test_a_temperature_in_a_subcircuit_file_does_not_override_the_conditions(tmp_path, line):
    table = hardware.corners(own_design(tmp_path, line), 1.0, temperatures=[27, 77], supplies=2)
    assert [row.rest_error for row in table.rows] == pytest.approx([0, 0.5], abs=1e-3)


def test_a_subcircuit_file_cannot_override_the_corner_or_the_seed(design, tmp_path):
    models = design.models
    (switches, _), (library, _), _ = models.files
    whole = f'.include "{switches}"\n.lib "{library}" typical\n'
    with pytest.raises(ValueError, match="which the models load too, at each corner"):
        own_design(tmp_path, whole, models)
    # GF180MCU ships with its statistics on, so each run would be another chip.
    with pytest.raises(ValueError, match="sets sw_stat_global"):
        own_design(tmp_path, whole)
    assert own_design(tmp_path, whole + ".param sw_stat_global=0 sw_stat_mismatch = 0\n").corner == "tt"
    with pytest.raises(ValueError, match="sets sw_stat_mismatch"):
        own_design(tmp_path, ".param sw_stat_mismatch=0\n", models)
    with pytest.raises(ValueError, match="ngspice would draw anew in each run"):
        spice.netlist(own_design(tmp_path, ".param r=agauss(1,0.1,1)\n", models).at(seed=1), 1.0, 1)


def test_the_input_range_holds_for_a_subcircuit_too(leaky):
    with pytest.raises(ValueError, match="sized for 0 to 1"):
        spice.netlist(leaky, 2.0, 1)
    assert spice.simulate(leaky, 2.0, 20, check_range=False).state[-1] == pytest.approx(2, rel=1e-3)


def test_a_run_too_short_to_move_has_not_settled(design):
    (row,) = hardware.corners(design, U, 1e-5, corners="tt", temperatures=27, supplies=3.3).rows
    assert (row.status, row.settling_time) == ("did not settle", None)
    assert "even the equation is 100% from rest" in row.detail


def test_a_circuit_on_a_pdk_has_its_device_mismatch(design):
    options = {"runs": 2, "t_end": 5, "simulator": "ngspice", "criterion": hardware.Within(1e-3)}
    found = hardware.monte_carlo(NET, U, circuit="subthreshold", models=design.models, **options)
    assert found.yield_ == 0
    worst = spice.simulate(found.worst_chip(), U, 5).state[-1]
    assert np.abs(worst - found.ideal).max() / found.ideal.max() == pytest.approx(found.worst_deviation)


def test_a_flaw_that_a_subcircuit_would_ignore_is_refused(leaky):
    with pytest.raises(ValueError, match="have a swing_low, which it would ignore"):
        hardware.monte_carlo(leaky, 1.0, swing=(0, 0.5), runs=2)


@pytest.mark.parametrize("fault", [{"dead": 0.5}, {"stuck": 0.5, "stuck_at": 1.0}])
def test_a_stuck_triode_cell_stays_at_its_level(fault):
    chip = hardware.fabricate(NET, seed=2, **fault)
    assert 0 < chip.cell.stuck.sum() < 4
    run = spice.simulate(spice.design(NET, (0, 1), circuit="triode").with_errors(chip), U, 10)
    assert run.state == pytest.approx(cnnsim.simulate(chip, U, 10).state, abs=2e-3)
