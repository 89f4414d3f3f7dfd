"""Names, comments and numbers that ngspice reads as they are meant.

SymPy expressions in the language of ngspice's B sources.
"""

import functools
import re
import textwrap
import unicodedata
from collections.abc import Iterable
from typing import SupportsFloat

import sympy

from cnnsim.model.activations import Expr


class Names:
    """Hands out ASCII names that stay distinct when ngspice folds them to lower case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, wish: str) -> str:
        """A name like `wish` that has not been handed out."""
        # A build without XSPICE takes a node that starts with poly for the keyword, and refuses it.
        stem = name = re.sub(r"(?i)^(?=poly)", "n", re.sub(r"[^A-Za-z0-9_]", _spell, wish))
        count = 1
        while name.lower() in self._taken:
            count += 1
            name = f"{stem}{count}"
        self._taken.add(name.lower())
        return name


def _spell(character: re.Match[str]) -> str:
    """The last word of a character's Unicode name, so that τ becomes tau."""
    return re.split(r"\W", unicodedata.name(character[0], "x"))[-1].lower()


def plain(text: str) -> str:
    """`text` on one line, without the characters that continue a line or mean something to the shell."""
    return re.sub(r"[^A-Za-z0-9_ .,:=+\-*/()<>]", "?", re.sub(r"\s", " ", text))


def comments(lines: Iterable[str]) -> str:
    """Comment lines. The space after the star matters: ngspice runs ``*#`` lines as commands."""
    parts = (textwrap.wrap(plain(line), 108, subsequent_indent="      ") or [""] for line in lines)
    return "".join(f"* {part}".rstrip() + "\n" for wrapped in parts for part in wrapped)


def continued(head: str, items: list[str], per_line: int) -> str:
    """A statement with many items, on continuation lines."""
    rows = (" ".join(items[k : k + per_line]) for k in range(0, len(items), per_line))
    return head + "\n+ ".join(rows)


def number(value: SupportsFloat) -> str:
    """Twelve digits: more than a B source keeps, and few enough to hide the rounding of a scaled value."""
    return f"{float(value) + 0.0:.12g}"


_SAME = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
_FUNCTIONS = {name: name + "({0})" for name in (*_SAME, "exp", "floor")} | {
    "Abs": "abs({0})",
    "ceiling": "ceil({0})",
    "log": "ln({0})",
    "sign": "sgn({0})",
    # exp(x) - 1 would lose the digits of a small x.
    "expm1": "(tanh(({0})/2)*(exp({0}) + 1))",
    "log1p": "(2*atanh(({0})/(2 + ({0}))))",
    "Heaviside": "(({0}) > 0 ? 1 : (({0}) < 0 ? 0 : {1}))",
    "Mod": "({0} - ({1})*floor(({0})/({1})))",
    "Not": "(({0}) ? 0 : 1)",
    "ITE": "(({0}) ? ({1}) : ({2}))",
}
_FOLDED = {"Max": "max({}, {})", "Min": "min({}, {})", "And": "({} && {})", "Or": "({} || {})"}
_LONGEST_PRODUCT = 4
#: How far below zero ngspice's own error may take a state that decays to zero.
_UNDERSHOOT = 1e-9


def expression(expr: Expr) -> str:
    """`expr` as text, with each symbol written as its name."""
    kind = type(expr).__name__
    if expr.is_Symbol:
        return str(expr.name)
    if expr in (sympy.true, sympy.false):
        return str(int(bool(expr)))
    if expr.is_Relational:
        return f"({expression(expr.lhs)} {expr.rel_op} {expression(expr.rhs)})"
    if getattr(expr, "is_number", False) and expr.is_real:
        return number(expr)
    if expr.is_Add:
        return " + ".join(map(expression, expr.as_ordered_terms())).replace("+ -", "- ")
    if expr.is_Mul or (expr.is_Pow and _divides(expr)):
        return _product(expr)
    if expr.is_Pow:
        return _power(*expr.args)
    if expr.is_Piecewise and expr.args[-1].cond == sympy.true:
        text = _factor(expr.args[-1].expr)
        for value, condition in reversed(expr.args[:-1]):
            text = f"({expression(condition)} ? {_factor(value)} : {text})"
        return text
    if kind in _FOLDED:
        return functools.reduce(_FOLDED[kind].format, map(expression, expr.args))
    if kind in _FUNCTIONS:
        return _FUNCTIONS[kind].format(*map(expression, expr.args))
    what = "a Piecewise whose last condition is not True" if expr.is_Piecewise else kind
    raise ValueError(
        f"SPICE cannot express {what}, in {expr}; write the cell with arithmetic, powers, Piecewise and "
        f"{', '.join(sorted([*_FUNCTIONS, *_FOLDED], key=str.lower))}"
    )


def _factor(expr: Expr) -> str:
    text = expression(expr)
    return f"({text})" if expr.is_Add or expr.is_Mul or _divides(expr) or text[0] == "-" else text


def _divides(expr: Expr) -> bool:
    return bool(expr.is_Pow and expr.exp.is_number and expr.exp.is_negative)


def _product(expr: Expr) -> str:
    coefficient, rest = expr.as_coeff_Mul()
    factors = rest.as_ordered_factors()
    above = [_factor(factor) for factor in factors if not _divides(factor)]
    below = [_power(factor.base, -factor.exp) for factor in factors if _divides(factor)]
    if number(abs(coefficient)) != "1" or not above:
        above.insert(0, number(abs(coefficient)))
    return ("-" if coefficient < 0 else "") + "/".join(["*".join(above), *below])


def _power(base: Expr, exponent: Expr) -> str:
    """ngspice's powers drop the sign of their base, so that (-2)^3 is +8."""
    text = expression(base)
    if not exponent.is_number:
        power = _factor(exponent)
        if base.is_positive:
            return f"pow({text}, {power})"
        whole = f"pow(abs({text}), {power})*(({text}) < 0 ? cos({number(sympy.pi)}*{power}) : 1)"
        # ngspice may read a whole number with an error in its last digit.
        return f"(abs({power} - floor({power} + 0.5)) < 1e-9 ? ({whole}) : {_root(text, power)})"
    value = float(exponent)
    if not value.is_integer():
        return _root(text, number(value))
    count, factor = int(value), _factor(base)
    if count == 1:
        return factor
    if 1 < count <= _LONGEST_PRODUCT:
        return f"({'*'.join([factor] * count)})"
    even = f"pow(abs({text}), {count - count % 2})"
    return f"({factor}*{even})" if count % 2 else even


def _root(base: str, power: str) -> str:
    """A fractional power. The square root makes a negative base an error, as it is in NumPy.

    Zero has a branch of its own, because ngspice stops where a slope is infinite.
    """
    at_zero = f"({base}) <= 0 && ({base}) > -{_UNDERSHOOT} && {power} > 0"
    return f"(({at_zero}) ? 0 : pow(sqrt({base}), 2*{power}))"
