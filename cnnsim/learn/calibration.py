"""Retrains the values that one chip is programmed to, while its errors stay as they are."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from cnnsim.hardware.chips import Process, Seed, drawn_from, must_not_be_negative
from cnnsim.learn.examples import examples_of
from cnnsim.learn.fits import Fit
from cnnsim.learn.objectives import Reading
from cnnsim.learn.training import train
from cnnsim.learn.variables import Errors, Programmable, Quantity, Variables
from cnnsim.model.network import Network
from cnnsim.model.values import Array


def calibrate(
    chip: Network,
    inputs: Any,
    targets: Any = None,
    free: str | Iterable[str] | None = None,
    *,
    each_cell: bool | str | Iterable[str] = False,
    nominal: Network | None = None,
    **options: Any,
) -> Fit:
    """Find the values to program into one flawed chip so that it does its task.

    Each weight and parameter keeps its own gain error and offset, and faulty cells stay faulty. A weight
    that is zero has no device, and stays zero. `Fit.values` holds the values to program, and `Fit.network`
    is the chip with them.

    Parameters
    ----------
    chip
        As `hardware.fabricate` returned it. Its ``bits`` apply to the new weights too.
    inputs, targets, free, options
        As for `train`. By default the targets are the outputs of the flawless network.
    each_cell
        The free names that each cell can set for itself, such as a trimmed ``"bias"``; True for all.
    nominal
        For a chip whose values were measured, the network that it was programmed to. Each error is then
        taken as a gain, or as an offset where the nominal value is zero.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting, hardware
    >>> chip = hardware.fabricate(Network(Shunting(), Lattice(3)), {"decay": 0.1}, seed=1)
    >>> fit = calibrate(chip, 1.0, free="decay", each_cell=True)
    >>> fit.network.cell.decay.round(4)
    array([1., 1., 1.])
    """
    drawn = drawn_from(chip) if isinstance(chip, Network) and nominal is None else None
    ideal = drawn[0].net if drawn else nominal
    if not (isinstance(chip, Network) and isinstance(ideal, Network) and ideal.shape == chip.shape):
        raise ValueError(
            "calibrate: expected a chip as hardware.fabricate returned it, or a network with its nominal= of "
            "the same shape; for a chip of a transistor design, use train"
        )
    if options.get("mismatch"):
        raise ValueError("mismatch: the chip has its errors already; leave it out, or use train")
    asked = {name: Quantity(ideal, name, widened=False) for name in Variables(ideal, free).quantities}
    quantities = {name: q for name, q in asked.items() if q.values.any() or not q.is_coupling}
    if (absent := [name for name in asked if name not in quantities]) and (free or not quantities):
        raise ValueError(f"free: the chip has no {absent[0]} weights; free something that it has")
    own = quantities if each_cell is True else [each_cell] if isinstance(each_cell, str) else each_cell or ()
    if unknown := [name for name in own if name not in quantities]:
        raise ValueError(f"each_cell: {unknown[0]!r} is not free; these are: {', '.join(quantities)}")

    errors, programmed, signs = {}, {}, dict(options.pop("signs", None) or {})
    for name, quantity in quantities.items():
        gain, offset = _drawn(*drawn, quantity) if drawn else _measured(chip, quantity)
        errors[name] = Errors(gain, offset, 0.0 if must_not_be_negative(ideal, name) else -np.inf)
        values = quantity.values
        if name in own:
            # Start from the values that cancel the errors, where a device can have them.
            undone = (values - offset) / np.where(gain, gain, 1)
            possible = undone * values > 0 if quantity.is_coupling else undone > errors[name].least
            values = np.where(possible, undone, values)
        programmed[name] = quantity.given(values)
        if quantity.is_coupling:
            signs[name] = quantity.given(np.where(values, quantity.of(signs.get(name, np.nan)), 0))
    if targets is None and options.get("loss") is None:
        reading = Reading.of(ideal, options.get("t_end"), options.get("t_eval"))
        examples = examples_of(ideal, inputs, None, options.get("x0"), reading.t_eval)
        targets = [reading.output(ideal, example) for example in examples]
    options = {"bits": drawn[0].bits if drawn else None, **options, "signs": signs}
    fit = train(Programmable(chip.replace(**programmed), errors), inputs, targets, list(errors), **options)
    fit.network.made_from(ideal.replace(**fit.values))
    return fit


def _in_each_cell(quantity: Quantity, net: Network) -> Array:
    values = quantity.read(net)
    if not quantity.is_coupling:
        return np.broadcast_to(values, net.shape)
    is_shared = getattr(net.weights[quantity.name], "uniform", False)
    return np.broadcast_to(values, net.shape + values.shape) if is_shared else values


def _drawn(process: Process, seed: Seed, quantity: Quantity) -> tuple[Array, Array]:
    """The gains and offsets, from the same chip without its quantisation, and then without its offsets."""
    values = quantity.values if quantity.is_coupling else np.where(quantity.values, quantity.values, 1.0)
    probe = dataclasses.replace(process, net=process.net.replace(**{quantity.name: quantity.given(values)}))
    whole, scaled = (
        _in_each_cell(quantity, dataclasses.replace(probe, bits=None, offsets=offsets).chip(seed))
        for offsets in (process.offsets, {})
    )
    return scaled / np.where(values, values, 1), whole - scaled


def _measured(chip: Network, quantity: Quantity) -> tuple[Array, Array]:
    actual, values = _in_each_cell(quantity, chip), quantity.values
    if quantity.is_coupling and actual.shape[-values.ndim :] != values.shape:
        raise ValueError(f"nominal: its {quantity.name} kernel must have the size of the chip's")
    return np.where(values, actual / np.where(values, values, 1), 1), np.where(values, 0, actual)
