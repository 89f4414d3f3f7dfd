"""Trains a transistor circuit by output space mapping.

A weight of a circuit is the size of a transistor, which the tables of a characterised array cannot vary. So
the ideal network is trained, on targets from which the circuit's own error is subtracted. The circuit is
then built with those weights and characterised, which gives the error for the next round.
"""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from cnnsim.errors import SimulationError
from cnnsim.learn.examples import examples_of, split, two_levels
from cnnsim.learn.fits import Fit, assessed
from cnnsim.learn.losses import as_loss
from cnnsim.learn.objectives import Reading
from cnnsim.learn.variables import Variables
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network
from cnnsim.spice.characterisation.checked import Origin, characterise, origin_of
from cnnsim.spice.designs import Design, resized

#: At most so many circuits are built. Another is built only if it promises this share of the least loss.
_ROUNDS, _PROMISED = 4, 0.8
_ADVICE = (
    "try more free parameters, a wider kernel or fewer constraints, or for a template train with mismatch, "
    "which leaves a margin for the circuit's errors"
)


def circuit_of(subject: Any, free: Any) -> Origin | None:
    """The design to train, unless `subject` is no circuit or `free` names the terms of its tables."""
    if isinstance(subject, Design):
        return origin_of(characterise(subject))
    if not isinstance(subject, Network) or not (origin := origin_of(subject)):
        return None
    names = {free} if isinstance(free, str) else {*(free or ())}
    return None if names and names <= {*subject.weights, *subject.cell.parameters} else origin


def train_circuit(
    origin: Origin, train: Callable[..., Fit], reading: Reading, options: dict[str, Any]
) -> Fit:
    """Train the design of `origin`. The `options` are the arguments of `train`, except the network."""
    design, inputs, loss = origin.design, options["inputs"], as_loss(options["loss"])
    if options["targets"] is None:
        raise ValueError("targets: a circuit needs them, since they are corrected for its errors")
    is_made = design.seed is not None or design.chip is not design.net
    ideal = _adjustable(design, options) if is_made else design.net

    def tables(design: Design) -> Network:
        return characterise(design, tolerance=origin.tolerance, state_range=origin.state_range)

    examples = examples_of(ideal, inputs, options["targets"], options["x0"], reading.t_eval)
    targets, is_binary = np.array([e.target for e in examples]), two_levels(examples) and ideal.cell.binary
    array, losses, best = tables(design), list[float](), None
    # A saturated output shows no error until it flips, so a template's targets stay as they are.
    for _ in range(1 if is_binary else _ROUNDS):
        errors = [0 if is_binary else reading.output(array, e) - reading.output(ideal, e) for e in examples]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "train: the task was not learnt")
            fit = train(ideal, **options | {"targets": [y - e for y, e in zip(targets, errors, strict=True)]})
        if best and not fit.loss < _PROMISED * best.loss:
            break
        ideal = fit.network
        try:
            design = origin.design.with_errors(ideal) if is_made else resized(origin.design, ideal)
            array = tables(design)
        except (ValueError, SimulationError) as error:
            if best:
                break
            raise type(error)(
                f"train: no circuit can be made with the trained {', '.join(fit.values)}, so constrain them "
                f"with bounds, signs, symmetry or bits: {error}"
            ) from None
        parts = split(examples_of(ideal, inputs, targets, fit.x0, reading.t_eval), options["held_out"])
        scores = assessed(array, reading, *parts, loss, options["loss"] is None, 0.0, _ADVICE)
        built = dataclasses.replace(fit, network=array, design=design, **scores)
        best = built if not best or built.loss < best.loss else best
        losses.append(best.loss)
        if built.loss == math.inf:
            break
    assert best
    return dataclasses.replace(best, losses=np.array(losses), example=(parts[1] or parts[0])[0])


def _adjustable(design: Design, options: dict[str, Any]) -> Network:
    """The network of a chip whose free values can be set in each cell. It adds the signs to the `options`.

    The chip has its transistors already, so no weight can appear or change its sign.
    """
    chip, changes, signs = design.chip, {}, {}
    for name, quantity in Variables(chip, options["free"]).quantities.items():
        weights, values = chip.weights.get(name), quantity.values
        if quantity.is_coupling:
            signs[name] = quantity.given(np.sign(values))
        if options["symmetry"] is None and not quantity.is_coupling:
            changes[name] = np.broadcast_to(values, chip.shape)
        elif options["symmetry"] is None and isinstance(weights, Stencil) and weights.uniform:
            changes[name] = np.broadcast_to(values, chip.shape + values.shape)
    options["signs"] = signs | dict(options["signs"] or {})
    return chip.replace(**changes)
