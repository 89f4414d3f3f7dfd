"""Whole processes, as a user at a shell meets them."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import cnnsim
from benchmarks.timing import header, row, show
from cnnsim.cli import COMMANDS

#: A command line, where {0} is the picture and {1} a folder; and the side of the larger picture.
SIZED = {
    "verify {0} -o {1}/verified": 512,
    "simulate {0} -o {1}/out.png": 512,
    "netlist {0} -o {1}/out.cir": 128,
    "stability {0}": 512,
    "montecarlo {0} --mismatch decay=2% --runs 100": 128,
    "edges {0} -o {1}/out.png": 512,
    "enhance {0} -o {1}/out.png": 512,
    "template hole-filling {0} -o {1}/out.png": 512,
}
SIZELESS = {
    "explore": "it serves until stopped; the explorer's benchmark times its updates",
    "corners": "ngspice runs a window of a fixed size",
    "design": "it is the sizing with which `netlist --circuit` starts",
    "reproduce": "the thesis fixes the sizes",
}

LONG_RUN = """
import cnnsim, numpy
net = cnnsim.Network(cnnsim.Shunting(), cnnsim.Lattice((4096, 4096)), inhibition=numpy.ones((3, 3)))
cnnsim.simulate(net, 1, 1, t_eval=[1], max_step=1e-6, progress=lambda share: print(flush=True))
"""


# A child counts its parent's memory at the fork, so a small process stands between them.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3))
"""


def measure(*args, repeat=5):
    """The median time and peak memory of a Python process."""
    runs = [subprocess.check_output([sys.executable, "-c", MEASURE, *args]).split() for _ in range(repeat)]
    duration, megabytes = np.median(np.array(runs, float), axis=0)
    return show(duration), f"{megabytes:.0f} MB"


def interruption():
    process = subprocess.Popen(
        [sys.executable, "-c", LONG_RUN], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    process.stdout.readline()
    start = time.perf_counter()
    process.send_signal(signal.SIGINT)
    process.communicate()
    return show(time.perf_counter() - start)


def commands(folder):
    """Each command on a picture, and on one with ten times the pixels."""
    if missing := {c.__name__ for c in COMMANDS} - {line.split()[0] for line in SIZED} - set(SIZELESS):
        raise SystemExit(f"benchmarks/processes.py needs a row or a reason for {', '.join(missing)}")
    header("Command", "Pixels", "First run", "At a tenth", "At that size", "Peak memory")
    for line, side in SIZED.items():
        runs = []
        for name, part in (("part.png", round(side / 10**0.5)), ("whole.png", side)):
            picture = cnnsim.sample_image()[:part, :part]
            cnnsim.write_image(folder / name, picture > 0.5 if "template" in line else picture)
            runs.append(["-m", "cnnsim", *(word.format(folder / name, folder) for word in line.split())])
        with mock.patch.dict(os.environ, CNNSIM_CACHE=tempfile.mkdtemp(dir=folder)):
            first, small, large = (measure(*run, repeat=1) for run in (runs[0], *runs))
        row(f"`cnnsim {line.partition(' {')[0]}`", f"{side}²", first[0], small[0], *large)


def main():
    header("Process", "Time", "Peak memory")
    with tempfile.TemporaryDirectory() as name:
        folder, photo = Path(name), cnnsim.sample_image()
        cnnsim.write_image(folder / "photo.png", photo)
        cnnsim.write_image(folder / "small.png", photo[:64, :64])
        cnnsim.write_image(folder / "large.png", photo.repeat(4, 0).repeat(4, 1))
        before, os.environ["CNNSIM_CACHE"] = os.environ.get("CNNSIM_CACHE", ""), str(folder / "cache")
        simulate = ("-m", "cnnsim", "simulate", folder / "small.png", "-o", folder / "run.npz")
        row("`import cnnsim`", *measure("-c", "import cnnsim"))
        row("`cnnsim --help`", *measure("-m", "cnnsim", "--help"))
        row("`cnnsim simulate`, 64², first run", *measure(*simulate, repeat=1))
        row("The same, again", *measure(*simulate))
        os.environ["CNNSIM_CACHE"] = str(folder / "another cache")
        verify = ("-m", "cnnsim", "verify", "-o", folder / "out")
        row("`cnnsim verify`, 512², first run", *measure(*verify, repeat=1))
        row("The same, again", *measure(*verify, repeat=3))
        row("`cnnsim verify`, 2048²", *measure(*verify, folder / "large.png", repeat=1))
        row(
            "`cnnsim stability`, 512²",
            *measure("-m", "cnnsim", "stability", folder / "photo.png", repeat=3),
        )
        row("`cnnsim netlist`, 64²", *measure("-m", "cnnsim", "netlist", folder / "small.png", repeat=3))
        row("Ctrl-C to exit, 4096²", interruption(), "")
        os.environ["CNNSIM_CACHE"] = before
        print()
        commands(folder)
