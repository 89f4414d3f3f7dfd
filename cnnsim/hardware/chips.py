"""Fabricated chips: networks with mismatch, offsets, gradients, quantised weights and faulty cells."""

import functools
import math
import secrets
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import sympy

from cnnsim.hardware.connections import Connections, with_constant_product
from cnnsim.hardware.flaws import altered
from cnnsim.model.cell import Cell
from cnnsim.model.fields import INITIAL, overwritten, signals
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.signals import Signal
from cnnsim.model.timing import given_parameters, products_of
from cnnsim.model.transforms import join, tiled
from cnnsim.model.values import Array, Shape, aligned, count, finite, not_negative, number, positive

Seed: TypeAlias = int | tuple[int, ...]
# Mismatch scales a value by at least this factor, so that an extreme draw cannot change its sign.
_MIN_FACTOR = 1e-3
# The draw for a `Signal` is a factor, under the name of its field, and an offset, under that name with this.
_OFFSET = " offset"


@dataclass(frozen=True)
class Pelgrom:
    """Pelgrom's law: a relative mismatch of ``coefficient / sqrt(area)``. Use it as a value in `mismatch`.

    Parameters
    ----------
    coefficient, area
        In units that match, such as 0.02 µm and 4 µm² for a mismatch of 1%.
    unit
        If given, `area` is that of a device with this value, and each device's area is in proportion to its
        value. Otherwise all devices have the same area.
    """

    coefficient: float
    area: float
    unit: float | None = None

    def sigma(self, nominal: Array) -> Array:
        """The relative standard deviation of devices with these values."""
        area = np.asarray(positive(self.area, "Pelgrom.area"))
        if self.unit is not None:
            area = area * np.where(nominal, np.abs(nominal) / positive(self.unit, "Pelgrom.unit"), 1)
        return np.asarray(not_negative(self.coefficient, "Pelgrom.coefficient") / np.sqrt(area))


