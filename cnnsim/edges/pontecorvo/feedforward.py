"""The feedforward detector as a compiled loop, which never stores the responses of the four networks.

It makes two passes over the image: one for the mean and variance of the responses, and one for the strength.
Each row stays in the cache from its weighted sum to its score, which separate array operations cannot do.
"""

import functools
from types import ModuleType

import numpy as np

from cnnsim.edges.filters import steady_state_formula
from cnnsim.edges.pixels import float_type
from cnnsim.edges.pontecorvo.directional import Moments
from cnnsim.edges.tiles import Box, survey, tiled
from cnnsim.jit.cache import load
from cnnsim.model.cells import Shunting
from cnnsim.model.values import Array

#: Pixels in a tile that fits the processor's cache.
_TILE = 2**18

# `inputs` and `outputs` are a padded tile, flattened. `starts` holds the index of the first cell of each row,
# and `offsets` the distance to each weighted neighbour in each direction. Weights come in groups of five.
_LOOPS = """\
import numpy as np
from numba import njit
from cnnsim.jit.cache import cached_jit
from cnnsim.jit.primitives import jit

@jit
def weighted_sum(outputs, start, offsets, weights, sums):
    for k in range(0, len(weights), 5):
        w0, w1, w2, w3, w4 = weights[k], weights[k + 1], weights[k + 2], weights[k + 3], weights[k + 4]
        at = offsets[k:]
        y0, y1, y2 = outputs[start + at[0] :], outputs[start + at[1] :], outputs[start + at[2] :]
        y3, y4 = outputs[start + at[3] :], outputs[start + at[4] :]
        for i in range(len(sums)):
            part = w0 * y0[i] + w1 * y1[i] + w2 * y2[i] + w3 * y3[i] + w4 * y4[i]
            sums[i] = sums[i] + part if k else part

# Sums vectorise only if they may be reordered.
@njit(fastmath=set(["contract", "reassoc"]), error_model="numpy")
def row_moments(row, decay, sums, states):
    real = row.dtype.type
    count = total = shift = squares = zero = real(0)
    for i in range(len(sums)):
        u, inhibition = row[i], sums[i]
        counted = (u != zero) & (not inhibition <= zero)
        states[i], sums[i] = {state} if counted else zero, real(1) if counted else zero
        count += sums[i]
        total += states[i]
    mean, n = total / max(count, real(1)), max(np.float64(count), 1.0)
    for i in range(len(sums)):
        deviation = (states[i] - mean) * sums[i]
        shift += deviation
        squares += deviation * deviation
    return np.float64(count), mean + shift / n, squares - shift / n * shift

@jit
def raise_scores(row, decay, sums, mean, gain, first, best):
    for i in range(len(sums)):
        u, inhibition = row[i], sums[i]
        score = ({state} - mean) * gain
        best[i] = score if first | (score > best[i]) else best[i]

@cached_jit
def sweep(inputs, outputs, starts, offsets, weights, decay, work, scales, moments, strength):
    for j in range(len(starts)):
        row, sums = inputs[starts[j] :], work[0]
        for d in range(len(offsets)):
            weighted_sum(outputs, starts[j], offsets[d], weights, sums)
            if len(strength):
                raise_scores(row, decay, sums, scales[0, d], scales[1, d], d == 0, strength[j])
            else:
                moments[0, j, d], moments[1, j, d], moments[2, j, d] = row_moments(row, decay, sums, work[1])
"""


@functools.cache
def _loops() -> ModuleType:
    return load(_LOOPS.format(state=steady_state_formula()))


def measure(cell: Shunting, kernel: Array, u: Array, inside: Box = ()) -> Moments:
    """The statistics of the cells in the box `inside` that have both an input and inhibition.

    `cell` is feedforward, `kernel` holds its weights along a line, and `u` is its input, of any real type.
    """
    rows = survey(functools.partial(_sweep, cell, kernel), u, len(kernel) // 2, area=_TILE, box=inside)
    with np.errstate(invalid="ignore", over="ignore"):
        return Moments.pooled(*np.concatenate(rows, axis=1))


def apply(cell: Shunting, kernel: Array, u: Array, moments: Moments, threshold: float | None = None) -> Array:
    """The strength, given the `moments` of the whole image. With a `threshold`, the Boolean edge map."""
    real = float_type(u)
    mean, spread = moments.scales(real)
    with np.errstate(over="ignore"):
        scales = np.array([mean, 1 / spread], real)

    def tile(block: Array) -> Array:
        strength = _sweep(cell, kernel, block, (slice(None),) * u.ndim, scales)
        return strength if threshold is None else strength > threshold

    return tiled(tile, u, len(kernel) // 2, real if threshold is None else bool, area=_TILE)


def _sweep(cell: Shunting, kernel: Array, block: Array, inside: Box, scales: Array | None = None) -> Array:
    """The moments of each row `inside` a tile or, given each direction's mean and 1 / σ, its strength."""
    real, radius, equation = float_type(block), len(kernel) // 2, cell.equation
    inputs = outputs = np.ascontiguousarray(np.pad(block, radius, "edge"), real)
    if equation.sends != (equation.input,):
        values = [getattr(cell, symbol.name) for symbol in equation.parameters]
        outputs = equation.formulas(equation.sends)(values, 0.0, inputs, 0.0)[0]
        outputs = np.broadcast_to(outputs, inputs.shape).astype(real)
    width = inputs.shape[-1]
    *rows, columns = (range(radius, radius + n)[part] for n, part in zip(block.shape, inside, strict=True))
    starts = np.array(rows[0] if rows else [0], int) * width + columns.start
    taps = np.flatnonzero(kernel)
    padding = (0, -len(taps) % 5)
    offsets = np.outer([1, -1, width, -width][: 2 * block.ndim], np.pad(taps - radius, padding))
    weights, work = np.pad(kernel[taps], padding).astype(real), np.empty((2, len(columns)), real)
    moments = np.empty((3, len(starts), len(offsets)))
    strength = np.empty((0 if scales is None else len(starts), len(columns)), real)
    network = inputs.ravel(), outputs.ravel(), starts, offsets, weights, real(cell.decay)
    _loops().sweep(*network, work, strength if scales is None else scales, moments, strength)
    return moments if scales is None else strength.reshape(block.shape)
