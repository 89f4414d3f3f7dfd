"""Figures over frequency: a Bode diagram, and a noise density."""

import numpy as np
from matplotlib.figure import Figure

from cnnsim.model.values import Array
from cnnsim.plot.style import new_figure


def bode_figure(frequency: Array, gain: Array, physical: bool) -> Figure:
    """The `gain`, frequency first, of the states with the highest, the median and the lowest peak above 0."""
    figure = new_figure(7, 5.5)
    top, bottom = figure.subplots(2, 1, sharex=True)
    curves = gain.reshape(len(frequency), -1).T
    peaks = np.abs(curves).max(axis=1)
    order = np.argsort(-peaks)[: max(1, np.count_nonzero(peaks))]
    for k in dict.fromkeys(order[[0, len(order) // 2, -1]]):
        name = ", ".join(map(str, np.unravel_index(k, gain.shape[1:])))
        top.plot(frequency, np.abs(curves[k]), label=name)
        bottom.plot(frequency, np.degrees(np.unwrap(np.angle(curves[k]))))
    top.set(ylabel=f"gain ({'V per unit of input' if physical else 'normalised'})")
    top.set(xscale="log", yscale="log" if peaks.any() else "linear")
    top.legend(title="cell", frameon=False)
    bottom.set(xlabel=_frequency_label(physical), ylabel="phase (degrees)")
    for axes in (top, bottom):
        axes.grid(alpha=0.3)
    return figure


def density_figure(frequency: Array, density: Array, title: str, physical: bool) -> Figure:
    """The root of a noise `density`."""
    figure = new_figure(7, 4)
    axes = figure.subplots()
    axes.loglog(frequency, np.sqrt(density), color="0.15")
    axes.set(xlabel=_frequency_label(physical), ylabel=f"noise ({'V/√Hz' if physical else 'normalised'})")
    axes.set_title(title)
    axes.grid(alpha=0.3)
    return figure


def _frequency_label(physical: bool) -> str:
    return f"frequency ({'Hz' if physical else 'cycles per unit of time'})"
