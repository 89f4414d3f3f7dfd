"""Read the user's SPICE files: what they define, and how a netlist refers to them.

A netlist refers to a file by its path where ngspice would read it as it is meant. Otherwise that file's
statements are copied in, and the files that it includes are still referred to.

Numbers and names in the user's SPICE files that ngspice would misread without an error.

ngspice reads a number up to the first character that it does not expect, and drops the rest. Only slips of
typing are listed here, so that a foundry's files pass. Everything else is for ngspice to judge.
"""

import codecs
import functools
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cnnsim.io.atomic import PathLike
from cnnsim.io.parsing import expanded
from cnnsim.io.reading import read_text
from cnnsim.spice.printer import include

_REFERENCE = re.compile(
    r"""(\.inc\w*|\.lib\w*)\s+("[^"]+"|'[^']+'|[^\s;]+)(?:\s+["']?([\w.+-]+))?""", re.IGNORECASE
)
_RUNS = re.compile(r"\.(control|tran|op|ac|dc|noise)\b", re.IGNORECASE)
#: ngspice runs what follows *# as a command. In its commands, a row of # is a comment.
_COMMAND = re.compile(r"^\s*\*#(?![# \t]*$)", re.MULTILINE)
_COMMENT = re.compile(r";.*|(^|\s)(\$|//).*")
#: ngspice has no escapes in a path, and reads ; and $ as comments even between quotes.
PLAIN_PATH = re.compile(r"[A-Za-z0-9_./:\\+@~ -]+")
_EXPRESSION = re.compile(r"\{[^}]*\}|'[^']*'|\([^)]*\)")
_ASSIGNED = re.compile(r"(\w+)\s*=(?!=)")
_LONE_RETURN = re.compile(rb"\r[^\r\n]")
_DEEPEST = 32


class Definition(NamedTuple):
    """A ``.subckt``'s pins and parameters. A ``.param`` inside it is a default, as on its first line."""

    pins: list[str]
    parameters: list[str]


@dataclass(frozen=True)
class Library:
    """Files, or sections of them, with all that they include. Names are in lower case."""

    path: Path
    #: The type of each ``.model``, such as ``nmos``.
    models: dict[str, str]
    subcircuits: dict[str, Definition]
    #: What the ``.param`` lines outside any subcircuit set.
    fixed: list[str]
    #: Whether a subcircuit holds a model in several bins, as SKY130's transistors do.
    has_inner_bins: bool
    #: Every statement, each on one line.
    lines: list[str]
    #: What a netlist says to load it.
    statement: str

    @classmethod
    def read(cls, path: PathLike, section: str | None = None) -> "Library":
        """Read `path`, or the part between ``.lib section`` and ``.endl``."""
        return cls.read_all([(located(path), section)])

    @classmethod
    def read_all(cls, files: Sequence[tuple[Path, str | None]]) -> "Library":
        """Read several files or sections, in order. Errors name the first that has a section."""
        parts = [_load(path, section) for path, section in files]
        path = next((path for path, section in files if section), files[0][0])
        lines = [line for part in parts for line in part.lines]
        check_names(lines, path)
        models, subcircuits, depth, bins = {}, {}, 0, False
        outer: list[str] = []
        inner: list[str] = []
        # ngspice goes by how a keyword starts, so that .params is .param.
        for line in (line.lower() for line in lines if line[0] == "."):
            if line.startswith(".param") and depth < 2:
                (inner if depth else outer).extend(_ASSIGNED.findall(_EXPRESSION.sub("", line)))
            elif model := re.match(r"\.model\S*\s+(\S+?)(\.\d+)?\s+(\w+)", line):
                # The bins of one model are called name.1, name.2 and so on.
                bins |= bool(depth and model[2])
                if not depth:
                    models[model[1]] = model[3]
            elif line.startswith(".subckt"):
                words = re.sub(r"\s*=\s*", "=", line.replace("(", " ").replace("params:", " ")).split()[1:]
                if words and not depth:
                    count = next((k for k, word in enumerate(words) if "=" in word), len(words))
                    inner = _ASSIGNED.findall(_EXPRESSION.sub("", line))
                    subcircuits[words[0]] = Definition(words[1:count], inner)
                depth += 1
            elif line.startswith(".ends"):
                depth -= 1
        return cls(path, models, subcircuits, outer, bins, lines, "".join(part.statement for part in parts))

    def definition(self, name: str) -> Definition:
        """The subcircuit `name`."""
        if (found := self.subcircuits.get(str(name).lower())) is None:
            raise ValueError(
                f"{str(self.path)!r} has no .subckt {name!r:.60}; {listed(list(self.subcircuits))}"
            )
        return found

    def subcircuit(self, name: str, pins: list[str], *parameters: str) -> Definition:
        """The subcircuit `name`, which must have as many pins as `pins`, and take `parameters`."""
        found = self.definition(name)
        if len(found.pins) != len(pins):
            raise ValueError(
                f".subckt {name} has {len(found.pins)} pins ({' '.join(found.pins)}), "
                f"but needs these {len(pins)}, in order: {', '.join(pins)}"
            )
        for wanted in parameters:
            if wanted not in found.parameters:
                raise ValueError(
                    f".subckt {name} takes no {wanted}; add {wanted}=1 after its pins and use it"
                )
        return found

    def mentions(self, name: str) -> bool:
        """Whether any statement sets or uses the parameter `name`."""
        word = re.compile(rf"\b{re.escape(name)}\b", re.IGNORECASE)
        return name in self.fixed or any(map(word.search, self.lines))


