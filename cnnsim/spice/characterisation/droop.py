"""Runs netlists with resistive rails, and reads the droop at each cell along with the states."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnsim.model.values import Array
from cnnsim.parallel.executors import in_order
from cnnsim.spice import ngspice
from cnnsim.spice.deck import TIMEOUT, Deck, run_all
from cnnsim.spice.wiring import labels

#: ngspice measures a rail's error against the whole supply, of which the droop may be a thousandth.
_TRTOL = 0.01


def run_with_droop(decks: Sequence[Deck], supplies: Sequence[str], times: Array) -> list[Array]:
    """For each deck, by time and cell: the states, and then the droop of each of the `supplies` in volts."""
    if not supplies:
        runs = run_all(decks, times)
        return [run.state.reshape(len(times), math.prod(run.axes.shape), -1) for run in runs]
    jobs, readers, results = [], [], []
    for deck in decks:
        ends = ("", *(f"_{cell}" for cell in labels(deck.net)))
        rails = [f"v({supply.lower()}{end})" for supply in supplies for end in ends]
        saves = "".join(f".save {vector}\n" for vector in rails)
        deck.description.definitions = [*deck.description.definitions, saves]
        deck.options["trtol"] = min(float(deck.options.get("trtol", _TRTOL)), _TRTOL)
        job, read = deck.job(times, TIMEOUT)
        jobs.append(functools.partial(_sampled, job.args, rails))
        readers.append(read)
    for deck, read, (probes, volts) in zip(decks, readers, in_order(operator.call, jobs, None), strict=True):
        states = read((probes, 0)).state.reshape(len(times), deck.net.size, -1)
        volts = volts.reshape(len(times), len(supplies), 1 + deck.net.size).swapaxes(1, 2)
        results.append(np.concatenate([states, volts[:, :1] - volts[:, 1:]], axis=-1))
    return results


def _sampled(job: tuple[Any, ...], rails: list[str]) -> list[Array]:
    transient, times, start = job
    plot = ngspice.transient(*transient)
    return [plot.at(times, transient[1], start), plot.at(times, rails, plot.vectors(rails)[0])]
