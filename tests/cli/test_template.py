import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, sparse
from scipy.io import savemat

from cnnsim import templates
from cnnsim.cli import main

BLACK = np.random.default_rng(0).random((12, 16)) < 0.45
MARKS = BLACK & (np.random.default_rng(1).random(BLACK.shape) < 0.05)
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in (("in", ~BLACK), ("marks", ~MARKS), ("ramp", RAMP)):
        Image.fromarray(pixels).save(f"{name}.png")
    np.save("in.npy", BLACK)
    Path("copy.toml").write_text("version = 1\ncontrol = 1")
    Path("east.toml").write_text("version = 1\ncontrol = [[2, 0, 0]]")
    Path("masked.tem").write_text("%Setting: Input:-, IniState:P1, FixedStateMap:P2\ncurrent -2")


def run(words):
    assert main(["template", *words.split(), "-o", "out.png"]) == 0
    with Image.open("out.png") as image:
        return np.asarray(image)


@pytest.mark.parametrize(
    ("words", "black"),
    [
        ("hole-filling in.png", ndimage.binary_fill_holes(BLACK)),
        ("not in.npy", ~BLACK),
        ("recall in.png --x0 marks.png", ndimage.binary_propagation(MARKS, np.ones((3, 3)), BLACK)),
        ("east.toml in.png --boundary black", np.insert(BLACK[:, :-1], 0, True, axis=1)),
        ("east.toml in.png --boundary -1", np.insert(BLACK[:, :-1], 0, False, axis=1)),
        ("east.toml in.png --boundary wrap", np.roll(BLACK, 1, axis=1)),
        ("masked.tem in.png --frozen marks.png", MARKS),
        ("copy.toml in.png --bias in.png", BLACK),
        ("copy.toml in.png --bias 2 --invert", np.zeros_like(BLACK)),
    ],
)
def test_binary_results_are_exactly_black_and_white(words, black):
    np.testing.assert_array_equal(run(words), np.where(black, 0, 255))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("m.csv", lambda path, mask: np.savetxt(path, mask, "%d", ",")),
        ("m.txt", np.savetxt),
        ("m.npy", lambda path, mask: np.save(path, mask.astype(np.uint8))),
        ("m.npz", np.savez),
        ("m.mat", lambda path, mask: savemat(path, {"m": mask})),
        ("m.mat", lambda path, mask: savemat(path, {"m": sparse.csc_array(1.0 * mask)})),
    ],
)
def test_a_file_of_0_and_1_is_white_and_black(name, write):
    for mask in (BLACK & False, BLACK):
        write(name, mask)
        np.testing.assert_array_equal(run(f"hole-filling {name}") == 0, ndimage.binary_fill_holes(mask))
    write(name, MARKS)
    np.testing.assert_array_equal(run(f"recall in.png --x0 {name}"), run("recall in.png --x0 marks.png"))
    np.testing.assert_array_equal(run(f"masked.tem in.png --frozen {name}") == 0, MARKS)


def test_the_edges_of_a_disc_fill_to_the_disc():
    disc = np.hypot(*np.mgrid[-12:13, -12:13]) < 8
    np.save("disc.npy", 1.0 + disc)
    assert main(["edges", "disc.npy", "--method", "sobel", "-o", "e.csv"]) == 0
    filled = run("hole-filling e.csv") == 0
    np.testing.assert_array_equal(filled, ndimage.binary_fill_holes(np.loadtxt("e.csv", delimiter=",")))
    assert filled[12, 12] > filled[0, 0]


def test_floats_of_0_and_1_are_grey_only_on_request(capsys):
    np.save("floats.npy", 1.0 * BLACK)
    assert main(["template", "copy.toml", "floats.npy", "-o", "out.npy"]) == 2
    assert "floats.npy: holds only 0 and 1" in capsys.readouterr().err
    assert main(["template", "copy.toml", "floats.npy", "-o", "out.npy", "--grey"]) == 0
    np.testing.assert_array_equal(np.load("out.npy"), 1.0 * BLACK)


def test_greys_are_kept_and_counted(capsys):
    np.testing.assert_array_equal(run("copy.toml ramp.png --json"), RAMP)
    figures = json.loads(capsys.readouterr().out)
    assert [figures[key] for key in ("template", "black", "white", "grey")] == ["copy", 1, 1, 254]


def test_an_array_holds_black_as_plus_one():
    assert main(["template", "copy.toml", "in.png", "-o", "out.npy"]) == 0
    np.testing.assert_array_equal(np.load("out.npy"), np.where(BLACK, 1, -1))


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("recall in.png -o out.png", "second picture; give it with --x0"),
        ("masked.tem in.png -o out.png", "give it with --frozen"),
        ("recall in.png --x0 ramp.png -o out.png", "ramp.png has the shape (16, 16)"),
        ("edge in.png -o in.png", "would be overwritten"),
        ("recall in.png --x0 marks.png -o marks.png", "would be overwritten"),
        ("edge in.png --bias marks.png -o marks.png", "would be overwritten"),
        ("edge in.png --frozen marks.png -o marks.png", "would be overwritten"),
        ("edge in.png -o out.jpg", "must end in"),
        ("hole-filing in.png -o out.png", "did you mean"),
        ("edge in.png", "missing --output"),
        ("edge", "missing NAME_OR_FILE or IMAGE"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(capsys, words, problem):
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert main(["template", *words.split()]) == 2
    assert problem in capsys.readouterr().err
    assert before == {file: file.read_bytes() for file in Path().iterdir()}


def test_the_list_shows_the_library(capsys):
    assert main(["template", "--list"]) == 0
    assert tuple(line.split()[0] for line in capsys.readouterr().out.splitlines()) == templates.names()
    assert main(["template", "--list", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["recall"]["second_picture"]
