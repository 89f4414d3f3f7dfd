"""Build a `Study` from the tables of a study file, or from the same tables made from command-line options."""

import dataclasses
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim import memory
from cnnsim.io.arrays import as_read, dense, is_image, read_stored
from cnnsim.io.atomic import PathLike
from cnnsim.io.parsing import UNITS, expanded, has_unit, known, quantity
from cnnsim.io.reading import check_size, reading
from cnnsim.model.cell import Cell
from cnnsim.model.cells import CELL_UNITS, CELLS, ChuaYang
from cnnsim.model.inputs import constant_input
from cnnsim.model.lattice import MAX_RADIUS, Clamp, Lattice
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array, Shape, count, positive
from cnnsim.study.study import Study, Table

# The largest array is a 3-D kernel for each cell of a 3-D lattice.
_MAX_AXES = 6


def as_table(value: Any) -> Table:
    """Return `value` as a table: ``3`` becomes ``{"value": 3}``."""
    return dict(value) if isinstance(value, dict) else {"value": value}


def _exactly_one(table: Table, keys: tuple[str, ...], name: str) -> str:
    """Return the one of `keys` that is in `table`. Raise ``ValueError`` unless there is exactly one."""
    if len(given := [key for key in keys if key in table]) != 1:
        raise ValueError(f"{name}: needs exactly one of {', '.join(keys)}; got {', '.join(given) or 'none'}")
    return given[0]


@dataclass
class _ValueReader:
    """Converts a study's values to arrays, and records the `files` read. Paths are relative to `folder`."""

    folder: Path
    files: list[Path] = field(default_factory=list)
    #: True if the values come from a study file, and false if they come from the command line.
    in_study: bool = False

    def __call__(
        self, value: Any, unit: str, name: str, *, signed: bool = False, stored: bool = False
    ) -> Any:
        """Return `value` as an array in `unit`. Errors call it `name`.

        `signed` applies to an image whose table does not set it. With `stored`, a single row or column
        in a file stays 2-D, and a sparse matrix stays sparse.
        """
        table = as_table(value)
        from_file = _exactly_one(table, ("value", "file"), name) == "file"
        image = from_file and is_image(table["file"])
        for key, applies in (("signed", image), ("variable", from_file)):
            if key in table and not applies:
                raise ValueError(f"{name}: {key} does not apply to this kind of value or file; remove it")
        if image and unit and "gain" not in table:
            raise ValueError(f"{name}: an image needs a gain in {UNITS[unit]}, such as gain = '1 u{unit}'")
        if from_file:
            # Forward slashes work on every system, so a study written on Windows opens elsewhere.
            self.files.append(self.folder / expanded(table["file"].replace("\\", "/")))
            how = {"signed": table.get("signed", signed), "variable": table.get("variable")}
            array = read_stored(self.files[-1], in_study=self.in_study, **how)
            array = array if stored else as_read(self.files[-1], array)
        else:
            array = _inline(table["value"], _value_unit(table, unit), name)
        return _scaled(array, table, unit, name)


def _value_unit(table: Table, unit: str) -> str:
    """Return the unit of `table`'s values: none if its gain has the unit, and otherwise `unit`."""
    return "" if has_unit(table.get("gain")) else unit


def _scaled(array: Any, table: Table, unit: str, name: str) -> Any:
    """Return `array` times the gain of `table`, plus its offset."""
    with np.errstate(over="ignore"):
        if "gain" in table:
            array = array * quantity(table["gain"], unit, f"{name}.gain")
        if "offset" in table:
            if hasattr(array, "toarray"):
                raise ValueError(f"{name}: a sparse matrix cannot take an offset; add it in the file")
            array = array + quantity(table["offset"], unit, f"{name}.offset")
    return array


def _inline(value: Any, unit: str, name: str, depth: int = 0) -> Array:
    if isinstance(value, np.ndarray):
        return value
    if not isinstance(value, list):
        return np.asarray(quantity(value, unit, name))
    if depth == _MAX_AXES:
        raise ValueError(f"{name}: an array may nest at most {_MAX_AXES} deep")
    rows = [_inline(item, unit, name, depth + 1) for item in value]
    if len(shapes := {row.shape for row in rows}) != 1:
        lengths = sorted(int(np.prod(shape)) for shape in shapes)
        raise ValueError(
            f"{name}: " + (f"rows differ in length: {lengths}" if rows else "the array is empty")
        )
    return np.array(rows)


