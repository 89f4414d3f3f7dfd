"""The rightmost roots of a characteristic equation, with or without delays.

A delayed system has infinitely many roots, but those right of any line lie in a disc whose radius is known.
Each delay is replaced by a filter that is accurate throughout that disc, so none of them is missed. The
eigenvalues of the resulting matrix are then refined by Newton's method on the exact equation.
"""

from typing import Any, NamedTuple

import numpy as np

from cnnsim.model.values import Array
from cnnsim.parallel.interruption import checkpoint
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.algebra.characteristic import Characteristic, least_where
from cnnsim.solvers.algebra.decoupling import decouple

# With its filters, a block is solved densely up to this size, and a larger one is first searched.
_DENSE = 400
# The most states and entries in a block with its filters, and the most entries in a stack of small blocks.
_MOST_STATES, _MOST_ENTRIES, _STACKED = 40_000, 3e6, 2e4
#: The relative error of a Jacobian at a settled state.
_SLOPE_ERROR = 1e-7


class Root(NamedTuple):
    """A root, its vector as a flat packed state, and how far the error of the Jacobians could move it."""

    value: complex
    vector: Array
    margin: float


class Roots(NamedTuple):
    """The rightmost roots that were `found`, in order. No other root has a real part above `bound`."""

    found: list[Root]
    bound: float

    @property
    def values(self) -> Array:
        return np.array([root.value for root in self.found], complex)

    @property
    def abscissa(self) -> spectrum.Extreme:
        return spectrum.Extreme(self.found[0].value.real if self.found else self.bound, bool(self.found))

    def side(self, system: Characteristic) -> int:
        """The sign of the `abscissa`, or 0 if it is uncertain."""
        if not self.found:
            return -int(self.bound < -_SLOPE_ERROR * system.slowest)
        return int(np.sign(self.found[0].value.real) * (abs(self.found[0].value.real) > self.found[0].margin))


def rightmost_roots(system: Characteristic, k: int = 1, least: float = -np.inf) -> Roots:
    """Up to `k` rightmost roots whose real parts exceed `least`; fewer if the others cost too much."""
    parts, labels, restore = decouple(system)
    limits, sizes = np.full(labels.max() + 1, -np.inf), np.bincount(labels)
    np.maximum.at(limits, labels, parts.row_limits)
    found: list[Root] = []
    waiting, bound, count = np.argsort(-limits, kind="stable"), least, 8
    # The discs bound each block's roots, so most blocks need not be solved.
    while len(waiting := waiting[limits[waiting] > bound]):
        count = min(4 * count, max(int(_STACKED / (4 * sizes[waiting[0]]) ** 2), 1))
        chosen = waiting[sizes[waiting] == sizes[waiting[0]]][:count]
        rows, waiting = np.flatnonzero(np.isin(labels, chosen)), waiting[~np.isin(waiting, chosen)]
        more, below = _Stack(parts.take(rows), labels[rows]).roots(k, bound)
        for members, root in more:
            vector = np.zeros(system.size, complex)
            vector[rows[members]] = root.vector
            found.append(root._replace(vector=vector))
        found = _in_order(found)[:k]
        bound = max(bound, below, found[-1].value.real if len(found) == k else bound)
    found = [r._replace(vector=restore(r.vector)) for r in found if r.value.real >= bound - 1e-2 * r.margin]
    return Roots(found, min(bound, system.comparison_bound()) if bound > least and not found else bound)


def _in_order(roots: list[Root]) -> list[Root]:
    """Largest real part first. Of a conjugate pair, whose real parts may differ by rounding, the upper."""
    return sorted(roots, key=lambda root: -root.value.real - 1e-3 * root.margin * np.sign(root.value.imag))


