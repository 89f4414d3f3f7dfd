"""Edge enhancement and thresholding: masks, and a rule that joins their responses (Abdou 1978, 2.1 and 6)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.abdou import correlation
from cnnsim.edges.abdou.correlation import Taps, correlate, in_strips, passes, unit
from cnnsim.edges.abdou.masks import FAMILIES
from cnnsim.edges.abdou.thresholds import FAINTEST, faintest_crest, texture_ceiling
from cnnsim.edges.detection import Detector
from cnnsim.edges.nodata import Valid, masked, zeroed
from cnnsim.edges.pixels import evaluated, pixels, regular, scene
from cnnsim.edges.tiles import tiled
from cnnsim.io.parsing import known
from cnnsim.model.values import Array, count, finite, frozen, number
from cnnsim.parallel.chunks import is_lazy

RULES = {
    "root": correlation.ADD_SQUARE,
    "magnitude": correlation.ADD_MAGNITUDE,
    "maximum": correlation.KEEP_LARGEST,
}
#: The alphas with which eq. 6.10 becomes eq. 6.8 or 6.9.
ADAPTIVE = {"mean": (1.0, 0.0), "rms": (0.0, 1.0)}
LARGEST = 63
_DARKEST = 1 / 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Operator(Detector):
    """Correlates an image with `masks`, and joins the responses into one strength.

    Parameters
    ----------
    masks
        One mask, or n × rows × columns. Row 0 is north. An even size reaches further south or east.
    rule
        "root" of the sum of squares, sum of each "magnitude", or "maximum" magnitude (eqs. 2.6, 2.7, 2.11).
    adaptive
        Divides the strength by the local level, so that `threshold` is a multiple of that level. Over the
        window's pixels f, it is Σ|f| for "mean", √Σf² for "rms", and √(α₁ (Σ|f|)² + α₂ Σf²) for a pair
        (α₁, α₂) (eqs. 6.8 to 6.10).

    Examples
    --------
    >>> Operator(masks=[[-1, 0, 1]]).strength([0, 0, 5, 5])
    array([0., 5., 5., 0.])
    """

    masks: Array
    rule: str = "root"
    adaptive: str | tuple[float, float] | None = None

    # Arrays have no single truth value to compare by.
    __eq__, __hash__ = object.__eq__, object.__hash__

    chunked: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        masks = frozen(self.masks, "masks")
        if masks.ndim not in (2, 3) or not masks.size or max(masks.shape[-2:]) > LARGEST:
            raise ValueError(
                f"masks: expected n × rows × columns, at most {LARGEST} a side, got shape {masks.shape}"
            )
        if not 1e-30 < (peak := abs(masks).max()) < 1e30:
            raise ValueError(f"masks: the largest weight must lie between 1e-30 and 1e30, got {peak:g}")
        object.__setattr__(self, "masks", masks.reshape(-1, *masks.shape[-2:]))
        object.__setattr__(self, "rule", known(str(self.rule), RULES, "rule"))
        if isinstance(self.adaptive, str):
            object.__setattr__(self, "adaptive", known(self.adaptive, ADAPTIVE, "adaptive threshold"))
        elif self.adaptive is not None:
            alphas = finite(self.adaptive, "adaptive")
            if alphas.shape != (2,) or alphas.min() < 0 or not alphas.any():
                raise ValueError(
                    "adaptive: expected 'mean', 'rms' or two weights, neither negative and not both zero, "
                    f"got {self.adaptive!r:.60}"
                )
            object.__setattr__(self, "adaptive", tuple(alphas.tolist()))

    @property
    def reach(self) -> int:
        """How many pixels away the image can affect the strength."""
        return int(max(self.masks.shape[1:]) // 2)

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        """The output A of the thesis, in the image's units or, if `adaptive`, over the local level."""
        return self._response(image, 0)

    def _marks(self, image: ArrayLike, valid: Valid) -> Array:
        if self.adaptive is None or self.threshold is not None:
            return super()._marks(image, valid)
        # Noise over a level near zero would outshine every edge. Weighting each pixel by itself finds the
        # level of the lit part, however small that is.
        array = scene(image)
        sample = abs(regular(array, valid=valid).astype(float))
        peak = float(sample.max())
        lit = peak and peak * float(np.average(sample / peak, weights=sample / peak))
        strength = self._response(array, _DARKEST * lit)
        return strength > self.choose_threshold(masked(strength, valid))

    def _response(self, image: ArrayLike, darkest: float) -> Array:
        """The strength, with the level no lower than that of a window of grey `darkest`."""
        if is_lazy(image):
            return tiled(partial(self._response, darkest=darkest), scene(image), self.reach)

        def join(strip: Array, plans: list[list[Taps]], scale: float) -> Array:
            out = np.zeros(strip.shape)
            for steps in plans:
                correlate(strip, steps, RULES[self.rule], out)
            if self.rule == "root":
                np.sqrt(out, out=out)
            if self.adaptive is not None:
                level = self._level(strip, darkest / scale)
                return np.asarray(np.divide(out, level, out=out, where=level > 0))
            if scale != 1 and math.isinf(float(out.max()) * scale):
                raise ValueError(f"image: values near {scale:.0e} overflow the strength; scale them down")
            return out if scale == 1 else out * scale

        return self._map(image, join)

    def orientation(self, image: ArrayLike) -> Array:
        """The direction from dark to bright, in radians counterclockwise from the east; 0 where it is flat.

        Under the rule "maximum" it is that of the strongest mask. Otherwise it is that of the ramp that best
        explains the responses, which is eq. 2.8 or 2.10 for the named operators.
        """
        rows, columns = np.indices(self.masks.shape[1:])
        axes = np.array([columns - columns.mean(), rows.mean() - rows])
        moments = np.tensordot(self.masks, axes, ((1, 2), (1, 2)))
        moments[abs(moments) < 1e-12 * abs(self.masks).max()] = 0
        if not moments.any():
            raise ValueError("masks: none responds to a ramp, so they tell no orientation")
        inverse = np.linalg.pinv(moments).T
        inverse[abs(inverse) < 1e-12 * abs(inverse).max()] = 0

        def angle(strip: Array, plans: list[list[Taps]], scale: float) -> Array:
            if self.rule == "maximum":
                best, which = np.zeros(strip.shape), np.zeros(strip.shape, int)
                for index, steps in enumerate(plans):
                    response = correlate(strip, steps)
                    which = np.where(abs(response) > best, 1 + 2 * index + (response < 0), which)
                    np.maximum(best, abs(response), out=best)
                ways = np.vstack([[0, 0], np.stack([moments, -moments], 1).reshape(-1, 2)])
                return np.asarray(_direction(*ways.T)[which])
            east, north = np.zeros((2, *strip.shape))
            for steps, (x, y) in zip(plans, inverse, strict=True):
                response = correlate(strip, steps)
                east += x * response
                north += y * response
            return _direction(east, north)

        return self._map(image, angle)

    def choose_threshold(self, strength: Array) -> float:
        """Twice the root mean square or, if more, 2.5 times the mean, which keeps out most white noise.

        It is at most three quarters of a peak that stands out, so that an image full of edges keeps them,
        and no higher than the texture needs, so that a clean image keeps its faint steps.
        """
        strength, valid, size = zeroed(strength)
        peak = float(strength.max())
        scale = unit(peak)
        values = strength if scale == 1 else strength / scale
        squares = (values * values).sum() if is_lazy(values) else np.einsum("i,i", *[values.ravel()] * 2)
        total, squares = evaluated(values.sum(), squares)
        mean, rms = total / size * scale, math.sqrt(squares / size) * scale
        needed = max(texture_ceiling(strength, self.reach, valid), FAINTEST * peak)
        usual = min(max(2 * rms, 2.5 * mean), 0.75 * peak if peak > 1.25 * mean else peak)
        if needed < usual / 2:
            # Going lower than the faintest edge needs would only thicken the others.
            needed = max(needed, 0.75 * faintest_crest(strength, needed, usual / 0.75))
        return min(usual, needed)

    def _map(self, image: ArrayLike, task: Callable[[Array, list[list[Taps]], float], Array]) -> Array:
        """`task` of each strip over its scale, the passes of each mask, and that scale."""
        plain = type(image) is np.ndarray and image.dtype.kind in "iu" and image.ndim == 2 and image.size
        array = np.asarray(image) if plain else pixels(image)
        plans = [passes(mask, array.shape[-1] + mask.shape[1] - 1) for mask in self.masks]

        def scaled(strip: Array) -> Array:
            peak = 1.0 if plain else float(max(strip.max(), -strip.min()))
            if not math.isfinite(peak):
                pixels(image)
            scale = unit(peak)
            return task(strip if scale == 1 else strip / scale, plans, scale)

        return in_strips(np.atleast_2d(array), self.masks.shape[1:], scaled).reshape(array.shape)

    def _level(self, strip: Array, darkest: float) -> Array:
        alphas: Any = ADAPTIVE[self.adaptive] if isinstance(self.adaptive, str) else self.adaptive
        window, square = passes(np.ones(self.masks.shape[1:]), strip.shape[1]), np.zeros(strip.shape)
        if alphas[0]:
            square += alphas[0] * correlate(abs(strip), window) ** 2
        if alphas[1]:
            square += alphas[1] * correlate(strip * strip, window)
        area = self.masks[0].size
        least = darkest * math.sqrt(alphas[0] * area**2 + alphas[1] * area)
        return np.asarray(np.maximum(np.sqrt(square, out=square), least, out=square))


