"""The tables that Python fills in and compiled code follows. Fields that name a table hold its address."""

from typing import Any

import numpy as np

from cnnsim.jit.primitives import records

STAGES = 6
# Slots hold one buffer for each state: Y[0..6], K[0..6], and where the last Y and K are put.
Y, K, NEXT_Y, NEXT_K, SLOTS = 0, STAGES + 1, 2 * STAGES + 2, 2 * STAGES + 3, 2 * STAGES + 4
REFLECT, NEAREST, WRAP, CLAMP, GRAPH = range(5)


def _table(integers: str, floats: str = "", *others: Any) -> np.dtype[Any]:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype([*fields, *others], align=True)


#: With `row` bytes, a ring of ``mask + 1`` rows in a worker's own memory, and `stride` bytes to a line.
#: Otherwise an array at `base`, with `stride` bytes to a cell.
BUFFER = _table("base stride row mask")
#: A coupling. On a lattice: `count` taps, a row of what virtual cells send, and any per-cell `weights`.
#: On a graph: a CSR matrix.
LINK = _table("taps count outside weights starts columns")
#: Three adjacent weights about the cell `row` rows and `offset` bytes away.
TAP = _table("row offset", "west centre east")
#: A weighted sum of slots. Row 0 is the error estimate, row s gives Y[s], and later rows give frames.
MIX = _table("count target", "", ("slot", "i8", STAGES + 2), ("weight", "f8", STAGES + 2))
#: The rows and columns whose results a worker keeps.
TILE = _table("top bottom left right")
WORKER = _table("first_tile last_tile rings sources table gauges counters")
#: A worker's largest errors and value of one state, as the bits of floats.
GAUGE = _table("relative absolute peak")
#: The same over all workers; `highest` is the peak so far. Errors are `relative` to ``floor + |Y|`` plus the
#: cell's size, up to `most`. That is its state at the sweep's start or, if there is an array of `sizes`, the
#: larger of this and its last size times `fade`.
STATE = _table("sizes", "relative absolute peak floor most fade highest")
PLAN = _table(
    "buffers links mixes tiles crew readings counters first_phase last_phase "
    "workers stages frames uniform states fields couplings send rate "
    "rows lines width size item chunk pitch boundary row_reach line_reach column_reach halo"
)
#: A Runge-Kutta pair whose last stage is the next step's first; see `tableau`.
TABLEAU = _table(
    "stages",
    "power",
    ("a", "f8", (STAGES + 1,) * 2),
    ("error", "f8", STAGES + 1),
    ("dense", "f8", (STAGES + 1, 4)),
)
#: A transient's step control. `h` is the step to try next, and `step` the one being tried.
CLOCK = _table(
    "tableau steps rejected status frame frame_count frame_room times output",
    "t t_next end h step max_step rtol atol least share last_error",
)

buffer_at, link_at, tap_at, mix_at, tile_at = map(records, (BUFFER, LINK, TAP, MIX, TILE))
worker_at, gauge_at, state_at = map(records, (WORKER, GAUGE, STATE))
plan_at, tableau_at, clock_at = map(records, (PLAN, TABLEAU, CLOCK))
