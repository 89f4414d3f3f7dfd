"""Every code block of the manual runs as printed, and its links lead somewhere."""

import contextlib
import re
import shlex
import shutil
import socket
import subprocess
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import psutil
import pytest
import zarr

import cnnsim
from cnnsim.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STUDY = (
    'version = 1\ncell.type = "membrane"\nweights.inhibition = [1e-6, 0, 1e-6]\ninput.value = [1e-7, 2e-7]'
)
HOLE = "%Setting: Input:P, IniState:1\nfeedback 0 1 0 1 3 1 0 1 0\ncontrol 0 0 0 0 4 0 0 0 0\ncurrent -1"


def blocks(page):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


class Reader:
    """Follows a page in the current folder. Each method runs a block in the language of its name."""

    def __init__(self, request, stack):
        self.request, self.stack, self.address = request, stack, None
        self.module = types.ModuleType("manual")

    def python(self, block):
        exec(compile(block.replace('__name__ == "__main__"', "True"), "manual", "exec"), vars(self.module))

    def toml(self, block):
        Path("block.toml").write_text(block, "utf-8")
        if re.search(r"^\[?cell\b", block, re.MULTILINE):
            study = cnnsim.read_study("block.toml")
            cnnsim.simulate(study.network, study.input, study.duration, x0=study.x0)
        else:
            cnnsim.templates.apply("block.toml", np.eye(3, dtype=bool))

    def spice(self, block):
        assert block in str(self.module.deck)

    def sh(self, block):
        photo = cnnsim.sample_image()[100:132, 200:232]
        for name, image in {"photo": photo, "shapes": photo > 0.3, "marks": photo > 0.1}.items():
            cnnsim.write_image(f"{name}.png", image)
        np.savetxt("scan.csv", photo[16])
        zarr.save_array("scene.zarr", photo, overwrite=True)
        Path("study.toml").write_text(STUDY)
        Path("HOLE.tem").write_text(HOLE)
        for line in block.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            getattr(self, program)(arguments)

    def cnnsim(self, arguments):
        if "tcp://HOST:8786" in arguments:
            address = self.address or self.request.getfixturevalue("client").scheduler.address
            arguments[arguments.index("tcp://HOST:8786")] = address
        assert main(arguments) == 0, arguments

    def make(self, arguments):
        """The recipe's own commands, less the set-up that this run has been through, and these tests."""
        if not shutil.which("make"):
            pytest.skip("make is not installed")
        recipe = subprocess.run(
            ["make", "-n", *arguments], cwd=ROOT, capture_output=True, text=True, check=True
        )
        commands = re.findall(r"^\.venv/bin/(cnnsim|pytest) (.*)", recipe.stdout, re.MULTILINE)
        assert commands
        for program, rest in commands:
            if program == "cnnsim":
                self.cnnsim(shlex.split(rest))

    def dask(self, arguments):
        """In the background, with loopback for HOST and free ports."""
        if arguments[0] == "scheduler":
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            self.address = f"tcp://127.0.0.1:{port}"
            arguments += ["--port", str(port), "--dashboard-address", "127.0.0.1:0"]
        places = {"HOST": "127.0.0.1", "tcp://HOST:8786": self.address}
        process = psutil.Popen([sys.executable, "-m", "dask", *(places.get(a, a) for a in arguments)])
        self.stack.callback(stop, process)
        if arguments[0] == "scheduler":
            from distributed import Client

            Client(self.address, timeout=60, set_as_default=False).close()


def stop(process):
    for member in [*process.children(recursive=True), process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch, request, ngspice):
    if any(re.search(r"\bpdk\b|PDK_ROOT", block) for _, block in blocks(page)):
        monkeypatch.setenv("PDK_ROOT", str(request.getfixturevalue("pdk_root")))
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        stack.callback(plt.close, "all")
        reader = Reader(request, stack)
        monkeypatch.setitem(sys.modules, "manual", reader.module)
        for language, block in blocks(page):
            assert language in ("python", "sh", "toml", "spice"), block
            getattr(reader, language)(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_local_links_exist(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", h).lower().replace(" ", "-") for h in headings], file


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