def listed(names: list[str], most: int = 12) -> str:
    """What there is to choose from, for an error."""
    return f"it has {', '.join(names[:most]) or 'none'}{', ...' * (len(names) > most)}"


def located(path: PathLike, folder: Path = Path()) -> Path:
    """The absolute path, with ``~`` and variables such as ``$PDK_ROOT`` filled in."""
    literal = (folder / expanded(path)).absolute()
    if "$" not in str(path) or literal.exists():
        return literal
    filled = os.path.expandvars(path)
    if unset := re.search(r"\$\{?(\w+)", filled):
        raise ValueError(f"cannot find {str(path)!r}: the environment variable {unset[1]} is not set")
    return (folder / expanded(filled)).absolute()


def sections(path: Path) -> list[str]:
    """The names of a file's ``.lib`` sections, in lower case."""
    return [name for name in _file(path).sections if name]


def contents(path: PathLike, section: str | None = None) -> list[str]:
    """The statements of a file or of its section, with all that it includes."""
    return _load(located(path), section).lines


def included(path: PathLike, section: str | None = None) -> list[Path]:
    """A file, and all that it or its section includes."""
    return _load(located(path), section).files


class _File(NamedTuple):
    #: The statements of each section, and under None those outside any.
    sections: dict[str | None, tuple[str, ...]]
    #: The first line, if it is neither a comment nor a dot statement.
    title: str
    #: What in the file ngspice would misread or run, if anything.
    obstacle: str
    #: The paths after ``.include`` in all sections, as they are written.
    includes: set[str]


class _Loaded(NamedTuple):
    lines: list[str]
    files: list[Path]
    statement: str
    is_copied: bool


def _load(path: Path, section: str | None, depth: int = 0) -> _Loaded:
    """A file or its section, with all that it includes."""
    if section is not None and not re.fullmatch(r"[\w.+-]+", str(section), re.ASCII):
        raise ValueError(f"section: expected a name such as 'tt', got {section!r:.60}")
    if depth == _DEEPEST:
        raise ValueError(f"{str(path)!r} includes itself; remove the .include or .lib that does so")
    file, key = _file(path), None if section is None else str(section).lower()
    if key not in file.sections or (not key and len(file.sections) > 1):
        problem = f"has no section {key!r}" if key else "is in sections, so name one as section="
        raise ValueError(f"{str(path)!r} {problem}; {listed(sections(path))}")
    # ngspice does not skip the first line of an included file as a title.
    if file.title and not section and not depth:
        raise ValueError(
            f"{str(path)!r} starts with {file.title!r:.60}; if that is a title, put * before it, and if it "
            "is an element, put a comment line above it"
        )
    _check(path, file.sections[key])
    obstacle = file.obstacle
    # ngspice cuts the path of a .lib at its first space, quoted or not.
    if not PLAIN_PATH.fullmatch(str(path)) or (section and " " in str(path)):
        obstacle = "cannot read the file's path"
    # ngspice opens what every section includes, not only the chosen one.
    if section and not all("$" not in name and located(name, path.parent).exists() for name in file.includes):
        obstacle = "cannot load a file that it includes"
    lines, files, copy = [], [path], []
    for line in file.sections[key]:
        if not (reference := _REFERENCE.match(line)):
            lines.append(line)
            copy.append(line + "\n")
            continue
        name, is_lib = reference[2].strip("\"'"), reference[1].lower().startswith(".lib")
        target = located(name, path.parent)
        part = _load(target, reference[3] if is_lib else None, depth + 1)
        lines += part.lines
        files += part.files
        copy.append(part.statement)
        # ngspice needs a section after .lib. Version 39 expands no variables, and in a file that was loaded
        # by .include it looks for a relative .lib beside the netlist.
        is_lost = is_lib and (not reference[3] or not (section or Path(name).is_absolute()))
        if part.is_copied or "$" in name or is_lost:
            obstacle = obstacle or "cannot load a file that it includes"
    if obstacle:
        return _Loaded(lines, files, "".join([f"* Copied in, because ngspice {obstacle}.\n", *copy]), True)
    return _Loaded(lines, files, include(path, section), False)


