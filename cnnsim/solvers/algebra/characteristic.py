"""The characteristic matrix Δ(s) = sI - J₀ - Σ K_k(s) J_k of a network that is linearised at an equilibrium.

J₀ acts at once. Each J_k acts through a delay, and the diagonal K_k(s) is that delay's transfer function. The
roots of det Δ(s) = 0 play the part of eigenvalues, and are the eigenvalues if there is no delay.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cnnsim.model import dynamics
from cnnsim.model.distributions import Distribution
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array, Shape
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.algebra.delay_filters import Delay
from cnnsim.solvers.algebra.linear import factorised


def delay_of(net: Network, coupling: str) -> Delay:
    """The delay of each cell in a coupling. Raises ``ValueError`` if it varies in time."""
    delay = net.state_delays.get(coupling, 0.0)
    if isinstance(delay, Signal):
        raise ValueError(
            f"the delay of {coupling} varies in time, so the network has no characteristic roots; "
            "give it a constant delay, or use stability"
        )
    spread = isinstance(delay, Distribution)
    means = np.broadcast_to(delay.mean if spread else delay, net.size)
    return Delay(means, delay.with_mean(1.0) if spread else None)


def delays_vary(net: Network) -> bool:
    """Whether the delay of any coupling that carries states varies in time."""
    return any(isinstance(delay, Signal) for delay in net.state_delays.values())


def jacobians(net: Network, x: Array, u: Array) -> list[Any]:
    """J₀ at the packed state `x`, and then the J_k of each coupling in ``net.state_delays``."""
    prompt = dynamics.jacobian(net, x, u, [name for name in net.weights if name not in net.state_delays])
    return [prompt, *(dynamics.jacobian(net, x, u, [name], own=False) for name in net.state_delays)]


def comparison(prompt: Any, *delayed: Any) -> Any:
    """The Jacobian with every coupling made positive. If it is stable, so is the system for any delays."""
    own = sparse.diags_array(prompt.diagonal())
    return sum(map(abs, delayed), abs(prompt - own) + own)


def least_where(holds: Callable[[Array], Array], low: Any, high: Any) -> Array:
    """By bisection, the least values from `low` on at which a condition `holds`, as it does at `high`."""
    for _ in range(52):
        good = holds(middle := (low + high) / 2)
        low, high = np.where(good, low, middle), np.where(good, middle, high)
    return np.asarray(high)


@dataclass(frozen=True, eq=False)
class Characteristic:
    """Δ(s), for cells in an array of this `layout`. Rows follow a packed state."""

    prompt: Any
    delayed: list[tuple[Any, Delay]]
    layout: Shape = ()

    @classmethod
    def of(cls, net: Network, x: Array, u: Array) -> "Characteristic":
        """Linearise `net` at the packed state `x`. Raises ``ValueError`` if a delay varies in time."""
        (prompt, *late), delayed = jacobians(net, x, u), []
        for matrix, name in zip(late, net.state_delays, strict=True):
            means, form = delay_of(net, name)
            means = np.tile(means, len(x))
            at_once = sparse.diags_array(1.0 * (means == 0)) @ matrix
            prompt = prompt + at_once
            if (matrix := matrix - at_once).count_nonzero():
                delayed.append((matrix, Delay(means, form)))
        return cls(prompt, delayed, net.topology.layout)

    @property
    def matrices(self) -> list[Any]:
        """J₀ and each J_k."""
        return [self.prompt, *(matrix for matrix, _ in self.delayed)]

    @property
    def size(self) -> int:
        return int(self.prompt.shape[0])

    def with_matrices(self, matrices: list[Any]) -> "Characteristic":
        """The system with the same delays and other `matrices`."""
        return Characteristic(
            matrices[0], [(m, d) for m, (_, d) in zip(matrices[1:], self.delayed, strict=True)]
        )

    def take(self, rows: Array) -> "Characteristic":
        """The system of these `rows` alone."""
        parts = ((matrix[rows][:, rows], delay) for matrix, delay in self.delayed)
        delayed = [
            (part, delay._replace(means=delay.means[rows] * (abs(part).sum(axis=1) > 0)))
            for part, delay in parts
            if part.count_nonzero()
        ]
        return Characteristic(self.prompt[rows][:, rows], delayed)

    def __call__(self, s: complex) -> Any:
        late = (sparse.diags_array(delay.transfer(s)) @ matrix for matrix, delay in self.delayed)
        return complex(s) * sparse.eye_array(self.size) - sum(late, self.prompt)

    def slope(self, s: complex, vector: Array) -> Array:
        """Δ'(s) times `vector`."""
        total = vector.astype(complex)
        for matrix, delay in self.delayed:
            h = 1e-6 / delay.means.max()
            total -= (delay.transfer(s + h) - delay.transfer(s - h)) / (2 * h) * (matrix @ vector)
        return total

    def null_vectors(self, s: complex, start: Array | None = None) -> tuple[Array, Array]:
        """Unit vectors with Δ right = 0 and leftᵀ Δ = 0 at a root `s`, by inverse iteration."""
        # The offset keeps Δ from being exactly singular.
        solve = factorised(self(s + (1e-9 + 1e-9j) * (abs(s) + self.slowest))).solve
        right = np.random.default_rng(0).standard_normal(self.size) + 0j if start is None else start + 0j
        for _ in range(2):
            right = _unit(solve(right))
        return right, _unit(solve(_unit(solve(right.conj(), "T")), "T"))

    @cached_property
    def _discs(self) -> tuple[Array, Array, list[Array]]:
        """For each row: its diagonal entry in J₀, the sum of its others, and its sum in each J_k."""
        own, (prompt, *late) = self.prompt.diagonal(), (abs(matrix).sum(axis=1) for matrix in self.matrices)
        return own, np.maximum(prompt - abs(own), 0), late

    @cached_property
    def slowest(self) -> float:
        """The least absolute row sum that is not zero: a rate against which a root near zero is measured."""
        own, prompt, late = self._discs
        sums = abs(own) + prompt + sum(late)
        return float(sums[sums > 0].min()) if sums.any() else 1.0

    def _radii(self, real: Any) -> Array:
        """A root with at least this real part lies within one row's radius of its diagonal (Gershgorin)."""
        _, prompt, late = self._discs
        return sum(
            (row * delay.gain(real) for row, (_, delay) in zip(late, self.delayed, strict=True)), prompt
        )

    @cached_property
    def row_limits(self) -> Array:
        """For each row, the largest real part of a root in its disc."""
        own = self._discs[0].real
        high = np.maximum(own + self._radii(0.0), 0 if self.delayed else -np.inf)
        return least_where(lambda real: own + self._radii(real) <= real, own, high) if self.delayed else high

    def radius(self, real: float) -> float:
        """A bound on the modulus of every root with at least this real part."""
        own, radii, reached = self._discs[0], self._radii(real), self.row_limits >= real
        heights = abs(own.imag) + np.sqrt(np.maximum(radii**2 - np.maximum(real - own.real, 0) ** 2, 0))
        widths = np.maximum(abs(self.row_limits), abs(np.maximum(real, own.real - radii)))
        return float(np.hypot(heights, widths)[reached].max(initial=0))

    def comparison_bound(self) -> float:
        """A bound on the real parts of the roots, from the abscissa of the `comparison` matrix."""
        worst = comparison(*self.matrices)
        if (bound := spectrum.abscissa(worst).value) >= 0:
            return bound
        # At the real part r, the delays multiply the non-negative matrix worst + c I by at most their gain.
        c = -float(worst.diagonal().min())

        def holds(real: Array) -> Array:
            gain = max((delay.gain(real).max() for _, delay in self.delayed), default=1.0)
            return np.asarray(gain * (bound + c) - c <= real)

        return float(least_where(holds, bound, 0.0))

    def with_filters(self, radius: float) -> tuple[Any, Array]:
        """A matrix whose eigenvalues within `radius` are the roots, and the row that each state serves.

        Every row of each J_k passes through a filter of its own, whose states come last.
        """
        blocks: list[list[Any]] = [[None] * len(self.matrices) for _ in self.matrices]
        blocks[0][0], owners = self.prompt, [np.arange(self.size)]
        for k, (matrix, delay) in enumerate(self.delayed, 1):
            (inner, into, out), rows = delay.filter(radius), np.flatnonzero(delay.means)
            speeds = sparse.diags_array(1 / delay.means[rows])
            blocks[k][k] = sparse.kron(speeds, inner, "csr")
            blocks[k][0] = sparse.kron(speeds @ matrix[rows], into[:, None], "csr")
            blocks[0][k] = sparse.kron(sparse.eye_array(self.size, format="csc")[:, rows], out[None], "csr")
            owners.append(rows.repeat(len(out)))
        return sparse.block_array(blocks, format="csr"), np.concatenate(owners)


def _unit(vector: Array) -> Array:
    vector = vector / np.abs(vector).max()
    return np.asarray(vector / np.linalg.norm(vector))
