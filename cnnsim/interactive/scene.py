"""All that the explorer shows for one network, worked out in a bounded time."""

import dataclasses
from typing import NamedTuple

import numpy as np

from cnnsim import analysis
from cnnsim.analysis.theorems import missed
from cnnsim.analysis.verdicts import Stability, Verdict
from cnnsim.errors import SimulationError
from cnnsim.interactive.eigenvalues import abscissa_is_slow, eigenvalues
from cnnsim.interactive.trial import FEW, Trial
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.plot.dashboard import Curve, Spectrum
from cnnsim.solvers.results import Run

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
