"""Finds an equilibrium, stable or not, from a rough guess."""

import functools

import numpy as np
from scipy import sparse

from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.algebra.linear import factorised
from cnnsim.solvers.newton import newton

_RTOL = 1e-11


def equilibrium_from(
    net: Network, guess: Array, u: Array, steps: int = 60, halvings: int = 60
) -> Array | None:
    """The equilibrium that damped Newton steps reach from the packed state `guess`; None if they fail.

    Delays do not move an equilibrium, so they are ignored. A step is halved until the next one would be
    shorter (Deuflhard's natural monotonicity test), which does not depend on the units of the rates.
    It fails after so many `steps`, or so many `halvings` of one.
    """
    rate = functools.partial(dynamics.rate, net, u=u)

    def sizes(x: Array) -> Array:
        peak = np.maximum(np.abs(x), np.abs(guess)).max(axis=1, keepdims=True)
        return np.asarray(np.abs(x) + 1e-3 * peak + 1e-6 * peak.max() + 1e-290)

    def correction(x: Array) -> Array:
        jacobian, here = dynamics.jacobian(net, x, u), rate(x).ravel()
        # Near a bifurcation the steps magnify rounding, so a rate that is only rounding ends the search.
        if (np.abs(here) <= 1e-14 * (abs(jacobian) @ np.abs(x).ravel())).all():
            return np.zeros_like(x)
        # The shift keeps the step finite where the Jacobian is singular.
        norms = abs(jacobian).sum(axis=1)
        shift = sparse.diags_array(1e-13 * np.where(norms > 0, norms, norms.max() or 1.0))
        solve = factorised(shift - jacobian).solve
        step: Array = solve(here).reshape(x.shape)
        if (np.abs(step) <= _RTOL * sizes(x)).all():
            return step
        for damping in 0.5 ** np.arange(halvings + 1):
            trial = x + damping * step
            unit = np.maximum(sizes(x), sizes(trial)).max(axis=1, keepdims=True)
            if (np.abs(damping * step) <= _RTOL * sizes(trial)).all():
                break
            following = solve(rate(trial).ravel()).reshape(x.shape)
            if np.linalg.norm(following / unit) < (1 - damping / 4) * np.linalg.norm(step / unit):
                return np.asarray(damping * step)
        raise RuntimeError

    return newton(correction, guess, lambda x: _RTOL * sizes(x), steps, reach=1e100)
