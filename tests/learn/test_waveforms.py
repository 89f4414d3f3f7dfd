import dataclasses
import os
import subprocess

import numpy as np
import pytest
from scipy import signal
from scipy.integrate import solve_ivp

import cnnsim
from cnnsim import Lattice, Membrane, Network, Shunting, learn, spice
from cnnsim.spice.ngspice import executable

T = np.array([0, 1e-3, 2e-3, 4e-3, 5e-3])
V = np.array([0.25, 0.0125, -0.5, 0.75, 1.5])


def rows(separator, time=1.0, volt=1.0, point="."):
    lines = (f"{t * time:.10g}{separator}{v * volt:.10g}" for t, v in zip(T, V, strict=True))
    return "\n".join(lines).replace(".", point) + "\n"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (rows(","), "1"),
        ("time,out\n" + rows(","), "out"),
        ("Run 3\n\nTime (ms),Out (mV)\n\n" + rows(",", 1e3, 1e3), "Out"),
        ("t [µs];out [V];\n" + rows(";", 1e6, point=","), "out"),
        ("Time,Channel A\n(ms),(mV)\n\n" + rows(",", 1e3, 1e3), "Channel A"),
        ("X,CH1\nSecond,Volt\n" + rows(","), "CH1"),
        ("# t (ms) out (mV)\n" + rows(" ", 1e3, 1e3), "out"),
        ("TIME_MS,OUT_MV\n" + rows(",", 1e3, 1e3), "OUT"),
        ('"t/ms","V(mV)"\n' + rows(",", 1e3, 1e3), "V"),
        ("time\tV(ma)\n" + rows("\t"), "V(ma)"),
        ("time,V(A)\n" + rows(","), "V(A)"),
        ("Time,out\nms,mV\nrun 1,probe A\n" + rows(",", 1e3, 1e3), "out"),
        ("x-axis,1\nsecond,Volt\n" + rows(","), "1"),
        ("Firmware Version,1.2\n\nScale,5 mV/div\nInterval,20ns\nTIME,CH1\n" + rows(","), "CH1"),
        ("ms,mV\n" + rows(",", 1e3, 1e3), "mV"),
        (",t (ms),out\n" + "".join(f"{k},{row}\n" for k, row in enumerate(rows(",", 1e3).split())), "out"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_is_read_in_si_units_however_it_was_saved(tmp_path, text, name, encoding):
    (tmp_path / "scope.csv").write_text(text, encoding, newline="\r\n")
    waves = learn.read_waveforms(tmp_path / "scope.csv")
    assert list(waves.columns) == [name]
    np.testing.assert_allclose(waves.t, T)
    np.testing.assert_allclose(waves[name.upper()], V)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,v\n" + rows(",") * 2, "times must increase, but 0 follows 0.005 at sample 6"),
        ("t,v\n0,0.5\n1,nan\n2,0.5\n", "line 3, column 2"),
        ("t\n0.5\n1.5\n", "one named signal"),
        ("t (min),v\n" + rows(","), "convert it to seconds"),
        ("t (ms);v\n" + rows(","), "which column has the unit ms"),
        *(
            (header + rows(","), "which column has the unit mV")
            for header in ("t,v\n,mV\n", "Units,mV\nTIME,v\n", "t,v (mV) avg\n", "t,v (mVDC)\n", "t,CH1mV\n")
        ),
        ("X,CH1,Start,Increment\nSequence,Volt,0,2e-8\n0,0.5\n1,0.6\n", "counts the samples"),
        (("time,v\n" + rows(",")) * 2, "line 7, column 1"),
        ("t,v,v\n0,1.5,2\n1,2.5,3\n", "two columns are named 'v'"),
        (
            "Title: x\nPlotname: Transient\nCommand: Linear Technology Corporation LTspice\n",
            "export the data",
        ),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "scope.csv").write_text(text, "utf-16")
    with pytest.raises(ValueError, match=f"scope.csv: .*{cause}"):
        learn.read_waveforms(tmp_path / "scope.csv")


def run_ngspice(folder, text, ascii=False):
    (folder / "a.cir").write_text(text)
    environment = os.environ | {"SPICE_ASCIIRAWFILE": str(int(ascii))}
    command = [executable(), "-b", "-n", "-r", "a.raw", "a.cir"]
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False, timeout=60)
    return folder / "a.raw"


