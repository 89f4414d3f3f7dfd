"""The explorer's fields, views and tools, and its work in the background."""

import base64
import io
import re
import threading

import numpy as np
import psutil
import pytest
from examples import ONE_WAY_RING, PAIR, array, gap, shunting
from PIL import Image

import cnnsim
from cnnsim.interactive import scene, worker
from cnnsim.interactive.parts import Number
from cnnsim.interactive.sliders import Slider
from cnnsim.parallel.interruption import checkpoint, watching
from cnnsim.plot.dashboard import CellsPanel


@pytest.fixture(scope="module")
def opened():
    return cnnsim.explore(shunting(ONE_WAY_RING, activation="x**4"), 10, [1, 2, 3], t_end=2, activations=())


@pytest.fixture
def ring(opened):
    if opened.setting is not opened._first:
        opened.reset.click()
    return opened


def stale(widget):
    return "cnnsim-stale" in widget._dom_classes


def downloaded(tool):
    return base64.b64decode(re.search(r'base64,([^"]+)', tool.text.value)[1])


def test_a_number_is_kept_exactly_and_its_range_follows():
    complaints = []
    control = Number("strength", Slider("strength", 1, 0, 4), complaints.append)
    control.field.value = "0.0017"
    assert (control.value, control.logarithmic.value, control.min) == (0.0017, True, 1e-4)
    control.slider.value -= 1
    assert 0.0015 < control.value < 0.0017
    control.value = np.float64(123.456789)
    assert (control.field.value, control.max > 124) == ("123.456789", True)
    control.field.value = "much"
    assert (control.value, control.field.value) == (123.456789, "123.456789")
    assert "expected a number" in complaints[-1]
    control.value = -2
    assert (control.logarithmic.value, control.min < -2) == (False, True)


def test_edits_reach_the_network_and_a_refused_one_changes_nothing(ring):
    ring.editors["Weights"].fields[0, 1].value = "0.25"
    assert ring.network.matrix("inhibition")[0, 1] == 0.25
    start = ring.editors["Start and input"].start
    start.value = "1, 2"
    assert (start.value, ring.run.state[0].tolist()) == ("1, 2, 3", [1, 2, 3])
    assert "does not fit" in ring.message.value
    ring.editors["Load"].path.value = "absent.toml"
    assert "absent.toml" in ring.message.value
    assert not stale(ring.picture)


def test_a_click_chooses_the_cell_under_it():
    panel = CellsPanel((4, 6), dpi=100)
    panel.render()
    x, y = panel.axes.transData.transform((4.4, 0.6))
    assert panel.cell_at(x, panel.canvas.figure.bbox.height - y) == 1 * 6 + 4
    assert panel.cell_at(1, 1) is None


def test_a_few_bright_cells_do_not_black_out_the_rest():
    panel, values = CellsPanel((10, 10), dpi=50), np.r_[np.linspace(0.1, 1, 97), 100, 100, 100]
    panel.set(values[None], "x", None, binary=False)
    assert np.ptp(panel.axes.images[0].norm(values[:97])) > 0.2


def test_the_iteration_and_ngspice_are_laid_over_the_waveform(ring):
    display = ring.display
    plain = display.pictures["waveform"].value
    display.iteration.value = display.spice.value = True
    assert display.view.steps[1] == pytest.approx(10 / (1 + np.array(ONE_WAY_RING) @ [1, 2**4, 3**4]))
    assert gap(display.view.spice, ring.run.state) < 1e-2
    assert display.pictures["waveform"].value != plain
    display.iteration.value = display.spice.value = False
    assert display.pictures["waveform"].value == plain


def test_a_result_leads_to_its_setting_and_is_marked_when_it_no_longer_holds(ring):
    tool = ring.tools["Verdict map"]
    tool.points.value = 3
    tool.draw.click()
    assert tool._result.figure.axes[0].get_yscale() == "log"
    x, y = tool._result.figure.axes[0].transData.transform((3, 0.001))
    tool._clicked(x, Image.open(io.BytesIO(downloaded(tool))).height - y)
    assert (ring.controls["decay"].value, ring.controls["strength"].value) == pytest.approx(
        (3, 0.001), rel=0.02
    )
    assert not stale(tool.picture)
    ring.controls["input"].value = 5
    assert stale(tool.picture)


def test_the_critical_value_can_be_gone_to(ring):
    tool = ring.tools["Critical value"]
    tool.find.click()
    assert "decay = 3.6239</b>: supercritical Hopf" in tool.text.value
    with pytest.MonkeyPatch.context() as patch:
        # A run at the threshold itself takes long to tell its end.
        patch.setattr(scene, "SECONDS", 0.01)
        tool.go.click()
    assert ring.network.cell.decay == pytest.approx(5**0.8)


def test_the_figure_and_the_netlist_can_be_downloaded(ring):
    save = ring.tools["Save"]
    save.buttons["Figure"].click()
    assert Image.open(io.BytesIO(downloaded(save))).width == 2000
    save.buttons["Netlist"].click()
    assert downloaded(save).decode() == str(cnnsim.spice.netlist(ring.network, 10, 2, x0=[1, 2, 3]))
    ring.controls["strength"].value = 0
    assert not save.text.value


def test_slow_work_is_marked_and_a_newer_move_or_stop_cancels_it(ring, monkeypatch):
    real, begun, ended = scene.limited_run, threading.Semaphore(0), threading.Semaphore(0)

    def endless_at_decay_2(net, *arguments):
        if net.cell.decay == 2:
            begun.release()
            try:
                while not threading.Event().wait(0.005):
                    checkpoint()
            finally:
                ended.release()
        return real(net, *arguments)

    monkeypatch.setattr(worker, "in_kernel", lambda: True)
    monkeypatch.setattr(scene, "limited_run", endless_at_decay_2)
    for cancel in (ring.activity.stop.click, lambda: setattr(ring.controls["decay"], "value", 5)):
        ring.change(ring.setting.moved(decay=2))
        assert begun.acquire(timeout=60)
        assert all(map(stale, [ring.picture, ring.badge, ring.text]))
        assert "Simulating" in ring.activity.line.value
        cancel()
        ring.activity.wait()
        if ring.setting.value("decay") == 2:
            assert stale(ring.picture)
            assert "stopped" in ring.badge.value
        assert ended.acquire(timeout=60)
    assert (ring.network.cell.decay, ring.verdict, stale(ring.picture)) == (5, "locally stable", False)


def test_a_verdict_and_ngspice_can_be_interrupted():
    def interrupt(t):
        raise InterruptedError

    report = cnnsim.analysis.stability(shunting(PAIR, activation="x**2"), 10, x0=[3, 1])
    deck = cnnsim.spice.netlist(array((48, 48)), 1, 10)
    for work in (lambda: report.reason, deck.run):
        with watching(interrupt), pytest.raises(InterruptedError):
            work()
    assert not [child for child in psutil.Process().children() if "ngspice" in child.name()]
