"""Computes what the explorer shows for one network, within a time limit."""

import dataclasses
import functools
import math
import time
from typing import Any, NamedTuple

import numpy as np

from cnnsim import analysis
from cnnsim.analysis.convergence.theorems import describe_failures
from cnnsim.analysis.convergence.verdicts import Stability, Verdict
from cnnsim.analysis.verification.problem import Problem
from cnnsim.errors import BlowUp, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.inputs import pieces
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.plot.animation import Curve, Spectrum
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.results import Axes, Run
from cnnsim.solvers.scale import signal_scale

#: Up to this many cells, even 100,000 steps take well under a second.
FEW_CELLS = 64
# After a slider moves, the run and the verdict get this much processor time, or more above _CELLS cells.
_RUN_SECONDS, _VERDICT_SECONDS, _CELLS = 0.1, 0.05, 64 * 64
# `stability` needs 50,000 steps before it calls a run oscillating.
_MOST_STEPS = 70_000
# Up to _DENSE states all eigenvalues are shown, and above that only Ritz values.
_DENSE, _RITZ_VALUES = 200, 40


class LimitedRun:
    """Integrates from the packed state `x0` for at most `seconds` of processor time.

    A failure does not raise. It is stored, and the frames up to that point remain available. A network that
    varies in time needs a `t_end`.
    """

    def __init__(self, net: Network, u: Array, x0: Array, seconds: float, t_end: float = 0.0) -> None:
        self.net = net
        if net.varies:
            schedule = list(pieces(net, net.shaped(u), t_end))
            options: dict[str, Any] = {
                "scale": signal_scale(net, x0, schedule, t_end),
                "max_step": t_end / 100,
            }
            self.stepper = Integrator(net, schedule, x0, rtol=1e-6, **options)
        else:
            self.stepper = Integrator(net, u, x0, rtol=1e-6)
        #: The simulated time reached, and the last time that was requested.
        self.t = self.target = 0.0
        #: The error that stopped the run, if any.
        self.failure: SimulationError | None = None
        #: The time limit. It counts this thread's processor time only.
        self.seconds, self._begun = seconds, time.thread_time()

    def _check(self, share: float) -> None:
        if share < 1 and time.thread_time() - self._begun > self.seconds:
            raise SimulationError("it takes too long to follow live")

    def _advance(self, end: float, horizon: float) -> bool:
        if self.failure is None:
            self.target = end
            try:
                self.stepper.advance(end, progress=self._check, horizon=horizon)
                self.t = end
            except SimulationError as error:
                self.failure = error
        return self.failure is None

    @property
    def blew_up(self) -> bool:
        """Whether the state stopped being finite."""
        return isinstance(self.failure, BlowUp)

    def run(self, times: Array) -> Run:
        """The transient at as many of `times`, which start at 0, as it reaches."""
        net, frames = self.net, np.empty((len(times), *self.stepper.x.shape))
        frames[0], done = self.stepper.x, 1
        while done < len(times) and self._advance(float(times[done]), times[-1]):
            frames[done], done = self.stepper.x, done + 1
        state, stats = net.unpack(frames[:done]), self.stepper.stats
        output = functools.partial(net.output, times=times[:done])
        return Run(t=times[:done], state=state, source=output, stats=stats, axes=Axes.of(net))

    def settles(self, tolerance: float, steps: int) -> bool:
        """Double the simulated time until no cell moves by `tolerance` of the peak, or `steps` are used."""
        self.t = self.t or self.stepper.find_time_scale(attempts=16)
        for _ in range(40):
            before = self.stepper.x.copy()
            # Advance in stages, because the time limit is checked between them.
            ends = np.linspace(self.t, 2 * self.t, 9)[1:].tolist()
            if self.stepper.stats.steps > steps or not all(self._advance(end, ends[-1]) for end in ends):
                break
            still = (np.abs(self.stepper.x - before).max(axis=1) <= tolerance * self.stepper.peak).all()
            if still and self.t >= 2 * self.stepper.span:
                return True
        return False


def duration(net: Network, u: Array, x0: Array) -> float:
    """A round duration that is long enough to show `net` settle, blow up or oscillate a few times."""
    if t_end := Problem.of(net, net.shaped(u), net.unpack(x0.copy()), None, None).t_end:
        return t_end
    limited = LimitedRun(net, u, x0, seconds=10)
    steps = (100 if net.cell.equation.smooth else 400) * (3 if net.size <= FEW_CELLS else 1)
    rests = limited.settles(0.03, steps)
    if rests and np.array_equal(limited.stepper.x, x0):
        return 1e-5 if net.cell.physical else 10.0
    t = limited.t * (0.5 if rests else 1.25)
    decade = 10.0 ** math.floor(math.log10(t))
    return next(float(f"{k * decade:.1g}") for k in (1, 2, 5, 10) if k * decade >= 0.8 * t)


class Scene(NamedTuple):
    """A run with its Lyapunov function, spectrum and verdict."""

    run: Run
    curve: Curve | None
    spectrum: Spectrum
    verdict: Verdict
    reason: str
    #: Whether a longer time limit could show more.
    unfinished: bool


