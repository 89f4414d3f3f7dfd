"""The description of a circuit as plain data, and its text in ngspice's syntax.

The other modules describe circuits with `Element`, `Subckt` and `Circuit`, and this one prints them.
"""

import functools
import re
import textwrap
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat, TypeAlias

import sympy

from cnnsim.model.activations import Expr
from cnnsim.model.lookup import Lookup, Shared

#: A number, or text that is already in ngspice's syntax, such as a model's name or a formula.
Value: TypeAlias = float | str

_SAME_NAME = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")


_FUNCTIONS = {name: name + "({0})" for name in (*_SAME_NAME, "exp", "floor")} | {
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


_BINARY = {"Max": "max({}, {})", "Min": "min({}, {})", "And": "({} && {})", "Or": "({} || {})"}


_LONGEST_PRODUCT = 4


#: How far below zero ngspice's own error may take a state that decays to zero.
_UNDERSHOOT = 1e-9


class Element(NamedTuple):
    """One element of a circuit. ``str(element)`` is its line in the netlist."""

    #: Its first letter is the type of the element, as in ``Rleak``.
    name: str
    #: The nodes, separated by spaces. Those of an F source are followed by the source that controls it.
    nodes: str
    #: The value, or the name of the model or subcircuit. That of a B source is ``v=...`` or ``i=...``.
    value: Value = ""
    parameters: Mapping[str, Value] | None = None

    def __str__(self) -> str:
        name, nodes, value, parameters = self
        # A number is printed as a Python float, so that the text is the same as PySpice's.
        line = f"{name} {nodes} {value if isinstance(value, str) else float(number(value))}"
        return " ".join([line.rstrip(), *_assignments(parameters)]) if parameters else line


class Subckt(NamedTuple):
    """The definition of a subcircuit. A string among its `elements` is a comment of one line."""

    name: str
    pins: Sequence[str]
    defaults: Mapping[str, Value]
    elements: Sequence[Element | str]
    #: Comments for the top of the definition, which may hold a user's text.
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        head = " ".join([".subckt", self.name, *self.pins, *_assignments(self.defaults)])
        body = (" ".join(["*", *e.split()]) if isinstance(e, str) else e for e in self.elements)
        return f"{head}\n{_comments(self.notes)}{_lines(body)}.ends"


@dataclass(eq=False)
class Circuit:
    """A circuit without analyses. ``str(circuit)`` is the first part of its netlist."""

    title: str
    elements: list[Element]
    #: The statements that load models and files, and the subcircuits that are made of transistors.
    definitions: Sequence[str | Subckt] = ()
    #: Comments for the top of the netlist, which may hold a user's text.
    notes: Sequence[str] = ()
    #: The behavioural cell. Unlike the `definitions`, it can be edited through PySpice.
    cell: Subckt | None = None

    @functools.cached_property
    def pyspice(self) -> Any:
        """An editable PySpice ``Circuit``. Once it exists, it is printed in place of this description."""
        with warnings.catch_warnings():
            # Python 3.12 and later warn about the escapes in PySpice's docstrings.
            warnings.simplefilter("ignore", SyntaxWarning)
            from PySpice.Spice.Netlist import Circuit as PySpiceCircuit
            from PySpice.Spice.Netlist import SubCircuit

        circuit = PySpiceCircuit(_plain(self.title))
        _fill(circuit, self._preamble(), self.elements)
        if self.cell:
            defaults = {name: _word(value) for name, value in self.cell.defaults.items()}
            circuit.subcircuit(cell := SubCircuit(self.cell.name, *self.cell.pins, **defaults))
            _fill(cell, _comments(self.cell.notes), self.cell.elements)
        return circuit

    def _preamble(self) -> str:
        return _comments(self.notes) + "".join(
            d if isinstance(d, str) else f"{d}\n\n" for d in self.definitions
        )

    def __str__(self) -> str:
        if "pyspice" in vars(self):
            # PySpice would let a line break in the title start a new statement.
            self.pyspice.title = _plain(str(self.pyspice.title))
            return str(self.pyspice)
        cell = f"{self.cell} {self.cell.name}\n" if self.cell else ""
        return f".title {_plain(self.title)}\n{self._preamble()}{cell}{_lines(self.elements)}"


def _fill(target: Any, preamble: str, elements: Iterable[Element | str]) -> None:
    """Add `elements` to a PySpice circuit or subcircuit."""
    target.raw_spice = preamble
    for name, nodes, value, given in (e for e in elements if isinstance(e, Element)):
        kind, pins, parameters = name[0], nodes.split(), {k: _word(v) for k, v in (given or {}).items()}
        value = value if isinstance(value, str) else float(number(value))
        if kind == "X":
            target.X(name[1:], value, *pins, **parameters)
        elif kind == "B":
            quantity, _, formula = str(value).partition("=")
            target.B(name[1:], *pins, **{quantity: formula})
        elif kind == "T":
            line = {"impedance": parameters.pop("Z0"), "time_delay": parameters.pop("TD")}
            target.LosslessTransmissionLine(
                name[1:], *pins, **line, raw_spice=" ".join(_assignments(parameters))
            )
        else:
            getattr(target, "VCCS" if kind == "G" else kind)(name[1:], *pins, value)


def netlist_text(
    circuit: Circuit,
    analyses: Iterable[Sequence[Value]],
    options: Mapping[str, Value],
    *,
    extra: Iterable[Element] = (),
    notes: Iterable[str] = (),
    initial: Mapping[str, float] | None = None,
    guesses: Mapping[str, float] | None = None,
    saved: Sequence[str] = (),
) -> str:
    """The whole netlist that runs `analyses`, each a command with its arguments such as ``("op",)``.

    `extra` are elements that only the analyses need, and `notes` explain them. `initial` and `guesses` are
    the volts on nodes for ``.ic`` and ``.nodeset``. `saved` are the vectors to write; by default all.
    """
    lines = [str(circuit), "\n", _comments(notes), _lines(extra), command("options", **options)]
    if "temp" in options:
        # A .temp line in a library overrides the option, and only a later .temp line overrides that.
        lines.append(command("temp", str(options["temp"])))
    for head, volts in {".ic ": initial, ".nodeset ": guesses}.items():
        if volts:
            lines.append(_continued(head, [f"v({node})={number(v)}" for node, v in volts.items()], 4) + "\n")
    if saved:
        lines.append(_continued(".save ", saved, 8) + "\n")
    return "".join([*lines, *(command(*analysis) for analysis in analyses), command("end")])


def command(name: Value, /, *arguments: Value, **parameters: Value) -> str:
    """The line of a dot command, such as ``.model`` or ``.param``, with its line break."""
    return " ".join([f".{name}", *map(_word, arguments), *_assignments(parameters)]) + "\n"


def include(path: Path, section: str | None) -> str:
    """The line that loads a file or one section of it. The caller checks that ngspice can read the path."""
    return command("lib", f'"{path}"', section) if section else command("include", f'"{path}"')


def pwl(times: Iterable[float], values: Iterable[float]) -> str:
    """The value of a piecewise linear source. The times keep 15 digits, so that close corners stay apart."""
    return _continued("PWL(", [f"{t:.15g} {number(v)}" for t, v in zip(times, values, strict=True)], 3) + ")"


def pwl_function(argument: str, points: Sequence[float], values: Sequence[float]) -> str:
    """A piecewise linear function for a B source. It is level beyond its ends; ngspice's own extrapolates."""
    pairs = zip((points[0] - 1, *points, points[-1] + 1), (values[0], *values, values[-1]), strict=True)
    return _continued(f"pwl({argument}", [f", {number(x)}, {number(y)}" for x, y in pairs], 3) + ")"


def pulse(low: float, high: float, delay: float, edge: float, width: float, period: float) -> str:
    """The value of a periodic source whose rise and fall each take `edge` seconds."""
    return f"PULSE({' '.join(map(number, (low, high, delay, edge, edge, width, period)))})"


def with_ac(dc: float, amplitude: float) -> str:
    """The value of a constant source that also has an `amplitude` in an AC analysis."""
    return f"{number(dc)} AC {number(amplitude)}"


def number(value: SupportsFloat) -> str:
    """`value` with twelve digits: more than a B source keeps, and few enough to hide rounding errors."""
    return f"{float(value) + 0.0:.12g}"


def _word(value: Value) -> str:
    return value if isinstance(value, str) else number(value)


def _assignments(parameters: Mapping[str, Value]) -> list[str]:
    return [f"{name}={_word(value)}" for name, value in parameters.items()]


def _lines(items: Iterable[object]) -> str:
    return "\n".join([*map(str, items), ""])


def _continued(head: str, items: Sequence[str], per_line: int) -> str:
    """A statement with many items, on continuation lines."""
    return head + "\n+ ".join(" ".join(items[k : k + per_line]) for k in range(0, len(items), per_line))


def _plain(text: str) -> str:
    """`text` on one line, without the characters that continue a line or mean something to the shell."""
    return re.sub(r"[^A-Za-z0-9_ .,:=+\-*/()<>]", "?", re.sub(r"\s", " ", text))


def _comments(lines: Iterable[str]) -> str:
    """Comment lines. The space after the star matters: ngspice runs ``*#`` lines as commands."""
    parts = (textwrap.wrap(_plain(line), 108, subsequent_indent="      ") or [""] for line in lines)
    return _lines(f"* {part}".rstrip() for wrapped in parts for part in wrapped)


class Names:
    """Makes ASCII names that stay distinct when ngspice converts them to lower case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, name: str) -> str:
        """`name` in ASCII, with a number added if it is already in use."""
        # A build without XSPICE takes a node that starts with poly for the keyword, and refuses it.
        stem = name = re.sub(r"(?i)^(?=poly)", "n", re.sub(r"[^A-Za-z0-9_]", _spell, name))
        count = 1
        while name.lower() in self._taken:
            count += 1
            name = f"{stem}{count}"
        self._taken.add(name.lower())
        return name


def _spell(character: re.Match[str]) -> str:
    """The last word of a character's Unicode name, so that τ becomes tau."""
    return re.split(r"\W", unicodedata.name(character[0], "x"))[-1].lower()


def expression(expr: Expr) -> str:
    """`expr` as a formula for a B source, with each symbol written as its name."""
    kind = type(expr).__name__
    if isinstance(expr, Lookup | Shared):
        raise ValueError("SPICE cannot express the tables of a characterised network; pass its Design")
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
    if kind in _BINARY:
        return functools.reduce(_BINARY[kind].format, map(expression, expr.args))
    if kind in _FUNCTIONS:
        return _FUNCTIONS[kind].format(*map(expression, expr.args))
    what = "a Piecewise whose last condition is not True" if expr.is_Piecewise else kind
    raise ValueError(
        f"SPICE cannot express {what}, in {expr}; write the cell with arithmetic, powers, Piecewise and "
        f"{', '.join(sorted([*_FUNCTIONS, *_BINARY], key=str.lower))}"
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
    """A power that keeps the sign of its base. ngspice's own does not: there (-2)^3 is +8."""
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
