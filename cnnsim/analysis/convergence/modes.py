"""How fast small disturbances decay or grow: the slowest eigenmodes, and the largest Lyapunov exponent."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import linalg

from cnnsim import memory
from cnnsim.analysis.convergence.verdicts import ode_stability, stability
from cnnsim.errors import NotSettled
from cnnsim.model import dynamics
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, positive
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.algebra.characteristic import Characteristic
from cnnsim.solvers.algebra.roots import rightmost_roots
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.results import Axes
from cnnsim.solvers.steady.limiter import true_roots, with_soft_limits
from cnnsim.solvers.steady.nonsmooth import state_scales

_DENSE = 400


@dataclass(frozen=True, eq=False, repr=False)
class Modes:
    """The result of `slowest_modes`.

    Attributes
    ----------
    eigenvalues
        Eigenvalues of the Jacobian, or with delays the characteristic roots, per unit of time. The largest
        real part comes first.
    shapes
        Their eigenvectors, each with the shape of the state and a peak of 1.
    """

    eigenvalues: Array
    shapes: Array
    axes: Axes

    def plot(self) -> Any:
        """A Matplotlib figure of the shapes' first state."""
        from cnnsim.plot.runs import modes_figure

        shapes = self.shapes.real.reshape(len(self.shapes), *self.axes.layout, -1)[..., 0]
        return modes_figure(self.eigenvalues, shapes, self.axes.physical)

    def __repr__(self) -> str:
        return f"Modes(eigenvalues={np.array2string(self.eigenvalues, precision=5)})"


def slowest_modes(net: Network, input: Input, k: int = 4, *, x0: ArrayLike | None = None) -> Modes:
    """Find the `k` modes that decay most slowly at the equilibrium reached from `x0` (by default, rest).

    If the coupling runs one way, a mode's shape covers the cells that produce it, not those downstream.

    Raises
    ------
    NotSettled
        If the run reaches no equilibrium.
    ValueError
        If the network is too large or ill-conditioned for `k` reliable modes, or if a delay varies in time.
    """
    k, report = count(k, "k", 1), stability(net, input, x0=x0)
    if isinstance(report.end, NotSettled):
        raise report.end
    x = net.pack(report.equilibrium)
    soft = with_soft_limits(net, x, report.u)
    blocks = None if net.state_delays else spectrum.Blocks(report.jacobian)
    if blocks and blocks.sizes[~blocks.symmetric].max(initial=0) <= spectrum.MOST_DENSE:
        values, vectors = _eigenmodes(blocks, k)
    else:
        roots = rightmost_roots(Characteristic.of(soft, x, report.u), k)
        if len(roots.found) < k and roots.bound > -np.inf:
            fewer = f"k={len(roots.found)}, " * bool(roots.found)
            raise ValueError(
                f"slowest_modes: only {len(roots.found)} of the {k} slowest modes can be found reliably, and "
                f"the others have real parts of at most {roots.bound:.4g}; use {fewer}a smaller array, or "
                "stability(...).abscissa for a bound"
            )
        values, vectors = roots.values, np.array([root.vector for root in roots.found])
    if real := not values.imag.any():
        values = values.real
    values = true_roots(soft, values)
    return Modes(values, np.array([mode_shape(net, vector, real) for vector in vectors]), Axes.of(net))


def mode_shape(net: Network, vector: Array, real: bool) -> Array:
    """A mode's packed `vector` in the shape of the state, with a peak of 1. A `real` root has a real mode."""
    vector = vector / vector[np.abs(vector).argmax()]
    shape = net.shape if len(net.rest) == 1 else (*net.shape, -1)
    return np.reshape((vector.real if real else vector).reshape(-1, net.size).T, shape)


def _eigenmodes(blocks: spectrum.Blocks, k: int) -> tuple[Array, Array]:
    found: list[tuple[complex, Array, Array]] = []
    # Gershgorin's discs bound each block's eigenvalues, so most blocks need not be solved.
    limits = np.full(blocks.labels.max() + 1, -np.inf)
    np.maximum.at(limits, blocks.labels, spectrum.disc_ends(blocks.matrix))
    order = np.argsort(blocks.labels, kind="stable")
    starts = np.r_[0, np.cumsum(np.bincount(blocks.labels))]
    for label in np.argsort(-limits, kind="stable"):
        if len(found) == k and limits[label] <= found[-1][0].real:
            break
        members = order[starts[label] : starts[label + 1]]
        values, vectors = _block_modes(blocks, members, k)
        found += [(value, members, vector) for value, vector in zip(values, vectors.T, strict=True)]
        found = sorted(found, key=lambda mode: (-mode[0].real, -mode[0].imag))[:k]
    shapes = np.zeros((len(found), len(blocks.sizes)), complex)
    for shape, (_, members, vector) in zip(shapes, found, strict=True):
        shape[members] = vector
    return np.array([mode[0] for mode in found]), shapes


def _block_modes(blocks: spectrum.Blocks, members: Array, k: int) -> tuple[Array, Array]:
    block = blocks.scaled[members][:, members]
    if not blocks.symmetric[members[0]]:
        values, vectors, trusted = spectrum.dense(block.toarray(), k, vectors=True)
        if not trusted:
            raise ValueError(
                f"slowest_modes: {len(members):,} coupled states are so far from normal that their "
                "eigenvectors cannot be trusted; use a smaller array, or stability(...).abscissa for a bound"
            )
    elif len(members) <= max(_DENSE, 2 * k):
        values, vectors = (part[..., -k:] for part in np.linalg.eigh(block.toarray()))
    else:
        values, vectors = _sparse_modes(block, k)
    log_scale = blocks.log_scale[members]
    return values, vectors * np.exp(log_scale.min() - log_scale)[:, None]


