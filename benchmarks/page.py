"""The time from a key press on the page of ``cnnsim explore`` until headless Chromium has the pictures."""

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
    """For each typed strength, the times until the cells, the Lyapunov function and everything are shown."""
    for strength in STRENGTHS:
        user.set("strength", strength)
        yield [user.seconds_until_shown(picture) for picture in ("state", "lyapunov", "")]


def main():
    if not browser.find_chromium():
        print("Skipped, since Chromium is not on the PATH.")
        return
    stages = ["Cells, median", "Lyapunov function, median", "Everything, median"]
    header("Network", "Opening", *stages, "Everything, worst")
    with tempfile.TemporaryDirectory() as folder, browser.launched() as chromium:
        for name, net, input, x0 in cases():
            (study,) = cnnsim.write_study(Path(folder, "study.toml"), net, input, x0)
            begin = time.perf_counter()
            with browser.served(study) as (_, address), browser.visiting(chromium, address) as page:
                opening = time.perf_counter() - begin
                times = np.array(list(typed(browser.User(page))))
            row(name, show(opening), *map(show, np.median(times, axis=0)), show(times.max()))


if __name__ == "__main__":
    main()
