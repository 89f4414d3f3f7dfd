"""What all figures share.

One value for each cell, drawn as a curve or a map. A huge array is thinned first.
"""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cnnsim.model.values import Array

_PREFIXES = dict(zip(range(-5, 4), ["f", "p", "n", "µ", "m", "", "k", "M", "G"], strict=True))


class _ShownOnce(Figure):
    """A notebook shows both a cell's value and every open figure, so one shown as a value closes."""

    def _repr_html_(self) -> Any:
        if "inline" in plt.get_backend():
            plt.close(self)
        return super()._repr_html_()


def new_figure(width: float, height: float) -> Figure:
    """A figure, in inches, that ``plt.show()`` shows and that appears once in a notebook."""
    return plt.figure(figsize=(width, height), layout="constrained", FigureClass=_ShownOnce)


def engineering(values: Array, name: str, unit: str | None) -> tuple[float, str]:
    """The factor to divide `values` by, and a label such as ``"v (mV)"``; no `unit` means normalised."""
    if unit is None:
        return 1.0, f"{name} (normalised)"
    peak = max(abs(values.min()), abs(values.max()))
    power = min(max(math.floor(math.log10(peak) / 3), min(_PREFIXES)), max(_PREFIXES)) if peak else 0
    return 1000.0**power, f"{name} ({_PREFIXES[power]}{unit})"


_MAX_PIXELS, _MAX_STRETCHES, _MAX_MARKERS = 1024, 4000, 64


def colour_scale(low: float, high: float) -> tuple[str, float, float]:
    """A colour map and its limits for this range: diverging about zero if both signs matter."""
    reach = max(-low, high)
    return ("RdBu_r", -reach, reach) if min(-low, high) > reach / 20 else ("viridis", low, high)


def block_means(values: Array, side: int) -> Array:
    """A 2-D array, averaged in blocks until it is at most `side` each way."""
    for axis in (1, 0):
        if (length := values.shape[axis]) > side:
            edges = np.linspace(0, length, side + 1).astype(int)
            values = np.add.reduceat(values, edges[:-1], axis) / np.expand_dims(np.diff(edges), 1 - axis)
    return values


def envelope(values: Array, stretches: int) -> tuple[Array, Array]:
    """A curve through the least and greatest value of each stretch, which keeps a single spike in sight."""
    if values.size <= 2 * stretches:
        return np.arange(values.size), values
    starts = np.linspace(0, values.size, stretches, endpoint=False).astype(int)
    bounds = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    return starts.repeat(2), np.column_stack(bounds).ravel()


def draw_cells(axes: Axes, values: Array, label: str, **options: Any) -> None:
    """Draw a line of cells as a curve, and others as a map with these `options`; of a box, the middle."""
    if values.ndim == 1:
        marker = "." * (values.size <= _MAX_MARKERS)
        axes.plot(*envelope(values, _MAX_STRETCHES), color="0.25", linewidth=1, marker=marker)
        axes.set(xlabel="cell", ylabel=label)
        axes.grid(alpha=0.3)
    else:
        _draw_map(axes, values[len(values) // 2] if values.ndim == 3 else values, label, options)
    for side in (axes.xaxis, axes.yaxis)[: values.ndim]:
        side.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def _draw_map(axes: Axes, values: Array, label: str, options: dict[str, Any]) -> None:
    rows, columns = values.shape
    colours, low, high = colour_scale(float(values.min()), float(values.max()))
    settings: dict[str, Any] = {"cmap": colours, "vmin": low, "vmax": high}
    settings["extent"] = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    settings["aspect"] = "equal" if 1 / 4 <= rows / columns <= 4 else "auto"
    image = axes.imshow(block_means(values, _MAX_PIXELS), **settings | options)
    axes.figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=label)
    axes.set(xlabel="column", ylabel="row")
