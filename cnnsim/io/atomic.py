"""Write files atomically, so that a failed or interrupted run never leaves a partial result.

A file is written under a temporary name and then renamed. A folder of results also has a JSON summary with
the SHA-256 digest of each file, so that a later run overwrites only files that the user has not changed.
"""

import contextlib
import functools
import hashlib
import json
import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_TEMPORARY = re.compile(r"\.cnnsim-(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-.+")
# A process on another machine cannot be looked up, so its files are kept until they are this old.
_ABANDONED_SECONDS = 7 * 24 * 3600


def temporary_prefix(folder: Path) -> str:
    """Return a prefix for temporary names in `folder`, which identifies this machine and process.

    The first call for a folder deletes the temporary files that killed processes left in it.
    """
    _remove_abandoned(folder)
    return f".cnnsim-{_machine()}-{os.getpid()}-"


@functools.cache
def _machine() -> str:
    # Containers on Linux may share a host name but have separate process IDs.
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
    """Replace several files together, and only if the block succeeds.

    Yields a function that takes a file's path and returns the temporary path to write in its place.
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
            # Finish renaming, or the folder would hold a mixture of two runs.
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


SUMMARY = "summary.json"
Writers = dict[str, Callable[[Path], Any]]


def save_folder(
    folder: Path,
    record: Mapping[str, Any],
    writers: Writers,
    own: Iterable[str],
    *,
    summary: str = SUMMARY,
    indent: int | None = 2,
) -> list[Path]:
    """Write a run's files and its summary atomically, and return their paths.

    `record` is the content of the summary, and `writers` maps each file name to a function that writes it.
    `own` lists every name that this kind of run can write: such a file from an earlier run is deleted if
    this run does not write it and it is unchanged. Other files stay, and the summary keeps their digests.
    """
    names = [summary, *writers]
    unchanged = check_folder(folder, record.get("format"), writers, summary=summary)
    stale = (unchanged.keys() & set(own)) - set(names)
    digests = {name: digest for name, digest in unchanged.items() if name not in stale}
    with together() as staged:
        for name, write in writers.items():
            write(temporary := staged(folder / name))
            digests[name] = _digest(temporary)
        text = json.dumps({**record, "files": names, "sha256": digests}, indent=indent) + "\n"
        staged(folder / summary).write_text(text, encoding="utf-8")
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    return [folder / name for name in names]


def check_folder(
    folder: Path, kind: str | None, names: Iterable[str], *, summary: str = SUMMARY
) -> dict[str, str]:
    """Raise ``ValueError`` if writing `names` would overwrite anything but an earlier run's unchanged files.

    The earlier run's summary must have the format `kind`. Returns the digests of its unchanged files.
    """
    # Resolve first, because a path such as a/../b may pass through a folder that does not exist.
    place = folder.resolve()
    earlier = _earlier_digests(folder / summary, kind) if (place / summary).exists() else {}
    present = {name: place / name for name in earlier if Path(name).name == name and (place / name).is_file()}
    unchanged = {name: earlier[name] for name, file in present.items() if _digest(file) == earlier[name]}
    for name in names:
        if name != summary and name not in unchanged and (place / name).exists():
            cause = "was changed after the last run" if name in earlier else "is not recorded in the summary"
            raise ValueError(f"{folder / name}: {cause} and would be lost; move it, or choose another folder")
    return unchanged


def _earlier_digests(summary: Path, kind: str | None) -> dict[str, str]:
    problem = "was not written by cnnsim"
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        record = json.loads(summary.resolve().read_bytes())
        # The summary of a reproduction has no format key.
        if {"thesis", "exhibits"} <= record.keys() or record["format"].startswith("cnnsim"):
            if kind is None or record["format"] == kind:
                return dict(record.get("sha256", {}))
            problem = f"belongs to another command ({record['format']:.40})"
    raise ValueError(f"{summary}: {problem} and would be lost; choose another folder")


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
