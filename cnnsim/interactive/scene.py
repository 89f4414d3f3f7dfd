"""Computes what the explorer shows for a setting: the run, the Lyapunov function, spectrum and verdict."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cnnsim import analysis
from cnnsim.analysis.convergence.theorems import describe_failures
from cnnsim.analysis.convergence.verdicts import Stability, Verdict
from cnnsim.analysis.verification.window import busiest
from cnnsim.errors import SimulationError
from cnnsim.interactive.runs import OutOfTime, limited_run, time_limit
from cnnsim.interactive.setting import Setting
from cnnsim.model import dynamics
from cnnsim.model.inputs import checked_input
from cnnsim.model.values import Array
from cnnsim.plot.dashboard import Curve, Spectrum
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.results import Run
from cnnsim.solvers.simulate import simulate

#: The processor time that the run and the verdict each get after a move.
SECONDS = 5.0
# Up to _DENSE states all eigenvalues are shown, and above that only Ritz values.
_DENSE, _RITZ_VALUES = 200, 40
# A run is unfinished if it ends further from its equilibrium than this share of the way there.
_AT_REST = 0.05


class Scene(NamedTuple):
    """A setting with what is known of it so far. What is None is still being computed."""

    setting: Setting
    run: Run
    #: What a reader of the run must know, such as that it is unfinished.
    note: str = ""
    curve: Curve | None = None
    verdict: Verdict | None = None
    reason: str = ""
    spectrum: Spectrum | None = None
    #: Whether a longer time limit could show more.
    out_of_time: bool = False

    @property
    def t_end(self) -> float:
        """The end of the time axes, which is that of the run if it was cut short."""
        return float(self.run.t[-1]) or self.setting.t_end


def scenes(setting: Setting, effort: float = 1.0) -> Iterator[Scene]:
    """Yield ever more complete scenes of `setting`, quickest parts first. `effort` multiplies the time."""
    net, input, x0, seconds = setting.network, setting.input, setting.x0, SECONDS * effort
    run, failure = limited_run(net, input, x0, setting.t_end, setting.frames, seconds)
    note = f"The run is shown up to t = {run.t[-1]:.4g}: {failure}." if failure else ""
    if out_of_time := isinstance(failure, OutOfTime):
        note += " Follow further allows more time."
    yield (scene := Scene(setting, run, note, out_of_time=out_of_time))

    report = analysis.stability(net, input, x0=x0)
    scene = scene._replace(curve=_curve(setting, run))
    if report.proven:
        scene = scene._replace(verdict=report.verdict, reason=str(report.theorems[-1]))
    yield scene

    try:
        with time_limit(seconds):
            scene = scene._replace(verdict=report.verdict, reason=report.reason)
            scene = scene._replace(note=note or _unfinished(report, run), spectrum=_spectrum(report))
    except OutOfTime:
        lines = [f"The end of the run was not found within {seconds:g} s. Follow further allows more time."]
        lines += [scene.reason] if scene.verdict else describe_failures(report.theorems)
        scene = scene._replace(verdict=scene.verdict or "undecided", reason="\n".join(lines))
        scene = scene._replace(spectrum=Spectrum.missing("not found in time"), out_of_time=True)
    yield scene


def precompile(setting: Setting) -> None:
    """Compile everything that a slider can need, by running a few of the cells."""
    net = setting.base
    window = busiest(net, np.zeros(net.size), side=4)
    u = checked_input(net, setting.input(0.0) if callable(setting.input) else setting.input)
    small = Setting(window.net, window.take(u), None, setting.t_end / 50, setting.activations)
    middle = {name: (s.low + s.high) / 2 for name, s in small.controls.sliders.items()}
    # These settings reach each code path: an energy, a distance (asymmetric), and no theorem (no decay).
    lowest = {name: s.low for name, s in small.controls.parameters.items()}
    for activation in small.controls.activations or [""]:
        small.controls.network({"activation": activation})
        for values in (middle, middle | {"asymmetry": 0.5}, lowest):
            # The error is reported later, if the user chooses this setting.
            with contextlib.suppress(ValueError, SimulationError), np.errstate(all="ignore"):
                list(scenes(small.moved(**values, activation=activation), effort=0.004))


def _curve(setting: Setting, run: Run) -> Curve:
    """The Lyapunov function along `run`. If things vary in time, that is its distance from a second run."""
    net, input = setting.network, setting.input
    with contextlib.suppress(ValueError, SimulationError):
        function, other = analysis.lyapunov_function(net, input), None
        if not function.paired:
            return Curve(function.name, np.asarray(function(run)))
        other = simulate(net, input, run.t[-1], x0=run.state[-1], t_eval=run.t)
        return Curve("separation", np.asarray(function(run, other)))
    return Curve(None, np.empty(0))


def _unfinished(report: Stability, run: Run) -> str:
    """A warning if `run` ends before it is near its equilibrium, in its states or in its outputs."""
    if (rest := report.equilibrium) is None:
        return ""
    net = report.net
    first, last, goal = (net.pack(state) for state in (run.state[0], run.state[-1], rest))
    way, left = (np.abs(dynamics.offset(net, x, goal)).max(axis=1) for x in (first, last))
    moving = (left > _AT_REST * np.maximum(way, np.abs(goal).max(axis=1)))[way > 0].any()
    if moving or (net.cell.binary and np.abs(run.output[-1] - net.output(rest)).max() > _AT_REST):
        return f"The run is unfinished: at t = {run.t[-1]:.4g} it is not yet at rest. Fit run lengthens it."
    return ""


def _spectrum(report: Stability) -> Spectrum:
    """The spectrum at the equilibrium that the run reaches, or at the one inside its oscillation."""
    net, cycle = report.net, report.oscillation
    if report.varies:
        return Spectrum.missing("no equilibrium: it varies in time")
    if (rest := (cycle or report).equilibrium) is None:
        return Spectrum.missing("no equilibrium was found")
    where = "inside the oscillation" if cycle else "at equilibrium"
    abscissa = report.abscissa if not cycle else None if cycle.eigenvalue is None else cycle.eigenvalue.real
    abscissa = abscissa if abscissa is not None and np.isfinite(abscissa) else None
    if net.state_delays or (net.limits and rest.size <= 6):
        if (roots := (cycle or report).roots) is None:
            return Spectrum.missing("no roots: a delay varies")
        values, exact, name = roots[np.isfinite(roots)], True, "rightmost roots"
    else:
        values, exact = eigenvalues(
            dynamics.jacobian(net, net.pack(rest), report.u) if cycle else report.jacobian
        )
        name = "eigenvalues" if exact else "Ritz values"
    return Spectrum(values, exact, f"{name} {where}", abscissa, report.abscissa_is_bound)


def eigenvalues(jacobian: Any) -> tuple[Array, bool]:
    """Return all eigenvalues and True, or Ritz values and False for a large or ill-conditioned matrix."""
    # The scaled matrix is close to normal, so rounding and projection disturb its eigenvalues least.
    matrix = spectrum.Blocks(jacobian).scaled
    if (size := matrix.shape[0]) <= _DENSE:
        values, _, trusted = spectrum.dense(matrix.toarray(), size)
        if trusted:
            return values, True
    return np.linalg.eigvals(_arnoldi(matrix)), False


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
