"""Chapter 2: the operators' response to an ideal edge, by orientation and displacement."""

import math

import numpy as np

from cnnsim import edges
from cnnsim.edges import Detector
from cnnsim.metrics import edge_response
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Exhibit, Panel, near, ranked

DIFFERENTIAL = {
    "Roberts": edges.detector("roberts"),
    "Roberts, magnitude": edges.detector("roberts", rule="magnitude"),
    "Sobel": edges.detector("sobel"),
    "Prewitt": edges.detector("prewitt"),
}
TEMPLATES = {name: edges.detector(name) for name in ("Compass", "Kirsch", "3-level", "5-level")}
OPERATORS = DIFFERENTIAL | TEMPLATES
DIAGONAL = math.pi / 4
EDGES = {"vertical": 0.0, "diagonal": DIAGONAL}


def exhibits() -> list[Exhibit]:
    """The equations and figures of section 2.2."""
    return [_equations(), _amplitude(), _orientation(), _displacement()]


def ideal_output(operator: Detector | str, angle: float = 0, displacement: float = 0) -> float:
    """The strength on an edge of unit height without noise."""
    return float(edge_response(operator, angle=angle, displacement=displacement).strength)


def _equations() -> Exhibit:
    t, d, slant = 0.7, 0.25, math.atan(0.7)
    x, y, half = -9 * t**2 + 22 * t - 1, 7 * t**2 + 6 * t - 1, math.sqrt(0.5)
    turned = np.asarray(edge_response("sobel", angle=slant).orientation).item()
    rows = [
        ("2.13, Sobel, tan φ = 0.7", math.hypot(x, y) / (4 * t), ideal_output("sobel", slant)),
        ("2.14, Sobel's angle, tan φ = 0.7", math.atan(y / x), turned),
        ("2.15, Kirsch, tan φ = 0.7", 12 - (1 - t) ** 2 / t, ideal_output("kirsch", slant)),
        ("2.17, Sobel, d = 1", 4 * (1.5 - 1), ideal_output("sobel", 0, 1)),
        ("2.18, Kirsch, d = 0.25", 12 * (d / 2 + 1), ideal_output("kirsch", 0, d)),
        ("2.19, Sobel, d = 0.25", 3 - 2 * d**2, ideal_output("sobel", DIAGONAL, d)),
        ("2.20, Kirsch, d = 0", 15 - half**2, ideal_output("kirsch", DIAGONAL)),
        (
            "2.20, Kirsch, d = 1",
            5 - 5 * (1 - half) ** 2 + 2 * (2 * half - 1) ** 2,
            ideal_output("kirsch", DIAGONAL, 1),
        ),
    ]
    return Exhibit(
        "Equations 2.13 to 2.20",
        "Sobel and Kirsch outputs for a step of unit height",
        [near(*row, within=1e-6) for row in rows],
        note="Eq. 2.19 is one component of the Sobel gradient; the output is √2 times it. Eq. 2.20 needs "
        "6 before (1/√2 - d)² in its first branch, and 10 for the 2 in its second.",
    )


def _relative(operator: Detector, angle: Array | float, displacement: Array | float) -> Array:
    strength = edge_response(operator, angle=angle, displacement=displacement).strength
    return np.asarray(strength / strength[0])


def _amplitude() -> Exhibit:
    angles = np.linspace(0, DIAGONAL, 46)
    curves = {name: (np.degrees(angles), _relative(each, angles, 0)) for name, each in OPERATORS.items()}
    spread = {
        kind: float(np.mean([np.ptp(curves[name][1]) for name in names]))
        for kind, names in (("template", TEMPLATES), ("differential", DIFFERENTIAL))
    }
    return Exhibit(
        "Figure 2.7",
        "Amplitude against edge orientation",
        [ranked("Mean variation with orientation", spread)],
        [Panel("Central edge", "Edge orientation (degrees)", "Output relative to a vertical edge", curves)],
        "Variation is the range of a curve. Roberts varies most by far.",
    )


def _orientation() -> Exhibit:
    angles = np.linspace(0, DIAGONAL, 91)
    degrees = np.degrees(angles)
    found = {
        name: np.degrees(np.asarray(edge_response(each, angle=angles).orientation))
        for name, each in OPERATORS.items()
        if "magnitude" not in name
    }
    worst = {name: float(abs(values - degrees).max()) for name, values in found.items()}
    limits = {
        "worst differential": max(worst[name] for name in worst if name in DIFFERENTIAL),
        "best template": min(worst[name] for name in TEMPLATES),
    }
    curves = {name: (degrees, values) for name, values in found.items()}
    return Exhibit(
        "Figure 2.8",
        "Detected against actual orientation",
        [ranked("Largest error in degrees", limits)],
        [Panel("Central edge", "Edge orientation (degrees)", "Detected orientation (degrees)", curves)],
    )


def _displacement() -> Exhibit:
    shifts, panels, claims = np.linspace(0, 3, 61), [], []
    for kind, angle in EDGES.items():
        curves = {name: (shifts, _relative(each, angle, shifts)) for name, each in OPERATORS.items()}
        panels.append(
            Panel(f"A {kind} edge", "Displacement (pixels)", "Output relative to a central edge", curves)
        )
        reach = {name: float(shifts[y > 1e-9].max()) for name, (_, y) in curves.items()}
        sizes = {
            "2 x 2": reach["Roberts"],
            "3 x 3": min(reach[name] for name in ("Sobel", "Prewitt", *TEMPLATES)),
        }
        claims.append(ranked(f"Furthest response in pixels, {kind} edge", sizes))
    return Exhibit(
        "Figure 2.10", "Amplitude against edge displacement", claims, panels, "Several curves coincide."
    )
