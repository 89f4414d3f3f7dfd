"""cnnsim's own format: TOML whose keys are the fields of `Template`, `Term`, `Table` and `Clamp`.

A key keeps its meaning and its default in all later releases; `VERSION` rises only when an old file would
be read differently.
"""

import dataclasses
import json
import re
import tomllib
from typing import Any

import numpy as np

from cnnsim.io.parsing import known
from cnnsim.io.reading import toml_advice
from cnnsim.model.lattice import Clamp
from cnnsim.model.layers import MAX_COUPLINGS, Table, Term
from cnnsim.model.values import finite
from cnnsim.templates.formats.parsing import LineError, at, line_of, within
from cnnsim.templates.template import Template

VERSION = 1
_ALWAYS = ("bias", "initial", "boundary")
_NUMERIC = (int, float, list)
# The keys whose type does not follow from their default.
_TYPES: dict[str, tuple[type, ...]] = {
    "initial": (*_NUMERIC, str),
    "boundary": (int, float, str, dict),
    "function": (str, dict),
    "source": (int,),
    "layer": (int,),
    "terms": (list,),
    "layers": (list,),
    "needs": (list,),
    "points": (list,),
}
_WANTED = {str: "text in quotes", bool: "true or false", int: "a number", list: "a list", dict: "a table"}


def parse(text: str) -> Template:
    """The template in the text of a TOML file."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        where = re.search(r"at line (\d+)", str(error))
        problem = f"is not valid TOML: {str(error).rpartition(' (at')[0]}{toml_advice(text, str(error))}"
        raise LineError(int(where[1]) if where else text.count("\n"), problem) from None
    key = next((key for key in table if key.lower() == "version"), "version")
    with at(_line(key, text)):
        if type(version := table.pop(key, None)) is not int or version < 1:
            raise ValueError(f"a template file begins with the line `version = {VERSION}`")
        if version > VERSION:
            raise ValueError(f"has format version {version} and this release reads {VERSION}; upgrade cnnsim")
    template: Template = _build(Template, table, text, 1)
    return template


def _line(key: str, text: str, first: int = 1) -> int:
    return line_of(rf"""(^|[{{,\[.])\s*["']?{re.escape(key)}["']?\s*[=.\]]""", text, first)


def _build(kind: Any, table: Any, text: str, first: int) -> Any:
    """An instance of the dataclass `kind` from its `table`, which begins at the line `first`."""
    if not isinstance(table, dict):
        raise LineError(first, f"expected a table of keys, got {table!r:.60}")
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    values, lines = {}, {}
    for key, value in table.items():
        with at(line := _line(key, text, first)):
            if (name := known(key, defaults, "key")) in values:
                raise ValueError(f"{name} is given twice")
            values[name], lines[name] = _value(name, value, defaults[name], text, line), line
    for name, default in defaults.items():
        if default is dataclasses.MISSING and name not in values:
            raise LineError(first, f"{name} is missing")
    try:
        return kind(**values)
    except ValueError as error:
        # These classes name the faulty field in their messages, which gives its line.
        named = (lines[word] for word in re.findall(r"\w+", str(error)) if word in lines)
        raise LineError(next(named, first), error) from None


def _value(name: str, value: Any, default: Any, text: str, line: int) -> Any:
    types = _TYPES.get(name, (type(default),) if isinstance(default, str | bool) else _NUMERIC)
    if type(value) not in types:
        wanted = " or ".join(_WANTED[kind] for kind in types if kind in _WANTED)
        raise ValueError(f"{name}: expected {wanted}, got {value!r:.60}")
    if name == "terms":
        within(len(value), MAX_COUPLINGS, "terms")
        starts = [n for n, row in enumerate(text.split("\n"), 1) if re.match(r"(?i)\s*\[\[\s*terms", row)]
        starts = starts if len(starts) == len(value) else [line] * len(value)
        return tuple(_build(Term, term, text, start) for term, start in zip(value, starts, strict=True))
    if isinstance(value, dict):
        return _build(Clamp if name == "boundary" else Table, value, text, line)
    if type(value) in _NUMERIC and name != "needs":
        finite(value, name)
    return value


def dump(template: Template) -> str:
    """`template` as TOML, with each row of a kernel on its own line."""
    import tomlkit

    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
            return {f.name: plain(v) for f, v in pairs if plain(v) != plain(f.default) or f.name in _ALWAYS}
        if isinstance(value, np.ndarray | np.generic):
            return value.item() if value.size == 1 else value.tolist()
        return [plain(item) for item in value] if isinstance(value, tuple | list) else value

    def laid_out(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: laid_out(item) for key, item in value.items()}
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return [laid_out(item) for item in value]
        if isinstance(value, list) and len(value) > 1 and isinstance(value[0], list):
            rows = tomlkit.array()
            rows.extend(value)
            return rows.multiline(True)
        if isinstance(value, str):
            # JSON's escapes are TOML 1.0's; tomlkit's own include some of 1.1, which tomllib refuses.
            return tomlkit.value(json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f"))
        return value

    table = plain(template)
    labels = {key: table[key] for key in ("name", "description") if key in table}
    return tomlkit.dumps(laid_out({"version": VERSION} | labels | table))
