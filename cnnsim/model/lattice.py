"""Regular arrays of cells, their boundaries, and the kernels of weights that connect the cells."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnsim import memory
from cnnsim.model.values import Array, Shape, count, finite, frozen, number

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_RADIUS = 100
_PAD_MODES: dict[Any, Any] = {"reflect": "symmetric", "nearest": "edge", "wrap": "wrap"}


@dataclass(frozen=True)
class Clamp:
    """A virtual cell with a fixed `state` (one number, or one for each state) and a fixed `input`.

    Use it as the boundary of a `Lattice`, or as the ``clamp`` attribute of a node of a graph.
    """

    state: float | tuple[float, ...] = 0.0
    input: float = 0.0

    def __post_init__(self) -> None:
        state = finite(self.state, "Clamp.state")
        object.__setattr__(self, "state", tuple(state.ravel().tolist()) if state.ndim else float(state))
        object.__setattr__(self, "input", number(self.input, "Clamp.input"))


@dataclass(frozen=True, init=False)
class Lattice:
    """A line, rectangle or box of cells.

    Parameters
    ----------
    shape
        One, two or three lengths.
    boundary
        What lies outside: ``"reflect"`` (zero flux), ``"nearest"`` or ``"wrap"``, as in `scipy.ndimage`;
        a `Clamp`; or a number, which is both the state and the input of the virtual cells.
    """

    shape: Shape
    boundary: str | Clamp

    def __init__(self, shape: int | Shape, boundary: str | float | Clamp = "reflect") -> None:
        lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        if not 1 <= len(lengths) <= 3:
            raise ValueError(f"Lattice.shape: expected 1, 2 or 3 lengths, got {shape!r}")
        if isinstance(boundary, str):
            if (boundary := boundary.strip().lower()) not in _PAD_MODES:
                raise ValueError(
                    f"Lattice.boundary: expected {', '.join(_PAD_MODES)}, a number or a Clamp, "
                    f"got {boundary!r}"
                )
        elif not isinstance(boundary, Clamp):
            level = number(boundary, "Lattice.boundary")
            boundary = Clamp(level, level)
        object.__setattr__(self, "shape", tuple(count(n, "Lattice.shape", 1) for n in lengths))
        object.__setattr__(self, "boundary", boundary)

    @property
    def layout(self) -> Shape:
        """The shape in which per-cell values may be given."""
        return self.shape

    @property
    def clamps(self) -> tuple[Clamp, ...]:
        """The virtual cells."""
        return (self.boundary,) if isinstance(self.boundary, Clamp) else ()

    def pad(self, values: Array, reach: Shape, outside: Any, numpy: Any = np) -> Array:
        """Extend `values` by `reach` on all sides by the boundary rule. A `Clamp` pads with `outside`."""
        rule = {"constant_values": outside} if self.clamps else {"mode": _PAD_MODES[self.boundary]}
        padded: Array = numpy.pad(values, [(r, r) for r in reach], **rule)
        return padded

    def connect(self, kernel: Any, name: str) -> "Stencil":
        """The weights of `kernel` on this lattice. If it varies by cell, the lattice's axes come first."""
        if isinstance(kernel, Stencil) and kernel.lattice == self:
            return kernel
        ndim = len(self.shape)
        array = finite(0.0 if kernel is None else kernel, name)
        if array.size == 1:
            array = array.reshape((1,) * ndim)
        cells, box = array.shape[:-ndim], array.shape[-ndim:]
        if array.ndim < ndim or cells not in ((), self.shape):
            raise ValueError(
                f"{name}: a lattice of shape {self.shape} needs a {ndim}-D kernel, or one for each cell in "
                f"an array of shape {self.shape} + the kernel's; got shape {array.shape}"
            )
        if any(n % 2 == 0 for n in box):
            raise ValueError(f"{name}: a kernel must have odd lengths, so that it has a centre; got {box}")
        if max(box) // 2 > MAX_RADIUS:
            raise ValueError(f"{name}: a kernel's radius may be at most {MAX_RADIUS}, got {max(box) // 2}")
        taps = array.reshape(-1, math.prod(box)).T
        used = np.flatnonzero(taps.any(axis=1))
        offsets = np.transpose(np.unravel_index(used, box)) - np.array(box) // 2
        return Stencil(self, offsets, frozen(taps[used], name))._with_box(box)


