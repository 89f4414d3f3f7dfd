"""A hash of data and code that is the same in every process. It ties a checkpoint to its study.

Stored checkpoints hold these hashes, so a change here, or to the name of a cnnsim class or field that is part
of a study, makes them unusable. Dask's ``tokenize`` cannot do this job. It hashes a function of an imported
module by its name, and so misses edits to it; and its token for a class of a script differs on every run.
"""

import copyreg
import dataclasses
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import scipy.sparse
import sympy

from cnnsim.hardware.flaws import FLAWS, Flawed
from cnnsim.model.cell import Cell
from cnnsim.model.fields import attributes

_INSTALLED: tuple[str | Path, ...] = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    Path(__file__).parents[1],
)
_WRITTEN_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, PurePath, np.dtype, type(...))


def fingerprint(value: Any) -> str:
    """The SHA-256 of `value`, in hexadecimal.

    It covers the code of a user's functions and classes, and every variable that this code names. It does not
    cover what an installed function calls. Installed classes, and objects that cannot be pickled, are
    represented by their class names alone.
    """
    return _digest(value, ()).hex()


def _digest(value: Any, ancestors: tuple[int, ...]) -> bytes:
    """`ancestors` holds the ids of the objects that contain `value`, to detect reference cycles."""
    if isinstance(value, np.generic):
        value = value.item() if value.dtype.itemsize <= 8 else repr(value)
    if isinstance(value, _PLAIN):
        return hashlib.sha256(repr(value).encode()).digest()
    if id(value) in ancestors:
        return b"cycle %d" % ancestors.index(id(value))
    ancestors = (*ancestors, id(value))
    if np.ma.isMaskedArray(value):
        return _digest((value.data, np.ma.getmaskarray(value)), ancestors)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        digest = hashlib.sha256(f"{value.dtype.str}{value.shape}".encode())
        digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return digest.digest()
    if isinstance(value, Mapping | set | frozenset):
        entries = value.items() if isinstance(value, Mapping) else value
        return hashlib.sha256(b"set" + b"".join(sorted(_digest(v, ancestors) for v in entries))).digest()
    return hashlib.sha256(b"".join(_digest(part, ancestors) for part in _parts(value))).digest()


@functools.cache
def _installed(module: str | None) -> bool:
    """Whether `module` belongs to Python, to cnnsim or to an installed package, and not to the user."""
    if module in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module != "__main__" and bool(file) and any(Path(str(file)).is_relative_to(p) for p in _INSTALLED)


def _parts(value: Any) -> Any:
    """The values whose digests make up the digest of `value`."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, sympy.Basic):
        return [sympy.srepr(value)]
    if scipy.sparse.issparse(value):
        matrix = value.tocsr()
        return matrix.shape, matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if inner := inspect.getattr_static(value, "__wrapped__", None):
        # A partial, or a user's own decorator, has settings beside the function that it wraps.
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        inner = value.__wrapped__ if inspect.ismemberdescriptor(inner) else inner
        return [inner] if _installed(type(value).__module__) else [inner, type(value), _attributes(value)]
    if isinstance(value, Cell):
        # A number has the same digest as a float and as an array with no axes.
        fields = {n: v[()] if isinstance(v, np.ndarray) else v for n, v in attributes(value).items()}
        return type(value), fields
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        return type(value), fields | _circuit_files(value)
    try:
        reduce: Any = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        return [type(value)]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _circuit_files(value: Any) -> dict[str, Any]:
    """Adds the current text of model and subcircuit files, and blanks a design's cached measurements."""
    if not type(value).__module__.startswith("cnnsim.spice."):
        return {}
    from cnnsim import spice
    from cnnsim.spice.library import contents

    if isinstance(value, spice.Design):
        return {"measured": None}
    if isinstance(value, spice.Models):
        return {"contents": value.contents()}
    return {"contents": contents(value.path)} if isinstance(value, spice.Subcircuit) else {}


def _names_used(code: types.CodeType) -> set[str]:
    inner = (_names_used(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return set(code.co_names).union(*inner)


def _function_parts(function: types.FunctionType) -> list[Any]:
    closure = [cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)[-7:]]
    if _installed(function.__globals__.get("__name__")):
        ours = str(function.__module__).partition(".")[0] == "cnnsim"
        return [function.__qualname__, closure, None if ours else function.__code__]
    names = _names_used(function.__code__)
    used_globals = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    members = {
        (module.__name__, name): vars(module)[name]
        for module in (*used_globals.values(), *closure)
        if isinstance(module, types.ModuleType) and not _installed(module.__name__)
        for name in names & vars(module).keys()
    }
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, *defaults, closure, used_globals, members, _attributes(function)]


def _attributes(value: Any) -> dict[str, Any]:
    return {name: v for name, v in getattr(value, "__dict__", {}).items() if not name.startswith("__")}


def _class_parts(kind: type) -> list[Any]:
    if "recipe" in vars(kind) and _installed(type(kind).__module__) and type(kind) is not type:
        return [vars(kind)["recipe"]]
    if issubclass(kind, Flawed) and (nominal := vars(kind).get("nominal_class")):
        # This layout is part of version 1 of the checkpoint format.
        return [kind.__qualname__, (Flawed, nominal), dict.fromkeys(FLAWS) | {"sound": nominal}]
    # `dataclasses.make_dataclass` and `exec` give a user's class the name of an installed module.
    generated = kind.__module__ in ("types", "builtins") and kind.__flags__ & _WRITTEN_IN_PYTHON
    # From Python 3.12 it gives the caller's module, which would hide the class that a `Timed` one extends.
    generated = generated or "timing_fields" in vars(kind)
    if not generated and _installed(kind.__module__):
        return [kind.__qualname__]
    members = {
        name: member
        for name, member in vars(kind).items()
        if name in ("__call__", "__post_init__", "__getitem__") or not name.startswith(("__", "_abc_"))
    }
    if issubclass(kind, Cell) and "__post_init__" in members:
        # Only the user's own code counts, and not the wrapper that `Cell` puts around it.
        members["__post_init__"] = getattr(written := members["__post_init__"], "__wrapped__", written)
    return [kind.__qualname__, kind.__bases__, members]
