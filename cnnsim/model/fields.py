"""Sorts what a cell holds into parameters, signals and choices of form, and copies cells."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import sympy

from cnnsim.model.activations import Expr, T
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.values import Array, frozen

#: An attribute that marks the copy of a cell that a network holds.
IN_USE = "_in_use"
#: The suffix under which a cell keeps an argument that its ``__post_init__`` has overwritten.
_AS_GIVEN = "_as_given"
#: The suffix of a signal's value at time 0, which it has in a resting state.
INITIAL = "_at_start"
_NUMBER_TYPES = (float, "float", float | None, "float | None", Any | None, "Parameter", "Parameter | None")
_Kind = TypeVar("_Kind")


def attributes(cell: Any) -> dict[str, Any]:
    """The fields of `cell`, and whatever else its own code has stored in it, without cached results."""
    kind = type(cell)
    stored = {field.name: getattr(cell, field.name) for field in dataclasses.fields(cell)} | vars(cell)
    return {
        name: value
        for name, value in stored.items()
        if name != IN_USE and not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def given_fields(cell: Any) -> list[str]:
    """The names of the fields that ``__init__`` takes."""
    return [field.name for field in dataclasses.fields(cell) if field.init]


def argument(cell: Any, field: str) -> Any:
    """The value that ``__init__`` was given for `field`, even if ``__post_init__`` has stored another."""
    return vars(cell).get(field + _AS_GIVEN, getattr(cell, field))


def overwritten(cell: Any, field: str) -> bool:
    """Whether ``__post_init__`` has replaced a number that was given for `field`, as in a change of units."""
    return vars(cell).get(field + _AS_GIVEN) is not None


def keeping_arguments(post_init: Callable[..., None]) -> Callable[..., None]:
    """Wrap `post_init` so that it keeps the arguments that it overwrites, for `replace` to pass again."""

    @functools.wraps(post_init)
    def wrapper(cell: Any, *args: Any, **kwargs: Any) -> None:
        vars(cell).update(signals(cell))
        given: dict[str, Any] = {name: getattr(cell, name, None) for name in given_fields(cell)}
        post_init(cell, *args, **kwargs)
        for name, value in given.items():
            stored: Any = getattr(cell, name, None)
            if stored is not value and not np.array_equal(stored, value):
                vars(cell)[name + _AS_GIVEN] = copy.copy(value)

    return wrapper


def rebuilt(kind: type[_Kind], values: Mapping[str, Any]) -> _Kind:
    """A cell with these attributes, made without its ``__init__`` and its checks."""
    cell = object.__new__(kind)
    vars(cell).update(values)
    return cell


def numeric_fields(cell: Any, given: bool = False) -> dict[str, Array]:
    """The fields that are parameters. With `given`, only those that ``__init__`` takes."""
    return {
        field.name: frozen(value, f"{type(cell).__name__}.{field.name}")
        for field in dataclasses.fields(cell)
        if (field.init or not given) and _is_parameter(field, value := getattr(cell, field.name))
    }


def signals(cell: Any) -> dict[str, Signal]:
    """The attributes that vary in time. A plain function counts only in a field that is meant for numbers."""
    numeric = [
        field.name
        for field in dataclasses.fields(cell)
        if field.type in _NUMBER_TYPES or type(field.default) in (int, float)
    ]
    return {
        name: value if isinstance(value, Signal) else Signal(value)
        for name, value in vars(cell).items()
        if (isinstance(value, Signal) or (callable(value) and (name in numeric or isinstance(value, Frames))))
        and not name.endswith(_AS_GIVEN)
    }


def signal_parameters(cell: Any) -> dict[str, tuple[Array, Any]]:
    """The parameters that stand for the cell's signals, each with its value at time 0 and any function."""
    found: dict[str, tuple[Array, Any]] = {T.name: (np.zeros(()), float)}
    for name, signal in signals(cell).items():
        found[name + INITIAL] = signal(0.0), None
        for symbol, value in zip(signal.operands, signal.operands_at(0.0), strict=True):
            found[name + symbol.name] = value, signal.functions.get(symbol)
    return found


def derived_values(cell: Any) -> dict[str, Array]:
    """The floats and arrays of floats that the cell holds beside its fields."""
    fields = {field.name for field in dataclasses.fields(cell)}
    return {
        name: np.asarray(value)
        for name, value in attributes(cell).items()
        if name not in fields
        and isinstance(value, float | np.floating | np.ndarray)
        and np.asarray(value).dtype.kind == "f"
        and np.isfinite(value).all()
    }


def own_symbol(cell: Any, attribute: str) -> Expr:
    """The symbol of an attribute that is not a field. A private or already used name gets a prefix."""
    taken = attribute[0] == "_" or attribute in (*cell.states, "u", *cell.couplings)
    return sympy.Symbol(f"own_{attribute}" if taken else attribute, real=True)


def _is_parameter(field: dataclasses.Field[Any], value: Any) -> bool:
    if field.type in (int, "int", bool, "bool", str, "str"):
        return False
    if isinstance(value, str) or value is None:
        # Text, or None in place of a number, counts as a parameter so that the check refuses it.
        return isinstance(field.default, int | float)
    return not isinstance(value, bool | np.bool_) and not callable(value)
