"""All that the explorer shows for one network, worked out in a bounded time."""

from typing import NamedTuple

import numpy as np

from cnnsim import analysis
from cnnsim.analysis.verdicts import Stability, Verdict
from cnnsim.errors import SimulationError
from cnnsim.interactive.eigenvalues import eigenvalues
from cnnsim.interactive.trial import Trial
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.plot.dashboard import Curve, Spectrum
from cnnsim.solvers.results import Run

# Seconds of processor time, for up to _CELLS cells, to reach the last frame and then to look for the end.
_SHOWING, _LOOKING, _CELLS = 0.12, 0.04, 64 * 64
# `stability` calls a run oscillating only after 50,000 steps, which is quick for this many cells.
_FEW, _EVIDENCE = 64, 80_000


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
    run, notes = trial.run(times), []
    if cut := len(run.t) < len(times):
        notes.append(f"The run is shown up to t = {trial.t:.4g}: {str(trial.failure).split(';')[0]}.")

    report = analysis.stability(net, net.shaped(u), x0=x0)
    followed = report.proven and report.theorems[-1].name == "Contraction theorem"
    if not followed:
        # The trial shows how far `stability`, which has no limit on its work, can follow in time.
        few = net.size <= _FEW
        trial.allow((_SHOWING if few else _LOOKING) * allowance)
        rests = trial.rests(2e-5, int(_EVIDENCE * patience))
        t_max = max(trial.t, times[1]) * (4 if rests or trial.blew_up else 1)
        report = analysis.stability(net, net.shaped(u), x0=x0, t_max=t_max)
        followed = rests or trial.blew_up or (trial.t > 0 and (few or patience > 1))

    verdict: Verdict
    if followed:
        verdict, reason = report.verdict, report.reason
    else:
        verdict = report.verdict if report.proven else "undecided"
        tried = [str(theorem) if theorem.holds else f"Not met. {theorem}." for theorem in report.theorems]
        notes.append(f"From this start it is still moving at t = {trial.t:.4g}.")
        reason = "\n".join(tried)
    return Scene(
        run,
        _curve(net, u, run),
        _spectrum(report, followed, run),
        verdict,
        "\n".join([*notes, reason]),
        (cut and not trial.blew_up) or not followed or verdict == "undecided",
    )


def _curve(net: Network, u: Array, run: Run) -> Curve | None:
    try:
        function = analysis.lyapunov_function(net, net.shaped(u))
        return Curve(function.name, np.asarray(function(run.state)))
    except (ValueError, SimulationError):
        return None


def _spectrum(report: Stability, followed: bool, run: Run) -> Spectrum:
    if followed and report.jacobian is not None:
        return Spectrum(*eigenvalues(report.jacobian), report.abscissa, report.abscissa_is_bound)
    jacobian = dynamics.jacobian(report.net, report.net.pack(run.state[-1]), report.u)
    return Spectrum(*eigenvalues(jacobian), None, False)
