"""A digest of data and code that is the same in every process."""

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

from cnnsim.model.cell import Cell, attributes

_INSTALLED: tuple[str | Path, ...] = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    Path(__file__).parents[1],
)
_WRITTEN_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, PurePath, np.dtype, type(...))


def fingerprint(value: Any) -> str:
    """Follows a user's functions and classes into their code and all that it names.

    Installed functions are not followed further. Installed classes, and objects that cannot be pickled,
    count by their names alone.
    """
    return _digest(value, ()).hex()


def _digest(value: Any, within: tuple[int, ...]) -> bytes:
    if isinstance(value, np.generic):
        value = value.item() if value.dtype.itemsize <= 8 else repr(value)
    if isinstance(value, _PLAIN):
        return hashlib.sha256(repr(value).encode()).digest()
    if id(value) in within:
        return b"cycle %d" % within.index(id(value))
    within = (*within, id(value))
    if np.ma.isMaskedArray(value):
        return _digest((value.data, np.ma.getmaskarray(value)), within)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        digest = hashlib.sha256(f"{value.dtype.str}{value.shape}".encode())
        digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return digest.digest()
    if isinstance(value, Mapping | set | frozenset):
        entries = value.items() if isinstance(value, Mapping) else value
        return hashlib.sha256(b"set" + b"".join(sorted(_digest(v, within) for v in entries))).digest()
    return hashlib.sha256(b"".join(_digest(part, within) for part in _parts(value))).digest()


@functools.cache
def _installed(module: str | None) -> bool:
    if module in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module != "__main__" and bool(file) and any(Path(str(file)).is_relative_to(p) for p in _INSTALLED)


def _parts(value: Any) -> Any:
    """What `value` consists of."""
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
        return _function(value)
    if isinstance(value, type):
        return _class(value)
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
        return type(value), attributes(value)
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        return type(value), _of_circuit(value, fields) if _is_circuit(value) else fields
    try:
        reduce: Any = copyreg.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        return [type(value)]
    return (
        [recipe] if isinstance(recipe, str) else [list(p) if isinstance(p, Iterator) else p for p in recipe]
    )


def _is_circuit(value: Any) -> bool:
    return type(value).__module__.startswith("cnnsim.spice.")


def _of_circuit(value: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """Models and subcircuits count by what their files say now. A design's cache does not count."""
    from cnnsim import spice
    from cnnsim.spice.library import contents

    if isinstance(value, spice.Design):
        return fields | {"measured": None}
    if isinstance(value, spice.Models):
        return fields | {"contents": value.contents()}
    return fields | {"contents": contents(value.path)} if isinstance(value, spice.Subcircuit) else fields


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return set(code.co_names).union(*inner)


def _function(function: types.FunctionType) -> list[Any]:
    enclosed = [cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)[-7:]]
    if _installed(function.__globals__.get("__name__")):
        ours = str(function.__module__).partition(".")[0] == "cnnsim"
        return [function.__qualname__, enclosed, None if ours else function.__code__]
    names = _names(function.__code__)
    named = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    members = {
        (module.__name__, name): vars(module)[name]
        for module in (*named.values(), *enclosed)
        if isinstance(module, types.ModuleType) and not _installed(module.__name__)
        for name in names & vars(module).keys()
    }
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        enclosed,
        named,
        members,
        _attributes(function),
    ]


def _attributes(value: Any) -> dict[str, Any]:
    return {name: held for name, held in getattr(value, "__dict__", {}).items() if not name.startswith("__")}


def _class(kind: type) -> list[Any]:
    if "recipe" in vars(kind) and _installed(type(kind).__module__) and type(kind) is not type:
        return [vars(kind)["recipe"]]
    # `dataclasses.make_dataclass` and `exec` leave their classes in modules that do not hold them.
    stray = kind.__module__ in ("types", "builtins") and kind.__flags__ & _WRITTEN_IN_PYTHON
    if not stray and _installed(kind.__module__):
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
