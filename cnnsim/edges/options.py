"""Checks the options of the detectors and enhancers.

An option names its check in its type, as in ``sigma: Annotated[float, positive]``. A check takes the value
and the option's name, and raises `ValueError` if the value is wrong.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from cnnsim.io.parsing import known
from cnnsim.model.values import count, number

_SWITCHES: dict[Any, tuple[Any, ...]] = {bool: (True, False), bool | None: (True, False, None)}


def check_options(method: Any) -> None:
    """Run the checks of the dataclass `method` and its bases, and store names in their usual spelling."""
    hints = [inspect.get_annotations(kind) for kind in type(method).__mro__]
    for field in dataclasses.fields(method):
        name, value = field.name, getattr(method, field.name, None)
        # A string such as "no" would count as true.
        if (allowed := _SWITCHES.get(field.type)) and value not in allowed:
            raise ValueError(f"{name}: expected True or False, got {value!r:.60}")
        for hint in (own[name] for own in hints if hasattr(own.get(name), "__metadata__")):
            if callable(check := hint.__metadata__[0]) and not (
                value is None and isinstance(None, hint.__origin__)
            ):
                vars(method)[name] = result if isinstance(result := check(value, name), str) else value


def one_of(choices: Iterable[str]) -> Callable[[Any, str], str]:
    """The check for a name among `choices`."""
    return lambda value, name: known(str(value), choices, name)


def whole(least: int, most: int | None = None, *, odd: bool = False) -> Callable[[Any, str], int]:
    """The check for a whole number from `least` to `most`, which may have to be `odd`."""

    def check(value: Any, name: str) -> int:
        result = count(value, name, least)
        if odd and result not in range(least, (most or result) + 1, 2):
            raise ValueError(f"{name}: expected an odd number from {least} to {most}, got {value}")
        if most is not None and result > most:
            raise ValueError(f"{name}: may be at most {most}, got {value}")
        return result

    return check


def between(low: float, high: float) -> Callable[[Any, str], None]:
    """The check for a number from `low` to `high`."""

    def check(value: Any, name: str) -> None:
        if not low <= number(value, name) <= high:
            raise ValueError(f"{name}: must lie between {low:g} and {high:g}, got {value:g}")

    return check
