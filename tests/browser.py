"""Runs ``cnnsim explore`` and drives its page in headless Chromium, for the tests and the benchmarks."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

# Only a fault takes this long. Every wait ends as soon as its condition holds.
PATIENCE = 120
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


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
def served(*arguments, browser=False, **options):
    """Run ``cnnsim explore`` on a free port, yield the process and its address, and end it with Ctrl-C."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "cnnsim", "explore", *map(str, arguments), "--port", str(port)]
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
        page.goto(address)
        page.locator(".jupyter-widgets img, .jp-RenderedText").first.wait_for()
        yield page
        assert not errors


def screenshot(page, name, widths=(900, 1400)):
    """Save the whole page at each width, if ``CNNSIM_SCREENSHOTS`` names a folder for that."""
    if not (folder := os.environ.get("CNNSIM_SCREENSHOTS")):
        return
    before = page.viewport_size
    for width in widths:
        page.set_viewport_size({"width": width, "height": 600})
        height = page.evaluate(
            "Math.max(...[...document.querySelectorAll('body, body *')].map(e => e.scrollHeight))"
        )
        page.set_viewport_size({"width": width, "height": height + 40})
        page.screenshot(path=Path(folder) / f"{name}-{width}.png")
    page.set_viewport_size(before)
