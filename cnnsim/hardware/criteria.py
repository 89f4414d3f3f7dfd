"""When a chip counts as working."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cnnsim.analysis import edges
from cnnsim.hardware import process
from cnnsim.model.network import Network
from cnnsim.model.values import Array

# Where the ideal array has no edge to set a threshold, a step of this share of its peak counts as one.
_FALSE_EDGE = 0.1


@dataclass(frozen=True)
class SameEdges:
    """A chip works if its edge map, or for Chua-Yang cells the sign of its output, is the ideal array's.

    Parameters
    ----------
    margin
        Cells whose ideal edge strength is within this share of the threshold may go either way. A
        photograph has cells at any distance from it, so with no margin no chip would pass.
    share
        The share of all cells that may be wrong besides.
    """

    margin: float = 0.25
    share: float = 0.0

    def __post_init__(self) -> None:
        process.share(self.margin, "SameEdges.margin")
        process.share(self.share, "SameEdges.share")

    def judge(self, net: Network, ideal: Array, chips: Array) -> Array:
        """For packed states, one after another, whether each works."""
        wanted = edges.strength(net, ideal)
        if not net.cell.binary and not (wanted.values > wanted.threshold).any():
            wanted = wanted._replace(threshold=_FALSE_EDGE * wanted.peak)
        slack = max(self.margin * wanted.threshold, 1e-6 * wanted.peak)
        differs = (edges.contrast(net, chips[:, 0]) > wanted.threshold) != (wanted.values > wanted.threshold)
        wrong = (differs & (np.abs(wanted.values - wanted.threshold) >= slack)).sum(axis=1)
        return np.asarray(wrong <= self.share * net.size)


@dataclass(frozen=True)
class Within:
    """A chip works if no state is further from the ideal array's than `tolerance` times its peak."""

    tolerance: float

    def __post_init__(self) -> None:
        process.share(self.tolerance, "Within.tolerance", np.inf)

    def judge(self, net: Network, ideal: Array, chips: Array) -> Array:
        """As `SameEdges.judge`."""
        return deviation(ideal, chips) <= self.tolerance


#: A function gets a chip's state and the ideal array's, and says whether the chip works.
Criterion: TypeAlias = SameEdges | Within | Callable[[Array, Array], bool]


def judge(criterion: Criterion, net: Network, ideal: Array, chips: Array) -> Array:
    """For packed states, one after another, whether each meets `criterion`."""
    if isinstance(criterion, SameEdges | Within):
        return criterion.judge(net, ideal, chips)
    wanted = net.unpack(ideal.copy())
    verdicts = np.array([criterion(state, wanted) for state in net.unpack(chips.copy())])
    if verdicts.shape != (len(chips),) or verdicts.dtype != bool:
        raise ValueError(f"criterion: must return one True or False for a chip, got {verdicts[0]!r:.60}")
    return verdicts


def deviation(ideal: Array, chips: Array) -> Array:
    """Each chip's largest distance from the ideal array, over the ideal's peak if it has one."""
    peak = np.abs(ideal).max(axis=1)
    return np.asarray((np.abs(chips - ideal).max(axis=2) / np.where(peak, peak, 1)).max(axis=1))
