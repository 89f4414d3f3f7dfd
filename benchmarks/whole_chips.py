"""Arrays of GF180 subthreshold cells on a photograph, to t = 5, as characterised tables.

``python -m benchmarks.whole_chips ROW ...`` runs only some of the `ROWS`. The row ``ngspice`` runs the
program that ``CNNSIM_NGSPICE`` names, and takes many minutes.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import cnnsim
from benchmarks.processes import MEASURE
from benchmarks.timing import RING8, error, header, row, seconds, show
from cnnsim import hardware, spice
from cnnsim.spice import ngspice

T_END = 5


def scene(side):
    """The design of an array, and its input."""
    net = cnnsim.Network(cnnsim.Shunting(0.3), cnnsim.Lattice((side, side)), inhibition=RING8)
    design = spice.design(net, (0, 1), circuit="subthreshold", models=spice.pdk("gf180mcu"))
    return design, cnnsim.sample_image()[100 : 100 + side, 200 : 200 + side]


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def fresh_process(call):
    """The result of this `call` in a new process, and that process's time and peak memory."""
    code = f"from benchmarks.whole_chips import *; print({call}, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", MEASURE, "-c", code], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    duration, megabytes = map(float, done.stdout.split())
    return done.stderr.splitlines()[-1], show(duration), f"{megabytes:.0f} MB"


def time_characterise():
    design, _ = scene(64)
    return show(timed(lambda: spice.characterise(design))[0])


def time_simulate(side):
    """Two cells of a table. Only the first call derives the equation and loads its machine code."""
    design, u = scene(side)
    array = spice.characterise(design)
    return " | ".join(show(timed(lambda: cnnsim.simulate(array, u, T_END))[0]) for _ in range(2))


def characterising():
    header("Characterising 64²", "The call", "The process", "Peak memory")
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, CNNSIM_CACHE=folder):
        row("Empty cache, so the engine is compiled too", *fresh_process("time_characterise()"))
        for tables in Path(folder).glob("tables.*"):
            tables.unlink()
        row("No tables in the cache", *fresh_process("time_characterise()"))
        row("From the cache", *fresh_process("time_characterise()"))


def against_ngspice(side=64):
    design, u = scene(side)
    array = spice.characterise(design)
    run = cnnsim.simulate(array, u, T_END)
    (ours,) = seconds(lambda: cnnsim.simulate(array, u, T_END))
    theirs, reference = timed(lambda: spice.simulate(design, u, T_END, t_eval=run.t, timeout=None))
    banner = subprocess.check_output([ngspice.executable(), "--version"], text=True)
    version = re.search(r"ngspice-(\S+)", banner)[1] + " with KLU" * ("KLU" in banner)
    found, exact = run.state[..., 0], reference.state
    at_end = abs(found[-1] - exact[-1]).max() / abs(exact).max()
    header("Cells", f"ngspice {version}", "cnnsim", "Ratio", "Error along the run", "Error at the end")
    errors = f"{error(found, exact):.3%}", f"{at_end:.3%}"
    row(f"{side}²", show(theirs), show(ours), f"{theirs / ours:,.0f}×", *errors)


def large_array(side=256):
    time_simulate(side)  # This fills the cache.
    header("Cells", "The first `simulate`", "The second", "The process", "Peak memory")
    row(f"{side}²", *fresh_process(f"time_simulate({side})"))


def time_rails(side, ohms=10):
    """Three cells of a table: the time without rails and with them, and the ratio."""
    design, u = scene(side)
    times = []
    for array in map(spice.characterise, (design, design.with_rails(ohms))):
        cnnsim.simulate(array, u, 1e-9, t_eval=[1e-9])  # This derives the equation and loads its code.
        times.append(timed(functools.partial(cnnsim.simulate, array, u, T_END))[0])
    return f"{show(times[0])} | {show(times[1])} | {times[1] / times[0]:.0f}×"


def supply_rails(sides=(64, 128, 256)):
    header("Cells", "Ideal supply", "Rails of 10 Ω", "Ratio", "The process", "Peak memory")
    for side in sides:
        spice.characterise(scene(side)[0].with_rails(10))  # This fills the cache.
        row(f"{side}²", *fresh_process(f"time_rails({side})"))


def chip_yield(runs=1000, side=128):
    design, u = scene(side)
    hardware.monte_carlo(design, u, runs=2, t_end=T_END)  # This fills the cache.
    duration, _ = timed(lambda: hardware.monte_carlo(design, u, runs=runs, t_end=T_END))
    header("Chips", "Time", "For each chip")
    row(f"{runs:,} of {side}²", show(duration), show(duration / runs))


ROWS = {"characterise": characterising, "ngspice": against_ngspice, "large": large_array, "yield": chip_yield}
ROWS["rails"] = supply_rails


def main(names=()):
    if unknown := set(names) - set(ROWS):
        sys.exit(f"no row {unknown.pop()!r}; choose from {', '.join(ROWS)}")
    for name in names or ROWS:
        ROWS[name]()
        print()


if __name__ == "__main__":
    main(sys.argv[1:])
