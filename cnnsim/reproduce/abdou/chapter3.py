"""Chapter 3: the operators' statistics on an ideal edge in Gaussian noise."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges import Detector
from cnnsim.metrics import detection_statistics, ideal_edge, orientation_error
from cnnsim.metrics.edge_experiment import WindowSampler, sampler_for
from cnnsim.model.values import Array
from cnnsim.reproduce.abdou.chapter2 import DIAGONAL, DIFFERENTIAL, EDGES, OPERATORS, TEMPLATES
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, near, ranked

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
    """Tables 3.1 and 3.2, Figures 3.1 to 3.3, and the orientation's density."""
    gradients = {name: DIFFERENTIAL[name] for name in TABLE_3_1}
    vertical, diagonal = ["Roberts", "Sobel", "Prewitt"], ["Roberts", "Prewitt", "Sobel"]
    templates = [["Compass", "Kirsch", best] for best in ("3-level", "5-level")]
    return [
        *_tables(),
        _densities(),
        _curves("Figure 3.2", gradients, {"vertical": [vertical], "diagonal": [diagonal]}),
        _curves("Figure 3.3", TEMPLATES, {"vertical": templates}),
        _orientation(),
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


def _tables() -> list[Exhibit]:
    first, second = [], []
    for name, (vertical, diagonal, variance) in TABLE_3_1.items():
        means, covariance = moments(name)
        first += [
            _same(f"{name}, means, vertical", vertical, means),
            _same(f"{name}, means, diagonal", diagonal, moments(name, DIAGONAL)[0]),
            _same(f"{name}, covariance", variance * np.eye(2), covariance),
        ]
    for name, (printed, row) in TABLE_3_2.items():
        means, covariance = moments(name)
        second += [_same(f"{name}, means", printed, means), _same(f"{name}, covariance", row, covariance[0])]
    note = "The thesis prints standard deviations under the heading of covariance; they are squared here."
    return [
        Exhibit("Table 3.1", "Moments of the differential operators", first, note=note),
        Exhibit(
            "Table 3.2", "Moments of the template operators", second, note="The covariance is circulant."
        ),
    ]


def _densities() -> Exhibit:
    found, strength = detection_statistics("prewitt", snr=10), np.linspace(0, 6, 200)
    curves = {
        name: (strength, p) for name, p in zip(("edge", "no edge"), found.densities(strength), strict=True)
    }
    on, off = found.densities(found.bayes().threshold or 0)
    return Exhibit(
        "Figure 3.1",
        "Densities of the output",
        [near("Likelihood ratio at the threshold of least error (eq. 3.8)", 1, float(on / off), within=1e-4)],
        [Panel("Prewitt, vertical edge, SNR 10", "Output", "Probability density", curves)],
        "The thesis gives a sketch; these are eqs. 3.22 and 3.23.",
    )


def _curves(source: str, operators: Mapping[str, Detector], orders: Mapping[str, list[list[str]]]) -> Exhibit:
    panels, claims, pf = [], [], np.linspace(0, 1, 201) ** 2
    for snr in (1, 10):
        for kind, rankings in orders.items():
            rocs = {
                name: detection_statistics(each, snr=snr, angle=EDGES[kind]).roc()
                for name, each in operators.items()
            }
            curves = {name: (pf, np.interp(pf, roc.fa, roc.pd)) for name, roc in rocs.items()}
            title = f"{kind} edge, SNR {snr}"
            panels.append(
                Panel(f"A {title}", "Probability of false detection", "Probability of detection", curves)
            )
            claims += [
                ranked(f"Area under the curve, {title}", {name: rocs[name].area for name in order})
                for order in rankings
            ]
    method = "Simulated, with all eight masks." if operators is TEMPLATES else "In closed form."
    return Exhibit(source, "Detection against false detection", claims, panels, method)


def _orientation() -> Exhibit:
    errors, snrs = np.linspace(-math.pi, math.pi, 181), [1, 2, 5, 10, 20, 50]
    found = {snr: orientation_error("prewitt", snr=snr) for snr in (1, 10)}
    curves = {f"SNR {snr}": (np.degrees(errors), each.density(errors)) for snr, each in found.items()}
    right = {
        name: (snrs, [orientation_error(each, snr=snr).within(math.pi / 8) for snr in snrs])
        for name, each in OPERATORS.items()
        if "magnitude" not in name
    }
    a = math.sqrt(3) / 2
    printed = math.exp(-a * a) / math.tau + a * (1 + math.erf(a / 2)) / (2 * math.sqrt(math.pi))
    return Exhibit(
        "Equation 3.37",
        "Error in the orientation of a vertical edge",
        [near("Density at no error, Prewitt, SNR 1", printed, float(found[1].density(0)), within=1e-6)],
        [
            Panel("Prewitt", "Error (degrees)", "Probability density (per radian)", curves),
            Panel("Eqs. 3.40 and 3.41", "SNR", "Probability of an error under 22.5°", right, log_x=True),
        ],
        "As printed the density integrates to 0.77. The argument of its erf should be √2 a cos γ.",
    )
