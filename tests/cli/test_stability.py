import json

import numpy as np
import pytest
from PIL import Image

from cnnsim.cli import main

RING = ["--kernel", "1 0 0", "--boundary", "wrap", "--decay", "1", "--activation", "x**4"]


@pytest.fixture
def flat(tmp_path):
    np.save(tmp_path / "flat.npy", np.full(3, 10.0))
    return str(tmp_path / "flat.npy")


def test_uncoupled_cells_match_the_closed_form(flat, tmp_path, capsys):
    assert main(["stability", flat, "--decay", "2", "--strength", "0", "--json", "-o", f"{flat}.json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures == json.loads((tmp_path / "flat.npy.json").read_text())
    assert (figures["verdict"], figures["discrete"]["verdict"]) == ("globally stable", "converges")
    assert [figures["abscissa"], figures["settling_time"]] == pytest.approx([-2, np.log(100) / 2], rel=1e-3)


def test_a_membrane_reports_seconds(flat, capsys):
    assert main(["stability", flat, "--cell", "membrane", "--gain", "1nA", "--strength", "0"]) == 0
    out = capsys.readouterr().out
    assert "-1e+06 /s" in out
    assert "4.605e-06 s" in out


def test_a_bound_is_labelled(tmp_path, capsys, rng):
    np.save(tmp_path / "u.npy", 1 + rng.random((45, 45)))
    assert main(["stability", str(tmp_path / "u.npy"), "--kernel", "0 .2 0; 0 0 .3; .1 0 0"]) == 0
    assert "(an upper bound)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "verdict", "status"),
    [
        ([], "globally stable", 0),
        (RING, "unstable", 1),
        ([*RING, "--x0", "x0.npy"], "oscillating", 1),
        ([*RING, "--x0", "x0.npy", "--t-max", "2"], "undecided", 0),
        (["--gain", "-1"], "diverging", 1),
    ],
)
def test_exit_status_and_figure(options, verdict, status, flat, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x0.npy", [1, 2, 3])
    assert main(["stability", flat, *options, "-o", "report.png"]) == status
    assert capsys.readouterr().out.startswith(verdict)
    assert Image.open("report.png").width > 1000


def test_simulate_writes_a_gif(flat, tmp_path):
    assert main(["simulate", flat, "--frames", "7", "-o", str(tmp_path / "run.gif")]) == 0
    assert Image.open(tmp_path / "run.gif").n_frames == 7
