"""The contents of a file's subcircuits, and the values of the parameters inside an instance of one."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_ASSIGNMENT = re.compile(r"\b(\w+)\s*=(?!=)")
_QUOTED = re.compile(r"\{[^}]*\}|'[^']*'")
_WORD = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(meg|mil|[tgkmunpf]|)[a-z]*|([a-z_]\w*)")
_SCALES = {"": 1, "meg": 1e6, "mil": 25.4e-6, "t": 1e12, "g": 1e9, "k": 1e3}
_SCALES |= {"m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_OPERATIONS: dict[Any, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    **{name: getattr(math, name) for name in ("sqrt", "exp", "floor", "ceil", "pow")},
    **{"int": math.trunc, "nint": round, "abs": abs, "min": min, "max": max, "ln": math.log},
}


class Statement(NamedTuple):
    """A line of a netlist: the `words` before its first ``name=value``, and those `values` as text."""

    words: list[str]
    values: dict[str, str]

    @classmethod
    def of(cls, line: str) -> "Statement":
        """Split `line`, in lower case."""
        line = line.lower().replace("params:", " ")
        starts = list(_ASSIGNMENT.finditer(_QUOTED.sub(lambda quoted: "?" * len(quoted[0]), line)))
        ends = [*(start.start() for start in starts), len(line)]
        values = {s[1]: line[s.end() : end].strip(", \t") for s, end in zip(starts, ends[1:], strict=True)}
        return cls(line[: ends[0]].split(), values)


class Body(NamedTuple):
    """A ``.subckt``: its pins, the defaults on its first line, and the lines up to its ``.ends``."""

    pins: list[str]
    defaults: dict[str, str]
    lines: list[str]


def bodies(lines: Iterable[str]) -> dict[str, Body]:
    """Each outermost subcircuit by its name in lower case, and under ``""`` the lines outside them."""
    found, name, depth = {"": Body([], {}, [])}, "", 0
    for line in lines:
        key = line[:7].lower()
        depth += (key == ".subckt") - key.startswith(".ends")
        if key == ".subckt" and depth == 1:
            words, defaults = Statement.of(line)
            name, *pins = re.sub(r"[()]", " ", " ".join(words[1:])).split()
            found[name] = Body(pins, defaults, [])
        elif key.startswith(".ends") and not depth:
            name = ""
        else:
            found[name].lines.append(line)
    return found


def lines_inside(found: Mapping[str, Body], names: Iterable[str]) -> list[str]:
    """The lines of the subcircuits `names`, and of all those among `found` that they place."""
    reached = [name.lower() for name in names]
    for name in reached:
        placed = (Statement.of(line).words[-1] for line in found[name].lines if line[0] in "xX")
        reached += sorted((found.keys() & placed) - set(reached))
    return [line for name in reached for line in found[name].lines]


def declared(body: Body) -> dict[str, str]:
    """The parameters of a subcircuit, with their defaults. Of two values, ngspice takes the later."""
    assigned = (Statement.of(line).values for line in body.lines if line[:6].lower() == ".param")
    return body.defaults | {name: text for values in assigned for name, text in values.items()}


@dataclass
class Scope:
    """The parameters inside an instance: those `given` to it, its `defaults`, and those of its `parent`."""

    defaults: Mapping[str, str]
    given: Mapping[str, str] = field(default_factory=dict)
    parent: "Scope | None" = None
    #: The `given` parameters whose values have been asked for.
    used: set[str] = field(default_factory=set)

    def value(self, name: str) -> float:
        """The value of a parameter. Raises `ValueError` if it is unknown, or is more than arithmetic."""
        if name in self.given:
            self.used.add(name)
            return _evaluate(self.given[name], lambda other: self._beside(name, other))
        if name in self.defaults:
            return _evaluate(self.defaults[name], lambda n: self._outer(n) if n == name else self.value(n))
        return self._outer(name)

    def _outer(self, name: str) -> float:
        if not self.parent:
            raise ValueError(f"there is no parameter {name}")
        return self.parent.value(name)

    def _beside(self, name: str, other: str) -> float:
        """The value of `other` in the expression that an instance gives for `name`."""
        if other == name or other not in self.given:
            return self._outer(other)
        try:
            outer = self._outer(other)
        except ValueError:
            return self.value(other)
        # Which of the two ngspice takes depends on the order in which the subcircuit declares them.
        if outer != self.value(other):
            raise ValueError(f"{other} has one value on that line and another outside it")
        return outer


def _evaluate(text: str, lookup: Callable[[str], float]) -> float:
    def python(word: re.Match[str]) -> str:
        # The underscore allows names that Python reserves, such as the source area, as.
        return f"_{word[3]}" if word[3] else repr(float(word[1]) * _SCALES[word[2]])

    def value(node: ast.expr) -> float:
        match node:
            case ast.Constant(float(number)):
                return number
            case ast.Name(name):
                return lookup(name[1:])
            case ast.UnaryOp(operation, operand):
                return _OPERATIONS[type(operation)](value(operand))
            case ast.BinOp(left, operation, right):
                return _OPERATIONS[type(operation)](value(left), value(right))
            case ast.Call(ast.Name(name), arguments, []):
                return _OPERATIONS[name[1:]](*map(value, arguments))
        raise KeyError(node)

    source = _WORD.sub(python, text).replace("'", "").replace("^", "**").translate(str.maketrans("{}", "()"))
    try:
        return float(value(ast.parse(source.strip(), mode="eval").body))
    except (SyntaxError, KeyError, TypeError, ArithmeticError, RecursionError):
        raise ValueError(f"{text!r:.60} is not plain arithmetic") from None
