"""What every reader of files shares: a limit on size, and one kind of error that names the file."""

import contextlib
import math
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
