"""Owns the memory of a compiled run, and starts its sweeps."""

import contextlib
import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cnnsim import memory
from cnnsim.backends.cpu import entry
from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.kernels import Kernel, engine
from cnnsim.backends.cpu.layout import Pattern, lay_out, round_up
from cnnsim.backends.cpu.sharing import COUNTER_BYTES
from cnnsim.jit import workspace
from cnnsim.model.graph import Nodes, Wiring
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Weights
from cnnsim.model.values import Array
from cnnsim.parallel.threads import available_threads, pool

_BOUNDARIES: dict[Any, int] = {"reflect": p.REFLECT, "nearest": p.NEAREST, "wrap": p.WRAP}
# Tables are held as plain integers, which NumPy copies many times faster than records.
_STAGES, UNIFORM = map((p.PLAN.names or ()).index, ("stages", "uniform"))
# Looks, of about a nanosecond each, that a helper spends on waiting beyond the length of its own share.
_PATIENCE = 500_000
#: Slots with their weights.
Mix = Mapping[int, float]


def address(array: Array) -> int:
    """Where the data of `array` begins."""
    # A small run asks some twenty times, and this way is four times quicker where it applies.
    if array.size and array.flags.writeable and not array.dtype.names:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data


def recipe(stages: Sequence[Mix], error: Mix) -> Array:
    """The table of mixes for a sweep with these `stages`, whose gauges measure `error`."""
    mixes = np.zeros(len(stages) + 1, p.MIX)
    for row, mix in zip(mixes, [error, *stages], strict=True):
        row["count"], row["slot"][: len(mix)], row["weight"][: len(mix)] = (
            len(mix),
            list(mix),
            list(mix.values()),
        )
    return mixes.view(np.int64)


#: Evaluates K at the state as it is, and measures K.
EVALUATE = recipe([{p.Y: 1}], {p.K + 1: 1})


