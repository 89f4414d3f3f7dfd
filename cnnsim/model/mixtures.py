"""Two types of cell, or two neighbourhoods, in one array (Pontecorvo 1998, figs. 3.3 and 3.4)."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import sympy
from numpy.typing import ArrayLike

from cnnsim import memory
from cnnsim.model.activations import Expr
from cnnsim.model.cell import Cell
from cnnsim.model.cells import Parameter
from cnnsim.model.domains import limits_of
from cnnsim.model.factory import ClassPlan, cell_class
from cnnsim.model.fields import attributes, rebuilt
from cnnsim.model.lattice import Lattice
from cnnsim.model.tracing import as_list, call_by_name
from cnnsim.model.values import Array, finite, frozen

_SIDES = ("first", "second")
# No state comes near this, and float32 can hold it.
_FAR = 1e30


@dataclasses.dataclass(frozen=True)
class Mixed(Cell):
    """The cell that `mix_cells` makes. Its fields have the prefixes ``first_`` and ``second_``."""

    #: 1 for a cell of the second type, and otherwise 0.
    where: Parameter = 0.0

    kinds: ClassVar[tuple[type[Cell], ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for side, part in zip(_SIDES, self._parts(), strict=True):
            part.__post_init__()
            vars(self).update(_prefixed(side, part))

    def _parts(self) -> list[Cell]:
        """The two cells, made without their checks, since their fields may be symbols."""
        own = attributes(self)
        return [rebuilt(kind, _unprefixed(side, own)) for side, kind in zip(_SIDES, self.kinds, strict=True)]

    def replace(self, **changes: Any) -> Cell:
        pairs = zip(_SIDES, self._parts(), strict=True)
        first, second = (part.replace(**_unprefixed(side, changes)) for side, part in pairs)
        return _mixed(first, second, changes.get("where", self.where)) if changes else self

    def _call(self, part: Cell, method: str, symbols: dict[str, Expr]) -> list[Expr]:
        """Call a method of `part` with the states renamed to those of `part`."""
        own = {name: symbols[name] for name in ("u", *part.couplings) if name in symbols}
        states = zip(part.states, self.states, strict=False)
        own |= {theirs: symbols[ours] for theirs, ours in states if ours in symbols}
        return as_list(call_by_name(getattr(part, method), own))

    def _select(self, first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr]:
        """Each cell's own expressions. The shorter list is filled with zeros."""
        pairs = itertools.zip_longest(as_list(first), as_list(second), fillvalue=sympy.S.Zero)
        return [a if a == b else sympy.Piecewise((b, self.where > 0.5), (a, True)) for a, b in pairs]

    def rate(self, **symbols: Expr) -> list[Expr]:
        # In cells of a type that lacks a state, that state decays and affects nothing.
        pulls = (sympy.sin(symbols[name]) if name in self.angles else symbols[name] for name in self.states)
        spare = [-pull * (1e6 if self.physical else 1) for pull in pulls]
        rates = (self._call(p, "rate", symbols) + spare[len(p.states) :] for p in self._parts())
        # Each term gets its own Piecewise, because residuals are measured against the largest term.
        totals = []
        for pair in zip(*rates, strict=True):
            terms = (sympy.Add.make_args(sympy.expand_mul(rate)) for rate in pair)
            totals.append(sympy.Add(*self._select(*terms)))
        return totals

    def output(self, **symbols: Expr) -> list[Expr]:
        return self._select(*(self._call(part, "output", symbols) for part in self._parts()))

    def send(self, **symbols: Expr) -> list[Expr]:
        parts, rows, states = self._parts(), [], as_list([symbols[name] for name in self.states])
        sends = [dict(zip(p.couplings, self._call(p, "send", symbols), strict=True)) for p in parts]
        for part, own, other in zip(parts, sends, sends[::-1], strict=True):
            (output,) = self._call(part, "output", {name: symbols[name] for name in self.states})
            # All cells have an input, so a coupling that carries nothing else is the same from both types.
            inputs = {c: e for c, e in other.items() if not e.has(*states)}
            rows.append([(inputs | own).get(name, output) for name in self.couplings])
        return self._select(*rows)

    def rest(self) -> list[Expr]:
        return self._select(*(self._call(part, "rest", {}) for part in self._parts()))

    @property
    def limits(self) -> dict[str, tuple[Any, Any]]:  # type: ignore[override]
        """Each type's limits, which are moved far away in the cells of the other type.

        A Piecewise would be plainer, but a limit stands in a condition, where SymPy rewrites it.
        """
        found: dict[str, tuple[list[Expr], list[Expr]]] = {}
        for part, way in zip(self._parts(), (1, -1), strict=True):
            for m, low, high in limits_of(part):
                away = _FAR * sympy.Max(0, way * (2 * sympy.sympify(self.where) - 1), evaluate=False)
                lows, highs = found.setdefault(self.states[m], ([], []))
                lows += [] if low is None else [low - away]
                highs += [] if high is None else [high + away]
        return {
            name: (
                sympy.Max(*lows, evaluate=False) if lows else None,
                sympy.Min(*highs, evaluate=False) if highs else None,
            )
            for name, (lows, highs) in found.items()
        }

    def check_input(self, u: Array) -> None:
        second = np.ravel(self.where) > 0.5
        for k, part in enumerate(self._parts()):
            if (own_input := u.ravel()[second == k] if u.size == second.size else u).size:
                part.check_input(own_input)


