"""The edges that a steady state shows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from skimage.filters import threshold_otsu

from cnnsim.model.activations import clip
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array

# Smaller steps than this share of the peak are not edges, however flat the rest is.
_FLAT = 1e-3


class Strength(NamedTuple):
    """A cell is on an edge if its flat `values` exceed `threshold`. `peak` is that of the state."""

    values: Array
    threshold: float
    peak: float


def strength(net: Network, x: Array, peak: float = 0.0) -> Strength:
    """The edge strength of a packed state, whose run may have reached a higher `peak`."""
    equation, first = net.cell.equation, x[0]
    peak = max(peak, float(np.abs(first).max()))
    if equation.output == clip(equation.states[0]) and not net.cell.conductances:
        return Strength(first, 0.0, peak)
    if isinstance(net.topology, Lattice):
        cross = ndimage.generate_binary_structure(len(net.shape), 1)
        lowest = ndimage.minimum_filter(first.reshape(net.shape), footprint=cross, mode="nearest").ravel()
    else:
        lowest = first.copy()
        for name in net.weights:
            entries = net.matrix(name).tocoo()
            np.minimum.at(lowest, entries.row, first[entries.col])
    steps = first - lowest
    threshold = float(threshold_otsu(steps)) if np.ptp(steps) > _FLAT * peak else 0.0
    return Strength(steps, max(threshold, _FLAT * peak), peak)


def edge_map(net: Network, state: ArrayLike) -> Array:
    """Which cells of a steady state lie on an edge.

    In a Chua-Yang array these are the cells with a positive output. In any other they stand above an
    adjacent cell by more than Otsu's threshold of all such steps.
    """
    found = strength(net, net.pack(state, "state"))
    return (found.values > found.threshold).reshape(net.shape)
