"""The open process design kits: where their model files are, and which devices to use."""

import collections
import os
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cnnsim.io.atomic import PathLike
from cnnsim.io.parsing import known
from cnnsim.spice.corners import Files
from cnnsim.spice.library import Library, absolute_path
from cnnsim.spice.models import Models


class _Kit(NamedTuple):
    #: The folder that an installer makes. It is searched before the process's other variants.
    folder: str
    #: Where the model files can be, relative to each folder that is searched, in order of preference.
    places: tuple[str, ...]
    #: The files and their typical sections. The search looks for the last file.
    files: tuple[tuple[str, str | None], ...]
    devices: dict[str, str]
    supply: float
    scale: float = 1.0
    osdi: tuple[str, ...] = ()


_KITS = {
    # The continuous models are valid at any size, and load in a second where the binned ones take 20.
    "sky130": _Kit(
        "sky130A",
        (
            "libs.tech/combined/continuous",
            "combined/continuous",
            "combined_models/continuous",
            "continuous",
            "libs.tech/combined",
            ".",
        ),
        (("sky130.lib.spice", "tt"),),
        {"nmos": "nfet_01v8", "pmos": "pfet_01v8", "npn": "npn_05v5_w1p00l1p00"},
        supply=1.8,
        scale=1e-6,
    ),
    "gf180mcu": _Kit(
        "gf180mcuD",
        (".",),
        (("design.ngspice", None), ("sm141064.ngspice", "typical"), ("sm141064.ngspice", "bjt_typical")),
        {"nmos": "nfet_03v3", "pmos": "pfet_03v3", "npn": "npn_10p00x10p00"},
        supply=3.3,
    ),
    "ihp-sg13g2": _Kit(
        "ihp-sg13g2",
        ("ngspice/models", "."),
        (("cornerMOShv.lib", "mos_tt"), ("cornerMOSlv.lib", "mos_tt"), ("cornerHBT.lib", "hbt_typ")),
        {"nmos": "sg13_hv_nmos", "pmos": "sg13_hv_pmos", "npn": "npn13g2"},
        supply=3.3,
        osdi=("psp103",),
    ),
}
PDK_NAMES = tuple(_KITS)
#: GF180MCU renamed its devices. Either name works with either release.
_RENAMED = {
    "nmos_3p3": "nfet_03v3",
    "pmos_3p3": "pfet_03v3",
    "nmos_6p0": "nfet_06v0",
    "pmos_6p0": "pfet_06v0",
    "nmos_6p0_nat": "nfet_06v0_nvt",
    "vnpn_10x10": "npn_10p00x10p00",
    "vnpn_5x5": "npn_05p00x05p00",
}
_OTHER_NAME = _RENAMED | {new: old for old, new in _RENAMED.items()}
#: Folders of layouts and of other simulators' models, which hold nearly all of a PDK's files.
_SKIPPED = {"libs.ref", "libs.doc", "libs.qa", "cells", "klayout", "magic", "xschem", "xyce", "__pycache__"}
_OVERRIDES = ("nmos", "pmos", "npn", "supply", "scale", "grid", "parameters", "mismatch", "osdi")
_MOST_FOLDERS = 20_000


def pdk(name: str, root: PathLike | None = None, **overrides: Any) -> Models:
    """Find an open process design kit, and return its `Models` at the typical corner, with mismatch off.

    Parameters
    ----------
    name
        ``"sky130"`` (1.8 V devices), ``"gf180mcu"`` (3.3 V) or ``"ihp-sg13g2"`` (3.3 V).
    root
        Any folder above the model files; by default ``$PDK_ROOT``.
    **overrides
        Keywords of `Models`, such as ``nmos``, ``pmos`` and ``supply`` to choose other devices.

    Raises
    ------
    ValueError
        If the PDK's files are not found, or IHP's Verilog-A module has not been compiled.
    """
    kit = _KITS[name := known(str(name), _KITS, "PDK")]
    if wrong := sorted(set(overrides) - set(_OVERRIDES)):
        raise ValueError(
            f"pdk: cannot override {wrong[0]}; expected one of {', '.join(_OVERRIDES)}. "
            "Choose a corner as in pdk(...).at('ss')"
        )
    folder = _model_folder(name, root)
    files = [(folder / file, section) for file, section in kit.files]
    options = {**kit.devices, "supply": kit.supply, "scale": kit.scale, **overrides}
    defined = Library.read_all(files).subcircuits
    for kind in kit.devices:
        options[kind] = installed_name(str(options[kind]), defined) or options[kind]
    if "osdi" not in options:
        options["osdi"] = [_compiled(module, folder) for module in kit.osdi]
    models = Models(files, pdk=name, **options)
    # The statistics are off, unless the caller's own parameters switch them on.
    fixed = models.typical()
    return replace(fixed, parameters=dict(fixed.parameters) | dict(models.parameters))


