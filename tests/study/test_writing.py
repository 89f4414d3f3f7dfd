import dataclasses
import tomllib

import networkx as nx
import numpy as np
import pytest

import cnnsim
from cnnsim import ChuaYang, Clamp, Frames, Lattice, Membrane, Network, Shunting, Signal
from cnnsim.model import dynamics
from cnnsim.model.cells import CELLS

random = np.random.default_rng(0).random
PICTURE = random((4, 5))
CASES = {
    "picture": (
        Network(Shunting(1 + PICTURE, "x**2"), Lattice((4, 5), "wrap"), inhibition=random((3, 5))),
        PICTURE,
        PICTURE[::-1],
    ),
    "one row": (Network(Shunting(feedforward=True), Lattice((1, 5)), inhibition=[[1, 0, 2]]), PICTURE[:1], 2),
    "clamp": (Network(ChuaYang(-1 / 3), Lattice(5, Clamp(0.5, -1)), control=[1, 2, 3]), PICTURE[0], None),
    "own weight for each cell": (Network(ChuaYang(), Lattice(5), feedback=random((5, 1))), 0, PICTURE[0]),
    "kernel for each cell": (
        Network(ChuaYang(), Lattice((2, 3, 2)), feedback=random((2, 3, 2, 3, 1, 3))),
        0,
        1,
    ),
    "membrane": (
        Network(Membrane(v_rest=-0.07, v_excite=0.01), Lattice(5, Clamp(-0.06)), inhibition=[1e-7, 0, 1e16]),
        1e-6 * PICTURE[0],
        -0.065,
    ),
    "frames": (Network(Shunting(), Lattice(5)), Frames([0, 0.1, 0.5, 1], PICTURE, "linear"), None),
    "uniform frames": (Network(Shunting(), Lattice(2)), Frames([0, 0.5], [1, 2]), None),
    "matrix": (Network.from_matrices(ChuaYang(), feedback=random((5, 5))), 0, PICTURE[0]),
    "one node": (Network.from_matrices(ChuaYang(), feedback=[[2]]), 0, 0.1),
    "graph": (Network(Shunting(), nx.DiGraph([("a", "b"), ("b", "c")]), inhibition=2), [1, 2, 3], None),
    "hexagonal": (Network(Shunting(), cnnsim.hexagonal((4, 5)), inhibition=1 / 6), PICTURE, PICTURE),
    "triangular": (Network(Shunting(PICTURE), cnnsim.triangular((4, 5)), inhibition=0.3), PICTURE, None),
    **{name: (Network(kind(), Lattice(1)), 1e-7, None) for name, kind in CELLS.items()},
}


def rates(net, u, x0):
    """The rates at the start and at another state, by NumPy, at three times."""
    start = net.pack(x0)
    inputs = [net.per_cell(u(t) if callable(u) else u, "u") for t in (0, 0.3, 2)]
    return [dynamics.rate(net, x, now) for x in (start, start + 0.01) for now in inputs]


@pytest.mark.parametrize("case", CASES)
def test_a_written_study_has_the_same_start_and_rates(case, tmp_path):
    net, u, x0 = CASES[case]
    title = 'A "title" with \\, µ, \n, \x7f and \x1b'
    (file,) = cnnsim.write_study(tmp_path / "a.toml", net, u, x0, t_end=1e-3 / 3, title=title)
    study = cnnsim.read_study(file)
    assert (study.title, study.t_end, study.network.topology.layout) == (title, 1e-3 / 3, net.topology.layout)
    assert study.network.cell.equation is net.cell.equation
    np.testing.assert_array_equal(study.network.pack(study.x0), net.pack(x0))
    np.testing.assert_array_equal(rates(study.network, study.input, study.x0), rates(net, u, x0))


def test_a_small_study_is_plain_toml_in_the_documented_keys(tmp_path):
    net = Network(Shunting(0.5), Lattice(3, "wrap"), inhibition=[0.0015, 0, 0])
    cnnsim.write_study(tmp_path / "ring.toml", net, 10, [1, 2, 3])
    assert tomllib.loads((tmp_path / "ring.toml").read_text()) == {
        "version": 1,
        "cell": {"type": "shunting", "decay": 0.5, "activation": "linear", "feedforward": False, "beta": 1},
        "topology": {"shape": [3], "boundary": "wrap"},
        "weights": {"inhibition": [0.0015, 0, 0]},
        "input": {"value": 10},
        "run": {"x0": [1, 2, 3]},
    }


def test_arrays_that_exceed_the_format_go_beside_the_study(tmp_path):
    net, u = Network(Shunting(), nx.cycle_graph(2000), inhibition=0.5), random(2000)
    files = cnnsim.write_study(tmp_path / "~big.toml", net, u, u[::-1])
    study = cnnsim.read_study(files[0])
    assert sorted(files) == sorted(tmp_path.iterdir())
    assert len(files) == 4
    np.testing.assert_array_equal(rates(study.network, study.input, study.x0), rates(net, u, u[::-1]))


@dataclasses.dataclass(frozen=True)
class Leaky(Shunting):
    def rate(self, x, u, inhibition):
        return u - 2 * x


def test_what_the_format_cannot_state_is_refused_and_the_old_file_stays(tmp_path):
    (file := tmp_path / "a.toml").write_text("old")
    net, clamped = Network(Shunting(), Lattice(3), inhibition=[1, 0, 1]), nx.path_graph(3)
    clamped.nodes[0]["clamp"] = Clamp(1)
    for arguments, message in [
        ((Network(Leaky(), Lattice(3)), 1), "Leaky cell"),
        ((net.replace(delays={"inhibition": 1}), 1), "delay of inhibition"),
        ((net.replace(decay=Signal("2 + sin(t)")), 1), "varies in time"),
        ((net.replace(inhibition=[1, 0, 1] * Signal("2 + sin(t)")), 1), "varies in time"),
        ((net, Signal("t")), "Frames"),
        ((Network(Shunting(), clamped, inhibition=1), 1), "clamped nodes"),
        ((net, [1, 2]), "input: shape"),
        ((net, 1, np.nan), "x0"),
    ]:
        with pytest.raises(ValueError, match=message):
            cnnsim.write_study(file, *arguments)
    with pytest.raises(ValueError, match=r"end in \.toml"):
        cnnsim.write_study(tmp_path / "a.png", net, 1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
