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


def own_sizes(jacobian: Any, x: Array) -> Array:
    """Each entry of the packed state `x` in size, or the mean of those that move it if that is larger."""
    slopes = abs(jacobian)
    heard = slopes @ np.abs(x).ravel() / np.maximum(slopes.sum(axis=1), 1e-290)
    return np.asarray(np.maximum(np.abs(x), heard.reshape(x.shape)))


class Surroundings:
    """The equation close around the packed state `x`, at which a run from `x0` has stopped."""

    def __init__(self, net: Network, x: Array, u: Array, x0: Array) -> None:
        self._net, self._x, self._u, self._x0 = net, x, u, x0

    @functools.cached_property
    def _scales(self) -> tuple[Array, Array]:
        """The size of each state, and the rate that an error of that size would give it.

        A dim cell has its own size. A state that is on its way to zero has none, and is measured by the
        distance that it has left to go, up to the peak of the run.
        """
        net, x, u = self._net, self._x, self._u
        jacobian = dynamics.jacobian(net, x, u)
        pace = np.maximum(abs(jacobian).sum(axis=1), 1e-290).reshape(x.shape)
        peak = max(float(np.abs(x).max()), float(np.abs(self._x0).max())) or 1.0
        with np.errstate(over="ignore"):
            remaining = np.fmin(100 / _NUDGE * np.abs(dynamics.rate(net, x, u)) / pace, peak)
        size = np.maximum(own_sizes(jacobian, x), remaining)
        size = np.where(size > 0, size, size[size > 0].min(initial=peak))
        return size, (pace * size).ravel()

    def _sides(self) -> list[Array]:
        equation = self._net.cell.equation
        return [] if equation.smooth else sides(equation, self._x, _NUDGE * self._scales[0])

    def _moving(self, states: Sequence[Array]) -> bool:
        return bool(jumps([dynamics.rate(self._net, x, self._u).ravel() for x in states], self._scales[1]))

    def at_rest(self) -> bool:
        """Whether the rates vanish, even where all of their terms do."""
        return not self._moving([self._x])

    def kinked(self) -> list[Array]:
        """The `sides` if their Jacobians differ; otherwise none."""
        near = self._sides()
        return near if bends([dynamics.jacobian(self._net, side, self._u) for side in near]) else []

    def on_jump(self) -> bool:
        """Whether the rates jump here."""
        return self._net.cell.equation.jumps and self._moving(self._sides())


def outweighing(matrices: Sequence[Any]) -> Any:
    """The largest size of each entry of the sparse `matrices`."""
    return functools.reduce(lambda a, b: a.maximum(b), map(abs, matrices))
