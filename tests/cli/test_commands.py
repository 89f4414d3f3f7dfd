import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cnnsim
from cnnsim.cli import main
from cnnsim.io.images import read_image, write_image

IMAGE = np.random.default_rng(0).integers(0, 256, (6, 9)) / 255
SURROUND = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8
STUDY = 'version = 1\ncell = {type = "shunting", decay = 2}\ninput.file = "u.npy"\nrun.t_end = 1\n'


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("[b]é.png", IMAGE)
    np.save("u.npy", IMAGE)
    Path("study.toml").write_text(STUDY)


def last_state(*args):
    assert main(["simulate", *args, "-o", "last.npy"]) == 0
    return np.load("last.npy")


def test_an_image_gets_the_default_network(capsys):
    assert main(["simulate", "[b]é.png", "-o", "new/[i]run.npz", "--frames", "3", "--json"]) == 0
    net = cnnsim.Network(cnnsim.Shunting(decay=0.1), cnnsim.Lattice(IMAGE.shape), inhibition=SURROUND)
    expected = cnnsim.simulate(net, IMAGE, 10, t_eval=[0, 5, 10]).state
    np.testing.assert_allclose(cnnsim.load("new/[i]run.npz").state, expected)
    out, err = capsys.readouterr()
    assert json.loads(out)["max"] == pytest.approx(expected[-1].max())
    assert not err


@pytest.mark.parametrize(
    "kernel", ["0 0 0; 1 0 0; 0 0 0", "[[0,0,0], [1,0,0], [0,0,0]]", "1 0 0", "1.0,0, \N{EN DASH}0", "k.csv"]
)
def test_kernels_are_pictures_of_the_neighbourhood(kernel):
    Path("k.csv").write_text("1;0;0\n")
    options = ["--strength", "2", "--set", "feedforward=true", "--boundary", "wrap", "--decay", "1"]
    state = last_state("u.npy", "--kernel", kernel, *options, "--t-end", "30", "--method", "dop853")
    np.testing.assert_allclose(state, IMAGE / (1 + 2 * np.roll(IMAGE, 1, axis=1)), atol=1e-5)


@pytest.mark.parametrize(("options", "a", "t"), [([], 2, 1), (["--decay", "1", "--t-end", "500m"], 1, 0.5)])
def test_options_override_a_study(options, a, t):
    expected = IMAGE / a * (1 - np.exp(-a * t))
    np.testing.assert_allclose(last_state("study.toml", *options), expected, atol=1e-5)


@pytest.mark.parametrize(("crop", "window"), [("2x3", np.s_[2:4, 3:6]), (":2,5:", np.s_[:2, 5:])])
def test_a_cropped_membrane_takes_units(crop, window):
    options = ["--cell", "Membrane", "--set", "v_rest=-70 mV", "--gain", "10nA", "--strength", "0"]
    state = last_state("[b]é.png", *options, "--crop", crop)
    np.testing.assert_allclose(state, -0.07 + 0.01 * IMAGE[window] * (1 - np.exp(-10)), atol=1e-7)


def test_a_threshold_template_keeps_black_black():
    options = ["--cell", "chua-yang", "--feedback", "2", "--x0", "input", "-o", "y.png", "--plot", "run.svg"]
    assert main(["simulate", "[b]é.png", *options]) == 0
    assert np.array_equal(read_image("y.png"), IMAGE > 0.5)
    assert "<svg" in Path("run.svg").read_text(encoding="utf-8")


def test_a_netlist_goes_to_a_file_or_to_standard_output(capsys):
    assert main(["netlist", "study.toml", "--crop", "2"]) == 0
    assert main(["netlist", "study.toml", "--crop", "2", "-o", "a.cir"]) == 0
    text = capsys.readouterr().out
    assert ".tran" in text
    assert Path("a.cir").read_text(encoding="utf-8") == text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("simulate", "Missing argument"),
        ("simulate none.png", "no such file"),
        ("simulate u.npy --dcay 1", "--decay"),
        ("simulate u.npy --bias 1", "--bias does not apply to a shunting cell"),
        ("simulate u.npy --decay 0,5", "comma"),
        ("simulate u.npy --decay=", "not a number"),
        ("simulate u.npy --kernel 1,1", "odd lengths"),
        ("simulate u.npy --kernel 1 --radius 2", "give one of them"),
        ("simulate u.npy --crop 7", "does not lie within"),
        ("simulate u.npy --method rk54", "did you mean"),
        ("simulate u.npy --method ngspice --rtol 1e-3", "does not apply to ngspice"),
        ("simulate u.npy -o a.doc", "must end in"),
        ("simulate u.npy -o u.npy/a.npz", "is a file"),
        ("simulate study.toml --cell membrane", "contradicts"),
        ("simulate study.toml -o u.npy", "would be overwritten"),
        ("netlist study.toml -o ./study.toml", "would be overwritten"),
        ("netlist study.toml --rtol 1", "No such option"),
    ],
)
def test_bad_input_is_one_line_and_status_2(capsys, line, cause):
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message


def test_a_failed_run_is_status_1_and_keeps_the_earlier_output(capsys):
    Path("a.npz").write_text("earlier")
    assert main(["simulate", "u.npy", "--gain", "-5", "-o", "a.npz"]) == 1
    assert "blows up" in capsys.readouterr().err
    assert Path("a.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    ("args", "heavy"),
    [
        (["simulate", "--help"], {"numpy", "sympy", "cnnsim.study.schema", "matplotlib"}),
        (
            ["simulate", "[b]é.png", "-o", "a.png"],
            {"skimage", "cnnsim.study.schema", "networkx", "matplotlib"},
        ),
    ],
)
def test_commands_import_only_what_they_need(args, heavy):
    command = [sys.executable, "-X", "importtime", "-m", "cnnsim", *args]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not heavy & {line.split("|")[-1].strip() for line in log.splitlines()}


@pytest.mark.parametrize("method", ["bs3", "ESDIRK4", "rk45"])
def test_simulate_takes_every_method_by_name(method, tmp_path):
    np.save(tmp_path / "u.npy", np.ones(3))
    assert (
        main(["simulate", str(tmp_path / "u.npy"), "--method", method, "-o", str(tmp_path / "run.npz")]) == 0
    )
    assert cnnsim.load(tmp_path / "run.npz").stats.method == method.upper()
