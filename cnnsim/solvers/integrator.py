"""The one driver of every transient. It owns the breakpoints, the saved frames, progress and failure.

The step sizes come from `backends.step_control`, and each step from a `Method`.
"""

import bisect
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from cnnsim.backends.step_control import MOST_FRAMES, StepControl, must_stop
from cnnsim.errors import BlowUp, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.filters import Filters
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.parallel.interruption import checkpoint
from cnnsim.solvers.algebra.mesh import Mesh, meshes
from cnnsim.solvers.delays import Delayed
from cnnsim.solvers.distributed import filtered_scale, filtered_start, signed
from cnnsim.solvers.history import Before, History
from cnnsim.solvers.imex import Imex
from cnnsim.solvers.implicit import Implicit
from cnnsim.solvers.impulses import Impulse
from cnnsim.solvers.methods import Explicit, Method
from cnnsim.solvers.mild_stiffness import Trial, is_mildly_stiff
from cnnsim.solvers.past import Past
from cnnsim.solvers.results import Axes, Run, Stats
from cnnsim.solvers.scale import CORNER_MARGIN, corner_margin, corner_step, least_scale
from cnnsim.solvers.tableaus import BS3, ESDIRK4, TSIT5, Tableau

CHATTERS = "the network chatters about a jump in its equation; smooth it, as tanh(1000*x) smooths sign(x)"
Progress = Callable[[float], None] | None
_NO_FRAMES = np.empty(0)
# The most bytes of frames that hold the states of filters too.
_FILTERED_BYTES = 64e6
# A filter is at rest when it is within this share of its peak from its sum.
_FILTER_AT_REST = 1e-4
_LEAST_RTOL = {"float32": 1e-6, "float64": 1e-14}
# In microseconds of estimated work: the time between checks of the step size, and the longest run allowed.
_CHECK_INTERVAL, _LONGEST_RUN = 1e6, 3e9
# Where a jump throws the state back, steps stay near the tolerance times the time scale.
_CHATTER_STEP = 1e-7
# The cost of a whole implicit run by Jacobi sweeps and by Newton steps, in µs: fixed, and per unit of work.
_JACOBI_COST, _NEWTON_COST = (3e4, 0.1), (1e5, 3.0)
# About how many steps an implicit-explicit run takes.
_IMEX_STEPS = 150
# The cost in µs of one Newton step that factorises the Jacobian: fixed, and per unit of work.
_FACTORISING_COST = (5e3, 0.6)
# A smaller network has no room for a pattern, and keeps its implicit method.
_TRIAL_CELLS = 100
# After this many time constants, a state that approaches a corner has reached it to the last bit.
_ARRIVAL = 40