@functools.lru_cache(maxsize=1024)
def _check(path: Path, lines: tuple[str, ...]) -> None:
    """Refuse what ngspice would run, hang on, or misread without an error."""
    for line in lines:
        if _RUNS.match(line):
            raise ValueError(
                f"{str(path)!r} has {line!r:.40}, which ngspice would run; keep only definitions"
            )
        if line[:7].lower() == ".subckt" and "," in _EXPRESSION.sub("", line).partition("=")[2]:
            raise ValueError(
                f"{str(path)!r} has {line!r:.80}, on which ngspice hangs; separate the parameters with "
                "spaces, not commas"
            )
    check_numbers(lines, path)


def _file(path: Path) -> _File:
    try:
        return _parse(path, path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read the SPICE file {str(path)!r}: {error.strerror}") from None


# The bytes are the key, since two quick edits can share a modification time, and reading is cheap.
@functools.lru_cache(maxsize=1024)
def _parse(path: Path, data: bytes) -> _File:
    text = read_text(path)
    if "\0" in text:
        raise ValueError(f"{str(path)!r} is not UTF-8 text; save it as UTF-8")
    written = _statements(text)
    lines = [respelled(line) for line in written]
    found: dict[str | None, list[str]] = {None: []}
    inside, includes = None, set()
    last_end = max((k for k, line in enumerate(lines) if line[:5].lower() == ".endl"), default=0)
    for k, line in enumerate(lines):
        key, reference = line.split(maxsplit=1)[0].lower(), _REFERENCE.match(written[k])
        name = reference[2].strip("\"'") if reference else ""
        if name and key.startswith(".inc"):
            includes.add(name)
        # .lib and one word starts a section, unless the word is a file to include whole.
        word = name if reference and key.startswith(".lib") and not reference[3] else ""
        if word and not inside and k < last_end and not _is_file_name(word, path.parent):
            found.setdefault(inside := word.lower(), [])
        elif key == ".endl":
            inside = None
        elif key not in (".end", ".title"):
            found[inside].append(written[k] if reference else line)
    obstacle = ""
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if lines != written or data.startswith(marks) or _LONE_RETURN.search(data):
        obstacle = "cannot read the file's encoding"
    elif "*#" in text and _COMMAND.search(text):
        obstacle = "would run a comment of the file as a command"
    title = _COMMENT.sub("", text.partition("\n")[0]).strip()
    title = "" if title.startswith((".", "*")) else title
    return _File({name: tuple(part) for name, part in found.items()}, title, obstacle, includes)


def _is_file_name(word: str, folder: Path) -> bool:
    return bool(re.search(r"[/\\$]", word)) or ("." in word and (folder / word).is_file())


def _statements(text: str) -> list[str]:
    """The statements of one file, each on one line and without comments."""
    statements: list[list[str]] = []
    goes_on = False
    for raw in text.split("\n"):
        line = raw.strip()
        if line.startswith("*"):
            continue
        if reference := _REFERENCE.match(line):
            line = reference[0]
        elif ";" in line or "$" in line or "//" in line:
            line = _COMMENT.sub("", line).rstrip()
        if statements and (goes_on or line.startswith("+")):
            statements[-1].append(line.removeprefix("+").removesuffix("\\\\"))
        elif line.removesuffix("\\\\"):
            statements.append([line.removesuffix("\\\\")])
        goes_on = line.endswith("\\\\")
    return [" ".join(parts).strip() for parts in statements]


#: What text that is pasted from a paper or a datasheet has for a hyphen and for a space.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2013", "-") | dict.fromkeys("\xa0\u2009\u202f", " ")
)
_MICRO = re.compile(r"(?<=[\d.])( ?)[\u00b5\u03bc]")
_QUOTED = re.compile(r"""\{[^}]*\}|'[^']*'|"[^"]*\"""")
#: How many words come before an element's values. Nodes and models have names such as 3v3 and 2n2222.
_VALUES_AFTER = {"r": 3, "c": 3, "l": 3, "k": 3, "v": 3, "i": 3, "f": 4, "h": 4, "e": 5, "g": 5}
_MORE_NODES = re.compile(r" (poly|[vc]c[vc]s)\b", re.IGNORECASE)
#: Parameters that take a list or a label.
_NOT_A_NUMBER = re.compile(r"\b(ic|tc|version|mfg|model)=\S*", re.IGNORECASE)
_NUMBER = r"(?>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_SCALE = r"(?:meg|[tgkmunpf])"
#: What follows a number by mistake, and the remedy.
_SLIPS = {
    rf"(?:{_SCALE}|[rva])\d+[a-z]*(?![^\s),])": "put the digits before the letter, as in 4.7k",
    r"(?-i:M(?:[\u03a9\u2126]|[Oo]hm|Hz))": "M is milli in SPICE, so write Meg",
    rf" {_SCALE}(?:[fhvasΩ]|ohms?|hz)?(?![^\s),]| [-+.\d{{])": "leave out the space",
    r"[,._]\d": "write it with one decimal point and no other separator",
    r"[a-z]*[*/^]\d|[^\0-\x7fΩ°]": "write it as in 1.5e-3, or put arithmetic between { and }",
}
_ANY_SLIP = "|".join(f"({slip})" for slip in _SLIPS)
_MISREAD = re.compile(rf"=({_NUMBER}(?:{_ANY_SLIP})[^\s)]*)", re.IGNORECASE)


