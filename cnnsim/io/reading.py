"""What every reader of files shares: a limit on size, and one kind of error that names the file.

Text files as editors, spreadsheets and shells save them.
"""

import codecs
import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

from cnnsim import memory
from cnnsim.io.atomic import PathLike

MAX_CELLS = 150_000_000


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Yield `path` if it is a file with content, and put its name before any ``ValueError`` of the block."""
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
    """Report a failure of another library's decoder, whose exceptions for damaged files are of any type."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        detail = " ".join(str(error).split())
        raise ValueError(f"is truncated, damaged or not {kind} ({detail:.160})") from error


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse an array that passes the limit or the free memory, before it is made."""
    size, shown = math.prod(shape), "×".join(map(str, shape))
    if size > MAX_CELLS:
        raise ValueError(f"{shown} is more than the limit of {MAX_CELLS:,} values; crop it or scale it down")
    memory.require(16 * size, f"an array of {shown}", "crop it or scale it down")


def read_text(file: Path) -> str:
    """The text of `file`, with plain line ends and without DOS's Ctrl-Z.

    It is UTF-16 if a byte-order mark says so, and otherwise UTF-8 or, failing that, Latin-1.
    """
    data = file.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    return text.rstrip("\x1a\0 \t\r\n").replace("\r\n", "\n").replace("\r", "\n") + "\n"


def plain_minus(text: str) -> str:
    """`text` with a hyphen for each minus sign or en dash, which word processors put before numbers."""
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")


def toml_advice(text: str, message: str) -> str:
    """The line that tomllib's `message` is about, and the remedy for the commonest slips."""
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
        remedy = "put # before a title or remark"
    else:
        remedy = 'names and values with units go in quotes, as in "10 nA", and decimals are written 0.5'
    return f" in `{line:.80}`; {remedy}"
