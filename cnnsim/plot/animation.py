"""A run as an animated GIF."""

from pathlib import Path

import numpy as np
from PIL import Image

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.model.values import Array, Shape, positive
from cnnsim.plot.moving import Canvas, CellView

_MAX_FRAMES = 101
_LAST_FRAME_MS = 1000


def write_gif(
    path: PathLike, t: Array, state: Array, *, layout: Shape, name: str, physical: bool, fps: float
) -> None:
    """Draw the frames of `state` on one scale. The picture's size does not depend on the array's."""
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"{path}: an animation's name must end in .gif")
    # A GIF counts hundredths of a second, and browsers slow down anything under two.
    if not 0.1 <= positive(fps, "fps") <= 50:
        raise ValueError(f"fps: must be from 0.1 to 50, got {fps:g}")
    if len(t) < 2:
        raise ValueError("an animation needs at least two frames; keep more times of the run")
    canvas = Canvas(6.4, 5.2 if len(layout) > 1 else 4, dpi=100)
    box = (0.12, 0.11, 0.68, 0.8) if len(layout) > 1 else (0.14, 0.14, 0.82, 0.75)
    view = CellView(canvas.figure.add_axes(box), layout, name, physical)
    view.set(t, state)
    pictures: list[Image.Image] = []
    for k in np.linspace(0, len(t) - 1, min(len(t), _MAX_FRAMES)).round().astype(int)[::-1]:
        view.show(k)
        picture = canvas.render(view.moving)
        # One palette, which the colour bar fills, keeps a value's colour the same in all frames.
        palette = pictures[0] if pictures else picture.quantize(256, Image.Quantize.MAXCOVERAGE)
        pictures.append(picture.quantize(palette=palette, dither=Image.Dither.NONE))
    first, *others = reversed(pictures)
    durations = [1000 / fps] * len(others) + [max(1000 / fps, _LAST_FRAME_MS)]
    with replacing(path) as temporary:
        first.save(temporary, save_all=True, append_images=others, duration=durations, loop=0, optimize=False)
