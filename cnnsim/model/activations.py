"""Activation functions, given by name or as a formula. A formula is parsed, and never run as Python."""

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import sympy
from sympy.codegen.cfunctions import expm1, log1p

Expr: TypeAlias = Any

MAX_LENGTH = 500
MAX_DEPTH = 24
MAX_EXPONENT = 64

X, BETA = sympy.symbols("x beta", real=True)
#: The time. No state or field can have this name.
T = sympy.Symbol("_time", real=True)


def clip(x: Expr, low: Expr = -1, high: Expr = 1) -> Expr:
    """The SymPy expression for `x` limited to the range from `low` to `high`, for a cell's equation."""
    return sympy.Max(low, sympy.Min(high, x, evaluate=False), evaluate=False)


def with_clips(formula: Expr) -> Expr:
    """`formula` with each ``|g + d| - |g - d|`` as ``2 clip(g, -d, d)``, which the theorems recognise."""

    def clipped(e: Expr) -> Expr:
        terms = [(term, *term.as_coeff_Mul()) for term in e.args]
        corners = [(term, factor, f.args[0]) for term, factor, f in terms if isinstance(f, sympy.Abs)]
        for (first, factor, a), (second, other, b) in itertools.combinations(corners, 2):
            for d in ((a - b) / 2, (a + b) / 2) if factor == -other else ():
                if d.is_number and d.is_nonzero:
                    return e - first - second + 2 * factor * sympy.sign(d) * clip(a - d, -abs(d), abs(d))
        return e

    return formula.replace(lambda e: e.is_Add, clipped) if formula.has(sympy.Abs) else formula


