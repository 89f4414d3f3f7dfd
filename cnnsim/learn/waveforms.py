"""Reads measured waveforms from a text table or a SPICE raw file."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim.io.arrays import table_text
from cnnsim.io.atomic import PathLike
from cnnsim.io.parsing import known
from cnnsim.io.reading import reading
from cnnsim.io.tables import parse_with_header
from cnnsim.model.values import Array, finite
from cnnsim.spice.raw_files import read_plots

_POWERS = {"": 0, "f": -15, "p": -12, "n": -9, "u": -6, "μ": -6, "m": -3, "k": 3}
_POWERS |= {"pico": -12, "nano": -9, "micro": -6, "milli": -3}
_UNIT = re.compile(rf"({'|'.join(_POWERS)})(s|secs?|seconds?|v|volts?|a|amps?|amperes?)", re.IGNORECASE)
#: A name and what may be its unit, as in "t (ms)", "t [ms]", "t/ms", "t_ms", "t ms" and "t in ms".
_LABEL = re.compile(r"(.*?)\s*(?:[(\[]\s*(\w+)\s*[)\]]|(?:/\s*|_| in | )(\w+))")
#: In SPICE's v(ma), ma is a node.
_PROBE = re.compile(r"[vViI]\([a-z]+\)")
#: A unit with a prefix anywhere in a header, unless it follows a number, as in "5 mV/div".
_PREFIXED = re.compile(r"(?<![^\W_])(?<![\d.] )(?:[mμµunp][sVA]|kV)(?![a-z])|(?<=[A-Za-z]\d)[mμµunp][VA]\b")
#: The lines of text before the header of the times, where an oscilloscope lists its settings.
_SETTINGS = re.compile(r'(?:(?![^\w\n]*\d).*\n)+(?="?(?:time|seconds?)\b)', re.IGNORECASE)
_COUNTS = re.compile(r"sequence|index|samples?|points?", re.IGNORECASE)
_LONG_TIMES = re.compile(r"\b(min|minutes?|h|hours?)[)\]]?$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Waveforms:
    """Signals that were sampled at the same times. ``waveforms[name]`` is one of them.

    Parameters
    ----------
    t
        The times, which increase.
    columns
        By name, the value at each time.
    si
        Whether the numbers are known to be seconds, volts and amperes.
    """

    t: Array
    columns: Mapping[str, Array]
    si: bool = False

    def __post_init__(self) -> None:
        t = finite(self.t, "Waveforms.t")
        if t.ndim != 1 or t.size < 2:
            raise ValueError(f"Waveforms.t: expected two times or more, got the shape {t.shape}")
        if (back := np.diff(t) <= 0).any():
            k = int(back.argmax())
            raise ValueError(
                f"the times must increase, but {t[k + 1]:g} follows {t[k]:g} at sample {k + 2}; "
                "put the time in the first column, with enough digits, and each run in its own file"
            )
        if not isinstance(self.columns, Mapping) or not self.columns:
            raise ValueError("expected at least one named signal beside the time")
        columns = {str(name): finite(values, str(name)) for name, values in self.columns.items()}
        if wrong := [name for name, values in columns.items() if values.shape != t.shape]:
            raise ValueError(f"{wrong[0]}: expected {t.size} values, one for each time")
        vars(self).update(t=t, columns=columns)

    def name(self, name: Any) -> str:
        """The name of the column that `name` means, whatever its case."""
        return name if name in self.columns else known(str(name), self.columns, "column")

    def __getitem__(self, name: str) -> Array:
        return self.columns[self.name(name)]

    def __repr__(self) -> str:
        names = ", ".join(self.columns)
        return f"Waveforms({names:.200}; {self.t.size} samples from {self.t[0]:g} to {self.t[-1]:g})"


def read_waveforms(path: PathLike) -> Waveforms:
    """Read a text table whose first column is the time, or the transient in a SPICE raw file.

    A table's header gives the names, which otherwise are ``"1"``, ``"2"`` and so on. A unit in the header,
    as in ``time (ms)``, or in a row below it, is converted to seconds, volts or amperes and is no part of
    the name. A raw file is in the format of SPICE3 and ngspice, binary or ASCII.

    Raises
    ------
    ValueError
        If the file is missing, damaged or ambiguous.
    """
    with reading(path) as file:
        with file.open("rb") as stream:
            start = stream.read(4096)
        if re.search(rb"\nCommand:.*(Linear Tech|LTspice|QSPICE)", start.replace(b"\0", b"")):
            raise ValueError("is in LTspice's or QSPICE's own raw format; export the data as text there")
        is_raw = file.suffix.lower() == ".raw" or (start.startswith(b"Title:") and b"\nPlotname:" in start)
        return _from_raw(file) if is_raw else _from_table(file)


def _from_raw(file: Path) -> Waveforms:
    plots = read_plots(file)
    if len(found := [plot for plot in plots if plot.names[0].lower() == "time"]) != 1:
        titles = ", ".join(plot.title for plot in plots) or "no SPICE results"
        raise ValueError(f"expected one transient analysis, but it holds {titles:.200}")
    # A time may be repeated at a breakpoint.
    samples = found[0].samples.real[np.diff(found[0].sweep, append=np.inf) != 0]
    return Waveforms(samples[:, 0], dict(zip(found[0].names[1:], samples.T[1:], strict=True)), si=True)


def _from_table(file: Path) -> Waveforms:
    text = table_text(file)
    if settings := _SETTINGS.match(text):
        text = "".join(f"# {line}" for line in settings[0].splitlines(True)) + text[settings.end() :]
    table, above = parse_with_header(text)
    names, factors = zip(*map(_name_and_factor, _labels(above, table.shape[1])), strict=True)
    t, columns = table[:, 0] * (factors[0] or 1), dict[str, Array]()
    for name, factor, values in zip(names[1:], factors[1:], table.T[1:], strict=True):
        # ngspice's wrdata repeats the time before each signal.
        if (name == names[0] or not above) and np.array_equal(values, table[:, 0]):
            continue
        if name in columns:
            raise ValueError(f"two columns are named {name!r}; rename one")
        columns[name] = values * (factor or 1)
    return Waveforms(t, columns, si=factors[0] is not None)


def _labels(above: list[list[str]], width: int) -> list[str]:
    """The label of each column, with its unit, from the fields of the lines `above` the table."""
    rows = [row for row in above if len(row) == width]
    units = [row for row in rows[1:] if _UNIT.fullmatch(row[0].strip("()[]"))][-1:]
    used = [rows[rows.index(units[0], 1) - 1], *units] if units else rows[-1:]
    labels = used[0] if used else [str(k) for k in range(width)]
    if units:
        labels = [f"{name} [{unit.strip('()[]')}]" for name, unit in zip(labels, units[0], strict=True)]
    if _LONG_TIMES.search(labels[0]):
        raise ValueError(f"the time is given as {labels[0]!r}; convert it to seconds")
    if counts := [row[0] for row in (labels, *above[-1:]) if _COUNTS.fullmatch(row[0])]:
        raise ValueError(f"its first column, {counts[0]!r}, counts the samples; put the time there")
    unread = [field for row in above if row not in used for field in row]
    unread += [label for label in labels if not _name_and_factor(label)[1] and not _PROBE.fullmatch(label)]
    for field in unread:
        if unit := _PREFIXED.search(field):
            raise ValueError(
                f"cannot tell which column has the unit {unit[0]} of {field!r:.60}; give each column one "
                f"name such as 'out ({unit[0]})', with the separator of the numbers, and no unit elsewhere"
            )
    return labels


def _name_and_factor(label: str) -> tuple[str, float | None]:
    """The label without its unit, and the factor to SI units; None if it has no unit."""
    parts = None if _PROBE.fullmatch(label) else _LABEL.fullmatch(label)
    name, text = (parts[1], parts[2] or parts[3]) if parts else ("", label if len(label) > 1 else "")
    unit = _UNIT.fullmatch(text)
    # "Channel A" and "V(A)" name a signal.
    if not unit or (unit[0] in "aA" and not (parts and parts[2] and len(name) > 1)):
        return label, None
    return name or label, 10.0 ** _POWERS[unit[1].casefold()]
