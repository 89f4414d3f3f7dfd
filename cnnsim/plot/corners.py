"""The figure of a corner table."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cnnsim.plot.style import engineering, new_figure

_MARKERS = "vo^sDPX"
_PANELS = (
    ("rest_error", "error at rest", "%"),
    ("transient_error", "error along the transient", "%"),
    ("settling_time", "settling time", "s"),
    ("power_per_cell", "supply power per cell", "W"),
)


def corners_figure(rows: Sequence[Any], title: str) -> Figure:
    """Each row's figures by process corner, with a colour for its temperature and a marker for its supply.

    A row that has no figures is a cross at the top.
    """
    corners = list(dict.fromkeys(row.corner for row in rows))
    temperatures, supplies = sorted({row.temperature for row in rows}), sorted({row.supply for row in rows})
    shades = matplotlib.colormaps["plasma"](np.linspace(0.05, 0.8, len(temperatures)))
    colours = dict(zip(temperatures, shades, strict=True))
    markers = {supply: _MARKERS[k % len(_MARKERS)] for k, supply in enumerate(supplies)}
    slots = [(temperature, supply) for temperature in temperatures for supply in supplies]
    places = [
        corners.index(row.corner)
        + 0.7 * ((slots.index((row.temperature, row.supply)) + 0.5) / len(slots) - 0.5)
        for row in rows
    ]
    figure = new_figure(11, 7)
    figure.suptitle(title)
    for axes, (field, name, unit) in zip(figure.subplots(2, 2).flat, _PANELS, strict=True):
        values = np.array([getattr(row, field) or 0 for row in rows])
        scale, label = (0.01, f"{name} (% of peak)") if unit == "%" else engineering(values, name, unit)
        for row, place in zip(rows, places, strict=True):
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