NAMED: dict[str, Callable[[], Expr]] = {
    "linear": lambda: X,
    "rectified": lambda: sympy.Max(0, X, evaluate=False),
    "saturating": lambda: X / (1 + X),
    "tanh": lambda: sympy.tanh(X),
    "exponential": lambda: -expm1(-X / BETA),
    "clip": lambda: clip(X),
    "sign": lambda: sympy.sign(X),
}
_FUNCTIONS: dict[str, tuple[Callable[..., Expr], tuple[int, ...]]] = {
    "abs": (sympy.Abs, (1,)),
    "atan": (sympy.atan, (1,)),
    "clip": (clip, (1, 3)),
    "cos": (sympy.cos, (1,)),
    "exp": (sympy.exp, (1,)),
    "log": (sympy.log, (1,)),
    "max": (sympy.Max, (2,)),
    "min": (sympy.Min, (2,)),
    "sign": (sympy.sign, (1,)),
    "sin": (sympy.sin, (1,)),
    "sqrt": (sympy.sqrt, (1,)),
    "tanh": (sympy.tanh, (1,)),
}
_TIME_FUNCTIONS: dict[str, tuple[Callable[..., Expr], tuple[int, ...]]] = _FUNCTIONS | {
    "floor": (sympy.floor, (1,)),
    "mod": (lambda a, b: a - b * sympy.floor(a / b), (2,)),
    "step": (lambda x: sympy.Piecewise((1, x >= 0), (0, True)), (1,)),
    "tan": (sympy.tan, (1,)),
}
_OPERATORS: dict[type, Callable[..., Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def activate(activation: str, x: Expr, beta: Expr = 1) -> Expr:
    """The SymPy expression for an activation function of `x`, for a cell's equation.

    `activation` is a formula in ``x`` and ``beta``, or one of the names linear, rectified, saturating, tanh,
    exponential, clip and sign. Raises ``ValueError`` if it is neither.
    """
    if not isinstance(activation, str):
        raise ValueError(f"activation: expected a name or a formula such as 'x**2', got {activation!r}")
    return _applied(activation.strip().lower(), *(sympy.sympify(e, strict=True) for e in (x, beta)))


@functools.lru_cache(maxsize=1024)
def _applied(text: str, x: Expr, beta: Expr) -> Expr:
    return _parse(text).xreplace({X: x, BETA: beta})


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Expr:
    if text in NAMED:
        return NAMED[text]()
    try:
        return parse_formula(text, {"x": X, "beta": BETA}, f"one of {', '.join(NAMED)}, or ")
    except ValueError as error:
        raise ValueError(f"activation {text!r:.80}: {error}") from None


def parse_formula(text: str, names: Mapping[str, Expr], other_choices: str = "") -> Expr:
    """The expression for `text`, in which `names` stand for symbols. Raises ``ValueError`` if it has none."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a formula may have {MAX_LENGTH} characters, got {len(text)}")
    try:
        tree = ast.parse(text.replace("^", "**"), mode="eval").body
        formula = _from_ast(tree, {"pi": sympy.pi, **names}, MAX_DEPTH)
        if formula.has(sympy.nan, sympy.zoo, sympy.oo, sympy.I):
            raise ValueError("its value is not a finite real number")
    except (SyntaxError, TypeError, ValueError) as error:
        problem = error.msg if isinstance(error, SyntaxError) else error
        raise ValueError(
            f"{problem}; use {other_choices}a formula in {next(iter(names))} with + - * / ** and "
            f"{', '.join(_functions_for(names))}"
        ) from None
    return _without_cancellation(formula)


def _functions_for(names: Mapping[str, Expr]) -> dict[str, tuple[Callable[..., Expr], tuple[int, ...]]]:
    """A formula of time may also use functions with jumps and poles, which the proofs do not expect of x."""
    return _TIME_FUNCTIONS if T in names.values() else _FUNCTIONS


def _without_cancellation(formula: Expr) -> Expr:
    """Rewrite 1 - exp(g) and log(1 + g), which lose precision when g is small."""

    def difference(e: Expr) -> Expr:
        constant, rest = e.as_coeff_Add()
        for term in sympy.Add.make_args(rest):
            factor, power = term.as_coeff_Mul()
            if isinstance(power, sympy.exp) and factor == -constant:
                return rest - term + factor * expm1(power.exp)
        return e

    formula = formula.replace(lambda e: e.is_Add, difference)
    return formula.replace(sympy.log, lambda g: log1p(g - 1) if g.as_coeff_Add()[0] == 1 else sympy.log(g))


def _from_ast(node: ast.expr, names: Mapping[str, Expr], depth: int) -> Expr:
    if not depth:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
    match node:
        case ast.Constant(value=int() | float() as value) if abs(value) < 1e300:
            return sympy.Rational(str(float(value)))
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_from_ast(node.operand, names, depth - 1))
        case ast.BinOp(op=op) if type(op) in _OPERATORS:
            left, right = _from_ast(node.left, names, depth - 1), _from_ast(node.right, names, depth - 1)
            if isinstance(op, ast.Pow) and right.is_real and right.is_number and abs(right) > MAX_EXPONENT:
                raise ValueError(f"an exponent may be at most {MAX_EXPONENT}")
            return _within_limits(_OPERATORS[type(op)](left, right))
        case ast.BinOp(op=ast.Mod()) if "mod" in _functions_for(names):
            return _from_ast(ast.Call(ast.Name("mod"), [node.left, node.right], []), names, depth)
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _functions_for(names):
            function, counts = _functions_for(names)[name]
            if len(node.args) in counts:
                return _within_limits(
                    function(*(_from_ast(argument, names, depth - 1) for argument in node.args))
                )
    raise ValueError(f"{ast.unparse(node)!r} is not understood")


def _within_limits(expr: Expr) -> Expr:
    """Return `expr`, but refuse huge constants and powers, which SymPy would take very long to compute."""
    if any(max(abs(n.p), n.q).bit_length() > 1000 for n in expr.atoms(sympy.Rational)) or (
        expr.is_number and expr.is_real and abs(expr) > 1e300
    ):
        raise ValueError("a constant in it is out of range")
    if any(p.exp.is_number and p.exp.is_real and abs(p.exp) > MAX_EXPONENT for p in expr.atoms(sympy.Pow)):
        raise ValueError(f"an exponent may be at most {MAX_EXPONENT}")
    return expr
