"""The transient of a network."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cnnsim import memory
from cnnsim.model.inputs import Input, Piece, pieces
from cnnsim.model.network import Network
from cnnsim.model.rewriting import with_input, with_phases_apart, with_straight_lines
from cnnsim.model.signals import Signal
from cnnsim.model.step_limits import MOST_STEPS
from cnnsim.model.values import Array, finite, positive, tolerance
from cnnsim.solvers.history import Before
from cnnsim.solvers.impulses import Impulses, impulses_between
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.past import Past, packed_at
from cnnsim.solvers.results import Run
from cnnsim.solvers.scale import CORNER_MARGIN, signal_scale
from cnnsim.solvers.tableaus import TABLEAUS
from cnnsim.solvers.transposed import transposed_if_thin

# From this many cells, a sine for each costs more than rewriting the equation does.
_MANY_SINES = 100


@transposed_if_thin
def simulate(
    net: Network,
    input: Input,
    t_end: float,
    *,
    x0: ArrayLike | None = None,
    history: Callable[[float], ArrayLike] | Run | None = None,
    impulses: Impulses | None = None,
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
        A number, an array with one for each cell, a `Signal`, `Frames`, or a function of time.
    x0
        The start; by default the cell at rest. A cell with several states adds a last axis.
    history
        What came before. It is a function of t ≤ 0 that gives a state, or an earlier `Run`, which this one
        continues on the same clock: `t_end`, `t_eval`, the input and all signals count from the first run's
        start. The run starts where the history ends, or jumps from there to `x0`. Without a history, delays
        read the start.
    impulses
        A dict from a time to the amount by which the state then jumps, or to a function of the time and the
        state that gives that amount. A frame at such a time shows the state after the jump.
    t_eval
        The times to keep; by default up to 101 even ones, fewer where they would pass 256 MB.
    method
        ``"auto"`` is a compiled explicit method, which hands over to an implicit one on a stiff network.
        ``"Tsit5"``, ``"BS3"`` and ``"ESDIRK4"`` fix one of those. Any name or class that
        `scipy.integrate.solve_ivp` takes runs that solver. ``"ESDIRK4"`` takes only gamma delays.
    rtol, atol
        Each step's error is held below ``atol + rtol * |x|`` in every cell, with x counted from rest.
        By default `atol` follows each cell's own size, so a dim cell is as accurate as a bright one.
    max_step
        The longest step. By default it is ``t_end / 100`` if a Python function gives any value.
    breakpoints
        Times at which a Python function steps. They are found without this, unless they bound a lone pulse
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
    times, jumps = frame_times(net, t_end, t_eval, start), impulses_between(net, impulses, start, t_end)
    schedule = list(pieces(net, input, t_end, breakpoints, start))
    if (schedule[0].rough or (callable(past) and net.delays)) and net.cell.equation.smooth:
        # A function may hide a jump, across which the error estimates read low.
        rtol, atol = max(rtol / CORNER_MARGIN, 1e-14), atol and atol / CORNER_MARGIN
    if max_step is None:
        max_step = (t_end - start) / 100 if schedule[0].rough else math.inf
    elif max_step != math.inf and (t_end - start) / positive(max_step, "max_step") > MOST_STEPS:
        raise ValueError(f"max_step: {max_step:g} would take over {MOST_STEPS:.0e} steps to reach t_end")
    if past is None or x0 is not None:
        x = net.start(x0, schedule[0].u(start))
    else:
        x = past.state_of(net) if isinstance(past, Past) else past(0.0)

    given = net
    options: dict[str, Any] = {"atol": atol, "max_step": max_step, "dtype": real, "past": past}
    if method == "auto" or (isinstance(method, str) and method.lower() in TABLEAUS):
        options["method"] = TABLEAUS.get(method.lower())
        net, schedule = _compiled(net, input, schedule, real)
        if not all(piece.constant for piece in schedule) or (net.varies and not x.any(axis=1).all()):
            options["scale"] = signal_scale(net, x, schedule, t_end)
    else:
        from cnnsim.solvers.method_of_steps import scipy_method
        from cnnsim.solvers.scipy_methods import solver_class

        # From zero, SciPy's solvers would need a step below the resolution of time to do better than this.
        solver, least = solver_class(method), np.full(len(x), min(1e-13 / rtol, 0.1))
        # A state meets a limit at full speed, and a limit of zero would leave it no tolerance.
        least[[m for m, _, _ in net.limits]] = 0.1
        floor = np.full(len(x), atol) if atol else rtol * least * signal_scale(net, x, schedule, t_end)
        options["method"] = functools.partial(scipy_method, solver=solver, atol=floor)
    integrator = Integrator(net, schedule, x, rtol=rtol, **options)
    run = integrator.run(times, t_end, progress, jumps)
    integrator.method.release()
    if run.past and given.delays:
        run = dataclasses.replace(run, past=dataclasses.replace(run.past, sender=given))
    # A rewritten network cannot be pickled.
    return (
        run if net is given else dataclasses.replace(run, source=functools.partial(given.output, times=times))
    )


def _compiled(net: Network, input: Input, schedule: list[Piece], real: str) -> tuple[Network, list[Piece]]:
    """The network and its pieces, with the input and the ramps of frames in the equation where possible."""
    if isinstance(input, Signal) and (driven := with_input(net, input)):
        unused = Piece.holding(np.zeros(())).u
        net, schedule = driven, [piece._replace(u=unused, constant=True) for piece in schedule]
    # In float32 the time since the last frame would lose too many digits.
    net = with_straight_lines(net) if real == "float64" and net.varying else net
    return with_phases_apart(net) if net.size >= _MANY_SINES else net, schedule


def _past(net: Network, history: Any, t_end: float) -> Before:
    """The checked `history`, in packed states."""
    if history is None:
        return None
    if callable(history):
        return functools.partial(packed_at, net, history)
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
    past.require_same_signals(net, t_end)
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
        if times.ndim != 1 or not times.size or np.count_nonzero(times[1:] <= times[:-1]):
            raise ValueError(f"t_eval: expected times that increase, got {times}")
        # np.arange and np.logspace can pass their end by a rounding.
        first, last = times.item(0), times.item(-1)
        if first < start * (1 - 1e-12) or last > t_end * (1 + 1e-12):
            raise ValueError(
                f"t_eval: must lie between {start:g} and t_end = {t_end:g}, got {first:g} to {last:g}"
            )
        if first < start:
            times[0] = start
        if last > t_end:
            times[-1] = t_end
    memory.require(frame_bytes * times.size, f"keeping {times.size} frames", "pass fewer times as t_eval")
    return times
