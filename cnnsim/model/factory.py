"""Creates cell classes at run time, in such a way that they can be pickled for another process."""

import copyreg
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from cnnsim.model.cell import Cell


class ClassPlan(NamedTuple):
    """What a generated class adds to its base."""

    #: The dataclass fields, as `dataclasses.make_dataclass` takes them.
    fields: list[Any]
    attributes: dict[str, Any]
    #: The class's name; by default that of the base.
    name: str = ""
    #: Further base classes, whose methods the base reaches through ``super()``.
    wraps: tuple[type[Cell], ...] = ()


@functools.cache
def _metaclass(*inherited: type) -> Any:
    """A metaclass that extends those of the bases, such as `abc.ABCMeta`, and makes its classes picklable."""
    metaclass: Any = type("Generated", inherited, {})
    # No module contains a generated class, so it is pickled as the arguments of `cell_class`.
    copyreg.pickle(metaclass, lambda kind: (cell_class, kind.recipe))
    return metaclass


@functools.cache
def cell_class(base: type[Cell], plan: Callable[..., ClassPlan], *arguments: Any) -> Any:
    """The subclass of `base` that ``plan(*arguments)`` describes. Equal arguments give the same class.

    The fingerprints in stored checkpoints include the names of `base` and `plan`, so do not rename those.
    """
    fields, attributes, name, wraps = plan(*arguments)
    # make_dataclass takes no metaclass, so an intermediate class carries it.
    inherited: Any = dict.fromkeys(type(kind) for kind in (*wraps, base))
    parent = _metaclass(*inherited)(base.__name__, (base, *wraps), {"recipe": (base, plan, *arguments)})
    name = name or base.__name__
    return dataclasses.make_dataclass(name, fields, bases=(parent,), namespace=attributes, frozen=True)
