from dataclasses import dataclass

import numpy as np
import pytest
from examples import CHAOS, ONE_WAY_RING, chua_yang, shunting
from scipy import special

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, NotSettled, settle
from cnnsim.analysis import stability
from cnnsim.solvers.steady.waveforms import measure_orbit


@dataclass(frozen=True)
class VanDerPol(cnnsim.Cell):
    mu: float = 1.0
    states = ("x", "y")

    def rate(self, x, y):
        return y, self.mu * (1 - x**2) * y - x


@dataclass(frozen=True)
class Hopf(cnnsim.Cell):
    """dr/dt = (mu + z) r - cubic r³ at the angular frequency `omega`, while z decays at the rate `fading`."""

    mu: float = 1.0
    omega: float = 1.0
    cubic: float = 1.0
    fading: float = 1.0
    states = ("x", "y", "z")

    def rate(self, x, y, z):
        gain = self.mu + z - self.cubic * (x**2 + y**2)
        return gain * x - self.omega * y, gain * y + self.omega * x, -self.fading * z


@dataclass(frozen=True)
class Diffusing(Hopf):
    """`Hopf` cells in which x is coupled. The coupling vanishes once they are synchronous."""

    couplings = ("near",)

    def rate(self, x, y, z, near):
        dx, dy, dz = super().rate(x, y, z)
        return dx + near, dy, dz

    def send(self, x):
        return x


def lone(cell, **weights):
    return Network(cell, Lattice(1), **weights)


@pytest.mark.parametrize(
    ("mu", "period", "amplitude"), [(1, 6.6632868593, 2.00861986), (10, 19.07836957, 2.0142854)]
)
def test_van_der_pol(mu, period, amplitude):
    report = stability(lone(VanDerPol(mu)), 0, x0=[0.5, 0])
    found = report.oscillation
    assert (report.verdict, report.equilibrium) == ("oscillating", None)
    assert found.period == pytest.approx(period, rel=1e-7)
    assert found.amplitude[0, 0] == pytest.approx(amplitude, rel=1e-5)
    assert found.equilibrium == pytest.approx(0, abs=1e-9)
    assert found.eigenvalue == pytest.approx(mu / 2 + np.emath.sqrt(mu**2 / 4 - 1))
    assert f"period of {period:.6g}" in report.reason


@pytest.mark.parametrize(("mu", "omega", "r0"), [(1, 1, 1), (0.01, 3, 1), (4e6, 1e6, 1e-3), (0.25, 40, 0.01)])
def test_the_hopf_normal_form(mu, omega, r0):
    net = lone(Hopf(mu, omega))
    found = stability(net, 0, x0=[r0, 0, 0]).oscillation
    assert found.period == pytest.approx(2 * np.pi / omega, rel=1e-7)
    assert found.amplitude[0] == pytest.approx([mu**0.5, mu**0.5, 0], rel=1e-5)
    assert found.eigenvalue == pytest.approx(mu + 1j * omega)
    with pytest.raises(NotSettled, match="oscillates") as caught:
        settle(net, 0, x0=[r0, 0, 0])
    assert caught.value.period == found.period


@pytest.mark.parametrize("strength", [0.00161, 0.002, 0.02, 0.2, 0.6, 1, 1.5])
def test_the_ring_of_three_oscillates_above_its_critical_strength(strength):
    report = stability(shunting(strength * ONE_WAY_RING, activation="x**4"), 10, x0=[1, 2, 3])
    roots = np.roots([strength, 0, 0, 0, 1, -10])
    x = roots[roots.imag == 0].real.max()
    g = strength * x**4
    assert report.verdict == "oscillating"
    assert report.oscillation.period
    assert report.oscillation.equilibrium == pytest.approx(x)
    assert report.oscillation.eigenvalue == pytest.approx(g - 1 + 2j * np.sqrt(3) * g)
    assert f"{g - 1:+.4g} ± " in report.reason


def test_a_narrow_spike_counts_in_the_amplitude():
    # In a jump from x = 1, y = mu (x - x³/3 - 2/3) to leading order, which is largest at x = -1.
    found = stability(lone(VanDerPol(100)), 0, x0=[0.5, 0]).oscillation
    assert found.amplitude[0] == pytest.approx([2, 400 / 3], rel=5e-3)


