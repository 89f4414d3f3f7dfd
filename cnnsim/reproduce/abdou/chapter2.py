"""Chapter 2: the operators' response to an ideal edge, by orientation and displacement."""

import math

import numpy as np

from cnnsim import edges
from cnnsim.edges import Detector
from cnnsim.metrics import edge_response
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Exhibit, Parts, collect, near, panel, ranked

DIFFERENTIAL = {
    "Roberts": edges.detector("roberts"),
    "Roberts, magnitude": edges.detector("roberts", rule="magnitude"),
    "Sobel": edges.detector("sobel"),
    "Prewitt": edges.detector("prewitt"),
}
TEMPLATES = {name: edges.detector(name) for name in ("Compass", "Kirsch", "3-level", "5-level")}
OPERATORS = DIFFERENTIAL | TEMPLATES
ORIENTED = ("Roberts", "Sobel", "Prewitt", *TEMPLATES)
DIAGONAL = math.pi / 4
EDGES = {"vertical": 0.0, "diagonal": DIAGONAL}
_ANGLE = "Edge orientation (degrees)"


def exhibits() -> list[Exhibit]:
    return [
        collect("Equations 2.13 to 2.20", "Sobel and Kirsch outputs for a step of unit height", _equations()),
        collect("Figure 2.7", "Amplitude against edge orientation", _amplitude()),
        collect("Figure 2.8", "Detected against actual orientation", _orientation()),
        collect("Figure 2.10", "Amplitude against edge displacement", _displacement()),
    ]


def ideal_output(operator: Detector | str, angle: float = 0, displacement: float = 0) -> float:
    """The strength on an edge of unit height without noise."""
    return float(edge_response(operator, angle=angle, displacement=displacement).strength)


def _equations() -> Parts:
    t, d, slant = 0.7, 0.25, math.atan(0.7)
    x, y, half = -9 * t**2 + 22 * t - 1, 7 * t**2 + 6 * t - 1, math.sqrt(0.5)
    turned = np.asarray(edge_response("sobel", angle=slant).orientation).item()
    second_branch = 5 - 5 * (1 - half) ** 2 + 2 * (2 * half - 1) ** 2
    for row in (
        ("2.13, Sobel, tan φ = 0.7", math.hypot(x, y) / (4 * t), ideal_output("sobel", slant)),
        ("2.14, Sobel's angle, tan φ = 0.7", math.atan(y / x), turned),
        ("2.15, Kirsch, tan φ = 0.7", 12 - (1 - t) ** 2 / t, ideal_output("kirsch", slant)),
        ("2.17, Sobel, d = 1", 4 * (1.5 - 1), ideal_output("sobel", 0, 1)),
        ("2.18, Kirsch, d = 0.25", 12 * (d / 2 + 1), ideal_output("kirsch", 0, d)),
        ("2.19, Sobel, d = 0.25", 3 - 2 * d**2, ideal_output("sobel", DIAGONAL, d)),
        ("2.20, Kirsch, d = 0", 15 - half**2, ideal_output("kirsch", DIAGONAL)),
        ("2.20, Kirsch, d = 1", second_branch, ideal_output("kirsch", DIAGONAL, 1)),
    ):
        yield near(*row, within=1e-6)
    yield """Eq. 2.19 is one component of the Sobel gradient; the output is √2 times it. Eq. 2.20 needs 6
        before (1/√2 - d)² in its first branch, and 10 for the 2 in its second."""


def relative_output(operator: Detector, angle: Array | float, displacement: Array | float) -> Array:
    """The strength at each angle or displacement, divided by that at the first."""
    strength = edge_response(operator, angle=angle, displacement=displacement).strength
    return np.asarray(strength / strength[0])


def _amplitude() -> Parts:
    angles = np.linspace(0, DIAGONAL, 46)
    curves = {name: relative_output(each, angles, 0) for name, each in OPERATORS.items()}
    kinds = {"template": TEMPLATES, "differential": DIFFERENTIAL}
    spread = {kind: float(np.mean([np.ptp(curves[name]) for name in kinds[kind]])) for kind in kinds}
    yield ranked("Mean variation with orientation", spread)
    yield panel("Central edge", _ANGLE, "Output relative to a vertical edge", np.degrees(angles), curves)
    yield "Variation is the range of a curve. Roberts varies most by far."


def _orientation() -> Parts:
    angles = np.linspace(0, DIAGONAL, 91)
    found = {n: np.degrees(np.asarray(edge_response(n, angle=angles).orientation)) for n in ORIENTED}
    worst = {name: float(abs(values - np.degrees(angles)).max()) for name, values in found.items()}
    limits = {
        "worst differential": max(worst[name] for name in worst if name in DIFFERENTIAL),
        "best template": min(worst[name] for name in TEMPLATES),
    }
    yield ranked("Largest error in degrees", limits)
    yield panel("Central edge", _ANGLE, "Detected orientation (degrees)", np.degrees(angles), found)


def _displacement() -> Parts:
    d = np.linspace(0, 3, 61)
    for kind, angle in EDGES.items():
        curves = {name: relative_output(each, angle, d) for name, each in OPERATORS.items()}
        yield panel(f"A {kind} edge", "Displacement (pixels)", "Output relative to a central edge", d, curves)
        reach = {name: float(d[y > 1e-9].max()) for name, y in curves.items()}
        sizes = {"2 x 2": reach["Roberts"], "3 x 3": min(reach[n] for n in ("Sobel", "Prewitt", *TEMPLATES))}
        yield ranked(f"Furthest response in pixels, {kind} edge", sizes)
    yield "Several curves coincide."
