import json
from pathlib import Path

import dask
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from cnnsim.cli import main
from cnnsim.edges import detect, detection, detector, enhance, enhancement
from cnnsim.io.arrays import read_array
from cnnsim.io.images import read_image

SIGNAL = np.repeat([7.5, 12.5], 30)
GREY = np.pad(np.full((20, 20), 0.5), 14) + np.random.default_rng(0).uniform(0.2, 0.22, (48, 48))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray((255 * GREY).astype(np.uint8)).save("in.png")
    np.savetxt("signal.csv", SIGNAL)


def test_edges_writes_the_map_of_the_library(capsys):
    assert main(["edges", "in.png", "-o", "map.png", "--strength", "s.png", "--json"]) == 0
    expected = detect(read_image("in.png"))
    np.testing.assert_array_equal(read_image("map.png"), expected)
    assert json.loads(capsys.readouterr().out)["edges"] == expected.sum() > 40
    assert read_image("s.png").max() == 1


def test_edges_passes_on_the_method_and_its_options():
    options = ["--method", "Pontecorvo", "--threshold", "0.1", "--set", "radius=2"]
    assert main(["edges", "signal.csv", "-o", "map.csv", "--strength", "s.npy", *options]) == 0
    strength = detector("pontecorvo", radius=2).strength(SIGNAL)
    np.testing.assert_array_equal(np.load("s.npy"), strength)
    assert np.flatnonzero(np.loadtxt("map.csv")).tolist() == np.flatnonzero(strength > 0.1).tolist() != []


def test_edges_reaches_the_detector_inside_another():
    assert (
        main(
            ["edges", "in.png", "--method", "complementary", "--set", "base.radius=2", "--strength", "s.npy"]
        )
        == 0
    )
    expected = detector("complementary", base=detector("pontecorvo", radius=2))
    np.testing.assert_array_equal(np.load("s.npy"), expected.strength(read_image("in.png")))