MAX_FRAMES = 1_000_000
_TOPOLOGIES = ("lattice", "hexagonal", "triangular", "matrix")
_GRAPH_BYTES_PER_CELL = 3000


def read_study(path: PathLike) -> Study:
    """Read a TOML study file, which describes a network, its input and its run settings.

    Parameters
    ----------
    path
        The file. Relative paths inside it are relative to its folder.

    Returns
    -------
    Study
        Run it with ``cnnsim.simulate(study.network, study.input, study.duration, x0=study.x0)``.

    Raises
    ------
    ValueError
        If the file, or one that it names, is missing or invalid. The message gives the file and the key.
    """
    from cnnsim.study.schema import read_tables

    with reading(path) as file:
        return assemble(read_tables(file), file)


def assemble(tables: Table, file: Path | None = None) -> Study:
    """Build the study that `tables` describe. `file` is the study file that they came from, if any."""
    read_value = _ValueReader(file.parent, [file], in_study=True) if file else _ValueReader(Path())
    fields, run = dict(tables["cell"]), tables.get("run", {})
    kind = CELLS[known(fields.pop("type"), CELLS, "cell.type")]
    units = CELL_UNITS[kind] | ({"input": "S"} if "v_excite" in fields else {})
    signed = issubclass(kind, ChuaYang)

    cell = _cell(kind, fields, read_value, units)
    u = _input(tables.get("input", {"value": 0}), read_value, units, signed)
    frames = u.values if isinstance(u, Frames) else u[None]
    x0 = run.get("x0")
    if isinstance(x0, str) and x0.strip().lower() == "input":
        if kind.physical:
            raise ValueError("run.x0: a membrane cannot start from its input, which is not a voltage")
        x0 = u(0) if isinstance(u, Frames) else u
    elif x0 is not None:
        x0 = read_value(x0, units.get("state", ""), "run.x0", signed=signed)

    shapes = [frames.shape[1:], np.shape(x0), *(value.shape for value in cell.parameters.values())]
    net = _network(cell, tables, max(shapes, key=math.prod), read_value, units)
    for frame in frames:
        constant_input(net, frame)
    if x0 is not None:
        net.per_cell(x0, "run.x0")

    def setting(key: str, unit: str) -> float | None:
        return positive(quantity(run[key], unit, f"run.{key}"), f"run.{key}") if key in run else None

    if "frames" in run and count(run["frames"], "run.frames", 1) > MAX_FRAMES:
        raise ValueError(f"run.frames: may be at most {MAX_FRAMES:,}, got {run['frames']:,}")
    return Study(
        network=net,
        input=u,
        x0=x0,
        t_end=setting("t_end", units.get("time", "")),
        method=run.get("method"),
        rtol=setting("rtol", ""),
        frames=run.get("frames"),
        title=tables.get("title"),
        files=tuple(read_value.files),
    )


def _cell(kind: type[Cell], fields: Table, read_value: _ValueReader, units: dict[str, str]) -> Cell:
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    values = {}
    for name, value in fields.items():
        if not isinstance(default := defaults[name], str | bool):
            value = read_value(value, units.get(name, ""), f"cell.{name}")
        elif type(value) is not type(default):
            wanted = "true or false" if isinstance(default, bool) else "text in quotes"
            raise ValueError(f"cell.{name}: expected {wanted}, got {value!r:.60}")
        values[name] = value
    return kind(**values)


def _input(table: Table, read_value: _ValueReader, units: dict[str, str], signed: bool) -> Array | Frames:
    unit = units.get("input", "")
    if _exactly_one(table, ("value", "file", "frames"), "input") == "frames":
        # The frames inherit the options for reading files. The gain is applied once, to all of them below,
        # so each frame gets a gain of 1 to pass the check that an image has a gain.
        shared: Table = {key: table[key] for key in ("signed", "variable") if key in table}
        shared |= {"gain": 1} if "gain" in table else {}
        tables = [shared | as_table(f) if "file" in as_table(f) else f for f in table["frames"]]
        frames = [read_value(f, _value_unit(table, unit), "input.frames", signed=signed) for f in tables]
        if len(shapes := {frame.shape for frame in frames} - {()}) > 1:
            raise ValueError(f"input.frames: must have one shape, got {sorted(shapes)}")
        check_size((len(frames), *next(iter(shapes), ())))
        values = _scaled(np.array(np.broadcast_arrays(*frames)), table, unit, "input")
    else:
        values = read_value(table, unit, "input", signed=signed)
    if "times" in table:
        times = read_value(table["times"], units.get("time", ""), "input.times")
        return Frames(times, values, table.get("interpolation", "hold").strip().lower())
    if "frames" in table or "interpolation" in table:
        raise ValueError("input: `frames` and `interpolation` need `times`, with one time for each frame")
    return np.asarray(values)


