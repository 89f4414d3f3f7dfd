"""The disturbances of an equilibrium that die away most slowly."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import linalg

from cnnsim import memory
from cnnsim.analysis.verdicts import stability
from cnnsim.errors import NotSettled
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count
from cnnsim.solvers import spectrum
from cnnsim.solvers.results import Axes

_DENSE, _MOST_DENSE = 400, 1500


@dataclass(frozen=True, eq=False, repr=False)
class Modes:
    """Eigenvalues of the Jacobian, rightmost first, and their `shapes`: one state each, with a peak of 1."""

    eigenvalues: Array
    shapes: Array
    axes: Axes

    def plot(self) -> Any:
        """A Matplotlib figure of the shapes' first state."""
        from cnnsim.plot.convergence import modes_figure

        shapes = self.shapes.real.reshape(len(self.shapes), *self.axes.layout, -1)[..., 0]
        return modes_figure(self.eigenvalues, shapes, self.axes.physical)

    def __repr__(self) -> str:
        return f"Modes(eigenvalues={np.array2string(self.eigenvalues, precision=5)})"


def slowest_modes(net: Network, input: Input, k: int = 4, *, x0: ArrayLike | None = None) -> Modes:
    """The `k` slowest modes of the equilibrium at which the run from `x0` stops.

    Where influence runs one way, a mode is shown on the cells that sustain it, not on those downstream.
    """
    k, report = count(k, "k", 1), stability(net, input, x0=x0)
    if isinstance(report.end, NotSettled):
        raise report.end
    blocks = spectrum.split(report.jacobian)
    sizes = np.bincount(blocks.labels)[blocks.labels]
    if (worst := sizes[~blocks.symmetric].max(initial=0)) > _MOST_DENSE:
        raise ValueError(
            f"slowest_modes: {worst:,} coupled states cannot be made symmetric, and above "
            f"{_MOST_DENSE:,} their "
            "eigenvectors cannot be trusted; use a smaller array, or stability(...).abscissa for a bound"
        )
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
    shapes = np.zeros((len(found), len(sizes)), complex)
    for shape, (_, members, vector) in zip(shapes, found, strict=True):
        shape[members] = vector / vector[np.abs(vector).argmax()]
    if not values.imag.any():
        values, shapes = values.real, shapes.real
    states = len(net.cell.states)
    shapes = (
        shapes.reshape(-1, states, net.size).swapaxes(1, 2).reshape(-1, *net.shape, *[states] * (states > 1))
    )
    return Modes(values, shapes, Axes.of(net))


def _block_modes(blocks: spectrum.Blocks, members: Array, k: int) -> tuple[Array, Array]:
    if not blocks.symmetric[members[0]]:
        return np.linalg.eig(spectrum.part(blocks.matrix, members).toarray())
    block, size = spectrum.part(blocks.scaled, members), len(members)
    if size <= max(_DENSE, 2 * k):
        values, vectors = (part[..., -k:] for part in np.linalg.eigh(block.toarray()))
    else:
        # Inverting just right of the spectrum pulls its crowded end apart.
        top = spectrum.largest_symmetric(block, above=True)
        shift = top + 1e-4 * abs(top) + 1e-8 * abs(block).max()
        memory.require(60 * size * np.log2(size) + 200 * size * k, "slowest_modes", "use a smaller array")
        factors = linalg.splu(
            sparse.csc_array(shift * sparse.eye_array(size) - block),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
        inverse = linalg.LinearOperator(block.shape, factors.solve, dtype=float)
        start = np.random.default_rng(0).standard_normal(size)
        inverted, vectors = linalg.eigsh(inverse, k, ncv=min(size, max(30, 3 * k)), v0=start, tol=1e-6)
        values = shift - 1 / inverted
    potential = blocks.potential[members]
    return values, vectors * np.exp(potential.min() - potential)[:, None]
