"""Expressions of a cell's variables, made ready for numbers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy
import sympy
from sympy.printing.numpy import NumPyPrinter

from cnnsim.model.activations import Expr
from cnnsim.model.values import Array


def hoist(expr: Expr, parameters: frozenset[Expr], constants: dict[Expr, Expr]) -> Expr:
    """Replace each part of `expr` that holds parameters only by a symbol, recorded in `constants`.

    Such parts are then worked out once, and a difference such as ``v_shunt - v_rest`` cancels before a
    small state is added to it.
    """
    if not expr.free_symbols & parameters:
        return expr
    if isinstance(expr, sympy.Expr) and expr.free_symbols <= parameters:
        return constants.setdefault(expr, sympy.Symbol(f"_c{len(constants)}", real=True))
    args = expr.args
    if expr.is_Add or expr.is_Mul:
        fixed = [arg for arg in args if arg.free_symbols <= parameters]
        args = [expr.func(*fixed), *(arg for arg in args if arg not in fixed)]
    return expr.func(*(hoist(arg, parameters, constants) for arg in args))


def derivative(expr: Expr, symbol: Expr) -> Expr:
    """The derivative, taken as zero at a jump and as its flat side at a corner."""
    result = sympy.diff(expr, symbol).replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
    result = result.replace(sympy.Derivative, lambda *_: sympy.S.Zero)
    return result.replace(sympy.Heaviside, lambda x, *_: sympy.Piecewise((1, x > 0), (0, True)))


class _Printer(NumPyPrinter):  # type: ignore[misc]
    def _print_Float(self, expr: Expr) -> str:
        return repr(float(expr))

    def _special(self, expr: Expr) -> str:
        return f"scipy.special.{type(expr).__name__}({self._print(expr.args[0])})"

    # NumPy has none of these, and the inherited versions take single numbers only.
    _print_erf = _print_erfc = _print_gamma = _print_loggamma = _print_factorial = _special


def _numpy_function(arguments: Sequence[Expr], exprs: Sequence[Expr]) -> Callable[..., list[Any]]:
    modules = [{"numpy": np, "scipy": scipy, "functools": functools}]
    try:
        function: Callable[..., list[Any]] = sympy.lambdify(
            arguments, list(exprs), modules, _Printer({"strict": True}), use_imps=False, docstring_limit=0
        )
    except NotImplementedError as error:
        raise unsupported(error) from None
    return function


def unsupported(error: NotImplementedError) -> ValueError:
    """The error for an equation with a function that a SymPy printer does not know."""
    name = str(error).splitlines()[0].rpartition(": ")[2]
    return ValueError(
        f"the cell's equation uses {name}, which cannot be computed; write it with simpler functions"
    )


class Formulas:
    """Expressions over `variables` and `parameters`, with their constant parts hoisted."""

    def __init__(self, exprs: Sequence[Expr], variables: Sequence[Expr], parameters: Sequence[Expr]) -> None:
        constants: dict[Expr, Expr] = {}
        self.exprs = tuple(hoist(expr, frozenset(parameters), constants) for expr in exprs)
        self.variables = tuple(variables)
        self.constant_symbols = tuple(constants.values())
        self._constants = _numpy_function(parameters, list(constants))

    def constants(self, parameters: Sequence[Array]) -> list[Array]:
        """Values of `constant_symbols`."""
        with np.errstate(all="ignore"):
            return self._constants(*parameters)

    @functools.cached_property
    def _function(self) -> Callable[..., list[Any]]:
        return _numpy_function(self.variables + self.constant_symbols, self.exprs)

    def __call__(self, parameters: Sequence[Array], *variables: Any) -> list[Array]:
        """Evaluate with NumPy. A result is a scalar if all that it depends on is."""
        constants = self.constants(parameters)
        with np.errstate(all="ignore"):
            return [np.asarray(value, dtype=float) for value in self._function(*variables, *constants)]
