"""Parsing that all formats share: a size limit, decoding, numbers, and errors that give their line."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

from cnnsim.io.parsing import plain_minus
from cnnsim.io.reading import read_text

MAX_BYTES = 1_000_000
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


def decoded(file: Path) -> str:
    """The text of `file`. Raises ``ValueError`` if the file is too large or is binary."""
    if (size := file.stat().st_size) > MAX_BYTES:
        raise ValueError(f"has {size:,} bytes and a template file may have {MAX_BYTES:,}")
    if "\0" in (text := read_text(file)):
        raise ValueError("is not text, so it holds no template; the template comes before the picture")
    return text


class LineError(ValueError):
    """A fault in one line of a file."""

    def __init__(self, line: int, problem: object) -> None:
        super().__init__(f"line {line}: {problem}")


@contextlib.contextmanager
def at(line: int) -> Iterator[None]:
    """Add the `line` number to any ``ValueError`` raised in the block, unless it already has one."""
    try:
        yield
    except LineError:
        raise
    except (ValueError, OverflowError) as error:
        raise LineError(line, error) from None


def line_of(pattern: str, text: str, first: int = 1) -> int:
    """The first line from `first` on in which `pattern` is found, or else `first`."""
    lines = enumerate(text.split("\n")[first - 1 :], first)
    return next((n for n, line in lines if re.search(pattern, line)), first)


def words(line: str) -> list[str]:
    """`line` split at spaces and punctuation, with Unicode minus signs replaced by hyphens."""
    return re.findall(r'[^\s,;:=\[\](){}"]+', plain_minus(line))


def is_number(word: str) -> bool:
    """Whether `word` is a decimal number."""
    return bool(_NUMBER.fullmatch(word))


def decimal(word: str) -> float:
    """`word` as a finite number."""
    if not is_number(word) or not math.isfinite(float(word)):
        raise ValueError(f"expected a finite number, got {word!r:.40}")
    return float(word)


def within(amount: int, limit: int, what: str) -> None:
    """Raise ``ValueError`` if the `amount` of `what` in a template file exceeds `limit`."""
    if amount > limit:
        raise ValueError(f"a template file may have at most {limit} {what}, got {amount}")
