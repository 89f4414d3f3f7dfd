"""The values of a study: a number, an inline array, or a table that says where they come from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim.io.arrays import as_read, is_image, read_stored
from cnnsim.io.names import expanded
from cnnsim.io.quantities import UNITS, has_unit, quantity
from cnnsim.model.values import Array

Table = dict[str, Any]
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