RC = """An RC cell, which starts from its operating point
I1 0 out PULSE(20n 100n 1u 1n 1n 15u 1)
B1 in 0 v = 20n + 80n * (min(max((time - 1u) / 1n, 0), 1) - min(max((time - 16.001u) / 1n, 0), 1))
R1 out 0 400k
C1 out 0 22p
.options reltol=1e-7
.op
.ac dec 2 1k 10k
.tran 20n 40u
"""


@pytest.mark.parametrize("ascii", [False, True])
def test_a_membrane_is_fitted_to_a_raw_file_of_ngspice(ngspice, tmp_path, ascii):
    raw, net = run_ngspice(tmp_path, RC + ".end\n", ascii), Network(Membrane(), Lattice(1))
    assert (b"Values:" in raw.read_bytes()) == ascii
    fit = learn.fit_waveforms(net, "V(in)", raw, ["leak", "capacitance"], columns={"v(out)": 0})
    assert fit.values == pytest.approx({"leak": 1 / 400e3, "capacitance": 22e-12}, rel=1e-4, abs=0)
    assert fit.x0 == "settled"
    assert fit.plot().axes[0].get_ylabel() == "state (mV)"


def test_the_repeated_times_of_wrdata_are_no_signals(ngspice, tmp_path):
    script = ".control\ntran 20n 40u\nset wr_vecnames\nwrdata a.txt v(in) v(out)\n.endc\n.end\n"
    run_ngspice(tmp_path, RC + script)
    waves = learn.read_waveforms(tmp_path / "a.txt")
    assert list(waves.columns) == ["v(in)", "v(out)"]
    assert waves["v(out)"][0] == pytest.approx(20e-9 * 400e3)


def test_a_kernel_is_fitted_to_the_run_of_an_exported_netlist(ngspice, tmp_path):
    kernel, u = [[0, 0.3, 0], [0.6, 0, 0.1], [0, 0.2, 0]], np.random.default_rng(0).uniform(0.5, 2, (3, 4))
    deck = spice.netlist(Network(Shunting(0.4), Lattice((3, 4)), inhibition=kernel), u, 5)
    raw, net = run_ngspice(tmp_path, str(deck)), Network(Shunting(), Lattice((3, 4)))
    with pytest.raises(ValueError, match="give the size of its units"):
        learn.fit_waveforms(net, u, raw, "decay")
    units = {"seconds": deck.scaling.seconds, "volts": deck.scaling.volts}
    fit = learn.fit_waveforms(net, u, raw, ["decay", "inhibition"], **units)
    assert fit.values["decay"] == pytest.approx(0.4, abs=1e-3)
    np.testing.assert_allclose(fit.values["inhibition"], kernel, atol=1e-3)


def charging(t, current=50e-9, leak=3e-8, capacitance=470e-12):
    return current / leak * -np.expm1(-leak / capacitance * np.maximum(t, 0))


def test_the_standard_errors_are_those_of_the_linearised_closed_form():
    t, sigma = np.linspace(-0.01, 0.05, 1201), 0.02
    noisy = charging(t) + np.random.default_rng(1).normal(0, sigma, t.size)
    # The guesses are 33 and 470 times off.
    net = Network(Membrane(), Lattice(1))
    fit = learn.fit_waveforms(net, 50e-9, learn.Waveforms(t, {"CH1": noisy}), ["leak", "capacitance"])
    true = {"leak": 3e-8, "capacitance": 470e-12}
    slopes = np.array([(charging(t, **{n: v * 1.000001}) - charging(t)) / 1e-6 for n, v in true.items()])
    relative = sigma * np.sqrt(np.diag(np.linalg.inv(slopes @ slopes.T)))
    for (name, value), error in zip(true.items(), relative, strict=True):
        assert fit.errors[name] == pytest.approx(error * value, rel=0.1, abs=0)
        assert abs(fit.values[name] - value) < 3 * fit.errors[name]
    assert fit.residual == pytest.approx(sigma, rel=0.1)


