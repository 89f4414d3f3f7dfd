"""Checkpoints that release 0.2.0 wrote must still resume.

A fingerprint includes the names of cnnsim's classes and of their fields, so renaming one can fail this file.
Do not write the stored files again; keep the digest as it was. To add a study, run this file as a script
under the release.
"""

import dataclasses
import shutil
import sys
from pathlib import Path

import networkx
import numpy as np
import pytest

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, Shunting, hardware, templates

STORED = Path(__file__).parent / "stored" / "0.2.0"
U, KERNEL, FLAWS = np.array([0.2, 0.5, 0.9]), [0.3, 0, 0.2], {"mismatch": {"input": 0.1}}
WHERE = np.array([True, False, True])
# Run by `exec`, so that the code does not depend on how pytest imports and rewrites this file.
USERS_CODE = """
LIMIT = 0.1

@dataclasses.dataclass(frozen=True)
class Leaky(cnnsim.Cell):
    leak: float = 2.0
    couplings = ("pull",)

    def rate(self, x, u, pull):
        return u - self.leak * x + pull

@dataclasses.dataclass(frozen=True)
class Checked(Leaky):
    def __post_init__(self):
        super().__post_init__()
        assert np.all(self.leak)

def close(state, ideal):
    return bool(np.abs(state - ideal).max() < LIMIT)

def ramp(t):
    return np.ones(3) * t

def peak(net, u):
    return {"peak": float(cnnsim.settle(net, u).state.max())}
"""
exec(USERS_CODE, USER := {"dataclasses": dataclasses, "cnnsim": cnnsim, "np": np})


def line(cell=None, boundary="reflect", **weights):
    return Network(cell or Shunting(0.5), Lattice(3, boundary), **weights or {"inhibition": KERNEL})


def template(*terms, **fields):
    return templates.Template(0.5, terms=terms, **fields).network((1, 3))


def chips(net, input=U, **options):
    """A study of one whole batch, so that the file holds every chip."""
    return lambda **more: hardware.monte_carlo(net(), input, **FLAWS | options | more, runs=512)


def sweep(measure=None):
    return lambda **more: hardware.sweep(line(), U, {"decay": [1, 2], "input": [1.0, 3.0]}, measure, **more)


TABLE = cnnsim.Table([(-1, 0), (1, 0.2)])
STUDIES = {
    "shunting": chips(line, seed=3, x0=0.1, criterion=hardware.Within(0.1)),
    "flaws": chips(line, mismatch={"decay": hardware.Pelgrom(0.1, 4)}, bits=4, dead=0.1),
    "clamped": chips(lambda: line(Shunting([1, 2, 3], "tanh(x)"), cnnsim.Clamp(0.5))),
    "frames": chips(line, cnnsim.Frames([0, 1], [U, 2 * U]), t_end=2),
    "membrane": chips(lambda: line(cnnsim.Membrane(), inhibition=[1e-7, 0, 0]), 1e-7 * U),
    "chua-yang": chips(lambda: line(ChuaYang(), feedback=KERNEL, control=[1])),
    "full-range": chips(lambda: line(cnnsim.FullRange(), control=[0.5]), t_end=1),
    "hopfield-tank": chips(lambda: line(cnnsim.HopfieldTank(), feedback=KERNEL), t_end=1),
    "graph": chips(lambda: Network(Shunting(), networkx.path_graph(3), inhibition=0.2)),
    "fabricated": chips(lambda: hardware.fabricate(line(), swing=(0, 5), seed=1), t_end=1),
    "mixed": chips(lambda: line(cnnsim.mix_cells(ChuaYang(), cnnsim.Polynomial(), WHERE), control=[1])),
    "terms": chips(lambda: template(cnnsim.Term(1, "input", function=TABLE, difference=True)), U[None]),
    "layers": chips(lambda: template(cnnsim.Term(-1, layer=1, source=0), control=1, layers=[0]), U[None]),
    "sweep": sweep(),
    "own-cell": chips(lambda: line(USER["Leaky"](), pull=KERNEL)),
    "own-checked-cell": chips(lambda: line(USER["Checked"](), pull=KERNEL)),
    "own-criterion": chips(line, criterion=USER["close"]),
    "own-input": chips(line, USER["ramp"], t_end=1),
    "own-measure": sweep(USER["peak"]),
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_released_checkpoint_gives_its_study_without_running_it(name, tmp_path, monkeypatch):
    if name.startswith("own-") and sys.version_info[:2] != (3, 11):
        pytest.skip("the fingerprint includes the bytecode of Python 3.11")
    path = shutil.copy(STORED / f"{name}.checkpoint", tmp_path)
    fresh = STUDIES[name]()
    monkeypatch.setattr("cnnsim.hardware.checkpoints.Checkpoint.keep", lambda *_: pytest.fail("it ran"))
    resumed = STUDIES[name](checkpoint=path)
    if isinstance(fresh, hardware.Table):
        assert resumed.columns == fresh.columns
        assert resumed[fresh.columns[-1]] == pytest.approx(fresh[fresh.columns[-1]], rel=1e-5)
    else:
        assert resumed.failed_seeds == fresh.failed_seeds
        assert np.array([resumed.mean, resumed.std]) == pytest.approx(
            np.array([fresh.mean, fresh.std]), rel=1e-4, abs=1e-5
        )


@pytest.mark.parametrize(("name", "other"), [("mixed", "chua-yang"), ("terms", "layers"), ("sweep", "graph")])
def test_a_released_checkpoint_of_another_study_is_refused(name, other, tmp_path):
    with pytest.raises(ValueError, match="different study"):
        STUDIES[other](checkpoint=shutil.copy(STORED / f"{name}.checkpoint", tmp_path))


if __name__ == "__main__":
    for name, study in STUDIES.items():
        study(checkpoint=STORED / f"{name}.checkpoint")
