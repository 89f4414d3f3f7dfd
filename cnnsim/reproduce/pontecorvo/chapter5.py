"""Chapter 5: how the decay and the weights govern the detection of a step."""

import numpy as np

from cnnsim.edges.pontecorvo.design_rules import peak_to_noise, pnr_decay, weights
from cnnsim.edges.pontecorvo.shunting import Pontecorvo
from cnnsim.metrics.pixel_scores import localisation
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, near, ranked
from cnnsim.reproduce.pontecorvo.appendix_a import comparisons
from cnnsim.reproduce.pontecorvo.experiments import (
    AT_5,
    AT_10,
    AT_15,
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

_INTENSITIES = (1, 10, 20, 50, 100, 200)
# W/a by contrast and intensity.
_TABLE_5_1 = {
    0.1: (5.95, 0.617, 0.294, 0.128, 0.0595, 0.0316),
    0.25: (2.26, 0.235, 0.116, 0.0474, 0.0244, 0.0120),
    0.35: (1.68, 0.175, 0.0862, 0.0326, 0.0175, 0.00862),
    0.5: (1.20, 0.116, 0.0595, 0.0239, 0.0116, 0.00595),
    0.75: (0.771, 0.0771, 0.0381, 0.0155, 0.0077, 0.00381),
    1: (0.573, 0.0573, 0.0294, 0.0113, 0.0057, 0.002936),
}
_TABLE_5_2 = {
    0.1: (5.11, 0.511, 0.256, 0.102, 0.0511, 0.0256),
    0.25: (2.07, 0.207, 0.104, 0.0414, 0.0207, 0.0104),
    0.35: (1.48, 0.148, 0.0741, 0.0297, 0.0148, 0.00741),
    0.5: (1.04, 0.104, 0.0519, 0.0207, 0.0104, 0.00519),
    0.75: (0.688, 0.0688, 0.0344, 0.0138, 0.00688, 0.00344),
    1: (0.513, 0.0513, 0.0256, 0.0103, 0.00513, 0.00256),
}


def exhibits() -> list[Exhibit]:
    """Those of the chapter, and of Appendix A, on which section 5.3.3 draws."""
    return [_shapes(), _decay(), table_5_1(), table_5_2(), _symmetry(), _kaiser(), _radius(), *comparisons()]


def _shapes() -> Exhibit:
    squares = {"rectangular": 0.2, "triangular": 0.244, "gaussian": 0.298}
    scores = sweep(
        {name: Pontecorvo(weights=name, decay=1.0).locate for name in squares}, ENRS, trials=TRIALS
    )
    claims = [
        near(f"SSW, {name}", ssw, np.sum(weights(name) ** 2), within=5e-4) for name, ssw in squares.items()
    ]
    claims += [
        ranked("HR by ENR", {f"{ENRS[k]} dB": scores["rectangular"][k, HR] for k in (0, AT_5, AT_15)}),
        ranked("ESD at 5 dB", {name: table[AT_5, ESD] for name, table in scores.items()}),
        ranked("HR at 10 dB", {name: table[AT_10, HR] for name, table in scores.items()}),
    ]
    note = "The printed SSW need the triangle and the Gaussian to peak on the nearest neighbour."
    return Exhibit(
        "Figures 5.3 to 5.6", "Three shapes of weights (a = 1)", claims, score_panels(ENRS, scores), note
    )


def _decay() -> Exhibit:
    ratios, kernel = np.logspace(-2, 1, 25), weights("rectangular")
    scores, peaks, claims = {}, {}, []
    for c in 0.1, 0.25, 0.5:
        rows, name = signals(5, trials=TRIALS, contrast=c), f"c = {c}"
        table = np.array([localisation(rectangular(decay=1 / w).locate(rows), EDGE) for w in ratios])
        pnr = np.minimum(*peak_to_noise(1 / ratios, kernel, intensity=MEAN, contrast=c))
        scores[name], peaks[name] = table, (ratios, pnr)
        for measure, cost in ("least ESD", table[:, ESD]), ("highest HR", -table[:, HR]):
            best, printed = float(ratios[cost.argmin()]), _TABLE_5_1[c][1]
            claims.append(Claim(f"W/a of the {measure}, {name}", printed, best, 0.5 < best / printed < 2))
    panels = [Panel("Peak-to-noise ratio", "W/a", "PNR/ENR", peaks, log_x=True)]
    note = (
        "The thesis says that one decay optimises HR, ESD and EB together; a factor of 2 is allowed here. "
        "The hit rate peaks at a smaller decay than the table's, the more so the lower the contrast."
    )
    panels += score_panels(ratios, scores, "W/a", log_x=True)
    return Exhibit("Figures 5.9 to 5.14", "Performance against the decay (5 dB)", claims, panels, note)


def table_5_1() -> Exhibit:
    claims = []
    for c, row in _TABLE_5_1.items():
        decay = unbiased_decay(rectangular(), signals(5, trials=2 * TRIALS, contrast=c)) / MEAN
        cells = zip(_INTENSITIES, row, strict=True)
        claims += [near(f"c = {c}, I0 = {i}", printed, 1 / (decay * i), rel=0.1) for i, printed in cells]
    note = (
        "Read as the W/a of zero edge bias at 5 dB; the thesis gives no ENR. Scaling the input and the decay "
        "together leaves the output unchanged, so each contrast is simulated once. 10% is allowed."
    )
    return Exhibit("Table 5.1", "The best W/a, by simulation", claims, note=note)


def table_5_2() -> Exhibit:
    kernel = weights("rectangular")
    claims = [
        near(f"c = {c}, I0 = {i}", printed, 1 / pnr_decay(kernel, intensity=i, contrast=c), rel=0.005)
        for c, row in _TABLE_5_2.items()
        for i, printed in zip(_INTENSITIES, row, strict=True)
    ]
    note = "The table does not give its SSW. It is 0.2 W², that of five equal weights."
    return Exhibit("Table 5.2", "The W/a at which the two peak-to-noise ratios are equal", claims, note=note)


def _symmetry() -> Exhibit:
    detectors = {
        "one-sided": rectangular(decay=0.01),
        "zero-crossing": rectangular(decay=0.01, symmetric=True, decision="zero-crossing"),
        "symmetric maximum": rectangular(decay=0.01, symmetric=True),
    }
    scores = sweep({name: each.locate for name, each in detectors.items()}, ENRS, trials=TRIALS)
    one, zero, peak = detectors
    claims = [
        ranked("HR at 5 dB", {name: scores[name][AT_5, HR] for name in (peak, zero, one)}),
        ranked("HR at 15 dB", {name: scores[name][AT_15, HR] for name in (peak, one, zero)}),
        ranked("ESD at 10 dB", {name: scores[name][AT_10, ESD] for name in (one, zero, peak)}),
        ranked("|EB| at 10 dB", {name: abs(scores[name][AT_10, EB]) for name in (one, zero, peak)}),
    ]
    note = (
        "The zero-crossing chosen is the steepest rise through the output's mean; the thesis gives no rule."
    )
    panels = score_panels(ENRS, scores)
    return Exhibit("Figure 5.17", "Symmetric against one-sided weights (a = 0.01)", claims, panels, note)


def _kaiser() -> Exhibit:
    detectors = {
        f"β = {beta}": Pontecorvo(weights="kaiser", shape=beta, decay=1 / 0.239) for beta in (0, 4, 10)
    }
    return trade_off("Figure 5.18", "Kaiser weights (W/a = 0.239)", detectors)


def _radius() -> Exhibit:
    detectors = {f"r = {r}": rectangular(radius=r, decay=1 / 0.239) for r in (15, 10, 5)}
    return trade_off("Figure 5.20", "The size of the neighbourhood (W/a = 0.239)", detectors)
