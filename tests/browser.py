"""Runs ``cnnsim explore`` and drives its page in headless Chromium, for the tests and the benchmarks."""

import base64
import contextlib
import io
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

# Only a fault takes this long. Every wait ends as soon as its condition holds.
PATIENCE = 70
# Opening a page starts two processes and may compile, which takes a minute on a busy computer.
_OPENING_MS = 300_000
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# Records when the user last acted, when the explorer last began to work, and when each picture last loaded.
_RECORDER = """
window.record = {acted: 0, began: 0, ended: 0, loaded: {}};
for (const kind of ["keydown", "mousedown"]) addEventListener(kind, e => record.acted = e.timeStamp, true);
document.addEventListener("load", e => record.loaded[e.target.className] = performance.now(), true);
new MutationObserver(changes => changes.forEach(({target, oldValue}) => {
    if (oldValue?.includes("cnnsim-explorer")) {
        const busy = target.matches(".cnnsim-busy") || oldValue.includes("cnnsim-busy");
        if (busy) record.began = performance.now();
        record.ended = performance.now();
    }
})).observe(document, {subtree: true, attributeFilter: ["class"], attributeOldValue: true});
"""
_AT_REST = """since => record.began > since && !document.querySelector(".cnnsim-explorer.cnnsim-busy")
    && [...document.querySelectorAll(".cnnsim-explorer img[src]")].every(image => image.complete)"""

_AS_PNG = """async image => {
    await image.decode();
    const size = {width: image.naturalWidth, height: image.naturalHeight};
    const canvas = Object.assign(document.createElement("canvas"), size);
    canvas.getContext("2d").drawImage(image, 0, 0);
    return canvas.toDataURL();
}"""


def find_chromium():
    """The path of Chromium or Chrome, or None."""
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def launched():
    """Yield Playwright's handle on a headless Chromium."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium() or "chromium", args=_FLAGS)


@contextlib.contextmanager
def served(*arguments, browser=False, program=("-m", "cnnsim", "explore"), **options):
    """Run ``cnnsim explore`` on a free port, yield the process and its address, and end it with Ctrl-C."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, *program, *map(str, arguments), "--port", str(port)]
    command += [] if browser else ["--no-browser"]
    # A job in the background of a shell inherits a SIGINT that is ignored.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            address = next((line.split()[1] for line in process.stdout if line.startswith("Open ")), None)
            assert address, "cnnsim explore ended without an address"
            yield process, address
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()


@contextlib.contextmanager
def visiting(chromium, address, width=1400):
    """Yield Playwright's page once the explorer shows. An uncaught error in the page's scripts fails."""
    with chromium.new_context(viewport={"width": width, "height": 1000}) as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(_RECORDER)
        page.goto(address, timeout=_OPENING_MS)
        page.locator(".cnnsim-explorer, .jp-RenderedText").first.wait_for(timeout=_OPENING_MS)
        assert page.locator(".cnnsim-explorer").count(), page.inner_text("body")
        page.wait_for_function(_AT_REST, arg=-1)
        yield page
        assert not errors


class User:
    """Types and clicks on the explorer's `page`. Parts are named by their CSS class, without ``cnnsim-``."""

    def __init__(self, page):
        self.page = page

    def __getitem__(self, name):
        return self.page.locator(f".cnnsim-{name}")

    def field(self, name):
        """The text field in a part."""
        return self[name].locator("input[type=text]")

    def enter(self, field, text):
        """Replace the text of `field`, key by key, and press Enter."""
        field.click()
        field.press("ControlOrMeta+a")
        self.page.keyboard.type(f"{text}\n")

    def press(self, label):
        """Click the button with this label."""
        self.page.get_by_role("button", name=label, exact=True).click()

    def open_tab(self, label):
        self.page.get_by_role("tab", name=label, exact=True).click()

    def choose(self, name, label):
        self[name].locator("select").select_option(label=label)

    @contextlib.contextmanager
    def moving(self):
        """The block changes the setting. Wait until the explorer has begun and finished showing that."""
        since = self.page.evaluate("performance.now()")
        yield
        self.page.wait_for_function(_AT_REST, arg=since)

    def set(self, name, value):
        """Type the `value` of a control, and wait for the result."""
        with self.moving():
            self.enter(self.field(f"control-{name}"), value)

    def seconds_until_shown(self, picture=""):
        """The time from the last key or click until the pictures, or this one, had loaded."""
        record = self.page.evaluate("record")
        times = [time for classes, time in record["loaded"].items() if f"cnnsim-{picture}" in classes]
        return (max(times if picture else [*times, record["ended"]]) - record["acted"]) / 1000

    def picture(self, name):
        """The pixels of a picture, as an array of red, green and blue."""
        content = base64.b64decode(self[name].evaluate(_AS_PNG).partition(",")[2])
        return np.array(Image.open(io.BytesIO(content)).convert("RGB"), int)

    @contextlib.contextmanager
    def redrawing(self, name):
        """Wait until the block has led to another picture."""
        image = self[name].element_handle()
        before = image.get_attribute("src")
        yield
        self.page.wait_for_function("([e, old]) => e.src != old && e.complete", arg=[image, before])

    def click_picture(self, name, across, down):
        """Click at these shares of a picture's width and height."""
        box = self[name].bounding_box()
        self[name].click(position={"x": across * box["width"], "y": down * box["height"]})

    def download(self, part, name, folder):
        """Click the link to the file `name`, and return where it was saved."""
        with self.page.expect_download() as download:
            self[part].get_by_role("link", name=f"Download {name}").click()
        download.value.save_as(path := folder / download.value.suggested_filename)
        return path


def screenshot(page, name, widths=(900, 1400)):
    """Save the whole page at each width, if ``CNNSIM_SCREENSHOTS`` names a folder for that."""
    if not (folder := os.environ.get("CNNSIM_SCREENSHOTS")):
        return
    before = page.viewport_size
    for width in widths:
        page.set_viewport_size({"width": width, "height": 600})
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        height = page.evaluate(
            "Math.max(...[...document.querySelectorAll('body, body *')].map(e => e.scrollHeight))"
        )
        page.set_viewport_size({"width": width, "height": height + 40})
        page.screenshot(path=Path(folder) / f"{name}-{width}.png")
    page.set_viewport_size(before)
