"""The open PDKs, from unedited foundry files."""

import json
import re

import numpy as np
import pytest

from cnnsim import spice
from cnnsim.spice import ngspice as runner
from cnnsim.spice.models import Device


def currents(models, copies=1):
    """The currents of `copies` NMOS, a PMOS and an NPN."""
    lines = ["Currents", models.statement(), ".options seed=1", "Vg g 0 0.6", "Vh h 0 -0.9"]
    devices = [(Device("nmos", 10, 2), "g", 1)] * copies
    devices += [(Device("pmos", 10, 2), "h", -1), (Device("npn"), "g", 1)]
    for k, (device, gate, volts) in enumerate(devices):
        lines += [f"V{k} d{k} 0 {volts}", str(models.element(str(k), f"d{k} {gate} 0", device))]
    (plot,) = runner.plots("\n".join([*lines, ".op", ".end\n"]), ["Operating"], 60)
    return np.abs([plot.samples[0, plot.names.index(f"i(v{k})")] for k in range(len(devices))])


def written_by_hand(library, device):
    """The current of the same NMOS, in a netlist that owes nothing to `Models`."""
    text = f"By hand\n{library}\nVg g 0 0.6\nVd d 0 1\nX1 d g 0 0 {device}\n.op\n.end\n"
    (plot,) = runner.plots(text, ["Operating"], 60)
    return -plot.samples[0, plot.names.index("i(vd)")]


def test_gf180_corners_move_each_device_their_own_way(ngspice, pdk_root):
    models = spice.pdk("gf180mcu", pdk_root)
    assert (models.supply, models.grid, models.corners) == (3.3, 0.005, ("tt", "ss", "ff", "fs", "sf"))
    typical = currents(models)
    signs = {"ss": [-1, -1, -1], "ff": [1, 1, 1], "fs": [1, -1, 0], "sf": [-1, 1, 0]}
    for corner, expected in signs.items():
        assert np.sign(np.log(currents(models.at(corner)) / typical).round(3)).tolist() == expected
    library = f'.param sw_stat_global=0 sw_stat_mismatch=0 fnoicor=0\n.lib "{models.files[1][0]}" typical'
    assert typical[0] == pytest.approx(written_by_hand(library, f"{models.nmos} w=10u l=2u"), rel=1e-4)


def test_gf180_mismatch_is_off_unless_asked_for(ngspice, pdk_root):
    models = spice.pdk("gf180mcu", pdk_root)
    shipped = spice.Models(models.files, nmos=models.nmos, pmos=models.pmos, npn=models.npn)
    assert models.is_subcircuit("nmos")
    assert np.ptp(currents(shipped, 5)[:5]) > 0
    np.testing.assert_allclose(currents(shipped.typical(), 5), currents(models, 5), rtol=1e-9)
    typical, chip = currents(models, 5), currents(models.with_mismatch(), 200)
    np.testing.assert_allclose(typical[:5], typical[0], rtol=1e-9)
    assert 0.01 < chip[:200].std() / typical[0] < 0.1
    # The global statistics would move the bipolar, and every MOSFET together.
    assert chip[:200].mean() == pytest.approx(typical[0], rel=0.01)
    assert chip[-1] == pytest.approx(typical[-1], rel=1e-6)


def test_sky130_in_hspice_mode_matches_a_plain_netlist(ngspice, pdk_root):
    models = spice.pdk("sky130", pdk_root).at("ss")
    assert runner.HSPICE_MODE in models.statement()
    expected = written_by_hand(f'.lib "{models.path}" ss', "sky130_fd_pr__nfet_01v8 w=10 l=2")
    # The two modes differ by 3e-4 on ngspice 46.
    np.testing.assert_allclose(currents(models, 5)[:5], expected, rtol=1e-3)
    chip = currents(models.with_mismatch(), 200)[:200]
    assert chip.mean() == pytest.approx(expected, rel=0.01)
    assert 0.005 < chip.std() / expected < 0.05


def test_sky130s_other_sections_lead_back_to_typical(pdk_root):
    models = spice.pdk("sky130", pdk_root, nmos="nfet_g5v0d10v5", supply=5)
    assert (models.nmos, models.supply) == ("sky130_fd_pr__nfet_g5v0d10v5", 5)
    assert (models.at("LL").corner, models.at("ll").typical()) == ("ll", models)
    for section, corner in {"ss_mm": "ss", "mc": "tt"}.items():
        by_hand = spice.Models(models.path, section)
        assert (by_hand.corner, by_hand.typical().section) == (corner, "tt")


