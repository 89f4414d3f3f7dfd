"""Gives any cell delays on its couplings, and weights that vary in time.

A weight that varies is a sum of fixed weights, each times a gain. Each such product is an ordinary coupling,
and the gains and delays are fields of the cell. So whatever can vary a parameter can vary them too.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from cnnsim.model.activations import Expr
from cnnsim.model.cell import Cell
from cnnsim.model.distributions import Distribution
from cnnsim.model.factory import ClassPlan, cell_class
from cnnsim.model.fields import attributes, rebuilt, signals
from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Lattice
from cnnsim.model.signals import Frames, Modulated, Signal
from cnnsim.model.tracing import as_sequence, call_by_name
from cnnsim.model.values import Array, frozen

#: The most products in one coupling. Each adds to the time that the equation takes to compile.
MOST_PRODUCTS = 64


class Timed(Cell):
    """A cell of the class `plain_class`, with the fields ``<coupling>_delay`` and ``<product>_gain``."""

    plain_class: ClassVar[type[Cell]]
    #: For each coupling whose weights vary, the couplings that are its products. The first has its name.
    weight_products: ClassVar[Mapping[str, tuple[str, ...]]]
    #: The couplings that were given a delay, each with its distribution for a mean of 1, or None.
    delay_forms: ClassVar[Mapping[str, Distribution | None]]
    timing_fields: ClassVar[tuple[str, ...]]

    @property
    def untimed(self) -> Cell:
        """The cell without the added delays and gains."""
        return rebuilt(
            self.plain_class, {n: v for n, v in attributes(self).items() if n not in self.timing_fields}
        )

    def replace(self, **changes: Any) -> Cell:
        added = {name: _checked(changes.pop(name, getattr(self, name)), name) for name in self.timing_fields}
        return rebuilt(type(self), attributes(self.untimed.replace(**changes)) | added)


class Gained(Timed):
    """A `Timed` cell that has gains."""

    def _with_totals(self, symbols: dict[str, Expr]) -> dict[str, Expr]:
        for name, products in self.weight_products.items():
            symbols[name] = sum([getattr(self, f"{p}_gain") * symbols.pop(p) for p in products])
        return symbols

    def rate(self, **symbols: Expr) -> Any:
        return call_by_name(self.untimed.rate, self._with_totals(symbols))

    def noise_sources(self, **symbols: Expr) -> Any:
        return call_by_name(self.untimed.noise_sources, self._with_totals(symbols))

    def send(self, **symbols: Expr) -> list[Expr]:
        sends = zip(
            self.untimed.couplings, as_sequence(call_by_name(self.untimed.send, symbols)), strict=True
        )
        by_name = {
            product: send for name, send in sends for product in self.weight_products.get(name, [name])
        }
        return [by_name[name] for name in self.couplings]


def _plan(
    plain: type[Cell], counts: tuple[tuple[str, int], ...], delays: tuple[tuple[str, Any], ...]
) -> ClassPlan:
    products = {name: (name, *(f"{name}_{k}" for k in range(1, count))) for name, count in counts}
    added = (*(f"{p}_gain" for ps in products.values() for p in ps), *(f"{n}_delay" for n, _ in delays))
    if clashes := {field.name for field in dataclasses.fields(plain)} & set(added):
        raise ValueError(f"{plain.__name__}.{clashes.pop()}: the network needs this name; rename the field")

    def for_products(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {p: v for name, v in by_name.items() for p in products.get(name, [name]) if v is not None}

    shared = {
        "plain_class": plain,
        "weight_products": products,
        "delay_forms": dict(delays),
        "timing_fields": added,
        "couplings": (*plain.couplings, *(p for ps in products.values() for p in ps[1:])),
        "delays": for_products({**plain.delays, **{name: f"{name}_delay" for name, _ in delays}}),
        "distributions": for_products(dict(delays)),
    }
    return ClassPlan([(name, float, 0.0) for name in added], shared, plain.__name__, (plain,))


def _checked(value: Any, name: str) -> Any:
    if callable(value):
        return Signal(value)
    array = frozen(value, name)
    return array if array.ndim else float(array)


def timed(cell: Cell, gains: Mapping[str, list[Signal]], delays: Mapping[str, Any]) -> Cell:
    """`cell` with these gains and delays in place of any that it has. An empty list removes the gains."""
    return cell.beneath_flaws(functools.partial(_timed, gains=gains, delays=delays))


def _timed(cell: Cell, gains: Mapping[str, list[Signal]], delays: Mapping[str, Any]) -> Cell:
    products, forms = (cell.weight_products, dict(cell.delay_forms)) if isinstance(cell, Timed) else ({}, {})
    values, cell = attributes(cell), cell.untimed if isinstance(cell, Timed) else cell
    counts = {name: len(parts) for name, parts in {**products, **gains}.items() if parts}
    for name, parts in gains.items():
        values |= {f"{name}_{k}_gain" if k else f"{name}_gain": gain for k, gain in enumerate(parts)}
    for name, delay in delays.items():
        if name not in cell.couplings:
            raise ValueError(f"delays: {name!r} is none of the couplings {list(cell.couplings)}")
        spread = isinstance(delay, Distribution)
        forms[name] = delay.with_mean(1.0) if spread else None
        values[f"{name}_delay"] = _checked(delay.mean if spread else delay, f"delays[{name!r}]")
    if not counts and not forms:
        return cell
    plain: Any = type(cell)
    in_order = (tuple(sorted(table.items())) for table in (counts, forms))
    kind = cell_class(Gained if counts else Timed, _plan, plain, *in_order)
    found: Cell = rebuilt(kind, attributes(cell) | {name: values[name] for name in kind.timing_fields})
    return found


def products_of(cell: Cell, coupling: str) -> tuple[str, ...]:
    """The couplings into which a coupling's varying weights were split; none if they are fixed."""
    nominal = cell.nominal
    return nominal.weight_products.get(coupling, ()) if isinstance(nominal, Timed) else ()


