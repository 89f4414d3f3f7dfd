"""The discrete-time map: every cell jumps to where its rate vanishes, with its neighbours held."""

import functools

import numpy as np

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.binding import NetworkSweeper
from cnnsim.backends.cpu.sweeper import recipe
from cnnsim.errors import SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array

_NEWTON_STEPS = 300


@functools.cache
def _plain(steps: int) -> Array:
    return recipe([{p.K + s: 1} for s in range(steps)], {p.K + steps: 1, p.Y + steps: -1})


class ExplicitMap:
    """The map of a cell that is linear in its own states. `x` starts one step after `x0`."""

    def __init__(self, net: Network, x0: Array, u: Array) -> None:
        assert net.cell.equation.discrete_map
        self._sweeper = NetworkSweeper(net, net.cell.equation.discrete_map)
        self._sweeper.set_input(u)
        self._sweeper.start(x0)
        self.work = self._sweeper.work

    @property
    def x(self) -> Array:
        """The present iterate, until the next step."""
        return self._sweeper.array(p.K)

    def advance(self, steps: int, floor: Array | float = 0.0) -> tuple[float, Array]:
        """Take one step or more. Return the last one's largest change over ``floor + |x|``, and the peaks."""
        self._sweeper.readings["floor"] = floor
        for done in range(0, steps, p.STAGES):
            readings = self._sweeper.run(_plain(min(p.STAGES, steps - done)))
        return float(readings["relative"].max()), readings["peak"].copy()


class ImplicitMap:
    """The map of any other cell, which takes the root that damped Newton steps reach from its state."""

    def __init__(self, net: Network, x0: Array, u: Array) -> None:
        self._net, self._u, self.x = net, u, x0
        self.work = 1e7 + 1e3 * x0.size
        self.advance(1)

    def advance(self, steps: int, floor: Array | float = 0.0) -> tuple[float, Array]:
        """As `ExplicitMap.advance`."""
        for _ in range(steps):
            before, self.x = self.x, self._root()
        with np.errstate(all="ignore"):
            changes = np.abs(self.x - before) / (np.abs(before) + np.reshape(floor, (-1, 1)))
        return float(changes.max()), np.abs(before).max(axis=1)

    def _root(self) -> Array:
        """Newton steps, shortened into implicit Euler steps of 1/shift wherever a cell strays from them."""
        net, u, x, equation = self._net, self._u, self.x, self._net.cell.equation
        sums, shift, identity = dynamics.sums(net, x, u), np.zeros(net.size), np.eye(len(x))
        rates = dynamics.table(net, equation.rates, x, u, sums)
        for _ in range(_NEWTON_STEPS):
            slopes = dynamics.table(net, equation.own_slopes, x, u, sums).T.reshape(-1, len(x), len(x))
            size = np.abs(slopes).max(axis=(1, 2))
            with np.errstate(all="ignore"):
                matrix = shift[:, None, None] * identity - slopes
                singular = ~(np.abs(np.linalg.slogdet(matrix)[1]) < np.inf)
                matrix[singular] = identity
                step = np.linalg.solve(matrix, rates.T[..., None])[..., 0].T
                sizes = np.maximum(np.abs(x), np.abs(self.x)).max(axis=0)
                small = np.abs(step).max(axis=0) <= 1e-12 * (sizes + 1e-2 * sizes.max())
                found = ~rates.any(axis=0) | (small & ~singular & (shift == 0))
                if found.all():
                    return np.asarray(x + step)
                new = dynamics.table(net, equation.rates, x + step, u, sums)
                foreseen = np.abs(new - shift * step).max(axis=0) <= np.abs(rates).max(axis=0) / 2
                good = found | (foreseen & ~singular)
                x, rates = np.where(good, x + step, x), np.where(good, new, rates)
                eased = np.where(shift > 1e-2 * size, shift / 4, 0)
                shift = np.where(good, eased, np.where(shift > 0, 10 * shift, np.where(size > 0, size, 1)))
        raise SimulationError(
            f"{type(net.cell).__name__}: with its neighbours held, no state nearby has a zero rate, "
            "so the discrete-time map is not defined there; try another x0, or use settle"
        )


def discrete_map(net: Network, x0: Array, u: Array) -> ExplicitMap | ImplicitMap:
    """The network's map, after its first step from the packed state `x0`."""
    return (ExplicitMap if net.cell.equation.discrete_map else ImplicitMap)(net, x0, u)
