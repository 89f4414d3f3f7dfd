"""Mask operators, which threshold the combined responses to a few masks (Abdou 1978, 2.1, 6, Appendix B)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import iadd
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.abdou.thresholds import FAINTEST, faintest_peak, texture_ceiling
from cnnsim.edges.detection import Detector
from cnnsim.edges.filters import safe_scale
from cnnsim.edges.loops import RULES, combined_responses, mask_response
from cnnsim.edges.masks import FAMILIES
from cnnsim.edges.nodata import Valid, masked, zeroed
from cnnsim.edges.options import between, check_options, one_of, whole
from cnnsim.edges.pixels import as_floats, lazy_pixels, pixels, sample_pixels
from cnnsim.edges.tiles import tiled
from cnnsim.io.parsing import known
from cnnsim.model.values import Array, count, finite, frozen, number

#: The alphas with which eq. 6.10 becomes eq. 6.8 or 6.9.
ADAPTIVE = {"mean": (1.0, 0.0), "rms": (0.0, 1.0)}
LARGEST = 63
#: Without a given threshold, the adaptive level is at least this fraction of the image's typical intensity.
_DARKEST = 1 / 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Operator(Detector):
    """Correlates an image with `masks`, and combines the responses into one strength.

    Parameters
    ----------
    masks
        One mask, or n × rows × columns. Row 0 is north. An even size reaches further south or east.
    rule
        How to combine the responses: "root" is the root of the sum of squares, "magnitude" the sum of the
        magnitudes, and "maximum" the largest magnitude (eqs. 2.6, 2.7 and 2.11).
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
    rule: Annotated[str, one_of(RULES)] = "root"
    adaptive: str | tuple[float, float] | None = None

    # The generated comparison would fail on the array `masks`.
    __eq__, __hash__ = object.__eq__, object.__hash__

    chunked = True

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
        """The distance in pixels over which one pixel can affect the strength."""
        return int(max(self.masks.shape[1:]) // 2)

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        """The output A of the thesis, in the image's units or, if `adaptive`, over the local level."""
        return self._response(image, 0)

    def _edge_map(self, image: ArrayLike, valid: Valid) -> Array:
        if self.adaptive is None or self.threshold is not None:
            return super()._edge_map(image, valid)
        # Noise divided by a level near zero would exceed every edge, so the level gets a floor. The mean
        # weighted by intensity is that of the bright part of the image, however small that part is.
        array = lazy_pixels(image)
        sample = abs(sample_pixels(array, valid=valid).astype(float))
        peak = float(sample.max())
        lit = peak and peak * float(np.average(sample / peak, weights=sample / peak))
        strength = self._response(array, _DARKEST * lit)
        return strength > self.choose_threshold(masked(strength, valid))

    def _response(self, image: ArrayLike, darkest: float) -> Array:
        """The strength, with the adaptive level no lower than that of a window of intensity `darkest`."""

        def strength(tile: Array, scale: float) -> Array:
            out = self._combined(tile)
            if self.adaptive is not None:
                level = self._level(tile, darkest / scale)
                return np.asarray(np.divide(out, level, out=out, where=level > 0))
            if scale != 1 and math.isinf(float(out.max()) * scale):
                raise ValueError(f"image: values near {scale:.0e} overflow the strength; scale them down")
            return out if scale == 1 else out * scale

        return scaled_tiles(strength, image, self.reach)

    def _responses(self, tile: Array) -> Iterator[Array]:
        return (mask_response(tile, mask) for mask in self.masks)

    def _combined(self, tile: Array) -> Array:
        # The compiled loop is the faster only for small masks.
        if self.masks[0].size < 100:
            return combined_responses(tile, self.masks, self.rule)
        if self.rule == "root":
            return np.asarray(np.sqrt(reduce(iadd, (np.square(r, out=r) for r in self._responses(tile)))))
        return reduce(np.maximum if self.rule == "maximum" else np.add, map(np.abs, self._responses(tile)))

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
            raise ValueError("masks: none responds to a ramp, so they give no orientation")
        inverse = np.linalg.pinv(moments).T
        inverse[abs(inverse) < 1e-12 * abs(inverse).max()] = 0

        def angle(tile: Array, scale: float) -> Array:
            if self.rule == "maximum":
                best, which = np.zeros(tile.shape), np.zeros(tile.shape, int)
                for index, response in enumerate(self._responses(tile)):
                    which = np.where(abs(response) > best, 1 + 2 * index + (response < 0), which)
                    np.maximum(best, abs(response), out=best)
                directions = np.vstack([[0, 0], np.stack([moments, -moments], 1).reshape(-1, 2)])
                return np.asarray(_direction(*directions.T)[which])
            terms = map(np.multiply.outer, inverse, self._responses(tile))
            return _direction(*reduce(np.add, terms))

        return scaled_tiles(angle, pixels(image), self.reach)

    def choose_threshold(self, strength: Array) -> float:
        """Twice the root mean square or, if more, 2.5 times the mean, which rejects most white noise.

        It is at most three quarters of a peak that stands out, so that an image full of edges keeps them,
        and no higher than the texture needs, so that a clean image keeps its faint steps.
        """
        strength, valid, size = zeroed(strength)
        peak = float(strength.max())
        scale = safe_scale(peak)
        values = strength if scale == 1 else strength / scale
        total, squares = as_floats(values.sum(), (values * values).sum())
        mean, rms = total / size * scale, math.sqrt(squares / size) * scale
        needed = max(texture_ceiling(strength, self.reach, valid), FAINTEST * peak)
        usual = min(max(2 * rms, 2.5 * mean), 0.75 * peak if peak > 1.25 * mean else peak)
        if needed < usual / 2:
            # A threshold far below the faintest edge would only thicken the other edges.
            needed = max(needed, 0.75 * faintest_peak(strength, needed, usual / 0.75))
        return min(usual, needed)

    def _level(self, tile: Array, darkest: float) -> Array:
        """The local level of eq. 6.10."""
        alphas: Any = ADAPTIVE[self.adaptive] if isinstance(self.adaptive, str) else self.adaptive
        window = np.ones(self.masks.shape[1:])
        total, squares = mask_response(abs(tile), window), mask_response(tile**2, window)
        least = darkest * math.sqrt(alphas[0] * window.size**2 + alphas[1] * window.size)
        return np.asarray(np.maximum(np.sqrt(alphas[0] * total**2 + alphas[1] * squares), least))


def scaled_tiles(task: Callable[[Array, float], Array], image: ArrayLike, reach: int) -> Array:
    """Run ``task(tile / scale, scale)`` on 2-D float64 tiles. The scale keeps squares from overflowing."""

    def run(block: Array) -> Array:
        scale = safe_scale(max(float(block.max()), -float(block.min())))
        return task(np.divide(np.atleast_2d(block), scale, dtype=float), scale).reshape(block.shape)

    return tiled(run, lazy_pixels(image), reach, area=2**18)


def _direction(east: Array, north: Array) -> Array:
    angle = np.arctan2(north + 0.0, east + 0.0)
    angle[angle == -np.pi] = np.pi
    return np.asarray(angle)


@dataclass(frozen=True, kw_only=True)
class NamedOperator(Operator):
    """One of Abdou's mask operators, which marks every pixel where the gradient is strong.

    It also takes the `rule`, `adaptive` and `threshold` of `Operator`. Defaults depend on the family.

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
    spread: Annotated[float | None, between(0.25, 1000)] = None

    def __post_init__(self) -> None:
        name = known(str(self.family), FAMILIES, "family")
        family = FAMILIES[name]
        size = family.size if self.size is None else count(self.size, "size")
        if not family.any_size and size != family.size:
            raise ValueError(
                f"size: {name!r} has only size {family.size}, got {size}; 'prewitt' and '3-level' take others"
            )
        if family.any_size:
            whole(3, LARGEST, odd=True)(size, "size")
        spread = family.spread if self.spread is None else number(self.spread, "spread")
        if spread is not None and family.spread is None:
            raise ValueError(f"spread: {name!r} has none, got {spread:g}; set its size instead")
        resolved = {"family": name, "size": size, "spread": spread, "rule": self.rule or family.rule}
        # Listings show the first line of a detector's documentation.
        described = f"{family.summary}\n\n{NamedOperator.__doc__}"
        vars(self).update(resolved, __doc__=described)
        check_options(self)
        vars(self)["masks"] = family.masks(size, spread)
        super().__post_init__()


#: The sign of a line's contrast, or 0 for edges.
FEATURES = {"edges": 0, "bright-lines": 1, "dark-lines": -1}
#: The (u, v) that detect lines whose normals are 0, π/4, π/2 and 3π/4 (Fig. B.4).
_LINES = ((1, 0), (1, 1), (0, 1), (-1, 1))


@dataclass(frozen=True, kw_only=True)
class Fourier(Operator):
    """Detects edges by the imaginary parts of the lowest coefficients, and lines by their real parts.

    Parameters
    ----------
    size
        The side of the window: an odd number from 3 to 31.
    feature
        For "edges", the strength is the root sum of squares of Im F(1, 0) and Im F(0, 1), which is eq. B.31
        on a vertical edge. For "bright-lines" it is the largest Re F of four directions, and for
        "dark-lines" the largest -Re F.
    """

    masks: Array = field(init=False, repr=False, compare=False)
    rule: str = field(init=False, repr=False, default="root")
    adaptive: None = field(init=False, repr=False, default=None)
    size: Annotated[int, whole(3, 31, odd=True)] = 5
    feature: Annotated[str, one_of(FEATURES)] = "edges"

    def __post_init__(self) -> None:
        check_options(self)
        if sign := FEATURES[self.feature]:
            vars(self).update(masks=[sign * self.wave(u, v).real for u, v in _LINES], rule="maximum")
        else:
            vars(self).update(masks=[self.wave(1, 0).imag, self.wave(0, 1).imag])
        super().__post_init__()

    def wave(self, u: int, v: int) -> Array:
        """The complex mask that gives F(u, v) of eq. B.1, with j to the right and k upwards."""
        j = np.arange(self.size) - self.size // 2
        return np.asarray(np.exp(2j * np.pi * (u * j - v * j[:, None]) / self.size) / self.size**2)

    def _combined(self, tile: Array) -> Array:
        if self.feature == "edges":
            return super()._combined(tile)
        # The rule "maximum" ignores the sign, so it would mark the side lobes two pixels from a line.
        return np.asarray(np.max(list(self._responses(tile)), axis=0, initial=0))

    def orientation(self, image: ArrayLike) -> Array:
        """The direction from dark to bright, in radians. For a line it is the normal: 0, π/4, π/2 or 3π/4."""
        if self.feature == "edges":
            return super().orientation(image)
        return scaled_tiles(
            lambda tile, _: np.argmax(list(self._responses(tile)), 0) * np.pi / 4, pixels(image), self.reach
        )
