"""The built-in cells on foundry models: across corners, and with mismatch."""

import numpy as np
import pytest

import cnnsim
from cnnsim import Frames, Lattice, Network, Shunting, spice, templates
from cnnsim.spice import ngspice as program

RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8
NET = Network(Shunting(0.3), Lattice((4, 4)), inhibition=RING)
PICTURES = [
    2 * cnnsim.sample_image()[150:174:6, 300:324:6],
    np.pad([[2.0]], (1, 2)),
    np.random.default_rng(11).uniform(0, 0.5, (4, 4)),
]


@pytest.fixture(scope="module")
def subthreshold(pdk_root):
    made = {}

    def design(name):
        if name not in made:
            made[name] = spice.design(NET, (0, 2), circuit="subthreshold", models=spice.pdk(name, pdk_root))
        return made[name]

    return design


@pytest.mark.parametrize("corner", ["tt", "ss", "ff", "fs", "sf"])
@pytest.mark.parametrize(("pdk", "supply"), [("gf180mcu", 3.3), ("sky130", 1.8)])
def test_one_subthreshold_design_holds_at_every_corner(ngspice, subthreshold, pdk, supply, corner):
    design, starts = subthreshold(pdk).at(corner), 40 * np.arange(3)
    deck = spice.netlist(design, Frames(starts, PICTURES), 120, metered=True)
    run, watts, _ = deck.power(starts + 39.9)
    for state, picture in zip(run.state, PICTURES, strict=True):
        ideal = cnnsim.settle(NET, picture).state
        assert np.abs(state - ideal).max() < 0.05 * ideal.max()
    assert design.supply == supply
    assert 1e-9 < watts.min() <= watts.max() < 1e-6


@pytest.mark.parametrize("corner", ["ss", "ff"])
def test_weights_of_any_ratio_and_a_start_hold_across_corners(ngspice, pdk_root, corner):
    kernel = np.array([[0.3, 0.7, 0], [0.55, 0, 1], [0.1, 0.45, 0.04]]) / 3
    net = Network(Shunting(0.5), Lattice((3, 3), 1.0), inhibition=kernel)
    u, x0 = np.random.default_rng(1).uniform(0.1, 2, (2, 3, 3))
    design = spice.design(net, (0, 2), circuit="subthreshold", models=spice.pdk("gf180mcu", pdk_root))
    run, ideal = spice.simulate(design.at(corner), u, 10, x0=x0), cnnsim.simulate(net, u, 10, x0=x0)
    assert np.abs(run.state - ideal.state).max() < 0.05 * ideal.state.max()


def test_the_same_seed_gives_the_same_chip(ngspice, subthreshold):
    design = subthreshold("gf180mcu")

    def errors(chip):
        return [line for line in str(spice.netlist(chip, PICTURES[0], 20)).splitlines() if "dvt_" in line]

    again = spice.design(NET, (0, 2), circuit="subthreshold", models=design.models)
    assert errors(design.at(seed=7)) == errors(again.at("ss", 85, seed=7)) != errors(design.at(seed=(7, 0)))
    plain, first, second = (
        spice.simulate(design.at(seed=s), PICTURES[0], 20).state[-1] for s in (None, 7, 7)
    )
    assert np.array_equal(first, second)
    assert 0.01 < np.abs(first / plain - 1).max() < 0.3


@pytest.mark.parametrize(("pdk", "count"), [("gf180mcu", 1500), ("sky130", 700)])
def test_a_transistors_spread_is_that_of_the_pdks_own_monte_carlo(ngspice, subthreshold, pdk, count):
    design = subthreshold(pdk)
    line = Network(Shunting(0.3), Lattice(count, "wrap"), inhibition=[1, 0, 0])
    chip = spice.design(line, (0, 2), circuit="subthreshold", models=design.models)
    chip.measured.update(design.spreads())
    circuit = spice.netlist(chip.at(seed=1), 1, 1).circuit
    weights = [str(element).split() for element in circuit.elements if element.name.startswith("Xinhibition")]

    def spread(header, instance):
        lines = [f"V{k} d{k} 0 1\n{instance(k)}" for k in range(count)]
        text = "\n".join(
            ["Spread", header, "Vgate g 0 0.4", *lines, ".options seed=99 gmin=1e-16", ".op", ".end\n"]
        )
        (point,) = program.plots(text, ["Operating Point"], 120)
        return np.std(np.log([-point.samples[0, point.names.index(f"i(v{k})")] for k in range(count)]))

    ours = spread(circuit.raw_spice, lambda k: " ".join([f"X{k} g d{k}", *weights[k][3:]]))
    foundry, (unit,) = design.models.with_mismatch(), design.sizes.devices
    theirs = spread(foundry.statement(), lambda k: str(foundry.element(str(k), f"d{k} g 0", unit)))
    assert ours == pytest.approx(theirs, rel=0.1)


@pytest.mark.parametrize("name", ["edge", "hole-filling"])
def test_the_ota_runs_templates_at_3v3(ngspice, pdk_root, name):
    picture = np.pad(np.ones((3, 3)), ((1, 0), (1, 1)), constant_values=-1)
    picture[2, 2] = -1 if name == "hole-filling" else 1
    template, models = templates.load(name), spice.pdk("gf180mcu", pdk_root)
    design = spice.design(template.network(picture.shape), (-1, 1), circuit="ota", models=models)
    output = spice.simulate(design, picture, 30, x0=template.start(picture, None)).output[-1]
    assert design.supply == 3.3
    assert output[2, 2] == -picture[2, 2]
    assert output == pytest.approx(templates.apply(name, picture))


@pytest.mark.parametrize("corner", ["tt", "ss"])
def test_the_log_domain_cell_runs_on_gf180(ngspice, pdk_root, corner):
    models = spice.pdk("gf180mcu", pdk_root).at(corner)
    for picture in PICTURES[:2]:
        run = spice.simulate(NET, picture, 20, circuit="log-domain", models=models).state[-1]
        ideal = cnnsim.simulate(NET, picture, 20).state[-1]
        assert np.abs(run - ideal).max() < 0.12 * ideal.max()


def test_a_model_without_weak_inversion_is_refused(ngspice, tmp_path):
    (tmp_path / "level1.lib").write_text(".model n nmos vto=0.7\n")
    with pytest.raises(ValueError, match="no weak inversion"):
        spice.design(NET, (0, 2), circuit="subthreshold", models=tmp_path / "level1.lib")
