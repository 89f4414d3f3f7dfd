"""A user's subcircuit as tables: behavioural cells against their equation, transistors against ngspice."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import sympy

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Membrane, Network, Shunting, SimulationError, spice
from cnnsim.spice.hierarchy import Scope, Statement

pytestmark = pytest.mark.usefixtures("ngspice")
slow = pytest.mark.extras

LINE = Network(Shunting(0.5), Lattice(5, 0.5), inhibition=[0.7, 0, 0.2])
#: The cell in the manual, whose sum flows into a virtual ground, and parts for its weights and boundary.
CELL = """\
.subckt mine x in out sum decay=1
Cstate x 0 1p
Rleak x 0 {1meg/decay}
Vin in x 0
Bout out 0 v=v(x)
Vsum sum 0 0
Bshunt x 0 i=i(Vsum)*v(x)
.ends
.subckt link a b weight=1
B1 0 b i={weight}*1u*v(a)
.ends
.subckt soft a b weight=1
B1 0 b i={weight}*1u*v(a)*(1-0.2*v(b))
.ends
.subckt root a b weight=1
B1 0 b i={sqrt(weight)}*1u*v(a)
.ends
.subckt edge out level=0
V1 out 0 {2*level}
.ends
"""
RESISTOR = CELL.replace("Vsum sum 0 0", "Rsum sum 0 100k").replace("i(Vsum)", "v(sum)/100k")
MEMBRANE = CELL.replace("decay=1", "leak=1 capacitance=1").replace("1meg/decay", "1/leak")
MEMBRANE = MEMBRANE.replace("0 1p", "0 {capacitance}")
CHUA_YANG = """\
.subckt mine x u y a v b bias=0
C1 x 0 1p
R1 x 0 1meg
I1 0 x {bias*1u}
B1 y 0 v=max(-1,min(1,v(x)))
E1 v 0 u 0 1
Va a x 0
Vb b x 0
.ends
"""
NERVE = """\
.subckt mine v w in out sum
C1 v 0 1p
C2 w 0 1p
B1 0 v i=1u*(v(v)-v(v)*v(v)*v(v)/3-v(w))
B2 0 w i=80n*(v(v)+0.7-0.8*v(w))
Vin in v 0
Vsum sum v 0
B3 out 0 v=tanh(v(v))
.ends
"""


@dataclass(frozen=True)
class Nerve(cnnsim.Cell):
    states = ("v", "w")
    couplings = ("excitation",)

    def rate(self, v, w, u, excitation):
        return v - v**3 / 3 - w + u + excitation, 0.08 * (v + 0.7 - 0.8 * w)

    def send(self, v):
        return sympy.tanh(v)


@pytest.fixture
def design(tmp_path):
    def make(text, net=LINE, span=(0, 2), models=None, **options):
        (tmp_path / "cell.sub").write_text(text)
        circuit = spice.Subcircuit(tmp_path / "cell.sub", "mine", **options)
        return spice.design(net, span, circuit=circuit, models=models)

    return make


def extended(lines, text=CELL):
    return text.replace(".ends", lines + "\n.ends", 1)


def errors(array, reference, u, t_end=5, **options):
    """The worst error at each time, over the swing. The reference is an equation, or a design in ngspice."""
    run = cnnsim.simulate if isinstance(reference, Network) else spice.simulate
    theirs, ours = (
        run(reference, u, t_end, **options).state,
        cnnsim.simulate(array, u, t_end, **options).state,
    )
    theirs, ours = (state.reshape(len(state), array.size, -1) for state in (theirs, ours))
    return np.abs(ours[..., : theirs.shape[-1]] - theirs).max(axis=(1, 2)) / np.ptp(theirs)


def picture(design):
    return np.random.default_rng(3).uniform(*design.input_range, design.net.shape)


def test_the_manuals_cell_gives_its_equation(design):
    mine = design(CELL)
    assert errors(spice.characterise(mine), LINE, picture(mine)).max() < 1e-5


RAMP = np.linspace(1, 2, 30)


@slow
@pytest.mark.parametrize(
    ("text", "net", "span", "options"),
    [
        (RESISTOR, LINE, (0, 2), {}),
        (RESISTOR, LINE, (0, 2), {"synapse": "link"}),
        (CELL, Network(Shunting(1 / RAMP), Lattice(30), inhibition=[0.7, 0, 0.2]), (0, 2), {}),
        (
            CHUA_YANG,
            Network(ChuaYang(-0.5), Lattice(4, -1), feedback=[0.5, 2, 0], control=[0, 1, -1]),
            (-1, 1),
            {"input": "voltage"},
        ),
        (NERVE, Network(Nerve(), Lattice(6), excitation=[0.1, 0, 0.1]), (-0.5, 0), {}),
        (
            MEMBRANE,
            Network(Membrane(1e-12 * RAMP, v_rest=-0.07), Lattice(30), inhibition=[1e-5, 0, 1e-5]),
            (0, 1e-7),
            {},
        ),
    ],
    ids=["resistor", "synapse", "per-cell decay", "voltage input", "two states", "membrane"],
)
def test_a_behavioural_subcircuit_gives_its_equation(design, text, net, span, options):
    mine, t_end = design(text, net, span, **options), 5e-6 if net.cell.physical else 5
    assert errors(spice.characterise(mine), net, picture(mine), t_end).max() < 2e-4


@slow
def test_a_synapse_into_a_virtual_ground_and_a_boundary_cell(design):
    mine = design(CELL, synapse="link", boundary="edge")
    doubled = Network(LINE.cell, Lattice(5, 1.0), inhibition=[0.7, 0, 0.2])
    assert errors(spice.characterise(mine), doubled, picture(mine)).max() < 1e-5


@slow
@pytest.mark.parametrize(
    ("text", "states"),
    [
        (extended("Csum sum 0 1p", RESISTOR), ("x", "v_inhibition_sum")),
        (CELL.replace("Vsum sum 0", "Vsum sum x"), ("x",)),
    ],
    ids=["capacitor", "state"],
)
def test_a_weights_current_may_depend_on_the_voltage_that_it_flows_into(design, text, states):
    mine = design(text, LINE.replace(inhibition=[0.2, 0, 0.1]), synapse="soft")
    array = spice.characterise(mine)
    assert array.cell.states == states
    assert errors(array, mine, picture(mine)).max() < 5e-4


@slow
def test_the_sums_of_a_wider_state_range_are_covered(design):
    array = spice.characterise(design(CELL), state_range=(0, 10))
    assert errors(array, LINE, 1.0, x0=10).max() < 1e-5
    assert errors(array, LINE, 1.0).max() < 1e-5


@slow
def test_the_tables_cover_a_very_slow_node_until_it_rests(design):
    mine = design(extended("Rslow x s 1meg\nCslow s 0 1n"))
    rest = cnnsim.settle(spice.characterise(mine), picture(mine)).state
    # No current flows into the slow node at rest.
    assert rest[:, 0] == pytest.approx(cnnsim.settle(LINE, picture(mine)).state, rel=1e-4)
    assert rest[:, 1] == pytest.approx(rest[:, 0], rel=1e-4)


@pytest.mark.parametrize("seed", [None, 1])
def test_a_device_may_have_the_name_of_either_release_of_its_pdk(design, pdk_root, seed):
    models, states = spice.pdk("gf180mcu", pdk_root), []
    for name in ("NFET_03V3", "nmos_3p3"):
        mine = design(extended(f"XM1 x x 0 0 {name} L=4u W=1u"), models=models).at(seed=seed)
        states.append(spice.simulate(mine, 2, 3).state)
    assert states[0] == pytest.approx(states[1], rel=1e-6)
    assert states[0][-1].max() < 0.95 * cnnsim.simulate(LINE, 2, 3).state[-1].max()


@pytest.mark.parametrize("line", ["X1 x x 0 0 pmos3p3 w=1u", "M1 x x 0 0 pmos3p3", "Q1 x x 0 pmos3p3 2 off"])
def test_an_unknown_device_is_named_with_those_that_exist(design, pdk_root, line):
    with pytest.raises(ValueError, match=r"uses 'pmos3p3' in [XMQ]1, .* nearest names are p"):
        design(extended(line), models=spice.pdk("gf180mcu", pdk_root))
    with pytest.raises(ValueError, match=r"uses 'pmos3p3' .* load the devices with models="):
        design(extended(line))
    design(extended(line.replace("X", "M") + "\n.model pmos3p3.1 pmos(level=1)"))


@slow
def test_a_boundary_that_the_weights_of_a_large_array_would_move_is_refused(design):
    # Each weight draws 1 nA through 100 kΩ, which is 0.01% of the boundary's 1 V.
    text = CELL.replace("V1 out 0 {2*level}", "V1 inner 0 {2*level}\nR1 inner out 100k")
    text = text.replace("B1 0 b i={weight}*1u*v(a)\n", "B1 0 b i={weight}*1u*v(a)\nR1 a 0 1g\n")

    def made(side):
        net = Network(Shunting(0.5), Lattice((side, 3), 0.5), inhibition=[[0.5, 0, 0.5]])
        return design(text, net, synapse="link", boundary="edge")

    small = made(3)
    assert errors(spice.characterise(small), small, picture(small)).max() < 1e-3
    with pytest.raises(ValueError, match="600 weights would move the voltage of edge"):
        spice.characterise(made(300))


def test_what_varies_in_time_is_refused(design):
    clocked = extended("Rclock clk x 1g").replace("out sum", "out sum clk")
    with pytest.raises(ValueError, match="needs constant supplies, and clk varies"):
        spice.characterise(design(clocked, supplies={"clk": spice.Clock(2, 1)}))
    for line in ("Ilate 0 x DC 0 PULSE(0 1u 1)", "Bramp 0 x i=1u*time"):
        with pytest.raises(ValueError, match=f"cannot vary in time, as '{line[:5]}"):
            spice.characterise(design(extended(line)))


@slow
@pytest.mark.parametrize(
    ("text", "synapse", "kind", "message"),
    [
        (
            extended("Rcoil x coil 1meg\nL1 coil 0 1"),
            None,
            SimulationError,
            r"the tables are \d\d.* from ngspice",
        ),
        (
            extended("Ba a 0 v=2-1meg*i(Vin)\nL1 a b 1e12\nRb b 0 1\nGb 0 x b 0 10u"),
            None,
            SimulationError,
            "fail their check: .* node [a-z_]+ is outside its table",
        ),
        (RESISTOR, "soft", ValueError, "depends on the voltage of inhibition_sum"),
        (
            extended("G1 0 y x 0 1u\nR1 y 0 1meg").replace("mine x", "mine y"),
            None,
            ValueError,
            "no capacitance on x",
        ),
        (
            extended("E1 y 0 x 0 1").replace("mine x", "mine y"),
            None,
            SimulationError,
            "must be its capacitor's node",
        ),
    ],
    ids=[
        "inductor",
        "a state outside the survey",
        "no capacitance on the sum",
        "no capacitance on the state",
        "buffered state",
    ],
)
def test_what_tables_cannot_represent_is_refused(design, text, synapse, kind, message):
    with pytest.raises(kind, match=message):
        spice.characterise(design(text, synapse=synapse))


@slow
def test_a_parameter_that_cannot_be_interpolated_is_refused(design):
    net = Network(Shunting(), Lattice(30), inhibition=[0.5, 0, 0])
    chip = cnnsim.hardware.fabricate(net, {"inhibition": 0.3}, seed=1)
    with pytest.raises(ValueError, match="weight has many values"):
        spice.characterise(design(CELL, chip, synapse="root"))


def xschem_design(pdk, pdk_root):
    rail = {"gf180mcu": 1.65, "sky130": 0.9}[pdk]
    cell = spice.Subcircuit(
        Path(__file__).parent / "xschem" / f"{pdk}.spice",
        "pixel",
        pins={"x": "vx", "input": "vx", "inhibition_out": "vx", "inhibition_sum": "isum"},
        supplies={"VDD": rail, "VSS": -rail},
        volts=0.03,
        amperes=8e-9,
        seconds=7.5e-6,
    )
    net = Network(Shunting(1.0), Lattice((5, 5)), inhibition=np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8)
    return spice.design(net, (0, 1), circuit=cell, models=spice.pdk(pdk, pdk_root))


@slow
def test_a_chip_of_xschem_cells_is_the_same_in_the_tables_and_in_ngspice(pdk_root):
    chip = xschem_design("gf180mcu", pdk_root).at("ss", seed=2)
    array, u = spice.characterise(chip), picture(chip)
    assert "v_inhibition_sum" in array.cell.states
    error = errors(array, chip, Frames([0, 2.5], [u, u.T]), 8)
    assert error.max() < 0.01
    assert error[-1] < 0.003
    assert errors(array, chip.at(seed=3), u)[-1] > 0.05


@slow
def test_sky130s_xschem_cell_runs_near_its_equation(pdk_root):
    mine = xschem_design("sky130", pdk_root)
    assert errors(mine.net, mine, picture(mine))[-1] < 0.1


DIODES = """\
.param unit=1u
.subckt mine x sum decay=1
C1 x 0 1p
R1 sum 0 1
x1 x diode width={4*unit*decay}
.ends
.subckt diode a width=1u
X1 a a 0 0 nmos_3p3 w=width l=unit ad='w*0.18u'
.ends
"""
DIODE_PINS = {"input": "x", "inhibition_out": "x", "inhibition_sum": "sum"}


@slow
def test_mismatch_follows_each_instances_size(design, pdk_root):
    net = Network(Shunting(np.repeat([0.25, 1], 300)), Lattice(600))
    chip = design(DIODES, net, models=spice.pdk("gf180mcu", pdk_root), pins=DIODE_PINS).at(seed=1)
    # GF180MCU's pair coefficient of 7.148 mV µm, on a gate that is 0.15 µm shorter and 0.1 µm wider.
    expected = 7.148e-3 / np.sqrt(2 * 0.85 * np.array([1.1, 4.1]))
    assert spice.simulate(chip, 1, 5).state[-1].reshape(2, -1).std(axis=1) == pytest.approx(
        expected, rel=0.12
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("w=width", "w={width>0 ? 1u : 2u}", r"X1 in \.subckt diode: w=.* cannot be evaluated"),
        ("l=unit", "l=length", "there is no parameter length"),
        ("x diode", "x diode m=2", r"x1 in \.subckt mine: m makes several copies"),
        (
            "X1 a a 0 0 nmos_3p3",
            ".model n nmos\nM1 a a 0 0 n",
            "M1 .* the models have no MOSFET or bipolar n",
        ),
    ],
)
def test_a_seed_is_refused_for_a_transistor_that_cannot_be_treated(design, pdk_root, old, new, message):
    mine = design(DIODES.replace(old, new), models=spice.pdk("gf180mcu", pdk_root), pins=DIODE_PINS)
    with pytest.raises(ValueError, match=f"seed: .*{message}"):
        spice.characterise(mine.at(seed=1))


def test_sizes_are_evaluated_as_ngspice_does():
    line = Statement.of("X1 a b n W = {w*2} nf=3 as='int((nf+2)/2) * 1.5MEG' L=2^3*1um")
    scope = Scope({}, line.values, Scope({"w": "max(k, 1)", "k": "2.5k"}))
    assert line.words == ["x1", "a", "b", "n"]
    assert [scope.value(name) for name in ("w", "as", "l")] == pytest.approx([5000, 3e6, 8e-6])
    with pytest.raises(ValueError, match="one value on that line and another outside"):
        Scope({}, {"w": "l", "l": "2"}, Scope({"l": "1"})).value("w")
