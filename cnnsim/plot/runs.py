"""Figures of simulation results: a transient, a state, settling, modes and a verification."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cnnsim.model.values import Array, Shape
from cnnsim.plot.panels import (
    draw_cells,
    draw_quantity,
    engineering,
    label_axes,
    legend_beside,
    middle_layer,
    new_figure,
    prefixed,
)


def run_figure(
    t: Array, state: Array, *, shape: Shape, states: tuple[str, ...], physical: bool, layout: Shape
) -> Figure:
    """For each of the `states`, the last frame beside the waveforms of some cells that are marked on it.

    `state` holds one frame for each of the times `t`, with the cells in `shape`. They are drawn in the shape
    `layout`. If `physical`, the units are volts and seconds.
    """
    frames = state.reshape(len(t), math.prod(shape), len(states))
    shown = middle_layer(np.arange(math.prod(layout)).reshape(layout))
    cells = shown.flat[_sample_cells(frames[-1, shown.ravel(), 0], 6)]
    places = np.transpose(np.unravel_index(cells, layout)).tolist()
    tick, seconds = prefixed(t, "s" if physical else None)
    figure = new_figure(11, 4 * len(states))
    for k, (left, right) in enumerate(figure.subplots(len(states), 2, squeeze=False)):
        waveforms, last = frames[:, cells, k], frames[-1, shown, k]
        unit, label = engineering(np.append(waveforms, last), states[k], "V" if physical else None)
        draw_cells(left, last / unit, label)
        left.set_title(", ".join([f"t = {t[-1] / tick:.4g} {seconds}".strip(), *_layer_title(layout)]))
        for place, waveform in zip(places, waveforms.T / unit, strict=True):
            name = str(tuple(place) if place[1:] else place[0])
            (line,) = right.plot(t / tick, waveform, marker="o" if len(t) < 12 else "", label=name)
            spot = (place[-1], waveform[-1] if shown.ndim == 1 else place[-2])
            left.plot(*spot, "o", color=line.get_color(), mec="white", mew=1.2, ms=7, clip_on=False)
        label_axes(right, f"time ({seconds or 'normalised'})", label, title="waveforms of the marked cells")
        legend_beside(right, title="cell", fontsize="small")
    return figure


def state_figure(
    state: Array, *, shape: Shape, states: tuple[str, ...], physical: bool, layout: Shape
) -> Figure:
    """One panel for each of the `states`. The arguments are those of `run_figure`."""
    values = state.reshape(*layout, len(states))
    figure = new_figure(5.6 * len(states), 4.2)
    for k, axes in enumerate(figure.subplots(1, len(states), squeeze=False)[0]):
        draw_quantity(axes, middle_layer(values[..., k]), states[k], "V" if physical else None)
        axes.set_title("".join(_layer_title(layout)))
    return figure


def _layer_title(layout: Shape) -> list[str]:
    return [f"layer {layout[0] // 2} of 0..{layout[0] - 1}"] if len(layout) == 3 else []


def _sample_cells(values: Array, count: int) -> Array:
    """The indices of up to `count` cells whose values are evenly spread from the highest to the lowest."""
    if values.size <= count:
        return np.arange(values.size)
    levels = np.linspace(values.max(), values.min(), count)
    return np.array(list(dict.fromkeys(int(np.abs(values - level).argmin()) for level in levels)))


def _draw_approach(
    axes: Axes, t: Array, distance: Array, time: float, tolerance: float, physical: bool
) -> None:
    """The distance from the equilibrium over time, with the settling `time` marked."""
    tick, label = engineering(t, "time", "s" if physical else None)
    note = f"within {100 * tolerance:g}% at t = {time / tick:.3g}"
    axes.semilogy(t / tick, np.maximum(distance, 1e-16), color="0.15")
    axes.plot(time / tick, tolerance, "o", color="C3", label=note)
    label_axes(axes, label, "largest distance from steady state / peak")
    axes.legend(frameon=False)


def settling_figure(t: Array, distance: Array, arrival: Array, tolerance: float, physical: bool) -> Figure:
    """The distance from the steady state over time, beside each cell's settling time, `arrival`."""
    figure = new_figure(11, 4)
    left, right = figure.subplots(1, 2)
    _draw_approach(left, t, distance, float(arrival.max()), tolerance, physical)
    draw_quantity(right, arrival, "settling time", "s" if physical else None, cmap="magma")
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
    """The six panels of a verification. A panel without data says "not run".

    `waves` are the window's transients at the times `t`, from cnnsim and then from ngspice, and `limit` is
    their allowed deviation. `labels` name the waves and that limit. `box` is the window's position.
    """
    figure = new_figure(14, 8.2)
    figure.suptitle(title)
    (given, steady, outline), (overlay, difference, convergence) = figure.subplots(2, 3)
    draw_cells(given, input, "input (SI units)" if physical else "input", cmap="gray")
    given.set_title("input")
    if box and input.ndim == len(box) == 2:
        y, x = box
        frame = Rectangle((x.start - 0.5, y.start - 0.5), x.stop - x.start, y.stop - y.start)
        frame.set(fill=False, edgecolor="C1", linewidth=2)
        given.add_patch(frame)
        given.set_title("input, and the window given to ngspice")
    if state is not None and edges is not None and approach:
        draw_quantity(steady, state, "state", "V" if physical else None)
        draw_cells(outline, edges.astype(np.float32), "edge", cmap="gray_r", vmin=0, vmax=1)
        for colour_bar in list(outline.child_axes):
            colour_bar.set_visible(False)
        _draw_approach(convergence, *approach, 0.01, physical)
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
    cells = np.sort(_sample_cells(ours[-1], 5))
    moving = np.flatnonzero(np.abs(ours - ours[-1]).max(axis=1) > 0.01 * swing)
    shown = t <= (1.3 * t[moving[-1] + 1] if moving.size else t[-1])
    tick, time_label = engineering(t[shown], "time", "s" if physical else None)
    unit, label = engineering(ours, labels[0], "V" if physical else None)
    overlay.plot(t[shown] / tick, ours[shown][:, cells] / unit)[0].set_label("ODE")
    if len(waves) > 1:
        marked = np.unique(np.searchsorted(t, np.linspace(0, t[shown][-1], 25)))
        theirs = waves[1][marked][:, cells] / unit
        overlay.plot(t[marked] / tick, theirs, "o", mfc="none", color="0.15", ms=4)[0].set_label("ngspice")
        gap = np.abs(waves[1] - ours).max(axis=1) / swing
        difference.semilogy(t[1:] / tick, np.maximum(gap[1:], 1e-16), color="0.15")
        difference.axhline(limit, color="C3", linestyle="--", label=labels[1])
        label_axes(difference, time_label, "largest deviation / peak")
        difference.legend(frameon=False, loc="center right")
    label_axes(overlay, time_label, label)
    overlay.legend(frameon=False, loc="lower right", ncols=2)
