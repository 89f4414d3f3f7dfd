"""The gradient-like enhancer of Guillon et al. (1996), as in Pontecorvo 1998, sections 9.2.4 and E.1."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.enhancers.enhancer import Enhancer
from cnnsim.edges.extremes import extremes
from cnnsim.model.values import Array, finite, number, positive


def optimal_alpha(intensity: ArrayLike, contrast: ArrayLike, *, radius: int, sigma: float) -> Array:
    """The α that gives a step of a signal an edge enhancement product of 1.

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

    sigma: float | None = None
    alpha: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sigma is not None:
            positive(self.sigma, "sigma")
        if self.alpha is not None:
            number(self.alpha, "alpha")

    def sharpen(self, u: Array, white: float) -> Array:
        sigma, side = self.sigma / white if self.sigma else 0.1, 2 * self.radius + 1
        padded, size = np.pad(u, self.radius, mode="symmetric"), side**u.ndim
        # Sums of d, m - 1 and (m - 1) d, with d counted from the centre: faint steps keep their digits.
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
            contrast = (high - low) / (high + low + np.finfo(float).tiny)
            alpha = optimal_alpha((high + low) / 2, contrast, radius=self.radius, sigma=sigma)
        # A flat window has no optimum and needs none. In an image, each row of the window adds to the sum.
        return np.asarray(low_pass * (1 + np.where(np.isfinite(alpha), alpha, 0) * high_pass * (side / size)))
