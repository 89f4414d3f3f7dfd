"""A folder of results, which holds the files of one run and a summary that lists them."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from cnnsim.io.atomic import together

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
    """Write all the files of a run and its `record`, or none, and return their paths.

    Of the files that only an earlier run wrote, those named in `own` are removed, unless they have been
    changed since. The others stay, and the `summary` keeps their digests.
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
    """Refuse a folder in which a run with the format `kind` would overwrite what no such run left.

    `names` are the files that it may write. Returns the digests of the earlier files that are unchanged.
    """
    # As it will be written: a path may lead through folders that do not exist.
    place = folder.resolve()
    earlier = _earlier_digests(folder / summary, kind) if (place / summary).exists() else {}
    present = {name: place / name for name in earlier if Path(name).name == name and (place / name).is_file()}
    unchanged = {name: earlier[name] for name, file in present.items() if _digest(file) == earlier[name]}
    for name in names:
        if name != summary and name not in unchanged and (place / name).exists():
            cause = (
                "was changed after the last run" if name in earlier else "is not recorded as an earlier run's"
            )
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
