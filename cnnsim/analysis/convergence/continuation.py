"""Follows one equilibrium, stable or not, as a parameter changes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from cnnsim.model.inputs import Input, constant_input
from cnnsim.model.network import Network
from cnnsim.model.transforms import varied
from cnnsim.model.values import Array
from cnnsim.solvers.algebra.characteristic import Characteristic
from cnnsim.solvers.algebra.roots import Roots, rightmost_roots
from cnnsim.solvers.steady.guess import equilibrium_from

#: The network and its input at a value of the parameter.
Family: TypeAlias = Callable[[float], tuple[Network, Array]]
#: The shortest step, as a share of the way that was asked for, and of the parameter's value.
SHORTEST, _ROUNDING = 1e-9, 1e-13
#: An equilibrium that has grown by this factor within one call is taken to be unbounded.
UNBOUNDED = 1e4


def family(net: Network, input: Input, parameter: str) -> Family:
    """Vary `parameter` as `varied` does, except that the input's largest entry is set to the value."""
    u = net.shaped(constant_input(net, input))
    if parameter == "input":
        u = u / u.flat[np.abs(u).argmax()] if u.any() else np.ones(())
    return lambda value: varied(net, u, parameter, value)


@dataclass(frozen=True, eq=False)
class Point:
    """The packed equilibrium `x` at one `value` of the parameter, and how fast it was last seen to move."""

    value: float
    net: Network
    u: Array
    x: Array
    slope: Array | float = 0.0

    @cached_property
    def system(self) -> Characteristic:
        return Characteristic.of(self.net, self.x, self.u)

    @cached_property
    def roots(self) -> Roots:
        """The rightmost root."""
        return rightmost_roots(self.system)


def follow(at: Family, point: Point, value: float) -> Point:
    """The same equilibrium at another `value`, or the last point on the way there at which it exists.

    A step is accepted if Newton's method ends near the straight line through the last two points. So the
    steps shrink at a fold, and do not jump to another equilibrium.
    """
    step = value - point.value
    shortest, scale = SHORTEST * abs(step) + _ROUNDING * abs(value), None
    while point.value != value:
        target = value if abs(step) >= abs(value - point.value) else point.value + step
        (net, input), step = at(target), target - point.value
        u, predicted = constant_input(net, input), point.x + step * point.slope
        x = equilibrium_from(net, predicted, u, steps=12, halvings=0)
        if x is not None:
            if scale is None:
                scale = np.maximum(np.abs(point.x), np.abs(x)).max(axis=1, keepdims=True)
                scale = scale + 1e-6 * scale.max() + 1e-30
            if (np.abs(x) > 2 * UNBOUNDED * scale.max()).any():
                break
            size = np.maximum(scale, np.abs(point.x).max(axis=1, keepdims=True))
            moved, missed = (np.abs(change / size).max() for change in (predicted - point.x, x - predicted))
            if missed <= 1e-3 + 0.25 * min(moved, 0.2):
                point, step = Point(target, net, u, x, (x - point.x) / step), 2 * step
                continue
        if abs(step := step / 4) < shortest:
            break
    return point
