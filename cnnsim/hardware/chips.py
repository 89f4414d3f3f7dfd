"""Fabricated chips as networks: one alone, or many side by side."""

import secrets
from collections.abc import Mapping, Sequence

import numpy as np

from cnnsim.hardware.flaws import altered
from cnnsim.hardware.process import Pelgrom, Process, Seed
from cnnsim.model.copies import join
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.values import Array


def fabricate(
    net: Network,
    mismatch: Mapping[str, float | Pelgrom] | None = None,
    *,
    seed: Seed | None = None,
    offsets: Mapping[str, float] | None = None,
    gradients: Mapping[str, float | Sequence[float]] | None = None,
    bits: int | None = None,
    stuck: float = 0.0,
    stuck_at: float | Sequence[float] | None = None,
    dead: float = 0.0,
    swing: tuple[float, float] | None = None,
) -> Network:
    """One chip of `net`, as an ordinary network. The same `seed` gives the same chip.

    The tables are keyed by a parameter of the cell, a coupling, or ``"input"``.

    Parameters
    ----------
    mismatch
        Relative standard deviations, or `Pelgrom` laws. Every cell and every single weight has its own draw.
    offsets
        Absolute standard deviations, in the value's own unit.
    gradients
        The relative change from one edge of the die to the other: along each axis, or one number for a
        direction that is drawn for each chip.
    bits
        Round the weights of each coupling to this many bits of its largest, one being the sign if it has one.
    stuck, stuck_at
        The chance that a cell is stuck, and the state or choice of states at which; by default the ends of
        `swing`, or ±1 for a Chua-Yang cell.
    dead
        The chance that a cell stays at rest.
    swing
        The lowest and highest state, which no drive can pass.

    Examples
    --------
    >>> from cnnsim import Shunting
    >>> net = Network(Shunting(), Lattice((8, 8)), inhibition=np.ones((3, 3)))
    >>> fabricate(net, {"inhibition": 0.02, "decay": 0.05}, seed=1).cell.decay.shape
    (8, 8)
    """
    process = Process(net, mismatch or {}, offsets or {}, gradients or {}, bits, stuck, stuck_at, dead, swing)
    return _chip(net, process.draw([secrets.randbits(64) if seed is None else seed]), 0).made_from(net)


def _chip(net: Network, values: dict[str, Array], k: int) -> Network:
    own = {name: value[..., k, :] if value.ndim else value for name, value in values.items()}
    weights = {
        name: old.with_values(own.pop(name)) if name in own else old for name, old in net.weights.items()
    }
    cell = altered(net.cell, {name: net.shaped(value) for name, value in own.items()})
    return Network(cell, net.topology, **weights)


def side_by_side(process: Process, seeds: Sequence[Seed]) -> Network:
    """The chips of `seeds` as one network, whose flat cells are those of each chip in turn."""
    net, values, count = process.net, process.draw(seeds), len(seeds)
    if count == 1:
        return _chip(net, values, 0)
    # A virtual cell has the mean parameters of its own chip, which only `join` keeps apart.
    sent = {
        symbol.name
        for send in net.cell.equation.sends + net.cell.equation.rest
        for symbol in send.free_symbols
    }
    sent |= {"input_gain", "input_offset"} if "u" in sent else set()
    lattice = net.topology
    if not isinstance(lattice, Lattice) or len(net.shape) == 3 or (lattice.clamps and sent & values.keys()):
        return join([_chip(net, values, k) for k in range(count)])

    # As the layers of a lattice that do not hear each other, they keep the speed of a lattice.
    stack = Lattice((count, *net.shape), lattice.boundary)
    weights: dict[str, Weights] = {}
    for name, old in net.weights.items():
        assert isinstance(old, Stencil)
        new = (
            values.pop(name) if name in values else old.values if old.uniform else np.tile(old.values, count)
        )
        weights[name] = Stencil(
            stack, np.pad(old.offsets, ((0, 0), (1, 0))), new.reshape(len(new), -1 if len(new) else 1)
        )
    pairs = zip(net.cell.parameters, net.parameters, strict=True)
    cell = net.cell.with_parameters(
        {name: np.tile(v, count).reshape(stack.shape) for name, v in pairs if v.ndim}
    )
    drawn = {name: value.reshape(stack.shape) if value.ndim else value for name, value in values.items()}
    return Network(altered(cell, drawn), stack, **weights)
