import csv
import json
import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from examples import CYCLE, RING8, Adapting, array, chua_yang, gap, shunting
from scipy import stats

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Membrane, Network, Shunting, hardware, settle
from cnnsim.cli import main
from cnnsim.hardware import Within, fabricate, monte_carlo

# Its state is 1 + the input's gain error, so the yield is that of a normal distribution.
SINGLE = Network(Shunting(), Lattice(1))


def problem(kind, rng):
    grid, u = Lattice((3, 4), 0.3), rng.uniform(0.2, 1, (3, 4))
    return {
        "plane": lambda: (
            array(u.shape, rng.random((3, 4, 3, 3)), decay=u),
            u,
            {"beta": 0.1, "inhibition": 0.1},
            {},
        ),
        "line": lambda: (array(12, [1, 0, 2]), u.ravel(), {"decay": 0.1}, {"x0": 2, "t_end": 0.3, "bits": 3}),
        "box": lambda: (array((1, 3, 4), np.ones((3, 3, 3))), u[None], {"inhibition": 0.1}, {"dead": 0.1}),
        "graph": lambda: (
            Network(Shunting(), cnnsim.hexagonal(u.shape), inhibition=0.3),
            u,
            {"inhibition": 0.1},
            {},
        ),
        "two states": lambda: (
            Network(Adapting(), grid, inhibition=RING8),
            Frames([0, 1], [u, 0]),
            {"slowness": 0.2},
            {"t_end": 2},
        ),
        "membrane": lambda: (
            Network(Membrane(v_rest=0.2), grid, inhibition=1e-6 * RING8),
            1e-6 * u,
            {"v_rest": 0.05},
            {},
        ),
        "chua-yang": lambda: (
            Network(ChuaYang(-0.5), grid, feedback=2, control=1),
            u,
            {"control": 0.2},
            {"x0": 0.01},
        ),
    }[kind]()


@pytest.mark.parametrize("kind", ["plane", "line", "box", "graph", "two states", "membrane", "chua-yang"])
def test_a_study_sums_up_the_chips_that_fabricate_gives(kind, rng):
    net, u, mismatch, options = problem(kind, rng)
    study = monte_carlo(net, u, mismatch, runs=12, seed=5, criterion=Within(0.05), **options)
    x0, t_end = options.pop("x0", None), options.pop("t_end", None)

    def end(chip):
        return cnnsim.simulate(chip, u, t_end, x0=x0).state[-1] if t_end else settle(chip, u, x0=x0).state

    states = np.array([end(fabricate(net, mismatch, seed=(5, k), **options)) for k in range(12)])
    assert gap(study.mean, states.mean(axis=0)) < 1e-5
    assert gap(study.std, states.std(axis=0, ddof=1)) < 1e-3
    swing = np.abs(net.pack(study.ideal)).max(axis=1)
    distances = (np.abs(states - study.ideal).reshape(12, net.size, -1) / swing).max(axis=(1, 2))
    assert study.failed_seeds == [(5, k) for k in np.flatnonzero(distances > 0.05)]
    assert study.worst_seed == (5, distances.argmax())
    assert gap(end(study.worst_chip()), states[distances.argmax()]) < 1e-12
    assert study.plot().axes


def test_the_yield_and_its_interval_are_the_normal_and_binomial_ones():
    study = monte_carlo(
        SINGLE, 1, {"input": 0.1}, runs=4000, criterion=lambda state, ideal: state[0] < 1.1 * ideal[0]
    )
    assert study.interval() == pytest.approx(stats.binomtest(study.passed, 4000).proportion_ci())
    assert study.interval(0.999)[0] < stats.norm.cdf(1) < study.interval(0.999)[1]
    assert (study.mean[0], study.std[0]) == pytest.approx((1, 0.1), rel=0.03)
    assert len(study.failed_seeds) == 100


def test_the_default_criterion_is_the_edge_map_or_the_binary_output():
    image = np.kron([[0.2, 0.9], [0.9, 0.2]], np.ones((5, 5)))
    yields = [monte_carlo(array(image.shape), image, {"input": s}, runs=50).yield_ for s in (0.005, 0.3)]
    assert yields == [1, 0]
    latch = monte_carlo(chua_yang([[2]], 0.1), 0, offsets={"bias": 0.1}, runs=2000)
    assert latch.yield_ == pytest.approx(stats.norm.cdf(1), abs=0.025)


def test_chips_that_do_not_settle_fail_and_are_counted():
    # With no decay to speak of, a cell whose input offset is negative runs away.
    net = shunting([[1]], decay=1e-3)
    study = monte_carlo(net, 1, offsets={"input": 1}, runs=60, criterion=lambda state, ideal: True)
    doomed = [
        k for k in range(60) if fabricate(net, offsets={"input": 1}, seed=(0, k)).cell.input_offset[0] < -1
    ]
    assert study.failed_seeds == [(0, k) for k in doomed] != []
    assert (study.unsettled, study.passed) == ({"diverges": len(doomed)}, 60 - len(doomed))
    assert (study.worst_seed, study.worst_deviation) == ((0, doomed[0]), np.inf)
    assert np.isfinite(study.std).all()


