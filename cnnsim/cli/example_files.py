"""Read the pairs of inputs and targets for ``cnnsim learn``."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cnnsim.io.arrays import as_read, is_image, read_stored
from cnnsim.io.reading import check_size
from cnnsim.model.values import Array
from cnnsim.templates import pictures

_ARRAYS = (".npy", ".npz", ".mat", ".csv", ".tsv", ".txt")


def paired_files(inputs: Path, targets: Path) -> tuple[list[Path], list[Path]]:
    """Return two files, or the files of two folders, paired by name or else by the numbers in the names."""
    for path in (inputs, targets):
        if not path.exists():
            raise ValueError(f"{path}: there is no such file or folder")
    if inputs.samefile(targets):
        raise ValueError(f"{inputs}: is given as both INPUTS and TARGETS; keep them apart")
    if inputs.is_dir() != targets.is_dir():
        raise ValueError(f"{inputs} and {targets}: give two folders, or two files")
    if not inputs.is_dir():
        return [inputs], [targets]
    lists = [_files(inputs), _files(targets)]
    problems = {key: _unpaired(key, *lists) + _unpaired(key, *lists[::-1]) for key in (_name, _numbers)}
    key = min(problems, key=lambda key: len(problems[key]))
    if problems[key]:
        file, count, folder = problems[key][0]
        raise ValueError(
            f"{file}: has {count or 'no'} partner{'s' * (count > 1)} in {folder}; give each input "
            "and its target the same name, or the same number in their names"
        )
    partners = {key(file): file for file in lists[1]}
    return lists[0], [partners[key(file)] for file in lists[0]]


def _unpaired(
    key: Callable[[Path], object], files: list[Path], others: list[Path]
) -> list[tuple[Path, int, Path]]:
    """Return each file that has not exactly one partner among the `others`, their count and their folder."""
    counts = Counter(map(key, others))
    return [(file, counts[key(file)], others[0].parent) for file in files if counts[key(file)] != 1]


def _name(file: Path) -> object:
    return file.stem.casefold()


def _numbers(file: Path) -> object:
    return tuple(map(int, re.findall(r"\d+", file.stem))) or _name(file)


def _files(folder: Path) -> list[Path]:
    files = [f for f in folder.iterdir() if is_image(f) or f.suffix.lower() in _ARRAYS]
    if not (files := [file for file in files if not file.name.startswith(".")]):
        raise ValueError(f"{folder}: holds no image or array")
    return sorted(
        files, key=lambda file: (list(map(int, re.findall(r"\d+", file.stem))), file.stem.casefold())
    )


def read_examples(files: list[Path], signed: bool, invert: bool, grey: bool) -> Array:
    """Return the arrays in `files` along a first axis. A file with three axes holds several.

    With `signed`, images and masks become -1..1 as for a template; `invert` makes white +1.
    """
    arrays: list[Array] = []
    for file in files:
        array = read_stored(file, signed=signed, masks=signed)
        if signed:
            array = array * (1 - 2 * invert) if is_image(file) else pictures.signed(array, str(file), grey)
        array = as_read(file, array)
        found = list(array) if array.ndim == 3 else [array]
        if found[0].ndim not in (1, 2):
            raise ValueError(f"{file}: expected a line, a picture or a stack of pictures, got {array.shape}")
        if arrays and found[0].shape != arrays[0].shape:
            raise ValueError(
                f"{file}: has the shape {found[0].shape}, but {files[0]} has {arrays[0].shape}; "
                "crop all examples to one size"
            )
        arrays += found
        check_size((len(arrays), *arrays[0].shape))
    return np.array(arrays)
