"""Edge enhancement: the shunting, gradient-like and contrast enhancers of Pontecorvo 1998, chapter 9."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter

from cnnsim import memory
from cnnsim.edges.detection import build_method
from cnnsim.edges.filters import extremes, steady_state
from cnnsim.edges.nodata import fill_gaps, with_gaps_restored
from cnnsim.edges.options import check_options, one_of, whole
from cnnsim.edges.pixels import as_floats, lazy_pixels, pixels
from cnnsim.edges.pontecorvo.design_rules import smooth
from cnnsim.edges.tiles import tiled
from cnnsim.io.parsing import known
from cnnsim.model.cells import Shunting
from cnnsim.model.lattice import MAX_RADIUS, Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, finite, not_negative, number, positive
from cnnsim.parallel.chunks import is_lazy
from cnnsim.solvers.iterate import iterate

#: Pixels in a tile whose intermediate arrays fit the processor's cache.
_TILE = 2**18


@dataclass(frozen=True, kw_only=True)
class Enhancer:
    """A method of edge enhancement with its options. Call it on an image for the sharpened image.

    Parameters
    ----------
    radius
        The window has ``2 * radius + 1`` pixels to a side. It is reflected at the border.
    white
        The intensity that counts as 1; by default the input's maximum. If it is given, each output pixel
        depends only on the input pixels within `reach`.
    clip
        Keep the result between 0 and `white`. By default an image is clipped at both limits, and a 1-D
        signal only at 0.
    """

    radius: Annotated[int, whole(1, MAX_RADIUS)] = 3
    white: Annotated[float | None, positive] = None
    clip: bool | None = None

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def reach(self) -> int:
        """The distance, along any axis, over which one pixel affects another."""
        return self.radius

    def fitted(self, image: ArrayLike) -> Self:
        """A copy with its `white` taken from `image`, which can then be enhanced piece by piece."""
        return dataclasses.replace(
            self, white=self.white or float(lazy_pixels(fill_gaps(image, 0)[0]).max()) or 1.0
        )

    def sharpen(self, u: Array, white: float) -> Array:
        """Enhance `u`, a tile of the image divided by `white`. A subclass implements this."""
        raise NotImplementedError

    def __call__(self, image: ArrayLike) -> Array:
        filled, valid = fill_gaps(image, 2 * self.reach)
        array = lazy_pixels(filled)
        least, greatest = as_floats(array.min(), array.max())
        _check_not_negative(least)
        white = self.white or greatest or 1.0
        if not is_lazy(array):
            memory.require(8 * array.size, "the enhanced image", "use a Dask array")
        ceiling = white if self.clip or array.ndim == 2 else np.inf

        def tile(block: Array) -> Array:
            out = self.sharpen(np.divide(block, white, dtype=float), white) * white
            return out.clip(0, ceiling, out=out) if self.clip is None or self.clip else out

        return with_gaps_restored(tiled(tile, array, self.reach, area=_TILE), image, valid)


def _check_not_negative(least: float) -> None:
    if least < 0:
        raise ValueError(
            f"image: intensities cannot be negative, got {least:g}; clip them at 0, or subtract the minimum"
        )


#: For each method: its module in this package, its class, and the options that its name implies.
METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "shunting": ("enhancement", "ShuntingEnhancer", {}),
    "gradient-like": ("enhancement", "GradientLikeEnhancer", {}),
    "tanh": ("enhancement", "ContrastEnhancer", {"transform": "tanh"}),
    "log": ("enhancement", "ContrastEnhancer", {"transform": "log"}),
    "power": ("enhancement", "ContrastEnhancer", {"transform": "power"}),
}


def enhancer(method: str | Enhancer = "shunting", **options: Any) -> Enhancer:
    """Build an `Enhancer`, which can then be called on images. The arguments are those of `enhance`."""
    return build_method(Enhancer, METHODS, method, options)


def enhance(image: ArrayLike, method: str | Enhancer = "shunting", **options: Any) -> Array:
    """Sharpen the edges of a grey image or a 1-D signal. The result is float64, in the input's units.

    Flat regions keep their level, and an image stays between 0 and its own maximum.

    Parameters
    ----------
    image
        Intensities; a negative or infinite one raises `ValueError`. NaN, masked pixels and fill values such
        as -9999 mean no data, and are left as they are. A Dask array gives a lazy Dask array.
    method
        ``"shunting"``, ``"gradient-like"``, ``"tanh"``, ``"log"``, ``"power"``, or an `Enhancer`.
    **options
        Fields of the `Enhancer`, such as ``radius`` or ``iterations``.

    Examples
    --------
    >>> enhance([1, 1, 1, 4, 4, 4], radius=1).round(6)
    array([1., 1., 0., 6., 4., 4.])
    """
    return enhancer(method, **options)(image)


#: The smallest decay, as a fraction of white. It keeps a cell in a black region from dividing 0 by 0.
_LEAST_DECAY = 1e-15
_TINY = float(np.finfo(float).tiny)


@dataclass(frozen=True, kw_only=True)
class ShuntingEnhancer(Enhancer):
    """A shunting array with equal weights that sum to 1, whose output is converted back to intensities.

    The array itself (`response`) nearly erases the levels of flat regions. The result is therefore
    ``I + 2 * amount * I * (1 - x_flat / x)``, where ``x`` is a cell's state and ``x_flat`` what it would be
    if all its neighbours had its own input. After one iteration, both the array and the result give a step
    in a signal an edge enhancement product of 1.

    Parameters
    ----------
    iterations
        The number of steps of the recurrence, eq. 9.6.
    decay
        One decay for all cells, in the input's units. By default each has the optimum for its window.
    smoothing
        First apply the Gaussian of section 9.5, of width ``radius / 3.5``.
    amount
        Multiplies the change to the image.
    """

    iterations: Annotated[int, whole(1)] = 1
    decay: Annotated[float | None, not_negative] = None
    smoothing: bool = False
    amount: Annotated[float, positive] = 1.0

    @property
    def reach(self) -> int:
        return self.radius * (self.iterations + self.smoothing)

    def input(self, image: ArrayLike) -> Array:
        """What the `network` receives: `image`, smoothed if `smoothing` is set."""
        _check_not_negative((u := pixels(image)).min())
        return self._smoothed(u.astype(float, copy=False))

    def network(self, image: ArrayLike) -> Network:
        """The array with its decays set for `image`, to simulate, fabricate or export.

        For one iteration it is feedforward, so that the circuit settles at the `response`.
        """
        u = self.input(image)
        return self._network(u, self.decay, float(u.max()) or 1.0)

    def response(self, image: ArrayLike) -> Array:
        """The state of the `network`, as the thesis plots it."""
        return iterate(self.network(image), self.input(image), self.iterations)

    def sharpen(self, u: Array, white: float) -> Array:
        u = self._smoothed(u)
        net = self._network(u, self.decay and self.decay / white, 1.0)
        x, flat = iterate(net, u, self.iterations), u
        for _ in range(self.iterations):
            flat = steady_state()(u, net.cell.parameters["decay"], flat)
        # Only a black pixel has x = 0, and it stays black.
        return np.asarray(u * (1 + 2 * self.amount * (1 - flat / np.maximum(x, _TINY))))

    def _smoothed(self, u: Array) -> Array:
        return smooth(u, self.radius, "reflect") if self.smoothing else u

    def _network(self, u: Array, decay: ArrayLike | None, white: float) -> Network:
        if decay is None:
            # Eq. 9.7: I0 √(1 - c²) is the geometric mean of the levels I0(1 - c) and I0(1 + c).
            low, high = extremes(u, self.radius)
            decay = np.sqrt(low) * np.sqrt(high)
        weights = np.ones((2 * self.radius + 1,) * u.ndim)
        weights[(self.radius,) * u.ndim] = 0
        cell = Shunting(decay=np.maximum(decay, _LEAST_DECAY * white), feedforward=self.iterations == 1)
        return Network(cell, Lattice(u.shape), inhibition=weights / weights.sum())


def optimal_alpha(intensity: ArrayLike, contrast: ArrayLike, *, radius: int, sigma: float) -> Array:
    """The `alpha` of `GradientLikeEnhancer` that gives a 1-D step an edge enhancement product of 1.

    The step has the levels ``intensity * (1 ± contrast)``, and `radius` and `sigma` are the enhancer's.
    This is eq. E.1 with ``exp(2ψ)`` in the last term of its denominator, where the thesis has ``exp(ψ)``.

    Examples
    --------
    >>> print(f"{optimal_alpha(10, 0.25, radius=5, sigma=3):.5f}")
    0.03283
    """
    mean, r = finite(intensity, "intensity"), radius
    unlike = -np.expm1(-2 * (finite(contrast, "contrast") * mean / sigma) ** 2)
    like = 1 - unlike
    return np.asarray(
        (2 * r + 1) * (r + 1 + 3 * r * like) / (2 * r * (r + 1) * mean * unlike * (r + 1 + r * like))
    )


@dataclass(frozen=True, kw_only=True)
class GradientLikeEnhancer(Enhancer):
    """Unsharp masking that smooths among similar pixels and sharpens between unlike ones (eq. 9.2).

    Parameters
    ----------
    sigma
        The difference up to which intensities count as similar; by default a tenth of `white`.
    alpha
        The gain, per unit of intensity. By default each pixel has the optimum for its window.
    """

    sigma: Annotated[float | None, positive] = None
    alpha: Annotated[float | None, number] = None

    def sharpen(self, u: Array, white: float) -> Array:
        sigma, side = self.sigma / white if self.sigma else 0.1, 2 * self.radius + 1
        padded, size = np.pad(u, self.radius, mode="symmetric"), side**u.ndim
        # Sums of d, m - 1 and (m - 1) d, where m is the mask and d the difference from the centre pixel.
        # Working with differences avoids cancellation on faint steps.
        plain, mask, masked = np.zeros((3, *u.shape))
        for corner in np.ndindex((side,) * u.ndim):
            difference = padded[tuple(slice(k, k + n) for k, n in zip(corner, u.shape, strict=True))] - u
            weight = np.expm1(difference * difference * (-0.5 / sigma**2))
            plain += difference
            mask += weight
            masked += weight * difference
        low_pass, high_pass = u + (plain + masked) / (size + mask), masked - mask * plain / size
        if self.alpha is not None:
            return np.asarray(low_pass * (1 + self.alpha * white * high_pass))
        low, high = extremes(u, self.radius)
        with np.errstate(all="ignore"):
            contrast = (high - low) / (high + low + _TINY)
            alpha = optimal_alpha((high + low) / 2, contrast, radius=self.radius, sigma=sigma)
        # A flat window has no optimum and needs none. In an image, each row of the window adds to the sum.
        return np.asarray(low_pass * (1 + np.where(np.isfinite(alpha), alpha, 0) * high_pass * (side / size)))


#: Each transform F(c, n), and a range of n that contains its optimum.
_TRANSFORMS: dict[str, tuple[Callable[[Array, ArrayLike], Array], tuple[float, float]]] = {
    "tanh": (lambda c, n: np.tanh(c * n), (1.0, 20.0)),
    "log": (lambda c, n: np.log1p(c * n), (1.0, 20.0)),
    "power": (np.power, (0.01, 1.0)),
}
_CONTRASTS = np.geomspace(1e-8, 1, 2000)


def _transformed(u: Array, mean: Array, transform: str, n: ArrayLike) -> Array:
    """The intensity whose contrast with `mean` is F(contrast of `u`). The thesis misprints the cases."""
    contrast = (u - mean) / (u + mean + _TINY)
    size = np.abs(contrast)
    # Section 9.2.3 asks for c ≤ F(c) ≤ 1, which tanh and the logarithm break at high contrast.
    raised = np.copysign(_TRANSFORMS[transform][0](size, n).clip(size, 1 - 1e-15), contrast)
    return np.asarray(mean * (1 + raised) / (1 - raised))


def optimal_n(transform: str, contrast: ArrayLike, *, radius: int) -> Array:
    """The `n` of `ContrastEnhancer` that gives a step an edge enhancement product of 1.

    `transform` and `radius` are the enhancer's, and `contrast` is the step's, from 1e-8 to 1. The result is
    the root that eqs. E.2 to E.4 describe; as printed, E.2 is four times too large.

    Examples
    --------
    >>> print(f"{optimal_n('tanh', 0.25, radius=5):.4f}")
    2.1126
    """
    from scipy.optimize.elementwise import find_root

    name, c = known(transform, _TRANSFORMS, "transform"), finite(contrast, "contrast")
    if c.min() < _CONTRASTS[0] or c.max() > 1:
        raise ValueError(
            f"contrast: must lie between {_CONTRASTS[0]:g} and 1, got {c.min():g} to {c.max():g}"
        )
    side = 2 * count(radius, "radius", 1) + 1

    def excess(n: Array, c: Array) -> Array:
        bright, dark = (_transformed(1 + s, 1 + s / side, name, n) for s in (c, -c))
        return np.asarray((bright - dark) / (2 * c) - 2)

    return np.asarray(find_root(excess, _TRANSFORMS[name][1], args=(c,)).x)


@functools.cache
def _table(transform: str, radius: int) -> Array:
    return optimal_n(transform, _CONTRASTS, radius=radius)


@dataclass(frozen=True, kw_only=True)
class ContrastEnhancer(Enhancer):
    """Raises each pixel's contrast c with its window's mean to tanh(nc), ln(1 + nc) or c to the power n.

    Parameters
    ----------
    transform
        ``"tanh"``, ``"log"`` or ``"power"``.
    n
        The transform's parameter. By default each pixel has the optimum for its window.
    """

    transform: Annotated[str, one_of(_TRANSFORMS)] = "tanh"
    n: Annotated[float | None, positive] = None

    def sharpen(self, u: Array, white: float) -> Array:
        low, high = extremes(u, self.radius)
        # The filter's running sum leaves rounding errors in flat regions.
        mean = uniform_filter(u, 2 * self.radius + 1).clip(low, high)
        contrast = (high - low) / (high + low + _TINY)
        n = self.n or np.interp(contrast, _CONTRASTS, _table(self.transform, self.radius))
        # An isolated bright pixel would grow without bound. No enhanced step exceeds twice its high level.
        return np.asarray(np.minimum(_transformed(u, mean, self.transform, n), 2 * high))