def respelled(line: str) -> str:
    """`line` with ``u`` for micro, and with plain minus signs and spaces."""
    return line if line.isascii() else _MICRO.sub(r"\1u", line.translate(_TYPOGRAPHY))


def check_names(lines: list[str], path: Path) -> None:
    """Refuse two names that become one, as ngspice turns each byte outside ASCII into an underscore."""
    seen: dict[bytes, str] = {}
    for line in lines:
        for name in () if line.isascii() else re.findall(r"\b[^\W\d]\w*", line):
            folded = name.encode().lower()
            first = seen.setdefault(re.sub(rb"[\x80-\xff]", b"_", folded), name)
            if first.encode().lower() != folded:
                raise ValueError(
                    f"{str(path)!r} has the names {first!r:.40} and {name!r:.40}, which ngspice cannot tell "
                    "apart; spell them in ASCII"
                )


def check_numbers(lines: Iterable[str], path: Path) -> None:
    """Refuse a value of which ngspice would read only the start."""
    for line in lines:
        if found := _MISREAD.search(_values(line)):
            remedy = next(itertools.compress(_SLIPS.values(), found.groups()[1:]))
            raise ValueError(
                f"{str(path)!r} has {found[1]!r:.40} in {line!r:.60}, which ngspice would misread; {remedy}"
            )


def _values(line: str) -> str:
    """`line` with ``=`` before each value, and without the expressions, which ngspice checks itself."""
    kind, model = line[0].lower(), line.lower().startswith(".model")
    if kind in ".b" and not model and not line.lower().startswith(".subckt"):
        return ""
    line = " ".join(_QUOTED.sub("{}", line).split()).replace(" =", "=").replace("= ", "=")
    if kind in _VALUES_AFTER and not _MORE_NODES.search(line):
        words = line.split()[_VALUES_AFTER[kind] :]
        values = re.split("[ (,]", " ".join(words)) if kind in "vi" else words[:1]
        line = " =".join([line, *values])
    # Only a .model needs braces around arithmetic.
    return _NOT_A_NUMBER.sub("", line if model else re.sub(r"\S*[*/^]\S*", "", line))