def test_an_ideal_array_that_does_not_settle_is_an_error():
    with pytest.raises(cnnsim.NotSettled, match="oscillates"):
        monte_carlo(chua_yang(CYCLE), 0, {"feedback": 0.01}, x0=0.1)


def test_the_result_does_not_depend_on_the_executor(rng):
    net, u = array((40, 40)), rng.random((40, 40))
    options = {"mismatch": {"inhibition": 0.05, "input": 0.01}, "runs": 70}
    with cnnsim.threads(1):
        alone = monte_carlo(net, u, **options)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        studies = [monte_carlo(net, u, **options, executor=executor) for executor in (None, pool)]
    assert all(np.array_equal(study.std, alone.std) and repr(study) == repr(alone) for study in studies)


def test_memory_does_not_grow_with_the_runs():
    def peak(runs):
        tracemalloc.start()
        with cnnsim.threads(1):
            monte_carlo(array((32, 32)), 1, {"decay": 0.3}, runs=runs, criterion=Within(0))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(200)
    # Keeping the states would add 8 kB a chip; the interpreter's free lists take a little.
    assert peak(4000) - peak(200) < 100 * 4000


def test_the_yield_curve_and_the_largest_mismatch_follow_the_normal_distribution(tmp_path):
    options = {"runs": 2000, "criterion": Within(0.1)}
    curve = hardware.yield_curve(SINGLE, 1, {"input": 0.01, "beta": 0.005}, [0.05, 0.1], **options)
    assert curve.yield_ == pytest.approx([0.9545, 0.6827], abs=0.025)
    assert curve.table.columns == ["sigma", "yield", "low", "high", "unsettled"]
    assert curve.plot(0.9).axes
    for start in (0.001, 0.4):
        found = hardware.largest_mismatch(SINGLE, 1, {"input": start}, 0.9, **options)
        assert found["input"] == pytest.approx(0.1 / stats.norm.ppf(0.9565), rel=0.06)
    assert (
        hardware.largest_mismatch(SINGLE, 1, {"input": 0.1}, 0.9, dead=0.5, runs=50, criterion=Within(0.1))
        is None
    )
    with pytest.raises(ValueError, match="at least 368"):
        hardware.largest_mismatch(SINGLE, 1, {"input": 0.1}, 0.99, runs=100)


def test_the_fewest_bits_are_those_that_can_hold_the_weights():
    assert hardware.fewest_bits(array(4, [7, 0, 2]), 1, target=0.9, runs=40, criterion=Within(1e-5)) == 3


def test_a_sweep_is_tidy_and_its_text_stays_text(tmp_path):
    values = {"activation": ["linear", "-x"], "inhibition": [1, 2.5]}
    table = hardware.sweep(shunting([[1]]), 6, values)
    assert table["status"] == ["ok", "ok", "diverges", "diverges"]
    assert table["mean"][:2] == pytest.approx([2, (61**0.5 - 1) / 5])
    table.save(tmp_path / "sweep.csv")
    rows = list(csv.reader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert rows[0] == ["activation", "inhibition", "status", "min", "mean", "max"]
    assert rows[3] == ["'-x", "1", "diverges", "", "", ""]


def test_a_sweep_takes_any_measure():
    def measure(net, u):
        return {"time": cnnsim.analysis.settling_time(net, u).time}

    assert hardware.sweep(SINGLE, 1, {"decay": [1, 4]}, measure)["time"] == pytest.approx(
        np.log(100) / [1, 4], rel=1e-3
    )


def test_the_command_reports_and_writes_a_study(tmp_path, capsys):
    cnnsim.write_image(tmp_path / "in.png", np.kron([[0.2, 0.9]], np.ones((4, 3))))
    command = ["montecarlo", str(tmp_path / "in.png"), "--runs", "60", "--json", "--target", "90%"]
    assert main([*command, "--mismatch", "Inhibition = 0.5%", "-o", str(tmp_path / "out")]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["yield"], figures["fewest_bits"]) == (1, 1)
    assert figures["largest_mismatch"]["inhibition"] > 0.005
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert sorted(summary["files"]) == sorted(path.name for path in (tmp_path / "out").iterdir())
    assert np.load(tmp_path / "out" / "std.npy").max() == figures["largest_std"]
    assert main([*command, "--dead", "30%"]) == 1
    assert main([*command, "--mismatch", "decay"]) == 2


def test_a_featureless_image_fails_only_on_real_false_edges():
    assert [monte_carlo(array((8, 8)), 1, {"input": sigma}, runs=20).yield_ for sigma in (0.005, 0.3)] == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda: Within(-1),
        lambda: hardware.SameEdges(share=5),
        lambda: monte_carlo(SINGLE, 1, criterion=0.05),
        lambda: monte_carlo(SINGLE, 1, criterion=Within),
        lambda: monte_carlo(SINGLE, 1, runs=2, criterion=lambda state, ideal: state),
        lambda: monte_carlo(SINGLE, 1, bitz=3),
        lambda: hardware.yield_curve(SINGLE, 1, 0.1),
        lambda: hardware.sweep(SINGLE, 1, {"decay": [1]}, lambda net, u: 1.0),
    ],
)
def test_bad_requests_are_value_errors(call):
    with pytest.raises(ValueError, match=r"must|expected|no argument|cannot be negative"):
        call()
