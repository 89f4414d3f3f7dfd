"""A design is sized once: conditions, flaws and files never change a size."""

import json
import pickle
import re
from dataclasses import dataclass, replace
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, Shunting, spice
from cnnsim.hardware import fabricate

CROSS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4
SKEW = np.array([[0, 0.7, 0], [0.31, 0, 1], [0, 0.12, 0]]) / 4
NOISE = np.random.default_rng(3).uniform(0.2, 2, (3, 3))
SHUNTING = ["subthreshold", "triode", "log-domain"]
STORED = Path(__file__).parent / "stored" / "design-1.npz"


def array(decay=1.0, kernel=CROSS, boundary="reflect"):
    return Network(Shunting(decay), Lattice((3, 3), boundary), inhibition=kernel)


def built(circuit, **options):
    net = (
        Network(ChuaYang(0.1), Lattice((3, 3), -1), feedback=SKEW, control=CROSS)
        if circuit == "ota"
        else array(1, SKEW, 0.5)
    )
    return spice.design(net, (0, 2), circuit=circuit, **options)


def devices(deck):
    """The lines of every transistor, resistor, capacitor and bias source."""
    return [line for line in str(deck).splitlines() if re.match(r"[MQXRC]|I(?!input)|\.subckt", line)]


@pytest.fixture(scope="module")
def gf180(pdk_root):
    return spice.pdk("gf180mcu", pdk_root)


@pytest.mark.parametrize("circuit", [*SHUNTING, "ota"])
def test_conditions_and_inputs_change_no_device(ngspice, gf180, circuit):
    design = built(circuit, models=gf180)
    typical = spice.netlist(design, NOISE, 5)
    other = spice.netlist(design.at("sf", temperature=85, supply=3.0), NOISE / 7, 9)
    assert devices(other) == devices(typical)
    assert (" sf\n" in str(other), "temp=85" in str(other)) == (True, True)
    assert sum(
        abs(float(v)) for v in re.findall(r"(?m)^Vv(?:dd|ss) \S+ 0 (\S+)", str(other))
    ) == pytest.approx(3)
    widths = np.array(re.findall(r" w=(\S+)", "\n".join(devices(typical))), float) * 1e6
    assert widths.min() >= 0.5
    assert widths / 0.005 == pytest.approx(np.round(widths / 0.005), abs=1e-6)
    assert " m=" not in str(typical)


def test_models_at_a_corner_are_sized_at_the_typical_one(ngspice, gf180):
    files = [(path, section and section.replace("typical", "sf")) for path, section in gf180.files[:2]]
    by_hand = spice.Models(files, nmos="nmos_3p3", pmos="pmos_3p3", supply=3.3)
    decks = [
        spice.netlist(array(), NOISE, 5, circuit="triode", models=m) for m in (gf180, gf180.at("sf"), by_hand)
    ]
    assert devices(decks[0]) == devices(decks[1]) == devices(decks[2])
    ideal = cnnsim.simulate(array(), NOISE, 5).state[-1]
    errors = [np.abs(deck.run().state[-1] - ideal).max() / ideal.max() for deck in decks]
    assert errors[0] < 0.02
    assert errors[1] == pytest.approx(errors[2], rel=1e-3)
    assert errors[1] > 0.2


@pytest.mark.parametrize("circuit", [*SHUNTING, "ota"])
def test_a_fabricated_chip_has_the_sizes_of_its_nominal_network(ngspice, circuit):
    net = built(circuit).net
    chip = fabricate(net, dict.fromkeys(net.weights, 0.05), seed=1)

    def transistors(subject):
        return [
            line for line in devices(spice.netlist(subject, NOISE, 5, circuit=circuit)) if line[0] in "MQ"
        ]

    copies = [chip, chip.replace(), fabricate(chip, {"input": 0.01}), pickle.loads(pickle.dumps(chip))]
    assert all(transistors(copy) == transistors(net) for copy in copies)


def test_the_triode_cell_leaks_in_proportion_to_a_weights_error(ngspice):
    # An NMOS with its gate at V + Vt + δ draws β (δ V + V²/2), of which the cell cancels the nominal part.
    net = Network(Shunting(1.0), Lattice(1), inhibition=1.0)
    design = spice.design(net, (0, 2), circuit="triode")
    run = spice.simulate(design.with_errors(net.replace(inhibition=1.1)), 2, 20)
    delta = design.full_scale / 0.6
    assert run.state[-1, 0] == pytest.approx(np.roots([1.05, 1 + 0.1 * delta, -2]).max(), rel=1e-4)


