"""What `stability` reports of a run that keeps moving: an oscillation, or angles that are phase-locked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cnnsim.analysis.convergence.linearisation import Linearisation
from cnnsim.errors import NotSettled
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.results import SteadyState
from cnnsim.solvers.steady import phases
from cnnsim.solvers.steady.guess import equilibrium_from
from cnnsim.solvers.steady.limiter import onto_limits, with_soft_limits
from cnnsim.solvers.steady.waveforms import Orbit

# The most states for which the text of a verdict waits for the equilibrium: without delays, and with them.
_MOST_DESCRIBED, _MOST_DELAYED = 10_000, 1500


@dataclass(frozen=True, eq=False, repr=False)
class Oscillation:
    """The ``oscillation`` of a `Stability` report. Times are in seconds for a physical cell."""

    _net: Network
    _u: Array
    _orbit: Orbit
    _finding: str

    @property
    def period(self) -> float | None:
        """The period; None if the motion does not repeat or is very slow to do so, or if a delay varies."""
        return self._orbit.period

    @cached_property
    def amplitude(self) -> Array:
        """Half the peak-to-peak swing, with the shape of a state. An angle that keeps turning has π.

        Without a `period`, it is that of some samples near the end of the run, and so may be too low.
        """
        found = self._orbit.amplitude.copy()
        for m in self._net.cell.equation.angles:
            found[m] = np.minimum(found[m], np.pi)
        return found.T.reshape(*self._net.shape, *found.shape[: len(found) > 1])

    @cached_property
    def _inside(self) -> Linearisation | None:
        net, u, (_, amplitude, mean) = self._net, self._u, self._orbit
        if (amplitude[list(net.cell.equation.angles)] >= np.pi).any():
            return None
        soft = with_soft_limits(net, mean, u)
        reach = 2 * amplitude + 1e-3 * np.abs(mean).max(axis=1, keepdims=True) + 1e-12
        # An orbit may wind around two equilibria, with its mean between them.
        for share in (0, 0.5, -0.5):
            x = equilibrium_from(soft, mean + share * amplitude, u)
            if x is not None and (np.abs(x - mean) <= reach).all():
                x[np.abs(x) <= 1e-15 * amplitude] = 0
                x = phases.wrapped(net, onto_limits(net, x, 1e-9 * (np.abs(mean) + amplitude)))
                return Linearisation(soft, x, u)
        return None

    @property
    def equilibrium(self) -> Array | None:
        """The equilibrium inside the oscillation, by Newton's method from its mean; None if none is found."""
        return self._net.unpack(self._inside.x.copy()) if self._inside else None

    @cached_property
    def roots(self) -> Array | None:
        """Up to six rightmost eigenvalues of `equilibrium`, or with delays its characteristic roots."""
        return self._inside.roots(6) if self._inside else None

    @cached_property
    def eigenvalue(self) -> complex | None:
        """The rightmost of the `roots`, or the upper one of a pair; None if it cannot be computed.

        Its real part is positive, unless the oscillation coexists with a stable equilibrium.
        """
        found = self._inside.roots(1) if self._inside else None
        return None if found is None or not len(found) else complex(found[0].real, abs(found[0].imag))

    def describe(self) -> str:
        """The evidence, the amplitude, the equilibrium and its eigenvalue, in words."""
        text = f"{self._finding}; its amplitude (half of peak to peak) is {_span(self.amplitude)}"
        most = _MOST_DELAYED if self._net.state_delays else _MOST_DESCRIBED
        if self._orbit.mean.size > most or self.equilibrium is None:
            return text
        text += f", around the equilibrium {_span(self.equilibrium)}"
        if (value := self.eigenvalue) is None:
            return text
        pair = f" ± {value.imag:.4g}i" if value.imag > 1e-9 * abs(value) else ""
        name = "characteristic root" if self._net.state_delays else "eigenvalue"
        return f"{text}, whose leading {name} is {value.real:+.4g}{pair}"

    def __repr__(self) -> str:
        period = "None" if self.period is None else f"{self.period:.6g}"
        return f"Oscillation(period={period}, amplitude={_span(self.amplitude)})"


def _span(values: Array) -> str:
    """A few values in full, and otherwise their range."""
    values = np.where(np.abs(values) > 1e-12 * np.abs(values).max(), values, 0.0)
    shown = [f"{value:.4g}" for value in (values.flat if values.size <= 4 else (values.min(), values.max()))]
    if len(set(shown)) == 1:
        return shown[0]
    return f"({', '.join(shown)})" if values.size <= 4 else " to ".join(shown)


def oscillation_of(net: Network, u: Array, end: SteadyState | NotSettled) -> Oscillation | None:
    """The oscillation in which a run has ended, if it has."""
    if isinstance(end, NotSettled) and isinstance(end.motion, Orbit):
        return Oscillation(net, u, end.motion, end.finding)
    return None


def locked_state(net: Network, u: Array, end: SteadyState | NotSettled) -> phases.Locked | None:
    """The `end` of a run, if all its angles may turn together and their differences are at rest."""
    if isinstance(end, NotSettled):
        return end.motion if isinstance(end.motion, phases.Locked) else None
    if net.cell.equation.angles and phases.turns_freely(net, x := net.pack(end.state), u):
        return phases.Locked(x, 0.0)
    return None


def locked_verdict(net: Network, u: Array, locked: phases.Locked) -> tuple[Any, str]:
    """The verdict on a `locked` state, with its evidence."""
    side, _, finding = phases.transverse(net, locked, u)
    found, stable = "it stops on an equilibrium", "locally stable"
    if locked.frequency:
        found = f"its angles keep their differences, and all turn at the frequency {locked.frequency:.8g}"
        stable = "phase-locked"
    verdict = {-1: stable, 0: "undecided", 1: "unstable"}[side]
    return verdict, f"{found}; {finding}{'' if side else ', which decides nothing'}"
