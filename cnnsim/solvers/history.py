"""The recent past of a run with delays, in the tables of `backends.history`. Any method can use it."""

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from cnnsim import memory
from cnnsim.backends import history as rules
from cnnsim.backends.history import BREAK_SIZE, BREAKS, LAG_SIZE, MOST_BREAKS, MOST_NODES, NODES
from cnnsim.backends.step_control import StepControl
from cnnsim.jit.cache import compiled
from cnnsim.model.activations import Expr
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.edge_sums import EdgeSum
from cnnsim.solvers.lags import MARGIN, Delay, delays_of
from cnnsim.solvers.past import ALWAYS, Nodes, Past, fitted

#: What came before a run: nothing but its start, a function of time that gives packed states, or a run.
Before: TypeAlias = Past | Callable[[float], Array] | None

# A small network starts with room for this many bytes of nodes, which spares most runs any return to Python.
_FIRST_BYTES, _FIRST_BREAKS = 2**16, 64


def _interpolate(
    out: Array, times: Array, slots: Array, values: Array, t: float, first: int, end: int
) -> None:
    before, after, weights = rules.locate(times, len(times), t, rules.find(times, len(times), t))
    a, b = values[slots[before]], values[slots[after]]
    for m in range(first, end):
        rules.interpolate(out[m], a[0, m], a[1, m], b[0, m], b[1, m], b[2, m], out.shape[1], weights)


def _read(nodes: Nodes, t: float, out: Array, states: range | None = None) -> Array:
    states = states or range(len(out))
    compiled(_interpolate)(out, *nodes, t, states.start, states.stop)
    return out