def deterministic_models(given: Models | PathLike | None) -> Models:
    """The models with their statistics off. Models in which the user has switched them on are refused."""
    if isinstance(given, str) and given.lower() in PDK_NAMES and not Path(given).is_file():
        raise ValueError(f"models: {given!r} is the name of a PDK, not a file; pass spice.pdk({given!r})")
    models = given if isinstance(given, Models) else Models(given)
    without = models.without_statistics()
    if without.files != models.files or not set(models.parameters) <= set(without.parameters):
        raise ValueError(
            "models: their statistics are on, so every run would be a different chip; pass them without, and "
            "choose a chip with spice.design(...).at(seed=...)"
        )
    return without


def installed_name(device: str, defined: Container[str]) -> str | None:
    """The name that `device` has among those that a release of a PDK has `defined`, if any."""
    given = device.lower()
    spellings = (given, f"sky130_fd_pr__{given}", _OTHER_NAME.get(given, given))
    return next((spelling for spelling in spellings if spelling in defined), None)


def same_device(first: str, second: str) -> bool:
    """Whether two names stand for one device, in any release of a PDK."""
    return second.lower() in (first.lower(), _OTHER_NAME.get(first.lower()))


def portable_record(record: dict[str, Any], files: Files) -> dict[str, Any]:
    """The record of a PDK's models, without the paths that `pdk` can find by itself."""
    folder, root = files[0][0].parent, os.environ.get("PDK_ROOT")
    record = record | {"sections": [section for _, section in files]}
    if record["osdi"] == [str(_module_path(module, folder)) for module in _KITS[record["pdk"]].osdi]:
        del record["osdi"]
    if not (root and folder.is_relative_to(absolute_path(root))):
        record["root"] = str(folder)
    return record


def restore_models(sections: list[str | None], root: str | None = None, **options: Any) -> Models:
    """The models of a `portable_record`: from its folder if that exists, or else from ``$PDK_ROOT``."""
    models = pdk(options.pop("pdk"), root if root and Path(root).is_dir() else None, **options)
    files = [(path, section) for (path, _), section in zip(models.files, sections, strict=True)]
    return replace(models, path=files, section=None)


def _model_folder(name: str, root: PathLike | None) -> Path:
    """The folder of model files nearest to `root`, so that an installer's link to one version is used."""
    kit, given = _KITS[name], root or os.environ.get("PDK_ROOT")
    if not given:
        raise ValueError(
            f"cannot find the PDK {name}: PDK_ROOT is not set; set it, or pass root=, to a folder above "
            f"{kit.files[-1][0]}"
        )
    top = absolute_path(given)
    where = repr(str(top)) + ("" if root else " ($PDK_ROOT)")
    if not top.is_dir():
        raise ValueError(f"cannot find the PDK {name}: {where} is not a folder")
    others = set()
    for count, (folder, files) in enumerate(_folders(top, kit.folder)):
        for place in kit.places:
            # Path.is_file would raise in a folder that the user may not read.
            if os.path.isfile(folder / place / kit.files[-1][0]):  # noqa: PTH113
                return folder / place
        others |= {other for other in _KITS if _KITS[other].files[-1][0] in files}
        if count == _MOST_FOLDERS:
            where = f"the first {count:,} folders of {where}"
            break
    raise ValueError(
        f"cannot find the PDK {name}: there is no {kit.files[-1][0]} under {where}, which has "
        f"{', '.join(sorted(others)) or 'no PDK that cnnsim knows'}; install it there, or pass another root="
    )


def _folders(top: Path, preferred: str) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under `top` with its files, breadth first. Links are followed once."""
    queue, seen = collections.deque([top]), set()
    while queue:
        folder = queue.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        _, names, files = next(os.walk(folder), ("", [], []))
        yield folder, files
        wanted = (name for name in names if name not in _SKIPPED and name != ".git")
        queue.extend(folder / name for name in sorted(wanted, key=lambda name: (name != preferred, name)))


def _module_path(module: str, models: Path) -> Path:
    """The path of a compiled Verilog-A module, as IHP's instructions place it."""
    return models.parent / "osdi" / f"{module}.osdi"


def _compiled(module: str, models: Path) -> Path:
    target = _module_path(module, models)
    if not target.is_file():
        sources = [
            base / module / f"{module}.va" for base in (models.parent / "va", models.parents[1] / "verilog-a")
        ]
        source = next((path for path in sources if path.is_file()), f"{module}.va")
        raise ValueError(
            f"the MOSFETs of ihp-sg13g2 are written in Verilog-A, and the compiled module {str(target)!r} is "
            f"missing; make its folder and run `openvaf-r {source} -o {target}`, or pass osdi=[...]. "
            "Running it needs ngspice 44 or later"
        )
    return target
