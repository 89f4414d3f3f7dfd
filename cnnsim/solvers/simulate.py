"""The transient of a network."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cnnsim.model.inputs import Frames, Input, pieces
from cnnsim.model.network import Network
from cnnsim.model.values import positive, tolerance
from cnnsim.solvers.orientation import lying_down
from cnnsim.solvers.results import Axes, Run
from cnnsim.solvers.scale import CORNER_MARGIN, signal_scale
from cnnsim.solvers.times import frame_times
from cnnsim.solvers.watch import Watch

_MOST_STEPS = 1e9


@lying_down
def simulate(
    net: Network,
    input: Input,
    t_end: float,
    *,
    x0: ArrayLike | None = None,
    t_eval: ArrayLike | None = None,
    method: Any = "auto",
    rtol: float = 1e-6,
    atol: float | None = None,
    max_step: float | None = None,
    breakpoints: ArrayLike = (),
    dtype: DTypeLike = np.float64,
    progress: Callable[[float], None] | None = None,
) -> Run:
    """Integrate the circuit equations from time 0 to `t_end`.

    Parameters
    ----------
    input
        A number, an array with one for each cell, `Frames`, or a function of time that returns either.
    x0
        The start; by default the cell at rest. A cell with several states adds a last axis.
    t_eval
        The times to keep; by default up to 101 even ones, fewer where they would pass 256 MB.
    method
        ``"auto"`` is the compiled stepper, which turns implicit by itself on a stiff network. Any name or
        class that `scipy.integrate.solve_ivp` takes runs that solver instead, unless there are delays.
    rtol, atol
        Each step's error is held below ``atol + rtol * |x|`` in every cell, with x counted from rest.
        By default `atol` follows each cell's own size, so a dim cell is as accurate as a bright one.
    max_step
        The longest step. For a function input it is ``t_end / 100`` by default.
    breakpoints
        Times at which a function input steps. They are found without this, unless they bound a lone pulse
        that is shorter than ``t_end / 1000``.
    dtype
        ``float64``, or ``float32`` with ``method="auto"``, which cannot use an `rtol` below 1e-6.
    progress
        Called now and then with the share of `t_end` that is done.

    Raises
    ------
    SimulationError
        If the state blows up or the run cannot finish.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> net = Network(Shunting(decay=1.0), Lattice(8), inhibition=[1, 0, 1])
    >>> simulate(net, 5.0, t_end=10.0).state[-1, 0].round(2)
    np.float64(1.35)
    """
    t_end, rtol, real = positive(t_end, "t_end"), tolerance(rtol), _real(dtype, method)
    atol = atol if atol is None else positive(atol, "atol")
    function = callable(input) and not isinstance(input, Frames)
    if function and net.cell.equation.smooth:
        # A function may hide a jump, across which the error estimates read low.
        rtol, atol = max(rtol / CORNER_MARGIN, 1e-14), atol and atol / CORNER_MARGIN
    if max_step is None:
        max_step = t_end / 100 if function else math.inf
    elif max_step != math.inf and t_end / positive(max_step, "max_step") > _MOST_STEPS:
        raise ValueError(f"max_step: {max_step:g} would take over {_MOST_STEPS:.0e} steps to reach t_end")
    times, x = frame_times(net, t_end, t_eval), net.start(x0)
    schedule = list(pieces(net, input, t_end, breakpoints))

    stepper: Any
    if method == "auto":
        from cnnsim.solvers.auto import AutoStepper

        scale = 0.0 if all(piece.constant for piece in schedule) else signal_scale(net, x, schedule, t_end)
        limits = {"rtol": rtol, "atol": atol, "max_step": max_step}
        if net.delays:
            from cnnsim.solvers.delays.stepper import DelayedStepper

            stepper = DelayedStepper(net, x, schedule, scale=scale, real=real, **limits)
        else:
            stepper = AutoStepper(net, x, scale=scale, real=real, frames=len(times), **limits)
    else:
        from cnnsim.solvers.scipy_path import ScipyStepper, solver_class

        solver = solver_class(method)
        net.require_undelayed(f"method {solver.__name__}", "use method='auto'")
        # From zero, SciPy's solvers would want a step below the resolution of time to do better than this.
        least = min(1e-13 / rtol, 0.1)
        floor = np.full(len(x), atol) if atol else rtol * least * signal_scale(net, x, schedule, t_end)
        stepper = ScipyStepper(net, x, solver, rtol, floor, max_step)

    frames = np.empty((len(times), *x.shape), real)
    done = int(times[0] == 0)
    frames[:done] = x
    watch = Watch(t_end, progress)
    for piece in schedule:
        reached = int(times.searchsorted(piece.end, side="right"))
        stepper.advance(piece, times[done:reached], frames[done:reached], watch)
        done = reached
    return Run(t=times, state=net.unpack(frames), source=net.output, stats=stepper.stats, axes=Axes.of(net))


def _real(dtype: DTypeLike, method: Any) -> str:
    if dtype is np.float64 or np.dtype(dtype) == np.float64:
        return "float64"
    if np.dtype(dtype) != np.float32 or method != "auto":
        raise ValueError(f"dtype: expected float64, or float32 with method='auto'; got {np.dtype(dtype)}")
    return "float32"
