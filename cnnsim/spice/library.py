"""Read the user's SPICE files: what they define, and how a netlist refers to them."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cnnsim.io.atomic import PathLike
from cnnsim.io.names import expanded
from cnnsim.io.text import read_text
from cnnsim.spice.spelling import check_names, check_numbers, respelled

_REFERENCE = re.compile(r"""(\.inc\w*|\.lib)\s+("[^"]+"|'[^']+'|\S+)\s*(\S*)""", re.IGNORECASE)
_RUNS = re.compile(r"\*#|\.(control|tran|op|ac|dc|noise)\b", re.IGNORECASE)
#: ngspice has no escapes in a path, and reads ; and $ as comments even between quotes.
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./:\\+@~ -]+")
_EXPRESSION = re.compile(r"\{[^}]*\}|'[^']*'|\([^)]*\)")
#: ngspice goes by how a keyword starts, so that .params is .param.
_KEYWORDS = (".param", ".subckt", ".ends", ".model")
_LONE_RETURN = re.compile(rb"\r[^\r\n]")
_DEEPEST = 32


class Definition(NamedTuple):
    """A ``.subckt``'s pins, the parameters that it takes, and those that its own ``.param`` lines set."""

    pins: list[str]
    parameters: list[str]
    fixed: list[str]


@dataclass(frozen=True)
class Library:
    """A file, or one section of it, with all that it includes. Names are in lower case."""

    path: Path
    #: The type of each ``.model``, such as ``nmos``.
    models: dict[str, str]
    subcircuits: dict[str, Definition]
    #: What the ``.param`` lines outside any subcircuit set.
    fixed: list[str]
    #: What a netlist says to load it.
    statement: str

    @classmethod
    def read(cls, path: PathLike, section: str | None = None) -> "Library":
        """Read `path`, or the part between ``.lib section`` and ``.endl``."""
        if section is not None and not re.fullmatch(r"[\w.+-]+", str(section), re.ASCII):
            raise ValueError(f"section: expected a name such as 'tt', got {section!r:.60}")
        path = expanded(path).absolute()
        files: list[Path] = []
        written = list(_statements(path, section and section.lower(), _DEEPEST, files))
        lines = [respelled(line) for line in written]
        check_names(lines, path)
        check_numbers(lines, path)
        models, subcircuits, depth = {}, {}, 0
        outer: list[str] = []
        inner: list[str] = []
        for line in lines:
            key, *words = re.sub(r"\s*=\s*", "=", line.lower().replace("(", " ")).split() or [""]
            key = next((known for known in _KEYWORDS if key.startswith(known)), key)
            bare = _EXPRESSION.sub("", line.lower())
            if key == ".subckt" and "," in bare.partition("=")[2]:
                raise ValueError(
                    f"{str(path)!r} has {line!r:.80}, on which ngspice hangs; separate the parameters with "
                    "spaces, not commas"
                )
            if key == ".param" and depth < 2:
                (inner if depth else outer).extend(re.findall(r"(\w+)\s*=(?!=)", bare))
            elif key == ".model" and len(words) > 1 and not depth:
                # The bins of one model are called name.1, name.2 and so on.
                models[re.sub(r"\.\d+$", "", words[0])] = words[1]
            elif key == ".subckt" and words and not depth:
                rest = [word.removeprefix("params:") for word in words[1:] if word != "params:"]
                count = next((k for k, word in enumerate(rest) if "=" in word), len(rest))
                named = [word.partition("=")[0] for word in rest if "=" in word]
                subcircuits[words[0]] = Definition(rest[:count], named, inner := [])
            depth += (key == ".subckt") - (key == ".ends")
        # ngspice cuts the path of a .lib at its first space, quoted or not.
        if not _PLAIN_PATH.fullmatch(str(path)) or (section and " " in str(path)):
            statement = "\n".join(["* Copied in, because ngspice cannot read the file's path.", *lines])
        elif lines != written or any(map(_is_misread, set(files))):
            statement = "\n".join(["* Copied in, because ngspice cannot read the file's encoding.", *lines])
        else:
            statement = f'.lib "{path}" {section}' if section else f'.include "{path}"'
        return cls(path, models, subcircuits, outer, statement + "\n")

    def subcircuit(self, name: str, pins: list[str], *parameters: str) -> Definition:
        """The subcircuit `name`, which must have as many pins as `pins`, and take `parameters`."""
        if (found := self.subcircuits.get(str(name).lower())) is None:
            raise ValueError(
                f"{str(self.path)!r} has no .subckt {name!r:.60}; {listed(list(self.subcircuits))}"
            )
        if len(found.pins) != len(pins):
            raise ValueError(
                f".subckt {name} has {len(found.pins)} pins ({' '.join(found.pins)}), "
                f"but needs these {len(pins)}, in order: {', '.join(pins)}"
            )
        for wanted in parameters:
            if wanted in found.fixed:
                raise ValueError(
                    f".subckt {name} sets {wanted} with .param, which hides the value that it is given; "
                    f"declare {wanted}=1 after its pins instead"
                )
            if wanted not in found.parameters:
                raise ValueError(
                    f".subckt {name} takes no {wanted}; add {wanted}=1 after its pins and use it"
                )
        return found


