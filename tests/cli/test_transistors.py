"""The commands that build cells of transistors, on GF180MCU in real ngspice."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cnnsim
from cnnsim import spice
from cnnsim.cli import main

U = np.array([[0.3, 1.0], [0.8, 0.5]])
PDK = "--circuit subthreshold --pdk gf180mcu"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch, pdk_root, ngspice):
    monkeypatch.setenv("PDK_ROOT", str(pdk_root))
    monkeypatch.chdir(tmp_path)
    np.save("u.npy", U)
    np.save("large.npy", np.random.default_rng(0).uniform(0.2, 1, (80, 80)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory, pdk_root):
    if not spice.available():
        return None
    folder = tmp_path_factory.mktemp("design")
    np.save(folder / "u.npy", U)
    paths = [str(folder / "u.npy"), "--pdk-root", str(pdk_root), "-o", str(folder / "chip.npz")]
    assert main([*f"design --decay 0.3 {PDK} --input-range 0 2".split(), *paths]) == 0
    return folder / "chip.npz"


@pytest.fixture
def design(saved):
    shutil.copy(saved, "chip.npz")
    return spice.load("chip.npz")


def test_a_saved_design_runs_another_input_under_the_conditions_given(design):
    assert (design.input_range, design.net.cell.decay) == ((0, 2), 0.3)
    conditions = "--design chip.npz --gain 2 --corner ss --temperature 85 --supply 3V --seed 0,1"
    assert main(f"simulate u.npy {conditions} -o last.npy".split()) == 0
    chip = design.at("ss", 85, 3, seed=(0, 1))
    assert np.array_equal(np.load("last.npy"), spice.simulate(chip, 2 * U, 10).state[-1])
    assert main(f"netlist u.npy --decay 0.3 {conditions} -o chip.cir".split()) == 0
    assert Path("chip.cir").read_text(encoding="utf-8") == str(spice.netlist(chip, 2 * U, 10))


def test_a_saved_chua_yang_design_reads_black_as_one():
    cnnsim.write_image("shapes.png", np.eye(2))
    template = "--cell chua-yang --feedback 2 --control 2"
    assert main(f"design shapes.png {template} --circuit ota -o ota.npz".split()) == 0
    assert main(["simulate", "shapes.png", "--design", "ota.npz", "-o", "last.npy"]) == 0
    assert np.array_equal(np.sign(np.load("last.npy")), 1 - 2 * np.eye(2))


def test_corners_of_a_large_picture_are_those_of_a_window(capsys):
    conditions = "--corner tt --corner ff --temperature 27 --supply 3.3"
    assert main(f"corners large.npy {PDK} {conditions} --window 2 -o out".split()) == 0
    assert "window with the most edges" in capsys.readouterr().out
    summary = json.loads(Path("out/summary.json").read_text())
    assert (summary["format"], summary["version"]) == ("cnnsim corners", 1)
    assert [stop - start for start, stop in summary["window"]] == [2, 2]
    assert sorted(summary["files"]) == sorted(path.name for path in Path("out").iterdir())
    with Path("out/corners.csv").open() as file:
        rows = [(row["corner"], float(row["rest_error"])) for row in csv.DictReader(file)]
    assert rows == [(row["corner"], row["rest_error"]) for row in summary["rows"]]
    assert [corner for corner, error in rows if error < 0.05] == ["tt", "ff"]


def test_a_corner_that_does_not_settle_exits_with_1(design, capsys):
    line = "corners u.npy --design chip.npz --corner tt --temperature 27 --supply 3.3 --t-end 0.5 --json"
    assert main(line.split()) == 1
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert (row["status"], row["rest_error"]) == ("did not settle", None)


@pytest.mark.extras
def test_verify_runs_the_whole_array_and_checks_a_window_of_it(capsys):
    line = f"verify large.npy --crop 8 {PDK} --corner ss --window 3 --json -o out"
    assert main(line.split()) == 0
    summary = json.loads(capsys.readouterr().out)
    assert [stop - start for start, stop in summary["window"]] == [3, 3]
    assert "ss, 27 °C" in summary["design"]
    checks, chip = {check["name"]: check for check in summary["checks"]}, summary["chip"]
    assert {check["status"] for check in checks.values()} == {"passed"}
    window = checks["ODE vs ngspice, at rest"]
    assert 1e-5 < window["deviation"] < window["tolerance"] == 0.05
    assert 0 < checks["tables vs ngspice, at rest"]["deviation"] < window["deviation"] / 10
    assert "8×8 cells" in chip["design"]
    ideal, state = cnnsim.load("out/steady-state.npz").state, np.load("out/chip-state.npy")
    assert chip["rest_error"] == pytest.approx(np.abs(state - ideal).max() / ideal.max())
    assert chip["edge_cells"] == cnnsim.read_image("out/chip-edges.png").sum()
    written = json.loads(Path("out/summary.json").read_text())["files"]
    assert sorted(written) == sorted(path.name for path in Path("out").iterdir())
    assert "subthreshold_cell" in Path("out/netlist.cir").read_text(encoding="utf-8")


@pytest.mark.extras
def test_verify_fails_a_design_whose_supply_is_too_low(design):
    assert cnnsim.verify(design, U).passed
    assert not cnnsim.verify(design, U, conditions={"supply": 0.2}).passed


def test_montecarlo_draws_the_pdks_mismatch_and_no_default_flaw(design, capsys):
    line = "montecarlo u.npy --design chip.npz --runs 2 --simulator ngspice --json -o out"
    assert main(line.split()) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["mismatch"], figures["device_mismatch"]) == ({}, True)
    assert figures["largest_std"] > 0
    worst = spice.netlist(design.at(seed=figures["worst_seed"]), U, 10)
    assert Path("out/worst-chip.cir").read_text(encoding="utf-8") == str(worst)


def test_options_that_cannot_apply_are_refused(design, capsys):
    for line, cause in {
        "simulate u.npy --corner ss": "choose a circuit",
        "simulate u.npy --design chip.npz --pdk sky130": "leave out --pdk",
        "simulate u.npy --design chip.npz --decay 0.5": "other cells or weights",
        "simulate large.npy --design chip.npz": "--crop",
        "simulate u.npy --design chip.npz -o chip.npz": "would be overwritten",
        "simulate u.npy --design chip.npz --seed x": "--seed: expected",
        f"netlist u.npy {PDK} --corner hot": "there is no 'hot'",
        f"netlist u.npy {PDK} --pdk-root .": "there is no sm141064.ngspice under",
        f"verify u.npy {PDK} --window 0": "leaves ngspice out",
        f"montecarlo large.npy {PDK} --simulator ngspice": "too large for ngspice",
        "corners u.npy": "needs --design",
        "design u.npy -o new.npz": "needs a circuit",
    }.items():
        assert main(line.split()) == 2, line
        assert cause in capsys.readouterr().err, line
