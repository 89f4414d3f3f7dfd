"""Gives a run with distributed delays the start, the past and the scales of its filters' states."""

from dataclasses import replace

import numpy as np

from cnnsim.model.filters import Filters
from cnnsim.model.values import Array
from cnnsim.solvers.history import Before
from cnnsim.solvers.past import Nodes, Past


def filtered_start(filters: Filters, x: Array, u: Array, past: Before) -> tuple[Array, Before]:
    """The packed start and the past of ``filters.net``, from those of the cell's own states."""
    if isinstance(past, Past):
        if past.names[-1] != filters.digest:
            raise ValueError(
                "history: an earlier run keeps only its averages of the past, so it must have the same "
                "distributed delays, with the same weights and activation; or pass the past as a function"
            )
        earlier = replace(past, names=past.names[:-1])
        return np.concatenate([x, earlier.x[len(x) :]]), earlier
    whole = filters.history(x, u, past)
    start = np.concatenate([x, whole(0.0)[len(x) :]])
    if past or not filters.integrates:
        return start, past and whole
    # Under a constant past each running integral is a straight line, which two nodes hold.
    first = -2 * max(float(np.max(delay.mean)) for delay in filters.delays.values()) * (1 + 1e-6)
    slope = (start - whole(first)) / -first
    values = np.array([(start + slope * t, slope, start + slope * first / 2) for t in (first, 0.0)])
    return start, Past.of(filters.net, Nodes(np.array([first, 0.0]), np.arange(2), values))


def signed(past: Past, filters: Filters | None) -> Past:
    """`past`, with the digest of any `filters` after the names of its states."""
    return replace(past, names=(*past.names, filters.digest)) if filters else past


def filtered_scale(scale: Array | float, own: int, x: Array) -> Array:
    """A low estimate of the peak of each row of `x`, from the `scale` of its first `own` rows.

    It is above zero, because no step follows the end of a chain of filters relative to itself as it leaves 0.
    """
    peaks = np.abs(x).max(axis=1)
    peaks[:own] = np.maximum(peaks[:own], scale)
    peaks[peaks == 0] = 1e-3 * peaks[peaks > 0].min(initial=1e-3)
    return np.asarray(peaks)