@pytest.mark.parametrize("circuit", SHUNTING)
def test_errors_of_the_decay_and_the_input_reach_the_circuit(ngspice, circuit):
    net = array(1, CROSS, 0.5)
    chip = fabricate(net, {"decay": 0.2, "input": 0.2}, offsets={"input": 0.03}, seed=2)
    run = spice.simulate(spice.design(chip, (0, 2), circuit=circuit), NOISE, 8).state[-1]
    own, nominal = (cnnsim.simulate(n, NOISE, 8).state[-1] for n in (chip, net))
    assert np.abs(run - own).max() < np.abs(run - nominal).max() / 5


def test_the_default_full_scale_is_the_state_of_a_lone_bright_cell():
    assert spice.design(array(0.25, CROSS, 0), (0, 2), circuit="triode").full_scale == 8
    assert spice.design(array(0, CROSS, 0), (0, 2), circuit="triode", t_end=3).full_scale == 6
    assert built("ota").full_scale == pytest.approx(0.1 + SKEW.sum() + 2, rel=5e-3)
    with pytest.raises(ValueError, match="grows without limit; pass full_scale or t_end"):
        spice.design(array(0, CROSS, 0), (0, 2), circuit="triode")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: spice.netlist(d, 3, 1), "spans 3 to 3, and the circuit is sized for 0 to 2"),
        (lambda d: spice.netlist(d, 1, 1, x0=9), "x0: reaches 9"),
        (lambda d: spice.netlist(d, -1, 1, check_range=False), "no negative signals"),
        (lambda d: spice.netlist(d, 1, 1, circuit="ota"), "a Design has its own"),
        (lambda d: spice.noise(d, 1, temperature=300), "a Design has its own"),
        (lambda d: d.at("ss"), "tt"),
        (lambda d: d.at(seed=1), "no device mismatch"),
        (lambda d: d.at(temperature=300), "in °C"),
        (lambda d: d.at(supply=0), "must be positive"),
        (lambda d: d.with_errors(Network(Shunting(), Lattice(2))), "expected a fabricated"),
        (lambda d: spice.netlist(d.with_errors(d.net.replace(inhibition=np.ones((3, 3)))), 1, 1), "has none"),
        (lambda d: spice.design(d.net, (2, 0), circuit="triode"), "the least and the largest"),
    ],
)
def test_misuse_of_a_design_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call(built("triode"))


def test_the_analyses_take_a_design(ngspice):
    design, rest = built("subthreshold").at(temperature=50), cnnsim.settle(array(1, SKEW, 0.5), NOISE).state
    assert spice.operating_point(design, NOISE).state == pytest.approx(rest, abs=0.03 * rest.max())
    slope = (cnnsim.settle(design.net, NOISE + 1e-4).state - rest) / 1e-4
    assert spice.ac(design, NOISE).gain[0].real == pytest.approx(slope, rel=0.05)
    assert spice.noise(design, NOISE).variance > 0
    fit = spice.fit(built("triode").at(supply=4), (0, 2), 4, runs=2)
    assert fit.error < 0.02


def test_a_librarys_own_statistics_never_reach_a_run(ngspice, gf180):
    as_shipped = spice.Models(gf180.files[:2], nmos="nmos_3p3")
    runs = [spice.simulate(array(), NOISE, 5, circuit="subthreshold", models=m) for m in (as_shipped, gf180)]
    assert runs[0].state[-1] == pytest.approx(runs[1].state[-1], rel=1e-4)
    with pytest.raises(ValueError, match="statistics are on"):
        built("subthreshold", models=gf180.with_mismatch())


def test_the_gate_area_counts_every_transistor(ngspice):
    # Four unit devices of 20 by 2 µm in each cell, and one for each of its four weights.
    assert spice.design(array(), (0, 2), circuit="subthreshold").gate_area == pytest.approx(9 * 8 * 40)


def test_the_supplies_deliver_what_the_closed_form_says(ngspice, tmp_path):
    (tmp_path / "load.sub").write_text(
        ".subckt load x u out sum vdd\nC1 x 0 1p\nR1 x 0 1meg\nV1 u x 0\n"
        "R2 out 0 1\nR3 sum 0 1\nR4 vdd 0 1k\n.ends\n"
    )
    cell = spice.Subcircuit(tmp_path / "load.sub", "load", supplies={"vdd": 2})
    design = spice.design(array(), (0, 2), circuit=cell).at(supply=3)
    _, watts, joules = spice.netlist(design, 1, 5, metered=True).power()
    assert (watts, joules) == (pytest.approx(9e-3), pytest.approx(9e-3 * 5e-6, rel=1e-6))


