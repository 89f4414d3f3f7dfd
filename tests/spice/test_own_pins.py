"""A user's cell with its pins in any order, clocks among its supplies, and a boundary cell."""

import numpy as np
import pytest

import cnnsim
from cnnsim import Frames, Lattice, Network, Shunting, spice

LINE = Network(Shunting(1.0), Lattice(3, 0.5), inhibition=[0.7, 0, 0.2])
INPUT = [1, 2, 0.5]
#: The state's node takes the input and is the output. The supply vdd! scales the inhibition.
CELLS = """\
.subckt pixel VGND isum vdd! vmem
C1 vmem VGND 1p
R1 vmem VGND 1meg
Vsum isum VGND 0
B1 vmem VGND i=i(Vsum)*v(vmem)*v(vdd!)/3
.ends
.subckt link vdd! sender receiver weight=1
B1 0 receiver i={weight}*1u*v(sender)*v(vdd!)/3
.ends
.subckt edge VGND node level=0
V1 node VGND {2*level}
.ends
.subckt gated inhibition_sum clk_1 input inhibition_out x
C1 x 0 1p
R1 x 0 1meg
Vin input 0 0
B1 0 x i=i(Vin)*v(clk_1)
R2 inhibition_sum 0 1
R3 inhibition_out 0 1
.ends
"""
PINS = {"x": "vmem", "input": "vmem", "inhibition_out": "VMEM", "inhibition_sum": "isum"}
SUPPLIES = {"vdd!": 3, "VGND": 0}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "cells.sub").write_text(CELLS)
    return tmp_path / "cells.sub"


def gap(net, cell, ideal, input=INPUT):
    expected = cnnsim.simulate(ideal, input, 5).state
    return np.abs(spice.simulate(net, INPUT, 5, circuit=cell).state - expected).max()


@pytest.mark.parametrize("synapse", [None, "link"])
def test_pins_and_supplies_are_wired_by_name(ngspice, path, synapse):
    assert (
        gap(LINE, spice.Subcircuit(path, "pixel", pins=PINS, supplies=SUPPLIES, synapse=synapse), LINE) < 1e-3
    )


def test_a_boundary_cell_is_what_the_edge_cells_hear(ngspice, path):
    cell = spice.Subcircuit(path, "pixel", pins=PINS, supplies=SUPPLIES, boundary="edge")
    assert gap(LINE, cell, Network(LINE.cell, Lattice(3, 1.0), inhibition=[0.7, 0, 0.2])) < 1e-3


def clocked(t):
    return float(t > 0.25 and (t - 0.25) % 2 < 0.6)


@pytest.mark.parametrize(
    ("supply", "wave"),
    [
        (spice.Clock(2, 1, duty=0.3, delay=0.25, edge=1e-4), clocked),
        (Frames([0, 1], [0.5, 2]), lambda t: 0.5 if t < 1 else 2),
        (np.cos, np.cos),
    ],
)
def test_a_supply_may_be_a_clock_or_any_waveform(ngspice, path, supply, wave):
    cell, alone = spice.Subcircuit(path, "gated", supplies={"clk_1": supply}), LINE.replace(inhibition=0)
    assert gap(LINE, cell, alone, lambda t: wave(t) * np.array(INPUT)) < 2e-3


def test_the_design_of_a_subcircuit_is_saved(path, tmp_path):
    cell = spice.Subcircuit(path, "gated", supplies={"clk_1": spice.Clock(2, 1)})
    design = spice.design(LINE, (0, 2), circuit=cell).at(temperature=60)
    design.save(tmp_path / "design.npz")
    assert str(spice.netlist(spice.load(tmp_path / "design.npz"), 1, 5)) == str(spice.netlist(design, 1, 5))


def test_its_transistors_get_the_pdks_own_mismatch(ngspice, pdk_root, tmp_path):
    text = ".subckt diode x sum\nC1 x 0 1p\nX1 x x 0 0 nmos_3p3 w=1u l=1u\nR1 sum 0 1\n.ends\n"
    (tmp_path / "diode.sub").write_text(text)
    pins = {"input": "x", "inhibition_out": "x", "inhibition_sum": "sum"}
    cell, net = (
        spice.Subcircuit(tmp_path / "diode.sub", "diode", pins=pins),
        Network(Shunting(), Lattice(200)),
    )
    design = spice.design(net, (0, 1), circuit=cell, models=spice.pdk("gf180mcu", pdk_root))
    plain, first, again, other = (spice.simulate(design.at(seed=s), 1, 5).state[-1] for s in (None, 0, 0, 1))
    assert np.ptp(plain) < 1e-9 < np.abs(first - other).max()
    assert np.array_equal(first, again)
    # GF180MCU's pair coefficient of 7.148 mV µm, on an effective 0.85 by 1.1 µm.
    assert first.std() == pytest.approx(7.148e-3 / np.sqrt(2 * 0.85 * 1.1), rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pins": PINS | {"y": "vmem"}}, "'y' is none of x, input, inhibition_out, inhibition_sum"),
        ({"pins": PINS | {"x": "v"}}, "the state x needs a pin.*has the pins vgnd isum vdd! vmem"),
        ({"supplies": {"VGND": 0}}, "vdd! is not wired"),
        ({"boundary": "link"}, "takes no level"),
        ({"supplies": {"vdd!": "3 V"}}, "expected real numbers"),
    ],
)
def test_wrong_pins_are_explained(path, options, message):
    with pytest.raises(ValueError, match=message):
        spice.netlist(
            LINE,
            1,
            1,
            circuit=spice.Subcircuit(path, "pixel", **{"pins": PINS, "supplies": SUPPLIES} | options),
        )
