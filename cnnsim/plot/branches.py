"""The bifurcation diagram."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cnnsim.model.values import Array
from cnnsim.plot.style import engineering, new_figure


def bifurcation_figure(
    values: Array,
    branches: Sequence[tuple[Array, Array, Array]],
    swing: Array,
    continua: Sequence[Array],
    changes: Array,
    *,
    parameter: tuple[str, str | None],
    state: tuple[str, str | None],
) -> Figure:
    """One state against a parameter.

    Parameters
    ----------
    branches
        For each, the parameter's values, the state, and whether it is stable.
    swing, continua
        For each of `values`, an oscillation's lowest and highest state or NaN, and states on a continuum.
    parameter, state
        A name and a unit; None is normalised, and an empty unit is left out.
    """
    figure = new_figure(7.5, 4.5)
    axes = figure.subplots()
    tick, xlabel = (1.0, parameter[0]) if parameter[1] == "" else engineering(values, *parameter)
    unit, ylabel = engineering(np.concatenate([[0], *continua, *(b[1] for b in branches)]), *state)
    for along, states, stable in branches:
        marker = "." * (len(along) == 1)
        # The dashed part reaches to the first stable point, so that the curve has no gap.
        loose = np.convolve(~stable, [1, 1, 1])[1:-1] > 0
        for shown, style, colour, width, label in (
            (loose, "--", "C3", 1.3, "not stable"),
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
    for value in changes:
        axes.axvline(value / tick, color="0.5", linestyle=":", linewidth=1, label="bifurcation")
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=values[[0, -1]] / tick)
    axes.grid(alpha=0.3)
    handles, labels = axes.get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    axes.legend(entries.values(), entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure
