"""The sources that apply the input to the cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnsim.model.values import Array
from cnnsim.spice.syntax import continued, number

_FEW_CORNERS = 16
_MOST_SHARED = 6


def add_sources(
    circuit: Any,
    cells: Sequence[str],
    nodes: Sequence[tuple[str, str]],
    t: Array,
    values: Array,
    *,
    current: bool,
) -> list[str]:
    """Drive each cell's two `nodes` with its column of `values` at the seconds `t`. Return the names.

    ngspice searches a PWL list from its start at every step, so cells share long waveforms where they can.
    """
    shared = _factors(values) if len(t) > _FEW_CORNERS and len(cells) > 1 else []
    for k, (wave, _) in enumerate(shared):
        circuit.V(f"wave{k}", f"wave{k}", 0, source_value(t, wave))
    for i, (cell, pins) in enumerate(zip(cells, nodes, strict=True)):
        if shared:
            terms = (f"{number(gains[i])}*v(wave{k})" for k, (_, gains) in enumerate(shared))
            text = " + ".join(terms).replace("+ -", "- ")
            circuit.B(f"input_{cell}", *pins, **{"i" if current else "v": text})
        else:
            (circuit.I if current else circuit.V)(f"input_{cell}", *pins, source_value(t, values[:, i]))
    return [f"{'B' if shared else 'I' if current else 'V'}input_{cell}" for cell in cells]


def source_value(t: Array, values: Array) -> float | str:
    """A constant, or a PWL list without the corners that lie inside a flat stretch."""
    moves = np.diff(values) != 0
    if not moves.any():
        return float(number(values[0]))
    keep = np.append(True, moves) | np.append(moves, False)
    points = [f"{time:.15g} {number(value)}" for time, value in zip(t[keep], values[keep], strict=True)]
    return continued("PWL(", points, 3) + ")"


def _factors(values: Array) -> list[tuple[Array, Array]]:
    """A few waves, each with a gain for every cell, that add up to `values`; none if it takes too many.

    This is Gaussian elimination with complete pivoting, stopped when nothing is left.
    """
    left, peak = values.copy(), np.abs(values).max()
    factors: list[tuple[Array, Array]] = []
    while len(factors) <= _MOST_SHARED:
        k, i = np.unravel_index(np.abs(left).argmax(), left.shape)
        if abs(left[k, i]) <= 1e-12 * peak:
            return factors
        factors.append((left[:, i] / left[k, i], left[k].copy()))
        left -= np.outer(*factors[-1])
    return []
