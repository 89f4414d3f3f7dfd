"""Chapter 7 and the appendices: edge fitting, Hueckel's operator and Fourier coefficients."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from cnnsim.edges import EdgeFit, Fourier, Hueckel, Operator, detector
from cnnsim.edges.detection import Method
from cnnsim.metrics import ideal_edge, merit_curve, noisy
from cnnsim.model.values import Array
from cnnsim.reproduce.abdou.chapter5 import merit_panel
from cnnsim.reproduce.exhibit import Claim, Exhibit, Parts, collect, near, panel, ranked

SIZES = (5, 7, 9)
SNRS = (1, 2, 5, 10, 20, 100)
DEGREES = np.arange(46.0)
ERROR, ANGLE = "normalised error √E / Δ", "edge orientation (degrees)"


def exhibits() -> list[Exhibit]:
    detectors = {f"fit {n}×{n}": EdgeFit(size=n, planes=True) for n in SIZES}
    references = {f"3-level {n}×{n}": detector("3-level", size=n) for n in SIZES}
    merits = {edge: _merits(detectors | references, edge) for edge in ("vertical", "diagonal")}
    return [
        collect("Figure 7.3", "Fitting error against orientation", _orientation()),
        collect("Figure 7.4", "Fitting error against displacement", _displacement()),
        collect("Figure 7.5", "Fitting error of noisy edges", _noise()),
        collect("Figure 7.6", "Figure of merit of edge fitting", _fit_merit(merits)),
        collect("Figure A.2", "Figure of merit of Hueckel's fit", _hueckel(merits["vertical"])),
        collect("Figure B.2", "Coefficients of a 5×5 edge", _fourier_edge()),
        collect("Figure B.4", "Coefficients of a 5×5 line", _fourier_line()),
        collect("Equations B.25 and B.26", "Response to a rotated line", _rotated_line()),
    ]


def _merits(methods: Mapping[str, Method], edge: str = "vertical") -> dict[str, Array]:
    """Each detector's figure of merit at each of `SNRS`."""
    return {name: merit_curve(m, SNRS, edge=edge, trials=10, margin=4).merit for name, m in methods.items()}


