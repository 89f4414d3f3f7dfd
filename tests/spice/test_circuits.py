"""The transistor cells, in ngspice against the ideal equation."""

import networkx as nx
import numpy as np
import pytest

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Membrane, Network, Shunting, spice
from cnnsim.cli import main
from cnnsim.hardware import fabricate

RNG = np.random.default_rng(7)
NOISE = RNG.random((6, 6))
SPOT = np.pad([[1.0]], ((2, 3), (3, 2)))
CENTRE = np.diag([0, 1, 0])
CROSS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
BOX = 1 - CENTRE
BINARY = np.where(NOISE > 0.4, 1.0, -1.0)


def shunting(decay, kernel, boundary="reflect", **fields):
    return Network(Shunting(decay, **fields), Lattice((6, 6), boundary), inhibition=kernel)


def chua_yang(bias, feedback, control=0, boundary=-1):
    return Network(ChuaYang(bias), Lattice((6, 6), boundary), feedback=feedback, control=control)


MEMBRANE = Membrane(RNG.uniform(1e-12, 2e-12, 6), v_rest=0.9, v_scale=RNG.uniform(0.01, 0.02, 6))
SHUNTING = {
    "noise": (shunting(1, CROSS / 4), NOISE + 0.5, 5, None),
    "bright and slow": (shunting(0.1, BOX / 8), 255 * NOISE, 3, None),
    "black pixels": (shunting(0.1, BOX / 8, 0, activation="rectified"), NOISE * (NOISE > 0.5), 20, None),
    "one spot": (shunting(0.1, BOX / 8, "wrap"), SPOT, 30, None),
    "no decay, bright boundary": (shunting(0, BOX / 8, 2.0), NOISE, 10, NOISE.T),
    "wide kernel": (shunting(5, np.ones((5, 5)) / 25, "nearest"), 20 * NOISE, 2, None),
    "no weights": (shunting(2, 0), 1e-6 * NOISE, 5, None),
    "flash": (shunting(1, CROSS / 4), Frames([0, 1, 1.001], [0, 3000 * NOISE, 0]), 4, None),
    "every cell different": (
        shunting(RNG.uniform(0.2, 4, (6, 6)), RNG.random((6, 6, 3, 3)) / 4),
        Frames([0, 1, 3], [0, 5 * NOISE, SPOT]),
        6,
        None,
    ),
    "membranes": (
        Network(MEMBRANE, Lattice(6, 0.905), inhibition=[1e-6, 0, 0]),
        lambda t: 2e-8 * NOISE[0] * np.sin(3e5 * t) ** 2,
        4e-6,
        0.91,
    ),
    "graph": (
        Network(Shunting(0.3), nx.gnp_random_graph(6, 0.5, 1, True), inhibition=0.7),
        NOISE[0],
        200,
        None,
    ),
}


@pytest.mark.parametrize("case", SHUNTING)
@pytest.mark.parametrize(("circuit", "bound"), [("triode", 0.002), ("log-domain", 0.01)])
def test_shunting_circuits_follow_the_equation(ngspice, circuit, bound, case):
    net, input, t_end, x0 = SHUNTING[case]
    options = {"x0": x0, "t_eval": np.union1d(np.linspace(0, t_end, 100), t_end * np.geomspace(1e-4, 1, 50))}
    run = spice.simulate(net, input, t_end, circuit=circuit, **options)
    ideal = cnnsim.simulate(net, input, t_end, **options).state
    assert np.abs(run.state - ideal).max() < bound * np.abs(ideal - net.rest[0]).max()


WIDE = {
    "bright spot": (shunting(0.12, CROSS / 4), 255 * SPOT, 50, {}),
    "slow spot": (shunting(0.01, CROSS / 4), SPOT, 500, {}),
    "boundary": (shunting(1, CROSS / 4, 100.0), NOISE, 5, {}),
    "full scale": (shunting(1, CROSS / 4), NOISE, 5, {"full_scale": 100}),
    "start": (shunting(1, CROSS / 4), NOISE, 10, {"x0": 100}),
    "start in the dark": (shunting(1, CROSS / 4), 0, 1, {"x0": NOISE}),
}


