"""Extracts an edge map from a steady state."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from skimage.filters import threshold_otsu

from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array

# A step below this fraction of the peak is never an edge, however flat the rest is.
_FLAT = 1e-3


class Strength(NamedTuple):
    """Each cell's edge strength, the `threshold` above which it is an edge, and the `peak` of the state."""

    values: Array
    threshold: float
    peak: float


def contrast(net: Network, states: Array) -> Array:
    """How far each cell lies above its lowest neighbour. Each row of `states` holds one value per cell.

    For binary cells, the contrast is the state itself.
    """
    if net.cell.binary:
        return states
    if isinstance(net.topology, Lattice):
        adjacent = ndimage.generate_binary_structure(len(net.shape), 1)[None]
        lowest = ndimage.minimum_filter(states.reshape(-1, *net.shape), footprint=adjacent, mode="nearest")
    else:
        lowest = states.copy()
        for name in net.weights:
            entries = net.fixed_matrix(name).tocoo()
            for row, state in zip(lowest, states, strict=True):
                np.minimum.at(row, entries.row, state[entries.col])
    return np.asarray(states - lowest.reshape(states.shape))


def strength(net: Network, x: Array, peak: float = 0.0) -> Strength:
    """The edge strength of a packed state. Pass the `peak` of the whole run if that was higher."""
    steps, peak = contrast(net, x[:1])[0], max(peak, float(np.abs(x[0]).max()))
    if net.cell.binary:
        return Strength(steps, 0.0, peak)
    threshold = float(threshold_otsu(steps)) if np.ptp(steps) > _FLAT * peak else 0.0
    return Strength(steps, max(threshold, _FLAT * peak), peak)


def with_output(net: Network, state: Array, output: Array) -> Array:
    """`state` with `output` in place of its first variable, for the measures that take a state."""
    states = state.reshape(*net.shape, -1)
    return np.concatenate([output[..., None], states[..., 1:]], axis=-1).reshape(state.shape)


def edge_map(net: Network, state: ArrayLike) -> Array:
    """Mark the cells of a steady `state` that lie on an edge, as a Boolean array of the network's shape.

    In a Chua-Yang array these are the cells with a positive output. In any other array, they exceed an
    adjacent cell by more than Otsu's threshold of all such steps, and by at least 0.1% of the peak.
    """
    found = strength(net, net.pack(state, "state"))
    return (found.values > found.threshold).reshape(net.shape)
