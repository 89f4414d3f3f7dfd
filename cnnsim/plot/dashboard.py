"""The explorer's figure: the state, a Lyapunov function and the spectrum."""

import io
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.ticker import MaxNLocator
from PIL import Image

from cnnsim.model.cell import Cell
from cnnsim.model.values import Array, Shape
from cnnsim.plot.moving import Canvas, CellView, padded, round_limits
from cnnsim.plot.style import engineering

# Below this a distance shows the solver's tolerance rather than the circuit.
_LEAST_DISTANCE = 1e-5


class Curve(NamedTuple):
    """A Lyapunov function, ``"energy"`` or ``"distance"``, with one value for each frame."""

    name: str
    values: Array


class Spectrum(NamedTuple):
    """Eigenvalues if `exact`, otherwise Ritz values: at the equilibrium, or without `abscissa` at the end."""

    values: Array
    exact: bool
    abscissa: float | None = None
    is_bound: bool = False


class Dashboard:
    """Three panels for runs of one kind of `cell`, in one `layout`, up to `t_end`."""

    def __init__(self, layout: Shape, cell: Cell, t_end: float) -> None:
        # A canvas each, so that a new scale in one panel does not redraw the others' ticks.
        self._canvases = [Canvas(width, 3.6, dpi=120) for width in (4.4, 3.6, 3.6)]
        boxes = [
            (0.14, 0.15, 0.62, 0.75) if len(layout) > 1 else (0.19, 0.15, 0.77, 0.75),
            *[(0.22, 0.15, 0.74, 0.75)] * 2,
        ]
        left, middle, right = (c.figure.add_axes(box) for c, box in zip(self._canvases, boxes, strict=True))
        self._view = CellView(left, layout, cell.states[0], cell.physical)
        self._middle, self._right = middle, right
        self._tick, label = engineering(np.array(t_end), "time", "s" if cell.physical else None)
        self._per = f" (1/{label[6:-1]})" if cell.physical else ""

        middle.set(xlim=padded((0, t_end / self._tick)), xlabel=label)
        (self._line,) = middle.plot([], [], color="0.15")
        (self._now,) = middle.plot([], [], "o", color="C1")

        right.set(xlabel=f"real part{self._per}", ylabel=f"imaginary part{self._per}")
        right.axvline(0, color="0.15", linewidth=0.8)
        (self._dots,) = right.plot([], [], "o", color="C0", markersize=4, alpha=0.7)
        self._edge = right.axvline(0, color="C3", linestyle="--", linewidth=1.2)
        self._note = right.text(
            0.04, 0.96, "", transform=right.transAxes, va="top", color="C3", backgroundcolor="white"
        )
        for axes in (middle, right):
            axes.grid(alpha=0.3)
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.ticklabel_format(scilimits=(-3, 4))

    def set(self, t: Array, state: Array, curve: Curve | None, spectrum: Spectrum) -> None:
        """Take a run with its Lyapunov function, if it has one, and its spectrum."""
        self._keys = self._view.set(t, state), self._set_curve(t, curve), self._set_spectrum(spectrum)

    def png(self, frame: int) -> bytes:
        """The figure at one frame of the run."""
        self._view.show(frame)
        self._now.set_data(*(np.asarray(values)[frame : frame + 1] for values in self._line.get_data()))
        moving: tuple[Sequence[Artist], ...] = (
            self._view.moving,
            [self._line, self._now],
            [self._dots, self._edge, self._note],
        )
        panels = [
            np.asarray(c.render(parts, key))
            for c, parts, key in zip(self._canvases, moving, self._keys, strict=True)
        ]
        file = io.BytesIO()
        Image.fromarray(np.hstack(panels)).save(file, "png", compress_level=1)
        return file.getvalue()

    def _set_curve(self, t: Array, curve: Curve | None) -> Hashable:
        if curve is None:
            title, (label, values) = "no Lyapunov function applies", self._view.liveliest()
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
        real = round_limits(min(values.real.min(), edge, 0), max(values.real.max(), edge, 0))
        height = max(np.abs(values.imag).max(), (real[1] - real[0]) / 4)
        imaginary = round_limits(-1.3 * height, 1.3 * height)
        title = "eigenvalues" if spectrum.exact else "Ritz values"
        title += " at the last frame" if spectrum.abscissa is None else " at equilibrium"
        self._dots.set_data(values.real, values.imag)
        self._dots.set_markerfacecolor("C0" if spectrum.exact else "none")
        self._edge.set(xdata=[edge, edge], visible=spectrum.abscissa is not None)
        relation = "≤" if spectrum.is_bound else "="
        self._note.set(text=f"abscissa {relation} {edge:+.4g}", visible=spectrum.abscissa is not None)
        self._right.set(xlim=padded(real), ylim=imaginary)
        self._right.set_title(title, y=1)
        return title, real, imaginary
