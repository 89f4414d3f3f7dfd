"""The transient of a network."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cnnsim.model.inputs import Frames, Input, pieces
from cnnsim.model.network import Network
from cnnsim.model.values import positive
from cnnsim.solvers.results import Axes, Run
from cnnsim.solvers.scale import signal_scale
from cnnsim.solvers.times import frame_times
from cnnsim.solvers.watch import Watch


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
    """Integrate the circuit equations from time 0 to `t_end`."""
    from cnnsim.solvers.scipy_path import ScipyStepper, solver_class

    t_end = positive(t_end, "t_end")
    times = frame_times(net, t_end, t_eval)
    x = net.pack(x0)
    if max_step is None:
        max_step = t_end / 100 if callable(input) and not isinstance(input, Frames) else math.inf
    scale = signal_scale(net, x, pieces(net, input, t_end, breakpoints), t_end)
    stepper = ScipyStepper(
        net, x, solver_class("RK45" if method == "auto" else method), rtol, rtol * scale / 10, max_step
    )
    frames = np.empty((len(times), *x.shape))
    done = int(times[0] == 0)
    frames[:done] = x
    watch = Watch(t_end, progress)
    for piece in pieces(net, input, t_end, breakpoints):
        reached = int(np.searchsorted(times, piece.end, side="right"))
        stepper.advance(piece, times[done:reached], frames[done:reached], watch)
        done = reached
    return Run(t=times, state=net.unpack(frames), source=net.output, stats=stepper.stats, axes=Axes.of(net))