@dataclass(frozen=True, eq=False)
class Stencil:
    """Weights on a lattice: ``values[k, i]`` is the weight from cell ``i + offsets[k]`` into cell ``i``.

    `values` has a single column if all cells share the kernel. Taps that are zero in every cell are left out.
    """

    lattice: Lattice
    offsets: Array
    values: Array

    @cached_property
    def reach(self) -> Shape:
        """The radius along each axis."""
        return tuple(np.abs(self.offsets).max(axis=0, initial=0).tolist())

    # Not a field, because zeros around a kernel must not change the fingerprint of a checkpoint.
    @cached_property
    def box(self) -> Shape:
        """The shape of the kernel as it was given, with its zeros."""
        return tuple(2 * r + 1 for r in self.reach)

    def _with_box(self, box: Shape) -> "Stencil":
        vars(self)["box"] = box
        return self

    @property
    def uniform(self) -> bool:
        """Whether all cells share one kernel."""
        return bool(self.values.shape[1] == 1)

    @property
    def fan_in(self) -> int:
        """The most weights into one cell."""
        return len(self.values)

    @property
    def row_sum(self) -> float:
        """The largest total of absolute weights into one cell."""
        return float(np.abs(self.values).sum(axis=0).max())

    @property
    def diagonal(self) -> Array:
        """Each cell's weight on itself, including any that reaches it through the boundary."""
        index = np.arange(math.prod(self.lattice.shape), dtype=np.int64)
        total = np.zeros(len(index))
        for weight, view in zip(self.values, self.neighbours(index, -1), strict=True):
            total += weight * (view.ravel() == index)
        return total

    @property
    def kernel(self) -> Array:
        """The weights as `Lattice.connect` takes them."""
        cells = () if self.uniform else self.lattice.shape
        kernel = np.zeros((self.values.shape[1], *self.box))
        kernel[:, *(self.offsets + np.array(self.box) // 2).T] = self.values.T
        return kernel.reshape(cells + self.box)

    def with_values(self, values: Array) -> "Stencil":
        """The same connections with other weights."""
        return Stencil(self.lattice, self.offsets, frozen(values, "weights"))._with_box(self.box)

    def scaled(self, factor: Array) -> "Stencil":
        """Multiply the weights into each cell by `factor`, one number or one for each cell."""
        return self.with_values(self.values * factor)

    def neighbours(self, values: Array, outside: Any) -> list[Array]:
        """For each offset, a view that holds the value of each cell's neighbour at that offset."""
        shape = self.lattice.shape
        padded = self.lattice.pad(values.reshape(shape), self.reach, outside)
        return [
            padded[tuple(slice(start, start + n) for start, n in zip(corner, shape, strict=True))]
            for corner in (self.offsets + self.reach).tolist()
        ]

    def apply(self, signal: Array, clamped: Array) -> Array:
        """The weighted sum of the cells' `signal` and that of the virtual cells."""
        total, term = np.zeros(self.lattice.shape), np.empty(self.lattice.shape)
        for weight, view in zip(self.values, self.neighbours(signal, clamped.sum()), strict=True):
            total += np.multiply(view, weight[0] if self.uniform else weight.reshape(total.shape), out=term)
        return total.ravel()

    def pattern(self) -> tuple[Array, Array]:
        """Where each cell's row of `matrix` starts, and its columns in the order of `offsets`."""
        size, taps = math.prod(self.lattice.shape), len(self.offsets)
        memory.require(24 * size * taps, "the weight matrix", "use a smaller array or kernel")
        index = np.int32 if size * (taps + 1) < 2**31 else np.int64
        columns, cells = np.empty((*self.lattice.shape, taps), index), np.arange(size + 1, dtype=index)
        for k, view in enumerate(self.neighbours(cells[:-1], size)):
            columns[..., k] = view
        return cells * taps, columns.ravel()

    @cached_property
    def matrix(self) -> "csr_array":
        """Row ``i`` holds the weights into cell ``i``; the virtual cells have the last columns."""
        from scipy import sparse

        size, (starts, columns) = math.prod(self.lattice.shape), self.pattern()
        weights = np.broadcast_to(self.values.T, (size, len(self.values))).flatten()
        matrix = sparse.csr_array((weights, columns, starts), (size, size + len(self.lattice.clamps)))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix
