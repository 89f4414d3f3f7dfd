"""Owns the memory of a compiled run, and starts its sweeps."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cnnsim import memory
from cnnsim.model.graph import Nodes, Wiring
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Weights
from cnnsim.model.values import Array
from cnnsim.solvers.compiled import crew, entry
from cnnsim.solvers.compiled import plan as p
from cnnsim.solvers.compiled.kernels import Kernel, engine
from cnnsim.solvers.compiled.layout import lay_out, round_up, spread

_BOUNDARIES: dict[Any, int] = {"reflect": p.REFLECT, "nearest": p.NEAREST, "wrap": p.WRAP}
#: Slots with their weights.
Mix = Mapping[int, float]


def address(array: Array) -> int:
    """Where the data of `array` begins."""
    return int(array.__array_interface__["data"][0])


def recipe(stages: Sequence[Mix], error: Mix) -> Array:
    """The table of mixes for a sweep with these `stages`, whose gauges measure `error`."""
    mixes = np.zeros(len(stages) + 1, p.MIX)
    for row, mix in zip(mixes, [error, *stages], strict=True):
        row["count"], row["slot"][: len(mix)], row["weight"][: len(mix)] = (
            len(mix),
            list(mix),
            list(mix.values()),
        )
    return mixes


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
        stencils = [w for w in weights if isinstance(w, Stencil)]
        reach = tuple(max((w.reach[k] for w in stencils), default=0) for k in range(len(topology.shape)))
        boundary = _BOUNDARIES.get(topology.boundary, p.CLAMP) if isinstance(topology, Lattice) else p.GRAPH
        taps = sum(len(w.values) * 4 // self.size if self._graph else len(w.values) for w in weights)
        self._layout = layout = lay_out(kernel, topology.shape, reach, boundary, taps, crew.available())
        #: About how many multiply-adds one stage takes.
        self.work = self.size * (taps + 12 * kernel.states)
        self.workers = layout.workers
        needed = (12 if self._graph else 4) * kernel.states * self.size * self.real.itemsize
        memory.require(
            needed + layout.workers * layout.ring_bytes, f"{self.size:,} cells", "use a smaller array"
        )

        self._plan, self._buffers = layout.plan.copy(), layout.buffers.copy()
        self._table = self._buffers.view(np.int64).reshape(len(self._buffers), -1)
        self._mixes = np.zeros(p.STAGES + 1 + frames, p.MIX)
        self.readings = np.zeros(kernel.states, p.STATE)
        self.clock = np.zeros(1, p.CLOCK)
        self._arrays = {slot: self._share(slot) for slot in (p.Y, p.K, p.NEXT_Y, p.NEXT_K)}
        links = [self._link(c, w, signal) for c, (w, signal) in enumerate(zip(weights, clamped, strict=True))]
        if self._graph:
            self._share(*range(p.Y + 1, p.Y + p.STAGES + 1))
            for slot in range(p.K + 1, p.K + p.STAGES + 1):
                self._share(slot)
        tables = (self._buffers, np.array(links, p.LINK), self._mixes, layout.tiles, self._crew(stencils))
        self._plan.view(np.int64)[-6:] = [self._keep(table) for table in (*tables, self.readings)]
        self._plan["workers"] = layout.workers
        self._addresses = address(self._plan), address(self.clock)

    def _keep(self, array: Array) -> int:
        self._kept.append(array)
        return address(array)

    def _aligned(self, nbytes: int) -> tuple[Array, int]:
        """Memory that starts on a cache line, and its address."""
        raw = np.empty(nbytes + 64, np.uint8)
        skip = -(start := self._keep(raw)) % 64
        return raw[skip : skip + nbytes], start + skip

    def _share(self, *slots: int) -> Array:
        """Back `slots` by one whole array instead of rings."""
        states, item = self.kernel.states, self.real.itemsize
        raw, start = self._aligned(states * self.size * item)
        for slot in slots:
            for m in range(states):
                self._table[slot * states + m] = start + m * self.size * item, item, 0, 0
        return raw.view(self.real).reshape(states, self.size)

    def _staged(self, index: int, stage: int | None) -> slice:
        """The buffers of a field or signal, for one stage or all."""
        first, step = p.SLOTS * self.kernel.states + index, self.kernel.fields + self.kernel.couplings
        if stage is None:
            return slice(first, first + (p.STAGES + 1) * step, step)
        return slice(first + stage * step, first + stage * step + 1)

    def _link(self, coupling: int, weights: Weights, clamped: Array) -> tuple[int, ...]:
        values = self._keep(np.ascontiguousarray(weights.values, self.real))
        if isinstance(weights, Wiring):
            # Stages take turns with two arrays, so that one is written while the other is read.
            for turn in range(2):
                signal = np.concatenate([np.zeros(self.size), clamped], dtype=self.real)
                rows = self._table[self._staged(self.kernel.fields + coupling, None)]
                rows[turn::2] = self._keep(signal), self.real.itemsize, 0, 0
            starts, columns = weights.matrix.indptr.astype(np.int64), weights.matrix.indices.astype(np.uint32)
            return 0, 0, 0, 0, values, self._keep(starts), self._keep(columns)
        taps = np.array([spread(offset, 0) for offset in weights.offsets.tolist()], np.int64)
        outside = self._keep(np.full(self._layout.longest, clamped[0], self.real)) if len(clamped) else 0
        return self._keep(taps), len(taps), not weights.uniform, outside, values, 0, 0

    def _crew(self, stencils: list[Stencil]) -> Array:
        """Each worker's tiles and its own memory."""
        kernel, layout = self.kernel, self._layout
        terms = max([p.STAGES + 2, *(len(w.values) for w in stencils)]) * p.TERM.itemsize
        table = 8 * (2 * kernel.states + kernel.fields + kernel.couplings)
        small = round_up(terms + table + kernel.states * p.GAUGE.itemsize, 128)
        rows = []
        for worker in range(layout.workers):
            raw, start = self._aligned(small + layout.ring_bytes)
            raw[:small] = 0
            first, last = (len(layout.tiles) * k // layout.workers for k in (worker, worker + 1))
            rows.append((first, last, start + small, start, start + terms, start + terms + table))
        return np.array(rows, p.WORKER)

    def set_field(self, index: int, value: Array, stage: int | None = None) -> None:
        """Give a field one number, or one for each cell, in one stage or in all."""
        if value.size == 1:
            line, stride = np.full(self._layout.longest, value, self.real), 0
        else:
            line, stride = np.ascontiguousarray(value, self.real), self.real.itemsize
        self._fields[index, stage] = line
        self._table[self._staged(index, stage)] = address(line), stride, 0, 0

    def array(self, slot: int) -> Array:
        """The packed values now in slot Y, K, NEXT_Y or NEXT_K; later sweeps overwrite them."""
        base = self._table[slot * self.kernel.states, 0]
        return next(array for array in self._arrays.values() if address(array) == base)

    def run(self, mixes: Array, accept: bool = True) -> Array:
        """Sweep by a `recipe`, and return the readings. Results not accepted wait in the NEXT slots."""
        self._mixes[: len(mixes)] = mixes
        self._plan["stages"], self._plan["frames"] = len(mixes) - 1, 0
        self.do(entry.SWEEP | entry.COLLECT | entry.ACCEPT * accept)
        return self.readings

    def accept(self) -> None:
        """Move on to the results that wait in the NEXT slots."""
        self.do(entry.ACCEPT)

    def do(self, tasks: int, repeat: int = 1) -> None:
        """Do `tasks` (see `entry`) `repeat` times, or until a judged step stops the clock."""
        if self.workers == 1 or not tasks & entry.SWEEP:
            self._enter(tasks, *self._addresses, 0, entry.ALL_PHASES, repeat)
            return
        for _ in range(repeat):
            if tasks & entry.PROPOSE:
                self.do(entry.PROPOSE)
            for phase in range(self._plan["stages"][0] + 1) if self._graph else [entry.ALL_PHASES]:
                crew.together(functools.partial(self._sweep, phase), self.workers)
            self.do(tasks & ~(entry.PROPOSE | entry.SWEEP))
            if tasks & entry.JUDGE and self.clock["status"][0]:
                return

    def _sweep(self, phase: int, worker: int) -> None:
        self._enter(entry.SWEEP, *self._addresses, worker, phase, 1)
