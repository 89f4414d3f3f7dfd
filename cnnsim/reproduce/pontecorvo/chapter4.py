"""Chapter 4: the response to steps, small signals and noise."""

from typing import Any

import numpy as np

from cnnsim.analysis.linear_response import SmallSignal, small_signal
from cnnsim.edges import weights
from cnnsim.metrics import noisy
from cnnsim.model.cells import Shunting
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.reproduce.exhibit import Claim, Exhibit, Parts, collect, near, panel, ranked
from cnnsim.solvers.iterate import iterate

_CELLS = 100_000


def exhibits() -> list[Exhibit]:
    return [
        collect("Figure 4.2", "Convergence of the recurrent array", _convergence()),
        collect("Figures 4.3 and 4.4", "The response to a step from 5 to 10", _step_response()),
        collect("Figures 4.8 to 4.10", "The linearised feedforward array (r = 5, a = 1)", _linearised()),
        collect("Figures 4.12 and 4.13", "Output over input noise variance", _variance_ratio()),
        collect("Figure 4.14", "The noise figure", _noise_figure()),
    ]


def _convergence() -> Parts:
    net, steps = Network(Shunting(1.0), Lattice(50), inhibition=[1, 0, 1]), range(1, 31)
    x = [iterate(net, 5.0, k)[25] for k in steps]
    yield near("x(1) = 5/11", 5 / 11, x[0], rel=1e-9)
    yield near("x(2) = 55/21", 55 / 21, x[1], rel=1e-9)
    yield near("x after 20 iterations", 1.35, x[19], within=0.005)
    yield panel("Constant input of 5", "Iteration", "State", np.array(steps), {"x": x})


def _step_response() -> Parts:
    cells, u = np.arange(1, 51), np.repeat([5.0, 10.0], 25)
    left, both = (Network(Shunting(0.1), Lattice(50), inhibition=w) for w in ([1, 0, 0], [1, 0, 1]))
    x = iterate(left, u, 1)
    for k, printed in (25, 0.98), (26, 1.96), (27, 0.99):
        yield near(f"x{k}(1)", printed, x[k - 1], rel=0.001)
    yield panel("One-sided, one iteration", "Cell", "State", cells, {"x": x})
    yield panel("Symmetric, one iteration", "Cell", "State", cells, {"x": iterate(both, u, 1)})
    yield panel("Symmetric, two iterations", "Cell", "State", cells, {"x": iterate(both, u, 2)})
    yield "The weights [0 0 1] are read as a convolution, so the left neighbour inhibits."


def _line(r: int = 5, total: float = 1, decay: float = 1, f: str = "linear", sides: int = 2) -> Network:
    kernel = weights("rectangular", r, total=total, symmetric=sides == 2)
    return Network(Shunting(decay, f, feedforward=True), Lattice(_CELLS, "wrap"), inhibition=kernel)


def _linearised() -> Parts:
    symmetric, one_sided = _line(), _line(sides=1)
    k, levels = np.linspace(0, np.pi, 200), np.logspace(-1, 3, 17)
    both, one = small_signal(symmetric, 10), small_signal(one_sided, 10)
    dc = np.array([small_signal(symmetric, level).dc_gain for level in levels])
    printed = (1 - both.operating_point * np.cos(0.7 * np.arange(1, 6)).sum() / 10) / 11
    yield ranked("High-pass gain", {"at 0": one.dc_gain, "at π": abs(one.frequency_response(np.pi)).item()})
    yield near("DC gain, one-sided over symmetric", 1, one.dc_gain / both.dc_gain, rel=1e-9)
    yield near("Symmetric gain at 0.7 rad/cell", printed, both.frequency_response(0.7).real.item(), rel=0.01)
    yield near("Power of I0 in the DC gain, for large I0", -1, _power(levels, dc), within=0.1)
    impulses = {"symmetric": both.impulse_response, "one-sided": one.impulse_response}
    gains = {f"I0 = {i}": abs(small_signal(one_sided, i).frequency_response(k)) for i in (1, 5, 10)}
    yield panel("Impulse response at I0 = 10", "Cell", "h", np.arange(-5, 6), impulses)
    yield panel("Gain with one-sided weights", "Frequency (rad/cell)", "|H|", k, gains)
    yield panel("DC gain", "I0", "H(0)", levels, {"either": dc}, log="xy")
    yield """The printed symmetric response lacks a factor 2 before its sum of cosines. The DC gain is a/(a +
        I0 W)², which falls as the square of the intensity."""


