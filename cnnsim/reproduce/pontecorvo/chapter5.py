"""Chapter 5 and Appendix A: how the decay and the weights affect the detection of a step."""

from typing import TypeAlias

import numpy as np

from cnnsim.edges import Pontecorvo, decay_factor, peak_to_noise, pnr_decay, weights
from cnnsim.metrics import Prediction, predict, rates
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, near, ranked
from cnnsim.reproduce.pontecorvo.experiments import (
    EDGE,
    MEAN,
    STEP,
    TRIALS,
    Scores,
    rectangular,
    score_table,
    sigma,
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
    """The tables and figures of the chapter, and of Appendix A, which section 5.3.3 uses."""
    return [_shapes(), _decay(), table_5_1(), table_5_2(), _symmetry(), _kaiser(), _radius(), *appendix_a()]


def _shapes() -> Exhibit:
    squares = {"rectangular": 0.2, "triangular": 0.244, "gaussian": 0.298}
    scores = sweep({name: Pontecorvo(weights=name, decay=1.0) for name in squares})
    claims = [
        near(f"SSW, {name}", ssw, np.sum(weights(name) ** 2), within=5e-4) for name, ssw in squares.items()
    ]
    by_enr = {f"{enr} dB": scores.at("HR", enr)["rectangular"] for enr in (-10, 5, 15)}
    claims += [ranked("HR by ENR", by_enr), scores.ranked("ESD", 5), scores.ranked("HR", 10)]
    note = "The printed SSW need the triangle and the Gaussian to peak on the nearest neighbour."
    return Exhibit("Figures 5.3 to 5.6", "Three shapes of weights (a = 1)", claims, scores.panels(), note)


def _decay() -> Exhibit:
    ratios, kernel = np.logspace(-2, 1, 25), weights("rectangular")
    scores, peaks, claims = {}, {}, []
    for c in 0.1, 0.25, 0.5:
        rows, name = signals(5, trials=TRIALS, contrast=c), f"c = {c}"
        table = score_table(rectangular(decay=1 / w).locate(rows) for w in ratios)
        pnr = np.minimum(*peak_to_noise(1 / ratios, kernel, intensity=MEAN, contrast=c))
        scores[name], peaks[name] = table, (ratios, pnr)
        hit_rate, deviation, _ = table.T
        for measure, cost in ("least ESD", deviation), ("highest HR", -hit_rate):
            best, printed = float(ratios[cost.argmin()]), _TABLE_5_1[c][1]
            claims.append(Claim(f"W/a of the {measure}, {name}", printed, best, 0.5 < best / printed < 2))
    panels = [Panel("Peak-to-noise ratio", "W/a", "PNR/ENR", peaks, log_x=True)]
    note = (
        "The thesis says that one decay optimises HR, ESD and EB together; a factor of 2 is allowed here. "
        "The hit rate peaks at a smaller decay than the table's, the more so the lower the contrast."
    )
    panels += Scores(ratios, scores).panels("W/a", log_x=True)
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
    scores, (one, zero, peak) = sweep(detectors), detectors
    claims = [
        scores.ranked("HR", 5, peak, zero, one),
        scores.ranked("HR", 15, peak, one, zero),
        scores.ranked("ESD", 10),
        ranked("|EB| at 10 dB", {name: abs(bias) for name, bias in scores.at("EB", 10).items()}),
    ]
    note = (
        "The zero-crossing chosen is the steepest rise through the output's mean; the thesis gives no rule."
    )
    panels = scores.panels()
    return Exhibit("Figure 5.17", "Symmetric against one-sided weights (a = 0.01)", claims, panels, note)


def _kaiser() -> Exhibit:
    detectors = {
        f"β = {beta}": Pontecorvo(weights="kaiser", shape=beta, decay=1 / 0.239) for beta in (0, 4, 10)
    }
    return trade_off("Figure 5.18", "Kaiser weights (W/a = 0.239)", detectors)


def _radius() -> Exhibit:
    detectors = {f"r = {r}": rectangular(radius=r, decay=1 / 0.239) for r in (15, 10, 5)}
    return trade_off("Figure 5.20", "The size of the neighbourhood (W/a = 0.239)", detectors)


_NOISES = ("gaussian", "uniform", "multiplicative")
_Curves: TypeAlias = dict[str, tuple[Array, Array]]


def appendix_a() -> list[Exhibit]:
    parts = [
        (
            _densities,
            "Figures A.2 to A.4",
            "The density of the output at the edge",
            "The thesis finds theory and experiment all but equal; a gap of 0.02 between the cumulative "
            "distributions is allowed. Eq. A.3 is used as corrected: its γ lacks a division by α. "
            "For uniform noise the theory takes a sum of five uniform terms to be uniform.",
        ),
        (
            _hit_rates,
            "Figures A.5 to A.7",
            "The hit rate in theory and by simulation",
            "The thesis finds only small differences; 0.05 is allowed. "
            "The theory takes the outputs to be independent, though neighbours share inputs.",
        ),
        (
            _detection,
            "Figures A.8 to A.10",
            "PD against FA in theory and by simulation",
            "The thesis finds a very close match; 0.03 is allowed in either rate at any threshold.",
        ),
    ]
    found = []
    for part, source, title, note in parts:
        claims, panels = zip(*map(part, _NOISES), strict=True)
        found.append(Exhibit(source, title, claims, panels, note))
    return found


def _run(noise: str, enr: float, r: int = 5, trials: int = TRIALS) -> tuple[Prediction, Array]:
    """The theory, and the simulated outputs less r at each end, at the decay of eq. 6.10."""
    kernel = weights("rectangular", r)
    decay = decay_factor(kernel, noise=noise) * sigma(enr, noise)
    out = Pontecorvo(weights=kernel, decay=decay).respond(signals(enr, noise, trials=trials))
    return predict(STEP, kernel, decay=decay, noise=noise, enr=enr), out[:, r:-r]


def _densities(noise: str) -> tuple[Claim, Panel]:
    curves: _Curves = {}
    gaps = []
    for enr in 0, 10:
        theory, out = _run(noise, enr, trials=4 * TRIALS)
        edge = np.sort(out[:, EDGE - 5])
        gaps.append(abs(theory.edge.cdf(edge) - np.linspace(0, 1, len(edge))).max())
        counts, bounds = np.histogram(edge, 30, (edge[10], edge[-10]))
        y = (bounds[1:] + bounds[:-1]) / 2
        curves[f"{enr} dB, theory"] = y, theory.edge.pdf(y)
        curves[f"{enr} dB, simulated"] = y, counts / len(edge) / np.diff(bounds)
    claim = near(f"Largest gap, {noise} noise", 0, max(gaps), within=0.02)
    return claim, Panel(f"{noise.capitalize()} noise", "Output", "Density", curves)


def _hit_rates(noise: str) -> tuple[Claim, Panel]:
    curves: _Curves = {}
    enrs, gaps = np.arange(-5, 21, 5), []
    for r in 2, 5, 10:
        runs = (_run(noise, enr, r) for enr in enrs.tolist())
        theory, found = np.transpose([(t.hit_rate, np.mean(out.argmax(1) == EDGE - r)) for t, out in runs])
        gaps.append(abs(theory - found).max())
        curves |= {f"r = {r}, theory": (enrs, theory), f"r = {r}, simulated": (enrs, found)}
    claim = near(f"Largest gap, {noise} noise", 0, max(gaps), within=0.05)
    return claim, Panel(f"{noise.capitalize()} noise", "ENR (dB)", "HR", curves)


def _detection(noise: str) -> tuple[Claim, Panel]:
    curves: _Curves = {}
    gaps = []
    for enr in -10, -5, 0:
        theory, out = _run(noise, enr)
        thresholds = np.quantile(out[:200], np.cos(np.linspace(0, np.pi / 2, 30)) ** 2)
        pd, fa = np.transpose([rates(out > t, STEP.truth[5:-5]) for t in thresholds])
        expected = theory.fa(thresholds), theory.pd(thresholds)
        gaps.append(abs(np.subtract(expected, (fa, pd))).max())
        curves |= {f"{enr} dB, theory": expected, f"{enr} dB, simulated": (fa, pd)}
    claim = near(f"Largest gap, {noise} noise", 0, max(gaps), within=0.03)
    return claim, Panel(f"{noise.capitalize()} noise", "FA", "PD", curves)