@dataclass(frozen=True, eq=False)
class Process:
    """The flaws to put on `net`, checked. The fields are the arguments of `fabricate`."""

    net: Network
    mismatch: Mapping[str, float | Pelgrom] = field(default_factory=dict)
    offsets: Mapping[str, float] = field(default_factory=dict)
    gradients: Mapping[str, float | Sequence[float]] = field(default_factory=dict)
    bits: int | None = None
    stuck: float = 0.0
    stuck_at: float | Sequence[float] | None = None
    dead: float = 0.0
    swing: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.net, Network):
            raise ValueError(
                f"expected a Network first, got {self.net!r:.80}; a chip of a design is design.at(seed=...), "
                "or design.with_errors(fabricate(design.net, ...))"
            )
        self.net.require_runnable()
        names = [*self.net.couplings, *given_parameters(self.net), "input"]
        for option in ("mismatch", "offsets", "gradients"):
            if not isinstance(table := getattr(self, option), Mapping):
                raise ValueError(f"{option}: expected a dict such as {{{names[0]!r}: 0.02}}, got {table!r}")
            if unknown := [name for name in table if name not in names]:
                raise ValueError(f"{option}: {unknown[0]!r} is none of {', '.join(names)}")
            if changed := [name for name in table if overwritten(self.net.cell, name)]:
                raise ValueError(
                    f"{option}: the cell's __post_init__ overwrites {changed[0]!r}, and would overwrite each "
                    "drawn value too; store the result under another name"
                )
        if self.bits is not None and count(self.bits, "bits", 1) > 52:
            raise ValueError(f"bits: may be at most 52, got {self.bits}")
        share(share(self.stuck, "stuck") + share(self.dead, "dead"), "stuck + dead")
        if self.stuck_at is not None and not (self.stuck and np.size(self.stuck_at)):
            raise ValueError(f"stuck_at: needs one state or more, and stuck above 0; got {self.stuck_at!r}")
        swing = self.swing
        if swing is not None and (np.shape(swing) != (2,) or np.diff(finite(swing, "swing")) <= 0):
            raise ValueError(f"swing: expected (lowest, highest) of the state, got {swing!r}")
        self._check_varying()

    def _check_varying(self) -> None:
        """Refuse the flaws that have no meaning for a value that varies in time."""
        cell = self.net.cell
        couplings = [name for name in self.net.weights if products_of(cell, name)]
        for name in (*couplings, *signals(cell)):
            if isinstance(law := self.mismatch.get(name), Pelgrom) and law.unit is not None:
                raise ValueError(
                    f"mismatch[{name!r}]: varies in time, so its value cannot set a device's area; "
                    "leave out Pelgrom's unit"
                )
        for name in couplings:
            if name in self.offsets and name in cell.conductances:
                raise ValueError(
                    f"offsets[{name!r}]: an offset could make a conductance that varies in time negative; "
                    "use mismatch"
                )
            if self.bits and (len(products_of(cell, name)) > 1 or getattr(cell, f"{name}_gain").shape):
                raise ValueError(
                    f"bits: the weights of {name} vary in time in different ways, so they have no fixed "
                    "levels; only fixed weights, or fixed weights times one Signal, can be quantised"
                )

    @cached_property
    def base(self) -> Network:
        """The network whose values `draw` replaces. The offsets of varying weights are one more product."""
        varying = (name for name in self.offsets if products_of(self.net.cell, name))
        return functools.reduce(with_constant_product, varying, self.net)

    def chip(self, seed: Seed) -> Network:
        """The chip with this seed."""
        chip = _chip(self, self.draw([seed]), 0).made_from(self.net)
        vars(chip)["_drawn"] = self, seed
        return chip

    def draw(self, seeds: Sequence[Seed]) -> dict[str, Array]:
        """Draw the values that differ from the network's, one chip per seed along the second-to-last axis.

        Each name has its own random stream, so adding a flaw does not change the draws of the others.
        """
        net, values, varying = self.net, dict[str, Array](), signals(self.net.cell)
        for name in {*self.mismatch, *self.gradients, *self.offsets, *(net.weights if self.bits else ())}:
            if products_of(net.cell, name):
                values |= self._vary_products(name, seeds)
            elif name in varying:
                values[name] = self._vary(name, np.ones(net.size), seeds, offset=False)
                if name in self.offsets:
                    values[name + _OFFSET] = self._offset(name, (net.size,), seeds)
            elif name != "input":
                values[name] = self._vary(name, self._nominal(name), seeds)
        if "input" in {*self.mismatch, *self.gradients}:
            values["input_gain"] = self._vary("input", self._nominal("input_gain", 1.0), seeds, offset=False)
        if "input" in self.offsets:
            offsets = self._offset("input", (net.size,), seeds)
            values["input_offset"] = self._nominal("input_offset", 0.0) + offsets
        if self.swing is not None:
            values["swing_low"], values["swing_high"] = np.array(self.swing, float)
        if self.stuck or self.dead:
            chance, pick = np.stack([_generator("faults", s).random((2, net.size)) for s in seeds], axis=1)
            levels = self._stuck_levels[(pick * len(self._stuck_levels)).astype(int)]
            before, now = self._nominal("stuck", 0.0), (chance < self.stuck) | (chance >= 1 - self.dead)
            values["stuck"] = np.maximum(before, now)
            level = np.where(chance < self.stuck, levels, net.rest[0])
            values["stuck_at"] = np.where(before, self._nominal("stuck_at", 0.0), level)
        return values | ({"pace": self._recovery_rate} if "stuck" in values or "swing_low" in values else {})

    def _nominal(self, name: str, absent: float = math.nan) -> Array:
        net = self.net
        if name not in net.weights:
            parameters = dict(zip(net.cell.parameters, net.parameters, strict=True))
            return np.broadcast_to(parameters.get(name, absent), net.size)
        weights = net.weights[name].values
        if self.bits and weights.any():
            # One bit is the sign, if weights can have one.
            levels = 2 ** (self.bits - (name not in net.cell.conductances)) - 1
            step = np.abs(weights).max() / max(levels, 1)
            weights = step * (np.round(weights / step) if levels else np.sign(weights))
        return self._for_each_cell(weights)

    def _for_each_cell(self, weights: Array) -> Array:
        return weights if weights.ndim == 1 else np.broadcast_to(weights, (len(weights), self.net.size))

    @cached_property
    def _connections(self) -> dict[str, Connections]:
        return {n: Connections.of(self.net, n) for n in self.net.weights if products_of(self.net.cell, n)}

    def _vary_products(self, name: str, seeds: Sequence[Seed]) -> dict[str, Array]:
        """The fixed weights of a varying coupling. Each connection has one draw for all its products."""
        weights, places = self._connections[name]
        present = self._for_each_cell(weights.values)
        factors, axis = self._vary(name, present, seeds, offset=False), 0 if present.ndim == 2 else 1
        values = {p: factors.take(at, axis) * self._nominal(p)[..., None, :] for p, at in places.items()}
        if name in self.offsets:
            offsets = np.moveaxis(self._offset(name, present.shape, seeds) * present, 0, -2)
            values[products_of(self.base.cell, name)[-1]] = offsets
        return values

    def _vary(self, name: str, nominal: Array, seeds: Sequence[Seed], offset: bool = True) -> Array:
        change = np.zeros((len(seeds), *[1] * nominal.ndim))
        if (law := self.mismatch.get(name)) is not None:
            sigma = law.sigma(nominal) if isinstance(law, Pelgrom) else share(law, f"mismatch[{name!r}]")
            change = _normal(f"mismatch {name}", nominal.shape, seeds)
            change *= sigma
        if name in self.gradients:
            slope = self._gradient(name, seeds)
            if name in self.net.weights and nominal.ndim == 1:
                varying = self._connections.get(name)
                weights = varying.weights if varying else self.net.weights[name]
                slope = np.repeat(slope, np.diff(weights.matrix.indptr), axis=1)
            change = change + (1 + change) * (slope[:, None] if nominal.ndim == 2 else slope)
        values = aligned((*nominal.shape[:-1], len(seeds), nominal.shape[-1]))
        values[:] = np.moveaxis(np.maximum(change, _MIN_FACTOR - 1, out=change), 0, -2)
        values += 1
        values *= nominal[..., None, :]
        if offset and name in self.offsets:
            present = nominal[..., None, :] != 0 if name in self.net.weights else 1
            values += np.moveaxis(self._offset(name, nominal.shape, seeds), 0, -2) * present
            if must_not_be_negative(self.net, name):
                np.maximum(values, _MIN_FACTOR * nominal[..., None, :], out=values)
        return values

    def with_draws(self, cell: Cell, values: dict[str, Any]) -> Cell:
        """`cell` with the `values` from `draw`, which are in the shape of its network."""
        for name, signal in signals(cell).items():
            if name in values:
                offset = values.pop(name + _OFFSET, None)
                limited = offset is not None and must_not_be_negative(self.net, name)
                values[name] = _drawn_signal(signal, values[name], offset, limited, self.net.topology.layout)
        return altered(cell, values)

    def _offset(self, name: str, shape: tuple[int, ...], seeds: Sequence[Seed]) -> Array:
        sigma = np.float64(not_negative(self.offsets[name], f"offsets[{name!r}]"))
        return sigma * _normal(f"offset {name}", shape, seeds)

    def _gradient(self, name: str, seeds: Sequence[Seed]) -> Array:
        """For each chip and cell, the relative change from the centre of the die."""
        layout, change = self.net.topology.layout, finite(self.gradients[name], f"gradients[{name!r}]")
        if change.shape not in ((), (len(layout),)) or np.abs(change).sum() >= 2:
            raise ValueError(
                f"gradients[{name!r}]: expected a share below 2, or one for each axis of {layout}; "
                f"got {change}"
            )
        drawn = _normal(f"gradient {name}", (len(layout),), seeds)
        direction = np.ones_like(drawn) if change.ndim else drawn / np.linalg.norm(drawn, axis=1)[:, None]
        lengths = np.array(layout)[:, None] - 1
        places = (np.indices(layout).reshape(len(layout), -1) - lengths / 2) / np.maximum(lengths, 1)
        return np.asarray(np.einsum("ca,an->cn", change * direction, places))

    @cached_property
    def _stuck_levels(self) -> Array:
        choices = self.stuck_at, self.swing, (-1, 1) if self.net.cell.binary else None
        levels = next((choice for choice in choices if choice is not None), None)
        if levels is None and self.stuck:
            raise ValueError("stuck: give stuck_at, the state or states at which cells stick, or give swing")
        return finite(0 if levels is None else levels, "stuck_at").ravel()

    @cached_property
    def _recovery_rate(self) -> Array:
        """How fast a state returns to its limit: the rate at rest, but at least 1 (1e6/s if physical)."""
        slope = self.net.at(0.0).evaluate(self.net.cell.equation.own_slopes[:1])[0]
        least = 1e6 if self.net.cell.physical else 1.0
        return np.array(max(np.nan_to_num(np.abs(slope).max(), posinf=0), least))


