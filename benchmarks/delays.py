"""Shunting arrays with delayed inhibition, against jitcdde and against a plain NumPy loop."""

import contextlib
import functools
import tempfile
import warnings

import jitcdde
import numpy as np
import symengine
from scipy import ndimage

import cnnsim
from benchmarks.timing import RING8, race, race_header

END, DELAY, GAIN = 50.0, 1.0, 4.0
FRAMES = np.linspace(0, END, 101)
RATES = np.arange(1, 10).reshape(3, 3) ** 0.5
rng = np.random.default_rng(0)


def inhibition(i, j, delay):
    """The neighbour sum of a cell in a 3×3 array with zeros outside, for jitcdde."""
    near = [(a, b) for a in range(3) for b in range(3) if max(abs(a - i), abs(b - j)) == 1]
    return sum(delay(3 * a + b) for a, b in near) * GAIN / 8


def jitcdde_solvers(rate, delay, longest, anchors, times, send=lambda x: x):
    """Compiled solvers of ``rate(i, j, x, inhibition)``, one for each way to state it. Each takes `rtol`."""

    def solve(dde, rtol):
        dde.purge_past()
        dde.add_past_points(anchors)
        dde.set_integration_parameters(rtol=rtol, atol=rtol / 1000, first_step=0.01)
        # This is faster than `step_on_discontinuities`, which also passes over the first frames.
        dde.adjust_diff()
        with warnings.catch_warnings(action="ignore"):
            return np.array([dde.integrate(t) for t in times]).reshape(-1, 3, 3)

    def late(k):
        return send(jitcdde.y(k, jitcdde.t - delay))

    sent = [symengine.Symbol(f"sent{k}") for k in range(9)]
    for name, read, helpers in (
        ("jitcdde", late, None),
        ("jitcdde, helpers", sent.__getitem__, [(sent[k], late(k)) for k in range(9)]),
    ):
        rates = [rate(i, j, jitcdde.y(3 * i + j), inhibition(i, j, read)) for i, j in np.ndindex(3, 3)]
        dde = jitcdde.jitcdde(rates, helpers=helpers, automatic_anchor_helpers=True, verbose=False)
        # It compiles with setuptools, which would read this project's configuration.
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            dde.compile_C(simplify=False)
        dde.max_delay = longest
        yield name, functools.partial(solve, dde)


def against_jitcdde(work, ours, solvers, rtol=1e-6):
    solvers = dict(solvers)
    peers = {name: functools.partial(solve, rtol) for name, solve in solvers.items()}
    race(work, ours, peers, reference=solvers["jitcdde"](1e-11))


def constant(times, rtol):
    u, x0 = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3, 3))
    cell, grid = cnnsim.Shunting(0.1), cnnsim.Lattice((3, 3), 0)
    net = cnnsim.Network(cell, grid, inhibition=GAIN * RING8, delays={"inhibition": DELAY})
    anchors = [(t, x0.ravel(), np.zeros(9)) for t in (-DELAY, 0.0)]
    against_jitcdde(
        f"3×3, constant delay, {len(times)} frames, peer's rtol {rtol:g}",
        lambda rtol: cnnsim.simulate(net, u, END, x0=x0, t_eval=times, rtol=rtol).state,
        jitcdde_solvers(lambda i, j, x, total: u[i, j] - (0.1 + total) * x, DELAY, DELAY, anchors, times),
        rtol,
    )


def almost_periodic():
    texts = "2 + sin(r*t)", "1 + cos(sqrt(2)*t)/2", "3 + sin(t) + cos(pi*r*t)", "1 + sin(sqrt(3)*t)/2"
    decay, gain, u, delay = (cnnsim.Signal(text, r=RATES) for text in texts)
    cell, grid = cnnsim.Shunting(decay, "tanh"), cnnsim.Lattice((3, 3), 0)
    net = cnnsim.Network(cell, grid, inhibition=GAIN * RING8 * gain, delays={"inhibition": delay})

    def formula(k, r=0.0):
        return symengine.sympify(texts[k]).subs({"t": jitcdde.t, "r": r})

    def rate(i, j, x, total):
        return formula(2, RATES[i, j]) - (formula(0, RATES[i, j]) + formula(1) * total) * x

    def past(t):
        return 0.5 + 0.4 * np.cos(RATES * t)

    anchors = [
        (t, past(t).ravel(), -0.4 * (RATES * np.sin(RATES * t)).ravel()) for t in np.linspace(-1.5, 0, 151)
    ]
    against_jitcdde(
        "3×3, almost periodic, with a history",
        lambda rtol: cnnsim.simulate(net, u, END, history=past, rtol=rtol).state,
        jitcdde_solvers(rate, formula(3), 1.5, anchors, FRAMES, symengine.tanh),
    )


def numpy_loop(u, end, parts):
    """The classical Runge-Kutta method with so many steps in a delay. Its past is Hermite's cubic."""
    h, x = DELAY / parts, np.zeros(u.shape)

    def conductance(x):
        return 0.1 + ndimage.correlate(x, GAIN * RING8, mode="constant")

    # The conductances at the middle and the end of each step within a delay.
    start = conductance(x)
    ring, slope = [(start, start)] * parts, u - start * x
    for step in range(round(end / h)):
        middle, last = ring[step % parts]
        second = u - middle * (x + h / 2 * slope)
        third = u - middle * (x + h / 2 * second)
        new = x + h / 6 * (slope + 2 * (second + third) + u - last * (x + h * third))
        new_slope = u - last * new
        ring[step % parts] = conductance((x + new) / 2 + h / 8 * (slope - new_slope)), conductance(new)
        x, slope = new, new_slope
    return x


def large(side=512, end=10.0):
    u, grid = rng.random((side, side)), cnnsim.Lattice((side, side), 0)
    net = cnnsim.Network(cnnsim.Shunting(0.1), grid, inhibition=GAIN * RING8, delays={"inhibition": DELAY})
    race(
        f"{side}², constant delay, to t = {end:g}",
        lambda rtol: cnnsim.simulate(net, u, end, t_eval=[end], rtol=rtol).state[0],
        {"NumPy loop": lambda: numpy_loop(u, end, 10)},
        reference=numpy_loop(u, end, 60),
    )


def main():
    race_header()
    constant(FRAMES, 1e-8)
    constant(FRAMES, 1e-6)
    constant(FRAMES, 1e-4)
    constant([END], 1e-6)
    almost_periodic()
    large()
