"""The Fourier coefficients of edges and lines in Appendix B."""

import numpy as np

from cnnsim.edges.abdou.operators import Fourier, Operator
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Exhibit, near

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
