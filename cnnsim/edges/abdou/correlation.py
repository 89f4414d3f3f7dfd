"""Correlates an image with masks, in strips that stay in the cache.

A strip with its margins is read as one line, so that a tap is an offset and a weight. Taps weigh differences
from the centre pixel, which makes the response of a balanced mask to a flat region exactly zero.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cnnsim.jit.cache import compiled
from cnnsim.model.values import Array
from cnnsim.parallel.threads import available_threads, thread_map, threads

#: How a mask's response enters the result.
REPLACE, ADD_SQUARE, ADD_MAGNITUDE, KEEP_LARGEST = range(4)
_STRIP, _BLOCK, _GROUP = 2**15, 512, 8
_WORTH_THREADS = 2**19


def _weigh(
    line: Array, centre: int, offsets: Array, weights: Array, total: float, fold: int, out: Array
) -> None:
    block = np.empty(_BLOCK)
    for start in range(0, len(out), _BLOCK):
        n, at = min(_BLOCK, len(out) - start), centre + start
        c, result = line[at:], out[start:]
        for i in range(n):
            block[i] = total * c[i]
        for group in range(len(weights)):
            w, o = weights[group], offsets[group]
            w0, w1, w2, w3, w4, w5, w6, w7 = w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]
            p0, p1, p2, p3 = line[at + o[0] :], line[at + o[1] :], line[at + o[2] :], line[at + o[3] :]
            p4, p5, p6, p7 = line[at + o[4] :], line[at + o[5] :], line[at + o[6] :], line[at + o[7] :]
            for i in range(n):
                m = c[i]
                first = w0 * (p0[i] - m) + w1 * (p1[i] - m) + w2 * (p2[i] - m) + w3 * (p3[i] - m)
                block[i] += first + w4 * (p4[i] - m) + w5 * (p5[i] - m) + w6 * (p6[i] - m) + w7 * (p7[i] - m)
        if fold == REPLACE:
            for i in range(n):
                result[i] = block[i]
        elif fold == ADD_SQUARE:
            for i in range(n):
                result[i] += block[i] * block[i]
        elif fold == ADD_MAGNITUDE:
            for i in range(n):
                result[i] += abs(block[i])
        else:
            for i in range(n):
                size, largest = abs(block[i]), result[i]
                result[i] = size if size > largest else largest


class Taps(NamedTuple):
    """One pass over a line. `span` is how much shorter its output is."""

    centre: int
    offsets: Array
    weights: Array
    total: float
    span: int


def _taps(mask: Array, width: int) -> Taps:
    places: Array = np.add.outer(width * np.arange(mask.shape[0]), np.arange(mask.shape[1]))
    centre = int(places[(mask.shape[0] - 1) // 2, (mask.shape[1] - 1) // 2])
    used = (mask != 0) & (places != centre)
    size = -(-int(used.sum()) // _GROUP), _GROUP
    offsets, weights = np.zeros(size, np.int64), np.zeros(size)
    offsets.flat[: used.sum()], weights.flat[: used.sum()] = places[used] - centre, mask[used]
    total = float(mask.sum())
    balanced = abs(total) <= 1e-14 * abs(mask).sum()
    return Taps(centre, offsets, weights, 0.0 if balanced else total, int(places[-1, -1]))


def passes(mask: Array, width: int) -> list[Taps]:
    """How to apply `mask` to rows of `width`: in one pass or, if it is large and separable, in two."""
    return _planned(np.asarray(mask, float).tobytes(), mask.shape, width)


# On a small image, planning takes as long as correlating.
@functools.lru_cache(maxsize=256)
def _planned(weights: bytes, shape: tuple[int, ...], width: int) -> list[Taps]:
    mask = np.frombuffer(weights).reshape(shape)
    if np.count_nonzero(mask) > 3 * _GROUP:
        i, j = np.unravel_index(abs(mask).argmax(), mask.shape)
        column, row = mask[:, [j]], mask[[i]] / mask[i, j]
        if abs(column * row - mask).max() <= 1e-14 * abs(mask[i, j]):
            return [_taps(column, width), _taps(row, width)]
    return [_taps(mask, width)]


def correlate(strip: Array, steps: list[Taps], fold: int = REPLACE, out: Array | None = None) -> Array:
    """Fold the response to `steps` into `out`, at each window's north-west corner. It starts as zeros."""
    line, out = strip.ravel(), np.zeros(strip.shape) if out is None else out
    for taps in steps:
        length, last = len(line) - taps.span, taps is steps[-1]
        result = out.ravel()[:length] if last else np.empty(length)
        compiled(_weigh)(line, *taps[:4], fold if last else REPLACE, result)
        line = result
    return out


def in_strips(image: Array, window: tuple[int, ...], task: Callable[[Array], Array]) -> Array:
    """The map that `task` makes from float64 strips of `image`, mirrored at its borders to fit `window`."""
    height, width = image.shape
    rows, columns = (_mirrored(n, size) for n, size in zip(image.shape, window, strict=True))
    left, step = (window[1] - 1) // 2, max(_STRIP // len(columns), 4 * window[0])
    margins = np.r_[:left, left + width : len(columns)]
    out = np.empty(image.shape)

    def fill(top: int) -> None:
        taken = rows[top : top + step + window[0] - 1]
        inside = taken[0] + len(taken) - 1 == taken[-1]
        strip = np.empty((len(taken), len(columns)))
        strip[:, left : left + width] = image[taken[0] : taken[-1] + 1] if inside else image[taken]
        strip[:, margins] = strip[:, left + columns[margins]]
        out[top : top + step] = task(strip)[: len(taken) - window[0] + 1, :width]

    with threads(available_threads() if image.size >= _WORTH_THREADS else 1):
        thread_map(fill, range(0, height, step))
    return out


def _mirrored(length: int, size: int) -> Array:
    index = np.arange(-((size - 1) // 2), length + size // 2) % (2 * length)
    return np.asarray(np.minimum(index, 2 * length - 1 - index))


def unit(peak: float) -> float:
    """A power of two to divide by, so that squares of values near `peak` fit a float. Usually 1."""
    return 1.0 if not peak or 1e-100 < peak < 1e100 else math.ldexp(0.5, math.frexp(peak)[1])