def _direction(east: Array, north: Array) -> Array:
    angle = np.arctan2(north + 0.0, east + 0.0)
    angle[angle == -np.pi] = np.pi
    return np.asarray(angle)


@dataclass(frozen=True, kw_only=True)
class NamedOperator(Operator):
    """One of Abdou's mask operators, which marks every pixel where the gradient is strong.

    Options left out take the family's default.

    Parameters
    ----------
    family
        The name of the method, such as "sobel".
    size
        The side of the masks. Prewitt's, the 3-level and the weighted masks take any odd size.
    spread
        In pixels: Argyle's k, Macleod's p and t, or 1/√α of the polynomial.
    """

    # The masks are made from the options, and so are not one of them.
    if TYPE_CHECKING:
        masks: Array = field(init=False)
    else:
        masks: ClassVar[Array]
    family: str = "sobel"
    rule: str = ""
    size: int | None = None
    spread: float | None = None

    def __post_init__(self) -> None:
        name = known(str(self.family), FAMILIES, "family")
        family = FAMILIES[name]
        size = family.size if self.size is None else count(self.size, "size")
        if not family.extends and size != family.size:
            raise ValueError(
                f"size: {name!r} has only size {family.size}, got {size}; 'prewitt' and '3-level' take others"
            )
        if family.extends and size not in range(3, LARGEST + 1, 2):
            raise ValueError(f"size: expected an odd number from 3 to {LARGEST}, got {size}")
        spread = family.spread if self.spread is None else number(self.spread, "spread")
        if spread is not None and family.spread is None:
            raise ValueError(f"spread: {name!r} has none, got {spread:g}; set its size instead")
        if spread is not None and not 0.25 <= spread <= 1000:
            raise ValueError(f"spread: must lie between 0.25 and 1000 pixels, got {spread:g}")
        settled = {"family": name, "size": size, "spread": spread, "rule": self.rule or family.rule}
        # Listings show the first line of a detector's documentation.
        described = f"{family.summary}\n\n{NamedOperator.__doc__}"
        vars(self).update(settled, masks=family.masks(size, spread), __doc__=described)
        super().__post_init__()
