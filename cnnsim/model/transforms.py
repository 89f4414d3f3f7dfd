"""Makes one network from another: in other units, with one value varied, joined to others, or cropped.

The conversion between a membrane and its normalised form follows Pontecorvo 1998, eqs. 3.6 to 3.8.
"""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from cnnsim.model.cell import Cell
from cnnsim.model.cells import Membrane, Shunting
from cnnsim.model.fields import argument
from cnnsim.model.graph import Nodes
from cnnsim.model.inputs import Input
from cnnsim.model.lattice import Clamp, Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.timing import Timed, products_of, timed
from cnnsim.model.values import Array, Shape, finite, number, positive


def to_shunting(net: Network, current: Input, *, time_unit: float = 1e-6) -> tuple[Network, Input]:
    """The `Shunting` network and input that equal a `Membrane` network driven by `current`.

    The new state is ``(V - v_rest) / v_scale``, and the new time is counted in `time_unit` seconds.
    Raises ``ValueError`` for any other cell, or if the membrane has `v_excite` or a separate `v_shunt`.
    """
    cell = _untimed(net)
    if type(cell) is not Membrane or cell.v_excite is not None:
        raise ValueError(f"to_shunting: needs a Membrane whose input is a current, got {net!r}")
    if cell.v_shunt is not None and np.any(cell.v_shunt != cell.v_rest):
        raise ValueError("to_shunting: needs v_shunt equal to v_rest, so that inhibition only divides")
    if varying := [name for name in ("capacitance", "v_rest", "v_scale") if callable(getattr(cell, name))]:
        raise ValueError(f"to_shunting: {varying[0]} sets the new units, so it cannot vary in time")
    gain = positive(time_unit, "time_unit") / np.asarray(cell.capacitance)
    leak, beta = (_retimed(value, time_unit) for value in (cell.leak, cell.beta))
    converted = Shunting(decay=leak * gain, activation=cell.activation, beta=beta)
    rest, scale = np.mean(cell.v_rest), np.mean(cell.v_scale)
    shunting = _convert(net, converted, gain, time_unit, lambda v: (v - rest) / scale)
    if net.nominal is not net:
        shunting.made_from(to_shunting(net.nominal, 0.0, time_unit=time_unit)[0])
    return shunting, _scaled(current, gain / cell.v_scale, time_unit)


def to_membrane(
    net: Network,
    input: Input,
    *,
    capacitance: float = 1e-12,
    time_unit: float = 1e-6,
    v_scale: float = 1.0,
    v_rest: float = 0.0,
) -> tuple[Network, Input]:
    """The `Membrane` network and current that realise a recurrent `Shunting` network.

    The voltage is ``v_rest + v_scale * x``, and one unit of time takes `time_unit` seconds. `capacitance` is
    in farads, and the current in amperes. Raises ``ValueError`` for any other cell.
    """
    cell = _untimed(net)
    if type(cell) is not Shunting or cell.feedforward:
        raise ValueError(f"to_membrane: needs a recurrent Shunting cell, got {net!r}")
    siemens = np.asarray(positive(capacitance, "capacitance") / positive(time_unit, "time_unit"))
    converted = Membrane(
        capacitance=capacitance,
        leak=_retimed(cell.decay, 1 / time_unit) * siemens,
        v_rest=number(v_rest, "v_rest"),
        v_scale=number(v_scale, "v_scale"),
        activation=cell.activation,
        beta=_retimed(cell.beta, 1 / time_unit),
    )
    current = _scaled(input, siemens * v_scale, 1 / time_unit)
    membrane = _convert(net, converted, siemens, 1 / time_unit, lambda x: v_rest + v_scale * x)
    if net.nominal is not net:
        units = {"capacitance": capacitance, "time_unit": time_unit, "v_scale": v_scale, "v_rest": v_rest}
        membrane.made_from(to_membrane(net.nominal, 0.0, **units)[0])
    return membrane, current


def _untimed(net: Network) -> Cell:
    return net.cell.untimed if isinstance(net.cell, Timed) and net.cell.nominal is net.cell else net.cell


def _retimed(value: Any, time_unit: float) -> Any:
    return value.retimed(time_unit) if isinstance(value, Signal) else value


