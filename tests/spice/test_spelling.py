"""SPICE files as people type, paste and save them: read as they are meant, or refused."""

import numpy as np
import pytest

from cnnsim import Lattice, Network, Shunting, spice
from cnnsim.spice.library import Library

CELL = """\
* Half a unit of extra input, and no inhibition
.subckt mine x in out sum
C1 x 0 1p
R1 x 0 1meg
Vin in x 0
E1 out 0 x 0 1
Vsum sum 0 0
I1 0 x 0.5u
.ends
"""
NET = Network(Shunting(decay=3), Lattice(2), inhibition=[1, 0, 1])


def save(folder, text, encoding="utf-8"):
    (folder / "cell.sub").write_bytes(text.encode(encoding))
    return folder / "cell.sub"


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("0.5u", "0.5\N{GREEK SMALL LETTER MU}A", "utf-8"),
        ("0.5u", "{0.5\N{GREEK SMALL LETTER MU}}", "utf-8"),
        ("0.5u", "0.5\N{MICRO SIGN}", "latin-1"),
        ("0.5u", "5e\N{MINUS SIGN}7", "utf-8"),
        ("0 x 0.5u", "x 0\N{NO-BREAK SPACE}\N{EN DASH}0.5u", "utf-8"),
        ("1meg", "1000k\N{GREEK CAPITAL LETTER OMEGA}", "utf-8"),
        ("\n", "\r", "utf-8"),
        ("\n", "\r\n", "utf-8"),
    ],
)
def test_pasted_characters_and_line_ends_mean_what_they_show(ngspice, tmp_path, old, new, encoding):
    cell = spice.Subcircuit(save(tmp_path, CELL.replace(old, new), encoding), "mine")
    run = spice.simulate(NET, [1, 2], 3, circuit=cell)
    np.testing.assert_allclose(run.state, np.outer(1 - np.exp(-run.t), [1.5, 2.5]), atol=1e-3)


@pytest.mark.parametrize(
    ("line", "value", "remedy"),
    [
        ("C1 a b 1p5", "1p5", "digits before the letter"),
        ("R1 a b r = 4K7 m=2", "4K7", "digits before the letter"),
        ("R1 a b 2R2", "2R2", "digits before the letter"),
        ("G1 a b c d 1u5", "1u5", "digits before the letter"),
        ("V1 a b PULSE(0,3v3,1n)", "3v3", "digits before the letter"),
        ("M1 d g s b n w=1u5 l=1u", "1u5", "digits before the letter"),
        (".model q npn(is=1f\n+ cje=1p5)", "1p5", "digits before the letter"),
        ("R1 a b 0,5k", "0,5k", "one decimal point"),
        ("R1 a b 1_000", "1_000", "one decimal point"),
        ("E1 a b c d 1.000.000", "1.000.000", "one decimal point"),
        (".model n nmos vto=0,7", "0,7", "one decimal point"),
        (".subckt s a b i=0.5 \N{GREEK SMALL LETTER MU}A", "0.5 uA", "leave out the space"),
        (".model q npn cje=20 fF bf=50", "20 fF", "leave out the space"),
        ("R1 a b 1MΩ", "1MΩ", "write Meg"),
        ("R1 a b 1MOhm", "1MOhm", "write Meg"),
        ("C1 a b 2×10⁻¹²", "2×10⁻¹²", "as in 1.5e-3"),
        (".model n nmos kp=1/2", "1/2", "between { and }"),
    ],
)
def test_a_value_of_which_ngspice_reads_only_the_start_is_refused(tmp_path, line, value, remedy):
    with pytest.raises(ValueError, match=f"has '{value}' in .*misread; .*{remedy}"):
        Library.read(save(tmp_path, f"* A slip\n{line}\n"))


def test_names_lists_and_expressions_are_not_taken_for_slips(tmp_path):
    text = """* 0.5μ, 4k7
        .model 2n2222 npn(is=1e-14,bf=200 nf=1 m 0.3 mfg=3M1) ; 1p5 in µF
        .model nmos_3p3.1 nmos level=54 version=4.6.2 vth0='1/2' toxe=8d-9 m = 0.5
        .subckt 1v8 3v3 1p5 w=2*3 l=1/2
        .param k=max(1,2) n = 2 * k
        Q1 3v3 1v8 0 2n2222 ic=0.6,5
        R1 3v3 1p5 1M tc=0,1
        R2 3v3 1p5 100 p
        V1 3v3 0 PULSE(0,5,1n,1n)
        E1 a b poly(2) 3v3 1v8 1p5 0 0 1 1
        B1 a b v=max(1,2)*v(3v3,1p5)
        X1 3v3 1p5 1v8 w={max(1,2)}
        .ends
    """
    assert Library.read(save(tmp_path, text)).statement.startswith(".include")


@pytest.mark.parametrize("keyword", [".params", ".PARAM", ".Parameters", ".param:"])
def test_no_spelling_of_param_replaces_the_networks_value(tmp_path, keyword):
    text = CELL.replace(".ends", ".endsub").replace("1meg", "{1meg/decay}")
    text += f".subckt other a\n.ends\n{keyword} decay=1\n"
    with pytest.raises(ValueError, match="takes no decay"):
        spice.netlist(NET, 1, 1, circuit=spice.Subcircuit(save(tmp_path, text), "mine"))


def test_names_that_ngspice_would_merge_are_refused(tmp_path):
    with pytest.raises(ValueError, match="names 'τ' and 'δ', which ngspice cannot tell apart"):
        Library.read(save(tmp_path, ".param τ=1\n.param δ=2\n"))
