"""How many random templates get a proven verdict, and whether simulation refutes any verdict or rate.

Each random network lies near the limit of its theorem. Its history is the worst that the theorem allows, or
swings about. An equilibrium is chosen first and the input is computed from it, so it is known exactly.
"""

import collections
import dataclasses
import time
from unittest import mock

import numpy as np

from benchmarks.timing import header, row
from cnnsim import (
    Cell,
    ChuaYang,
    FullRange,
    GammaDelay,
    HopfieldTank,
    Lattice,
    Network,
    Shunting,
    Signal,
    UniformDelay,
    analysis,
    simulate,
)
from cnnsim.analysis.convergence import comparison, diagonal, enclosures, theorems
from cnnsim.model.activations import activate

#: The solver's tolerance, and the error allowed for it, as a share of the largest state.
RTOL, NOISE = 1e-8, 2e-6
LONGEST_RUN = 60.0
ACTIVATIONS = {"linear": lambda x: x, "tanh": np.tanh}


@dataclasses.dataclass(frozen=True)
class TwoPaths(Cell):
    """An additive cell with two couplings of states, of which one is given a delay."""

    decay: float = 1.0
    couplings = ("prompt", "late")

    def rate(self, x, u, prompt, late):
        return u - self.decay * x + prompt + late

    def send(self, x):
        return activate("tanh", x), activate("clip", x)


@dataclasses.dataclass(frozen=True)
class Driven(Cell):
    """A shunting cell whose `source` is a parameter, and whose inhibition pulls it to `reversal`."""

    decay: float = 1.0
    activation: str = "linear"
    source: float = 0.0
    reversal: float = 0.0
    couplings = ("inhibition",)

    def rate(self, x, inhibition):
        return self.source - self.decay * x + (self.reversal - x) * inhibition

    def output(self, x):
        return activate(self.activation, x)


def radius(matrix):
    return max(np.abs(np.linalg.eigvals(matrix)).max(), 0.05)


def closeness(rng):
    """A share of a theorem's limit. One in ten lies beyond it."""
    return rng.uniform(1, 1.3) if rng.random() < 0.1 else 1 - 10 ** rng.uniform(-2, -0.1)


def weights(rng, size):
    """Random weights. Those of one sign, or all negative under a delay, come closest to the bounds."""
    signs = [1, -1, rng.choice([-1, 1], (size, size))][rng.integers(3)]
    return (
        signs * rng.random((size, size)) * (rng.random((size, size)) < 0.8) * 10 ** rng.uniform(-1, 0, size)
    )


def delay(rng, size, kinds=6):
    """No delay, or one of each kind, with the span of history to fill."""
    mean = 10 ** rng.uniform(-1, 0.7)
    choices = [
        lambda: 0.0,
        lambda: mean,
        lambda: mean * rng.uniform(0.2, 1, size),
        lambda: Signal("m*(1 + 0.9*sin(w*t))", m=mean / 2, w=10 ** rng.uniform(-1.5, 0.3)),
        lambda: UniformDelay(mean / 2, mean),
        lambda: GammaDelay(mean, 2),
    ]
    return (chosen := choices[rng.integers(kinds)]()), (
        0.0 if isinstance(chosen, float) and not chosen else mean
    )


def past(rng, rate, span):
    """A history of the distance from the other run. It is 1 at t = 0, and at most exp(-rate t)."""
    speed = rng.choice([0, rng.uniform(0, 5)])
    return lambda t: np.exp(-rate * max(t, -span)) * np.cos(speed * max(t, -span))


def run(net, u, rate, span, history):
    t_end = min(span + 8 / rate, LONGEST_RUN)
    start = {"history": history} if span else {"x0": history(0.0)}
    return simulate(net, u, t_end, t_eval=np.linspace(0, t_end, 81), rtol=RTOL, **start)


def exceeds(t, distance, first, rate, unit):
    """Whether `distance` ever lies above its bound, first × exp(-rate t)."""
    return bool((distance > first * np.exp(-rate * t)[:, None] * (1 + 1e-5) + NOISE * unit).any())