def with_timing(
    cell: Cell, topology: Any, weights: Mapping[str, Any], delays: Mapping[str, Any]
) -> tuple[Cell, dict[str, Any]]:
    """The cell and the fixed weights that stand for these `delays`, and for any `weights` that vary."""
    if not isinstance(delays, Mapping):
        raise ValueError(
            f"delays: expected a dict such as {dict.fromkeys(cell.couplings[:1], 1.0)}, got {delays!r:.60}"
        )
    found = {
        name: _separated(value, topology, name)
        for name, value in weights.items()
        if callable(value) or isinstance(value, Modulated)
    }
    if found or delays:
        cell = timed(cell, {name: [gain for _, gain in parts] for name, parts in found.items()}, delays)
    fixed = dict(weights)
    for name, parts in found.items():
        fixed |= zip(products_of(cell, name), (part for part, _ in parts), strict=True)
    return cell, fixed


def _separated(weights: Any, topology: Any, name: str) -> list[tuple[Any, Signal]]:
    """Fixed weights, as `Network` takes them, and their gains, which add up to the varying `weights`."""
    if isinstance(weights, Modulated):
        if weights.gain.shape:
            raise ValueError(f"{name}: a graph's weights take a Signal with one value, got {weights.gain!r}")
        return [weights]
    signal = Signal(weights)
    if signal.shape and not isinstance(topology, Lattice | Nodes):
        raise ValueError(f"{name}: on a graph, use a Signal with one value, or 'attribute' * Signal(...)")
    found = signal.products()
    if found is None or len(found) > MOST_PRODUCTS:
        found = _entry_by_entry(signal, topology, name)
    # The first keeps the coupling's name, and with it any check that its weights are not negative.
    return sorted(found, key=lambda product: product[0].min() < 0)


def _entry_by_entry(signal: Signal, topology: Lattice | Nodes, name: str) -> list[tuple[Array, Signal]]:
    """One product for each place in a kernel, or for each column of a matrix, with a gain for each cell."""
    # This refuses a shape that does not fit.
    topology.connect(signal(0.0), name)
    lattice, shape = isinstance(topology, Lattice), signal.shape
    box = shape[-len(topology.shape) :]
    places = list(np.ndindex(box))
    if isinstance(frames := signal.operands.get(signal.expr), Frames):
        places = [place for place in places if frames.values[..., *place].any()] or places[:1]
    if len(places) > MOST_PRODUCTS:
        raise ValueError(
            f"{name}: {len(places)} weights into each cell may vary separately, and the limit is "
            f"{MOST_PRODUCTS}; write them as a sum of fixed weights times signals, as in kernel * Signal(...)"
        )
    found = []
    for place in places:
        fixed = np.zeros(box if lattice else shape)
        fixed[..., *place] = 1
        found.append((fixed, signal.mapped(functools.partial(_entry, shape, place))))
    return found


def _entry(shape: tuple[int, ...], place: tuple[int, ...], values: Array) -> Array:
    index: Any = (..., *place)
    return np.asarray(np.broadcast_to(values, shape)[index]) if values.ndim else values


def given_parameters(net: Any) -> list[str]:
    """The cell's parameters, with each `Signal` under the name of its field, and without any gains."""
    cell, fields = net.cell, [field.name for field in dataclasses.fields(net.cell)]
    gains = {f"{product}_gain" for name in net.weights for product in products_of(cell, name)}
    constant = [name for name in cell.parameters if name in fields or hasattr(cell, name)]
    return constant + [name for name in signals(cell) if name in fields and name not in gains]
