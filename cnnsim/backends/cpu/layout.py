"""How an array is cut into rows, lines and tiles, and how deep each ring buffer must be."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.kernels import Kernel
from cnnsim.backends.interface import STAGES
from cnnsim.model.values import Array, Shape

# In cells: the widest tile, the longest patch, and the largest plane that is taken whole, stage by stage.
_TILE, _PATCH, _PLANE = 1024, 1024, 6400
# Below this many multiply-adds in a stage, waking a thread costs more than it saves.
_WORK_PER_THREAD = 200_000


class Pattern(NamedTuple):
    """A stencil without its weights: the bytes of its offsets, and whether all cells share the weights."""

    offsets: bytes
    uniform: bool


class Taps(NamedTuple):
    """A table of taps with no weights yet, and where each weight goes in it, seen as floats."""

    table: Array
    places: Array


@dataclass(frozen=True, eq=False)
class Layout:
    """The parts of a plan that depend on sizes alone."""

    plan: Array
    #: `plan.BUFFER` as rows of integers.
    buffers: Array
    tiles: Array
    taps: list[Taps]
    workers: int
    #: The cells in the largest patch, without and with those around it, and the bytes of a worker's rings.
    patch: int
    padded_patch: int
    ring_bytes: int


def round_up(number: int, multiple: int) -> int:
    """The first multiple that is not less than `number`."""
    return -(-number // multiple) * multiple


@functools.lru_cache(maxsize=64)
def lay_out(
    kernel: Kernel, shape: Shape, patterns: tuple[Pattern, ...], boundary: int, work: int, threads: int
) -> Layout:
    """The layout for `shape` cells, where one stage takes about `work` multiply-adds."""
    size, item = math.prod(shape), np.dtype(kernel.real).itemsize
    # An array is rows of lines of cells. A small plane is a single row, which spares it the pipeline.
    # One row cannot be shared between threads, so a plane with a costly kernel never counts as small.
    large = size > _PLANE or size * kernel.cost >= 2 * _WORK_PER_THREAD
    axes = [0, 2] if len(shape) == 2 and large else [0, 1, 2][-len(shape) :]
    lengths = np.ones(3, int)
    lengths[axes] = shape
    rows, lines, width = (
        lengths.tolist() if boundary != p.GRAPH else (-(-size // _PATCH), 1, min(size, _PATCH))
    )
    offsets = [
        np.frombuffer(pattern.offsets, np.int64).reshape(-1, len(shape)) @ np.eye(3, dtype=int)[axes]
        for pattern in patterns
    ]
    centres = [_triples(o) if pattern.uniform else o for o, pattern in zip(offsets, patterns, strict=True)]
    reaches = [
        np.abs(c) + np.array([0, 0, pattern.uniform]) for c, pattern in zip(centres, patterns, strict=True)
    ]
    lag, line_reach, column_reach = np.vstack([np.zeros(3, int), *reaches]).max(axis=0).tolist()

    halo = round_up(STAGES * column_reach, 16)
    across = 1 if boundary == p.WRAP or lines > 1 else -(-width // max(_TILE, 16 * halo))
    lefts = [*range(0, width, round_up(-(-width // across), 32)), width]
    workers = max(1, min(threads, work // _WORK_PER_THREAD))
    down = min(workers // math.gcd(workers, len(lefts) - 1), max(1, rows // max(1, STAGES * lag)))
    tops = [rows * k // down for k in range(down + 1)]
    tiles = [(*band, *column) for band in itertools.pairwise(tops) for column in itertools.pairwise(lefts)]

    longest, margin = min(width, lefts[1] + 2 * halo), round_up(column_reach * item, 64)
    chunk, pitch = min(lines, max(1, _PATCH // longest)), round_up(longest * item, 64) + 2 * margin
    rings = _Rings(math.inf if boundary == p.WRAP else rows, lines, longest * item)
    buffers = rings.table(kernel, lag, chunk, pitch, line_reach, margin)

    plan = np.zeros(1, p.PLAN)
    sizes = {"rows": rows, "lines": lines, "width": width, "size": size, "item": item, "chunk": chunk}
    sizes |= {"pitch": pitch, "boundary": boundary, "halo": halo, "workers": min(workers, len(tiles))}
    sizes |= {"row_reach": lag, "line_reach": line_reach, "column_reach": column_reach}
    sizes |= {name: getattr(kernel, name) for name in ("states", "fields", "couplings", "send", "rate")}
    for name, value in sizes.items():
        plan[name] = value
    taps = [_taps(o, c, pitch, item) for o, c in zip(offsets, centres, strict=True)]
    patches = chunk * longest, chunk * pitch // item
    return Layout(
        plan.view(np.int64), buffers, np.array(tiles, np.int64), taps, sizes["workers"], *patches, rings.used
    )


def _triples(offsets: Array) -> Array:
    """For each offset, the middle of the three adjacent ones among which it is summed."""
    first = min(offsets[:, 2].min(initial=0), -1)
    return np.column_stack([offsets[:, :2], (offsets[:, 2] - first) // 3 * 3 + first + 1])


def _taps(offsets: Array, centres: Array, pitch: int, item: int) -> Taps:
    # In their first order, which per-cell weights follow.
    rank = {centre: k for k, centre in enumerate(dict.fromkeys(map(tuple, centres.tolist())))}
    distinct = np.array(list(rank), int).reshape(-1, 3)
    which = np.array([rank[tuple(centre)] for centre in centres.tolist()], int)
    table = np.zeros(len(distinct), p.TAP)
    table["row"], table["offset"] = distinct[:, 0], distinct[:, 1] * pitch + distinct[:, 2] * item
    centre = (which * p.TAP.itemsize + table.dtype.fields["centre"][1]) // 8
    return Taps(table.view(np.float64), centre + offsets[:, 2] - centres[:, 2])


@dataclass
class _Rings:
    rows: float
    lines: int
    line_bytes: int
    used: int = 0

    def _ring(self, depth: int, stride: int, lines: int, start: int = 0) -> tuple[int, ...]:
        depth = 1 << (int(min(depth, self.rows)) - 1).bit_length()
        # An odd number of cache lines, so that the rows do not compete for the same cache sets.
        row = 64 * (round_up(lines * stride, 64) // 64 | 1)
        self.used += depth * row
        return self.used - depth * row + start, stride, row, depth - 1

    def table(self, kernel: Kernel, lag: int, chunk: int, pitch: int, line_reach: int, margin: int) -> Array:
        """The buffers, in the order that `stages` states, each as deep as its readers need."""

        def plain(depth: int) -> tuple[int, ...]:
            return self._ring(depth, self.line_bytes, self.lines)

        def scratch() -> tuple[int, ...]:
            base, _, row, _ = self._ring(1, self.line_bytes, chunk)
            return base, 0, row, 0

        unset: tuple[int, ...] = (0, 0, 0, 0)
        states = range(kernel.states)
        sums = [scratch() for _ in range(kernel.couplings + 1)]
        ys, ks, staged = (
            [unset] * kernel.states,
            [unset] * kernel.states,
            [unset] * (kernel.fields + 2 * kernel.couplings),
        )
        for stage in range(1, STAGES + 1):
            around = self.lines + 2 * line_reach, line_reach * pitch + margin
            padded = [self._ring(2 * lag + 1, pitch, *around) for _ in kernel.direct]
            # A single line is written straight into its padded ring, and a state that is sent lives there.
            homes = padded if self.lines == 1 else sums
            sent = dict(zip(kernel.direct, padded, strict=True)) if self.lines == 1 else {}
            own = [sent.get(m) or plain(lag + 1) for m in states]
            signals = [homes[c] if m is None else own[m] for c, m in enumerate(kernel.direct)]
            ys, staged = ys + own, staged + [unset] * kernel.fields + signals + padded
            ks += [plain((STAGES - stage) * lag + 1) for _ in states]
        return np.array(ys + ks + [unset] * 2 * kernel.states + staged + sums, np.int64)