def _convert(net: Network, cell: Cell, gain: Array, time_unit: float, state: Callable[[Any], Any]) -> Network:
    if isinstance(old := net.cell, Timed):
        gains = [_retimed(getattr(old, f"{p}_gain"), time_unit) for p in products_of(old, "inhibition")]
        delays = {}
        if "inhibition" in net.delays:
            delay, form = (
                _retimed(argument(old, "inhibition_delay"), time_unit) / time_unit,
                old.delay_forms["inhibition"],
            )
            delays["inhibition"] = form.with_mean(delay) if form else delay
        cell = timed(cell, {"inhibition": gains}, delays)
    # A recurrent cell does not use the virtual cells' input, so only their state is converted.
    clamps = tuple(Clamp(state(np.asarray(clamp.state))) for clamp in net.topology.clamps)
    weights: dict[str, Any] = {n: w.scaled(net.per_cell(gain, "capacitance")) for n, w in net.weights.items()}
    if isinstance(net.topology, Lattice):
        lattice = Lattice(net.shape, clamps[0]) if clamps else net.topology
        return Network(cell, lattice, **{name: stencil.kernel for name, stencil in weights.items()})
    return Network(cell, dataclasses.replace(net.topology, clamps=clamps), **weights)


def _scaled(input: Input, gain: Array, time_unit: float) -> Input:
    if isinstance(input, Frames):
        return Frames(input.t / time_unit, [gain * frame for frame in input.values], input.interpolation)
    if isinstance(input, Signal):
        scaled: Signal = input.retimed(time_unit) * gain
        return scaled
    if callable(input):
        return lambda t: gain * finite(input(t * time_unit), "input")
    return gain * finite(input, "input")


def varied(net: Network, u: Array, name: str, value: Any) -> tuple[Network, Array]:
    """Set the cell's field `name` to `value`, or multiply that coupling or the ``"input"`` by it.

    A coupling that has no delay is given one by the name ``<coupling>_delay``.
    """
    if name == "input":
        return net, number(value, name) * u
    if name in net.weights:
        factor, products = np.array(number(value, name)), products_of(net.cell, name) or [name]
        changed = net.replace(**{product: net.weights[product].scaled(factor) for product in products})
        # The scaled weights of a chip include its mismatch, so its nominal network is scaled separately.
        return changed if net.nominal is net else changed.made_from(varied(net.nominal, u, name, value)[0]), u
    if name not in (fields := [field.name for field in dataclasses.fields(net.cell)]):
        if (coupling := name.removesuffix("_delay")) in net.couplings and coupling not in net.cell.delays:
            return net.replace(delays={coupling: value}), u
        raise ValueError(f"parameter: {name!r} is none of {', '.join(['input', *net.weights, *fields])}")
    return net.replace(**{name: value}), u


def join(nets: Sequence[Network]) -> Network:
    """One network in which `nets` lie side by side, in order, and do not act on each other.

    They must share an equation; their sizes, parameters, weights and boundaries may differ. The states of
    the result are flat, and `join_values` lays out its input.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> join([Network(Shunting(decay), Lattice(2), inhibition=[1, 0, 1]) for decay in (1, 3)]).cell.decay
    array([1., 1., 3., 3.])
    """
    if not nets:
        raise ValueError("join: expected at least one network, got none")
    # The same network may appear thousands of times, so each is read once.
    rank = {net: k for k, net in enumerate(dict.fromkeys(nets))}
    distinct, cell = list(rank), nets[0].cell
    for net in distinct:
        net.require_runnable()
        if net.cell.equation is not cell.equation or net.cell.distributions != cell.distributions:
            raise ValueError(f"join: {net} and {nets[0]} have different equations; only numbers may differ")
        if net.cell.functions != cell.functions:
            raise ValueError(
                "join: the networks have different functions of time; share one, or use formulas"
            )
    which = np.array([rank[net] for net in nets])
    sizes = np.array([net.size for net in distinct])
    counts = sizes[which]
    # For each joined cell, its index among the cells of the distinct networks, and the shift from there.
    shift = np.repeat((counts.cumsum() - counts) - (sizes.cumsum() - sizes)[which], counts)
    source = np.arange(len(shift)) - shift

    parameters = {}
    for k, name in enumerate(cell.parameters):
        values = [net.parameters[k] for net in distinct]
        if any(value.ndim or value != values[0] for value in values):
            parameters[name] = join_values(distinct, values)[source]
    matrices = {}
    for name in cell.couplings:
        blocks = [net.weights[name].matrix for net in distinct]
        rows = _stacked(blocks, sizes)[source]
        virtual = rows.indices >= sizes.sum()
        moved = np.where(virtual, len(shift) - sizes.sum(), np.repeat(shift, np.diff(rows.indptr)))
        shape = (len(shift), len(shift) + rows.shape[1] - sizes.sum())
        matrices[name] = sparse.csr_array((rows.data, rows.indices + moved, rows.indptr), shape)

    clamps = tuple(clamp for net in distinct for clamp in net.topology.clamps)
    nodes = Nodes(range(len(shift)), (len(shift),), clamps)
    alike = all(net.shape == nets[0].shape for net in distinct)
    rearrange = functools.partial(tiled, nets[0], nodes.shape) if alike else None
    joined = Network(cell.with_parameters(parameters, rearrange), nodes, **matrices)
    # A virtual cell has the mean parameters of its own network, not those of all.
    vars(joined)["clamped"] = np.hstack([net.clamped for net in distinct])
    if all(net.nominal is net for net in distinct):
        return joined
    # Each chip gets its own copy of the nominal network, so that both joins have the same virtual cells.
    nominal = {net: copy.copy(net.nominal) for net in distinct}
    return joined.made_from(join([nominal[net] for net in nets]))


