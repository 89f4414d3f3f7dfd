"""A feedforward shunting array's scores on a noisy step, in closed form (Pontecorvo 1998, Appendix A)."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf, owens_t

from cnnsim.io.parsing import known
from cnnsim.metrics.pixel_scores import truth_for
from cnnsim.metrics.scenes import ADDITIVE, Scene, noise_sigma
from cnnsim.model.values import Array, finite, not_negative, number, positive


@dataclass(frozen=True)
class Ratio:
    """The distribution of I / z, for independent I and z that are both Gaussian or both uniform.

    I has the `mean` and standard deviation `sigma`, and z has `divisor_mean` and `divisor_sigma`.

    Examples
    --------
    >>> print(Ratio(12.5, 2.5, 14.5, 1.118).pdf(0.86).round(3))
    2.16
    """

    mean: float
    sigma: float
    divisor_mean: float
    divisor_sigma: float
    noise: str = "gaussian"

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", number(self.mean, "mean"))
        for name in "sigma", "divisor_mean", "divisor_sigma":
            object.__setattr__(self, name, positive(getattr(self, name), name))
        object.__setattr__(self, "noise", known(self.noise, ADDITIVE, "noise"))

    def pdf(self, y: ArrayLike) -> Array:
        """The density at `y`."""
        t, m, k = self._standardise(y)
        density = _gaussian_pdf if self.noise == "gaussian" else _uniform_pdf
        return density(t, m, k) * (self.divisor_sigma / self.sigma)

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a value of at most `y`."""
        share = _gaussian_cdf if self.noise == "gaussian" else _uniform_cdf
        return np.asarray(np.clip(share(*self._standardise(y)), 0, 1))

    def _standardise(self, y: ArrayLike) -> tuple[Array, float, float]:
        """The same problem for the ratio t of two variables of unit variance, with the means m and k."""
        t = finite(y, "y") * (self.divisor_sigma / self.sigma)
        return t, self.mean / self.sigma, self.divisor_mean / self.divisor_sigma


def _gaussian_pdf(t: Array, m: float, k: float) -> Array:
    # Eq. A.3. As printed, its γ lacks a division by α, and it does not integrate to 1.
    s = np.hypot(1, t)
    along, across = (t * m + k) / s, (t * k - m) / s
    bulk = along * erf(along / math.sqrt(2)) * np.exp(-(across**2) / 2) / math.sqrt(2 * math.pi)
    return np.asarray((bulk + math.exp(-(m**2 + k**2) / 2) / math.pi) / s / s)


def _gaussian_cdf(t: Array, m: float, k: float) -> Array:
    # I - t z and z must differ in sign: two quadrants of a bivariate normal, each a sum of Owen's T.
    gap = t * k - m + 0.0
    with np.errstate(divide="ignore"):
        slope = (k + t * m) / gap
    return np.asarray((gap >= 0) - 2 * owens_t(gap / np.hypot(1, t), slope) - 2 * owens_t(k, -m / k))


_HALF_WIDTH = math.sqrt(3)


def _overlap(t: Array, m: float, k: float) -> tuple[Array, Array]:
    """The range of z in which both z and I = t z are possible."""
    with np.errstate(over="ignore"):
        ends = np.array([(m + side) / np.where(t == 0, 1e-300, t) for side in (-_HALF_WIDTH, _HALF_WIDTH)])
    low, high = np.clip(np.sort(ends, axis=0), k - _HALF_WIDTH, k + _HALF_WIDTH)
    return low, high


def _uniform_pdf(t: Array, m: float, k: float) -> Array:
    low, high = _overlap(t, m, k)
    return np.asarray((high * abs(high) - low * abs(low)) / 24)


def _uniform_cdf(t: Array, m: float, k: float) -> Array:
    # Between these values of z the probability given z is linear, so the midpoint rule is exact.
    fixed = [k - _HALF_WIDTH, max(0, k - _HALF_WIDTH), k + _HALF_WIDTH]
    knots = np.sort(np.broadcast_arrays(*fixed, *_overlap(t, m, k)), axis=0)
    z = (knots[1:] + knots[:-1]) / 2
    given = np.clip(0.5 + np.sign(z) * (t * z - m) / (2 * _HALF_WIDTH), 0, 1)
    return np.asarray(np.sum(given * np.diff(knots, axis=0), axis=0) / (2 * _HALF_WIDTH))


