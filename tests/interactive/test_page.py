"""The explorer as its user meets it: typed into and clicked in a real browser.

The one-way ring has the equilibrium x(a + s x⁴) = u, and a pair of eigenvalues with the real part s x⁴ - a.
So it oscillates above the strength s = 16 a⁵/u⁴, which is 0.0016 for a = 1 and u = 10.
"""

import os
import re
import runpy
from pathlib import Path

import browser
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, Shunting, spice

RING = Network(Shunting(1, "x**4"), Lattice(3, "wrap"), inhibition=[1, 0, 0])
STALE = re.compile("cnnsim-stale")
# The middle of the map of cells, as shares of its picture.
MIDDLE = 0.45, 0.475


@pytest.fixture(scope="module")
def session(chromium, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    cnnsim.write_study(folder / "ring.toml", RING, 10, [1, 2, 3])
    with browser.served("ring.toml", cwd=folder) as (_, address), browser.visiting(chromium, address) as page:
        yield browser.User(page)


@pytest.fixture
def user(session, request):
    """A user in front of the ring, as the page opened."""
    session.open_tab("Parameters")
    with session.moving():
        session.press("Reset")
    yield session
    browser.screenshot(session.page, request.node.name.removeprefix("test_")[:30])


def says(user, verdict):
    expect(user["verdict"]).to_have_text(verdict)
    expect(user["verdict"]).not_to_have_class(STALE)


def upload(user, file):
    user.open_tab("Load")
    with user.moving(), user.page.expect_file_chooser() as chooser:
        user.page.get_by_role("button", name="Upload").click()
        chooser.value.set_files(file)
    user.open_tab("Parameters")


def saved(user, button, name, folder):
    user.open_tab("Save")
    user.press(button)
    return user.download("save", name, folder)


def coloured(picture, colour):
    return np.abs(picture - colour).max(axis=-1) < 40


def abscissa_side(user):
    """1 if the spectrum's red line is right of the dark line at zero, and otherwise -1."""
    band = user.picture("spectrum")[90:290, 100:450]
    red = (band[..., 0] - band[..., 1] > 80).sum(axis=0)
    dark = ((band.max(axis=-1) < 170) & (np.ptp(band, axis=-1) < 10)).sum(axis=0)
    assert min(red.max(), dark.max()) > 60
    return np.sign(red.argmax() - dark.argmax())


def around(picture, across, down, reach):
    row, column = int(down * picture.shape[0]), int(across * picture.shape[1])
    return picture[row - reach : row + reach, column - reach : column + reach]


def test_typed_values_are_kept_and_the_spectrum_crosses_the_axis_at_the_threshold(user):
    says(user, "oscillating")
    expect(user["reason"]).to_contain_text("4.52")
    assert abscissa_side(user) == 1
    for strength in ("0.2", "0.6", "1.5", "0.005", "0.0017"):
        user.set("strength", strength)
        expect(user.field("control-strength")).to_have_value(strength)
        says(user, "oscillating")
    user.set("strength", "0.0015")
    says(user, "locally stable")
    user.set("strength", "0.0005")
    assert abscissa_side(user) == -1

    # The slider is now logarithmic, so a step of it changes the value by a few percent.
    with user.moving():
        user["control-strength"].locator(".noUi-handle").press("ArrowRight")
    assert 0.0005 < float(user.field("control-strength").input_value()) < 0.0006
    user.set("strength", "250")
    with user.moving():
        user["control-strength"].locator(".noUi-handle").press("ArrowLeft")
    before = user.field("control-strength").input_value()
    assert 200 < float(before) < 250

    user.enter(user.field("control-strength"), "much")
    expect(user["message"]).to_contain_text("inhibition ×: expected a number")
    expect(user.field("control-strength")).to_have_value(before)


def test_long_work_shows_as_such_and_a_newer_move_cancels_it(user):
    # This takes minutes. A much longer run would be refused within a second.
    user.enter(user.field("control-t_end"), "1e7")
    for part in ("verdict", "state", "waveform", "spectrum"):
        expect(user[part]).to_have_class(STALE)
    user.press("Stop")
    says(user, "stopped")
    expect(user["state"]).to_have_class(STALE)

    user.press("Follow further")
    expect(user["status"].filter(has_text="Simulating")).to_contain_text(re.compile(r"\d s, at t = \d"))
    user.enter(user.field("control-t_end"), "20")
    says(user, "oscillating")
    expect(user["explorer"].locator(".cnnsim-stale:visible")).to_have_count(0)
    expect(user.page.get_by_role("button", name="Stop", exact=True)).to_have_count(0)


def test_the_run_plays_and_reset_restores_the_time(user):
    handle, first = user["control-time"].locator(".noUi-handle"), user.picture("state")
    end = handle.get_attribute("aria-valuenow")
    with user.redrawing("state"):
        user["control-play"].get_by_role("button").first.click()
    user["control-play"].get_by_role("button").nth(1).click()
    expect(handle).to_have_attribute("aria-valuenow", re.compile(r"^0(\.0*)?$"))
    with user.moving():
        user.press("Reset")
    expect(handle).to_have_attribute("aria-valuenow", end)
    np.testing.assert_array_equal(user.picture("state"), first)
    for length in (16, 17):
        user.set("t_end", length)
    # Another move shows whether the browser has answered the new length with its old time.
    user.set("decay", 2)
    expect(handle).to_have_attribute("aria-valuenow", end)


def test_growth_without_bound_is_called_diverging(user):
    user.set("strength", 0)
    handle = user["control-decay"].locator(".noUi-handle")
    with user.moving():
        handle.drag_to(user["control-decay"].get_by_text("decay"))
    expect(user.field("control-decay")).to_have_value("0")
    says(user, "diverging")


def test_the_critical_value_and_the_map_agree_with_the_closed_form(user, tmp_path):
    def vary(tool, place, label, first, last):
        choice = user[tool].locator("select").nth(place)
        start, end = (user[tool].get_by_label(name, exact=True).nth(place) for name in ("from", "to"))
        if choice.input_value() != label:
            suggested = start.input_value()
            choice.select_option(label=label)
            expect(start).not_to_have_value(suggested)
        user.enter(start, first)
        user.enter(end, last)

    user.open_tab("Critical value")
    vary("critical", 0, "inhibition ×", "1e-4", "1")
    user.press("Find critical value")
    expect(user["critical"]).to_contain_text(re.compile(r"= 0\.0016: .*Hopf"))

    user.open_tab("Verdict map")
    vary("map", 0, "decay", "1", "3")
    vary("map", 1, "inhibition ×", "1e-6", "1")
    user.enter(user["map"].get_by_label("points"), 4)
    user.press("Draw map")
    picture = np.array(Image.open(user.download("map", "map.png", tmp_path)).convert("RGB"), int)
    assert coloured(around(picture, 0.2, 0.1, 15), (238, 153, 68)).all()
    proven = around(picture, 0.65, 0.8, 15)
    assert 0.5 < coloured(proven, (68, 170, 153)).mean() < 0.95
    with user.moving():
        user.click_picture("map-figure", 0.65, 0.8)
    says(user, "globally stable")
    assert float(user.field("control-decay").input_value()) > 2


def test_edits_reach_each_file_that_is_taken_away(user, tmp_path, ngspice, capsys):
    user.set("decay", "1.23456789")
    user.open_tab("Weights")
    with user.moving():
        user.enter(user.field("weights").nth(2), "0.125")
    user.open_tab("Start and input")
    for name, text in (("start", "3, 1, 2"), ("input", "7"), ("cell-input", "8")):
        if name == "cell-input":
            user.enter(user.field("control-cell"), 1)
            expect(user["edit-cell-input"]).to_contain_text("cell 1")
        with user.moving():
            user.enter(user.field(f"edit-{name}"), text)
    user.set("t_end", 2)
    edited = RING.replace(decay=1.23456789, inhibition=[1, 0, 0.125])
    expected = cnnsim.simulate(edited, [7, 8, 7], 2, x0=[3, 1, 2]).state[-1]

    study = cnnsim.read_study(saved(user, "Study file", "setting.toml", tmp_path))
    found = cnnsim.simulate(study.network, study.input, study.t_end, x0=study.x0)
    np.testing.assert_array_equal(found.state[-1], expected)

    program = runpy.run_path(saved(user, "Python", "setting.py", tmp_path))
    np.testing.assert_array_equal(program["run"].state[-1], expected)
    says(user, capsys.readouterr().out.splitlines()[0])

    netlist = saved(user, "Netlist", "setting.cir", tmp_path)
    assert netlist.read_text() == str(spice.netlist(edited, [7, 8, 7], 2, x0=[3, 1, 2]))
    assert Image.open(saved(user, "Figure", "setting.png", tmp_path)).width >= 1500

    # The iteration is drawn in green, and ngspice in red, on top of the blue waveform.
    for name, colour in (("iteration", (44, 160, 44)), ("spice", (214, 39, 40))):
        assert coloured(user.picture("waveform"), colour).sum() == 0
        with user.redrawing("waveform"):
            user[f"control-{name}"].locator("input").check()
        assert coloured(user.picture("waveform"), colour).sum() > 100
        with user.redrawing("waveform"):
            user[f"control-{name}"].locator("input").uncheck()


def test_hole_filling_runs_to_its_end_and_shows_the_hole_black(user, tmp_path):
    picture = np.ones((32, 32))
    picture[8:24, 8:24], picture[10:22, 10:22] = 0, 1
    cnnsim.write_image(tmp_path / "frame.png", picture)
    user.open_tab("Load")
    with user.moving():
        user.choose("template", "hole-filling")
    upload(user, tmp_path / "frame.png")
    says(user, "convergent")
    expect(user["note"]).to_be_empty()
    cells = user.picture("state")
    assert around(cells, *MIDDLE, 20).mean() < 30
    assert around(cells, 0.24, 0.475, 10).mean() > 225

    # A cell is 1/32 of the map's 0.73 of the height. This is the middle of row 20, and of column 16.
    with user.redrawing("waveform"):
        user.click_picture("state", MIDDLE[0] + 0.009, MIDDLE[1] + 4.5 * 0.73 / 32)
    expect(user.field("control-cell")).to_have_value("20, 16")
    with user.redrawing("state"):
        user.choose("control-quantity", "edges")
    edges = user.picture("state")
    assert around(edges, *MIDDLE, 20).mean() > 225
    assert around(edges, MIDDLE[0], MIDDLE[1] - 7.5 * 0.73 / 32, 2).mean() < 30
    with user.redrawing("state"):
        user.choose("control-quantity", "state")
    assert np.ptp(around(user.picture("state"), *MIDDLE, 20).mean(axis=(0, 1))) > 40

    user.set("t_end", 2)
    expect(user["note"]).to_contain_text("unfinished")
    with user.moving():
        user.press("Fit run")
    expect(user["note"]).to_be_empty()


def test_a_few_bright_cells_do_not_black_out_the_picture(user, tmp_path):
    kernel = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8
    net = Network(Shunting(0.1), Lattice((64, 64)), inhibition=kernel)
    cnnsim.write_study(tmp_path / "face.toml", net, cnnsim.sample_image()[120:184, 220:284])
    upload(user, tmp_path / "face.toml")
    says(user, "globally stable")
    with user.moving():
        user.choose("control-activation", "x**2")
    for length in (12, 100):
        user.set("t_end", length)
        # The green of the colour map passes this value at a third of its range.
        assert np.median(around(user.picture("state"), *MIDDLE, 120)[..., 1]) > 104


def test_two_cells_get_a_portrait_and_a_bad_file_gets_a_message(user, tmp_path):
    pair = Network.from_matrices(ChuaYang(0.0015), feedback=[[2, -0.5], [-0.5, 2]])
    (file,) = cnnsim.write_study(tmp_path / "pair.toml", pair, 0, [0.1, 0.2])
    upload(user, file)
    user.set("strength", "1e6")
    upload(user, file)
    expect(user.field("control-bias")).to_have_value("0.0015")
    # The slider has its own range again, of 200 steps from 0 to 4.
    with user.moving():
        user["control-strength"].locator(".noUi-handle").press("ArrowRight")
    expect(user.field("control-strength")).to_have_value("1.02")
    user.open_tab("Phase portrait")
    user.press("Draw portrait")
    assert Image.open(user.download("portrait", "portrait.png", tmp_path)).width > 600
    expect(user["portrait-figure"]).to_be_visible()

    file.write_text("version = 1\n[cell]\ntype = 'valve'")
    upload(user, file)
    expect(user["message"]).to_contain_text(re.compile(r"^pair\.toml: .*valve"))
    says(user, "convergent")


def test_the_input_may_change_in_time(user):
    user.set("strength", "1e-6")
    user.open_tab("Start and input")
    with user.moving():
        user.enter(user.field("edit-input"), "2 + sin(t)")
    expect(user.field("edit-input")).to_have_value("sin(t) + 2")
    expect(user["message"]).to_be_empty()
    says(user, "globally stable")
    expect(user["reason"]).to_contain_text("two runs")


@pytest.mark.parametrize("width", [900, 1400])
def test_nothing_sticks_out_of_the_window(user, width):
    user.page.set_viewport_size({"width": width, "height": 1000})
    for tab in user.page.get_by_role("tab").all():
        tab.click()
        parts = user["explorer"].locator(":is(img, input, select, button):visible")
        edges = parts.evaluate_all("parts => parts.map(part => part.getBoundingClientRect().right)")
        assert max(edges) <= width


TEXT_WIDTH = """label => {
    const range = document.createRange();
    range.selectNodeContents(label);
    return range.getBoundingClientRect().width;
}"""
SERVE_OWN_CELL = """
import sys, cnnsim, examples
from cnnsim.interactive.server import serve
from cnnsim.study.study import Study

net = cnnsim.Network(examples.Lagging(), cnnsim.Lattice(1), feedback=-1, delays={"feedback": 1.0})
study = Study(network=net, input=0.0, x0=0.1)
serve(study, int(sys.argv[2]), False, lambda address: print("Open", address, flush=True))
"""


def test_an_own_cell_with_a_delay_loses_stability_where_theory_says(chromium):
    """x' = -tanh(x(t - τ)) is stable below τ = π/2."""
    path = os.pathsep.join(filter(None, [str(Path(browser.__file__).parent), os.environ.get("PYTHONPATH")]))
    options = {"program": ("-c", SERVE_OWN_CELL), "env": os.environ | {"PYTHONPATH": path}}
    with browser.served(**options) as (_, address), browser.visiting(chromium, address) as page:
        user = browser.User(page)
        says(user, "locally stable")
        label = user["control-feedback_delay"].locator(".widget-label").first
        assert label.evaluate(TEXT_WIDTH) <= label.bounding_box()["width"] + 0.5
        user.set("feedback_delay", 2)
        says(user, "oscillating")
        assert abscissa_side(user) == 1
        user["critical"].locator("select").select_option(label="feedback_delay")
        user.press("Find critical value")
        expect(user["critical"]).to_contain_text("= 1.5708:")
        browser.screenshot(page, "delay")
