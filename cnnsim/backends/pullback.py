"""The vector-Jacobian product of a network's rate, by its states, input, parameters and weights.

With the rates f, the neighbour sums s = W σ of what the cells send, and a multiplier λ for each rate,

    g = λ · ∂f/∂s,   b = Wᵀ g,   λ · df/dp = λ · ∂f/∂p + b · ∂σ/∂p,   λ · df/dW[i, j] = g[i] σ[j],

where p is a state, the input or a parameter. Both adjoints, at rest and along a transient, use this.
"""

import functools
import itertools
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sympy

from cnnsim.backends.extended import Extended
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation, Finite, Formulas, derivative
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.values import Array


def absolute_slope(equation: Equation, written: Expr, symbol: Expr) -> Expr:
    """The derivative of an expression of the absolute states, as one of the packed states.

    The absolute states are held, because the resting state may depend on `symbol`.
    """
    shift = {state: state + rest for state, rest in zip(equation.states, equation.rest, strict=True)}
    slope = derivative(written, symbol).xreplace(shift)
    # As in the Jacobian, an infinite slope, such as that of sqrt(x) at rest, is taken as zero.
    return slope if slope.is_polynomial() else Finite(slope)


class Program(NamedTuple):
    """The three `formulas` of a pullback: the sends σ, then g, then the results."""

    formulas: Formulas
    #: The symbols of λ and of b.
    multipliers: tuple[Expr, ...]
    returns: tuple[Expr, ...]
    sends: tuple[Expr, ...]
    by_sums: tuple[Expr, ...]
    results: tuple[Expr, ...]


@functools.cache
def _program(equation: Equation, symbols: tuple[Expr, ...]) -> Program:
    (rates, sends), count = equation.written, len(equation.sums)
    multipliers = sympy.symbols(f"_multiplier:{len(rates)}", real=True)
    returns = sympy.symbols(f"_return:{count}", real=True) if count else ()

    def product(vector: Sequence[Expr], exprs: Sequence[Expr], symbol: Expr) -> Expr:
        pairs = zip(vector, exprs, strict=True)
        return sympy.Add(*(v * absolute_slope(equation, expr, symbol) for v, expr in pairs))

    by_sums = [product(multipliers, rates, total) for total in equation.sums]
    results = [product(multipliers + returns, rates + sends, s) for s in (*equation.states, *symbols)]
    variables = (*equation.variables, *multipliers, *returns)
    formulas = Formulas([*equation.sends, *by_sums, *results], variables, equation.parameters)
    exprs = formulas.exprs
    return Program(
        formulas, multipliers, returns, exprs[:count], exprs[count : 2 * count], exprs[2 * count :]
    )


