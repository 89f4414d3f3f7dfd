"""Chapter 8: the shunting detector against the differentiator and Deriche's operator."""

from typing import Any

import numpy as np

from cnnsim.edges import Deriche, Differentiator, Directional, Pontecorvo
from cnnsim.metrics import ROC, localisation, roc
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Parts, collect, leading, panel
from cnnsim.reproduce.pontecorvo.experiments import (
    EDGE,
    IMAGE_NOTE,
    STEP,
    Scores,
    image_roc,
    noisy_image,
    nsr_claims,
    score_table,
    signals,
)

TRIALS = 2000
ENRS = (-10, -5, 0, 5, 10, 15)
NAMES = DIFFERENTIATOR, DERICHE, PLAIN, SMOOTHED = "differentiator", "Deriche", "SICNN", "smoothed SICNN"
_SHUNTING_FIRST = SMOOTHED, DERICHE, PLAIN, DIFFERENTIATOR
_DERICHE_FIRST = DERICHE, SMOOTHED, PLAIN, DIFFERENTIATOR
_PLAIN_FIRST = PLAIN, SMOOTHED, DERICHE
#: For each noise: the printed order of the detectors on a step, the ENR and the NSRs of the image that is
#: shown, and the order of the areas on the image at some ENRs.
_PRINTED: dict[str, Any] = {
    "multiplicative": (_SHUNTING_FIRST, 5, (12.30, 8.63, 2.24, 4.22), {15: _PLAIN_FIRST}),
    "gaussian": (_DERICHE_FIRST, 10, (5.23, 4.64, 3.91, 4.47), {0: _DERICHE_FIRST, 15: (PLAIN,)}),
    "uniform": (_DERICHE_FIRST[:2], 10, (4.31, 4.38, 2.81, 4.93), {0: _DERICHE_FIRST, 15: _PLAIN_FIRST}),
}


def exhibits() -> list[Exhibit]:
    """The chapter's figures. The real images of 8.4 have no numbers to check."""
    title = "Four detectors on {} with {} noise".format
    steps = [collect(f"Figure 8.{k}", title("a step", n), _step(n)) for k, n in enumerate(_PRINTED, 1)]
    return steps + [
        collect(f"Figures 8.{k}, 8.{k + 1}", title("an image", noise), _image(noise, f"8.{k + 1}"))
        for k, noise in zip((4, 6, 8), _PRINTED, strict=True)
    ]


def four_detectors(noise: str, shape: float | None = None) -> dict[str, Directional]:
    """The four detectors, each of 11 taps, with the decay that suits `noise`."""
    shunting = [Pontecorvo(noise=noise, shape=shape, smoothing=smoothing) for smoothing in (False, True)]
    return dict(zip(NAMES, [Differentiator(), Deriche(), *shunting], strict=True))


def _step_curve(detector: Directional, rows: Array) -> ROC:
    """PD against FA for the threshold μ + ηφ of each row, away from its ends."""
    inside = slice(detector.radius, -detector.radius)
    output = detector.respond(rows)[:, inside]
    scores = (output - output.mean(axis=1, keepdims=True)) / output.std(axis=1, keepdims=True)
    return roc(scores, STEP.truth[inside])


def _curve_panels(curves: dict[str, list[ROC]], enr: int) -> Parts:
    shown = {name: each[ENRS.index(enr)] for name, each in curves.items()}
    etas, alarms = np.linspace(-2, 4, 61), np.linspace(0, 1, 101)
    mops = {name: np.interp(etas, c.thresholds[-2::-1], c.mop[-2::-1]) for name, c in shown.items()}
    rates = {name: np.interp(alarms, c.fa, c.pd) for name, c in shown.items()}
    areas = {name: [c.area for c in each] for name, each in curves.items()}
    yield panel(f"Measure of performance at {enr} dB", "Threshold multiplier η", "MOP", etas, mops)
    yield panel(f"Detection against false alarms at {enr} dB", "FA", "PD", alarms, rates)
    yield panel("Area under PD against FA", "ENR (dB)", "Area", ENRS, areas)


def _greatest(measure: str, curves: dict[str, list[ROC]], enr: int, order: tuple[str, ...]) -> Claim:
    """The claim that the detectors in `order` lead by the ``"area"`` or the best ``"MOP"`` at `enr`."""
    shown = {name: each[ENRS.index(enr)] for name, each in curves.items()}
    scores = {name: c.area if measure == "area" else float(c.mop.max()) for name, c in shown.items()}
    return leading(f"Greatest {measure} at {enr} dB", order, scores)


def _step(noise: str) -> Parts:
    order = _PRINTED[noise][0]
    detectors, sets = four_detectors(noise, 1), [signals(enr, noise, trials=TRIALS) for enr in ENRS]
    found = {name: [each.locate(rows) for rows in sets] for name, each in detectors.items()}
    scores = Scores(ENRS, {name: score_table(each) for name, each in found.items()})
    curves = {name: [_step_curve(each, rows[:1000]) for rows in sets] for name, each in detectors.items()}
    close = {name: localisation(found[name][ENRS.index(5)], EDGE, tolerance=1).hit_rate for name in found}
    yield leading("Best exact HR at 5 dB", order, scores.at("HR", 5))
    yield leading("Best HR within a sample at 5 dB", order, close)
    if noise == "multiplicative":
        for name, bias in scores.at("EB", 0).items():
            linear = name in (DIFFERENTIATOR, DERICHE)
            agrees = bias > 10 if linear else abs(bias) < 3
            yield Claim(f"EB at 0 dB, {name}", "very large" if linear else 0, bias, agrees)
        for name, spread in scores.at("ESD", -10, DIFFERENTIATOR, DERICHE).items():
            yield Claim(f"ESD at -10 dB, {name}", "about 30", spread, abs(spread - 30) < 5)
    else:
        yield leading("Least ESD at 0 dB", _SHUNTING_FIRST[: len(order)], scores.at("ESD", 0), low=True)
        yield _greatest("MOP", curves, -5, order)
    yield _greatest("area", curves, -5, order)
    yield from scores.panels()
    yield from _curve_panels(curves, -5)
    yield """The printed order of hit rates does not hold for exact hits. An odd filter ties on both sides of
        a step, so Deriche's operator levels off at 0.5, and smoothing blurs the SICNN's peak. Counting a
        neighbouring sample as a hit comes much closer. The noise is estimated after smoothing."""


def _image(noise: str, figure: str) -> Parts:
    _, enr, printed, orders = _PRINTED[noise]
    detectors, images = four_detectors(noise), [noisy_image(level, noise) for level in ENRS]
    curves = {name: [image_roc(each, image) for image in images] for name, each in detectors.items()}
    for level, order in orders.items():
        yield _greatest("area", curves, level, order)
    if noise != "uniform":
        yield _greatest("MOP", curves, enr, (PLAIN, SMOOTHED) if noise == "multiplicative" else (PLAIN,))
    yield from nsr_claims(figure, images[ENRS.index(enr)], detectors, printed)
    yield from _curve_panels(curves, enr)
    yield IMAGE_NOTE
