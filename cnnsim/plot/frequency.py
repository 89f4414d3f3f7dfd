"""Figures over frequency: the spatial response of an array, a Bode diagram and a noise density."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cnnsim.model.values import Array
from cnnsim.plot.panels import draw_cells, label_axes, legend_beside, middle_layer, new_figure, round_ticks

_DIRECTIONS = (("across layers", ":"), ("down columns", "--"), ("along rows", "-"))


def response_figure(
    impulse: Array, k: Array, gains: Array, axis: int, cutoff: float | None, ripple: float, physical: bool
) -> Figure:
    """The centred `impulse` response, beside the `gains` along each axis and the passband of one `axis`."""
    figure, (left, right) = new_figure(11, 4.2, 1, 2)
    unit = "V per unit of input" if physical else "normalised"
    _draw_impulse(left, impulse, f"response ({unit})")
    for index, (gain, (name, style)) in enumerate(zip(gains, _DIRECTIONS[-len(gains) :], strict=True)):
        colour, width = ("0.15", 1.3) if index == axis % len(gains) else ("C1", 2.5)
        right.plot(k, gain, style, color=colour, lw=width, label=name if len(gains) > 1 else "gain")
    if ripple:
        peak = gains[axis].max()
        right.axhspan(peak - ripple, peak, color="C0", alpha=0.15, linewidth=0, label=f"ripple {ripple:.3g}")
    if cutoff is not None:
        right.plot(cutoff, np.interp(cutoff, k, gains[axis]), "o", color="C3", label=f"cutoff {cutoff:.3g}")
    right.set_xticks(np.linspace(0, np.pi, 5), ["0", "π/4", "π/2", "3π/4", "π"])
    label_axes(right, "spatial frequency (rad/cell)", f"gain ({unit})", title="frequency response")
    right.set(xlim=(0, np.pi), ylim=(0, 1.08 * gains.max() or 1))
    legend_beside(right, fontsize="small")
    return figure


def _draw_impulse(axes: Axes, impulse: Array, label: str) -> None:
    """Draw the part that is above a thousandth of the peak, with a margin of one cell."""
    axes.set_title("impulse response" + ", middle layer" * (impulse.ndim == 3))
    impulse = middle_layer(impulse)
    peak, centre = np.abs(impulse).max() or 1, np.array(impulse.shape) // 2
    radius = int(np.abs(np.argwhere(np.abs(impulse) > peak / 1000) - centre).max(initial=1)) + 1
    shown = np.pad(impulse, radius)[tuple(slice(c, c + 2 * radius + 1) for c in centre)]
    if shown.ndim == 2:
        extent = (radius + 0.5) * np.array([-1, 1, 1, -1])
        draw_cells(axes, shown, label, cmap="RdBu_r", vmin=-peak, vmax=peak, extent=extent)
        axes.set(xlabel="columns from the impulse", ylabel="rows from the impulse")
        return
    stems = axes.stem(np.arange(-radius, radius + 1), shown, basefmt="0.6")
    stems.markerline.set_markersize(5 if radius < 30 else 1.5)
    label_axes(axes, "cells from the impulse", label)
    axes.xaxis.set_major_locator(round_ticks("auto", integer=True))


def bode_figure(frequency: Array, gain: Array, physical: bool) -> Figure:
    """A Bode diagram of the cells with the highest, median and lowest peak gain. Frequency is axis 0."""
    figure, (top, bottom) = new_figure(7, 5.5, 2, 1, sharex=True)
    curves = gain.reshape(len(frequency), -1).T
    peaks = np.abs(curves).max(axis=1)
    order = np.argsort(-peaks)[: max(1, np.count_nonzero(peaks))]
    for k in dict.fromkeys(order[[0, len(order) // 2, -1]]):
        name = ", ".join(map(str, np.unravel_index(k, gain.shape[1:])))
        top.plot(frequency, np.abs(curves[k]), label=name)
        bottom.plot(frequency, np.degrees(np.unwrap(np.angle(curves[k]))))
    unit = "V per unit of input" if physical else "normalised"
    label_axes(top, "", f"gain ({unit})", xscale="log", yscale="log" if peaks.any() else "linear")
    label_axes(bottom, _frequency_label(physical), "phase (degrees)")
    top.legend(title="cell", frameon=False)
    return figure


def density_figure(frequency: Array, density: Array, title: str, physical: bool) -> Figure:
    """The square root of a noise power `density`, on logarithmic axes."""
    figure, axes = new_figure(7, 4)
    axes.loglog(frequency, np.sqrt(density), color="0.15")
    unit = "V/√Hz" if physical else "normalised"
    label_axes(axes, _frequency_label(physical), f"noise ({unit})", title=title)
    return figure


def _frequency_label(physical: bool) -> str:
    return f"frequency ({'Hz' if physical else 'cycles per unit of time'})"
