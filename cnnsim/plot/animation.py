"""Figures that are redrawn many times: an animated GIF of a run, and the explorer's dashboard."""

import io
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.model.cell import Cell
from cnnsim.model.values import Array, Shape, positive
from cnnsim.plot.panels import (
    block_means,
    colour_scale,
    draw_cells,
    engineering,
    envelope,
    label_axes,
    prefixed,
    round_ticks,
)

_MAX_SIDE, _MAX_FRAMES, _LAST_FRAME_MS = 512, 101, 1000
# A smaller distance shows the solver's tolerance rather than the circuit.
_LEAST_DISTANCE = 1e-5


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
        self._scale, self._label = (limits, label), label if self._physical else self._name
        return self._scale

    def most_active_cell(self) -> tuple[str, Array]:
        """The label and waveform of the cell whose state moves most."""
        frames = self._frames.reshape(len(self._t), -1)
        cell = np.abs(np.diff(frames, axis=0)).sum(axis=0).argmax()
        return f"{self._label} of the most active cell", frames[:, cell] / self._unit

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


class Curve(NamedTuple):
    """A Lyapunov function, ``"energy"`` or ``"distance"``, with one value for each frame."""

    name: str
    values: Array


class Spectrum(NamedTuple):
    """Eigenvalues if `exact`, or else Ritz values. They belong to the last frame if `abscissa` is None."""

    values: Array
    exact: bool
    abscissa: float | None = None
    is_bound: bool = False
    #: The title, if the values are neither.
    title: str = ""


class Dashboard:
    """The explorer's figure: the state, a Lyapunov function and the spectrum, for runs up to `t_end`."""

    def __init__(self, layout: Shape, cell: Cell, t_end: float) -> None:
        # Each panel has its own canvas, so that a new scale in one does not redraw the others.
        self._canvases = [Canvas(width, 3.6, dpi=120) for width in (4.4, 3.6, 3.6)]
        box = (0.14, 0.15, 0.62, 0.75) if len(layout) > 1 else (0.19, 0.15, 0.77, 0.75)
        left = self._canvases[0].figure.add_axes(box)
        middle, right = (canvas.figure.add_axes((0.22, 0.15, 0.74, 0.75)) for canvas in self._canvases[1:])
        self._view = CellView(left, layout, cell.states[0], cell.physical)
        self._middle, self._right = middle, right
        self._tick, seconds = prefixed(np.array(t_end), "s" if cell.physical else None)
        per = f" (1/{seconds})" if seconds else ""

        label_axes(middle, f"time ({seconds or 'normalised'})", "", xlim=padded((0, t_end / self._tick)))
        (self._line,) = middle.plot([], [], color="0.15")
        (self._now,) = middle.plot([], [], "o", color="C1")

        label_axes(right, f"real part{per}", f"imaginary part{per}")
        right.axvline(0, color="0.15", linewidth=0.8)
        (self._dots,) = right.plot([], [], "o", color="C0", markersize=4, alpha=0.7)
        self._edge = right.axvline(0, color="C3", linestyle="--", linewidth=1.2)
        self._note = right.text(
            0.04, 0.96, "", transform=right.transAxes, va="top", color="C3", backgroundcolor="white"
        )
        for axes in (middle, right):
            axes.xaxis.set_major_locator(round_ticks(5))
            axes.yaxis.set_major_locator(round_ticks(5))
            axes.ticklabel_format(scilimits=(-3, 4))

    def set(self, t: Array, state: Array, curve: Curve | None, spectrum: Spectrum) -> None:
        """Set the run to show, with its Lyapunov function (if it has one) and its spectrum."""
        self._keys = self._view.set(t, state), self._set_curve(t, curve), self._set_spectrum(spectrum)

    def png(self, frame: int) -> bytes:
        """The figure at one frame of the run."""
        self._view.show(frame)
        self._now.set_data(*(np.asarray(values)[frame : frame + 1] for values in self._line.get_data()))
        moving: Any = self._view.moving, [self._line, self._now], [self._dots, self._edge, self._note]
        panels = [*map(np.asarray, map(Canvas.render, self._canvases, moving, self._keys))]
        file = io.BytesIO()
        Image.fromarray(np.hstack(panels)).save(file, "png", compress_level=1)
        return file.getvalue()

    def _set_curve(self, t: Array, curve: Curve | None) -> Hashable:
        if curve is None:
            title, (label, values) = "no Lyapunov function applies", self._view.most_active_cell()
        else:
            title, (label, values) = "Lyapunov function", curve
        if label == "distance":
            label, values = "log₁₀ distance from equilibrium", np.log10(np.maximum(values, _LEAST_DISTANCE))
        known = values[np.isfinite(values)]
        limits = round_limits(known.min(), known.max()) if known.size else (0, 1)
        self._line.set(data=(t / self._tick, values), color="0.15" if curve else "C0")
        self._middle.set(ylim=padded(limits), ylabel=label)
        self._middle.set_title(title, y=1)
        return label, limits

    def _set_spectrum(self, spectrum: Spectrum) -> Hashable:
        values, edge = spectrum.values * self._tick, (spectrum.abscissa or 0) * self._tick
        real = round_limits(min(values.real.min(initial=0), edge), max(values.real.max(initial=0), edge))
        height = max(np.abs(values.imag).max(initial=0), (real[1] - real[0]) / 4)
        imaginary = round_limits(-1.3 * height, 1.3 * height)
        title = "eigenvalues" if spectrum.exact else "Ritz values"
        title += " at the last frame" if spectrum.abscissa is None else " at equilibrium"
        title = spectrum.title or title
        self._dots.set_data(values.real, values.imag)
        self._dots.set_markerfacecolor("C0" if spectrum.exact else "none")
        self._edge.set(xdata=[edge, edge], visible=spectrum.abscissa is not None)
        relation = "≤" if spectrum.is_bound else "="
        self._note.set(text=f"abscissa {relation} {edge:+.4g}", visible=spectrum.abscissa is not None)
        self._right.set(xlim=padded(real), ylim=imaginary)
        self._right.set_title(title, y=1)
        return title, real, imaginary
