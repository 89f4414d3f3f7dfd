"""Detects a corner or a jump (discontinuity) of the cell's equation, where there is no single Jacobian."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from cnnsim.model import dynamics
from cnnsim.model.equation import Equation
from cnnsim.model.network import Network
from cnnsim.model.values import Array

# A smooth slope changes by far less than this, relatively, over the offset.
_TOLERANCE = 1e-4
#: The relative distance at which the sides are sampled: ten times the error of a settled state.
OFFSET = 1e-7


def sides(equation: Equation, x: Array, offset: Array | float) -> list[Array]:
    """Points on either side of `x` in three directions: all up, away from zero, and alternating.

    A smooth equation needs none, so the list is then empty.
    """
    directions = () if equation.smooth else (1, np.where(x < 0, -1, 1), np.resize([1, -1], x.shape[-1]))
    return [x + way * direction * offset for direction in directions for way in (1, -1)]


def slopes_differ(slopes: Sequence[Any]) -> bool:
    """Whether any row differs between these dense or sparse Jacobians, relative to its own size."""
    return any(
        (abs(other - slopes[0]).sum(axis=-1) > _TOLERANCE * abs(slopes[0]).sum(axis=-1)).any()
        for other in slopes[1:]
    )


def rates_remain(rates: Sequence[Array], rate_scale: Array) -> Array:
    """For each equilibrium, whether any of the `rates` near it is far from zero, relative to `rate_scale`."""
    return np.asarray(
        (np.abs(np.reshape(rates, (-1, *rate_scale.shape))) > _TOLERANCE * rate_scale).any(axis=(0, -1))
    )


def state_scales(jacobian: Any, x: Array) -> Array:
    """The magnitude of each state or, if larger, the weighted mean magnitude of the states that affect it."""
    slopes = abs(jacobian)
    incoming = slopes @ np.abs(x).ravel() / np.maximum(slopes.sum(axis=1), 1e-290)
    return np.asarray(np.maximum(np.abs(x), incoming.reshape(x.shape)))


class Surroundings:
    """Samples the equation near the packed state `x`, at which a run from `x0` has stopped."""

    def __init__(self, net: Network, x: Array, u: Array, x0: Array) -> None:
        self._net, self._x, self._u, self._x0 = net, x, u, x0

    @functools.cached_property
    def _scales(self) -> tuple[Array, Array]:
        """The scale of each state, and the rate that an error of that size would cause.

        A state that tends to zero is scaled by the distance that it has left, up to the peak of the run.
        """
        net, x, u = self._net, self._x, self._u
        jacobian = dynamics.jacobian(net, x, u)
        row_sums = np.maximum(abs(jacobian).sum(axis=1), 1e-290).reshape(x.shape)
        peak = max(float(np.abs(x).max()), float(np.abs(self._x0).max())) or 1.0
        with np.errstate(over="ignore"):
            remaining = np.fmin(100 / OFFSET * np.abs(dynamics.rate(net, x, u)) / row_sums, peak)
        size = np.maximum(state_scales(jacobian, x), remaining)
        size = np.where(size > 0, size, size[size > 0].min(initial=peak))
        return size, (row_sums * size).ravel()

    def _sides(self) -> list[Array]:
        equation = self._net.cell.equation
        return [] if equation.smooth else sides(equation, self._x, OFFSET * self._scales[0])

    def _moving(self, states: Sequence[Array]) -> bool:
        return bool(
            rates_remain([dynamics.rate(self._net, x, self._u).ravel() for x in states], self._scales[1])
        )

    def at_rest(self) -> bool:
        """Whether the rates are zero. Unlike the residual, this works when all their terms are zero too."""
        return not self._moving([self._x])

    def corner_points(self) -> list[Array]:
        """The `sides` of `x` if their Jacobians differ, and otherwise an empty list."""
        near = self._sides()
        return near if slopes_differ([dynamics.jacobian(self._net, side, self._u) for side in near]) else []

    def on_jump(self) -> bool:
        """Whether the rates are discontinuous at `x`."""
        return self._net.cell.equation.jumps and self._moving(self._sides())


def steepest(matrices: Sequence[Any]) -> Any:
    """Merge sparse `matrices`: keep the highest entry on the diagonal, and the largest in size elsewhere."""
    merged = functools.reduce(lambda a, b: a + (b - a).multiply(abs(b) > abs(a)), matrices)
    own = np.max([matrix.diagonal() for matrix in matrices], axis=0)
    return merged - sparse.diags_array(merged.diagonal()) + sparse.diags_array(own)
