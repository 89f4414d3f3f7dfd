"""Changes one named thing about a network and its input."""

import dataclasses
from typing import Any

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.values import Array, number


def varied(net: Network, u: Array, name: str, value: Any) -> tuple[Network, Array]:
    """Set the cell's field `name` to `value`, or multiply that coupling or the ``"input"`` by it."""
    if name == "input":
        return net, number(value, name) * u
    if name in net.weights:
        changed = net.replace(**{name: net.weights[name].scaled(np.array(number(value, name)))})
        # The scaled weights of a chip keep their errors, which its nominal network must not take over.
        return changed if net.nominal is net else changed.made_from(varied(net.nominal, u, name, value)[0]), u
    if name not in (fields := [field.name for field in dataclasses.fields(net.cell)]):
        raise ValueError(f"parameter: {name!r} is none of {', '.join(['input', *net.weights, *fields])}")
    return net.replace(**{name: value}), u
