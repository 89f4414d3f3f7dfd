"""A lattice network cut along the chunks of a Dask array."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array
import numpy as np
from numpy.typing import DTypeLike

from cnnsim.model.inputs import constant_input
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.transforms import Shared, split
from cnnsim.model.values import Array
from cnnsim.parallel.chunks import Lazy, is_lazy, overlapping

# Dask's functions carry no types.
da: Any = dask.array


def _on_block(shared: Shared, function: Callable[..., Array], u: Array, *arrays: Array) -> Array:
    """Make the block's network from the first of `arrays`, and hand `function` the others."""
    part = shared.network(u.shape, rest := iter(arrays))
    return function(part, constant_input(part, u), *rest)


def _as_records(function: Callable[..., Array], dtype: np.dtype[Any], net: Network, *arrays: Array) -> Array:
    return np.array(function(net, *arrays).T, order="C").view(dtype).reshape(net.shape)


class Blocks:
    """A network with its input `u`, and with `x0`: an array for each state that is given."""

    def __init__(self, net: Network, input: Any, x0: Any, caller: str) -> None:
        if not isinstance(net.topology, Lattice):
            raise ValueError(
                f"{caller}: only a lattice can be cut into chunks, not a graph; compute() the array"
            )
        net.require_undelayed(f"{caller} on a Dask array", "compute() the array, and use simulate or settle")
        constant_input(net, 0.0 if is_lazy(input) else input)
        self.net, states = net, len(net.cell.states)
        if (shape := np.shape(x0)) in ((), net.shape) or shape[-1] != states:
            states -= net.cell.internal_states
        starts = [] if x0 is None else [x0] * states
        if starts and states > 1 and shape:
            if shape[-1] != states:
                raise ValueError(f"x0: the last axis must hold the {states} states, got shape {shape}")
            starts = [(x0 if is_lazy(x0) else np.asarray(x0))[..., k] for k in range(states)]
        whole = [a for a in (input, *starts) if is_lazy(a) and a.shape == net.shape]
        self._chunks = whole[0].chunks if whole else round(2 ** (20 / len(net.shape)))
        self.u, self.x0 = self.spread(input, "input"), [self.spread(x, "x0") for x in starts]

        self._shared, maps = split(net)
        self._per_cell = [self.spread(values, "parameter") for values in maps]
        reaches = (w.reach for w in net.weights.values() if isinstance(w, Stencil))
        #: The largest radius of the kernels along each axis.
        self.reach = np.max([[0] * len(net.shape), *reaches], axis=0)

    def spread(self, values: Any, name: str) -> Lazy:
        """`values`, lazy or not, as a Dask array with one for each cell."""
        shape = self.net.shape
        if not is_lazy(values):
            flat = constant_input(self.net, values) if name == "input" else self.net.per_cell(values, name)
            return da.from_array(np.broadcast_to(self.net.shaped(flat), shape), self._chunks, name=False)
        if any(map(math.isnan, values.shape)):
            raise ValueError(f"{name}: its shape is not known, {values.shape}; call compute_chunk_sizes()")
        if values.dtype.kind not in "biuf":
            raise ValueError(f"{name}: expected real numbers, got a Dask array of {values.dtype}")
        pairs = zip(values.shape, shape, strict=False)
        if values.ndim not in (0, len(shape)) or any(n not in (1, m) for n, m in pairs):
            raise ValueError(f"{name}: shape {values.shape} does not fit the network's shape {shape}")
        return da.broadcast_to(values, shape).rechunk(self._chunks)

    def map(self, function: Callable[..., Array], *arrays: Lazy, steps: int, dtype: DTypeLike) -> Lazy:
        """``function(part, u, *blocks)``, lazily, with enough overlap for so many `steps`."""
        return overlapping(
            partial(_on_block, self._shared, function),
            self.u,
            *self._per_cell,
            *arrays,
            reach=(steps * self.reach).tolist(),
            dtype=dtype,
            periodic=self._shared.boundary == "wrap",
        )

    def corner(self) -> Network:
        """A network of the first cell alone."""
        first = (slice(1),) * len(self.net.shape)
        values = da.compute(*(v[first] for v in self._per_cell), scheduler="sync")
        return self._shared.network((1,) * len(first), iter(values))

    def unpack(self, x: Sequence[Lazy]) -> Lazy:
        """`Network.unpack`, for one array of each state."""
        pairs = zip(x, self.net.rest, strict=True)
        states = [v + self.spread(self.net.shaped(rest), "rest") if rest.any() else v for v, rest in pairs]
        return states[0] if len(states) == 1 else da.stack(states, axis=-1).rechunk({-1: -1})

    def map_states(self, function: Callable[..., Array], *arrays: Lazy, steps: int) -> list[Lazy]:
        """Like `map`, for a `function` that returns a packed state. There is one array for each state."""
        dtype = np.dtype([(name, float) for name in self.net.cell.states])
        found = self.map(partial(_as_records, function, dtype), *arrays, steps=steps, dtype=dtype)
        return [found[name] for name in self.net.cell.states]


def joined(starts: Sequence[Array]) -> Array | None:
    """Blocks of `Blocks.x0`, as users give a state."""
    return np.stack(starts, axis=-1) if len(starts) > 1 else starts[0] if starts else None
