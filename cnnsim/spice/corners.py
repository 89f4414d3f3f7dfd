"""Find the sections and parameters of a model library that select a process corner or device mismatch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from cnnsim.spice.library import choices_text, sections

#: Files, each with its section in lower case if it has one.
Files: TypeAlias = tuple[tuple[Path, str | None], ...]

#: The words for each corner in a section's name. IHP's bipolars have a worst and a best case.
_WORDS = {
    "tt": ("tt", "typical", "typ", "nominal", "nom"),
    "ss": ("ss", "slow", "wcs"),
    "ff": ("ff", "fast", "bcs"),
    "fs": ("fs",),
    "sf": ("sf",),
}
#: Words that take the place of a corner in the names of sections with random process variation.
_RANDOM = ("mc", "statistical")
_MISMATCH_ENDINGS = ("_mm", "_mismatch")
#: GF180MCU's and SKY130's parameters that switch on device mismatch, and global process variation.
MISMATCH_SWITCHES = ("sw_stat_mismatch", "mc_mm_switch")
GLOBAL_SWITCHES = ("sw_stat_global", "mc_pr_switch")


def available(files: Files) -> tuple[str, ...]:
    """Which of tt, ss, ff, fs and sf the files have. Files without sections are typical."""
    if not any(section for _, section in files):
        return ("tt",)
    return tuple(corner for corner in _WORDS if any(_section_at(files, k, corner) for k in range(len(files))))


def present(files: Files) -> str:
    """The corner that the files are at, or else the section in which they differ from the typical corner."""
    fixed = without_statistics(files)
    for corner in available(files):
        if _at_corner(files, corner) == fixed:
            return corner
    unusual = [now for now, typical in zip(fixed, _at_corner(files, "tt"), strict=True) if now != typical]
    return next(section for _, section in [*unusual, *fixed] if section)


def at(files: Files, corner: str) -> Files:
    """The files at a corner, or with one of their own sections in place of the typical one."""
    wanted = str(corner).strip().lower()
    wanted = next((name for name, words in _WORDS.items() if wanted in words), wanted)
    if wanted in (usual := available(files)):
        return _at_corner(files, wanted)
    typical = _at_corner(files, "tt")
    having_it = [k for k, (path, section) in enumerate(typical) if section and wanted in sections(path)]
    if not having_it:
        where = ", ".join(dict.fromkeys(repr(str(path)) for path, _ in files)) or "the generic devices"
        names = (name for path, _ in files for name in sections(path) if not _is_random(path, name))
        choices = choices_text(list(dict.fromkeys([*usual, *names])), 20)
        raise ValueError(f"corner: there is no {corner!r:.60} in {where}; {choices}")
    if _is_random(files[having_it[0]][0], wanted):
        raise ValueError(
            f"corner: the section {wanted!r} draws devices at random, and is not a corner; name one such "
            "as 'tt', and ask for mismatch with a design's seed or with Models.with_mismatch()"
        )
    # One file can be loaded twice, as GF180MCU's is for MOSFETs and for bipolars.
    alike = [k for k in having_it if _pattern(typical[k][1]) == _pattern(wanted)] or having_it[:1]
    return tuple((path, wanted if k in alike else section) for k, (path, section) in enumerate(typical))


def without_statistics(files: Files) -> Files:
    """The same corner, in the sections without random variation."""
    fixed = tuple((path, section and _without_ending(path, section)) for path, section in files)
    return tuple(
        (path, _section_at(fixed, k, "tt") or section if section and _is_random(path, section) else section)
        for k, (path, section) in enumerate(fixed)
    )


def with_mismatch(files: Files) -> Files:
    """The same corner, in the sections that add mismatch, where the files have them."""
    return tuple(
        (path, _first_existing(path, [name + end for end in _MISMATCH_ENDINGS if name]) or name)
        for path, name in without_statistics(files)
    )


def _at_corner(files: Files, corner: str) -> Files:
    """Each file at `corner` if it has it, and otherwise typical."""
    return tuple(
        (path, _section_at(files, k, corner) or _section_at(files, k, "tt") or section)
        for k, (path, section) in enumerate(without_statistics(files))
    )


def _section_at(files: Files, k: int, corner: str) -> str | None:
    """The section of file `k` that corresponds to its present one at `corner`, or None."""
    path, section = files[k]
    if not section:
        return None
    section = _without_ending(path, section)
    patterns = [own] if "*" in (own := _pattern(section)) else []
    if not _first_existing(path, _section_names(patterns, "tt")):
        # A section such as SKY130's ll or ss_ll replaces the file's main typical section.
        typical = [_pattern(name) for name in sections(path) if not _is_random(path, name)]
        typical = [name for name in typical if _first_existing(path, _section_names([name], "tt"))]
        main = min(typical, key=len, default="")
        if main not in [_pattern(other) for file, other in files if file == path]:
            patterns.append(main)
    names = _section_names(patterns, corner)
    return section if section in names else _first_existing(path, names)


def _section_names(patterns: list[str], corner: str) -> list[str]:
    return [pattern.replace("*", word) for pattern in patterns if "*" in pattern for word in _WORDS[corner]]


def _pattern(section: str | None) -> str:
    """A section's name with * for its corner: bjt_* for bjt_typical."""
    known = {word for words in (*_WORDS.values(), _RANDOM) for word in words}
    return "_".join("*" if word in known else word for word in (section or "").split("_"))


def _without_ending(path: Path, section: str) -> str:
    stems = [section.removesuffix(end) for end in (*_MISMATCH_ENDINGS, "_stat") if section.endswith(end)]
    return _first_existing(path, stems) or section


def _is_random(path: Path, section: str) -> bool:
    return _without_ending(path, section) != section or any(word in _RANDOM for word in section.split("_"))


def _first_existing(path: Path, names: Sequence[str]) -> str | None:
    """The first of `names` that is a section of the file."""
    existing = sections(path) if names else []
    return next((name for name in names if name in existing), None)