class Integrator:
    """Carries the packed state `x` of `net` forwards in time.

    If it has distributed delays, the attribute `net` and the `method` have the states of their `filters` too.

    Parameters
    ----------
    input
        A constant input, already checked, or the pieces of one that changes.
    method
        A `Tableau`, or a function of the network, the state and the `StepControl` that makes a `Method`.
        By default an explicit method, which hands over to an implicit one if the network is stiff, or to
        an implicit-explicit one if only a mesh is. A mildly stiff network goes back if that costs less.
    scale
        A first estimate of each state's peak. It may be zero if the input is constant.
    rtol, atol, share, max_step
        See `StepControl`.
    past
        What delays read before the start: a function of time that gives packed states, or the `past` of an
        earlier run. By default it is `x`.
    """

    def __init__(
        self,
        net: Network,
        input: Array | Sequence[Piece],
        x: Array,
        *,
        rtol: float,
        atol: float | None = None,
        method: Tableau | Callable[[Network, Array, StepControl], Method] | None = None,
        scale: Array | float = 0.0,
        share: float = 0.1,
        max_step: float = math.inf,
        dtype: str = "float64",
        past: Before = None,
    ) -> None:
        self._pieces = pieces = input if isinstance(input, Sequence) else [Piece.holding(np.asarray(input))]
        self._cuts = [piece.start for piece in pieces[1:]]
        self._breakpoints = [*self._cuts, pieces[-1].end]
        self.control = control = StepControl(rtol, atol or 0.0, 0.0, share, max_step, t=pieces[0].start)
        self._original, self._dtype, self.filters = net, dtype, Filters.of(net)
        if self.filters:
            x, past = filtered_start(self.filters, x, pieces[0].u(control.t), past)
            net, scale = self.filters.net, filtered_scale(scale, len(net.rest), x)
            # The difference of two values of a growing integral needs all the digits of float64.
            dtype = "float64" if self.filters.integrates else dtype
        self.net, self._max_step, self._working_dtype = net, max_step, dtype
        if isinstance(past, Past):
            past = past.for_network(net)
        changes = self._cuts or not pieces[0].constant or net.varies or isinstance(past, Past)
        delayed = bool(net.state_delays or (net.delays and changes))
        self._next_stiffness_check = 32 if method is None and not delayed else math.inf
        self._stiff_since, self._last_check = math.inf, (control.t, 0)
        #: The work of the earlier methods, once the fully implicit one has taken over.
        self.before_switch: Stats | None = None
        self._earlier_names: list[str] = []
        self._earlier_evaluations = 0
        self._trial: Trial | None = None
        self._skip_meshes = False
        #: Asked before an explicit method hands over, which it does not while the answer is true.
        self.keeps_explicit: Callable[[], bool] = lambda: False

        method = method or default_tableau(net, rtol)
        if isinstance(method, Tableau):
            # Error estimates read low at a corner, but those of a third-order pair only slightly.
            # Delays that differ from cell to cell leave corners in time at which no step ends.
            scattered = delayed and any(getattr(delay, "shape", ()) for delay in net.delays.values())
            margin = CORNER_MARGIN if scattered else corner_margin(net)
            margin = min(margin, 3.0 if method.order <= 3 else math.inf, rtol / _LEAST_RTOL[dtype])
            control.rtol, control.atol = rtol / margin, control.atol / margin
            control.least = min(least_scale(net, control.rtol, dtype), share)
        self.method: Method
        if not isinstance(method, Tableau):
            self.method = method(net, x, control)
        elif method.gamma:
            self.method = Implicit(net, x, control, method, np.abs(x).max(axis=1))
        elif delayed:
            self.method = late = Delayed.prepared(net, control, method, dtype).begin(x)
            late.history = History(net, x, control, pieces, past, dtype, late.delays)
        else:
            self.method = Explicit.prepared(net, control, method, dtype).begin(x)
        if self.method.reads_history:
            self.method.history = History(net, x, control, pieces, past)
        if delayed and not self.method.history:
            self._original.require_undelayed(f"method {self.method.name}", "use method='auto' or 'Radau'")
        self._method_step = control.max_step
        if isinstance(method, Tableau):
            np.maximum(self.method.peak, scale, out=self.method.peak)
        #: About how many multiply-adds a stage is worth, for callers that limit their work.
        self.work = self.method.sweeper.work if isinstance(self.method, Explicit) else 100.0 * x.size
        self.work = 1.5e6 + 10 * self.work if delayed else self.work

    @property
    def t(self) -> float:
        """The time reached."""
        return self.control.t

    @property
    def x(self) -> Array:
        """The present state, until the next step. It may be changed between two calls of `advance`."""
        return self.method.x[: len(self._original.rest)]

    @property
    def peak(self) -> Array:
        """The highest value of each state so far."""
        return self.method.peak[: len(self._original.rest)].copy()

    @property
    def span(self) -> float:
        """About how far back the delays read the states."""
        means = (float(np.max(delay.mean)) for delay in self.filters.delays.values()) if self.filters else ()
        return max([self.method.history.span if self.method.history else 0.0, *(3 * mean for mean in means)])

    def distance(self, x: Array) -> Array:
        """How far each state has been from the packed state `x`, as far back as its past is kept."""
        whole = np.concatenate([x, self.method.x[len(x) :]])
        return (self.method.history.distance(whole) if self.method.history else np.abs(self.x - x))[: len(x)]

    def past_within(self, reach: Array) -> bool:
        """Whether all that the delays have still to deliver lies within `reach` of the present state."""
        if self.filters:
            imbalance = self.filters.imbalance(self.method.x, self.method.piece.u(self.t))
            if (imbalance > _FILTER_AT_REST * self.method.peak).any():
                return False
        return not self.method.history or bool((self.distance(self.x) <= reach).all())

    @property
    def step_cost(self) -> float:
        """About how many microseconds a step takes, if the couplings are what makes the network stiff."""
        if isinstance(self.method, Explicit):
            return self.method.step_cost
        if isinstance(self.method, Imex):
            # Each mesh is multiplied by a dense matrix along each axis.
            products = len(self.method.meshes) * self.net.size * sum(self.net.topology.layout)
            return self.method.step_cost + 1e-3 * products
        return _FACTORISING_COST[0] + _FACTORISING_COST[1] * self.work

    @property
    def stats(self) -> Stats:
        """The work so far."""
        names = [*self._earlier_names, self.method.name]
        distinct, evaluations = dict.fromkeys(names), self._earlier_evaluations + self.method.evaluations
        name = ", then ".join(names) if len(distinct) == len(names) else f"in turn {', '.join(distinct)}"
        return Stats(name, self.control.steps, self.control.rejected, evaluations)

    def run(
        self, times: Array, t_end: float, progress: Progress = None, impulses: Sequence[Impulse] = ()
    ) -> Run:
        """The transient up to `t_end`, with a frame at each of `times`. One at an impulse comes after it."""
        net, frames = self._original, np.empty((len(times), *self.x.shape), self._dtype)
        done, slack = 0, 0.0
        for end, jump in [*impulses, (t_end, None)]:
            if end > self.t or not jump:
                first = int(times.searchsorted(self.t * (1 + slack), "right"))
                frames[done:first] = self.x
                done = max(first, int(times.searchsorted(end * (1 - 1e-12))) if jump else len(times))
                self.advance(end, times[first:done], frames[first:done], progress, t_end)
            if jump:
                jump(self.x)
                slack = 1e-12
        # Without delays, a last frame that is the present state is all that a later run needs.
        past = self.past() if net.delays or times[-1] < self.t else None
        state, output = net.unpack(frames), functools.partial(net.output, times=times)
        return Run(t=times, state=state, source=output, stats=self.stats, axes=Axes.of(net), past=past)

    def past(self) -> Past:
        """What a later run needs to go on from here. This one then takes no more steps."""
        method, history = self.method, self.method.history
        if not history and self.net.delays and not self.net.state_delays:
            # The delays carry only an input that has been constant, and no earlier state was kept.
            history = History(self.net, method.x, self.control, self._pieces, lambda _: method.x)
            history.restart(method.piece._replace(start=self.t), method.x)
        past = history.past(method.x) if history else Past.at(self.net, self.t, method.x)
        return signed(past, self.filters)

    def advance(
        self,
        end: float,
        times: Array = _NO_FRAMES,
        frames: Array = _NO_FRAMES,
        progress: Progress = None,
        horizon: float = 0.0,
    ) -> None:
        """Integrate to `end`, and write the state at `times` into `frames`.

        `horizon` is the end of the whole run, if that is later. `progress` gets the fraction done.
        """
        control, horizon = self.control, max(horizon, end)
        if self.filters:
            self.filters.require_resolved(control.t, horizon, control.rtol)
        if len(times) and frames.shape[1:] != (x := self.method.x).shape:
            whole = np.empty((min(len(times), max(1, int(_FILTERED_BYTES // x.nbytes))), *x.shape), x.dtype)
            for k in range(0, len(times), len(whole)):
                some = times[k : k + len(whole)]
                self.advance(
                    end if some[-1] == times[-1] else float(some[-1]), some, whole, progress, horizon
                )
                frames[k : k + len(some)] = whole[: len(some), : frames.shape[1]]
            return
        control.frame, control.frame_count = 0, len(times)
        while control.t < end:
            self.restart(end)
            self.method.horizon = horizon
            while control.t < control.end:
                until_check = self._next_stiffness_check - control.steps
                self.take_steps(times, frames, int(max(1, min(self.method.batch, until_check))))
                if control.t < control.end and control.steps >= self._next_stiffness_check:
                    self._switch_if_stiff(horizon)
                if progress:
                    progress(control.t / horizon)
                self._check_step_size(horizon)

    def find_time_scale(self, limit: float = math.inf, attempts: int = 30) -> float:
        """Take the first steps of a run of unknown length and units, and return the time reached."""
        control, limit = self.control, min(limit, 1e15)
        control.h, control.frame_count = min(limit, 1e-12) / 100, 0
        while (left := attempts - control.steps - control.rejected) > 0 and control.t < limit:
            self.restart(limit)
            self.take_steps(_NO_FRAMES, _NO_FRAMES, left)
        return control.t

    def restart(self, end: float) -> None:
        """Start the method on the stretch from now to the next breakpoint, or to `end` if that is earlier."""
        control, t = self.control, self.control.t
        # A breakpoint that differs from the present by rounding alone counts as passed.
        following = bisect.bisect_right(self._breakpoints, t * (1 + 2e-14), hi=len(self._breakpoints) - 1)
        control.end = min(self._breakpoints[following], end)
        control.h = control.h or (control.end - t) / 100
        piece = self._pieces[bisect.bisect_right(self._cuts, t * (1 + 2e-14))]
        control.max_step = min(self._method_step, piece.longest)
        self.method.restart(piece.between(t, control.end))

    def take_steps(self, times: Array, frames: Array, attempts: int) -> None:
        """`Method.take_steps`, which raises if the step shrinks to nothing."""
        self.method.take_steps(times, frames, attempts)
        checkpoint(self.t)
        if self.t < self.control.end and must_stop(self.control):
            if outside := dynamics.outside_tables(self.net, self.method.x, self.method.piece.u(self.t)):
                raise SimulationError(f"at t = {self.t:.6g}, {outside}")
            peak = np.abs(self.method.x).max()
            if self.net.cell.equation.jumps and peak < 1e9:
                raise self._stuck_at_jump()
            size = f", where it has reached {peak:.3g}" if np.isfinite(peak) else ""
            raise BlowUp(
                f"the state blows up, or leaves the domain of its equation, at t = {self.t:.6g}{size}; "
                "check the signs of the input and the weights, and the activation"
            )

    def _stuck_at_jump(self) -> SimulationError:
        """The error for steps that shrink at a jump. SciPy's solvers may fail where others pass."""
        if isinstance(self.method, Explicit | Implicit | Imex):
            return SimulationError(f"at t = {self.t:.6g} {CHATTERS}")
        return SimulationError(
            f"at t = {self.t:.6g} {self.method.name} is stuck at a hard limit or a jump in the equation; use "
            f"method='auto'. If that fails too, {CHATTERS}"
        )

    def stay_explicit(self, steps: int) -> None:
        """Do not hand over to an implicit method before the run has taken so many `steps`."""
        self._next_stiffness_check = max(self._next_stiffness_check, steps)

    def limit_step(self, longest: float) -> None:
        """Keep the present method's steps within `longest`, in place of its own limit."""
        self._method_step = min(longest, self._max_step)
        self.control.max_step = min(self._method_step, self.method.piece.longest)

    def is_stiff(self) -> bool:
        """Whether stability limits the explicit step, as it does when h times the spectral radius nears 3."""
        radius = dynamics.fastest_rate(
            self.net.at(self.t), self.method.x.astype(float), self.method.piece.u(self.t)
        )
        return min(self.control.h, self._max_step, self.method.piece.longest) * radius > 1.5

    def _switch_if_stiff(self, end: float) -> None:
        net, control, explicit = self.net.at(self.t), self.control, self.method
        if self._trial and self._end_trial_if_failed(self._trial, end):
            return
        if not isinstance(explicit, Explicit | Imex):
            self._next_stiffness_check = control.steps + 1
            return
        self._next_stiffness_check = control.steps * 3 // 2
        # A run of unknown length is taken to go on for as long again.
        cost = explicit.step_cost * max((end - self.t) / min(control.h, control.max_step), control.steps)
        if isinstance(explicit, Imex):
            self._next_stiffness_check = control.steps + 8
            # Newton's method on the whole network costs far more where there is a mesh.
            if explicit.failing or (explicit.stiffness > 2 and cost > 30 * _IMEX_STEPS * explicit.step_cost):
                self._hand_over(
                    Implicit(self.net, self.method.x, control, ESDIRK4, self.method.peak.copy()), end
                )
            return
        cheap = cost < _JACOBI_COST[0] + _JACOBI_COST[1] * self.work
        if not cheap and self.keeps_explicit():
            return
        if not cheap and self._meshes and not self._skip_meshes:
            imex = Imex(net, self.method.x, control, self._meshes, self.method.peak.copy())
            imex.restart(explicit.piece._replace(start=self.t))
            if imex.keep_stiff_meshes(min(control.h, control.max_step), (end - self.t) / _IMEX_STEPS):
                if cost > _IMEX_STEPS * imex.step_cost:
                    self._hand_over(imex, end)
                return
        if cheap or not self.is_stiff():
            self._stiff_since = math.inf
            return
        jacobi_suffices = (
            control.h * dynamics.coupling_rate(net, self.method.x, explicit.piece.u(self.t)) < 0.2
        )
        cheaper = jacobi_suffices or cost > _NEWTON_COST[0] + _NEWTON_COST[1] * self.work
        self._stiff_since = min(self._stiff_since, self.t) if cheaper else math.inf
        # Long implicit steps overshoot, so they wait for the states that are approaching a corner.
        if self.t - self._stiff_since >= (_ARRIVAL * step if (step := corner_step(net)) < math.inf else 0):
            self._hand_over(Implicit(self.net, self.method.x, control, ESDIRK4, self.method.peak.copy()), end)

    @functools.cached_property
    def _meshes(self) -> list[Mesh]:
        return meshes(self.net) if self.net.cell.equation.smooth and not self.net.varies else []

    def _hand_over(self, method: Implicit | Imex, end: float) -> None:
        control, old = self.control, self.method
        if isinstance(old, Explicit) and self.net.size >= _TRIAL_CELLS:
            x, u = old.x.astype(float), old.piece.u(self.t)
            if is_mildly_stiff(self.net.at(self.t), x, u, old.peak):
                self._trial, self._next_stiffness_check = Trial(old, control), control.steps + 1
        if isinstance(method, Implicit):
            self.before_switch = self.stats
            self._next_stiffness_check = control.steps + 1 if self._trial else math.inf
        control.power = 1 / ESDIRK4.order
        self._continue_with(method, end)

    def _end_trial_if_failed(self, trial: Trial, end: float) -> bool:
        """Go back to explicit steps if they would have cost less, and say whether that was so."""
        control, old = self.control, self.method
        newton_run = _NEWTON_COST[0] + _NEWTON_COST[1] * self.work
        most = _IMEX_STEPS * old.step_cost if isinstance(old, Imex) else newton_run
        if not trial.has_failed(self.step_cost, most, end):
            return False
        method = Explicit.prepared(self.net, control, trial.tableau, self._working_dtype).begin(old.x)
        method.peak[:], control.h = old.peak, trial.step
        # Near rest only the fully implicit method takes long steps, so the two are tried in turn.
        self._trial, self.before_switch, self._skip_meshes = None, None, isinstance(old, Imex)
        self._next_stiffness_check = control.steps + max(trial.pause, control.steps // 2)
        self._continue_with(method, end)
        return True

    def _continue_with(self, method: Method, end: float) -> None:
        control, piece = self.control, self.method.piece
        self._earlier_names.append(self.method.name)
        self._earlier_evaluations += self.method.evaluations
        self._method_step, self._last_check = self._max_step, (self.t, control.steps)
        control.max_step, control.frames_per_step = min(self._max_step, piece.longest), MOST_FRAMES
        self.method, method.horizon = method, end
        method.restart(piece._replace(start=self.t))

    def _check_step_size(self, end: float) -> None:
        """Raise if the recent steps are so short that the run would never reach `end`."""
        t, overhead, jumps = self.t, self.method.overhead, self.net.cell.equation.jumps
        taken = self.control.steps - self._last_check[1]
        if taken * overhead < _CHECK_INTERVAL / (100 if jumps else 1):
            return
        step, self._last_check = (t - self._last_check[0]) / taken, (t, self.control.steps)
        if jumps and step < _CHATTER_STEP * min(end - t, 1e3 * t):
            raise self._stuck_at_jump()
        if (end - t) * overhead > _LONGEST_RUN * step:
            raise SimulationError(
                f"at t = {t:.6g} the steps have shrunk to {step:.2g}, so t_end = {end:g} is too far; "
                "the network is too stiff for this method, or t_end is in the wrong unit"
            )


def default_tableau(net: Network, rtol: float) -> Tableau:
    """At a corner every method is of second order, so the cheaper pair wins unless the tolerance is tight."""
    return BS3 if not net.cell.equation.smooth and rtol > 3e-8 else TSIT5