@pytest.mark.parametrize("case", WIDE)
@pytest.mark.parametrize(("circuit", "bound"), [("triode", 0.002), ("log-domain", 0.03)])
def test_a_wide_range_of_signals_is_resolved(ngspice, circuit, bound, case):
    net, input, t_end, options = WIDE[case]
    run = spice.simulate(net, input, t_end, circuit=circuit, **options).state
    ideal = cnnsim.simulate(net, input, t_end, x0=options.get("x0")).state
    assert np.abs(run - ideal).max() < bound * ideal.max()
    assert np.abs(run - ideal)[-1].max() < bound * ideal[-1].max()


@pytest.mark.parametrize("circuit", ["triode", "log-domain"])
@pytest.mark.parametrize(
    ("net", "input", "options", "reason"),
    [
        (shunting(0.01, CROSS / 4), 255 * SPOT, {}, "the limit is [25]0000"),
        (shunting(0.1, [[1, 0, 0]]), 100 * SPOT, {}, "dark current"),
        (shunting(1, CROSS / 4, 1000.0), NOISE, {}, "sized for 1000"),
        (shunting(1, CROSS / 4), NOISE, {"x0": 1000}, "sized for 1000"),
        (shunting(1, CROSS / 4), NOISE, {"full_scale": 1000}, "sized for 1000"),
    ],
)
def test_too_wide_a_range_is_refused(circuit, net, input, options, reason):
    with pytest.raises(ValueError, match=reason):
        spice.netlist(net, input, 500, circuit=circuit, **options)
    assert "Xcell" in str(spice.netlist(net, input, 500, circuit=circuit, check_range=False, **options))


def test_a_refusal_names_a_supply_that_is_enough():
    def build(supply):
        spice.netlist(shunting(1, CROSS), 1, 1, circuit="log-domain", models=spice.Models(supply=supply))

    with pytest.raises(ValueError, match=r"needs 3 V, but has 2\.95 V"):
        build(2.95)
    build(3)


RING = -np.pad(np.pad(np.ones((2, 2)), 1, constant_values=-1), 1, constant_values=1)
TEMPLATES = {
    "edges": (chua_yang(-1, 2, 8 * CENTRE - BOX), BINARY, None),
    "hole filling": (chua_yang(-1, CROSS + 3 * CENTRE, 4, 0), RING, 1),
    "components": (chua_yang(0, [[1, 2, -1]]), 0, BINARY),
    "shadow": (chua_yang(0, [[0, 2, 2]], 2), BINARY, 1),
    "threshold of 8 bits": (chua_yang(np.linspace(-2.5, -1.5, 6)[None], 2, 1 / 64), 255 * (BINARY > 0), None),
}


@pytest.mark.parametrize("case", TEMPLATES)
def test_ota_circuit_ends_with_the_right_signs(ngspice, case):
    net, input, x0 = TEMPLATES[case]
    final = spice.simulate(net, input, 30, x0=x0, circuit="ota").state[-1]
    ideal = cnnsim.simulate(net, input, 30, x0=x0).state[-1]
    assert set(np.sign(ideal).flat) == {-1, 1}
    np.testing.assert_array_equal(np.sign(final), np.sign(ideal))
    assert np.abs(final - ideal).max() < 0.02 * np.abs(ideal).max()


@pytest.mark.parametrize("circuit", ["log-domain", "ota"])
def test_circuits_take_a_fabricated_chip(ngspice, circuit):
    net = chua_yang(0, CROSS / 8, CROSS / 8) if circuit == "ota" else shunting(1, CROSS / 4)
    mismatch = dict.fromkeys([*net.weights, "input"], 0.2)
    chip = fabricate(net, mismatch, offsets={"input": 0.05}, seed=1)
    run = spice.simulate(chip, NOISE / 2 + 0.3, 5, circuit=circuit).state
    own, nominal = (cnnsim.simulate(n, NOISE / 2 + 0.3, 5).state for n in (chip, net))
    assert np.abs(run - own).max() < np.abs(run - nominal).max() / 10


