"""What a slope can be taken by, under the names that users know, and the layout of each slope."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import sympy
from scipy import sparse

from cnnsim import memory
from cnnsim.backends import backend
from cnnsim.backends.pullback import Pullback, absolute_slope
from cnnsim.model.activations import Expr
from cnnsim.model.cell import Cell
from cnnsim.model.equation import Equation
from cnnsim.model.fields import argument, attributes, given_fields, overwritten, rebuilt
from cnnsim.model.graph import Wiring
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.values import Array


def connections(net: Network, name: str, per_cell: bool, most_dense: int) -> Weights:
    """Every connection that a coupling could have, with zero weights included.

    On a lattice that is the whole kernel. On a graph it is every pair of up to `most_dense` cells, or else
    the pairs that were given in any coupling.
    """
    if isinstance(given := net.weights[name], Stencil):
        if given.uniform and not per_cell:
            return given.lattice.connect(np.ones(given.box), name)
        needed = 32 * net.size * math.prod(given.box)
        memory.require(needed, f"the derivative by {name}", "use a smaller array or kernel")
        return given.lattice.connect(np.ones(given.box), name).scaled(np.ones(net.size))
    if net.size <= most_dense:
        return Wiring(sparse.csr_array(np.ones(given.matrix.shape)))
    patterns = (w.given for w in net.weights.values() if isinstance(w, Wiring))
    ones = (sparse.csr_array((np.ones(m.nnz), m.indices, m.indptr), m.shape) for m in patterns)
    return Wiring(sparse.csr_array(sum(ones)))


def as_given(pattern: Weights, values: Array) -> Any:
    """`values` of the connections in `pattern`, as a kernel or a sparse matrix."""
    filled = pattern.with_values(values)
    return filled.kernel if isinstance(filled, Stencil) else filled.matrix


class Quantities:
    """The `names` of parameters of `net`, or ``"input"``, and the `patterns` of couplings, to take slopes by.

    A parameter that all cells share gets one slope, unless `per_cell` is set.
    """

    def __init__(
        self, net: Network, names: Iterable[str], patterns: Mapping[str, Weights], per_cell: bool = False
    ) -> None:
        self.net, self.patterns, equation = net, patterns, net.cell.equation
        self._symbols = dict(zip(net.cell.parameters, equation.parameters, strict=True))
        self._symbols["input"] = equation.input
        values = dict(zip(net.cell.parameters, net.parameters, strict=True))
        self._shared = {name for name, value in values.items() if not (value.ndim or per_cell)}
        self._gains = {name: dependents(net, name) if name in self._symbols else {} for name in names}
        used = _used(equation)
        self._needed = {n: s for n, s in self._symbols.items() if s in used and self._is_needed(n)}
        #: Slopes that do not pass through the rates, by symbol, until `slopes` collects them.
        self._direct = dict[Expr, Any]()

    def _is_needed(self, name: str) -> bool:
        return any(name in gains for gains in self._gains.values())

    def pullback(self, repeated: bool = True) -> Pullback:
        """The pullback for these quantities. Compiling it pays only if it is `repeated`."""
        shared = {self._symbols[name] for name in self._shared}
        kind = backend().pullback_class if repeated else Pullback
        return kind(self.net, list(self._needed.values()), self.patterns, shared)

    def units(self) -> Array:
        """A typical size of each symbol and coupling of the `pullback`. A normalised one has at least 1."""
        values = [self.net.cell.parameters.get(name, 0.0) for name in self._needed]
        sizes = (
            np.abs(v).max(initial=0) for v in values + [self.net.weights[n].values for n in self.patterns]
        )
        return np.array([(size or 1.0) if self.net.cell.physical else max(size, 1.0) for size in sizes])

    def add_through(self, written: Expr, by_value: Array, x: Any = None, at: Network | None = None) -> None:
        """Add the slopes through an expression of the absolute state, given the slope by its value."""
        symbols = tuple(symbol for symbol in self._needed.values() if written.has(symbol))
        slopes = (at or self.net).evaluate(slopes_of(self.net.cell.equation, written, symbols), x)
        for symbol, slope in zip(symbols, slopes, strict=True):
            self._direct[symbol] = self._direct.get(symbol, 0.0) + by_value * slope

    def stop_at_limits(self, x: Array, multiplier: Array) -> None:
        """Zero the `multiplier` of each packed state that is at a hard limit, and so follows it."""
        equation = self.net.cell.equation
        for (m, *values), limit in zip(self.net.limits, equation.limits, strict=True):
            for held, end in zip(at_limits(x[m], *values), limit[1:], strict=True):
                if held.any():
                    self.add_through(end + equation.rest[m], multiplier[m] * held)
                    multiplier[m, held] = 0

    def slopes(self, pullback: Pullback, result: Array) -> dict[str, Array]:
        """By name, one slope or a flat array of them, or the `values` of a coupling's pattern."""
        by_symbol, found = pullback.split(result)
        for name, symbol in self._needed.items():
            direct = self._direct.pop(symbol, 0.0)
            by_symbol[symbol] = by_symbol[symbol] + (np.sum(direct) if name in self._shared else direct)
        for name, gains in self._gains.items():
            total = np.zeros(() if name in self._shared else self.net.size)
            for other in gains.keys() & self._needed.keys():
                part = by_symbol[self._symbols[other]] * gains[other]
                total = total + (part.sum() if name in self._shared else part)
            found[name] = np.asarray(total)
        return found