def _sparse_modes(block: Any, k: int) -> tuple[Array, Array]:
    """At least the `k` largest eigenpairs of a symmetric block, by shift-and-invert.

    Plain ARPACK is slower once it too searches for repeated eigenvalues, above all on a uniform array.
    """
    size, top = block.shape[0], spectrum.largest(block).high
    memory.require(60 * size * np.log2(size) + 200 * size * k, "slowest_modes", "use a smaller array")
    gap = 1e-4 * abs(top) + 1e-8 * abs(block).sum(axis=1).min()
    while not (solve := spectrum.inverse(block, top + gap)):
        gap *= 10
    rng, inverted, vectors = np.random.default_rng(0), np.empty(0), np.empty((size, 0))

    def deflate(v: Array) -> Array:
        return np.asarray(v - vectors @ (v @ vectors))

    # One run finds only one mode of a repeated eigenvalue, so project out those found and run again.
    operator = linalg.LinearOperator(block.shape, lambda v: deflate(solve(deflate(v))), dtype=float)
    while True:
        wanted, start = 1 if len(inverted) else k, rng.standard_normal(size)
        more, shapes = linalg.eigsh(operator, wanted, ncv=min(size, max(12, 3 * wanted)), v0=start, tol=1e-6)
        if len(inverted) and more[0] <= (1 + 1e-6) * np.sort(inverted)[-k]:
            return top + gap - 1 / inverted, vectors
        inverted, vectors = np.r_[inverted, more], np.hstack([vectors, shapes])


# The separation is far above the solver's error, and far below the size of the attractor.
_SEPARATION, _EXPONENT_RTOL = 1e-5, 1e-9
_STEPS_BETWEEN = 150


def lyapunov_exponent(
    net: Network, input: Input, *, x0: ArrayLike | None = None, t_end: float | None = None, seed: int = 0
) -> float:
    """Estimate the largest Lyapunov exponent, per unit of time: positive for chaos, and zero on a cycle.

    If the run settles, this is the spectral abscissa of its equilibrium. Otherwise a perturbed copy is
    integrated beside it and renormalised at intervals (Benettin's method). The first tenth is discarded.

    Parameters
    ----------
    x0
        The initial state; by default every cell at rest.
    t_end
        How long to integrate; by default 3,000 intervals, or as few as 100 on a large array.
    seed
        The seed of the random perturbation.

    Raises
    ------
    NotSettled
        If the run diverges.
    """
    limit = np.inf if t_end is None else positive(t_end, "t_end")
    report = ode_stability("lyapunov_exponent", net, input, x0)
    if report.abscissa is not None and not report.abscissa_is_bound:
        return report.abscissa
    if isinstance(report.end, NotSettled) and report.end.reason == "diverges":
        raise report.end

    reference = Integrator(net, report.u, net.pack(x0, u=report.u), rtol=_EXPONENT_RTOL)
    t = reference.find_time_scale(limit / 10, 20 * _STEPS_BETWEEN)
    # An interval spans several steps, but is short enough for the separation to stay small.
    rate = dynamics.fastest_rate(net, reference.x, report.u)
    interval = min(t / 20, 5 / rate if rate and not reference.is_stiff() else np.inf)
    count = int(
        np.clip(3e7 / reference.work, 100, 3000) if t_end is None else max(10, (limit - t) / interval)
    )
    sizes, peak = np.zeros(reference.x.shape), np.maximum(reference.peak, 1e-290)
    perturbed = Integrator(net, report.u, reference.x, rtol=_EXPONENT_RTOL, scale=peak)
    offset, growths = np.random.default_rng(seed).standard_normal(reference.x.shape), []
    for k in range(count):
        # Each cell has its own scale, which is updated a few times in the discarded tenth.
        if k < count // 10 and not k & (k + 1):
            sizes = np.maximum(
                sizes, state_scales(dynamics.jacobian(net, reference.x, report.u), reference.x)
            )
            scale = np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=peak.max()))
            # If the runs separate in cells with small states, tighten the absolute tolerance to match.
            state, cell = np.unravel_index(np.abs(offset).argmax(), offset.shape)
            if k and 1e-12 < scale[state, cell] / peak[state] < 1e-2:
                atol = _EXPONENT_RTOL * min(scale[state, cell], peak[peak > 1e-290].min())
                reference, perturbed = (
                    Integrator(net, report.u, reference.x, rtol=_EXPONENT_RTOL, atol=atol, scale=peak)
                    for _ in range(2)
                )
        offset *= _SEPARATION / np.linalg.norm(offset)
        perturbed.x[:] = reference.x + scale * offset
        for stepper in (reference, perturbed):
            stepper.advance(stepper.t + interval)
            net.within_limits(stepper.x)
        offset = (perturbed.x - reference.x) / scale + 1e-17
        growths.append(np.log(np.linalg.norm(offset) / _SEPARATION))
    return float(np.mean(growths[count // 10 :]) / interval)
