"""Chapter 7 and the appendices: edge fitting, Hueckel's operator and Fourier coefficients."""

import numpy as np

from cnnsim.edges import EdgeFit, Fourier, Hueckel, Operator, detector
from cnnsim.metrics import ideal_edge, merit_curve, noisy
from cnnsim.model.values import Array
from cnnsim.reproduce.abdou.chapter5 import merit_panel
from cnnsim.reproduce.exhibit import Claim, Exhibit, Panel, near, ranked

SIZES = (5, 7, 9)
SNRS = (1, 2, 5, 10, 20, 100)
DEGREES = np.arange(46.0)
ERROR, ANGLE = "normalised error √E / Δ", "edge orientation (degrees)"
#: For each edge, each detector's figure of merit at each of `SNRS`.
Merits = dict[str, dict[str, Array]]


def exhibits() -> list[Exhibit]:
    detectors = {f"fit {n}×{n}": EdgeFit(size=n, planes=True) for n in SIZES}
    references = {f"3-level {n}×{n}": detector("3-level", size=n) for n in SIZES}
    merits = {
        edge: {
            name: merit_curve(method, SNRS, edge=edge, trials=10, margin=4).merit
            for name, method in (detectors | references).items()
        }
        for edge in ("vertical", "diagonal")
    }
    return [_orientation(), _displacement(), _noise(), _merit(merits), _hueckel(merits), *fourier_exhibits()]


