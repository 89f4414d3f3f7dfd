"""Lyapunov functions: energies and distances that never rise along a trajectory."""

import bisect
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PPoly

from cnnsim.analysis.convergence import theorems
from cnnsim.analysis.convergence.comparison import MARGIN, Comparison
from cnnsim.analysis.convergence.theorems import Subject, Theorem
from cnnsim.analysis.convergence.verdicts import stability
from cnnsim.model.cells import Shunting
from cnnsim.model.equation import Formulas
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite
from cnnsim.solvers.results import Run
from cnnsim.solvers.steady.bilinear import Bilinear, Condition

# A solver may leave a state that decays to zero slightly negative, by this fraction of the peak.
_NOISE = 1e-5
_CELLS_AT_ONCE = 2**20
_TINY, _RTOL = 1e-300, 1e-11
_HALVINGS, _MOST_PANELS = 42, 200_000
# A quadrature panel is sampled at its ends and middle, then at three Gauss-Legendre nodes in each half.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)
_SAMPLES = np.r_[0, 0.5, 1, (1 + _NODES) / 4, (3 + _NODES) / 4][:, None]
_LOBATTO = 0.5 + np.array([-1, -math.sqrt(3 / 7), 0, math.sqrt(3 / 7), 1]) / 2
_LOBATTO_WEIGHTS = np.array([9, 49, 64, 49, 9]) / 180


