"""Evaluates the coefficients of `structure.CoupledForm` for one network and one input.

With one coupling it is ``dx/dt = drive - (decay + shunt * s) * x + gain * s``, with ``s = Σ w f(x_j)``.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy

from cnnsim.backends import backend
from cnnsim.model import structure
from cnnsim.model.activations import Expr
from cnnsim.model.delay_ranges import delay_range, delays_are_bounded
from cnnsim.model.network import Network, Weights
from cnnsim.model.values import Array


class Condition(NamedTuple):
    """One premise of a theorem, with what was measured for it."""

    claim: str
    holds: bool
    measured: str = ""

    def __str__(self) -> str:
        return self.claim + (f" ({self.measured})" if self.measured else "")


def at_least_zero(name: str, values: Array, strictly: bool = False) -> Condition:
    """The premise that all `values` are ≥ 0, or > 0."""
    least = float(values.min()) + 0.0 if values.size else np.inf
    claim = f"{name} {'>' if strictly else '≥'} 0"
    return Condition(claim, least > 0 if strictly else least >= 0, f"least {least:.4g}" * bool(values.size))


def delay_conditions(net: Network) -> list[Condition]:
    """The premise on the delays of the states, if there are any."""
    if not net.state_delays:
        return []
    (least, most), spread = delay_range(net), net.state_delays.keys() & net.cell.distributions.keys()
    measured = f"{'mean ' * bool(spread)}from {least:.4g} to {most:.4g}"
    return [Condition("the delays are bounded and ≥ 0", delays_are_bounded(net), measured)]


@dataclass(frozen=True, eq=False)
class Bilinear:
    """A network under a constant input `u`. Each coefficient is one number, or flat with one per cell."""

    net: Network
    u: Array
    #: The index of the coupling whose sum is s, or None if no coupling carries the neighbours' states.
    coupling: int | None
    #: The sum of each coupling that carries input only, and 0 for the others.
    sums: list[Array | float]
    #: The four coefficients below, in symbols.
    exprs: tuple[Expr, ...]
    drive: Array
    decay: Array
    shunt: Array
    gain: Array

    @classmethod
    def of(cls, net: Network, u: Array) -> "Bilinear | None":
        """The form of `net`, or None if its equation has another, or several couplings that carry states."""
        found = structure.coupled_form(net.cell.equation)
        return cls.parts(net, u, found)[0] if found and len(found.couplings) <= 1 else None

    @classmethod
    def parts(cls, net: Network, u: Array, form: structure.CoupledForm) -> "list[Bilinear]":
        """One for each coupling of `form`, with the same drive and decay; or one if it has no coupling."""
        sums = [
            0.0 if c in form.couplings else backend().input_sum(net, c, u) for c in range(len(net.weights))
        ]
        triples: list[tuple[int | None, Expr, Expr]] = [
            *zip(form.couplings, form.shunts, form.gains, strict=True)
        ]
        found = []
        for coupling, shunt, gain in triples or [(None, sympy.S.Zero, sympy.S.Zero)]:
            exprs = form.drive, form.decay, shunt, gain
            found.append(cls(net, u, coupling, sums, exprs, *net.evaluate(exprs, u=u, sums=sums)))
        return found

    def evaluate(self, exprs: tuple[Expr, ...]) -> list[Array]:
        """Evaluate expressions of the parameters, the input and its sums."""
        return self.net.evaluate(exprs, u=self.u, sums=self.sums)

    @property
    def weights(self) -> Weights | None:
        """The weights of s; None if there are none."""
        weights = None if self.coupling is None else list(self.net.weights.values())[self.coupling]
        return weights if weights and weights.values.any() else None

    @property
    def clamped(self) -> Array:
        """The value of f in each virtual cell."""
        return np.empty(0) if self.coupling is None else np.asarray(self.net.clamped[self.coupling])

    @property
    def send(self) -> Expr:
        """f, in symbols."""
        return sympy.S.One if self.coupling is None else self.net.cell.equation.sends[self.coupling]

    def f(self, x: Array | float) -> Array:
        """The value of f in each cell, for the flat state `x`."""
        return self.net.evaluate((self.send,), [x])[0]

    def weigh(self, signal: Array) -> Array:
        """The sum s, if f has the flat values `signal`."""
        if self.coupling is None:
            return np.zeros(self.net.size)
        return backend().coupling_sum(self.net, self.coupling, signal)

    @property
    def chua_yang(self) -> bool:
        """Whether this is a Chua-Yang array: f is the clip, and there is no shunting term."""
        return self.net.cell.equation.is_clip(self.send) and not self.shunt.any()

    def grows(self, claim: str, low: float = -np.inf, high: float = np.inf) -> Condition:
        """The premise that f ≥ 0 is continuous on x ≥ 0, with x f'/f between `low` and `high`."""
        if self.net.cell.equation.jumps:
            return Condition(claim, False, f"f = {self.send} may jump")
        if not (growth := self.growth):
            return Condition(claim, False, "not established for this formula")
        # Every part of f is continuous and of one sign on x > 0, so a finite value at 0 is its limit.
        if not np.isfinite(self.f(np.zeros(1))).all():
            return Condition(claim, False, f"f = {self.send} is not finite at 0")
        proven = f"x f'/f lies in [{growth.low:g}, {growth.high:g}]"
        return Condition(claim, low <= growth.low and growth.high <= high, proven)

    @property
    def regular(self) -> bool:
        """Whether f is proven continuous on the whole axis, so with no pole, root or logarithm."""
        return structure.is_continuous(self.send, self.net.cell.equation.states[0])

    @property
    def even(self) -> bool:
        """Whether f(-x) = f(x), and f rises from zero faster than x, as x² does."""
        x = self.net.cell.equation.states[0]
        return bool(self.growth and self.growth.low > 1 and structure.is_even(self.send, x))

    @functools.cached_property
    def growth(self) -> structure.Elasticity | None:
        """Proven bounds on the growth of f on x > 0, or None."""
        equation = self.net.cell.equation
        pairs = zip(equation.parameters, self.net.parameters, strict=True)
        positive = frozenset(symbol for symbol, value in pairs if self.send.has(symbol) and value.min() > 0)
        return structure.elasticity(self.send, equation.states[0], positive)

    @functools.cached_property
    def row_sum(self) -> float:
        """The largest total of absolute weights into one cell."""
        return self.weights.row_sum if self.weights else 0.0
