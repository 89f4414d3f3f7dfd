"""What a circuit designer finds in a netlist, and can do with it."""

import re
import runpy
import subprocess
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from cnnsim import ChuaYang, Frames, Lattice, Membrane, Network, Shunting, spice
from cnnsim.spice.ngspice import executable

NETLISTS = Path(__file__).parents[2] / "netlists"
NUMBER = re.compile(r"(?<![\w.])(-?\d+\.?\d*(?:e[-+]?\d+)?)")
LINE = Network(Shunting(), Lattice(2, 0), inhibition=[0.5, 0, 0])


def cell_of(deck):
    (subcircuit,) = deck.circuit.subcircuits
    return subcircuit


def test_membrane_keeps_its_real_components():
    net = Network(Membrane(capacitance=3e-12, leak=2e-6), Lattice(2), inhibition=[4e-7, 0, 0])
    deck = spice.netlist(net, [1e-9, 5e-9], 1e-5)
    cell = cell_of(deck)
    assert {"C_v", "Rleak_v", "Bshunt_v"} <= set(cell.element_names)
    assert (float(cell.parameters["c_v"]), float(cell.parameters["r_v"])) == (3e-12, 5e5)
    assert deck.circuit["Iinput_1"].dc_value == 5e-9
    assert deck.circuit["Ginhibition_1_from_0"].transconductance == 4e-7


def test_cell_without_leak_has_no_resistor():
    assert "leak" not in str(cell_of(spice.netlist(LINE.replace(decay=0), 1, 1)))


@pytest.mark.parametrize("level", [1e-9, 1, 1e6])
def test_normalised_signals_are_built_near_a_volt(level):
    assert 0.1 <= level * spice.netlist(LINE.replace(inhibition=0), level, 10).scaling.volts <= 10


def test_seed_of_a_growing_signal_is_not_scaled_up():
    assert spice.netlist(Network(ChuaYang(), Lattice(1), feedback=2), 0, 30, x0=1e-6).scaling.volts == 1


def test_cells_share_a_long_waveform():
    net = Network(Shunting(), Lattice(50))
    assert str(spice.netlist(net, lambda t: np.arange(50) * np.sin(t), 3).circuit).count("PWL") == 1


def test_editing_a_weight_changes_the_text_and_the_run(ngspice):
    deck = spice.netlist(LINE, 1, 40)
    before = str(deck)
    deck.circuit["Ginhibition_1_from_0"].transconductance *= 6
    assert str(deck) != before
    np.testing.assert_allclose(deck.run([40]).state[0], [1, 1 / (1 + 3)], rtol=1e-8)


@pytest.mark.parametrize("text", ["x\n.control\necho\n.endc", ".include x", "*# echo", "x\r.end", "x \\\\"])
def test_titles_and_labels_stay_text(ngspice, text):
    net = Network(Shunting(), nx.DiGraph([(text, "gnd")]), inhibition=1)
    ordinary = str(spice.netlist(net.from_matrices(net.cell, inhibition=[[0, 0], [1, 0]]), 1, 40))
    deck = spice.netlist(net, 1, 40, title=text)
    assert str(deck).splitlines()[1:] == ordinary.splitlines()[1:]
    deck.circuit.title = text
    assert str(deck).splitlines()[1:] == ordinary.splitlines()[1:]
    np.testing.assert_allclose(deck.run([40]).state[0], [1, 0.5], rtol=1e-8)


def test_saved_file_is_the_text(tmp_path):
    deck = spice.netlist(LINE, 1, 1)
    deck.save(tmp_path / "new" / "line.cir")
    assert (tmp_path / "new" / "line.cir").read_text() == str(deck)


def test_examples_are_current():
    decks = runpy.run_path(str(NETLISTS / "generate.py"))["examples"]()
    assert set(decks) == {path.name for path in NETLISTS.glob("*.cir")}
    for name, deck in decks.items():
        kept, fresh = NUMBER.split((NETLISTS / name).read_text()), NUMBER.split(str(deck))
        advice = f"{name} is out of date; run python netlists/generate.py"
        assert kept[::2] == fresh[::2], advice
        np.testing.assert_allclose(np.float64(kept[1::2]), np.float64(fresh[1::2]), 1e-9, err_msg=advice)


@pytest.mark.parametrize("path", sorted(NETLISTS.glob("*.cir")), ids=lambda path: path.stem)
def test_example_prints_its_transient_with_plain_ngspice(ngspice, path, tmp_path):
    command = [executable(), "-b", str(path)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=True)
    times = re.findall(r"^\d+\t(\S+)\t", done.stdout, re.MULTILINE)
    assert float(times[-1]) == pytest.approx(float(re.search(r"\.tran \S+ (\S+)", path.read_text())[1]))
    assert not re.search("error|warning", done.stdout + done.stderr, re.IGNORECASE)


@pytest.mark.parametrize("circuit", [None, "ota"])
@pytest.mark.parametrize("input", [0.5, np.sin], ids=["constant", "shared waveform"])
def test_the_text_is_the_same_with_or_without_pyspice(circuit, input):
    net = Network(ChuaYang(), Lattice((2, 3), -1), feedback=[[1 / 3, 2, -1e-9]], control=[[1], [0], [-7]])
    deck = spice.netlist(net, input, 1, circuit=circuit, metered=True)
    text = str(deck)
    assert str(deck.circuit) in text
    assert str(deck) == text


def test_no_build_of_ngspice_may_merge_the_corners_of_a_short_pulse():
    text = str(spice.netlist(LINE, Frames([0, 700, 700.001], [0, 1, 0]), 1000))
    corners = re.search(r"Iinput_0 .*?PWL\((.*?)\)", text, re.DOTALL)[1].replace("\n+", "").split()[::2]
    assert 0 < float(re.search(r"minbreak=(\S+)", text)[1]) < np.diff(np.array(corners, float)).min()
