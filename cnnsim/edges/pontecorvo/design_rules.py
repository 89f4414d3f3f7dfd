"""The shapes of inhibition along a line (Pontecorvo 1998, sections 5.2.3, 5.4.2 and 6.2).

The rules that choose the decay of an edge detector (Pontecorvo 1998, sections 5.3.3 and 6.3).

The noise level as the median of local variances (Pontecorvo 1998, section 6.3.2).
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.special import i0e

from cnnsim.edges.nodata import Valid, split
from cnnsim.edges.pixels import boxes, crossed, evaluated, scene
from cnnsim.io.names import known
from cnnsim.jit.cache import compiled
from cnnsim.model.values import Array, count, finite, not_negative, number, positive
from cnnsim.parallel.chunks import is_lazy

MAX_RADIUS = 100
RADIUS_IN_SIGMAS = 3.5


def _kaiser(j: Array, r: int, beta: float) -> Array:
    argument = beta * np.sqrt(1 - (j / r) ** 2)
    return np.asarray(i0e(argument) * np.exp(argument - beta))


# j = 0 is the nearest neighbour: only profiles that peak there give the sums of squares in section 5.3.1.
_PROFILES: dict[str, Callable[[Array, int, float | None], Array]] = {
    "rectangular": lambda j, r, _: np.ones(r),
    "triangular": lambda j, r, _: 1 - j / r,
    "gaussian": lambda j, r, sigma: np.exp(-((j / (r / 3 if sigma is None else sigma)) ** 2) / 2),
    "kaiser": lambda j, r, beta: _kaiser(j, r, 3 if beta is None else beta),
    # The maximum of eq. 6.1, by the Cauchy-Schwarz inequality.
    "optimal": lambda j, r, p: (j + 1) ** -(1 if p is None else p),
}
SHAPES = tuple(_PROFILES)


def checked_radius(radius: int) -> int:
    """`radius` as a whole number that a lattice accepts."""
    if (radius := count(radius, "radius", 1)) > MAX_RADIUS:
        raise ValueError(f"radius: may be at most {MAX_RADIUS}, got {radius}")
    return radius


def checked_kernel(kernel: ArrayLike) -> Array:
    """`kernel` as inhibition weights along a line."""
    line = finite(kernel, "weights")
    if line.ndim != 1 or line.size < 3 or not line.size % 2:
        raise ValueError(
            f"weights: expected a name or a kernel of odd length such as [1, 0, 0], got shape {line.shape}"
        )
    if line.min() < 0 or not line.any():
        raise ValueError(f"weights: cannot be negative or all zero, got {line!r:.60}")
    return line


def weights(
    name: str = "optimal",
    radius: int = 5,
    *,
    shape: float | None = None,
    total: float = 1.0,
    symmetric: bool = False,
) -> Array:
    """A kernel of ``2 * radius + 1`` inhibition weights, as a `Network` takes it.

    Parameters
    ----------
    name
        "rectangular", "triangular", "gaussian", "kaiser" or "optimal".
    shape
        The Gaussian's σ (``radius / 3`` by default), Kaiser's β (3) or the optimal attenuation p (1).
    total
        The sum of the weights, W.
    symmetric
        Inhibit from both sides. Otherwise a cell hears the left only, and peaks on a rising edge.

    Examples
    --------
    >>> weights("optimal", 3, total=11)
    array([2., 3., 6., 0., 0., 0., 0.])
    """
    name, radius = known(str(name), SHAPES, "weights"), checked_radius(radius)
    if shape is not None:
        if name in ("rectangular", "triangular"):
            raise ValueError(f"shape: {name} weights have none, got {shape!r}; leave it out")
        shape = (positive if name == "gaussian" else not_negative)(shape, "shape")
    side = _PROFILES[name](np.arange(radius, dtype=float), radius, shape)
    kernel = np.concatenate([side[::-1], [0], side * bool(symmetric)])
    return np.asarray(kernel * (positive(total, "total") / kernel.sum()))


def smooth(array: Array, radius: int, mode: str, axis: int | None = None) -> Array:
    """`array` under the thesis's Gaussian of ``2 * radius + 1`` samples (sections 8.2 and 9.5)."""
    from scipy.ndimage import gaussian_filter

    return np.asarray(gaussian_filter(array, radius / RADIUS_IN_SIGMAS, mode=mode, radius=radius, axes=axis))


NOISES = ("gaussian", "uniform", "multiplicative", "speckle")