def test_a_delayed_oscillation():
    net = lone(ChuaYang(), feedback=-2, delays={"feedback": 2.0})
    report = stability(net, 0, x0=0.1)
    run = cnnsim.simulate(net, 0, 200, x0=0.1, t_eval=np.linspace(150, 200, 50_001), rtol=1e-9)
    x = run.state[:, 0]
    k = np.flatnonzero((x[:-1] < 0) & (x[1:] >= 0))
    crossings = run.t[k] - 1e-3 * x[k] / (x[k + 1] - x[k])
    assert report.oscillation.period == pytest.approx(np.diff(crossings).mean(), rel=1e-6)
    assert report.oscillation.amplitude == pytest.approx(x.max(), rel=1e-5)
    # s + 1 + 2 exp(-2 s) = 0
    assert report.oscillation.eigenvalue == pytest.approx(special.lambertw(-4 * np.e**2) / 2 - 1)


def test_a_delay_just_above_its_critical_value_oscillates():
    # The critical delay is 2π / (3√3) = 1.2092, where the angular frequency is √3.
    found = stability(lone(ChuaYang(), feedback=-2, delays={"feedback": 1.215}), 0, x0=0.1).oscillation
    assert found.period == pytest.approx(2 * np.pi / np.sqrt(3), rel=0.01)


def test_a_delayed_cycle_that_attracts_slowly_has_a_period():
    net = lone(ChuaYang(), feedback=-2, delays={"feedback": 1.3})
    run = cnnsim.simulate(net, 0, 300, x0=0.1, t_eval=np.linspace(270, 300, 5000), rtol=1e-9)
    found = stability(net, 0, x0=0.1).oscillation
    assert found.period == pytest.approx(measure_orbit(run.t, run.state).period, rel=1e-6)


@pytest.mark.parametrize(("side", "strength"), [(12, 1), (32, 1), (32, 8)])
def test_an_array_that_synchronises_has_the_cycle_of_one_cell(side, strength):
    laplacian = strength * np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
    net = Network(Diffusing(0.25, 2.0), Lattice((side, side)), near=laplacian)
    report = stability(net, 0, x0=np.random.default_rng(0).uniform(0.1, 1, (side, side, 3)))
    found = report.oscillation
    assert found.period == pytest.approx(np.pi, rel=1e-6)
    assert np.abs(found.amplitude - [0.5, 0.5, 0]).max() < 1e-4
    assert np.abs(found.equilibrium).max() < 1e-9
    assert found.eigenvalue == pytest.approx(0.25 + 2j, rel=1e-3)
    assert "leading eigenvalue is +0.25" in report.reason


def test_one_dim_cell_with_another_frequency_denies_an_array_its_period():
    dim = np.arange(50) == 7
    net = Network(Hopf(omega=np.where(dim, np.sqrt(2), 1), cubic=np.where(dim, 1e14, 1)), Lattice(50))
    x0 = np.outer(np.where(dim, 1e-7, 1), [1, 0, 0])
    assert stability(net, 0, x0=x0, t_max=2000).oscillation.period is None


@pytest.mark.parametrize("mu", [-1e-12, -1e-7])
def test_weakly_damped_spirals_in_a_large_array_are_no_oscillation(mu):
    net = Network(Hopf(mu, cubic=0), Lattice(512))
    assert stability(net, 0, x0=[1, 0, 0], t_max=2000).verdict == "undecided"


@pytest.mark.extras
@pytest.mark.parametrize(("mu", "cubic", "verdict"), [(-1e-7, 0, "undecided"), (1, 1, "oscillating")])
def test_a_varying_delay_does_not_hide_weak_damping(mu, cubic, verdict):
    net = lone(Diffusing(mu, cubic=cubic), near=1e-9, delays={"near": cnnsim.Signal("2 + sin(t)/9")})
    assert stability(net, 0, x0=[1, 0, 0]).verdict == verdict


