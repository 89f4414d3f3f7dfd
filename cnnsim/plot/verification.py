"""The figure of a verification."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cnnsim.model.values import Array
from cnnsim.plot.cells import draw_cells
from cnnsim.plot.convergence import draw_approach
from cnnsim.plot.style import engineering, new_figure

_WAVEFORMS = 5


def verification_figure(
    title: str,
    physical: bool,
    limit: float,
    *,
    input: Array,
    state: Array | None = None,
    edges: Array | None = None,
    approach: tuple[Array, Array, float] | None = None,
    t: Array | None = None,
    waves: Sequence[Array] = (),
    box: tuple[slice, ...] | None = None,
    labels: tuple[str, str] = ("state", "limit"),
) -> Figure:
    """Six panels; one whose data is missing says so.

    `waves` are the window's transients at the times `t`, by cnnsim and then by ngspice, which may differ
    by `limit`. `labels` name the waves and that limit, and `box` is where the window lies.
    """
    figure = new_figure(14, 8.2)
    figure.suptitle(title)
    (given, steady, outline), (overlay, difference, convergence) = figure.subplots(2, 3)
    draw_cells(given, input, "input (SI units)" if physical else "input", cmap="gray")
    given.set_title("input")
    if box and input.ndim == len(box) == 2:
        rows, columns = box
        corner, size = (
            (columns.start - 0.5, rows.start - 0.5),
            (columns.stop - columns.start, rows.stop - rows.start),
        )
        given.add_patch(Rectangle(corner, *size, fill=False, edgecolor="C1", linewidth=2))
        given.set_title("input, and the window given to ngspice")
    if state is not None and edges is not None and approach:
        unit, label = engineering(state, "state", "V" if physical else None)
        draw_cells(steady, state / unit, label)
        draw_cells(outline, edges.astype(np.float32), "edge", cmap="gray_r", vmin=0, vmax=1)
        for colour_bar in list(outline.child_axes):
            colour_bar.set_visible(False)
        draw_approach(convergence, *approach, 0.01, physical)
    if t is not None:
        _draw_waves(overlay, difference, t, waves, physical, limit, labels)
    names = ("steady state", "edges", "waveforms in the window", "ngspice against the ODE", "convergence")
    for axes, name in zip((steady, outline, overlay, difference, convergence), names, strict=True):
        axes.set_title(name)
        if not axes.has_data():
            axes.text(0.5, 0.5, "not run", ha="center", color="0.4", transform=axes.transAxes)
            axes.set_axis_off()
    return figure


def _draw_waves(
    overlay: Axes,
    difference: Axes,
    t: Array,
    waves: Sequence[Array],
    physical: bool,
    limit: float,
    labels: tuple[str, str],
) -> None:
    ours = waves[0]
    swing = np.abs(ours - ours[0]).max() or 1.0
    levels = np.linspace(ours[-1].max(), ours[-1].min(), _WAVEFORMS)
    cells = np.unique([np.abs(ours[-1] - level).argmin() for level in levels])
    moving = np.flatnonzero(np.abs(ours - ours[-1]).max(axis=1) > 0.01 * swing)
    shown = t <= (1.3 * t[moving[-1] + 1] if moving.size else t[-1])
    tick, time_label = engineering(t[shown], "time", "s" if physical else None)
    unit, label = engineering(ours, labels[0], "V" if physical else None)
    overlay.plot(t[shown] / tick, ours[shown][:, cells] / unit)[0].set_label("ODE")
    if len(waves) > 1:
        marked = np.unique(np.searchsorted(t, np.linspace(0, t[shown][-1], 25)))
        dots = overlay.plot(
            t[marked] / tick, waves[1][marked][:, cells] / unit, "o", mfc="none", color="0.15", ms=4
        )
        dots[0].set_label("ngspice")
        gap = np.abs(waves[1] - ours).max(axis=1) / swing
        difference.semilogy(t[1:] / tick, np.maximum(gap[1:], 1e-16), color="0.15")
        difference.axhline(limit, color="C3", linestyle="--", label=labels[1])
        difference.set(xlabel=time_label, ylabel="worst cell's deviation (of peak)")
        difference.legend(frameon=False, loc="center right")
        difference.grid(alpha=0.3)
    overlay.set(xlabel=time_label, ylabel=label)
    overlay.legend(frameon=False, loc="lower right", ncols=2)
    overlay.grid(alpha=0.3)
