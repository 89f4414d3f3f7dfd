import json
import sys
from pathlib import Path

import pytest

import cnnsim.reproduce
from cnnsim.cli import main

CHAPTER = """
import numpy as np
from cnnsim.reproduce import Claim, Exhibit, Panel

def exhibits():
    curves = {{"rise": (range(3), np.array([1, 2, np.nan])), "fall": ([0, 1], (np.int64(2), 1))}}
    claims = [Claim("[b]gain {0}", 2, np.float32(2.5), np.False_), Claim("order", "a > b", "a > b", True)]
    return [
        Exhibit("Table {0}.1", "Numbers", claims, note="A reading."),
        Exhibit("Table {0}.1", "Curves", panels=[Panel("Both", "x", "y", curves, log_y=True)]),
    ]
"""


@pytest.fixture(autouse=True)
def _thesis(tmp_path, monkeypatch):
    (folder := tmp_path / "packages" / "smith").mkdir(parents=True)
    for name, text in {
        "__init__": "",
        "shared": "",
        **{f"chapter{n}": CHAPTER.format(n) for n in (2, 10)},
    }.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.setattr(cnnsim.reproduce, "__path__", [*cnnsim.reproduce.__path__, str(folder.parent)])
    monkeypatch.chdir(tmp_path)
    yield
    for name in [name for name in sys.modules if name.startswith("cnnsim.reproduce.smith")]:
        del sys.modules[name]


def test_every_chapter_is_printed_and_the_failures_come_last(capsys):
    assert main(["reproduce", "Smith"]) == 0
    tables, failures = capsys.readouterr().out.split("What does not reproduce: 2 of 4 claims")
    assert tables.index("Table 2.1") < tables.index("A reading.") < tables.index("Table 10.1")
    assert "Table 10.1 [b]gain 10 2 2.5" in " ".join(failures.split())
    assert "order" not in failures


def test_a_folder_gets_a_figure_for_each_exhibit_and_the_json(capsys):
    assert main(["reproduce", "smith", "--chapter", "2", "-o", "out", "--json"]) == 0
    assert {p.name for p in Path("out").iterdir()} == {
        "reproduction.json",
        "table-2.1.png",
        "table-2.1-2.png",
    }
    summary = json.loads(Path("out/reproduction.json").read_text())
    assert summary == json.loads(capsys.readouterr().out)
    table, curves = summary["exhibits"]
    assert (summary["version"], table["chapter"]) == (1, 2)
    assert table["claims"][0] == {"label": "[b]gain 2", "printed": 2, "recomputed": 2.5, "agrees": False}
    assert curves["panels"][0]["curves"]["rise"] == [[0, 1, 2], [1, 2, None]]


def test_chapters_share_a_folder_and_an_edited_figure_is_kept(capsys):
    # As release 0.2.0 wrote it, with no digests.
    Path("reproduction.json").write_text('{"version": 1, "thesis": "smith", "exhibits": []}')
    for chapter in ("2", "10", "2"):
        assert main(["reproduce", "smith", "--chapter", chapter, "-o", "."]) == 0
    Path("table-10.1.png").write_text("mine")
    with pytest.raises(ValueError, match=r"table-10\.1\.png: was changed"):
        cnnsim.reproduce.recompute("smith", 10).save(".")
    assert Path("table-10.1.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["pontecorvi"], "did you mean 'pontecorvo'"),
        (["smith", "--chapter", "3"], "choose from 2, 10"),
        (["smith", "-o", "packages/smith/shared.py"], "is a file"),
    ],
)
def test_bad_input_is_one_line(capsys, args, message):
    assert main(["reproduce", *args]) == 2
    assert message in capsys.readouterr().err
