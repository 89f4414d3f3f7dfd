"""The explicit Runge-Kutta method for networks with delayed couplings."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import sympy

from cnnsim.backends import backend
from cnnsim.backends import history as rules
from cnnsim.backends.interface import STAGES, DelayedRun, K, Y
from cnnsim.backends.step_control import FAILED, StepControl
from cnnsim.jit.cache import compiled
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.history import History
from cnnsim.solvers.lags import Delay, delays_of, outside_values
from cnnsim.solvers.methods import Explicit
from cnnsim.solvers.tableaus import Tableau

_HALFWAY = np.array([0.5])


@functools.cache
def _late_sends(
    equation: Equation, groups: tuple[tuple[int, ...], ...]
) -> tuple[list[dict[Expr, Expr]], tuple[Expr, ...]]:
    """For each group of couplings, a symbol for each earlier value that it sends; and the sends in those."""
    sends, symbols = list(equation.sends), []
    for k, couplings in enumerate(groups):
        values = (*equation.states, *outside_values(equation, couplings))
        symbols.append({s: sympy.Symbol(f"_late{k}_{n}", real=True) for n, s in enumerate(values)})
        for c in couplings:
            sends[c] = sends[c].xreplace(symbols[-1])
    return symbols, tuple(sends)


def _largest_change(new: Array, old: Array, start: Array, floors: Array, caps: Array) -> float:
    change = 0.0
    for m in range(len(new)):
        change = max(change, rules.largest_change(new[m], old[m], start[m], new.shape[1], floors[m], caps[m]))
    return change


class Delayed(Explicit):
    """An explicit method whose stages read the `history`.

    If all cells share a delay, each stage gets the earlier state as a field, and sums what that sends.
    Otherwise it is given the finished sum.
    """

    history: History

    def __init__(self, net: Network, control: StepControl, tableau: Tableau, dtype: str) -> None:
        self.delays = delays = delays_of(net)
        self._shared = [delay for delay in delays if delay.carries_state and not delay.per_cell]
        self._symbols, sends = _late_sends(net.cell.equation, tuple(d.couplings for d in self._shared))
        given = tuple(c for delay in delays[len(self._shared) :] for c in delay.couplings)
        extra = tuple(symbol for symbols in self._symbols for symbol in symbols.values())
        super().__init__(net, control, tableau, dtype, given=given, sends=sends, extra=extra)
        self._late = np.empty((len(self._shared), STAGES, len(net.rest), net.size), dtype)
        for symbols, late in zip(self._symbols, self._late, strict=True):
            for m, state in enumerate(net.cell.equation.states):
                self.sweeper.share_field(symbols[state], late[:, m])
        self._in_python |= any(
            delay.varies and (delay.per_cell or bool(delay.value.functions)) for delay in delays
        ) or any(delay.carries_state for delay in delays[len(self._shared) :])
        self._lags = tuple(lag for delay in delays for lag in delay.lags)
        self._changing: list[Delay] = []
        self._carries, self._restarted = any(delay.carries for delay in delays), False

    def restart(self, piece: Piece) -> None:
        self.history.restart(piece, self.x)
        self._changing = [delay for delay in self.delays if delay.carries and not self.history.holds(delay)]
        super().restart(piece)
        if self._changing or self.overhead > 1:
            self.overhead, self.batch = 300.0, 16

    def evaluate_start(self) -> None:
        # The compiled loop does this itself, which spares a small network a tenth of its run.
        self._restarted = True
        if self._in_python or not self.piece.constant or self._carries:
            self._evaluate_start()

    def _evaluate_start(self) -> None:
        self._restarted = False
        self._read_past([None], [self.control.t])
        super().evaluate_start()
        self.history.set_slope(self.sweeper.array(K))

    def _read_past(self, stages: Sequence[int | None], stage_times: Sequence[float]) -> float:
        """Give the `stages` what they read, and return the latest time of a state in that.

        At a restart the only stage is None, which stands for all.
        """
        history, equation, latest = self.history, self.net.cell.equation, -math.inf
        for k, delay in enumerate(history.delays):
            changing = stages[0] is None or delay in self._changing
            if not (changing or delay.carries_state):
                continue
            times = history.read_times(delay, stage_times)
            if delay.carries_state and stages[0]:
                latest = max(latest, float(times.max()))
            if k < len(self._shared):
                for stage, t in zip(stages, times.tolist(), strict=True):
                    history.read(t, self._late[k, (stage or 1) - 1], delay.states)
                    for symbol in delay.carries if changing else ():
                        self.sweeper.set_field(self._symbols[k][symbol], history.value_at(symbol, t), stage)
                continue
            for c in (c for c in delay.couplings if equation.sums[c] in self.sweeper.inputs):
                totals: Iterable[Array] = (
                    history.totals(c, times)
                    if delay.per_cell
                    else [self._input_sum(c, t) for t in times.tolist()]
                )
                for stage, total in zip(stages, totals, strict=True):
                    self.sweeper.set_field(equation.sums[c], total, stage)
        return latest

    def _input_sum(self, coupling: int, t: float) -> Array:
        equation = self.net.cell.equation
        sent = outside_values(equation, (coupling,))
        u = self.history.value_at(equation.input, t) if equation.input in sent else np.zeros(())
        return backend().input_sum(self.history.network_at(t), coupling, u)

    def longest_step(self) -> float:
        return self.history.longest_step()

    def attempt(self, h: float, fractions: Array, frames: Array) -> float:
        history, sweeper, t, before = self.history, self.sweeper, self.control.t, math.inf
        middle, nodes = np.empty((1, *self.x.shape), self.x.dtype), self.tableau.nodes
        for repeats in itertools.count():
            latest = self._read_past(range(1, len(nodes) + 1), [t + node * h for node in nodes])
            error, end = super().attempt(h, _HALFWAY, middle), sweeper.array(Y, pending=True)
            if repeats:
                old = history.values[history.nodes.slots[-1], 0]
                floors, caps = sweeper.norms["floor"].copy(), sweeper.norms["cap"].copy()
                change = compiled(_largest_change)(end, old, self.x, floors, caps)
                verdict = rules.judge_repeat(self.control, repeats, change, before, np.finfo(end.dtype).eps)
                error, before = FAILED if verdict == rules.GIVE_UP else error, change
                history.discard()
            else:
                verdict = rules.REPEAT if rules.overlaps(t, h, latest) else rules.DONE
            history.write(t + h, end, sweeper.array(K, pending=True), middle[0])
            if verdict != rules.REPEAT:
                break
        if not error <= 1:
            history.discard()
            return error
        for frame, fraction in zip(frames, fractions, strict=True):
            history.read(t + float(fraction) * h, frame)
        return error

    def accept(self) -> None:
        super().accept()
        # The step's length, added to its start, may miss its end by a rounding.
        self.history.nodes.times[-1] = self.control.t

    def compiled_steps(self, times: Array, frames: Array, attempts: int) -> bool:
        if self._changing:
            return False
        history = self.history
        history.make_room()
        t, restarted = self.control.t, self._restarted
        inside = self.piece.start, self.piece.end
        if self.net.varying:
            inside = self.piece.inside(inside[0]), self.piece.inside(inside[1])
        run = DelayedRun(
            history.tables, history.slots, history.values, self._late, self._lags, inside, restarted
        )
        taken = self.sweeper.integrate(self.control, self.tableau.increments, times, frames, attempts, run)
        history.check()
        if restarted and (
            not taken or (self.control.t == t and not np.isfinite(self.sweeper.array(K)).all())
        ):
            # This also says why a rate is not finite.
            self._evaluate_start()
        elif restarted:
            self._restarted, self.evaluations = False, self.evaluations + 1
        return taken
