import numpy as np
import pytest
from examples import array
from matplotlib import colormaps
from PIL import Image, ImageSequence

import cnnsim


def frames(path):
    with Image.open(path) as gif:
        return [np.asarray(frame.convert("RGB"), float) for frame in ImageSequence.Iterator(gif)]


def test_colours_follow_the_charging_curve_on_one_scale(tmp_path):
    t = np.linspace(0, 4, 5)
    cnnsim.simulate(array((4, 4), 0, decay=1), 1.0, 4, t_eval=t).animate(tmp_path / "run.gif")
    centres = [frame[len(frame) // 2, 300] / 255 for frame in frames(tmp_path / "run.gif")]
    assert np.abs(centres - colormaps["viridis"](1 - np.exp(-t))[:, :3]).max() < 0.04


def test_a_spike_in_a_long_line_stays_in_sight(tmp_path):
    u = np.zeros(100_000)
    u[50_001] = 1
    cnnsim.simulate(array(u.size, 0), u, 1, t_eval=[0, 1]).animate(tmp_path / "run.gif")
    first, last = frames(tmp_path / "run.gif")
    assert (np.abs(last - first).max(axis=(1, 2)) > 50).sum() > 200


@pytest.mark.parametrize(("shape", "count", "kept"), [((1100, 600), 2, 2), ((3, 4, 5), 150, 101)])
def test_size_and_frames_are_bounded(shape, count, kept, tmp_path, rng):
    run = cnnsim.simulate(array(shape, 0), rng.random(shape), 1, t_eval=np.linspace(0, 1, count))
    run.animate(tmp_path / "run.gif")
    assert [frame.shape for frame in frames(tmp_path / "run.gif")] == [(520, 640, 3)] * kept


def test_a_failure_leaves_the_old_file(tmp_path, monkeypatch):
    run, path = cnnsim.simulate(array(3, 0), 1, 1, t_eval=[0, 1]), tmp_path / "run.gif"
    path.write_text("old")
    with pytest.raises(ValueError, match=r"\.gif"):
        run.animate(tmp_path / "run.mp4")
    with pytest.raises(ValueError, match="fps"):
        run.animate(path, fps=500)
    with pytest.raises(ValueError, match="two frames"):
        cnnsim.simulate(array(3, 0), 1, 1, t_eval=[1]).animate(path)

    def full_disk(image, file, **options):
        file.write_text("half")
        raise OSError("no space")

    monkeypatch.setattr(Image.Image, "save", full_disk)
    with pytest.raises(OSError, match="no space"):
        run.animate(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
