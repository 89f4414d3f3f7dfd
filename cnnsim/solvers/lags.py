"""The delays of a network as a solver needs them: their values, and how far back they reach."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from cnnsim.backends.history import ROUNDING
from cnnsim.model.activations import Expr, T
from cnnsim.model.breakpoints import GOLDEN
from cnnsim.model.equation import Equation
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.values import Array

# Breakpoints are followed through up to this many values of a delay that differs from cell to cell.
_MOST_FOLLOWED = 16
# How often a delay that varies is sampled to find how far back it reaches: one value, and one for each cell.
_SAMPLES, _SAMPLES_PER_CELL = 1000, 200
#: The samples may miss the peak of a delay that varies, so this multiple of the longest one is kept.
MARGIN = 2.0


@functools.cache
def outside_values(equation: Equation, couplings: tuple[int, ...]) -> tuple[Expr, ...]:
    """The input and the parameters that vary, as far as these `couplings` send them."""
    symbols = (equation.input, *equation.varying)
    return tuple(s for s in symbols if any(equation.sends[c].has(s) for c in couplings))


@functools.cache
def _sent_states(equation: Equation, couplings: tuple[int, ...]) -> range:
    sent = [
        m for m, state in enumerate(equation.states) if any(equation.sends[c].has(state) for c in couplings)
    ]
    return range(sent[0], sent[-1] + 1) if sent else range(0)


class Delay:
    """A delay of `net`, and the `couplings` that share it. It is a float, a flat array or a `Signal`."""

    def __init__(self, net: Network, couplings: tuple[int, ...]) -> None:
        equation, names = net.cell.equation, list(net.weights)
        self.net, self.couplings, self.name = net, couplings, names[couplings[0]]
        self.value, self.expr = net.delays[self.name], equation.delays[couplings[0]]
        if not isinstance(self.value, float | np.ndarray | Signal):
            raise ValueError(f"delays[{self.name!r}]: this solver does not take {self.value!r}; use simulate")
        self.varies, self.per_cell = isinstance(self.value, Signal), bool(getattr(self.value, "shape", ()))
        self.carries_state = any(equation.recurrent[c] for c in couplings)
        self.carries = outside_values(equation, couplings)
        #: The shortest range that has the indices of all the states that it carries.
        self.states = _sent_states(equation, couplings)
        #: What each of its lags starts with in `backends.history.Tables.lags`.
        self.entries = (
            0,
            int(self.carries_state),
            int(bool(self.carries)),
            self.states.start,
            self.states.stop,
            0,
        )
        #: The values through which breakpoints are followed, each a float or the formula `expr`, and for a
        #: delay that differs from cell to cell, which of them each cell has.
        self.lags: list[float | Expr] = [] if self.per_cell else [self.expr if self.varies else self.value]
        if isinstance(self.value, np.ndarray) and self.per_cell:
            distinct, self.which = np.unique(self.value, return_inverse=True)
            self.lags = distinct.tolist() if len(distinct) <= _MOST_FOLLOWED else []
        self._known: dict[float, Array] = {}
        self._samples: tuple[Sequence[float], tuple[Array, Array]] | None = None

    def forget(self) -> None:
        """Start a new run, in which a Python function may give other values."""
        self._known.clear()
        if self.varies and self.value.functions:
            self._samples = None

    def at(self, t: float) -> Array:
        """The delay at the time `t`: one number, or one for each cell."""
        if not self.varies:
            return np.asarray(self.value)
        if t not in self._known:
            if len(self._known) > (0 if self.per_cell else 16):
                self._known.clear()
            value = self.net.per_cell(self.value(t), f"delays[{self.name!r}] at t = {t:g}")
            if (least := value.min()) < -ROUNDING * abs(t):
                raise ValueError(
                    f"delays[{self.name!r}]: a delay cannot be negative, got {least:g} at t = {t:g}"
                )
            self._known[t] = np.maximum(value, 0)
        return self._known[t]

    def sampled(self, edges: Sequence[float]) -> tuple[Array, Array]:
        """Times from the first of `edges` to the last, one between any two; and the longest delay then."""
        if not self.varies:
            return np.array(edges[:1]), np.array([np.max(self.value)])
        if not self._samples or self._samples[0] != edges:
            self._samples = edges, self._sample(edges)
        return self._samples[1]

    def _sample(self, edges: Sequence[float]) -> tuple[Array, Array]:
        count = _SAMPLES_PER_CELL if self.per_cell else _SAMPLES
        shares = np.arange(count) * GOLDEN % 1
        middles = [(a + b) / 2 for a, b in itertools.pairwise(edges)]
        frames = [f.t for f in self.value.functions.values() if isinstance(f, Frames)]
        times = np.concatenate([edges[0] + shares * (edges[-1] - edges[0]), middles, edges[-1:], *frames])
        times = np.sort(times[times >= edges[0]])
        if self.per_cell or self.value.functions:
            return times, np.array([self.value(t).max() for t in times.tolist()])
        equation = self.net.cell.equation
        values = [
            times if s == T else v for s, v in zip(equation.parameters, self.net.parameters, strict=True)
        ]
        (found,) = equation.formulas((self.expr,))(values, *[0.0] * len(equation.variables))
        return times, np.broadcast_to(np.nan_to_num(found, posinf=0), times.shape)


def delays_of(net: Network) -> list[Delay]:
    """The distinct delays of `net`. Those of the state that are the same in all cells come first."""
    equation, groups = net.cell.equation, dict[tuple[Expr, bool], list[int]]()
    for c, name in enumerate(net.weights):
        if name in (net.state_delays if equation.recurrent[c] else net.delays):
            groups.setdefault((equation.delays[c], equation.recurrent[c]), []).append(c)
    delays = [Delay(net, tuple(couplings)) for couplings in groups.values()]
    return sorted(delays, key=lambda delay: delay.per_cell or not delay.carries_state)
