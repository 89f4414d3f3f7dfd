"""Splits a linearised network into blocks that do not act on each other, and have the same roots."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import fft, sparse

from cnnsim.model.values import Array, Shape
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.algebra.characteristic import Characteristic

_Transform: TypeAlias = Callable[[Array], Array]
# Fewer cells than this are solved together as quickly.
_LEAST_CELLS = 12


class Decoupled(NamedTuple):
    """A block-diagonal `system`, each row's block, and a function that converts its vectors back."""

    system: Characteristic
    labels: Array
    restore: _Transform


def decouple(system: Characteristic) -> Decoupled:
    """Split into spatial modes if all the matrices share them, or else into strongly connected blocks."""
    return _by_modes(system) or _by_connection(system)


def _by_connection(system: Characteristic) -> Decoupled:
    blocks = spectrum.Blocks(sum(map(abs, system.matrices)))
    labels, log_scale, parts = blocks.labels, blocks.log_scale, []
    for matrix in system.matrices:
        part = spectrum.rescale(sparse.csr_array(matrix, copy=True), log_scale)
        part.data[labels[part.tocoo().row] != labels[part.indices]] = 0
        part.eliminate_zeros()
        parts.append(part)

    def restore(vector: Array) -> Array:
        return np.asarray(vector * np.exp(np.minimum(log_scale[vector != 0].min() - log_scale, 0)))

    return Decoupled(system.with_matrices(parts), labels, restore)


def _by_modes(system: Characteristic) -> Decoupled | None:
    cells = math.prod(system.layout)
    if cells < _LEAST_CELLS or any(np.ptp(delay.means) for _, delay in system.delayed):
        return None
    rng, states = np.random.default_rng(0), system.size // cells
    spans = [slice(m * cells, (m + 1) * cells) for m in range(states)]
    # The matrices among the cells, for each J and each pair of states.
    parts = [matrix[rows, columns] for matrix in system.matrices for rows in spans for columns in spans]
    sizes = np.reshape([abs(part).sum(axis=1).max() for part in parts], (-1, states, states))
    allowed = 1e-10 * np.broadcast_to(sizes.max(axis=(0, 2))[:, None], sizes.shape).ravel()
    probe = rng.uniform(-1, 1, cells)
    first, second = (
        sum(rng.uniform(1, 2) * p / (a or 1) for p, a in zip(parts, allowed, strict=True)) for _ in "12"
    )
    product = first @ (second @ probe)
    if np.abs(product - second @ (first @ probe)).max() > 1e-8 * np.abs(product).max():
        return None
    for forward, back in _bases(system.layout, first):
        flat, symbols = back(np.ones(cells)), []
        for part, error in zip(parts, allowed, strict=True):
            symbol = forward(part @ flat)
            if np.abs(back(symbol * forward(probe)) - part @ probe).max() > error:
                break
            symbols.append(sparse.diags_array(symbol * (np.abs(symbol) > 1e-3 * error)))
        else:
            grids = np.array(symbols, object).reshape(-1, states, states)
            modal = system.with_matrices([sparse.block_array(grid, format="csr") for grid in grids])
            return Decoupled(
                modal, np.tile(np.arange(cells), states), functools.partial(_each_state, back, states)
            )
    return None


def _each_state(transform: _Transform, states: int, vector: Array) -> Array:
    return np.concatenate([transform(row) for row in vector.reshape(states, -1)])


def _bases(layout: Shape, matrix: Any) -> Iterator[tuple[_Transform, _Transform]]:
    """Transforms to and from the modes of each kind of boundary, and then those of a symmetric `matrix`."""
    shape = [length for length in layout if length > 1]

    def flat(transform: Callable[..., Array], **options: int) -> _Transform:
        return lambda vector: transform(vector.reshape(shape), **options).ravel()

    yield flat(fft.dctn), flat(fft.idctn)
    yield flat(fft.fftn), flat(fft.ifftn)
    yield flat(fft.dstn, type=1), flat(fft.idstn, type=1)
    yield flat(fft.dctn, type=1), flat(fft.idctn, type=1)
    if matrix.shape[0] <= spectrum.MOST_DENSE and abs(matrix - matrix.T).max() <= 1e-10 * abs(matrix).max():
        vectors = np.linalg.eigh(matrix.toarray())[1]
        yield vectors.T.dot, vectors.dot
