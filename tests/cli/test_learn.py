import json

import numpy as np
import pytest
from scipy import ndimage

import cnnsim
from cnnsim import Lattice, Network, Shunting, templates
from cnnsim.cli import main


def blobs(seed, side=16):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(side, side)), 1.2) > 0


def outline(mask):
    return mask & ~ndimage.minimum_filter(mask, 3)


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    for k in range(8):
        cnnsim.write_image(f"in/picture {k + 5}.png", 1.0 - blobs(k))
        cnnsim.write_image(f"out/EDGE_{k + 5:03}.BMP", 1.0 - outline(blobs(k)))
    (tmp_path / "in" / "Thumbs.db").write_text("x")


def test_a_learnt_template_does_the_task_on_a_larger_picture(capsys, tmp_path):
    assert main(["learn", "in", "out", "-o", "mine.toml", "--symmetry", "isotropic", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert (results["examples"], results["held_out_wrong"], results["kind"]) == (8, 0, "template")
    np.testing.assert_array_equal(results["control"], np.transpose(results["control"]))
    assert cnnsim.read_image(tmp_path / "mine-training.png").shape[1] > 500
    cnnsim.write_image("new.png", 1.0 - blobs(99, 50))
    assert main(["template", "mine.toml", "new.png", "-o", "result.png"]) == 0
    np.testing.assert_array_equal(cnnsim.read_image("result.png") < 0.5, outline(blobs(99, 50)))


def test_constraints_reach_the_template(capsys):
    options = ["--free", "control,bias", "--bound", "control=-3:3", "--sign", "bias=-", "--held-out", "0"]
    assert main(["learn", "in", "out", "-o", "a.toml", "--free", "Feedback", *options]) == 0
    assert "no example was held out" in capsys.readouterr().out
    assert np.abs(templates.load("a.toml").control).max() <= 3
    assert templates.load("a.toml").bias <= 0


@pytest.mark.parametrize(
    "source", [["--cell", "shunting", "--set", "decay=0.5", "--gain", "4"], ["--study", "s.toml"]]
)
def test_another_cell_is_learnt_from_stacks_and_saved_as_a_study(tmp_path, source):
    kernel, us = [[0, 0.3, 0], [0.5, 0, 0.1], [0, 0.2, 0]], np.random.default_rng(0).random((4, 6, 6))
    hidden = Network(Shunting(0.5), Lattice((6, 6)), inhibition=kernel)
    np.save("u.npy", us)
    np.save("y.npy", [cnnsim.settle(hidden, 4 * u, rtol=1e-12).output for u in us])
    (tmp_path / "s.toml").write_text(
        'version = 1\ncell = { type = "shunting", decay = 0.5 }\nweights.inhibition = { radius = 1 }\n'
        "topology.shape = [9, 9]\ninput = { value = 1, gain = 4 }\nrun.t_end = 0.1\n"
    )
    assert main(["learn", "u.npy", "y.npy", "-o", "mine.toml", *source]) == 0
    study = cnnsim.read_study("mine.toml")
    np.testing.assert_allclose(study.network.weights["inhibition"].kernel, kernel, atol=1e-4)
    np.testing.assert_allclose(study.input, 4 * us[0])


def test_a_task_that_is_not_learnt_fails_and_spares_the_old_file(capsys, tmp_path):
    np.save("u.npy", [blobs(k, 8) for k in range(3)])
    np.save("y.npy", [blobs(k + 9, 8) for k in range(3)])
    (tmp_path / "mine.toml").write_text("old")
    assert main(["learn", "u.npy", "y.npy", "-o", "mine.toml", "--free", "bias"]) == 1
    assert "not learnt" in capsys.readouterr().err
    assert (tmp_path / "mine.toml").read_text() == "old"
    assert templates.load("mine-failed.toml").plain
    assert [path.name for path in tmp_path.glob("*.png")] == ["mine-failed-training.png"]


def test_a_template_that_was_learnt_inverted_says_so(capsys):
    assert main(["learn", "in", "out", "-o", "mine.toml", "--invert"]) == 0
    assert "Run it with --invert" in capsys.readouterr().out
    assert "Run it with --invert" in templates.load("mine.toml").description


@pytest.mark.parametrize(
    ("damage", "options", "cause"),
    [
        (lambda top: (top / "out/EDGE_007.BMP").unlink(), [], "picture 7.png: has no partner in out"),
        (lambda top: np.save("out/7.npy", blobs(0)), [], "picture 7.png: has 2 partners in out"),
        (
            lambda top: cnnsim.write_image("in/picture 9.png", np.ones((4, 4))),
            [],
            "9.png: has the shape (4, 4)",
        ),
        (
            lambda top: (top / "out/EDGE_007.BMP").rename("out/7.csv").write_text("1, -1\n1, nan\n"),
            [],
            "7.csv: line 2, column 2",
        ),
        (None, ["--figure", "in/picture 5.png"], "would be overwritten"),
        (None, ["--free", "decay"], "free: 'decay' is none of"),
        (None, ["--bound", "control=3"], "control=LOW:HIGH"),
        (None, ["--sign", "control=up"], "expected +, - or 0"),
        (None, ["--held-out", "100%"], "held_out"),
        (None, ["--radius", "-1"], "--radius"),
        (None, ["--cell", "shunting", "--invert"], "apply to Chua-Yang cells"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(capsys, tmp_path, damage, options, cause):
    if damage:
        damage(tmp_path)
    assert main(["learn", "in", "out", "-o", "mine.toml", *options]) == 2
    assert cause in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
