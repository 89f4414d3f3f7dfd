from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnsim.cli import main
from cnnsim.spice.library import Library

STUDY = 'VERSION = 1\r\n[Cell]\r\nType = "Shunting"\r\nDecay = 0.5\r\n[Input]\r\nFile = "~é a.png"\r\n'
READERS = [
    "verify",
    "simulate",
    "netlist",
    "stability",
    "explore",
    "montecarlo",
    "edges",
    "enhance",
    "template edge",
]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("u.png", "~é a.png"):
        Image.fromarray(np.eye(3, dtype=bool)).save(name)


def refusal(capsys, *args):
    assert main(args) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize("command", READERS)
def test_every_command_refuses_a_truncated_image_alike(capsys, command):
    Path("u.png").write_bytes(Path("u.png").read_bytes()[:44])
    output = [] if command == "explore" else ["-o", "out.png"]
    assert "u.png: is truncated" in refusal(capsys, *command.split(), "u.png", *output)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_study_opens_as_windows_saves_it(capsys, encoding):
    netlists = []
    for each in ("utf-8", encoding):
        Path("s.TOML").write_bytes(STUDY.encode(each))
        assert main(["netlist", "s.TOML"]) == 0
        netlists.append(capsys.readouterr().out)
    assert netlists[0] == netlists[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_models_with_a_byte_order_mark_are_copied_into_the_netlist(encoding):
    Path("m.lib").write_text(".model n nmos\n", encoding)
    assert Library.read("m.lib").statement.endswith("\n.model n nmos\n")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.toml", "My template\nversion = 1", "put # before a title"),
        ("t.toml", "version = 1\nbias = 0,5", "with a point"),
        ("t.tem", "CURRENT: -0,5", "decimal comma"),
        ("t.gene", "0,5" + " 0" * 18, "decimal comma"),
    ],
)
def test_slips_in_a_template_are_named(capsys, name, text, cause):
    Path(name).write_text(text)
    assert cause in refusal(capsys, "template", name, "u.png", "-o", "out.png")


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--kernel", "0,5 0 0,5", "with a point"),
        ("--kernel", "0,5, 0, 0,5", "with a point"),
        ("--kernel", "[0 , 0,25 , 0,5]", "with a point"),
        ("--kernel", "0,5m 0m 0,5m", "with a point"),
        ("--radius", "101", "at most 100"),
        ("--frames", "1000001", "at most 1,000,000"),
        ("--activation", "x+" * 250 + "x", "500 characters"),
        ("--activation", "sin(" * 24 + "x" + ")" * 24, "24 levels"),
        ("--plot", "OUT.png", "named by both"),
    ],
)
def test_doubtful_or_oversize_options_are_refused(capsys, option, value, cause):
    assert cause in refusal(capsys, "simulate", "u.png", "-o", "out.png", option, value)


def test_a_file_that_the_models_include_is_not_overwritten(capsys):
    Path("m.lib").write_text(".include n.cir\n")
    Path("n.cir").write_text(".model n nmos\n")
    args = ("netlist", "u.png", "--circuit", "triode", "--models", "m.lib", "-o", "n.cir")
    assert "would be overwritten" in refusal(capsys, *args)
