"""The explorer's four panels: the cells, a waveform, the Lyapunov function and the spectrum."""

import io
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator
from PIL import Image

from cnnsim.model.values import Array, Shape
from cnnsim.plot.animation import Canvas, padded, round_limits
from cnnsim.plot.panels import (
    block_means,
    colour_scale,
    draw_cells,
    engineering,
    envelope,
    label_axes,
    middle_layer,
    prefixed,
    round_ticks,
)

_WIDTH, _HEIGHT, _BOX = 4.0, 3.1, (0.205, 0.16, 0.755, 0.73)
_MAX_SIDE, _MOST_WAVEFORMS = 512, 8
# A smaller distance shows the solver's tolerance rather than the circuit.
_LEAST_DISTANCE = 1e-5
# A picture gets a logarithmic scale if its peak is this many times its median.
_WIDE_RANGE = 5
# So does the real axis of a spectrum that reaches this many times as far as its abscissa.
_STIFF = 40
# The brightest 1% of the cells may not take up more than this share of an automatic linear scale.
_BRIGHTEST = 1 / 3


class Curve(NamedTuple):
    """A Lyapunov function at each frame: ``"energy"``, ``"distance"``, ``"separation"``, or None if none."""

    name: str | None
    values: Array


class Spectrum(NamedTuple):
    """Eigenvalues or characteristic roots if `exact`, or else Ritz values."""

    values: Array
    exact: bool
    title: str
    abscissa: float | None = None
    is_bound: bool = False

    @classmethod
    def missing(cls, why: str) -> "Spectrum":
        """An empty spectrum, with the reason as its title."""
        return cls(np.empty(0), True, why)


def png(image: Image.Image) -> bytes:
    """`image`, encoded quickly."""
    image.save(file := io.BytesIO(), "png", compress_level=1)
    return file.getvalue()


def _limits(*curves: Array) -> tuple[float, float]:
    values = np.concatenate([np.ravel(curve) for curve in curves])
    known = values[np.isfinite(values)]
    return round_limits(known.min(), known.max()) if known.size else (0, 1)


class Panel:
    """One graph on a canvas of its own, whose axes are redrawn only if their `key` has changed."""

    def __init__(self, dpi: int, box: tuple[float, float, float, float] = _BOX) -> None:
        self.canvas = Canvas(_WIDTH, _HEIGHT, dpi)
        self.axes: Any = self.canvas.figure.add_axes(box)
        self.key: Hashable = None
        self._title = self.canvas.figure.text(box[0] + box[2] / 2, 0.94, "", ha="center", size=11)
        self.moving: list[Artist] = [self._title]

    def _graph(self, xlabel: str, ylabel: str) -> None:
        label_axes(self.axes, xlabel, ylabel)
        self.axes.xaxis.set_major_locator(round_ticks(5))
        self.axes.yaxis.set_major_locator(round_ticks(5))
        self.axes.ticklabel_format(scilimits=(-3, 4))

    def _line(self, *style: str, **options: Any) -> Any:
        self.moving += self.axes.plot([], [], *style, **options)
        return self.moving[-1]

    def _frame(self, xlabel: str, ylabel: str, xlim: tuple[float, float], ylim: tuple[float, float]) -> None:
        self.axes.set(xlabel=xlabel, ylabel=ylabel, xlim=padded(xlim), ylim=padded(ylim))
        self.key = xlabel, ylabel, xlim, ylim

    def render(self) -> Image.Image:
        """The panel as it is now."""
        return self.canvas.render(self.moving, self.key)


