"""A run with a limit on its work, which keeps what it has reached when it fails.

All that the explorer shows for one network, worked out in a bounded time.

A picture of a Jacobian's spectrum that is quick at any size.
"""

import dataclasses
import math
import time
from typing import Any, NamedTuple

import numpy as np

from cnnsim import analysis
from cnnsim.analysis.convergence.theorems import missed
from cnnsim.analysis.convergence.verdicts import Stability, Verdict
from cnnsim.errors import BlowUp, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.plot.animation import Curve, Spectrum
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.auto import AutoStepper
from cnnsim.solvers.results import Axes, Run
from cnnsim.solvers.watch import Watch

#: Up to this many cells, even 100,000 steps pass in a moment.
FEW = 64
_NOTHING = np.empty(0)


class Trial:
    """Follows `net` from the packed state `x0` for at most `seconds` of processor time."""

    def __init__(self, net: Network, u: Array, x0: Array, seconds: float) -> None:
        self.stepper, self._u = AutoStepper(net, x0, rtol=1e-6), u
        #: The time that it has reached, and the last that it has tried for.
        self.t = self.aim = 0.0
        #: Why it cannot go on, if it cannot.
        self.failure: SimulationError | None = None
        #: The limit. Other programs' use of the processor does not count towards it.
        self.seconds, self._begun = seconds, time.thread_time()

    def _check(self, share: float) -> None:
        if share < 1 and time.thread_time() - self._begun > self.seconds:
            raise SimulationError("it takes too long to follow live")

    def _piece(self, end: float) -> Piece:
        return Piece.holding(self._u, self.t, end)

    def _advance(self, end: float, horizon: float) -> bool:
        if self.failure is None:
            self.aim = end
            try:
                self.stepper.advance(self._piece(end), _NOTHING, _NOTHING, Watch(horizon, self._check))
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
        net, frames = self.stepper.net, np.empty((len(times), *self.stepper.x.shape))
        frames[0], done = self.stepper.x, 1
        while done < len(times) and self._advance(float(times[done]), times[-1]):
            frames[done], done = self.stepper.x, done + 1
        state, stats = net.unpack(frames[:done]), self.stepper.stats
        return Run(t=times[:done], state=state, source=net.output, stats=stats, axes=Axes.of(net))

    def rests(self, tolerance: float, steps: int) -> bool:
        """Double the time until that moves no cell by `tolerance` of the peak; give up after `steps`."""
        self.t = self.t or self.stepper.find_pace(self._piece(np.inf), attempts=16)
        for _ in range(40):
            before = self.stepper.x.copy()
            # In stages, because the limit is checked between them.
            ends = np.linspace(self.t, 2 * self.t, 9)[1:].tolist()
            if self.stepper.stats.steps > steps or not all(self._advance(end, ends[-1]) for end in ends):
                break
            if (np.abs(self.stepper.x - before).max(axis=1) <= tolerance * self.stepper.peak).all():
                return True
        return False


def duration(net: Network, u: Array, x0: Array) -> float:
    """A round time within which `net` does what it does: settles, blows up, or swings a few times."""
    trial = Trial(net, u, x0, seconds=10)
    rests = trial.rests(
        0.03, steps=(100 if net.cell.equation.smooth else 400) * (3 if net.size <= FEW else 1)
    )
    if rests and np.array_equal(trial.stepper.x, x0):
        return 1e-5 if net.cell.physical else 10.0
    t = trial.t * (0.5 if rests else 1.25)
    decade = 10.0 ** math.floor(math.log10(t))
    return next(float(f"{k * decade:.1g}") for k in (1, 2, 5, 10) if k * decade >= 0.8 * t)


# Seconds of processor time, for up to _CELLS cells, by which to reach the last frame, and the end.
_SHOWING, _LOOKING, _CELLS = 0.1, 0.05, 64 * 64
# `stability` calls a run oscillating only after 50,000 steps.
_EVIDENCE = 70_000


class Scene(NamedTuple):
    """A run with its Lyapunov function, spectrum and verdict."""

    run: Run
    curve: Curve | None
    spectrum: Spectrum
    verdict: Verdict
    reason: str
    #: Whether more patience could tell more.
    unfinished: bool


