"""Chapter 4: thresholds learnt by the Ho-Kashyap algorithm, and the probabilities that they give."""

from functools import cache
from itertools import product
from typing import Any

import numpy as np

from cnnsim.edges import Operator
from cnnsim.metrics import DetectionStatistics, detection_statistics
from cnnsim.reproduce.abdou.chapter2 import DIAGONAL, EDGES, OPERATORS, ideal_output
from cnnsim.reproduce.exhibit import Exhibit, Parts, collect, near

CASES = list(product(EDGES, (1, 10)))
# For each of the cases: the relative threshold, and the theory's PD and PF in percent.
TABLE_4_1 = {
    "Roberts": [(1.36, 55.89, 39.87), (0.67, 89.16, 10.47), (1.74, 55.10, 46.88), (0.78, 77.79, 22.11)],
    "Roberts, magnitude": [
        (1.22, 55.16, 39.30),
        (0.62, 89.20, 9.85),
        (2.24, 53.85, 45.70),
        (0.97, 76.81, 23.30),
    ],
    "Sobel": [(1.18, 60.01, 39.54), (0.66, 92.34, 5.69), (1.14, 60.40, 37.63), (0.63, 94.65, 5.28)],
    "Prewitt": [(1.16, 59.5, 36.6), (0.66, 93.0, 3.8), (1.19, 59.27, 38.71), (0.64, 93.07, 6.42)],
    "Compass": [(1.52, 61.27, 46.56), (0.73, 88.58, 13.55), (1.51, 61.80, 47.20), (0.71, 90.00, 15.30)],
    "Kirsch": [(1.43, 53.08, 34.08), (0.69, 89.78, 5.76), (1.45, 52.40, 32.40), (0.79, 82.50, 2.30)],
    "3-level": [(1.16, 59.02, 36.92), (0.65, 92.64, 3.79), (1.16, 58.70, 36.50), (0.61, 94.60, 5.60)],
    "5-level": [(1.24, 58.12, 36.09), (0.66, 92.45, 4.90), (1.27, 59.30, 37.40), (0.65, 93.10, 5.40)],
}
TRIALS = 500_000


@cache
def statistics(name: str, edge: str, snr: float) -> tuple[DetectionStatistics, float]:
    """The statistics behind one entry of the table, and the noise-free output that scales its threshold."""
    operator: Any = OPERATORS[name]
    # H1 responds most to a bright left side, and each later mask to an edge turned by another 45°.
    angle = np.pi + EDGES[edge]
    if name in ("Compass", "Kirsch"):
        operator = Operator(masks=operator.masks[:4], rule="maximum")
        angle += 2 * DIAGONAL * (name == "Compass" and edge == "diagonal")
    trials = TRIALS if operator.rule == "maximum" else None
    return detection_statistics(operator, snr=snr, angle=angle, trials=trials), ideal_output(operator, angle)


def exhibits() -> list[Exhibit]:
    return [
        collect("Table 4.1", "Probabilities in theory, at the printed thresholds", _probabilities()),
        collect("Table 4.1, thresholds", "Relative thresholds learnt by the Ho-Kashyap algorithm", _learnt()),
    ]


def _probabilities() -> Parts:
    for name, row in TABLE_4_1.items():
        for (edge, snr), (relative, pd, pf) in zip(CASES, row, strict=True):
            found, scale = statistics(name, edge, snr)
            point = found.at(relative * scale)
            yield near(f"{name}, {edge}, SNR {snr}, PD (%)", pd, 100 * point.pd, within=0.6)
            yield near(f"{name}, {edge}, SNR {snr}, PF (%)", pf, 100 * point.pf, within=0.6)
    yield """Thresholds are multiples of the noise-free output. Compass and Kirsch agree only with their first
        four masks, as here, not the eight of eq. 3.34. For Prewitt on a vertical edge the columns of theory
        and experiment are swapped back. The 5-level pair for a diagonal edge at SNR 1 belongs to a threshold
        of 1.22, not 1.27. The experiment columns, each of 250 random draws, are left out."""


def _learnt() -> Parts:
    gaps = []
    for name, row in TABLE_4_1.items():
        for (edge, snr), (relative, pd, pf) in zip(CASES, row, strict=True):
            found, scale = statistics(name, edge, snr)
            point, rng = found.ho_kashyap(2000), np.random.default_rng(0)
            variance = sum(kind.draw(2000, rng).var() for kind in (found.edge, found.no_edge))
            # The standard error of a threshold halfway between the means of two sets of 20 prototypes.
            error = np.sqrt(variance / 20) / 2 / scale
            ours = (point.threshold or 0) / scale
            yield near(f"{name}, {edge}, SNR {snr}", relative, ours, within=3 * error)
            gaps.append((abs(pd + pf - 100), abs(point.pf + point.pd - 1)))
    percent, share = np.median(gaps, axis=0)
    yield near("Median gap between PF and 1 - PD (eq. 4.21)", percent / 100, share, within=0.02)
    yield """Ours are learnt from 2000 prototypes of each kind, the thesis's from 20. They agree if within
        three standard errors of the midpoint between two means of 20. The 0.79 for Kirsch does not, and
        stands apart from its 0.69 for a vertical edge. At SNR 1 most of ours are higher than printed, which
        leaves misses more likely than false alarms."""
