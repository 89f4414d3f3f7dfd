"""The thesis's standard experiment: find the one step in a noisy signal, many times over.

How chapters 7 and 8 score detectors against each other.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from cnnsim.edges.detection import Detector
from cnnsim.edges.pontecorvo.directional import Directional
from cnnsim.edges.pontecorvo.shunting import Pontecorvo
from cnnsim.metrics.pixel_scores import ROC, localisation, nsr, roc
from cnnsim.metrics.scenes import noise_sigma, noisy, patchwork, step
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, leading, ranked

SAMPLES, EDGE, MEAN, CONTRAST = 200, 100, 10.0, 0.25
STEP = step(SAMPLES, mean=MEAN, contrast=CONTRAST, position=EDGE)
#: The columns of every table of scores.
HR, ESD, EB = range(3)
ENRS, TRIALS = range(-10, 26, 5), 6000
#: The rows of a table over `ENRS` for 5, 10 and 15 dB.
AT_5, AT_10, AT_15 = (ENRS.index(enr) for enr in (5, 10, 15))
rectangular = partial(Pontecorvo, weights="rectangular")


def sigma(enr: float, noise: str = "gaussian", *, contrast: float = CONTRAST) -> float:
    """The true standard deviation of the noise in `signals`."""
    return noise_sigma(step(SAMPLES, mean=MEAN, contrast=contrast).image, noise, enr=enr)


def signals(
    enr: float,
    noise: str = "gaussian",
    *,
    trials: int,
    contrast: float = CONTRAST,
    mean: float = MEAN,
    seed: int = 0,
) -> Array:
    """Noisy steps, one to a row. One seed scales the same draws to every `enr`, for smooth curves."""
    clean = step(SAMPLES, mean=mean, contrast=contrast).image
    return noisy(clean, noise, enr=enr, trials=trials, seed=seed)


def sweep(
    locators: Mapping[str, Callable[[Array], Array]],
    enrs: Sequence[float],
    noise: str = "gaussian",
    *,
    trials: int,
) -> dict[str, Array]:
    """For each function from signals to positions, a row of HR, ESD and EB at each ENR."""
    scores = []
    for enr in enrs:
        rows = signals(enr, noise, trials=trials)
        scores.append([localisation(locate(rows), EDGE) for locate in locators.values()])
    return dict(zip(locators, np.swapaxes(scores, 0, 1), strict=True))


def unbiased_decay(detector: Pontecorvo, rows: Array) -> float:
    """The decay of zero edge bias on these `signals`, or 0 if the bias is positive even then."""

    @cache
    def bias(decay: float) -> float:
        return float(replace(detector, decay=decay).locate(rows).mean() - EDGE)

    return 0.0 if bias(0.0) >= 0 else float(brentq(bias, 0.0, 4 * MEAN, xtol=1e-4, rtol=1e-3))


def score_panels(
    x: ArrayLike, scores: Mapping[str, Array], x_label: str = "ENR (dB)", *, log_x: bool = False
) -> list[Panel]:
    """The thesis's three plots of the tables that `sweep` gives."""
    titles = {
        "Hit rate": "HR",
        "Edge standard deviation": "ESD (samples)",
        "Edge bias": "EB (samples)",
    }
    return [
        Panel(title, x_label, label, {name: (x, table[:, k]) for name, table in scores.items()}, log_x=log_x)
        for k, (title, label) in enumerate(titles.items())
    ]


def trade_off(source: str, title: str, detectors: Mapping[str, Directional]) -> Exhibit:
    """The claim that both HR and ESD rise along `detectors`, which run from broad weights to narrow."""
    scores = sweep({name: each.locate for name, each in detectors.items()}, ENRS, trials=TRIALS)
    claims = [
        ranked("HR at 10 dB", {name: table[AT_10, HR] for name, table in scores.items()}),
        ranked("ESD at 5 dB", {name: table[AT_5, ESD] for name, table in scores.items()}),
    ]
    return Exhibit(source, title, claims, score_panels(ENRS, scores))


SCENE = patchwork()
STAND_IN = (
    "The thesis's test image is not available. A patchwork of the same mean and contrast stands in, "
    "clipped at zero. An NSR is taken at the threshold of greatest MOP, and agrees if within 25%; it depends "
    "on the image's share of edge pixels, so the rankings say more than the values."
)


def picture(enr: float, noise: str = "gaussian") -> Array:
    """The test scene with noise."""
    return np.asarray(np.maximum(noisy(SCENE.image, noise, enr=enr, seed=0), 0))


def curve(detector: Detector, image: Array) -> ROC:
    """PD against FA on a `picture`."""
    return roc(detector.strength(image), SCENE.truth)


def nsr_claims(
    figure: str, image: Array, entries: Mapping[str, tuple[Detector, float]], threshold: float | None = None
) -> list[Claim]:
    """Each detector's printed NSR beside ours, and which has the least, at `threshold` or its own best."""
    ours, claims = {}, []
    for name, (detector, printed) in entries.items():
        strength = detector.strength(image)
        level = roc(strength, SCENE.truth).best_threshold if threshold is None else threshold
        ours[name] = value = nsr(strength > level, SCENE.truth)
        claims.append(Claim(f"{figure}: NSR, {name}", printed, value, abs(value / printed - 1) <= 0.25))
    best = min(entries, key=lambda name: entries[name][1])
    return [*claims, leading(f"{figure}: least NSR", [best], ours, low=True)]
