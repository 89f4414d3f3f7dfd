"""How long `stability` takes to call a small network oscillating, and how accurate the period is.

Each timed call builds its network. The reference period is that of a long run at a tight tolerance.
"""

from dataclasses import dataclass

import numpy as np
import sympy

import cnnsim
from benchmarks.timing import header, row, seconds, show
from cnnsim import ChuaYang, Lattice, Network, Shunting, analysis


@dataclass(frozen=True)
class VanDerPol(cnnsim.Cell):
    mu: float = 1.0
    states = ("x", "y")

    def rate(self, x, y):
        return y, self.mu * (1 - x**2) * y - x


@dataclass(frozen=True)
class FitzHughNagumo(cnnsim.Cell):
    states = ("v", "w")

    def rate(self, v, w, u):
        return v - v**3 / 3 - w + u, 0.08 * (v + 0.7 - 0.8 * w)


@dataclass(frozen=True)
class Tanh(cnnsim.Cell):
    couplings = ("feedback",)

    def rate(self, x, feedback):
        return feedback - x

    def send(self, x):
        return sympy.tanh(x)


@dataclass(frozen=True)
class MackeyGlass(cnnsim.Cell):
    couplings = ("feedback",)

    def rate(self, x, feedback):
        return feedback - 0.1 * x

    def send(self, x):
        return x / (1 + x**10)


def lone(cell, feedback=None, delay=None):
    coupled = {"feedback": feedback, "delays": {"feedback": delay}} if delay else {}
    return lambda: Network(cell, Lattice(1), **coupled)


def ring(strength):
    weights = strength * np.roll(np.eye(3), 1, axis=1)
    return lambda: Network.from_matrices(Shunting(activation="x**4"), inhibition=weights)


def pair():
    return Network.from_matrices(ChuaYang(), feedback=[[2, -1.2], [1.2, 2]])


CASES = {
    "van der Pol, μ = 1": (lone(VanDerPol(1)), 0, [0.5, 0]),
    "van der Pol, μ = 100": (lone(VanDerPol(100)), 0, [0.5, 0]),
    "FitzHugh-Nagumo": (lone(FitzHughNagumo()), 0.5, [-1, 0]),
    "Chua-Yang pair": (pair, 0, [0.1, 0.1]),
    "Shunting ring of three, strength 0.002": (ring(0.002), 10, [1, 2, 3]),
    "Shunting ring of three, strength 0.6": (ring(0.6), 10, [1, 2, 3]),
    "dx/dt = -x - 2 tanh x(t - 2)": (lone(Tanh(), -2, 2.0), 0, 0.1),
    "dx/dt = -x - 2 tanh x(t - 1.25), near its onset": (lone(Tanh(), -2, 1.25), 0, 0.1),
    "Mackey-Glass, τ = 10": (lone(MackeyGlass(), 0.2, 10.0), 0, 0.5),
    "Mackey-Glass, τ = 15, period doubled": (lone(MackeyGlass(), 0.2, 15.0), 0, 0.5),
    "Mackey-Glass, τ = 17, chaotic": (lone(MackeyGlass(), 0.2, 17.0), 0, 0.5),
}


def reference_period(net, u, x0, near):
    """The time between the last rise of the first state through its mean and the one about `near` before."""
    times = near * np.linspace(497, 500, 300_001)
    x = cnnsim.simulate(net, u, times[-1], x0=x0, t_eval=times, rtol=1e-11, method="Tsit5").state.reshape(
        len(times), -1
    )[:, 0]
    x = x - x.mean()
    k = np.flatnonzero((x[:-1] < 0) & (x[1:] >= 0))
    rises = times[k] + (times[k + 1] - times[k]) * x[k] / (x[k] - x[k + 1])
    spans = rises[-1] - rises[:-1]
    return spans[np.abs(spans - near).argmin()]


def main():
    header("Oscillator", "Verdict", "Period", "Relative error", "Time")
    for name, (build, u, x0) in CASES.items():

        def judge(build=build, u=u, x0=x0):
            report = analysis.stability(build(), u, x0=x0)
            return report.verdict, report.reason, report.oscillation.period

        verdict, _, period = judge()
        error = f"{abs(period / reference_period(build(), u, x0, period) - 1):.0e}" if period else ""
        row(name, verdict, f"{period:.6g}" if period else "none", error, show(*seconds(judge)))
