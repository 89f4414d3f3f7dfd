"""A linear inequality for the difference of two runs, its M-matrix test, and Halanay's rate.

The proofs are in docs/theory/stability.md.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cnnsim.analysis.convergence.enclosures import MANY_CELLS, Delay, Enclosure
from cnnsim.model.bounds import hull, overlap, point
from cnnsim.model.graph import Wiring
from cnnsim.model.intervals import add, multiply, reciprocal
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Weights
from cnnsim.model.values import Array

#: Without this margin, rounding would make ten times 0.1 count as less than 1.
MARGIN = 1e-12
#: Up to this many cells the M-matrix test is exact. Above it, the search reads about `_MOST_WORK` weights.
_MOST_FACTORED, _MOST_WORK = 2000, 3e7


def halanay_rate(slack: Array, late: Sequence[tuple[Array, Delay]]) -> float:
    """The largest λ with ``λ + Σ strength × (exp(λ delay) - 1) ≤ slack`` in every cell, from below."""
    high = float(slack.min())
    if not late:
        return high

    @np.errstate(all="ignore")
    def allowed(rate: float) -> bool:
        terms = (np.where(strength > 0, strength * delay.excess(rate), 0) for strength, delay in late)
        return bool((rate + sum(terms) <= slack).all())

    low = high
    while low and not allowed(low):
        low, high = low / 4, low
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if allowed(middle) else (low, middle)
    return low


class _Term(NamedTuple):
    """One coupling's share of M: ``diag(factor) × magnitudes × diag(lipschitz)``."""

    factor: Array
    magnitudes: Weights
    lipschitz: Array
    delay: Delay | None

    def times(self, v: Array) -> Array:
        weights, sent = self.magnitudes, self.lipschitz * v
        if isinstance(weights, Stencil) and not weights.lattice.clamps and not np.ptp(sent):
            return np.asarray(self.factor * weights.values.sum(axis=0) * sent)
        return np.asarray(self.factor * weights.apply(sent, self._outside))

    @property
    def _outside(self) -> Array:
        """The virtual cells are the same in both runs."""
        weights = self.magnitudes
        return np.zeros(
            1 if isinstance(weights, Stencil) else weights.matrix.shape[1] - weights.matrix.shape[0]
        )


def _split(weights: Weights, prompt: bool) -> tuple[Array, Weights]:
    """Each cell's `prompt` weight on itself, and the magnitudes of the other weights."""
    if isinstance(weights, Stencil) and math.prod(weights.lattice.shape) > MANY_CELLS:
        own = (np.abs(weights.offsets).sum(axis=1, keepdims=True) == 0) & prompt
        return (weights.values * own).sum(axis=0), weights.with_values(np.abs(weights.values) * ~own)
    magnitudes, own = abs(weights.matrix), weights.matrix.diagonal() * prompt
    return own, Wiring(magnitudes - sparse.diags_array(np.abs(own), shape=magnitudes.shape, format="csr"))