def rises(values):
    return bool(np.diff(values).max() > 10 * NOISE * (1 + np.abs(values).max()))


def against_equilibrium(rng, net, u, rest, span, lipschitz=1.0):
    """The report on an additive network, and whether a run refutes it."""
    report = analysis.stability(net, u)
    if report.rate is None:
        return report, None
    v, rate, size = report.certificate, report.rate, 10 ** rng.uniform(-1.5, 0.7)
    if "Diagonal" in report.theorems[-1].name:
        first = size * rng.normal(size=net.size)
        found = run(net, u, rate, 0, lambda _: rest + first)
        outputs = np.linalg.norm(np.sqrt(v / lipschitz) * (found.output - net.output(rest)), axis=1)[:, None]
        bound = np.linalg.norm(np.sqrt(v * lipschitz) * first)
        pull = np.linalg.norm(net.matrix("feedback").toarray() * np.sqrt(lipschitz / v), axis=1)
        refuted = exceeds(found.t, outputs, bound, rate, 1 + size) or exceeds(
            found.t, np.abs(found.state - rest), np.abs(first) + pull * bound / (1 - rate), rate, 1 + size
        )
        return report, refuted or rises(analysis.energy(net, u, found))
    shape, signs = past(rng, rate, span), [1, rng.choice([-1, 1], net.size)][rng.integers(2)]
    found = run(net, u, rate, span, lambda t: rest + size * signs * v * shape(t))
    return report, exceeds(found.t, np.abs(found.state - rest), size * v, rate, 1 + size)


def delayed_chua_yang(rng, size):
    a, rest = weights(rng, size), rng.normal(size=size) * rng.choice([0.1, 1])
    a *= closeness(rng) / radius(np.abs(a))
    late, span = delay(rng, size)
    cell = ChuaYang(rest - a @ rest.clip(-1, 1))
    if rng.random() < 0.25:
        rest = rest.clip(-1, 1)
        cell = FullRange(rest - a @ rest, 10 ** rng.uniform(-1, 1))
    net = Network.from_matrices(cell, feedback=a, delays={"feedback": late})
    return against_equilibrium(rng, net, 0, rest, span)


def prompt_and_delayed(rng, size):
    a, b, decay = weights(rng, size), weights(rng, size), 10 ** rng.uniform(-0.5, 0.5, size)
    scale = closeness(rng) / radius(np.abs(a) + np.abs(b)) * decay[:, None]
    a, b, rest = a * scale - rng.choice([0, 3]) * np.eye(size), b * scale, rng.normal(size=size) / 10
    late, span = delay(rng, size, 3)
    net = Network.from_matrices(TwoPaths(decay), prompt=a, late=b, delays={"late": late})
    return against_equilibrium(rng, net, decay * rest - a @ np.tanh(rest) - b @ rest.clip(-1, 1), rest, span)


def diagonally_stable(rng, size):
    a, skew = rng.normal(size=(2, size, size))
    a = a + a.T + rng.choice([0.3, 3]) * (skew - skew.T)
    a *= closeness(rng) / max(np.linalg.eigvalsh(a + a.T).max() / 2, 1)
    scale, rest = 10 ** rng.uniform(-0.4, 0.4, size), rng.normal(size=size) * rng.choice([0.05, 1])
    a *= scale[:, None] / scale
    if rng.random() < 0.6:
        net = Network.from_matrices(ChuaYang(rest - a @ rest.clip(-1, 1)), feedback=a)
        return against_equilibrium(rng, net, 0, rest, 0)
    width = 10 ** rng.uniform(-0.7, 0.3, size)
    net = Network.from_matrices(HopfieldTank(width), feedback=a * 2 * width)
    u = rest - a @ (width * (1 + np.tanh(rest / width)))
    return against_equilibrium(rng, net, u, rest, 0, 1 / (2 * width))


