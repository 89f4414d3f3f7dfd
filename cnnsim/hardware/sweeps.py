"""Parameter sweeps, and the tables that they return."""

import contextlib
import csv
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.errors import NgspiceMissing, SimulationError
from cnnsim.hardware.checkpoints import Checkpoint
from cnnsim.io.atomic import PathLike, replacing
from cnnsim.model.inputs import checked_input, constant_input
from cnnsim.model.network import Network
from cnnsim.model.transforms import varied
from cnnsim.model.values import Array
from cnnsim.parallel.executors import Workers, in_spans
from cnnsim.solvers.settle import settle

Measure = Callable[[Network, Array], Mapping[str, Any]]
_MAX_ROWS = 1_000_000


@dataclass(frozen=True, eq=False)
class Table:
    """Rows as dicts, which ``pandas.DataFrame(table.rows)`` accepts. ``table[name]`` is a column."""

    rows: list[dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        """The names that any row has, in order."""
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def __getitem__(self, column: str) -> list[Any]:
        if column not in self.columns:
            raise KeyError(f"{column!r} is none of {self.columns}")
        return [row.get(column) for row in self.rows]

    def save(self, path: PathLike) -> None:
        """Write a CSV file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

        def safe(value: Any) -> Any:
            formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
            return f"'{value}" if formula else value

        columns = self.columns
        with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in self.rows)]
            csv.writer(file).writerows([safe(value) for value in line] for line in lines)

    def __repr__(self) -> str:
        return f"Table({len(self.rows):,} rows of {', '.join(self.columns)})"


def sweep(
    net: Network,
    input: ArrayLike,
    values: Mapping[str, Iterable[Any]],
    measure: Measure | None = None,
    *,
    x0: ArrayLike | None = None,
    executor: Workers = None,
    checkpoint: PathLike | None = None,
) -> Table:
    """Measure `net` at every combination of `values`, and return a `Table` with a row for each.

    The column ``status`` is ``"ok"``, or says why the simulation failed.

    Parameters
    ----------
    values
        For a field of the cell, its values; for a coupling or ``"input"``, factors to multiply it by.
    measure
        ``measure(net, input)`` returns a dict of results for one combination. The default gives the ``min``,
        ``mean`` and ``max`` of the steady state reached from `x0`.
    executor, checkpoint
        As for `monte_carlo`.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> sweep(Network(Shunting(), Lattice(2)), 6, {"decay": [1, 2], "input": [1, 10]})["mean"]
    [6.0, 60.0, 3.0, 30.0]
    """
    if not isinstance(net, Network):
        raise ValueError(f"sweep: expected a Network first, got {net!r:.80}; for a design, use corners")
    if measure and x0 is not None:
        raise ValueError("x0: only the default measure uses it; pass it to the solver inside your measure")
    grid = {name: [v] if isinstance(v, str) or not np.iterable(v) else list(v) for name, v in values.items()}
    if not 0 < (size := math.prod(map(len, grid.values()))) <= _MAX_ROWS:
        raise ValueError(f"values: expected 1 to {_MAX_ROWS:,} combinations, got {size:,}")
    u = net.shaped((constant_input if callable(input) else checked_input)(net, input))
    study = {"kind": "sweep", "network": net, "input": u, "values": list(grid.items()), "measure": measure}
    saved = Checkpoint(checkpoint, study | {"x0": x0})
    found: list[dict[str, Any]] = saved.state or []

    def work(rows: range) -> list[dict[str, Any]]:
        places = (np.unravel_index(row, [len(axis) for axis in grid.values()]) for row in rows)
        points = ({name: grid[name][k] for name, k in zip(grid, place, strict=True)} for place in places)
        return [_measure_point(net, u, measure or functools.partial(_default_measure, x0), p) for p in points]

    large = net.size > 32768 or size == 1
    with contextlib.closing(in_spans(work, range(len(found), size), executor, large)) as spans, saved:
        for _, figures in spans:
            found += figures
            saved.keep(found)
    points = (dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values()))
    return Table([point | figures for point, figures in zip(points, found, strict=True)])


def _default_measure(x0: ArrayLike | None, net: Network, u: Array) -> dict[str, float]:
    if net.varies:
        raise ValueError(
            "measure: the network varies in time and has no steady state; give one that simulates"
        )
    first = settle(net, u, x0=x0).state.reshape(net.size, -1)[:, 0]
    return {"min": float(first.min()), "mean": float(first.mean()), "max": float(first.max())}


def _measure_point(net: Network, u: Array, measure: Measure, point: dict[str, Any]) -> dict[str, Any]:
    for name, value in point.items():
        net, u = varied(net, u, name, value)
    try:
        figures = measure(net, u)
    except NgspiceMissing:
        raise
    except SimulationError as error:
        return {"status": getattr(error, "reason", "diverges")}
    if not isinstance(figures, Mapping) or figures.keys() & {"status", *point}:
        raise ValueError(
            f"measure: must return a dict without 'status' or a swept name as a key, got {figures!r:.80}"
        )
    return {"status": "ok", **figures}
