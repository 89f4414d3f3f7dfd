"""Encloses the outputs that Chua-Yang cells can still reach; `cnnsim.solvers.saturation` has the argument.

Cell i follows ``dx/dt ∝ -x + bias[i] + gain[i * each] Σ w y``, with the weights in rows of a CSR matrix.
"""

from typing import Any

import numpy as np

from cnnsim.model.values import Array
from cnnsim.solvers.compiled.memory_access import inline, jit

# A pull this weak is a tie, which rounding could decide either way.
_TIE = 1e-10
# Unsaturated cells close in without end, so the search stops after this many visits to each cell.
_VISITS = 24


@jit
def _listeners(starts: Array, columns: Array) -> tuple[Array, Array]:
    """The pattern of the transposed matrix."""
    size = len(starts) - 1
    ends = np.zeros(size + 2, np.uint32)
    for k in range(len(columns)):
        if columns[k] < size:
            ends[columns[k] + 2] += 1
    for i in range(size):
        ends[i + 2] += ends[i + 1]
    rows = np.empty(len(columns), np.uint32)
    for i in range(size):
        for k in range(starts[i], starts[i + 1]):
            source = np.int64(columns[k])
            if source < size:
                rows[ends[source + 1]] = i
                ends[source + 1] += 1
    return ends, rows


@inline
def _end(y: float, own: float, drive: float) -> float:
    """Where the output y goes under its `own` feedback and a constant `drive`."""
    if own < 1:
        return max(-1.0, min(1.0, drive / (1 - own)))
    return 1.0 if (own - 1) * y + drive > 0 else -1.0


def decide(
    starts: Array,
    columns: Array,
    weights: Array,
    mutual: bool,
    gain: Array,
    bias: Array,
    low: Array,
    x: Array,
    free: Array,
) -> Any:
    """Say whether all cells are sure to saturate from the outputs `low`, and if so put their end in `x`.

    `low` ends with the outputs of the virtual cells. `free` marks the cells whose output may yet change.
    `mutual` says that each cell is heard by just those that it hears. All cells may share one `gain`, and
    one row of `weights`.
    """
    size, high = len(x), low.copy()
    ends, listeners = (starts, columns) if mutual else _listeners(starts, columns)
    each, shared = len(gain) > 1, len(weights) < len(columns)
    stack, waiting = np.empty(size, np.uint32), np.zeros(size, np.bool_)
    for widen in (True, False):
        top, budget = 0, _VISITS * size + 1000
        for i in range(size - 1, -1, -1):
            free[i] = widen or low[i] < high[i]
            if free[i]:
                stack[top], waiting[i], top = i, True, top + 1
        while top:
            top, budget = top - 1, budget - 1
            if budget < 0:
                return False
            i = stack[top]
            waiting[i], own, least, most = False, 0.0, bias[i] - _TIE, bias[i] + _TIE
            for k in range(starts[i], starts[i + 1]):
                j, weight = columns[k], gain[i * each] * weights[k - starts[i] * shared]
                if j == i:
                    own += weight
                else:
                    least += min(weight * low[j], weight * high[j])
                    most += max(weight * low[j], weight * high[j])
            below, above = _end(low[i], own, least), _end(high[i], own, most)
            if widen:
                below, above = -1.0 if below < low[i] else low[i], 1.0 if above > high[i] else high[i]
            else:
                below, above = max(below, low[i]), min(above, high[i])
            if below != low[i] or above != high[i]:
                low[i], high[i] = below, above
                for k in range(ends[i], ends[i + 1]):
                    j = listeners[k]
                    if j < size and not waiting[j] and (high[j] - low[j] < 2 if widen else low[j] < high[j]):
                        stack[top], waiting[j], top = j, True, top + 1
    for i in range(size):
        if low[i] != high[i] or abs(low[i]) != 1:
            return False
        x[i] = bias[i]
        for k in range(starts[i], starts[i + 1]):
            x[i] += gain[i * each] * weights[k - starts[i] * shared] * low[columns[k]]
        if x[i] * low[i] < 1:
            return False
    return True
