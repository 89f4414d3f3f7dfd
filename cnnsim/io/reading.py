"""What all file readers share: text decoding, a size limit, and errors that name the file."""

import contextlib
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

from cnnsim import memory
from cnnsim.io.atomic import PathLike

MAX_CELLS = 150_000_000

# Without a handler, these libraries print their own warnings about a bad file beside our error message.
for _library in ("bs4", "imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Check that `path` is a non-empty file and yield it. Errors in the block are prefixed with its name."""
    file = Path(path)
    try:
        if not file.is_file():
            raise ValueError("is a folder, not a file" if file.is_dir() else "there is no such file")
        if not file.stat().st_size:
            raise ValueError("the file is empty")
        yield file
    except (ValueError, OSError) as error:
        raise ValueError(f"{file}: {getattr(error, 'strerror', None) or error}") from error


@contextlib.contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Turn any exception from another library's decoder into a ``ValueError`` about a damaged file."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        detail = " ".join(str(error).split())
        raise ValueError(f"is truncated, damaged or not {kind} ({detail:.160})") from error


def check_size(shape: tuple[int, ...]) -> None:
    """Raise ``ValueError`` if an array of this shape would exceed the size limit or the free memory."""
    size, shown = math.prod(shape), "×".join(map(str, shape))
    if size > MAX_CELLS:
        raise ValueError(f"{shown} is more than the limit of {MAX_CELLS:,} values; crop it or scale it down")
    memory.require(16 * size, f"an array of {shown}", "crop it or scale it down")


def read_text(file: Path) -> str:
    """Read a UTF-8, Latin-1 or UTF-16 text file. Line ends become LF, and a final Ctrl-Z is removed."""
    from bs4 import UnicodeDammit

    text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "latin-1"]).unicode_markup or ""
    return text.rstrip("\x1a\0 \t\r\n").replace("\r\n", "\n").replace("\r", "\n") + "\n"


def toml_advice(text: str, message: str) -> str:
    """Return text to append to tomllib's error `message`: the line at fault, and the likely fix."""
    if not (where := re.search(r"at line (\d+)", message)):
        return ""
    line = text.split("\n")[int(where[1]) - 1].strip()
    if "\\" in line:
        remedy = "write paths with /"
    elif re.search(r"=\s*-?\d+,\d", line):
        remedy = "write decimals with a point, not a comma"
    elif re.search("[“”‘’]", line):
        remedy = "use straight quotes"
    elif line[:1].isalnum() and not re.search(r"[=\[\]]", line):
        remedy = "put # before a title or comment"
    else:
        remedy = 'names and values with units go in quotes, as in "10 nA", and decimals are written 0.5'
    return f" in `{line:.80}`; {remedy}"