def extended(net: Network) -> Extended:
    """The array on which the pullbacks of `net` work. It has room for the zeros around a kernel."""
    boxes = [w.box for w in net.weights.values() if isinstance(w, Stencil)] or [(1,) * len(net.shape)]
    return Extended.of(net.topology, tuple(max(lengths) // 2 for lengths in zip(*boxes, strict=True)))


def clamped_states(net: Network) -> Array:
    """The packed state of each `Clamp`, in a column."""
    rest = np.array([value.mean() for value in net.rest])
    return np.reshape([np.asarray(clamp.state) - rest for clamp in net.topology.clamps], (-1, len(rest))).T


class Pullback:
    """Evaluates the product in NumPy, on the `Extended` array. A back end may override `evaluate`.

    A result is one flat vector. Its `groups` hold the slopes by each state, by each of the `symbols` and by
    the weights of each coupling in `patterns`, in that order.

    Parameters
    ----------
    patterns
        For some couplings, the connections whose slopes are wanted. A uniform stencil gets their totals.
    shared
        The symbols for which the total over the cells is wanted, instead of a slope for each.
    """

    def __init__(
        self,
        net: Network,
        symbols: Sequence[Expr] = (),
        patterns: Mapping[str, Weights] | None = None,
        shared: Container[Expr] = (),
    ) -> None:
        self.net, self.symbols, self.patterns = net, tuple(symbols), patterns or {}
        self.array = array = extended(net)
        self.program = _program(net.cell.equation, self.symbols)
        self.links = [array.link(weights) for weights in net.weights.values()]
        self.transposed = [link.transposed() for link in self.links]
        self.wanted = {list(net.weights).index(name): array.link(w) for name, w in self.patterns.items()}
        self.states = len(net.cell.states)
        self.totals = [False] * self.states + [symbol in shared for symbol in symbols]
        sizes = [1 if total else array.size for total in self.totals]
        sizes += [link.values.size for link in self.wanted.values()]
        self.groups = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]
        #: The length of a result.
        self.size = sum(sizes)
        #: The state and the multiplier of the last evaluation.
        self.x, self.multiplier = np.zeros((2, self.states, array.size))
        self.u, self.parameters = np.zeros(array.size), list[Array]()

    def set_values(self, u: Array, present: Network | None = None) -> None:
        """Give the input, and the network `at` the present time if it varies."""
        self.array.extend(u, np.array([clamp.input for clamp in self.net.topology.clamps]), self.u)
        if present is not None or not self.parameters:
            values = (present or self.net).parameters
            self.set_parameters([self.array.extend(v, v.mean()) if v.ndim else v for v in values])

    def set_parameters(self, values: list[Array]) -> None:
        """Give the cell's parameters, on the extended array."""
        self.parameters = values

    @np.errstate(all="ignore")
    def evaluate(self, times: Array, frames: Array, weights: Array, rows: Array, out: Array) -> None:
        """Write to `out` the result for the state ``times @ frames`` and the multiplier ``weights @ rows``.

        `frames` has extended states, and each of the `rows` starts with a multiplier that is zero in the
        virtual cells. So are the slopes by the states in `out`.
        """
        program, count = self.program, len(self.links)
        self.x[:] = np.tensordot(times, frames, 1)
        self.multiplier.ravel()[:] = weights @ rows[: len(weights), : self.x.size]
        sent, sums, by_sums, returns = np.zeros((4, count, self.array.size))

        def values(first: int, last: int | None) -> list[Array]:
            found = program.formulas.part(first, last)
            return found(self.parameters, *self.x, self.u, *sums, *self.multiplier, *returns)

        for c, signal in enumerate(values(0, count)):
            sent[c] = signal
            sums[c] = self.links[c].apply(sent[c])
        for c, by_sum in enumerate(values(count, 2 * count)):
            by_sums[c] = by_sum
            returns[c] = self.transposed[c].apply(by_sums[c])
        pairs = zip(values(2 * count, None), self.totals, strict=True)
        slopes = [np.broadcast_to(v, self.array.size).sum() if total else v for v, total in pairs]
        slopes += [link.slopes(by_sums[c], sent[c]) for c, link in self.wanted.items()]
        for group, slope in zip(self.groups, slopes, strict=True):
            out[group] = slope
        self.array.fold(self.by_states(out))

    @np.errstate(all="ignore")
    def combine(self, weights: Array, error_weights: Array, rows: Array, out: Array) -> list[list[float]]:
        """Write ``weights @ rows`` to `out`. For each group, return its norm and that of the error."""
        np.dot(weights, rows[: len(weights)], out=out)
        error = error_weights @ rows[: len(weights)]
        return [[float(np.linalg.norm(values[group])) for values in (out, error)] for group in self.groups]

    def by_states(self, result: Array) -> Array:
        """A view of the slopes by the states in `result`, on the extended array."""
        return result[: self.x.size].reshape(self.x.shape)

    def at(self, x: Array, multiplier: Array) -> Array:
        """The result for a packed state and multiplier."""
        out, one, frame = np.empty(self.size), np.ones(1), self.array.extend(x, clamped_states(self.net))
        self.evaluate(one, frame[None], one, self.array.place(multiplier).reshape(1, -1), out)
        return out

    def split(self, result: Array) -> tuple[dict[Expr, Array], dict[str, Array]]:
        """The slopes in `result` by each symbol, and by each coupling in the layout of its pattern."""
        array, groups, by_symbol, by_weights = self.array, iter(self.groups[self.states :]), {}, {}
        for symbol, total in zip(self.symbols, self.totals[self.states :], strict=True):
            values = result[next(groups)].copy()
            if not total:
                # A clamp has its own input, and the mean of the cells' parameters.
                share = values[array.clamped].sum() / array.cells * (symbol != self.net.cell.equation.input)
                array.fold(values)
                values = array.take(values) + share
            by_symbol[symbol] = values.reshape(()) if total else values
        for (name, pattern), link in zip(self.patterns.items(), self.wanted.values(), strict=True):
            values = result[next(groups)].reshape(link.values.shape)
            by_weights[name] = array.take(values) if values.shape != pattern.values.shape else values.copy()
        return by_symbol, by_weights
