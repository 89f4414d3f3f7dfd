"""Each parser that we wrote gives a result or a ValueError, whatever is done to a good file.

``python tests/io/test_fuzz.py 60`` goes on for a minute with new seeds.
"""

import contextlib
import random
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import pytest

import cnnsim
from cnnsim.cli.image_commands import parse_settings
from cnnsim.cli.options import Options
from cnnsim.cli.overrides import load_study
from cnnsim.io.parsing import quantity
from cnnsim.model.activations import X, activate
from cnnsim.spice.library import Library
from cnnsim.spice.raw_files import read_plots
from cnnsim.templates.library import read

ODD = [
    *"\n\t ,;:=\"'[](){}#%*+-./\\~\0é²٣",
    "",
    "0",
    "-1",
    "1e308",
    "1e999",
    "9" * 30,
    "nan",
    "true",
    "[]",
    "{}",
]
ODD += ['""', "[[1]]", "0,5", "**", "x", "~nobody-here/a", "1979-05-27"]
STUDY = """version = 1
title = "t"
cell = { type = "membrane", leak = "1 uS", activation = "x" }
topology = { type = "lattice", shape = [3], boundary = { state = 0 } }
weights.inhibition = { radius = 1, gain = "500 nS" }
input = { times = [0, 1], frames = [0, { file = "u.csv", gain = "1nA" }], interpolation = "hold" }
run = { t_end = "10 us", x0 = [0, 0, 0], frames = 3 }
"""
TEMPLATE = """version = 1
bias = -1
boundary = { state = 1, input = 0 }
feedback = [[0, 1, 0], [1, 2, 1], [0, 1, 0]]
control = 1
[[terms]]
kernel = 1
delay = 1
function = { points = [[0, 0], [1, 1]] }
"""
CANDY = """%Setting: Input:P, IniState:0, Boundary:fixed(-1)
NEIGHBORHOOD: 1
FEEDBACK: 0 0 0 0 2 0 0 0 0
NONLIN_CONTROL: 0 a- 0 0 1 0 0 a0 0
a 1 2 0 0 1 1
CURRENT: -1
"""
SPICE = """* models
.include "more.lib"
.model n.1 nmos (level=1
+ vto=0.7) ; remark
.subckt cell a b params: w=1
.param k={2*w}
.ends
"""
RAW = (
    "Plotname: T\nFlags: real\nNo. Points: 2\nVariables:\n\t0\ttime\ttime\n\t1\tv\tvoltage\nBinary:\n"
    + "@" * 32
)


def options(file):
    kernel, crop, field, x0 = [*file.read_text("utf-8").split("|"), None, None, None][:4]
    load_study(file.with_name("u.csv"), Options(kernel=kernel, crop=crop, fields=field and [field], x0=x0))


def table(file):
    values = cnnsim.read_array(file)
    assert values.size
    assert np.isfinite(values).all()


PARSERS = {
    "table.csv": (table, 'title\n,0,1\n0,0.5,"2"\n1,3.0,4e-3\n'),
    "header.csv": (table, "0;1;2\n0,5;2;1,0\n"),
    "quantity": (lambda file: quantity(file.read_text("utf-8"), "A", "gain"), "-2.5e3/8 nA"),
    "formula": (
        lambda file: activate(file.read_text("utf-8"), X),
        "max(x, 0)**2 / (1 + exp(-2*x)) - clip(log(3), 0, 1)",
    ),
    "study.toml": (cnnsim.read_study, STUDY),
    "options": (options, "[1, 0 , 1]|0:2|decay=1/8|u.csv"),
    "settings": (lambda file: parse_settings(file.read_text("utf-8").split("|")), "a=[1,2.5]|b=none"),
    "template.toml": (read, TEMPLATE),
    "template.tem": (read, CANDY),
    "template.json": (
        read,
        '{"name": "n", "feedback": [[2]], "control": [[1]], "bias": 0, "initial_state": null}',
    ),
    "template.gene": (read, "Edge\n-1\n" + "0 1 0\n" * 6),
    "result.raw": (read_plots, RAW),
    "models.lib": (Library.read, SPICE),
}


def prepared(folder, name):
    (folder / "u.csv").write_text("1 2 3\n")
    (folder / "more.lib").write_text(".model p pmos\n")
    (folder / name).write_text(PARSERS[name][1], "utf-8")
    return folder / name


def try_mutant(file, rng):
    parse, good = PARSERS[file.name]
    tokens = re.findall(r'(?s)"[^"\n]*"|\w+|.' if rng.random() < 0.5 else r"(?s)\w+|.", good)
    for _ in range(rng.randint(1, 3)):
        k = rng.randrange(len(tokens))
        tokens[k : k + rng.choice([0, 1, 1, 1, 3])] = [rng.choice(rng.choice([ODD, tokens]))]
    file.write_text("".join(tokens), "utf-8")
    with contextlib.suppress(ValueError):
        parse(file)


@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_file_is_read_or_refused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    file, rng = prepared(tmp_path, name), random.Random(0)
    PARSERS[name][0](file)
    for _ in range(60):
        try_mutant(file, rng)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        files, seen, tries = [prepared(Path(scratch), name) for name in PARSERS], set(), 0
        end = time.monotonic() + float(sys.argv[1])
        while time.monotonic() < end:
            file, tries = random.choice(files), tries + 1
            try:
                try_mutant(file, random)
            except Exception as error:
                if (fault := (file.name, traceback.extract_tb(error.__traceback__)[-1][:2])) not in seen:
                    seen.add(fault)
                    print(*fault, f"{error!r:.200}", repr(file.read_text("utf-8")), flush=True)
        print(f"{tries} files, {len(seen)} faults")