def at_limits(x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Which values of `x` are at the `low` limit and which at the `high` one, but for rounding."""
    slack = 1e-13 * np.abs(x)
    return x - slack <= low, x + slack >= high


def past_limits(net: Network, x: Array) -> Array:
    """Move packed states that are at a hard limit just past it, where they follow the limit. In place."""
    for m, *ends in net.limits:
        values = x[..., m, :]
        for held, end, way in zip(at_limits(values, *ends), ends, (-1, 1), strict=True):
            if held.any():
                margin = 1e-12 * np.abs(end) + 1e-300
                np.copyto(values, end + way * margin, where=held & (np.abs(values - end) < margin))
    return x


@functools.cache
def slopes_of(equation: Equation, written: Expr, symbols: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """`absolute_slope` by each of the `symbols`."""
    return tuple(absolute_slope(equation, written, symbol) for symbol in symbols)


@functools.cache
def _used(equation: Equation) -> set[Expr]:
    exprs = sympy.Tuple(*equation.written[0], *equation.written[1], equation.output, *equation.rest)
    return set(exprs.free_symbols)


def dependents(net: Network, name: str) -> dict[str, Array | float]:
    """The slopes by `name` of itself, and of the values that the cell's own code computes from it."""
    cell = net.cell
    if name not in (fields := given_fields(cell)) or name not in cell.parameters:
        return {name: 1.0}
    value = np.asarray(argument(cell, name) if overwritten(cell, name) else cell.parameters[name])
    step = 1e-6 * np.where(value == 0, 1, np.abs(value))
    if attributes(cell).keys() == set(fields):
        _require_same_form(cell, name, rebuilt(type(cell), attributes(cell) | {name: value + step}))
        return {name: 1.0}
    above, below = (net.replace(**{name: v}) for v in (value + step, value - step * (value != 0)))
    _require_same_form(cell, name, above.cell, below.cell)
    pairs = zip(cell.parameters, above.parameters, below.parameters, strict=True)
    changes = {other: high - low for other, high, low in pairs if np.any(high != low)}
    if name not in changes:
        return {name: 1.0}
    return {other: change / changes[name] for other, change in changes.items()}


def _require_same_form(cell: Cell, name: str, *nearby: Cell) -> None:
    if any(other.equation is not cell.equation for other in nearby):
        raise ValueError(
            f"there is no slope by {name}, because the form of the equation of {type(cell).__name__} changes "
            "with it, as through an `if` or a table; write one formula for all values in rate"
        )
