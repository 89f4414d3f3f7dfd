"""Parse what users type: names, paths, and numbers such as ``10 nA``, ``1meg`` and ``1/8``."""

import difflib
import math
import os
import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any


def known(name: str, choices: Iterable[str], what: str) -> str:
    """Return the one of `choices` that matches `name`, ignoring case, spaces, hyphens and underscores.

    If none does, raise a ``ValueError`` that calls the name a `what` and suggests the closest choice.
    """
    spellings = {_folded(choice): choice for choice in choices}
    if _folded(name) in spellings:
        return spellings[_folded(name)]
    nearest = difflib.get_close_matches(_folded(name), spellings, n=1)
    listed = ", ".join(spellings.values())
    advice = f"did you mean {spellings[nearest[0]]!r}?" if nearest else f"expected one of {listed}"
    raise ValueError(f"unknown {what} {name!r:.60}; {advice}")


def expanded(path: str | os.PathLike[str]) -> Path:
    """Expand a leading ``~`` in `path`. `Path.expanduser` would fail on a name such as ``~old.csv``."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _folded(name: str) -> str:
    return "".join(name.casefold().replace("-", " ").replace("_", " ").split())


UNITS = {"F": "farads", "S": "siemens", "V": "volts", "A": "amperes", "s": "seconds"}
# `str.casefold` turns the micro sign into Greek mu, so one entry serves both.
_PREFIXES = {"": 0, "f": -15, "p": -12, "n": -9, "u": -6, "μ": -6, "m": -3, "k": 3, "meg": 6, "g": 9}
_QUANTITY = re.compile(
    r"(?P<number>[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,4})?)(?:/(?P<divisor>[1-9]\d{0,14}))?"
    r"\s*(?P<prefix>meg|[fpnuμmkg]|)(?P<unit>[^\W\d_]*)",
    re.IGNORECASE,
)


def quantity(value: Any, unit: str, name: str) -> float:
    """Convert a number, or text with an SI prefix and unit, to a float.

    `unit` is the expected unit, or ``""`` for a plain number. Errors call the value `name`.
    """
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"{name}: expected a number, got {value!r:.60}")
    result = _parse(value, unit, name) if isinstance(value, str) else float(Decimal(value))
    if not math.isfinite(result):
        raise ValueError(f"{name}: must be finite, got {value!r:.60}")
    return result


def has_unit(value: Any) -> bool:
    """Return whether `value` is text that includes a unit."""
    match = isinstance(value, str) and _match(value)
    return bool(match and match["unit"])


def _match(text: str) -> re.Match[str] | None:
    return _QUANTITY.fullmatch(plain_minus(text.strip()))


def _parse(text: str, unit: str, name: str) -> float:
    shown = f"{name}: {text!r:.60}"
    if not (match := _match(text)):
        if re.search(r"\d,\d", text):
            raise ValueError(f"{shown} has a comma; write decimals with a point, as in 0.5")
        example = f"2.5e-9, 2.5n or '2.5 n{unit}'" if unit else "0.125, 1/8 or 125m"
        raise ValueError(f"{shown} is not a number such as {example}")
    prefix, given = match["prefix"], match["unit"]
    # Case matters only for s (seconds) and S (siemens).
    if given and (given if given in "sS" else given.upper()) != unit:
        wanted = f"{UNITS[unit]} ({unit})" if unit else "a plain number, with no unit"
        raise ValueError(f"{shown} is in {UNITS.get(given, repr(prefix + given)):.20}; expected {wanted}")
    if prefix == "M":
        raise ValueError(f"{shown} is ambiguous, as M is milli in SPICE and mega in SI; write m or meg")
    if prefix == "F" and not given:
        raise ValueError(f"{shown} is ambiguous, as F is femto in SPICE and farad in SI; write f or 1e-15")
    # Scaling in decimal makes "10n" exactly equal to 10e-9.
    return float(Decimal(match["number"]).scaleb(_PREFIXES[prefix.casefold()])) / int(match["divisor"] or 1)


def plain_minus(text: str) -> str:
    """Replace minus signs and en dashes, which word processors put before numbers, with hyphens."""
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
