"""Extended and weighted masks (Abdou 1978, chapter 6)."""

from collections.abc import Mapping

import numpy as np

from cnnsim.edges.abdou.operators import NamedOperator
from cnnsim.metrics import detection_statistics, edge_response, merit_curve
from cnnsim.model.values import Array
from cnnsim.reproduce.abdou.chapter2 import EDGES
from cnnsim.reproduce.abdou.chapter5 import merit_panel
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, near, ranked

TABLE_6_1 = {"3-level": 21.00, "argyle": 19.39, "polynomial": 18.74, "macleod": 18.07, "pyramid": 17.52}
EXTENDED = ("prewitt", "3-level")
SIZES = (3, 5, 7, 9)
SNR = (1, 2, 5, 10, 20, 50, 100)


def exhibits() -> list[Exhibit]:
    """Table 6.1 and Figures 6.2 to 6.4, 6.7 and 6.8."""
    return [
        _characteristics(),
        _extended_width(),
        _extended_merit(),
        _weighted_width(),
        _table(),
        _weighted_merit(),
    ]


def _characteristics() -> Exhibit:
    false = np.geomspace(0.002, 0.5, 25)
    curves: dict[str, dict[str, tuple[Array, Array]]] = {edge: {} for edge in EDGES}
    for size in SIZES[1:]:
        for family in EXTENDED:
            operator = NamedOperator(family=family, size=size)
            for edge, angle in EDGES.items():
                found = detection_statistics(operator, snr=1, angle=angle)
                detection = np.array([found.neyman_pearson(pf=pf).pd for pf in false])
                curves[edge][f"{family} {size}×{size}"] = false, detection

    def rising(label: str, edge: str, *names: str) -> Claim:
        return ranked(f"{edge} edge, {label}", {name: float(curves[edge][name][1].mean()) for name in names})

    claims = []
    for size in SIZES[1:]:
        pair = [f"{family} {size}×{size}" for family in EXTENDED]
        claims += [rising("detection", "diagonal", *pair), rising("detection", "vertical", *pair[::-1])]
    claims += [rising("by size", "vertical", *(f"{f} {n}×{n}" for n in SIZES[1:])) for f in EXTENDED]
    axes = "probability of false detection", "probability of detection"
    return Exhibit(
        "Figure 6.2",
        "Operating characteristics of extended masks at SNR 1",
        claims,
        [Panel(f"{edge} edge", *axes, curves[edge], log_x=True) for edge in EDGES],
        "Prewitt's are in closed form and the others simulated. The claims compare each curve's mean.",
    )


def _widths(source: str, title: str, operators: Mapping[str, NamedOperator]) -> Exhibit:
    """Responses to a displaced vertical edge, and the claim that they widen in the order given."""
    shifts, curves = np.linspace(0, 5, 51), {}
    for name, operator in operators.items():
        strength = edge_response(operator, displacement=shifts).strength
        curves[name] = shifts, strength / strength[0]
    widths = {name: 2 * float(np.trapezoid(y, x)) for name, (x, y) in curves.items()}
    return Exhibit(
        source,
        title,
        [ranked("width of the response, pixels", widths)],
        [Panel("vertical edge", "displacement (pixels)", "normalised strength", curves)],
        "The width is the area under the curve, on both sides of the edge.",
    )


def _extended_width() -> Exhibit:
    operators = {f"{n}×{n}": NamedOperator(family="prewitt", size=n) for n in SIZES}
    return _widths("Figure 6.3", "Extended masks and a displaced edge", operators)


def _weighted_width() -> Exhibit:
    order = ("pyramid", "polynomial", "argyle", "3-level", "macleod")
    operators = {family: NamedOperator(family=family, size=7) for family in order}
    return _widths("Figure 6.7", "Weighted 7×7 masks and a displaced edge", operators)


def _merit(family: str, size: int, edge: str = "vertical") -> Array:
    return merit_curve(NamedOperator(family=family, size=size), SNR, edge=edge, trials=40, margin=4).merit


def _extended_merit() -> Exhibit:
    claims, panels = [], []
    for edge, family in (("vertical", "prewitt"), ("diagonal", "prewitt"), ("diagonal", "3-level")):
        merits, title = {f"{n}×{n}": _merit(family, n, edge) for n in SIZES}, f"{edge} edge, {family}"
        panels.append(merit_panel(title, SNR, merits))
        claims += [
            ranked(f"{title}, SNR {SNR[0]}", {name: merits[name][0] for name in ("3×3", "9×9")}),
            ranked(f"{title}, SNR {SNR[-1]}", {name: merits[name][-1] for name in ("9×9", "3×3")}),
        ]
    note = (
        "At SNR 100 the sizes lie within 0.01 of each other, except for Prewitt on the diagonal, so the lead "
        "of the small mask is slight and may go either way."
    )
    return Exhibit("Figure 6.4", "Figure of merit of extended masks", claims, panels, note)


def _table() -> Exhibit:
    claims = []
    for family, printed in TABLE_6_1.items():
        operator = NamedOperator(family=family, size=7)
        ratio = float(edge_response(operator).strength / np.linalg.norm(operator.masks[0]))
        claims.append(near(f"{family}, where a/σ_r = {ratio:.3f}", printed, 2 * ratio**2, within=0.0051))
    note = (
        "The table is headed a/σ_r but holds 2(a/σ_r)². Argyle's entry needs sign(x) exp(−(x² + y²)/k²) in "
        "place of eq. 6.5, and Macleod's needs exp(−y²/t²) as the envelope of eq. 6.6."
    )
    return Exhibit("Table 6.1", "Signal against noise for weighted 7×7 masks", claims, note=note)


def _weighted_merit() -> Exhibit:
    merits = {family: _merit(family, 7) for family in ("argyle", "polynomial", "pyramid", "macleod")}
    means = {family: float(merit.mean()) for family, merit in merits.items()}
    *others, _ = merits
    gap, worst = (
        np.ptp([merits[family] for family in others], axis=0).max(),
        min(others, key=means.__getitem__),
    )
    claims = [
        near("largest gap among Argyle, polynomial and pyramid", 0, gap, within=0.05),
        ranked("mean merit, Macleod and the next", {name: means[name] for name in ("macleod", worst)}),
    ]
    panels = [merit_panel("vertical edge", SNR, merits)]
    note = "Alike is taken to mean within 0.05 at every SNR. At SNR 1 Macleod's is the best of the four."
    return Exhibit("Figure 6.8", "Figure of merit of weighted 7×7 masks", claims, panels, note)
