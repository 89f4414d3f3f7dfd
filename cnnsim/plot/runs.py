"""Figures of simulation results: a transient, a state, settling, modes and a verification."""

import math
from typing import Any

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
    figure, grid = new_figure(11, 4 * len(states), len(states), 2, squeeze=False)
    for k, (left, right) in enumerate(grid):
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
    figure, grid = new_figure(5.6 * len(states), 4.2, 1, len(states), squeeze=False)
    for k, axes in enumerate(grid.flat):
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


def _draw_approach(axes: Axes, settling: Any) -> None:
    """The distance from the equilibrium over time, with the settling time marked."""
    tick, label = engineering(settling.t, "time", "s" if settling.axes.physical else None)
    note = f"within {100 * settling.tolerance:g}% at t = {settling.time / tick:.3g}"
    axes.semilogy(settling.t / tick, np.maximum(settling.distance, 1e-16), color="0.15")
    axes.plot(settling.time / tick, settling.tolerance, "o", color="C3", label=note)
    label_axes(axes, label, "largest distance from steady state / peak")
    axes.legend(frameon=False)


def settling_figure(settling: Any) -> Figure:
    """The figure of an `analysis.Settling`."""
    figure, (left, right) = new_figure(11, 4, 1, 2)
    _draw_approach(left, settling)
    arrival = settling.map.reshape(settling.axes.layout)
    draw_quantity(right, arrival, "settling time", "s" if settling.axes.physical else None, cmap="magma")
    return figure