class CellsPanel(Panel):
    """One value for each cell, as a curve or a map, with a mark on the chosen cell."""

    def __init__(self, layout: Shape, dpi: int) -> None:
        super().__init__(dpi, (0.14, 0.16, 0.62, 0.73) if len(layout) > 1 else _BOX)
        self._layout = layout
        draw_cells(self.axes, np.zeros(layout), "", interpolation="nearest")
        self._artist = (self.axes.images or self.axes.lines)[0]
        self.moving += [self._artist, *self.axes.spines.values()]
        self._mark = self._line("o", mfc="none", mec="C1", mew=2, markersize=9, scalex=False, scaley=False)
        self._mark.set_path_effects([withStroke(linewidth=4, foreground="white")])

    def set(self, frames: Array, name: str, unit: str | None, binary: bool, scale: str = "automatic") -> None:
        """Choose one scale for all `frames`. `binary` values are drawn with the highest black."""
        self._unit, label = engineering(np.array([frames.min(), frames.max()], float), name, unit)
        colours, low, high = colour_scale(float(frames.min()) / self._unit, float(frames.max()) / self._unit)
        limits, width = round_limits(low, high), 0.0
        sizes = np.abs(frames[-1][frames[-1] != 0]) / self._unit
        if binary:
            colours, limits, label = "gray_r", (-1.0 if name != "edges" else 0.0, 1.0), name
        elif len(self._layout) > 1 and sizes.size and scale != "linear":
            peak, (least, median) = max(map(abs, limits)), np.quantile(sizes, [0.05, 0.5])
            if scale == "logarithmic" or peak > _WIDE_RANGE * median or (low < 0 and peak > 5 * least > 4):
                width = 10.0 ** np.floor(np.log10(np.clip(least, 1e-6 * peak, peak / 10)))
            elif low >= 0 and 0 < median <= (most := self._bulk(frames)) < (1 - _BRIGHTEST) * high:
                limits, label = round_limits(low, most), f"{label}, peak {high:.2g}"
        if (key := (colours, limits, width, label)) == self.key:
            return
        self.key = key
        if len(self._layout) == 1:
            self.axes.set(ylim=padded(limits), ylabel=label)
            return
        norm = SymLogNorm(width, 1, *limits) if width else Normalize(*limits)
        self._artist.set(cmap=colours, norm=norm)
        bar, decades = self._artist.colorbar, width * 10.0 ** np.arange(8)
        bar.locator = FixedLocator([*-decades[::-1], 0, *decades]) if width else round_ticks(5)
        bar.minorlocator, bar.formatter = NullLocator(), FuncFormatter(lambda value, _: f"{value:.4g}")
        bar.set_label(label)
        bar.update_ticks()

    def _bulk(self, frames: Array) -> float:
        """The value that 99% of the cells stay below, judged by every tenth frame."""
        some = frames[::-10]
        return float(np.quantile(some.reshape(len(some), -1), 0.99, axis=1).max() / self._unit)

    def show(self, values: Array, cell: int, title: str) -> None:
        """Draw these flat `values`. A box shows its middle layer."""
        shown = middle_layer(values.reshape(self._layout)) / self._unit
        self._artist.set_data((block_means if shown.ndim == 2 else envelope)(shown, _MAX_SIDE))
        *layer, row, column = (0, *np.unravel_index(cell, self._layout))
        self._mark.set_data([column], [row if shown.ndim == 2 else shown[column]])
        self._title.set_text(title + f", layer {self._layout[0] // 2}" * (len(layer) == 2))

    def cell_at(self, x: float, y: float) -> int | None:
        """The flat index of the cell at this pixel, counted from the top left; None beside the graph."""
        point = x, self.canvas.figure.bbox.height - y
        if not self.axes.bbox.contains(*point):
            return None
        column, row = np.rint(self.axes.transData.inverted().transform(point)).astype(int)
        place = (self._layout[0] // 2, row, column)[-len(self._layout) :]
        return int(np.ravel_multi_index(place, self._layout, mode="clip"))


class TimePanel(Panel):
    """A graph against time, with a dot at the present frame."""

    def __init__(self, physical: bool, dpi: int) -> None:
        super().__init__(dpi)
        self._physical = physical
        self._graph("", "")
        self._others = [self._line(color="0.75", linewidth=0.8) for _ in range(_MOST_WAVEFORMS)]
        self._main, self._now = self._line(color="C0"), self._line("o", color="C1")

    def _against_time(self, t: Array, t_end: float, label: str, values: Array, *others: Array) -> float:
        tick, seconds = prefixed(np.array(t_end), "s" if self._physical else None)
        self._main.set_data(t / tick, values)
        self._frame(f"time ({seconds or 'normalised'})", label, (0, t_end / tick), _limits(values, *others))
        return tick

    def show(self, frame: int) -> None:
        """Move the dot."""
        self._now.set_data(*(np.asarray(values)[frame : frame + 1] for values in self._main.get_data()))


class WaveformPanel(TimePanel):
    """One cell against time, over the other cells if they are few, and under any second opinions."""

    def __init__(self, physical: bool, dpi: int) -> None:
        super().__init__(physical, dpi)
        self._spice = self._line("--", color="C3", linewidth=1.2, label="ngspice")
        self._steps = self._line(".-", color="C2", linewidth=0.6, drawstyle="steps-post")
        self._fixed = list(self.moving)

    def set(
        self,
        t: Array,
        t_end: float,
        frames: Array,
        cell: int,
        labels: tuple[str, str, str | None],
        spice: Array | None = None,
        steps: Array | None = None,
    ) -> None:
        """Draw column `cell` of `frames`, and of the same values by `spice` and by discrete `steps`.

        `labels` are the title, the quantity's name and its unit.
        """
        title, name, symbol = labels
        few = frames.T if frames.shape[1] <= _MOST_WAVEFORMS else np.empty((0, len(t)))
        extra = [values[:, cell] if values is not None else np.empty(0) for values in (spice, steps)]
        unit, label = engineering(frames[:, cell], name, symbol)
        tick = self._against_time(t, t_end, label, frames[:, cell] / unit, *(v / unit for v in (few, *extra)))
        for k, line in enumerate(self._others):
            line.set_data(*((t / tick, few[k] / unit) if k < len(few) else ([], [])))
        self._spice.set_data(t[: len(extra[0])] / tick, extra[0] / unit)
        self._steps.set_data(np.linspace(0, t_end / tick, len(extra[1])), extra[1] / unit)
        self._steps.set_label(f"iteration, steps 0 to {len(extra[1]) - 1}")
        shown = [line for line, values in zip((self._spice, self._steps), extra, strict=True) if len(values)]
        self.moving = list(self._fixed)
        if legend := self.axes.get_legend():
            legend.remove()
        if shown:
            # Make room for the legend above the curves.
            low, high = self.axes.get_ylim()
            self.axes.set_ylim(low, high + (high - low) / 7)
            self.key = self.key, "legend"
            options = {
                "loc": "upper center",
                "ncols": 2,
                "fontsize": 8,
                "frameon": False,
                "borderaxespad": 0.1,
            }
            self.moving.append(self.axes.legend(handles=shown, **options))
        self._title.set_text(title)


class LyapunovPanel(TimePanel):
    """The Lyapunov function against time or, if none applies, the run's path in a plane."""

    def set(self, t: Array, t_end: float, curve: Curve, plane: Sequence[tuple[str, Array]]) -> None:
        """Draw `curve`, or else the two labelled waveforms of `plane` against each other."""
        self._main.set_color("0.15" if curve.name else "C0")
        self._title.set_text("Lyapunov function" if curve.name else "no Lyapunov function applies")
        if curve.name == "energy":
            self._against_time(t, t_end, "energy", curve.values)
        elif curve.name:
            label = "distance from equilibrium" if curve.name == "distance" else "distance between two runs"
            self._against_time(
                t, t_end, f"log₁₀ {label}", np.log10(np.maximum(curve.values, _LEAST_DISTANCE))
            )
        else:
            (xlabel, x), (ylabel, y) = plane
            self._main.set_data(x, y)
            self._frame(xlabel, ylabel, _limits(x), _limits(y))


class SpectrumPanel(Panel):
    """Eigenvalues or roots in the complex plane, with the abscissa."""

    def __init__(self, physical: bool, dpi: int) -> None:
        super().__init__(dpi)
        self._physical = physical
        self._graph("", "")
        self.axes.axvline(0, color="0.15", linewidth=0.8)
        self._dots = self._line("o", color="C0", markersize=5, alpha=0.7)
        self._edge = self._line("--", color="C3", linewidth=1.2, transform=self.axes.get_xaxis_transform())
        self._note = self.axes.text(
            0.04, 0.96, "", transform=self.axes.transAxes, va="top", color="C3", backgroundcolor="white"
        )
        self.moving.append(self._note)

    def set(self, spectrum: Spectrum, t_end: float) -> None:
        """Draw `spectrum`, in the inverse of the unit of time that suits `t_end`."""
        tick, seconds = prefixed(np.array(t_end), "s" if self._physical else None)
        values, edge, known = (
            spectrum.values * tick,
            (spectrum.abscissa or 0) * tick,
            spectrum.abscissa is not None,
        )
        real = round_limits(min(values.real.min(initial=0), edge), max(values.real.max(initial=0), edge))
        height = 1.3 * max(np.abs(values.imag).max(initial=0), (real[1] - real[0]) / 4)
        per = f" (1/{seconds})" if seconds else ""
        self._frame(f"real part{per}", f"imaginary part{per}", real, round_limits(-height, height))
        self._stretch(real, edge)
        self._dots.set(data=(values.real, values.imag), markerfacecolor="C0" if spectrum.exact else "none")
        self._edge.set(data=([edge, edge], [0, 1]), visible=known)
        self._note.set(text=f"abscissa {'≤' if spectrum.is_bound else '='} {edge:+.4g}", visible=known)
        self._title.set_text(spectrum.title)

    def _stretch(self, real: tuple[float, float], edge: float) -> None:
        """Make the real axis logarithmic if stiff eigenvalues would hide the side on which `edge` lies."""
        axes, reach = self.axes, max(map(abs, real))
        if not 0 < abs(edge) < reach / _STIFF:
            if axes.get_xscale() != "linear":
                axes.set_xscale("linear")
                self._graph(axes.get_xlabel(), axes.get_ylabel())
            return
        first, last = int(np.floor(np.log10(max(abs(edge), 1e-7 * reach)))), int(np.ceil(np.log10(reach)))
        ticks = 10.0 ** np.arange(first, last + 1)[:: -((last - first) // 3 + 1)]
        limits = -1.5 * 10.0**last, 20 * 10.0**first
        axes.set_xscale("symlog", linthresh=10.0**first)
        axes.xaxis.set(major_locator=FixedLocator([*-ticks, 0]), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("-", "−")))
        axes.set_xlim(limits)
        self.key = axes.get_xlabel(), axes.get_ylim(), limits
