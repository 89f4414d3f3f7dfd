"""Scores that count right and wrong pixels, or that measure the position of a single edge.

`found` and `truth` are Boolean edge maps. If `found` has an extra first axis of trials, they are pooled.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.values import Array, Shape, finite, not_negative, number


def edge_map(value: ArrayLike, name: str) -> Array:
    """`value` as a Boolean array. Numbers pass if each is 0 or 1."""
    if type(value) is np.ndarray and value.dtype == bool:
        marks = value
    else:
        array = finite(value, name)
        marks = array == 1
        if (other := array[~marks & (array != 0)]).size:
            raise ValueError(
                f"{name}: expected a Boolean edge map, got the value {other[0]:g}; "
                f"threshold it first, as in {name} > 0"
            )
    if not marks.ndim or not marks.size:
        raise ValueError(f"{name}: expected a map of at least one pixel, got shape {marks.shape}")
    return marks


def truth_for(shape: Shape, truth: ArrayLike, name: str) -> Array:
    """`truth` as a Boolean map, checked against the `shape` of one trial or of a stack of trials."""
    marks = edge_map(truth, "truth")
    if marks.shape not in (shape, shape[1:]):
        raise ValueError(
            f"{name} has shape {shape} and truth has {marks.shape}; "
            "they must match, apart from a first axis of trials"
        )
    return marks


class Rates(NamedTuple):
    """The shares of edge pixels (`pd`, detections) and other pixels (`fa`, false alarms) that are marked."""

    pd: float
    fa: float


@dataclass(frozen=True, eq=False, repr=False)
class ROC:
    """A receiver operating characteristic: the `Rates` of ``strength > t`` for each t in `thresholds`.

    The thresholds decrease, so `pd` and `fa` increase. The curve is straight between these points.
    """

    thresholds: Array
    pd: Array
    fa: Array

    @property
    def area(self) -> float:
        """The area under the curve: 1 at best, 0.5 by chance (Pontecorvo 1998, eq. 6.11)."""
        return float(np.trapezoid(np.r_[0, self.pd, 1], np.r_[0, self.fa, 1]))

    @property
    def mop(self) -> Array:
        """The measure of performance at each threshold."""
        return np.asarray((1 + self.pd - self.fa) / 2)

    @property
    def best_threshold(self) -> float:
        """The threshold with the highest measure of performance."""
        return float(self.thresholds[self.mop.argmax()])

    def __repr__(self) -> str:
        return f"ROC(area={self.area:.4f}, best MOP {self.mop.max():.4f} at {self.best_threshold:.4g})"


def roc(strength: ArrayLike, truth: ArrayLike) -> ROC:
    """The probability of detection against the false-alarm rate, over all thresholds of `strength`.

    `strength` is a detector's output before thresholding, and `truth` is the Boolean map of the true edges.

    Examples
    --------
    >>> roc([0.1, 0.4, 0.35, 0.8], [False, False, True, True]).area
    0.75
    """
    values = strengths(strength)
    marks = np.broadcast_to(_require_both_kinds(truth_for(values.shape, truth, "strength")), values.shape)
    edges, others = values[marks], values[~marks]
    edges.sort()
    others.sort()
    below = others[np.maximum(others.searchsorted(edges) - 1, 0)]
    ends = np.array([-np.inf, others[-1]], values.dtype)
    thresholds = np.unique(np.concatenate([edges, below, ends]))
    pd, fa = (1 - kind.searchsorted(thresholds, "right")[::-1] / len(kind) for kind in (edges, others))
    return ROC(thresholds[::-1], pd, fa)


def strengths(strength: ArrayLike) -> Array:
    """`strength` as an array of floats that can be sorted."""
    floats = type(strength) is np.ndarray and strength.dtype.kind == "f" and not np.isnan(strength).any()
    # A detector may mark with infinity the pixels that pass or fail every threshold.
    return np.asarray(strength) if floats else finite(strength, "strength")


def rates(found: ArrayLike, truth: ArrayLike) -> Rates:
    """The probability of detection and the false-alarm rate of an edge map (Pontecorvo 1998, 6.3.3)."""
    right, wrong, missed, size = _count_pixels(found, _require_both_kinds(edge_map(truth, "truth")))
    return Rates(right / (right + missed), wrong / (size - right - missed))


def mop(found: ArrayLike, truth: ArrayLike) -> float:
    """The measure of performance (1 + PD - FA) / 2 (Pontecorvo 1998, eq. 8.1)."""
    pd, fa = rates(found, truth)
    return (1 + pd - fa) / 2


def nsr(found: ArrayLike, truth: ArrayLike) -> float:
    """The noise-to-signal ratio: false and missed edge pixels per right one (Pontecorvo 1998, eq. 2.1).

    It is 0 for a perfect map, and otherwise infinite if no pixel is right.
    """
    right, wrong, missed, _ = _count_pixels(found, truth)
    if not right:
        return math.inf if wrong + missed else 0.0
    return (wrong + missed) / right


def _count_pixels(found: ArrayLike, truth: ArrayLike) -> tuple[int, int, int, int]:
    marks = edge_map(found, "found")
    true = np.broadcast_to(truth_for(marks.shape, truth, "found"), marks.shape)
    right, marked, edges = (int(np.count_nonzero(each)) for each in (marks & true, marks, true))
    return right, marked - right, edges - right, marks.size


def _require_both_kinds(truth: Array) -> Array:
    if truth.all() or not truth.any():
        kind = "every" if truth.any() else "no"
        raise ValueError(f"truth: {kind} pixel is an edge; PD and FA need pixels of both kinds")
    return truth


class Localisation(NamedTuple):
    """Pontecorvo's HR, ESD and EB. `deviation` and `bias` are in samples; a positive bias is rightward."""

    hit_rate: float
    deviation: float
    bias: float


def localisation(positions: ArrayLike, truth: ArrayLike, *, tolerance: float = 0) -> Localisation:
    """The hit rate, standard deviation and bias of the edge `positions` found in many trials.

    These are the measures of Pontecorvo 1998, 5.2.1.

    Parameters
    ----------
    truth
        The true position, or the Boolean map of a signal with one edge.
    tolerance
        A position this many samples from the true one still counts as a hit.

    Examples
    --------
    >>> localisation([100, 100, 102, 102], 100)
    Localisation(hit_rate=0.5, deviation=1.0, bias=1.0)
    """
    found = finite(positions, "positions")
    if np.asarray(positions).dtype == bool:
        raise ValueError("positions: expected the index of the edge in each trial, got a Boolean map")
    if found.ndim > 1 or not found.size:
        raise ValueError(f"positions: expected one index for each trial, got shape {found.shape}")
    if np.ndim(truth):
        marks = edge_map(truth, "truth")
        if marks.ndim != 1 or marks.sum() != 1:
            raise ValueError(
                f"truth: expected a signal with one edge, got {marks.sum()} in shape {marks.shape}; "
                "pass the true position"
            )
        truth = marks.argmax()
    tolerance = not_negative(tolerance, "tolerance")
    error = found - number(truth, "truth")
    return Localisation(float(np.mean(abs(error) <= tolerance)), float(error.std()), float(error.mean()))
