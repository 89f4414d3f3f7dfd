"""Bounds on a small network's rates and Jacobian over boxes of states, and what they prove.

Boxes have the shape ``(2, boxes, states)``: lower and upper limits, measured from rest.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sympy

from cnnsim.analysis.small_networks.batch import Problem
from cnnsim.model import dynamics, intervals
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation
from cnnsim.model.intervals import EPSILON, Ranges, add, factored, horner, multiply
from cnnsim.model.values import Array

#: Smaller states count as zero, so that the product of two states cannot underflow.
TINY = 1e-150


class _Formulas(NamedTuple):
    rates: tuple[Expr, ...]
    sends: tuple[Expr, ...]
    #: Each way to write a rate as ``a + state * b``: the state's index, a and b.
    balances: tuple[tuple[int, Expr, Expr], ...]
    #: Matrices of derivatives: rate by state, rate by neighbour sum, and sent signal by state.
    own: list[list[Expr]]
    by_sum: list[list[Expr]]
    send_slopes: list[list[Expr]]
    #: For each state, the values at which a formula has a corner or a jump.
    corners: list[tuple[Expr, ...]]


@functools.cache
def _formulas(equation: Equation) -> _Formulas:
    def exact(expr: Expr) -> Expr:
        return expr.xreplace({number: sympy.Rational(number) for number in expr.atoms(sympy.Float)})

    states, written, sends = equation.states, [*map(exact, equation.rates)], (*map(exact, equation.sends),)
    rates = tuple(horner(rate, x) for rate, x in zip(written, states, strict=True))
    ways = ((m, *factored(rate, x)) for rate in written for m, x in enumerate(states))
    switches = set(_switches(sympy.Tuple(*written, *sends)))
    corners = [
        tuple(
            -switch.subs(x, 0) / slope
            for switch in sorted(switches, key=sympy.default_sort_key)
            if (slope := switch.diff(x)) != 0 and not (slope + switch.subs(x, 0)).has(*states, *equation.sums)
        )
        for x in states
    ]
    return _Formulas(
        rates,
        sends,
        tuple(way for way in ways if way[2] != 0),
        [[rate.diff(x) for x in states] for rate in rates],
        [[rate.diff(total) for total in equation.sums] for rate in rates],
        [[send.diff(x) for x in states] for send in sends],
        corners,
    )


def _switches(exprs: Expr) -> Iterator[Expr]:
    """Formulas whose sign chooses between the pieces of `exprs`."""

    def choices(expr: Expr) -> list[Expr]:
        nested = isinstance(expr, sympy.Max | sympy.Min)
        return [leaf for argument in expr.args for leaf in choices(argument)] if nested else [expr]

    for part in sympy.preorder_traversal(exprs):
        if isinstance(part, sympy.Abs | sympy.sign | sympy.Heaviside):
            yield part.args[0]
        elif part.is_Relational:
            yield part.lhs - part.rhs
        else:
            yield from (a - b for a, b in itertools.combinations(choices(part), 2))


class Step(NamedTuple):
    """An interval Newton step on some boxes."""

    #: Every equilibrium in a box lies in its image.
    image: Array
    #: Whether every Jacobian in the box is proven invertible. The box then holds at most one equilibrium,
    #: and exactly one if the image lies within it.
    regular: Array
    #: The parts of the image's radius that are due to the box's size, and to rounding.
    spread: Array
    rounding: Array
    #: How much each state's width adds to the uncertainty of the rates.
    influence: Array


class IntervalSystem:
    """Problems that have the same equation and size. Box ``k`` belongs to ``problems[which[k]]``."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        nets = [problem.soft for problem in problems]
        self._equation, self._cells = nets[0].cell.equation, nets[0].size
        self._formulas, self._states = _formulas(self._equation), len(self._equation.states)
        given = zip(*((p.u, *p.soft.parameters) for p in problems), strict=True)
        self._given = {
            symbol: np.array([np.broadcast_to(value, self._cells) for value in values])
            for symbol, values in zip((self._equation.input, *self._equation.parameters), given, strict=True)
        }
        self._weights = [
            np.array([net.weights[name].matrix.toarray() for net in nets]) for name in nets[0].weights
        ]
        self._clamped = np.array([net.clamped for net in nets])
        self.unit = np.array([problem.unit for problem in problems])
        #: The corners of each state of each problem, padded with NaN.
        self.corners = np.full((*self.unit.shape, 1 + max(map(len, self._formulas.corners))), np.nan)
        for row, p in zip(self.corners, problems, strict=True):
            for m, exprs in enumerate(self._formulas.corners):
                if exprs:
                    values = dynamics.table(p.soft, exprs, p.soft.pack(None), p.u)
                    row[m :: self._states, : len(exprs)] = values.T

    def _ranges(self, boxes: Array, which: Array) -> Ranges:
        """The ranges of the cell's symbols, the neighbour sums included."""
        shape = (2, len(which), self._cells)
        known = {symbol: np.broadcast_to(values[which], shape) for symbol, values in self._given.items()}
        known |= {x: boxes[..., m :: self._states] for m, x in enumerate(self._equation.states)}
        ranges = Ranges(known)
        for c, (symbol, send) in enumerate(zip(self._equation.sums, self._formulas.sends, strict=True)):
            if not self._weights[c].any():
                ranges.known[symbol] = np.zeros((2, 1, 1))
                continue
            clamped = np.broadcast_to(self._clamped[which, c], (*shape[:2], self._clamped.shape[-1]))
            signals = np.concatenate([np.broadcast_to(ranges(send), shape), clamped], axis=-1)
            ranges.known[symbol] = intervals.total(_weighted(self._weights[c][which], signals))
        return ranges

    def _rates(self, ranges: Ranges, count: int) -> Array:
        rates = np.empty((2, count, self._cells * self._states))
        for m, rate in enumerate(self._formulas.rates):
            rates[..., m :: self._states] = ranges(rate)
        return rates

    def _jacobian(self, values: Ranges, which: Array) -> Array:
        slopes = Ranges(values.known, slopes=True)
        formulas, cells, states = self._formulas, np.arange(self._cells), self._states
        jacobian = np.zeros((2, len(which), self._cells * states, self._cells * states))
        for m, n in itertools.product(range(states), repeat=2):
            block = jacobian[..., m::states, n::states]
            block[..., cells, cells] = slopes(formulas.own[m][n])
            for weights, by_sum, send_slope in zip(
                self._weights, formulas.by_sum[m], formulas.send_slopes, strict=True
            ):
                if by_sum != 0 and send_slope[n] != 0 and weights.any():
                    path = _weighted(weights[which, :, : self._cells], slopes(send_slope[n]))
                    block[:] = add(block, path if by_sum == 1 else multiply(slopes(by_sum)[..., None], path))
        return jacobian

    def contract(self, boxes: Array, which: Array) -> Array:
        """Shrink each box to the states at which the rates can be zero. An empty box has low > high."""
        ranges, boxes = self._ranges(boxes, which), boxes.copy()
        rates = self._rates(ranges, len(which))
        for m, a, b in self._formulas.balances:
            top, bottom, part = ranges(a), ranges(b), boxes[..., m :: self._states]
            # If both a and b can be zero, a + state * b = 0 does not limit the state.
            free = (top[0] <= 0) & (top[1] >= 0) & (bottom[0] <= 0) & (bottom[1] >= 0)
            solutions = -multiply(top, intervals.reciprocal(bottom))[::-1]
            part[:] = intersect(part, np.where(free, np.nan, solutions))
        boxes[0, ((rates[0] > 0) | (rates[1] < 0)).any(axis=1)] = np.inf
        return boxes

    def newton(self, boxes: Array, which: Array) -> Step:
        """Krawczyk's operator, with the distance to an equilibrium bounded first where the box is regular.

        With Y near the inverse Jacobian, an equilibrium x obeys ``|x - c + Y f(c)| ≤ R |x - c|`` for any c
        in the box and ``R ≥ |I - Y J|``. If some d > 0 has ``R d + |Y f(c)| < d``, the box is regular and
        ``|x - c| ≤ d``.
        """
        count, size = boxes.shape[1:]
        # Expand about the middle of each box, or about zero if a tiny or huge box contains it.
        width = (boxes[1] - boxes[0]) / self.unit[which]
        rests = (boxes[0] <= 0) & (boxes[1] >= 0) & ((width < 1e-9) | (width > 1e6))
        centre = np.where(rests, 0.0, boxes.mean(axis=0))
        radius, error = np.abs(boxes - centre).max(axis=0), (size + 4) * EPSILON
        ranges = self._ranges(boxes, which)
        self._rates(ranges, count)
        slope, slope_error = _middle(self._jacobian(ranges, which))
        rate, rate_error = _middle(self._rates(self._ranges(np.array([centre, centre]), which), count))
        influence = np.nan_to_num(
            (slope_error + 1e-3 * np.abs(slope)) * radius[:, None], nan=1e300, posinf=1e300
        )
        influence = (influence / (influence.sum(axis=2, keepdims=True) + TINY**2)).sum(axis=1)
        usable = np.asarray(~ranges.singular.any(axis=1) & np.isfinite(slope_error).all(axis=(1, 2)))
        slope[~usable] = np.eye(size)

        inverse = _inverse(slope)
        sizes = np.abs(inverse)
        slope_error += error * np.abs(slope)
        contraction = (np.abs(np.eye(size) - inverse @ slope) + sizes @ slope_error) * (1 + error)
        step = _times(inverse, rate)
        rounding = _times(sizes, rate_error + error * np.abs(rate)) * (1 + error) + TINY
        # Sum 64 terms of the Neumann series. Unlike a linear solve, this keeps the digits of small entries.
        length = np.abs(step) + rounding
        distance, power = 1.001 * length, 1.02 * contraction
        for _ in range(6):
            distance, power = distance + _times(power, distance), power @ power
        regular = usable & ((_times(contraction, distance) + length) * (1 + error) < distance).all(axis=1)
        spread = _times(contraction, np.where(regular[:, None], np.minimum(radius, distance), radius))
        half = np.where(usable[:, None], (spread + rounding) * (1 + error), np.nan)
        half += EPSILON * np.abs(centre - step)
        image = intervals.outward(np.array([centre - step - half, centre - step + half]))
        return Step(image, regular, spread, rounding, influence)


