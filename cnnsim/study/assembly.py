"""The values of a study: a number, an inline array, or a table that says where they come from.

From the tables of a study, read from a file or made from options, to its network.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim import memory
from cnnsim.io.arrays import as_read, dense, is_image, read_stored
from cnnsim.io.atomic import PathLike
from cnnsim.io.names import expanded, known
from cnnsim.io.quantities import UNITS, has_unit, quantity
from cnnsim.io.reading import check_size, reading
from cnnsim.model.cell import Cell
from cnnsim.model.cells import ChuaYang, Membrane
from cnnsim.model.inputs import Frames, constant_input
from cnnsim.model.lattice import MAX_RADIUS, Clamp, Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array, Shape, count, positive
from cnnsim.study.study import CELLS, Study, Table

# A 3-D kernel for each cell of a box.
_MAX_AXES = 6


def as_table(value: Any) -> Table:
    """A value in its long form."""
    return dict(value) if isinstance(value, dict) else {"value": value}


def one_of(table: Table, keys: tuple[str, ...], name: str) -> str:
    """Which of `keys` is in `table`; there must be exactly one."""
    if len(given := [key for key in keys if key in table]) != 1:
        raise ValueError(f"{name}: needs exactly one of {', '.join(keys)}; got {', '.join(given) or 'none'}")
    return given[0]


@dataclass
class Sources:
    """Turns values into arrays, and notes the `files` that it reads. Paths start from `folder`."""

    folder: Path
    files: list[Path] = field(default_factory=list)
    #: Whether the values are those of a study file, rather than of a command line.
    in_study: bool = False

    def __call__(
        self, value: Any, unit: str, name: str, *, signed: bool = False, stored: bool = False
    ) -> Any:
        """`value` in the `unit` of the field `name`; `signed` is the default for an image.

        With `stored`, a file's array is as `read_stored` gives it.
        """
        table = as_table(value)
        from_file = one_of(table, ("value", "file"), name) == "file"
        image = from_file and is_image(table["file"])
        for key, applies in (("signed", image), ("variable", from_file)):
            if key in table and not applies:
                raise ValueError(f"{name}: {key} has no meaning here; it says how to read a file")
        if image and unit and "gain" not in table:
            raise ValueError(f"{name}: an image needs a gain in {UNITS[unit]}, such as gain = '1 u{unit}'")
        if from_file:
            # Forward slashes work on every system, so a study written on Windows opens elsewhere.
            self.files.append(self.folder / expanded(table["file"].replace("\\", "/")))
            how = {"signed": table.get("signed", signed), "variable": table.get("variable")}
            array = read_stored(self.files[-1], in_study=self.in_study, **how)
            array = array if stored else as_read(self.files[-1], array)
        else:
            array = _inline(table["value"], inner_unit(table, unit), name)
        return scaled(array, table, unit, name)


def inner_unit(table: Table, unit: str) -> str:
    """The unit of the values that `table`'s gain multiplies: the gain has it, or they do."""
    return "" if has_unit(table.get("gain")) else unit


def scaled(array: Any, table: Table, unit: str, name: str) -> Any:
    """`array` times the gain of `table`, plus its offset."""
    with np.errstate(over="ignore"):
        if "gain" in table:
            array = array * quantity(table["gain"], unit, f"{name}.gain")
        if "offset" in table:
            if hasattr(array, "toarray"):
                raise ValueError(f"{name}: an offset would fill the sparse matrix; add it in the file")
            array = array + quantity(table["offset"], unit, f"{name}.offset")
    return array


def _inline(value: Any, unit: str, name: str, depth: int = 0) -> Array:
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
_MEMBRANE_UNITS = {"capacitance": "F", "leak": "S", "inhibition": "S", "time": "s"}
_MEMBRANE_UNITS |= dict.fromkeys(("v_rest", "v_shunt", "v_excite", "v_scale", "state"), "V")
_GRAPH_BYTES_PER_CELL = 3000


def read_study(path: PathLike) -> Study:
    """Read a TOML study file. Relative paths in it start from its folder."""
    from cnnsim.study.schema import read_tables

    with reading(path) as file:
        return assemble(read_tables(file), file)


def assemble(tables: Table, file: Path | None = None) -> Study:
    """The study that `tables` state, in the form of a study file; `file` is the one they came from."""
    sources = Sources(file.parent, [file], in_study=True) if file else Sources(Path())
    fields, run = dict(tables["cell"]), tables.get("run", {})
    kind = CELLS[known(fields.pop("type"), CELLS, "cell.type")]
    units = _MEMBRANE_UNITS | {"input": "S" if "v_excite" in fields else "A"} if kind is Membrane else {}
    signed = issubclass(kind, ChuaYang)

    cell = _cell(kind, fields, sources, units)
    u = _input(tables.get("input", {"value": 0}), sources, units, signed)
    frames = u.values if isinstance(u, Frames) else u[None]
    x0 = run.get("x0")
    if isinstance(x0, str) and x0.strip().lower() == "input":
        if kind is Membrane:
            raise ValueError("run.x0: a membrane cannot start from its input, which is not a voltage")
        x0 = u(0) if isinstance(u, Frames) else u
    elif x0 is not None:
        x0 = sources(x0, units.get("state", ""), "run.x0", signed=signed)

    shapes = [frames.shape[1:], np.shape(x0), *(value.shape for value in cell.parameters.values())]
    net = _network(cell, tables, max(shapes, key=math.prod), sources, units)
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
        files=tuple(sources.files),
    )


