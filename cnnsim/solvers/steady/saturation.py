"""The end of a Chua-Yang trajectory, found without following it, where that can be proven.

Each output gets an interval. The intervals are first widened from the present outputs until no cell can
leave its own, whatever its neighbours do within theirs. They are then narrowed to where each cell must go
under the worst and the best that its neighbours can do. If all shrink to +1 or -1, the trajectory ends
there. Waves that only ever switch cells one way, as in hole filling, are decided in one pass over the array.
Otherwise, cells whose interval never widened keep their output, and only the rest need be followed.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnsim import memory
from cnnsim.jit.cache import compiled
from cnnsim.model.activations import Expr, clip
from cnnsim.model.cell import Cell
from cnnsim.model.cells import Parameter
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.values import Array, Shape
from cnnsim.solvers.steady import output_bounds
from cnnsim.solvers.steady.bilinear import Bilinear
from cnnsim.solvers.steady.output_bounds import LINKS


class Links:
    """Weights as a `LINKS` record at `address`, which compiled code can follow in both directions.

    A uniform lattice has few kinds of cell, which differ in their distance to the borders. So its tables are
    those of a small lattice with one cell of each kind.
    """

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
        # Along each axis, all cells far from the borders are of the same kind as the middle one.
        *leading, columns = (
            np.maximum(np.arange(n).clip(max=m // 2), np.arange(m - n, m))
            for n, m in zip(shape, small, strict=True)
        )
        lines = np.arange(kinds).reshape(small)[np.ix_(*leading)][..., 0].ravel()
        record: Array = np.zeros(1, LINKS)
        self._kept = [record]
        record[0] = (
            *(size, shape[-1], min(reach[-1], shape[-1])),
            *(self._keep(part, np.int32) for part in (lines, columns)),
            *(self._keep(part) for part in (own, fixed)),
            *(self._table(rows, shape, small, reach) for rows in (others, others.T.tocsr())),
        )
        self.address: int = record.ctypes.data

    def _keep(self, values: Any, dtype: Any = float) -> int:
        self._kept.append(array := np.ascontiguousarray(values, dtype))
        return array.ctypes.data

    def _table(self, rows: Any, shape: Shape, small: Shape, reach: Shape) -> list[int]:
        places = (np.unravel_index(cells, small) for cells in rows.tocoo().coords)
        offsets: Any = 0
        for start, end, n, m, r in zip(*places, shape, small, reach, strict=True):
            # A step longer than the reach wraps around, and so passes the cells that were left out.
            step = end - start
            offsets = offsets * n + step + np.sign(step) * (abs(step) > r) * (n - m)
        return [self._keep(rows.indptr, np.int32), self._keep(offsets, np.int32), self._keep(rows.data)]


def applies(form: Bilinear) -> bool:
    """Whether the cells leak, add their neighbours' outputs, and clip their own."""
    return form.chua_yang and bool(form.decay.min() > 0)


def scratch(size: int) -> Array:
    """The `work` that `output_bounds.decide` needs for `size` cells."""
    return memory.allocate(8 * output_bounds.WORK * size).view(float)


@dataclass(frozen=True)
class _Remainder(Cell):
    """A cell whose neighbours with fixed outputs have become part of its drive."""

    drive: Parameter
    decay: Parameter

    couplings = ("feedback",)

    def rate(self, x: Expr, feedback: Expr) -> Expr:
        return self.drive - self.decay * x + feedback

    def output(self, x: Expr) -> Expr:
        return clip(x)


class OutputBounds:
    """The `end` of the run from the packed state `x` if it is proven, and the cells still `free` to move."""

    def __init__(self, form: Bilinear, x: Array) -> None:
        assert form.coupling is not None
        self._form, self._outputs, size = form, np.clip(x[0], -1, 1), form.net.size
        self._weights = list(form.net.weights.values())[form.coupling]
        tables = Links(self._weights.scaled(np.ravel(form.gain / form.decay)), form.clamped)
        work, self.free = scratch(size), np.zeros(size, bool)
        work[:size] = form.drive / form.decay
        decide = compiled(output_bounds.decide)
        decided = decide(tables.address, self._outputs, self.free[:0], self.free, work)
        self.end = self._balance(self._outputs)[None] if decided else None

    def _balance(self, outputs: Array) -> Array:
        form = self._form
        return np.asarray((form.drive + form.gain * form.weigh(outputs)) / form.decay)

    def remainder(self) -> Network:
        """The free cells as a network of their own, which needs no input."""
        form, free = self._form, np.flatnonzero(self.free)
        drive = form.drive + form.gain * form.weigh(np.where(self.free, 0, self._outputs))
        decay, gain = (np.broadcast_to(value, form.net.size)[free] for value in (form.decay, form.gain))
        feedback = self._weights.matrix[free][:, free].multiply(gain[:, None])
        return Network.from_matrices(_Remainder(drive[free], decay), feedback=feedback)

    def completed(self, end: Array) -> Array:
        """The whole network's end, given that of the `remainder`."""
        outputs = self._outputs.copy()
        outputs[self.free] = np.clip(end[0], -1, 1)
        x = self._balance(outputs)
        x[self.free] = end[0]
        return np.asarray(x[None])
