"""The thesis's two experiments: locating one step in many noisy signals, and detecting edges in an image."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.optimize import brentq

from cnnsim.edges import Detector, Directional, Pontecorvo
from cnnsim.metrics import ROC, localisation, noise_sigma, noisy, nsr, patchwork, roc, step
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Parts, leading, near, panel, ranked

SAMPLES, EDGE, MEAN, CONTRAST = 200, 100, 10.0, 0.25
STEP = step(SAMPLES, mean=MEAN, contrast=CONTRAST, position=EDGE)
#: The columns of a table of `Scores`: hit rate, edge standard deviation and edge bias.
MEASURES = ("HR", "ESD", "EB")
ENRS, TRIALS = range(-10, 26, 5), 6000
rectangular = partial(Pontecorvo, weights="rectangular")


def sigma(enr: float, noise: str = "gaussian", **levels: Any) -> float:
    """The true standard deviation of the noise in `signals`."""
    return noise_sigma(step(SAMPLES, **levels).image, noise, enr=enr)


def signals(enr: float, noise: str = "gaussian", *, trials: int, seed: int = 0, **levels: Any) -> Array:
    """Noisy steps, one to a row. A seed gives the same draws at every `enr`, so curves are smooth.

    `levels` are the ``mean`` and ``contrast`` of `step`, whose defaults are the thesis's.
    """
    return noisy(step(SAMPLES, **levels).image, noise, enr=enr, trials=trials, seed=seed)


@dataclass(frozen=True)
class Scores:
    """For each detector, a table with a row for each value of `x` and a column for each of `MEASURES`."""

    x: Any
    tables: Mapping[str, Array]

    def curve(self, measure: str, name: str) -> Array:
        """One detector's `measure` at every `x`."""
        return self.tables[name][:, MEASURES.index(measure)]

    def at(self, measure: str, x: float, *names: str) -> dict[str, float]:
        """The `measure` at `x` of the detectors `names`, by default all."""
        return {name: float(self.curve(measure, name)[self.x.index(x)]) for name in names or self.tables}

    def means(self, measure: str, *names: str) -> dict[str, float]:
        """As `at`, but averaged over `x`."""
        return {name: float(self.curve(measure, name).mean()) for name in names or self.tables}

    def ranked(self, measure: str, enr: float, *names: str) -> Claim:
        """The claim that `measure` at `enr` increases in the order of `names`."""
        return ranked(f"{measure} at {enr} dB", self.at(measure, enr, *names))

    def panels(self, x_label: str = "ENR (dB)", *, log: str = "") -> Parts:
        """The thesis's three plots, one for each measure."""
        titles = "Hit rate", "Edge standard deviation", "Edge bias"
        for measure, title, unit in zip(MEASURES, titles, ("", " (samples)", " (samples)"), strict=True):
            curves = {name: self.curve(measure, name) for name in self.tables}
            yield panel(title, x_label, measure + unit, self.x, curves, log=log)


def score_table(positions: Iterable[Array]) -> Array:
    """A row of `MEASURES` for each array of edge positions."""
    return np.array([localisation(each, EDGE) for each in positions])


def sweep(detectors: Mapping[str, Any], enrs: Sequence[float] = ENRS, **options: Any) -> Scores:
    """Score the `detectors` on the same `signals`, made with `options`, at each edge-to-noise ratio."""
    options.setdefault("trials", TRIALS)
    sets = (signals(enr, **options) for enr in enrs)
    tables = [score_table(each.locate(rows) for each in detectors.values()) for rows in sets]
    return Scores(enrs, dict(zip(detectors, np.swapaxes(tables, 0, 1), strict=True)))


def unbiased_decay(detector: Pontecorvo, rows: Array) -> float:
    """The decay of zero edge bias on these `signals`, or 0 if the bias is positive even then."""

    @cache
    def bias(decay: float) -> float:
        return float(replace(detector, decay=decay).locate(rows).mean() - EDGE)

    return 0.0 if bias(0.0) >= 0 else float(brentq(bias, 0.0, 4 * MEAN, xtol=1e-4, rtol=1e-3))


def trade_off(detectors: Mapping[str, Directional]) -> Parts:
    """The claim that both HR and ESD rise along `detectors`, which run from broad weights to narrow."""
    scores = sweep(detectors)
    yield from (scores.ranked("HR", 10), scores.ranked("ESD", 5), *scores.panels())


SCENE = patchwork()
IMAGE_NOTE = (
    "The thesis's test image is not available. A patchwork of the same mean and contrast stands in, "
    "clipped at zero. An NSR is taken at the threshold of greatest MOP, and agrees if within 25%; it depends "
    "on the image's share of edge pixels, so the rankings say more than the values."
)


def noisy_image(enr: float, noise: str = "gaussian") -> Array:
    """The test scene with noise."""
    return np.asarray(np.maximum(noisy(SCENE.image, noise, enr=enr, seed=0), 0))


def image_roc(detector: Detector, image: Array) -> ROC:
    """The ROC of `detector` on a `noisy_image`."""
    return roc(detector.strength(image), SCENE.truth)


def nsr_claims(
    figure: str, image: Array, detectors: Mapping[str, Any], values: Sequence[float], threshold: Any = None
) -> Parts:
    """Check each detector's printed NSR in `values`, and which is least, at `threshold` or its own best."""
    ours = {}
    for (name, detector), printed in zip(detectors.items(), values, strict=True):
        strength = detector.strength(image)
        level = roc(strength, SCENE.truth).best_threshold if threshold is None else threshold
        ours[name] = value = nsr(strength > level, SCENE.truth)
        yield near(f"{figure}: NSR, {name}", printed, value, rel=0.25)
    yield leading(f"{figure}: least NSR", [list(detectors)[np.argmin(values)]], ours, low=True)
