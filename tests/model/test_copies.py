import numpy as np
import pytest
from examples import PAIR, RING4, Adapting, gap, shunting

import cnnsim
from cnnsim.model.transforms import join, join_values


def membrane(shape, kernel, boundary, **fields):
    return cnnsim.Network(cnnsim.Membrane(**fields), cnnsim.Lattice(shape, boundary), inhibition=kernel)


@pytest.mark.parametrize("method", ["auto", "RK45"])
def test_joined_networks_run_as_they_do_apart(method):
    first = membrane(4, [2e-6, 0, 1e-6], 0.03, v_scale=0.01)
    second = membrane((2, 3), RING4 * 1e-6, 0.92, v_rest=0.9, v_scale=0.05, leak=[[1e-6], [3e-6]])
    nets = [first, second, first, membrane(3, [1e-6, 0, 0], "wrap")]
    inputs = [1e-8, 2e-8, np.arange(4) * 1e-8, 3e-8]

    def end(net, input):
        return net.pack(cnnsim.simulate(net, input, 2e-6, method=method, rtol=1e-9).state[-1])

    apart = np.hstack([end(net, input) for net, input in zip(nets, inputs, strict=True)])
    assert gap(end(join(nets), join_values(nets, inputs)), apart) < 1e-7


def test_joined_clamps_keep_their_own_parameters_when_settling():
    nets = [membrane(3, [1e-6, 0, 1e-6], 0.02, v_scale=scale) for scale in (0.01, 0.04)]
    apart = np.concatenate([cnnsim.settle(net, 1e-8).state for net in nets])
    assert gap(cnnsim.settle(join(nets), 1e-8).state, apart) < 1e-7


def test_different_equations_are_refused():
    with pytest.raises(ValueError, match="different equations"):
        join([shunting(PAIR), cnnsim.Network.from_matrices(Adapting(), inhibition=PAIR)])
    with pytest.raises(ValueError, match="at least one"):
        join([])
