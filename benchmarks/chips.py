"""1,000 chips of 32² with 2% mismatch on every weight, to t = 5; the result is each cell's mean and spread.

The peer is handed its weights. cnnsim's time includes drawing them, and judging every chip's edge map.
"""

import jax
import jax.numpy as jnp
import numpy as np

import cnnsim
from benchmarks import peers
from benchmarks.timing import RING8, race, race_header

RUNS, MISMATCH = 1000, {"inhibition": 0.02}


def main():
    u = np.random.default_rng(0).random((32, 32))
    net = cnnsim.Network(cnnsim.Shunting(0.1), cnnsim.Lattice(u.shape), inhibition=RING8)
    chips = (cnnsim.hardware.fabricate(net, MISMATCH, seed=(0, k)) for k in range(RUNS))
    weights = np.array([chip.weights["inhibition"].values.reshape(8, 32, 32) for chip in chips])

    def ours(rtol):
        study = cnnsim.hardware.monte_carlo(net, u, MISMATCH, runs=RUNS, t_end=5, rtol=rtol)
        return np.array([study.mean, study.std])

    def peer(mapping):
        def over(solve):
            def study(u, weights):
                states = mapping(lambda w: solve(u, w)[0], weights)
                return jnp.stack([states.mean(axis=0), states.std(axis=0, ddof=1)])

            return study

        return peers.diffrax_solve(
            lambda x, u, w: u - (0.1 + peers.correlate(x, RING8, w)) * x, u, [5.0], weights, over=over
        )

    rivals = {
        "diffrax, vmap": peer(lambda f, w: jax.vmap(f)(w)),
        "diffrax, lax.map": peer(jax.lax.map),
        "diffrax, lax.map in batches": peer(lambda f, w: jax.lax.map(f, w, batch_size=50)),
    }
    race_header()
    race("1,000 chips of 32²", ours, rivals, reference=np.asarray(rivals["diffrax, lax.map"](1e-11)))