def modes_figure(eigenvalues: Array, shapes: Array, physical: bool) -> Figure:
    """One panel for each mode's shape, four to a row."""
    rows, columns = -(-len(shapes) // 4), min(len(shapes), 4)
    figure, grid = new_figure(4.2 * columns, 3.3 * rows, rows, columns, squeeze=False)
    for axes in grid.flat[len(shapes) :]:
        axes.remove()
    for axes, value, shape in zip(grid.flat, eigenvalues, shapes, strict=False):
        draw_cells(axes, shape, "amplitude", cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set_title(f"λ = {value:.5g}{' /s' * physical}")
    return figure


def verification_figure(report: Any, title: str, limit: float, tables_limit: float) -> Figure:
    """The panels of a `Verification`, with the limits for ngspice against the ODE and against the tables."""
    net, settling, circuit = report.stability.net, report.settling, report.circuit
    layout, physical = net.topology.layout, net.cell.physical
    figure, grid = new_figure(14, 12.3 if report.chip else 8.2, 3 if report.chip else 2, 3)
    figure.suptitle(title)
    (given, steady, outline), (overlay, difference, convergence) = grid[[0, -1]]
    input = np.broadcast_to(report.stability.u, net.size).reshape(layout)
    draw_cells(given, input, "input (SI units)" if physical else "input", cmap="gray")
    given.set_title("input")
    if circuit and circuit.window.box and len(layout) == 2:
        y, x = circuit.window.box
        frame = Rectangle((x.start - 0.5, y.start - 0.5), x.stop - x.start, y.stop - y.start)
        frame.set(fill=False, edgecolor="C1", linewidth=2)
        given.add_patch(frame)
        given.set_title("input, and the window given to ngspice")
    if settling:
        draw_quantity(steady, settling.state.reshape(*layout, -1)[..., 0], "state", "V" if physical else None)
        _draw_edges(outline, report.edges.reshape(layout))
        _draw_approach(convergence, settling)
    if circuit:
        _draw_waves(overlay, difference, circuit, limit, tables_limit)
    against = "the ODE and the tables" if circuit and circuit.tables else "the ODE"
    names = ("steady state", "edges", "waveforms in the window", f"ngspice against {against}", "convergence")
    for axes, name in zip(grid[[0, -1]].flat[1:], names, strict=True):
        axes.set_title(name)
        if not axes.has_data():
            axes.text(0.5, 0.5, "not run", ha="center", color="0.4", transform=axes.transAxes)
            axes.set_axis_off()
    if report.chip:
        _draw_chip(grid, report)
    return figure


def _draw_edges(axes: Axes, edges: Array) -> None:
    draw_cells(axes, edges.astype(np.float32), "edge", cmap="gray_r", vmin=0, vmax=1)
    for colour_bar in axes.child_axes:
        colour_bar.set_visible(False)


def _draw_chip(grid: Any, report: Any) -> None:
    """The middle row, which shows the whole chip under the ideal array, and the chip's convergence."""
    chip, net = report.chip, report.stability.net
    layout, physical, (error, steady, outline) = net.topology.layout, net.cell.physical, grid[1]
    states = report.stability.equilibrium, chip.state
    ideal, real = ((net.output(x) if net.cell.binary else net.pack(x)[0]).reshape(layout) for x in states)
    gap = 100 * (real - ideal) / (np.abs(ideal).max() or 1)
    reach = np.abs(gap).max() or 1
    draw_cells(error, gap, "chip minus ideal (% of peak)", cmap="RdBu_r", vmin=-reach, vmax=reach)
    draw_quantity(steady, chip.state.reshape(*layout, -1)[..., 0], "state", "V" if physical else None)
    _draw_edges(outline, chip.edges.reshape(layout))
    titles = ("ideal steady state", "ideal edges", "error of the chip", "chip's steady state", "chip's edges")
    for axes, title in zip(grid.flat[1:6], titles, strict=True):
        axes.set_title(title)
    tick, _ = prefixed(report.settling.t, "s" if physical else None)
    note = f"chip, within 1% at t = {chip.settling.time / tick:.3g}"
    grid[-1, -1].semilogy(chip.settling.t / tick, chip.settling.distance, color="C0", label=note)
    grid[-1, -1].legend(frameon=False)


def _draw_waves(overlay: Axes, difference: Axes, circuit: Any, limit: float, tables_limit: float) -> None:
    net, t = circuit.window.net, circuit.ours.t
    physical, outputs = net.cell.physical, bool(circuit.design and net.cell.binary)
    states = (run.state for run in (circuit.ours, circuit.theirs, circuit.tables) if run)
    waves = [(net.output(x) if outputs else x).reshape(len(t), net.size, -1)[..., 0] for x in states]
    ours = waves[0]
    swing = np.abs(ours - ours[0]).max() or 1.0
    cells = np.sort(_sample_cells(ours[-1], 5))
    moving = np.flatnonzero(np.abs(ours - ours[-1]).max(axis=1) > 0.01 * swing)
    shown = t <= (1.3 * t[moving[-1] + 1] if moving.size else t[-1])
    tick, time_label = engineering(t[shown], "time", "s" if physical else None)
    unit, label = engineering(ours, "output" if outputs else "state", "V" if physical else None)
    overlay.plot(t[shown] / tick, ours[shown][:, cells] / unit)[0].set_label("ODE")
    if circuit.tables:
        overlay.set_prop_cycle(None)
        overlay.plot(t[shown] / tick, waves[2][shown][:, cells] / unit, ":")[0].set_label("tables")
        gap = np.abs(waves[2] - waves[1]).max(axis=1) / swing
        difference.semilogy(t[1:] / tick, np.maximum(gap[1:], 1e-16), color="C0", label="tables")
        difference.axhline(tables_limit, color="C0", linestyle="--", label="limit of the tables")
    if len(waves) > 1:
        marked = np.unique(np.searchsorted(t, np.linspace(0, t[shown][-1], 25)))
        theirs = waves[1][marked][:, cells] / unit
        overlay.plot(t[marked] / tick, theirs, "o", mfc="none", color="0.15", ms=4)[0].set_label("ngspice")
        gap = np.abs(waves[1] - ours).max(axis=1) / swing
        difference.semilogy(t[1:] / tick, np.maximum(gap[1:], 1e-16), color="0.15", label="ODE")
        span, name = [0, min(circuit.compared, t[-1]) / tick], "limit at rest" if circuit.design else "limit"
        difference.plot(span, [limit, limit], color="C3", linestyle="--", label=name)
        label_axes(difference, time_label, "largest deviation / peak")
        difference.legend(frameon=False, loc="lower right" if circuit.tables else "center right")
    label_axes(overlay, time_label, label)
    overlay.legend(frameon=False, loc="lower right", ncols=3)
