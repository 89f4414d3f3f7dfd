"""How rough an image is between its edges, which bounds an automatic threshold."""

import math

import numpy as np

from cnnsim.edges.nodata import Valid
from cnnsim.edges.pixels import boxes, crossed, marked, points
from cnnsim.edges.tiles import tiled
from cnnsim.model.values import Array

_BLOCKS = 16
#: Texture seldom stands this many times above its own lower quartile.
_HEADROOM = 10
#: Without texture, steps are kept down to this share of the greatest.
FAINTEST = 1 / 64


def texture_ceiling(strength: Array, reach: int = 1, valid: Valid = None) -> float:
    """A strength that noise and texture stay below; 0 if the image is flat between its edges.

    It is a multiple of the RMS lower quartile of up to 16 × 16 evenly spaced blocks. Edges alone leave a
    quarter of each block flat, whereas a photograph, even on a blank background, fills some blocks.
    """
    rows, side = np.atleast_2d(strength), 8 * (reach + 1)
    if valid is None:
        down, right = (
            np.linspace(0, max(n - side, 0), min(-(-n // side), _BLOCKS), dtype=int)[:, None]
            + np.arange(min(side, n))
            for n in rows.shape
        )
        cut = crossed(rows, down.ravel(), right.ravel()).reshape(*down.shape, *right.shape)
        blocks = cut.swapaxes(1, 2).reshape(len(down) * len(right), -1)
    else:
        cut = boxes(rows, valid, sides := tuple(min(side, n) for n in rows.shape), _BLOCKS**2)
        blocks = cut.reshape(len(cut), math.prod(sides))
    quarter = blocks.shape[1] // 4
    quartiles = np.partition(blocks, quarter)[:, quarter].astype(float)
    return _HEADROOM * float(np.hypot.reduce(quartiles / len(quartiles) ** 0.5))


def faintest_crest(strength: Array, low: float, high: float) -> float:
    """The least local maximum between `low` and `high`, in a regular sample; `high` if there is none."""
    rows = np.atleast_2d(strength)
    y, x = marked((rows > low) & (rows < high), 10_000)
    if not y.size:
        return high
    down, right = np.indices((3, 3)).reshape(2, 9, 1) - 1
    around = points(rows, (y + down).clip(0, rows.shape[0] - 1), (x + right).clip(0, rows.shape[1] - 1))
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
