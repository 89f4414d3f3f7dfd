"""Resistive supply rails, in the netlist and in the characterised network."""

import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import cnnsim
from cnnsim import Lattice, Network, Shunting, spice
from cnnsim.spice.characterisation.droop import run_with_droop
from cnnsim.spice.rails import Rails

pytestmark = pytest.mark.usefixtures("ngspice")

#: Each cell is a leaky capacitor, and draws 1 mA from vdd! to vss whatever their voltages.
LOAD = """\
.subckt load x sum vdd! vss
C1 x 0 1p
R1 x 0 1meg
R2 sum 0 1
I1 vdd! vss 1m
.ends
"""


@pytest.fixture
def load(tmp_path):
    def make(topology, text=LOAD, supplies=None):
        (path := tmp_path / "load.sub").write_text(text)
        pins = {"input": "x", "inhibition_out": "x", "inhibition_sum": "sum"}
        cell = spice.Subcircuit(path, "load", pins=pins, supplies=supplies or {"vdd!": 3, "vss": 0})
        return spice.design(Network(Shunting(), topology), (0, 1), circuit=cell)

    return make


def uniform_droop(shape):
    """The droop of a mesh of 1 Ω from which each cell draws 1 A, by a sparse solve."""
    matrix = sparse.csr_array((1, 1))
    for n in shape:
        matrix = sparse.kronsum(sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)), matrix)
    return spsolve(sparse.csc_array(matrix), np.ones(matrix.shape[0]))


def in_ngspice(design, u, times):
    return run_with_droop([spice.netlist(design, u, times[-1])], design.rails.supplies, np.array(times))[0]


def test_a_line_droops_along_a_parabola_and_its_ground_rises(load):
    found, k = in_ngspice(load(Lattice(7)).with_rails(10), 0.5, [1.0])[0], np.arange(1, 8)
    assert found[:, 1] == pytest.approx(0.01 * k * (8 - k) / 2)
    assert found[:, 2] == pytest.approx(-found[:, 1])


@pytest.mark.parametrize("lattice", [Lattice((3, 5)), Lattice((4, 2), "wrap"), Lattice((2, 3, 4))], ids=repr)
def test_the_netlists_droop_is_that_of_a_sparse_solve(load, lattice):
    design = load(lattice).with_rails(10, supplies="VDD!")
    assert in_ngspice(design, 0.5, [1.0])[0, :, 1] == pytest.approx(0.01 * uniform_droop(lattice.shape))


def test_a_lone_cell_droops_with_the_time_constant_of_its_decoupling(load):
    design, times = load(Lattice(1)).with_rails(200, farads=1e-8, supplies="vdd!"), np.array([0.5, 1, 3])
    assert in_ngspice(design, 0.5, times)[:, 0, 1] == pytest.approx(0.1 * (1 - np.exp(-times)), rel=1e-3)


def test_metered_power_includes_the_heat_in_the_rails(load):
    design = load(Lattice((3, 4))).at(supply=2).with_rails(100)
    assert spice.netlist(design, 0.5, 1, metered=True).power().watts[-1] == pytest.approx(2e-3)


def test_the_amplifiers_of_an_ota_cell_draw_from_both_meshes_and_characterise_refuses_them():
    net = Network(cnnsim.ChuaYang(-1), Lattice(3), feedback=2, control=1)
    design = spice.design(net, (-1, 1), circuit="ota").with_rails(1e4)
    watts = spice.netlist(design, 0.5, 5, metered=True).power().watts[-1]
    _, high, low = in_ngspice(design, 0.5, [5.0])[0].T
    # The current that leaves vss enters by vdd or, through the leak and the bias, by ground.
    amperes = np.array([[2, -1, 0], [-1, 2, -1], [0, -1, 2]]) @ (high - low) / 1e4
    assert high.min() > 0.01
    assert low.max() < -0.01
    assert watts == pytest.approx(2.5 * amperes, rel=1e-3)
    with pytest.raises(ValueError, match="the weights draw from vdd"):
        spice.characterise(design)


def test_rails_are_saved_and_leave_the_sizes_alone(tmp_path):
    plain = spice.design(Network(Shunting(), Lattice(4), inhibition=[0.5, 0, 0.5]), (0, 1), circuit="triode")
    design = plain.with_rails(5, farads=2e-12).at(temperature=85)
    assert design.sizes is plain.sizes
    assert plain.rails is None
    assert "on rails of 5 Ω" in repr(design)
    design.save(tmp_path / "design.npz")
    loaded = spice.load(tmp_path / "design.npz")
    assert loaded.rails == Rails(5, 2e-12, ("vdd",))
    assert str(spice.netlist(loaded, 0.5, 1)) == str(spice.netlist(design, 0.5, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ohms": 0}, "ohms"),
        ({"ohms": np.inf}, "ohms"),
        ({"ohms": 1, "farads": -1}, "farads"),
        ({"ohms": 1, "supplies": "vcc"}, "unknown constant supply 'vcc'"),
        ({"ohms": 1, "supplies": []}, "needs a constant supply"),
    ],
)
def test_bad_arguments_are_refused(load, options, message):
    with pytest.raises(ValueError, match=message):
        load(Lattice(2)).with_rails(**options)


def test_graphs_and_global_supplies_are_refused(load):
    with pytest.raises(ValueError, match="needs a Lattice"):
        load(nx.path_graph(3)).with_rails(1)
    with pytest.raises(ValueError, match=r"vss is a \.global node"):
        load(Lattice(2), LOAD + ".GLOBAL VSS\n").with_rails(1)


@pytest.mark.extras
def test_the_tables_cover_the_droop_of_the_whole_array(load):
    array = spice.characterise(load(Lattice((24, 30), "wrap")).with_rails(10))
    assert array.cell.states == ("x", "droop_vdd", "droop_vss")
    state, expected = cnnsim.settle(array, 0.5).state.reshape(-1, 3), 0.01 * uniform_droop((24, 30))
    assert state[:, 1] == pytest.approx(expected, rel=1e-5)
    assert state[:, 2] == pytest.approx(-expected, rel=1e-5)


@pytest.mark.extras
def test_states_and_droop_agree_with_the_transistors(subthreshold_design, rng):
    plain, u, times = subthreshold_design, rng.random((6, 6)), 10 * np.linspace(0, 1, 51)[1:] ** 2
    design = plain.with_rails(1.5e7, farads=8e-12)
    theirs = in_ngspice(design, u, times)
    ours = cnnsim.simulate(spice.characterise(design), u, 10, t_eval=times).state.reshape(50, 36, -1)
    errors = (np.abs(ours[..., :2] - theirs) / theirs.max(axis=(0, 1))).max(axis=1)
    assert errors.max() < 0.01
    assert errors[-1].max() < 0.003
    ignoring = spice.simulate(plain, u, 10, t_eval=times).state.reshape(50, 36) - theirs[..., 0]
    assert np.abs(ignoring).max() / theirs[..., 0].max() > max(0.02, 8 * errors[:, 0].max())
