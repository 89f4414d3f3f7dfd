"""Every failure raises, and names its cause."""

import networkx as nx
import numpy as np
import pytest

from cnnsim import Lattice, Network, Shunting, SimulationError, spice
from cnnsim.spice.raw_files import read_plots

PAIR = Network(Shunting(), Lattice(2, 0), inhibition=[1, 0, 1])


def test_missing_ngspice_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.delenv("CNNSIM_NGSPICE", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not spice.available()
    assert ".tran" in str(spice.netlist(PAIR, 1, 1))
    with pytest.raises(spice.NgspiceMissing, match="apt install ngspice"):
        spice.simulate(PAIR, 1, 1)


def test_wrong_path_to_ngspice_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("CNNSIM_NGSPICE", str(tmp_path / "absent"))
    with pytest.raises(spice.NgspiceMissing, match=r"CNNSIM_NGSPICE is .*absent"):
        spice.simulate(PAIR, 1, 1)


def test_broken_installation_is_reported(monkeypatch, tmp_path):
    (tmp_path / "ngspice").touch(0o755)
    monkeypatch.setenv("CNNSIM_NGSPICE", str(tmp_path / "ngspice"))
    with pytest.raises(SimulationError, match="could not be started"):
        spice.simulate(PAIR, 1, 1)


def test_blow_up_says_when(ngspice):
    # dx/dt = -5 - x - x² leaves every bound at t = 0.824.
    with pytest.raises(SimulationError, match=r"stopped at 82\.4% of t_end.*blow up"):
        spice.simulate(PAIR, -5, 1)


def test_fault_in_an_edited_circuit_gives_ngspices_reason(ngspice):
    deck = spice.netlist(PAIR, 1, 1)
    deck.circuit.X("extra", "absent", "x_0")
    with pytest.raises(SimulationError, match="unknown subckt"):
        deck.run()


def test_lost_state_node_is_named(ngspice):
    deck = spice.netlist(PAIR, 1, 1)
    deck.circuit.node("x_1").name = "other"
    with pytest.raises(SimulationError, match=r"no v\(x_1\)"):
        deck.run()


def test_slow_run_is_stopped(ngspice):
    net = Network(Shunting(), Lattice((24, 24)), inhibition=np.ones((3, 3)))
    with pytest.raises(SimulationError, match=r"did not finish in 0\.05 s"):
        spice.simulate(net, 1, 50, timeout=0.05)


def test_users_ngspice_settings_do_not_change_the_run(ngspice, monkeypatch, tmp_path):
    (tmp_path / ".spiceinit").write_text("set filetype=ascii\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SPICE_ASCIIRAWFILE", "1")
    np.testing.assert_allclose(spice.simulate(PAIR, 2, 40).state[-1], 1, rtol=1e-8)


def test_added_analysis_does_not_hide_the_transient(ngspice):
    deck = spice.netlist(PAIR, 2, 40)
    deck.circuit.raw_spice += ".op\n.ac dec 2 1 100\n"
    np.testing.assert_allclose(deck.run().state[-1], 1, rtol=1e-8)


@pytest.mark.parametrize(("side", "width"), [(512, 1), (32, 21)], ids=["cells", "weights"])
def test_network_too_large_for_ngspice_is_refused(side, width):
    net = Network(Shunting(), Lattice((side, side)), inhibition=np.ones((width, width)))
    with pytest.raises(ValueError, match=f"too large for ngspice.*{side**2:,} states"):
        spice.simulate(net, 1, 1)


def test_random_graph_is_refused_where_a_tree_of_its_size_is_not():
    spice.check_size(Network(Shunting(), nx.balanced_tree(2, 10), inhibition=1))
    with pytest.raises(ValueError, match=r"too large for ngspice.*widely spread"):
        spice.check_size(Network(Shunting(), nx.random_regular_graph(8, 2047, seed=0), inhibition=1))


def test_netlist_that_would_not_fit_in_memory_is_refused():
    net = Network(Shunting(), Lattice((2048, 2048)), inhibition=np.ones((51, 51)))
    with pytest.raises(ValueError, match="GB of memory"):
        spice.netlist(net, 1, 1)


def test_too_fast_a_wave_cannot_be_followed():
    with pytest.raises(ValueError, match=r"straight lines.*Frames"):
        spice.netlist(PAIR, lambda t: np.sin(3e3 * t), 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"input": np.nan}, "input: must be finite"),
        ({"input": [1, 2, 3]}, "input: shape"),
        ({"t_end": 0}, "t_end: must be positive"),
        ({"t_eval": [2]}, "t_eval: must lie"),
        ({"timeout": -1}, "timeout: must be positive"),
    ],
)
def test_bad_argument_is_named(ngspice, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        spice.simulate(PAIR, **{"input": 1, "t_end": 1} | arguments)


def test_uninitialised_imaginary_part_of_a_frequency_is_ignored(tmp_path):
    header = (
        "Title: x\nPlotname: AC Analysis\nFlags: complex\nNo. Variables: 2\nNo. Points: 1\nVariables:\n"
        "\t0\tfrequency\tfrequency\n\t1\tv(a)\tvoltage\nBinary:\n"
    )
    (tmp_path / "ac.raw").write_bytes(header.encode() + np.array([1e3, np.nan, 2.0, -3.0]).tobytes())
    (plot,) = read_plots(tmp_path / "ac.raw")
    assert plot.samples.tolist() == [[1e3, 2 - 3j]]
