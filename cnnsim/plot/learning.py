"""The figure of a training run."""

import numpy as np
from matplotlib.figure import Figure

from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.plot.panels import colour_scale, draw_cells, label_axes, new_figure, round_ticks

_MAX_WAVEFORMS = 6


def training_figure(
    net: Network, losses: Array, target: Array | None, output: Array, t: Array | None
) -> Figure:
    """The `losses`, and the `target` and `output` of one example: as waveforms if they have the times `t`."""
    layout = net.topology.layout
    shown = {"output": output} if target is None else {"target": target, "output": output}
    panels = 1 if t is not None or len(layout) == 1 else len(shown)
    figure, (history, *others) = new_figure(3.8 * (1 + panels), 3.2, 1, 1 + panels)
    history.plot(
        np.arange(1, len(losses) + 1), losses, drawstyle="steps-post", marker="." * (len(losses) < 40)
    )
    label_axes(history, "candidates tried", "least loss", yscale="log" if losses.min() > 0 else "linear")
    history.xaxis.set_major_locator(round_ticks(5, integer=True))
    if t is None and len(layout) > 1:
        colours, low, high = colour_scale(float(np.min([*shown.values()])), float(np.max([*shown.values()])))
        for axes, (name, values) in zip(others, shown.items(), strict=True):
            cmap = "gray_r" if net.cell.binary else colours
            draw_cells(axes, values.reshape(layout), name, cmap=cmap, vmin=low, vmax=high)
        return figure
    cells = np.unique(np.linspace(0, net.size - 1, _MAX_WAVEFORMS).astype(int))
    for name, values in shown.items():
        curves = (values,) if t is None else (t, values.reshape(len(t), -1)[:, cells])
        others[0].plot(*curves, "k." if name == "target" else "C0-", markersize=4)[0].set_label(name)
    time = "time (s)" if net.cell.physical else "time"
    label_axes(others[0], "cell" if t is None else time, "output")
    others[0].legend()
    return figure
