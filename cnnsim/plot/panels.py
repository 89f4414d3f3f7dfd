"""What all figures share: creating them, labelling axes with units, and drawing one value for each cell."""

import math
import threading
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cnnsim.model.values import Array

_PREFIXES = dict(zip(range(-5, 4), ["f", "p", "n", "µ", "m", "", "k", "M", "G"], strict=True))
_MAX_PIXELS, _MAX_SEGMENTS, _MAX_MARKERS = 1024, 4000, 64


class _ShownOnce(Figure):
    """A notebook would show a returned figure twice, as a value and as an open figure, so this closes it."""

    def _repr_html_(self) -> Any:
        if "inline" in plt.get_backend():
            plt.close(self)
        return super()._repr_html_()


def new_figure(width: float, height: float, *grid: int, **options: Any) -> tuple[Figure, Any]:
    """``plt.subplots(*grid, **options)`` at this size in inches, for a figure that a notebook shows once."""
    if threading.current_thread() is threading.main_thread():
        figure = plt.figure(figsize=(width, height), layout="constrained", FigureClass=_ShownOnce)
    else:
        # Pyplot's windows and its list of figures belong to the main thread.
        figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(*grid, **options)


def prefixed(values: Array, unit: str | None) -> tuple[float, str]:
    """The factor to divide `values` by, and `unit` with its SI prefix, such as ``(1e-3, "mV")``."""
    if unit is None:
        return 1.0, ""
    peak = max(abs(values.min()), abs(values.max()))
    power = min(max(math.floor(math.log10(peak) / 3), min(_PREFIXES)), max(_PREFIXES)) if peak else 0
    return 1000.0**power, _PREFIXES[power] + unit


def engineering(values: Array, name: str, unit: str | None) -> tuple[float, str]:
    """The factor to divide `values` by, and a label such as ``"v (mV)"``. A `unit` of None is normalised."""
    factor, symbol = prefixed(values, unit)
    return factor, f"{name} ({symbol or 'normalised'})"


def label_axes(axes: Axes, xlabel: str, ylabel: str, **settings: Any) -> None:
    """Label both axes of a graph, add a grid, and apply any other `settings` of ``Axes.set``."""
    axes.set(xlabel=xlabel, ylabel=ylabel, **settings)
    axes.grid(alpha=0.3)


def legend_beside(axes: Axes, **options: Any) -> None:
    """Put a legend to the right of `axes`, with one entry for each distinct label."""
    entries = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    axes.legend(entries.values(), entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, **options)


def round_ticks(bins: Any, **options: Any) -> MaxNLocator:
    """A locator that puts ticks at multiples of 1, 2 or 5 times a power of ten."""
    return MaxNLocator(bins, steps=[1, 2, 5, 10], **options)


def middle_layer(values: Array) -> Array:
    """The middle layer of a 3-D array. Any other array is returned whole."""
    return values[len(values) // 2] if values.ndim == 3 else values


def colour_scale(low: float, high: float) -> tuple[str, float, float]:
    """A colour map and its limits for this range. It is centred on zero if both signs are significant."""
    reach = max(-low, high)
    return ("RdBu_r", -reach, reach) if min(-low, high) > reach / 20 else ("viridis", low, high)


def block_means(values: Array, side: int) -> Array:
    """A 2-D array, averaged in blocks until it is at most `side` each way."""
    for axis in (1, 0):
        if (length := values.shape[axis]) > side:
            edges = np.linspace(0, length, side + 1).astype(int)
            values = np.add.reduceat(values, edges[:-1], axis) / np.expand_dims(np.diff(edges), 1 - axis)
    return values


def envelope(values: Array, segments: int) -> tuple[Array, Array]:
    """Shorten a long curve to the minimum and maximum of each segment, so that spikes stay visible."""
    if values.size <= 2 * segments:
        return np.arange(values.size), values
    starts = np.linspace(0, values.size, segments, endpoint=False).astype(int)
    bounds = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    return starts.repeat(2), np.column_stack(bounds).ravel()


def draw_cells(axes: Axes, values: Array, label: str, **options: Any) -> None:
    """Draw a 1-D array as a curve, and a 2-D one or the middle layer of a 3-D one as an image.

    The `options` go to ``imshow``. A very large array is reduced first.
    """
    if (values := middle_layer(values)).ndim == 1:
        marker = "." * (values.size <= _MAX_MARKERS)
        axes.plot(*envelope(values, _MAX_SEGMENTS), color="0.25", linewidth=1, marker=marker)
        label_axes(axes, "cell", label)
    else:
        rows, columns = values.shape
        colours, low, high = colour_scale(float(values.min()), float(values.max()))
        settings: dict[str, Any] = {"cmap": colours, "vmin": low, "vmax": high}
        settings["extent"] = (-0.5, columns - 0.5, rows - 0.5, -0.5)
        settings["aspect"] = "equal" if 1 / 4 <= rows / columns <= 4 else "auto"
        image = axes.imshow(block_means(values, _MAX_PIXELS), **settings | options)
        axes.figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=label)
        axes.set(xlabel="column", ylabel="row")
    for side in (axes.xaxis, axes.yaxis)[: values.ndim]:
        side.set_major_locator(round_ticks("auto", integer=True, min_n_ticks=1))


def draw_quantity(axes: Axes, values: Array, name: str, unit: str | None, **options: Any) -> None:
    """`draw_cells`, with the values scaled to an SI prefix of `unit`."""
    factor, label = engineering(values, name, unit)
    draw_cells(axes, values / factor, label, **options)
