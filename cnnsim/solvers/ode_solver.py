"""The compiled stepper as a method of `scipy.integrate.solve_ivp`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate

from cnnsim.errors import SimulationError
from cnnsim.model.values import Array, positive, tolerance
from cnnsim.solvers.explicit import CompiledStepper
from cnnsim.solvers.scale import signal_scale
from cnnsim.solvers.system import System

# Five points fix the stepper's quartic interpolant.
_SHARES = np.linspace(0, 1, 5)


class Tsit5(integrate.OdeSolver):  # type: ignore[misc]
    """The compiled stepper as a ``method`` of ``solve_ivp``, whose ``fun`` must then be a `System`."""

    t: float
    y: Array

    def __init__(
        self,
        fun: System,
        t0: float,
        y0: Array,
        t_bound: float,
        vectorized: bool = False,
        rtol: float = 1e-6,
        atol: ArrayLike | None = None,
        max_step: float = np.inf,
    ) -> None:
        if not isinstance(fun, System) or t_bound < t0:
            raise ValueError("Tsit5: integrates a cnnsim.System, forwards in time, with no extra args")
        super().__init__(fun, t0, y0, t_bound, vectorized)
        self._system, x = fun, fun.packed(self.y)
        piece = fun.piece._replace(start=t0, end=t_bound)
        self._stepper = CompiledStepper(
            fun.net,
            x,
            rtol=tolerance(rtol),
            atol=None if atol is None else positive(np.min(np.asarray(atol)), "atol"),
            scale=0.0 if piece.constant else signal_scale(fun.net, x, [piece], t_bound - t0),
            max_step=max_step,
            frames=len(_SHARES),
        )
        self._stepper.begin(piece)

    def _step_impl(self) -> tuple[bool, str | None]:
        stepper, clock = self._stepper, self._stepper.clock
        frames = np.empty((len(_SHARES), *stepper.x.shape))
        while clock["t"] == self.t:
            end = min(self.t + min(clock["h"], clock["max_step"]), self.t_bound)
            self._times = np.minimum(self.t + _SHARES * (end - self.t), end)
            stepper.aim(end, self._times, frames)
            try:
                stepper.step(1)
            except SimulationError as error:
                return False, str(error)
        self._frames = frames.swapaxes(1, 2).reshape(len(frames), -1)
        self.t, self.y, self.nfev = float(clock["t"]), stepper.x.T.flatten(), stepper.stats.evaluations
        return True, None

    def _dense_output_impl(self) -> Any:
        return _Quartic(self.t_old, self.t, self._frames)


class _Quartic(integrate.DenseOutput):  # type: ignore[misc]
    def __init__(self, t_old: float, t: float, frames: Array) -> None:
        super().__init__(t_old, t)
        self._coefficients = np.linalg.solve(np.vander(_SHARES, increasing=True), frames)

    def _call_impl(self, t: Array) -> Array:
        return np.asarray(
            np.polynomial.polynomial.polyval((t - self.t_old) / (self.t - self.t_old), self._coefficients)
        )
