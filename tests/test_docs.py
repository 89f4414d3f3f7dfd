"""Every code block of the manual runs as printed, its links resolve, and its reference is complete."""

import contextlib
import importlib
import inspect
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

import cnnsim
from cnnsim.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
STUDY = (
    'version = 1\ncell.type = "membrane"\nweights.inhibition = [1e-6, 0, 1e-6]\ninput.value = [1e-7, 2e-7]'
)
PACKAGES = ["cnnsim", *(f"cnnsim.{n}" for n in cnnsim.__all__ if inspect.ismodule(getattr(cnnsim, n)))]


def page_id(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, block) for language, block in found if language != "mermaid"]


def write_example_files():
    """Write the files that the manual's examples name."""
    photo = cnnsim.sample_image()[100:132, 200:232]
    for name, image in {
        "photo": photo,
        "ramp": photo[:3, :4],
        "shapes": photo > 0.3,
        "marks": photo > 0.1,
    }.items():
        cnnsim.write_image(f"{name}.png", image)
    Path("study.toml").write_text(STUDY)
    for k, black in enumerate(np.random.default_rng(0).random((4, 8, 8)) < 0.5):
        for folder, image in {"inputs": black, "targets": ~black}.items():
            Path(folder).mkdir(exist_ok=True)
            cnnsim.write_image(f"{folder}/{k}.png", image)


class Reader:
    """Follows a page in the current folder. Each method runs a block in the language of its name."""

    def __init__(self, stack):
        self.stack, self.address = stack, None
        self.module = types.ModuleType("manual")

    def python(self, block):
        exec(compile(block, "manual", "exec"), vars(self.module))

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
        for line in block.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            getattr(self, program)(arguments)

    def cnnsim(self, arguments):
        if "tcp://HOST:8786" in arguments:
            arguments[arguments.index("tcp://HOST:8786")] = self.address
        assert main(arguments) == 0, arguments

    def make(self, arguments):
        """Run the recipe's cnnsim commands. The set-up, the tests and the site's build run elsewhere."""
        if not shutil.which("make"):
            pytest.skip("make is not installed")
        recipe = subprocess.run(
            ["make", "-n", *arguments], cwd=ROOT, capture_output=True, text=True, check=True
        )
        commands = re.findall(r"^\.venv/bin/(cnnsim|pytest|mkdocs) (.*)", recipe.stdout, re.MULTILINE)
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


def frameworks(page):
    return {name for _, block in blocks(page) for name in re.findall(r"^import (torch|jax)\b", block, re.M)}


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[pytest.mark.frameworks] * bool(frameworks(p))) for p in PAGES if blocks(p)],
    ids=page_id,
)
def test_code_blocks_run(page, tmp_path, monkeypatch, request, ngspice):
    for name in frameworks(page):
        request.getfixturevalue(name)
    if any(re.search(r"\bpdk\b|PDK_ROOT", block) for _, block in blocks(page)):
        monkeypatch.setenv("PDK_ROOT", str(request.getfixturevalue("pdk_root")))
    monkeypatch.chdir(tmp_path)
    write_example_files()
    with contextlib.ExitStack() as stack:
        stack.callback(plt.close, "all")
        reader = Reader(stack)
        monkeypatch.setitem(sys.modules, "manual", reader.module)
        for language, block in blocks(page):
            assert language in ("python", "sh", "toml", "spice"), block
            getattr(reader, language)(block)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_local_links_exist(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        assert target.exists()
        # The build of the site checks anchors in generated text.
        if anchor and "<!-- generated:" not in target.read_text(encoding="utf-8"):
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", h).lower().replace(" ", "-") for h in headings], file


def test_the_home_page_leads_to_every_guide_and_theory_page():
    home = (ROOT / "docs" / "index.md").read_text(encoding="utf-8")
    pages = [page_id(page) for page in PAGES if page.parent.name in ("guides", "theory")]
    assert [page for page in pages if f"({page})" not in home] == []


@pytest.mark.extras
def test_the_site_builds_with_every_public_name_command_and_template(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    build = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr

    def reference(name):
        return (tmp_path / "reference" / f"{name}.html").read_text(encoding="utf-8")

    missing = []
    for package in map(importlib.import_module, PACKAGES):
        page = reference(package.__name__.rpartition(".")[2])
        for name in package.__all__:
            value = inspect.unwrap(getattr(package, name))
            if not inspect.ismodule(value):
                # The entry's heading, and a paragraph of its docstring before the next heading.
                entry = page.partition(f'<h2 id="{value.__module__}.{value.__qualname__}"')[2]
                if "<p>" not in re.split("<h[23]", entry)[0].partition("doc-contents first")[2]:
                    missing.append(f"{package.__name__}.{name}")
    commands, gallery = reference("commands"), reference("gallery")
    missing += [command for command in COMMANDS if f'id="cnnsim-{command.__name__}"' not in commands]
    missing += [name for name in cnnsim.templates.names() if f"<td><code>{name}</code>" not in gallery]
    assert missing == []
