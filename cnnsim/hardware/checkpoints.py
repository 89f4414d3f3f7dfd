"""Checkpoint files, from which an interrupted study resumes.

A file has two lines of JSON. The header holds the format, its version, the fingerprint of each part of the
study and the SHA-256 of the second line. The second line is the state, in which an object ``{kind: ...}``
encodes an array, a NumPy scalar, a tuple, a dict or a complex number.
"""

import base64
import hashlib
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from cnnsim.hardware.fingerprints import fingerprint
from cnnsim.io.atomic import PathLike, replacing

_FORMAT, _VERSION = "cnnsim checkpoint", 1
# Writes are at least this many seconds apart, and take at most this share of the run time.
_MIN_INTERVAL, _MAX_TIME_SHARE = 1.0, 0.02


def folder(path: PathLike) -> str:
    """`path` with a trailing separator, so that `Checkpoint` treats it as a folder even before it exists."""
    if Path(path).is_file():
        raise ValueError(f"checkpoint: {path} is a file, but a search writes many checkpoints; name a folder")
    return f"{path}{os.sep}"


class Checkpoint:
    """Holds the `state` of `study`. It is written periodically, and whenever the ``with`` block ends.

    Without a `path` nothing is written. If `path` is a folder, the file's name is the study's fingerprint.
    """

    def __init__(self, path: PathLike | None, study: Mapping[str, Any]) -> None:
        self.state: Any = None
        self._path, self._unsaved, self._next_write = None, False, 0.0
        if path is None:
            return
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ValueError(f"checkpoint: expected the path of a file, got {path!r:.60}")
        self._path, self._study = Path(path), {name: fingerprint(part) for name, part in study.items()}
        if self._path.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            self._path /= f"{fingerprint(self._study)[:16]}.checkpoint"
        if self._path.exists():
            self.state = self._read(self._path)

    def _read(self, path: Path) -> Any:
        advice = "it is left as it is, so name another file or delete it"
        try:
            if not path.is_file():
                raise ValueError
            with path.open("rb") as file:
                header = json.loads(file.readline(2**16))
                if header["format"] != _FORMAT:
                    raise ValueError
                version, body = header["version"], file.read()
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ValueError(f"checkpoint: {path} is not a checkpoint; {advice}") from None
        if version != _VERSION:
            raise ValueError(f"checkpoint: {path} has format version {version!r:.20}; upgrade cnnsim")
        study = header.get("study")
        if header.get("sha256") != hashlib.sha256(body).hexdigest() or not isinstance(study, dict):
            raise ValueError(f"checkpoint: {path} is damaged; {advice}")
        if other := [name for name in self._study if study.get(name) != self._study[name]]:
            what = "kind" if "kind" in other else ", ".join(other)
            raise ValueError(f"checkpoint: {path} is from a different study (another {what}); {advice}")
        return json.loads(body, object_hook=_decode)

    def keep(self, state: Any) -> None:
        """Update the state. The first update is written at once, so that a bad path fails early."""
        self.state, self._unsaved = state, True
        if time.monotonic() >= self._next_write:
            self._write()

    def _write(self) -> None:
        if self._path is None or not self._unsaved:
            return
        start, body = time.monotonic(), json.dumps(_encode(self.state)).encode() + b"\n"
        header = {"format": _FORMAT, "version": _VERSION, "study": self._study}
        with replacing(self._path) as temporary, temporary.open("wb") as file:
            file.write(json.dumps(header | {"sha256": hashlib.sha256(body).hexdigest()}).encode() + b"\n")
            file.write(body)
            file.flush()
            os.fsync(file.fileno())
        self._unsaved, now = False, time.monotonic()
        self._next_write = now + max(_MIN_INTERVAL, (now - start) / _MAX_TIME_SHARE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write()


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSUMm":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [_encode(part) for part in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [_encode(list(entry)) for entry in value.items()]}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    raise ValueError(
        f"checkpoint: cannot store {value!r:.60}; return numbers, text, arrays, or lists and dicts of them"
    )


def _decode(tagged: dict[str, Any]) -> Any:
    ((kind, content),) = tagged.items()
    if kind in ("array", "scalar"):
        dtype, shape, data = content
        array = np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
        return array if kind == "array" else array[()]
    return complex(*content) if kind == "complex" else tuple(content) if kind == "tuple" else dict(content)
