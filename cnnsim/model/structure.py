"""Recognises the form of a cell's equation, for the theorems, solvers, noise, power and circuits.

The form is read from the formulas and not from the cell's class, so a user's own cell qualifies like a
built-in one. Nothing is established by sampling a function.
"""

import functools
import itertools
import math
from textwrap import shorten
from typing import NamedTuple

import numpy as np
import sympy
from sympy.codegen.cfunctions import expm1, log1p
from sympy.functions.elementary.piecewise import ExprCondPair

from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation, derivative
from cnnsim.model.network import Network
from cnnsim.model.values import Array

# No cell has a conductance this large. In (u - v) / tau the terms are volts, so tau is not a capacitance.
_MAX_SIEMENS = 0.1


class CoupledForm(NamedTuple):
    """``dx/dt = drive - decay * x + Σ (gain - shunt * x) * s``, over the sums s of the neighbours' states.

    Shunting cells have ``gain = 0``, and Chua-Yang cells have ``shunt = 0``. Each coefficient is an
    expression of the parameters, the input and the sums of inputs.
    """

    #: The indices of the couplings that carry the neighbours' states. Each has one shunt and one gain.
    couplings: tuple[int, ...]
    drive: Expr
    decay: Expr
    shunts: tuple[Expr, ...]
    gains: tuple[Expr, ...]


@functools.cache
def coupled_form(equation: Equation, rate: Expr | None = None) -> CoupledForm | None:
    """The form on which the convergence theorems rest, or None if the cell's rate, or `rate`, has another."""
    recurrent = tuple(c for c, carries_state in enumerate(equation.recurrent) if carries_state)
    if len(equation.states) > 1 or any(equation.sends[c].has(equation.input) for c in recurrent):
        return None
    (x,), sums = equation.states, [equation.sums[c] for c in recurrent]
    rate = equation.rates[0] if rate is None else rate
    # A derivative does not reveal a jump, so x and the sums may appear only in sums and products. A Piecewise
    # is allowed if its conditions contain none of them.
    plain = (sympy.Add, sympy.Mul, sympy.Symbol, sympy.Piecewise, ExprCondPair)
    if not all(isinstance(e, plain) for e in sympy.preorder_traversal(rate) if e.has(x, *sums)):
        return None
    if rate.diff(x).has(x) or any(rate.diff(s).has(*sums) for s in sums):
        return None
    zero = dict.fromkeys((x, *sums), sympy.S.Zero)
    shunts = tuple((-rate.diff(x, s)).xreplace(zero) for s in sums)
    gains = tuple(rate.diff(s).xreplace(zero) for s in sums)
    return CoupledForm(recurrent, rate.xreplace(zero), (-rate.diff(x)).xreplace(zero), shunts, gains)


@functools.cache
def limited_form(equation: Equation) -> tuple[CoupledForm, Expr] | None:
    """The form of F and the sharpness k, if the rate is F limited to the range from -k (1 + x) to k (1 - x).

    That is a full-range cell. It may use `clip`, or subtract what exceeds each limit as `FullRange` does.
    """
    x, rate = equation.states[0], equation.rates[0]
    tops, bottoms = (
        [e for e in sympy.Add.make_args(-rate) if isinstance(e, f)] for f in (sympy.Max, sympy.Min)
    )
    readings = []
    if len(tops) == len(bottoms) == 1 and all(len(e.args) == 2 and 0 in e.args for e in (*tops, *bottoms)):
        free = rate + tops[0] + bottoms[0]
        readings.append((free, free - sum(bottoms[0].args), free - sum(tops[0].args)))
    if isinstance(rate, sympy.Max) and len(rate.args) == 2:
        for low, inner in itertools.permutations(rate.args):
            if isinstance(inner, sympy.Min) and len(inner.args) == 2:
                readings += [(free, low, high) for free, high in itertools.permutations(inner.args)]
    for free, low, high in readings:
        k = sympy.expand_mul(high).xreplace({x: sympy.S.Zero})
        limits = sympy.expand_mul(high - k * (1 - x)) == sympy.expand_mul(low + k * (1 + x)) == 0
        if limits and not k.has(*equation.variables) and (form := coupled_form(equation, free)):
            return form, k
    return None


@functools.cache
def is_shunting(equation: Equation) -> bool:
    """Whether the rate is one drive minus a multiple of the state, so that no terms cancel near zero.

    The multiple may be any function, so this covers more cells than `coupled_form` does.
    """
    x, *others = equation.states
    recurrent = (s for s, carries in zip(equation.sums, equation.recurrent, strict=True) if carries)
    drives = [t for t in equation.terms[0] if x not in (f.as_base_exp()[0] for f in sympy.Mul.make_args(t))]
    return not others and len(drives) <= 1 and not sympy.Tuple(*drives).has(x, *recurrent)