def listed(names: list[str]) -> str:
    """What there is to choose from, for an error."""
    return f"it has {', '.join(names[:12]) or 'none'}{', ...' * (len(names) > 12)}"


def _is_misread(path: Path) -> bool:
    """Whether the file has a byte-order mark or ends its lines with CR alone. ngspice takes neither."""
    data = path.read_bytes()
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return data.startswith(marks) or bool(_LONE_RETURN.search(data))


def _statements(path: Path, section: str | None, depth: int, files: list[Path]) -> Iterator[str]:
    """The statements of `path` and of what it includes. Each file that is read joins `files`."""
    files.append(path)
    if not depth:
        raise ValueError(f"{str(path)!r} includes itself; remove the .include or .lib that does so")
    sections: list[str] = []
    inside = None
    for line in _lines(path, whole=section is None and depth == _DEEPEST):
        key, reference = line.split()[0].lower(), _REFERENCE.match(line)
        if key == ".lib" and reference and not reference[3]:
            sections.append(inside := reference[2].lower())
        elif key == ".endl":
            inside = None
        elif inside != section or key in (".end", ".title"):
            continue
        elif _RUNS.match(line):
            raise ValueError(
                f"{str(path)!r} has {line!r:.40}, which ngspice would run; keep only definitions"
            )
        elif reference:
            target = path.parent / expanded(reference[2].strip("\"'"))
            yield from _statements(target, reference[3].lower() if key == ".lib" else None, depth - 1, files)
        else:
            yield line
    if section not in sections and (section or sections):
        problem = f"has no section {section!r}" if section else "is in sections, so name one as section="
        raise ValueError(f"{str(path)!r} {problem}; {listed(sections)}")


def _lines(path: Path, *, whole: bool) -> list[str]:
    """The statements of one file, each on one line and without comments.

    A `whole` file is loaded from its first line, which ngspice then does not skip as a title.
    """
    try:
        text = read_text(path)
    except OSError as error:
        raise ValueError(f"cannot read the SPICE file {str(path)!r}: {error.strerror}") from None
    if "\0" in text:
        raise ValueError(f"{str(path)!r} is not UTF-8 text; save it as UTF-8")
    lines: list[str] = []
    for k, raw in enumerate(text.split("\n")):
        line = re.sub(r"^\s*\*(?!#).*|;.*|(^|\s)(\$|//).*", "", raw).strip()
        if whole and not k and line and line[0] not in ".*":
            raise ValueError(
                f"{str(path)!r} starts with {line!r:.60}; if that is a title, put * before it, and if it is "
                "an element, put a comment line above it"
            )
        if line.startswith("+") and lines:
            lines[-1] += " " + line[1:]
        elif line:
            lines.append(line)
    return lines


def contents(path: PathLike, section: str | None = None) -> list[str]:
    """The statements of a file or of its section, with all that it includes."""
    return list(_statements(expanded(path).absolute(), section and section.lower(), _DEEPEST, []))


def included(path: PathLike) -> list[Path]:
    """A file, and all that it includes."""
    files: list[Path] = []
    list(_statements(expanded(path).absolute(), None, _DEEPEST, files))
    return files
