"""The PyTorch module against PyTorch's own finite differences, and inside a model."""

import copy
import subprocess
import sys

import numpy as np
import pytest
from cases import build

import cnnsim
from cnnsim import Lattice, Network, Shunting, Signal, learn

approx = pytest.approx


@pytest.mark.parametrize("times", [{}, {"t_end": 1.5}, {"t_eval": [0.3, 1]}], ids=str)
@pytest.mark.parametrize(
    "case", [("tanh, per-cell decay", "1-D", "clamp"), ("two states", "directed", "")], ids=" ".join
)
def test_gradcheck(case, times, rng, torch):
    net, u, _ = build(*case, rng)
    module = learn.torch_module(net, [*net.weights, *net.cell.parameters], rtol=1e-10, **times)
    names = [name for name, _ in module.named_parameters()]

    def run(u, x0, *values):
        return torch.func.functional_call(module, dict(zip(names, values, strict=True)), (u, x0))

    x0 = rng.random(net.unpack(net.pack(None)).shape)
    given = [torch.tensor(value, requires_grad=True) for value in (np.array([u, u[::-1]]), x0)]
    assert torch.autograd.gradcheck(run, (*given, *module.parameters()), eps=1e-5, atol=1e-5, nondet_tol=1e-8)


def test_a_batch_of_float32_has_the_outputs_of_simulate(rng, torch):
    net = Network(Shunting(0.3), cnnsim.hexagonal((3, 4)), inhibition=0.2 * Signal("2 + sin(t)"))
    u = torch.rand(2, 3, 3, 4)
    output = learn.torch_module(net, t_eval=[1, 2])(u, x0=0.5)
    assert (output.dtype, output.shape) == (torch.float32, (2, 3, 2, 3, 4))
    expected = cnnsim.simulate(net, u[1, 2].numpy(), 2, x0=0.5, t_eval=[1, 2]).output
    assert output[1, 2].detach().numpy().reshape(2, 12) == approx(expected, rel=1e-5)


def test_it_trains_between_ordinary_layers_from_zero_weights(torch):
    hidden, u = Network(Shunting(0.5), Lattice(8), inhibition=[0.6, 0, 0.2]), torch.rand(3, 1, 8)
    target = torch.tensor(np.array([cnnsim.settle(hidden, 2 * row[0].numpy()).output for row in u])).float()
    gain, layer = torch.nn.Conv1d(1, 1, 1, bias=False), learn.torch_module(hidden.replace(inhibition=[0] * 3))
    torch.nn.init.ones_(gain.weight)
    model = torch.nn.Sequential(gain, torch.nn.ReLU(), layer, torch.nn.Flatten())
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(400):
        optimiser.zero_grad()
        (loss := torch.nn.functional.mse_loss(model(u), target)).backward()
        optimiser.step()
    assert loss.item() < 1e-3
    trained, light = copy.deepcopy(layer).network(), gain(u)[0, 0].detach().numpy()
    assert trained.weights["inhibition"].kernel == approx([0.6, 0, 0.2], abs=0.1)
    assert cnnsim.settle(trained, light).output == approx(model(u)[0].detach().numpy(), rel=1e-5)


def test_a_state_dict_restores_the_trained_network(tmp_path, rng, torch):
    net, u, _ = build("tanh, per-cell decay", "directed", "", rng)
    first, second = (learn.torch_module(net, ["inhibition", "decay"]) for _ in range(2))
    first(torch.tensor(u)).sum().backward()
    torch.optim.SGD(first.parameters(), 0.01).step()
    expected = cnnsim.settle(first.network(), u).output
    assert second(u).detach().numpy() != approx(expected, rel=1e-4)
    torch.save(first.state_dict(), tmp_path / "layer.pt")
    second.load_state_dict(torch.load(tmp_path / "layer.pt", weights_only=True))
    assert list(second.state_dict()) == ["values.inhibition", "values.decay"]
    assert second(u).detach().numpy() == approx(expected, rel=1e-6)


def test_bad_arguments_are_named(torch):
    net = Network(Shunting(), Lattice(3), inhibition=[1, 0, 1])
    module, unlinked = learn.torch_module(net), Network.from_matrices(Shunting(), inhibition=np.zeros((2, 2)))
    for call, message in [
        (lambda: module(torch.ones(3, 2)), r"the network's shape \(3,\) as the last axes"),
        (lambda: module(torch.ones(3), torch.ones(2)), "x0: the shape"),
        (lambda: module(torch.full((3,), torch.nan)), "input"),
        (lambda: learn.torch_module(net, "leak"), "'leak' is none of"),
        (lambda: learn.torch_module(net, "input"), "an argument of each call"),
        (lambda: learn.torch_module(unlinked), "inhibition has no edges"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(("function", "package"), [("torch_module", "torch"), ("jax_rate", "jax")])
def test_a_missing_framework_names_its_extra(function, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"pip install '\.\[{package}\]'"):
        getattr(learn, function)(Network(Shunting(), Lattice(3)))


@pytest.mark.frameworks
def test_learn_imports_neither_framework():
    code = "import sys; from cnnsim.learn import *; sys.exit(bool({'jax', 'torch'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_boolean_picture_is_black_and_white(torch):
    module = learn.torch_module(Network(cnnsim.ChuaYang(), Lattice(2), control=[0.5]))
    assert module(torch.tensor([True, False])).tolist() == approx([0.5, -0.5])
