"""Figures that are redrawn many times: a canvas for them, and an animated GIF of a run."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.model.values import Array, Shape, positive
from cnnsim.plot.panels import (
    block_means,
    colour_scale,
    draw_cells,
    engineering,
    envelope,
    prefixed,
    round_ticks,
)

_MAX_SIDE, _MAX_FRAMES, _LAST_FRAME_MS = 512, 101, 1000


class Canvas:
    """An off-screen figure that caches its background and redraws only the moving artists (blitting)."""

    def __init__(self, width: float, height: float, dpi: int) -> None:
        self.figure = Figure((width, height), dpi, facecolor="white")
        self._agg: Any = FigureCanvasAgg(self.figure)
        self._key: Hashable = object()

    def render(self, moving: Sequence[Artist], key: Hashable = None) -> Image.Image:
        """Draw the `moving` artists over the background, which is redrawn only when `key` changes."""
        if key != self._key:
            shown = [artist for artist in moving if artist.get_visible()]
            # Hide them, because Matplotlib draws an image even if it is marked as animated.
            for artist in shown:
                artist.set_visible(False)
            self._agg.draw()
            for artist in shown:
                artist.set_visible(True)
            self._key, self._background = key, self._agg.copy_from_bbox(self.figure.bbox)
        self._agg.restore_region(self._background)
        for artist in moving:
            self.figure.draw_artist(artist)
        return Image.fromarray(np.asarray(self._agg.buffer_rgba())).convert("RGB")


def round_limits(low: float, high: float) -> tuple[float, float]:
    """Round numbers that enclose a range, so that the axis stays fixed while the range changes a little."""
    if high - low <= 1e-9 * abs(high) + 1e-200:
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    ticks = round_ticks(4).tick_values(low, high)
    return float(ticks[0]), float(ticks[-1])


def padded(limits: tuple[float, float]) -> tuple[float, float]:
    """`limits` with room for a line or marker at either end."""
    margin = (limits[1] - limits[0]) / 25
    return limits[0] - margin, limits[1] + margin


class CellView:
    """The first state of the cells, as a curve or a map, one frame at a time and on one scale."""

    def __init__(self, axes: Axes, layout: Shape, name: str, physical: bool) -> None:
        self._axes, self._layout, self._name, self._physical = axes, layout, name, physical
        draw_cells(axes, np.zeros(layout), "")
        self._artist: Any = (axes.images or axes.lines)[0]
        self._stamp = axes.text(
            0.5, 1.03, "", transform=axes.transAxes, ha="center", va="bottom", size="large"
        )
        self._scale: Hashable = None
        self.moving: list[Artist] = [self._artist, self._stamp]

    def set(self, t: Array, state: Array) -> Hashable:
        """Set the run to show, and return a key that changes when the scale does."""
        frames = state.reshape(len(t), *self._layout, -1)[..., 0]
        self._t, self._frames = t, frames[:, frames.shape[1] // 2] if len(self._layout) == 3 else frames
        span = np.array([self._frames.min(), self._frames.max()], float)
        self._unit, label = engineering(span, self._name, "V" if self._physical else None)
        colours, low, high = colour_scale(*(span / self._unit).tolist())
        limits = round_limits(low, high)
        if len(self._layout) == 1:
            self._axes.set(ylim=padded(limits), ylabel=label)
        elif (limits, label) != self._scale:
            self._artist.set(cmap=colours, clim=limits)
            self._artist.colorbar.set_label(label)
        self._scale = limits, label
        return self._scale

    def show(self, k: int) -> None:
        """Move to frame `k`."""
        values = self._frames[k] / self._unit
        self._artist.set_data((block_means if values.ndim == 2 else envelope)(values, _MAX_SIDE))
        tick, seconds = prefixed(self._t, "s" if self._physical else None)
        layer = f", layer {self._layout[0] // 2}" * (len(self._layout) == 3)
        self._stamp.set_text(f"t = {self._t[k] / tick:.4g} {seconds}".strip() + layer)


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
        # All frames share one palette, so that a value keeps its colour. The colour bar fills it.
        palette = pictures[0] if pictures else picture.quantize(256, Image.Quantize.MAXCOVERAGE)
        pictures.append(picture.quantize(palette=palette, dither=Image.Dither.NONE))
    first, *others = reversed(pictures)
    durations = [1000 / fps] * len(others) + [max(1000 / fps, _LAST_FRAME_MS)]
    with replacing(path) as temporary:
        first.save(temporary, save_all=True, append_images=others, duration=durations, loop=0, optimize=False)
