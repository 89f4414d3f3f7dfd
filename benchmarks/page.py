"""The time from a key press on the page of ``cnnsim explore`` until headless Chromium has the pictures."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import cnnsim
from benchmarks.explorer import cases
from benchmarks.timing import header, row, show
from tests import browser

STRENGTHS = np.linspace(0.25, 3.75, 15)


def typed(user):
    """For each typed strength, the times until the cells are shown, and until everything is."""
    for strength in STRENGTHS:
        user.set("strength", strength)
        yield user.seconds_until_shown("state"), user.seconds_until_shown()


def main():
    if not browser.find_chromium():
        print("Skipped, since Chromium is not on the PATH.")
        return
    header("Network", "Opening", "Cells, median", "Everything, median", "Everything, worst")
    with tempfile.TemporaryDirectory() as folder, browser.launched() as chromium:
        for name, net, input, x0 in cases():
            (study,) = cnnsim.write_study(Path(folder, "study.toml"), net, input, x0)
            begin = time.perf_counter()
            with browser.served(study) as (_, address), browser.visiting(chromium, address) as page:
                opening = time.perf_counter() - begin
                cells, everything = zip(*typed(browser.User(page)), strict=True)
            medians = (show(statistics.median(times)) for times in (cells, everything))
            row(name, show(opening), *medians, show(max(everything)))


if __name__ == "__main__":
    main()