def delayed_shunting(rng, size):
    name, (late, span) = rng.choice(list(ACTIVATIONS)), delay(rng, size)
    w, (decay, rest) = (
        np.abs(weights(rng, size)) * 10 ** rng.uniform(0, 1.3),
        10 ** rng.uniform(-1, 0.3, (2, size)),
    )
    if rng.random() < 0.5:
        w *= np.roll(np.eye(size), 1, axis=0)
    net = Network.from_matrices(Shunting(decay, str(name)), inhibition=w, delays={"inhibition": late})
    report = analysis.stability(net, u := rest * (decay + w @ ACTIVATIONS[name](rest)))
    first, signs = 10 ** rng.uniform(-1.5, 1.3), (-1) ** np.arange(size)
    shape = past(rng, report.rate, span)
    found = run(
        net, u, report.rate, span, lambda t: rest * (1 + first * abs(shape(t))) ** (signs * np.sign(shape(t)))
    )
    distance = np.maximum(found.state / rest, rest / found.state) - 1
    return report, exceeds(found.t, distance, first, report.rate, 1 + first)


def wave(rng, mean, depth):
    return Signal(
        "m*(1 + d*sin(w*t + p))", m=mean, d=depth, w=10 ** rng.uniform(-2, 0.5), p=rng.uniform(0, 7)
    )


def against_another_run(rng, net, u, span):
    """The report on a varying network, and whether two runs refute it, or a run from afar its range."""
    report = analysis.stability(net, u)
    if report.rate is None:
        return report, None
    v, rate, (low, high) = report.certificate, report.rate, report.theorems[-1].states
    bounded, shape = np.isfinite(high).all(), past(rng, rate, span)
    low, high = (low, high) if bounded else (-0.3 * np.ones(net.size), 0.3 * np.ones(net.size))
    middle, signs = low + (high - low) * rng.uniform(0.5, 0.9), rng.choice([1, -1]) ** np.arange(net.size)
    size = ((high - middle) / v).min() * np.exp(-rate * span)
    first, second = (
        run(net, u, rate, span, lambda t, k=k: middle + k * size * signs * v * shape(t)) for k in (1, -1)
    )
    unit = np.abs(high).max()
    refuted = exceeds(first.t, np.abs(first.state - second.state), 2 * size * v, rate, unit)
    if bounded:
        far = run(net, u, 1e-9, span, lambda _: 20 * unit * np.arange(net.size)).state[-1]
        states = np.vstack([first.state, second.state])
        refuted |= (np.maximum(low - states, states - high) > NOISE * unit).any()
        refuted |= (np.maximum(low - far, far - high) > 0.01 * unit).any()
    return report, bool(refuted)


def varying_chua_yang(rng, size):
    a, depth, (late, span) = weights(rng, size), rng.random(), delay(rng, size)
    a *= closeness(rng) / radius(np.abs(a)) / (1 + depth)
    cell = ChuaYang(wave(rng, rng.normal(size=size) / 100, 3))
    net = Network.from_matrices(cell, feedback=a * wave(rng, 1, depth), delays={"feedback": late})
    return against_another_run(rng, net, 0, span)


def varying_shunting(rng, size):
    name, (late, span) = str(rng.choice([*ACTIVATIONS, "x**2"])), delay(rng, size)
    depths, (decay, u) = rng.random(3) * rng.choice([0.05, 0.6]), 10 ** rng.uniform(0, 0.4, (2, size))
    w, u = np.abs(weights(rng, size)), u if name == "linear" else u * rng.choice([-1, 1], size)
    peak = (np.abs(u) * (1 + depths[0]) / (least := decay * (1 - depths[1])) + (name == "tanh"))[:, None]
    w *= closeness(rng) * rng.choice([1, 1, 2]) / radius(w * peak / least[:, None]) / (1 + depths[2])
    decay, u = wave(rng, decay, depths[1]), wave(rng, u, depths[0])
    if rng.random() < 0.03:
        cell = Shunting(decay, name)
    else:
        cell, u = Driven(decay, name, u, rng.choice([0, rng.normal() * (name == "tanh")])), 0
    net = Network.from_matrices(cell, inhibition=w * wave(rng, 1, depths[2]), delays={"inhibition": late})
    return against_another_run(rng, net, u, span)


