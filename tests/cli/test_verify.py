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


def test_an_oscillator_passes_when_one_is_expected(tmp_path, capsys, ngspice):
    study = tmp_path / "cycle.toml"
    lines = ['cell.type = "chua-yang"', 'topology.type = "matrix"', "weights.feedback = [[2, -2], [2, 2]]"]
    study.write_text("\n".join(["version = 1", *lines, "input.value = 0", "run.x0 = 0.1"]))
    assert main(["verify", str(study), "--window", "0"]) == 1
    assert main(["verify", str(study), "--expect", "oscillation"]) == 0
    assert "ODE vs ngspice, period" in capsys.readouterr().out
    assert main(["verify", str(study), "--expect", "cycle"]) == 2


def test_a_study_with_frames_is_verified_to_its_end_time(tmp_path, capsys):
    study = tmp_path / "flash.toml"
    lines = ['cell.type = "shunting"', "topology.shape = 3", "input = {times = [0, 1], frames = [1, 2]}"]
    study.write_text("\n".join(["version = 1", *lines, "run.t_end = 3"]))
    assert main(["verify", str(study), "--window", "0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["t_end"] == 3
