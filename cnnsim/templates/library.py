"""Loads a template from the built-in library or from a file of any format, and saves one as TOML."""

import dataclasses
import functools
import os
import re
import tomllib
from pathlib import Path

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.io.parsing import known
from cnnsim.io.reading import reading
from cnnsim.templates.formats import candy, celnn, gene, native
from cnnsim.templates.formats.parsing import MAX_BYTES, decoded, within
from cnnsim.templates.template import Template

_DATA = Path(__file__).with_name("data")
_FORMATS = {".toml": native, ".tem": candy, ".json": celnn, ".gene": gene}
_DECIMAL_COMMA = re.compile(r"(?<![\w,.\[])\d+,\d+(?![\w.\]]|,\S)")
# A pattern that identifies each format in a file with another suffix, such as .txt.
_SIGNATURES = {
    ".json": r'\A\s*\{\s*"',
    ".toml": r"^[ \t]*version[ \t]*=",
    ".tem": r"^[ \t]*(neighbou?rhood|(nonlin_)?(feedback|control)|current)[ \t]*(:|from|[-+.\d]|$)",
}


@functools.cache
def names() -> tuple[str, ...]:
    """The names of the library's templates, in alphabetical order."""
    return tuple(sorted(file.stem for file in _DATA.glob("*.toml")))


@functools.cache
def aliases() -> dict[str, str]:
    """Other names, chiefly the CANDY library's, each with the name that it stands for."""
    return tomllib.loads(_DATA.with_name("aliases.toml").read_text("utf-8"))


def load(source: PathLike) -> Template:
    """The template with the name `source` in the library, or in the file at the path `source`.

    A string with no dot or slash is one of `names`, or a classic name from the CANDY library, in upper or
    lower case. It is taken as a file only if the library has no such name. A file may be cnnsim's ``.toml``,
    CANDY's ``.tem``, celnn's ``.json`` or a gene. Raises ``ValueError`` for an unknown name or a faulty file.

    Examples
    --------
    >>> load("HOLE").name
    'hole-filling'
    """
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"template: expected a name or a path, got {type(source).__name__}")
    if isinstance(source, str) and {".", "/", os.sep}.isdisjoint(source):
        try:
            return _built_in(_canonical_name(source))
        except ValueError:
            if not Path(source).is_file():
                raise
    return read(source)


@functools.lru_cache(maxsize=1024)
def _canonical_name(name: str) -> str:
    # DILATION and EROSION are not the plain `dilation` and `erosion`, so an exact spelling comes first.
    if name not in aliases():
        try:
            name = known(name, [*aliases(), *names()], "template")
        except ValueError as error:
            problem = str(error).partition("; expected one of")[0]
            raise ValueError(f"{problem} (`cnnsim.templates.names()` lists them all)") from None
    return aliases().get(name, name)


@functools.cache
def _built_in(name: str) -> Template:
    return read(_DATA / f"{name}.toml")


def read(path: PathLike) -> Template:
    """The template in a file. If the suffix is unknown, the format is detected from the content.

    A template with no name is named after the file. A ``ValueError`` gives the line at fault.
    """
    with reading(path) as file:
        text = decoded(file)
        if (suffix := file.suffix.lower()) not in _FORMATS:
            matches = (name for name, mark in _SIGNATURES.items() if re.search(mark, text, re.I | re.M))
            suffix = next(matches, ".gene")
        try:
            template: Template = _FORMATS[suffix].parse(text)
        except RecursionError:
            raise ValueError("its arrays nest too deeply") from None
        except ValueError as error:
            # Commas separate numbers in every format, so a decimal comma shows only as a wrong count.
            comma = _DECIMAL_COMMA.search(re.sub("[#%].*", "", text))
            if not comma or "comma" in str(error).partition("; ")[2]:
                raise
            raise ValueError(f"{error}; if {comma[0]!r:.40} has a decimal comma, write a point") from None
    return template if template.name else dataclasses.replace(template, name=file.stem)


def save(template: Template, path: PathLike) -> None:
    """Write `template` to a ``.toml`` file, atomically, so that `load` gives it back."""
    if Path(path).suffix.lower() != ".toml":
        raise ValueError(f"{path}: templates are saved as TOML, so the name must end in .toml")
    text = native.dump(template)
    within(len(text.encode()), MAX_BYTES, "bytes")
    # Check that the file will open again before writing it.
    native.parse(text)
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")