def _cell(kind: type[Cell], fields: Table, sources: Sources, units: dict[str, str]) -> Cell:
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    values = {}
    for name, value in fields.items():
        if not isinstance(default := defaults[name], str | bool):
            value = sources(value, units.get(name, ""), f"cell.{name}")
        elif type(value) is not type(default):
            wanted = "true or false" if isinstance(default, bool) else "text in quotes"
            raise ValueError(f"cell.{name}: expected {wanted}, got {value!r:.60}")
        values[name] = value
    return kind(**values)


def _input(table: Table, sources: Sources, units: dict[str, str], signed: bool) -> Array | Frames:
    unit = units.get("input", "")
    if one_of(table, ("value", "file", "frames"), "input") == "frames":
        # The keys that say how to read a file, and the need for a gain, pass down to the frames.
        shared: Table = {key: table[key] for key in ("signed", "variable") if key in table}
        shared |= {"gain": 1} if "gain" in table else {}
        tables = [shared | as_table(f) if "file" in as_table(f) else f for f in table["frames"]]
        frames = [sources(f, inner_unit(table, unit), "input.frames", signed=signed) for f in tables]
        if len(shapes := {frame.shape for frame in frames} - {()}) > 1:
            raise ValueError(f"input.frames: must have one shape, got {sorted(shapes)}")
        check_size((len(frames), *next(iter(shapes), ())))
        values = scaled(np.array(np.broadcast_arrays(*frames)), table, unit, "input")
    else:
        values = sources(table, unit, "input", signed=signed)
    if "times" in table:
        times = sources(table["times"], units.get("time", ""), "input.times")
        return Frames(times, values, table.get("interpolation", "hold").strip().lower())
    if "frames" in table or "interpolation" in table:
        raise ValueError("input: frames and interpolation need `times`, with one time for each frame")
    return np.asarray(values)


def _network(cell: Cell, tables: Table, shape: Shape, sources: Sources, units: dict[str, str]) -> Network:
    topology, weights = tables.get("topology", {}), tables.get("weights", {})
    kind = known(topology.get("type", "lattice"), _TOPOLOGIES, "topology.type")
    if kind != "lattice" and "boundary" in topology:
        raise ValueError(f"topology.boundary: only a lattice has one, and this topology is {kind}")
    if "shape" in topology:
        lengths = topology["shape"] if isinstance(topology["shape"], list) else [topology["shape"]]
        shape = tuple(count(n, "topology.shape", 1) for n in lengths)
    if not shape and kind != "matrix":
        raise ValueError("topology.shape: must be given, since no input or parameter is an array")
    check_size(shape)

    def read(name: str) -> Any:
        table, place = as_table(weights[name]), f"weights.{name}"
        if one_of(table, ("value", "file", "radius"), place) != "radius":
            return sources(table, units.get(name, ""), place, stored=True)
        if kind != "lattice":
            raise ValueError(f"{place}: only a lattice takes a radius, and this topology is {kind}")
        if name in units and "gain" not in table:
            raise ValueError(f"{place}: a radius needs its total conductance, such as gain = '1 uS'")
        return scaled(_surround(table["radius"], len(shape), place), table, units.get(name, ""), place)

    arrays = {name: read(name) for name in weights}
    if kind == "lattice":
        lattice = Lattice(shape, _boundary(topology.get("boundary", "reflect"), units))
        return Network(cell, lattice, **{name: _kernel(dense(a), len(shape)) for name, a in arrays.items()})
    if kind == "matrix":
        net = Network.from_matrices(cell, **arrays)
        if "shape" in topology and shape != net.shape:
            raise ValueError(f"topology.shape: is {shape}, but the matrices join {net.size} cells")
        return net
    from cnnsim.model import graph

    memory.require(_GRAPH_BYTES_PER_CELL * math.prod(shape), f"a {kind} grid of {shape}", "use fewer cells")
    return Network(cell, getattr(graph, kind)(shape), **arrays)


def _surround(radius: int, ndim: int, name: str) -> Array:
    """Equal weights that add up to 1 over a box, without its centre."""
    if count(radius, f"{name}.radius", 1) > MAX_RADIUS:
        raise ValueError(f"{name}.radius: may be at most {MAX_RADIUS}, got {radius}")
    kernel = np.ones((2 * radius + 1,) * min(ndim, 3))
    kernel[(radius,) * kernel.ndim] = 0
    return kernel / (kernel.size - 1)


def _kernel(array: Array, ndim: int) -> Array:
    """A row or a column is the kernel of a line; on an image, a flat list is a row."""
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
    # A membrane's input is not a voltage, and its neighbours never see it.
    return Clamp(level, 0 if units else level)
