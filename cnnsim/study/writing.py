"""Write a network, its input and its start as a study file."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.io.atomic import PathLike, together
from cnnsim.model import graph
from cnnsim.model.cells import CELLS
from cnnsim.model.inputs import checked_input
from cnnsim.model.lattice import Clamp, Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array, positive
from cnnsim.study.study import Table

# Once a study is too large for one file, the arrays with more entries than this go beside it.
_SMALL = 1000
_REMEDY = "keep the Python code that builds it, or export a netlist"


def write_study(
    path: PathLike,
    net: Network,
    input: ArrayLike | Frames,
    x0: ArrayLike | None = None,
    *,
    t_end: float | None = None,
    title: str | None = None,
) -> list[Path]:
    """Write a TOML study file, which `read_study` opens to the same run, and return the files written.

    The file holds all arrays, at full precision. If it would exceed the format's limit of 10 MB, the large
    ones go beside it, with names such as ``name.input.npy``. Existing files are replaced atomically.

    Raises
    ------
    ValueError
        If the format cannot state the network or input: a cell that is not built in, a delay, a parameter
        or weight that varies in time, a graph with clamped nodes, or a varying input other than `Frames`.
    """
    from cnnsim.study.schema import MAX_BYTES, VERSION

    file = Path(path)
    if file.suffix.lower() != ".toml":
        raise ValueError(f"{file}: the name of a study file must end in .toml")
    if not isinstance(net, Network):
        raise ValueError(f"write_study: expected a Network after the path, got {net!r:.60}")
    cell, (topology, weights) = _cell(net), _connections(net)
    run: Table = {} if t_end is None else {"t_end": positive(t_end, "t_end")}
    if x0 is not None:
        run["x0"] = _per_cell(net, net.per_cell(x0, "x0"))
    tables = {"cell": cell, "topology": topology, "weights": weights, "input": _input(net, input), "run": run}
    head: Table = {"version": VERSION} | ({} if title is None else {"title": str(title)})
    # The size of a sparse matrix counts only its entries, but the text would hold its zeros too.
    sizes = {
        (name, key): np.prod(value.shape)
        for name, table in tables.items()
        for key, value in table.items()
        if hasattr(value, "shape")
    }
    text = _document(head, tables) if 3 * sum(sizes.values()) <= MAX_BYTES else None
    files = [file]
    with together() as staged:
        if text is None or len(text) > MAX_BYTES:
            for name, key in (place for place, size in sizes.items() if size > _SMALL):
                array = tables[name].pop(key)
                suffix, save = ("mat", _save_sparse) if hasattr(array, "toarray") else ("npy", np.save)
                files.append(file.with_name(f"{file.stem}.{name if key == 'value' else key}.{suffix}"))
                save(staged(files[-1]), array)
                source = {"file": f"./{files[-1].name}"}
                tables[name] |= source if key == "value" else {key: source}
            text = _document(head, tables)
        staged(file).write_bytes(text)
    return files


def _save_sparse(file: Path, matrix: Any) -> None:
    from scipy.io import savemat

    savemat(file, {"weights": matrix})


def _cannot_state(what: str, remedy: str = _REMEDY) -> ValueError:
    return ValueError(f"write_study: a study file cannot state {what}; {remedy}")


def _cell(net: Network) -> Table:
    if net.delays:
        raise _cannot_state(f"the delay of {next(iter(net.delays))}")
    if net.varying:
        raise _cannot_state("a parameter or weight that varies in time")
    cell = net.cell
    if not (names := [name for name, kind in CELLS.items() if type(cell) is kind]):
        raise _cannot_state(f"this {type(cell).__name__} cell, which is not one of the built-in cells")
    fields = {field.name: getattr(cell, field.name) for field in dataclasses.fields(cell)}
    fields |= {name: _per_cell(net, v) for name, v in zip(cell.parameters, net.parameters, strict=True)}
    return {"type": names[0]} | {name: value for name, value in fields.items() if value is not None}


def _per_cell(net: Network, flat: Array) -> Array:
    """One number if all cells have the same value, and otherwise an array in the network's shape."""
    return net.shaped(flat) if np.ptp(flat) else np.asarray(flat.flat[0])


def _input(net: Network, input: Any) -> Table:
    if isinstance(input, Frames):
        frames = np.array([net.shaped(checked_input(net, frame)) for frame in input.values])
        return {"times": input.t, "interpolation": input.interpolation, "value": frames}
    if callable(input):
        raise _cannot_state("an input that is a formula or a function", "sample it as Frames(times, values)")
    return {"value": _per_cell(net, checked_input(net, input))}


def _connections(net: Network) -> tuple[Table, Table]:
    """The tables of the topology and the weights."""
    topology = net.topology
    if isinstance(topology, Lattice):
        boundary: Any = topology.boundary
        if isinstance(boundary, Clamp):
            boundary = {"state": np.ravel(boundary.state)[0], "input": boundary.input}
        kernels = {name: _kernel(w) for name, w in net.weights.items() if isinstance(w, Stencil)}
        return {"shape": net.shape, "boundary": boundary}, kernels
    if topology.clamps:
        raise _cannot_state("a graph with clamped nodes")
    for kind in ("hexagonal", "triangular") if len(topology.layout) == 2 else ():
        levels = {name: float(w.values[0]) if w.values.size else 0.0 for name, w in net.weights.items()}
        grid = Network(net.cell, getattr(graph, kind)(topology.layout), **levels)
        if not any((grid.matrix(name) != net.matrix(name)).nnz for name in levels):
            return {"type": kind, "shape": topology.layout}, levels
    return {"type": "matrix"}, {name: net.matrix(name) for name in net.weights}


def _kernel(weights: Stencil) -> Array:
    kernel = weights.kernel
    # On a line, the reader would take a single column for one kernel, so each cell's gets two zeros.
    if len(weights.lattice.shape) == 1 and kernel.shape[1:] == (1,):
        return np.pad(kernel, [(0, 0), (1, 1)])
    return kernel


def _document(head: Table, tables: dict[str, Table]) -> bytes:
    def lines(table: Table) -> str:
        return "".join(f"{key} = {_literal(value)}\n" for key, value in table.items())

    return (lines(head) + "".join(f"\n[{name}]\n{lines(t)}" for name, t in tables.items() if t)).encode()


def _literal(value: Any) -> str:
    """`value` in TOML, with one line for each row of an array. JSON's numbers and texts are valid TOML."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_literal(item)}" for key, item in value.items()) + " }"
    if isinstance(value, str | bool | int | tuple):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    array = value.toarray() if hasattr(value, "toarray") else np.asarray(value)
    if array.ndim > 1:
        return "[\n" + "".join(f"  {_literal(row)},\n" for row in array) + "]"
    return json.dumps(array.tolist()).replace(".0,", ",").replace(".0]", "]")
