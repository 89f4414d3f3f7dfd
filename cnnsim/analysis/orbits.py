"""What a small network does where it has nowhere to rest."""

import numpy as np

from cnnsim.analysis.fixed_points import Equilibria
from cnnsim.errors import SimulationError
from cnnsim.model.values import Array
from cnnsim.solvers.simulate import simulate

_WINDOWS, _FRAMES = 9, 4000


def orbit(found: Equilibria) -> Array | None:
    """Flat states along the lasting oscillation reached from the least unstable equilibrium.

    None if some equilibrium is not unstable, or if the run from there blows up or keeps changing its range.
    """
    if not found or len(found.continuum) or any(point.stability != "unstable" for point in found):
        return None
    problem, point = found.problem, min(found, key=lambda point: point.eigenvalues[0].real)
    net, fastest = problem.net, np.abs(point.eigenvalues).max()
    duration = float(np.clip(10 / point.eigenvalues[0].real, 50 / fastest, 1e4 / fastest))
    kick = 0.02 * problem.unit * np.random.default_rng(0).uniform(-1, 1, len(problem.unit))
    state, before = point.state + kick.reshape(point.state.shape), np.inf
    for _ in range(_WINDOWS):
        try:
            times = np.linspace(0, duration, _FRAMES)
            run = simulate(net, net.shaped(problem.u), duration, x0=state, t_eval=times, rtol=1e-7)
        except SimulationError:
            return None
        state, path = run.state[-1], run.state.reshape(_FRAMES, -1)
        swing = np.ptp(path, axis=0) / problem.unit
        # A run that still grows or shrinks covers less in one half than in the whole.
        halves = np.ptp(path.reshape(2, _FRAMES // 2, -1), axis=1).min(axis=0) / problem.unit
        if swing.max() > 1e-5 and np.maximum(abs(swing - before), swing - halves).max() < 0.01 * swing.max():
            return path
        before, duration = swing, 2 * duration
    return None
