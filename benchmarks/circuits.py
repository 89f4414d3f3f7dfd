"""How far the transistor cells are from the ideal equation in ngspice. The PDKs are found under $PDK_ROOT.

An error is the worst cell's, over the peak of the ideal array. No cell is sized on these pictures.
"""

import itertools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import cnnsim
from benchmarks.timing import RING8
from cnnsim import ChuaYang, Lattice, Network, Shunting, spice

SIDE, HOLD = 5, 40.0
rng = np.random.default_rng(2)
PICTURES = [
    2 * cnnsim.sample_image()[120:160:8, 230:270:8],
    2 * cnnsim.sample_image()[330:350:4, 280:300:4],
    rng.uniform(0, 2, (SIDE, SIDE)),
    rng.uniform(0, 0.2, (SIDE, SIDE)),
    2.0 * (np.indices((SIDE, SIDE)).sum(axis=0) % 2),
    np.pad([[2.0]], SIDE // 2),
]
BSIM3 = """
.model n nmos level=8 version=3.3.0 vth0=0.6 tox=14n
.model p pmos level=8 version=3.3.0 vth0=-0.7 tox=14n
.model q npn is=1e-15 bf=50 vaf=15 cje=20f cjc=10f
"""


def row(*cells):
    print("| " + " | ".join(f"{c:.1%}" if isinstance(c, float) else c for c in cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def shunting(decay):
    return Network(Shunting(decay), Lattice((SIDE, SIDE)), inhibition=RING8)


def show(design, pictures=PICTURES):
    """Show the pictures in turn. Return the errors at rest and on the way, and the watts of a cell."""
    starts = HOLD * np.arange(len(pictures))
    frames, t_end = cnnsim.Frames(starts, pictures), HOLD * len(pictures)
    times = (starts[:, None] + np.geomspace(0.1, 0.999 * HOLD, 30)).ravel()
    run, watts, _ = spice.netlist(design, frames, t_end, metered=True).power(times)
    ideal = cnnsim.simulate(design.net, frames, t_end, t_eval=times).state.reshape(len(pictures), 30, -1)
    gaps = np.abs(run.state.reshape(ideal.shape) - ideal)
    rest = (gaps[:, -1].max(axis=1) / ideal[:, -1].max(axis=1)).max()
    on_the_way = (gaps.max(axis=(1, 2)) / ideal.max(axis=(1, 2))).max()
    return float(rest), float(on_the_way), watts[29::30].mean(axis=(1, 2)).max()


def subthreshold(name, pool):
    design = spice.design(shunting(0.3), (0, 2), circuit="subthreshold", models=spice.pdk(name))
    corners, supplies = design.models.corners, (0.9 * design.supply, 1.1 * design.supply)
    print(
        f"\n{design}: {design.seconds * 1e6:.0f} µs for a unit of time, "
        f"{design.gate_area / SIDE**2:.0f} µm² of gate"
    )
    header("", *corners, "On the way", "Power per cell")
    for label, conditions in {
        "27 °C": [(27, None)],
        "0 °C": [(0, None)],
        "85 °C": [(85, None)],
        "Supply ±10%": [(27, v) for v in supplies],
    }.items():
        designs = [design.at(c, *condition) for condition, c in itertools.product(conditions, corners)]
        found = np.reshape(list(pool.map(show, designs)), (-1, len(corners), 3)).max(axis=0)
        row(label, *found[:, 0].tolist(), float(found[:, 1].max()), f"{found[:, 2].max() * 1e6:.2f} µW")
    design.spreads()
    errors = [e for e, *_ in pool.map(lambda k: show(design.at(seed=k), PICTURES[:3]), range(20))]
    print(
        f"\nMismatch, 20 chips at rest: median {np.median(errors):.1%}, worst {max(errors):.1%}; "
        f"{design.spreads()}"
    )


def cells(libraries):
    header("Cell", "Decay", *libraries, "Power per cell on GF180MCU")
    for circuit, decay in itertools.product(["subthreshold", "log-domain", "triode"], [1, 0.3]):
        found = [
            show(spice.design(shunting(decay), (0, 2), circuit=circuit, models=m)) for m in libraries.values()
        ]
        errors = (f"{rest:.1%} / {way:.1%}" for rest, way, _ in found)
        row(circuit, f"{decay:g}", *errors, f"{float(f'{found[-1][2] * 1e6:.2g}'):g} µW")


def templates(libraries):
    picture = np.pad(np.pad([[-1.0]], 1, constant_values=1), 1, constant_values=-1)
    header("Template", *libraries)
    for name in ("edge", "hole-filling", "connected-components-horizontal", "shadow-left"):
        template, found = cnnsim.templates.load(name), []
        for models in libraries.values():
            design = spice.design(template.network(picture.shape), (-1, 1), circuit="ota", models=models)
            run = spice.simulate(design, picture, HOLD, x0=template.start(picture, None))
            wrong = np.sign(run.output[-1]) != np.sign(cnnsim.templates.apply(name, picture))
            found.append(str(wrong.sum()))
        row(name, *found)


def fits(path):
    cross, lattice = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4, Lattice((6, 6))
    graded = Network(
        ChuaYang(), Lattice((6, 6), -1), feedback=cross + np.diag([0, 0.5, 0]), control=2 * cross
    )
    header("Circuit", "Network", "`ideal_error`", "`error`")
    for circuit, decay, top, t_end in [
        ("triode", 1, 2, 6),
        ("triode", 0.1, 255, 30),
        ("log-domain", 1, 2, 6),
        ("log-domain", 0.1, 255, 30),
    ]:
        fit = spice.fit(
            Network(Shunting(decay), lattice, inhibition=cross), (0, top), t_end, circuit=circuit, models=path
        )
        row(circuit, f"Decay {decay:g}, input 0 to {top}, `t_end={t_end}`", fit.ideal_error, fit.error)
    fit = spice.fit(graded, (-1, 1), 6, circuit="ota", models=path)
    row("ota", "Feedback of 0.5 on itself, input ±1, `t_end=6`", fit.ideal_error, fit.error)


def main():
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        (path := Path(folder) / "bsim3.lib").write_text(BSIM3)
        libraries = {"Generic": None, "`bsim3.lib`": path, "GF180MCU": spice.pdk("gf180mcu")}
        cells(libraries)
        templates(libraries)
        fits(path)
        for name in ("gf180mcu", "sky130", "ihp-sg13g2"):
            try:
                subthreshold(name, pool)
            except (ValueError, spice.NgspiceMissing) as error:
                print(f"\n{name} is left out: {error}")
