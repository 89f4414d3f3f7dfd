"""The PyTorch module against a loop of Euler steps, and the JAX rate against one that is written by hand.

Each takes a loss of a 3×3 shunting transient and its gradient. The errors are those of the slopes by the
kernel, as a share of their peak.
"""

import functools

import diffrax
import numpy as np
import torch

import cnnsim
from benchmarks.gradients import DECAY, END, diffrax_gradient, handwritten_rate
from benchmarks.timing import error, header, race, race_header, row, seconds, show
from cnnsim import learn

KERNEL = np.random.default_rng(0).random((3, 3)) / 4


def task(side, batch):
    """A network, and a batch of inputs and of targets."""
    net = cnnsim.Network(cnnsim.Shunting(DECAY), cnnsim.Lattice((side, side)), inhibition=KERNEL)
    inputs = np.array([cnnsim.sample_image()[100 + k :][:side, 200 : 200 + side] for k in range(batch)])
    return net, inputs, np.random.default_rng(0).random(inputs.shape)


def euler_gradient(inputs, targets, steps):
    """In single precision, which is PyTorch's default."""
    kernel = torch.tensor(KERNEL, dtype=torch.float32, requires_grad=True)
    x, count = torch.zeros_like(inputs), len(inputs)
    for _ in range(steps):
        # With the batch as the channels, the convolution is several times as fast.
        padded = torch.nn.functional.pad(x, (1, 1, 1, 1), mode="replicate")
        total = torch.nn.functional.conv2d(padded, kernel.expand(count, 1, 3, 3), groups=count)
        x = x + END / steps * (inputs - (DECAY + total) * x)
    return torch.autograd.grad(torch.nn.functional.mse_loss(x, targets), kernel)[0]


def compare_torch(side, batch):
    net, *arrays = task(side, batch)
    inputs, targets = (torch.tensor(array, dtype=torch.float32) for array in arrays)
    layer = functools.cache(lambda rtol: learn.torch_module(net, t_end=END, rtol=rtol))

    def ours(rtol):
        loss = torch.nn.functional.mse_loss(layer(rtol)(inputs), targets)
        return torch.autograd.grad(loss, layer(rtol).values["inhibition"])[0]

    exact = learn.gradient(net, *arrays, END, free="inhibition", rtol=1e-10)[1]["inhibition"]
    for steps in (25, 250):
        peer = {f"{steps} Euler steps": functools.partial(euler_gradient, inputs, targets, steps)}
        race(f"{batch} of {side}²", ours, peer, exact)


def compare_jax(side):
    net, (u,), (target,) = task(side, 1)
    rate, values = learn.jax_rate(net), (KERNEL, DECAY, u, np.zeros(u.shape))

    def printed_rate(t, x, args):
        return rate(t, x, dict(zip(("inhibition", "decay", "input"), args, strict=True)))

    by_hand, printed = (
        diffrax_gradient(values, target, diffrax.RecursiveCheckpointAdjoint(64), 4096, field)
        for field in (handwritten_rate, printed_rate)
    )
    difference = error(printed()[0], np.asarray(by_hand()[0]))
    theirs, mine = seconds(by_hand, printed)
    row(f"{side}²", show(theirs), show(mine), f"{theirs / mine:.2f}×", f"{difference:.0e}")


def main():
    race_header()
    for side, batch in ((8, 1), (8, 32), (64, 8), (256, 1), (256, 8)):
        compare_torch(side, batch)
    print()
    header("Gradient in diffrax", "Rate by hand", "jax_rate", "Ratio", "Difference")
    for side in (8, 64, 256):
        compare_jax(side)
