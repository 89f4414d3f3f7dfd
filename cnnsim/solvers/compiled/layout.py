"""How an array is cut into lines, tiles and rings."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from cnnsim.model.values import Array, Shape
from cnnsim.solvers.compiled import plan as p
from cnnsim.solvers.compiled.kernels import Kernel

_TILE_WIDTH = 1024
_GRAPH_SPAN = 512
# Below this many multiply-adds in a stage, waking a thread costs more than it saves.
_WORK_PER_THREAD = 200_000


@dataclass(frozen=True, eq=False)
class Layout:
    """The parts of a plan that depend on sizes alone."""

    plan: Array
    buffers: Array
    tiles: Array
    workers: int
    #: The longest line in cells, and the bytes of one worker's rings.
    longest: int
    ring_bytes: int


def round_up(number: int, multiple: int) -> int:
    """The first multiple that is not less than `number`."""
    return -(-number // multiple) * multiple


def spread(values: Shape, missing: int) -> Shape:
    """Per-axis `values` as (rows, lines in a row, cells in a line)."""
    return (values[0] if len(values) > 1 else missing, values[1] if len(values) > 2 else missing, values[-1])


@functools.lru_cache(maxsize=64)
def lay_out(kernel: Kernel, shape: Shape, reach: Shape, boundary: int, taps: int, threads: int) -> Layout:
    """The layout for `shape` cells, with about `taps` neighbours each that lie within `reach`."""
    size, item = math.prod(shape), np.dtype(kernel.real).itemsize
    (rows, lines, width), (lag, _, column_reach) = spread(shape, 1), spread(reach, 0)
    if boundary == p.GRAPH:
        rows, width = -(-size // _GRAPH_SPAN), min(size, _GRAPH_SPAN)

    # Columns are cut alike for any number of threads, which keeps results the same to the last bit.
    halo = round_up(p.STAGES * column_reach, 16)
    across = 1 if boundary == p.WRAP else -(-width // max(_TILE_WIDTH, 16 * halo))
    lefts = [*range(0, width, round_up(-(-width // across), 32)), width]
    workers = max(1, min(threads, size * (taps + 12 * kernel.states) // _WORK_PER_THREAD))
    down = workers // math.gcd(workers, len(lefts) - 1)
    down = min(down, max(1, rows // max(1, p.STAGES * lag)))
    tops = [rows * k // down for k in range(down + 1)]
    tiles = [(*band, *column) for band in itertools.pairwise(tops) for column in itertools.pairwise(lefts)]

    longest = min(width, lefts[1] + 2 * halo)
    margin = round_up(column_reach * item, 64)
    # An odd number of cache lines, so that the rows of a ring do not compete for the same cache sets.
    pitch = 64 * ((round_up(longest * item, 64) + 2 * margin) // 64 | 1)
    buffers, ring_bytes = _rings(kernel, lag, math.inf if boundary == p.WRAP else rows, lines * pitch, margin)

    plan = np.zeros(1, p.PLAN)
    sizes = {"rows": rows, "lines": lines, "width": width, "size": size, "item": item, "pitch": pitch}
    sizes |= {"boundary": boundary, "row_reach": lag, "column_reach": column_reach}
    sizes |= {name: getattr(kernel, name) for name in ("states", "fields", "couplings", "send", "rate")}
    for name, value in sizes.items():
        plan[name] = value
    return Layout(plan, buffers, np.array(tiles, p.TILE), min(workers, len(tiles)), longest, ring_bytes)


def _rings(kernel: Kernel, lag: int, rows: float, row_bytes: int, margin: int) -> tuple[Array, int]:
    """The table of buffers, each ring just deep enough for the stages that still read it."""
    stages = range(1, p.STAGES + 1)
    slots = [0, *(lag + 1 for _ in stages), 0, *((p.STAGES - s) * lag + 1 for s in stages), 0, 0]
    depths = [depth for depth in slots for _ in range(kernel.states)]
    for stage in range(p.STAGES + 1):
        depths += [0] * kernel.fields + [2 * lag + 1 if stage else 0] * kernel.couplings
    depths += [1] * (kernel.couplings + 1)
    buffers, used = [], 0
    for depth in depths:
        depth = depth and 1 << (int(min(depth, rows)) - 1).bit_length()
        buffers.append((used + margin, 0, 1, depth - 1) if depth else (0, 0, 0, 0))
        used += depth * row_bytes
    return np.array(buffers, p.BUFFER), used
