"""Turns distributed delays into further states of each cell, which filter its neighbour sums.

A gamma density is a chain of low-pass filters. A uniform one is the difference between two delayed values of
the sum's running integral. An error in that integral cancels once both have passed it, so nothing drifts.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy

from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.distributions import Distribution, GammaDelay, UniformDelay
from cnnsim.model.equation import Equation
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.rewriting import rewritten, substituted
from cnnsim.model.values import Array

#: The packed state at a time that is not after the start.
Past = Callable[[float], Array]
#: The share of a gamma density that is left out, as too far in the past. A history may grow going back.
_TAIL = 1e-30
#: A run may last this many times the longest uniform delay, since that limits its steps.
_MOST_WINDOWS = 1e7


def _symbol(coupling: str, part: str) -> Expr:
    return sympy.Symbol(f"{coupling}__{part}", real=True)


class _Filter(NamedTuple):
    """The rates of one filter's states, the sum that it gives, and the delays at which its state is read."""

    rates: dict[Expr, Expr]
    average: Expr
    taps: dict[Expr, Expr]


def _filter(total: Expr, mean: Expr, form: Distribution) -> _Filter:
    """The states are divided by the largest row sum, so that they have the size of the sent signal."""
    unit = _symbol(total.name, "unit")
    if isinstance(form, GammaDelay):
        chain = [total / unit, *(_symbol(total.name, f"filter{k}") for k in range(form.shape))]
        rates = {z: (chain[k] - z) * form.shape / mean for k, z in enumerate(chain[1:])}
        return _Filter(rates, unit * chain[-1], {})
    assert isinstance(form, UniformDelay)
    integral, recent, early, late = (_symbol(total.name, n) for n in ("integral", "recent", "early", "late"))
    shortest, longest = float(form.shortest) * mean, float(form.longest) * mean
    # The integral grows, and its tolerance with it. `recent` has about the same error in a step and stays
    # bounded, so it keeps the steps short enough.
    rates = {
        integral: total / (unit * (longest - shortest)),
        recent: (total / unit - recent) / longest,
    }
    taps = {late: longest} | ({early: shortest} if form.shortest else {})
    return _Filter(rates, unit * ((early if form.shortest else integral) - late), taps)


@functools.cache
def _filtered(equation: Equation, forms: tuple[Distribution | None, ...]) -> Equation:
    """The equation with the average from a filter in place of each sum that has a distribution."""
    couplings = zip(equation.sums, equation.delays, forms, strict=True)
    filters = {total: _filter(total, mean, form) for total, mean, form in couplings if form}
    pairs = tuple((total, part.average) for total, part in filters.items())
    old, zero = substituted(equation, pairs), sympy.S.Zero
    added = {state: rate for part in filters.values() for state, rate in part.rates.items()}
    taps = {tap: delay for part in filters.values() for tap, delay in part.taps.items()}
    rates, sends = tuple(added.values()), tuple(next(iter(f.rates)) for f in filters.values() for _ in f.taps)
    return dataclasses.replace(
        old,
        states=(*old.states, *added),
        sums=(*old.sums, *taps),
        parameters=(*old.parameters, *(_symbol(s.name, "unit") for s in filters)),
        rates=old.rates + rates,
        sends=old.sends + sends,
        rest=old.rest + (zero,) * len(added),
        written=(old.written[0] + rates, old.written[1] + sends),
        capacitances=old.capacitances and old.capacitances + (sympy.S.One,) * len(added),
        currents=old.currents and old.currents + rates,
        delays=(*(zero if form else d for d, form in zip(old.delays, forms, strict=True)), *taps.values()),
    )


