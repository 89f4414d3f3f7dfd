"""The distribution of a detector's strength, and thresholds chosen from it (Abdou 1978, chapters 3, 4)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr
from scipy.stats import ncx2, norm, rice

from cnnsim.metrics.pixel_scores import ROC
from cnnsim.model.values import Array, count, finite, number, positive


@dataclass(frozen=True)
class Gradient:
    """The distribution of √(X² + Y²) or |X| + |Y|, for independent Gaussians with means `x` and `y`."""

    x: float
    y: float
    sigma: float
    rule: str

    def above(self, t: Array) -> Array:
        t = np.maximum(t, 0)
        if self.rule == "root":
            # Marcum's Q (eqs. 3.25, 3.26). SciPy's survival function overflows far below the mean.
            a, z = math.hypot(self.x, self.y) / self.sigma, t / self.sigma
            return np.where(z < a, 1 - self.below(t), ncx2.sf(np.maximum(z, a) ** 2, 2, a**2))
        first, second = (ndtr(mean - z) + ndtr(-mean - z) for mean, z in self._rotated(t))
        return np.asarray(first + second - first * second)

    def below(self, t: Array) -> Array:
        t = np.maximum(t, 0)
        if self.rule == "root":
            return np.asarray(rice.cdf(t, math.hypot(self.x, self.y) / self.sigma, scale=self.sigma))
        first, second = (ndtr(z - mean) - ndtr(-z - mean) for mean, z in self._rotated(t))
        return np.asarray(first * second)

    def density(self, t: Array) -> Array:
        t = np.maximum(t, 0)
        if self.rule == "root":
            return np.asarray(rice.pdf(t, math.hypot(self.x, self.y) / self.sigma, scale=self.sigma))
        inside = [ndtr(z - mean) - ndtr(-z - mean) for mean, z in self._rotated(t)]
        slopes = [norm.pdf(z - mean) + norm.pdf(z + mean) for mean, z in self._rotated(t)]
        return np.asarray((inside[0] * slopes[1] + inside[1] * slopes[0]) / (math.sqrt(2) * self.sigma))

    def _rotated(self, t: Array) -> list[tuple[float, Array]]:
        # |X| + |Y| is the larger of |X + Y| and |X - Y|, which are independent too (eqs. 3.29 to 3.32).
        unit = math.sqrt(2) * self.sigma
        return [(abs(mean) / unit, t / unit) for mean in (self.x + self.y, self.x - self.y)]

    def span(self) -> Array:
        """Values that cover the distribution, including its tails."""
        centre = math.hypot(self.x, self.y) if self.rule == "root" else abs(self.x) + abs(self.y)
        return np.linspace(max(centre - 12 * self.sigma, 0), centre + 60 * self.sigma, 1000)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        x, y = rng.normal([[self.x], [self.y]], self.sigma, (2, n))
        return np.asarray(np.hypot(x, y) if self.rule == "root" else abs(x) + abs(y))


@dataclass(frozen=True, eq=False)
class Sample:
    """The distribution of simulated strengths. `values` are sorted."""

    values: Array

    def above(self, t: Array) -> Array:
        return np.asarray((len(self.values) - self.values.searchsorted(t, "right")) / len(self.values))

    def below(self, t: Array) -> Array:
        return np.asarray(self.values.searchsorted(t, "right") / len(self.values))

    def density(self, t: Array) -> Array:
        raise ValueError("density: has no closed form for this detector; take differences of pd and pf")

    def span(self) -> Array:
        return np.asarray(self.values[np.isfinite(self.values)])

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        if n > len(self.values):
            raise ValueError(f"prototypes: {n} is more than the {len(self.values)} trials; raise trials")
        return rng.choice(self.values, n, replace=False)


CLOSED_FORM, SIMULATION = "closed form", "simulation"


class OperatingPoint(NamedTuple):
    """The probabilities of detection and false alarm at a threshold (``None``: the detector's choice)."""

    threshold: float | None
    pd: float
    pf: float
    method: str


@dataclass(frozen=True, eq=False, repr=False)
class DetectionStatistics:
    """The distributions of a detector's strength on a noisy `edge`, and on noise alone (`no_edge`).

    The edge is `displacement` pixels from the detector's centre. Equation numbers are those of Abdou 1978.
    """

    edge: Gradient | Sample
    no_edge: Gradient | Sample
    displacement: float

    @property
    def method(self) -> str:
        """``"closed form"`` or ``"simulation"``."""
        return SIMULATION if isinstance(self.edge, Sample) else CLOSED_FORM

    def pd(self, threshold: ArrayLike) -> Array:
        """The probability that the strength on the edge exceeds each threshold."""
        return self.edge.above(finite(threshold, "threshold"))[()]

    def pf(self, threshold: ArrayLike) -> Array:
        """The probability that the strength on noise alone exceeds each threshold."""
        return self.no_edge.above(finite(threshold, "threshold"))[()]

    def densities(self, strength: ArrayLike) -> tuple[Array, Array]:
        """The probability densities on the edge and off it. They exist in closed form only."""
        values = finite(strength, "strength")
        return self.edge.density(values), self.no_edge.density(values)

    def at(self, threshold: float) -> OperatingPoint:
        """Both probabilities at one threshold."""
        t = number(threshold, "threshold")
        return OperatingPoint(t, float(self.pd(t)), float(self.pf(t)), self.method)

    def roc(self) -> ROC:
        """Detection against false alarms, over all thresholds."""
        thresholds = self._candidates()[::-1]
        return ROC(thresholds, self.pd(thresholds), self.pf(thresholds))

    def bayes(self, prior: float = 0.5, *, miss_cost: float = 1, false_cost: float = 1) -> OperatingPoint:
        """The threshold of least mean cost, when the share `prior` of the pixels are edges (eq. 3.9)."""
        miss = _probability(prior, "prior") * positive(miss_cost, "miss_cost")
        false = (1 - prior) * positive(false_cost, "false_cost")
        return self._minimise(lambda t: miss * self.edge.below(t) + false * self.no_edge.above(t))

    def neyman_pearson(self, *, pf: float | None = None, miss: float | None = None) -> OperatingPoint:
        """The best threshold that keeps false alarms within `pf`, or misses within `miss` (eq. 3.10)."""
        if (pf is None) == (miss is None):
            raise ValueError(f"give one of pf and miss, got {pf=}, {miss=}")
        name, kind = ("miss", self.edge) if pf is None else ("pf", self.no_edge)
        limit = _probability(miss if pf is None else pf, name)
        if isinstance(kind, Sample) and limit * len(kind.values) < 10:
            raise ValueError(f"{name}: {limit:g} is too rare for {len(kind.values)} samples; raise trials")
        if pf is None:
            return self._minimise(lambda t: np.where(kind.below(t) <= limit, -t, np.inf))
        return self._minimise(lambda t: np.where(kind.above(t) <= limit, t, np.inf))

    def minimax(self) -> OperatingPoint:
        """The threshold at which a miss is as likely as a false alarm (eq. 3.11)."""
        return self._minimise(lambda t: np.maximum(self.edge.below(t), self.no_edge.above(t)))

    def ho_kashyap(self, prototypes: int = 1000, *, seed: int = 0) -> OperatingPoint:
        """The threshold that `ho_kashyap` learns from this many strengths of each kind."""
        rng, n = np.random.default_rng(count(seed, "seed")), count(prototypes, "prototypes", 1)
        # Infinity marks a pixel that passes or fails every threshold.
        ends = self._candidates()[[0, -1]]
        drawn = (np.clip(kind.draw(n, rng), *ends) for kind in (self.edge, self.no_edge))
        return self.at(ho_kashyap(*drawn).threshold)

    def _candidates(self) -> Array:
        values = np.union1d(self.edge.span(), self.no_edge.span())
        if self.method == CLOSED_FORM:
            return values
        values = values if values.size else np.zeros(1)
        below_all = values[0] - max(abs(values[0]), 1)
        return np.asarray(np.r_[below_all, (values[1:] + values[:-1]) / 2, values[-1]])

    def _minimise(self, cost: Callable[[Array], Array]) -> OperatingPoint:
        grid = self._candidates()
        for _ in range(5 if self.method == CLOSED_FORM else 1):
            if np.isinf((costs := cost(grid)).min()):
                raise ValueError("no threshold makes that error so rare; allow a higher probability")
            ties = np.flatnonzero(costs == costs.min())
            k = ties[len(ties) // 2]
            best, grid = grid[k], np.linspace(grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)], 101)
        return self.at(best)

    def __repr__(self) -> str:
        t, pd, pf, method = self.minimax()
        rates = f"PD {pd:.4f} and PF {pf:.4f}"
        return f"DetectionStatistics(by {method}: {rates} at the minimax threshold {t:.4g})"


