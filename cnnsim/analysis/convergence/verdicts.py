"""Decides whether a network converges, in continuous time and as a discrete-time iteration."""

import dataclasses
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cnnsim.analysis.convergence import theorems
from cnnsim.analysis.convergence.linearisation import Linearisation, comparison_is_stable
from cnnsim.analysis.convergence.oscillations import Oscillation, locked_state, locked_verdict, oscillation_of
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.delay_ranges import runaway_delay
from cnnsim.model.inputs import Input, checked_input, constant_input
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array, positive
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.iterate import converge, start
from cnnsim.solvers.results import SteadyState
from cnnsim.solvers.settle import settle
from cnnsim.solvers.steady import limiter, nonsmooth
from cnnsim.solvers.steady.bilinear import Bilinear
from cnnsim.solvers.steady.phases import Locked, relative, wrapped

Verdict: TypeAlias = Literal[
    "globally stable",
    "convergent",
    "locally stable",
    "phase-locked",
    "unstable",
    "oscillating",
    "diverging",
    "undecided",
]
# A spectral radius is only this accurate, so one closer to 1 decides nothing.
_MARGIN = 2e-4


class DiscreteVerdict(NamedTuple):
    """The verdict on the discrete-time iteration, with its `reason`.

    Near the limit, each step multiplies the error by `rate`. `period` is the length of a cycle, in steps.
    """

    verdict: Literal["converges", "unstable", "cycles", "diverges", "undecided"]
    reason: str
    rate: float | None = None
    period: int | None = None


def _iteration_verdict(net: Network, x0: Array, u: Array) -> DiscreteVerdict:
    """Iterate from the packed state `x0`, and test the stability of the limit."""
    try:
        x, steps = converge(net, x0, u, 1e-10)
    except NotSettled as error:
        if error.period:
            return DiscreteVerdict("cycles", error.finding, period=int(error.period))
        return DiscreteVerdict("diverges" if error.reason == "diverges" else "undecided", error.finding)
    except SimulationError as error:
        return DiscreteVerdict("undecided", error.finding)
    found = f"from this start it stops within about {steps:,} steps"
    around = nonsmooth.Surroundings(net, x, u, x0)
    try:
        slopes = [_map_jacobian(net, near, u) for near in around.corner_points() or [x]]
    except np.linalg.LinAlgError:
        return DiscreteVerdict("undecided", f"{found}, where the map is not differentiable")
    if around.on_jump():
        return DiscreteVerdict("undecided", f"{found}, on a discontinuity of the map")
    rate, exact = spectrum.radius(nonsmooth.steepest([*map(abs, slopes)]) if slopes[1:] else slopes[0])
    exact = exact and not slopes[1:]
    found += f", where the rate is {'' if exact else 'at most '}{rate:.4g}"
    if rate < 1 - _MARGIN:
        return DiscreteVerdict("converges", found, rate)
    if exact and rate > 1 + _MARGIN:
        return DiscreteVerdict("unstable", f"{found}, so any disturbance grows", rate)
    return DiscreteVerdict("undecided", f"{found}, which decides nothing")


