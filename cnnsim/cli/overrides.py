"""Apply command-line options to a study file, or to the default study for an image or array."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from cnnsim.cli.options import RUN_OPTIONS, Options, assignments
from cnnsim.io.arrays import is_image
from cnnsim.io.images import sample_path
from cnnsim.io.parsing import expanded, has_unit, known, plain_minus
from cnnsim.io.reading import reading
from cnnsim.model.cells import CELLS
from cnnsim.model.values import Shape
from cnnsim.study.assembly import as_table, assemble
from cnnsim.study.study import Study, Table


def load_study(file: Path | None, options: Options) -> Study:
    """Return the study for `file` (by default the sample photograph), with `options` applied."""
    if file and file.suffix.lower() == ".toml":
        from cnnsim.study.schema import read_tables

        with reading(file):
            study = assemble(override(read_tables(file), options), file)
    else:
        study = assemble(override(_defaults(file or sample_path(), options), options))
    return study if options.crop is None else study.crop(_parse_crop(options.crop, study.network.shape))


def _defaults(file: Path, options: Options) -> Table:
    kind = known(options.cell or "shunting", CELLS, "--cell")
    tables: Table = {"cell": {"type": kind}, "weights": {}, "input": {"file": str(file.absolute())}}
    if kind == "shunting":
        tables["cell"]["decay"] = 0.1
        tables["weights"]["inhibition"] = {"radius": 1}
    elif kind == "membrane":
        # Microsiemens and microamperes, to match the cell's default leak of 1 µS.
        tables["weights"]["inhibition"] = {"radius": 1, "gain": 1e-6}
        tables["input"] |= {"gain": 1e-6} if is_image(file) else {}
    elif "inhibition" in CELLS[kind].couplings:
        tables["weights"]["inhibition"] = {"radius": 1}
    elif "feedback" in CELLS[kind].couplings and options.feedback is None and options.control is None:
        raise ValueError(f"--cell {kind} needs a template: give --feedback, --control or both")
    return tables


def override(tables: Table, options: Options) -> Table:
    """Apply `options` to the `tables` of a study, and return them."""
    kind = known(tables["cell"]["type"], CELLS, "cell.type")
    if options.cell is not None and known(options.cell, CELLS, "--cell") != kind:
        raise ValueError(f"--cell {options.cell} contradicts the study's {kind} cell; change it in the file")
    for option, example in (("gain", "10nA"), ("strength", "2uS")):
        # A plain 2 could mean twice the default microampere, or two amperes.
        if kind == "membrane" and (text := vars(options)[option]) not in (None, "0") and not has_unit(text):
            raise ValueError(f"--{option} {text}: for a membrane it needs a unit, as in --{option} {example}")
    tables["cell"] |= _fields(kind, options)
    tables["weights"] |= _weights(kind, tables["weights"], options)
    if options.boundary is not None:
        tables.setdefault("topology", {})["boundary"] = options.boundary
    if options.gain is not None:
        tables.setdefault("input", {})["gain"] = options.gain
    run = tables.setdefault("run", {})
    run |= {name: value for name in RUN_OPTIONS if (value := getattr(options, name)) is not None}
    if options.x0 is not None:
        run["x0"] = _file_table(options.x0) or options.x0
    return tables


def _fields(kind: str, options: Options) -> Table:
    defaults = {field.name: field.default for field in dataclasses.fields(CELLS[kind])}
    given = {"decay": options.decay, "activation": options.activation, "bias": options.bias}
    texts = {name: text for name, text in given.items() if text is not None}
    for name in texts.keys() - defaults:
        raise ValueError(f"--{name} does not apply to a {kind} cell, which has {', '.join(defaults)}")
    for key, text in assignments(options.fields, "--set").items():
        if (name := known(key, defaults, f"field of a {kind} cell")) in texts:
            raise ValueError(f"--set: {name} is given twice")
        texts[name] = text

    def value(name: str, text: str) -> Any:
        if isinstance(defaults[name], bool):
            return known(text, ("true", "false"), f"value of {name}") == "true"
        return text if isinstance(defaults[name], str) else _file_table(text) or text

    return {name: value(name, text) for name, text in texts.items()}


def _weights(kind: str, old: Table, options: Options) -> Table:
    couplings = CELLS[kind].couplings
    for option in ("kernel", "radius", "strength", "feedback", "control"):
        coupling = option if option in ("feedback", "control") else "inhibition"
        if option in options.given and coupling not in couplings:
            raise ValueError(f"--{option} does not apply to a {kind} cell, which has {', '.join(couplings)}")
    if options.kernel is not None and options.radius is not None:
        raise ValueError("--kernel and --radius both set the inhibition weights; give one of them")
    texts = {"inhibition": options.kernel, "feedback": options.feedback, "control": options.control}
    weights = {
        name: _file_table(text) or _parse_kernel(text) for name, text in texts.items() if text is not None
    }
    before = as_table(old.get("inhibition", {"radius": 1}))
    if options.radius is not None:
        if "radius" not in before and options.strength is None:
            raise ValueError("--radius replaces the study's kernel; give its total weight as --strength")
        weights["inhibition"] = (before if "radius" in before else {}) | {"radius": options.radius}
    if options.strength is not None:
        weights["inhibition"] = weights.get("inhibition", before) | {"gain": options.strength}
    return weights


def _file_table(text: str) -> Table | None:
    """If `text` is a file name, return its table. The path is relative to the working directory."""
    named = re.search(r"\.(?![eE][-+]?\d+$)[A-Za-z]\w{2,}$", text)
    return {"file": str(expanded(text).absolute())} if named else None


def _parse_kernel(text: str) -> Table:
    """Parse a kernel written in MATLAB's or Python's notation."""
    rows = re.split(r";|\n|\]\s*,?\s*\[", plain_minus(text).strip().strip("[]; "))
    for row in rows:
        # Detect decimal commas, as in "0,5 0 0,5" and "0,5, 0, 0,5".
        spaced = re.search(r"\d,\d", row) and re.search(r"\d(?:\s*[^\W\d]+)?\s+[-+.]?\d", row)
        items = re.split(r"\s*,\s+|\s+,", row.strip(" []\t\r,"))
        if spaced or (len(items) > 1 and any(re.fullmatch(r"[-+]?\d+,\d[^,./]*", item) for item in items)):
            raise ValueError(
                f"the row {row.strip()!r:.40} has both spaces and commas between digits; "
                "write decimals with a point, not a comma, and separate all values in the same way"
            )
    # A space before a unit, as in "1 uS", does not end a value.
    values = [re.split(r"\s*,\s*|\s+(?=[-+.\d])", row.strip(" []\t\r,")) for row in rows if row.strip()]
    return {"value": values[0] if len(values) == 1 else values}


def _parse_crop(text: str, shape: Shape) -> tuple[slice, ...]:
    parts = re.split(r"\s*[,x×]\s*", text.strip().lower())
    if len(parts) == 1 and ":" not in text:
        parts *= len(shape)
    if len(parts) != len(shape) or not all(re.fullmatch(r"\d+|\d*:\d*", part) for part in parts):
        raise ValueError(f"--crop: expected a size or START:STOP for each axis of {shape}, got {text!r}")
    window = []
    for part, length in zip(parts, shape, strict=True):
        first, colon, last = part.partition(":")
        start = int(first or 0) if colon else (length - int(part)) // 2
        stop = int(last or length) if colon else start + int(part)
        if not 0 <= start < stop <= length:
            raise ValueError(f"--crop: {text} is empty or does not lie within the array of shape {shape}")
        window.append(slice(start, stop))
    return tuple(window)
