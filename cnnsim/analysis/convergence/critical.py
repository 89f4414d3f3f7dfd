"""The value of a parameter at which an equilibrium loses or gains stability, and the kind of bifurcation."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from cnnsim.analysis.convergence.continuation import SHORTEST, UNBOUNDED, Family, Point, family, follow
from cnnsim.analysis.convergence.modes import Modes, mode_shape
from cnnsim.analysis.convergence.normal_form import NormalForm
from cnnsim.errors import NotSettled
from cnnsim.model.inputs import Input, constant_input
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, finite
from cnnsim.solvers.algebra.roots import Root, rightmost_roots
from cnnsim.solvers.results import Axes
from cnnsim.solvers.settle import settle
from cnnsim.solvers.steady import nonsmooth
from cnnsim.solvers.steady.guess import equilibrium_from
from cnnsim.solvers.steady.limiter import with_soft_limits

Kind: TypeAlias = Literal["Hopf", "fold", "pitchfork", "transcritical", "branch point", "border collision"]
Criticality: TypeAlias = Literal["supercritical", "subcritical"]
_CRITICALITY: dict[int, Criticality] = {-1: "supercritical", 1: "subcritical"}


@dataclass(frozen=True, eq=False, repr=False)
class CriticalValue:
    """The result of `critical_value`.

    Attributes
    ----------
    value, is_factor
        The critical value of `parameter`. For a coupling it is a factor on the network's weights, and
        `is_factor` is true.
    kind
        ``"Hopf"`` if a complex pair of roots crosses the imaginary axis, and ``"fold"`` if the equilibrium
        meets another and both vanish. If a real root crosses it is ``"pitchfork"`` or ``"transcritical"``,
        or ``"branch point"`` if several cross together or the nonlinear terms do not tell which. At a
        ``"border collision"`` the equilibrium meets a corner of the equation, and vanishes or its roots jump.
    criticality
        For a Hopf or pitchfork bifurcation: ``"supercritical"`` if the new oscillation or equilibria are
        stable and grow from zero, ``"subcritical"`` if they are unstable, or None if that is not established.
    stable_side
        ``"below"`` or ``"above"`` `value`; None for an unstable equilibrium that vanishes.
    frequency
        The angular frequency at a Hopf bifurcation, in radians per unit of time, and otherwise 0.
    equilibrium
        The state at `value`.
    mode
        The disturbance that changes between decay and growth, with the shape of the state and a peak of 1.
    wavelength
        On a lattice whose equilibrium is uniform, the mode's dominant wavelength in cells; otherwise None.
        It is infinite for a uniform mode.
    """

    parameter: str
    value: float
    kind: Kind
    criticality: Criticality | None
    stable_side: Literal["below", "above"] | None
    frequency: float
    equilibrium: Array
    mode: Array
    wavelength: float | None
    axes: Axes
    is_factor: bool = False

    @property
    def period(self) -> float | None:
        """The period of the oscillation that begins at a Hopf bifurcation."""
        return 2 * np.pi / self.frequency if self.frequency else None

    def plot(self) -> Any:
        """A Matplotlib figure of the mode's first state."""
        return Modes(np.array([1j * self.frequency or 0]), self.mode[None], self.axes).plot()

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        name = _label(self.parameter, self.is_factor)
        parts = [f"{name} = {self.value:.5g}: {self.criticality or ''} {self.kind}".replace("  ", " ")]
        if self.frequency:
            parts.append(f"frequency {self.frequency:.5g} (period {self.period:.5g})")
        if self.wavelength and self.wavelength < np.inf:
            parts.append(
                f"a {'wave' if self.frequency else 'Turing'} instability of wavelength {self.wavelength:.3g}"
            )
        parts.append(f"stable {self.stable_side}" if self.stable_side else "unstable until it vanishes")
        return f"CriticalValue({', '.join(parts)})"


def _label(parameter: str, is_factor: bool) -> str:
    return f"the factor on {parameter}" if is_factor else parameter


