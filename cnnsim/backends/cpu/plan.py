"""The tables that Python fills in and compiled code follows. A field that names a table holds its address."""

import dataclasses
from typing import Any

import numpy as np

from cnnsim.backends.interface import COLUMNS, NORMS
from cnnsim.backends.step_control import StepControl
from cnnsim.jit.primitives import records

# A slot holds one buffer for each state. The columns of the stage weights come first, then pending results.
NEXT_Y, NEXT_K, SLOTS = range(COLUMNS, COLUMNS + 3)
REFLECT, NEAREST, WRAP, CLAMP, GRAPH = range(5)


def record_type(integers: str, floats: str = "", *others: Any) -> np.dtype[Any]:
    """The type of a record with these 64-bit fields, and any `others` as NumPy takes them."""
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype([*fields, *others], align=True)


#: If `row` is not 0, a ring buffer of ``mask + 1`` rows in a worker's own memory, with `row` bytes to a row
#: and `stride` bytes to a line. Otherwise a whole array at `base`, with `stride` bytes to a cell.
BUFFER = record_type("base stride row mask")
#: A coupling. On a lattice: `count` taps, a row of what virtual cells send, and any per-cell `weights`.
#: On a graph: a CSR matrix.
LINK = record_type("taps count outside weights starts columns")
#: Three adjacent weights, centred on the cell that is `row` rows and `offset` bytes away.
TAP = record_type("row offset", "west centre east")
#: A row of the stage weights without its zeros.
MIX = record_type("count", "", ("slot", "i8", COLUMNS), ("weight", "f8", COLUMNS))
#: The rows and columns whose results a worker keeps.
TILE = record_type("top bottom left right")
WORKER = record_type("first_tile last_tile rings sources table maxima counters")
#: A worker's share of the first three `NORMS` of one state, as the bits of floats.
MAXIMA = record_type("relative absolute peak")
CONTROL = np.dtype([(field.name, field.type) for field in dataclasses.fields(StepControl)])
PLAN = record_type(
    "buffers links tiles worker_table norms counters control weights mixes stages frames output "
    "increments times stage_times sizes uniform first_phase last_phase workers states fields couplings "
    "send rate "
    "rows lines width size item chunk pitch boundary row_reach line_reach column_reach halo sum_only"
)
#: A run with delays: the `plan` and the `engine` that sweeps it, and the tables of `interface.DelayedRun`.
#: The kernel `formulas`, if there is one, has the table `operands`. It writes the `delays` that vary,
#: at the `time`, which is held between `earliest` and `latest`.
DELAYED = record_type(
    "plan engine delays formulas operands counts times breaks lags fault slots values late restarted",
    "time earliest latest",
)

delayed_at = records(DELAYED)
buffer_at, link_at, tap_at, mix_at, tile_at = map(records, (BUFFER, LINK, TAP, MIX, TILE))
worker_at, maxima_at, norms_at, plan_at, control_at = map(records, (WORKER, MAXIMA, NORMS, PLAN, CONTROL))
