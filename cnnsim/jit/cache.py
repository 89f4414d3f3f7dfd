"""Compiles generated source, and keeps the machine code in the user's cache folder.

Numba's ``cache=True`` raises on a truncated file or a full disk, and numbers its files in an index that
two processes can write at once. Here each entry is one file with a checksum, and a bad one is compiled again.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import caching, ccallback, compiler, registry, serialize, sigutils

from cnnsim.io.atomic import replacing

_LOCK = threading.RLock()
_STUB = """\
from cnnsim.jit.cache import cached_jit
from cnnsim.jit.primitives import jit
from {module} import {name}
inner = jit({name})  # {digest}

@cached_jit
def run(*args):
    return inner(*args)
"""
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """The folder that ``CNNSIM_CACHE`` names, or else the user's cache folder."""
    return Path(os.environ.get("CNNSIM_CACHE") or platformdirs.user_cache_dir("cnnsim"))


def read_entry(path: Path) -> Any:
    """What `write_entry` stored, or None if the file is missing or damaged."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    checksum, pickled = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    return pickle.loads(pickled) if hashlib.sha256(pickled).digest() == checksum else None


def write_entry(path: Path, value: Any) -> None:
    """Store `value` in the cache, if its folder can be written."""
    pickled = serialize.dumps(value)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with replacing(path) as temporary:
            temporary.write_bytes(hashlib.sha256(pickled).digest() + pickled)


class _DiskCache(caching.NullCache):  # type: ignore[misc]
    """The machine code of a function of a module that `load` made, with a file for each signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"

    def _path(self, signature: Any) -> Path:
        """Machines that share a home folder may differ in their processors and their libraries."""
        versions = numba.__version__, llvmlite.__version__, np.__version__, sys.implementation.cache_tag
        processor = registry.cpu_target.target_context.codegen().magic_tuple()
        digest = hashlib.sha256(repr((str(signature), versions, processor)).encode()).hexdigest()
        return cache_folder() / f"{self._name}.{digest[:24]}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        found = read_entry(self._path(sig))
        return found and compiler.CompileResult._rebuild(target_context, *found)

    def save_overload(self, sig: Any, result: Any) -> None:
        # Such code holds addresses that are valid only in this process.
        if not result.library.has_dynamic_globals:
            write_entry(self._path(sig), result._reduce())


def cached_jit(function: Callable[..., Any]) -> Any:
    """``numba.njit(nogil=True)`` with the disk cache, for generated source."""
    dispatcher: Any = numba.njit(function, nogil=True)
    dispatcher._cache = _DiskCache(function)
    return dispatcher


def cached_cfunc(signature: str, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """``numba.cfunc`` with the disk cache, for generated source."""

    def decorate(function: Callable[..., Any]) -> Any:
        callback = ccallback.CFunc(function, sigutils.normalize_signature(signature), {}, options)
        callback._cache = _DiskCache(function)
        callback.compile()
        return callback

    return decorate


@functools.cache
def _engine_digest() -> bytes:
    """Generated source calls this package and the back ends, so a change there must rename every entry."""
    root = Path(__file__).parents[1]
    sources = sorted([*root.glob("jit/*.py"), *root.glob("backends/**/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def load(source: str) -> ModuleType:
    """Import `source` as a module named by its hash."""
    name = "cnnsim_" + hashlib.sha256(_engine_digest() + source.encode()).hexdigest()[:24]
    with _LOCK:
        if name not in sys.modules:
            # Numba looks the module up by its name when it loads machine code.
            sys.modules[name] = module = ModuleType(name)
            try:
                exec(compile(source, f"<{name}>", "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, compiled for calls from Python, which release the GIL.

    It may call only what stands in its own module, in `cnnsim.jit` or in the back ends, since no other
    change recompiles it.
    """
    digest = hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).hexdigest()
    source = _STUB.format(module=function.__module__, name=function.__name__, digest=digest)
    run: Callable[..., Any] = load(source).run
    return run