_COLUMNS = (
    ("rectangular", None),
    ("triangular", None),
    ("gaussian", None),
    ("optimal", 0.5),
    ("optimal", 1),
    ("optimal", 2),
)
# Tables 6.1 and 6.2: λ by smoothing, radius (5, 10), contrast (0.25, 0.5), noise (Gaussian, uniform), column.
_SIGNALS = np.reshape(
    [
        [2.8, 2.9, 3.0, 2.8, 2.9, 3.1, 2.3, 2.4, 2.5, 2.4, 2.5, 2.7],
        [2.8, 2.9, 3.0, 2.8, 3.0, 3.1, 2.3, 2.4, 2.5, 2.4, 2.5, 2.7],
        [2.7, 2.8, 2.8, 2.7, 2.8, 3.1, 2.1, 2.2, 2.3, 2.1, 2.3, 2.6],
        [2.7, 2.7, 2.8, 2.7, 2.8, 3.1, 2.1, 2.2, 2.3, 2.1, 2.3, 2.6],
        [3.1, 2.7, 2.5, 2.7, 2.4, 2.2, 3.0, 2.6, 2.4, 2.6, 2.4, 2.1],
        [3.1, 2.7, 2.6, 2.7, 2.5, 2.3, 3.0, 2.6, 2.6, 2.7, 2.6, 2.2],
        [3.0, 2.4, 2.0, 2.4, 1.9, 1.3, 2.7, 2.3, 2.0, 2.3, 1.9, 1.3],
        [3.0, 2.4, 2.3, 2.4, 2.1, 1.6, 2.7, 2.3, 2.2, 2.4, 2.0, 1.6],
    ],
    (2, 2, 2, 2, 6),
)
# Table 6.3: λ by smoothing, radius (5, 10, 15), noise (Gaussian, uniform) and ENR (-5, 0, 5, 10 dB).
_RECTANGULAR = np.reshape(
    [
        [1.5, 1.4, 1.0, 0.8, 1.6, 1.5, 1.3, 1.2],
        [1.0, 1.0, 0.4, 0.0, 1.2, 1.0, 0.8, 0.0],
        [0.8, 0.6, 0.0, 0.0, 0.8, 0.6, 0.0, 0.0],
        [2.4, 2.6, 1.8, 1.6, 5.0, 2.8, 1.8, 1.8],
        [3.0, 1.8, 1.2, 0.8, 3.0, 1.8, 1.4, 0.0],
        [4.0, 1.6, 1.0, 0.0, 3.0, 2.6, 1.2, 0.0],
    ],
    (2, 3, 2, 4),
)
# Tables 6.5, 6.6 and 6.4: (p, λ) by noise (Gaussian, uniform, multiplicative), smoothing, radius and ENR.
_OPTIMAL = np.reshape(
    [
        [1.0, 1.5, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0],
        [0.9, 1.0, 1.0, 1.0, 1.1, 1.0, 1.0, 0.5],
        [0.6, 1.5, 1.0, 1.0, 1.0, 1.0, 1.1, 0.5],
        [0.8, 2.5, 1.2, 2.5, 0.2, 1.5, 0.9, 1.5],
        [0.0, 2.0, 0.0, 1.0, 0.0, 1.0, 1.4, 0.5],
        [0.0, 3.0, 0.0, 1.5, 0.0, 1.0, 1.0, 0.0],
        [0.8, 1.5, 0.8, 1.0, 1.0, 1.0, 1.1, 1.0],
        [0.9, 1.0, 0.9, 1.0, 0.9, 1.0, 1.1, 1.0],
        [0.7, 1.5, 0.8, 1.0, 1.1, 1.0, 1.1, 0.5],
        [0.8, 3.0, 0.8, 2.0, 1.1, 2.0, 1.1, 1.0],
        [0.0, 2.5, 0.0, 2.0, 0.0, 1.0, 1.2, 1.0],
        [1.0, 2.0, 1.1, 1.5, 1.0, 0.5, 1.0, 0.5],
        [0.0, 0.0, 0.0, 0.0, 0.7, 0.0, 1.6, 0.0],
        [0.4, 0.0, 0.55, 0.0, 1.2, 0.0, 1.9, 0.0],
        [0.5, 0.0, 1.0, 0.0, 1.3, 0.0, 1.5, 0.0],
        [1.0, 0.0, 1.1, 0.0, 1.3, 0.0, 2.5, 1.0],
        [1.0, 0.0, 2.5, 0.0, 2.0, 0.0, 1.8, 0.5],
        [1.0, 0.0, 3.0, 0.0, 1.5, 0.0, 1.0, 0.0],
    ],
    (3, 2, 3, 4, 2),
)
_RADII, _ENRS = (5, 10, 15), (-5, 0, 5, 10)