def must_not_be_negative(net: Network, name: str) -> bool:
    """Whether the network refuses a negative value for the coupling or parameter `name`."""
    cell = net.cell
    try:
        if name not in net.weights:
            cell.replace(**{name: -1.0})
    except ValueError:
        return True
    return name in (*cell.conductances, *cell.delays.values())


def _drawn_signal(
    signal: Signal, factor: Array, offset: Array | None, limited: bool, layout: Shape
) -> Signal:
    """``signal * factor + offset``. If it is `limited`, the offset cannot make it negative."""
    scale, shift = sympy.Dummy(real=True), sympy.Dummy(real=True)
    # On a graph that represents an image, the signal may have the image's shape.
    shape = layout if len(signal.shape) > factor.ndim else factor.shape
    expr, operands = signal.expr * scale, {**signal.operands, scale: factor.reshape(shape)}
    if offset is not None:
        expr, operands[shift] = expr + shift, offset.reshape(shape)
    return Signal.of(
        sympy.Max(expr, _MIN_FACTOR * signal.expr, evaluate=False) if limited else expr, operands
    )


def share(value: Any, name: str) -> float:
    """`value` as a number from 0 to 1."""
    if not 0 <= (found := number(value, name)) <= 1:
        raise ValueError(f"{name}: must lie between 0 and 1, as 0.02 does for 2%; got {found:g}")
    return found


