import functools
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from examples import array

from cnnsim import hardware
from cnnsim.cli import main
from cnnsim.hardware.fingerprints import fingerprint

STORED = Path(__file__).parent / "stored" / "version-1.checkpoint"
SMALL = {"net": array(3, [1, 0, 1]), "input": [1, 2, 3], "mismatch": {"decay": 0.1}, "runs": 1536}
STUDY = """
import os, numpy as np, cnnsim
net = cnnsim.Network(cnnsim.Shunting(), cnnsim.Lattice((40, 40)), inhibition=np.ones((3, 3)) / 9)
def study(**options):
    works = lambda state, ideal: state.sum() > ideal.sum() and "a" in {"a", "b", "c"}
    return cnnsim.hardware.monte_carlo(net, 1, {"decay": 0.1}, runs=410, criterion=works, **options)
"""


def bits(study):
    return repr(study), study.mean.tobytes(), study.std.tobytes(), study.failed_seeds


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_process_resumes_to_the_same_bits(stop, tmp_path):
    path, names, shares = tmp_path / "study", {}, []
    halt = f"lambda share: share > 0.3 and os.kill(os.getpid(), {int(stop)})"
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    script = f"{prelude}{STUDY}study(checkpoint={str(path)!r}, progress={halt})"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=100).returncode == -stop
    )
    exec(STUDY, names)
    assert bits(names["study"](checkpoint=path, progress=shares.append)) == bits(names["study"]())
    assert shares[0] > (0.3 if stop == signal.SIGINT else 0.05)


def test_a_stored_checkpoint_goes_on_to_more_runs_but_not_to_fewer(tmp_path):
    path, shares = shutil.copy(STORED, tmp_path), []
    longer = SMALL | {"runs": 2100}
    found = hardware.monte_carlo(**longer, checkpoint=path, progress=shares.append)
    assert shares == [2048 / 2100, 1]
    assert found.std == pytest.approx(hardware.monte_carlo(**longer).std, rel=1e-6)
    with pytest.raises(ValueError, match="already sums 2,048"):
        hardware.monte_carlo(**SMALL, checkpoint=path)


@pytest.mark.parametrize(
    "change",
    [
        {"net": array(3, [1, 0, 2])},
        {"input": [1, 2, 4]},
        {"mismatch": {"decay": 0.2}},
        {"bits": 4},
        {"seed": 1},
        {"criterion": hardware.Within(0.1)},
        {"rtol": 1e-3},
        {"t_end": 1},
        {"x0": 1},
    ],
)
def test_another_study_is_refused(change, tmp_path):
    path = Path(shutil.copy(STORED, tmp_path))
    with pytest.raises(ValueError, match="different study"):
        hardware.monte_carlo(**SMALL | change, checkpoint=path)
    assert path.read_bytes() == STORED.read_bytes()


@pytest.mark.parametrize("content", [b"", b"[1]", b"\x89PNG", STORED.read_bytes()[:-9]], ids=range(4))
def test_other_and_damaged_files_are_left_alone(content, tmp_path):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match=r"not a checkpoint|damaged"):
        hardware.monte_carlo(**SMALL, checkpoint=path)
    assert path.read_bytes() == content


def test_a_fingerprint_follows_a_function_into_what_it_names():
    def of(source):
        exec(source, names := {})
        return fingerprint(names["f"])

    source = "k = 1\nclass C:\n @staticmethod\n def g(x): return x + k\ndef f(x, y=3): return C.g(x) * 2"
    assert of(source) == of("# moved\n" + source)
    changes = (("1", "5"), ("+", "-"), ("3", "4"), ("2", "7"))
    assert len({of(source), *(of(source.replace(*change)) for change in changes)}) == 5


def test_a_sweep_resumes_with_the_types_of_its_figures(tmp_path, monkeypatch):
    def measure(net, u):
        if str(net.cell.decay) in sys.argv:
            raise KeyboardInterrupt
        return {"a": np.float32(net.cell.decay), "b": (1j, None, np.inf), "c": u[:2]}

    problem = (SMALL["net"], [1, 2, 3], {"decay": [1, 2, 3]}, measure)
    expected = hardware.sweep(*problem)
    monkeypatch.setattr(sys, "argv", ["3.0"])
    with pytest.raises(KeyboardInterrupt):
        hardware.sweep(*problem, checkpoint=tmp_path / "sweep")
    monkeypatch.setattr(sys, "argv", ["1.0", "2.0"])
    assert repr(hardware.sweep(*problem, checkpoint=tmp_path / "sweep").rows) == repr(expected.rows)


def test_the_command_keeps_its_progress_until_the_output_is_written(tmp_path, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    np.save(tmp_path / "u.npy", np.eye(4))
    command = ["montecarlo", str(tmp_path / "u.npy"), "--runs", "5", "--bits", "4", "-o", str(tmp_path / "o")]
    with monkeypatch.context() as patch:
        patch.setattr("cnnsim.cli.hardware_commands._save", interrupt)
        assert main(command) == 130
    assert "to resume from" in capsys.readouterr().err
    assert list(tmp_path.glob("o/unfinished-*/*.checkpoint"))
    assert main(command) == 0
    assert not list(tmp_path.glob("o/unfinished-*"))


def test_settings_that_hide_in_masks_wrappers_and_attributes_change_the_fingerprint():
    def measures(k):
        def plain(k=0):
            return plain.k

        class Scaled:
            def __init__(self, function):
                functools.update_wrapper(self, function)
                self.k = k

        plain.k = k
        wrapper = functools.update_wrapper(functools.partial(np.mean, axis=k), np.mean)
        return np.ma.array([1.0, 2], mask=[k, 0]), wrapper, plain, Scaled(np.mean)

    for first, same, other in zip(measures(0), measures(0), measures(1), strict=True):
        assert fingerprint(first) == fingerprint(same) != fingerprint(other)