@functools.cache
def saturated_slopes(equation: Equation) -> tuple[Expr, ...]:
    """The derivative of each rate by its own state, where every clip in the rate is saturated."""
    slopes = sympy.Tuple(*equation.own_slopes[:: len(equation.states) + 1])
    switches = (part for part in slopes.atoms(sympy.Piecewise) if part.has(*equation.states))
    return tuple(slopes.xreplace({switch: switch.args[-1].expr for switch in switches}))


class WrongForm(ValueError):
    """The equation does not have the required form. The message is a clause that says what is needed."""


def shunting_coefficients(net: Network) -> list[Array]:
    """Each cell's gain, offset, decay, shunt and slope in the linear shunting equation.

    That is ``dx/dt = gain u + offset - (decay + shunt Σ w slope_j x_j) x``, for states that are never
    negative. Raises `WrongForm` if `net` has another equation.
    """
    equation = net.cell.equation
    if len(equation.states) != 1 or len(equation.sums) != 1:
        raise WrongForm(f"it needs a shunting cell, not {type(net.cell).__name__}")
    (x,), (s,), (rate,), (send,) = equation.states, equation.sums, equation.rates, equation.sends
    terms = [equation.input, sympy.S.One, x, x * s]
    gain, offset, own, shunt = _coefficients(net, rate, terms, "a shunting cell, u - (a + s) x")
    unrectified = send.replace(lambda e: isinstance(e, sympy.Max) and 0 in e.args, lambda e: sum(e.args))
    (slope,) = _coefficients(net, unrectified, [x], "recurrent inhibition with a linear activation")
    return [gain, offset, -own, -shunt, slope]


def chua_yang_coefficients(net: Network) -> list[Array]:
    """Each cell's gain, offset, decay, bias, a and b in the Chua-Yang equation.

    That is ``dx/dt = bias - decay x + a Σ A clip(x_j) + b Σ B (gain_j u_j + offset_j)``. Raises `WrongForm`
    if `net` has another equation.
    """
    equation = net.cell.equation
    if len(equation.states) != 1 or len(equation.sends) != 2 or not equation.is_clip(equation.sends[0]):
        raise WrongForm(f"it needs a Chua-Yang cell, but {type(net.cell).__name__} sends {equation.sends}")
    terms = [*equation.states, sympy.S.One, *equation.sums]
    own, *others = _coefficients(net, equation.rates[0], terms, "a Chua-Yang cell")
    terms = [equation.input, sympy.S.One]
    return [*_coefficients(net, equation.sends[1], terms, "weights on the plain input"), -own, *others]


def _coefficients(net: Network, expr: Expr, terms: list[Expr], needs: str) -> list[Array]:
    """Each cell's coefficient of each of `terms` in `expr`. Any other term must be zero in all cells."""
    found: dict[Expr, Expr] = dict.fromkeys(terms, sympy.S.Zero)
    for term in sympy.Add.make_args(sympy.expand_mul(expr)):
        factor, signal = term.as_independent(*net.cell.equation.variables, as_Add=False)
        found[signal or sympy.S.One] = found.get(signal or sympy.S.One, 0) + factor
    values = [np.broadcast_to(value, net.size) for value in net.evaluate(tuple(found.values()))]
    if any(value.any() for value in values[len(terms) :]):
        raise WrongForm(f"it needs {needs}, but the cell has {shorten(str(expr), 100)}")
    return values[: len(terms)]


def capacitance_of(net: Network, state: int) -> Expr | None:
    """The capacitance of a physical cell's `state`, in farads, or None if it is unknown or not positive.

    A declared capacitance may depend on the states. If the cell only defines ``rate``, the capacitance is
    inferred from what divides the rate, and is constant.
    """
    if not net.cell.physical:
        return None
    equation = net.cell.nominal.equation.unlimited or net.cell.nominal.equation
    found = equation.capacitances[state] if equation.capacitances else _inferred_capacitance(equation, state)
    if found is None:
        return None
    farads, slope = net.evaluate((found, equation.own_slopes[state * (len(equation.states) + 1)]))
    # (u - a v) / tau has the form of (u - g v) / c. Only the name, or a plausible conductance, tells which.
    named = equation.capacitances or any(symbol.name[0] in "cC" for symbol in found.free_symbols)
    plausible = named or not (abs(slope) * farads >= _MAX_SIEMENS).any()
    return found if plausible and (farads > 0).all() else None