def tiled(net: Network, shape: Shape, value: Any, name: str = "a value for each cell") -> Array:
    """A `value` for the cells of `net`, repeated for copies of `net` that together have this `shape`."""
    flat = net.per_cell(value, name)
    return np.tile(flat, math.prod(shape) // net.size).reshape(shape) if flat.ndim else flat


def join_values(nets: Sequence[Network], values: Sequence[Array]) -> Array:
    """One value for each cell of ``join(nets)``, from one number or one flat array for each network."""
    return np.concatenate([np.full(net.size, value) for net, value in zip(nets, values, strict=True)])


def _stacked(blocks: list[sparse.csr_array], sizes: Array) -> sparse.csr_array:
    """The block-diagonal matrix, with the columns of all virtual cells last."""
    cell, clamp, columns = 0, int(sizes.sum()), []
    for block, size in zip(blocks, sizes.tolist(), strict=True):
        columns.append(block.indices + np.where(block.indices < size, cell, clamp - size))
        cell, clamp = cell + size, clamp + block.shape[1] - size
    starts = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]).cumsum()
    data = np.concatenate([block.data for block in blocks])
    return sparse.csr_array((data, np.concatenate(columns), starts), (cell, clamp))


@dataclasses.dataclass(frozen=True)
class Shared:
    """What all boxes of a network have in common. It is small, and so cheap to send to another process."""

    cell: Cell
    boundary: str | Clamp
    clamped: Array
    varying: list[str]
    #: Each coupling's offsets, and its weights if all cells share them.
    stencils: dict[str, tuple[Array, Array | None]]

    def network(self, shape: Shape, maps: Iterator[Array]) -> Network:
        """The network of a box of this `shape`, given the box's part of each of the `maps` from `split`."""
        lattice = Lattice(shape, self.boundary)
        cell = self.cell.with_parameters({name: next(maps) for name in self.varying})
        weights = {}
        for name, (offsets, shared) in self.stencils.items():
            values = np.stack([next(maps).ravel() for _ in offsets]) if shared is None else shared
            weights[name] = Stencil(lattice, offsets, values)
        part = Network(cell, lattice, **weights)
        # Virtual cells have the mean parameters of the whole network, and not of this part.
        vars(part)["clamped"] = self.clamped
        return part


def split(net: Network) -> tuple[Shared, list[Array]]:
    """What the cells of a lattice share, and a map of each parameter and weight that they do not."""
    assert isinstance(net.topology, Lattice)
    stencils = {name: w for name, w in net.weights.items() if isinstance(w, Stencil)}
    varying = {name: v for name, v in zip(net.cell.parameters, net.parameters, strict=True) if v.ndim}
    taps = [tap for w in stencils.values() if not w.uniform for tap in w.values]
    shared = Shared(
        net.cell.with_parameters({name: v[0] for name, v in varying.items()}),
        net.topology.boundary,
        net.clamped,
        list(varying),
        {name: (w.offsets, w.values if w.uniform else None) for name, w in stencils.items()},
    )
    return shared, [net.shaped(values) for values in (*varying.values(), *taps)]