def test_values_that_only_act_together_are_not_claimed():
    t, net = np.linspace(0, 0.05, 200), Network(Membrane(), Lattice(1))
    waves = learn.Waveforms(t, {"v": 0.1 * np.exp(-3e-8 / 470e-12 * t)})
    # With no current, a decay shows only leak / capacitance.
    with pytest.warns(UserWarning, match="do not determine leak and capacitance"):
        fit = learn.fit_waveforms(net, 0.0, waves, ["leak", "capacitance"], x0=0.1)
    assert fit.errors == {"leak": np.inf, "capacitance": np.inf}
    assert fit.values["leak"] / fit.values["capacitance"] == pytest.approx(3e-8 / 470e-12, rel=1e-5)
    driven = learn.Waveforms(t, {"v": waves["v"] + charging(t)})
    both = learn.fit_waveforms(net, [0.0, 50e-9], [waves, driven], ["leak", "capacitance"], x0=0.1)
    assert both.values == pytest.approx({"leak": 3e-8, "capacitance": 470e-12}, rel=1e-5, abs=0)


def test_a_model_that_cannot_follow_the_waveform_warns():
    t = np.linspace(0, 10, 200)
    with pytest.warns(UserWarning, match="the fit is poor"):
        learn.fit_waveforms(
            Network(Shunting(), Lattice(1)), 1.0, learn.Waveforms(t, {"x": np.sin(t)}), "decay"
        )


def test_an_oscillator_is_fitted_over_many_periods_from_its_second_state():
    @dataclasses.dataclass(frozen=True)
    class VanDerPol(cnnsim.Cell):
        mu: float = 0.5
        stiffness: float = 1.0
        states, couplings = ("x", "w"), ()

        def rate(self, x, w, u):
            return w, self.mu * (1 - x**2) * w - self.stiffness * x + u

    t = np.linspace(0, 60, 600)
    rate = lambda _, s: (s[1], 1.2 * (1 - s[0] ** 2) * s[1] - 2.0 * s[0])  # noqa: E731
    w = solve_ivp(rate, (0, 60), [1, 0], "DOP853", t, rtol=1e-10, atol=1e-12).y[1]
    net, waves = Network(VanDerPol(), Lattice(1)), learn.Waveforms(t, {"probe": w})
    fit = learn.fit_waveforms(net, 0.0, waves, ["mu", "stiffness"], columns={"probe": ("w", 0)}, x0=[[1, 0]])
    assert fit.values == pytest.approx({"mu": 1.2, "stiffness": 2.0}, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, r"say which of the 3 cell\(s\)"),
        ({"columns": {"c": 0}}, "unknown column 'c'"),
        ({"columns": {"a": 3}}, r"index of a cell in \(3,\)"),
        ({"columns": {"a": ("w", 0)}}, "one of the states x"),
        ({"columns": {"a": 0}, "free": "gain"}, "free: 'gain' is none of"),
        ({"columns": {"a": 0}, "x0": "input"}, "'settled'"),
        ({"columns": {"a": 0}, "seconds": 0}, "seconds: must be positive"),
    ],
)
def test_a_bad_argument_is_named(options, cause):
    waves = learn.Waveforms(T, {"a": V, "b": V})
    with pytest.raises(ValueError, match=cause):
        learn.fit_waveforms(Network(Shunting(), Lattice(3)), 1.0, waves, **{"free": "decay"} | options)


@pytest.mark.parametrize("drive", ["square", "white"])
def test_a_measured_input_loses_its_noise_but_not_a_signal_that_looks_like_noise(drive, rng):
    t = np.linspace(0, 1e-3, 20_000 if drive == "square" else 60)
    current = 50e-9 * (signal.square(2e4 * t) + 1 if drive == "square" else rng.normal(size=t.size))
    v = signal.lsim(([1], [100e-12, 2.5e-6]), current, t)[1]
    noise = rng.normal(0, 5e-10, t.size) * (drive == "square")
    net, waves = Network(Membrane(50e-12), Lattice(1)), learn.Waveforms(t, {"i": current + noise, "v": v})
    fit = learn.fit_waveforms(net, "i", waves, ["leak", "capacitance"], x0=0.0)
    assert fit.values == pytest.approx({"leak": 2.5e-6, "capacitance": 100e-12}, rel=1e-3, abs=0)
    assert len(fit.experiments[0].input.values) < 200
