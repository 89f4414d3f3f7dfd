"""Finds the theses and chapters in this package, and recomputes them."""

import dataclasses
import functools
import importlib
import itertools
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import cnnsim.reproduce
from cnnsim.io import atomic
from cnnsim.io.atomic import PathLike
from cnnsim.io.parsing import known
from cnnsim.reproduce.exhibit import Claim, Exhibit

FORMAT_VERSION = 1
SUMMARY = "reproduction.json"


@dataclass(frozen=True, repr=False)
class Reproduction:
    """The result of `recompute`: the tables and figures of a thesis, by chapter."""

    thesis: str
    chapters: Mapping[int, Sequence[Exhibit]]

    @property
    def exhibits(self) -> list[Exhibit]:
        """The tables and figures of all chapters, in order."""
        return [exhibit for exhibits in self.chapters.values() for exhibit in exhibits]

    @property
    def failures(self) -> list[tuple[Exhibit, Claim]]:
        """The claims of the thesis that do not reproduce."""
        return [(exhibit, claim) for exhibit in self.exhibits for claim in exhibit.claims if not claim.agrees]

    def summary(self) -> dict[str, Any]:
        """Every claim and curve as plain data for JSON. A number that is not finite becomes ``None``."""
        exhibits = [
            {"chapter": chapter, **_plain(exhibit)}
            for chapter, exhibits in self.chapters.items()
            for exhibit in exhibits
        ]
        return {"version": FORMAT_VERSION, "thesis": self.thesis, "exhibits": exhibits}

    def save(self, folder: PathLike) -> list[Path]:
        """Write the `summary` and a figure for each exhibit, and return the paths.

        If that would overwrite a figure that was edited, or that cnnsim did not write, nothing is written.
        """
        writers: atomic.Writers = {}
        for exhibit in self.exhibits:
            stem = "-".join(re.findall(r"[a-z\d]+(?:\.\d+)*", exhibit.source.lower()))
            names = (f"{stem}{f'-{k}' * (k > 1)}.png" for k in itertools.count(1))
            writers[next(name for name in names if name not in writers)] = functools.partial(_draw, exhibit)
        return atomic.save_folder(Path(folder), self.summary(), writers, (), summary=SUMMARY, indent=None)

    def __repr__(self) -> str:
        claims = sum(len(exhibit.claims) for exhibit in self.exhibits)
        return f"Reproduction({self.thesis}: {claims - len(self.failures)} of {claims} claims agree)"


def _draw(exhibit: Exhibit, path: Path) -> None:
    import matplotlib.pyplot as plt

    figure = exhibit.plot()
    figure.savefig(path, dpi=110)
    plt.close(figure)


def check_folder(folder: Path, chapters: Sequence[int] | None) -> None:
    """Raise ``ValueError`` if the figures of `chapters` could overwrite a user's file in `folder`.

    This runs before they are recomputed, so it checks every file that is named like one of their figures.
    """
    numbers = "|".join(map(str, chapters)) if chapters else r"\d+"
    pattern = rf"(?:appendix|eq|equations?|figures?|section|table)-(?:(?:{numbers})\.\d+|[a-z])\b.*"
    names = [file.name for file in folder.resolve().glob("*.png") if re.fullmatch(pattern, file.name)]
    atomic.check_folder(folder, None, sorted(names), summary=SUMMARY)


def theses() -> dict[str, list[int]]:
    """The chapters that can be recomputed, for each thesis."""
    found = {}
    for package in pkgutil.iter_modules(cnnsim.reproduce.__path__):
        if package.ispkg:
            modules = pkgutil.iter_modules(importlib.import_module(f"{__package__}.{package.name}").__path__)
            matches = [re.fullmatch(r"chapter(\d+)", module.name) for module in modules]
            found[package.name] = sorted(int(match[1]) for match in matches if match)
    return found


def recompute(
    thesis: str,
    chapters: int | Sequence[int] | None = None,
    *,
    progress: Callable[[float], None] | None = None,
) -> Reproduction:
    """Recompute the tables and curves of `thesis`, in all its `chapters` by default.

    `theses` lists the names and chapters. `progress` is called with the share of the chapters that is done.
    """
    offered = theses()
    thesis = known(thesis, offered, "thesis")
    wanted = offered[thesis] if chapters is None else np.ravel(chapters).tolist()
    if unknown := [chapter for chapter in wanted if chapter not in offered[thesis]]:
        listed = ", ".join(map(str, offered[thesis]))
        raise ValueError(f"chapter: {unknown[0]!r} of {thesis} is not recomputed; choose from {listed}")
    done = {}
    for chapter in [chapter for chapter in offered[thesis] if chapter in wanted]:
        done[chapter] = list(importlib.import_module(f"{__package__}.{thesis}.chapter{chapter}").exhibits())
        if progress:
            progress(len(done) / len(set(wanted)))
    return Reproduction(thesis, done)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
