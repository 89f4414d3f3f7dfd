import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from examples import Adapting, array

import cnnsim

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=["run", "steady", "two states"])
def result(request):
    net = array((2, 3), activation="tanh")
    if request.param == "two states":
        net = cnnsim.Network(Adapting(), cnnsim.Lattice(3))
    return cnnsim.settle(net, 2.0) if request.param == "steady" else cnnsim.simulate(net, 2.0, 1)


def test_a_saved_result_loads_whole(result, tmp_path):
    result.save(tmp_path / "result")
    for copy in (cnnsim.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        assert (type(copy), repr(copy), copy.stats, copy.axes) == (
            type(result),
            repr(result),
            result.stats,
            result.axes,
        )
        np.testing.assert_array_equal(copy.state, result.state)
        np.testing.assert_array_equal(copy.output, result.output)
        assert copy.plot().axes


def test_files_of_format_version_1_open():
    run, rest = cnnsim.load(STORED / "run-1.npz"), cnnsim.load(STORED / "steady-state-1.npz")
    assert run.state[:, 0] == pytest.approx(-np.expm1(-run.t), abs=1e-6)
    assert run.output == pytest.approx(np.tanh(run.state))
    assert rest.state == pytest.approx([1, 1])
    assert rest.error_bound < 1e-8


def test_a_newer_format_is_refused_by_its_version(tmp_path):
    np.savez(tmp_path / "new.npz", header=json.dumps({"format": "cnnsim result", "version": 99}))
    with pytest.raises(ValueError, match="version 99"):
        cnnsim.load(tmp_path / "new.npz")


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_cut_file_gets_a_clear_error(keep, tmp_path):
    data = (STORED / "run-1.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(data[: int(keep * len(data))])
    with pytest.raises(ValueError, match="cannot be read as a cnnsim result"):
        cnnsim.load(tmp_path / "cut.npz")


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "objects.npz", header=np.array({}, dtype=object))
    with pytest.raises(ValueError, match="allow_pickle"):
        cnnsim.load(tmp_path / "objects.npz")