def critical_value(
    net: Network,
    input: Input,
    parameter: str,
    span: ArrayLike,
    *,
    x0: ArrayLike | None = None,
    steps: int = 24,
) -> CriticalValue:
    """Follow an equilibrium as a parameter changes, to the first value at which it changes stability or ends.

    Parameters
    ----------
    parameter
        As in `bifurcation`: a numeric field of the cell, a delay such as ``"feedback_delay"``, a coupling,
        whose weights are multiplied by the value, or ``"input"``.
    span
        The first and last value, as ``(low, high)``. With ``(high, low)`` the search runs downwards.
    x0
        A guess of the equilibrium at the first value, which may be unstable. By default it is the end of the
        run from rest or, if that does not settle, the equilibrium that Newton's method finds from rest.
    steps
        At how many further values stability is tested. Two changes between the same two values cancel, and
        are missed. The values are in geometric progression if the ends differ more than thirtyfold.

    Raises
    ------
    ValueError
        If stability does not change within `span`, if there is no equilibrium to follow, if a delay varies
        in time, or if the characteristic roots are too costly or sensitive to find.

    Examples
    --------
    >>> from cnnsim import ChuaYang
    >>> net = Network(ChuaYang(), Lattice(1), feedback=-2, delays={"feedback": 1.0})
    >>> critical_value(net, 0, "feedback_delay", (0.5, 2))
    CriticalValue(feedback_delay = 1.2092: Hopf, frequency 1.7321 (period 3.6276), stable below)
    >>> critical_value(net, 0, "feedback", (0.5, 2))
    CriticalValue(the factor on feedback = 1.1309: Hopf, frequency 2.0288 (period 3.0971), stable below)
    """
    ends, steps = finite(span, "span"), count(steps, "steps", 1)
    if ends.shape != (2,) or ends[0] == ends[1]:
        raise ValueError(f"span: expected two different values, as (low, high), got {span!r}")
    varied, (first, last) = family(net, input, parameter), ends.tolist()
    label = _label(parameter, is_factor := parameter in net.weights)

    def at(value: float) -> tuple[Network, Array]:
        one, u = varied(value)
        return with_soft_limits(one, one.start(None), constant_input(one, u)), u

    # This refuses a last value that the network cannot have, before any work is done.
    at(last)
    wide = first * last > 0 and not 1 / 30 < last / first < 30
    values = (np.geomspace if wide else np.linspace)(first, last, steps + 1).tolist()
    point = start = _start(varied, label, first, x0)
    # The last point at which stability was decided.
    known = point if _side(point, label) else None
    for value in values[1:]:
        before, point = point, follow(at, point, value)
        # Exactly on a bifurcation, or at the end of the equilibrium, the sign is only that of the rounding.
        clear = abs(_abscissa(point)) > (1e-6 if point.value == value else 1e-2) * abs(_abscissa(before))
        if (side := _side(point, label) * clear) and known and side != _side(known, label):
            return replace(_crossing(at, label, known, point), parameter=parameter, is_factor=is_factor)
        if point.value != value:
            return replace(
                _end(label, known or before, point, value), parameter=parameter, is_factor=is_factor
            )
        known = point if side else known
    state = {-1: "stable", 1: "unstable", 0: "neither stable nor unstable"}[_side(known or point, label)]
    raise ValueError(
        f"critical_value: the equilibrium stays {state} as {label} goes from {first:g} to {last:g}, "
        f"with a spectral abscissa from {_shown(start)} to {_shown(point)}; widen the span, raise steps, or "
        "pass another equilibrium as x0"
    )


def _start(at: Family, parameter: str, value: float, x0: ArrayLike | None) -> Point:
    net, input = at(value)
    u = constant_input(net, input)
    guess = net.pack(x0, u=u)
    soft = with_soft_limits(net, net.start(None), u)
    x = None if x0 is None else equilibrium_from(soft, guess, u)
    if x is None:
        with contextlib.suppress(NotSettled):
            guess = net.pack(settle(net, input, x0=x0, allow_unstable=True).state)
        x = equilibrium_from(soft, guess, u)
    if x is None:
        raise ValueError(
            f"critical_value: found no equilibrium at {parameter} = {value:g}; pass a guess of it as x0, or "
            "start from the other end of the span"
        )
    return Point(value, soft, u, x)


def _abscissa(point: Point) -> float:
    return point.roots.abscissa.value


def _shown(point: Point) -> str:
    return f"{'at most ' * (not point.roots.found)}{_abscissa(point):+.4g}"


def _side(point: Point, parameter: str) -> int:
    if not (side := point.roots.side(point.system)) and not point.roots.found:
        raise _out_of_reach(point, parameter)
    return side


def _out_of_reach(point: Point, parameter: str) -> ValueError:
    return ValueError(
        f"critical_value: at {parameter} = {point.value:g} the characteristic roots are too costly or too "
        f"sensitive to find, and the spectral abscissa is {_shown(point)}; use a smaller array or span"
    )


