"""Diagonal stability (Forti and Tesi 1995): the search for D, and proven bounds on an eigenvalue.

For ``dx/dt = -a x + G f(x) + drive`` with slopes of f between 0 and L, the *margin* of a positive diagonal D
is the least eigenvalue of the symmetric part of ``a - √(DL) G √(L/D)``. Proofs: docs/theory/stability.md.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft, linalg, sparse
from scipy.sparse import csgraph

from cnnsim.analysis.convergence.comparison import MARGIN
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Weights
from cnnsim.model.values import Array, Shape

#: The most cells for dense eigenvalues and the search for D, and for the assembled matrix of one kernel.
_MOST_DENSE, _MOST_CELLS = 256, 4096
#: The most operations in one banded Cholesky factorisation.
_MOST_WORK = 4e8
#: On a large lattice, D is an exponential of the position, except in this many layers along each edge.
_LAYERS = 3
#: How often each of the two passes of the search for D computes the eigenvalues.
_EVALUATIONS = 20
#: The most by which ln √D may change across a lattice, so that D stays within the range of floats.
_MOST_TILT = 200


def certificate(
    couplings: Sequence[tuple[Array, Weights]], decay: Array, lipschitz: Array, size: int
) -> tuple[Array, float]:
    """The diagonal of D, and a lower bound on its margin. G is the sum of the gains times their weights."""
    ones, kernel = np.ones(size), _one_kernel(couplings, decay, lipschitz)
    if kernel and (size > _MOST_DENSE or kernel.lattice.boundary == "wrap"):
        return _on_lattice(kernel, float(decay.flat[0]))
    root = np.sqrt(lipschitz) * ones
    feedback = sum(sparse.diags_array(gain * root) @ weights.matrix[:, :size] for gain, weights in couplings)
    matrix = (sparse.diags_array(decay * ones) - feedback @ sparse.diags_array(root)).tocsr()
    # No D changes the diagonal.
    if (least := float(matrix.diagonal().min())) <= 0:
        return ones, least
    if (margin := _least_eigenvalue(matrix, float(decay.max()))) > 0 or size > _MOST_DENSE:
        return ones, margin
    logs = _searched(matrix.toarray(), np.eye(size), np.full(size, 12.0))
    return np.exp(2 * (logs - logs.max())), _least_eigenvalue(_scaled(matrix, logs), float(decay.max()))


def _scaled(matrix: Any, logs: Array) -> Any:
    return sparse.diags_array(np.exp(logs)) @ matrix @ sparse.diags_array(np.exp(-logs))


def _one_kernel(couplings: Sequence[tuple[Array, Weights]], decay: Array, lipschitz: Array) -> Stencil | None:
    """L G as one kernel, if all cells of a lattice are alike."""
    kernels = [(gain.flat[0], w) for gain, w in couplings if isinstance(w, Stencil) and w.uniform]
    if len(kernels) < len(couplings) or any(map(np.ptp, (decay, lipschitz, *(g for g, _ in couplings)))):
        return None
    values = np.concatenate([gain * lipschitz.flat[0] * kernel.values for gain, kernel in kernels])
    return Stencil(kernels[0][1].lattice, np.concatenate([kernel.offsets for _, kernel in kernels]), values)


def _by_symbol(kernel: Stencil, decay: float) -> float:
    """The margin of D = I from the kernel's Fourier symbol. A clamped lattice is part of a periodic one."""
    lattice = kernel.lattice
    taps = np.zeros(np.add(lattice.shape, kernel.reach if lattice.clamps else 0))
    np.add.at(taps, tuple((kernel.offsets % taps.shape).T), kernel.values[:, 0])
    return float(decay - fft.rfftn(taps).real.max() - MARGIN * (decay + kernel.row_sum))


def _on_lattice(kernel: Stencil, decay: float) -> tuple[Array, float]:
    """D and its margin for one kernel. D = I is tried first, and no D does better on a periodic lattice."""
    lattice, layers = kernel.lattice, (2 * _LAYERS + 1) ** len(kernel.reach)
    choice, small = np.zeros(layers + len(lattice.shape)), _shrunk(kernel, _MOST_DENSE)
    mirrored = lattice.boundary in ("reflect", "nearest")
    if (margin := float(decay - small.diagonal.max())) > 0:
        margin = _by_windows(kernel, decay, choice) if mirrored else _by_symbol(kernel, decay)
        size = math.prod(small.lattice.shape)
        if margin <= 0 and lattice.boundary != "wrap" and size <= 2 * _MOST_DENSE:
            basis = np.transpose([_logs(small.lattice.shape, unit) for unit in np.eye(len(choice))])
            tilt = np.minimum(_MOST_TILT / sum(lattice.shape), 1) * np.ones(len(lattice.shape))
            # The margin of a large lattice is lower, so aim above zero.
            matrix = decay * np.eye(size) - small.matrix[:, :size].toarray()
            if (choice := _searched(matrix, basis, np.r_[np.full(layers, 6), tilt], goal=0.05)).any():
                margin = _by_windows(kernel, decay, choice)
    logs = _logs(lattice.shape, choice)
    return np.exp(2 * (logs - logs.max())), margin


