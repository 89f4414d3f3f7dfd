"""Whether a state sits on a corner or a jump of the cell's equation, where it has no single Jacobian."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.equation import Equation
from cnnsim.model.network import Network
from cnnsim.model.values import Array

# Far more than a smooth slope changes within a nudge.
_CHANGE = 1e-4
# Ten times the error of a settled state.
_NUDGE = 1e-7


def sides(equation: Equation, x: Array, nudge: Array | float) -> list[Array]:
    """Points around `x`: up, outwards, zigzag along the last axis, and back; none if all is smooth."""
    directions = () if equation.smooth else (1, np.where(x < 0, -1, 1), np.resize([1, -1], x.shape[-1]))
    return [x + way * direction * nudge for direction in directions for way in (1, -1)]


def bends(slopes: Sequence[Any]) -> bool:
    """Whether a row of the dense or sparse `slopes` at the `sides` differs, by a share of its own size."""
    return any(
        (abs(other - slopes[0]).sum(axis=-1) > _CHANGE * abs(slopes[0]).sum(axis=-1)).any()
        for other in slopes[1:]
    )


def jumps(rates: Sequence[Array], force: Array) -> Array:
    """Whether the `rates` at the `sides` of each equilibrium fail to vanish, against their usual `force`."""
    return np.asarray((np.abs(np.reshape(rates, (-1, *force.shape))) > _CHANGE * force).any(axis=(0, -1)))


def kinked(net: Network, x: Array, u: Array) -> list[Array]:
    """The `sides` of the packed equilibrium `x` if their Jacobians differ; otherwise none."""
    near = sides(net.cell.equation, x, _NUDGE * _size(x))
    return near if bends([dynamics.jacobian(net, side, u) for side in near]) else []


def on_jump(net: Network, x: Array, u: Array) -> bool:
    """Whether the rates jump at the packed equilibrium `x`."""
    if not net.cell.equation.jumps:
        return False
    rates = [dynamics.rate(net, side, u).ravel() for side in sides(net.cell.equation, x, _NUDGE * _size(x))]
    return bool(jumps(rates, abs(dynamics.jacobian(net, x, u)).sum(axis=1) * _size(x)))


def outweighing(matrices: Sequence[Any]) -> Any:
    """The largest size of each entry of the sparse `matrices`."""
    return functools.reduce(lambda a, b: a.maximum(b), map(abs, matrices))


def _size(x: Array) -> float:
    return float(np.abs(x).max()) or 1.0
