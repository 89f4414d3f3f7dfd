"""Functions of the state that never rise along a trajectory.

The integral of f'(s)/s in the shunting energy, for any activation that never falls.
"""

import bisect
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.analysis.convergence import theorems
from cnnsim.model.cells import Shunting
from cnnsim.model.equation import Formulas
from cnnsim.model.inputs import Input, constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite
from cnnsim.solvers.settle import settle
from cnnsim.solvers.steady import contraction
from cnnsim.solvers.steady.bilinear import Bilinear, Condition

# A solver may leave a state that decays to zero this far below it, as a share of the peak.
_NOISE = 1e-5
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class LyapunovFunction:
    """Call it with a state, or with states after any leading axes, to get one value for each."""

    name: Literal["energy", "distance"]
    description: str
    net: Network
    #: Takes flat states, counted from rest, one to a row.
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
    """The energy where the weights are symmetric, or else the distance that the dynamics contract.

    Raises ``ValueError``, with the conditions that failed, where neither is proven never to rise.
    """
    net.require_undelayed("lyapunov_function")
    form, rest = Bilinear.of(net, constant_input(net, input).copy()), np.zeros((1, 1))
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
        options = [
            ("energy", "the Chua-Yang energy", theorems.feedback_energy_conditions(form), _feedback_energy),
            ("distance", "the largest |x - x*|", theorems.row_sum_conditions(form), _plain_distance),
        ]
    lacks, missed = theorems.unmet(*(option[2] for option in options)), []
    for (name, description, _, function), lack in zip(options, lacks, strict=True):
        if lack:
            missed.append(f"{description} needs: {lack}")
            continue
        end = [net.pack(settle(net, input, rtol=1e-11).state)[0]] if name == "distance" else []
        return LyapunovFunction(name, description, net, functools.partial(function, form, *end))
    raise ValueError(f"no Lyapunov function applies here; {'; and '.join(missed)}")


def energy(net: Network, input: Input, states: ArrayLike) -> Array:
    """The `lyapunov_function` of each of `states`, such as ``run.state``; it may be +inf at x = 0.

    Examples
    --------
    >>> import cnnsim
    >>> net = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice(1), feedback=2)
    >>> energy(net, 0, [[0.0], [0.5], [2.0]])
    array([ 0.   , -0.125, -0.5  ])
    """
    net.require_undelayed("energy")
    return lyapunov_function(net, input)(states)


def _coupling_energy(form: Bilinear, y: Array) -> Array:
    """½ Σ w y y among the cells, plus the whole of what they get from virtual cells."""
    if not (weights := form.weights):
        return np.zeros(len(y))
    outside = weights.apply(np.zeros(form.net.size), form.clamped)
    return np.array([row @ (form.weigh(row) + outside) / 2 for row in y])


def _potential(form: Bilinear, x: Array) -> Array:
    return np.asarray((x * (form.decay * x / 2 - form.drive)).sum(axis=1))


def _feedback_energy(form: Bilinear, x: Array) -> Array:
    y = form.f(x)
    return np.asarray(
        (y * (form.decay * y / 2 - form.drive) / form.gain).sum(axis=1) - _coupling_energy(form, y)
    )


def _non_negative(x: Array) -> Array:
    if x.min() < -_NOISE * np.abs(x).max():
        raise ValueError(
            f"no Lyapunov function applies to a state below rest, got {x.min():g}; start from x0 ≥ 0"
        )
    return np.maximum(x, 0)


def _shunting_energy(form: Bilinear, x: Array) -> Array:
    x = x if form.even else _non_negative(x)
    y, lit = np.broadcast_to(form.f(x), x.shape), form.drive != 0
    integral = log_integral(form, np.abs(x) if form.even else x)
    if form.even:
        # f'(s)/s is even and integrable, so its integral is odd about x = 0.
        integral = np.where(x < 0, 2 * log_integral(form, np.zeros((1, x.shape[1]))) - integral, integral)
    own = (form.decay * y - form.drive * np.where(lit, integral, 0)) / form.shunt
    return np.asarray(own.sum(axis=1) + _coupling_energy(form, y))


def _ratio_distance(form: Bilinear, end: Array, x: Array) -> Array:
    x = _non_negative(x)
    # A cell without input rests at zero; until it is there it is infinitely far away, and inhibits others.
    with np.errstate(all="ignore"):
        return np.asarray(np.where(x == end, 0, np.abs(np.log(x / end))).max(axis=1))