class Comparison:
    """``d|e|/dt ≤ -damping |e| + M |e|`` for the difference e of two runs that lie within `states`.

    M is `growth` on the diagonal plus the `terms`, each of which reads e as late as its coupling does.
    """

    @np.errstate(all="ignore")
    def __init__(self, bounds: Enclosure, states: Array) -> None:
        self.size, self.terms = bounds.net.size, list[_Term]()
        self.leak = (bounds.decay if bounds.additive else bounds.balance(states)[1])[0]
        slopes = {send: bounds.slopes(send, states) for send in {link.send for link in bounds.links}}
        self.lipschitz = max((float(np.abs(a).max()) for a in slopes.values()), default=0.0)
        own = np.zeros(1)
        for link in bounds.links:
            factor, slope = add(link.gain, -multiply(link.shunt, states)[::-1]), slopes[link.send]
            diagonal, magnitudes = _split(link.weights, link.delay is None)
            own = own + multiply(multiply(factor, point(diagonal)), slope)[1]
            self.terms.append(_Term(np.abs(factor).max(0), magnitudes, np.abs(slope).max(0), link.delay))
        self.damping, self.growth = self.leak + np.maximum(-own, 0), np.maximum(own, 0)

    def _others(self, v: Array) -> Array:
        return np.asarray(sum((term.times(v) for term in self.terms), np.zeros(self.size)))

    @np.errstate(all="ignore")
    def ratio(self, v: Array) -> float:
        """The largest ``(M v) / (damping v)``; infinite unless `v` and the damping are positive."""
        if not (v.min() > 0 and self.leak.min() > 0):
            return math.inf
        return float(np.fmin(((self.growth + self._others(v) / v) / self.damping).max(), np.inf))

    @functools.cached_property
    def best(self) -> tuple[Array, float]:
        """A vector v > 0 with its `ratio`, which is below 1 if one was found. Ones are tried first."""
        v = np.ones(self.size)
        if 1 - MARGIN <= (ratio := self.ratio(v)) < math.inf and (self.growth < self.damping).all():
            for other in self._solved() if self.size <= _MOST_FACTORED else self._summed():
                if (found := self.ratio(other)) < ratio:
                    v, ratio = other / other.max(), found
        return v, ratio

    def _solved(self) -> Iterator[Array]:
        """Steps of inverse iteration. They are positive exactly if ``damping - M`` is an M-matrix."""
        v = np.ones(self.size)
        matrix = sparse.diags_array((self.damping - self.growth) * v)
        for factor, magnitudes, lipschitz, _ in self.terms:
            inner = magnitudes.matrix[:, : self.size]
            matrix = matrix - sparse.diags_array(factor * v) @ inner @ sparse.diags_array(lipschitz * v)
        try:
            factors = splu(matrix.tocsc())
        except RuntimeError:
            return
        for _ in range(4):
            if not 0 < (v := factors.solve(self.damping * v / v.max())).min() <= v.max() < np.inf:
                return
            yield v

    def _summed(self) -> Iterator[Array]:
        """A partial sum of Neumann's series for the first step of `_solved`."""
        v = step = np.ones(self.size)
        work = self.size * sum(term.magnitudes.fan_in for term in self.terms)
        for _ in range(int(np.clip(_MOST_WORK / max(work, 1), 8, 1000))):
            step = self._others(step) / (self.damping - self.growth)
            if not (0.1 < step.max() < 1e6 and step.min() < 1):
                break
            v = v + step
        yield v

    def rate(self, v: Array) -> float:
        """The rate at which the largest ``|e| / v`` is proven to fall, if `ratio` is below 1."""
        strengths = [(term.times(v) / v, term.delay) for term in self.terms]
        slack = self.damping * (1 - MARGIN / 2) - self.growth - sum(strength for strength, _ in strengths)
        return halanay_rate(slack, [(strength, delay) for strength, delay in strengths if delay])


def attracting_ranges(bounds: Enclosure, states: Array) -> list[Array]:
    """A range of each state that all runs within `states` enter and never leave; then a narrower one.

    The first includes rest. The list is empty if no range is established.
    """
    found: list[Array] = []
    for _ in range(int(np.clip(2**19 / bounds.net.size, 3, 24))):
        forcing, leak = bounds.balance(states)
        if not leak[0].min() > 0:
            break
        with np.errstate(all="ignore"):
            target = multiply(forcing, reciprocal(leak))
        if not np.isfinite(forcing).all() and not np.isfinite(target := bounds.reversals(states)).all():
            break
        target = hull(target) if bounds.net.size > MANY_CELLS else target
        if not found:
            target = np.array([np.minimum(target[0], 0), np.maximum(target[1], 0)])
        # A run may only approach the exact range, but it enters a wider one.
        room = np.array([[-1], [1]]) * (1e-9 * np.abs(hull(target)).max() + 1e-300)
        width, states = np.diff(states, axis=0).sum(), overlap(target + room, states)
        found[1:] = [states]
        if np.diff(states, axis=0).sum() > 0.99 * width:
            break
    return found
