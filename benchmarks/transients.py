"""Transients from rest to t = 5, on random inputs between 0 and 1."""

import diffrax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage, sparse

import cnnsim
from benchmarks import peers
from benchmarks.timing import RING8, race, race_header

END, DECAY = [5.0], 0.1
rng = np.random.default_rng(0)


def against(work, net, u, rivals, times=END, tight=1e-10, judge=None):
    def ours(rtol):
        return cnnsim.simulate(net, u, times[-1], t_eval=times, rtol=rtol).state

    race(work, ours, rivals, reference=np.asarray((judge or next(iter(rivals.values())))(tight)))


def shunting(side, kernel=RING8, activation="linear", decay=DECAY):
    cell = cnnsim.Shunting(decay, activation)
    return cnnsim.Network(cell, cnnsim.Lattice((side, side)), inhibition=kernel), rng.random((side, side))


def with_diffrax(work, side, kernel=RING8, activation="linear", times=END):
    net, u = shunting(side, kernel, activation)
    f = {"linear": lambda x: x, "tanh": jnp.tanh}[activation]
    peer = peers.diffrax_solve(lambda x, u: u - (DECAY + peers.correlate(f(x), kernel)) * x, u, times)
    against(work, net, u, {"diffrax": peer}, times)


def plain_scipy(u):
    return peers.solve_ivp(lambda x, u: u - (DECAY + ndimage.correlate(x, RING8)) * x, u, END)


def with_scipy():
    net, u = shunting(512)
    against("Shunting 3×3, 512²", net, u, {"solve_ivp + ndimage": plain_scipy(u)})


def with_ngspice():
    net, u = shunting(32)
    deck = cnnsim.spice.netlist(net, u, END[0])
    deck.options["reltol"] = peers.RTOL
    against("Shunting 3×3, 32²", net, u, {"ngspice": lambda: deck.run(END).state}, judge=plain_scipy(u))


def radius_five():
    kernel = rng.random((11, 11))
    kernel[5, 5] = 0
    with_diffrax("Radius 5, 512²", 512, kernel / kernel.sum())


def per_cell_weights():
    kernels = RING8 * rng.uniform(0.5, 1.5, (512, 512, 3, 3))
    net, u = shunting(512, kernels)
    planes = [kernels[:, :, i, j] for i, j in np.argwhere(RING8)]
    peer = peers.diffrax_solve(
        lambda x, u, *w: u - (DECAY + peers.correlate(x, RING8, w)) * x, u, END, *planes
    )
    against("Per-cell weights, 512²", net, u, {"diffrax": peer})


def chua_yang():
    feedback = np.array([[0, 0.25, 0], [0.25, 1.5, 0.25], [0, 0.25, 0]])
    control, u = 4 * (np.pad([[1.0]], 1) - RING8), rng.uniform(-1, 1, (512, 512))
    net = cnnsim.Network(cnnsim.ChuaYang(-0.5), cnnsim.Lattice(u.shape), feedback=feedback, control=control)
    rivals = {
        f"diffrax, {solver.__name__}": peers.diffrax_solve(
            lambda x, drive: drive - x + peers.correlate(jnp.clip(x, -1, 1), feedback),
            u,
            END,
            solver=solver,
            prepare=lambda u: peers.correlate(u, control) - 0.5,
        )
        for solver in (diffrax.Bosh3, diffrax.Tsit5)
    }
    against("Chua-Yang, 512²", net, u, rivals, tight=1e-9)


def graph(size=100_000, degree=8):
    sources = rng.integers(size, size=(size, degree), dtype=np.int32)
    weights, u = rng.random((size, degree)) / 4, rng.random(size)
    starts = np.arange(size + 1, dtype=np.int32) * degree
    matrix = sparse.csr_array((weights.ravel(), sources.ravel(), starts), (size, size))
    net = cnnsim.Network.from_matrices(cnnsim.Shunting(DECAY), inhibition=matrix)

    def by_column(x, u, j, w):
        return u - (DECAY + sum(w[k] * x.at[j[k]].get(mode="promise_in_bounds") for k in range(degree))) * x

    rivals = {
        "diffrax": peers.diffrax_solve(by_column, u, END, sources.T.astype(np.uint32), weights.T),
        "diffrax, one gather": peers.diffrax_solve(
            lambda x, u, j, w: u - (DECAY + (w * x[j]).sum(axis=1)) * x, u, END, sources, weights
        ),
        "solve_ivp + sparse": peers.solve_ivp(lambda x, u: u - (DECAY + matrix @ x) * x, u, END),
    }
    against("Random graph, 10⁵ cells", net, u, rivals)


def stiff(work, decay, strength=1):
    net, u = shunting(128, strength * RING8, decay=decay)
    u, matrix = u * (decay + strength - 1), net.matrix("inhibition")

    def jacobian(t, x):
        return (-sparse.diags_array(decay.ravel() + matrix @ x) - sparse.diags_array(x) @ matrix).tocsc()

    def rate(x, u):
        return u - (decay + ndimage.correlate(x, strength * RING8)) * x

    peer = peers.solve_ivp(rate, u, END, method="BDF", jac=jacobian)
    against(work, net, u, {"solve_ivp BDF": peer}, tight=1e-9)


def main():
    race_header()
    with_diffrax("Shunting 3×3, 512²", 512)
    with_diffrax("Shunting 3×3, 2048²", 2048)
    with_diffrax("Shunting 3×3, 32²", 32)
    with_scipy()
    with_ngspice()
    with_diffrax("Shunting 3×3, 512², 101 frames", 512, times=np.linspace(0, 5, 101))
    radius_five()
    with_diffrax("tanh activation, 512²", 512, activation="tanh")
    per_cell_weights()
    chua_yang()
    graph()
    stiff("Stiff, decays 1e4 apart, 128²", 10 ** rng.uniform(0, 4, (128, 128)))
    stiff("Stiff, decays 1e8 apart, 128²", 10 ** rng.uniform(0, 8, (128, 128)))
    stiff("Stiff in its inhibition (1e4), 128²", np.ones((128, 128)), strength=1e4)
