"""Chapter 5 and Appendix A: how the decay and the weights affect the detection of a step."""

import numpy as np

from cnnsim.edges import Pontecorvo, decay_factor, peak_to_noise, pnr_decay, weights
from cnnsim.metrics import Prediction, predict, rates
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, Parts, collect, near, panel, ranked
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
_NOISES = ("gaussian", "uniform", "multiplicative")


def exhibits() -> list[Exhibit]:
    """The tables and figures of the chapter, and of Appendix A, which section 5.3.3 uses."""
    kaiser = {f"β = {b}": Pontecorvo(weights="kaiser", shape=b, decay=1 / 0.239) for b in (0, 4, 10)}
    radii = {f"r = {r}": rectangular(radius=r, decay=1 / 0.239) for r in (15, 10, 5)}
    return [
        collect("Figures 5.3 to 5.6", "Three shapes of weights (a = 1)", _shapes()),
        collect("Figures 5.9 to 5.14", "Performance against the decay (5 dB)", _decay()),
        collect("Table 5.1", "The best W/a, by simulation", table_5_1()),
        collect("Table 5.2", "The W/a at which the two peak-to-noise ratios are equal", table_5_2()),
        collect("Figure 5.17", "Symmetric against one-sided weights (a = 0.01)", _symmetry()),
        collect("Figure 5.18", "Kaiser weights (W/a = 0.239)", trade_off(kaiser)),
        collect("Figure 5.20", "The size of the neighbourhood (W/a = 0.239)", trade_off(radii)),
        collect("Figures A.2 to A.4", "The density of the output at the edge", densities()),
        collect("Figures A.5 to A.7", "The hit rate in theory and by simulation", hit_rates()),
        collect("Figures A.8 to A.10", "PD against FA in theory and by simulation", detection_rates()),
    ]


def _shapes() -> Parts:
    squares = {"rectangular": 0.2, "triangular": 0.244, "gaussian": 0.298}
    scores = sweep({name: Pontecorvo(weights=name, decay=1.0) for name in squares})
    for name, ssw in squares.items():
        yield near(f"SSW, {name}", ssw, np.sum(weights(name) ** 2), within=5e-4)
    yield ranked("HR by ENR", {f"{enr} dB": scores.at("HR", enr)["rectangular"] for enr in (-10, 5, 15)})
    yield from (scores.ranked("ESD", 5), scores.ranked("HR", 10), *scores.panels())
    yield "The printed SSW need the triangle and the Gaussian to peak on the nearest neighbour."


def _decay() -> Parts:
    ratios, kernel = np.logspace(-2, 1, 25), weights("rectangular")
    scores, peaks = {}, {}
    for c in 0.1, 0.25, 0.5:
        rows, name = signals(5, trials=TRIALS, contrast=c), f"c = {c}"
        scores[name] = score_table(rectangular(decay=1 / w).locate(rows) for w in ratios)
        peaks[name] = np.minimum(*peak_to_noise(1 / ratios, kernel, intensity=MEAN, contrast=c))
        hit_rate, deviation, _ = scores[name].T
        for measure, cost in ("least ESD", deviation), ("highest HR", -hit_rate):
            best, printed = float(ratios[cost.argmin()]), _TABLE_5_1[c][1]
            yield Claim(f"W/a of the {measure}, {name}", printed, best, 0.5 < best / printed < 2)
    yield panel("Peak-to-noise ratio", "W/a", "PNR/ENR", ratios, peaks, log="x")
    yield from Scores(ratios, scores).panels("W/a", log="x")
    yield """The thesis says that one decay optimises HR, ESD and EB together; a factor of 2 is allowed here.
        The hit rate peaks at a smaller decay than the table's, the more so the lower the contrast."""


def table_5_1() -> Parts:
    for c, row in _TABLE_5_1.items():
        decay = unbiased_decay(rectangular(), signals(5, trials=2 * TRIALS, contrast=c)) / MEAN
        for i, printed in zip(_INTENSITIES, row, strict=True):
            yield near(f"c = {c}, I0 = {i}", printed, 1 / (decay * i), rel=0.1)
    yield """Read as the W/a of zero edge bias at 5 dB; the thesis gives no ENR. Scaling the input and the
        decay together leaves the output unchanged, so each contrast is simulated once. 10% is allowed."""


