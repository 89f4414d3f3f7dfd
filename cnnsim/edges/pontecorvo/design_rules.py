"""How Pontecorvo (1998) chooses the weights and the decay of the shunting detector.

The weights are from sections 5.2.3, 5.4.2 and 6.2, the decay from sections 5.3.3 and 6.3, and the estimate of
the noise from section 6.3.2.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.special import i0e

from cnnsim.edges.nodata import Valid, fill_gaps
from cnnsim.edges.options import whole
from cnnsim.edges.pixels import lazy_pixels, sample_boxes, take_grid
from cnnsim.io.parsing import known
from cnnsim.model.values import Array, finite, not_negative, number, positive

checked_radius = whole(1, 100)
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


def checked_kernel(kernel: ArrayLike) -> Array:
    """`kernel` as a 1-D array of inhibition weights: of odd length, not negative and not all zero."""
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
    radius
        The number of neighbours on each side, up to 100.
    shape
        The Gaussian's σ (``radius / 3`` by default), Kaiser's β (3) or the optimal attenuation p (1).
    total
        The sum of the weights, W.
    symmetric
        Inhibit from both sides. Otherwise only the left neighbours inhibit, and a cell peaks on a
        rising edge.

    Examples
    --------
    >>> weights("optimal", 3, total=11)
    array([2., 3., 6., 0., 0., 0., 0.])
    """
    name, radius = known(str(name), SHAPES, "weights"), checked_radius(radius, "radius")
    if shape is not None:
        if name in ("rectangular", "triangular"):
            raise ValueError(f"shape: {name} weights have none, got {shape!r}; leave it out")
        shape = (positive if name == "gaussian" else not_negative)(shape, "shape")
    side = _PROFILES[name](np.arange(radius, dtype=float), radius, shape)
    kernel = np.concatenate([side[::-1], [0], side * bool(symmetric)])
    return np.asarray(kernel * (positive(total, "total") / kernel.sum()))


def smooth(array: Array, radius: int, mode: str, axis: int | None = None) -> Array:
    """`array` blurred by the thesis's Gaussian of ``2 * radius + 1`` samples (sections 8.2 and 9.5)."""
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
def _tabulated_weights(radius: int) -> Array:
    return np.array([weights(name, radius, shape=p)[:radius] for name, p in _COLUMNS])


def _noise_index(noise: str) -> int:
    return min(NOISES.index(known(str(noise), NOISES, "noise")), 2)


def _interpolated(table: Array, radius: int, value: float, values: tuple[float, ...]) -> float:
    """Interpolate `table` linearly in the radius and in `value`. Outside it, use the nearest entry."""
    return float(np.interp(radius, _RADII[: len(table)], [np.interp(value, values, row) for row in table]))


def optimal_attenuation(
    radius: int = 5, *, noise: str = "gaussian", smoothing: bool = False, enr: float = 5.0
) -> float:
    """The exponent p of the optimal weights 1 / j**p for an image, from Tables 6.4 to 6.6.

    The arguments are as for `Pontecorvo`; `enr` is the edge-to-noise ratio in decibels.
    """
    return _interpolated(
        _OPTIMAL[_noise_index(noise), int(smoothing), ..., 0], radius, number(enr, "enr"), _ENRS
    )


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
    kernel, kind, smoothed = checked_kernel(kernel), _noise_index(noise), int(smoothing)
    radius = kernel.size // 2
    folded = (kernel + kernel[::-1])[:radius] / kernel.sum()
    column = int(np.abs(_tabulated_weights(radius) - folded).sum(axis=1).argmin())
    if ndim == 1:
        table = np.zeros((2, 2)) if kind == 2 else _SIGNALS[smoothed, :, :, kind, column]
        return _interpolated(table, radius, number(contrast, "contrast"), (0.25, 0.5))
    rectangular = kind < 2 and np.ptp(folded) < 1e-12
    table = _RECTANGULAR[smoothed, :, kind] if rectangular else _OPTIMAL[kind, smoothed, ..., 1]
    return _interpolated(table, radius, number(enr, "enr"), _ENRS)


def peak_to_noise(
    decay: ArrayLike, kernel: ArrayLike, *, intensity: float, contrast: float
) -> tuple[Array, Array]:
    """The peak-to-noise ratios on the dark and the bright side of a step, for an edge-to-noise ratio of 1.

    The step has the levels ``intensity * (1 ± contrast)``, and `kernel` holds one-sided weights. Each is
    the squared peak over the output's variance (eqs. 5.10 and 5.11). The smaller one counts (eq. 5.12).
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
    """The decay that maximises the peak-to-noise ratio of a step (Table 5.2).

    The arguments are as for `peak_to_noise`, whose two results are equal at this decay.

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