@pytest.mark.parametrize(("command", "module"), [("edges", detection), ("enhance", enhancement)])
def test_every_method_is_listed_with_its_options(capsys, command, module):
    assert main([command, "--list", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert list(listed) == list(module.METHODS)
    assert main([command, "--list"]) == 0
    text = capsys.readouterr().out
    assert all(f" {option}=" in text for entry in listed.values() for option in entry["options"])


@pytest.mark.parametrize(
    ("source", "output", "given", "kept"),
    [
        ("a.png", "b.png", np.uint8, np.uint8),
        ("a.png", "b.png", np.uint16, np.uint16),
        ("a.tif", "b.png", np.uint16, np.uint16),
        ("a.png", "b.tif", np.uint16, np.uint16),
        ("a.pgm", "b.png", np.uint16, np.uint16),
        ("a.tif", "b.tif", np.uint8, np.uint8),
        ("a.tif", "b.tif", np.float32, np.float32),
        ("a.png", "b.bmp", np.uint16, np.uint8),
    ],
)
def test_enhance_keeps_the_depth(source, output, given, kept):
    white = {np.uint8: 255, np.uint16: 65535, np.float32: 1}
    Image.fromarray((white[given] * GREY).astype(given)).save(source)
    assert main(["enhance", source, "-o", output]) == 0
    with Image.open(output) as written:
        assert np.asarray(written).dtype == kept
    step = 1e-7 if kept is np.float32 else 0.51 / white[kept]
    np.testing.assert_allclose(read_image(output), enhance(read_image(source)), rtol=0, atol=step)


def test_enhance_takes_a_signal_and_typed_options():
    options = ["--set", "radius=5", "--set", "smoothing=True", "--set", "decay=9.5", "--set", "white=none"]
    assert main(["enhance", "signal.csv", "-o", "sharp.csv", *options]) == 0
    np.testing.assert_array_equal(
        np.loadtxt("sharp.csv"), enhance(SIGNAL, radius=5, smoothing=True, decay=9.5)
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("edges", "missing FILE"),
        ("enhance in.png", "missing --output"),
        ("enhance in.png -o ./in.png", "would be overwritten"),
        ("edges in.png --method pontecorvo --strength in.png", "would be overwritten"),
        ("edges in.png -o a.png --strength a.png", "named by both"),
        ("edges in.png --threshold 1 --set threshold=2", "give one of them"),
        ("edges in.png --method cany!!!!!!", "unknown method"),
        ("edges in.png --set base.radius=2", "no option 'base.radius'"),
        ("edges in.png --set method=canny", "option"),
        ("enhance in.png -o a.png --set method=tanh", "option"),
        ("enhance signal.csv -o a.png", "needs a 2-D array"),
        ("enhance in.png -o a.doc", "must end in"),
        ("enhance in.png -o a.png --set radius", "NAME=VALUE"),
        ("enhance in.png -o a.png --set radius=big", "whole number"),
        ("enhance in.png -o a.png --set radius=1 --set Radius=2", "twice"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(capsys, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def stored(path, values):
    zarr.create_array(path, shape=values.shape, chunks=(20, 20), dtype=values.dtype)[...] = values


def test_zarr_arrays_are_worked_on_by_a_cluster(client, capsys):
    stored("in.zarr", GREY)
    stored("out.zarr", GREY)
    options = ["in.zarr", "-o", "out.zarr", "--scheduler", client.scheduler.address, "--json"]
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert main(["edges", *options, "--method", "sobel", "--strength", "s.zarr"]) == 0
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
    np.testing.assert_array_equal(zarr.open_array("out.zarr"), detect(GREY, "sobel"))
    np.testing.assert_allclose(zarr.open_array("s.zarr"), detector("sobel").strength(GREY))
    assert json.loads(capsys.readouterr().out)["edges"] == detect(GREY, "sobel").sum()


def test_a_failed_run_leaves_the_older_store(capsys):
    stored("in.zarr", GREY)
    stored("bad.zarr", np.pad(GREY, (0, 1), constant_values=np.inf))
    assert main(["enhance", "in.zarr", "-o", "out.zarr"]) == 0
    with dask.config.set(scheduler="synchronous"):
        assert main(["edges", "bad.zarr", "-o", "out.zarr", "--method", "sobel", "--threshold", "1"]) == 2
    assert "inf at" in capsys.readouterr().err
    np.testing.assert_allclose(zarr.open_array("out.zarr"), enhance(GREY))
    assert not list(Path().glob(".out*"))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("in.zarr", "overwrite"),
        ("in.zarr/a.zarr", "overwrite"),
        ("group.zarr", "not a Zarr array"),
        ("a.png", ".zarr"),
    ],
)
def test_a_store_replaces_only_an_older_array(output, message, capsys):
    stored("in.zarr", GREY)
    zarr.create_group("group.zarr")
    assert main(["edges", "in.zarr", "-o", output]) == 2
    assert message in capsys.readouterr().err


GAP = np.indices(GREY.shape).sum(axis=0) > 80
COUNTS = np.rint(1000 * GREY)


@pytest.mark.parametrize(
    ("name", "write", "white"),
    [
        ("a.npy", lambda p: np.save(p, np.where(GAP, np.nan, COUNTS)), 1),
        ("a.tif", lambda p: tifffile.imwrite(p, np.where(GAP, -9999, COUNTS).astype("i2")), 32767),
        ("a.png", lambda p: Image.fromarray(np.where(GAP, 65535, COUNTS).astype("u2")).save(p), 65535),
        (
            "a.tif",
            lambda p: tifffile.imwrite(p, (COUNTS * ~GAP).astype("u2"), extratags=[(42113, "s", 0, "0")]),
            65535,
        ),
    ],
    ids=["NaN", "-9999", "65535", "tag"],
)
def test_both_commands_take_a_file_with_no_data(capsys, name, write, white):
    write(name)
    image = np.where(GAP, np.nan, COUNTS / white)
    for strength in ("s.png", "s.tif", "s.npy"):
        assert main(["edges", name, "-o", "map.png", "--strength", strength, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["no_data"] == GAP.sum()
    np.testing.assert_array_equal(read_image("map.png"), detect(image))
    np.testing.assert_array_equal(np.load("s.npy"), detector().strength(image).filled(np.nan))
    for output in ("b.npy", "b.tif"):
        assert main(["enhance", name, "-o", output, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["max"] == pytest.approx(np.nanmax(image))
        np.testing.assert_allclose(read_array(output, allow_nan=True), enhance(image), 1e-6, 1e-5)


def test_a_png_keeps_its_fill_and_cannot_hold_nan(capsys):
    Image.fromarray(np.where(GAP, 65535, COUNTS).astype("u2")).save("a.png")
    assert main(["enhance", "a.png", "-o", "b.png"]) == 0
    np.testing.assert_array_equal(read_image("b.png") == 1, GAP)
    np.save("a.npy", np.where(GAP, np.nan, GREY))
    assert main(["enhance", "a.npy", "-o", "c.png"]) == 2
    assert "no data; write a .tif" in capsys.readouterr().err


def test_a_zarr_array_may_have_no_data(capsys):
    stored("in.zarr", image := np.where(GAP, -9999, GREY))
    with dask.config.set(scheduler="synchronous"):
        assert main(["enhance", "in.zarr", "-o", "sharp.zarr", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["min"] >= 0
        assert main(["edges", "in.zarr", "-o", "map.zarr", "--strength", "s.zarr"]) == 0
    np.testing.assert_allclose(zarr.open_array("sharp.zarr"), enhance(image))
    np.testing.assert_array_equal(zarr.open_array("map.zarr"), detect(image))
    np.testing.assert_allclose(zarr.open_array("s.zarr"), detector().strength(image).filled(np.nan))


@pytest.mark.parametrize("command", ["template hole-filling a.tif -o b.png", "simulate a.tif"])
def test_a_network_takes_no_file_with_no_data(capsys, command):
    tifffile.imwrite("a.tif", (COUNTS * ~GAP).astype("u2"), extratags=[(42113, "s", 0, "0")])
    assert main(command.split()) == 2
    assert "no data at" in capsys.readouterr().err
