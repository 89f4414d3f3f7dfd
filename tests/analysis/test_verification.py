import json

import numpy as np
import pytest
from examples import CYCLE, PAIR, RING8, Adapting, array, chua_yang, shunting

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, verify


@pytest.fixture
def picture(rng):
    image = 0.2 + 0.01 * rng.random((14, 18))
    image[4:10, 8:15] = 0.9
    image[0] = 0
    return image


def statuses(result):
    return {check.name: check.status for check in result.checks}


def test_all_routes_agree_and_the_edges_outline_the_box(picture, ngspice):
    result = verify(array(picture.shape), picture, window=8)
    assert result.passed
    assert set(statuses(result).values()) == {"passed"}
    assert result.edges[4, 8:15].all()
    assert not result.edges[5:9, 9:14].any()
    # No route is compared with itself.
    assert all(0 < check.deviation < check.tolerance for check in result.checks if check.tolerance)


def test_one_changed_weight_in_the_netlist_is_caught(picture, ngspice):
    def change(deck):
        deck.circuit["Ginhibition_2_2_from_2_3"].transconductance *= 1.01

    result = verify(array(picture.shape), picture, window=5, edit=change)
    assert not result.passed
    assert statuses(result)["ODE vs ngspice, at rest"] == "failed"
    assert statuses(result)["ODE vs iteration"] == "passed"


def test_a_grossly_wrong_circuit_fails_on_its_edges_too(picture, ngspice):
    def change(deck):
        deck.circuit["Ginhibition_2_2_from_2_3"].transconductance *= 1000

    assert (
        statuses(verify(array(picture.shape), picture, window=5, edit=change))["edges, ODE vs ngspice"]
        == "failed"
    )


def test_an_iteration_that_cycles_while_the_circuit_settles_is_reported_as_that(ngspice):
    result = verify(shunting(1 - np.eye(3), activation="x**2"), 10, x0=[1, 1.1, 1.2])
    (failed,) = (check for check in result.checks if check.status == "failed")
    assert failed.detail == "the iteration cycles with period 2, while the circuit settles"


def test_all_checks_share_the_start_of_a_bistable_network(ngspice):
    result = verify(shunting(PAIR, activation="x**2"), [10.1, 10], x0=[0.1, 9])
    assert result.passed
    assert result.settling.state[1] > 9


def test_an_oscillator_fails_but_is_still_compared_with_ngspice(ngspice, tmp_path):
    result = verify(chua_yang(CYCLE), 0, x0=0.1)
    found = statuses(result)
    assert (found["stability"], found["ODE vs iteration"]) == ("failed", "not run")
    assert found["ODE vs ngspice, transient"] == "passed"
    assert {path.name for path in result.save(tmp_path)} == {"summary.json", "figure.png", "netlist.cir"}


def test_a_saddle_fails():
    assert statuses(verify(shunting(PAIR, activation="x**2"), 10, window=0))["stability"] == "failed"


def test_without_ngspice_the_rest_runs_and_the_check_says_so(picture, monkeypatch, tmp_path):
    monkeypatch.setenv("CNNSIM_NGSPICE", str(tmp_path / "absent"))
    result = verify(array(picture.shape), picture)
    assert result.passed
    assert statuses(result)["ODE vs ngspice, transient"] == "not run"
    assert len(result.save(tmp_path)) == 5


def test_a_failing_ngspice_fails_the_verification(picture, ngspice):
    result = verify(
        array(picture.shape), picture, window=3, edit=lambda deck: deck.circuit.X("bad", "absent", 1)
    )
    assert statuses(result)["ODE vs ngspice, transient"] == "failed"


@pytest.mark.parametrize("level", [0, 0.5])
def test_a_flat_image_passes_with_no_edges(level, ngspice, tmp_path):
    result = verify(array((5, 6)), np.full((5, 6), level))
    assert set(statuses(result).values()) == {"passed"}
    assert not result.edges.any()
    assert result.save(tmp_path)


def test_a_window_too_large_for_ngspice_is_refused():
    with pytest.raises(ValueError, match="window 200"):
        verify(array((256, 256)), 1.0, window=200)


@pytest.mark.parametrize("kind", ["membrane", "chua-yang", "hexagonal", "two states", "1-D", "3-D"])
def test_other_networks_verify_and_save(kind, picture, ngspice, tmp_path, rng):
    grid = Lattice(picture.shape)
    net, u = {
        "membrane": lambda: cnnsim.to_membrane(
            array(picture.shape, decay=0.1 + picture), picture, v_rest=0.9
        ),
        "chua-yang": lambda: (
            Network(ChuaYang(-1), grid, feedback=2, control=8 * (np.pad([[1]], 1) - RING8)),
            2.0 * (picture > 0.5) - 1,
        ),
        "hexagonal": lambda: (
            Network(cnnsim.Shunting(), cnnsim.hexagonal(picture.shape), inhibition=0.2),
            picture,
        ),
        "two states": lambda: (Network(Adapting(), grid, inhibition=RING8), picture),
        "1-D": lambda: (array(picture.size, rng.random((picture.size, 3))), picture.ravel()),
        "3-D": lambda: (array((2, 7, 18), np.ones((3, 3, 3)) / 27), picture.reshape(2, 7, 18)),
    }[kind]()
    result = verify(net, u, window=5)
    assert set(statuses(result).values()) == {"passed"}
    result.save(tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["settling_seconds"] > 0


def test_a_picture_that_fades_to_black_has_no_edges(picture, ngspice):
    result = verify(array(picture.shape), 0, x0=picture, window=4)
    assert set(statuses(result).values()) == {"passed"}
    assert not result.edges.any()


def test_ngspice_is_tightened_near_the_border_of_a_basin(ngspice):
    u = 10 * cnnsim.sample_image()[100:108, 200:208]
    assert statuses(verify(array(u.shape, activation="x**2"), u))["ODE vs ngspice, transient"] == "passed"


def test_an_iteration_that_ends_elsewhere_is_reported_as_that():
    # The first cell stays saturated in the circuit for long enough to pull the second up.
    result = verify(chua_yang([[0, 0], [1.2, 2]], [-0.1, 0]), 0, x0=[1000, -1], window=0)
    assert "another equilibrium" in repr(result)
