"""Chapter 8: the shunting detector against the differentiator and Deriche's operator."""

import numpy as np

from cnnsim.edges import Deriche, Differentiator, Directional, Pontecorvo
from cnnsim.metrics import ROC, localisation, roc
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, leading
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


def exhibits() -> list[Exhibit]:
    """The chapter's figures, recomputed. The real images of 8.4 have no numbers to check."""
    return [
        _step("Figure 8.1", "multiplicative", _SHUNTING_FIRST),
        _step("Figure 8.2", "gaussian", _DERICHE_FIRST),
        _step("Figure 8.3", "uniform", _DERICHE_FIRST[:2]),
        _image(4, "multiplicative", 5, (12.30, 8.63, 2.24, 4.22), {15: (PLAIN, SMOOTHED, DERICHE)}),
        _image(6, "gaussian", 10, (5.23, 4.64, 3.91, 4.47), {0: _DERICHE_FIRST, 15: (PLAIN,)}),
        _image(
            8, "uniform", 10, (4.31, 4.38, 2.81, 4.93), {0: _DERICHE_FIRST, 15: (PLAIN, SMOOTHED, DERICHE)}
        ),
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


def _curve_panels(curves: dict[str, list[ROC]], enr: int) -> list[Panel]:
    shown = {name: each[ENRS.index(enr)] for name, each in curves.items()}
    etas, alarms = np.linspace(-2, 4, 61), np.linspace(0, 1, 101)
    mops = {name: (etas, np.interp(etas, c.thresholds[-2::-1], c.mop[-2::-1])) for name, c in shown.items()}
    rates = {name: (alarms, np.interp(alarms, c.fa, c.pd)) for name, c in shown.items()}
    areas = {name: (ENRS, [c.area for c in each]) for name, each in curves.items()}
    return [
        Panel(f"Measure of performance at {enr} dB", "Threshold multiplier η", "MOP", mops),
        Panel(f"Detection against false alarms at {enr} dB", "FA", "PD", rates),
        Panel("Area under PD against FA", "ENR (dB)", "Area", areas),
    ]


def _at(curves: dict[str, list[ROC]], enr: int) -> tuple[dict[str, float], dict[str, float]]:
    """Each detector's area and greatest MOP."""
    shown = {name: each[ENRS.index(enr)] for name, each in curves.items()}
    return {n: c.area for n, c in shown.items()}, {n: float(c.mop.max()) for n, c in shown.items()}


def _step(figure: str, noise: str, order: tuple[str, ...]) -> Exhibit:
    detectors, sets = four_detectors(noise, 1), [signals(enr, noise, trials=TRIALS) for enr in ENRS]
    found = {name: [each.locate(rows) for rows in sets] for name, each in detectors.items()}
    scores = Scores(ENRS, {name: score_table(each) for name, each in found.items()})
    curves = {name: [_step_curve(each, rows[:1000]) for rows in sets] for name, each in detectors.items()}
    near = {
        name: localisation(each[ENRS.index(5)], EDGE, tolerance=1).hit_rate for name, each in found.items()
    }
    claims = [
        leading("Best exact HR at 5 dB", order, scores.at("HR", 5)),
        leading("Best HR within a sample at 5 dB", order, near),
    ]
    areas, mops = _at(curves, -5)
    if noise == "multiplicative":
        for name in NAMES:
            bias, linear = scores.at("EB", 0)[name], name in (DIFFERENTIATOR, DERICHE)
            agrees = bias > 10 if linear else abs(bias) < 3
            claims.append(Claim(f"EB at 0 dB, {name}", "very large" if linear else 0, bias, agrees))
        for name, spread in scores.at("ESD", -10, DIFFERENTIATOR, DERICHE).items():
            claims.append(Claim(f"ESD at -10 dB, {name}", "about 30", spread, abs(spread - 30) < 5))
    else:
        claims.append(
            leading("Least ESD at 0 dB", _SHUNTING_FIRST[: len(order)], scores.at("ESD", 0), low=True)
        )
        claims.append(leading("Greatest MOP at -5 dB", order, mops))
    claims.append(leading("Greatest area at -5 dB", order, areas))
    note = (
        "The printed order of hit rates does not hold for exact hits. An odd filter ties on both sides of "
        "a step, so Deriche's operator levels off at 0.5, and smoothing blurs the SICNN's peak. Counting a "
        "neighbouring sample as a hit comes much closer. The noise is estimated after smoothing."
    )
    panels = [*scores.panels(), *_curve_panels(curves, -5)]
    return Exhibit(figure, f"Four detectors on a step with {noise} noise", claims, panels, note)


def _image(
    figure: int, noise: str, enr: int, printed: tuple[float, ...], orders: dict[int, tuple[str, ...]]
) -> Exhibit:
    detectors, images = four_detectors(noise), [noisy_image(level, noise) for level in ENRS]
    curves = {name: [image_roc(each, image) for image in images] for name, each in detectors.items()}
    claims = [leading(f"Greatest area at {at} dB", order, _at(curves, at)[0]) for at, order in orders.items()]
    if noise != "uniform":
        best = (PLAIN, SMOOTHED) if noise == "multiplicative" else (PLAIN,)
        claims.append(leading(f"Greatest MOP at {enr} dB", best, _at(curves, enr)[1]))
    claims += nsr_claims(f"8.{figure + 1}", images[ENRS.index(enr)], detectors, printed)
    source, title = f"Figures 8.{figure}, 8.{figure + 1}", f"Four detectors on an image with {noise} noise"
    return Exhibit(source, title, claims, _curve_panels(curves, enr), IMAGE_NOTE)
