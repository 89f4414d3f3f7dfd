"""Extended and weighted masks (Abdou 1978, chapter 6)."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from cnnsim.edges.abdou.operators import NamedOperator
from cnnsim.metrics import detection_statistics, merit_curve
from cnnsim.model.values import Array
from cnnsim.reproduce.abdou.chapter2 import EDGES, ideal_output, relative_output
from cnnsim.reproduce.abdou.chapter5 import merit_panel
from cnnsim.reproduce.exhibit import Claim, Exhibit, Parts, collect, near, panel, ranked

TABLE_6_1 = {"3-level": 21.00, "argyle": 19.39, "polynomial": 18.74, "macleod": 18.07, "pyramid": 17.52}
EXTENDED = ("prewitt", "3-level")
SIZES = (3, 5, 7, 9)
SNR = (1, 2, 5, 10, 20, 50, 100)


def exhibits() -> list[Exhibit]:
    extended = {f"{n}×{n}": NamedOperator(family="prewitt", size=n) for n in SIZES}
    order = "pyramid", "polynomial", "argyle", "3-level", "macleod"
    weighted = {family: NamedOperator(family=family, size=7) for family in order}
    return [
        collect("Figure 6.2", "Operating characteristics of extended masks at SNR 1", _characteristics()),
        collect("Figure 6.3", "Extended masks and a displaced edge", _widths(extended)),
        collect("Figure 6.4", "Figure of merit of extended masks", _extended_merit()),
        collect("Figure 6.7", "Weighted 7×7 masks and a displaced edge", _widths(weighted)),
        collect("Table 6.1", "Signal against noise for weighted 7×7 masks", _table(weighted)),
        collect("Figure 6.8", "Figure of merit of weighted 7×7 masks", _weighted_merit()),
    ]


def _characteristics() -> Parts:
    false = np.geomspace(0.002, 0.5, 25)
    curves: dict[str, dict[str, Array]] = {edge: {} for edge in EDGES}
    for n, family, edge in product(SIZES[1:], EXTENDED, EDGES):
        found = detection_statistics(NamedOperator(family=family, size=n), snr=1, angle=EDGES[edge])
        curves[edge][f"{family} {n}×{n}"] = np.array([found.neyman_pearson(pf=pf).pd for pf in false])

    def rising(label: str, edge: str, names: list[str]) -> Claim:
        return ranked(f"{edge} edge, {label}", {name: float(curves[edge][name].mean()) for name in names})

    for n in SIZES[1:]:
        pair = [f"{family} {n}×{n}" for family in EXTENDED]
        yield rising("detection", "diagonal", pair)
        yield rising("detection", "vertical", pair[::-1])
    for family in EXTENDED:
        yield rising("by size", "vertical", [f"{family} {n}×{n}" for n in SIZES[1:]])
    axes = "probability of false detection", "probability of detection"
    for edge in EDGES:
        yield panel(f"{edge} edge", *axes, false, curves[edge], log="x")
    yield "Prewitt's are in closed form and the others simulated. The claims compare each curve's mean."


def _widths(operators: Mapping[str, NamedOperator]) -> Parts:
    """Responses to a displaced vertical edge, and the claim that they widen in the order given."""
    shifts = np.linspace(0, 5, 51)
    curves = {name: relative_output(operator, 0, shifts) for name, operator in operators.items()}
    widths = {name: 2 * float(np.trapezoid(y, shifts)) for name, y in curves.items()}
    yield ranked("width of the response, pixels", widths)
    yield panel("vertical edge", "displacement (pixels)", "normalised strength", shifts, curves)
    yield "The width is the area under the curve, on both sides of the edge."


def _merit(family: str, size: int, edge: str = "vertical") -> Array:
    return merit_curve(NamedOperator(family=family, size=size), SNR, edge=edge, trials=40, margin=4).merit


def _extended_merit() -> Parts:
    for edge, family in ("vertical", "prewitt"), ("diagonal", "prewitt"), ("diagonal", "3-level"):
        merits, title = {f"{n}×{n}": _merit(family, n, edge) for n in SIZES}, f"{edge} edge, {family}"
        yield merit_panel(title, SNR, merits)
        yield ranked(f"{title}, SNR {SNR[0]}", {name: merits[name][0] for name in ("3×3", "9×9")})
        yield ranked(f"{title}, SNR {SNR[-1]}", {name: merits[name][-1] for name in ("9×9", "3×3")})
    yield """At SNR 100 the sizes lie within 0.01 of each other, except for Prewitt on the diagonal, so the
        lead of the small mask is slight and may go either way."""


def _table(operators: Mapping[str, NamedOperator]) -> Parts:
    for family, printed in TABLE_6_1.items():
        ratio = float(ideal_output(operators[family]) / np.linalg.norm(operators[family].masks[0]))
        yield near(f"{family}, where a/σ_r = {ratio:.3f}", printed, 2 * ratio**2, within=0.0051)
    yield """The table is headed a/σ_r but holds 2(a/σ_r)². Argyle's entry needs sign(x) exp(−(x² + y²)/k²) in
        place of eq. 6.5, and Macleod's needs exp(−y²/t²) as the envelope of eq. 6.6."""


def _weighted_merit() -> Parts:
    alike = "argyle", "polynomial", "pyramid"
    merits = {family: _merit(family, 7) for family in (*alike, "macleod")}
    gap = np.ptp([merits[family] for family in alike], axis=0).max()
    yield near("largest gap among Argyle, polynomial and pyramid", 0, gap, within=0.05)
    worst = min(alike, key=lambda family: merits[family].mean())
    yield ranked("mean merit, Macleod and the next", {n: merits[n].mean() for n in ("macleod", worst)})
    yield merit_panel("vertical edge", SNR, merits)
    yield "Alike is taken to mean within 0.05 at every SNR. At SNR 1 Macleod's is the best of the four."
