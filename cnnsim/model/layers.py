"""Chua-Yang cells with several layers, or with nonlinear or delayed terms.

See Roska and Chua 1992, and Pontecorvo 1998, 3.3.2.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import sympy

from cnnsim.model.activations import Expr, X, activate, clip
from cnnsim.model.cells import ChuaYang, Parameter
from cnnsim.model.distributions import Distribution
from cnnsim.model.factory import ClassPlan, cell_class
from cnnsim.model.lattice import Lattice
from cnnsim.model.values import Array, count, finite, frozen, not_negative

MAX_POINTS, MAX_LAYERS, MAX_COUPLINGS = 32, 8, 64


def picture_kernel(value: Any, name: str) -> Array:
    """`value` as a read-only 2-D kernel of odd lengths; a flat list is a row."""
    kernel = frozen(np.atleast_2d(finite(value, name)), name)
    if kernel.ndim > 2:
        raise ValueError(f"{name}: expected a 2-D kernel, got shape {kernel.shape}")
    Lattice((1, 1)).connect(kernel, name)
    return kernel


def _boolean(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}: expected True or False, got {value!r:.60}")
    return bool(value)


@dataclass(frozen=True)
class Table:
    """A function through `points` (x, y), piecewise linear or, with `steps`, piecewise constant.

    There may be up to 32 points, with x rising. With `steps` each y applies up to and including its x.
    Beyond the ends, the nearest y applies.
    """

    points: tuple[tuple[float, float], ...]
    steps: bool = False

    def __post_init__(self) -> None:
        points = finite(self.points, "Table.points")
        if points.shape[1:] != (2,) or not 1 <= len(points) <= MAX_POINTS:
            raise ValueError(
                f"Table.points: expected 1 to {MAX_POINTS} pairs (x, y), got shape {points.shape}"
            )
        for before, after in itertools.pairwise(points[:, 0]):
            if after <= before:
                raise ValueError(
                    f"Table.points: x must rise from point to point, got {after:g} after {before:g}"
                )
        steps = _boolean(self.steps, "Table.steps")
        vars(self).update(points=tuple(map(tuple, points.tolist())), steps=steps)

    def __call__(self, x: Expr) -> Expr:
        """The function of the expression `x`; for use in a cell's equations."""
        if self.steps:
            pieces = [(y, sympy.Le(x, edge, evaluate=False)) for edge, y in self.points[:-1]]
            return sympy.Piecewise(*pieces, (self.points[-1][1], True), evaluate=False)
        # A sum of ramps, so that the solvers see corners and not jumps.
        ramps = (
            (high - low) / (right - left) * (clip(x, left, right) - left)
            for (left, low), (right, high) in itertools.pairwise(self.points)
        )
        return sympy.Add(self.points[0][1], *ramps)


@dataclass(frozen=True, eq=False)
class Term:
    """Adds ``Σ kernel[j] f(s_j(t - delay))`` to the rate of a `layer`, where s is an output or the input.

    Parameters
    ----------
    kernel
        The weights, as a picture of the neighbourhood with odd lengths.
    signal
        ``"output"`` or ``"input"``.
    layer, source
        The layer whose rate gets the term, and the layer whose output is s. Both count from 0, and by
        default they are the same.
    function
        f: an activation's name, a formula in x or a `Table`. By default there is none.
    difference
        Apply f to the neighbour's signal minus the cell's own.
    delay
        The delay of the signal, in the cell's units of time.
    """

    kernel: Any
    signal: str = "output"
    layer: int = 0
    source: int | None = None
    function: str | Table | None = None
    difference: bool = False
    delay: float = 0.0

    def __post_init__(self) -> None:
        signal = self.signal.strip().lower() if isinstance(self.signal, str) else None
        if signal not in ("output", "input"):
            raise ValueError(f"Term.signal: expected 'output' or 'input', got {self.signal!r:.60}")
        if signal == "input" and self.source is not None:
            raise ValueError(f"Term.source: all layers share one input, so leave it out; got {self.source!r}")
        if isinstance(self.function, str):
            activate(self.function, X)
        elif not isinstance(self.function, Table | None):
            raise ValueError(
                f"Term.function: expected a name, a formula in x or a Table, got {self.function!r:.60}"
            )
        if callable(self.delay) or isinstance(self.delay, Distribution) or np.ndim(self.delay):
            raise ValueError(
                f"Term.delay: expected one number, got {self.delay!r:.60}; give other delays to the "
                "template's network, as in template.network(shape).replace(delays={'term_0': delay})"
            )
        vars(self).update(
            kernel=picture_kernel(self.kernel, "Term.kernel"),
            signal=signal,
            layer=count(self.layer, "Term.layer"),
            source=None if self.source is None else count(self.source, "Term.source"),
            difference=_boolean(self.difference, "Term.difference"),
            delay=not_negative(self.delay, "Term.delay"),
        )


class _Link(NamedTuple):
    """The structure of one coupling: everything that affects the equation, and no parameter values."""

    name: str
    layer: int
    #: The layer whose output it carries, or None for the input.
    source: int | None
    function: str | Table | None
    #: Whether it carries one difference, to which the receiving cell applies the function and the weight.
    single: bool
    #: The field that holds its delay, if it has one.
    delay: str


