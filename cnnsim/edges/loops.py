"""Compiled loops for the feedforward shunting detector and for small masks.

Both need several weighted sums of each row, and reduce them while the row is still in the cache. That is
several times faster than calling `cnnsim.backends.correlate` for each sum.
"""

import functools
from types import ModuleType

import numpy as np

from cnnsim.edges.filters import rounding_limit, steady_state_formula
from cnnsim.edges.pixels import float_type
from cnnsim.edges.tiles import Box
from cnnsim.jit.cache import load
from cnnsim.model.cells import Shunting
from cnnsim.model.values import Array

#: The ways to combine the responses to several masks.
RULES = ("root", "magnitude", "maximum")

# `inputs` and `outputs` are a padded tile, flattened, and `starts` holds the index of each row's first pixel.
# `offsets` holds the distance to each weighted neighbour. Weights are zero-padded to a multiple of five.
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

@cached_jit
def combine(inputs, starts, offsets, weights, limits, rule, sums, strength):
    for j in range(len(starts)):
        row, out = inputs[starts[j] :], strength[j]
        for m in range(len(weights)):
            weighted_sum(inputs, starts[j], offsets[m], weights[m], sums)
            limit = limits[m]
            for i in range(len(sums)):
                size = abs(sums[i]) if abs(sums[i]) > limit * abs(row[i]) else 0.0
                total = out[i] + (size * size if rule == 0 else size)
                out[i] = max(out[i], size) if rule == 2 else total
"""


@functools.cache
def _loops() -> ModuleType:
    return load(_LOOPS.format(state=steady_state_formula()))


def feedforward(
    cell: Shunting, kernel: Array, tile: Array, inside: Box, scales: Array | None = None
) -> Array:
    """Run a feedforward `cell` on a tile, with the 1-D `kernel` laid in each direction in turn.

    Without `scales`, return the count, mean and squared deviations of the states, for each row `inside` the
    tile and each direction. With each direction's mean and 1 / σ as `scales`, return the tile's strength.
    """
    real, radius, equation = float_type(tile), len(kernel) // 2, cell.equation
    inputs = outputs = np.ascontiguousarray(np.pad(tile, radius, "edge"), real)
    if equation.sends != (equation.input,):
        values = [getattr(cell, symbol.name) for symbol in equation.parameters]
        outputs = equation.formulas(equation.sends)(values, 0.0, inputs, 0.0)[0]
        outputs = np.broadcast_to(outputs, inputs.shape).astype(real)
    width = inputs.shape[-1]
    *rows, columns = (range(radius, radius + n)[part] for n, part in zip(tile.shape, inside, strict=True))
    starts = np.array(rows[0] if rows else [0], int) * width + columns.start
    taps = np.flatnonzero(kernel)
    padding = (0, -len(taps) % 5)
    offsets = np.outer([1, -1, width, -width][: 2 * tile.ndim], np.pad(taps - radius, padding))
    weights, work = np.pad(kernel[taps], padding).astype(real), np.empty((2, len(columns)), real)
    moments = np.empty((3, len(starts), len(offsets)))
    strength = np.empty((0 if scales is None else len(starts), len(columns)), real)
    network = inputs.ravel(), outputs.ravel(), starts, offsets, weights, real(cell.decay)
    _loops().sweep(*network, work, strength if scales is None else scales, moments, strength)
    return moments if scales is None else strength.reshape(tile.shape)


def combined_responses(tile: Array, masks: Array, rule: str) -> Array:
    """The `filters.mask_response` of a 2-D float64 tile to each of `masks`, combined by `rule`."""
    (height, width), (_, rows, columns) = tile.shape, masks.shape
    top, left = (rows - 1) // 2, (columns - 1) // 2
    padded = np.pad(tile, [(top, rows // 2), (left, columns // 2)], "symmetric")
    stride, flat = padded.shape[1], masks.reshape(len(masks), -1)
    places = np.add.outer((np.arange(rows) - top) * stride, np.arange(columns) - left).ravel()
    # Each mask's nonzero weights come first, so that the trailing zeros can be cut off.
    taps = np.count_nonzero(flat, axis=1).max()
    order, padding = np.argsort(flat == 0, kind="stable")[:, :taps], [(0, 0), (0, -taps % 5)]
    weights = np.pad(places[order], padding), np.pad(np.take_along_axis(flat, order, 1), padding)
    starts, strength = (np.arange(height) + top) * stride + left, np.zeros(tile.shape)
    limits = np.array([rounding_limit(mask) for mask in masks])
    _loops().combine(padded.ravel(), starts, *weights, limits, RULES.index(rule), np.empty(width), strength)
    return np.sqrt(strength, out=strength) if rule == "root" else strength