@pytest.mark.extras
@pytest.mark.parametrize("size", [1, 512])
def test_a_cycle_may_surround_a_well_damped_equilibrium(size):
    # dr/dt = -r (r² - 1) (r² - 4) / 4 has a stable cycle at r = 2.
    @dataclass(frozen=True)
    class Subcritical(Hopf):
        def rate(self, x, y, z):
            dx, dy, _ = super().rate(x, y, -((x**2 + y**2) ** 2) / 4)
            return dx, dy, -z

    found = stability(Network(Subcritical(-1.0, cubic=-1.25), Lattice(size)), 0, x0=[3, 0, 0]).oscillation
    assert found.period == pytest.approx(2 * np.pi, rel=1e-6)
    assert found.amplitude[:, 0] == pytest.approx(2, rel=1e-4)
    assert found.eigenvalue == pytest.approx(-1 + 1j)


def test_growth_without_a_leak_is_divergence():
    assert stability(shunting(0 * ONE_WAY_RING, decay=0, activation="x**4"), 10).verdict == "diverging"


def test_a_steep_delayed_oscillator_has_the_period_of_a_relay():
    # dx/dt = -x - sign(x(t - τ)) overshoots zero by 1 - exp(-τ), and takes ln(2 - exp(-τ)) to return.
    net = lone(cnnsim.HopfieldTank(width=1e-3), feedback=-2, delays={"feedback": 1.5})
    found = stability(net, 1, x0=0.1).oscillation
    assert found.period == pytest.approx(2 * (1.5 + np.log(2 - np.exp(-1.5))), rel=1e-4)


@pytest.mark.parametrize(
    ("cell", "z0"),
    [
        (Hopf(mu=-1e-3, cubic=0), 0),
        (Hopf(mu=-0.5, fading=1e-4), 1),
        (Hopf(mu=-1e-12, cubic=0), 0),
        pytest.param(Hopf(mu=0, cubic=1e-7), 0, marks=pytest.mark.extras),
        pytest.param(Hopf(mu=-1e-8, cubic=0), 1, marks=pytest.mark.extras),
        pytest.param(Hopf(mu=-0.5, fading=1e-8), 1, marks=pytest.mark.extras),
    ],
)
def test_a_swing_that_will_die_is_no_oscillation(cell, z0):
    report = stability(lone(cell), 0, x0=[1, 0, z0])
    assert report.verdict == ("locally stable" if min(-cell.mu, cell.fading) > 1e-5 else "undecided")
    assert report.oscillation is None


def test_spirals_of_several_frequencies_are_no_oscillation():
    net = Network(Hopf(mu=-1e-7, omega=np.sqrt([1, 2, 3]), cubic=0), Lattice(3))
    with pytest.raises(NotSettled, match="slow to settle"):
        settle(net, 0, x0=[1, 0, 0], t_max=3000)


@pytest.mark.extras
def test_a_cycle_that_a_late_signal_will_stop_is_no_oscillation():
    @dataclass(frozen=True)
    class Quenched(Hopf):
        couplings = ("news",)

        def rate(self, x, y, z, news):
            dx, dy, _ = super().rate(x, y, -news)
            return dx, dy, 2 - z

        def send(self, z):
            return z

    assert (
        stability(lone(Quenched(), news=1, delays={"news": 400.0}), 0, x0=[1, 0, 0]).verdict
        == "locally stable"
    )


@pytest.mark.extras
@pytest.mark.parametrize(
    "delay",
    [
        np.array([2.0, 2.5]),
        cnnsim.GammaDelay(4.0, 12),
        cnnsim.UniformDelay(2.0, 3.0),
        cnnsim.Signal("2 + sin(t)/9"),
    ],
)
def test_every_kind_of_delay_settles_or_oscillates(delay):
    net = Network(ChuaYang(0.3), Lattice(2), feedback=-2, delays={"feedback": delay})
    assert stability(net, 0).verdict == "oscillating"
    assert settle(net.replace(feedback=-0.5), 0).state == pytest.approx(0.2, rel=1e-8)


def test_chaos_has_no_period():
    found = stability(chua_yang(CHAOS), 0, x0=0.1).oscillation
    assert found.period is None
    assert (found.amplitude > 0.5).all()
