"""Owns the memory of a compiled run, and starts its sweeps."""

import contextlib
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnsim import memory
from cnnsim.backends.cpu import entry
from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.kernels import Kernel, delayed_loop, entry_point
from cnnsim.backends.cpu.layout import Pattern, lay_out, round_up
from cnnsim.backends.cpu.pipeline import COUNTER_BYTES
from cnnsim.backends.interface import COLUMNS, STAGES, DelayedRun, K, Y, stage_weights
from cnnsim.backends.step_control import MOST_FRAMES, StepControl
from cnnsim.jit.primitives import address
from cnnsim.model.graph import Nodes, Wiring
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Weights
from cnnsim.model.values import Array
from cnnsim.parallel.threads import available_threads, pool

_BOUNDARIES: dict[Any, int] = {"reflect": p.REFLECT, "nearest": p.NEAREST, "wrap": p.WRAP}
# The plan is held as plain integers, which NumPy writes many times faster than the fields of a record.
_AT = {name: index for index, name in enumerate(p.PLAN.names or ())}
_control_values = operator.attrgetter(*p.CONTROL.names or ())
# Spin-wait iterations, of about a nanosecond each, before an idle worker thread sleeps.
_SPINS = 500_000


class Engine:
    """The methods of `Sweeper`, for any kernel."""

    norms: Array

    def allocate(
        self,
        kernel: Kernel,
        topology: Lattice | Nodes,
        weights: Sequence[Weights],
        clamped: Sequence[Array],
        constants: Sequence[Array],
        sum_only: bool = False,
    ) -> None:
        """`clamped` is what the virtual cells send in each coupling. `constants` are the first fields.

        An engine that is `sum_only` stores no states, and serves only for `neighbour_sum`.
        """
        self.kernel, self.real, self.size = kernel, np.dtype(kernel.real), math.prod(topology.shape)
        self._enter, self._calls = entry_point(kernel.real), 0
        # Compiled code sees addresses only, so the arrays that they point into are kept here.
        self._kept: list[Array] = []
        self._fields: dict[tuple[int, int | None], Array] = {}
        self._lags: tuple[Any, ...] | None = None
        graph = isinstance(topology, Nodes)
        patterns = tuple(Pattern(w.offsets.tobytes(), w.uniform) for w in weights if isinstance(w, Stencil))
        boundary = _BOUNDARIES.get(topology.boundary, p.CLAMP) if isinstance(topology, Lattice) else p.GRAPH
        work = (12 * kernel.states + kernel.cost) * self.size + sum(
            len(w.values) * (10 if graph else self.size) for w in weights
        )
        self._layout = layout = lay_out(kernel, topology.shape, patterns, boundary, work, available_threads())
        self.work: float = work
        needed = (1 if sum_only else 14 if graph else 5) * kernel.states * self.size * self.real.itemsize
        memory.require(
            needed + layout.workers * layout.ring_bytes, "an array of this size", "use fewer cells"
        )

        self._plan, self._buffers = layout.plan.copy(), layout.buffers.copy()
        self._control, self._weights = np.zeros(1, p.CONTROL), np.empty((0, COLUMNS))
        self._arrays = dict(self._share(slot) for slot in (Y, K, p.NEXT_Y, p.NEXT_K) if not sum_only)
        if graph:
            self._share(*range(Y + 1, Y + STAGES + 1))
            for slot in range(K + 1, K + STAGES + 1):
                self._share(slot)
        links = np.array([self._link(c, w, clamped[c]) for c, w in enumerate(weights)], np.int64)
        counters = np.zeros(2 * COUNTER_BYTES, np.uint8)
        tables = [
            self._buffers,
            links,
            layout.tiles,
            self._worker_table(),
            self.norms,
            counters,
            self._control,
        ]
        self._plan[: len(tables)] = [self._keep(table) for table in tables]
        self._plan[_AT["uniform"]] = all(c.size == 1 for c in constants)
        self._plan[_AT["sum_only"]], self._plan_address = sum_only, address(self._plan)
        for index, value in enumerate(constants):
            self.store_field(index, value)

    def _keep(self, array: Array) -> int:
        self._kept.append(array)
        return address(array)

    def _aligned(self, nbytes: int) -> tuple[Array, int]:
        """Memory that starts on a cache line, and its address. A SIMD vector may be read past its end."""
        raw = memory.allocate(nbytes + 512)
        skip = -(start := self._keep(raw)) % 64
        return raw[skip : skip + nbytes], start + skip

    def _share(self, *slots: int) -> tuple[int, Array]:
        """Keep `slots` in one whole array, instead of in ring buffers."""
        states, item = self.kernel.states, self.real.itemsize
        raw, start = self._aligned(states * self.size * item)
        for slot in slots:
            for m in range(states):
                self._buffers[slot * states + m] = start + m * self.size * item, item, 0, 0
        return start, raw.view(self.real).reshape(states, -1)

    def _staged(self, index: int, stage: int | None = None) -> Array:
        """The buffers of a field or signal, for one stage or all."""
        kernel = self.kernel
        first, step = p.SLOTS * kernel.states + index, kernel.fields + 2 * kernel.couplings
        rows = self._buffers[first : first + (STAGES + 1) * step : step]
        return rows if stage is None else rows[stage]

    def _link(self, coupling: int, weights: Weights, clamped: Array) -> tuple[int, ...]:
        kernel = self.kernel
        if isinstance(weights, Wiring):
            sent, padded = (self._staged(kernel.fields + k * kernel.couplings + coupling) for k in (0, 1))
            # Stages take turns with two arrays, so that one is written while the other is read.
            for turn in range(2):
                signal = np.concatenate([np.zeros(self.size), clamped], dtype=self.real)
                padded[turn::2] = self._keep(signal), self.real.itemsize, 0, 0
            # A state that is sent unchanged is stored directly as the signal.
            ys, state = (
                self._buffers[: K * kernel.states].reshape(K, kernel.states, -1),
                kernel.direct[coupling],
            )
            if state is not None and kernel.direct.index(state) == coupling:
                ys[1:, state] = padded[1:]
            sent[:] = padded if state is None else ys[:, state]
            if (matrix := weights.matrix).nnz >= 2**31:
                raise ValueError(f"a graph may have at most 2**31 - 1 edges, got {matrix.nnz:,}")
            parts = (matrix.data, self.real), (matrix.indptr, np.int32), (matrix.indices, np.int32)
            return 0, 0, 0, *(self._keep(np.ascontiguousarray(*part)) for part in parts)
        taps, places = self._layout.taps[coupling]
        outside = varying = 0
        if weights.uniform:
            taps = taps.copy()
            taps[places] = weights.values[:, 0]
        else:
            varying = self._keep(np.ascontiguousarray(weights.values, self.real))
        if len(clamped):
            row = np.full(self._layout.padded_patch + 64, clamped[0], self.real)
            outside = self._keep(row) + self.real.itemsize
        return self._keep(taps), taps.nbytes // p.TAP.itemsize, outside, varying, 0, 0

    def _worker_table(self) -> Array:
        """Each worker's tiles and its own memory."""
        kernel, layout = self.kernel, self._layout
        sources = 8 * max([COLUMNS, *(len(taps.places) for taps in layout.taps)])
        table = 8 * (2 * kernel.states + kernel.fields + kernel.couplings)
        counters = round_up(sources + table + kernel.states * p.MAXIMA.itemsize, COUNTER_BYTES)
        small, tiles = counters + 2 * COUNTER_BYTES, len(layout.tiles)
        rows = []
        for worker in range(layout.workers):
            raw, start = self._aligned(small + layout.ring_bytes)
            raw[:small] = 0
            first, last = tiles * worker // layout.workers, tiles * (worker + 1) // layout.workers
            rows.append((first, last, *(start + at for at in (small, 0, sources, sources + table, counters))))
        return np.array(rows, np.int64)

    def track_sizes(self) -> Array:
        raw, self._plan[_AT["sizes"]] = self._aligned(self.kernel.states * self.size * self.real.itemsize)
        raw[:] = 0
        return raw.view(self.real).reshape(-1, self.size)

    def store_field(self, index: int, value: Array, stage: int | None = None) -> None:
        """Give a field one number, or one for each cell, in one stage or in all."""
        if value.size == 1:
            line, stride = np.full(self._layout.patch, value, self.real), 0
        else:
            line, stride = np.ascontiguousarray(value, self.real), self.real.itemsize
        self._fields[index, stage] = line
        self._staged(index, stage)[...] = address(line), stride, 0, 0

    def store_stages(self, index: int, values: Array) -> None:
        """Make the rows of `values` a field in the stages from 1 on, without copying them."""
        start, step = self._keep(values), values.strides[0]
        self._staged(index)[1:] = [(start + k * step, self.real.itemsize, 0, 0) for k in range(STAGES)]

    def stage_times(self, index: int) -> Array:
        """Make a field the time, and return each stage's value. It is one float64, which `integrate` sets."""
        times = np.zeros(STAGES + 1)
        self._plan[_AT["stage_times"]] = start = self._keep(times)
        self._staged(index)[:] = [(start + 8 * stage, 0, 0, 0) for stage in range(STAGES + 1)]
        return times

    def array(self, column: int, pending: bool = False) -> Array:
        slot = (p.NEXT_Y if column == Y else p.NEXT_K) if pending else column
        return self._arrays[self._buffers.item(slot * self.kernel.states, 0)]

    def sweep(self, weights: Array, accept: bool = True, frames: Array | None = None) -> Array:
        count = 0 if frames is None else len(frames)
        self._prepare(len(weights) - 1 - count, count, frames)
        self._weights[: len(weights)] = weights
        self._call(entry.SWEEP | entry.ACCEPT * accept)
        return self.norms

    def neighbour_sum(self, signal: Array) -> Array:
        """The first coupling's sum of `signal`, which is read in place."""
        self._buffers[Y] = self._keep(np.ascontiguousarray(signal, self.real)), self.real.itemsize, 0, 0
        total, self._plan[_AT["output"]] = self._aligned(self.size * self.real.itemsize)
        self.sweep(stage_weights([{Y: 1}], {}), accept=False)
        return total.view(self.real)

    def accept(self) -> None:
        self._call(entry.ACCEPT)

    def integrate(
        self,
        control: StepControl,
        increments: Array,
        times: Array,
        frames: Array,
        attempts: int,
        delayed: DelayedRun | None = None,
    ) -> bool:
        # With delays a sweep gives the middle of its step, and the frames are read from the past.
        count = 1 if delayed else min(len(times), MOST_FRAMES)
        self._prepare(len(increments) - 5, count, frames[control.frame :])
        self._plan[_AT["increments"]], self._plan[_AT["times"]] = address(increments), address(times)
        self._control[0] = _control_values(control)
        if delayed:
            self._integrate_delayed(delayed, attempts)
        else:
            self._call(entry.SWEEP | entry.STEP, attempts)
        StepControl.__init__(control, *self._control.item())
        return True

    def delay_kernel(self, lags: tuple[Any, ...]) -> tuple[int, list[Array]]:
        """The address of a kernel that gives these formulas of the time, and the constants that it takes."""
        raise NotImplementedError

    def _describe_lags(self, lags: tuple[Any, ...]) -> None:
        """Make the `plan.DELAYED` record, with all the entries that depend only on the `lags`."""
        self._lags, self._delayed = lags, np.zeros(1, p.DELAYED)
        varying = [k for k, v in enumerate(lags) if not isinstance(v, float)]
        formulas, constants = self.delay_kernel(tuple(lags[k] for k in varying)) if varying else (0, [])
        numbers = np.array([*(v if isinstance(v, float) else 0.0 for v in lags), *constants])
        first, places = self._keep(numbers), range(len(lags), len(numbers))
        time = address(self._delayed) + self._delayed.dtype.fields["time"][1]
        # The kernel's first operand is a state, which it does not use.
        operands = np.array([time, *(first + 8 * k for k in places), time, *(first + 8 * k for k in varying)])
        engine = delayed_loop(self.kernel.real)[1]
        self._lag_entries = self._plan_address, engine, first, formulas, self._keep(operands)

    def _integrate_delayed(self, run: DelayedRun, attempts: int) -> None:
        if run.lags != self._lags:
            self._describe_lags(run.lags)
        tables = map(address, (*run.tables[:-1], run.slots, run.values, run.late))
        self._delayed[0] = (*self._lag_entries, *tables, run.restarted, np.nan, *run.inside)
        self._start_workers()
        delayed_loop(self.kernel.real)[0](address(self._delayed), attempts)
        if self._layout.workers > 1:
            self._enter(0, self._plan_address, 0, self._calls, 0)

    def _prepare(self, stages: int, count: int, frames: Array | None) -> None:
        """Make room for the weights of so many `stages` and `count` frames, and say where the frames go."""
        plan = self._plan
        if stages + 1 + count > len(self._weights):
            self._weights = np.empty((STAGES + 1 + count, COLUMNS))
            self._mixes = np.empty(len(self._weights) * p.MIX.itemsize, np.uint8)
            plan[_AT["weights"]], plan[_AT["mixes"]] = address(self._weights), address(self._mixes)
        plan[_AT["stages"]], plan[_AT["frames"]] = stages, count
        if count and frames is not None:
            plan[_AT["output"]] = address(frames)

    def _call(self, tasks: int, repeat: int = 1) -> None:
        if tasks & entry.SWEEP:
            self._start_workers()
        self._enter(tasks, self._plan_address, 0, self._calls, repeat)

    def _start_workers(self) -> None:
        self._calls += 1
        if (workers := self._layout.workers) > 1:
            # The pool refuses work while the interpreter shuts down; this thread then does every share.
            with contextlib.suppress(RuntimeError):
                for thread in range(1, workers):
                    pool().submit(self._work, thread, self._calls)

    def _work(self, thread: int, call: int) -> None:
        self._enter(0, self._plan_address, thread, call, _SPINS + int(self.work) // self._layout.workers)
