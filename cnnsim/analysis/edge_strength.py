"""Extracts an edge map from a steady state."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from skimage.filters import threshold_otsu

from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array

# A step below this fraction of the peak is never an edge, however flat the rest is.
_FLAT = 1e-3


class Strength(NamedTuple):
    """A cell is on an edge if its flat `values` exceed `threshold`. `peak` is that of the state."""

    values: Array
    threshold: float
    peak: float


def contrast(net: Network, states: Array) -> Array:
    """How far each cell lies above its lowest neighbour. Each row of `states` holds one value per cell.

    For binary cells, the contrast is the state itself.
    """
    if net.cell.binary:
        return states
    lowest = states.copy()
    if isinstance(net.topology, Lattice):
        cells, least = states.reshape(-1, *net.shape), lowest.reshape(-1, *net.shape)
        for axis in range(1, cells.ndim):
            own, low = np.moveaxis(cells, axis, 0), np.moveaxis(least, axis, 0)
            np.minimum(low[1:], own[:-1], out=low[1:])
            np.minimum(low[:-1], own[1:], out=low[:-1])
    else:
        for name in net.weights:
            entries = net.matrix(name).tocoo()
            for row, state in zip(lowest, states, strict=True):
                np.minimum.at(row, entries.row, state[entries.col])
    return np.asarray(states - lowest)


def strength(net: Network, x: Array, peak: float = 0.0) -> Strength:
    """The edge strength of a packed state, whose run may have reached a higher `peak`."""
    steps, peak = contrast(net, x[:1])[0], max(peak, float(np.abs(x[0]).max()))
    if net.cell.binary:
        return Strength(steps, 0.0, peak)
    threshold = float(threshold_otsu(steps)) if np.ptp(steps) > _FLAT * peak else 0.0
    return Strength(steps, max(threshold, _FLAT * peak), peak)


def edge_map(net: Network, state: ArrayLike) -> Array:
    """Mark the cells of a steady `state` that lie on an edge, as a Boolean array of the network's shape.

    In a Chua-Yang array these are the cells with a positive output. In any other array, they exceed an
    adjacent cell by more than Otsu's threshold of all such steps, and by at least 0.1% of the peak.
    """
    found = strength(net, net.pack(state, "state"))
    return (found.values > found.threshold).reshape(net.shape)
