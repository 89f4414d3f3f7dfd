"""Abdou 1978, chapter 5: the figure of merit of the 2×2 and 3×3 operators."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rice

from cnnsim.edges import detector
from cnnsim.edges.detection import Method
from cnnsim.metrics import MeritCurve, figure_of_merit, merit_curve, noisy, pratt_edge, predict_merit
from cnnsim.reproduce.abdou.chapter2 import EDGES
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, near

_DIFFERENTIAL = ("roberts", "sobel", "prewitt")
_TEMPLATES = ("compass", "kirsch", "3-level", "5-level")
_READING = (
    "The test images have a line of pixels at half height. Each threshold is the best on 50 images, and is "
    "scored on 50 others. The thesis's curves are not tabulated, so only its statements are checked."
)
Curves = Mapping[str, Mapping[str, MeritCurve]]


def exhibits() -> list[Exhibit]:
    differential = _curves(
        {f"{n}, {rule}": detector(n, rule=rule) for n in _DIFFERENTIAL for rule in ("root", "magnitude")}
    )
    templates = _curves({name: detector(name) for name in _TEMPLATES})
    return [
        _prediction(),
        _figure("Figure 5.3", "differential operators", differential),
        _figure("Figure 5.4", "template matching operators", templates),
        _conclusion({edge: {**differential[edge], **templates[edge]} for edge in EDGES}),
    ]


def merit_panel(title: str, snr: ArrayLike, merits: Mapping[str, ArrayLike]) -> Panel:
    """Each detector's figure of merit against the SNR."""
    return Panel(title, "SNR", "figure of merit", {name: (snr, y) for name, y in merits.items()}, log_x=True)


def _curves(operators: Mapping[str, Method]) -> Curves:
    return {
        edge: {name: merit_curve(each, edge=edge, margin=1, trials=50) for name, each in operators.items()}
        for edge in EDGES
    }


def _figure(source: str, kind: str, curves: Curves) -> Exhibit:
    every = [curve for named in curves.values() for curve in named.values()]
    rising = sum(bool((np.diff(curve.merit) > 0).all()) for curve in every)
    claims = [near("curves that rise with the SNR", len(every), rising)]
    merits = {name: np.array([named[name].merit for named in curves.values()]) for name in curves["vertical"]}
    leads = {(a, b): (merits[a] - merits[b]).min() for a, b in permutations(merits, 2)}
    better, worse = max(leads, key=leads.__getitem__)
    found = f"{better} over {worse}, by {leads[better, worse]:.3f} or more"
    claims.append(
        Claim("superior to another on all test images", "some", found, bool(leads[better, worse] > 0))
    )
    panels = [
        merit_panel(f"{edge} edge", every[0].snr, {name: curve.merit for name, curve in named.items()})
        for edge, named in curves.items()
    ]
    leaders = (max(named, key=lambda name: named[name].merit.mean()) for named in curves.values())
    note = f"{_READING} The highest mean over the five SNRs, on each edge in turn: {'; '.join(leaders)}."
    return Exhibit(source, f"Figure of merit of the {kind}", claims, panels, note)


def _conclusion(curves: Curves) -> Exhibit:
    means = {name: np.mean([curves[edge][name].merit for edge in EDGES]) for name in curves["vertical"]}
    order = sorted(means, key=means.__getitem__, reverse=True)
    found = ", ".join(f"{name} ({means[name]:.3f})" for name in order[:3])
    agrees = {name.split(",")[0] for name in order[:2]} == {"3-level", "prewitt"}
    error = np.mean([curves[edge]["3-level"].error.mean() for edge in EDGES])
    note = (
        f"Means over both edges and five SNRs, each with a standard error of about {error:.3f}. The leaders "
        "are too close to put the 3-level operator first on this evidence; the thesis also draws on "
        "chapters 3 and 4."
    )
    claim = Claim("the two best operators", "3-level and Prewitt", found, agrees)
    return Exhibit("Section 5.3", "The best of the small operators", [claim], note=note)


def _prediction() -> Exhibit:
    operator, claims = detector("prewitt", rule="root"), []
    curves: dict[str, tuple[ArrayLike, ArrayLike]] = {}
    image, truth = pratt_edge(shape=(66, 66), height=1)
    for snr, threshold in (1, 4.5), (10, 1.98), (100, 2.1):
        images = noisy(image, sigma=snr**-0.5, trials=100, seed=0)
        maps = np.array([operator.strength(each)[1:-1, 1:-1] for each in images])
        t = np.r_[threshold, np.linspace(0.5, 2, 15) * threshold]
        # Each Prewitt component has the variance 6σ², and the mean 3h on the edge and half of that beside it.
        spread = (6 / snr) ** 0.5
        theory = predict_merit(*(rice.sf(t / spread, mean / spread) for mean in (3, 1.5, 0)))
        found = np.array([figure_of_merit(maps > each, truth[1:-1, 1:-1]) for each in t])
        claims.append(near(f"F at SNR {snr}, t = {threshold}h", theory[0], found[0], within=0.01))
        curves |= {f"SNR {snr}, eq. 5.3": (t[1:], theory[1:]), f"SNR {snr}, simulated": (t[1:], found[1:])}
    note = (
        "The printed column is the equation with its first sum corrected to start at d = 2; as printed it "
        "gives 0.486 at SNR 10. It is a ratio of means, so it runs high near the peak of a curve."
    )
    panel = Panel("Prewitt, square root", "threshold / h", "figure of merit", curves)
    return Exhibit("Equation 5.3", "The figure of merit, predicted and simulated", claims, [panel], note)
