"""From the tables of a study, read from a file or made from options, to its network."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim import memory
from cnnsim.io.arrays import dense
from cnnsim.io.names import known
from cnnsim.io.quantities import quantity
from cnnsim.io.reading import check_size
from cnnsim.io.sources import Sources, Table, as_table, inner_unit, one_of, scaled
from cnnsim.io.study import Study
from cnnsim.model.cell import Cell
from cnnsim.model.cells import ChuaYang, FullRange, HopfieldTank, Membrane, Polynomial, Shunting
from cnnsim.model.inputs import Frames, constant_input
from cnnsim.model.lattice import MAX_RADIUS, Clamp, Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array, Shape, count, positive

CELLS: dict[str, type[Cell]] = {
    "shunting": Shunting,
    "membrane": Membrane,
    "chua-yang": ChuaYang,
    "polynomial": Polynomial,
    "full-range": FullRange,
    "hopfield-tank": HopfieldTank,
}
MAX_FRAMES = 1_000_000
_TOPOLOGIES = ("lattice", "hexagonal", "triangular", "matrix")
_MEMBRANE_UNITS = {"capacitance": "F", "leak": "S", "inhibition": "S", "time": "s"}
_MEMBRANE_UNITS |= dict.fromkeys(("v_rest", "v_shunt", "v_excite", "v_scale", "state"), "V")
_GRAPH_BYTES_PER_CELL = 3000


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
    from cnnsim.model import grids

    memory.require(_GRAPH_BYTES_PER_CELL * math.prod(shape), f"a {kind} grid of {shape}", "use fewer cells")
    return Network(cell, getattr(grids, kind)(shape), **arrays)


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
