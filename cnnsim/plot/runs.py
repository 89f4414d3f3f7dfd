"""Figures of a transient and of a single state.

Figures of a network's approach to rest.

The figure of a verification.
"""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cnnsim.model.values import Array, Shape
from cnnsim.plot.panels import draw_cells, engineering, new_figure

_WAVEFORMS = 6


def run_figure(
    t: Array, state: Array, *, shape: Shape, states: tuple[str, ...], physical: bool, layout: Shape
) -> Figure:
    """For each of the `states`, the last frame beside the waveforms of some cells marked on it.

    Parameters
    ----------
    t, state
        Times and frames; with several `states`, these are the last axis.
    shape, layout
        The cells' shape in `state`, and the shape in which to draw them. A box shows its middle layer.
    physical
        Whether `state` is in volts and `t` in seconds.
    """
    frames = state.reshape(len(t), math.prod(shape), len(states))
    indices, shown = _visible(layout)
    cells = indices.start + _spread(frames[-1, indices, 0])
    places = np.transpose(np.unravel_index(cells, layout)).tolist()
    tick, time_label = engineering(t, "time", "s" if physical else None)
    moment = f"t = {t[-1] / tick:.4g} {time_label[6:-1] if physical else ''}".strip()
    figure = new_figure(11, 4 * len(states))
    for k, (left, right) in enumerate(figure.subplots(len(states), 2, squeeze=False)):
        waveforms, last = frames[:, cells, k], frames[-1, indices, k]
        unit, label = engineering(np.append(waveforms, last), states[k], "V" if physical else None)
        draw_cells(left, last.reshape(shown) / unit, label)
        left.set_title(", ".join([moment, *_layer(layout)]))
        for place, waveform in zip(places, waveforms.T / unit, strict=True):
            name = str(tuple(place) if place[1:] else place[0])
            (line,) = right.plot(t / tick, waveform, marker="o" if len(t) < 12 else "", label=name)
            spot = (place[-1], waveform[-1] if len(shown) == 1 else place[-2])
            left.plot(*spot, "o", color=line.get_color(), mec="white", mew=1.2, ms=7, clip_on=False)
        right.set(xlabel=time_label, ylabel=label, title="waveforms of the marked cells")
        right.grid(alpha=0.3)
        right.legend(title="cell", fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def state_figure(
    state: Array, *, shape: Shape, states: tuple[str, ...], physical: bool, layout: Shape
) -> Figure:
    """One panel for each of the `states`; the arguments are those of `run_figure`."""
    values = state.reshape(math.prod(shape), len(states))
    indices, shown = _visible(layout)
    figure = new_figure(5.6 * len(states), 4.2)
    for k, axes in enumerate(figure.subplots(1, len(states), squeeze=False)[0]):
        unit, label = engineering(values[indices, k], states[k], "V" if physical else None)
        draw_cells(axes, values[indices, k].reshape(shown) / unit, label)
        axes.set_title("".join(_layer(layout)))
    return figure


def _visible(layout: Shape) -> tuple[slice, Shape]:
    """The flat indices and the shape of the cells that are drawn."""
    size = math.prod(layout[-2:])
    start = layout[0] // 2 * size if len(layout) == 3 else 0
    return slice(start, start + size), layout[-2:]


def _layer(layout: Shape) -> list[str]:
    return [f"layer {layout[0] // 2} of 0..{layout[0] - 1}"] if len(layout) == 3 else []


def _spread(values: Array) -> Array:
    """The cells nearest to evenly spaced levels from the highest value to the lowest; all, if few."""
    if values.size <= _WAVEFORMS:
        return np.arange(values.size)
    levels = np.linspace(values.max(), values.min(), _WAVEFORMS)
    return np.array(list(dict.fromkeys(int(np.abs(values - level).argmin()) for level in levels)))


def draw_approach(
    axes: Axes, t: Array, distance: Array, time: float, tolerance: float, physical: bool
) -> None:
    """The distance from the equilibrium over time, with the settling `time` marked."""
    tick, label = engineering(t, "time", "s" if physical else None)
    axes.semilogy(t / tick, np.maximum(distance, 1e-16), color="0.15")
    axes.plot(
        time / tick, tolerance, "o", color="C3", label=f"within {100 * tolerance:g}% at t = {time / tick:.3g}"
    )
    axes.set(xlabel=label, ylabel="worst cell's distance from rest (of peak)")
    axes.legend(frameon=False)
    axes.grid(alpha=0.3)


def settling_figure(t: Array, distance: Array, arrival: Array, tolerance: float, physical: bool) -> Figure:
    """The approach to rest, beside each cell's time of `arrival`."""
    figure = new_figure(11, 4)
    left, right = figure.subplots(1, 2)
    draw_approach(left, t, distance, float(arrival.max()), tolerance, physical)
    tick, label = engineering(arrival, "settling time", "s" if physical else None)
    draw_cells(right, arrival / tick, label, cmap="magma")
    return figure


def modes_figure(eigenvalues: Array, shapes: Array, physical: bool) -> Figure:
    """One panel for each mode's shape, four to a row."""
    rows, columns = -(-len(shapes) // 4), min(len(shapes), 4)
    figure = new_figure(4.2 * columns, 3.3 * rows)
    for k, (value, shape) in enumerate(zip(eigenvalues, shapes, strict=True)):
        axes = figure.add_subplot(rows, columns, k + 1)
        draw_cells(axes, shape, "amplitude", cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set_title(f"λ = {value:.5g}{' /s' * physical}")
    return figure


_COMPARED_WAVEFORMS = 5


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
    levels = np.linspace(ours[-1].max(), ours[-1].min(), _COMPARED_WAVEFORMS)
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
