"""Appendix A: the theory of the output's distribution, against simulation."""

from typing import TypeAlias

import numpy as np

from cnnsim.edges.pontecorvo.design_rules import decay_factor, weights
from cnnsim.edges.pontecorvo.shunting import Pontecorvo
from cnnsim.metrics.pixel_scores import rates
from cnnsim.metrics.shunting_theory import Prediction, predict
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, near
from cnnsim.reproduce.pontecorvo.experiments import EDGE, STEP, TRIALS, sigma, signals

_NOISES = ("gaussian", "uniform", "multiplicative")
_Curves: TypeAlias = dict[str, tuple[Array, Array]]


def comparisons() -> list[Exhibit]:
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