def symmetric(rng, size):
    a, u = rng.normal(size=(size, size)), rng.normal(size=size)
    cell = FullRange(u, 20.0) if rng.random() < 0.5 else HopfieldTank(10 ** rng.uniform(-1, 0, size))
    report = analysis.stability(net := Network.from_matrices(cell, feedback=a + a.T), u)
    times = np.r_[np.geomspace(1e-3, 20, 60), 2999, 3000]
    found = simulate(net, u, 3000, x0=2 * rng.normal(size=size), t_eval=times, rtol=RTOL)
    moving = np.abs(found.state[-1] - found.state[-2]).max() > 1e-4
    return report, bool(not report.proven or moving or rises(analysis.energy(net, u, found)))


#: Runs with varying coefficients take longer, so there are fewer of them.
FAMILIES = (
    varying_chua_yang,
    varying_shunting,
    *(prompt_and_delayed, symmetric) * 2,
    *(delayed_chua_yang, diagonally_stable, delayed_shunting) * 4,
)


def trials(count, families=FAMILIES):
    """For `count` seeded networks: the family, the theorem whose claim was simulated, and if it failed."""
    for seed in range(count):
        rng, family = np.random.default_rng(seed), families[seed % len(families)]
        report, refuted = family(rng, int(rng.integers(2, 5)))
        yield family.__name__, None if refuted is None else report.theorems[-1].name, bool(refuted)


def loosened():
    """Deliberate errors in the theorems, each with the families that must expose it."""
    slopes, least, rate = enclosures.Enclosure.slopes, diagonal._least_eigenvalue, comparison.halanay_rate
    return {
        "delays count as 20% shorter": (
            mock.patch.object(enclosures.Delay, "excess", lambda d, r: np.expm1(0.8 * r * d.most)),
            (delayed_chua_yang, prompt_and_delayed),
        ),
        "slopes count as 10% smaller": (
            mock.patch.object(enclosures.Enclosure, "slopes", lambda *a: 0.9 * slopes(*a)),
            (delayed_chua_yang, varying_chua_yang, varying_shunting),
        ),
        "the margin of D is 0.05 larger": (
            mock.patch.object(diagonal, "_least_eigenvalue", lambda *a: least(*a) + 0.05),
            (diagonally_stable,),
        ),
        "the contraction is 30% faster": (
            mock.patch.object(theorems, "halanay_rate", lambda *a: 1.3 * rate(*a)),
            (delayed_shunting,),
        ),
    }


def proven_share(shape, boundary, count):
    """The share of 3×3 feedback templates, with normal entries of σ = 0.2, that get a proven verdict."""
    kernels = np.random.default_rng(0).normal(0, 0.2, (count, 3, 3))
    nets = (Network(ChuaYang(), Lattice(shape, boundary), feedback=kernel) for kernel in kernels)
    return np.mean([analysis.stability(net, 0).proven for net in nets])


def templates():
    header("Lattice", "Boundary", "Proven, of 400 templates", "Time for each")
    for side in (16, 64, 512):
        for boundary in (0, "wrap", "reflect"):
            start, many = time.process_time(), 400
            share = proven_share((side, side), boundary, many)
            row(f"{side}²", boundary, f"{share:.0%}", f"{(time.process_time() - start) / many * 1000:.0f} ms")


def refutations(count):
    header("Networks", "Theorem", "Count", "Refuted")
    found = collections.Counter(trials(count))
    for family, theorem in sorted({key[:2] for key in found}, key=str):
        refuted = found[family, theorem, True]
        row(family, theorem or "none with a rate", found[family, theorem, False] + refuted, refuted)
    row(
        "All",
        "any",
        sum(n for (_, theorem, _), n in found.items() if theorem),
        sum(k[2] for k in found.elements()),
    )
    assert not any(refuted for *_, refuted in found)


def deliberate_errors():
    header("Deliberate error", "Refuted, of 150")
    for name, (patch, families) in loosened().items():
        with patch:
            row(name, refuted := sum(refuted for *_, refuted in trials(150, families)))
        assert refuted


def main(count=11_000):
    templates()
    print()
    refutations(count)
    print()
    deliberate_errors()
