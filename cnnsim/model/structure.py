"""Proves how an activation grows on x > 0, from the form of its expression and never by sampling."""

import math
from typing import NamedTuple

import sympy
from sympy.codegen.cfunctions import expm1, log1p

from cnnsim.model.activations import Expr


class Elasticity(NamedTuple):
    """f is continuous and positive on x > 0, with ``low <= x f'(x) / f(x) <= high``.

    So f never falls if ``low >= 0``, and f(x)/x never rises if ``high <= 1``.
    """

    low: float
    high: float

    def times(self, low: float, high: float) -> "Elasticity":
        """The product with any number between `low` and `high`."""
        ends = [a * b if a and b else 0.0 for a in self for b in (low, high)]
        return Elasticity(min(ends), max(ends))


def elasticity(f: Expr, x: Expr, positive: frozenset[Expr]) -> Elasticity | None:
    """Bounds for `f`, given that `x` and the symbols in `positive` are above zero; None if none follow."""

    def of(e: Expr) -> Elasticity | None:
        return elasticity(e, x, positive)

    def hull(parts: list[Elasticity | None]) -> Elasticity | None:
        known = [part for part in parts if part]
        if not known or len(known) < len(parts):
            return None
        return Elasticity(min(part.low for part in known), max(part.high for part in known))

    def scaled(e: Expr, low: float, high: float) -> Elasticity | None:
        return (inner := of(e)) and inner.times(low, high)

    if f == x:
        return Elasticity(1, 1)
    if f in positive or (f.is_number and f.is_positive):
        return Elasticity(0, 0)
    if f.is_Mul:
        sign, factors = f.as_coeff_mul()
        falling = [g for g in factors if isinstance(g, expm1) and of(-g.args[0])]
        if sign * (-1) ** len(falling) < 0:
            return None
        # 1 - exp(-g) is concave in g and starts from zero, like tanh below.
        parts = [scaled(-g.args[0], 0, 1) if g in falling else of(g) for g in factors]
        known = [part for part in parts if part]
        return Elasticity(*map(sum, zip(*known, strict=True))) if len(known) == len(parts) else None
    if f.is_Add or isinstance(f, sympy.Min | sympy.Abs):
        return hull([of(g) for g in f.args])
    if isinstance(f, sympy.Max):
        return hull([of(g) for g in f.args if not (g.is_number and g <= 0)])
    if f.is_Pow and f.exp.is_number and f.exp.is_real:
        return scaled(f.base, float(f.exp), float(f.exp))
    if isinstance(f, sympy.tanh | sympy.atan | log1p):
        return scaled(f.args[0], 0, 1)
    if isinstance(f, sympy.sign):
        return scaled(f.args[0], 0, 0)
    if isinstance(f, expm1):
        return scaled(f.args[0], 1, math.inf)
    if isinstance(f, sympy.exp):
        return scaled(f.args[0], 0, math.inf) or scaled(-f.args[0], -math.inf, 0)
    return None