@pytest.mark.parametrize("circuit", [*SHUNTING, "ota"])
def test_a_saved_design_gives_the_same_netlist(ngspice, gf180, pdk_root, tmp_path, monkeypatch, circuit):
    monkeypatch.setenv("PDK_ROOT", str(pdk_root))
    design = built(circuit, models=gf180).at("ff", 0, 3.6, seed=(0, 3) if circuit == "subthreshold" else None)
    text = str(spice.netlist(design, NOISE, 5))
    design.save(tmp_path / "design.npz")
    assert str(spice.netlist(spice.load(tmp_path / "design.npz"), NOISE, 5)) == text


def test_a_version_1_file_opens_with_its_sizes(ngspice):
    design = spice.load(STORED)
    assert repr(design) == "Design(triode, 3×3 cells, input 0 to 2; tt, 27 °C, 5 V)"
    ideal = cnnsim.simulate(array(1, SKEW, 0.5), NOISE, 5).state
    assert spice.simulate(design, NOISE, 5).state == pytest.approx(ideal, abs=1e-3)


@dataclass(frozen=True)
class Mine(Shunting):
    pass


def test_a_graph_of_ones_own_cells_is_saved_too(tmp_path):
    path, net = tmp_path / "design.npz", Network(Mine([1, 2, 3]), nx.path_graph(3), inhibition=0.5)
    design = spice.design(net, (0, 2), circuit="triode")
    design.save(path)
    assert str(spice.netlist(spice.load(path, cell=net.cell), 1, 5)) == str(spice.netlist(design, 1, 5))
    with pytest.raises(ValueError, match="pass the same one as cell="):
        spice.load(path)
    with pytest.raises(ValueError, match="is not the one that"):
        spice.load(path, cell=Mine([1, 2, 4]))


def test_other_files_are_refused(tmp_path):
    cnnsim.simulate(array(), 1, 1).save(tmp_path / "run.npz")
    np.savez(tmp_path / "new.npz", header=json.dumps({"format": "cnnsim design", "version": 2}))
    (tmp_path / "cut.npz").write_bytes(STORED.read_bytes()[:500])
    for name, message in {
        "run": "is a cnnsim result",
        "new": "upgrade cnnsim",
        "cut": "cannot be read",
    }.items():
        with pytest.raises(ValueError, match=message):
            spice.load(tmp_path / f"{name}.npz")


def test_a_design_keeps_its_corner_and_its_devices_when_the_models_have_moved(ngspice, gf180, tmp_path):
    design, path = built("subthreshold", models=gf180).at("ss", 85), tmp_path / "design.npz"
    design.save(path)
    assert str(spice.netlist(spice.load(path, models=gf180), NOISE, 5)) == str(
        spice.netlist(design, NOISE, 5)
    )
    assert spice.load(path, models=gf180.at("ff")).corner == "ff"
    with pytest.raises(ValueError, match="sized for the nmos 'nmos_3p3', not 'nmos_6p0'"):
        spice.load(path, models=replace(gf180, nmos="nmos_6p0"))
    with pytest.raises(ValueError, match="statistics are on"):
        spice.load(path, models=gf180.with_mismatch())


def test_slips_with_a_design_are_named(ngspice, gf180):
    design = built("subthreshold", models=gf180)
    assert design.at(seed=np.array([0, 7])).seed == (0, 7)
    with pytest.raises(ValueError, match="seed: expected a whole number"):
        design.at(seed=())
    with pytest.raises(ValueError, match="a Design goes first"):
        spice.netlist(design.net, NOISE, 5, circuit=design)
    with pytest.raises(ValueError, match=r"pass spice.pdk\('sky130'\)"):
        built("triode", models="sky130")
    with pytest.raises(ValueError, match="sensitivity: expected a Network first"):
        cnnsim.hardware.sensitivity(design, NOISE)


def test_a_temperature_in_the_library_changes_neither_the_sizes_nor_the_run(ngspice, tmp_path):
    models = ".model n nmos level=8 vth0=0.6 tox=14n\n.model p pmos level=8 vth0=-0.7 tox=14n\n"
    states = []
    for name, text in {"plain.lib": models, "hot.lib": models + ".temp 100\n"}.items():
        (tmp_path / name).write_text(text)
        design = spice.design(array(), (0, 2), circuit="triode", models=tmp_path / name)
        states.append([spice.simulate(design.at(temperature=t), NOISE, 2).state[-1] for t in (27, 60)])
    assert np.abs(states[0][0] - states[0][1]).max() > 0.01
    assert np.array_equal(*states)


def test_a_chip_cannot_add_a_delay_to_a_design():
    @dataclass(frozen=True)
    class Late(Shunting):
        lag: float = 1.0
        delays = {"inhibition": "lag"}  # noqa: RUF012

    late = Network(Late(), Lattice((3, 3)), inhibition=CROSS)
    assert late.delays
    with pytest.raises(ValueError, match="expected a fabricated"):
        built("triode").with_errors(late)