def work_out(net: Network, u: Array, x0: Array | None, times: Array, patience: float = 1.0) -> Scene:
    """Follow `net` over `times` and judge it; `patience` multiplies the limits on the work."""
    allowance = patience * max(net.size / _CELLS, 1)
    trial = Trial(net, u, net.pack(x0), _SHOWING * allowance)
    run = trial.run(times)
    cut = len(run.t) < len(times)
    notes = (
        [f"The run is shown up to t = {trial.t:.4g}: {trial.failure.finding}."]
        if cut and trial.failure
        else []
    )
    jacobian = dynamics.jacobian(net, net.pack(run.state[-1]), u)
    report = analysis.stability(net, net.shaped(u), x0=x0)

    trial.seconds = (2 * _SHOWING if net.size <= FEW else _LOOKING) * allowance
    if patience <= 1 and abscissa_is_slow(jacobian):
        notes.append("The abscissa of this network takes too long to find live.")
    elif ended := _followed(report, trial, patience):
        if ended.jacobian is None:
            spectrum = Spectrum(*eigenvalues(jacobian))
        else:
            spectrum = Spectrum(*eigenvalues(ended.jacobian), ended.abscissa, ended.abscissa_is_bound)
        unfinished = (cut and not trial.blew_up) or ended.local[0] == "undecided"
        reason = "\n".join([*notes, ended.reason])
        return Scene(run, _curve(net, u, run), spectrum, ended.verdict, reason, unfinished)
    else:
        notes.append(f"The run was followed to t = {trial.t:.4g}, too short to tell where it ends.")
    notes += [*missed(report.theorems), *(str(t) for t in report.theorems if t.holds)]
    verdict = report.verdict if report.proven else "undecided"
    return Scene(run, _curve(net, u, run), Spectrum(*eigenvalues(jacobian)), verdict, "\n".join(notes), True)


def _followed(report: Stability, trial: Trial, patience: float) -> Stability | None:
    """`report` with a `t_max` that it can reach in time, since it has no limit on its work; or None."""
    if report.contracts:
        return report
    if trial.rests(2e-5, int(_EVIDENCE * patience)) or trial.blew_up:
        return dataclasses.replace(report, t_max=4 * trial.aim)
    if trial.t and (report.net.size <= FEW or patience > 1):
        return dataclasses.replace(report, t_max=trial.t)
    return None


def _curve(net: Network, u: Array, run: Run) -> Curve | None:
    try:
        function = analysis.lyapunov_function(net, net.shaped(u))
        return Curve(function.name, np.asarray(function(run.state)))
    except (ValueError, SimulationError):
        return None


_DENSE = 200
_STEPS = 40


def eigenvalues(jacobian: Any) -> tuple[Array, bool]:
    """All eigenvalues and True; or some Ritz values and False, if the matrix is large or too sensitive."""
    # The similar matrix is close to normal, where rounding and projection disturb eigenvalues least.
    matrix = spectrum.Blocks(jacobian).scaled
    if (size := matrix.shape[0]) <= _DENSE and (found := spectrum.dense(matrix.toarray(), size)).trusted:
        return found.values, True
    return np.linalg.eigvals(_projected(matrix)), False


def abscissa_is_slow(jacobian: Any) -> bool:
    """Whether `spectrum.abscissa` would spend up to seconds on the dense eigenvalues of this matrix."""
    groups = spectrum.Blocks(jacobian).asymmetric()
    return sum(len(members) * size**2 for size, members, dense in groups if dense) > 2 * _DENSE**3


def _projected(matrix: Any) -> Array:
    """Arnoldi's projection on a Krylov space. Its eigenvalues outline the spectrum but need not lie in it."""
    basis, projection = np.empty((_STEPS, matrix.shape[0])), np.zeros((_STEPS + 1, _STEPS))
    vector, norm = np.random.default_rng(0).standard_normal(matrix.shape[0]), abs(matrix).max()
    for k in range(_STEPS):
        basis[k] = vector / np.linalg.norm(vector)
        vector = matrix @ basis[k]
        for _ in range(2):
            # einsum, because waking the threads of BLAS costs more than these small products.
            overlap = np.einsum("ij,j", basis[: k + 1], vector)
            vector -= np.einsum("ij,i", basis[: k + 1], overlap)
            projection[: k + 1, k] += overlap
        projection[k + 1, k] = np.linalg.norm(vector)
        if projection[k + 1, k] <= 1e-9 * norm:
            break
    return projection[: k + 1, : k + 1]