def _errors(windows: Array | list[Array]) -> Array:
    """√E / Δ at the centre of each square window."""
    size = len(windows[0])
    fit, centres = EdgeFit(size=size).fit(np.hstack(list(windows))), np.s_[size // 2, size // 2 :: size]
    return np.asarray(np.sqrt(fit.error[centres]) / fit.slope[centres])


def _rotated_edges(size: int) -> Array:
    return np.array([ideal_edge(size, angle=angle) for angle in np.radians(DEGREES)])


def _orientation() -> Exhibit:
    errors = {f"{n}×{n}": _errors(_rotated_edges(n)) for n in SIZES}
    claims = []
    for name, error in errors.items():
        worst = float(DEGREES[error.argmax()])
        claims += [
            near(f"{name}: error on a vertical edge", 0, error[0], within=1e-6),
            Claim(f"{name}: worst orientation (degrees)", "20 to 30", worst, 20 <= worst <= 30),
            Claim(f"{name}: error at 45°", "above 0", float(error[-1]), bool(error[-1] > 1e-6)),
        ]
    panel = Panel("Central edge", ANGLE, ERROR, {name: (DEGREES, error) for name, error in errors.items()})
    note = "Eq. 7.19a needs its factor 2 on all four sums. The text's 7×5 mask is read as 7×7."
    return Exhibit("Figure 7.3", "Fitting error against orientation", claims, [panel], note)


def _displacement() -> Exhibit:
    shifts = np.linspace(0, 1.5, 31)
    errors = {f"{n}×{n}": _errors([ideal_edge(n, displacement=d) for d in shifts]) for n in SIZES}
    claims = [
        ranked(f"{name}: error by displacement", {f"{shifts[k]:g}": error[k] for k in (0, 10, 20, 30)})
        for name, error in errors.items()
    ]
    curves = {name: (shifts, error) for name, error in errors.items()}
    panel = Panel("Vertical edge", "displacement (pixels)", ERROR, curves)
    return Exhibit("Figure 7.4", "Fitting error against displacement", claims, [panel])


def _noise() -> Exhibit:
    edges = _rotated_edges(7)
    errors = {"no noise": _errors(edges)}
    for snr in (100, 10, 1):
        draws = [noisy(edge + 10, sigma=snr**-0.5, trials=101, seed=k) for k, edge in enumerate(edges)]
        errors[f"SNR {snr}"] = np.array([np.median(_errors(windows)) for windows in draws])
    claims = [
        near(f"{name}: error over the clean one", 1, error.mean() / errors["no noise"].mean(), rel=0.25)
        for name, error in errors.items()
        if name in ("SNR 100", "SNR 10")
    ]
    panel = Panel("7×7, median of 101", ANGLE, ERROR, {name: (DEGREES, e) for name, e in errors.items()})
    note = (
        "The thesis calls the effect of noise negligible at practical SNR, read here as within 25% at 10 and "
        "100. Noise adds 47σ² to E, which is more than the misfit of most clean edges at SNR 10."
    )
    return Exhibit("Figure 7.5", "Fitting error of noisy edges", claims, [panel], note)


def _merit(merits: Merits) -> Exhibit:
    orders = [(1, "fit 5×5", "3-level 5×5"), (100, "3-level 5×5", "fit 5×5")]
    orders += [(snr, "3-level 9×9", "fit 9×9") for snr in (1, 10, 100)]
    claims = [
        ranked(
            f"{edge}, SNR {snr}, {names[0].split()[1]}",
            {name: found[name][SNRS.index(snr)] for name in names},
        )
        for edge, found in merits.items()
        for snr, *names in orders
    ]
    panels = [merit_panel(f"{edge.capitalize()} edge", SNRS, found) for edge, found in merits.items()]
    note = (
        "The thesis finds fitting worse for a small mask at low SNR, and better at high SNR or for a large "
        "mask. At SNR 1 even the 9×9 fit is no better. Differences below 0.01 are within sampling error."
    )
    return Exhibit("Figure 7.6", "Figure of merit of edge fitting", claims, panels, note)


def _hueckel(merits: Merits) -> Exhibit:
    found = {
        f"Hueckel, Conf {conf:g}": merit_curve(Hueckel(confidence=conf), SNRS, trials=10, margin=4).merit
        for conf in (0.1, 0.5, 1)
    }
    best, references = np.max(list(found.values()), axis=0), ("fit 9×9", "3-level 9×9")
    found |= {name: merits["vertical"][name] for name in references}
    claims = [
        ranked(f"SNR {SNRS[k]}, {name}", {"Hueckel": best[k], name: found[name][k]})
        for k in (0, 3)
        for name in references
    ]
    note = (
        "The thesis gives neither Hueckel's basis nor his solution, so ours are derived. Our search keeps "
        "the parameters real, which removes faults that A.3 blames. Diff is the best for each SNR."
    )
    return Exhibit(
        "Figure A.2",
        "Figure of merit of Hueckel's fit",
        claims,
        [merit_panel("Vertical edge", SNRS, found)],
        note,
    )


#: Figure B.5a.
ROTATED_LINE = np.array(
    [
        [0, 0.8, 0.2, 0, 0],
        [0, 0.4, 0.6, 0, 0],
        [0, 0.05, 0.9, 0.05, 0],
        [0, 0, 0.6, 0.4, 0],
        [0, 0, 0.2, 0.8, 0],
    ]
)


def fourier_exhibits() -> list[Exhibit]:
    up, right = np.mgrid[2:-3:-1, -2:3]
    edges = {"vertical": (np.sign(right) + 1) / 2, "diagonal": (np.sign(right + up) + 1) / 2}
    printed = [("vertical", 1, 0, 0.308), ("vertical", 2, 0, 0.073), ("diagonal", 1, 0, 0.17)]
    printed += [("diagonal", 2, 0, 0.105), ("diagonal", 1, 1, 0.138), ("diagonal", 2, 2, 0.033)]
    steps = [
        near(f"{name} |F({u}, {v})|", value, abs(_coefficient(edges[name], u, v)), within=6e-4)
        for name, u, v, value in printed
    ]
    diagonal = 0.914 * (right + up == 0) + 0.25 * (abs(right + up) == 1)
    values = {(0, 0): 0.263, (1, 1): 0.208, (2, 2): 0.118, (1, 0): 0.016, (2, 0): -0.006}
    lines = [
        near(f"diagonal F({u}, {v})", value, _coefficient(diagonal, u, v).real, within=6e-4)
        for (u, v), value in (values | {(1, -1): 0.02, (2, -2): -0.02}).items()
    ]
    template, both = Operator(masks=np.tile([-1, -1, 4, -1, -1], (5, 1))), (ROTATED_LINE, 1.0 * (right == 0))
    turned, upright = (_coefficient(line, 1, 0).real for line in both)
    matched, full = (template.strength(line)[2, 2] for line in both)
    rotated = [
        near("F(1, 0)", 0.1309, turned, within=5e-5),
        near("share of an upright line's F(1, 0)", 0.65, turned / upright, within=5e-3),
        near("template's output", 7.5, matched, within=1e-6),
        near("share of an upright line's output", 0.375, matched / full, within=1e-6),
    ]
    return [
        Exhibit(
            "Figure B.2", "Coefficients of a 5×5 edge", steps, note="Eq. B.1 reverses the printed signs."
        ),
        Exhibit(
            "Figure B.4", "Coefficients of a 5×5 line", lines, note="F(u, -u) is -0.02 for every u but 0."
        ),
        Exhibit("Equations B.25 and B.26", "Response to a rotated line", rotated),
    ]


def _coefficient(window: Array, u: int, v: int) -> complex:
    return complex((Fourier(size=5).wave(u, v) * window).sum())
