"""The tables and keys that a study file may have.

A key keeps its meaning and its default in all later releases. New keys and tables can be added freely,
because an older release reports them as unknown. Increase `VERSION` only if an existing file would be
read differently.
"""

import dataclasses
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from cnnsim.io.parsing import known
from cnnsim.io.reading import read_text, toml_advice
from cnnsim.model.cells import CELLS
from cnnsim.study.study import Table

VERSION = 1
MAX_BYTES = 10_000_000


def _normalise_keys(table: Any, keys: Iterable[str]) -> Any:
    if not isinstance(table, dict):
        raise ValueError(f"expected a table of keys, got {table!r:.60}")
    names = [known(key, keys, "key") for key in table]
    if len(set(names)) < len(names):
        raise ValueError(f"{max(names, key=names.count)} is given twice")
    return dict(zip(names, table.values(), strict=True))


class _Table(BaseModel):
    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, table: Any) -> Any:
        return _normalise_keys(table, cls.model_fields)


def _or_table(model: type[_Table]) -> AfterValidator:
    """Check a value against `model` if it is a table. Numbers are checked later, with their units."""
    return AfterValidator(
        lambda v: model.model_validate(v).model_dump(exclude_unset=True) if isinstance(v, dict) else v
    )


class _Source(_Table):
    value: Any = None
    file: str = ""
    variable: str = ""
    signed: bool = False
    gain: Any = 1
    offset: Any = 0


_Value = Annotated[Any, _or_table(_Source)]


class _Kernel(_Source):
    radius: int = 1


class _Input(_Source):
    times: Any = None
    frames: list[_Value] = []
    interpolation: str = "hold"


class _Clamp(_Table):
    state: Any = 0
    input: Any = 0


class _Topology(_Table):
    type: str = "lattice"
    shape: list[int] | int = []
    boundary: Annotated[Any, _or_table(_Clamp)] = "reflect"


class _Run(_Table):
    t_end: Any = None
    x0: _Value = None
    method: str = "auto"
    rtol: Any = None
    frames: int = 0


class _Study(_Table):
    version: int
    title: str = ""
    cell: dict[str, _Value]
    topology: _Topology | None = None
    weights: dict[str, Annotated[Any, _or_table(_Kernel)]] = {}
    input: _Input | None = None
    run: _Run | None = None


def read_tables(file: Path) -> Table:
    """Read a study file, check its keys, and return its tables with the keys in their standard spelling."""
    if (size := file.stat().st_size) > MAX_BYTES:
        raise ValueError(f"has {size:,} bytes, over the limit of {MAX_BYTES:,}; move its arrays to files")
    if "\0" in (text := read_text(file)):
        raise ValueError("is not a text file; save it as UTF-8")
    try:
        tables = tomllib.loads(text)
    except RecursionError:
        raise ValueError("its arrays are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"is not valid TOML: {error}{toml_advice(text, str(error))}") from None
    version = next((value for key, value in tables.items() if key.lower() == "version"), None)
    if type(version) is not int or version < 1:
        found = "" if version is None else f", not {version!r:.40}"
        raise ValueError(f"a study file must begin with the line `version = {VERSION}`{found}")
    if version > VERSION:
        raise ValueError(f"has format version {version} but this release reads {VERSION}; upgrade cnnsim")
    try:
        tables = _Study.model_validate(tables).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise ValueError(_describe(error.errors()[0])) from None
    kind = next((value for key, value in tables["cell"].items() if key.lower() == "type"), None)
    if not isinstance(kind, str):
        raise ValueError(f"cell.type: must name one of {', '.join(CELLS)}")
    cell = CELLS[known(kind, CELLS, "cell.type")]
    fields = ["type", *(field.name for field in dataclasses.fields(cell))]
    for name, keys in (("cell", fields), ("weights", cell.couplings)):
        try:
            tables[name] = _normalise_keys(tables.get(name, {}), keys)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return tables


def _describe(error: Any) -> str:
    place = ".".join(part for part in error["loc"] if isinstance(part, str) and "[" not in part)
    if error["type"] == "missing":
        return f"the [{place}] table is missing"
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    else:
        problem = f"{error['msg'].removeprefix('Input ')}, got {error['input']!r:.60}"
    return f"{place}: {problem}" if place else problem
