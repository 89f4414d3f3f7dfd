"""CANDY's ``.tem`` files. There is no specification; the grammar is that of the files shipped with MatCNN.

Statements such as FEEDBACK give the weights of each layer. The comments ``%Setting`` and ``%CNNModel`` give
the initial state, the boundary and the model.
"""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cnnsim.io.parsing import known
from cnnsim.model.lattice import MAX_RADIUS
from cnnsim.model.layers import MAX_COUPLINGS, MAX_LAYERS, Table, Term
from cnnsim.model.values import Array, finite
from cnnsim.templates.formats.parsing import LineError, at, decimal, is_number, within, words
from cnnsim.templates.template import Template

_MATRICES = [kind + part for kind in ("", "NONLIN_", "DELAYED_") for part in ("FEEDBACK", "CONTROL")]
_KEYWORDS = [*_MATRICES, "NEIGHBORHOOD", "CURRENT", "DELAY", "NRLAYERS", "LAYER"]
_UNSUPPORTED = ["NONLIN_D", "LABEL", "TEMPLATE", "LOOP"]
_MAPS = {"BiasMap": "bias", "FixedStateMap": "frozen"}
_KEYS = ("Input", "IniState", "Boundary", *_MAPS)
_BOUNDARIES = {"Zero-flux": "reflect", "Periodic": "wrap"}


@dataclass
class Statement:
    """A keyword or a table's letter, and the words after it with their lines."""

    line: int
    keyword: str
    values: list[tuple[int, str]] = field(default_factory=list)
    radius: int = 1
    source: int | None = None

    def numbers(self) -> list[float]:
        result = []
        for line, word in self.values:
            with at(line):
                result.append(decimal(word))
        return result

    def number(self) -> float:
        if len(self.values) != 1:
            raise ValueError(f"{self.keyword} takes one number, got {len(self.values)}")
        return self.numbers()[0]


Layer = dict[tuple[str, int | None], Statement]


def _statements(text: str) -> Iterator[Statement]:
    statement, may_be_title = None, True
    for line, row in enumerate(text.split("\n"), 1):
        tokens = words(row.partition("%")[0].upper().replace("NEIGHBOUR", "NEIGHBOR"))
        if not tokens or tokens[0] == "COMMENT":
            continue
        title, may_be_title = may_be_title and _is_title(tokens), False
        for word in () if title else tokens:
            if word in _UNSUPPORTED:
                raise LineError(line, f"{word} is not supported, since its meaning is not established")
            if re.fullmatch(r"[A-Z]([A-Z_]\w*)?", word) and word != "FROM":
                if statement:
                    yield statement
                with at(line):
                    keyword = known(word, _KEYWORDS, "keyword") if word[1:] else word.lower()
                statement = Statement(line, keyword)
            elif statement:
                statement.values.append((line, word.lower()))
            else:
                raise LineError(line, f"expected a keyword such as FEEDBACK, got {word!r:.40}")
    if statement:
        yield statement


def _is_title(tokens: list[str]) -> bool:
    """Whether a first line is prose, and not a statement that is misspelt or unknown."""
    statement = len(tokens) > 1 and all(map(is_number, tokens[1:]))
    near = difflib.get_close_matches(tokens[0], _KEYWORDS + _UNSUPPORTED, cutoff=0.8)
    return not (statement or near or is_number(tokens[0]))


def _read_layers(text: str) -> list[Layer]:
    """The statements of each layer, by keyword and source."""
    layers: list[Layer] = [{}]
    m, radius, declared, begun = 0, 1, 0, set[int]()
    for statement in _statements(text):
        with at(statement.line):
            if statement.keyword == "NEIGHBORHOOD":
                radius = _integer(statement.number(), 0, MAX_RADIUS, "NEIGHBORHOOD")
            elif statement.keyword == "NRLAYERS":
                if declared or layers[0]:
                    raise ValueError("NRLAYERS must come once, before the layers")
                layers = [{} for _ in range(_integer(statement.number(), 1, MAX_LAYERS, "NRLAYERS"))]
                declared = statement.line
            elif statement.keyword == "LAYER":
                m = _integer(statement.number(), 1, len(layers), "LAYER") - 1
                if m in begun:
                    raise ValueError(f"LAYER {m + 1} is given twice")
                begun.add(m)
            else:
                statement.radius = radius
                if statement.keyword in _MATRICES:
                    _take_source(statement, m, len(layers))
                if layers[m].setdefault((statement.keyword, statement.source), statement) is not statement:
                    raise ValueError(f"{statement.keyword} is given twice")
    if not any(keyword in (*_MATRICES, "CURRENT") for layer in layers for keyword, _ in layer):
        raise LineError(text.count("\n"), "the file ends with no FEEDBACK, CONTROL or CURRENT")
    if {} in layers:
        raise LineError(declared, f"NRLAYERS is {len(layers)}, but LAYER {layers.index({}) + 1} is missing")
    for layer in layers:
        if ("DELAY", None) in layer and not any(keyword.startswith("DELAYED") for keyword, _ in layer):
            raise LineError(layer["DELAY", None].line, "DELAY has no DELAYED_FEEDBACK or DELAYED_CONTROL")
    return layers