class History:
    """The states and the input that the delays of `net` can still read, in a run from the packed state `x`.

    A method calls `restart` and `set_slope` at the start of each piece. For each step it calls
    `longest_step`, reads what it needs, and then calls `write`, and `discard` if the step is rejected.
    """

    def __init__(
        self,
        net: Network,
        x: Array,
        control: StepControl,
        pieces: Sequence[Piece],
        past: Before = None,
        dtype: str = "float64",
        delays: list[Delay] | None = None,
    ) -> None:
        self.net, self.control, self.delays = net, control, delays or delays_of(net)
        for delay in self.delays:
            delay.forget()
        #: Each of the delays' `Delay.lags` in turn, with its delay.
        self.lags = [(delay, lag) for delay in self.delays for lag in delay.lags]
        self._pieces, self._cuts = list(pieces), [piece.start for piece in pieces[1:]]
        self._piece, self._index = pieces[0], -1
        self._goes_on, self._earlier_input = isinstance(past, Past), getattr(past, "inputs", None)
        self._edges: dict[int, EdgeSum] = {}
        self._longest, self._sampled_until = [0.0] * len(self.delays), -math.inf
        self._complete_since = -math.inf
        if isinstance(past, Past):
            self._go_on_from(past)
        elif past and (read := self._stretches_read()):
            past, self._complete_since = Past.following(net, past, read, control.rtol)
        elif past:
            # This run reads nothing before its start, so a later one must not take that for constant.
            x, self._complete_since = past(0.0), control.t
        if isinstance(past, Past):
            self._allocate(past.states, past.breaks, dtype)
        else:
            self._allocate(Nodes.holding(x, [ALWAYS, control.t]), np.empty(0), dtype)

    def _go_on_from(self, past: Past) -> None:
        """Put the earlier run's input before this one's."""
        inputs, size = past.inputs, self.net.size
        since = float(inputs.times[0]) if inputs else past.t

        def u(t: float) -> Array:
            if not inputs or t < since * (1 - 2e-9):
                raise ValueError(
                    f"history: a delay reads the input at t = {t:g}, and the earlier run has kept it only "
                    f"from t = {since:g}; make that run with simulate, and with delays that are as long"
                )
            return np.asarray(_read(inputs, t, np.empty((1, size)))[0])

        self._cuts.insert(0, past.t)
        self._pieces.insert(0, Piece(0.0, past.t, u, False))

    def _allocate(self, nodes: Nodes, breaks: Array, dtype: str) -> None:
        shape, count = nodes.values.shape[1:], len(nodes.times)
        room = max(count + 4, _FIRST_BYTES // (8 * math.prod(shape)))
        self._require(room, shape)
        #: ``values[slots[k]]`` is node k. Only the slots move when old nodes are dropped.
        self.values, self.slots = np.empty((room, *shape), dtype), np.arange(room)
        for k, slot in enumerate(nodes.slots.tolist()):
            self.values[k] = nodes.values[slot]
        # With many lags or many cuts, the later and smoother breakpoints are left to the error control.
        most, top = 8 + 200 / len(self._pieces), 4
        while top > 1 and math.comb(len(self.lags) + top, top) > most:
            top -= 1
        self.tables = tables = rules.Tables(
            np.array([count, room, len(breaks), len(breaks) + _FIRST_BREAKS, len(self.lags), top]),
            np.empty(room),
            np.empty(breaks.size + BREAK_SIZE * _FIRST_BREAKS),
            np.array([v for delay, _ in self.lags for v in delay.entries], np.int64),
            np.array([math.inf]),
            None,
        )
        tables.times[:count] = nodes.times
        if breaks.size:
            tables.breaks[: breaks.size] = breaks.ravel()

    @staticmethod
    def _require(nodes: int, shape: tuple[int, ...]) -> None:
        remedy = "use a shorter delay, fewer cells or a looser rtol"
        memory.require(8 * nodes * math.prod(shape), "more of the past that the delay reads", remedy)

    @property
    def _rules(self) -> rules.Tables:
        # Kept in `tables`, the method would form a cycle, and the memory would wait for the collector.
        # Memory views give Python's own numbers, whose arithmetic is quicker than that of NumPy's.
        counts, times, breaks, lags, fault, _ = self.tables
        return rules.Tables(counts.data, times.data, breaks.data, lags.data, fault.data, self._delay_at)

    def _delay_at(self, lag: int, t: float) -> float:
        delay, value = self.lags[lag]
        return float(delay.at(self._piece.inside(t))) if delay.varies else float(value)

    @property
    def nodes(self) -> Nodes:
        """The nodes that are kept, until the next step."""
        count = self.tables.counts.item(NODES)
        return Nodes(self.tables.times[:count], self.slots[:count], self.values)

    @property
    def _last_node(self) -> Array:
        node: Array = self.values[self.slots.item(self.tables.counts.item(NODES) - 1)]
        return node

    def _sampled(self, delay: Delay, until: float) -> tuple[Array, Array]:
        t = self.control.t
        return delay.sampled([t, *(cut for cut in self._cuts if t < cut < until), until])

    def _stretches_read(self) -> list[tuple[float, float]]:
        """The times before 0 that the run reads, in order, with gaps only where those are far longer."""
        end, stretches = self._pieces[-1].end, []
        for delay in self.delays:
            if delay.carries_state:
                times, values = self._sampled(delay, self._horizon(delay))
                between_samples = np.abs(np.diff(values)).max(initial=0)
                if (first := float((times - values).min() - MARGIN * between_samples)) < 0:
                    last = 0.0 if delay.varies else 2 * end - float(np.min(delay.value)) - 1e-9 * first
                    stretches.append((first, min(last, 0.0)))
        if stretches and max(last for _, last in stretches) < 0:
            stretches.append((-end, 0.0))
        joined: list[tuple[float, float]] = []
        for first, last in sorted(stretches):
            if joined and first - joined[-1][1] <= 10 * end:
                joined[-1] = joined[-1][0], max(joined[-1][1], last)
            else:
                joined.append((first, last))
        return joined

    def _horizon(self, delay: Delay) -> float:
        """The end of the run or, if it has none, a time well ahead."""
        t, end = self.control.t, self._pieces[-1].end
        return end if end < math.inf else max(4 * t, 100 * float(delay.at(t).max()))

    def _reach(self, of_state: bool, margin: float = MARGIN) -> float:
        """The longest of all delays, or of those of the state. Those that vary are raised by the `margin`."""
        if self.control.t > self._sampled_until:
            for k, delay in enumerate(self.delays):
                longest = self._sampled(delay, self._horizon(delay))[1].max()
                self._longest[k] = max(self._longest[k], float(longest))
            self._sampled_until = 2 * self.control.t if self._pieces[-1].end == math.inf else math.inf
        pairs = zip(self.delays, self._longest, strict=True)
        return max(
            (v * (margin if d.varies else 1) for d, v in pairs if d.carries_state >= of_state), default=0
        )

    @property
    def span(self) -> float:
        """The longest delay of a state."""
        return self._reach(True, 1.0)

    def make_room(self) -> None:
        """If the tables are full, drop what can no longer be read, and enlarge them if that frees little."""
        if not rules.is_full(self.tables):
            return
        (counts, times, breaks, lags, *others), t = self.tables, self.control.t
        old = rules.find(times, counts[NODES], (t - self._reach(True)) - 4e-9 * t)
        counts[NODES] -= old
        times, self.slots = np.roll(times, -old), np.roll(self.slots, -old)
        if (more := counts[NODES] + 3 + counts[NODES] // 4 - counts[MOST_NODES]) > 0:
            self._require(more, self.values.shape[1:])
            counts[MOST_NODES] += more
            # In place, which spares a large array a copy. No view of it outlives a step.
            self.values.resize((counts[MOST_NODES], *self.values.shape[1:]), refcheck=False)
            times = np.concatenate([times, np.empty(more)])
            self.slots = np.concatenate([self.slots, np.arange(len(self.slots), len(times))])
        kept = self._breaks()
        kept = kept[kept[:, 0] >= (t - self._reach(False)) - 4e-9 * t]
        arrived = lags[rules.ARRIVED :: LAG_SIZE]
        arrived[:] = np.maximum(arrived - (counts[BREAKS] - len(kept)), 0)
        counts[BREAKS], counts[MOST_BREAKS] = len(kept), 2 * len(kept) + _FIRST_BREAKS
        breaks = np.resize(kept.ravel(), BREAK_SIZE * counts[MOST_BREAKS])
        self.tables = rules.Tables(counts, times, breaks, lags, *others)

    def _breaks(self) -> Array:
        flat: Array = self.tables.breaks[: BREAK_SIZE * self.tables.counts.item(BREAKS)]
        return flat.reshape(-1, BREAK_SIZE)

    def restart(self, piece: Piece, x: Array) -> None:
        """Go on from the start of `piece`, where the state `x`, the input or the rate may have jumped."""
        self.make_room()
        tables, t, self._piece = self.tables, piece.start, piece
        index = bisect.bisect_right(self._cuts, t * (1 + 2e-14))
        self._add_jump(x)
        if index != self._index:
            # Before time 0 the input holds its first value.
            rules.add_break(tables, t, 1, 0 if index else 1)
            first = max(self._index, 0)
            if index > first:
                self._cuts[first:index] = [self._last_break()[0]] * (index - first)
            self._index = index
        time, order, _ = self._last_break()
        if order <= 1 and t - time <= rules.ROUNDING * t:
            self._add_node(x)

    def _last_break(self) -> list[float]:
        end = BREAK_SIZE * self.tables.counts.item(BREAKS)
        found: list[float] = self.tables.breaks[end - BREAK_SIZE : end].tolist() if end else [ALWAYS, 2, 2]
        return found

    def _add_jump(self, x: Array) -> bool:
        if jumped := bool(np.count_nonzero(self._last_node[0] != x)):
            rules.add_break(self.tables, self.control.t, 0, math.inf)
        return jumped

    def _add_node(self, x: Array) -> None:
        """Start the next step from a node of its own, in place of any that an earlier restart has added."""
        count = self.tables.counts.item(NODES)
        if count > 1 and self.tables.times.item(count - 2) == self.control.t:
            self.discard()
        self.write(self.control.t, x, 0.0, x)

    def set_slope(self, slope: Array) -> None:
        """Record the rate after a `restart`."""
        self._last_node[1] = slope

    def longest_step(self) -> float:
        """The limit on the next step. If the rate jumps now, ``control.end`` becomes the present time."""
        self.make_room()
        t, longest, times = self.control.t, math.inf, self.nodes.times
        for delay in self.delays:
            if delay.carries_state and not delay.lags:
                # The cells read all over a stretch of the past, so its mean step stands for each of them.
                values = delay.at(self._piece.inside(t))
                first, last = (rules.find(times, len(times), t - v) for v in (values.max(), values.min()))
                last = max(last, first + rules.MOST_READ) + 1
                if last < len(times):
                    mean = (times[last] - max(times[first], t - values.max())) / (last - first)
                    longest = min(longest, max(rules.MOST_READ * mean, 1e-9 * t))
        return rules.longest_step(self._rules, self.control, longest)

    def write(self, end: float, x: Array, slope: Array | float, middle: Array) -> None:
        """Record the step to `end`: the packed state there and its slope, and the state halfway."""
        count = self.tables.counts.item(NODES)
        node = self.values[self.slots[count]]
        node[0], node[1], node[2], self.tables.times[count] = x, slope, middle, end
        self.tables.counts[NODES] = count + 1

    def discard(self) -> None:
        """Forget the last step that was written."""
        self.tables.counts[NODES] -= 1

    def read(self, t: float, out: Array, states: range | None = None) -> Array:
        """Put the packed state at `t` into `out`; or only the rows of these `states`."""
        return _read(self.nodes, t, out, states)

    def read_times(self, delay: Delay, times: Sequence[float]) -> Array:
        """The times that stages at these `times` read through `delay`. Each is one, or one for each cell."""
        if not delay.lags:
            read = np.empty((len(times), self.net.size))
            for row, t in zip(read, times, strict=True):
                self._require_kept(delay, t, np.subtract(t, delay.at(self._piece.inside(t)), out=row))
            return read
        tables, first = self._rules, self.lags.index((delay, delay.lags[0]))
        found = np.array(
            [rules.read_time(tables, first + k, t) for t in times for k in range(len(delay.lags))]
        )
        self.check()
        return found.reshape(len(times), -1)[:, delay.which] if delay.per_cell else found

    def check(self) -> None:
        """Raise ``ValueError`` if a stage could not read the past."""
        if (t := self.tables.fault.item()) < math.inf:
            for delay in self.delays:
                self._require_kept(delay, t, t - delay.at(self._piece.inside(t)))
            raise ValueError(f"delays: a delay is negative or not finite at t = {t:g}")

    def _require_kept(self, delay: Delay, t: float, times: Array) -> None:
        if delay.carries_state and (earliest := times.min()) < (first := self.tables.times[0]) - 2e-9 * t:
            remedy = (
                "a delay that varies is sampled to see how much is needed, so give the times of its short "
                "peaks as breakpoints; an earlier run must come from simulate, with delays that are as long"
                if delay.varies
                else "the earlier run in history must come from simulate, with delays that are as long on "
                "weights that carry states and are not all zero; otherwise make one longer run, in which a "
                "Signal such as step(t - 2) makes the change"
            )
            raise ValueError(
                f"delays[{delay.name!r}]: at t = {t:g} it reads the state at t = {earliest:g}, and the past "
                f"is known only from t = {first:g}; {remedy}"
            )

    def _piece_at(self, t: float) -> int:
        return min(bisect.bisect_right(self._cuts, t), self._index)

    def value_at(self, symbol: Expr, t: float) -> Array:
        """The input, or a parameter that varies, at an earlier time. Before 0 it has its value at time 0."""
        equation, t = self.net.cell.equation, max(t, 0.0)
        if symbol == equation.input:
            return self._pieces[self._piece_at(t)].u(t)
        return self.network_at(t).parameters[equation.parameters.index(symbol)]

    def network_at(self, t: float) -> Network:
        """`Network.at` for an earlier time."""
        return self.net.at(self._pieces[self._piece_at(t := max(t, 0.0))].inside(t))

    def holds(self, delay: Delay) -> bool:
        """Whether the input and the parameters that `delay` carries stay the same until the next restart."""
        if delay.carries != (self.net.cell.equation.input,):
            return False
        if len(self._pieces) > 1 and (delay.varies or not delay.lags):
            return False
        times = (
            np.unique(self.read_times(delay, [self.control.t])).tolist() if len(self._pieces) > 1 else [0.0]
        )
        return all(self._pieces[self._piece_at(t)].constant for t in times)

    def totals(self, coupling: int, times: Array) -> Array:
        """The sums of a delayed coupling, if the cells read at each of these `times`: one, or one each."""
        if coupling not in self._edges:
            self._edges[coupling] = EdgeSum(self.net, coupling)
        edges, read = self._edges[coupling], np.empty((len(times), self.net.size))
        read[:] = times.reshape(len(times), -1)
        held = read
        if edges.carries and not self.net.varying and all(piece.constant for piece in self._pieces):
            # One time then serves for all cells that read the same piece.
            starts = np.array([0.0, *self._cuts])
            held = starts[np.maximum(starts.searchsorted(read, side="right") - 1, 0)]
        return edges(self.nodes, read, held, self.value_at)

    def sums(self, t: float) -> dict[int, Array]:
        """The sum that each delayed coupling delivers at the time `t`, by the coupling's number."""
        return {c: self.totals(c, self.read_times(d, [t]))[0] for d in self.delays for c in d.couplings}

    def distance(self, x: Array) -> Array:
        """How far each state has been from `x`, within the longest delay."""
        worst, (times, slots, values) = np.zeros(x.shape), self.nodes
        slots = slots[rules.find(times, len(times), self.control.t - self.span) :]
        for some in np.array_split(slots, min(len(slots), 1 + len(slots) * x.size // _FIRST_BYTES)):
            np.maximum(worst, np.abs(values[some, 0] - x).max(axis=0), out=worst)
        return worst

    def past(self, x: Array) -> Past:
        """What a later run needs, if this one ends in the state `x`. No step may follow."""
        self.make_room()
        if self._add_jump(x):
            self._add_node(x)
        u, inputs = self.net.cell.equation.input, None
        if any(u in delay.carries for delay in self.delays):
            inputs = self._recent_input(max((self.control.t - self._reach(False)) * (1 - 4e-9), 0.0))
        nodes = self.nodes
        if nodes.times.item(0) < self._complete_since:
            first = nodes.times.searchsorted(self._complete_since)
            nodes = Nodes(nodes.times[first:], nodes.slots[first:], nodes.values)
        return Past.of(self.net, nodes, self._breaks(), inputs)

    def _recent_input(self, since: float) -> Nodes:
        def at_cells(piece: Piece, t: float) -> Array:
            return np.broadcast_to(piece.u(t), (1, self.net.size))

        parts, edges = [], [0.0, *self._cuts[: max(self._index, 0)], self.control.t]
        for k, piece in enumerate(self._pieces[: len(edges) - 1]):
            if (start := max(edges[k], piece.start, since)) < (end := edges[k + 1]):
                function = functools.partial(at_cells, piece)
                if k == 0 and self._earlier_input:
                    times, slots, values = self._earlier_input
                    first = rules.find(times, len(times), start)
                    parts.append(Nodes(times[first:], np.arange(len(times) - first), values[slots[first:]]))
                elif k == 0 and self._goes_on:
                    continue
                elif piece.constant:
                    parts.append(Nodes.holding(function(start), [start, end]))
                else:
                    parts.append(fitted(function, start, end, self.control.rtol, "input")[0])
        return Nodes.joined(parts)
