"""The noise level as the median of local variances (Pontecorvo 1998, section 6.3.2)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from cnnsim.edges.nodata import Valid, split
from cnnsim.edges.pixels import scene
from cnnsim.edges.pontecorvo.weighting import checked_radius
from cnnsim.edges.samples import boxes, crossed, evaluated
from cnnsim.jit.cache import compiled
from cnnsim.model.values import Array
from cnnsim.parallel.chunks import is_lazy

#: With about this many windows in each direction, the median is good to 0.4% in white noise.
_WINDOWS = 4096


def _variances(rows: Array, length: int, stride: int, out: Array) -> None:
    """The sample variance of every window, counted from its first sample so that a flat one gives 0."""
    size = out.shape[1]
    sums = np.empty(size)
    for i in range(len(rows)):
        for j in range(size):
            sums[j] = out[i, j] = 0
        for k in range(1, length):
            for j in range(size):
                step = rows[i, np.uint64(j + k * stride)] - rows[i, j]
                sums[j] += step
                out[i, j] += step * step
        for j in range(size):
            out[i, j] = max(out[i, j] - sums[j] * sums[j] / length, 0) / max(length - 1, 1)


def variances(rows: Array, length: int, stride: int = 1) -> Array:
    """The variance of each run of `length` samples, `stride` apart, in each row of a 2-D array."""
    out = np.empty((len(rows), rows.shape[1] - (length - 1) * stride))
    compiled(_variances)(np.require(rows, float, ["C", "W"]), length, stride, out)
    return out


def noise_of_rows(rows: Array, radius: int) -> Array:
    """σ for each row of a 2-D array, from all of its windows."""
    return _root_median(variances(rows, min(2 * radius + 1, rows.shape[1])))


def _root_median(values: Array) -> Array:
    # Sorting is vectorised, and several times as fast as the partition in np.median.
    values.sort()
    size = values.shape[-1]
    return np.asarray(np.sqrt((values[..., size // 2] + values[..., (size - 1) // 2]) / 2))


def _spread(size: int, most: int) -> Array:
    """About `most` places evenly over `size`, which are the same when counted from the other end."""
    if size <= most:
        return np.arange(size)
    half = ((np.arange(most // 2) + 0.5) * size / most).astype(int)
    return np.concatenate([half, size - 1 - half[::-1]])


def windows(image: Array, radius: int, valid: Valid = None) -> Array:
    """Runs of ``2 * radius + 1`` pixels, one to a row, on an even grid along the rows and down the columns.

    Black runs and those that are not `valid` are left out, for they tell nothing of the noise.
    """
    image = np.atleast_2d(image)
    length = min(2 * radius + 1, max(image.shape))
    found = []
    for side, run in (image, (1, length)), (image.T, (length, 1)):
        if side.shape[1] >= length and valid is not None:
            found.append(boxes(image, valid, run, _WINDOWS))
        elif side.shape[1] >= length:
            height, starts = len(side), side.shape[1] - length + 1
            rows = _spread(height, max(2, round((_WINDOWS * height / starts) ** 0.5) // 2 * 2))
            columns = _spread(starts, max(2, _WINDOWS // len(rows)))
            if is_lazy(side):
                found.append(crossed(side, rows, (columns[:, None] + np.arange(length)).ravel()))
            else:
                found.append(sliding_window_view(side, length, axis=1)[rows[:, None], columns])
    sample = np.concatenate([runs.reshape(-1, length) for runs in found], dtype=float)
    return sample if sample.all() else sample[sample.any(axis=1)]


def noise_of_windows(sample: Array) -> float:
    """σ from the runs that `windows` gives."""
    if not sample.size:
        return 0.0
    # Counting in a power of two near the peak keeps the squares within range, and rounds nothing.
    unit = 2.0 ** np.frexp(max(sample.max(), -sample.min()))[1]
    # Side by side, the windows fill the vector lanes.
    line = np.divide(sample.T, unit, order="C").reshape(1, -1)
    return float(unit * _root_median(variances(line, sample.shape[1], len(sample))[0]))


def check_intensities(image: Array, radius: int, valid: Valid = None) -> None:
    """Refuse an image that lies further below zero than its noise can explain."""
    lowest, highest = evaluated(image.min(), image.max())
    if lowest >= -1e-6 * max(highest, 0):
        return
    sample = windows(image, radius, valid)
    sigma = noise_of_windows(sample)
    # Noise about a level of zero gives 0.4 σ / √length, and the last term allows for chance.
    shortfall = -np.minimum(sample.mean(axis=1), 0).sum() / max(len(sample), 1)
    if lowest < -50 * sigma or shortfall > sigma * (sample.shape[1] ** -0.5 + 3 * image.size**-0.5):
        raise ValueError(
            f"image: intensities cannot be negative, except through noise (here about {sigma:.3g}), "
            f"got {lowest:g}; shift the image so that black is 0, or clip it"
        )


def estimate_noise(image: ArrayLike, *, radius: int = 5) -> float:
    """The deviation σ of additive noise: the root of the median variance of ``2 * radius + 1`` samples.

    The windows lie along rows and columns; of more than 4096 each way, an even sample is taken.
    At the default radius the estimate of Gaussian noise is 3% low, as the thesis's tables of λ assume.

    Examples
    --------
    >>> round(estimate_noise(np.random.default_rng(0).normal(50, 2, (100, 100))), 1)
    1.9
    """
    filled, valid = split(image, 2 * checked_radius(radius))
    return noise_of_windows(windows(scene(filled), radius, valid))