def _prefixed(side: str, cell: Cell) -> dict[str, Any]:
    return {f"{side}_{name}": value for name, value in attributes(cell).items()}


def _unprefixed(side: str, values: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(f"{side}_"): v for name, v in values.items() if name.startswith(f"{side}_")}


def _mixed(first: Cell, second: Cell, where: Any) -> Cell:
    kinds: Any = type(first), type(second)
    values = {"where": frozen(where, "where")} | _prefixed("first", first) | _prefixed("second", second)
    mixed: Cell = rebuilt(cell_class(Mixed, _plan, *kinds), values)
    return mixed


def _plan(*kinds: type[Cell]) -> ClassPlan:
    fields, delays = [], dict[str, str]()
    for side, kind in zip(_SIDES, kinds, strict=True):
        for field in dataclasses.fields(kind):
            default = None if field.default is dataclasses.MISSING else field.default
            copied = dataclasses.field(default=default, init=field.init)
            fields.append((f"{side}_{field.name}", field.type, copied))
        delays |= {coupling: f"{side}_{name}" for coupling, name in kind.delays.items()}
    first, second = kinds
    longer = max(kinds, key=lambda kind: len(kind.states))
    shared = {
        "kinds": kinds,
        "states": longer.states,
        "couplings": tuple(dict.fromkeys(first.couplings + second.couplings)),
        "conductances": tuple(dict.fromkeys(first.conductances + second.conductances)),
        "delays": delays,
        "physical": first.physical,
    }
    # A class's attributes are part of a checkpoint's fingerprint, and version 1 has no empty ones of these.
    optional = {"angles": longer.angles, "distributions": {**first.distributions, **second.distributions}}
    return ClassPlan(fields, shared | {name: value for name, value in optional.items() if value})


def _mask(where: ArrayLike) -> Array:
    mask = finite(where, "where")
    if (others := mask[(mask != 0) & (mask != 1)]).size:
        raise ValueError(f"where: expected True or False for each cell, got {others[0]:g}")
    return mask


def mix_cells(first: Cell, second: Cell, where: ArrayLike) -> Cell:
    """A cell that is `second` where the Boolean map `where` is true, and `first` elsewhere.

    It has the couplings of both. Each cell receives through the couplings of its own type. On the others it
    sends its output, or its input if they carry only inputs. Virtual cells are of the more common type.

    Examples
    --------
    >>> from cnnsim import ChuaYang, Network, Shunting, settle
    >>> cell = mix_cells(Shunting(decay=4), ChuaYang(bias=0.5), [False, True])
    >>> settle(Network(cell, Lattice(2), feedback=[1, 0, 0]), 1.0).state
    array([0.25, 0.75])
    """
    mask = _mask(where)
    for side, cell in zip(_SIDES, (first, second), strict=True):
        if not isinstance(cell, Cell):
            raise ValueError(f"{side}: expected a cell such as Shunting(), got {cell!r:.60}")
        _ = cell.equation
        if type(cell).pinned is not Cell.pinned:
            raise ValueError(f"{side}: may have stuck cells; mix the cells first, then fabricate the network")
    if first.physical != second.physical:
        raise ValueError(
            "mix_cells: one cell is in volts and seconds and the other is normalised; convert one"
        )
    for ours, theirs in zip(first.states, second.states, strict=False):
        if (ours in first.angles) != (theirs in second.angles):
            raise ValueError(
                f"mix_cells: {ours} and {theirs} share a place in the state, and only one is an angle; "
                "put the states in an order in which the angles match"
            )
    for name in set(first.couplings) & set(second.couplings):
        delays = [getattr(cell, cell.delays[name]) if name in cell.delays else 0 for cell in (first, second)]
        if (forms := [cell.distributions.get(name) for cell in (first, second)])[0] != forms[1]:
            raise ValueError(
                f"mix_cells: {name} can have one distribution of delays, got {forms}; rename one"
            )
        if not np.array_equal(delays[0], delays[1]):
            raise ValueError(
                f"mix_cells: {name} can have one delay, got {delays[0]} and {delays[1]}; rename one"
            )
    return _mixed(first, second, mask)


def mix_kernels(first: ArrayLike, second: ArrayLike, where: ArrayLike) -> Array:
    """A kernel for each cell: `second` where the Boolean map `where` is true, and `first` elsewhere.

    The kernels may differ in size. `where` has the lattice's shape.

    Examples
    --------
    >>> mix_kernels(2, [1, 0, 1], [False, True])
    array([[0., 2., 0.],
           [1., 0., 1.]])
    """
    mask = _mask(where)
    if not 1 <= mask.ndim <= 3:
        raise ValueError(f"where: expected a map with the lattice's shape, got shape {mask.shape}")
    lattice = Lattice(mask.shape)
    kernels = [lattice.connect(k, side).kernel for side, k in zip(_SIDES, (first, second), strict=True)]
    box = np.maximum(*(kernel.shape[-mask.ndim :] for kernel in kernels))
    memory.require(8 * mask.size * int(box.prod()), "a kernel for each cell", "use a smaller array or kernel")

    def widened(kernel: Array) -> Array:
        margins = [0] * (kernel.ndim - mask.ndim) + [*(box - kernel.shape[-mask.ndim :]) // 2]
        return np.pad(kernel, [(margin, margin) for margin in margins])

    return np.where(mask.reshape(mask.shape + (1,) * mask.ndim), widened(kernels[1]), widened(kernels[0]))
