"""Interval arithmetic on a cell's formulas, for many boxes at once.

An interval is an array whose first axis holds the lower and the upper limit. Every result is rounded
outwards, so it holds the exact value at every point of its arguments.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy
from scipy import special
from sympy.codegen.cfunctions import expm1, log1p

from cnnsim.model.activations import Expr
from cnnsim.model.values import Array

EPSILON = float(np.finfo(float).eps)
_LARGEST = 1e308
# NumPy's and SciPy's elementary functions are accurate to a few units in the last place.
_LIBRARY_ULPS = 8
#: Increasing functions, each with the lower end of its domain.
_INCREASING: dict[Any, tuple[Callable[[Array], Array], float]] = {
    sympy.exp: (np.exp, -np.inf),
    expm1: (np.expm1, -np.inf),
    sympy.tanh: (np.tanh, -np.inf),
    sympy.sinh: (np.sinh, -np.inf),
    sympy.atan: (np.arctan, -np.inf),
    sympy.asinh: (np.arcsinh, -np.inf),
    sympy.erf: (special.erf, -np.inf),
    sympy.log: (np.log, 0),
    log1p: (np.log1p, -1),
}


def outward(limits: Array, ulps: float = 1) -> Array:
    """Widen freshly computed `limits`, in place, by their rounding error."""
    np.minimum(limits[0], _LARGEST, out=limits[0])
    np.maximum(limits[1], -_LARGEST, out=limits[1])
    error = ulps * EPSILON * np.abs(limits)
    limits[0] -= error[0]
    limits[1] += error[1]
    return limits


def add(a: Array, b: Array) -> Array:
    """The sum of two intervals."""
    return outward(a + b)


def multiply(a: Array, b: Array) -> Array:
    """The product of two intervals. Zero times an unbounded interval is zero."""
    products = a[:, None] * b[None]
    products[np.isnan(products)] = 0
    return outward(np.array([products.min(axis=(0, 1)), products.max(axis=(0, 1))]))


def reciprocal(a: Array) -> Array:
    """The reciprocal of an interval. It is unbounded if the interval contains zero."""
    straddles = (a[0] < 0) & (a[1] > 0)
    low = np.where(straddles | (a[1] == 0), -np.inf, 1 / a[1])
    return outward(np.array([low, np.where(straddles | (a[0] == 0), np.inf, 1 / a[0])]))


def total(terms: Array) -> Array:
    """The sum of intervals along the last axis."""
    error = terms.shape[-1] * EPSILON * np.abs(terms).sum(axis=-1)
    low, high = terms.sum(axis=-1)
    # A sum that overflows gives NaN here, which means no limit.
    return np.array([np.fmax(low - error[0], -np.inf), np.fmin(high + error[1], np.inf)])


def _magnitude(a: Array) -> Array:
    return np.array([np.maximum(np.maximum(a[0], -a[1]), 0), np.abs(a).max(axis=0)])


def _constant(low: float, high: float) -> Array:
    return np.array([low, high]).reshape(2, 1, 1)


class Ranges:
    """Evaluates formulas on intervals. `known` gives each symbol's interval, shaped ``(2, boxes, cells)``.

    Set `slopes` if the formulas are derivatives. A step then stands for a corner of the original function,
    and a box that only touches the corner gets the slope of its own side.
    """

    def __init__(self, known: Mapping[Expr, Array], slopes: bool = False) -> None:
        self.known, self._slopes = {e: value for e, value in known.items() if e.is_Symbol}, slopes
        #: Where a formula evaluated so far may jump, have a pole or be undefined.
        self.singular: Array = np.zeros((1, 1), bool)

    def __call__(self, expr: Expr) -> Array:
        if expr not in self.known:
            self.known[expr] = self._evaluate(expr)
        return self.known[expr]

    def _evaluate(self, expr: Expr) -> Array:
        kind = type(expr)
        if expr.is_Atom and expr.is_number and expr.is_real:
            value = _constant(float(expr), float(expr))
            return value if expr.is_Rational and sympy.Rational(float(expr)) == expr else outward(value)
        if expr.is_Add:
            return functools.reduce(add, map(self, expr.args))
        if expr.is_Mul:
            if expr.args[0] == -1:
                return -functools.reduce(multiply, map(self, expr.args[1:]))[::-1]
            return functools.reduce(multiply, map(self, expr.args))
        if expr.is_Pow:
            return self._power(self(expr.base), expr.exp)
        if kind in (sympy.Max, sympy.Min):
            return functools.reduce(np.maximum if kind is sympy.Max else np.minimum, map(self, expr.args))
        if kind in _INCREASING:
            function, start = _INCREASING[kind]
            self._mark_singular(self(expr.args[0])[0] < start)
            value = function(np.maximum(self(expr.args[0]), start))
            # Keep the upper limit positive after an underflow, since it may be multiplied by infinity.
            value[1] += 1e-300 * (kind is sympy.exp)
            return outward(value, _LIBRARY_ULPS)
        if kind is sympy.Abs:
            return _magnitude(self(expr.args[0]))
        if kind is sympy.cosh:
            return outward(np.cosh(_magnitude(self(expr.args[0]))), _LIBRARY_ULPS)
        if kind in (sympy.sin, sympy.cos):
            return _sinusoid(self(expr.args[0]), kind is sympy.sin)
        if kind in (sympy.sign, sympy.Heaviside):
            return self._step(self(expr.args[0]), -1.0 if kind is sympy.sign else 0.0)
        if kind is sympy.Piecewise:
            return self._pieces(expr)
        if kind is sympy.DiracDelta and self._slopes:
            return _constant(0.0, 0.0)
        self._mark_singular(np.ones((1, 1), bool))
        return _constant(-np.inf, np.inf)

    def _mark_singular(self, where: Array) -> None:
        self.singular = self.singular | where

    def _power(self, base: Array, exponent: Expr) -> Array:
        if exponent.is_negative:
            a = self._power(base, -exponent)
            self._mark_singular((a[0] <= 0) & (a[1] >= 0))
            return reciprocal(a)
        power = self(exponent)
        whole = (power[0] == power[1]) & (power[0] % 1 == 0)
        self._mark_singular((~whole & (base[0] < 0)) | ((power[0] <= 0) & (base[0] <= 0) & (base[1] >= 0)))
        odd = whole & (power[0] % 2 == 1)
        corners = _magnitude(base)[:, None] ** power[None]
        size = np.array([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])
        # Across zero an odd power rises from one end to the other or, if it is negative, has a pole.
        ends = np.where(power[0] > 0, np.sign(base) * np.abs(base) ** power[0], [-size[1], size[1]])
        signed = np.where(base[0] >= 0, size, np.where(base[1] <= 0, -size[::-1], ends))
        # An exponent whose interval contains an integer may be odd or even.
        unsure = ~whole & (base[0] < 0) & (np.floor(power[1]) >= power[0])
        return outward(np.where(odd, signed, np.where(unsure, [-size[1], size[1]], size)), _LIBRARY_ULPS)

    def _step(self, a: Array, below: float) -> Array:
        above, under = a[0] > 0, a[1] < 0
        if self._slopes:
            above, under = (a[0] >= 0) & (a[1] > 0), (a[1] <= 0) & (a[0] < 0)
        self._mark_singular(~above & ~under)
        return np.array([np.where(above, 1.0, below), np.where(under, below, 1.0)])

    def _pieces(self, expr: Expr) -> Array:
        limits, remaining = _constant(np.inf, -np.inf), np.ones((1, 1), bool)
        for formula, condition in expr.args:
            surely, possibly = self._truth(condition)
            # A piece that is not used in a box must not count as singular there.
            piece, used = Ranges(self.known, self._slopes), remaining & possibly
            value = piece(formula)
            self._mark_singular(used & (piece.singular | ~surely))
            joined = np.array([np.minimum(limits[0], value[0]), np.maximum(limits[1], value[1])])
            limits, remaining = np.where(used, joined, limits), remaining & ~surely
        self._mark_singular(remaining)
        return np.where(remaining, _constant(-np.inf, np.inf), limits)

    def _truth(self, condition: Expr) -> tuple[Array, Array]:
        """Whether `condition` holds at every point of each box, and whether it may hold at some point."""
        if isinstance(condition, sympy.And | sympy.Or):
            join = np.logical_and if isinstance(condition, sympy.And) else np.logical_or
            surely, possibly = zip(*map(self._truth, condition.args), strict=True)
            return functools.reduce(join, surely), functools.reduce(join, possibly)
        if isinstance(condition, sympy.Eq | sympy.Ne):
            a, b = self(condition.lhs), self(condition.rhs)
            same, apart = (a[0] >= b[1]) & (a[1] <= b[0]), (a[0] > b[1]) | (a[1] < b[0])
            return (same, ~apart) if isinstance(condition, sympy.Eq) else (apart, ~same)
        if condition.is_Relational:
            a, b = self(condition.lts), self(condition.gts)
            less = np.less_equal if "=" in condition.rel_op else np.less
            return less(a[1], b[0]), less(a[0], b[1])
        return np.full((1, 1), condition is sympy.true), np.full((1, 1), condition is not sympy.false)


def _sinusoid(a: Array, sine: bool) -> Array:
    """The range of a sine or a cosine."""
    ends = np.nan_to_num(np.sin(a) if sine else np.cos(a))
    # Measure in periods from a maximum, with a margin for the rounding of π.
    turns = a / (2 * np.pi) - 0.25 * sine
    first, last = turns[0] - 1e-15 * (1 + abs(turns[0])), turns[1] + 1e-15 * (1 + abs(turns[1]))
    low = np.where(np.floor(last - 0.5) >= first - 0.5, -1, ends.min(axis=0))
    return outward(np.array([low, np.where(np.floor(last) >= first, 1, ends.max(axis=0))]), _LIBRARY_ULPS)


def factored(expr: Expr, x: Expr) -> tuple[Expr, Expr]:
    """``a`` and ``b`` with ``expr = a + x * b``, where ``b`` is in Horner's form.

    A range is narrower when `x` occurs less often: over large x, that of ``x - x**3`` holds zero, and that
    of ``x * (1 - x**2)`` does not.
    """
    zero, a, b = sympy.S.Zero, expr, sympy.S.Zero
    if expr == x:
        a, b = zero, sympy.S.One
    elif not expr.has(x):
        pass
    elif expr.is_Add:
        a, b = (sympy.Add(*parts) for parts in zip(*(factored(term, x) for term in expr.args), strict=True))
    elif expr.is_Mul:
        first, others = expr.as_two_terms()
        (a1, b1), (a2, b2) = factored(first, x), factored(others, x)
        a, b = a1 * a2, a1 * b2 + b1 * others
    elif expr.is_Pow and expr.base == x and expr.exp.is_Integer and expr.exp > 0:
        return zero, x ** (expr.exp - 1)
    elif isinstance(expr, sympy.Max | sympy.Min):
        a = expr.func(*(horner(argument, x) for argument in expr.args), evaluate=False)
    return a, horner(b, x) if b.has(x) else b


@functools.lru_cache(maxsize=4096)
def horner(expr: Expr, x: Expr) -> Expr:
    """`expr` with the powers of `x` nested."""
    a, b = factored(expr, x)
    return a + x * b
