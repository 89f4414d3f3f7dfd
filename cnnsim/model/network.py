"""A cell, a topology and the weights between the cells."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import sympy
from numpy.typing import ArrayLike

from cnnsim.model.activations import Expr
from cnnsim.model.cell import Cell
from cnnsim.model.fields import signals
from cnnsim.model.graph import Nodes, Wiring, read_graph
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.signals import Modulated
from cnnsim.model.timing import products_of, timed, with_timing
from cnnsim.model.values import Array, Shape, finite, frozen

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Weights: TypeAlias = Stencil | Wiring


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Network:
    """An array of identical cells, whose parameters and weights may differ from cell to cell.

    Parameters
    ----------
    cell
        The equation and its parameters.
    topology
        A `Lattice`, or any networkx graph; an edge ``j → i`` means that ``j`` acts on ``i``.
    **couplings
        Weights for the couplings that the cell declares; one left out is zero. On a lattice each is a
        kernel (a picture of the neighbourhood, row 0 north). On a graph each names an edge attribute or
        is one weight for all edges. Weights that vary in time are a `Signal`, such as
        ``kernel * Signal("1 + cos(t)/2")``, `Frames`, or a function of time.
    delays
        For some couplings, how late each cell receives its neighbour sum: a number, one for each cell, a
        `Signal`, `Frames`, a function of time, or a distribution such as `GammaDelay`. Each becomes the
        cell's field ``<coupling>_delay``.

    Notes
    -----
    Inside cnnsim a state is *packed*: an array of shape ``(states, size)``, relative to the cell's
    resting state.

    Examples
    --------
    >>> from cnnsim import Shunting
    >>> Network(Shunting(decay=0.1), Lattice(50), inhibition=[1, 0, 0]).shape
    (50,)
    """

    cell: Cell
    topology: Lattice | Nodes
    #: The fixed weights. Those that vary are sums of these times gains, which are fields of the cell.
    weights: Mapping[str, Weights]
    #: The cell's parameters in order, each one number or flat with one per cell.
    parameters: tuple[Array, ...]
    #: The delay of each coupling that has one: a float, a flat array, a `Signal` or a distribution.
    delays: Mapping[str, Any]

    def __init__(self, cell: Cell, topology: Any, *, delays: Any = None, **couplings: Any) -> None:
        if not isinstance(cell, Cell):
            raise ValueError(f"Network.cell: expected a cell such as Shunting(), got {cell!r}")
        kind = type(cell).__name__
        if unknown := [name for name in couplings if name not in cell.couplings]:
            raise ValueError(f"{kind} has no coupling {unknown[0]!r}; it has {list(cell.couplings)}")
        cell, couplings = with_timing(cell, topology, couplings, {} if delays is None else delays)
        cell = cell.in_use()
        _ = cell.equation
        if hasattr(topology, "adjacency"):
            topology, couplings = read_graph(topology, couplings)
        elif not isinstance(topology, Lattice | Nodes):
            raise ValueError(
                f"Network.topology: expected a Lattice or a networkx graph, got {topology!r:.60}"
            )
        weights = {name: topology.connect(couplings.get(name), name) for name in cell.couplings}
        for name in cell.conductances:
            if (least := weights[name].values.min(initial=0)) < 0:
                raise ValueError(f"{name}: weights are conductances and cannot be negative, got {least:g}")
        for clamp in topology.clamps:
            if np.size(clamp.state) not in (1, len(cell.states)):
                raise ValueError(f"Clamp.state: {kind} has {len(cell.states)} state(s), got {clamp.state}")
        vars(self).update(cell=cell, topology=topology, weights=weights)
        vars(self)["parameters"] = tuple(self.per_cell(v, f"{kind}.{n}") for n, v in cell.parameters.items())
        vars(self)["delays"] = self._delays()
        for m, low, high in self.limits:
            if (low >= high).any():
                name, k = cell.states[m], np.argmax(low >= high)
                ends = (np.broadcast_to(end + self.rest[m], self.size)[k] for end in (low, high))
                raise ValueError(
                    f"{kind}.limits: the low limit of {name} must be below the high one, got "
                    + " and ".join(f"{end:g}" for end in ends)
                )

    @classmethod
    def from_matrices(cls, cell: Cell, *, delays: Any = None, **matrices: Any) -> "Network":
        """Build from dense or sparse matrices in which ``W[i, j]`` is the effect of cell ``j`` on ``i``."""
        first = next((w for w in matrices.values() if w is not None), None)
        first = first(0.0) if callable(first) else first.weights if isinstance(first, Modulated) else first
        shape = getattr(first, "shape", None) or (() if first is None else finite(first, "matrix").shape)
        if len(shape) != 2 or not shape[0]:
            raise ValueError(f"from_matrices: expected at least one square matrix, got shape {shape}")
        return cls(cell, Nodes(range(shape[0]), shape[:1]), delays=delays, **matrices)

    def replace(self, **changes: Any) -> "Network":
        """A copy with other values for some of the cell's fields, other weights, or other ``delays``."""
        self.require_runnable()
        for_nominal = {
            name: value
            for name, value in changes.items()
            if hasattr(self.nominal.cell, name) or name in (*self.weights, "delays")
        }
        # New weights replace all products of the old ones, with their gains.
        fresh = [n for n in self.weights if n in changes and not isinstance(changes[n], Stencil | Wiring)]
        gone = {name: products for name in fresh if (products := products_of(self.cell, name))}
        dropped, delays = [p for products in gone.values() for p in products[1:]], changes.pop("delays", None)
        weights = {name: changes.pop(name, old) for name, old in self.weights.items() if name not in dropped}
        fields = [field.name for field in dataclasses.fields(self.cell)]
        if unknown := [name for name in changes if name not in fields]:
            names = ", ".join([*fields, *weights]) or "it has neither"
            raise ValueError(
                f"replace: {unknown[0]!r} is none of the cell's dataclass fields or couplings: {names}"
            )
        cell = self.cell.replace(**changes)
        cell = timed(cell, {name: [] for name in gone}, {}) if gone else cell
        copy = Network(cell, self.topology, delays=delays, **weights)
        return copy if self.nominal is self else copy.made_from(self.nominal.replace(**for_nominal))

    @property
    def nominal(self) -> "Network":
        """The network as it was before `hardware.fabricate`. Circuits are sized for it, not for a chip."""
        nominal: Network = vars(self).get("_nominal", self)
        return nominal

    def made_from(self, nominal: "Network") -> "Network":
        """Record that this new network is a fabricated chip of `nominal`, and return it."""
        vars(self)["_nominal"] = nominal.nominal
        return self

    @cached_property
    def shape(self) -> Shape:
        """The lattice's shape, or the number of cells in a graph."""
        return self.topology.shape

    @cached_property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @property
    def couplings(self) -> list[str]:
        """The names of the couplings. One that varies in time may have several entries in `weights`."""
        added = {product for name in self.weights for product in products_of(self.cell, name)[1:]}
        return [name for name in self.weights if name not in added]

    @cached_property
    def varying(self) -> tuple[Expr, ...]:
        """The symbols of the parameters that vary in time. See `at`."""
        return self.cell.equation.varying

    @cached_property
    def varies(self) -> bool:
        """Whether a parameter or weight varies in time. A delay that varies does not count."""
        equation = self.cell.equation
        return bool(self.varying) and sympy.Tuple(*equation.rates, *equation.sends).has(*self.varying)

    def at(self, t: float) -> "Network":
        """A snapshot of the weights and parameters at the time `t`, for `matrix`, `graph` and `output`.

        It cannot be run or changed, since its cell and its delays still hold their functions of time.
        """
        if not self.varying:
            return self
        values = dict(zip(self.cell.parameters, self.parameters, strict=True))
        for name, function in self.cell.functions.items():
            label = f"{type(self.cell).__name__}.{name.partition('_operand')[0]} at t = {t:g}"
            values[name] = self.per_cell(function(t), label).copy()
        held = object.__new__(Network)
        vars(held).update(vars(self), parameters=tuple(values.values()), varying=(), varies=False)
        vars(held)["held_at"] = t
        return held

    @property
    def held_at(self) -> float | None:
        """The time given to `at`, if this network is its result."""
        t: float | None = vars(self).get("held_at")
        return t

    def require_runnable(self) -> None:
        """Raise ``ValueError`` if this is a snapshot from `at`."""
        if self.held_at is not None:
            raise ValueError(
                f"net.at({self.held_at:g}) is a snapshot for matrix, graph and output; for a constant "
                "network, give the values of the signals at that time, as in net.replace(decay=signal(t))"
            )

    def _delays(self) -> dict[str, Any]:
        cell, found = self.cell, dict[str, Any]()
        for name, expr in zip(cell.couplings, cell.equation.delays, strict=True):
            if expr.has(*cell.equation.varying):
                if name in cell.distributions:
                    raise ValueError(
                        f"{cell.delays[name]}: the mean of a distributed delay cannot vary in time"
                    )
                found[name] = signals(cell)[cell.delays[name]]
            elif expr != 0 and (values := self.evaluate((expr,))[0]).any():
                delay = values if np.ptp(values) else float(values.flat[0])
                found[name] = form.with_mean(delay) if (form := cell.distributions.get(name)) else delay
        return found

    @cached_property
    def state_delays(self) -> Mapping[str, Any]:
        """The `delays` of the couplings that carry states. The others do nothing if the input is constant."""
        recurrent = dict(zip(self.weights, self.cell.equation.recurrent, strict=True))
        return {n: delay for n, delay in self.delays.items() if recurrent[n] and self.weights[n].values.any()}

    def require_undelayed(self, caller: str, remedy: str = "use simulate or settle") -> None:
        """Raise a ``ValueError`` that names `caller` and the `remedy` if any coupling has a delay."""
        for name, delay in self.delays.items():
            size = f" of {delay:g}" if isinstance(delay, float) else ""
            raise ValueError(f"{caller}: does not cover delays, and {name} has a delay{size}; {remedy}")

    def require_held(self, exprs: Sequence[Expr]) -> None:
        """Raise ``ValueError`` if `exprs` vary in time, since the caller has not said `at` which time."""
        if self.varying and sympy.Tuple(*exprs).has(*self.varying):
            raise ValueError(f"this needs a constant network, and {self!r:.100} varies in time; use simulate")

    def matrix(self, coupling: str) -> "csr_array":
        """The assembled weights among the cells, in row-major order; ``W[i, j]`` leads into cell ``i``.

        For weights that vary in time, use ``net.at(t).matrix(coupling)``.
        """
        if coupling not in self.couplings:
            raise ValueError(f"matrix: {coupling!r} is none of {self.couplings}")
        return self._whole_matrix(coupling, "matrix")[:, : self.size]

    def fixed_matrix(self, name: str) -> "csr_array":
        """As `matrix`, for one of the `weights`. If it has a gain, that is left to the cell's equation."""
        return self.weights[name].matrix[:, : self.size]

    def _whole_matrix(self, coupling: str, caller: str) -> "csr_array":
        """The weights times their gains, with a further column for each virtual cell."""
        if not (products := products_of(self.cell, coupling)):
            return self.weights[coupling].matrix
        gains = [getattr(self.cell.nominal, f"{product}_gain") for product in products]
        if self.held_at is None and any(map(callable, gains)):
            raise ValueError(
                f"{caller}: the weights of {coupling} vary in time; use net.at(t).{caller}(...) for a time t"
            )
        values = (self.per_cell(gain(self.held_at) if callable(gain) else gain, coupling) for gain in gains)
        first, *others = (self.weights[p].scaled(v).matrix for p, v in zip(products, values, strict=True))
        return sum(others, first)

    def graph(self) -> Any:
        """The network as a ``networkx.DiGraph`` with one edge attribute for each coupling.

        Virtual cells are nodes with a ``clamp`` attribute. For weights that vary, use ``net.at(t).graph()``.
        """
        import networkx as nx

        topology = self.topology
        labels = topology.labels if isinstance(topology, Nodes) else np.ndindex(self.shape)
        graph = nx.DiGraph(shape=topology.layout)
        graph.add_nodes_from(labels)
        graph.add_nodes_from((("clamp", k), {"clamp": clamp}) for k, clamp in enumerate(topology.clamps))
        nodes = list(graph)
        for name in self.couplings:
            entries = self._whole_matrix(name, "graph").tocoo()
            triples = zip(entries.col.tolist(), entries.row.tolist(), entries.data.tolist(), strict=True)
            graph.add_weighted_edges_from(((nodes[j], nodes[i], w) for j, i, w in triples), weight=name)
        for name in self.couplings:
            for _, _, data in graph.edges(data=True):
                data.setdefault(name, 0.0)
        return graph

    def per_cell(self, value: ArrayLike, name: str) -> Array:
        """`value` as one number, or flat with one for each cell."""
        return self._flat(finite(value, name), name)

    def _flat(self, array: Array, name: str) -> Array:
        if array.ndim == 0:
            return array
        if array.shape == self.shape:
            return array.ravel()
        for shape in (self.shape, self.topology.layout):
            if array.ndim == len(shape) and all(n in (1, m) for n, m in zip(array.shape, shape, strict=True)):
                return array.ravel() if array.shape == shape else np.broadcast_to(array, shape).ravel()
        raise ValueError(f"{name}: shape {array.shape} does not fit the network's shape {self.shape}")

    def shaped(self, values: Array) -> Array:
        """The reverse of `per_cell`."""
        return values.reshape(self.shape) if values.ndim else values

    def evaluate(self, exprs: tuple[Expr, ...], x: Any = None, u: Any = 0.0, sums: Any = None) -> list[Array]:
        """Evaluate expressions of the cell's symbols at a packed state `x`, an input and neighbour sums."""
        self.require_held(exprs)
        equation = self.cell.equation
        x = [0.0] * len(equation.states) if x is None else x
        sums = [0.0] * len(equation.sums) if sums is None else sums
        return equation.formulas(exprs)(self.parameters, *x, u, *sums)

    @cached_property
    def rest(self) -> list[Array]:
        """The resting value of each state. Packed states are relative to it."""
        return self.evaluate(self.cell.equation.rest)

    @cached_property
    def rest_table(self) -> Array:
        """`rest` with a row for each state, and one column or one for each cell."""
        return frozen(np.broadcast_arrays(*map(np.atleast_1d, self.rest)), "the resting state")

    @cached_property
    def limits(self) -> list[tuple[int, Array, Array]]:
        """The index of each state that has hard limits, and its lowest and highest packed values."""

        def value(end: Expr | None, endless: float) -> Array:
            return np.array(endless) if end is None else self.evaluate((end,))[0]

        return [(m, value(low, -np.inf), value(high, np.inf)) for m, low, high in self.cell.equation.limits]

    def within_limits(self, packed: Array) -> Array:
        """Move the `packed` states that have passed a limit back to it, in place. Leading axes are kept."""
        for m, low, high in self.limits:
            packed[..., m, :] = np.clip(packed[..., m, :], low, high)
        return packed

    def _check_limits(self, packed: Array, name: str) -> None:
        for m, low, high in self.limits:
            value, nearest = (x + self.rest[m] for x in (packed[m], np.clip(packed[m], low, high)))
            # A result in float32 may lie beyond a limit by its rounding.
            if (
                outside := np.abs(value - nearest) > 2e-7 * np.abs(nearest) + 1e-15 * abs(self.rest[m])
            ).any():
                k = outside.argmax()
                raise ValueError(
                    f"{name}: {self.cell.states[m]} = {value[k]:g} is beyond its limit of {nearest[k]:g}; "
                    "give a value within the cell's limits"
                )

    @cached_property
    def clamped(self) -> Array:
        """The signal of each virtual cell, with shape ``(couplings, clamps)``."""
        return finite(self.at_clamps(self.cell.equation.sends), "the activation at the clamped boundary")

    def at_clamps(self, exprs: tuple[Expr, ...]) -> Array:
        """`evaluate` for the virtual cells, with a column for each. They have the mean parameters."""
        equation, values = self.cell.equation, np.zeros((len(exprs), len(self.topology.clamps)))
        for k, clamp in enumerate(self.topology.clamps):
            x = np.asarray(clamp.state) - [rest.mean() for rest in self.rest]
            if equation.varying and sympy.Tuple(*exprs).has(*equation.varying):
                pairs = zip((*equation.states, equation.input), (*x.tolist(), clamp.input), strict=True)
                at_clamp = sympy.Tuple(*exprs).xreplace({s: sympy.Rational(value) for s, value in pairs})
                if at_clamp.has(*equation.varying):
                    raise ValueError(
                        f"a clamped boundary sends a constant, but the activation at {clamp.state} varies in "
                        "time; clamp it where the activation stays zero, or use 'reflect' or 'wrap'"
                    )
            means, sums = [np.asarray(value.mean()) for value in self.parameters], [0.0] * len(self.weights)
            values[:, k] = equation.formulas(exprs)(means, *x, clamp.input, *sums)
        return values

    def pack(
        self, state: ArrayLike | None, name: str = "x0", u: Array | None = None, moving: bool = True
    ) -> Array:
        """Convert a state from the user's shape and values to packed form. ``None`` is the resting state.

        Internal states that it leaves out are put at their `Cell.operating_point` under the input `u`.
        """
        count = total = len(self.rest)
        packed, array = np.zeros((count, self.size)), None if state is None else finite(state, name)
        if array is None or array.shape in ((), self.shape, self.topology.layout) or array.shape[-1] != total:
            count -= self.cell.internal_states
        if array is not None:
            if count > 1 and array.ndim and array.shape[-1] != count:
                raise ValueError(
                    f"{name}: the last axis must hold the {count} states, got shape {array.shape}"
                )
            parts: Sequence[Array] = (
                np.unstack(array, axis=-1) if count > 1 and array.ndim else [array] * count
            )
            for m, part in enumerate(parts):
                np.subtract(self._flat(part, name), self.rest[m], packed[m])
            self._check_limits(packed, name)
        if pinned := self.cell.pinned():
            mask, level = (self.per_cell(part, "pinned") for part in pinned)
            np.copyto(packed[0], level - self.rest[0], where=mask > 0)
        self.within_limits(packed)
        complete = self.cell.internal_states and count == total
        return packed if complete else self.cell.operating_point(self, packed, u, moving)

    def start(self, x0: ArrayLike | None, u: Array | None = None) -> Array:
        """Like `pack`, but the result may be read-only, so that the resting state takes no memory."""
        own_start = type(self.cell).operating_point is not Cell.operating_point
        plain = x0 is None and not (self.cell.pinned() or own_start or self.limits)
        return self._at_rest if plain else self.pack(x0, u=u)

    @cached_property
    def _at_rest(self) -> Array:
        return np.broadcast_to(0.0, (len(self.rest), self.size))

    def unpack(self, packed: Array) -> Array:
        """The reverse of `pack`. Leading axes, such as time, are kept. Overwrites `packed`."""
        self.within_limits(packed)
        for m, rest in enumerate(self.rest):
            if np.count_nonzero(rest):
                packed[..., m, :] += rest
        shape = (*packed.shape[:-2], *self.shape)
        return packed.reshape(shape) if len(self.rest) == 1 else packed.swapaxes(-1, -2).reshape(*shape, -1)

    def output(self, state: Array, times: Array | None = None) -> Array:
        """The output of each cell for an unpacked `state`, which may have leading axes such as time.

        An output that varies in time needs the `times` of the first axis.
        """
        equation, count = self.cell.equation, len(self.rest)
        if times is not None and self.varying and equation.output.has(*self.varying):
            return np.array(
                [self.at(t).output(frame) for t, frame in zip(times.tolist(), state, strict=True)]
            )
        shape = state.shape[: state.ndim - (count > 1)]
        parts = np.unstack(state.reshape(-1, self.size, count), axis=-1)
        x = [part - rest if rest.any() else part for part, rest in zip(parts, self.rest, strict=True)]
        if equation.output in equation.states:
            return x[equation.states.index(equation.output)].reshape(shape)
        (output,) = self.evaluate((equation.output,), x)
        return np.broadcast_to(output, parts[0].shape).reshape(shape).astype(state.dtype)

    def __repr__(self) -> str:
        fields = ((f.name, getattr(self.cell, f.name)) for f in dataclasses.fields(self.cell) if f.repr)
        shown = ", ".join(f"{n}={'<per cell>' if isinstance(v, np.ndarray) else repr(v)}" for n, v in fields)
        where = self.topology if isinstance(self.topology, Lattice) else f"{self.size} cells"
        return f"Network({type(self.cell).__name__}({shown}), {where})"