def _generator(purpose: str, seed: Seed) -> np.random.Generator:
    words = [count(word, "seed") for word in (seed if isinstance(seed, tuple | list) else (seed,))]
    return np.random.Generator(np.random.SFC64([zlib.crc32(purpose.encode()), *words]))


def _normal(purpose: str, shape: tuple[int, ...], seeds: Sequence[Seed]) -> Array:
    """Standard normal float32 numbers up to 5.7, by the Box-Muller method, one row for each seed."""
    size = math.prod(shape)
    pairs = np.empty((len(seeds), 2, -(-size // 2)), np.float32)
    for row, seed in zip(pairs, seeds, strict=True):
        _generator(purpose, seed).random(out=row, dtype=np.float32)
    radius, angle = np.sqrt(-2 * np.log(1 - pairs[:, 0])), pairs[:, 1] * np.float32(2 * np.pi)
    np.cos(angle, out=pairs[:, 0])
    np.sin(angle, out=pairs[:, 1])
    pairs *= radius[:, None]
    return pairs.reshape(len(seeds), -1)[:, :size].reshape(len(seeds), *shape)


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
    """Draw one imperfect chip of `net`, and return it as an ordinary `Network`.

    The keys of `mismatch`, `offsets` and `gradients` are parameters of the cell, couplings, delays such as
    ``"inhibition_delay"``, or ``"input"``. A value that varies in time keeps one factor and one offset.

    Parameters
    ----------
    mismatch
        Relative standard deviations, or `Pelgrom` laws. Each cell and each weight is drawn separately.
    seed
        The same seed gives the same chip. Without one, each call gives a new chip.
    offsets
        Absolute standard deviations, in the value's own unit.
    gradients
        The relative change from one edge of the die to the other: along each axis, or one number for a
        direction that is drawn for each chip.
    bits
        Quantise each coupling's weights to this many bits, including any sign bit. Full scale is the largest.
    stuck, stuck_at
        The probability that a cell is stuck, and the state at which it sticks, or several to draw from. The
        default states are the ends of `swing`, or ±1 for a Chua-Yang cell.
    dead
        The probability that a cell is stuck at its resting state.
    swing
        The lowest and highest values that the first state can reach.

    Examples
    --------
    >>> from cnnsim import Shunting
    >>> net = Network(Shunting(), Lattice((8, 8)), inhibition=np.ones((3, 3)))
    >>> fabricate(net, {"inhibition": 0.02, "decay": 0.05}, seed=1).cell.decay.shape
    (8, 8)
    """
    process = Process(net, mismatch or {}, offsets or {}, gradients or {}, bits, stuck, stuck_at, dead, swing)
    return process.chip(secrets.randbits(64) if seed is None else seed)


def drawn_from(chip: Network) -> tuple[Process, Seed] | None:
    """The process and the seed of this very network, if `fabricate` returned it."""
    found: tuple[Process, Seed] | None = vars(chip).get("_drawn")
    return found


def _chip(process: Process, values: dict[str, Array], k: int) -> Network:
    net = process.base
    own = {name: value[..., k, :] if value.ndim else value for name, value in values.items()}
    weights = {name: w.with_values(own.pop(name)) if name in own else w for name, w in net.weights.items()}
    cell = process.with_draws(net.cell, {name: net.shaped(value) for name, value in own.items()})
    return Network(cell, net.topology, **weights)


def side_by_side(process: Process, seeds: Sequence[Seed]) -> Network:
    """The chips of `seeds` as one network, with the cells of each chip in turn."""
    net, values, count = process.base, process.draw(seeds), len(seeds)
    if count == 1:
        return _chip(process, values, 0)
    # A boundary cell takes the mean parameters of its chip, and only `join` gives each chip its own.
    lattice = net.topology
    if (
        not isinstance(lattice, Lattice)
        or len(net.shape) == 3
        or (lattice.clamps and _sent_fields(_chip(process, values, 0).cell) & values.keys())
    ):
        return join([_chip(process, values, k) for k in range(count)])

    # Uncoupled layers of one lattice run about three times as fast as the sparse matrix that `join` makes.
    stack = Lattice((count, *net.shape), lattice.boundary)
    weights: dict[str, Weights] = {}
    for name, old in net.weights.items():
        assert isinstance(old, Stencil)
        new = values.pop(name, None)
        if new is None:
            new = old.values if old.uniform else np.tile(old.values, count)
        offsets = np.pad(old.offsets, ((0, 0), (1, 0)))
        weights[name] = Stencil(stack, offsets, new.reshape(len(new), -1 if len(new) else 1))
    tile = functools.partial(tiled, net, stack.shape)
    cell = net.cell.with_parameters({n: tile(v) for n, v in net.cell.parameters.items() if v.ndim}, tile)
    drawn = {name: value.reshape(stack.shape) if value.ndim else value for name, value in values.items()}
    return Network(process.with_draws(cell, drawn), stack, **weights)


def _sent_fields(cell: Cell) -> set[str]:
    """The fields on which the signal of a virtual cell depends."""
    exprs = sympy.Tuple(*cell.equation.sends, *cell.equation.rest)
    return {symbol.name.partition("_operand")[0].removesuffix(INITIAL) for symbol in exprs.free_symbols}
