"""Names, comments and numbers that ngspice reads as they are meant."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable
from typing import SupportsFloat


class Names:
    """Hands out ASCII names that stay distinct when ngspice folds them to lower case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, wish: str) -> str:
        """A name like `wish` that has not been handed out."""
        # A build without XSPICE takes a node that starts with poly for the keyword, and refuses it.
        stem = name = re.sub(r"(?i)^(?=poly)", "n", re.sub(r"[^A-Za-z0-9_]", _spell, wish))
        count = 1
        while name.lower() in self._taken:
            count += 1
            name = f"{stem}{count}"
        self._taken.add(name.lower())
        return name


def _spell(character: re.Match[str]) -> str:
    """The last word of a character's Unicode name, so that τ becomes tau."""
    return re.split(r"\W", unicodedata.name(character[0], "x"))[-1].lower()


def plain(text: str) -> str:
    """`text` on one line, without the characters that continue a line or mean something to the shell."""
    return re.sub(r"[^A-Za-z0-9_ .,:=+\-*/()<>]", "?", re.sub(r"\s", " ", text))


def comments(lines: Iterable[str]) -> str:
    """Comment lines. The space after the star matters: ngspice runs ``*#`` lines as commands."""
    parts = (textwrap.wrap(plain(line), 108, subsequent_indent="      ") or [""] for line in lines)
    return "".join(f"* {part}".rstrip() + "\n" for wrapped in parts for part in wrapped)


def continued(head: str, items: list[str], per_line: int) -> str:
    """A statement with many items, on continuation lines."""
    rows = (" ".join(items[k : k + per_line]) for k in range(0, len(items), per_line))
    return head + "\n+ ".join(rows)


def number(value: SupportsFloat) -> str:
    """Twelve digits: more than a B source keeps, and few enough to hide the rounding of a scaled value."""
    return f"{float(value) + 0.0:.12g}"