def table_5_2() -> Parts:
    for c, row in _TABLE_5_2.items():
        for i, printed in zip(_INTENSITIES, row, strict=True):
            decay = pnr_decay(weights("rectangular"), intensity=i, contrast=c)
            yield near(f"c = {c}, I0 = {i}", printed, 1 / decay, rel=0.005)
    yield "The table does not give its SSW. It is 0.2 W², that of five equal weights."


def _symmetry() -> Parts:
    detectors = {
        "one-sided": rectangular(decay=0.01),
        "zero-crossing": rectangular(decay=0.01, symmetric=True, decision="zero-crossing"),
        "symmetric maximum": rectangular(decay=0.01, symmetric=True),
    }
    scores, (one, zero, peak) = sweep(detectors), detectors
    yield scores.ranked("HR", 5, peak, zero, one)
    yield scores.ranked("HR", 15, peak, one, zero)
    yield scores.ranked("ESD", 10)
    yield ranked("|EB| at 10 dB", {name: abs(bias) for name, bias in scores.at("EB", 10).items()})
    yield from scores.panels()
    yield "The zero-crossing chosen is the steepest rise through the output's mean; the thesis gives no rule."


def _run(noise: str, enr: float, r: int = 5, trials: int = TRIALS) -> tuple[Prediction, Array]:
    """The theory, and the simulated outputs less r at each end, at the decay of eq. 6.10."""
    kernel = weights("rectangular", r)
    decay = decay_factor(kernel, noise=noise) * sigma(enr, noise)
    out = Pontecorvo(weights=kernel, decay=decay).respond(signals(enr, noise, trials=trials))
    return predict(STEP, kernel, decay=decay, noise=noise, enr=enr), out[:, r:-r]


def densities() -> Parts:
    for noise in _NOISES:
        curves, gaps = {}, []
        for enr in 0, 10:
            theory, out = _run(noise, enr, trials=4 * TRIALS)
            edge = np.sort(out[:, EDGE - 5])
            gaps.append(abs(theory.edge.cdf(edge) - np.linspace(0, 1, len(edge))).max())
            counts, bounds = np.histogram(edge, 30, (edge[10], edge[-10]))
            y = (bounds[1:] + bounds[:-1]) / 2
            curves[f"{enr} dB, theory"] = y, theory.edge.pdf(y)
            curves[f"{enr} dB, simulated"] = y, counts / len(edge) / np.diff(bounds)
        yield near(f"Largest gap, {noise} noise", 0, max(gaps), within=0.02)
        yield Panel(f"{noise.capitalize()} noise", "Output", "Density", curves)
    yield """The thesis finds theory and experiment all but equal; a gap of 0.02 between the cumulative
        distributions is allowed. Eq. A.3 is used as corrected: its γ lacks a division by α. For uniform noise
        the theory takes a sum of five uniform terms to be uniform."""


def hit_rates() -> Parts:
    enrs = np.arange(-5, 21, 5)
    for noise in _NOISES:
        curves, gaps = {}, []
        for r in 2, 5, 10:
            runs = (_run(noise, enr, r) for enr in enrs.tolist())
            theory, hits = np.transpose([(t.hit_rate, np.mean(out.argmax(1) == EDGE - r)) for t, out in runs])
            gaps.append(abs(theory - hits).max())
            curves[f"r = {r}, theory"], curves[f"r = {r}, simulated"] = theory, hits
        yield near(f"Largest gap, {noise} noise", 0, max(gaps), within=0.05)
        yield panel(f"{noise.capitalize()} noise", "ENR (dB)", "HR", enrs, curves)
    yield """The thesis finds only small differences; 0.05 is allowed. The theory takes the outputs to be
        independent, though neighbours share inputs."""


def detection_rates() -> Parts:
    for noise in _NOISES:
        curves, gaps = {}, []
        for enr in -10, -5, 0:
            theory, out = _run(noise, enr)
            thresholds = np.quantile(out[:200], np.cos(np.linspace(0, np.pi / 2, 30)) ** 2)
            pd, fa = np.transpose([rates(out > t, STEP.truth[5:-5]) for t in thresholds])
            expected = theory.fa(thresholds), theory.pd(thresholds)
            gaps.append(abs(np.subtract(expected, (fa, pd))).max())
            curves[f"{enr} dB, theory"], curves[f"{enr} dB, simulated"] = expected, (fa, pd)
        yield near(f"Largest gap, {noise} noise", 0, max(gaps), within=0.03)
        yield Panel(f"{noise.capitalize()} noise", "FA", "PD", curves)
    yield "The thesis finds a very close match; 0.03 is allowed in either rate at any threshold."
