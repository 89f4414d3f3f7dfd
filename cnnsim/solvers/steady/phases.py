"""Networks of angles that may all turn together, as Kuramoto's oscillators do.

If adding one amount to all angles changes no rate, the network may lock: the angles keep their differences
and turn at one frequency. That common rotation is neither stable nor unstable, so it is left out of the
tests of stability.
"""

from typing import Any, NamedTuple

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.distributions import Distribution
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.newton import newton, shifted_solver
from cnnsim.solvers.simulate import simulate
from cnnsim.solvers.steady.limiter import with_soft_limits

# Under delays: the size of a test disturbance, and the most steps times states spent on following it.
_DISTURBANCE, _MOST_WORK = 1e-5, 3e7


class Locked(NamedTuple):
    """The packed state `x`, whose angles all turn at the `frequency` in radians per unit of time."""

    x: Array
    frequency: float


class Transverse(NamedTuple):
    """What becomes of disturbances other than the common rotation.

    They decay if `side` is -1, and grow at the `rate` if it is 1. With 0 it is not known. `finding` says so.
    """

    side: int
    rate: float
    finding: str


def _rotation(net: Network) -> Array:
    """A column with 1 for each angle, and 0 for the other states."""
    return np.isin(np.arange(len(net.rest)), net.cell.equation.angles)[:, None].astype(float)


def turns_freely(net: Network, x: Array, u: Array) -> bool:
    """Whether the rates stay the same when all angles grow alike, at random states around `x`."""
    if not net.cell.equation.angles:
        return False
    rotation, rng = _rotation(net), np.random.default_rng(0)
    noise = rng.uniform(-1, 1, x.shape)
    x = net.within_limits(x + noise * np.where(rotation, np.pi, 0.1 * np.abs(x) + 1e-3))
    rates = np.array([dynamics.rate(net, x + turn * rotation, u) for turn in (0, 0.7, 1.9, 4.3)])
    return bool((np.ptp(rates, axis=0) <= 1e-12 * np.abs(rates).max(axis=(0, 2))[:, None]).all())


def wrapped(net: Network, x: Array) -> Array:
    """The packed state `x` with the absolute value of each angle between -π and π."""
    x = x.copy() if net.cell.equation.angles else x
    for m in net.cell.equation.angles:
        x[m] -= 2 * np.pi * np.round((x[m] + net.rest[m]) / (2 * np.pi))
    return x


def relative(net: Network, x: Array) -> Array:
    """The packed states `x`, after any leading axes, with all angles counted from the first cell's first."""
    first = net.cell.equation.angles[0]
    return np.asarray(x - _rotation(net) * x[..., first : first + 1, :1])


def on_circle(net: Network, x: Array) -> Array:
    """The packed states `x` with each angle replaced by its sine, and with rows added for the cosines."""
    if not (angles := list(net.cell.equation.angles)):
        return x
    found = np.concatenate([x, np.cos(x[..., angles, :])], axis=-2)
    found[..., angles, :] = np.sin(x[..., angles, :])
    return found


def locked_near(
    net: Network, x: Array, u: Array, *, shift: float, reach: Array, tolerance: Array
) -> Locked | None:
    """As `nearby_equilibrium`, with the common frequency as a further unknown. The network has no delays."""
    rotation, first = _rotation(net), net.cell.equation.angles[0]
    frequency = float(dynamics.rate(net, x, u)[first, 0])

    def correction(x: Array) -> Array:
        # An error in the frequency shows as a common rotation of that error over `shift`.
        nonlocal frequency
        solve = shifted_solver(net, x, u, shift, 1e-8, tolerance)
        change = solve(dynamics.rate(net, x, u) - frequency * rotation)
        frequency += shift * float(change[first, 0])
        return relative(net, change)

    if (found := newton(correction, x, lambda _: tolerance, 60, reach)) is None:
        return None
    equation = net.cell.equation
    terms = dynamics.table(net, equation.terms[first], found, u, dynamics.sums(net, found, u))
    if abs(frequency) > 1e-11 * max(np.abs(terms).max(), dynamics.fastest_rate(net, found, u)):
        return Locked(found, frequency)
    # The run ends at the common phase that is left when the decaying part of its offset is taken away.
    left = shifted_solver(net, found, u, shift, 1e-8, tolerance)(shift * (x - found))
    return Locked(found + rotation * left[first, 0], 0.0)


