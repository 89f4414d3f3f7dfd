"""Lyapunov functions: energies and distances that never rise along a trajectory."""

import bisect
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PPoly

from cnnsim.analysis.convergence import theorems
from cnnsim.analysis.convergence.verdicts import ode_stability
from cnnsim.model.cells import Shunting
from cnnsim.model.equation import Formulas
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite
from cnnsim.solvers.settle import settle
from cnnsim.solvers.steady import contraction
from cnnsim.solvers.steady.bilinear import Bilinear, Condition

# A solver may leave a state that decays to zero slightly negative, by this fraction of the peak.
_NOISE = 1e-5
_CELLS_AT_ONCE = 2**20
_TINY, _RTOL = 1e-300, 1e-11
_HALVINGS, _MOST_PANELS = 42, 200_000
# A quadrature panel is sampled at its ends and middle, then at three Gauss-Legendre nodes in each half.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)
_SAMPLES = np.r_[0, 0.5, 1, (1 + _NODES) / 4, (3 + _NODES) / 4][:, None]


@dataclass(frozen=True, eq=False)
class LyapunovFunction:
    """The result of `lyapunov_function`. Call it with a state, or a stack of them, to get one value each."""

    name: Literal["energy", "distance"]
    description: str
    net: Network
    #: Evaluates rows of flattened states, measured from rest.
    of_rows: Callable[[Array], Array]

    def __call__(self, states: ArrayLike) -> Array:
        array, net = finite(states, "states"), self.net
        shape = next((s for s in (net.shape, net.topology.layout) if array.shape[-len(s) :] == s), None)
        if shape is None:
            raise ValueError(f"states: the last axes must be {net.shape}, got shape {array.shape}")
        rows, chunk = array.reshape(-1, net.size), max(1, _CELLS_AT_ONCE // net.size)
        values = [self.of_rows(rows[k : k + chunk] - net.rest[0]) for k in range(0, len(rows), chunk)]
        return np.concatenate([np.empty(0), *values]).reshape(array.shape[: -len(shape)])[()]

    def __repr__(self) -> str:
        return f"LyapunovFunction({self.description})"


def lyapunov_function(net: Network, input: Input) -> LyapunovFunction:
    """Find a function of the state that is proven never to rise under this constant input.

    It is the energy if the weights are symmetric, and otherwise the distance from the equilibrium.

    Raises
    ------
    ValueError
        If neither applies. The message lists the failed conditions.
    """
    form, rest = ode_stability("lyapunov_function", net, input).form, np.zeros((1, 1))
    if form is None:
        raise ValueError(f"no Lyapunov function is known for the equation of {type(net.cell).__name__}")
    options: list[tuple[Literal["energy", "distance"], str, list[Condition], Callable[..., Array]]]
    if form.coupling is None:
        options = [("energy", "the potential of uncoupled cells", [], _potential)]
    elif form.shunt.any():
        rising = form.growth is not None and form.growth.low >= 0
        premises = [
            *theorems.shunting_energy_conditions(form, rest),
            Condition("f is proven never to fall", rising),
        ]
        options = [
            ("energy", "the energy of Pontecorvo's equation 3.9", premises, _shunting_energy),
            ("distance", "the largest |ln(x/x*)|", contraction.conditions(form, rest), _ratio_distance),
        ]
    else:
        premises = theorems.symmetric_feedback(form, rest).conditions
        options = [
            ("energy", "the Chua-Yang energy", premises, _feedback_energy),
            ("distance", "the largest |x - x*|", theorems.row_sums(form, rest).conditions, _plain_distance),
        ]
    failures, missed = theorems.unmet(*(option[2] for option in options)), []
    for (name, description, _, function), failure in zip(options, failures, strict=True):
        if failure:
            missed.append(f"{description} needs: {failure}")
            continue
        end = [net.pack(settle(net, input, rtol=1e-11).state)[0]] if name == "distance" else []
        return LyapunovFunction(name, description, net, functools.partial(function, form, *end))
    raise ValueError(f"no Lyapunov function applies here; {'; and '.join(missed)}")


def energy(net: Network, input: Input, states: ArrayLike) -> Array:
    """Evaluate the `lyapunov_function` at each of `states`, such as the frames of ``run.state``.

    The value may be +inf where a shunting cell is at zero. Raises ``ValueError`` if no function applies.

    Examples
    --------
    >>> import cnnsim
    >>> net = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice(1), feedback=2)
    >>> energy(net, 0, [[0.0], [0.5], [2.0]])
    array([ 0.   , -0.125, -0.5  ])
    """
    return lyapunov_function(net, input)(states)


def _coupling_energy(form: Bilinear, y: Array) -> Array:
    """½ Σ w y y over pairs of cells, plus Σ w y y over pairs of a cell and a clamped boundary value."""
    if not (weights := form.weights):
        return np.zeros(len(y))
    outside = weights.apply(np.zeros(form.net.size), form.clamped)
    return np.array([row @ (form.weigh(row) + outside) / 2 for row in y])


def _potential(form: Bilinear, x: Array) -> Array:
    return np.asarray((x * (form.decay * x / 2 - form.drive)).sum(axis=1))


def _feedback_energy(form: Bilinear, x: Array) -> Array:
    y = form.f(x)
    own = y * (form.decay * y / 2 - form.drive) / form.gain
    return np.asarray(own.sum(axis=1) - _coupling_energy(form, y))


def _non_negative(x: Array) -> Array:
    if x.min() < -_NOISE * np.abs(x).max():
        raise ValueError(
            f"no Lyapunov function applies to a state below rest, got {x.min():g}; start from x0 ≥ 0"
        )
    return np.maximum(x, 0)


def _shunting_energy(form: Bilinear, x: Array) -> Array:
    x = x if form.even else _non_negative(x)
    y, driven = np.broadcast_to(form.f(x), x.shape), form.drive != 0
    integral = _log_integral(form, np.abs(x) if form.even else x)
    if form.even:
        # f'(s)/s is even and integrable, so its integral is odd about x = 0.
        integral = np.where(x < 0, 2 * _log_integral(form, np.zeros((1, x.shape[1]))) - integral, integral)
    own = (form.decay * y - form.drive * np.where(driven, integral, 0)) / form.shunt
    return np.asarray(own.sum(axis=1) + _coupling_energy(form, y))


def _ratio_distance(form: Bilinear, end: Array, x: Array) -> Array:
    x = _non_negative(x)
    # A cell without input settles at zero, so its distance is infinite until it gets there.
    with np.errstate(all="ignore"):
        return np.asarray(np.where(x == end, 0, np.abs(np.log(x / end))).max(axis=1))


def _plain_distance(form: Bilinear, end: Array, x: Array) -> Array:
    return np.asarray(np.abs(x - end).max(axis=1))


def _log_integral(form: Bilinear, x: Array) -> Array:
    """∫ f'(s)/s ds up to each `x` ≥ 0 (cells on the last axis). At 0 it is -inf unless f'(0) = 0."""
    net, equation, lower = form.net, form.net.cell.equation, _lower_limit(form)
    assert form.coupling is not None
    slope = equation.send_slopes[form.coupling]
    logs = np.log(np.maximum(x, _TINY))
    logs -= math.log(lower)
    if not slope.has(*equation.states):
        values = net.evaluate((slope,))[0] * logs
    else:
        # Cells that share the parameters of f share a table.
        used = (
            value if form.send.has(s) else 0.0
            for s, value in zip(equation.parameters, net.parameters, strict=True)
        )
        kinds, kind = np.unique(
            np.column_stack(np.broadcast_arrays(np.zeros(1), *used)), axis=0, return_inverse=True
        )
        top, values = max(1, math.floor(logs.max()) + 1), logs
        for k, parameters in enumerate(kinds):
            cells = kind.ravel() == k if len(kinds) > 1 else slice(None)
            table = _integral_table(equation.formulas((form.send, slope)), tuple(parameters[1:]), lower, top)
            values[..., cells] = table(logs[..., cells])
    steep = form.f(_TINY) - form.f(0.0) > 1e-20 * _TINY
    values[(x == 0) & steep] = -np.inf
    return values


def _lower_limit(form: Bilinear) -> float:
    """The integral's lower limit: 1 for `Shunting`, and otherwise a power of 2 near the steady state.

    A much larger limit would lose digits. It depends only on the network and its input, so values from
    different calls can be compared.
    """
    if isinstance(form.net.cell, Shunting) and np.isfinite(form.f(1.0)).all():
        return 1.0
    drive = np.abs(form.drive).max()

    def beyond(power: int) -> bool:
        x = 2.0**power
        return not (x * (form.decay + form.shunt * form.row_sum * form.f(x))).max() <= drive

    powers = range(-200, 1)
    return float(2.0 ** powers[max(bisect.bisect(powers, False, key=beyond) - 1, 0)]) if drive else 1.0


@functools.lru_cache(maxsize=64)
@np.errstate(all="ignore")  # The last panels may overflow, but no state lies there.
def _integral_table(f: Formulas, parameters: tuple[Array, ...], lower: float, top: int) -> Any:
    """The integral as a piecewise cubic in τ = ln(s / lower), up to τ = `top`. The integrand is then f'(s).

    A panel is halved until its cubic fits and its samples of f' add up to the rise of f across it. Because f
    never falls, the second test finds any peak of f' that lies between the samples.
    """
    others = [0.0] * (len(f.variables) - 1)
    floor = f(parameters, np.array(lower), *others)[0] / lower
    left, width, done = np.arange(math.floor(math.log(_TINY / lower)) - 1, top, dtype=float), 1.0, []
    while len(left):
        s = lower * np.exp(left + width * _SAMPLES)
        level, slope = (np.broadcast_to(value, s.shape) for value in f(parameters, s, *others))
        slope = np.where(np.isnan(slope), 0, slope)
        start, middle, end = slope[:3]
        first, second = width / 4 * _WEIGHTS @ slope[3:].reshape(2, 3, -1)
        rise = width / 4 * np.tile(_WEIGHTS, 2) @ (slope * s)[3:]
        mean = (first + second) / width
        misfit = np.abs((first - second) / 2 - width * (start - end) / 8)
        misfit += width * np.abs((start + 4 * middle + end) / 6 - mean)
        misfit += np.maximum(np.abs(level[2] - level[0] - rise) - 1e-14 * level[2], 0) / s[0]
        good = (misfit <= _RTOL * (np.abs(mean) + floor)) & np.isfinite(mean)
        good |= ~np.isfinite(level[0] + start) | (width <= 2.0**-_HALVINGS or len(left) > _MOST_PANELS)
        square, cube = (3 * mean - 2 * start - end) / width, (start + end - 2 * mean) / width**2
        done.append(np.array([left, first + second, cube, square, start])[:, good])
        width /= 2
        left = np.r_[left[~good], left[~good] + width]
    panels = np.hstack(done)
    knots, areas, *coefficients = panels[:, panels[0].argsort()]
    below = areas[knots < 0]
    values = np.r_[-below[::-1].cumsum()[::-1], 0, areas[len(below) : -1].cumsum()]
    return PPoly(np.array([*coefficients, values]), np.r_[knots, top])
