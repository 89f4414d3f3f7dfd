import numpy as np
import pytest
from matplotlib.figure import Figure

from cnnsim import ChuaYang, Lattice, Network, Shunting, analysis

LATE = Network(ChuaYang(), Lattice(1), feedback=-1, delays={"feedback": 1.0})


def test_the_map_of_a_delayed_cell_follows_the_closed_form_and_hatches_what_is_proven():
    """x' = -x - a x(t - τ) is stable for all τ if a < 1, and otherwise for τ < arccos(-1/a)/√(a² - 1)."""
    gains, delays, calls = np.array([0.5, 2, 8]), np.array([0.1, 1, 1.9]), []
    values = {"feedback": gains, "feedback_delay": delays}
    found = analysis.verdict_map(LATE, 0, values, x0=0.1, progress=lambda *counts: calls.append(counts))
    limit = np.arccos(-1 / gains[1:]) / np.sqrt(gains[1:] ** 2 - 1)
    assert (found.verdicts[:, 1:] == np.where(delays[:, None] < limit, "locally stable", "oscillating")).all()
    assert (found.verdicts[:, 0] == "globally stable").all()
    assert (found.proven == (gains < 1)).all()
    assert calls == [(done, 9) for done in range(1, 10)]
    assert "3 proven" in repr(found)

    axes = Figure().subplots()
    assert found.plot(axes) is axes.figure
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "linear")
    (hatched,) = (tiles for tiles in axes.collections if tiles.get_hatch())
    covered = [[any(p.contains_point((a, d)) for p in hatched.get_paths()) for a in gains] for d in delays]
    assert (covered == found.proven).all()
    legend = {text.get_text() for text in axes.get_legend().get_texts()}
    assert legend == {*found.verdicts.flat, "proven"}


def test_the_input_is_scaled_to_its_largest_entry():
    """With no inhibition or decay, a cell integrates its input, and only a zero input leaves it at rest."""
    found = analysis.verdict_map(Network(Shunting(), Lattice(2)), [1, 2], {"input": [0, 5], "decay": [1, 0]})
    assert found.proven.tolist() == [[True, True], [False, False]]
    assert found.verdicts[1, 0] != found.verdicts[1, 1]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"bias": [0, 1]}, "two parameters"),
        ({"bias": [0, 1], "gain": [0, 1]}, "'gain' is none of"),
        ({"bias": [0, 2, 1], "feedback": [0, 1]}, "rise or fall"),
        ({"bias": 1, "feedback": [0, 1]}, "two or more"),
        ({"bias": [0, 1], "feedback_delay": [1, -1]}, "negative"),
        ({"bias": np.arange(2000), "feedback": np.arange(2000)}, "at most"),
    ],
)
def test_bad_values_are_refused_before_any_work(values, message):
    with pytest.raises(ValueError, match=message):
        analysis.verdict_map(LATE, 0, values, progress=lambda *_: pytest.fail("work was done"))
