"""Output folders that hold the user's files, and runs that are killed while they write."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cnnsim.cli import main
from cnnsim.io.atomic import replacing

# The real command, which pauses once its output is written under the temporary name.
PAUSED = """
import sys, time, numpy
from cnnsim.__main__ import run

def save(file, array):
    file.write(b"half")
    print(flush=True)
    time.sleep(60)

numpy.save, sys.argv[1:] = save, ["edges", "u.npy", "--method", "sobel", "-o", "out/e.npy"]
sys.exit(run())
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("u.npy", np.eye(4))
    Path("out").mkdir()


def names():
    return sorted(path.name for path in Path("out").iterdir())


@pytest.mark.parametrize(
    ("words", "name", "computation"),
    [
        ("verify u.npy", "figure.png", "cnnsim.analysis.verification.report.verify"),
        ("verify u.npy", "netlist.cir", "cnnsim.analysis.verification.report.verify"),
        ("montecarlo u.npy", "yield.csv", "cnnsim.hardware.monte_carlo"),
        ("reproduce abdou --chapter 2", "figure-2.3.png", "cnnsim.reproduce.runner.recompute"),
        ("reproduce abdou", "reproduction.json", "cnnsim.reproduce.runner.recompute"),
    ],
)
def test_a_file_of_the_user_s_is_refused_before_the_computation(
    monkeypatch, capsys, words, name, computation
):
    monkeypatch.setattr(computation, lambda *_, **__: pytest.fail("the computation began"))
    Path("out", name).write_text("mine")
    assert main([*words.split(), "-o", "out"]) == 2
    assert f"{name}: " in capsys.readouterr().err
    assert (names(), Path("out", name).read_text()) == ([name], "mine")


@pytest.fixture
def writer(pytestconfig):
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    with subprocess.Popen([sys.executable, "-c", PAUSED], stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline()
        assert names()
        yield process
        process.kill()


@posix
def test_a_terminated_run_leaves_no_file(writer):
    writer.terminate()
    assert (writer.wait(30), names()) == (128 + signal.SIGTERM, [])


@posix
def test_the_next_run_removes_what_a_killed_run_left_but_not_what_a_live_one_writes(writer):
    def write(folder):
        with replacing(Path(folder, "a")) as temporary:
            temporary.touch()

    partial = names()
    write("out")
    assert names() == [*partial, "a"]
    writer.kill()
    writer.wait()
    # A process looks through each folder once.
    Path("out").rename("later")
    Path("later", f"{partial[0]}.zarr", "c").mkdir(parents=True)
    write("later")
    assert [path.name for path in Path("later").iterdir()] == ["a"]


def test_the_files_of_another_machine_are_removed_only_when_old():
    recent, old, mine = (".cnnsim-00000000-1-a.npy", ".cnnsim-00000000-1-b.npy", ".cnnsim-notes")
    for name in (recent, old, mine):
        Path("out", name).touch()
    for name in (old, mine):
        os.utime(Path("out", name), (0, 0))
    with replacing("out/a") as temporary:
        temporary.touch()
    assert names() == [recent, mine, "a"]
