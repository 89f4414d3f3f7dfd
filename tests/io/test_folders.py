from pathlib import Path

import pytest

from cnnsim.io.atomic import save_folder

OWN = ("a", "b", "c")


def save(folder, text, names):
    save_folder(
        folder,
        {"format": "cnnsim", "run": text},
        dict.fromkeys(names, lambda path: path.write_text(text)),
        OWN,
    )


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_rerun_removes_stale_results_and_nothing_else(tmp_path):
    save(tmp_path, "old", "ab")
    (tmp_path / "c").write_text("mine")
    save(tmp_path, "new", "a")
    assert contents(tmp_path) | {"summary.json": ""} == {"a": "new", "c": "mine", "summary.json": ""}


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_run_changes_nothing(tmp_path, failure):
    def fail(path):
        path.write_text("ha")
        raise failure

    save(tmp_path, "old", "abc")
    before = contents(tmp_path)
    with pytest.raises(failure):
        save_folder(tmp_path, {}, {"a": lambda path: path.write_text("new"), "b": fail}, OWN)
    assert contents(tmp_path) == before


def test_an_interrupt_among_the_renames_does_not_mix_two_runs(tmp_path, monkeypatch):
    def interrupted(source, target):
        monkeypatch.undo()
        source.replace(target)
        raise KeyboardInterrupt

    save(tmp_path, "old", "ab")
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path, "new", "ab")
    assert ["new" in text for text in contents(tmp_path).values()] == [True] * 3


def test_a_file_or_summary_of_the_user_s_own_is_never_lost(tmp_path):
    save(tmp_path, "old", "ab")
    (tmp_path / "b").write_text("mine")
    save(tmp_path, "new", "")
    assert sorted(contents(tmp_path)) == ["b", "summary.json"]
    (tmp_path / "summary.json").write_text('{"mine": 1}')
    with pytest.raises(ValueError, match="not written by cnnsim"):
        save(tmp_path, "new", "")


@pytest.mark.parametrize(("name", "cause"), [("a", "was changed"), ("c", "not recorded")])
def test_a_file_that_no_run_left_is_not_overwritten(tmp_path, name, cause):
    save(tmp_path, "old", "ab")
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        save(tmp_path / "nowhere" / "..", "new", "abc")
    assert contents(tmp_path) == before


def test_the_summary_of_another_command_is_not_overwritten(tmp_path):
    save_folder(tmp_path, {"format": "cnnsim other"}, {}, ())
    with pytest.raises(ValueError, match=r"another command \(cnnsim other\)"):
        save(tmp_path, "new", "a")