def _plain_distance(form: Bilinear, end: Array, x: Array) -> Array:
    return np.asarray(np.abs(x - end).max(axis=1))


_TINY = 1e-300
_RTOL = 1e-11
_HALVINGS, _MOST_PANELS = 42, 200_000
_BINS = 256
# Few enough values to stay in the processor's cache.
_AT_ONCE = 2**14
# A panel's ends and middle, then the three Gauss-Legendre nodes of each half.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)
_SAMPLES = np.r_[0, 0.5, 1, (1 + _NODES) / 4, (3 + _NODES) / 4][:, None]


def log_integral(form: Bilinear, x: Array) -> Array:
    """∫ f'(s)/s ds up to each `x` ≥ 0, whose last axis is the cells; -inf at 0 unless f starts flat."""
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
            table = _table(equation.formulas((form.send, slope)), tuple(parameters[1:]), lower, top)
            values[..., cells] = table(logs[..., cells])
    steep = form.f(_TINY) - form.f(0.0) > 1e-20 * _TINY
    values[(x == 0) & steep] = -np.inf
    return values


def _lower_limit(form: Bilinear) -> float:
    """1 for the normalised cell, and otherwise a power of 2 near the states: a far larger one costs digits.

    It depends on the network and its input only, so that values from different calls can be compared.
    """
    if isinstance(form.net.cell, Shunting) and np.isfinite(form.f(1.0)).all():
        return 1.0
    drive = np.abs(form.drive).max()

    def beyond(power: int) -> bool:
        x = 2.0**power
        return not (x * (form.decay + form.shunt * form.row_sum * form.f(x))).max() <= drive

    powers = range(-200, 1)
    return float(2.0 ** powers[max(bisect.bisect(powers, False, key=beyond) - 1, 0)]) if drive else 1.0


class _Table:
    """Cubics in τ = ln(s / lower), in which the integrand is just f'(s), up to τ = `top`.

    A panel is halved until its cubic fits, and until its samples of f' account for the rise of f across it.
    As f never falls, no bump in f' can hide from that.
    """

    def __init__(self, f: Formulas, parameters: tuple[Array, ...], lower: float, top: int) -> None:
        others = [0.0] * (len(f.variables) - 1)
        floor = f(parameters, np.array(lower), *others)[0] / lower
        self._bottom = math.floor(math.log(_TINY / lower)) - 1
        left, width, done = np.arange(self._bottom, top, dtype=float), 1.0, []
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
            done.append(np.array([left, first + second, start, square, cube])[:, good])
            width /= 2
            left = np.r_[left[~good], left[~good] + width]
        panels = np.hstack(done)
        self._knots, areas, *powers = panels[:, panels[0].argsort()]
        below = areas[self._knots < 0]
        values = np.r_[-below[::-1].cumsum()[::-1], 0, areas[len(below) : -1].cumsum()]
        self._powers = [*powers[::-1], values]
        # Looking a panel up by its bin is far quicker than searching; -1 marks a bin with several.
        edges = np.arange(self._bottom * _BINS, top * _BINS + 2) / _BINS
        panel = (self._knots.searchsorted(edges, "right") - 1).astype(np.int32)
        self._panel = np.where(np.diff(panel) > 1, -1, panel[:-1])

    def __call__(self, logs: Array) -> Array:
        values = logs.flatten()
        for k in range(0, len(values), _AT_ONCE):
            tau = values[k : k + _AT_ONCE]
            bins = np.floor(tau * _BINS).astype(np.intp) - self._bottom * _BINS
            panel = self._panel.take(bins).astype(np.intp)
            crowded = np.flatnonzero(panel < 0)
            panel[crowded] = self._knots.searchsorted(tau[crowded], "right") - 1
            offset = tau - self._knots.take(panel)
            self._powers[0].take(panel, out=tau, mode="clip")
            for power in self._powers[1:]:
                tau *= offset
                tau += power.take(panel)
        return values.reshape(logs.shape)


@functools.lru_cache(maxsize=64)
def _table(f: Formulas, parameters: tuple[Array, ...], lower: float, top: int) -> _Table:
    # The last panels may overflow, beyond any state.
    with np.errstate(all="ignore"):
        return _Table(f, parameters, lower, top)