def _integer(value: float, least: int, most: int, name: str) -> int:
    if not (value.is_integer() and least <= value <= most):
        raise ValueError(f"{name} must be a whole number from {least} to {most}, got {value:g}")
    return int(value)


def _take_source(statement: Statement, m: int, layers: int) -> None:
    """Take ``FROM k`` off the values; only feedback from another layer has a source."""
    if len(statement.values) > 1 and statement.values[0][1] == "from":
        source = _integer(decimal(statement.values[1][1]), 1, layers, "FROM") - 1
        del statement.values[:2]
        if statement.keyword.endswith("FEEDBACK"):
            statement.source = None if source == m else source
        elif source:
            raise ValueError(f"{statement.keyword} FROM {source + 1} is not supported: there is one input")


def _header(text: str, uses_input: bool) -> dict[str, Any]:
    """The name, description, start and boundary, as `Template` takes them."""
    line, model = _comment("CNNModel", text)
    if re.search(r"(?i)\bDT-?CNN", model):
        raise LineError(line, "a discrete-time template (DT-CNN) is not supported in a .tem file")
    line, settings = _settings(text)
    with at(line):
        u, x0, boundary = (settings.get(key, "-") for key in _KEYS[:3])
        if uses_input and u != "-" and not _is_picture(u):
            raise ValueError(f"Input:{u:.40} is not supported with a CONTROL; the input must be a picture")
        # If there is no input, the only picture is the initial state.
        picture = "given" if _is_picture(u) and u != x0 else "input"
        return {
            "name": _comment("TemLibName", text)[1].strip("-?. \t"),
            "description": " ".join(_comment("Function", text)[1].split()),
            "needs": [name for key, name in _MAPS.items() if _is_picture(settings.get(key, "-"))],
            "initial": picture if _is_picture(x0) else _level(x0),
            "boundary": _level(boundary)
            if re.match(r"fixed|arbitrary|[-+.\d]", boundary)
            else _BOUNDARIES[known(boundary, _BOUNDARIES, "boundary")],
        }


def _comment(label: str, text: str) -> tuple[int, str]:
    """The line and the text of a labelled comment, which continues on the next line after a comma."""
    head = rf"(?im)^[ \t]*%+[ \t]*{label}s?[ \t]*(?::|(?=input|inistate|boundary))"
    match = re.search(head + r"((?:.*,[ \t]*\n[ \t]*%+(?![ \t]*(?:output|timing|given)))*.*)", text)
    if not match:
        return 1, ""
    return text.count("\n", 0, match.start()) + 1, re.sub(r"\n[ \t]*%+", "\n", match[1]).strip()


def _settings(text: str) -> tuple[int, dict[str, str]]:
    line, setting = _comment("Setting", text)
    covered = range(line, line + setting.count("\n") + 1) if setting else range(0)
    for number, row in enumerate(text.split("\n"), 1):
        if number not in covered and re.search(r"(?i)%.*\b(inistate|boundary)[ \t]*[:=]", row):
            raise LineError(number, "a start or boundary belongs in the one comment that begins %Setting:")
    settings: dict[str, str] = {}
    with at(line):
        lead, *parts = re.split(r"(?<![A-Za-z])([A-Za-z]+)[ \t]*[:=]", setting)
        if lead.strip("-? \t"):
            raise ValueError(f"expected a setting such as Input:P, got {lead!r:.40}")
        for key, value in zip(parts[::2], parts[1::2], strict=True):
            if (key := known(key, _KEYS, "setting")) in settings:
                raise ValueError(f"{key} is given twice")
            settings[key] = value = "".join(value.lower().split()).rstrip(",;.")
            if key in _MAPS and value != "-" and not _is_picture(value):
                raise ValueError(f"{key}: expected a picture such as P2, or -, got {value!r:.40}")
    return line, settings


def _is_picture(value: str) -> bool:
    return bool(re.fullmatch(r"p\d*", value))


def _level(value: str) -> float:
    inner = re.fullmatch(r"(?:fixed|arbitrary)\((.*)\)", value)
    return 0.0 if value in ("-", "arbitrary") else decimal(inner[1] if inner else value)