@dataclass(frozen=True, eq=False)
class LyapunovFunction:
    """The result of `lyapunov_function`. Call it with the `states` and `other` of `energy`."""

    name: Literal["energy", "distance"]
    description: str
    net: Network
    #: Evaluates rows of flattened states, measured from rest; if `paired`, against the rows of another run.
    of_rows: Callable[..., Array]
    #: How far back in time it looks: the longest delay.
    window: float = 0.0
    #: Whether it is the distance between two runs.
    paired: bool = False
    #: If `window` is infinite, the rate at which an earlier distance counts less.
    fading: float = 0.0

    def __call__(self, states: ArrayLike | Run, other: ArrayLike | Run | None = None) -> Array:
        if self.paired != (other is not None):
            need = "pass a second run as other" if self.paired else "leave out other"
            raise ValueError(f"other: the Lyapunov function is {self.description}, so {need}")
        given, net = [states] if other is None else [states, other], self.net
        times = [run.t for run in given if isinstance(run, Run)]
        if self.window and not times:
            raise ValueError("states: under delays the function reads the recent past, so pass the whole Run")
        array, *others = (finite(run.state if isinstance(run, Run) else run, "states") for run in given)
        if any(a.shape != array.shape for a in others) or (
            times[1:] and not np.array_equal(times[0], times[1])
        ):
            raise ValueError("other: must have the same shape and times as states; use the same t_eval")
        shape = next((s for s in (net.shape, net.topology.layout) if array.shape[-len(s) :] == s), None)
        if shape is None:
            raise ValueError(f"states: the last axes must be {net.shape}, got shape {array.shape}")
        runs, chunk = [a.reshape(-1, net.size) for a in (array, *others)], max(1, _CELLS_AT_ONCE // net.size)
        starts = range(0, len(runs[0]), chunk)
        parts = [self.of_rows(*(rows[k : k + chunk] - net.rest[0] for rows in runs)) for k in starts]
        values = np.concatenate([np.empty(0), *parts]).reshape(array.shape[: -len(shape)])[()]
        if self.window == math.inf:
            return _faded_peaks(times[0], values, self.fading)
        return _recent_peaks(times[0], values, self.window) if self.window else values

    def __repr__(self) -> str:
        return f"LyapunovFunction({self.description})"


def _recent_peaks(t: Array, values: Array, window: float) -> Array:
    """The largest of `values` over the last `window` of time. Earlier frames take the first full window."""
    ends = np.maximum(t, t[0] + window)
    first = np.maximum(np.searchsorted(t, ends - window, "right") - 1, 0)
    return np.array(
        [values[a:b].max() for a, b in zip(first, np.searchsorted(t, ends, "right"), strict=True)]
    )


def _faded_peaks(t: Array, values: Array, rate: float) -> Array:
    """The largest of the `values` so far, each times exp(-rate × its age)."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.exp(np.maximum.accumulate(np.log(values) + rate * t) - rate * t))


def lyapunov_function(net: Network, input: Input) -> LyapunovFunction:
    """Find a function that is proven never to rise along a run under this input.

    It is the energy if the weights are symmetric, and otherwise a distance from the equilibrium. If the
    network or the input varies in time, it is the distance between two runs. Under delays it is the largest
    distance over the longest delay. A gamma or exponential delay has no longest value, so there each earlier
    distance counts, times exp(-rate × its age).

    Raises
    ------
    ValueError
        If none applies. The message lists the failed conditions.
    """
    if not (subject := stability(net, input).subject):
        raise ValueError(f"no Lyapunov function is known for the equation of {type(net.cell).__name__}")
    missed: dict[str, list[Condition]] = {}
    window = max((delay.longest for delay in subject.bounds.delays.values()), default=0.0)
    for description, conditions, function, rate in _options(subject, window):
        if not all(condition.holds for condition in conditions):
            missed[description] = conditions
        elif rate is None:
            return LyapunovFunction("energy", description, net, function)
        else:
            if window == math.inf:
                description += f" so far, times exp(-{rate:.4g} × its age)"
            elif window:
                description += f" over the last {window:.4g} of time"
            function = functools.partial(function, subject.equilibrium) if subject.parts else function
            return LyapunovFunction("distance", description, net, function, window, not subject.parts, rate)
    failures = (f"{a} needs: {b}" for a, b in zip(missed, theorems.unmet(*missed.values()), strict=True))
    raise ValueError(f"no Lyapunov function applies here; {'; and '.join(failures)}")


class _Option(NamedTuple):
    description: str
    premises: list[Condition]
    #: A distance first takes the state from which it is measured.
    function: Callable[..., Array]
    #: A rate at which a distance is proven to fall; None for an energy.
    rate: float | None = None


def _options(subject: Subject, window: float) -> Iterator[_Option]:
    """Each Lyapunov function that may apply, if the longest delay is `window`."""
    bind, form = functools.partial, subject.parts[0] if subject.prompt else None
    if form and form.coupling is None:
        yield _Option("the potential of uncoupled cells", [], bind(_potential, form))
    elif form and subject.additive:
        description = "the Chua-Yang energy" if form.chua_yang else "Hopfield's energy"
        premises = theorems.symmetric_feedback(subject).conditions
        yield _Option(description, premises, bind(_feedback_energy, form))
    elif form:
        rising = Condition("f is proven never to fall", form.growth is not None and form.growth.low >= 0)
        premises = [*theorems.shunting_energy_conditions(form, subject.x0), rising]
        yield _Option("the energy of Pontecorvo's equation 3.9", premises, bind(_shunting_energy, form))
    function: Callable[..., Array]
    for candidate in subject.candidates():
        if candidate is theorems.contraction_theorem:
            description, function = "the largest |ln(x/x*)|", _ratio_distance
            if window == math.inf:
                description, function = "the largest of x/x* - 1 and x*/x - 1", _ratio_excess
            yield _Option(
                description, (theorem := candidate(subject)).conditions, function, theorem.rate or 0
            )
        elif candidate is theorems.comparison_theorem:
            description = "the largest |x - x*|/v" if subject.parts else "the largest |Δx|/v between two runs"
            function = bind(_weighted_distance, subject, theorem := candidate(subject))
            yield _Option(description, theorem.conditions, function, theorem.rate)
        elif candidate is theorems.diagonal_stability:
            theorem, part = candidate(subject), next(part for part in subject.parts if part.weights)
            function = bind(_area, part, theorem)
            yield _Option("Σ D ∫ (f - f(x*)) dx from x*", theorem.conditions, function, theorem.rate)


def energy(
    net: Network, input: Input, states: ArrayLike | Run, other: ArrayLike | Run | None = None
) -> Array:
    """Evaluate the `lyapunov_function` at each of `states`.

    The value may be +inf where a shunting cell is at zero. Raises ``ValueError`` if no function applies.

    Parameters
    ----------
    states
        A state, a stack of states, or a `Run`. Delays need a `Run`, with many frames within the longest
        delay, since the largest distance is taken over its frames. Under a gamma or exponential delay the
        first frame stands for the history, so a history that lies further away can make the value rise.
    other
        If the network or the input varies in time, a second run with the same times.

    Examples
    --------
    >>> import cnnsim
    >>> net = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice(1), feedback=2)
    >>> energy(net, 0, [[0.0], [0.5], [2.0]])
    array([ 0.   , -0.125, -0.5  ])
    """
    return lyapunov_function(net, input)(states, other)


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
    # This is ∫ x df from x = 0.
    stored = y * y / 2 if form.chua_yang else x * (y - form.f(0.0)) - _rise_integral(form, np.zeros(1), x)
    own = (form.decay * stored - form.drive * y) / form.gain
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


def _ratio_distance(end: Array, x: Array) -> Array:
    x = _non_negative(x)
    # A cell without input settles at zero, so its distance is infinite until it gets there.
    with np.errstate(all="ignore"):
        return np.asarray(np.where(x == end, 0, np.abs(np.log(x / end))).max(axis=1))


def _ratio_excess(end: Array, x: Array) -> Array:
    return np.asarray(np.expm1(_ratio_distance(end, x)))


def _weighted_distance(subject: Subject, theorem: Theorem, y: Array, x: Array) -> Array:
    """The largest |x - y| / v. Where a state leaves the theorem's range, v is tested on a wider one."""
    assert theorem.certificate is not None
    both, (low, high) = np.vstack([x, y]), theorem.states
    if ((both < low) | (both > high)).any():
        wider = np.array([np.minimum(both.min(axis=0), low), np.maximum(both.max(axis=0), high)])
        if not Comparison(subject.bounds, wider).ratio(theorem.certificate) < 1 - MARGIN:
            excess = np.maximum(low - both, both - high)
            row, cell = np.unravel_index(excess.argmax(), excess.shape)
            bounds = np.broadcast_to(theorem.states, (2, both.shape[1]))[:, cell]
            raise ValueError(
                f"no Lyapunov function applies to the state {both[row, cell]:.4g} of cell {cell}; every run "
                f"enters the range from {bounds[0]:.4g} to {bounds[1]:.4g} there, so keep only later frames"
            )
    return np.asarray((np.abs(x - y) / theorem.certificate).max(axis=1))


