"""Write files whole or not at all, and remove the temporary files that killed processes left."""

import contextlib
import functools
import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_TEMPORARY = re.compile(r"\.cnnsim-(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-.+")
# A process on another machine cannot be looked up, so its files are kept until they are this old.
_ABANDONED_SECONDS = 7 * 24 * 3600


def temporary_prefix(folder: Path) -> str:
    """The start of the name of a temporary file or folder in `folder`, which says whose it is.

    The first call for a folder removes from it the temporary files of processes that no longer exist.
    """
    _remove_abandoned(folder)
    return f".cnnsim-{_machine()}-{os.getpid()}-"


@functools.cache
def _machine() -> str:
    # Containers on Linux may share a host name, but number their processes apart.
    namespace = Path(os.path.realpath("/proc/self/ns/pid")).name
    return f"{zlib.crc32(f'{platform.node()} {namespace}'.encode()):08x}"


@functools.lru_cache(maxsize=1024)
def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(".cnnsim-*"):
        # Another process may be removing it too, or it may be another user's.
        with contextlib.suppress(OSError):
            if _is_abandoned(path):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()


def _is_abandoned(path: Path) -> bool:
    import psutil

    if not (owner := _TEMPORARY.fullmatch(path.name)):
        return False
    if owner["machine"] == _machine():
        return not psutil.pid_exists(int(owner["pid"]))
    return time.time() - path.stat().st_mtime > _ABANDONED_SECONDS


@contextlib.contextmanager
def together() -> Iterator[Callable[[PathLike], Path]]:
    """Yield a function that gives a temporary path, with the same suffix, to write in place of each file.

    The files are replaced only if the whole block succeeds.
    """
    targets: dict[Path, Path] = {}

    def staged(path: PathLike) -> Path:
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(
            temporary_prefix(target.parent) + secrets.token_hex(8) + Path(path).suffix
        )
        targets[temporary] = target
        return temporary

    try:
        yield staged
        for temporary, target in targets.items():
            if target.exists():
                shutil.copymode(target, temporary)
        try:
            for temporary, target in targets.items():
                temporary.replace(target)
        except KeyboardInterrupt:
            # To stop half way would mix the files of two runs.
            for temporary in filter(Path.exists, targets):
                temporary.replace(targets[temporary])
            raise
    finally:
        for temporary in targets:
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and move it onto `path` if the block succeeds."""
    with together() as staged:
        yield staged(path)
