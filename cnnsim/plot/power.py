"""The figure of a frame's power and energy."""

import numpy as np
from matplotlib.figure import Figure

from cnnsim.model.values import Array
from cnnsim.plot.cells import draw_cells
from cnnsim.plot.style import engineering, new_figure


def power_figure(t: Array, source: Array, dissipation: Array | None, energies: Array) -> Figure:
    """The total watts at the seconds `t`, beside each cell's joules."""
    figure = new_figure(11, 4)
    left, right = figure.subplots(1, 2)
    tick, time_label = engineering(t, "time", "s")
    watt, label = engineering(
        source if dissipation is None else np.append(source, dissipation), "total power", "W"
    )
    left.plot(t / tick, source / watt, label="delivered by the sources")
    if dissipation is not None:
        left.plot(t / tick, dissipation / watt, "--", label="dissipated")
    left.set(xlabel=time_label, ylabel=label)
    left.legend(frameon=False)
    left.grid(alpha=0.3)
    joule, label = engineering(energies, "energy per frame", "J")
    draw_cells(right, energies / joule, label)
    return figure