def compute_scene(net: Network, u: Array, x0: Array | None, times: Array, effort: float = 1.0) -> Scene:
    """Simulate `net` over `times` and judge its stability. `effort` multiplies the time limits."""
    allowance = effort * max(net.size / _CELLS, 1)
    limited = LimitedRun(net, u, net.pack(x0, u=u), _RUN_SECONDS * allowance, float(times[-1]))
    run, notes = limited.run(times), []
    if (cut := len(run.t) < len(times)) and limited.failure:
        notes.append(f"The run is shown up to t = {limited.t:.4g}: {limited.failure.finding}.")
    timed = net.varies or bool(net.state_delays)
    jacobian = None if timed else dynamics.jacobian(net, net.pack(run.state[-1]), u)
    report = analysis.stability(net, net.shaped(u), x0=x0)

    limited.seconds = (2 * _RUN_SECONDS if net.size <= FEW_CELLS else _VERDICT_SECONDS) * allowance
    if net.varies:
        shown = _no_spectrum("no equilibrium: the network varies")
        return Scene(run, None, shown, report.verdict, "\n".join([*notes, report.reason]), cut)
    if effort <= 1 and (limited.stepper.x.size > _DENSE if timed else abscissa_is_slow(jacobian)):
        notes.append("The abscissa of this network takes too long to find live.")
    elif ended := _limited_report(report, limited, effort):
        if timed:
            shown = _roots(ended)
        else:
            values = eigenvalues(jacobian if ended.jacobian is None else ended.jacobian)
            shown = Spectrum(*values, ended.abscissa, ended.abscissa_is_bound)
        unfinished = (cut and not limited.blew_up) or ended.local[0] == "undecided"
        reason = "\n".join([*notes, ended.reason])
        return Scene(run, _curve(net, u, run), shown, ended.verdict, reason, unfinished)
    else:
        notes.append(f"The run was followed to t = {limited.t:.4g}, too short to tell where it ends.")
    notes += [*describe_failures(report.theorems), *(str(t) for t in report.theorems if t.holds)]
    verdict = report.verdict if report.proven else "undecided"
    shown = _no_spectrum() if timed else Spectrum(*eigenvalues(jacobian))
    return Scene(run, _curve(net, u, run), shown, verdict, "\n".join(notes), True)


def _no_spectrum(title: str = "no characteristic roots") -> Spectrum:
    return Spectrum(np.empty(0), True, title=title)


def _roots(report: Stability) -> Spectrum:
    """The spectrum under delays, of which the Jacobian's eigenvalues say nothing."""
    if report.roots is None:
        return _no_spectrum()
    title = "rightmost characteristic roots"
    return Spectrum(report.roots, True, report.abscissa, report.abscissa_is_bound, title)


def _limited_report(report: Stability, limited: LimitedRun, effort: float) -> Stability | None:
    """`report` with a `t_max` that it can reach within the time limit, or None if there is no such time."""
    if report.contracts:
        return report
    if limited.settles(2e-5, int(_MOST_STEPS * effort)) or limited.blew_up:
        return dataclasses.replace(report, t_max=4 * limited.target)
    if limited.t and (report.net.size <= FEW_CELLS or effort > 1):
        return dataclasses.replace(report, t_max=limited.t)
    return None


def _curve(net: Network, u: Array, run: Run) -> Curve | None:
    try:
        function = analysis.lyapunov_function(net, net.shaped(u))
        return Curve(function.name, np.asarray(function(run)))
    except (ValueError, SimulationError):
        return None


def eigenvalues(jacobian: Any) -> tuple[Array, bool]:
    """Return all eigenvalues and True, or Ritz values and False for a large or ill-conditioned matrix."""
    # The scaled matrix is close to normal, so rounding and projection disturb its eigenvalues least.
    matrix = spectrum.Blocks(jacobian).scaled
    if (size := matrix.shape[0]) <= _DENSE:
        values, _, trusted = spectrum.dense(matrix.toarray(), size)
        if trusted:
            return values, True
    return np.linalg.eigvals(_arnoldi(matrix)), False


def abscissa_is_slow(jacobian: Any) -> bool:
    """Whether `spectrum.abscissa` would spend up to seconds on the dense eigenvalues of this matrix."""
    groups = spectrum.Blocks(jacobian).asymmetric()
    return sum(len(members) * size**2 for size, members, dense in groups if dense) > 2 * _DENSE**3


def _arnoldi(matrix: Any) -> Array:
    """Arnoldi's projection on a Krylov space. Its eigenvalues outline the spectrum but need not lie in it."""
    basis, projection = np.empty((_RITZ_VALUES, matrix.shape[0])), np.zeros((_RITZ_VALUES + 1, _RITZ_VALUES))
    vector, norm = np.random.default_rng(0).standard_normal(matrix.shape[0]), abs(matrix).max()
    for k in range(_RITZ_VALUES):
        basis[k] = vector / np.linalg.norm(vector)
        vector = matrix @ basis[k]
        for _ in range(2):
            # For products this small, einsum is faster than starting the threads of BLAS.
            overlap = np.einsum("ij,j", basis[: k + 1], vector)
            vector -= np.einsum("ij,i", basis[: k + 1], overlap)
            projection[: k + 1, k] += overlap
        projection[k + 1, k] = np.linalg.norm(vector)
        if projection[k + 1, k] <= 1e-9 * norm:
            break
    return projection[: k + 1, : k + 1]
