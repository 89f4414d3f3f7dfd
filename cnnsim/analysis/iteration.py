"""Does the discrete-time equivalent converge, and would it stay there."""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from cnnsim.analysis import corners
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.iterate import converge

# The accuracy of a spectral radius.
_MARGIN = 2e-4


class DiscreteVerdict(NamedTuple):
    """What the discrete-time equivalent does. Near its limit each step multiplies the error by `rate`."""

    verdict: Literal["converges", "unstable", "cycles", "diverges", "undecided"]
    reason: str
    rate: float | None = None
    period: int | None = None


def contracting(net: Network, x: Array, u: Array) -> DiscreteVerdict:
    """The verdict where the contraction theorem holds, and `x` is the packed equilibrium."""
    # -T' has no negative entry, so its rightmost eigenvalue is its spectral radius.
    rate, exact = spectrum.abscissa(-_slope(net, x, u))
    rate = min(max(rate, 0.0), 1.0)
    found = f"the contraction theorem proves it; the rate is {'' if exact else 'at most '}{rate:.4g}"
    return DiscreteVerdict("converges", found, rate)


def followed(net: Network, x0: Array, u: Array) -> DiscreteVerdict:
    """The verdict on the iterates from the packed state `x0`."""
    try:
        x, steps = converge(net, x0, u, 1e-10)
    except NotSettled as error:
        if error.period:
            return DiscreteVerdict("cycles", error.finding, period=int(error.period))
        return DiscreteVerdict("diverges" if error.reason == "diverges" else "undecided", error.finding)
    except SimulationError as error:
        return DiscreteVerdict("undecided", error.finding)
    found = f"from this start it stops within about {steps:,} steps"
    around = corners.Surroundings(net, x, u, x0)
    try:
        slopes = [_slope(net, near, u) for near in around.kinked()] or [_slope(net, x, u)]
    except np.linalg.LinAlgError:
        return DiscreteVerdict("undecided", f"{found}, where the map has no slope")
    if around.on_jump():
        return DiscreteVerdict("undecided", f"{found}, on a jump of the map")
    rate, exact = spectrum.radius(corners.outweighing(slopes) if slopes[1:] else slopes[0])
    exact = exact and not slopes[1:]
    found += f", where the rate is {'' if exact else 'at most '}{rate:.4g}"
    if rate < 1 - _MARGIN:
        return DiscreteVerdict("converges", found, rate)
    if exact and rate > 1 + _MARGIN:
        return DiscreteVerdict("unstable", f"{found}, so the least disturbance grows", rate)
    return DiscreteVerdict("undecided", f"{found}, which decides nothing")


def _slope(net: Network, x: Array, u: Array) -> Any:
    """The map's Jacobian at a fixed point: a cell's own slopes balance those that come through its sums."""
    slopes = dynamics.table(net, net.cell.equation.own_slopes, x, u, dynamics.sums(net, x, u))
    own = np.nan_to_num(slopes, posinf=0, neginf=0).reshape(len(x), len(x), -1)
    direct, inverse = (
        sparse.block_array([[sparse.diags_array(entry) for entry in row] for row in blocks], format="csr")
        for blocks in (own, np.linalg.inv(own.T).T)
    )
    return inverse @ (direct - dynamics.jacobian(net, x, u))