def parse(text: str) -> Template:
    """The template in the text of a ``.tem`` file."""
    layers = _read_layers(text)
    biases, terms = [], list[Term]()
    own = {"output": np.zeros((1, 1)), "input": np.zeros((1, 1))}
    for m, layer in enumerate(layers):
        biases.append(_number(layer, "CURRENT") or 0.0)
        for statement in (s for s in layer.values() if s.keyword in _MATRICES):
            with at(statement.line):
                for term in _terms(statement, m, layers):
                    if m or term.source or term.function or term.delay:
                        terms.append(term)
                    else:
                        own[term.signal] = _sum(own[term.signal], term.kernel)
                within(len(terms), MAX_COUPLINGS, "terms")
    uses_input = bool(own["input"].any()) or any(term.signal == "input" for term in terms)
    # The only possible error left is too many couplings, which is reported at the last matrix.
    with at(max((s.line for layer in layers for s in layer.values() if s.keyword in _MATRICES), default=1)):
        header = _header(text, uses_input)
        feedback, control = own["output"], own["input"]
        return Template(feedback, control, biases[0], terms=tuple(terms), layers=tuple(biases[1:]), **header)


def _number(layer: Layer, keyword: str) -> float | None:
    if not (statement := layer.get((keyword, None))):
        return None
    with at(statement.line):
        return statement.number()


def _terms(statement: Statement, m: int, layers: list[Layer]) -> Iterator[Term]:
    """The numbers of a matrix as one term, and one for each function named in it."""
    keyword, side = statement.keyword, 2 * statement.radius + 1
    if len(statement.values) != side**2:
        needs = f"NEIGHBORHOOD {statement.radius} needs {side**2}"
        raise ValueError(f"{keyword} has {len(statement.values)} entries, but {needs}")
    lines, lengths = np.unique([line for line, _ in statement.values], return_counts=True)
    if len(lines) > 1 and (odd := np.flatnonzero(lengths != side)).size:
        raise LineError(lines[odd[0]], f"a row of {keyword} needs {side} entries, got {lengths[odd[0]]}")
    delay = _number(layers[m], "DELAY") if keyword.startswith("DELAYED") else 0.0
    if delay is None:
        raise ValueError(f"{keyword} needs a DELAY")
    signal = "output" if keyword.endswith("FEEDBACK") else "input"
    kernels: dict[str, Array] = {}
    functions: dict[str, dict[str, Any]] = {"": {}}
    for k, (line, word) in enumerate(statement.values):
        with at(line):
            name = word if keyword.startswith("NONLIN") and word[0].isalpha() else ""
            if name not in functions:
                functions[name] = _function(name, layers[m], layers)
                # CANDY's HISTOGR sorts its pixels only in whole time steps; a circuit stalls at the jump.
                if signal == "output" and functions[name]["function"].steps:
                    raise ValueError(
                        f"a table of steps in {keyword} is not supported, since the result can depend on "
                        "CANDY's time step; to run it in continuous time, write the term in a .toml"
                    )
            if name not in kernels:
                kernels[name] = np.zeros((side, side))
            kernels[name].flat[k] = 1 if name else decimal(word)
    for name, kernel in kernels.items():
        if kernel.any():
            yield Term(kernel, signal, m, statement.source, delay=delay, **functions[name])


def _function(name: str, layer: Layer, layers: list[Layer]) -> dict[str, Any]:
    if name[1:] not in ("-", "0"):
        raise ValueError(f"the entry {name!r:.40} is not supported; expected a number, or such as a- or a0")
    found = [each[name[0], None] for each in layers if (name[0], None) in each]
    if not (table := layer.get((name[0], None), found[0] if len(found) == 1 else None)):
        raise ValueError(f"the function {name[0]} has no table in this layer")
    with at(table.line):
        values = table.numbers()
        if len(values) < 4 or len(values) != 2 + 2 * values[1]:
            raise ValueError(f"the table {name[0]} needs its kind, a count n, and then n pairs x y")
        steps = not _integer(values[0], 0, 1, "a table's kind")
        function = Table(tuple(zip(values[2::2], values[3::2], strict=True)), steps)
        difference = name[1] == "-"
        return {"function": _mirrored(function) if difference else function, "difference": difference}


def _mirrored(table: Table) -> Table:
    """``f(-x)``: CANDY takes the cell minus its neighbour, and a `Term` takes the reverse."""
    xs, ys = [0.0 - x for x, _ in table.points[::-1]], [y for _, y in table.points[::-1]]
    return Table(tuple(zip([*xs[1:], xs[-1] + 1] if table.steps else xs, ys, strict=True)), table.steps)


def _sum(first: Array, second: Array) -> Array:
    side = max(len(first), len(second))
    with np.errstate(over="ignore"):
        total = sum(np.pad(kernel, (side - len(kernel)) // 2) for kernel in (first, second))
    return finite(total, "the sum of the matrices")
