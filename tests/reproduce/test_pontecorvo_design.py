"""Chapters 4 to 6 and Appendix A. Expected values are printed there, or were recomputed independently."""

import numpy as np
import pytest

from cnnsim.edges import Pontecorvo
from cnnsim.metrics import noisy, patchwork
from cnnsim.reproduce.exhibit import collect, leading, near, ranked
from cnnsim.reproduce.pontecorvo import chapter4, chapter5, chapter6, experiments


def failures(exhibits):
    return [claim.label for exhibit in exhibits for claim in exhibit.claims if not claim.agrees]


def test_a_claim_can_fail():
    assert [near("", 10, value, rel=0.1).agrees for value in (9.1, 11.1, np.nan)] == [True, False, False]
    assert [ranked("", {"a": 1, "b": b}).agrees for b in (2, 1, 0, np.nan)] == [True, False, False, False]
    assert [leading("", ["a"], {"a": 1, "b": b}).agrees for b in (0, 1, 2, np.nan)] == [True] + [False] * 3
    assert [leading("", "ab", {"a": 1, "b": 2, "c": c}, low=True).agrees for c in (3, 2)] == [True, False]
    assert ranked("", {"a": 1, "b": 0}).recomputed == "b (0) < a (1)"


def test_chapter_4_fails_only_where_it_contradicts_its_own_equations():
    assert failures(chapter4.exhibits()) == [
        "Symmetric gain at 0.7 rad/cell",
        "Power of I0 in the DC gain, for large I0",
        "Power of W in the ratio, for large W",
    ]


def test_table_5_1():
    table = collect("Table 5.1", "", chapter5.table_5_1())
    found = [claim.recomputed for claim in table.claims if claim.label.endswith("I0 = 10")]
    assert found == pytest.approx([0.617, 0.235, 0.175, 0.116, 0.0771, 0.0573], rel=0.1)
    assert found == pytest.approx([0.6114, 0.2361, 0.1679, 0.1169, 0.0776, 0.0579], rel=0.03)
    assert (len(table.claims), failures([table])) == (36, [])


def test_the_columns_of_table_5_1_differ_only_in_scale():
    dim, bright = (
        Pontecorvo(decay=0.4 * mean).locate(experiments.signals(5, trials=200, mean=mean))
        for mean in (1, 200)
    )
    assert np.array_equal(dim, bright)


def test_table_5_2():
    table = collect("Table 5.2", "", chapter5.table_5_2())
    assert (len(table.claims), failures([table])) == (36, [])


@pytest.mark.parametrize(
    ("noise", "r", "printed", "recomputed"),
    [
        ("gaussian", 5, [2.8, 2.9, 3.0], [2.83, 2.87, 2.92]),
        ("gaussian", 10, [2.7, 2.8, 2.8], [2.65, 2.69, 2.73]),
        ("uniform", 5, [2.3, 2.4, 2.5], [2.25, 2.3, 2.42]),
        ("uniform", 10, [2.1, 2.2, 2.3], [2.03, 2.08, 2.15]),
    ],
)
def test_table_6_1(noise, r, printed, recomputed):
    steps = chapter6.noisy_steps(noise, 0.25)
    found = [
        chapter6.unbiased_factor(Pontecorvo(weights=name, radius=r), steps)
        for name in ("rectangular", "triangular", "gaussian")
    ]
    assert found == pytest.approx(printed, abs=0.25)
    assert found == pytest.approx(recomputed, abs=0.12)


def test_a_factor_of_2_8_leaves_next_to_no_bias():
    detector = Pontecorvo(weights="rectangular", factor=2.8)
    hits, deviation, bias = experiments.sweep({"": detector}, [-5, 0, 5, 10], trials=20000).tables[""].T
    assert hits == pytest.approx([0.054, 0.187, 0.541, 0.821], abs=0.015)
    assert deviation == pytest.approx([51.722, 44.077, 20.043, 0.569], abs=1.5)
    assert bias == pytest.approx([0.022, -0.459, -0.788, 0.2], abs=1.5)


def test_appendix_a_predicts_the_simulated_array():
    appendix = chapter5.densities(), chapter5.hit_rates(), chapter5.detection_rates()
    claims = [claim for parts in appendix for claim in collect("Appendix A", "", parts).claims]
    gaps = np.reshape([claim.recomputed for claim in claims], (3, 3))
    # The densities, HR, and PD and FA, for Gaussian, uniform and multiplicative noise.
    np.testing.assert_array_less(gaps, [[0.01, 0.02, 0.01], [0.02, 0.07, 0.04], [0.02, 0.02, 0.02]])


def test_chapters_5_and_6_give_every_table_and_whole_curves(monkeypatch):
    monkeypatch.setattr(
        experiments, "noisy", lambda *args, **options: noisy(*args, **options | {"trials": 100})
    )
    monkeypatch.setattr(chapter6, "patchwork", lambda shape: patchwork((32, 32), patch=16))
    exhibits = chapter5.exhibits() + chapter6.exhibits()
    cells = {exhibit.source: len(exhibit.claims) for exhibit in exhibits}
    assert [cells[f"Table 6.{k}"] for k in range(1, 7)] == [48, 48, 12, 6, 6, 6]
    curves = [curve for exhibit in exhibits for panel in exhibit.panels for curve in panel.curves.values()]
    assert all(len(x) == len(y) and np.isfinite(y).all() for x, y in curves)
