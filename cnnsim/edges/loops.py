"""Compiled loops for the feedforward shunting detector and for small masks.

Both need several weighted sums of each row, and reduce them while the row is still in the cache. That is
several times faster than calling `cnnsim.backends.correlate` for each sum.
"""

import functools
from types import ModuleType

import numpy as np

from cnnsim.backends import correlate
from cnnsim.edges.filters import steady_state_formula
from cnnsim.edges.pixels import float_type
from cnnsim.edges.tiles import Box
from cnnsim.jit.cache import load
from cnnsim.model.cells import Shunting
from cnnsim.model.values import Array

#: The ways to combine the responses to several masks.
RULES = ("root", "magnitude", "maximum")
#: The steps down, and to the right, of the four directions.
_DIRECTIONS = np.array([[0, 0, 1, -1], [1, -1, 0, 0]])
#: The types of pixel that the loop converts itself.
_STORED = (np.uint8, np.uint16)

# `offsets` holds the place of each weighted neighbour in a flat array. Weights are zero-padded to a multiple
# of five. `group` adds all but the last five to `sums`. `total` adds those five, in the loop that needs them.
_LOOPS = """\
import numpy as np
from numba import njit
from cnnsim.jit.cache import cached_jit
from cnnsim.jit.primitives import inline, jit, pointer

@inline
def five(values, start, offsets, weights, k):
    real, item = values.dtype.type, values.itemsize
    first, at, w = np.int64(values.ctypes.data) + start * item, offsets[k:], weights[k:]
    a, b = pointer(first + at[0] * item, real), pointer(first + at[1] * item, real)
    c, d = pointer(first + at[2] * item, real), pointer(first + at[3] * item, real)
    return a, b, c, d, pointer(first + at[4] * item, real), w[0], w[1], w[2], w[3], w[4], k > 0

@inline
def total(terms, sums, i):
    a, b, c, d, e, wa, wb, wc, wd, we, later = terms
    part = wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i] + we * e[i]
    return sums[i] + part if later else part

@jit
def group(values, start, offsets, weights, sums):
    for k in range(0, len(weights) - 5, 5):
        terms = five(values, start, offsets, weights, k)
        for i in range(len(sums)):
            sums[i] = total(terms, sums, i)
    return five(values, start, offsets, weights, len(weights) - 5)

# Sums vectorise only if they may be reordered. Measuring from a typical state, the `pivot`, keeps the digits
# of a small spread.
@njit(fastmath=set(["contract", "reassoc"]), error_model="numpy")
def row_moments(row, decay, terms, sums, pivot):
    real = row.dtype.type
    count = shift = squares = zero = real(0)
    for i in range(len(sums)):
        u, inhibition = row[i], total(terms, sums, i)
        counted = (u != zero) & (not inhibition <= zero)
        step = {state} - real(pivot) if counted else zero
        count += real(1) if counted else zero
        shift += step
        squares += step * step
    mean = shift / max(np.float64(count), 1.0)
    return np.float64(count), real(pivot) + mean, squares - mean * shift

@jit
def raise_scores(row, decay, terms, sums, mean, gain, first, best):
    for i in range(len(sums)):
        u, inhibition = row[i], total(terms, sums, i)
        score = ({state} - mean) * gain
        best[i] = score if first | (score > best[i]) else best[i]

@jit
def fetch(row, radius, line):
    middle = line[radius:]
    for i in range(len(row)):
        middle[i] = row[i]
    for i in range(radius):
        line[i], middle[len(row) + i] = row[0], row[-1]

# `ring` holds what the last 2r + 1 rows send, converted to floats and with their ends repeated.
@cached_jit
def sweep(inputs, outputs, top, left, steps, weights, decay, ring, work, scales, moments, strength):
    radius, above, offsets = (ring.shape[1] - inputs.shape[1]) // 2, len(ring) // 2, steps[0, 0].copy()
    for j in range(-2 * above, moments.shape[1]):
        fetch(outputs[min(max(top + j + above, 0), len(outputs) - 1)], radius, ring[(j + above) % len(ring)])
        if j < 0:
            continue
        row, sums = ring[j % len(ring), radius + left :], work[0]
        if inputs.ctypes.data != outputs.ctypes.data:
            row = work[1]
            fetch(inputs[top + j, left : left + len(row)], 0, row)
        for d in range(steps.shape[1]):
            for k in range(len(weights)):
                offsets[k] = (j + steps[0, d, k]) % len(ring) * ring.shape[1] + steps[1, d, k]
            terms = group(ring, radius + left, offsets, weights, sums)
            if len(strength):
                raise_scores(row, decay, terms, sums, scales[0, d], scales[1, d], d == 0, strength[j])
                continue
            pivot = moments[1, j - 1, d] if j and moments[0, j - 1, d] else 0.0
            pivot = pivot or row_moments(row, decay, terms, sums, 0.0)[1]
            moments[0, j, d], moments[1, j, d], moments[2, j, d] = row_moments(row, decay, terms, sums, pivot)

@cached_jit
def combine(inputs, starts, offsets, weights, limits, rule, sums, strength):
    for j in range(len(starts)):
        row, out = inputs[starts[j] :], strength[j]
        for m in range(len(weights)):
            terms, limit = group(inputs, starts[j], offsets[m], weights[m], sums), limits[m]
            for i in range(len(sums)):
                size = abs(total(terms, sums, i))
                size = size if size > limit * abs(row[i]) else 0.0
                added = out[i] + (size * size if rule == 0 else size)
                out[i] = max(out[i], size) if rule == 2 else added

@cached_jit
def zero_rounding(response, image, limit):
    for i in range(len(response)):
        response[i] = response[i] if abs(response[i]) > limit * abs(image[i]) else 0.0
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
    inputs = outputs = np.ascontiguousarray(np.atleast_2d(tile), None if tile.dtype in _STORED else real)
    if equation.sends != (equation.input,):
        inputs, values = inputs.astype(real), [getattr(cell, symbol.name) for symbol in equation.parameters]
        outputs = equation.formulas(equation.sends)(values, 0.0, inputs, 0.0)[0]
        outputs = np.broadcast_to(outputs, inputs.shape).astype(real)
    rows, columns = (range(n)[part] for n, part in zip(inputs.shape, (slice(1), *inside)[-2:], strict=True))
    taps = np.flatnonzero(kernel)
    distances, weights = np.zeros(len(taps) + -len(taps) % 5, int), np.zeros(len(taps) + -len(taps) % 5, real)
    distances[: len(taps)], weights[: len(taps)] = taps - radius, kernel[taps]
    steps = _DIRECTIONS[:, : 2 * tile.ndim, None] * distances
    ring = np.empty((len(kernel) if tile.ndim == 2 else 1, inputs.shape[1] + 2 * radius), real)
    work, moments = np.empty((2, len(columns)), real), np.empty((3, len(rows), 2 * tile.ndim))
    strength = np.empty((0 if scales is None else len(rows), len(columns)), real)
    network = inputs, outputs, rows.start, columns.start, steps, weights, real(cell.decay)
    _loops().sweep(*network, ring, work, strength if scales is None else scales, moments, strength)
    return moments if scales is None else strength.reshape(tile.shape)


def mask_response(image: Array, mask: Array) -> Array:
    """Correlate a 2-D float64 `image`, mirrored at its borders, with `mask`.

    A mask of even size reaches further down or right. A response that is only rounding error is set to 0, so
    a mask that sums to zero gives exactly 0 in a flat region.
    """
    odd = np.pad(mask, [(1 - n % 2, 0) for n in mask.shape])
    i, j = np.unravel_index(abs(odd).argmax(), odd.shape)
    column, row = odd[:, [j]], odd[[i]] / (odd[i, j] or 1)
    separable = odd.size > 100 and abs(column * row - odd).max() <= 1e-14 * abs(odd[i, j])
    response = functools.reduce(correlate, [column, row] if separable else [odd], image)
    _loops().zero_rounding(response.ravel(), image.ravel(), _rounding_limit(mask))
    return response


def _rounding_limit(mask: Array) -> float:
    """A bound on the rounding error of the response to `mask` in a flat region of intensity 1."""
    return float(mask.size * np.finfo(float).eps * abs(mask).sum())


def combined_responses(tile: Array, masks: Array, rule: str) -> Array:
    """The `mask_response` of a 2-D float64 tile to each of `masks`, combined by `rule`."""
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
    limits = np.array([_rounding_limit(mask) for mask in masks])
    _loops().combine(padded.ravel(), starts, *weights, limits, RULES.index(rule), np.empty(width), strength)
    return np.sqrt(strength, out=strength) if rule == "root" else strength
