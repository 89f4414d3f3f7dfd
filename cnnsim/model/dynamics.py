"""The right-hand side of a whole network and its Jacobian, in NumPy, on packed states.

Delays are ignored: a delayed coupling uses the present state, which is exact at an equilibrium.
"""

from collections.abc import Container
from typing import TYPE_CHECKING

import numpy as np

from cnnsim.model.activations import Expr
from cnnsim.model.lookup import table_arguments
from cnnsim.model.network import Network
from cnnsim.model.values import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def table(net: Network, exprs: tuple[Expr, ...], x: Array, u: Array, totals: Array | None = None) -> Array:
    """`Network.evaluate`, as one row for each expression and one column for each cell."""
    rows = np.empty((len(exprs), net.size))
    for row, value in zip(rows, net.evaluate(exprs, x, u, totals), strict=True):
        row[:] = value
    return rows


def sums(net: Network, x: Array, u: Array) -> Array:
    """The weighted neighbour sum of each coupling."""
    signals = table(net, net.cell.equation.sends, x, u)
    with np.errstate(all="ignore"):
        for signal, weights, clamped in zip(signals, net.weights.values(), net.clamped, strict=True):
            signal[:] = weights.apply(signal, clamped)
    return signals


def rate(net: Network, x: Array, u: Array) -> Array:
    """The time derivative of the packed state `x` under the input `u`."""
    return table(net, net.cell.equation.rates, x, u, sums(net, x, u))


def residual(net: Network, x: Array, u: Array) -> float:
    """The largest rate divided by the largest term in it, for the state where this ratio is highest.

    Internal states are left out, since their currents may be a single term.
    """
    equation, totals = net.cell.equation, sums(net, x, u)
    worst = 0.0
    rates = equation.rates[: len(x) - net.cell.internal_states]
    for expr, terms in zip(rates, (equation.unlimited or equation).terms, strict=False):
        speed, *sizes = (float(np.abs(v).max()) for v in net.evaluate((expr, *terms), x, u, totals))
        worst = max(worst, speed / max(sizes) if speed else 0.0)
    return worst


def offset(net: Network, x: Array, origin: Array) -> Array:
    """The packed `x` less `origin`, with `x` kept within its limits, and angles the short way round."""
    found = (net.within_limits(x.copy()) if net.limits else x) - origin
    for m in net.cell.equation.angles:
        found[..., m, :] -= 2 * np.pi * np.round(found[..., m, :] / (2 * np.pi))
    return np.asarray(found)


def magnitudes(net: Network, sizes: Array) -> Array:
    """The absolute values of `sizes`, which has the states first, but one radian for each angle."""
    found = np.abs(sizes)
    found[list(net.cell.equation.angles)] = 1
    return np.asarray(found)


def jacobian(
    net: Network,
    x: Array,
    u: Array,
    through: Container[str] | None = None,
    own: bool = True,
    totals: Array | None = None,
) -> "csr_array":
    """∂rate/∂state, with rows and columns in the order of ``x.ravel()``.

    `through` names the couplings to include; by default all are included. Without `own`, the direct effect of
    each cell's states on its own rates is left out. `totals` replaces the `sums`.
    """
    from scipy import sparse

    equation, count = net.cell.equation, len(x)
    totals = sums(net, x, u) if totals is None else totals

    def blocks(exprs: tuple[Expr, ...], rows: int) -> "csr_array":
        # An infinite slope, such as that of sqrt(x) at rest, is of no use to an implicit solver.
        slopes = np.nan_to_num(table(net, exprs, x, u, totals), posinf=0, neginf=0)
        width, index = len(exprs) // rows, np.int32 if slopes.size < 2**31 else np.int64
        # Each block is diagonal. Joining them with `block_array` takes several times as long.
        values = slopes.reshape(rows, width, -1).swapaxes(1, 2).ravel()
        columns = np.tile(np.arange(width * net.size, dtype=index).reshape(width, -1).T.ravel(), rows)
        starts = np.arange(0, len(values) + 1, width, dtype=index)
        joined = sparse.csr_array((values, columns, starts), (rows * net.size, width * net.size))
        joined.eliminate_zeros()
        return joined

    matrix = blocks(equation.own_slopes, count) if own else sparse.csr_array((x.size, x.size))
    for c, name in enumerate(net.weights):
        if equation.recurrent[c] and (through is None or name in through):
            by_sum = blocks(equation.sum_slopes[c :: len(totals)], count)
            by_state = blocks(equation.send_slopes[c * count : (c + 1) * count], 1)
            matrix = matrix + by_sum @ net.fixed_matrix(name) @ by_state
    return matrix


def fastest_rate(net: Network, x: Array, u: Array) -> float:
    """An estimate of the Jacobian's spectral radius, by power iteration on differences of the rate."""
    base = rate(net, x, u)
    unit = np.abs(x).max(axis=1, keepdims=True)
    unit[unit == 0] = unit.max() or 1.0
    direction = np.random.default_rng(0).uniform(-1, 1, x.shape)
    growths = []
    with np.errstate(all="ignore"):
        for _ in range(8):
            direction = np.nan_to_num(rate(net, x + 1e-7 * unit * direction, u) - base) / (1e-7 * unit)
            growths.append(float(np.abs(direction).max()))
            if not 0 < growths[-1] < np.inf:
                return max(growths)
            direction /= growths[-1]
    return float(np.exp(np.log(growths[-4:]).mean()))


def coupling_rate(net: Network, x: Array, u: Array) -> float:
    """A bound on the absolute row sums of the Jacobian, without each state's direct effect on itself."""
    equation, totals, count = net.cell.equation, sums(net, x, u), len(x)

    def largest(exprs: tuple[Expr, ...]) -> float:
        return sum(float(np.nan_to_num(np.abs(v).max(), posinf=0)) for v in net.evaluate(exprs, x, u, totals))

    total = largest(tuple(slope for k, slope in enumerate(equation.own_slopes) if k % (count + 1)))
    for c, weights in enumerate(net.weights.values()):
        by_sum = largest(equation.sum_slopes[c :: len(totals)])
        total += by_sum * weights.row_sum * largest(equation.send_slopes[c * count : (c + 1) * count])
    return total


def outside_tables(net: Network, x: Array, u: Array) -> str:
    """Which argument of a look-up is at or past the end of its table, in words; empty if none is."""
    equation = net.cell.equation
    for (name, low, high), argument in table_arguments(equation.sends + equation.rates):
        values, margin = table(net, (argument,), x, u, sums(net, x, u))[0], 1e-6 * (high - low)
        if (beyond := (values < low + margin) | (values > high - margin)).any():
            where = tuple(map(int, np.unravel_index(beyond.argmax(), net.shape)))
            return f"{name} of cell {where} is outside its table, which spans {low:.4g} to {high:.4g}"
    return ""
