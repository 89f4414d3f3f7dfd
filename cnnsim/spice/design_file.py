"""The file of a design: a ``.npz`` with its arrays, and a JSON ``header`` that refers to them by name."""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.io.parsing import expanded
from cnnsim.model.cell import Cell
from cnnsim.model.cells import CELLS
from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Clamp, Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.spice.block import Block, Link, Part, Port, Sizes, Start, Transistor
from cnnsim.spice.circuits.custom import Subcircuit
from cnnsim.spice.designs import Design
from cnnsim.spice.devices import Spread
from cnnsim.spice.models import Device, Models
from cnnsim.spice.pdks import deterministic_models, same_device
from cnnsim.spice.periphery import Adc, Photodiode
from cnnsim.spice.printer import Element
from cnnsim.spice.rails import Rails
from cnnsim.spice.sources import Clock

FORMAT_VERSION = 1
#: The only types that a file can ask for. Their names and fields are part of the format.
_CIRCUIT_TYPES = (Block, Link, Part, Port, Sizes, Start, Transistor, Device, Spread, Subcircuit, Clock)
_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*_CIRCUIT_TYPES, Rails, Photodiode, Adc, Frames, Clamp, Lattice, *CELLS.values())
}
_PLAIN_FIELDS = ("circuit", "input_range", "full_scale", "sizes", "temperature", "supply_ratio", "seed")
#: Fields that a file may lack.
_OPTIONAL_FIELDS = ("rails", "photodiode", "adc")


def save(design: Design, path: PathLike) -> None:
    """Write `design`, with the mismatch of its devices if it has been measured."""
    if design.chip is not design.net:
        raise ValueError(
            "save: a file holds the sizes, not the errors of a fabricated network; save "
            "design.with_errors(design.net), and fabricate the chip again from its seed"
        )
    net, cells, arrays = design.net, design.net.topology, dict[str, Any]()
    record = {name: getattr(design, name) for name in _PLAIN_FIELDS + _OPTIONAL_FIELDS}
    if isinstance(design.circuit, Subcircuit):
        file_name = str(expanded(design.circuit.path).absolute())
        record["circuit"] = dataclasses.replace(design.circuit, path=file_name)
    record |= {
        "cell": net.cell if type(net.cell) in CELLS.values() else None,
        "corner": design.corner,
        "equation": _equation(net),
        "parameters": net.cell.parameters,
        "topology": cells if isinstance(cells, Lattice) else [net.size, cells.layout, cells.clamps],
        "weights": {
            name: w.kernel if isinstance(w, Stencil) else (w.matrix.data, w.matrix.indices, w.matrix.indptr)
            for name, w in net.weights.items()
        },
        "spreads": [pair for pair in design.measured.items() if isinstance(pair[0], Device)],
    }
    header = {"format": "cnnsim design", "version": FORMAT_VERSION, "models": design.models.record()}
    text = json.dumps(header | {"design": _encoded(record, arrays)})
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, header=text, **arrays)


def load(path: PathLike, *, cell: Cell | None = None, models: Models | PathLike | None = None) -> Design:
    """Read a design that its ``save`` method wrote. Nothing is sized again.

    Parameters
    ----------
    cell
        The network's cell, if it is of a class of your own. The file does not store such a class.
    models
        The same devices, if their files have moved. A PDK is found under ``$PDK_ROOT`` without this.
        Models at the typical corner are set to the corner that was saved.

    Raises
    ------
    ValueError
        If the file is not a design, or `cell` or `models` is not what it was sized for.
    """
    try:
        with Path(path).open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            header = json.loads(file["header"].item())
            if header["format"] != "cnnsim design":
                raise ValueError(f"it is a {header['format']}")
            if header["version"] > FORMAT_VERSION:
                raise ValueError(f"it has format version {header['version']}; upgrade cnnsim to read it")
            record = _decoded(header["design"], file)
            topology, weights = record["topology"], record["weights"]
            fields = {name: record[name] for name in _PLAIN_FIELDS}
            fields |= {name: record[name] for name in _OPTIONAL_FIELDS if name in record}
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path}: cannot be read as a cnnsim design ({error})") from error
    if (cell := cell or record["cell"]) is None:
        raise ValueError(f"{path}: its cell is of a class of your own; pass the same one as cell=")
    if not isinstance(topology, Lattice):
        topology = Nodes(range(topology[0]), *topology[1:])
        shape = (len(topology.labels), len(topology.labels) + len(topology.clamps))
        weights = {name: sparse.csr_array(triple, shape) for name, triple in weights.items()}
    net, stored = Network(cell, topology, **weights), record["parameters"]
    same_values = stored.keys() == net.cell.parameters.keys() and all(
        np.array_equal(value, stored[name]) for name, value in net.cell.parameters.items()
    )
    if cell is not record["cell"] and not (same_values and _equation(net) == record["equation"]):
        raise ValueError(
            f"cell: is not the one that {path} was sized for, whose rate is {record['equation']}"
        )
    library = _models(models, header["models"], record["corner"])
    return Design(net=net, chip=net, models=library, measured=dict(record["spreads"]), **fields)


def _models(given: Models | PathLike | None, saved: dict[str, Any], corner: str) -> Models:
    """The `saved` models, or the `given` ones, which must have the same devices for the sizes to be valid."""
    if given is None:
        return Models.from_record(saved)
    models = deterministic_models(given)
    for name in ("pdk", "nmos", "pmos", "npn"):
        if saved[name] and (other := getattr(models, name)) and not same_device(saved[name], other):
            raise ValueError(
                f"models: the design was sized for the {name} {saved[name]!r}, not {other!r}; pass the same "
                "devices, or size another design"
            )
    return models.at(corner) if models == models.typical() else models


def _equation(net: Network) -> str:
    return str(net.cell.equation.written)


def _encoded(value: Any, arrays: dict[str, Any]) -> Any:
    """`value` as JSON data. Its arrays are added to `arrays`, and referred to by name."""
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, Part) and value.elements:
        value = value._replace(elements=[_as_line(element) for element in value.elements])
    if type(value) in _TYPES.values():
        names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
        fields = {name: _encoded(getattr(value, name), arrays) for name in names}
        return {"type": type(value).__name__, "fields": fields}
    if isinstance(value, dict):
        return {"dict": {key: _encoded(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        items = [_encoded(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if callable(value):
        raise ValueError("save: a supply that is a function cannot be stored; use a Clock or Frames")
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any, arrays: Any) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"type": kind, "fields": fields}:
            given = {name: _decoded(item, arrays) for name, item in fields.items()}
            if kind == "Part":
                given["elements"] = [_from_line(item) for item in given["elements"]]
            return _TYPES[kind](**given)
        case {"dict": items}:
            return {key: _decoded(item, arrays) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(_decoded(item, arrays) for item in items)
        case list():
            return [_decoded(item, arrays) for item in value]
    return value


def _as_line(element: Transistor | Element | str) -> Transistor | str:
    """A file holds the comments and elements of a part, apart from its transistors, as netlist lines."""
    if isinstance(element, Transistor):
        return element
    return f"* {element}" if isinstance(element, str) else str(element)


def _from_line(line: Transistor | str) -> Transistor | Element | str:
    if isinstance(line, Transistor):
        return line
    if line[0] == "*":
        return line[2:]
    name, *nodes, value = line.split(maxsplit=4 if line[0] == "F" else 3)
    return Element(name, " ".join(nodes), value)
