"""Numbers as engineers write them: ``1p``, ``10 nA``, ``-70 mV``, ``1meg``, ``1/8``."""

import math
import re
from decimal import Decimal
from typing import Any

from cnnsim.io.reading import plain_minus

UNITS = {"F": "farads", "S": "siemens", "V": "volts", "A": "amperes", "s": "seconds"}
# Micro is typed as u, as the micro sign, or as Greek mu; the last two fold to the same letter.
_PREFIXES = {"": 0, "f": -15, "p": -12, "n": -9, "u": -6, "μ": -6, "m": -3, "k": 3, "meg": 6, "g": 9}
_QUANTITY = re.compile(
    r"(?P<number>[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,4})?)(?:/(?P<divisor>[1-9]\d{0,14}))?"
    r"\s*(?P<prefix>meg|[fpnuμmkg]|)(?P<unit>[^\W\d_]*)",
    re.IGNORECASE,
)


def quantity(value: Any, unit: str, name: str) -> float:
    """`value`, a number or text, in the SI `unit` of the field `name`; ``""`` is a plain number."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"{name}: expected a number, got {value!r:.60}")
    result = _parse(value, unit, name) if isinstance(value, str) else float(Decimal(value))
    if not math.isfinite(result):
        raise ValueError(f"{name}: must be finite, got {value!r:.60}")
    return result


def has_unit(value: Any) -> bool:
    """Whether `value` is text that spells out a unit."""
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
    # Only seconds and siemens are told apart by their case.
    if given and (given if given in "sS" else given.upper()) != unit:
        wanted = f"{UNITS[unit]} ({unit})" if unit else "a plain number, with no unit"
        raise ValueError(f"{shown} is in {UNITS.get(given, repr(prefix + given)):.20}; expected {wanted}")
    if prefix == "M":
        raise ValueError(f"{shown} is ambiguous, as M is milli in SPICE and mega in SI; write m or meg")
    if prefix == "F" and not given:
        raise ValueError(f"{shown} is ambiguous, as F is femto in SPICE and farad in SI; write f or 1e-15")
    # Scaling in decimal makes "10n" the very float that 10e-9 is.
    return float(Decimal(match["number"]).scaleb(_PREFIXES[prefix.casefold()])) / int(match["divisor"] or 1)
