"""The figure of a fit to measured waveforms."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cnnsim.model.values import Array
from cnnsim.plot.panels import engineering, envelope, label_axes, new_figure

_MOST_RUNS, _MOST_SIGNALS = 4, 8


def waveform_fit_figure(runs: Sequence[tuple[Array, list[str], Array, Array]], physical: bool) -> Figure:
    """A column for each of the first `runs`, which are its times, names, measured and fitted values."""
    runs = runs[:_MOST_RUNS]
    options = {"sharex": "col", "squeeze": False, "height_ratios": (3, 1)}
    figure, grid = new_figure(2 + 4 * len(runs), 4.8, 2, len(runs), **options)
    for (t, names, measured, fitted), (above, below) in zip(runs, grid.T, strict=True):
        second, time_label = engineering(t, "time", "s" if physical else None)
        volt, label = engineering(measured, "state", "V" if physical else None)
        small, gap_label = engineering(fitted - measured, "residual", "V" if physical else None)
        # The signals with the largest residuals say most about the fit.
        for k in np.sort(np.argsort(-np.abs(fitted - measured).max(axis=0))[:_MOST_SIGNALS]):
            at, values = envelope(measured[:, k], 1000)
            (line,) = above.plot(t[at] / second, values / volt, linewidth=3, alpha=0.45, label=names[k])
            above.plot(t / second, fitted[:, k] / volt, "k", linewidth=0.8)
            at, values = envelope(measured[:, k] - fitted[:, k], 1000)
            below.plot(t[at] / second, values / small, color=line.get_color(), linewidth=0.8)
        above.plot([], "k", linewidth=0.8, label="fit")
        label_axes(above, "", label)
        label_axes(below, time_label, gap_label)
        for text in above.legend(fontsize="small", ncols=1 + (len(names) > 4)).get_texts():
            text.set_parse_math(False)
    return figure
