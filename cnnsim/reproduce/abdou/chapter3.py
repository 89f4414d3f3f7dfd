"""Chapter 3: the operators' statistics on an ideal edge in Gaussian noise."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges import Detector
from cnnsim.metrics import detection_statistics, ideal_edge, orientation_error
from cnnsim.metrics.edge_experiment import WindowSampler, sampler_for
from cnnsim.model.values import Array
from cnnsim.reproduce.abdou.chapter2 import DIAGONAL, DIFFERENTIAL, EDGES, OPERATORS, ORIENTED, TEMPLATES
from cnnsim.reproduce.exhibit import Claim, Exhibit, Parts, collect, near, panel, ranked

# The means on a vertical and a diagonal edge, and the variance.
TABLE_3_1 = {"Roberts": ((1, -1), (1, 0), 2), "Sobel": ((4, 0), (3, 3), 12), "Prewitt": ((3, 0), (2, 2), 6)}
# The means on a vertical edge, and the first row of the covariance.
TABLE_3_2 = {
    "3-level": ((3, 2, 0, -2, -3, -2, 0, 2), (6, 4, 0, -4, -6, -4, 0, 4)),
    "5-level": ((4, 3, 0, -3, -4, -3, 0, 3), (12, 8, 0, -8, -12, -8, 0, 8)),
    "Compass": ((3, 2, 0, -2, -3, -2, 0, 2), (12, 8, 4, 0, 0, 0, 4, 8)),
    "Kirsch": ((12, 8, 0, -8, -12, -8, 0, 8), (120, 56, -8, -72, -72, -72, -8, 56)),
}


def exhibits() -> list[Exhibit]:
    gradients = {name: DIFFERENTIAL[name] for name in TABLE_3_1}
    orders = {"vertical": [["Roberts", "Sobel", "Prewitt"]], "diagonal": [["Roberts", "Prewitt", "Sobel"]]}
    templates = {"vertical": [["Compass", "Kirsch", best] for best in ("3-level", "5-level")]}
    return [
        collect("Table 3.1", "Moments of the differential operators", _table_3_1()),
        collect("Table 3.2", "Moments of the template operators", _table_3_2()),
        collect("Figure 3.1", "Densities of the output", _densities()),
        collect("Figure 3.2", "Detection against false detection", _curves(gradients, orders)),
        collect("Figure 3.3", "Detection against false detection", _curves(TEMPLATES, templates)),
        collect("Equation 3.37", "Error in the orientation of a vertical edge", _orientation()),
    ]


def moments(name: str, angle: float = 0) -> tuple[Array, Array]:
    """The means and covariance of an operator's masks, with the signs that the thesis gives them."""
    windows = sampler_for(OPERATORS[name])
    assert isinstance(windows, WindowSampler)
    if len(windows.masks) == 4:
        windows = replace(windows, masks=np.r_[windows.masks, -windows.masks])
    # The templates respond to a bright left side, and our gradients to a bright right side.
    edge = ideal_edge(windows.masks.shape[1:], angle=angle + math.pi * (name in TEMPLATES))
    return windows.outputs(edge), windows.covariance()


def _same(label: str, printed: ArrayLike, found: Array) -> Claim:
    texts = (" ".join(f"{v + 0.0:g}" for v in np.round(np.ravel(each), 6)) for each in (printed, found))
    return Claim(label, next(texts), next(texts), bool(np.allclose(printed, found)))


def _table_3_1() -> Parts:
    for name, (vertical, diagonal, variance) in TABLE_3_1.items():
        means, covariance = moments(name)
        yield _same(f"{name}, means, vertical", vertical, means)
        yield _same(f"{name}, means, diagonal", diagonal, moments(name, DIAGONAL)[0])
        yield _same(f"{name}, covariance", variance * np.eye(2), covariance)
    yield "The thesis prints standard deviations under the heading of covariance; they are squared here."


def _table_3_2() -> Parts:
    for name, (printed, row) in TABLE_3_2.items():
        means, covariance = moments(name)
        yield _same(f"{name}, means", printed, means)
        yield _same(f"{name}, covariance", row, covariance[0])
    yield "The covariance is circulant."


def _densities() -> Parts:
    found, strength = detection_statistics("prewitt", snr=10), np.linspace(0, 6, 200)
    on, off = found.densities(found.bayes().threshold or 0)
    yield near("Likelihood ratio at the threshold of least error (eq. 3.8)", 1, float(on / off), within=1e-4)
    curves = dict(zip(("edge", "no edge"), found.densities(strength), strict=True))
    yield panel("Prewitt, vertical edge, SNR 10", "Output", "Probability density", strength, curves)
    yield "The thesis gives a sketch; these are eqs. 3.22 and 3.23."


def _curves(operators: Mapping[str, Detector], orders: Mapping[str, list[list[str]]]) -> Parts:
    pf = np.linspace(0, 1, 201) ** 2
    for snr, kind in product((1, 10), orders):
        rocs = {n: detection_statistics(op, snr=snr, angle=EDGES[kind]).roc() for n, op in operators.items()}
        curves = {name: np.interp(pf, roc.fa, roc.pd) for name, roc in rocs.items()}
        title = f"{kind} edge, SNR {snr}"
        yield panel(f"A {title}", "Probability of false detection", "Probability of detection", pf, curves)
        for order in orders[kind]:
            yield ranked(f"Area under the curve, {title}", {name: rocs[name].area for name in order})
    yield "Simulated, with all eight masks." if operators is TEMPLATES else "In closed form."


def _orientation() -> Parts:
    errors, snrs = np.linspace(-math.pi, math.pi, 181), [1, 2, 5, 10, 20, 50]
    found, a = {snr: orientation_error("prewitt", snr=snr) for snr in (1, 10)}, math.sqrt(3) / 2
    printed = math.exp(-a * a) / math.tau + a * (1 + math.erf(a / 2)) / (2 * math.sqrt(math.pi))
    yield near("Density at no error, Prewitt, SNR 1", printed, float(found[1].density(0)), within=1e-6)
    curves = {f"SNR {snr}": each.density(errors) for snr, each in found.items()}
    yield panel("Prewitt", "Error (degrees)", "Probability density (per radian)", np.degrees(errors), curves)
    right = {n: [orientation_error(n, snr=snr).within(math.pi / 8) for snr in snrs] for n in ORIENTED}
    yield panel("Eqs. 3.40 and 3.41", "SNR", "Probability of an error under 22.5°", snrs, right, log="x")
    yield "As printed the density integrates to 0.77. The argument of its erf should be √2 a cos γ."
