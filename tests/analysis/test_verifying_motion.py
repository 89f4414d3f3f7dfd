"""`verify` on networks that have delays, vary in time, oscillate or lock."""

import json

import numpy as np
import pytest
from examples import CYCLE, Kuramoto, almost_periodic, array, chua_yang

from cnnsim import ChuaYang, Frames, Lattice, Network, Signal, verify

pytestmark = pytest.mark.usefixtures("ngspice")


def statuses(result):
    return {check.name: check.status for check in result.checks}


def scaled(name, factor):
    def edit(deck):
        deck.circuit[name].transconductance *= factor

    return edit


def lone(feedback, delay, bias=0.0):
    return Network(ChuaYang(bias), Lattice(1), feedback=feedback, delays={"feedback": delay})


def test_the_history_decides_where_a_delayed_latch_rests():
    def history(t):
        return 0.2 + 5 * t

    assert verify(lone(2, 1.0), 0, x0=0.2, window=0).settling.state == pytest.approx(2)
    result = verify(lone(2, 1.0), 0, history=history)
    assert result.passed
    assert result.stability.equilibrium == pytest.approx(-2)
    assert statuses(result)["ODE vs equilibrium"] == statuses(result)["ODE vs ngspice, at rest"] == "passed"


@pytest.mark.extras
def test_a_run_that_starts_on_its_equilibrium_still_feels_its_history():
    result = verify(lone(-0.5, 3.0), 0, history=lambda t: np.sin(t) * (t > -np.pi))
    assert result.passed
    assert result.settling.time > 10


def test_a_wrong_delay_fails_although_the_steady_state_is_right():
    def edit(deck):
        cell = deck.circuit.subcircuits.mapping[deck.description.cell.name]
        cell["Tline_x_late"].time_delay = 1.01e-6

    found = statuses(verify(lone(-0.5, 1.0, 0.3), 0, edit=edit))
    assert (found["ODE vs ngspice, transient"], found["ODE vs ngspice, at rest"]) == ("failed", "passed")


@pytest.mark.extras
def test_a_delayed_oscillator_has_the_period_of_its_relay():
    # With a high gain the output is a square wave, whose half period is τ + log(2 - exp(-τ)).
    result = verify(lone(-2000, 1.0), 0, x0=0.5, expect="oscillation")
    assert result.passed
    assert statuses(result)["ODE vs ngspice, period"] == "passed"
    assert result.summary()["oscillation"]["period"] == pytest.approx(2 + 2 * np.log(2 - 1 / np.e), rel=1e-3)


def test_an_oscillator_passes_only_if_it_is_expected(tmp_path):
    result = verify(chua_yang(CYCLE), 0, x0=0.1, expect="oscillation")
    assert [name for name, status in statuses(result).items() if status == "passed"] == [
        "oscillation",
        *(f"ODE vs ngspice, {what}" for what in ("transient", "period", "amplitude")),
    ]
    assert result.passed
    result.save(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["expect"], summary["verdict"], summary["version"]) == ("oscillation", "oscillating", 1)
    assert "expect" in verify(chua_yang(CYCLE), 0, x0=0.1, window=0).checks[0].detail
    assert statuses(verify(array(3, [1, 0, 1]), 1, expect="oscillation", window=0))["oscillation"] == "failed"


def test_a_wrong_oscillator_fails_on_its_period_and_amplitude():
    edit = scaled("Gfeedback_0_from_1", 1.01)
    found = statuses(verify(chua_yang(CYCLE), 0, x0=0.1, expect="oscillation", edit=edit))
    assert found["ODE vs ngspice, period"] == found["ODE vs ngspice, amplitude"] == "failed"


def test_a_kuramoto_array_verifies_and_a_wrong_one_does_not():
    kernel = [[0, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0]]
    net = Network(Kuramoto(), Lattice((3, 3)), sines=kernel, cosines=kernel)
    u = np.linspace(0.8, 1.4, 9).reshape(3, 3)
    result = verify(net, u)
    assert result.passed
    assert result.summary()["frequency"] == pytest.approx(1.1)
    assert statuses(result)["ODE vs lock, phases"] == statuses(result)["ODE vs ngspice, phases"] == "passed"

    def edit(deck):
        for name in ("sines", "cosines"):
            scaled(f"G{name}_0_0_from_1_0", 1.01)(deck)

    found = statuses(verify(net, u, edit=edit))
    assert found["ODE vs ngspice, phases"] == found["ODE vs ngspice, frequency"] == "failed"


def test_an_almost_periodic_array_verifies_and_a_wrong_one_does_not():
    net, u, past = almost_periodic(1.0)
    result = verify(net, u, t_end=4, window=2, **past)
    assert [name for name, status in statuses(result).items() if status == "passed"] == [
        "stability",
        "ODE vs SciPy",
        "ODE vs ngspice, transient",
    ]
    assert result.passed
    assert not verify(net, u, t_end=4, window=2, edit=scaled("Ginhibition_0_0_from_1_0", 1.02), **past).passed


def test_a_run_that_varies_covers_its_frames_and_fails_if_it_is_unstable():
    u = Frames([0, 100], [1.0, -1.0])
    assert verify(array(3, [1, 0, 1]), Frames([0, 100], [1.0, 2.0]), window=0).t_end > 100
    assert "diverging" in verify(array(3, [1, 0, 1]), u, t_end=200, window=0).checks[0].detail
    assert statuses(verify(chua_yang([[2]]), Signal("0*t"), window=0))["stability"] == "failed"


@pytest.mark.extras
def test_the_default_length_suits_the_typical_cell():
    u = Frames([0, 1e-3], [1.0, 1.1])
    assert verify(array(3, [0, 0, 0], decay=[1e4, 2, 2]), u, window=0).t_end == 10
    # Inhibition, and not the decay, sets the speed of this array.
    assert 1 < verify(array(3, [1, 0, 1], decay=1e-3), u, window=0).t_end < 30


def test_the_iteration_is_only_information_for_a_chua_yang_cell():
    # The circuit settles, and x → -2 clip(x) + 0.3 cycles.
    result = verify(chua_yang([[-2]], 0.3), 0)
    assert result.passed
    assert statuses(result)["ODE vs iteration"] == "info"
    assert "cycles with period 2" in repr(result)


def test_an_equilibrium_that_eigenvalues_leave_undecided_is_disturbed():
    diffusion = verify(chua_yang([[0.5, 0.5], [0.5, 0.5]]), 0, x0=[0.1, 0.5], window=0)
    assert (diffusion.stability.local[0], diffusion.passed) == ("undecided", True)
    # At x = 1 the rate 2 clip(x) - x - 1 is negative on both sides.
    tie = verify(chua_yang([[2]], -1), 0, x0=1, window=0)
    assert (tie.stability.local[0], statuses(tie)["stability"]) == ("undecided", "failed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expect": "oscillate"}, "did you mean 'oscillation'"),
        ({"expect": True}, "expect: expected one of"),
        ({"t_end": 5}, "t_end: nothing varies"),
        ({"history": 0.5}, "history: verify takes a function"),
        ({"circuit": "ota"}, "transistor circuit: does not cover delays"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        verify(lone(-0.5, 1.0), 0, **options)
