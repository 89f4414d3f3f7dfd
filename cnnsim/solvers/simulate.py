"""The transient of a network."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cnnsim import memory
from cnnsim.model.inputs import Input, pieces
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array, finite, positive, tolerance
from cnnsim.solvers.history import Before
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.past import Past
from cnnsim.solvers.results import Run
from cnnsim.solvers.scale import CORNER_MARGIN, signal_scale
from cnnsim.solvers.tableaus import TABLEAUS
from cnnsim.solvers.transposed import transposed_if_thin

_MOST_STEPS = 1e9


@transposed_if_thin
def simulate(
    net: Network,
    input: Input,
    t_end: float,
    *,
    x0: ArrayLike | None = None,
    history: Callable[[float], ArrayLike] | Run | None = None,
    t_eval: ArrayLike | None = None,
    method: Any = "auto",
    rtol: float = 1e-6,
    atol: float | None = None,
    max_step: float | None = None,
    breakpoints: ArrayLike = (),
    dtype: DTypeLike = np.float64,
    progress: Callable[[float], None] | None = None,
) -> Run:
    """Integrate the circuit equations from time 0, or from the end of an earlier run, to `t_end`.

    Parameters
    ----------
    input
        A number, an array with one for each cell, `Frames`, or a function of time that returns either.
    x0
        The start; by default the cell at rest. A cell with several states adds a last axis.
    history
        What came before. It is a function of t ≤ 0 that gives a state, or an earlier `Run`, which this one
        continues on the same clock: `t_end`, `t_eval`, the input and all signals count from the first run's
        start. The run starts where the history ends, or jumps from there to `x0`. Without a history, delays
        read the start.
    t_eval
        The times to keep; by default up to 101 even ones, fewer where they would pass 256 MB.
    method
        ``"auto"`` is a compiled explicit method, which hands over to an implicit one on a stiff network.
        ``"Tsit5"``, ``"BS3"`` and ``"ESDIRK4"`` fix one of those. Any name or class that
        `scipy.integrate.solve_ivp` takes runs that solver. Only the compiled explicit methods take delays.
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
    past = _past(net, history, t_end)
    start = past.t if isinstance(past, Past) else 0.0
    function = net.varies or (callable(input) and not isinstance(input, Frames))
    function = function or any(map(callable, net.delays.values()))
    if (function or (callable(past) and net.delays)) and net.cell.equation.smooth:
        # A function may hide a jump, across which the error estimates read low.
        rtol, atol = max(rtol / CORNER_MARGIN, 1e-14), atol and atol / CORNER_MARGIN
    if max_step is None:
        max_step = (t_end - start) / 100 if function else math.inf
    elif max_step != math.inf and (t_end - start) / positive(max_step, "max_step") > _MOST_STEPS:
        raise ValueError(f"max_step: {max_step:g} would take over {_MOST_STEPS:.0e} steps to reach t_end")
    times = frame_times(net, t_end, t_eval, start)
    schedule = list(pieces(net, input, t_end, breakpoints, start))
    if past is None or x0 is not None:
        x = net.start(x0, schedule[0].u(start))
    else:
        x = past.state_of(net) if isinstance(past, Past) else past(0.0)

    options: dict[str, Any] = {"atol": atol, "max_step": max_step, "dtype": real, "past": past}
    if method == "auto" or (isinstance(method, str) and method.lower() in TABLEAUS):
        options["method"] = TABLEAUS.get(method.lower())
        if not all(piece.constant for piece in schedule):
            options["scale"] = signal_scale(net, x, schedule, t_end)
    else:
        from cnnsim.solvers.scipy_methods import ScipyMethod, solver_class

        # From zero, SciPy's solvers would need a step below the resolution of time to do better than this.
        solver, least = solver_class(method), np.full(len(x), min(1e-13 / rtol, 0.1))
        # A state meets a limit at full speed, and a limit of zero would leave it no tolerance.
        least[[m for m, _, _ in net.limits]] = 0.1
        floor = np.full(len(x), atol) if atol else rtol * least * signal_scale(net, x, schedule, t_end)
        options["method"] = functools.partial(ScipyMethod, solver=solver, atol=floor)
    return Integrator(net, schedule, x, rtol=rtol, **options).run(times, t_end, progress)


def _past(net: Network, history: Any, t_end: float) -> Before:
    """The checked `history`, in packed states."""
    if history is None:
        return None
    if callable(history):
        return lambda t: net.pack(finite(history(t), name := f"history at t = {t:g}"), name)
    if not isinstance(history, Run):
        raise ValueError(
            f"history: expected a function of time or an earlier Run, got {history!r:.60}; "
            "pass a constant past as x0"
        )
    if (theirs := (history.axes.shape, history.axes.states)) != (ours := (net.shape, tuple(net.cell.states))):
        raise ValueError(f"history: the earlier run has the shape and states {theirs}, and this one {ours}")
    past = history.past or Past.at(net, float(history.t[-1]), net.pack(history.state[-1], "history"))
    if t_end <= past.t:
        raise ValueError(f"t_end: must be later than the end of the earlier run, {past.t:g}; got {t_end:g}")
    return past


def _real(dtype: DTypeLike, method: Any) -> str:
    if dtype is np.float64 or np.dtype(dtype) == np.float64:
        return "float64"
    if np.dtype(dtype) != np.float32 or method != "auto":
        raise ValueError(f"dtype: expected float64, or float32 with method='auto'; got {np.dtype(dtype)}")
    return "float32"


_DEFAULT_FRAMES = 101
_DEFAULT_BYTES = 256e6


def frame_times(net: Network, t_end: float, t_eval: ArrayLike | None, start: float = 0.0) -> Array:
    """The checked `t_eval`; by default up to 101 even frames within 256 MB, and always both ends."""
    frame_bytes = 8 * net.size * len(net.cell.states)
    if t_eval is None:
        times = np.linspace(start, t_end, max(2, min(_DEFAULT_FRAMES, int(_DEFAULT_BYTES // frame_bytes))))
    else:
        times = np.array(finite(t_eval, "t_eval"), ndmin=1)
        if times.ndim != 1 or not times.size or (times.size > 1 and (times[1:] <= times[:-1]).any()):
            raise ValueError(f"t_eval: expected times that increase, got {times}")
        # np.arange and np.logspace can pass their end by a rounding.
        if times[0] < start * (1 - 1e-12) or times[-1] > t_end * (1 + 1e-12):
            raise ValueError(
                f"t_eval: must lie between {start:g} and t_end = {t_end:g}, got {times[0]:g} to {times[-1]:g}"
            )
        times[0] = max(times[0], start)
        times[-1] = min(times[-1], t_end)
    memory.require(frame_bytes * times.size, f"keeping {times.size} frames", "pass fewer times as t_eval")
    return times