def _network(
    cell: Cell, tables: Table, shape: Shape, read_value: _ValueReader, units: dict[str, str]
) -> Network:
    topology, weights = tables.get("topology", {}), tables.get("weights", {})
    kind = known(topology.get("type", "lattice"), _TOPOLOGIES, "topology.type")
    if kind != "lattice" and "boundary" in topology:
        raise ValueError(f"topology.boundary: applies only to a lattice, not a {kind} topology; remove it")
    if "shape" in topology:
        lengths = topology["shape"] if isinstance(topology["shape"], list) else [topology["shape"]]
        shape = tuple(count(n, "topology.shape", 1) for n in lengths)
    if not shape and kind != "matrix":
        raise ValueError("topology.shape: must be given, since no input or parameter is an array")
    check_size(shape)

    def read_weights(name: str) -> Any:
        table, place = as_table(weights[name]), f"weights.{name}"
        if _exactly_one(table, ("value", "file", "radius"), place) != "radius":
            return read_value(table, units.get(name, ""), place, stored=True)
        if kind != "lattice":
            raise ValueError(f"{place}: a radius applies only to a lattice, not to a {kind} topology")
        if name in units and "gain" not in table:
            raise ValueError(f"{place}: a radius needs its total conductance, such as gain = '1 uS'")
        return _scaled(_surround(table["radius"], len(shape), place), table, units.get(name, ""), place)

    arrays = {name: read_weights(name) for name in weights}
    if kind == "lattice":
        lattice = Lattice(shape, _boundary(topology.get("boundary", "reflect"), units))
        return Network(cell, lattice, **{name: _kernel(dense(a), len(shape)) for name, a in arrays.items()})
    if kind == "matrix":
        net = Network.from_matrices(cell, **arrays)
        if "shape" in topology and shape != net.shape:
            raise ValueError(f"topology.shape: is {shape}, but the weight matrices have {net.size} cells")
        return net
    from cnnsim.model import graph

    memory.require(_GRAPH_BYTES_PER_CELL * math.prod(shape), f"a {kind} grid of {shape}", "use fewer cells")
    return Network(cell, getattr(graph, kind)(shape), **arrays)


def _surround(radius: int, ndim: int, name: str) -> Array:
    """Return a box kernel of equal weights that add up to 1, with 0 at its centre."""
    if count(radius, f"{name}.radius", 1) > MAX_RADIUS:
        raise ValueError(f"{name}.radius: may be at most {MAX_RADIUS}, got {radius}")
    kernel = np.ones((2 * radius + 1,) * min(ndim, 3))
    kernel[(radius,) * kernel.ndim] = 0
    return kernel / (kernel.size - 1)


def _kernel(array: Array, ndim: int) -> Array:
    """Fit a kernel to the lattice: flatten a row or column in 1-D, and make a flat list a row in 2-D."""
    if ndim == 1 and array.ndim == 2 and 1 in array.shape:
        return array.ravel()
    return array[None] if ndim == 2 and array.ndim == 1 else array


def _boundary(value: Any, units: dict[str, str]) -> str | Clamp:
    if isinstance(value, str) and value.strip()[:1].isalpha():
        return known(value, ("reflect", "nearest", "wrap"), "boundary")
    name = "topology.boundary"
    if isinstance(value, dict):
        return Clamp(**{key: quantity(v, units.get(key, ""), f"{name}.{key}") for key, v in value.items()})
    level = quantity(value, units.get("state", ""), name)
    # A membrane's input is not a voltage, and it does not affect the neighbours.
    return Clamp(level, 0 if units else level)