def test_ihp_bipolars_run_on_any_ngspice(ngspice, pdk_root):
    models = spice.pdk("ihp-sg13g2", pdk_root, osdi=[])
    assert [section for _, section in models.at("ss").with_mismatch().files] == [
        "mos_ss_mismatch",
        "mos_ss_mismatch",
        "hbt_wcs_mismatch",
    ]

    def collector(corner):
        npn = str(models.at(corner).element("1", "c b 0", Device("npn")))
        text = f"NPN\n{models.at(corner).statement()}Vb b 0 0.7\nVc c 0 1\n{npn}\n.op\n.end\n"
        (plot,) = runner.plots(text, ["Operating"], 60)
        return -plot.samples[0, plot.names.index("i(vc)")]

    assert 0 < collector("ss") < collector("tt") < collector("ff")


def test_ihp_without_its_module_says_how_to_compile_it(tmp_path, pdk_root):
    folder = tmp_path / "ihp-sg13g2" / "libs.tech"
    (folder / "ngspice").mkdir(parents=True)
    (folder / "ngspice" / "models").symlink_to(spice.pdk("ihp-sg13g2", pdk_root, osdi=[]).files[0][0].parent)
    (folder / "verilog-a" / "psp103").mkdir(parents=True)
    (folder / "verilog-a" / "psp103" / "psp103.va").touch()
    with pytest.raises(ValueError, match=r"openvaf-r \S+/verilog-a/psp103/psp103.va -o \S+/osdi/psp103.osdi"):
        spice.pdk("ihp-sg13g2", tmp_path)


@pytest.fixture
def installed(tmp_path, pdk_root):
    """Folders as ciel makes them, with links to one version, and with GF180MCU's newer device names."""
    root = tmp_path / "installed"
    gf, sky = (spice.pdk(name, pdk_root).files[0][0].parent for name in ("gf180mcu", "sky130"))
    for variant in ("gf180mcuA", "gf180mcuD", "sky130A"):
        version = root / "ciel" / "versions" / "0fe5" / variant
        (version / "libs.tech" / "ngspice").mkdir(parents=True)
        (root / variant).symlink_to(version)
    (root / "ciel" / "loop").symlink_to(root)
    for name in ("design.ngspice", "sm141064.ngspice"):
        text = re.sub(r"([np])mos_3p3", r"\1fet_03v3", (gf / name).read_text())
        (root / "gf180mcuA/libs.tech/ngspice" / name).touch()
        (root / "gf180mcuD/libs.tech/ngspice" / name).write_text(
            text.replace("vnpn_10x10", "npn_10p00x10p00")
        )
    (root / "sky130A/libs.tech/ngspice/sky130.lib.spice").touch()
    (root / "sky130A/libs.tech/combined").mkdir()
    (root / "sky130A/libs.tech/combined/continuous").symlink_to(sky)
    return root


def test_a_record_opens_with_another_machines_pdk_root(ngspice, pdk_root, installed, monkeypatch):
    monkeypatch.setenv("PDK_ROOT", str(pdk_root))
    here = spice.pdk("GF180MCU").at("sf")
    saved = json.dumps(here.record())
    assert str(pdk_root) not in saved
    monkeypatch.setenv("PDK_ROOT", str(installed))
    there = spice.Models.from_record(json.loads(saved))
    assert (there.nmos, there.corner) == ("nfet_03v3", "sf")
    assert there.files[0][0].parent == installed / "gf180mcuD/libs.tech/ngspice"
    np.testing.assert_allclose(currents(there), currents(here), rtol=1e-6)
    # Models from outside $PDK_ROOT remember their folder.
    assert spice.Models.from_record(here.record()) == here


def test_the_continuous_sky130_models_are_preferred(installed):
    for root in (installed, installed / "sky130A", installed / "sky130A/libs.tech"):
        assert spice.pdk("sky130", root).path.parent == installed / "sky130A/libs.tech/combined/continuous"


def test_what_is_missing_is_named_with_what_exists(installed, monkeypatch):
    monkeypatch.delenv("PDK_ROOT", raising=False)
    for name, root, options, reason in [
        ("sky130", None, {}, "PDK_ROOT is not set"),
        ("sky130", installed / "none", {}, "none' is not a folder"),
        ("tsmc65", installed, {}, "expected one of sky130, gf180mcu, ihp-sg13g2"),
        ("ihp-sg13g2", installed, {}, "no cornerHBT.lib under .*installed', which has gf180mcu, sky130"),
        ("gf180mcu", installed, {"nmos": "nch"}, "sm141064.ngspice' has no nmos .* 'nch'; it has nfet_03v3"),
        ("gf180mcu", installed, {"section": "ss"}, r"cannot override section; .*\.at\('ss'\)"),
    ]:
        with pytest.raises(ValueError, match=reason):
            spice.pdk(name, root, **options)
