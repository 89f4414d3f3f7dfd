"""How long `stability` takes on large arrays without symmetry, with the run to the pattern included.

Each array starts at its uniform equilibrium plus noise. Nearer its threshold, a pattern takes longer to rest.
"""

import time
from dataclasses import dataclass

import numpy as np

import cnnsim
from benchmarks.timing import header, row, show
from cnnsim import Lattice, Network, analysis

LAPLACIAN = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])


@dataclass(frozen=True)
class Reaction(cnnsim.Cell):
    a: float
    b: float
    states = ("v", "w")
    couplings = ("spread_v", "spread_w")

    def send(self, v, w):
        return v, w


class Brusselator(Reaction):
    def rate(self, v, w, spread_v, spread_w):
        return self.a - (self.b + 1) * v + v**2 * w + spread_v, self.b * v - v**2 * w + spread_w


class Schnakenberg(Reaction):
    def rate(self, v, w, spread_v, spread_w):
        return self.a - v + v**2 * w + spread_v, self.b - v**2 * w + spread_w


class FitzHughNagumo(Reaction):
    def rate(self, v, w, spread_v, spread_w):
        return v - v**3 - w + self.a + spread_v, self.b * (v - w) + spread_w


#: The cell, the diffusion of each state, the boundary and the uniform equilibrium.
CASES = [
    (Brusselator(3, 8), (1, 8), "reflect", (3, 8 / 3)),
    (Brusselator(3, 6), (1, 8), "reflect", (3, 2)),
    (Brusselator(3, 4.5), (1, 8), "reflect", (3, 1.5)),
    (Brusselator(4.5, 9), (2, 16), "wrap", (4.5, 2)),
    (Schnakenberg(0.1, 0.9), (0.25, 10), "reflect", (1, 0.9)),
    (FitzHughNagumo(0, 10), (0.1, 20), "wrap", (0, 0)),
]


def judged(cell, diffusion, boundary, uniform, side, clock):
    """The report, the time to settle, and the time to the verdict."""
    spread_v, spread_w = (d * LAPLACIAN for d in diffusion)
    net = Network(cell, Lattice((side, side), boundary), spread_v=spread_v, spread_w=spread_w)
    x0 = uniform + 0.1 * np.random.default_rng(0).standard_normal((side, side, 2))
    start, report = clock(), analysis.stability(net, 0, x0=x0)
    times = [clock() - start for part in ("end", "verdict") if getattr(report, part)]
    return report, *times


def main(cases=CASES, side=128, clock=time.perf_counter):
    header(f"Pattern, {side}×{side}", "Verdict", "Abscissa", "Steps", "Settling", "In all")
    for case in cases:
        judged(*case, 32, clock)
        report, settling, total = judged(*case, side, clock)
        steps, abscissa = "", ""
        if report.equilibrium is not None:
            steps = f"{report.end.stats.steps:,}"
            abscissa = f"{'at most ' * report.abscissa_is_bound}{report.abscissa:+.3g}"
        name = f"{type(case[0]).__name__}, a = {case[0].a}, b = {case[0].b}"
        row(name, report.verdict, abscissa, steps, show(settling), show(total))
