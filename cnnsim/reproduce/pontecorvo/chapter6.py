"""Chapter 6: the optimal weights, decay and activation."""

from dataclasses import replace

import numpy as np

from cnnsim.edges.pontecorvo.design_rules import pnr_decay, weights
from cnnsim.edges.pontecorvo.shunting import Pontecorvo
from cnnsim.metrics.pixel_scores import localisation
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, near, ranked
from cnnsim.reproduce.pontecorvo.decay_tables import image_tables, signal_tables
from cnnsim.reproduce.pontecorvo.experiments import (
    AT_5,
    AT_10,
    CONTRAST,
    EB,
    EDGE,
    ENRS,
    ESD,
    HR,
    MEAN,
    TRIALS,
    rectangular,
    score_panels,
    signals,
    sweep,
    trade_off,
    unbiased_decay,
)


def exhibits() -> list[Exhibit]:
    optimal = {f"p = {p}": Pontecorvo(shape=p) for p in (0.5, 1, 2)}
    return [
        trade_off("Figures 6.2 and 6.3", "The attenuation of the optimal weights", optimal),
        _shapes(),
        _factor("Figures 6.7 and 6.8", "gaussian", (2.6, 2.8, 3.0)),
        _factor("Figures 6.9 and 6.10", "uniform", (2.1, 2.3, 2.5)),
        *signal_tables(),
        _multiplicative(),
        _decay_rules(),
        *image_tables(),
        _activation("Figure 6.15", "1 - exp(-x/beta)"),
        _activation("Figure 6.16", "tanh(x/beta)"),
    ]


def _shapes() -> Exhibit:
    detectors = {
        "rectangular": rectangular(),
        "p = 0.5": Pontecorvo(shape=0.5),
        "gaussian": Pontecorvo(weights="gaussian"),
        "p = 1": Pontecorvo(shape=1),
    }
    scores = sweep({name: each.locate for name, each in detectors.items()}, ENRS, trials=TRIALS)
    hits, spread = ({name: table[AT_5, k] for name, table in scores.items()} for k in (HR, ESD))
    claims = [
        ranked("HR at 5 dB", {name: hits[name] for name in ("rectangular", "gaussian", "p = 1")}),
        near("HR at 5 dB, p = 0.5 less Gaussian", 0, hits["p = 0.5"] - hits["gaussian"], within=0.02),
        ranked("ESD at 5 dB", {name: spread[name] for name in ("rectangular", "p = 0.5", "gaussian")}),
        near("ESD at 5 dB, p = 1 over Gaussian", 1, spread["p = 1"] / spread["gaussian"], rel=0.05),
    ]
    profiles = {name: (np.arange(5, 0, -1), each.kernel[:5]) for name, each in detectors.items()}
    panels = [Panel("Weights", "Distance (samples)", "w", profiles), *score_panels(ENRS, scores)]
    return Exhibit("Figures 6.4 and 6.5", "The optimal weights against the others", claims, panels)


def _factor(source: str, noise: str, factors: tuple[float, float, float]) -> Exhibit:
    """The middle one of `factors` is the thesis's choice."""
    locators = {f"λ = {factor}": rectangular(factor=factor).locate for factor in factors}
    scores = sweep(locators, ENRS, noise, trials=TRIALS)
    low, chosen, high = scores.values()
    claims = [
        near(f"Largest |EB| at λ = {factors[1]}", 0, abs(chosen[:, EB]).max(), within=3),
        near("Largest change in HR over these λ", 0, abs(high - low)[:, HR].max(), within=0.02),
        near("Largest change in ESD over these λ", 0, abs(high - low)[:, ESD].max(), within=1.5),
    ]
    note = "The thesis says near zero; 3 samples of bias, 0.02 of HR and 1.5 samples of ESD are allowed."
    return Exhibit(source, f"The decay λσW with {noise} noise", claims, score_panels(ENRS, scores), note)


def _multiplicative() -> Exhibit:
    scores = sweep({"a = 0": rectangular(decay=0.0).locate}, ENRS, "multiplicative", trials=2 * TRIALS)
    bias = abs(scores["a = 0"][:, EB]).max()
    claims = [Claim("Largest |EB|", "below about 1.5", float(bias), bool(bias < 1.5))]
    return Exhibit("Figure 6.11", "No decay with multiplicative noise", claims, score_panels(ENRS, scores))


def _decay_rules() -> Exhibit:
    decay = pnr_decay(weights("rectangular"), intensity=MEAN, contrast=CONTRAST)
    locators = {"PNR": rectangular(decay=decay).locate, "λ = 2.8": rectangular(factor=2.8).locate}
    scores = sweep(locators, ENRS, trials=TRIALS)
    bias = scores["PNR"][ENRS.index(-5), EB]
    claims = [
        ranked("HR at 10 dB", {name: table[AT_10, HR] for name, table in scores.items()}),
        ranked("ESD at -5 dB", {name: table[ENRS.index(-5), ESD] for name, table in scores.items()}),
        Claim("EB of the PNR rule at -5 dB", "large and negative", float(bias), bool(bias < -10)),
    ]
    note = "The weights are one-sided, as in the rest of the chapter, though the caption says symmetric."
    return Exhibit("Figure 6.12", "Two rules for the decay", claims, score_panels(ENRS, scores), note)


def _activation(source: str, activation: str) -> Exhibit:
    detectors = {f"β = {beta}": rectangular(activation=activation, beta=beta) for beta in (1, 10, 100)}
    detectors["linear"] = rectangular()
    enrs = range(0, 21, 5)
    scores = {name: np.empty((len(enrs), 3)) for name in detectors}
    for k, enr in enumerate(enrs):
        rows = signals(enr, trials=2000)
        for name, detector in detectors.items():
            tuned = replace(detector, decay=unbiased_decay(detector, rows))
            scores[name][k] = localisation(tuned.locate(rows), EDGE)
    at_5 = {name: table[enrs.index(5)] for name, table in scores.items()}
    claims = [
        ranked("HR at 5 dB", {name: at_5[name][HR] for name in ("β = 1", "β = 10", "linear")}),
        near("HR at 5 dB, β = 100 over linear", 1, at_5["β = 100"][HR] / at_5["linear"][HR], rel=0.05),
    ]
    for name in "β = 1", "β = 10":
        claims.append(near(f"Least EB at 5 dB, {name}", 50, at_5[name][EB], within=10))
        claims.append(near(f"HR at 5 dB, {name}", 0, at_5[name][HR], within=0.05))
    note = (
        "Each point takes the decay of least bias. With β = 10 and no decay, the array is at 5 dB "
        "only a little worse than the linear one, where the thesis finds that it fails."
    )
    return Exhibit(source, f"The activation {activation}", claims, score_panels(enrs, scores), note)