def _area(form: Bilinear, theorem: Theorem, end: Array, x: Array) -> Array:
    return np.asarray((theorem.certificate * _rise_integral(form, end, x)).sum(axis=1))


def _rise_integral(form: Bilinear, start: Array, x: Array) -> Array:
    """∫ (f(s) - f(start)) ds from `start` to each `x`, for an f that never falls.

    Each panel is halved until Lobatto's rule, which samples its ends, gives the same on its two halves.
    """
    base = form.f(start)
    if form.chua_yang:
        y = form.f(x)
        return np.asarray((y - base) * (x - (y + base) / 2))
    net, areas = form.net, np.zeros(x.size)
    f, others = net.cell.equation.formulas((form.send,)), [0.0] * (1 + len(net.weights))
    left, width, base = (np.broadcast_to(a, x.shape).ravel() for a in (start, x - start, base))

    def rule(entries: Array, left: Array, width: Array) -> tuple[Array, Array]:
        parameters = [p[entries % net.size] if p.ndim else p for p in net.parameters]
        level = f(parameters, left + width * _LOBATTO[:, None], *others)[0]
        noise = 1e-15 * np.abs(width) * (np.abs(level).max(axis=0) + np.abs(base[entries]))
        return width * (_LOBATTO_WEIGHTS @ (level - base[entries])), noise

    entries = np.arange(x.size)
    whole = rule(entries, left, width)[0]
    allowed = _RTOL * np.abs(whole)
    for depth in range(_HALVINGS):
        entries, left, width = np.tile(entries, 2), np.r_[left, left + width / 2], np.tile(width / 2, 2)
        halves, noise = rule(entries, left, width)
        misfit = np.tile(
            np.abs(halves.reshape(2, -1).sum(axis=0) - whole) - noise.reshape(2, -1).sum(axis=0), 2
        )
        rough = (misfit > allowed[entries]) & (depth < _HALVINGS - 1)
        np.add.at(areas, entries[~rough], halves[~rough])
        entries, left, width, whole = entries[rough], left[rough], width[rough], halves[rough]
        if not entries.size:
            break
    return areas.reshape(x.shape)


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
