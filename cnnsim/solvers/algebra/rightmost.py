"""The rightmost eigenvalue of a large sparse matrix without symmetry.

Arnoldi's method on (σ - M)⁻¹ finds the eigenvalues near the shift σ, and also shows where there are none. Its
last basis vector is p((σ - M)⁻¹) v for a known polynomial p, and has length 1. So an eigenvalue with the unit
left vector y has |p| ≤ 1 / |yᴴv|, however far M is from normal. The start v is random, so |yᴴv| is almost
never tiny, and the points at which |p| is large are excluded. Each new shift is put at the rightmost point
that is not yet excluded, until that point meets an eigenvalue.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cnnsim.model.values import Array
from cnnsim.parallel.interruption import checkpoint
from cnnsim.solvers.algebra.linear import factorised

# The length of a run of Arnoldi's method, and the most shifts.
_STEPS, _MOST_SHIFTS = 50, 24
# The chance that a random start has so little of an eigenvector that one run excludes its eigenvalue.
_RISK = 1e-5
_RTOL, _WORST_CONDITION = 2e-4, 1e6


class Rightmost(NamedTuple):
    """A `bound` on the real parts. If an eigenvalue is shown to reach it, also that `value`."""

    bound: float
    value: complex | None = None


class _Arnoldi:
    """One run of Arnoldi's method on `solve`, which is (`shift` - M)⁻¹. `values` estimate those of M."""

    def __init__(self, solve: Callable[[Array], Array], shift: complex, start: Array, norm: float) -> None:
        steps = min(_STEPS, len(start))
        basis, projection = (
            np.empty((steps + 1, len(start)), start.dtype),
            np.zeros((steps + 1, steps), complex),
        )
        basis[0] = start / np.linalg.norm(start)
        for k in range(steps):
            checkpoint()
            vector = solve(basis[k])
            for _ in range(2):
                overlap = (basis[: k + 1] @ vector.conj()).conj()
                vector -= overlap @ basis[: k + 1]
                projection[: k + 1, k] += overlap
            projection[k + 1, k] = length = max(float(np.linalg.norm(vector)), 1e-300)
            if length <= 1e-14 * np.abs(projection[: k + 1, k]).max():
                break
            basis[k + 1] = vector / length
        square = projection[: k + 1, : k + 1]
        self._inverted, self._vectors = np.linalg.eig(square if np.iscomplexobj(start) else square.real)
        self._log_lengths = np.log(projection.diagonal(-1)[: k + 1].real).sum()
        self._shares = np.abs(np.linalg.lstsq(self._vectors, np.eye(k + 1)[0], rcond=1e-30)[0])
        self._least, self._norm = _RISK / np.sqrt(len(start)), norm
        self.shift, self.basis, self.values = shift, basis[: k + 1], shift - 1 / self._inverted

    def vector(self, near: complex) -> Array:
        """The unit Ritz vector whose value is nearest."""
        weights = self._vectors[:, np.abs(self.values - near).argmin()]
        return np.asarray(weights.real @ self.basis + 1j * (weights.imag @ self.basis))

    @np.errstate(all="ignore")
    def excludes(self, points: Array) -> Array:
        """Whether each point is shown not to be an eigenvalue, allowing for the rounding of the solves."""
        inverted = 1 / (self.shift - points)
        distances = np.abs(inverted[:, None] - self._inverted)
        share = np.exp(self._log_lengths - np.log(distances).sum(axis=1))
        noise = 1e-16 * np.abs(self._inverted).max() * (1 + self._norm * np.abs(inverted))
        return np.asarray(
            (share + noise * (self._shares / distances).sum(axis=1) < self._least) | (points == self.shift)
        )