@functools.cache
def _inferred_capacitance(equation: Equation, state: int) -> Expr | None:
    """What the rate is divided by, if that leaves a sum of currents and there is no other reading."""

    def split(product: Expr, symbols: tuple[Expr, ...]) -> tuple[Expr, Expr]:
        return tuple(product.as_independent(*symbols, as_Add=False))

    # Write the rate as number * common * total, where `common` is the parameters that all terms share.
    outer, total = split(equation.written[0][state], equation.variables)
    inner, total = split(sympy.factor_terms(total, clear=False), equation.variables)
    (number, outer), (spread, inner) = split(outer, equation.parameters), split(inner, equation.parameters)
    common, total = outer * inner, spread * total
    gain, divisor = (common, sympy.S.One) if common.is_Add else common.as_numer_denom()
    # In (u - g v) / (c (1 + v²)) the capacitance may be c, or may depend on the voltage.
    ambiguous = total.is_Mul and total.has(equation.input) and sympy.denom(total).has(*equation.states)
    if divisor.is_number or ambiguous:
        return None
    terms = [split(term, equation.variables) for term in sympy.Add.make_args(sympy.expand_mul(gain * total))]
    numeric = [(abs(float(factor)), signal) for factor, signal in terms if factor.is_number]
    drives = (equation.input, *equation.sums)
    if any(size >= _MAX_SIEMENS and signal != 1 and not signal.has(*drives) for size, signal in numeric):
        return None
    # SymPy distributes a number over a sum, as in (u - g v) / 4 / c, so factor out one that all terms share.
    numbers = {abs(float(split(factor, equation.parameters)[0])) for factor, _ in terms}
    shared = min(numbers) if len(numbers) == 1 else 1.0
    scale = abs(number) * (1 if shared == 1 else shared)
    # A number belongs to the capacitance only if that leaves the input, in amperes, with no factor.
    plain_input = any(size == shared and signal.has(equation.input) for size, signal in numeric)
    return divisor / scale if plain_input or (scale == 1 and min(numbers) == 1) else None


@functools.cache
def currents(equation: Equation, state: int, capacitance: Expr) -> tuple[Expr, ...]:
    """The currents into the `capacitance` of `state`: as the cell declares them, or else from its rate."""
    if equation.currents:
        return tuple(sympy.Add.make_args(equation.currents[state]))
    parts = sympy.Add.make_args(equation.rates[state])
    return tuple(current for part in parts for current in sympy.Add.make_args(part * capacitance))


def conductance(equation: Equation, capacitance: Expr) -> Expr:
    """The magnitude of a one-state cell's small-signal conductance, with its neighbour sums held fixed."""
    (v,), (rate,), (slope,) = equation.states, equation.rates, equation.own_slopes
    # The current is rate * capacitance, and both may depend on v.
    relative_change = derivative(capacitance, v) / capacitance
    return sympy.Abs(slope + rate * relative_change, evaluate=False) * capacitance


def is_continuous(f: Expr, x: Expr) -> bool:
    """Whether `f` is proven continuous for all real `x`, so that it has no pole, root or logarithm."""
    continuous: tuple[type, ...] = (sympy.Max, sympy.Min, sympy.Abs, sympy.tanh, sympy.atan)
    continuous += (sympy.exp, expm1, sympy.sin, sympy.cos, sympy.Add, sympy.Mul, sympy.Symbol)
    return all(
        isinstance(e, continuous)
        or (e.is_Pow and (e.base.is_positive or (e.exp.is_integer and e.exp.is_positive)))
        for e in sympy.preorder_traversal(f)
        if e.has(x)
    )


def is_even(f: Expr, x: Expr) -> bool:
    """Whether the formula `f` stays the same when `x` changes sign."""
    return bool(f.xreplace({x: -x}) == f)


class Elasticity(NamedTuple):
    """States that f is continuous and positive on x > 0, with ``low <= x f'(x) / f(x) <= high``.

    So f never falls if ``low >= 0``, and f(x)/x never rises if ``high <= 1``.
    """

    low: float
    high: float

    def times(self, low: float, high: float) -> "Elasticity":
        """The bounds after multiplying by any number between `low` and `high`."""
        ends = [a * b if a and b else 0.0 for a in self for b in (low, high)]
        return Elasticity(min(ends), max(ends))


@functools.cache
def elasticity(f: Expr, x: Expr, positive: frozenset[Expr]) -> Elasticity | None:
    """Bounds on the growth of `f`, given that `x` and the symbols in `positive` are above zero.

    Returns None if no bounds follow from the formula.
    """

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
