"""What the calls of `benchmarks.calls` are given, at any size."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

import cnnsim
from benchmarks.timing import RING8


def array(shape, cell=None, boundary="reflect", **couplings):
    """A network, shunting unless `cell` says otherwise, and a random input."""
    kernel = np.ones((3,) * len(shape)) / 3 ** len(shape)
    couplings = couplings or {"inhibition": RING8 if len(shape) == 2 else kernel}
    net = cnnsim.Network(cell or cnnsim.Shunting(0.1), cnnsim.Lattice(shape, boundary), **couplings)
    return net, np.random.default_rng(0).random(shape)


@dataclass
class Inputs:
    """Arrays and pictures of about `n` cells, each made when it is first asked for."""

    n: int
    folder: Path

    @property
    def shape(self):
        side = round(self.n**0.5)
        return side, round(self.n / side)

    @cached_property
    def problem(self):
        return array(self.shape)

    @property
    def net(self):
        return self.problem[0]

    @property
    def u(self):
        return self.problem[1]

    @cached_property
    def run(self):
        return cnnsim.simulate(*self.problem, 5)

    @property
    def rest(self):
        return cnnsim.settle(*self.problem).output

    @property
    def chip(self):
        return cnnsim.hardware.fabricate(self.net, {"inhibition": 0.05}, seed=0)

    @property
    def bistable(self):
        net, u = array(self.shape, cnnsim.ChuaYang(-0.1), feedback=RING8 + np.pad([[1.5]], 1), control=1)
        return net, u - 0.5

    @property
    def membrane(self):
        return cnnsim.to_membrane(*self.problem, v_scale=0.01)

    @property
    def pair(self):
        """Two cells that compete, and their input."""
        return array((2,), cnnsim.Shunting(1, "x**2"), cnnsim.Clamp(), inhibition=[1, 0, 1])[0], 10

    @cached_property
    def design(self):
        return cnnsim.spice.design(self.net, (0, 1), circuit="triode")

    @property
    def characterised(self):
        """The design, once its tables are in the cache."""
        cnnsim.spice.characterise(self.design)
        return self.design

    @cached_property
    def scene(self):
        return cnnsim.metrics.polygons(self.shape)

    @cached_property
    def image(self):
        return cnnsim.metrics.noisy(self.scene.image, "speckle", looks=16, seed=0)

    @cached_property
    def maps(self):
        """The edges found, and the true ones."""
        return cnnsim.edges.detect(self.image), self.scene.truth

    @cached_property
    def strengths(self):
        return cnnsim.edges.detector("sobel").strength(self.image), self.scene.truth

    @property
    def enhanced(self):
        scene = cnnsim.metrics.step(self.shape).image
        return cnnsim.edges.enhance(scene), scene

    @cached_property
    def blobs(self):
        return ndimage.gaussian_filter(self.u, 3) > 0.5

    def frames(self, interpolation):
        return cnnsim.Frames(np.arange(5), np.random.default_rng(0).random((5, *self.shape)), interpolation)

    def file(self, name):
        """The path of the design, the run (.npz), a study (.toml), a waveform (.txt) or the input."""
        path = self.folder / name
        match path.suffix:
            case ".npz" if path.stem == "design":
                self.design.save(path)
            case ".npz":
                self.run.save(path)
            case ".toml":
                path.write_text(
                    f'version = 1\ncell.type = "shunting"\n[input]\nfile = "{self.file("u.png").name}"\n'
                )
            case ".txt":
                t = np.linspace(0, 5, self.n)
                np.savetxt(path, np.c_[t, np.tanh(t)])
            case ".csv":
                np.savetxt(path, self.u, delimiter=",")
            case _:
                cnnsim.write_image(path, self.u)
        return path
