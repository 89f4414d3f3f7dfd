"""The disturbances of an equilibrium that die away most slowly.

How fast neighbouring trajectories part.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import linalg

from cnnsim import memory
from cnnsim.analysis.convergence.nonsmooth import own_sizes
from cnnsim.analysis.convergence.verdicts import stability
from cnnsim.errors import NotSettled
from cnnsim.model import dynamics
from cnnsim.model.inputs import Input, held
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, positive
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.auto import AutoStepper
from cnnsim.solvers.results import Axes
from cnnsim.solvers.watch import Watch

_DENSE = 400


@dataclass(frozen=True, eq=False, repr=False)
class Modes:
    """Eigenvalues of the Jacobian, rightmost first, and their `shapes`: one state each, with a peak of 1."""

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
    """The `k` slowest modes of the equilibrium at which the run from `x0` stops.

    Where influence runs one way, a mode is shown on the cells that sustain it, not on those downstream.
    """
    net.require_undelayed("slowest_modes")
    k, report = count(k, "k", 1), stability(net, input, x0=x0)
    if isinstance(report.end, NotSettled):
        raise report.end
    blocks = spectrum.Blocks(report.jacobian)
    if (worst := blocks.sizes[~blocks.symmetric].max(initial=0)) > spectrum.MOST_DENSE:
        raise _untrusted(worst, f"above {spectrum.MOST_DENSE:,}")
    found: list[tuple[complex, Array, Array]] = []
    # A block's modes lie left of its Gershgorin discs' ends, so most blocks need not be solved.
    matrix = blocks.matrix
    ends = matrix.diagonal() - np.abs(matrix.diagonal()) + abs(matrix).sum(axis=1)
    limits = np.full(blocks.labels.max() + 1, -np.inf)
    np.maximum.at(limits, blocks.labels, ends)
    order = np.argsort(blocks.labels, kind="stable")
    starts = np.r_[0, np.cumsum(np.bincount(blocks.labels))]
    for label in np.argsort(-limits, kind="stable"):
        if len(found) == k and limits[label] <= found[-1][0].real:
            break
        members = order[starts[label] : starts[label + 1]]
        values, vectors = _block_modes(blocks, members, k)
        found += [(value, members, vector) for value, vector in zip(values, vectors.T, strict=True)]
        found = sorted(found, key=lambda mode: (-mode[0].real, -mode[0].imag))[:k]

    values = np.array([mode[0] for mode in found])
    shapes = np.zeros((len(found), len(blocks.sizes)), complex)
    for shape, (_, members, vector) in zip(shapes, found, strict=True):
        shape[members] = vector / vector[np.abs(vector).argmax()]
    if not values.imag.any():
        values, shapes = values.real, shapes.real
    states = len(net.cell.states)
    shapes = (
        shapes.reshape(-1, states, net.size).swapaxes(1, 2).reshape(-1, *net.shape, *[states] * (states > 1))
    )
    return Modes(values, shapes, Axes.of(net))


def _untrusted(size: int, why: str) -> ValueError:
    return ValueError(
        f"slowest_modes: {size:,} coupled states cannot be made symmetric, and {why} their eigenvectors "
        "cannot be trusted; use a smaller array, or stability(...).abscissa for a bound"
    )


def _block_modes(blocks: spectrum.Blocks, members: Array, k: int) -> tuple[Array, Array]:
    block = spectrum.part(blocks.scaled, members)
    if not blocks.symmetric[members[0]]:
        values, vectors, trusted = spectrum.dense(block.toarray(), k, vectors=True)
        if not trusted:
            raise _untrusted(len(members), "so far from normal")
    elif len(members) <= max(_DENSE, 2 * k):
        values, vectors = (part[..., -k:] for part in np.linalg.eigh(block.toarray()))
    else:
        values, vectors = _sparse_modes(block, k)
    potential = blocks.potential[members]
    return values, vectors * np.exp(potential.min() - potential)[:, None]


def _sparse_modes(block: Any, k: int) -> tuple[Array, Array]:
    """At least the `k` rightmost. Inverting just right of the spectrum pulls its crowded end apart."""
    size, top = block.shape[0], spectrum.largest(block).high
    memory.require(60 * size * np.log2(size) + 200 * size * k, "slowest_modes", "use a smaller array")
    gap = 1e-4 * abs(top) + 1e-8 * abs(block).sum(axis=1).min()
    while not (solve := spectrum.inverse(block, top + gap)):
        gap *= 10
    rng, inverted, vectors = np.random.default_rng(0), np.empty(0), np.empty((size, 0))

    def beside(v: Array) -> Array:
        return np.asarray(v - vectors @ (v @ vectors))

    # One start finds one mode of each eigenvalue, so look beside those found until no slower one is left.
    rest = linalg.LinearOperator(block.shape, lambda v: beside(solve(beside(v))), dtype=float)
    while True:
        wanted, start = 1 if len(inverted) else k, rng.standard_normal(size)
        more, shapes = linalg.eigsh(rest, wanted, ncv=min(size, max(30, 3 * wanted)), v0=start, tol=1e-6)
        if len(inverted) and more[0] <= (1 + 1e-6) * np.sort(inverted)[-k]:
            return top + gap - 1 / inverted, vectors
        inverted, vectors = np.r_[inverted, more], np.hstack([vectors, shapes])


# Far above the solver's error, and far below the size of the attractor.
_SEPARATION, _EXPONENT_RTOL = 1e-5, 1e-9
_STEPS_BETWEEN = 150


def lyapunov_exponent(
    net: Network, input: Input, *, x0: ArrayLike | None = None, t_end: float | None = None, seed: int = 0
) -> float:
    """The largest Lyapunov exponent of the trajectory from `x0`: above zero for chaos, zero on a cycle.

    A trajectory that settles has its equilibrium's spectral abscissa. Any other is followed beside a
    neighbour that is pulled back at intervals (Benettin's method) until `t_end`, by default for 3,000
    intervals, or as few as 100 on a large array. The first tenth is left out.
    """
    net.require_undelayed("lyapunov_exponent")
    limit = np.inf if t_end is None else positive(t_end, "t_end")
    report = stability(net, input, x0=x0)
    if report.abscissa is not None and not report.abscissa_is_bound:
        return report.abscissa
    if isinstance(report.end, NotSettled) and report.end.reason == "diverges":
        raise report.end

    piece, nothing = held(net, input, 0.0, limit), np.empty(0)
    ours = AutoStepper(net, net.pack(x0), rtol=_EXPONENT_RTOL)
    t = ours.find_pace(piece._replace(end=limit / 10), 20 * _STEPS_BETWEEN)
    # Short enough that the pair parts by a modest factor, and never just a few steps.
    rate = dynamics.fastest_rate(net, ours.x, report.u)
    interval = min(t / 20, 5 / rate if rate and not ours.stiff(piece) else np.inf)
    count = int(np.clip(3e7 / ours.work, 100, 3000) if t_end is None else max(10, (limit - t) / interval))
    sizes, peak = np.zeros(ours.x.shape), np.maximum(ours.peak, 1e-290)
    other = AutoStepper(net, ours.x, rtol=_EXPONENT_RTOL, scale=peak)
    offset, growths = np.random.default_rng(seed).standard_normal(ours.x.shape), []
    for k in range(count):
        # Each cell is measured on its own scale, which is taken from a few of the intervals left out.
        if k < count // 10 and not k & (k + 1):
            sizes = np.maximum(sizes, own_sizes(dynamics.jacobian(net, ours.x, report.u), ours.x))
            scale = np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=peak.max()))
            # If the pair parts in dim cells, the solver's error must be small on their scale too.
            state, cell = np.unravel_index(np.abs(offset).argmax(), offset.shape)
            if k and 1e-12 < scale[state, cell] / peak[state] < 1e-2:
                atol = _EXPONENT_RTOL * min(scale[state, cell], peak[peak > 1e-290].min())
                ours, other = (
                    AutoStepper(net, ours.x, rtol=_EXPONENT_RTOL, atol=atol, scale=peak) for _ in range(2)
                )
        offset *= _SEPARATION / np.linalg.norm(offset)
        other.x[:] = ours.x + scale * offset
        for stepper in (ours, other):
            stepper.advance(piece._replace(start=t, end=t + interval), nothing, nothing, Watch(t + interval))
        t, offset = t + interval, (other.x - ours.x) / scale + 1e-17
        growths.append(np.log(np.linalg.norm(offset) / _SEPARATION))
    return float(np.mean(growths[count // 10 :]) / interval)