@pytest.mark.parametrize(
    ("circuit", "net", "options", "reason"),
    [
        ("triode", shunting(1, CROSS, activation="tanh"), {}, "linear activation"),
        ("triode", shunting(1, CROSS, feedforward=True), {}, "recurrent"),
        ("triode", shunting(1, CROSS), {"x0": -0.1}, "least start is -0.1"),
        ("triode", shunting(1, 0), {"full_scale": 0.5}, "reaches 1, above full_scale = 0.5"),
        ("triode", shunting(1, CROSS), {"models": spice.Models(supply=0.8)}, "NMOS is not yet on"),
        ("log-domain", shunting(1, CROSS), {"input": -0.01}, "least input is -0.01"),
        ("log-domain", shunting(1, CROSS, -0.1), {}, "least boundary is -0.1"),
        ("log-domain", shunting(1, CROSS), {"models": spice.Models(supply=1.8)}, "needs 3 V"),
        ("log-domain", shunting(0.1, CROSS / 4, 0), {"input": 255 * SPOT, "t_end": 50}, "limit is 20000"),
        ("log-domain", chua_yang(0, 2), {}, "needs a shunting cell"),
        ("log-domain", Network(Membrane(v_shunt=-0.1), Lattice(2)), {}, "needs a shunting cell"),
        ("ota", shunting(1, CROSS), {}, "needs a Chua-Yang cell"),
        ("ota", chua_yang(0, 500), {"x0": 1}, "use smaller weights"),
        ("triod", shunting(1, CROSS), {}, "did you mean 'triode'"),
        (None, shunting(1, CROSS), {"models": spice.Models()}, "choose a circuit"),
        (None, shunting(1, CROSS), {"full_scale": 1}, "only sizes"),
    ],
)
def test_what_a_circuit_cannot_compute_is_refused(circuit, net, options, reason):
    with pytest.raises(ValueError, match=reason):
        spice.netlist(net, **{"input": 1, "t_end": 20, "circuit": circuit, **options})


@pytest.mark.parametrize("circuit", ["triode", "log-domain"])
def test_full_scale_fixes_the_devices_whatever_the_input(circuit):
    def devices(input, **options):
        text = str(spice.netlist(shunting(1, CROSS), input, 10, circuit=circuit, **options).circuit)
        return [line for line in text.splitlines() if not line.startswith("Iinput")]

    assert devices(NOISE) != devices(SPOT / 2)
    assert devices(NOISE, full_scale=2) == devices(SPOT / 2, full_scale=2)


@pytest.mark.parametrize("case", ["noise", "black pixels", "graph"])
def test_the_subthreshold_cell_rests_with_the_equation(ngspice, case):
    net, input, t_end, _ = SHUNTING[case]
    ideal = cnnsim.simulate(net, input, t_end).state[-1]
    run = spice.simulate(net, input, t_end, circuit="subthreshold").state[-1]
    assert np.abs(run - ideal).max() < 0.03 * ideal.max()


def test_generic_circuits_are_written_without_ngspice(monkeypatch, tmp_path):
    monkeypatch.setenv("CNNSIM_NGSPICE", str(tmp_path / "absent"))
    assert "Mweight" in str(spice.netlist(shunting(1, CROSS), 1, 1, circuit="triode"))


def test_commands_take_a_circuit_and_models(ngspice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("u.npy", NOISE)
    (tmp_path / "my.lib").write_text(".model n nmos vto=0.8 lambda=0.02\n.model p pmos vto=-0.6\n")
    options = ["u.npy", "--circuit", "triode", "--models", "my.lib"]
    assert main(["simulate", *options, "-o", "last.npy"]) == 0
    run = spice.simulate(shunting(0.1, BOX / 8), NOISE, 10, circuit="triode", models="my.lib")
    np.testing.assert_allclose(np.load("last.npy"), run.state[-1], rtol=1e-6)
    assert main(["netlist", *options]) == 0
    assert f'.include "{tmp_path / "my.lib"}"' in capsys.readouterr().out
    assert main(["netlist", *options, "-o", "my.lib"]) == 2
    assert main(["simulate", *options, "--method", "BDF"]) == 2


@pytest.mark.extras
def test_the_ota_cell_follows_a_jump_of_its_input_on_sky130(ngspice, pdk_root):
    models = spice.pdk("sky130", pdk_root, nmos="nfet_g5v0d10v5", pmos="pfet_g5v0d10v5", supply=5.0)
    net, picture = cnnsim.templates.load("edge").network((1, 2)), np.array([[1.0, -1.0]])
    design = spice.design(net, (-1, 1), circuit="ota", models=models)
    run = spice.simulate(design, cnnsim.Frames([0, 10], [picture, -picture]), 12, t_eval=[9, 12])
    assert run.output == pytest.approx(np.array([picture, -picture]))
