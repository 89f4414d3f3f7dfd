"""Brings a picture, a study or a template into a setting of the explorer."""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim import templates
from cnnsim.interactive.runs import affordable, duration
from cnnsim.interactive.setting import Setting
from cnnsim.io.arrays import is_image, read_array
from cnnsim.io.images import sample_image
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.study.assembly import read_study
from cnnsim.templates.template import Template

#: The processor time that may go into choosing the length of a new run.
SECONDS = 1.0
_TEMPLATE_FILES = (".tem", ".json")
# The photographer's face and camera.
_SAMPLE_WINDOW = (slice(120, 184), slice(220, 284))


def opened(net: Network, input: Any, x0: Any, t_end: float | None, activations: Any) -> Setting:
    """The setting for the arguments of `explore`. By default its run lasts until it is about at rest."""
    setting = Setting.of(net, input, x0, 1.0 if t_end is None else t_end, activations)
    return _with_default_length(setting) if t_end is None else setting


def fitted(setting: Setting, seconds: float) -> Setting:
    """`setting` with the length of run that `duration` finds within `seconds`."""
    return setting.replace(t_end=duration(setting.network, setting.input, setting.x0, seconds))


def _with_default_length(setting: Setting) -> Setting:
    t_end = fitted(setting, SECONDS).t_end
    return setting.replace(t_end=affordable(setting.network, setting.input, setting.x0, t_end))


def load_file(setting: Setting, path: Path, as_start: bool = False) -> Setting:
    """Load a study, a template, or a picture or array. The last becomes the input, or the start."""
    suffix = path.suffix.lower()
    if suffix in _TEMPLATE_FILES or (suffix == ".toml" and _is_template(path)):
        return load_template(setting, templates.load(path))
    if suffix == ".toml":
        study = read_study(path)
        return opened(study.network, study.input, study.x0, study.t_end, setting.activations)
    values = read_array(path, signed=setting.base.cell.binary)
    if is_image(path) and not setting.base.cell.binary:
        # White takes the place of the largest present value, which keeps the network in its units.
        present = setting.start if as_start else _first_input(setting)
        values = values * (np.abs(present).max() or 1)
    return setting.with_start(values) if as_start else _with_picture(setting, values)


def _is_template(path: Path) -> bool:
    try:
        return "cell" not in tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        # The reader of studies says what is wrong.
        return False


def _first_input(setting: Setting) -> Array:
    return np.asarray(setting.input(0.0) if callable(setting.input) else setting.input)


def load_template(setting: Setting, template: Template) -> Setting:
    """Apply `template` to the present picture, or to a sample if the input is no picture."""
    template.require(bias=None, frozen=None)
    picture = _first_input(setting)
    if picture.ndim != 2 or not (setting.base.cell.binary and np.abs(picture).max() <= 1):
        picture = picture if picture.ndim == 2 and np.ptp(picture) else sample_image()[_SAMPLE_WINDOW]
        picture = 1 - 2 * (picture - picture.min()) / np.ptp(picture)
    net = template.network(picture.shape)
    return opened(net, picture, _start(template, picture), None, setting.activations).replace(
        template=template
    )


def _start(template: Template, picture: Array) -> Any:
    """The template's start. One that needs a second picture gets the first, until the user loads another."""
    return template.start(picture, picture if template.initial == "given" else None)


def _with_picture(setting: Setting, picture: Array) -> Setting:
    """`setting` with `picture` as its input. A uniform lattice takes the picture's size."""
    net, x0 = setting.base, setting.x0
    if picture.shape not in (net.shape, net.topology.layout):
        kernels = {n: w.kernel for n, w in net.weights.items() if isinstance(w, Stencil) and w.uniform}
        uniform = len(kernels) == len(net.weights) and not any(value.ndim for value in net.parameters)
        if not (isinstance(net.topology, Lattice) and uniform and picture.ndim == len(net.shape)):
            raise ValueError(
                f"the file has the shape {picture.shape}, and this network {net.shape}; only a lattice of "
                "equal cells takes another size, so load a template or a study first"
            )
        cells = None if x0 is None else x0.reshape(net.size, -1)
        x0 = cells[0].squeeze() if cells is not None and (cells == cells[0]).all() else None
        net = Network(net.cell, Lattice(picture.shape, net.topology.boundary), **kernels)
    if setting.template:
        x0 = _start(setting.template, picture)
    return _with_default_length(setting.replace(base=net, x0=None).with_input(picture).with_start(x0))