class Sweeper:
    """A state Y, the kernel's value K there, and the means to carry both through sweeps.

    `clamped` holds, for each of `weights`, what the virtual cells send. `frames` is how many frames one
    sweep may write.
    """

    def __init__(
        self,
        kernel: Kernel,
        topology: Lattice | Nodes,
        weights: Sequence[Weights],
        clamped: Sequence[Array],
        frames: int = 0,
    ) -> None:
        self.kernel, self.real, self.size = kernel, np.dtype(kernel.real), math.prod(topology.shape)
        self._enter = engine(kernel.real)
        # Compiled code sees addresses only, so whatever they point into is kept here.
        self._kept: list[Array] = []
        self._fields: dict[tuple[int, int | None], Array] = {}
        self._graph = isinstance(topology, Nodes)
        patterns = tuple(Pattern(w.offsets.tobytes(), w.uniform) for w in weights if isinstance(w, Stencil))
        boundary = _BOUNDARIES.get(topology.boundary, p.CLAMP) if isinstance(topology, Lattice) else p.GRAPH
        #: About how many multiply-adds one stage takes.
        self.work = 12 * kernel.states * self.size
        self.work += sum(len(w.values) * (10 if self._graph else self.size) for w in weights)
        self._layout = layout = lay_out(
            kernel, topology.shape, patterns, boundary, self.work, available_threads()
        )
        self.workers = layout.workers
        needed = (14 if self._graph else 5) * kernel.states * self.size * self.real.itemsize
        memory.require(needed + self.workers * layout.ring_bytes, "an array of this size", "use fewer cells")

        self._plan, self._buffers = layout.plan.copy(), layout.buffers.copy()
        self._mixes = np.empty((p.STAGES + 1 + frames) * p.MIX.itemsize // 8, np.int64)
        self.readings = np.zeros(kernel.states, p.STATE)
        self.clock = np.zeros(1, p.CLOCK)
        self._arrays = dict(self._share(slot) for slot in (p.Y, p.K, p.NEXT_Y, p.NEXT_K))
        if self._graph:
            self._share(*range(p.Y + 1, p.Y + p.STAGES + 1))
            for slot in range(p.K + 1, p.K + p.STAGES + 1):
                self._share(slot)
        links = np.array([self._link(c, w, clamped[c]) for c, w in enumerate(weights)], np.int64)
        tables: tuple[Array, ...] = (
            self._buffers,
            links,
            self._mixes,
            layout.tiles,
            self._crew(),
            self.readings,
        )
        tables += (np.zeros(2 * COUNTER_BYTES, np.uint8),)
        self._plan[: len(tables)] = [self._keep(table) for table in tables]
        self._addresses, self._shift = (address(self._plan), address(self.clock)), 0

    def _keep(self, array: Array) -> int:
        self._kept.append(array)
        return address(array)

    def _aligned(self, nbytes: int) -> tuple[Array, int]:
        """Memory that starts on a cache line, and its address. A block of lanes may be read past its end."""
        raw = workspace.allocate(nbytes + 512)
        skip = -(start := self._keep(raw)) % 64
        return raw[skip : skip + nbytes], start + skip

    def _share(self, *slots: int) -> tuple[int, Array]:
        """Back `slots` by one whole array instead of rings."""
        states, item = self.kernel.states, self.real.itemsize
        raw, start = self._aligned(states * self.size * item)
        for slot in slots:
            for m in range(states):
                self._buffers[slot * states + m] = start + m * self.size * item, item, 0, 0
        return start, raw

    def _staged(self, index: int, stage: int | None = None) -> Array:
        """The buffers of a field or signal, for one stage or all."""
        kernel = self.kernel
        first, step = p.SLOTS * kernel.states + index, kernel.fields + 2 * kernel.couplings
        rows = self._buffers[first : first + (p.STAGES + 1) * step : step]
        return rows if stage is None else rows[stage]

    def _link(self, coupling: int, weights: Weights, clamped: Array) -> tuple[int, ...]:
        kernel = self.kernel
        if isinstance(weights, Wiring):
            sent, padded = (self._staged(kernel.fields + k * kernel.couplings + coupling) for k in (0, 1))
            # Stages take turns with two arrays, so that one is written while the other is read.
            for turn in range(2):
                signal = np.concatenate([np.zeros(self.size), clamped], dtype=self.real)
                padded[turn::2] = self._keep(signal), self.real.itemsize, 0, 0
            # A state that is sent as it is lives there.
            ys, state = (
                self._buffers[: p.K * kernel.states].reshape(p.K, kernel.states, -1),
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

    def _crew(self) -> Array:
        """Each worker's tiles and its own memory."""
        kernel, layout = self.kernel, self._layout
        sources = 8 * max([p.STAGES + 2, *(len(taps.places) for taps in layout.taps)])
        table = 8 * (2 * kernel.states + kernel.fields + kernel.couplings)
        counters = round_up(sources + table + kernel.states * p.GAUGE.itemsize, COUNTER_BYTES)
        small, tiles = counters + 2 * COUNTER_BYTES, len(layout.tiles)
        rows = []
        for worker in range(self.workers):
            raw, start = self._aligned(small + layout.ring_bytes)
            raw[:small] = 0
            first, last = tiles * worker // self.workers, tiles * (worker + 1) // self.workers
            rows.append((first, last, *(start + at for at in (small, 0, sources, sources + table, counters))))
        return np.array(rows, np.int64)

    def keep_sizes(self, fade: float) -> Array:
        """Remember each cell's size from sweep to sweep, and return the array of those sizes."""
        raw, start = self._aligned(self.kernel.states * self.size * self.real.itemsize)
        raw[:] = 0
        self.readings["sizes"] = start + self.size * self.real.itemsize * np.arange(self.kernel.states)
        self.readings["fade"] = fade
        return raw.view(self.real).reshape(-1, self.size)

    def set_field(self, index: int, value: Array, stage: int | None = None) -> None:
        """Give a field one number, or one for each cell, in one stage or in all."""
        if value.size == 1:
            line, stride = np.full(self._layout.patch, value, self.real), 0
        else:
            line, stride = np.ascontiguousarray(value, self.real), self.real.itemsize
        self._fields[index, stage] = line
        self._staged(index, stage)[...] = address(line), stride, 0, 0

    def array(self, slot: int) -> Array:
        """The packed values now in slot Y, K, NEXT_Y or NEXT_K; later sweeps overwrite them."""
        raw = self._arrays[self._buffers.item(slot * self.kernel.states, 0)]
        return raw.view(self.real).reshape(-1, self.size)

    def run(self, mixes: Array, accept: bool = True) -> Array:
        """Sweep by a `recipe`, and return the readings. Results not accepted wait in the NEXT slots."""
        self._mixes[: mixes.size] = mixes
        self._plan[_STAGES], self._plan[_STAGES + 1] = mixes.nbytes // p.MIX.itemsize - 1, 0
        self.do(entry.SWEEP | entry.ACCEPT * accept)
        return self.readings

    def accept(self) -> None:
        """Move on to the results that wait in the NEXT slots."""
        self.do(entry.ACCEPT)

    def do(self, tasks: int, repeat: int = 1) -> None:
        """Do `tasks` (see `entry`) `repeat` times, or until a judged step stops the clock."""
        self._shift += 1
        if self.workers > 1 and tasks & entry.SWEEP:
            # The pool refuses work while the interpreter shuts down; this thread then does every share.
            with contextlib.suppress(RuntimeError):
                for thread in range(1, self.workers):
                    pool().submit(self._assist, self._shift, thread)
        self._enter(tasks, *self._addresses, 0, self._shift, repeat)

    def _assist(self, shift: int, thread: int) -> None:
        self._enter(0, *self._addresses, thread, shift, _PATIENCE + self.work // self.workers)
