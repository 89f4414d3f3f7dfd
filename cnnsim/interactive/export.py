"""Turns a setting of the explorer into files to keep: a study, a netlist or a Python program."""

import dataclasses
import io
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sympy

import cnnsim
from cnnsim.interactive.formulas import formula_text
from cnnsim.interactive.setting import Setting
from cnnsim.model.fields import argument, given_fields
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.timing import Timed

# A program keeps any array with more entries than this in a file.
_MOST_INLINE = 81
_ARRAYS = "setting.npz"


class File(NamedTuple):
    """A file to download, and any `text` to show beside the link."""

    name: str
    content: bytes
    text: str = ""


def _bundle(files: dict[str, bytes], text: str = "") -> File:
    """The one file, or a ZIP archive of several."""
    if len(files) == 1:
        return File(*next(iter(files.items())), text)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return File("setting.zip", buffer.getvalue(), text)


def study_file(setting: Setting) -> File:
    """The setting as `cnnsim.read_study` and the command line take it."""
    with tempfile.TemporaryDirectory() as folder:
        path, net = Path(folder, "setting.toml"), setting.network
        paths = cnnsim.write_study(path, net, setting.input, setting.x0, t_end=setting.t_end)
        return _bundle({path.name: path.read_bytes() for path in paths})


def netlist_file(setting: Setting) -> File:
    """The setting's transient as a netlist for ngspice."""
    deck = cnnsim.spice.netlist(setting.network, setting.input, setting.t_end, x0=setting.x0)
    return File("setting.cir", str(deck).encode())


def python_file(setting: Setting) -> File:
    """A program that builds the setting, runs it and prints its verdict."""
    printer = _Printer()
    lines = [
        f"net = {printer.network(setting.network)}",
        f"u = {printer.value(setting.input, 'u')}",
        f"x0 = {printer.value(setting.x0, 'x0', setting.network)}",
        f"run = cnnsim.simulate(net, u, t_end={setting.t_end!r}, x0=x0)",
        "print(cnnsim.analysis.stability(net, u, x0=x0))",
    ]
    files = {}
    if printer.arrays:
        np.savez(buffer := io.BytesIO(), **printer.arrays)
        files[_ARRAYS], lines = buffer.getvalue(), [f'arrays = np.load("{_ARRAYS}")', *lines]
    text = "\n".join([*sorted(printer.imports, key=lambda line: (line[0] != "i", line)), "", *lines, ""])
    return _bundle({"setting.py": text.encode()} | files, text)


class _Printer:
    """Writes values as Python, and collects the `imports` and the large `arrays` that they need."""

    def __init__(self) -> None:
        self.imports = {"import cnnsim"}
        self.arrays: dict[str, Any] = {}

    def network(self, net: Network) -> str:
        cell = net.cell
        kind, timing = (cell.plain_class, cell.timing_fields) if isinstance(cell, Timed) else (type(cell), ())
        if set(timing) - set(cell.delays.values()):
            raise ValueError("weights that vary in time cannot be written as Python; take the netlist")
        fields = {name: argument(cell, name) for name in given_fields(cell) if name not in timing}
        defaults: dict[str, Any] = {f.name: f.default for f in dataclasses.fields(cell)}
        plain = {n for n, v in fields.items() if v is None or np.isscalar(v)}
        fields = {n: v for n, v in fields.items() if not (n in plain and np.array_equal(v, defaults[n]))}
        parts, weights = [self._call(kind, fields)], {n: w for n, w in net.weights.items() if w.values.any()}
        if isinstance(net.topology, Lattice):
            fields = {"shape": net.shape, "boundary": net.topology.boundary}
            function, parts = "cnnsim.Network", [*parts, self._call(Lattice, fields)]
        elif net.topology.clamps:
            raise ValueError("a graph with clamped nodes cannot be written as Python; take the netlist")
        else:
            function, weights = "cnnsim.Network.from_matrices", weights or dict(net.weights)
        for name, entries in weights.items():
            array = entries.kernel if isinstance(entries, Stencil) else entries.matrix
            parts.append(f"{name}={self.value(array, name)}")
        if delays := {n: d for n, d in net.delays.items() if cell.delays[n] in timing}:
            shaped = {n: net.shaped(d) if isinstance(d, np.ndarray) else d for n, d in delays.items()}
            parts.append(f"delays={{{', '.join(f'{n!r}: {self.value(d, n)}' for n, d in shaped.items())}}}")
        return f"{function}(\n" + "".join(f"    {part},\n" for part in parts) + ")"

    def _call(self, kind: type, fields: dict[str, Any]) -> str:
        name = kind.__name__
        if getattr(cnnsim, name, None) is kind:
            name = f"cnnsim.{name}"
        elif kind.__module__.startswith("cnnsim."):
            raise ValueError(f"a {name} cell is made at run time, and has no Python form; take the netlist")
        elif kind.__module__ == "__main__":
            self.imports.add(f"# Define the class {name} here.")
        else:
            self.imports.add(f"from {kind.__module__} import {name}")
        return f"{name}({', '.join(f'{n}={self.value(v, n)}' for n, v in fields.items())})"

    def value(self, value: Any, name: str, net: Network | None = None) -> str:
        """`value` as an expression. A state of `net` that is the same in all cells is written once."""
        if value is None or isinstance(value, str | bool | int | tuple):
            return repr(value)
        if isinstance(value, Frames):
            return self._call(Frames, {n: getattr(value, n) for n in ("t", "values", "interpolation")})
        if isinstance(value, Signal):
            return self._signal(value, name)
        if callable(value):
            raise ValueError(f"{name}: a Python function cannot be written out; give it as a Signal")
        if dataclasses.is_dataclass(value):
            return self._call(type(value), {n: getattr(value, n) for n in given_fields(value)})
        if hasattr(value, "tocoo"):
            if np.prod(value.shape) <= _MOST_INLINE:
                return self.value(value.toarray(), name)
            self.imports.add("import scipy.sparse")
            entries = value.tocoo()
            data, rows, columns = (self.value(a, name) for a in (entries.data, entries.row, entries.col))
            return f"scipy.sparse.coo_array(({data}, ({rows}, {columns})), {value.shape})"
        array = np.asarray(value)
        if net and ((cells := array.reshape(net.size, -1)) == cells[0]).all():
            array = cells[0].squeeze()
        if array.size <= _MOST_INLINE:
            return repr(array.tolist())
        self.imports.add("import numpy as np")
        name += str(len(self.arrays)) * (name in self.arrays)
        self.arrays[name] = array
        return f'arrays["{name}"]'

    def _signal(self, signal: Signal, name: str) -> str:
        if functions := signal.functions:
            (symbol, function), *others = functions.items()
            factor = (signal.expr / symbol).xreplace(
                {
                    s: sympy.Float(float(v), 17)
                    for s, v in signal.operands.items()
                    if not callable(v) and not v.ndim
                }
            )
            if others or not factor.is_number:
                raise ValueError(f"{name}: a formula of frames or functions cannot be written out")
            return f"cnnsim.Signal({self.value(function, name)}) * {float(factor)!r}"
        names = {symbol: sympy.Symbol(f"c{k}", real=True) for k, symbol in enumerate(signal.operands)}
        formula = formula_text(signal.expr, names)
        values = "".join(f", {names[s]}={self.value(v, name)}" for s, v in signal.operands.items())
        return f"cnnsim.Signal({formula!r}{values})"
