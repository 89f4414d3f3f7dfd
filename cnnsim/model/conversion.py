"""Between the membrane circuit and its normalised form (Pontecorvo 1998, eqs. 3.6 to 3.8)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from cnnsim.model.cells import Membrane, Shunting
from cnnsim.model.inputs import Frames, Input
from cnnsim.model.lattice import Clamp, Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite, number, positive


def to_shunting(net: Network, current: Input, *, time_unit: float = 1e-6) -> tuple[Network, Input]:
    """The `Shunting` network and input that equal a `Membrane` network driven by `current`.

    The new state is ``(V - v_rest) / v_scale``, and the new time is counted in `time_unit` seconds.
    """
    cell = net.cell
    if type(cell) is not Membrane or cell.v_excite is not None:
        raise ValueError(f"to_shunting: needs a Membrane whose input is a current, got {net!r}")
    if cell.v_shunt is not None and np.any(cell.v_shunt != cell.v_rest):
        raise ValueError("to_shunting: needs v_shunt equal to v_rest, so that inhibition only divides")
    gain = positive(time_unit, "time_unit") / np.asarray(cell.capacitance)
    twin = Shunting(decay=cell.leak * gain, activation=cell.activation, beta=cell.beta)
    rest, scale = np.mean(cell.v_rest), np.mean(cell.v_scale)
    shunting = _convert(net, twin, gain, lambda v: (v - rest) / scale)
    if net.nominal is not net:
        shunting.made_from(to_shunting(net.nominal, 0.0, time_unit=time_unit)[0])
    return shunting, _scaled(current, gain / cell.v_scale, time_unit)


def to_membrane(
    net: Network,
    input: Input,
    *,
    capacitance: float = 1e-12,
    time_unit: float = 1e-6,
    v_scale: float = 1.0,
    v_rest: float = 0.0,
) -> tuple[Network, Input]:
    """The `Membrane` network and current that realise a recurrent `Shunting` network.

    The voltage is ``v_rest + v_scale * x``, and one unit of time takes `time_unit` seconds.
    """
    cell = net.cell
    if type(cell) is not Shunting or cell.feedforward:
        raise ValueError(f"to_membrane: needs a recurrent Shunting cell, got {net!r}")
    siemens = np.asarray(positive(capacitance, "capacitance") / positive(time_unit, "time_unit"))
    twin = Membrane(
        capacitance=capacitance,
        leak=cell.decay * siemens,
        v_rest=number(v_rest, "v_rest"),
        v_scale=number(v_scale, "v_scale"),
        activation=cell.activation,
        beta=cell.beta,
    )
    current = _scaled(input, siemens * v_scale, 1 / time_unit)
    membrane = _convert(net, twin, siemens, lambda x: v_rest + v_scale * x)
    if net.nominal is not net:
        units = {"capacitance": capacitance, "time_unit": time_unit, "v_scale": v_scale, "v_rest": v_rest}
        membrane.made_from(to_membrane(net.nominal, 0.0, **units)[0])
    return membrane, current


def _convert(net: Network, cell: Membrane | Shunting, gain: Array, state: Callable[[Any], Any]) -> Network:
    # A recurrent cell does not hear the virtual cells' input, so only their state is carried over.
    clamps = tuple(Clamp(state(np.asarray(clamp.state))) for clamp in net.topology.clamps)
    weights: Any = net.weights["inhibition"].scaled(net.per_cell(gain, "capacitance"))
    if isinstance(net.topology, Lattice):
        assert isinstance(weights, Stencil)
        lattice = Lattice(net.shape, clamps[0]) if clamps else net.topology
        return Network(cell, lattice, inhibition=weights.kernel)
    return Network(cell, dataclasses.replace(net.topology, clamps=clamps), inhibition=weights)


def _scaled(input: Input, gain: Array, time_unit: float) -> Input:
    if isinstance(input, Frames):
        return Frames(input.t / time_unit, [gain * frame for frame in input.values], input.interpolation)
    if callable(input):
        return lambda t: gain * finite(input(t * time_unit), "input")
    return gain * finite(input, "input")
