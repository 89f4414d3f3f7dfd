import json

import numpy as np
import pytest

import cnnsim
from cnnsim.cli import main


def test_the_sample_photograph_verifies(tmp_path, capsys, ngspice):
    assert main(["verify", "-o", str(tmp_path / "out")]) == 0
    assert "PASSED: 7 passed." in capsys.readouterr().out
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert [high - low for low, high in summary["window"]] == [24, 24]
    assert sorted(summary["files"]) == sorted(path.name for path in (tmp_path / "out").iterdir())
    assert cnnsim.read_image(tmp_path / "out" / "edges.png").sum() == summary["edge_cells"] > 1000
    assert cnnsim.load(tmp_path / "out" / "steady-state.npz").state.shape == cnnsim.sample_image().shape


def test_a_failed_check_exits_with_1(tmp_path, capsys):
    np.save(tmp_path / "dark.npy", np.full((4, 4), -5.0))
    assert main(["verify", str(tmp_path / "dark.npy"), "--json", "--window", "0"]) == 1
    assert json.loads(capsys.readouterr().out)["verdict"] == "diverging"


@pytest.mark.parametrize(("name", "options"), [("edges.png", []), ("big.png", ["--window", "150"])])
def test_bad_requests_exit_with_2_and_write_nothing(name, options, tmp_path, capsys):
    cnnsim.write_image(tmp_path / name, np.zeros((200, 200)))
    assert main(["verify", str(tmp_path / name), "-o", str(tmp_path), *options]) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("option", ["--gain", "--strength"])
def test_a_membranes_gain_needs_its_unit(option, capsys):
    assert main(["verify", "--cell", "membrane", option, "1"]) == 2
    assert "needs a unit" in capsys.readouterr().err
