"""The JSON that celnn's ``save_template_json`` writes."""

import json
import re
from typing import Any

import numpy as np

from cnnsim.io.parsing import known
from cnnsim.model.layers import picture_kernel
from cnnsim.model.values import finite
from cnnsim.templates.formats.parsing import LineError, at, line_of
from cnnsim.templates.template import Template

#: The keys that are also fields of `Template`.
_SHARED = ("name", "description", "feedback", "control", "bias")
_KEYS = (*_SHARED, "initial_state", "tags", "metadata")


def parse(text: str) -> Template:
    """The template in `text`, with celnn's defaults: an initial state of 0, and 0 outside the array."""
    try:
        pairs = json.loads(text, object_pairs_hook=tuple, parse_int=float)
    except json.JSONDecodeError as error:
        raise LineError(min(error.lineno, text.count("\n")), f"is not valid JSON: {error.msg}") from None
    if not isinstance(pairs, tuple):
        raise LineError(1, "expected an object with feedback and control, as celnn saves a template")
    fields: dict[str, Any] = {}
    for key, value in pairs:
        with at(line_of(rf'"{re.escape(key)}"\s*:', text)):
            if key in ("activation", "templates", "boundary"):
                raise ValueError("a celnn network or registry is not supported; use save_template_json")
            if (name := known(key, _KEYS, "key")) in fields:
                raise ValueError(f"{name} is given twice")
            fields[name] = _value(name, value)
    for name in ("feedback", "control"):
        if name not in fields:
            raise LineError(1, f"{name} is missing")
    shared = {name: fields[name] for name in _SHARED if name in fields}
    return Template(**shared, initial=fields.get("initial_state", 0.0), boundary=0.0)


def _value(name: str, value: Any) -> Any:
    if name in ("feedback", "control"):
        return picture_kernel(value, name)
    if name in ("bias", "initial_state"):
        levels = np.unique(finite(0.0 if value is None and name != "bias" else value, name))
        if len(levels) != 1:
            raise ValueError(f"{name}: a map is not supported in a template; give it as a picture to the run")
        return levels[0]
    if name in ("name", "description") and not isinstance(value, str):
        raise ValueError(f"{name}: expected text in quotes, got {value!r:.60}")
    return value
