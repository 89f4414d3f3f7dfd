"""Turns a user's function or `Network` into a `Detector`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from skimage.filters import threshold_otsu

from cnnsim.edges.detection import Detector
from cnnsim.edges.nodata import Valid
from cnnsim.edges.pixels import pixels
from cnnsim.model.network import Network
from cnnsim.model.values import Array, Shape, finite

#: Strengths that differ by less than this fraction of the maximum differ only by rounding error.
_ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Function(Detector):
    """A `function` from an image to a Boolean map, or to strengths for Otsu's threshold."""

    function: Callable[[Array], ArrayLike]

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        shape = pixels(image).shape
        # The function gets a copy, so that it cannot change the image for the next detector.
        values = finite(self.function(np.array(image)), "the function's map")
        if values.shape != shape:
            raise ValueError(f"method: the function must return a map of shape {shape}, got {values.shape}")
        return values

    def choose_threshold(self, strength: Array) -> float:
        return 0.5 if ((strength == 0) | (strength == 1)).all() else _otsu(strength)


@dataclass(frozen=True, kw_only=True)
class Settled(Detector):
    """Arrays of cells, ideal or fabricated, that settle with the image as their input.

    Parameters
    ----------
    arrays
        The networks. Each gives a strength as in `analysis.edge_map`, and each pixel takes the maximum.
    like
        The `Pontecorvo` detector whose ``networks(image)`` the arrays were made from. They then get its
        inputs, and their states are thresholded by its rule.
    """

    arrays: Sequence[Network]
    like: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "arrays", tuple(self.arrays))
        if not self.arrays or not all(isinstance(net, Network) for net in self.arrays):
            raise ValueError(
                f"method: expected one or more networks, without their inputs, got {self.arrays!r:.60}"
            )
        if len(shapes := {net.shape for net in self.arrays}) > 1:
            raise ValueError(f"method: the networks must have one shape, got {sorted(shapes)}")
        if len({net.cell.binary for net in self.arrays}) > 1:
            raise ValueError("method: binary and graded cells have no common threshold; use one kind")
        if self.like is not None:
            from cnnsim.edges.pontecorvo.shunting import Pontecorvo

            if not isinstance(self.like, Pontecorvo) or self.like.iterations not in (1, None):
                raise ValueError(
                    f"like: expected detector('pontecorvo') with iterations 1 or None, got {self.like!r:.60}"
                )
            if len(self.arrays) != (needed := 2 * len(self.shape)):
                raise ValueError(f"like: this detector needs {needed} networks, got {len(self.arrays)}")
            if self.threshold is None:
                object.__setattr__(self, "threshold", self.like.threshold)

    @property
    def shape(self) -> Shape:
        """The shape that an image must have."""
        return self.arrays[0].shape

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        from cnnsim.analysis.edge_strength import strength
        from cnnsim.solvers.settle import settle

        if (u := pixels(image)).shape != self.shape:
            raise ValueError(
                f"image: the network has shape {self.shape}, got {u.shape}; build it on Lattice({u.shape})"
            )
        if self.like is not None:
            _, seen = self.like.networks(u)[0]
            states = np.stack([settle(net, seen).state for net in self.arrays])
            return np.asarray(self.like.standardise(states, self.like.moments(states, u)))
        maps = []
        for net in self.arrays:
            found = strength(net, net.pack(settle(net, u).state, "state"))
            flat = not net.cell.binary and found.values.max() <= found.threshold
            maps.append(np.zeros(net.size) if flat else found.values)
        return np.asarray(np.max(maps, axis=0)).reshape(self.shape)

    def choose_threshold(self, strength: Array) -> float:
        if self.like is not None:
            return float(self.like.choose_threshold(strength))
        return 0.0 if self.arrays[0].cell.binary else _otsu(strength)


def adapted(method: Any) -> Detector:
    """The detector for a network, a list of networks or a function."""
    if isinstance(method, Network | list | tuple):
        return Settled(arrays=[method] if isinstance(method, Network) else method)
    if isinstance(method, type) or not callable(method):
        raise ValueError(f"method: expected a name, a Detector, a function or a Network, got {method!r:.60}")
    return Function(function=method)


def _otsu(strength: Array) -> float:
    strength = np.ma.compressed(strength)
    flat = np.ptp(strength) <= _ROUNDING * np.abs(strength).max()
    return float(strength.max() if flat else threshold_otsu(strength))
