"""Where a run must be cut, and how long its steps may be, so that it misses nothing in a formula of time.

A formula can only hide a pulse, a jump or a fast swing inside a function such as exp, sin, sign or 1/x. So
the argument of each is followed, innermost first. The run is cut where the function has a jump or a corner,
and a step may only move the argument a little way while the function responds to it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy.codegen.cfunctions import expm1

from cnnsim.model.activations import Expr, T
from cnnsim.model.equation import Formulas
from cnnsim.model.values import Array

#: Times that differ by less than this share are one breakpoint, and a piece is read this far inside its ends.
RESOLUTION = 1e-13
MOST_CUTS, MOST_STEPS = 1_000_000, 1e9
#: How far a step may move the argument of sin or exp. No gap between the stages then reaches half a period.
_REACH = 4.0
#: exp and tanh are flat, or overflow the state, where their argument is beyond this size.
_WINDOW = 50.0
#: A cut costs about as much as this many steps.
_CUT_COST = 30
_SHARES, _BATCH = np.linspace(0, 1, 5), 100_000


class Limits(NamedTuple):
    """The `edges` of the pieces of a run, and the longest step in each piece."""

    edges: Array
    steps: Array
    #: False if a formula may still have a corner or a pulse, which is then left to the error control.
    complete: bool = True

    @classmethod
    def cut(cls, start: float, end: float, times: Any = (), step: float = math.inf) -> "Limits":
        """Cuts at those of `times` that lie between `start` and `end`, and one limit for all steps."""
        inner = np.sort(np.asarray(times, float))
        inner = inner[(inner > start) & (inner < end * (1 - RESOLUTION))]
        inner = inner[np.diff(inner, prepend=start) > RESOLUTION * inner] if inner.size else inner
        if inner.size > MOST_CUTS:
            raise _too_fast(end)
        return cls(np.concatenate([[start], inner, [end]]), np.full(inner.size + 1, step))

    def at(self, t: Array) -> Array:
        """The longest step at each of the times `t`."""
        return np.asarray(self.steps[self.edges[1:-1].searchsorted(t)])

    def __and__(self, other: "Limits") -> "Limits":
        edges = max(self.edges, other.edges, key=len)
        if min(len(self.edges), len(other.edges)) > 2:
            edges = Limits.cut(edges[0], edges[-1], np.concatenate([self.edges, other.edges])).edges
        middles = (edges[:-1] + edges[1:]) / 2
        return Limits(
            edges, np.minimum(self.at(middles), other.at(middles)), self.complete and other.complete
        )

    def grid(self, share: float, most: float = math.inf) -> tuple[Array, Array]:
        """The starts and ends of about `most` intervals at most, each up to this `share` of a step long."""
        first, last = self.edges[:-1] * (1 + RESOLUTION), self.edges[1:] * (1 - RESOLUTION)
        counts = (last - first).clip(0) / (share * self.steps)
        counts = np.ceil(counts * min(1, most / max(counts.sum(), 1))).clip(1)
        if counts.sum() > 10 * MOST_CUTS:
            raise _too_fast(self.edges[-1])
        piece = np.repeat(np.arange(len(counts)), counts.astype(int))
        width, index = (
            ((last - first) / counts)[piece],
            np.arange(len(piece)) - (counts.cumsum() - counts)[piece],
        )
        return first[piece] + index * width, first[piece] + (index + 1) * width


def _too_fast(end: float) -> ValueError:
    return ValueError(
        f"a formula of time swings or jumps too often to follow up to t_end = {end:g}, which would take over "
        f"{MOST_CUTS:,} breakpoints or {MOST_STEPS:.0e} steps; check its units, or use a shorter t_end"
    )


def step_limits(exprs: Sequence[Expr], values: Mapping[Expr, Array], start: float, end: float) -> Limits:
    """The limits for `exprs` from `start` to `end`. `values` has the symbols that are constant in a run."""
    free, known = Limits.cut(start, end), frozenset(values)

    @functools.cache
    def visit(node: _Node) -> Limits:
        limits = functools.reduce(Limits.__and__, map(visit, node.parts), free)
        for rule in node.rules:
            limits &= _follow(rule, values, limits)
        return limits._replace(
            steps=limits.steps * node.narrowing, complete=limits.complete and node.complete
        )

    limits = visit(_node(sympy.Tuple(*exprs), known))
    if (np.diff(limits.edges) / limits.steps).sum() > MOST_STEPS:
        raise _too_fast(end)
    return limits


class _Rule(NamedTuple):
    """What a function needs of its argument.

    The `kind` is ``"swing"`` (it always responds), ``"window"`` (it responds near zero), ``"pole"`` (it
    responds to the logarithm), ``"zero"`` (it jumps or bends there) or ``"abs"`` (it only bends there).
    """

    kind: str
    #: The argument, as a function of the time and the `symbols`; its slope instead if it is `linear`.
    formula: Formulas
    symbols: tuple[Expr, ...]
    linear: bool


class _Node(NamedTuple):
    """A part of a formula: the parts inside it, and the rules of its own function."""

    parts: tuple["_Node", ...]
    rules: tuple[_Rule, ...]
    #: A high power makes its base's peaks narrower by this factor.
    narrowing: float
    complete: bool


@functools.lru_cache(maxsize=4096)
def _node(expr: Expr, known: frozenset[Expr]) -> _Node:
    parts = (_node(arg, known) for arg in expr.args if arg.has(T))
    rules, complete = [], True
    for kind, argument in _arguments(expr):
        if not argument.has(T):
            continue
        symbols = tuple(sorted(argument.free_symbols - {T}, key=str))
        if not known.issuperset(symbols):
            complete = False
            continue
        linear = kind == "swing" and bool(argument.is_polynomial(T)) and not argument.diff(T).has(T)
        formula = Formulas([argument.diff(T) if linear else argument], [T, *symbols], [])
        rules.append(_Rule(kind, formula, symbols, linear))
    high = expr.is_Pow and expr.exp.is_number and expr.exp > 4
    needed = tuple(p for p in parts if p.parts or p.rules or not p.complete)
    if len(needed) == 1 and not rules and not high and complete:
        return needed[0]
    return _Node(needed, tuple(rules), 2 / math.sqrt(expr.exp) if high else 1.0, complete)


def _arguments(expr: Expr) -> Iterator[tuple[str, Expr]]:
    """The kind and the argument of each rule of the outermost function."""
    args = expr.args
    if isinstance(expr, sympy.sin | sympy.cos | sympy.tan):
        yield "swing", args[0]
        if isinstance(expr, sympy.tan):
            yield "pole", sympy.cos(args[0])
    elif isinstance(expr, sympy.exp | expm1 | sympy.tanh | sympy.sinh | sympy.cosh | sympy.erf | sympy.erfc):
        yield "window", args[0]
    elif isinstance(expr, sympy.atan):
        yield "pole", 1 + args[0] ** 2
    elif expr.is_Pow and expr.exp.has(T):
        yield "window", expr.exp * sympy.log(abs(expr.base))
    elif expr.is_Pow and not expr.exp.is_nonnegative:
        yield "pole", expr.base
    elif isinstance(expr, sympy.Abs | sympy.sign | sympy.Heaviside):
        yield "abs" if isinstance(expr, sympy.Abs) else "zero", args[0]
    elif isinstance(expr, sympy.Max | sympy.Min) or expr.is_Relational:
        yield from (("zero", a - b) for a, b in itertools.combinations(args, 2))
    elif isinstance(expr, sympy.floor | sympy.ceiling | sympy.frac | sympy.Mod):
        phase = sympy.pi * (args[0] / args[1] if isinstance(expr, sympy.Mod) else args[0])
        yield from (("swing", phase), ("zero", sympy.sin(phase, evaluate=False)))


def _follow(rule: _Rule, values: Mapping[Expr, Array], inner: Limits) -> Limits:
    """The limits that one `rule` adds to the `inner` ones, within which its argument is smooth."""
    start, end, given = inner.edges[0], inner.edges[-1], [values[symbol] for symbol in rule.symbols]
    if rule.linear:
        slope = float(np.abs(rule.formula([], 0.0, *given)[0]).max())
        return Limits.cut(start, end, step=_REACH / slope if slope > 0 else math.inf)
    cases, limits = _distinct(given), Limits.cut(start, end)
    if rule.kind == "abs" and len(cases) > 64:
        # A cut for each cell's corners would cost more than a tighter tolerance does.
        return limits._replace(complete=False)

    def argument(t: Array, case: Array) -> Array:
        return np.broadcast_to(rule.formula([], t, *cases[case].T[..., None])[0], t.shape)

    starts, ends = inner.grid(0.5)
    for first in range(0, total := len(cases) * len(starts), _BATCH):
        case, k = np.divmod(np.arange(first, min(first + _BATCH, total)), len(starts))
        limits &= _search(rule.kind, argument, (starts[k], ends[k], case), start, end)
    return limits


def _distinct(arrays: Sequence[Array]) -> Array:
    """One row for each different combination of values that the cells have."""
    if not arrays:
        return np.empty((1, 0))
    rows = np.stack([array.ravel() for array in np.broadcast_arrays(*arrays)], axis=1)
    if len(rows) > 1:
        rows = rows[np.lexsort(rows.T)]
        rows = rows[np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]]
    return rows


Argument = Callable[[Array, Array], Array]


@np.errstate(all="ignore")
def _search(kind: str, argument: Argument, intervals: tuple[Array, ...], start: float, end: float) -> Limits:
    """Divide the `intervals`, each with its case, until five samples show what the argument does in each."""
    (a, b, case), cuts, leaves = intervals, [np.empty(0)], [np.empty((3, 0))]
    while a.size:
        t = a[:, None] + (b - a)[:, None] * _SHARES
        v = argument(t, case).clip(-1e30, 1e30)
        rise = np.diff(v)
        slope, bend = np.abs(rise).max(axis=1), np.abs(np.diff(rise)).max(axis=1)
        # A parabola leaves its samples' range by an eighth of the bend at most.
        low, high = v.min(axis=1) - bend, v.max(axis=1) + bend
        if kind in ("zero", "abs"):
            active, clear = (low <= 0) & (high >= 0) & (slope > 0), bend < slope / 4
            if (crosses := active & clear & (np.sign(v[:, 0]) != np.sign(v[:, -1]))).any():
                cuts.append(_roots(argument, t[crosses], v[crosses], case[crosses]))
        else:
            reach = np.maximum(low, -high).clip(0) if kind == "pole" else _REACH
            active = (slope > 0) & ((low < _WINDOW) & (high > -_WINDOW) | (kind != "window"))
            clear = high - low <= 3 * reach
            leaves.append(np.stack([a, b, reach * (b - a) / (4 * slope)])[:, active & clear])
        open_, narrow = active & ~clear, b - a < 1e-9 * b + 1e-15 * end
        cuts.append(t[open_ & narrow & (a > start * (1 + 1e-8) + 1e-14 * end), 2])
        open_ &= ~narrow
        a, b, case = t[open_, :-1].ravel(), t[open_, 1:].ravel(), np.repeat(case[open_], 4)
        if a.size > 4 * MOST_CUTS:
            raise _too_fast(end)
    a, b, steps = np.hstack(leaves)
    return Limits.cut(start, end, np.concatenate(cuts)) & _painted(a, b, steps, start, end)


def _roots(argument: Argument, t: Array, v: Array, case: Array) -> Array:
    """The zero in each row of samples that is nearly straight, by the secant method."""
    old, new, before, value = t[:, :1], t[:, -1:], v[:, :1], v[:, -1:]
    for _ in range(16):
        move = np.where(value == before, 0, value * (new - old) / (value - before))
        old, new = new, (new - move).clip(t[:, :1], t[:, -1:])
        if (np.abs(move) <= 1e-15 * new).all():
            break
        before, value = value, argument(new, case)
    return np.asarray(new[:, 0])


def _painted(a: Array, b: Array, steps: Array, start: float, end: float) -> Limits:
    """Few pieces, whose limits are below the `steps` of all the intervals from `a` to `b` that they meet."""
    needed = steps < end - start
    if not needed.any():
        return Limits.cut(start, end)
    a, b, steps = a[needed], b[needed], 2 ** np.floor(np.log2(steps[needed]))
    edges = Limits.cut(start, end, np.concatenate([a, b])).edges
    middles, finest = (edges[:-1] + edges[1:]) / 2, np.full(len(edges) - 1, np.inf)
    for step in np.unique(steps)[::-1]:
        begun, ended = (np.sort(side[steps == step]).searchsorted(middles) for side in (a, b))
        finest[begun > ended] = step
    (changes,) = np.nonzero(np.r_[True, finest[1:] != finest[:-1]])
    starts, limits = [start], [float(finest[0])]
    runs = itertools.pairwise([*edges[changes].tolist(), end])
    for (first, last), step in zip(runs, finest[changes].tolist(), strict=True):
        apart = (first - starts[-1]) / limits[-1] + (last - first) / step
        if (last - starts[-1]) / min(step, limits[-1]) < apart + _CUT_COST:
            limits[-1] = min(step, limits[-1])
        else:
            starts.append(first)
            limits.append(step)
    return Limits(np.array([*starts, end]), np.array(limits))