class Training(NamedTuple):
    """A learnt threshold, whether it gets every prototype right, and the iterations it took."""

    threshold: float
    separates: bool
    iterations: int


def ho_kashyap(edges: ArrayLike, others: ArrayLike, *, iterations: int = 500) -> Training:
    """Learn a threshold from the strengths of edges and of other pixels (Abdou 1978, eqs. 4.16 to 4.20).

    The two classes have equal weight, as in the thesis, whatever their sizes.

    Examples
    --------
    >>> round(ho_kashyap([3, 4], [0, 1]).threshold, 6)
    2.0
    """
    high, low = finite(edges, "edges").ravel(), finite(others, "others").ravel()
    if not high.size or not low.size:
        raise ValueError(f"needs prototypes of both kinds, got {high.size} edges and {low.size} others")
    if high.mean() <= low.mean():
        raise ValueError(
            f"edges: their mean strength {high.mean():.4g} is not above the others' {low.mean():.4g}; "
            "use more prototypes or less noise"
        )
    values = np.r_[high, low]
    centre, scale = values.mean(), np.ptp(values)
    signs = np.repeat([1, -1], [high.size, low.size])
    patterns = signs[:, None] * np.c_[(values - centre) / scale, np.ones(values.size)]
    shares = np.where(signs > 0, high.size, low.size) ** -0.5
    inverse, margins, done = np.linalg.pinv(shares[:, None] * patterns) * shares, np.ones(values.size), 0
    while done < count(iterations, "iterations", 1):
        weights, done = inverse @ margins, done + 1
        errors = patterns @ weights - margins
        # Either every margin is met, or none can grow, which proves that the classes overlap.
        if errors.max() < 1e-3:
            break
        margins += errors + abs(errors)
    threshold = float(centre - scale * weights[1] / weights[0])
    separates = bool(low.max() < high.min())
    if separates and not low.max() <= threshold < high.min():
        # The iteration converges into the gap between the classes, but slowly if the gap is narrow.
        threshold = float(low.max() + high.min()) / 2
    return Training(threshold, separates, done)


def _probability(value: float | None, name: str) -> float:
    if not 0 < (result := number(value, name)) < 1:
        raise ValueError(f"{name}: expected a probability above 0 and below 1, got {result:g}")
    return result