class Filters:
    """The distributed delays of `original`, as the network `net`, which has more states and plain delays.

    The cell's own states come first. If there is a `UniformDelay`, one state grows for ever, so equilibria
    must be found in `original`. That state also moves before the start.
    """

    def __init__(self, original: Network) -> None:
        self.original, cell = original, original.cell
        self.delays = {n: delay for n, delay in original.delays.items() if isinstance(delay, Distribution)}
        forms = tuple(cell.distributions[name] if name in self.delays else None for name in cell.couplings)
        equation = _filtered(cell.equation, forms)
        #: Whether a state is a running integral.
        self.integrates = any(isinstance(delay, UniformDelay) for delay in self.delays.values())
        self._units = {name: original.weights[name].row_sum or 1.0 for name in self.delays}
        added: dict[Expr, Any] = {_symbol(name, "unit"): unit for name, unit in self._units.items()}
        delays = {name: delay for name, delay in original.delays.items() if name not in self.delays}
        taps = equation.sums[len(forms) :]
        for tap, delay in zip(taps, original.evaluate(equation.delays[len(forms) :]), strict=True):
            delays[tap.name] = delay if np.ptp(delay) else float(delay.flat[0])
        self.net = rewritten(
            original,
            equation,
            added,
            weights={**original.weights, **{tap.name: _identity(original, tap.name) for tap in taps}},
            delays=delays,
            clamped=np.pad(original.clamped, [(0, len(taps)), (0, 0)]),
        )

    @classmethod
    def of(cls, net: Network) -> "Filters | None":
        """The filters of `net`, or None if it has no distributed delay."""
        return cls(net) if any(isinstance(delay, Distribution) for delay in net.delays.values()) else None

    @property
    def digest(self) -> str:
        """Text that differs wherever the filters' states would mean something else."""
        net, equation, digest = self.original, self.original.cell.equation, hashlib.sha256()
        values = dict(zip(equation.parameters, net.parameters, strict=True))
        for name, delay in self.delays.items():
            send, weights = equation.sends[list(net.weights).index(name)], net.weights[name]
            places = (
                [weights.offsets]
                if isinstance(weights, Stencil)
                else [weights.matrix.indices, weights.matrix.indptr]
            )
            digest.update(f"{name} {send} {net.cell.distributions[name]}".encode())
            used = (value for symbol, value in values.items() if send.has(symbol))
            for part in (delay.mean, weights.values, *places, *used):
                digest.update(np.asarray(part, float).tobytes())
        return digest.hexdigest()[:16]

    def history(self, x: Array, u: Array, past: Past | None = None) -> Past:
        """The past of `net` up to time 0, from that of `original`, which is `x` unless `past` is given."""
        present, parts = self._sums(x, u), list[Past]()

        def sums(name: str, t: float) -> Array:
            return self._sums(past(t), u)[name] if past else present[name]

        for name, delay in self.delays.items():
            total = functools.partial(sums, name)
            if isinstance(delay, GammaDelay):
                chain = _gamma_averages(total, delay) if past else np.tile(present[name], (delay.shape, 1))
                parts.append(functools.partial(_constant, chain))
            else:
                assert isinstance(delay, UniformDelay)
                area = _integral(total, delay) if past else functools.partial(np.multiply, present[name])
                parts.append(functools.partial(_uniform_past, area, present[name], delay))
        return lambda t: np.concatenate([past(t) if past else x, *(part(t) for part in parts)])

    def require_resolved(self, start: float, end: float, rtol: float) -> None:
        """Raise ``ValueError`` if a uniform delay is too short or too narrow for the run to `end`."""
        for name, delay in self.delays.items():
            if not isinstance(delay, UniformDelay):
                continue
            longest, width = np.min(delay.longest), np.min(np.subtract(delay.longest, delay.shortest))
            if end - start > _MOST_WINDOWS * longest:
                problem = f"that ends at {longest:.3g} needs over {_MOST_WINDOWS / 10:.0e} steps to reach"
            elif end * np.finfo(float).eps > 10 * max(rtol, 1e-9) * width:
                problem = f"that is only {width:.3g} wide is lost in rounding before"
            else:
                continue
            raise ValueError(
                f"delays[{name!r}]: a UniformDelay {problem} t = {end:g}; "
                "give its mean as a single delay, which may be as short as you like"
            )

    def imbalance(self, x: Array, u: Array) -> Array:
        """How far each row of the packed state `x` of `net` is from rest, if it is a low-pass filter."""
        row, found = len(self.original.rest), np.zeros(len(x))
        for name, total in self._sums(x[:row], u).items():
            delay = self.delays[name]
            first, row = (row, row + delay.shape) if isinstance(delay, GammaDelay) else (row + 1, row + 2)
            found[first:row] = np.abs(x[first:row] - total).max(axis=1)
        return found

    def _sums(self, x: Array, u: Array) -> Mapping[str, Array]:
        """Before the start, the parameters have their values at time 0."""
        totals = dict(zip(self.original.weights, dynamics.sums(self.original.at(0.0), x, u), strict=True))
        return {name: totals[name] / unit for name, unit in self._units.items()}


def _identity(net: Network, name: str) -> Any:
    if isinstance(net.topology, Lattice):
        return net.topology.connect(1.0, name)
    from scipy import sparse

    return net.topology.connect(sparse.eye_array(net.size), name)


def _constant(value: Array, t: float) -> Array:
    return value


def _uniform_past(area: Past, present: Array, delay: UniformDelay, t: float) -> Array:
    return np.stack([area(t) / (delay.longest - delay.shortest), present])


def _gamma_averages(total: Past, delay: GammaDelay) -> Array:
    """The state of each filter in the chain at time 0: the past sums, weighted by its own gamma density."""
    from scipy import integrate, special

    tau, before = np.atleast_1d(delay.mean / delay.shape), np.arange(delay.shape)[:, None]

    def weighted(age: float) -> Array:
        density = np.exp(special.xlogy(before, age / tau) - age / tau - special.gammaln(before + 1)) / tau
        return np.asarray(density * total(-age))

    oldest = tau.max() * special.gammainccinv(delay.shape, _TAIL)
    points = np.geomspace(tau.min() / 4, oldest, 16)[:-1]
    found, error = integrate.quad_vec(
        weighted, 0, oldest, epsrel=1e-10, norm="max", points=points, limit=2000
    )
    if not max(error, np.abs(weighted(oldest) * tau).max()) <= 1e-6 * np.abs(found).max() + 1e-12:
        raise ValueError(
            f"history: its average over the distributed delay does not converge by t = {-oldest:.3g}; "
            "use one that is bounded in the distant past, and does not swing too quickly"
        )
    return np.asarray(found)


def _integral(total: Past, delay: UniformDelay) -> Past:
    """The integral of the sums from time 0 back to a time within the longest delay."""
    from scipy import integrate

    longest = float(np.max(delay.longest))
    size = max(float(np.abs(total(t)).max()) for t in np.linspace(-longest, 0, 8)) or 1.0
    options = {"rtol": 1e-11, "atol": 1e-12 * size * longest, "max_step": longest / 16, "dense_output": True}
    area = integrate.solve_ivp(lambda t, _: total(t), (0, -longest), 0 * total(0.0), "DOP853", **options).sol
    return lambda t: np.asarray(area(max(t, -longest)))