def _power(x: Array, y: Array) -> float:
    """The exponent of a power law through the last two points."""
    return float(np.log(y[-1] / y[-2]) / np.log(x[-1] / x[-2]))


def _measure(snr: float = 5, level: float = 10, **line: Any) -> tuple[SmallSignal, float, float]:
    """The theory, and the simulated variance ratio and NF - 1."""
    net, u = _line(**line), noisy(np.full(_CELLS, level), sigma=level / 10 ** (snr / 20), seed=0)
    x = iterate(net, u, 1)
    # The gain is independent of the cell's own input. That gives NF - 1 without cancellation.
    gain = x / u
    excess = gain.var() / gain.mean() ** 2 * (1 + u.mean() ** 2 / u.var())
    return small_signal(net, level), x.var() / u.var(), excess


def _variance_ratio() -> Parts:
    sweeps = {
        "snr": ("SNR (dB)", np.arange(5, 41, 5), ""),
        "r": ("Radius r", np.array([2, 3, 5, 7, 10, 15]), ""),
        "total": ("Sum of weights W", np.logspace(-2, 2, 9), "xy"),
        "decay": ("Decay a", np.logspace(-1, 3, 9), "xy"),
        "level": ("I0", np.logspace(-1, 3, 9), "xy"),
    }
    error, power = {}, {}
    for name, (label, x, log) in sweeps.items():
        runs = [_measure(**{name: value}) for value in x.tolist()]
        theory, found = np.transpose([(linear.variance_ratio, ratio) for linear, ratio, _ in runs])
        error[name], power[name] = abs(found / theory - 1), _power(x, found)
        curves = {"eq. 4.17": theory, "simulated": found}
        yield panel(f"{label} varied", label, "Variance ratio", x, curves, log=log)
    yield near("Relative error of eq. 4.17 at 20 dB", 0, error["snr"][3], within=0.01)
    yield ranked("Error by radius", {"r = 15": error["r"][5], "r = 5": error["r"][2], "r = 3": error["r"][1]})
    yield ranked("Error by sum of weights", {"W = 0.01": error["total"][0], "W = 100": error["total"][-1]})
    yield ranked("Error by decay", {"a = 1000": error["decay"][-1], "a = 0.1": error["decay"][0]})
    yield near("Power of a in the ratio, for large a", -2, power["decay"], within=0.1)
    yield near("Power of I0 in the ratio, for large I0", -2, power["level"], within=0.1)
    yield near("Power of W in the ratio, for large W", -1, power["total"], within=0.1)
    yield """SNR is read as 20 log(I0/σ), and is 5 dB unless varied. The ratio falls as the square of W, as
        eq. 4.17 itself says."""


def _noise_figure() -> Parts:
    levels = np.logspace(0, 2, 7)
    for f, lowest in ("linear", 10), ("saturating", 20):
        curves: dict[str, Array] = {}
        for snr in 0, 10, 20:
            runs = [_measure(snr, level, f=f) for level in levels]
            theory, found = np.transpose([(linear.noise_figure - 1, excess) for linear, _, excess in runs])
            curves |= {"eq. 4.21": theory, f"{snr} dB": found}
            factor, holds = np.exp(abs(np.log(found / theory)).max()), snr >= lowest
            printed, ours = "holds" if holds else "fails", f"off by a factor of up to {factor:.3g}"
            yield Claim(f"Eq. 4.21, {f} f, {snr} dB", printed, ours, bool(factor < 1.5) == holds)
        yield panel(f"{f.capitalize()} activation", "I0", "NF - 1", levels, curves, log="xy")
    yield "The equation is taken to hold if it gives NF - 1 within a factor of 1.5 for I0 from 1 to 100."
