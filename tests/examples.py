"""Cells and networks that several test files use."""

from dataclasses import dataclass

import numpy as np
import sympy

import cnnsim

RING8 = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8
RING4 = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4
PAIR = np.array([[0, 1], [1, 0]])
ONE_WAY_RING = np.roll(np.eye(3), 1, axis=0)
CYCLE = [[2, -2], [2, 2]]
CHAOS = [[1.25, -3.2, -3.2], [-3.2, 1.1, -4.4], [-3.2, 4.4, 1]]


@dataclass(frozen=True)
class Adapting(cnnsim.Cell):
    """A shunting cell with a slow second state and a cubic leak."""

    slowness: float = 0.5

    states = ("v", "w")
    couplings = ("inhibition",)

    def rate(self, v, w, u, inhibition):
        return u - v - v**3 / 3 - w - inhibition * v, self.slowness * (v - w)


def shunting(weights, decay=1.0, activation="linear"):
    return cnnsim.Network.from_matrices(cnnsim.Shunting(decay, activation), inhibition=weights)


def chua_yang(weights, bias=0.0):
    return cnnsim.Network.from_matrices(cnnsim.ChuaYang(bias), feedback=weights)


def array(shape, kernel=RING8, decay=0.1, activation="linear", boundary="reflect"):
    cell = cnnsim.Shunting(decay, activation)
    return cnnsim.Network(cell, cnnsim.Lattice(shape, boundary), inhibition=kernel)


def gap(found, expected):
    """The largest difference, as a share of the expected peak."""
    assert np.shape(found) == np.shape(expected)
    return np.abs(found - expected).max() / np.abs(expected).max()


@dataclass(frozen=True)
class Brusselator(cnnsim.Cell):
    """Its uniform equilibrium is (a, b / a)."""

    a: float = 3.0
    b: float = 6.0

    states = ("v", "w")
    couplings = ("spread_v", "spread_w")

    def rate(self, v, w, spread_v, spread_w):
        return self.a - (self.b + 1) * v + v**2 * w + spread_v, self.b * v - v**2 * w + spread_w

    def send(self, v, w):
        return v, w


def brusselator(shape, b, boundary="reflect", diffusion=(1, 8)):
    laplacian = np.array([1, -2, 1]) if np.ndim(shape) == 0 else np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
    spread_v, spread_w = (d * laplacian for d in diffusion)
    return cnnsim.Network(
        Brusselator(b=b), cnnsim.Lattice(shape, boundary), spread_v=spread_v, spread_w=spread_w
    )


def dispersion(b, squares, diffusion=(1, 8)):
    """The Brusselator's eigenvalues for modes that the Laplacian multiplies by -`squares`."""
    return np.linalg.eigvals([[b - 1, 9], [-b, -9]] - np.multiply.outer(squares, np.diag(diffusion)))


@dataclass(frozen=True)
class Kuramoto(cnnsim.Cell):
    """dθ/dt = u + Σ K sin(θ_j - θ) - pull cos θ"""

    pull: float = 0.0
    states = angles = ("theta",)
    couplings = ("sines", "cosines")

    def rate(self, theta, u, sines, cosines):
        return u + (sines - self.pull) * sympy.cos(theta) - cosines * sympy.sin(theta)

    def send(self, theta):
        return sympy.sin(theta), sympy.cos(theta)


def almost_periodic(delay):
    shift = np.arange(9).reshape(3, 3)
    cell = cnnsim.Shunting(
        decay=cnnsim.Signal("1.5 + abs(sin(sqrt(2)*t + shift))/2", shift=shift), activation="tanh"
    )
    weights = RING8 * cnnsim.Signal("1 + cos(t)/4 + sin(sqrt(3)*t)/4")
    net = cnnsim.Network(cell, cnnsim.Lattice((3, 3)), inhibition=weights, delays={"inhibition": delay})
    u = cnnsim.Signal("1 + sin(t + shift)/2 + cos(pi*t)/4", shift=shift)
    return net, u, {"history": lambda t: 0.5 + 0.3 * np.cos(2 * t + shift)}


@dataclass(frozen=True)
class Lagging(cnnsim.Cell):
    """An integrator of its neighbours' outputs. With a weight of -1, a delay above π/2 makes it oscillate."""

    couplings = ("feedback",)

    def rate(self, feedback):
        return feedback

    def output(self, x):
        return cnnsim.activate("tanh", x)
