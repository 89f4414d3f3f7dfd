"""Bounds the rounding error of a network's coefficients, including that from cancellation."""

import math

import numpy as np
import sympy

from cnnsim.model.activations import Expr
from cnnsim.model.equation import derivative
from cnnsim.model.values import Array
from cnnsim.solvers.steady.bilinear import Bilinear

#: The unit roundoff of float64.
UNIT = 2.0**-53


def roundings(form: Bilinear, expr: Expr) -> float:
    """A bound on the relative error in any cell, in `UNIT`s, of an expression that contains no state.

    Only sums and functions of rounded values can magnify an error, so only those are evaluated.
    """
    equation = form.net.cell.equation
    if expr in equation.sums:
        return _of_sum(form, equation.sums.index(expr))
    if expr.is_Atom:
        return 0 if expr.is_Symbol or expr.is_Integer else 1
    if not all(isinstance(arg, sympy.Expr) for arg in expr.args):
        return math.inf
    errors = [roundings(form, arg) for arg in expr.args]
    if expr.is_Mul:
        return sum(errors) + len(errors) - 1 - bool(expr.args[0] == -1)
    if isinstance(expr, sympy.Max | sympy.Min | sympy.Abs):
        return max(errors)
    if expr.is_Add:
        if errors == [0, 0] and expr.free_symbols <= {*equation.parameters}:
            return 1
        terms = form.evaluate(expr.args)
        mixed = any(term.min() < 0 for term in terms)
        return (max(errors) + len(terms)) * (_ratio(sum(map(np.abs, terms)), sum(terms)) if mixed else 1)
    # Library functions are accurate to a few units in the last place.
    total, z = 8.0, sympy.Dummy(real=True)
    for k, (arg, error) in enumerate(zip(expr.args, errors, strict=True)):
        if error and isinstance(expr, sympy.sign | sympy.Heaviside | sympy.floor | sympy.ceiling | sympy.Mod):
            return math.inf
        if error:
            slope = derivative(expr.func(*expr.args[:k], z, *expr.args[k + 1 :]), z).xreplace({z: arg})
            total += error * _ratio(*form.evaluate((arg * slope, expr)))
    return total


def _of_sum(form: Bilinear, coupling: int) -> float:
    net = form.net
    weights, send = list(net.weights.values())[coupling], net.cell.equation.sends[coupling]
    if not weights.values.any():
        return 0
    (signal,), clamped = form.evaluate((send,)), net.clamped[coupling]
    error = roundings(form, send) + weights.fan_in + 1
    if min(weights.values.min(), signal.min(), clamped.min(initial=0)) >= 0:
        return error
    sizes = np.broadcast_to(np.abs(signal), net.size), np.abs(clamped)
    return error * _ratio(weights.with_values(np.abs(weights.values)).apply(*sizes), form.sums[coupling])


def _ratio(size: Array | float, value: Array | float) -> float:
    """The largest |size / value|, where 0/0 is 0."""
    with np.errstate(all="ignore"):
        ratios = np.where(size == 0, 0, np.abs(np.divide(size, value)))
    return math.inf if np.isnan(worst := float(ratios.max())) else worst


def unpacking(form: Bilinear, x: Array) -> Array:
    """A bound on the absolute error of adding the resting value to the packed state `x`."""
    (rest,), (formula,) = form.net.rest, form.net.cell.equation.rest
    own = roundings(form, formula) * np.abs(rest)
    return np.asarray(UNIT * (own + np.where((x == 0) | (rest == 0), 0, 1.01 * np.abs(x + rest))))


def unpacked_bound(form: Bilinear, x: Array, bound: float) -> float:
    """The relative error `bound` of the packed state `x`, widened to hold for the state that users see."""
    if bound == math.inf or not form.net.rest[0].any():
        return bound
    return bound + (1 + bound) * _ratio(unpacking(form, x), x)
