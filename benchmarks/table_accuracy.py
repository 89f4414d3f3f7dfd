"""Characterised arrays against their transistors in ngspice, on pictures that the tables have not seen."""

import sys
from pathlib import Path

import numpy as np

import cnnsim
from benchmarks.timing import RING8, header, row
from cnnsim import spice, templates

SIDE, CORNERS = 5, ("tt", "ss", "ff")
PHOTO = cnnsim.sample_image()
PICTURES = [PHOTO[120:170:10, 200:250:10], PHOTO[300:400:20, 240:340:20]]
#: SKY130's 1.8 V devices leave too little headroom for the triode and OTA cells.
HIGH_VOLTAGE = {"nmos": "nfet_g5v0d10v5", "pmos": "pfet_g5v0d10v5", "supply": 5.0}


def drawn_cell(pdk):
    """The tests' gm-C shunting cell, as xschem writes it."""
    rail = {"gf180mcu": 1.65, "sky130": 0.9}[pdk]
    return spice.Subcircuit(
        Path(__file__).parents[1] / "tests/spice/xschem" / f"{pdk}.spice",
        "pixel",
        pins={"x": "vx", "input": "vx", "inhibition_out": "vx", "inhibition_sum": "isum"},
        supplies={"VDD": rail, "VSS": -rail},
        volts=0.03,
        amperes=8e-9,
        seconds=7.5e-6,
    )


def case(circuit, pdk):
    """A design, its inputs, and a time by which it is at rest."""
    if circuit == "xschem":
        net = cnnsim.Network(cnnsim.Shunting(1.0), cnnsim.Lattice((SIDE, SIDE)), inhibition=RING8)
        return spice.design(net, (0, 1), circuit=drawn_cell(pdk), models=spice.pdk(pdk)), PICTURES, 15
    models = spice.pdk(pdk, **(HIGH_VOLTAGE if pdk == "sky130" and circuit != "subthreshold" else {}))
    if circuit == "ota":
        net = templates.load("edge").network((SIDE, SIDE))
        return spice.design(net, (-1, 1), circuit=circuit, models=models), [1 - 2 * u for u in PICTURES], 20
    net = cnnsim.Network(cnnsim.Shunting(0.3), cnnsim.Lattice((SIDE, SIDE)), inhibition=RING8)
    return spice.design(net, (0, 1), circuit=circuit, models=models), PICTURES, 30


def errors(design, inputs, t_end):
    """The worst cell's error over the run's peak, along the run and at rest.

    One more run jumps from a black and white picture to its negative.
    """
    array, jump, (low, high) = spice.characterise(design), t_end / 4, design.input_range
    binary = np.where(inputs[1] > np.median(inputs[1]), high, low)
    inputs = [*inputs, cnnsim.Frames([0, jump], [binary, high + low - binary])]
    times = np.union1d(t_end * np.linspace(0, 1, 101) ** 2, jump + np.geomspace(0.002, 2, 100))
    runs = spice.run_all([spice.netlist(design, u, t_end) for u in inputs], times)
    worst = np.zeros(len(times))
    for u, run in zip(inputs, runs, strict=True):
        ours = cnnsim.simulate(array, u, t_end, t_eval=times).state.reshape(*run.state.shape, -1)[..., 0]
        worst = np.maximum(worst, np.abs(ours - run.state).max(axis=(1, 2)) / np.abs(run.state).max())
    return f"{worst.max():.2%} / {worst[-1]:.2%}"


def main(circuits=("subthreshold", "triode", "xschem", "ota")):
    header("Cell", "PDK", "Transistors", *CORNERS)
    for circuit in circuits:
        for pdk in ("gf180mcu", "sky130"):
            design, inputs, t_end = case(circuit, pdk)
            for name, chip in (("matched", design), ("mismatched", design.at(seed=1))):
                found = []
                for corner in CORNERS:
                    try:
                        found.append(errors(chip.at(corner=corner), inputs, t_end))
                    except cnnsim.SimulationError as error:
                        print(error, file=sys.stderr)
                        found.append("refused")
                row(circuit, pdk, name, *found)
