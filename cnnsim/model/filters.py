"""Turns distributed delays into further states of each cell, which filter its neighbour sums.

A gamma density is a chain of low-pass filters. A uniform one is the difference between two delayed values of
the sum's running integral. An error in that integral cancels once both have passed it, so nothing drifts.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy

from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.distributions import Distribution, GammaDelay, UniformDelay
from cnnsim.model.equation import Equation
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.rewriting import Substitutions, rewritten, substituted
from cnnsim.model.values import Array

#: The packed state at a time that is not after the start.
Past = Callable[[float], Array]
#: The share of a gamma density that is left out, as too far in the past. A history may grow going back.
_TAIL = 1e-30


def _symbol(coupling: str, part: str) -> Expr:
    return sympy.Symbol(f"{coupling}__{part}", real=True)


class _Filter(NamedTuple):
    """The rates of one filter's states, the sum that it gives, and the delays at which its state is read."""

    rates: dict[Expr, Expr]
    average: Expr
    taps: dict[Expr, Expr]


def _filter(total: Expr, mean: Expr, form: Distribution) -> _Filter:
    """The states are divided by the largest row sum, so that they have the size of the sent signal."""
    unit, offset = _symbol(total.name, "unit"), _symbol(total.name, "offset")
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
        integral: (total - offset) / (unit * (longest - shortest)),
        recent: (total / unit - recent) / longest,
    }
    taps = {late: longest} | ({early: shortest} if form.shortest else {})
    return _Filter(rates, offset + unit * ((early if form.shortest else integral) - late), taps)


@functools.cache
def _filtered(equation: Equation, forms: tuple[Distribution | None, ...]) -> tuple[Equation, Substitutions]:
    """The equation with filters, and what it has in place of each sum."""
    couplings = zip(equation.sums, equation.delays, forms, strict=True)
    filters = {total: _filter(total, mean, form) for total, mean, form in couplings if form}
    pairs = tuple((total, part.average) for total, part in filters.items())
    old, zero = substituted(equation, pairs), sympy.S.Zero
    added = {state: rate for part in filters.values() for state, rate in part.rates.items()}
    taps = {tap: delay for part in filters.values() for tap, delay in part.taps.items()}
    rates, sends = tuple(added.values()), tuple(next(iter(f.rates)) for f in filters.values() for _ in f.taps)
    new = dataclasses.replace(
        old,
        states=(*old.states, *added),
        sums=(*old.sums, *taps),
        parameters=(*old.parameters, *(_symbol(s.name, n) for s in filters for n in ("unit", "offset"))),
        rates=old.rates + rates,
        sends=old.sends + sends,
        rest=old.rest + (zero,) * len(added),
        written=(old.written[0] + rates, old.written[1] + sends),
        capacitances=old.capacitances and old.capacitances + (sympy.S.One,) * len(added),
        currents=old.currents and old.currents + rates,
        delays=(*(zero if form else d for d, form in zip(old.delays, forms, strict=True)), *taps.values()),
    )
    return new, pairs


class Filters:
    """The distributed delays of `original`, as the network `net`, which has more states and plain delays.

    The cell's own states come first. If there is a `UniformDelay`, one state grows for ever, so equilibria
    must be found in `original`. That state also moves before the start, unless `constant_past` gives the
    packed start and the input, whose sums are then subtracted from it.
    """

    def __init__(self, original: Network, constant_past: tuple[Array, Array] | None = None) -> None:
        self.original, cell = original, original.cell
        self.delays = {n: delay for n, delay in original.delays.items() if isinstance(delay, Distribution)}
        forms = tuple(cell.distributions[name] if name in self.delays else None for name in cell.couplings)
        equation, self._pairs = _filtered(cell.equation, forms)
        self._units = {name: original.weights[name].row_sum or 1.0 for name in self.delays}
        self._offsets = self._sums(*constant_past) if constant_past else dict.fromkeys(self.delays, 0.0)
        added: dict[Expr, Any] = {_symbol(name, "unit"): unit for name, unit in self._units.items()}
        added |= {
            _symbol(name, "offset"): original.shaped(v * np.array(self._units[name]))
            for name, v in self._offsets.items()
        }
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

    def substitute(self, expr: Expr) -> Expr:
        """An expression in the symbols of `original`, with each filter's result in place of its sum."""
        return expr.xreplace(dict(self._pairs))

    def start(self, x: Array, u: Array) -> Array:
        """The packed start of `net`, if the state has always been `x`, under the input `u`."""
        return self.history(x, u)(0.0)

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
                parts.append(
                    functools.partial(_uniform_past, area, present[name], self._offsets[name], delay)
                )
        return lambda t: np.concatenate([past(t) if past else x, *(part(t) for part in parts)])

    def imbalance(self, x: Array, u: Array) -> float:
        """How far the filters in the packed state `x` of `net` are from the sums, relative to the peak."""
        row, worst = len(self.original.rest), 0.0
        for name, total in self._sums(x[:row], u).items():
            delay = self.delays[name]
            first, row = (row, row + delay.shape) if isinstance(delay, GammaDelay) else (row + 1, row + 2)
            size = max(np.abs(total).max(), np.abs(x[first:row]).max())
            worst = max(worst, np.abs(x[first:row] - total).max() / size if size else 0.0)
        return worst

    def _sums(self, x: Array, u: Array) -> Mapping[str, Any]:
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


def _uniform_past(area: Past, present: Array, offset: Array, delay: UniformDelay, t: float) -> Array:
    return np.stack([(area(t) - offset * t) / (delay.longest - delay.shortest), present])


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
