"""Will this network converge, and why."""

import dataclasses
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cnnsim.analysis import theorems
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.inputs import Input, constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive
from cnnsim.solvers import spectrum
from cnnsim.solvers.bilinear import Bilinear
from cnnsim.solvers.iterate import converge, start
from cnnsim.solvers.results import SteadyState
from cnnsim.solvers.settle import settle

Verdict: TypeAlias = Literal[
    "globally stable", "convergent", "locally stable", "unstable", "oscillating", "diverging", "undecided"
]


class DiscreteVerdict(NamedTuple):
    """What the discrete-time equivalent does. Near its limit each step multiplies the error by `rate`."""

    verdict: Literal["converges", "cycles", "diverges", "undecided"]
    reason: str
    rate: float | None = None
    period: int | None = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """A report on a network under a constant input. Each part is worked out when it is first read."""

    net: Network
    u: Array
    x0: Array | None
    t_max: float | None = None

    @cached_property
    def _form(self) -> Bilinear | None:
        return Bilinear.of(self.net, self.u)

    @cached_property
    def theorems(self) -> list[theorems.Theorem]:
        """The theorems that were tried, with their conditions; only the last can hold."""
        return theorems.examine(self._form, self.net.pack(self.x0)) if self._form else []

    @property
    def proven(self) -> bool:
        """Whether the verdict rests on a theorem, and so holds for all admissible starts."""
        return bool(self.theorems) and self.theorems[-1].holds

    @cached_property
    def end(self) -> SteadyState | NotSettled:
        """Where the run from `x0` ends, or why it does not."""
        try:
            return settle(
                self.net, self.net.shaped(self.u), x0=self.x0, allow_unstable=True, t_max=self.t_max
            )
        except NotSettled as error:
            return error

    @property
    def equilibrium(self) -> Array | None:
        """The state at which the run from `x0` stops, stable or not; None if it does not."""
        return self.end.state if isinstance(self.end, SteadyState) else None

    @cached_property
    def jacobian(self) -> Any:
        """The sparse Jacobian at the equilibrium, or None."""
        if self.equilibrium is None:
            return None
        return dynamics.jacobian(self.net, self.net.pack(self.equilibrium), self.u)

    @cached_property
    def _abscissa(self) -> spectrum.Abscissa | None:
        return None if self.jacobian is None else spectrum.abscissa(self.jacobian)

    @property
    def abscissa(self) -> float | None:
        """The largest real part of the Jacobian's eigenvalues, or None without an equilibrium."""
        return self._abscissa.value if self._abscissa else None

    @property
    def abscissa_is_bound(self) -> bool:
        """Whether `abscissa` is only an upper bound, as for a large array that cannot be symmetrised."""
        return self._abscissa is not None and not self._abscissa.exact

    @cached_property
    def state_bound(self) -> float | None:
        """A proven bound on every state's distance from rest at all times, or None."""
        return theorems.state_bound(self._form, self.net.pack(self.x0)) if self._form else None

    @property
    def binary(self) -> bool:
        """Whether every stable equilibrium is proven to have outputs of ±1."""
        return self._form is not None and theorems.binary_outputs(self._form).holds

    @property
    def verdict(self) -> Verdict:
        """A proven global verdict if there is one; otherwise what the run from `x0` does."""
        return self.theorems[-1].verdict if self.proven else self.local[0]

    @cached_property
    def reason(self) -> str:
        """The theorem with its measured conditions, or the evidence from simulation."""
        lines = [str(self.theorems[-1])] if self.proven else []
        if self.verdict != "globally stable":
            lines.append(f"From this start, by simulation: {self.local[1]}.")
        if self.state_bound is not None:
            lines.append(f"No state ever passes {self.state_bound:.4g} from rest.")
        if self._form and self.binary:
            lines.append(f"Stable equilibria have outputs of ±1, as {theorems.binary_outputs(self._form)}.")
        lines += [f"Not met. {theorem}." for theorem in self.theorems if not theorem.holds]
        return "\n".join(lines if self.theorems else [*lines, "No theorem here covers this cell's equation."])

    @cached_property
    def local(self) -> tuple[Verdict, str]:
        """The verdict on the run from `x0` alone, with its evidence."""
        if isinstance(self.end, NotSettled):
            named: dict[str, Verdict] = {"oscillates": "oscillating", "diverges": "diverging"}
            verdict = named.get(self.end.reason, "undecided")
            if verdict == "diverging" and self.state_bound is not None:
                return "undecided", "the integration fails, although the state is bounded"
            return verdict, str(self.end).split(";")[0]
        assert self._abscissa
        value, exact = self._abscissa
        found = (
            f"it stops on an equilibrium whose spectral abscissa is {'' if exact else 'at most '}{value:+.4g}"
        )
        side = spectrum.side(self.jacobian, self._abscissa)
        if side > 0:
            return "unstable", f"{found}; no real circuit stays there"
        if not side or self.end.residual > 1e-4:
            return "undecided", f"{found}, which decides nothing"
        if self._on_corner() and not self._stable_beyond_corner():
            return "undecided", f"{found} on one side of a corner of the activation, which decides nothing"
        return "locally stable", found

    def _nudged(self, side: int) -> Any:
        x = self.net.pack(self.equilibrium)
        return dynamics.jacobian(self.net, x + side * 1e-7 * (np.abs(x).max() or 1), self.u)

    def _on_corner(self) -> bool:
        if self.net.cell.equation.smooth:
            return False
        x = self.net.pack(self.equilibrium)
        nudge, size = 1e-7 * (np.abs(x).max() or 1), abs(self.jacobian).max()
        jump = dynamics.rate(self.net, x + nudge, self.u) - dynamics.rate(self.net, x - nudge, self.u)
        return bool(
            abs(self._nudged(1) - self._nudged(-1)).max() > 1e-4 * size
            or abs(jump).max() > 1e4 * nudge * size
        )

    def _stable_beyond_corner(self) -> bool:
        """Whether a matrix that outweighs the slopes on both sides, entry by entry, is still stable."""
        if not (self._form and self._form.continuous):
            return False
        sides = [self._nudged(side) for side in (1, -1)]
        worst = [abs(side) + sparse.diags_array(side.diagonal() - np.abs(side.diagonal())) for side in sides]
        return spectrum.abscissa(worst[0].maximum(worst[1])).value < 0

    @cached_property
    def discrete(self) -> DiscreteVerdict:
        """The verdict on the discrete-time equivalent, from `x0` or else from `iterate`'s own start."""
        if self.proven and self.theorems[-1].name == "Contraction theorem" and self.jacobian is not None:
            assert self._form
            x = self.net.pack(self.equilibrium)
            leak = self._form.decay + self._form.shunt * self._form.weigh(self._form.f(x[0]))
            # -T' has no negative entry, so its rightmost eigenvalue is its spectral radius.
            slope = -sparse.diags_array(1 / leak) @ (self.jacobian + sparse.diags_array(leak))
            rate, exact = spectrum.abscissa(slope)
            rate = min(max(rate, 0.0), 1.0)
            found = f"the contraction theorem proves it; the rate is {'' if exact else 'at most '}{rate:.4g}"
            return DiscreteVerdict("converges", found, rate)
        try:
            limit = converge(self.net, start(self.net, self.u, self.x0), self.u, 1e-10)
        except SimulationError as error:
            reason, period = getattr(error, "reason", None), getattr(error, "period", None)
            found = str(error).split(";")[0]
            if period:
                return DiscreteVerdict("cycles", found, period=int(period))
            return DiscreteVerdict("diverges" if reason == "diverges" else "undecided", found)
        found = (
            f"from this start it takes about {limit.steps:,} steps, at a measured rate of {limit.rate:.4g}"
        )
        return DiscreteVerdict("converges", found, limit.rate)

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.reason}"


def stability(
    net: Network, input: Input, *, x0: ArrayLike | None = None, t_max: float | None = None
) -> Stability:
    """Say whether `net` converges under a constant input, and why.

    ``"globally stable"`` and ``"convergent"`` are proven. The other verdicts describe the run from `x0`,
    which is followed until `t_max` at the latest.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> report = stability(Network(Shunting(decay=1.0), Lattice(4, "wrap"), inhibition=[1, 0, 1]), 5.0)
    >>> report.verdict, round(report.abscissa, 6)
    ('globally stable', -1.0)
    """
    # Copies, because the report reads them later.
    u, begin = constant_input(net, input).copy(), None if x0 is None else net.unpack(net.pack(x0))
    return Stability(net, u, begin, None if t_max is None else positive(t_max, "t_max"))