def _map_jacobian(net: Network, x: Array, u: Array) -> Any:
    """The iteration's Jacobian at a fixed point: -D⁻¹(J - D), where D is the part of J within each cell."""
    slopes = dynamics.table(net, net.cell.equation.own_slopes, x, u, dynamics.sums(net, x, u))
    own = np.nan_to_num(slopes, posinf=0, neginf=0).reshape(len(x), len(x), -1)
    direct, inverse = (
        sparse.block_array([[sparse.diags_array(entry) for entry in row] for row in blocks], format="csr")
        for blocks in (own, np.linalg.inv(own.T).T)
    )
    return inverse @ (direct - dynamics.jacobian(net, x, u))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """The result of `stability`. Each attribute is computed when it is first read."""

    net: Network
    u: Array
    x0: Array | None
    t_max: float | None = None
    #: The input if it varies in time. Then `u` is its value at time 0.
    signal: Signal | None = None

    @property
    def varies(self) -> bool:
        """Whether the input, a parameter or a weight varies in time, or a delay has no bounds."""
        return self.signal is not None or self.net.varies or bool(runaway_delay(self.net))

    @cached_property
    def form(self) -> Bilinear | None:
        """The equation's coefficients; None if it has another form, varies in time or has delays."""
        return None if self.net.state_delays or self.varies else Bilinear.of(self.net, self.u)

    @cached_property
    def subject(self) -> theorems.Subject | None:
        """The network as the theorems see it, or None if none covers its equation."""
        return theorems.Subject.of(self.net, self.signal or self.u, self.net.pack(self.x0))

    @cached_property
    def theorems(self) -> list[theorems.Theorem]:
        """The theorems that were tried, with their conditions; only the last can hold."""
        return theorems.try_theorems(self.subject) if self.subject else []

    @property
    def proven(self) -> bool:
        """Whether the verdict rests on a theorem, and so holds for all admissible starts."""
        return bool(self.theorems) and self.theorems[-1].holds

    @property
    def rate(self) -> float | None:
        """A guaranteed exponential rate of convergence, or None. `reason` says what falls at this rate."""
        return self.theorems[-1].rate if self.proven else None

    @property
    def certificate(self) -> Array | None:
        """The weight of each cell in the proof of `rate` and in its Lyapunov function, or None.

        It is v for the M-matrix test and for exponential forgetting, the diagonal of D for diagonal
        stability, and the equilibrium, counted from rest, for the contraction theorem.
        """
        if self.rate is None or not self.subject:
            return None
        weights = self.theorems[-1].certificate
        return np.array(self.subject.equilibrium if weights is None else weights).reshape(self.net.shape)

    @property
    def contracts(self) -> bool:
        """Whether the contraction theorem holds, in which case `end` is found without integrating."""
        return self.proven and self.theorems[-1].contracts

    @cached_property
    def end(self) -> SteadyState | NotSettled:
        """The steady state reached from `x0`, or the error that says why there is none."""
        if self.varies:
            cause = runaway_delay(self.net) or "the network or its input varies in time"
            return NotSettled(f"{cause}, so no steady state can be given", "slow")
        try:
            return settle(
                self.net, self.net.shaped(self.u), x0=self.x0, allow_unstable=True, t_max=self.t_max
            )
        except NotSettled as error:
            return error

    def _ending_at(self, end: SteadyState | NotSettled) -> "Stability":
        """A copy with this `end`. The caller must check that the run from `x0` does reach it."""
        vars(copy := dataclasses.replace(self))["end"] = end
        return copy

    @property
    def equilibrium(self) -> Array | None:
        """The state at which the run from `x0` stops, stable or not; None if it does not."""
        return self.end.state if isinstance(self.end, SteadyState) else None

    @cached_property
    def oscillation(self) -> Oscillation | None:
        """The period and amplitude, and the equilibrium inside, if the run from `x0` oscillates."""
        return oscillation_of(self.net, self.u, self.end)

    @cached_property
    def _locked(self) -> Locked | None:
        return locked_state(self.net, self.u, self.end)

    @property
    def frequency(self) -> float | None:
        """The common frequency of angles that are locked, in radians per unit of time; otherwise None."""
        return self._locked and self._locked.frequency

    @property
    def phases(self) -> Array | None:
        """The state of a locked network at an instant when its first angle is zero; otherwise None."""
        return self._locked and self.net.unpack(wrapped(self.net, relative(self.net, self._locked.x)))

    @cached_property
    def _soft(self) -> Network:
        """The network to linearise at `equilibrium`, in which a state at a hard limit has a slope."""
        return limiter.with_soft_limits(self.net, self.net.pack(self.equilibrium), self.u)

    @cached_property
    def _all_held(self) -> bool:
        limited = self.net.limits and self.equilibrium is not None
        return bool(limited and limiter.held(self.net, self.net.pack(self.equilibrium), self.u).all())

    @cached_property
    def jacobian(self) -> Any:
        """The sparse Jacobian at `equilibrium`; None if there is none or the states are delayed."""
        return None if self.net.state_delays or not self._linearised else self._linearised.jacobian

    @cached_property
    def _linearised(self) -> Linearisation | None:
        end = self.equilibrium
        return None if end is None else Linearisation(self._soft, self.net.pack(end), self.u)

    @property
    def _abscissa(self) -> spectrum.Extreme | None:
        return self._linearised.abscissa if self._linearised else None

    @property
    def abscissa(self) -> float | None:
        """The largest real part of the `roots`; None without an `equilibrium`, or if a delay varies."""
        return -np.inf if self._all_held else self._abscissa.value if self._abscissa else None

    @property
    def abscissa_is_bound(self) -> bool:
        """Whether `abscissa` is only an upper bound, as the eigenvalues are too costly or sensitive."""
        return self._abscissa is not None and not self._abscissa.exact

    @cached_property
    def roots(self) -> Array | None:
        """The rightmost characteristic roots at `equilibrium`, which without delays are the eigenvalues.

        There are up to six, largest real part first, and fewer if the others are too costly or sensitive. It
        is None without an `equilibrium`, or if a delay varies. A state that presses against a limit has -inf.
        """
        found = self._linearised.roots(6) if self._linearised else None
        return None if found is None else limiter.true_roots(self._soft, found)

    @cached_property
    def state_bound(self) -> float | None:
        """A proven bound on every state's distance from rest at all times, or None."""
        return theorems.state_bound(self.form, self.net.pack(self.x0)) if self.form else None

    @property
    def binary(self) -> bool:
        """Whether every stable equilibrium is proven to have outputs of ±1."""
        return self.form is not None and theorems.binary_outputs(self.form).holds

    @property
    def verdict(self) -> Verdict:
        """A proven global verdict if there is one; otherwise what the run from `x0` does."""
        return self.theorems[-1].verdict if self.proven else self.local[0]

    @cached_property
    def reason(self) -> str:
        """The theorem with its measured conditions, or the evidence from simulation."""
        lines = [str(self.theorems[-1])] if self.proven else []
        if self.verdict != "globally stable" and not self.varies:
            lines.append(f"From this start, by simulation: {self.local[1]}.")
        if self.state_bound is not None:
            lines.append(f"No state ever gets further than {self.state_bound:.4g} from rest.")
        if self.form and self.binary:
            lines.append(f"Stable equilibria have outputs of ±1, as {theorems.binary_outputs(self.form)}.")
        lines += theorems.describe_failures(self.theorems)
        if fault := runaway_delay(self.net):
            lines.append(f"No test here applies, because {fault}.")
        elif not self.subject:
            varying = theorems.activation_varies(self.net.cell.equation)
            uncovered = "an activation that varies in time" if varying else "this cell's equation"
            lines.append(f"No theorem here covers {uncovered}.")
        elif not self.proven and self.subject.bounds.plain_functions:
            lines.append("A Python function cannot be bounded for all times; write it as a Signal or Frames.")
        return "\n".join(lines)

    @cached_property
    def local(self) -> tuple[Verdict, str]:
        """The verdict on the run from `x0` alone, with its evidence."""
        if self._locked:
            return locked_verdict(self.net, self.u, self._locked)
        if self.oscillation:
            return "oscillating", self.oscillation.describe()
        if self._all_held:
            return "locally stable", "it stops with every state pressed against a limit"
        if isinstance(self.end, NotSettled):
            named: dict[str, Verdict] = {"oscillates": "oscillating", "diverges": "diverging"}
            verdict = named.get(self.end.reason, "undecided")
            if verdict == "diverging" and self.state_bound is not None:
                return "undecided", "the integration fails, although the state is bounded"
            return verdict, str(self.end) if self.end.reason == "slow" else self.end.finding
        assert self._linearised
        found, side = f"it stops on an equilibrium {self._linearised.finding}", self._linearised.side
        if side > 0:
            return "unstable", f"{found}; no real circuit stays there"
        around = nonsmooth.Surroundings(
            self._soft, self.net.pack(self.equilibrium), self.u, self.net.pack(self.x0)
        )
        # The residual is relative to the rate's terms, so it stays large if they all tend to zero.
        if not side or (self.end.residual > 1e-4 and not around.at_rest()):
            return "undecided", f"{found}, which decides nothing"
        if not self._stable_on_all_sides(around):
            return "undecided", f"{found} on one side of a corner of the activation, which decides nothing"
        return "locally stable", found

    def _stable_on_all_sides(self, around: nonsmooth.Surroundings) -> bool:
        """At a corner, test one matrix whose entries bound those of the Jacobians on all sides."""
        if around.on_jump():
            return False
        points, free = around.corner_points(), self.net.cell.equation.unlimited
        sampled = self.form is not None or bool(free and free.smooth)
        return not points or (sampled and comparison_is_stable(self._soft, points, self.u))

    @cached_property
    def discrete(self) -> DiscreteVerdict:
        """The verdict on the discrete-time equivalent, from `x0` or else from `iterate`'s own start."""
        self.net.require_undelayed("the discrete-time verdict")
        constant_input(self.net, self.signal or self.net.shaped(self.u))
        if not self.contracts or self.equilibrium is None:
            return _iteration_verdict(self.net, start(self.net, self.u, self.x0), self.u)
        # -T' has no negative entry, so its rightmost eigenvalue is its spectral radius.
        rate, exact = spectrum.abscissa(-_map_jacobian(self.net, self.net.pack(self.equilibrium), self.u))
        rate = min(max(rate, 0.0), 1.0)
        found = f"the contraction theorem proves it; the rate is {'' if exact else 'at most '}{rate:.4g}"
        return DiscreteVerdict("converges", found, rate)

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.reason}"


