"""Writes the expression of a `Signal` as the text that a user would type for it."""

from collections.abc import Mapping

import sympy
from sympy.printing.str import StrPrinter

from cnnsim.model.activations import Expr, T, parse_formula


def formula_text(expr: Expr, operands: Mapping[Expr, Expr]) -> str:
    """`expr` with its `operands` replaced by names or numbers. Raises ``ValueError`` if it has no text."""
    expr = expr.xreplace({**operands, T: sympy.Symbol("t", real=True)})
    decimals = [r for r in expr.atoms(sympy.Rational) if r.q > 1 and sympy.Rational(f"{float(r):.15g}") == r]
    text = str(_Printer({"full_prec": False}).doprint(expr.xreplace({r: sympy.Float(r) for r in decimals})))
    try:
        parse_formula(text, {symbol.name: symbol for symbol in expr.free_symbols} | {"t": T})
    except ValueError:
        raise ValueError(f"the formula {text:.80} cannot be written out; take the netlist") from None
    return text


class _Printer(StrPrinter):  # type: ignore[misc]
    """SymPy's printer, with the names that `parse_formula` reads."""

    def _print_Abs(self, e: Expr) -> str:
        return f"abs({self._print(e.args[0])})"

    def _print_Max(self, e: Expr) -> str:
        first, *rest = e.args
        return f"{type(e).__name__.lower()}({self._print(first)}, {self._print(e.func(*rest))})"

    _print_Min = _print_Max

    def _print_Exp1(self, _: Expr) -> str:
        return "exp(1)"

    def _print_expm1(self, e: Expr) -> str:
        return f"(exp({self._print(e.args[0])}) - 1)"

    def _print_log1p(self, e: Expr) -> str:
        return f"log({self._print(1 + e.args[0])})"

    def _print_Piecewise(self, e: Expr) -> str:
        values, condition = [float(v) if v.is_number else v for v, _ in e.args], e.args[0].cond
        if values == [1, 0] and isinstance(condition, sympy.GreaterThan | sympy.LessThan):
            return f"step({self._print(condition.gts - condition.lts)})"
        return str(e)