def locked_by_run(x: Array, speeds: list[float], t: float) -> Locked | None:
    """The locked state `x` of a run to `t`, if the mean `speeds` of an angle in its last windows agree."""
    if len(speeds) < 3 or np.ptp(speeds[-3:]) > 1e-8 * (abs(speeds[-1]) + 1 / t):
        return None
    return Locked(x.copy(), speeds[-1] if abs(speeds[-1]) * t > 1e-6 else 0.0)


def transverse(net: Network, locked: Locked, u: Array) -> Transverse:
    """The stability of a `locked` state, from the Jacobian of the angles' differences."""
    from scipy import sparse

    from cnnsim.solvers.algebra import spectrum

    if locked.x.size == 1 and not net.state_delays:
        return Transverse(-1, -np.inf, "there is only one angle")
    if net.state_delays:
        return _disturbed(net, locked, u)
    jacobian = dynamics.jacobian(with_soft_limits(net, locked.x, u), locked.x, u)
    first = net.cell.equation.angles[0] * net.size
    others = np.arange(locked.x.size) != first
    matrix = jacobian[others][:, others]
    if locked.x.size > spectrum.MOST_DENSE and (side := _side_with_one_held(jacobian, matrix)) < 0:
        return Transverse(
            side, 0.0, "apart from the common rotation, all eigenvalues have negative real parts"
        )
    rotation = sparse.csr_array(np.broadcast_to(_rotation(net), locked.x.shape).reshape(-1, 1)[others])
    matrix = sparse.csr_array(matrix - rotation @ jacobian[[first]][:, others])
    if (side := spectrum.side(matrix, found := spectrum.abscissa(matrix))) == 0 and not found.exact:
        # The eigenvalue of the rotation is zero, so a positive one belongs to the differences.
        whole = spectrum.abscissa(jacobian)
        side, found = (1, whole) if spectrum.side(jacobian, whole) > 0 else (0, found)
    size = f"{'' if found.exact else 'at most '}{found.value:+.4g}"
    return Transverse(side, found.value, f"apart from the common rotation, the spectral abscissa is {size}")


def _side_with_one_held(jacobian: Any, matrix: Any) -> int:
    """The sign of the abscissa of `matrix`, the Jacobian with one angle held, where that decides; else 0.

    It does if the Jacobian is symmetric (Cauchy's interlacing), or has no negative coupling (Perron and
    Frobenius).
    """
    from cnnsim.solvers.algebra import spectrum

    entries, size = jacobian.tocoo(), abs(jacobian).max()
    cooperative = (entries.data[entries.row != entries.col] >= 0).all()
    if cooperative or abs(jacobian - jacobian.T).max() <= 1e-12 * size:
        return spectrum.side(matrix, spectrum.abscissa(matrix))
    return 0


def _disturbed(net: Network, locked: Locked, u: Array) -> Transverse:
    """As `transverse`, under delays: ever longer runs from a slightly disturbed past."""
    rotation, first, sizes = _rotation(net), net.cell.equation.angles[0], np.abs(locked.x).max(axis=1)
    unit = dynamics.magnitudes(net, np.where(sizes > 0, sizes, 1.0)[:, None])
    offset = _DISTURBANCE * unit * np.random.default_rng(0).uniform(-1, 1, locked.x.shape)
    rate = dynamics.fastest_rate(net, locked.x, u) or abs(locked.frequency) or 1.0
    means = (d.mean if isinstance(d, Distribution) else d for d in net.state_delays.values())
    t_end = 4 * (max(float(np.max(d(0.0) if callable(d) else d)) for d in means) + 1 / rate)

    def history(t: float) -> Array:
        # The offset fades going back, which disturbs the common frequency too.
        return net.unpack(locked.x + locked.frequency * t * rotation + offset / (1 - rate * t))

    while True:
        times = np.linspace(t_end / 2, t_end, 16)
        run = simulate(net, net.shaped(u), t_end, history=history, t_eval=times, rtol=1e-11)
        left = np.array([net.pack(x) for x in run.state]) - locked.x
        left -= locked.frequency * times[:, None, None] * rotation
        # Take away a steady rotation, since the frequency is only known to about 1e-8.
        line = np.polyval(np.polyfit(times - t_end, left[:, first, 0], 1), times - t_end)
        size = float(np.abs((left - line[:, None, None] * rotation) / unit).max()) / _DISTURBANCE
        if size > 100:
            return Transverse(1, float(np.log(size)) / t_end, "a small disturbance of it grows")
        if size < 0.01:
            return Transverse(-1, 0.0, "a small disturbance of it dies away")
        if run.stats.steps * (100 + locked.x.size) > _MOST_WORK or t_end * rate > 1e6:
            return Transverse(0, 0.0, "a small disturbance of it neither grows nor dies away")
        t_end *= 3