def rightmost(matrix: Any, right: float, height: float, enough: float = -np.inf) -> Rightmost:
    """Search a real `matrix` whose eigenvalues have real parts up to `right`, and imaginary up to `height`.

    The search stops early at a bound that is below `enough`.
    """
    size, norms = matrix.shape[0], abs(matrix).sum(axis=1)
    rng, floor, norm = np.random.default_rng(0), 1e-3 * float(norms.min()), float(norms.max())
    runs: list[_Arnoldi] = []
    # From this distance the first run sees the whole height about equally well.
    bound, shift = right, complex(max(right, min(right, 0) + height / 2) + _RTOL * max(abs(right), floor))
    for _ in range(_MOST_SHIFTS):
        real = shift if shift.imag else shift.real
        try:
            factors = factorised(real * sparse.eye_array(size) - matrix)
        except RuntimeError:
            break
        runs.append(run := _Arnoldi(factors.solve, shift, rng.standard_normal(size).astype(type(real)), norm))
        estimates = _remaining(runs, np.concatenate([r.values.real + 1j * abs(r.values.imag) for r in runs]))
        slack = _RTOL * max(abs(bound), floor)
        estimates = estimates[(estimates.real <= bound + slack) & (estimates.imag <= height + slack)]
        if not len(estimates):
            # A distant run may have no Ritz value in the region yet, so aim at the nearest points of it.
            estimates = np.minimum(run.values.real, bound) + 1j * np.minimum(abs(run.values.imag), height)
        best = complex(estimates[estimates.real.argmax()])
        tolerance = _RTOL * max(abs(best.real), floor)
        edge = _edge(runs, estimates, max(bound - best.real, tolerance), tolerance, height)
        if (bound := min(bound, edge.real)) < enough:
            break
        if bound - best.real <= tolerance:
            found = _vouched_for(matrix, factors, run, best, tolerance, norm)
            if found is not None or abs(shift - best) <= 4 * tolerance:
                return Rightmost(bound, found)
            edge = best + tolerance
        # A real shift costs less. It serves as well if the edge is near the real axis, and far from the last.
        gap = min(edge.real - best.real, abs(shift - edge.real))
        shift = complex(edge.real, edge.imag * (edge.imag > 2 * gap))
        if shift == run.shift:
            break
        run.basis = run.basis[:0].copy()
    return Rightmost(bound)


def _remaining(runs: list[_Arnoldi], points: Array) -> Array:
    """The `points` that no run excludes. The eigenvalues come in conjugate pairs."""
    for run in runs:
        points = points[~run.excludes(points)]
        if run.shift.imag:
            points = points[~run.excludes(points.conj())]
    return points


def _edge(runs: list[_Arnoldi], estimates: Array, width: float, tolerance: float, height: float) -> complex:
    """A point just past the rightmost one that is not excluded, within `width` of the best estimate.

    The regions that remain surround Ritz values, so the grid is finest around those.
    """
    best = estimates[estimates.real.argmax()]
    offsets = np.geomspace(tolerance / 2, width, 2 + int(3 * np.log(2 * width / tolerance)))
    around = np.outer([-1, 1], np.geomspace(tolerance / 2, max(height, tolerance), 40)).ravel()
    heights = np.unique(
        np.r_[estimates.imag, best.imag + around, np.linspace(0, height, 100)].clip(0, height)
    )
    heights = np.r_[heights, (heights[1:] + heights[:-1]) / 2]
    for k in reversed(range(len(offsets))):
        if len(left := _remaining(runs, best.real + offsets[k] + 1j * heights)):
            nearest = left[np.abs(left - best).argmin()]
            return complex(best.real + offsets[min(k + 1, len(offsets) - 1)], nearest.imag)
    return complex(best + offsets[0])


def _vouched_for(
    matrix: Any, factors: Any, run: _Arnoldi, near: complex, tolerance: float, norm: float
) -> complex | None:
    """The eigenvalue `near` there, if the residuals of both its vectors times its condition are small."""
    right = run.vector(near)
    if np.linalg.norm(matrix @ right - near * right) > tolerance:
        return None
    # Starting from the right vector selects its partner among the left vectors of a repeated eigenvalue.
    start = right.conj() if run.shift.imag else right.real + right.imag
    left = _Arnoldi(lambda v: factors.solve(v, "T"), run.shift, start, norm).vector(near)
    if (overlap := abs(left @ right)) < 1 / _WORST_CONDITION:
        return None
    value = complex(left @ (matrix @ right) / (left @ right))
    residuals = (np.linalg.norm(m @ v - value * v) for m, v in ((matrix, right), (matrix.T, left)))
    if max(*residuals, abs(value - near) * overlap) > tolerance * overlap:
        return None
    return value if near.imag > tolerance else complex(value.real)