def stability(
    net: Network, input: Input, *, x0: ArrayLike | None = None, t_max: float | None = None
) -> Stability:
    """Decide whether a network converges, and give the reason.

    The verdicts ``"globally stable"`` and ``"convergent"`` are proven. The others describe the run from `x0`.
    If the network or the input varies in time, ``"globally stable"`` means that any two runs approach each
    other, and the only other verdict is ``"undecided"``.

    Parameters
    ----------
    x0
        The initial state; by default every cell at rest.
    t_max
        The longest time to simulate, as in `settle`.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> report = stability(Network(Shunting(decay=1.0), Lattice(4, "wrap"), inhibition=[1, 0, 1]), 5.0)
    >>> report.verdict, round(report.abscissa, 6)
    ('globally stable', -1.0)
    """
    # Copy the arrays, because the report reads them later.
    signal = Signal(input) if callable(input) else None
    u = checked_input(net, signal(0.0) if signal else input).copy()
    begin = None if x0 is None else net.unpack(net.pack(x0, u=u))
    return Stability(net, u, begin, None if t_max is None else positive(t_max, "t_max"), signal)


def ode_stability(caller: str, net: Network, input: Input, x0: ArrayLike | None = None) -> Stability:
    """The `stability` report, for a `caller` that needs a constant network and input, with no delay."""
    net.require_undelayed(caller, "use stability, simulate, settle or spice.simulate")
    constant_input(net, input)
    return stability(net, input, x0=x0)
