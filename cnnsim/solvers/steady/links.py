"""Weights as tables that compiled code can follow from any one cell, in both directions.

A uniform lattice has few kinds of cell, told apart by their distance to the borders, so its tables are those
of a small lattice with one cell of each kind.
"""

import functools
import math
from typing import Any

import numpy as np

from cnnsim.backends.cpu.fates import LINKS
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Weights
from cnnsim.model.values import Array


class Links:
    """A `LINKS` record at `address`, and the arrays that it points into."""

    def __init__(self, weights: Weights, clamped: Array) -> None:
        from scipy import sparse

        if isinstance(weights, Stencil) and weights.uniform:
            shape, reach = weights.lattice.shape, weights.reach
            small = tuple(min(n, 4 * r + 1) for n, r in zip(shape, reach, strict=True))
            matrix = Stencil(Lattice(small, weights.lattice.boundary), weights.offsets, weights.values).matrix
        else:
            matrix = weights.matrix
            shape, reach = (matrix.shape[0], 1), (matrix.shape[0], 1)
            small = shape
        if (size := math.prod(shape)) >= 2**29:
            raise ValueError(f"an array of binary cells may have {2**29 - 1:,} of them, got {size:,}")
        kinds = math.prod(small)
        square = matrix[:, :kinds]
        own, fixed = square.diagonal(), matrix[:, kinds:] @ clamped
        others = sparse.csr_array(square - sparse.diags_array(own))
        others.eliminate_zeros()
        *leading, columns = (_kinds(n, m) for n, m in zip(shape, small, strict=True))
        lines = np.arange(kinds).reshape(small)[np.ix_(*leading)][..., 0].ravel()
        record: Array = np.zeros(1, LINKS)
        self._kept = [record]
        record[0] = (
            *(size, shape[-1], min(reach[-1], shape[-1])),
            *(self._keep(part, np.int32) for part in (lines, columns)),
            *(self._keep(part, float) for part in (own, fixed)),
            *(self._table(rows, shape, small, reach) for rows in (others, others.T.tocsr())),
        )
        self.address: int = record.ctypes.data

    def _keep(self, values: Any, dtype: Any) -> int:
        self._kept.append(array := np.ascontiguousarray(values, dtype))
        return array.ctypes.data

    def _table(
        self, rows: Any, shape: tuple[int, ...], small: tuple[int, ...], reach: tuple[int, ...]
    ) -> list[int]:
        places = (np.unravel_index(cells, small) for cells in rows.tocoo().coords)
        offsets: Any = 0
        for start, end, n, m, r in zip(*places, shape, small, reach, strict=True):
            # A step longer than the reach goes round the back, and so past the cells that were left out.
            step = end - start
            offsets = offsets * n + step + np.sign(step) * (abs(step) > r) * (n - m)
        return [
            self._keep(rows.indptr, np.int32),
            self._keep(offsets, np.int32),
            self._keep(rows.data, float),
        ]


def _kinds(length: int, kept: int) -> Array:
    """For each place along an axis, the place that stands for it among the `kept` ones."""
    places = np.arange(length)
    return np.asarray(np.maximum(np.minimum(places, kept // 2), places - (length - kept)))


def links(weights: Weights, clamped: Array) -> Links:
    """The tables of `weights`, whose virtual cells send `clamped`. A uniform lattice's are remembered."""
    if isinstance(weights, Stencil) and weights.uniform and weights.lattice.shape[-1] < 1 << 16:
        offsets = tuple(map(tuple, weights.offsets.tolist()))
        return _uniform(
            weights.lattice, offsets, tuple(weights.values[:, 0].tolist()), tuple(clamped.tolist())
        )
    return Links(weights, clamped)


@functools.lru_cache(maxsize=128)
def _uniform(
    lattice: Lattice, offsets: tuple[Any, ...], values: tuple[float, ...], clamped: tuple[float, ...]
) -> Links:
    taps = np.array(offsets, int).reshape(len(values), len(lattice.shape))
    return Links(Stencil(lattice, taps, np.array(values)[:, None]), np.array(clamped))