def _errors(windows: Array | list[Array]) -> Array:
    """√E / Δ at the centre of each square window."""
    size = len(windows[0])
    fit, centres = EdgeFit(size=size).fit(np.hstack(list(windows))), np.s_[size // 2, size // 2 :: size]
    return np.asarray(np.sqrt(fit.error[centres]) / fit.slope[centres])


def _rotated_edges(size: int) -> Array:
    return np.array([ideal_edge(size, angle=angle) for angle in np.radians(DEGREES)])


def _orientation() -> Parts:
    errors = {f"{n}×{n}": _errors(_rotated_edges(n)) for n in SIZES}
    for name, error in errors.items():
        worst = float(DEGREES[error.argmax()])
        yield near(f"{name}: error on a vertical edge", 0, error[0], within=1e-6)
        yield Claim(f"{name}: worst orientation (degrees)", "20 to 30", worst, 20 <= worst <= 30)
        yield Claim(f"{name}: error at 45°", "above 0", float(error[-1]), bool(error[-1] > 1e-6))
    yield panel("Central edge", ANGLE, ERROR, DEGREES, errors)
    yield "Eq. 7.19a needs its factor 2 on all four sums. The text's 7×5 mask is read as 7×7."


def _displacement() -> Parts:
    shifts = np.linspace(0, 1.5, 31)
    errors = {f"{n}×{n}": _errors([ideal_edge(n, displacement=d) for d in shifts]) for n in SIZES}
    for name, error in errors.items():
        yield ranked(f"{name}: error by displacement", {f"{shifts[k]:g}": error[k] for k in (0, 10, 20, 30)})
    yield panel("Vertical edge", "displacement (pixels)", ERROR, shifts, errors)


def _noise() -> Parts:
    edges = _rotated_edges(7)
    errors = {"no noise": _errors(edges)}
    for snr in 100, 10, 1:
        draws = [noisy(edge + 10, sigma=snr**-0.5, trials=101, seed=k) for k, edge in enumerate(edges)]
        errors[f"SNR {snr}"] = np.array([np.median(_errors(windows)) for windows in draws])
    for name in "SNR 100", "SNR 10":
        ratio = errors[name].mean() / errors["no noise"].mean()
        yield near(f"{name}: error over the clean one", 1, ratio, rel=0.25)
    yield panel("7×7, median of 101", ANGLE, ERROR, DEGREES, errors)
    yield """The thesis calls the effect of noise negligible at practical SNR, read here as within 25% at 10
        and 100. Noise adds 47σ² to E, which is more than the misfit of most clean edges at SNR 10."""


def _fit_merit(merits: dict[str, dict[str, Array]]) -> Parts:
    orders = [(1, "5×5", "fit", "3-level"), (100, "5×5", "3-level", "fit")]
    orders += [(snr, "9×9", "3-level", "fit") for snr in (1, 10, 100)]
    for edge, found in merits.items():
        for snr, size, *kinds in orders:
            values = {f"{kind} {size}": found[f"{kind} {size}"][SNRS.index(snr)] for kind in kinds}
            yield ranked(f"{edge}, SNR {snr}, {size}", values)
        yield merit_panel(f"{edge.capitalize()} edge", SNRS, found)
    yield """The thesis finds fitting worse for a small mask at low SNR, and better at high SNR or for a large
        mask. At SNR 1 even the 9×9 fit is no better. Differences below 0.01 are within sampling error."""


def _hueckel(others: dict[str, Array]) -> Parts:
    found = _merits({f"Hueckel, Conf {conf:g}": Hueckel(confidence=conf) for conf in (0.1, 0.5, 1)})
    best, references = np.max(list(found.values()), axis=0), ("fit 9×9", "3-level 9×9")
    for k, name in product((0, 3), references):
        yield ranked(f"SNR {SNRS[k]}, {name}", {"Hueckel": best[k], name: others[name][k]})
    yield merit_panel("Vertical edge", SNRS, found | {name: others[name] for name in references})
    yield """The thesis gives neither Hueckel's basis nor his solution, so ours are derived. Our search keeps
        the parameters real, which removes faults that A.3 blames. Diff is the best for each SNR."""


_UP, _RIGHT = np.mgrid[2:-3:-1, -2:3]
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


def _coefficient(window: Array, u: int, v: int) -> complex:
    return complex((Fourier(size=5).wave(u, v) * window).sum())


def _fourier_edge() -> Parts:
    vertical = {(1, 0): 0.308, (2, 0): 0.073}
    diagonal = {(1, 0): 0.17, (2, 0): 0.105, (1, 1): 0.138, (2, 2): 0.033}
    for name, across, printed in ("vertical", _RIGHT, vertical), ("diagonal", _RIGHT + _UP, diagonal):
        edge = (np.sign(across) + 1) / 2
        for (u, v), value in printed.items():
            yield near(f"{name} |F({u}, {v})|", value, abs(_coefficient(edge, u, v)), within=6e-4)
    yield "Eq. B.1 reverses the printed signs."


def _fourier_line() -> Parts:
    line = 0.914 * (_RIGHT + _UP == 0) + 0.25 * (abs(_RIGHT + _UP) == 1)
    printed = {(0, 0): 0.263, (1, 1): 0.208, (2, 2): 0.118, (1, 0): 0.016, (2, 0): -0.006}
    for (u, v), value in (printed | {(1, -1): 0.02, (2, -2): -0.02}).items():
        yield near(f"diagonal F({u}, {v})", value, _coefficient(line, u, v).real, within=6e-4)
    yield "F(u, -u) is -0.02 for every u but 0."


def _rotated_line() -> Parts:
    template, both = Operator(masks=np.tile([-1, -1, 4, -1, -1], (5, 1))), (ROTATED_LINE, 1.0 * (_RIGHT == 0))
    turned, upright = (_coefficient(line, 1, 0).real for line in both)
    matched, full = (template.strength(line)[2, 2] for line in both)
    yield near("F(1, 0)", 0.1309, turned, within=5e-5)
    yield near("share of an upright line's F(1, 0)", 0.65, turned / upright, within=5e-3)
    yield near("template's output", 7.5, matched, within=1e-6)
    yield near("share of an upright line's output", 0.375, matched / full, within=1e-6)
