"""The user's own subcircuits and device models."""

import numpy as np
import pytest

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, Shunting, spice

LINE = Network(Shunting(np.array([0.5, 1, 2, 1])), Lattice(4, 0.5), inhibition=[0.7, 0, 0.2])
INPUT = [1, 2, 0, 3]
#: 0.1 V, 2 µA and 5 µs for a unit, so 20 µS and 100 pF.
CELL = """\
.SUBCKT Mine x in out sum
+ vdd PARAMS: decay = 1 ; the leak
C1 x 0 100p
R1 x 0 {50k/decay}
Vin in x 0
E1 out 0 x 0 1
Vsum sum 0 0
B1 x 0 i=i(Vsum)*v(x)/0.1*v(vdd)/3
.ends
.subckt link from to vdd weight=1
G1 0 to from 0 {weight*20u}
.ends
.subckt fixed x in out sum vdd
.ends
"""
UNITS = {"volts": 0.1, "amperes": 2e-6, "seconds": 5e-6, "supplies": {"vdd": 3}}
#: Far from the generic devices, and with sizes in µm.
PDK = """\
.lib slow
.model core nmos level=1 vto=3
.endl
.lib TT
.option scale=1u
.include "parts/devices.inc"
.endl TT
"""
DEVICES = """\
.model core nmos level=1 vto=0.45 kp=260u
.model thick nmos level=1 vto=0.9
.model p pmos(level=1 vto=-0.4 kp=70u)
.model q npn is=4e-15 nf=1.2 bf=100
.subckt nfet d g s b w=1 l=1
M1 d g s b core w={w} l={l}
.ends
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def pdk(folder):
    write(folder / "parts" / "devices.inc", DEVICES)
    return write(folder / "pdk.lib", PDK)


def error(net, input, x0=1, **options):
    ideal = cnnsim.simulate(net, input, 5, x0=x0).state
    return np.abs(spice.simulate(net, input, 5, x0=x0, **options).state - ideal).max() / np.abs(ideal).max()


@pytest.mark.parametrize("synapse", [None, "link"])
def test_own_cell_follows_the_pin_contract(ngspice, tmp_path, synapse):
    cell = spice.Subcircuit(write(tmp_path / "cell.sub", CELL), "mine", synapse=synapse, **UNITS)
    assert error(LINE, INPUT, circuit=cell) < 1e-3


@pytest.mark.parametrize(
    "text",
    [
        CELL.replace("PARAMS:", "\n.param"),
        CELL.replace("PARAMS:", "\n.params"),
        CELL.replace("C1", ".param c={1} decay=1\nC1"),
        CELL.replace("weight=1\n", "\n.param weight=1\n"),
    ],
)
def test_a_param_inside_a_subcircuit_takes_the_networks_value(ngspice, tmp_path, text):
    cell = spice.Subcircuit(write(tmp_path / "cell.sub", text), "mine", synapse="link", **UNITS)
    assert error(LINE, INPUT, circuit=cell) < 1e-3


def test_own_cell_with_two_couplings_and_a_voltage_input(ngspice, tmp_path):
    text = """.subckt cy x u y a v b bias=0\nC1 x 0 1p\nR1 x 0 1meg\nI1 0 x {bias*1u}
        B1 y 0 v=max(-1,min(1,v(x)))\nE1 v 0 u 0 1\nVa a x 0\nVb b x 0\n.ends\n"""
    cell = spice.Subcircuit(write(tmp_path / "cell.sub", text), "cy", input="voltage")
    net = Network(ChuaYang(-0.5), Lattice(4, -1), feedback=[0.5, 2, 0], control=[0, 1, -1])
    assert error(net, INPUT, circuit=cell) < 1e-3


@pytest.mark.parametrize(
    ("circuit", "nmos"), [("triode", "core"), ("triode", "nfet"), ("log-domain", "nfet")]
)
def test_circuits_are_sized_for_a_library(ngspice, tmp_path, circuit, nmos):
    models = spice.Models(pdk(tmp_path), "tt", nmos=nmos, supply=2.5, scale=1e-6)
    assert error(LINE, INPUT, circuit=circuit, models=models) < 0.01


def test_only_the_parameters_of_the_equation_are_bound(ngspice, tmp_path):
    text = CELL.replace("PARAMS:", "PARAMS: beta={max(1,100)}").replace("x 0 1\n", "x 0 {beta/100}\n")
    cell = spice.Subcircuit(write(tmp_path / "cell.sub", ".param decay=7\n" + text), "mine", **UNITS)
    assert error(LINE, INPUT, circuit=cell) < 1e-3
    assert "beta=3" in str(spice.netlist(LINE.replace(activation="beta*x", beta=3), 1, 1, circuit=cell))


def wrapped(folder, kind, header, body):
    pins = "d g s" if kind == "npn" else "d g s b"
    text = f"{DEVICES}.subckt outer {pins} {header}\n{body}\n.ends\n".replace("w=1 l=1", "w=1u l=1u")
    return spice.Models(write(folder / "my.lib", text), **{"nmos": "core", kind: "outer"})


@pytest.mark.parametrize(
    ("circuit", "kind", "header", "body"),
    [
        ("triode", "nmos", "w=1 l=1", "X1 d g s b nfet w={w} l={l}"),
        ("triode", "nmos", "w=1 l=1 m=1", "M1 d g s b core w={w} l={l}"),
        ("log-domain", "npn", "m=1", "Q1 d g s q"),
    ],
)
def test_a_wrapper_need_not_follow_a_multiplier(ngspice, tmp_path, circuit, kind, header, body):
    assert error(LINE, INPUT, circuit=circuit, models=wrapped(tmp_path, kind, header, body)) < 0.01


def test_a_wrapper_that_loses_its_size_is_refused(tmp_path):
    with pytest.raises(ValueError, match="takes no w"):
        wrapped(tmp_path, "nmos", "wn=1 ln=1", "M1 d g s b core w={wn} l={ln}")


@pytest.mark.parametrize("folder", ["Two Words", 'a"b', "it's", "a;b $c", "a\n.end\n", "größe"])
def test_any_path_is_only_a_path(ngspice, tmp_path, folder):
    models = spice.Models(pdk(tmp_path / folder), "tt", nmos="core", scale=1e-6)
    cell = spice.Subcircuit(write(tmp_path / folder / "cell.sub", CELL), "Mine", **UNITS)
    assert error(LINE, INPUT, circuit=cell, models=models) < 1e-3
    text = str(spice.netlist(LINE, INPUT, 1, circuit=cell, models=models))
    assert text.splitlines().count(".end") == 1
    assert (".include" in text) == (folder == "Two Words")


@pytest.mark.parametrize(
    ("text", "name", "options", "reason"),
    [
        (None, "mine", {}, "cannot read the SPICE file .*cell.sub"),
        (CELL, "other", {}, "no .subckt 'other'; it has mine, link, fixed"),
        (CELL, "mine", {"supplies": {}}, "has 5 pins .* needs these 4, in order: the state x, the input"),
        (CELL, "mine", {"synapse": "fixed"}, "has 5 pins .* needs these 3"),
        (CELL.replace("weight=1", ""), "mine", {"synapse": "link"}, "takes no weight"),
        (CELL, "fixed", {}, "decay differs from cell to cell"),
        (CELL, "mine", {"supplies": {"v dd": 3}}, "a pin's name"),
        (CELL, "mine", {"input": "light"}, "'current' or 'voltage'"),
        (CELL + ".control\n.endc", "mine", {}, "would run"),
        (".param decay=1\n" + CELL, "fixed", {}, "takes no decay"),
        (CELL.replace("PARAMS:", "params: c=1p,"), "mine", {}, "not commas"),
        ("My cells\n" + CELL, "mine", {}, "starts with 'My cells'; if that is a title"),
        (".include cell.sub", "mine", {}, "includes itself"),
    ],
)
def test_a_wrong_subcircuit_is_explained(tmp_path, text, name, options, reason):
    path = write(tmp_path / "cell.sub", text) if text else tmp_path / "cell.sub"
    with pytest.raises(ValueError, match=reason):
        spice.netlist(LINE, INPUT, 1, circuit=spice.Subcircuit(path, name, **UNITS | options))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "name one as section=; it has slow, tt"),
        ({"section": "ff"}, "no section 'ff'"),
        ({"section": "tt\n.end"}, "expected a name"),
        ({"section": "tt"}, "no single nmos model; it has core, thick, nfet"),
        ({"section": "tt", "nmos": "p"}, "no nmos model or .subckt 'p'"),
        ({"section": "slow", "nmos": "core", "pmos": "p"}, "no pmos model or .subckt 'p'; it has none"),
    ],
)
def test_a_wrong_library_is_explained(tmp_path, options, reason):
    with pytest.raises(ValueError, match=reason):
        spice.netlist(LINE, INPUT, 1, circuit="triode", models=spice.Models(pdk(tmp_path), **options))
