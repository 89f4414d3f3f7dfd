"""The figure of stability verdicts over two parameters."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.ticker import LogLocator

from cnnsim.model.values import Array
from cnnsim.plot.panels import legend_beside, new_figure
from cnnsim.plot.phase_plane import parameter_axis

_COLOURS = {
    "globally stable": "#44aa99",
    "convergent": "#88ccee",
    "locally stable": "#cfe8c0",
    "phase-locked": "#b8a9d9",
    "oscillating": "#ee9944",
    "unstable": "#cc6677",
    "diverging": "#882255",
    "undecided": "#dddddd",
}
_HATCH: dict[str, Any] = {"facecolor": "none", "edgecolor": "0.15", "linewidth": 0, "hatch": "//"}


def verdict_figure(found: Any, axes: Axes | None) -> Any:
    """One tile for each point of an `analysis.VerdictMap`, coloured by its verdict and hatched if proven."""
    axes = axes or new_figure(7.5, 4.8)[1]
    edges = []
    for side, name, values in zip("xy", found.parameters, (found.x, found.y), strict=True):
        unit, label = parameter_axis(found.net, name, values)
        logarithmic = _is_geometric(values)
        edges.append(np.exp(_edges(np.log(values))) if logarithmic else _edges(values))
        scale = "log" if logarithmic else "linear"
        axes.set(**{f"{side}label": label, f"{side}scale": scale, f"{side}lim": np.sort(values)[[0, -1]]})
        axis = getattr(axes, f"{side}axis")
        axis.set_major_formatter(lambda value, _, unit=unit: f"{value / unit:.4g}")
        if logarithmic:
            axis.set_minor_formatter("")
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if np.ptp(np.log10(values)) < 2 else (1,)))
    x, y = edges
    axes.pcolormesh(x, y, np.array([[to_rgb(_COLOURS[v]) for v in row] for row in found.verdicts]))
    for verdict, colour in _COLOURS.items():
        if verdict in found.verdicts:
            axes.fill([], [], color=colour, label=verdict)
    if found.proven.any():
        corners = ((0, 0), (0, 1), (1, 1), (1, 0))
        tiles = [[(x[j + dj], y[i + di]) for di, dj in corners] for i, j in np.argwhere(found.proven)]
        axes.add_collection(PolyCollection(tiles, **_HATCH))
        axes.fill([], [], label="proven", **_HATCH)
    legend_beside(axes)
    return axes.figure


def _is_geometric(values: Array) -> bool:
    """Whether the values are positive, and more evenly spaced on a logarithmic scale than on a linear one."""
    if values.min() <= 0:
        return False
    linear, logarithmic = (np.ptp(np.diff(v)) / np.ptp(v) for v in (values, np.log(values)))
    return bool(logarithmic < linear)


def _edges(values: Array) -> Array:
    padded = np.pad(values, 1, "reflect", reflect_type="odd")
    return np.asarray((padded[1:] + padded[:-1]) / 2)