def _shrunk(kernel: Stencil, cells: int, side: Any = 2 * _LAYERS + 1) -> Stencil:
    """The same kernel on about so many `cells`. No axis is cut below `side`."""
    shape = kernel.lattice.shape
    small = np.minimum(shape, np.maximum(round(cells ** (1 / len(shape))), side))
    return Stencil(Lattice(tuple(small.tolist()), kernel.lattice.boundary), kernel.offsets, kernel.values)


def _logs(shape: Shape, choice: Array) -> Array:
    """ln √D on a lattice. `choice` has a value for each layer or corner, and last a slope along each axis."""
    places = np.ix_(*map(np.arange, shape))
    layers = [np.where(k < _LAYERS, k, np.maximum(_LAYERS, 2 * _LAYERS - np.flip(k))) for k in places]
    table, slopes = choice[: -len(shape)].reshape((2 * _LAYERS + 1,) * len(shape)), choice[-len(shape) :]
    return np.asarray(table[*layers] + sum(a * k for a, k in zip(slopes, places, strict=True))).ravel()


def _by_windows(kernel: Stencil, decay: float, choice: Array) -> float:
    """The margin of a `choice` of D, from a small lattice that has every window of the large one."""
    edge = np.maximum(kernel.reach, _LAYERS)
    small = _shrunk(kernel, _MOST_CELLS, 4 * edge + 1)
    if math.prod(shape := small.lattice.shape) * kernel.fan_in > 2**22:
        return -math.inf
    matrix = _scaled(small.matrix[:, : math.prod(shape)], _logs(shape, choice))
    pairs = abs(matrix + matrix.T).tocoo()
    steps = np.subtract(*(np.unravel_index(cells, shape) for cells in (pairs.row, pairs.col)))
    angles = np.where(np.less(shape, kernel.lattice.shape), np.pi / np.maximum(shape - 2 * edge + 1, 1), 0)
    loss = np.bincount(pairs.row, pairs.data * ((angles * steps.T) ** 2).sum(axis=1) / 4, minlength=1).max()
    return _least_eigenvalue(decay * sparse.eye_array(matrix.shape[0]) - matrix, decay) - float(loss)


def _least_eigenvalue(matrix: Any, unit: float) -> float:
    """A lower bound on the least eigenvalue of the symmetric part. It is close if that is positive."""
    part, size = ((matrix + matrix.T) / 2).tocsr(), matrix.shape[0]
    rounding = MARGIN * (unit + float(abs(matrix).sum(axis=1).max()))
    if size <= _MOST_DENSE:
        return float(linalg.eigvalsh(part.toarray(), subset_by_index=(0, 0))[0]) - rounding
    diagonal = part.diagonal()
    low, high = float((diagonal + np.abs(diagonal) - abs(part).sum(axis=1)).min()), float(diagonal.min())
    order = csgraph.reverse_cuthill_mckee(part, symmetric_mode=True)
    lower = sparse.tril(part[order][:, order], format="coo")
    if size * (width := int((lower.row - lower.col).max(initial=0)) + 1) ** 2 > _MOST_WORK:
        return low - rounding
    bands = np.zeros((width, size), order="F")
    bands[lower.row - lower.col, lower.col] = lower.data
    rounding *= width

    def below(shift: float) -> bool:
        bands[0] = diagonal[order] - shift
        return bool(linalg.lapack.dpbtrf(bands, lower=True)[1] == 0)

    if low <= 0 and not below(0):
        return low - rounding
    low = max(low, 0)
    while high - low > max(low / 50, rounding):
        middle = (low + high) / 2
        low, high = (middle, high) if below(middle) else (low, middle)
    return low - rounding


def _searched(matrix: Array, basis: Array, limits: Array, goal: float = 0.0) -> Array:
    """A choice within ±`limits` for ``ln √D = basis @ choice``, to raise the margin above the share `goal`.

    The objective is a smooth minimum of the eigenvalues.
    """
    from scipy.optimize import minimize

    best, most, unit = np.zeros(len(limits)), -math.inf, np.diagonal(matrix).max()

    def objective(choice: Array, width: float) -> tuple[float, Array]:
        nonlocal best, most
        scale = np.exp(basis @ choice)
        scaled = scale[:, None] * matrix / scale / unit
        values, vectors = linalg.eigh((scaled + scaled.T) / 2, driver="evd")
        if values[0] > most:
            best, most = choice.copy(), values[0]
        weights = np.exp((values[0] - values) / width)
        near, total = vectors[:, weights > 1e-6], weights.sum()
        slopes = (near * ((scaled - scaled.T) @ near)) @ weights[weights > 1e-6]
        return width * math.log(total) - values[0], -slopes @ basis / total

    # The eigenvalues of a diagonally stable matrix have positive real parts.
    if np.array_equal(matrix, matrix.T) or linalg.eigvals(matrix).real.min() <= 0:
        return best
    bounds, options = np.c_[-limits, limits], {"maxfun": _EVALUATIONS}
    for width in (0.02, 0.002):
        if most <= goal:
            minimize(objective, best, (width,), "L-BFGS-B", True, bounds=bounds, options=options)
    return best