def intersect(boxes: Array, limits: Array) -> Array:
    """The intersection of `boxes` with `limits`. A NaN limit is ignored."""
    return np.array([np.fmax(boxes[0], limits[0]), np.fmin(boxes[1], limits[1])])


def _weighted(weights: Array, signals: Array) -> Array:
    """Multiply each weight ``[box, i, j]`` by the interval of the signal ``[box, j]``."""
    terms = weights * np.where(weights > 0, signals[:, :, None], signals[::-1, :, None])
    terms[np.isnan(terms)] = 0
    return intervals.outward(terms)


def _middle(limits: Array) -> tuple[Array, Array]:
    middle = limits.mean(axis=0)
    return middle, np.maximum(limits[1] - middle, middle - limits[0]) * (1 + EPSILON)


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.einsum("kij,kj->ki", matrices, vectors))


def _inverse(matrices: Array) -> Array:
    """Approximate inverses. Krawczyk's operator accepts any matrix, so a singular one is shifted first."""
    rows = np.abs(matrices).max(axis=2, keepdims=True) + TINY
    scaled = matrices / rows
    for shift in (np.pi * 1e-13, np.pi * len(rows[0])):
        scaled[~np.isfinite(np.linalg.slogdet(scaled)[1])] += shift * np.eye(len(rows[0]))
    return np.asarray(np.linalg.inv(scaled) / rows.swapaxes(1, 2))
