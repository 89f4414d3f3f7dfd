"""`Pullback.evaluate` in compiled code.

The printed kernels of the cell and the engine's weighted sums work on blocks of the extended array. The three
phases follow each other at the distance of a kernel's reach, so each finds its operands in the cache.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
import sympy

from cnnsim import memory
from cnnsim.backends.cpu.kernels import kernel
from cnnsim.backends.cpu.layout import round_up
from cnnsim.backends.cpu.plan import record_type
from cnnsim.backends.cpu.stages import combine, correlate_varying, gather
from cnnsim.backends.extended import Link
from cnnsim.backends.interface import COLUMNS
from cnnsim.backends.pullback import Pullback
from cnnsim.jit.cache import compiled
from cnnsim.jit.primitives import address, call, inline, jit, pointer, records
from cnnsim.model.values import Array

BLOCK = 512
#: A weighted sum of the line `signal`, into the line `out`; or the slopes by its weights, given `by_sum`.
#: A lattice has `count` `offsets`, and `stride` bytes between rows of `weights` unless they are uniform.
#: A graph has a CSR matrix. The `out` of slopes is counted from the start of the result.
#: If it is `brief`, the sum's `out`, or both lines of a slope, hold only the present block.
_LINK = record_type("count offsets weights stride starts columns signal by_sum out brief")
#: A kernel's operand: its address, the bytes for each cell, and whether it lies in the result.
_LINE = record_type("base stride in_result")
#: A phase has a kernel with its `lines`, the `sums` to compute before it, and the `slopes` to add after it.
_PHASE = record_type("kernel lines line_count sums sum_count slopes slope_count")
_PLAN = record_type(
    "phases size lag states x x_stride multiplier uniform table"
    " copies originals copy_count clamped clamp_count"
)
_link_at, _line_at, _phase_at, _plan_at = map(records, (_LINK, _LINE, _PHASE, _PLAN))


class _Mix(NamedTuple):
    count: int  # type: ignore[assignment]
    weight: Any


@numba.njit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True)  # type: ignore[untyped-decorator]
def _dot(first: int, second: int, n: int) -> float:
    a, b, total = pointer(first, np.float64), pointer(second, np.float64), 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total


@jit
def _mix(out: int, table: int, rows: int, stride: int, weights: int, count: int, n: int) -> None:
    sources = pointer(table, np.int64)
    for k in range(count):
        sources[k] = rows + k * stride
    combine(out, table, 0, _Mix(count, pointer(weights, np.float64)), n, 8, np.float64)


@jit
def _sum(link: Any, table: int, first: int, n: int) -> None:
    out = link.out + 8 * first * (1 - link.brief)
    sources, offsets = pointer(table, np.int64), pointer(link.offsets, np.int64)
    if link.starts:
        gather(out, link, link.signal, first, n, np.float64)
        return
    for k in range(link.count):
        sources[k] = link.signal + 8 * (first + offsets[k])
    if link.stride:
        weights = link.count, link.weights + 8 * first, link.stride
        correlate_varying(out, table, 0, weights, n, 8, np.float64)
    else:
        combine(out, table, 0, _Mix(link.count, pointer(link.weights, np.float64)), n, 8, np.float64)


@jit
def _weight_slopes(link: Any, result: int, first: int, n: int) -> None:
    skip = 8 * first * (1 - link.brief)
    out, by_sum = pointer(result + link.out, np.float64), pointer(link.by_sum + skip, np.float64)
    if link.starts:
        starts, columns = pointer(link.starts, np.uint32), pointer(link.columns, np.uint32)
        signal = pointer(link.signal, np.float64)
        for i in range(n):
            for k in range(starts[first + i], starts[first + i + 1]):
                out[k] = by_sum[i] * signal[columns[k]]
    for k in range(link.count):
        source = link.signal + skip + 8 * pointer(link.offsets, np.int64)[k]
        if link.stride:
            row = pointer(result + link.out + k * link.stride + 8 * first, np.float64)
            signal = pointer(source, np.float64)
            for i in range(n):
                row[i] = by_sum[i] * signal[i]
        else:
            out[k] = (out[k] if first else 0.0) + _dot(link.by_sum + skip, source, n)


@jit
def _run(plan: Any, index: int, result: int, first: int, n: int) -> None:
    """The sums of a phase, its kernel, and its slopes by weights."""
    phase, table = _phase_at(plan.phases, index), pointer(plan.table, np.int64)
    for k in range(phase.sum_count):
        _sum(_link_at(phase.sums, k), plan.table, first, n)
    for k in range(phase.line_count):
        line = _line_at(phase.lines, k)
        table[k] = line.base + line.stride * first + line.in_result * result
    call(phase.kernel, (plan.table, n, plan.uniform))
    for k in range(phase.slope_count):
        _weight_slopes(_link_at(phase.slopes, k), result, first, n)


@inline
def _start(array: Array) -> Any:
    return np.int64(array.ctypes.data)


@inline
def _fold(plan: Any, slopes: Any) -> None:
    copies, originals = pointer(plan.copies, np.int64), pointer(plan.originals, np.int64)
    for k in range(plan.copy_count):
        slopes[originals[k]] += slopes[copies[k]]
        slopes[copies[k]] = 0
    for k in range(plan.clamp_count):
        slopes[pointer(plan.clamped, np.int64)[k]] = 0


def _evaluate(where: int, times: Array, frames: Array, weights: Array, rows: Array, out: Array) -> None:
    plan, result = _plan_at(where, 0), _start(out)
    size, state_bytes = plan.size, 8 * plan.size
    for front in range(0, size + 2 * plan.lag, BLOCK):
        for phase in range(3):
            first = front - phase * plan.lag
            n = min(BLOCK, size - first)
            if first < 0 or n <= 0:
                continue
            for m in range(0 if phase else plan.states):
                at, x = m * state_bytes + 8 * first, plan.x + m * plan.x_stride + 8 * first
                _mix(x, plan.table, _start(frames) + at, frames.strides[0], _start(times), len(times), n)
                multiplier, start = plan.multiplier + at, _start(rows) + at
                _mix(multiplier, plan.table, start, rows.strides[0], _start(weights), len(weights), n)
            _run(plan, phase, result, first, n)
    for m in range(plan.states):
        _fold(plan, pointer(result + m * state_bytes, np.float64))


def _combine(
    weights: Array, error_weights: Array, rows: Array, out: Array, ends: Array, scratch: Array
) -> Array:
    squares, count = np.zeros((len(ends) - 1, 2)), len(weights)
    for group in range(len(squares)):
        for first in range(ends[group], ends[group + 1], BLOCK):
            n, start = min(BLOCK, ends[group + 1] - first), _start(rows) + 8 * first
            for k, (line, mix) in enumerate(
                ((_start(out) + 8 * first, _start(weights)), (_start(scratch), _start(error_weights)))
            ):
                _mix(line, _start(scratch) + 8 * BLOCK, start, rows.strides[0], mix, count, n)
                squares[group, k] += _dot(line, line, n)
    return np.sqrt(squares)


class CpuPullback(Pullback):
    """A pullback whose kernels are printed from the cell's equation."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._kept: list[Array] = []
        self._constants: list[Array] = []
        self._plan, self._evaluate = np.zeros(1, _PLAN), compiled(_evaluate)
        # The first and last virtual cells read past the ends, so these lines have zeros around them.
        count, size, margin = len(self.links), self.array.size, self.array.margin
        nbytes = 8 * (rows := 3 * count + self.states) * (size + 2 * margin + 32)
        lines = memory.allocate(nbytes).view(float).reshape(rows, -1)
        lines[:, :margin] = lines[:, margin + size :] = 0
        inner = lines[:, margin : margin + size]
        self.sent, self.by_sum, self._sums, self.x = np.split(inner, [count, 2 * count, 3 * count])
        self._returns, self._scratch = np.empty((count, BLOCK)), np.empty(BLOCK + COLUMNS)
        self._ends, self._combine = np.array([0, *(group.stop for group in self.groups)]), compiled(_combine)

    def _keep(self, array: Any, dtype: Any = None) -> int:
        self._kept.append(kept := np.ascontiguousarray(array, dtype))
        return address(kept)

    def _link(
        self, link: Link, signal: Array, out: int, by_sum: int = 0, brief: bool = False
    ) -> tuple[int, ...]:
        lines = address(signal), by_sum, out, brief
        if (matrix := link.matrix) is not None:
            pattern = self._keep(matrix.indptr, np.int32), self._keep(matrix.indices, np.int32)
            return 0, 0, self._keep(matrix.data), 0, *pattern, *lines
        offsets, stride = self._keep(link.offsets, np.int64), 8 * self.array.size * (link.values.shape[1] > 1)
        return len(link.offsets), offsets, self._keep(link.values), stride, 0, 0, *lines

    def _table(self, rows: Any) -> tuple[int, int]:
        return self._keep(rows, np.int64), len(rows)

    def set_parameters(self, values: list[Array]) -> None:
        self.parameters, constants = values, self.program.formulas.constants(values)
        shapes = [np.shape(value) or (BLOCK,) for value in constants]
        changed = not self._kept or shapes != [line.shape for line in self._constants]
        if changed:
            self._constants = [np.empty(shape) for shape in shapes]
        for line, value in zip(self._constants, constants, strict=True):
            line[:] = value
        if changed:
            self._describe([np.ndim(value) > 0 for value in constants])

    def _describe(self, per_cell: list[bool]) -> None:
        """Compile the kernels, and fill in the plan."""
        equation, program, array = self.net.cell.equation, self.program, self.array
        self._kept, constants = [], program.formulas.constant_symbols
        fields = (*constants, equation.input, *program.multipliers)
        first = kernel(equation.states, fields, equation.sums, program.sends, program.by_sums, "d", constants)
        all_sums = equation.sums + program.returns
        last = kernel(equation.states, fields, all_sums, (), program.results, "d", constants)

        def whole(*lines: Array) -> list[tuple[int, ...]]:
            return [(address(line), 8, 0) for line in lines]

        operands = whole(*self.x)
        operands += [
            (address(line), 8 * each, 0) for line, each in zip(self._constants, per_cell, strict=True)
        ]
        operands += whole(self.u, *self.multiplier)
        # A total is the slope by one weight, whose signal is 1, given the kernel's results for a block.
        ones, results, totals = Link(np.zeros(1), np.ones((1, 1))), list[tuple[int, ...]](), []
        self._kept.append(unit := np.ones(BLOCK))
        for group, total in zip(self.groups, self.totals, strict=False):
            if total:
                line = self._keep(np.empty(BLOCK))
                totals.append(self._link(ones, unit, 8 * group.start, line, brief=True))
            results.append((line, 0, 0) if total else (8 * group.start, 8, 1))
        sent = [self.sent[c] if m is None else self.x[m] for c, m in enumerate(first.direct)]
        used = sympy.Tuple(*program.by_sums, *program.results).free_symbols
        sums = [
            self._link(link, sent[c], address(self._sums[c]))
            for c, link in enumerate(self.links)
            if equation.sums[c] in used
        ]
        returns = [
            self._link(link, self.by_sum[c], address(self._returns[c]), brief=True)
            for c, link in enumerate(self.transposed)
            if program.returns[c] in used
        ]
        wanted = [
            self._link(link, sent[c], 8 * group.start, address(self.by_sum[c]))
            for (c, link), group in zip(self.wanted.items(), self.groups[len(self.totals) :], strict=True)
        ]
        parts = [
            (first.send, whole(*self.sent), [], []),
            (first.rate, whole(*self._sums, *self.by_sum), sums, wanted),
            (
                last.rate,
                whole(*self._sums) + [(address(b), 0, 0) for b in self._returns] + results,
                returns,
                totals,
            ),
        ]
        phases = [
            (code, *self._table(operands + lines), *self._table(before), *self._table(after))
            for code, lines, before, after in parts
        ]
        graph = any(link.matrix is not None for link in self.links)
        lag = round_up(array.size if graph else array.margin, BLOCK)
        # The addresses that a kernel, a sum or the stages of a step read.
        table = np.empty(COLUMNS + max([phases[2][2], *(len(link.offsets) for link in self.links)]), np.int64)
        self._plan[0] = (
            *(
                self._table(phases)[0],
                array.size,
                lag,
                self.states,
                address(self.x[0]),
                self.x.strides[0],
                address(self.multiplier),
            ),
            *(not any(per_cell), self._keep(table), address(array.copies), address(array.originals)),
            *(len(array.copies), address(array.clamped), len(array.clamped)),
        )
        self._where = address(self._plan)

    def evaluate(self, times: Array, frames: Array, weights: Array, rows: Array, out: Array) -> None:
        self._evaluate(self._where, times, frames, weights, rows, out)

    def combine(self, weights: Array, error_weights: Array, rows: Array, out: Array) -> list[list[float]]:
        norms: list[list[float]] = self._combine(
            weights, error_weights, rows, out, self._ends, self._scratch
        ).tolist()
        return norms
