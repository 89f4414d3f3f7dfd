"""Abdou 1978, chapter 5: the figure of merit of the 2×2 and 3×3 operators."""

from collections.abc import Mapping
from itertools import permutations, product

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rice

from cnnsim.edges import detector
from cnnsim.edges.detection import Method
from cnnsim.metrics import MeritCurve, figure_of_merit, merit_curve, noisy, pratt_edge, predict_merit
from cnnsim.reproduce.abdou.chapter2 import EDGES
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, Parts, collect, near, panel

Curves = Mapping[str, Mapping[str, MeritCurve]]


def exhibits() -> list[Exhibit]:
    rules = product(("roberts", "sobel", "prewitt"), ("root", "magnitude"))
    differential = _curves({f"{name}, {rule}": detector(name, rule=rule) for name, rule in rules})
    templates = _curves({name: name for name in ("compass", "kirsch", "3-level", "5-level")})
    both = {edge: {**differential[edge], **templates[edge]} for edge in EDGES}
    return [
        collect("Equation 5.3", "The figure of merit, predicted and simulated", _prediction()),
        collect("Figure 5.3", "Figure of merit of the differential operators", _figure(differential)),
        collect("Figure 5.4", "Figure of merit of the template matching operators", _figure(templates)),
        collect("Section 5.3", "The best of the small operators", _conclusion(both)),
    ]


def merit_panel(title: str, snr: ArrayLike, merits: Mapping[str, ArrayLike]) -> Panel:
    """Each detector's figure of merit against the SNR."""
    return panel(title, "SNR", "figure of merit", snr, merits, log="x")


def _curves(operators: Mapping[str, Method]) -> Curves:
    return {
        edge: {name: merit_curve(each, edge=edge, margin=1, trials=50) for name, each in operators.items()}
        for edge in EDGES
    }


def _figure(curves: Curves) -> Parts:
    every = [curve for named in curves.values() for curve in named.values()]
    yield near("curves that rise with the SNR", len(every), sum(all(np.diff(c.merit) > 0) for c in every))
    merits = {name: np.array([named[name].merit for named in curves.values()]) for name in curves["vertical"]}
    leads = {(a, b): (merits[a] - merits[b]).min() for a, b in permutations(merits, 2)}
    better, worse = max(leads, key=leads.__getitem__)
    found = f"{better} over {worse}, by {leads[better, worse]:.3f} or more"
    yield Claim("superior to another on all test images", "some", found, bool(leads[better, worse] > 0))
    for edge, named in curves.items():
        yield merit_panel(f"{edge} edge", every[0].snr, {name: curve.merit for name, curve in named.items()})
    leaders = (max(named, key=lambda name: named[name].merit.mean()) for named in curves.values())
    yield f"""The test images have a line of pixels at half height. Each threshold is the best on 50 images,
        and is scored on 50 others. The thesis's curves are not tabulated, so only its statements are checked.
        The highest mean over the five SNRs, on each edge in turn: {"; ".join(leaders)}."""


def _conclusion(curves: Curves) -> Parts:
    means = {name: np.mean([curves[edge][name].merit for edge in EDGES]) for name in curves["vertical"]}
    order = sorted(means, key=means.__getitem__, reverse=True)
    found = ", ".join(f"{name} ({means[name]:.3f})" for name in order[:3])
    agrees = {name.split(",")[0] for name in order[:2]} == {"3-level", "prewitt"}
    yield Claim("the two best operators", "3-level and Prewitt", found, agrees)
    error = np.mean([curves[edge]["3-level"].error.mean() for edge in EDGES])
    yield f"""Means over both edges and five SNRs, each with a standard error of about {error:.3f}. The
        leaders are too close to put the 3-level operator first on this evidence; the thesis also draws on
        chapters 3 and 4."""


def _prediction() -> Parts:
    operator, curves = detector("prewitt", rule="root"), {}
    image, truth = pratt_edge(shape=(66, 66), height=1)
    for snr, threshold in (1, 4.5), (10, 1.98), (100, 2.1):
        images = noisy(image, sigma=snr**-0.5, trials=100, seed=0)
        maps = np.array([operator.strength(each)[1:-1, 1:-1] for each in images])
        t = np.r_[threshold, np.linspace(0.5, 2, 15) * threshold]
        # Each Prewitt component has the variance 6σ², and the mean 3h on the edge and half of that beside it.
        spread = (6 / snr) ** 0.5
        theory = predict_merit(*(rice.sf(t / spread, mean / spread) for mean in (3, 1.5, 0)))
        found = np.array([figure_of_merit(maps > each, truth[1:-1, 1:-1]) for each in t])
        yield near(f"F at SNR {snr}, t = {threshold}h", theory[0], found[0], within=0.01)
        curves[f"SNR {snr}, eq. 5.3"] = t[1:], theory[1:]
        curves[f"SNR {snr}, simulated"] = t[1:], found[1:]
    yield Panel("Prewitt, square root", "threshold / h", "figure of merit", curves)
    yield """The printed column is the equation with its first sum corrected to start at d = 2; as printed it
        gives 0.486 at SNR 10. It is a ratio of means, so it runs high near the peak of a curve."""