class _Stack:
    """A `system` whose blocks, given by each row's label, have the same size."""

    def __init__(self, system: Characteristic, labels: Array) -> None:
        self.system, self.labels = system, np.unique(labels, return_inverse=True)[1]
        self.limit, self.rows = float(system.row_limits.max()), int(np.bincount(self.labels)[0])

    def orders(self, real: float) -> Array:
        """The order that each filter needs for the roots with at least this real part."""
        radius = self.system.radius(real)
        return np.array([delay.order(radius) for _, delay in self.system.delayed])

    def affordable(self, real: float, most: float = np.inf) -> bool:
        """Whether filters for this real part are small enough, with a total order of at `most` so much."""
        orders, blocks = self.orders(real), self.labels.max() + 1
        states = self.rows * (1 + orders.sum())
        dense = states <= spectrum.MOST_DENSE and blocks * states**2 <= 20 * spectrum.MOST_DENSE**2
        sparse = states <= _MOST_STATES and blocks * self.rows * (orders**2).sum() <= _MOST_ENTRIES
        return bool(orders.sum() <= most and (dense or (sparse and blocks == 1) or not len(orders)))

    def reach(self, wanted: float, most: float = np.inf) -> float:
        """The real part nearest to `wanted` for which the filters are affordable."""
        if self.affordable(wanted, most):
            return wanted
        return float(
            least_where(lambda real: np.array(self.affordable(float(real), most)), wanted, self.limit)
        )

    def roots(self, k: int, least: float) -> tuple[list[tuple[Array, Root]], float]:
        """Up to `k` roots above `least`, each with its block's rows, and a bound on the roots left out."""
        real = self.reach(max(least, min(self.limit, 0.0)))
        if not self.affordable(real):
            return [], self.limit
        ample = 2 * self.orders(real).sum() + 60
        while True:
            checkpoint()
            values, blocks, unknown = self._eigenvalues(real, k, least)
            order, wanted = self.orders(real).sum(), max(least, unknown, *values[:k].real[-1:])
            if self.orders(wanted).sum() <= order:
                real = min(real, wanted)
                break
            # A system may have fewer than k roots, so once it has one the filters must not grow for ever.
            lower = self.reach(wanted, min(2 * order, ample if (values.real >= real).any() else np.inf))
            if self.orders(lower).sum() <= order:
                break
            real = lower
        found: list[tuple[Array, Root]] = []
        bound = max(real, unknown)
        for value, block in zip(values[:k], blocks, strict=False):
            if value.real < max(bound, least):
                break
            members = np.flatnonzero(self.labels == block)
            if not (root := _refined(part := self.system.take(members), value)):
                # A filter has modes of its own at its poles. Any other value here cannot be trusted.
                harmless = found or any(delay.near_pole(value) for _, delay in part.delayed)
                return found, float(value.real) if harmless else self.limit
            found.append((members, root))
        if len(found) == len(values) and unknown == -np.inf and self.affordable(-1e100):
            return found, -np.inf
        return found, min([bound, *(root.value.real for _, root in found)])

    def _eigenvalues(self, real: float, k: int, least: float) -> tuple[Array, Array, float]:
        """The rightmost eigenvalues with filters for `real`, their blocks, and a bound on any not found."""
        radius = self.system.radius(real)
        matrix, owners = self.system.with_filters(radius)
        labels = self.labels[owners]
        sizes = np.bincount(labels)
        large = sizes.max() > spectrum.MOST_DENSE
        if large or (len(sizes) == k == 1 and len(labels) > _DENSE and matrix.nnz < 50 * len(labels)):
            limits = {"right": self.limit, "height": radius} if self.system.delayed else {}
            bound, value = spectrum.search(matrix, least, links=sum(map(abs, self.system.matrices)), **limits)
            if value is not None:
                pair = np.array([value, value.conjugate()] if value.imag else [value])
                return pair, np.zeros(2, int), value.real
            if large or bound < least:
                return np.empty(0, complex), np.empty(0, int), bound
        values, blocks = _stacked_eigenvalues(matrix, labels)
        # Beyond the radius the filters are inaccurate, and give eigenvalues that are not roots.
        kept = np.flatnonzero(
            (values.real < real) | (np.abs(values) <= 1.01 * radius + 1e-6 * self.system.slowest)
        )
        kept = kept[np.argsort(-values[kept].real - 1e-11 * values[kept].imag, kind="stable")]
        return values[kept], blocks[kept], -np.inf


def _stacked_eigenvalues(matrix: Any, labels: Array) -> tuple[Array, Array]:
    """All eigenvalues of a block-diagonal matrix, and the label of each."""
    sizes, values, blocks = np.bincount(labels)[labels], [], []
    for size in np.unique(sizes).tolist():
        members = np.flatnonzero(sizes == size)
        members = members[np.argsort(labels[members], kind="stable")]
        values.append(np.linalg.eigvals(spectrum.stacked(matrix, members, size)).ravel().astype(complex))
        blocks.append(labels[members])
    return np.concatenate(values), np.concatenate(blocks)


@np.errstate(all="ignore")
def _refined(system: Characteristic, s: complex) -> Root | None:
    """Newton's method on the exact equation. None if `s` is not a root, or is sensitive to rounding."""
    try:
        right, left = system.null_vectors(s)
    except RuntimeError:
        return None
    scale, slope = abs(s) + 1e-3 * system.slowest, left @ system.slope(s, right)
    step = left @ (system(s) @ right) / slope
    s = s - step if abs(step) < 1e-4 * scale else s
    sizes = [abs(matrix) @ np.abs(right) for matrix in system.matrices]
    gains = [1.0, *(np.abs(delay.transfer(s)) for _, delay in system.delayed)]
    terms = np.abs(left) @ sum(gain * size for gain, size in zip(gains, sizes, strict=True))
    residual = np.linalg.norm(system(s) @ right)
    if not (
        residual <= 1e-5 * (scale + np.linalg.norm(sum(sizes))) and 1e-16 * terms <= 2e-4 * scale * abs(slope)
    ):
        return None
    # A double root has no slope, and moves by the square root of the error.
    margin = float(terms * min(_SLOPE_ERROR / abs(slope), _SLOPE_ERROR**0.5))
    return Root(complex(s.real, s.imag * (abs(s.imag) > 1e-2 * margin)), right, margin)
