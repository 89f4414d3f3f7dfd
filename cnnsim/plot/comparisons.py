"""Figures that compare results: a ranking of edge detectors, and the theses' recomputed curves and tables."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cnnsim.model.values import Array
from cnnsim.plot.panels import label_axes, new_figure

_MARKERS, _DASHES = "os^vDP*", ("-", "--", ":")


def ranking_figure(labels: Sequence[str], series: Mapping[str, Array], measure: str) -> Figure:
    """Error bars, one row per label. Each of the `series` holds a row of (mean, low, high) per label."""
    rows, n = np.arange(len(labels)), len(series)
    figure, axes = new_figure(7, min(1.1 + len(labels) * (0.25 + 0.08 * n) + 0.11 * n, 30))
    marks: list[Any] = []
    for k, estimates in enumerate(series.values()):
        mean, low, high = estimates.T
        y, marker = rows + 0.7 * ((k + 0.5) / n - 0.5), _MARKERS[k % len(_MARKERS)]
        marks.append(axes.errorbar(mean, y, xerr=[mean - low, high - mean], fmt=marker, ms=4, capsize=2))
    for row in rows[1::2]:
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    axes.set_yticks(rows, labels, parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel(measure, parse_math=False)
    axes.grid(axis="x", alpha=0.3)
    place: Any = "outside upper center"
    legend = figure.legend(marks, list(series), loc=place, ncols=2, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def plot_panels(title: str, panels: Sequence[Any]) -> Figure:
    """One pair of axes for each `cnnsim.reproduce.Panel`."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure, grid = new_figure(max(4.6 * columns, 6.5), 3.6 * rows + 0.4, rows, columns, squeeze=False)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    figure.suptitle(textwrap.fill(title, max(50 * columns, 70)))
    for axes, panel in zip(grid.flat, panels, strict=False):
        for k, (name, (x, y)) in enumerate(panel.curves.items()):
            marker = _MARKERS[k % len(_MARKERS)] if np.size(x) <= 25 else ""
            axes.plot(x, y, label=name, marker=marker, markersize=3.5, linestyle=_DASHES[k // 10 % 3])
        axes.set(xscale="log" if panel.log_x else "linear", yscale="log" if panel.log_y else "linear")
        label_axes(axes, panel.x_label, panel.y_label)
        axes.set_title(textwrap.fill(panel.title, 48), fontsize="medium")
        if len(panel.curves) > 1:
            axes.legend(fontsize="small", ncols=1 + (len(panel.curves) > 6))
    return figure


def plot_table(title: str, rows: Sequence[Sequence[str]]) -> Figure:
    """A table of text. The first of the `rows` is its heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)) for row in rows]
    figure, axes = new_figure(max(0.078 * len(lines[0]) + 0.5, 6.5), 0.18 * len(lines) + 0.9)
    figure.suptitle(textwrap.fill(title, 70))
    axes.axis("off")
    axes.text(0, 1, "\n".join(lines), family="monospace", size=9, va="top", linespacing=1.4, parse_math=False)
    return figure