@functools.cache
def _tabulated(radius: int) -> Array:
    return np.array([weights(name, radius, shape=p)[:radius] for name, p in _COLUMNS])


def _kind(noise: str) -> int:
    return min(NOISES.index(known(str(noise), NOISES, "noise")), 2)


def _between(table: Array, radius: int, value: float, values: tuple[float, ...]) -> float:
    """Interpolate linearly; beyond the table, its last entry holds."""
    return float(np.interp(radius, _RADII[: len(table)], [np.interp(value, values, row) for row in table]))


def optimal_attenuation(
    radius: int = 5, *, noise: str = "gaussian", smoothing: bool = False, enr: float = 5.0
) -> float:
    """The attenuation p of the optimal weights for an image, from Tables 6.4 to 6.6."""
    return _between(_OPTIMAL[_kind(noise), int(smoothing), ..., 0], radius, number(enr, "enr"), _ENRS)


def decay_factor(
    kernel: ArrayLike,
    *,
    ndim: int = 1,
    noise: str = "gaussian",
    smoothing: bool = False,
    contrast: float = 0.25,
    enr: float = 5.0,
) -> float:
    """λ in the decay ``λσW`` (eq. 6.10), from Tables 6.1 to 6.6.

    For a signal, the entry is that of the edge's `contrast` and of the tabulated weights most like `kernel`.
    For an image (``ndim=2``) it is that of the edge-to-noise ratio `enr` in decibels, and of the optimal
    weights unless `kernel` is rectangular.

    Examples
    --------
    >>> decay_factor(weights("rectangular", 5)), decay_factor(weights("optimal", 5), ndim=2)
    (2.8, 1.0)
    """
    kernel, kind, smoothed = checked_kernel(kernel), _kind(noise), int(smoothing)
    radius = kernel.size // 2
    folded = (kernel + kernel[::-1])[:radius] / kernel.sum()
    column = int(np.abs(_tabulated(radius) - folded).sum(axis=1).argmin())
    if ndim == 1:
        table = np.zeros((2, 2)) if kind == 2 else _SIGNALS[smoothed, :, :, kind, column]
        return _between(table, radius, number(contrast, "contrast"), (0.25, 0.5))
    rectangular = kind < 2 and np.ptp(folded) < 1e-12
    table = _RECTANGULAR[smoothed, :, kind] if rectangular else _OPTIMAL[kind, smoothed, ..., 1]
    return _between(table, radius, number(enr, "enr"), _ENRS)


def peak_to_noise(
    decay: ArrayLike, kernel: ArrayLike, *, intensity: float, contrast: float
) -> tuple[Array, Array]:
    """The squared peak over the output's variance on the dark and on the bright side of a step, for unit ENR.

    These are eqs. 5.10 and 5.11, for one-sided weights; the smaller is the peak-to-noise ratio (5.12).
    """
    a, kernel = finite(decay, "decay"), checked_kernel(kernel)
    if not 0 < (contrast := number(contrast, "contrast")) <= 1:
        raise ValueError(f"contrast: must be above 0 and at most 1, got {contrast:g}")
    low, high = positive(intensity, "intensity") * np.array([1 - contrast, 1 + contrast])
    total, squares = kernel.sum(), np.square(kernel).sum()
    dark, bright = (a + low * total) ** 2, (a + high * total) ** 2
    return (
        4 * dark / (dark + low**2 * squares),
        4 * (high * total) ** 2 * bright / (dark * (bright + high**2 * squares)),
    )


def pnr_decay(kernel: ArrayLike, *, intensity: float, contrast: float) -> float:
    """The decay that maximises the peak-to-noise ratio of a step: its two sides are then equal (Table 5.2).

    Examples
    --------
    >>> round(1 / pnr_decay(weights("rectangular", 5), intensity=10, contrast=0.25), 3)
    0.207
    """
    from scipy.optimize import brentq

    def excess(a: float) -> float:
        return float(np.log(np.divide(*peak_to_noise(a, kernel, intensity=1, contrast=contrast))))

    total = float(checked_kernel(kernel).sum())
    return positive(intensity, "intensity") * float(
        brentq(excess, 1e-12 * total, 4 * total, xtol=1e-15 * total)
    )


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
