"""Figures of small networks: the phase portrait and the bifurcation diagram."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.plot.panels import engineering, label_axes, legend_beside, new_figure

_FACES = {"stable": "black", "unstable": "white", "undecided": "0.6"}
_BORDER = -4
_GREYS = {-1: "0.97", -2: "0.8", -3: "0.9", _BORDER: "0.65"}
_MOST_NAMED = 8


def portrait_figure(basins: Any, flow: Array, energy: tuple[str, Array] | None, names: list[str]) -> Figure:
    """Streamlines over the shaded regions of an `analysis.Basins`, and contours of the named `energy`.

    `flow` holds both rates, with shape ``(2, len(y), len(x))``. `names` label the two axes.
    """
    found, pair, grid = basins.equilibria, list(basins.states), (basins.x, basins.y)
    size, volts = len(found.problem.origin), "V" if found.problem.net.cell.physical else None
    points, kinds = found.states[:, pair], [point.stability for point in found]
    figure, axes = new_figure(8.6 if energy is not None else 7.6, 5.4)
    scales = [engineering(v, name, volts) for v, name in zip(grid, names, strict=True)]
    units, titles = zip(*scales, strict=True)
    x, y = (np.linspace(v[0], v[-1], len(v)) / unit for v, unit in zip(grid, units, strict=True))
    # Only the starts on a basin's border lead to an unstable point; they need no colour of their own.
    borders = [label for label, kind in enumerate(kinds) if kind == "unstable"]
    labels = np.where(np.isin(basins.labels, borders), _BORDER, basins.labels)
    legend = {k: "to an unstable point" if k == _BORDER else basins._name(k) for k in np.unique(labels)}
    patches = _shade(axes, x, y, labels, legend)
    if energy is not None:
        _contour(axes, x, y, *energy)
    across, up = (np.ma.masked_invalid(rate / unit) for rate, unit in zip(flow, units, strict=True))
    axes.streamplot(x, y, across, up, color="0.35", linewidth=0.6, density=0.9, arrowsize=0.8)
    if (orbit := basins._orbit) is not None:
        axes.plot(*(orbit[:, pair] / units).T, color="C3", linewidth=1.2, label="oscillation", zorder=3)
    if len(continuum := found.continuum.reshape(-1, size)[:, pair]):
        axes.plot(*(continuum / units).T, ".", color="C4", markersize=4, label="continuum", zorder=3)
    for kind, face in _FACES.items():
        if chosen := [k for k, other in enumerate(kinds) if other == kind]:
            spots, order = points[chosen] / units, 4 + (kind == "stable")
            # Clipping is off so that a marker on the edge shows whole, so leave out those beyond the edge.
            spots = spots[((spots >= (x[0], y[0])) & (spots <= (x[-1], y[-1]))).all(axis=1)]
            axes.plot(*spots.T, "o", mfc=face, mec="black", ms=8, label=kind, zorder=order, clip_on=False)
    for label in legend if len(legend) <= _MOST_NAMED else ():
        if label >= 0:
            place = tuple(points[label] / units)
            axes.annotate(str(label), place, (7, 6), textcoords="offset points", weight="bold", zorder=6)
    axes.set(xlabel=titles[0], ylabel=titles[1], xlim=x[[0, -1]], ylim=y[[0, -1]])
    if size > 2:
        axes.set_title("a slice of the states; equilibria and oscillations are projected", size="medium")
    handles = [*axes.get_legend_handles_labels()[0], Line2D([], [], color="0.35", lw=0.6, label="flow")]
    figure.legend(handles=handles + patches, loc="outside right upper", frameon=False, fontsize="small")
    return figure


def _shade(axes: Axes, x: Array, y: Array, labels: Array, legend: Mapping[int, str]) -> list[Any]:
    """Tint each basin, and return its entry in the legend."""
    present = np.array(sorted(legend))
    tints = (0.75 + 0.25 * np.array(colormaps["tab10"](k % 10)[:3]) for k in range(len(present)))
    colours = np.array([to_rgb(_GREYS[label]) if label < 0 else next(tints) for label in present])
    axes.pcolormesh(x, y, colours[present.searchsorted(labels)], shading="nearest", rasterized=True)
    return [
        Patch(facecolor=colour, edgecolor="0.6", label=legend[label])
        for label, colour in zip(present, colours, strict=True)
        if label < 0 or len(present) <= _MOST_NAMED
    ]


def _contour(axes: Axes, x: Array, y: Array, name: str, energy: Array) -> None:
    """Contours at quantiles of the distinct values, which show the wells however steep the walls are."""
    known = np.unique(energy[np.isfinite(energy)])
    if len(known) < 10:
        return
    # The energy has an arbitrary offset, which may be far larger than its variation.
    floor, label = (known[0], "energy above its lowest") if name == "energy" else (0, "contraction distance")
    levels = np.unique(np.quantile(known - floor, np.linspace(0.1, 0.97, 9) ** 2))
    norm, values = BoundaryNorm(levels, 200), np.ma.masked_invalid(energy - floor)
    lines = axes.contour(x, y, values, levels, cmap="viridis", norm=norm, linewidths=1.3)
    axes.figure.colorbar(lines, ax=axes, label=label, format="%.3g")


def bifurcation_figure(diagram: Any, state: int, name: str) -> Figure:
    """Entry `state` of an `analysis.Bifurcation`, which is called `name`, against the parameter."""
    net, values, swing = diagram.equilibria[0].problem.net, diagram.values, diagram.swing[..., state]
    branches = [(branch.values, branch.states[:, state], branch.stable) for branch in diagram.branches]
    continua = [e.continuum.reshape(-1, diagram.swing.shape[-1])[:, state] for e in diagram.equilibria]
    figure, axes = new_figure(7.5, 4.5)
    tick, xlabel = parameter_axis(net, diagram.parameter, values)
    levels = np.concatenate([[0], *continua, *(b[1] for b in branches)])
    unit, ylabel = engineering(levels, name, "V" if net.cell.physical else None)
    for along, states, stable in branches:
        marker = "." * (len(along) == 1)
        # The dashed part reaches to the first stable point, so that the curve has no gap.
        dashed = np.convolve(~stable, [1, 1, 1])[1:-1] > 0
        for shown, style, colour, width, label in (
            (dashed, "--", "C3", 1.3, "not stable"),
            (stable, "-", "0.1", 2, "stable"),
        ):
            if shown.any():
                curve = np.where(shown, states / unit, np.nan)
                axes.plot(along / tick, curve, marker + style, color=colour, lw=width, label=label)
    if np.isfinite(swing).any():
        axes.fill_between(values / tick, *swing.T / unit, color="C0", alpha=0.2, linewidth=0)
        axes.plot(values / tick, swing / unit, ".", color="C0", markersize=4, label="oscillation")
    for value, states in zip(values, continua, strict=True):
        if len(states):
            axes.plot(np.full(len(states), value / tick), states / unit, ".", color="C4", label="continuum")
    for value in diagram.changes:
        axes.axvline(value / tick, color="0.5", linestyle=":", linewidth=1, label="bifurcation")
    label_axes(axes, xlabel, ylabel, xlim=values[[0, -1]] / tick)
    legend_beside(axes)
    return figure


def parameter_axis(net: Network, name: str, values: Array) -> tuple[float, str]:
    """`engineering` for a parameter of `net`. The label has no unit if that is not known."""
    if name in net.weights:
        return 1.0, f"factor on {name}"
    input = "A" if getattr(net.cell, "v_excite", None) is None else "S"
    unit = "V" if name.startswith("v_") else {"input": input, "capacitance": "F", "leak": "S"}.get(name)
    if not net.cell.physical:
        return engineering(values, name, None)
    return engineering(values, name, unit) if unit else (1.0, name)
