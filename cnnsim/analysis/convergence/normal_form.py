"""The leading nonlinear terms at a bifurcation, which tell its kind and whether it is supercritical.

Near a simple root iω, the amplitude z of the critical mode obeys dz/dt = iωz + a z² + c z|z|² + ..., where a
matters only for ω = 0 (Kuznetsov, Elements of Applied Bifurcation Theory). The coefficients are found by
harmonic balance: the rates are sampled along a small oscillation, and each harmonic of a neighbour sum is
delayed by its transfer function. A sign counts only if three amplitudes give the same coefficient.
"""

from collections.abc import Callable

import numpy as np

from cnnsim.analysis.convergence.continuation import Point
from cnnsim.model import dynamics
from cnnsim.model.values import Array
from cnnsim.solvers.algebra.characteristic import delay_of
from cnnsim.solvers.algebra.linear import factorised

_PHASES = np.exp(2j * np.pi * np.arange(8) / 8)[:, None]
_AMPLITUDES = 1e-4 * 2.0 ** np.arange(13)


class NormalForm:
    """The mode of the simple `root` at `point`, whose rough shape is `vector`."""

    def __init__(self, point: Point, root: complex, vector: Array) -> None:
        self._point, self._s = point, 1j * root.imag
        right, left = point.system.null_vectors(root, vector)
        sizes = np.abs(point.x).max(axis=1)
        # An equilibrium at rest has no size of its own.
        sizes = np.where(sizes > 1e-9, sizes, 1.0).repeat(point.net.size)
        self._right = right / (right / sizes)[np.abs(right / sizes).argmax()]
        self._left = left / (left @ point.system.slope(root, self._right))
        offset = 1e-7 * point.system.slowest
        self._solvers = [factorised(point.system(n * self._s + offset)).solve for n in (0, 2)]

    def _harmonics(self, change: Array) -> Array:
        """The Fourier coefficients of the rates, when the state has this `change` at each phase."""
        net, u, x = self._point.net, self._point.u, self._point.x
        states = x + change.reshape(-1, *x.shape)
        sums = np.fft.rfft([dynamics.sums(net, state, u) for state in states], axis=0)
        for c, name in enumerate(net.weights):
            sums[:, c] *= delay_of(net, name).transfer(self._s * np.arange(len(sums))[:, None])
        pairs = zip(states, np.fft.irfft(sums, axis=0), strict=True)
        rates = [dynamics.table(net, net.cell.equation.rates, state, u, total) for state, total in pairs]
        return np.fft.rfft(np.reshape(rates, change.shape), axis=0) / len(change)

    def _wave(self, amplitude: float) -> Array:
        return np.asarray(2 * amplitude * (_PHASES * self._right).real)

    def _quadratic(self, amplitude: float) -> float:
        second = self._harmonics(self._wave(amplitude))[2] / amplitude**2
        # Under a symmetry the terms cancel, and leave only the error of the vectors.
        total = float((self._left @ second).real)
        return total if abs(total) > 1e-5 * np.abs(self._left) @ np.abs(second) else 0.0

    def _first_harmonic(self, amplitude: float) -> complex:
        wave = self._wave(amplitude)
        forces = self._harmonics(wave)
        forces[0] -= self._harmonics(0 * wave)[0]
        mean, second = (
            self._beside_mode(solve, force)
            for solve, force in zip(self._solvers, forces[[0, 2]], strict=True)
        )
        wave = wave + mean.real + 2 * (_PHASES**2 * second).real
        return complex(self._left @ self._harmonics(wave)[1] / amplitude)

    def _beside_mode(self, solve: Callable[[Array], Array], force: Array) -> Array:
        """The response to a `force`. At a real root that is unbounded in the mode, which is left out."""
        if self._s:
            return solve(force)
        driven = self._point.system.slope(0, self._right)
        response = solve(force - driven * (self._left @ force))
        return np.asarray(response - self._right * (self._left @ self._point.system.slope(0, response)))

    def _cubic(self, amplitude: float) -> float:
        change = (self._first_harmonic(amplitude) - self._first_harmonic(amplitude / 2)) / (
            0.75 * amplitude**2
        )
        return change.real if abs(change.real) > 1e-5 * abs(change) else 0.0

    def has_quadratic_term(self) -> bool:
        """Whether a real root's coefficient a is shown not to be zero."""
        return bool(_common_sign(self._quadratic))

    def cubic_sign(self) -> int:
        """The sign of the real part of c, or 0 if it cannot be established."""
        return _common_sign(self._cubic)


@np.errstate(all="ignore")
def _common_sign(coefficient: Callable[[float], float]) -> int:
    """The sign at the smallest three amplitudes that agree. Rounding and higher terms vary with amplitude."""
    values: list[float] = []
    for amplitude in _AMPLITUDES.tolist():
        values.append(coefficient(amplitude))
        if len(values) >= 3 and np.ptp(values[-3:]) < 0.02 * abs(values[-1]):
            return int(np.sign(values[-1]))
    return 0
