"""Figures of hardware studies: Monte Carlo spread, yield, sensitivity, power and process corners."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from cnnsim.model.values import Array
from cnnsim.plot.panels import draw_cells, draw_quantity, engineering, label_axes, new_figure


def spread_figure(mean: Array, std: Array, title: str, physical: bool) -> Figure:
    """Each cell's mean and standard deviation over the chips."""
    figure, (left, right) = new_figure(11, 4.4, 1, 2)
    figure.suptitle(title)
    draw_quantity(left, mean, "mean", "V" if physical else None)
    draw_quantity(right, std, "standard deviation", "V" if physical else None, cmap="magma", vmin=0)
    return figure


def yield_figure(sigma: Array, share: Array, low: Array, high: Array, target: float | None) -> Figure:
    """The yield against the mismatch, with its confidence band."""
    figure, axes = new_figure(6.4, 4.2)
    axes.fill_between(100 * sigma, 100 * low, 100 * high, alpha=0.25, label="95% interval")
    axes.plot(100 * sigma, 100 * share, "o-", label="yield")
    if target is not None:
        axes.axhline(100 * target, color="C3", linestyle="--", label=f"target {100 * target:g}%")
    if sigma.min() > 0:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    label_axes(axes, "largest mismatch (standard deviation, %)", "chips that work (%)", ylim=(-3, 103))
    axes.legend(frameon=False)
    return figure


def sensitivity_figure(ranking: Mapping[str, tuple[float, float]], by_input: Array, physical: bool) -> Figure:
    """Bars for each quantity's mismatch and common error, beside the derivative by each cell's input."""
    figure, (left, right) = new_figure(11, 4, 1, 2)
    changes, rows = np.reshape(list(ranking.values()), (-1, 2)) / 100, np.arange(len(ranking))
    unit, label = engineering(np.append(changes, 0), "change of the objective", "V" if physical else None)
    left.barh(rows - 0.2, changes[:, 0] / unit, 0.4, label="spread for 1% mismatch")
    left.barh(rows + 0.2, changes[:, 1] / unit, 0.4, label="shift for +1% everywhere")
    left.axvline(0, color="0.3", linewidth=0.8)
    left.set_yticks(rows, list(ranking))
    left.invert_yaxis()
    left.set(xlabel=label)
    left.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    draw_cells(right, by_input, f"derivative by the input ({'V per unit' if physical else 'normalised'})")
    return figure


def power_figure(t: Array, source: Array, dissipation: Array | None, energies: Array) -> Figure:
    """The total power in watts at the times `t` in seconds, beside each cell's energy in joules."""
    figure, (left, right) = new_figure(11, 4, 1, 2)
    tick, time_label = engineering(t, "time", "s")
    watts = source if dissipation is None else np.append(source, dissipation)
    watt, label = engineering(watts, "total power", "W")
    left.plot(t / tick, source / watt, label="delivered by the sources")
    if dissipation is not None:
        left.plot(t / tick, dissipation / watt, "--", label="dissipated")
    label_axes(left, time_label, label)
    left.legend(frameon=False)
    draw_quantity(right, energies, "energy per frame", "J")
    return figure


_MARKERS = "vo^sDPX"
_PANELS = (
    ("rest_error", "error at rest", "%"),
    ("transient_error", "error along the transient", "%"),
    ("settling_time", "settling time", "s"),
    ("power_per_cell", "supply power per cell", "W"),
)


def corners_figure(rows: Sequence[Any], title: str) -> Figure:
    """Each row's results by process corner, with a colour for its temperature and a marker for its supply.

    A row whose simulation failed is drawn as a cross at the top.
    """
    corners = list(dict.fromkeys(row.corner for row in rows))
    temperatures, supplies = sorted({row.temperature for row in rows}), sorted({row.supply for row in rows})
    shades = matplotlib.colormaps["plasma"](np.linspace(0.05, 0.8, len(temperatures)))
    colours = dict(zip(temperatures, shades, strict=True))
    markers = {supply: _MARKERS[k % len(_MARKERS)] for k, supply in enumerate(supplies)}
    slots = list(itertools.product(temperatures, supplies))
    shifts = {slot: 0.7 * ((k + 0.5) / len(slots) - 0.5) for k, slot in enumerate(slots)}
    figure, grid = new_figure(11, 7, 2, 2)
    figure.suptitle(title)
    for axes, (field, name, unit) in zip(grid.flat, _PANELS, strict=True):
        values = np.array([getattr(row, field) or 0 for row in rows])
        scale, label = (0.01, f"{name} (% of peak)") if unit == "%" else engineering(values, name, unit)
        for row in rows:
            place = corners.index(row.corner) + shifts[row.temperature, row.supply]
            if row.status != "ok":
                axes.plot(place, 0.96, "x", color="C3", transform=axes.get_xaxis_transform())
            elif (value := getattr(row, field)) is not None:
                axes.plot(place, value / scale, markers[row.supply], color=colours[row.temperature])
        axes.set_xticks(range(len(corners)), corners)
        axes.set(xlabel="process corner", ylabel=label, xlim=(-0.5, len(corners) - 0.5))
        axes.set_ylim(0, 1.15 * values.max() / scale or 1)
        axes.grid(axis="y", alpha=0.3)
    keys = [Line2D([], [], color=colour, linewidth=6, label=f"{t:g} °C") for t, colour in colours.items()]
    keys += [Line2D([], [], color="0.3", ls="", marker=m, label=f"{v:g} V") for v, m in markers.items()]
    if failures := dict.fromkeys(row.status for row in rows if row.status != "ok"):
        keys.append(Line2D([], [], color="C3", ls="", marker="x", label=" or ".join(failures)))
    figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 7), frameon=False)
    return figure