#: Steps of 0.005 standard deviations near the centre, reaching far into the ratio's heavy tails.
_GRID = np.sinh(np.linspace(-12, 12, 4801))


@dataclass(frozen=True, repr=False)
class Prediction:
    """The output's distribution at the `edge`. `others` maps each other distribution to its cell count."""

    edge: Ratio
    others: Mapping[Ratio, int]

    def pd(self, threshold: ArrayLike) -> Array:
        """The probability that the output at the edge exceeds `threshold` (A.3)."""
        return np.asarray(1 - self.edge.cdf(threshold))

    def fa(self, threshold: ArrayLike) -> Array:
        """The probability that an output away from the edge exceeds `threshold`."""
        below = [ratio.cdf(threshold) for ratio in self.others]
        return np.asarray(1 - np.average(below, axis=0, weights=list(self.others.values())))

    @property
    def hit_rate(self) -> float:
        """The probability that the edge has the largest output, if the outputs are independent (A.2)."""
        edge = self.edge
        centre = edge.mean / edge.divisor_mean
        y = centre + _GRID * np.hypot(edge.sigma, centre * edge.divisor_sigma) / edge.divisor_mean
        beaten = np.prod([ratio.cdf(y) ** cells for ratio, cells in self.others.items()], axis=0)
        return float(np.trapezoid(beaten, edge.cdf(y)))

    def __repr__(self) -> str:
        return f"Prediction(hit_rate={self.hit_rate:.4f}, edge={self.edge})"


def predict(
    scene: Scene,
    inhibition: ArrayLike,
    *,
    decay: float,
    noise: str = "gaussian",
    enr: float | None = None,
    sigma: float | None = None,
) -> Prediction:
    """The output densities, hit rate, PD and FA of a feedforward array of linear shunting cells.

    The densities, PD and FA are exact for Gaussian and multiplicative noise. For uniform noise the thesis
    takes the inhibition to be uniform too, which is exact only for a single weight.

    Parameters
    ----------
    scene
        A clean signal with one true edge. Cells whose kernel reaches past an end are left out.
    inhibition
        The kernel, as `Network` takes it, with 0 at its centre.
    noise, enr, sigma
        As for `noisy`; the theory does not cover speckle.

    Examples
    --------
    >>> from cnnsim.metrics import step
    >>> round(predict(step(), [0.5, 0.5, 0, 0, 0], decay=2.0, enr=10).hit_rate, 2)
    0.97
    """
    if not isinstance(scene, Scene):
        raise ValueError(f"scene: expected a Scene, such as step() gives, got {scene!r:.60}")
    signal, weights = finite(scene.image, "scene"), finite(inhibition, "inhibition")
    truth = truth_for(signal.shape, scene.truth, "scene")
    reach = weights.size // 2
    if weights.shape != (2 * reach + 1,) or weights[reach] or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"inhibition: expected an odd number of weights, none negative, some positive and the middle "
            f"one 0, got {inhibition!r:.60}"
        )
    inner = slice(reach, -reach)
    if signal.ndim != 1 or not truth.sum() == truth[inner].sum() == 1 or truth[inner].size < 2:
        raise ValueError(
            f"scene: expected a 1-D signal with one edge at least {reach} samples from each end, "
            f"got shape {signal.shape} with {truth.sum()} edge pixels"
        )
    if signal.min() <= 0:
        raise ValueError(f"scene: the theory needs positive intensities, got {signal.min():g}")
    decay = not_negative(decay, "decay")
    noise = known(noise, (*ADDITIVE, "multiplicative"), "noise for this theory")
    if (enr is None) == (sigma is None):
        raise ValueError(f"give one of enr and sigma, got {enr=}, {sigma=}")
    sigma = positive(sigma, "sigma") if enr is None else noise_sigma(signal, noise, enr=enr)
    spread = sigma * (np.ones_like(signal) if noise in ADDITIVE else signal)
    divisor = decay + np.correlate(signal, weights)
    divisor_spread = np.correlate(spread**2, weights**2) ** 0.5
    cells = list(zip(signal[inner], spread[inner], divisor, divisor_spread, strict=True))
    shape = "uniform" if noise == "uniform" else "gaussian"
    edge = Ratio(*cells.pop(truth[inner].argmax()), noise=shape)
    return Prediction(edge, {Ratio(*cell, noise=shape): n for cell, n in Counter(cells).items()})