def _crossing(at: Family, parameter: str, first: Point, last: Point) -> CriticalValue:
    """Locate and name the change of stability between two points of one equilibrium."""
    points = {first.value: first, last.value: last}

    def point_at(value: float) -> Point:
        if value not in points:
            points[value] = follow(at, points[min(points, key=lambda known: abs(known - value))], value)
            _side(points[value], parameter)
        return points[value]

    width, (low, high) = abs(last.value - first.value), sorted(points)
    value = brentq(lambda value: _abscissa(point_at(value)), low, high, xtol=SHORTEST * width, maxiter=500)
    below, above = (point_at(min(max(value + way * 1e-6 * width, low), high)) for way in (-1, 1))
    stable_side: Literal["below", "above"] = "below" if _abscissa(points[low]) < 0 else "above"
    point, change = point_at(value), abs(_abscissa(last) - _abscissa(first))
    if not point.net.cell.equation.smooth and abs(_abscissa(above) - _abscissa(below)) > 1e-3 * change:
        unstable = max(below, above, key=_abscissa)
        return _result(parameter, point, unstable.roots.found[0], "border collision", stable_side)
    if not point.roots.found:
        raise _out_of_reach(point, parameter)
    root, pair = point.roots.found[0], 1 + bool(point.roots.found[0].value.imag)
    # The normal form of one mode decides nothing if others are critical too.
    leading = rightmost_roots(point.system, pair + 1)
    beyond = leading.found[pair].value.real if len(leading.found) > pair else leading.bound
    kind: Kind = "Hopf" if pair == 2 else "branch point"
    if beyond > -10 * root.margin:
        return _result(parameter, point, root, kind, stable_side)
    form = NormalForm(point, root.value, root.vector)
    if pair == 1 and form.has_quadratic_term():
        return _result(parameter, point, root, "transcritical", stable_side)
    sign = form.cubic_sign()
    kind = "pitchfork" if sign and pair == 1 else kind
    return _result(parameter, point, root, kind, stable_side, _CRITICALITY.get(sign))


def _end(parameter: str, before: Point, point: Point, aim: float) -> CriticalValue:
    """Name the way in which the equilibrium ends at `point`, on its way from `before` to the value `aim`."""
    stable_side: Literal["below", "above"] | None = None
    if before.roots.side(before.system) < 0:
        stable_side = "below" if aim > point.value else "above"
    if np.abs(point.x).max() > UNBOUNDED * np.abs(before.x).max() > 0:
        raise ValueError(
            f"critical_value: the equilibrium grows without bound as {parameter} nears {point.value:.4g}; "
            "end the span before that value"
        )
    if not (found := rightmost_roots(point.system, 1 if stable_side else 8).found):
        raise _out_of_reach(point, parameter)
    root = min(found, key=lambda root: abs(root.value))
    around = nonsmooth.Surroundings(point.net, point.x, point.u, before.x)
    if around.on_jump() or around.corner_points():
        return _result(parameter, point, root, "border collision", stable_side)
    if abs(root.value) < 1e-2 * max(before.system.slowest, abs(_abscissa(before))):
        return _result(parameter, point, root, "fold", stable_side)
    raise ValueError(
        f"critical_value: the equilibrium cannot be followed past {parameter} = {point.value:.5g}, where its "
        f"spectral abscissa is {_shown(point)}; check that the equation is defined there"
    )


def _result(
    parameter: str,
    point: Point,
    root: Root,
    kind: Kind,
    stable_side: Literal["below", "above"] | None,
    criticality: Criticality | None = None,
) -> CriticalValue:
    net, frequency = point.net, abs(root.value.imag) if kind == "Hopf" else 0.0
    mode, state = mode_shape(net, root.vector, not root.value.imag), net.unpack(point.x.copy())
    wavelength = _wavelength(net, point.x, root.vector)
    return CriticalValue(
        parameter,
        point.value,
        kind,
        criticality,
        stable_side,
        frequency,
        state,
        mode,
        wavelength,
        Axes.of(net),
    )


def _wavelength(net: Network, x: Array, vector: Array) -> float | None:
    """The wavelength at the peak of the mode's spectrum, if the equilibrium `x` of a lattice is uniform."""
    uniform = (np.ptp(x, axis=1) <= 1e-6 * np.abs(x).max(axis=1) + 1e-30).all()
    if not isinstance(net.topology, Lattice) or net.size < 2 or not uniform:
        return None
    field = max(vector.reshape(x.shape), key=np.linalg.norm).reshape(net.shape)
    if net.topology.boundary != "wrap":
        # Between two walls a mode may hold half a wave, which its mirror image completes.
        field = np.pad(field, [(0, length) for length in field.shape], "symmetric")
    peak = np.unravel_index(np.abs(np.fft.fftn(field)).argmax(), field.shape)
    wavenumber = np.linalg.norm([np.fft.fftfreq(n)[k] for n, k in zip(field.shape, peak, strict=True)])
    return float(1 / wavenumber) if wavenumber else np.inf