@dataclass(frozen=True)
class Layered(ChuaYang):
    """A Chua-Yang cell with a state for each layer and couplings for each `Term`.

    Term k has the coupling ``term_k`` and the field ``delay_k``. A function of a difference has a coupling
    ``term_k_j`` for each neighbour, with its weight in the field ``term_k_j_weight``. Layer m has ``bias_m``.
    The output is that of the last layer.
    """

    #: 0 for a frozen cell, which ignores all its neighbour sums, and otherwise 1.
    free: Parameter | None = None

    links: ClassVar[tuple[_Link, ...]] = ()

    def rate(self, **symbols: Expr) -> Expr:  # type: ignore[override]
        totals = [symbols["feedback"] + symbols["control"]] + [0] * (len(self.states) - 1)
        for link in self.links:
            total = symbols[link.name]
            if link.single:
                total = getattr(self, f"{link.name}_weight") * _apply(link.function, total)
            totals[link.layer] += total
        free = 1 if self.free is None else self.free
        return [
            -symbols[x] + free * totals[m] + getattr(self, bias_field(m)) for m, x in enumerate(self.states)
        ]

    def output(self, **symbols: Expr) -> Expr:  # type: ignore[override]
        return clip(symbols[self.states[-1]])

    def send(self, **symbols: Expr) -> Expr:  # type: ignore[override]
        signals = {None: symbols["u"]} | {m: clip(symbols[x]) for m, x in enumerate(self.states)}
        sent = (_apply(None if link.single else link.function, signals[link.source]) for link in self.links)
        return [signals[0], signals[None], *sent]

    @property
    def binary(self) -> bool:
        """Always true: the sign of the output is the result."""
        return True


def bias_field(layer: int) -> str:
    """The name of the field that holds the bias of `layer`."""
    return f"bias_{layer}" if layer else "bias"


def _apply(function: str | Table | None, x: Expr) -> Expr:
    return function(x) if isinstance(function, Table) else activate(function or "linear", x)


def _plan(layers: int, links: tuple[_Link, ...]) -> ClassPlan:
    delays = {link.name: link.delay for link in links if link.delay}
    names = [*map(bias_field, range(1, layers)), *dict.fromkeys(delays.values())]
    names += [f"{link.name}_weight" for link in links if link.single]
    attributes = {
        "states": tuple(f"x_{m}" for m in range(layers)) if layers > 1 else ("x",),
        "couplings": (*ChuaYang.couplings, *(link.name for link in links)),
        "delays": delays,
        "links": links,
    }
    return ClassPlan([(name, Parameter, 0.0) for name in names], attributes)


def _difference_kernel(kernel: Array) -> Array:
    """The kernel that weights the neighbours' differences from the cell."""
    kernel = kernel.copy()
    kernel.flat[kernel.size // 2] -= kernel.sum()
    return kernel


def _couplings(name: str, term: Term) -> Iterator[tuple[str, Array, float | None]]:
    """The name and kernel of each coupling of a term and, if it carries one difference, its weight."""
    if not term.difference or term.function is None:
        yield name, _difference_kernel(term.kernel) if term.difference else term.kernel, None
        return
    for j in np.flatnonzero(term.kernel).tolist():
        neighbour = np.eye(1, term.kernel.size, j).reshape(term.kernel.shape)
        yield f"{name}_{j}", _difference_kernel(neighbour), term.kernel.flat[j]


def layered(biases: Sequence[float], terms: Sequence[Term]) -> tuple[Layered, dict[str, Array]]:
    """The cell that has a layer for each of `biases`, and the kernels of the couplings of its `terms`."""
    if len(biases) > MAX_LAYERS:
        raise ValueError(f"layers: there may be {MAX_LAYERS} in all, got {len(biases)}")
    links, kernels, fields = list[_Link](), {}, {bias_field(m): bias for m, bias in enumerate(biases)}
    for k, term in enumerate(terms):
        if not isinstance(term, Term):
            raise ValueError(f"terms: expected a Term, got {term!r:.60}")
        if (last := max(term.layer, term.source or 0)) >= len(biases):
            raise ValueError(
                f"terms: term {k} names layer {last}, but the last is {len(biases) - 1}; "
                "give `layers` a bias for each layer after the first"
            )
        source = None if term.signal == "input" else term.layer if term.source is None else term.source
        delay = f"delay_{k}" if term.delay else ""
        for name, kernel, weight in _couplings(f"term_{k}", term):
            if len(links) == MAX_COUPLINGS:
                raise ValueError(
                    f"terms: there may be {MAX_COUPLINGS}, where a function of a difference counts once for "
                    f"each neighbour; term {k} exceeds that"
                )
            links.append(_Link(name, term.layer, source, term.function, weight is not None, delay))
            kernels[name] = kernel
            if weight is not None:
                fields[f"{name}_weight"] = weight
            if delay:
                fields[delay] = term.delay
    return cell_class(Layered, _plan, len(biases), tuple(links))(**fields), kernels
