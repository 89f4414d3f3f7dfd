"""Measures an image's noise and texture between its edges, which limit the automatic thresholds."""

import math

import numpy as np

from cnnsim.edges.nodata import Valid
from cnnsim.edges.pixels import grid_of_boxes, sample_boxes, sample_positions, take_points
from cnnsim.edges.tiles import tiled
from cnnsim.model.values import Array

_BLOCKS = 16
#: Texture rarely exceeds this multiple of its own lower quartile.
_HEADROOM = 10
#: Without texture, steps are kept down to this fraction of the strongest.
FAINTEST = 1 / 64


def texture_ceiling(strength: Array, reach: int = 1, valid: Valid = None) -> float:
    """A strength that noise and texture stay below; 0 if the image is flat between its edges.

    It is a multiple of the RMS lower quartile of up to 16 × 16 evenly spaced blocks. Edges alone leave a
    quarter of each block flat, whereas a photograph, even on a blank background, fills some blocks.
    """
    rows = np.atleast_2d(strength)
    sides = [min(8 * (reach + 1), n) for n in rows.shape]
    counts = [min(-(-n // side), _BLOCKS) for n, side in zip(rows.shape, sides, strict=True)]
    cut = (
        grid_of_boxes(rows, sides, counts) if valid is None else sample_boxes(rows, valid, sides, _BLOCKS**2)
    )
    blocks = cut.reshape(len(cut), math.prod(sides))
    quarter = blocks.shape[1] // 4
    quartiles = np.partition(blocks, quarter)[:, quarter].astype(float)
    return _HEADROOM * float(np.hypot.reduce(quartiles / len(quartiles) ** 0.5))


def faintest_peak(strength: Array, low: float, high: float) -> float:
    """The smallest local maximum between `low` and `high`, in a regular sample; `high` if there is none."""
    rows = np.atleast_2d(strength)
    y, x = sample_positions((rows > low) & (rows < high), 10_000)
    if not y.size:
        return high
    down, right = np.indices((3, 3)).reshape(2, 9, 1) - 1
    around = take_points(rows, (y + down).clip(0, rows.shape[0] - 1), (x + right).clip(0, rows.shape[1] - 1))
    return float(around[4].min(initial=high, where=around[4] >= around.max(axis=0) * (1 - 1e-6)))


def step_ceiling(image: Array, valid: Valid = None) -> float:
    """The `texture_ceiling` of the differences between neighbouring pixels."""
    rows = np.atleast_2d(image) / 4
    return 4 * texture_ceiling(tiled(_steps, rows, 1, rows.dtype), valid=valid)


def _steps(rows: Array) -> Array:
    steps = np.zeros_like(rows)
    steps[1:] = abs(np.diff(rows, axis=0))
    steps[:, 1:] += abs(np.diff(rows, axis=1))
    return steps