#: With about this many windows in each direction, the median is accurate to 0.4% in white noise.
_WINDOWS = 4096


def _median_deviation(windows: Array) -> Array:
    """The square root of the median variance of `windows`, whose last two axes are window and sample."""
    length, total, squares = windows.shape[-1], *np.zeros((2, *windows.shape[:-1]))
    # Differences from the first sample give a constant window a variance of exactly 0.
    for k in range(1, length):
        step = windows[..., k] - windows[..., 0]
        total += step
        squares += step * step
    variances = np.maximum(squares - total * total / length, 0) / max(length - 1, 1)
    # Sorting is several times faster than np.median.
    middle = np.sort(variances)[..., [(windows.shape[-2] - 1) // 2, windows.shape[-2] // 2]]
    return np.asarray(np.sqrt(middle.mean(axis=-1)))


def noise_of_rows(rows: Array, radius: int) -> Array:
    """σ for each row of a 2-D array, from all of its windows."""
    runs = sliding_window_view(rows.astype(float, copy=False), min(2 * radius + 1, rows.shape[1]), axis=1)
    # A few rows at a time stay in the processor's cache.
    return np.concatenate([_median_deviation(part) for part in np.array_split(runs, rows.size // 2**15 + 1)])


def _even_indices(size: int, most: int) -> Array:
    """About `most` evenly spaced indices below `size`, the same from either end."""
    if size <= most:
        return np.arange(size)
    half = ((np.arange(most // 2) + 0.5) * size / most).astype(int)
    return np.concatenate([half, size - 1 - half[::-1]])


def windows(image: Array, radius: int, valid: Valid = None) -> Array:
    """Runs of ``2 * radius + 1`` pixels, one to a row, on an even grid along the rows and down the columns.

    All-zero runs and those that are not `valid` are left out, since they carry no information on the noise.
    """
    image = np.atleast_2d(image)
    length = min(2 * radius + 1, max(image.shape))
    found = []
    for side, run in (image, (1, length)), (image.T, (length, 1)):
        if side.shape[1] >= length and valid is not None:
            found.append(sample_boxes(image, valid, run, _WINDOWS))
        elif side.shape[1] >= length:
            height, starts = len(side), side.shape[1] - length + 1
            rows = _even_indices(height, max(2, round((_WINDOWS * height / starts) ** 0.5) // 2 * 2))
            columns = _even_indices(starts, max(2, _WINDOWS // len(rows)))
            found.append(take_grid(side, rows, (columns[:, None] + np.arange(length)).ravel()))
    sample = np.concatenate([runs.reshape(-1, length) for runs in found], dtype=float)
    return sample[sample.any(axis=1)]


def noise_of_windows(sample: Array) -> float:
    """σ from the runs that `windows` gives."""
    if not sample.size:
        return 0.0
    # Dividing by a power of two near the peak keeps the squares in range, and is exact.
    unit = 2.0 ** np.frexp(max(sample.max(), -sample.min()))[1]
    return float(unit * _median_deviation(sample / unit))


def check_intensities(image: Array, radius: int, valid: Valid = None) -> None:
    """Refuse an image that lies further below zero than its noise can explain."""
    lowest = float(image.min())
    if lowest >= 0 or lowest >= -1e-6 * float(image.max()):
        return
    sample = windows(image, radius, valid)
    sigma = noise_of_windows(sample)
    # Noise around zero gives a shortfall of 0.4 σ / √length. The last term allows for sampling error.
    shortfall = -np.minimum(sample.mean(axis=1), 0).sum() / max(len(sample), 1)
    if lowest < -50 * sigma or shortfall > sigma * (sample.shape[1] ** -0.5 + 3 * image.size**-0.5):
        raise ValueError(
            f"image: intensities cannot be negative, except through noise (here about {sigma:.3g}), "
            f"got {lowest:g}; shift the image so that black is 0, or clip it"
        )


def estimate_noise(image: ArrayLike, *, radius: int = 5) -> float:
    """Estimate the standard deviation σ of the additive noise in an image or a signal, in its own units.

    σ² is the median variance of up to 4096 windows of ``2 * radius + 1`` pixels along each axis.
    At the default radius the estimate of Gaussian noise is 3% low, as the thesis's tables of λ assume.

    Examples
    --------
    >>> round(estimate_noise(np.random.default_rng(0).normal(50, 2, (100, 100))), 1)
    1.9
    """
    filled, valid = fill_gaps(image, 2 * checked_radius(radius, "radius"))
    return noise_of_windows(windows(lazy_pixels(filled), radius, valid))
