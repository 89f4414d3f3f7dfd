"""Read the user's SPICE files: find what they define, check them, and choose how a netlist loads them.

A netlist includes a file by its path if ngspice reads that file correctly. Otherwise the file's statements
are copied into the netlist. Only typing mistakes that ngspice would misread without an error are refused
here, so that a foundry's files pass; ngspice judges the rest.
"""

import codecs
import functools
import itertools
import os
import re
from collections.abc import Sequence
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
_ANALYSIS_OR_CONTROL = re.compile(r"\.(control|tran|op|ac|dc|noise)\b", re.IGNORECASE)
#: ngspice runs what follows *# as a command. In its commands, a row of # is a comment.
_COMMAND = re.compile(r"^\s*\*#(?![# \t]*$)", re.MULTILINE)
_COMMENT = re.compile(r";.*|(^|\s)(\$|//).*")
#: ngspice has no escapes in a path, and reads ; and $ as comments even between quotes.
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./:\\+@~ -]+")
_EXPRESSION = re.compile(r"\{[^}]*\}|'[^']*'|\([^)]*\)")
_ASSIGNED = re.compile(r"(\w+)\s*=(?!=)")
_LONE_RETURN = re.compile(rb"\r[^\r\n]")
#: Unless told otherwise, xschem puts ** before the .subckt and .ends of the schematic that it starts from.
_XSCHEM_TOP = re.compile(r"\A((?:\*.*\n|[ \t\r]*\n)*?)\*\*(\.subckt\s(?s:.*?)\n)\*\*(\.ends)")
_MAX_INCLUDE_DEPTH = 32


class Definition(NamedTuple):
    """A ``.subckt``'s pins and parameters. A ``.param`` line inside it also declares a parameter."""

    pins: list[str]
    parameters: list[str]


@dataclass(frozen=True)
class Library:
    """The contents of files or their sections, and of the files they include. Names are in lower case."""

    path: Path
    #: The type of each ``.model``, such as ``nmos``.
    models: dict[str, str]
    subcircuits: dict[str, Definition]
    #: The names of the parameters that ``.param`` lines set outside any subcircuit.
    parameters: list[str]
    #: Whether a subcircuit holds a model in several bins, as SKY130's transistors do.
    has_inner_bins: bool
    #: Every statement, each on one line.
    lines: list[str]
    #: The lines with which a netlist loads it.
    statement: str

    @classmethod
    def read(cls, path: PathLike, section: str | None = None) -> "Library":
        """Read `path`, or the part between ``.lib section`` and ``.endl``."""
        return cls.read_all([(absolute_path(path), section)])

    @classmethod
    def read_all(cls, files: Sequence[tuple[Path, str | None]]) -> "Library":
        """Read several files or sections, in order. Errors name the first that has a section."""
        parts = [_load(path, section) for path, section in files]
        path = next((path for path, section in files if section), files[0][0])
        lines = [line for part in parts for line in part.lines]
        _check_names(lines, path)
        models, subcircuits, depth, bins = {}, {}, 0, False
        outer: list[str] = []
        inner: list[str] = []
        # ngspice matches only the start of a keyword, so it reads .params as .param.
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
                f"{str(self.path)!r} has no .subckt {name!r:.60}; {choices_text(list(self.subcircuits))}"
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
        return name in self.parameters or any(map(word.search, self.lines))


def choices_text(names: list[str], most: int = 12) -> str:
    """The first `most` of the available `names`, for an error message."""
    return f"it has {', '.join(names[:most]) or 'none'}{', ...' * (len(names) > most)}"


def absolute_path(path: PathLike, folder: Path = Path()) -> Path:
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
    """The statements of a file or of its section, and of every file that it includes."""
    return _load(absolute_path(path), section).lines


def included(path: PathLike, section: str | None = None) -> list[Path]:
    """The paths of a file, and of every file that it or its section includes."""
    return _load(absolute_path(path), section).files


class _File(NamedTuple):
    #: The statements of each section, and under None those outside any.
    sections: dict[str | None, tuple[str, ...]]
    #: The first line, if it is neither a comment nor a dot statement.
    title: str
    #: Why ngspice cannot include the file as it is; empty if it can.
    copy_reason: str
    #: The paths after ``.include`` in all sections, as they are written.
    includes: set[str]


class _Loaded(NamedTuple):
    lines: list[str]
    files: list[Path]
    statement: str
    is_copied: bool


def _load(path: Path, section: str | None, depth: int = 0) -> _Loaded:
    """Read a file or its section, and every file that it includes."""
    if section is not None and not re.fullmatch(r"[\w.+-]+", str(section), re.ASCII):
        raise ValueError(f"section: expected a name such as 'tt', got {section!r:.60}")
    if depth == _MAX_INCLUDE_DEPTH:
        raise ValueError(f"{str(path)!r} includes itself; remove the .include or .lib that does so")
    file, key = _file(path), None if section is None else str(section).lower()
    if key not in file.sections or (not key and len(file.sections) > 1):
        problem = f"has no section {key!r}" if key else "is in sections, so name one as section="
        raise ValueError(f"{str(path)!r} {problem}; {choices_text(sections(path))}")
    # ngspice does not skip the first line of an included file as a title.
    if file.title and not section and not depth:
        raise ValueError(
            f"{str(path)!r} starts with {file.title!r:.60}; if that is a title, put * before it, and if it "
            "is an element, put a comment line above it"
        )
    _check(path, file.sections[key])
    copy_reason = file.copy_reason
    # ngspice cuts the path of a .lib at its first space, quoted or not.
    if not _PLAIN_PATH.fullmatch(str(path)) or (section and " " in str(path)):
        copy_reason = "cannot read the file's path"
    # ngspice opens what every section includes, not only the chosen one.
    if section and not all(
        "$" not in name and absolute_path(name, path.parent).exists() for name in file.includes
    ):
        copy_reason = "cannot load a file that it includes"
    lines, files, copy = [], [path], []
    for line in file.sections[key]:
        if not (reference := _REFERENCE.match(line)):
            lines.append(line)
            copy.append(line + "\n")
            continue
        name, is_lib = reference[2].strip("\"'"), reference[1].lower().startswith(".lib")
        target = absolute_path(name, path.parent)
        part = _load(target, reference[3] if is_lib else None, depth + 1)
        lines += part.lines
        files += part.files
        copy.append(part.statement)
        # ngspice needs a section after .lib. Version 39 expands no variables, and in a file that was loaded
        # by .include it looks for a relative .lib beside the netlist.
        is_unresolved = is_lib and (not reference[3] or not (section or Path(name).is_absolute()))
        if part.is_copied or "$" in name or is_unresolved:
            copy_reason = copy_reason or "cannot load a file that it includes"
    if copy_reason:
        return _Loaded(lines, files, "".join([f"* Copied in, because ngspice {copy_reason}.\n", *copy]), True)
    return _Loaded(lines, files, include(path, section), False)


@functools.lru_cache(maxsize=1024)
def _check(path: Path, lines: tuple[str, ...]) -> None:
    """Refuse what ngspice would run, hang on, or misread without an error."""
    for line in lines:
        if _ANALYSIS_OR_CONTROL.match(line):
            raise ValueError(
                f"{str(path)!r} has {line!r:.40}, which ngspice would run; keep only definitions"
            )
        if line[:7].lower() == ".subckt" and "," in _EXPRESSION.sub("", line).partition("=")[2]:
            raise ValueError(
                f"{str(path)!r} has {line!r:.80}, on which ngspice hangs; separate the parameters with "
                "spaces, not commas"
            )
        if found := _MISREAD.search(_values(line)):
            remedy = next(itertools.compress(_TYPOS.values(), found.groups()[1:]))
            raise ValueError(
                f"{str(path)!r} has {found[1]!r:.40} in {line!r:.60}, which ngspice would misread; {remedy}"
            )


def _file(path: Path) -> _File:
    try:
        return _parse(path, path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read the SPICE file {str(path)!r}: {error.strerror}") from None


# The file's bytes are the cache key, because two quick edits can have the same modification time.
@functools.lru_cache(maxsize=1024)
def _parse(path: Path, data: bytes) -> _File:
    text = read_text(path)
    if "\0" in text:
        raise ValueError(f"{str(path)!r} is not UTF-8 text; save it as UTF-8")
    schematic = _XSCHEM_TOP.sub(r"\1\2\3", text) if "**.subckt" in text else text
    written = _statements(schematic)
    lines = [line if line.isascii() else _MICRO.sub(r"\1u", line.translate(_TYPOGRAPHY)) for line in written]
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
    copy_reason = ""
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if lines != written or data.startswith(marks) or _LONE_RETURN.search(data):
        copy_reason = "cannot read the file's encoding"
    elif schematic != text:
        copy_reason = "would skip the .subckt line that xschem wrote as a comment"
    elif "*#" in text and _COMMAND.search(text):
        copy_reason = "would run a comment of the file as a command"
    title = _COMMENT.sub("", text.partition("\n")[0]).strip()
    title = "" if title.startswith((".", "*")) else title
    return _File({name: tuple(part) for name, part in found.items()}, title, copy_reason, includes)


def _is_file_name(word: str, folder: Path) -> bool:
    return bool(re.search(r"[/\\$]", word)) or ("." in word and (folder / word).is_file())


def _statements(text: str) -> list[str]:
    """The statements of one file, each on one line and without comments."""
    statements: list[list[str]] = []
    continues = False
    for raw in text.split("\n"):
        line = raw.strip()
        if line.startswith("*"):
            continue
        if reference := _REFERENCE.match(line):
            line = reference[0]
        elif ";" in line or "$" in line or "//" in line:
            line = _COMMENT.sub("", line).rstrip()
        if statements and (continues or line.startswith("+")):
            statements[-1].append(line.removeprefix("+").removesuffix("\\\\"))
        elif line.removesuffix("\\\\"):
            statements.append([line.removesuffix("\\\\")])
        continues = line.endswith("\\\\")
    return [" ".join(parts).strip() for parts in statements]


#: The typographic hyphens and spaces in text that is pasted from a paper or a datasheet.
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
#: Patterns of mistakes after a number, each with its remedy. ngspice would ignore the rest of the number.
_TYPOS = {
    rf"(?:{_SCALE}|[rva])\d+[a-z]*(?![^\s),])": "put the digits before the letter, as in 4.7k",
    r"(?-i:M(?:[\u03a9\u2126]|[Oo]hm|Hz))": "M is milli in SPICE, so write Meg",
    rf" {_SCALE}(?:[fhvasΩ]|ohms?|hz)?(?![^\s),]| [-+.\d{{])": "leave out the space",
    r"[,._]\d": "write it with one decimal point and no other separator",
    r"[a-z]*[*/^]\d|[^\0-\x7fΩ°]": "write it as in 1.5e-3, or put arithmetic between { and }",
}
_ANY_TYPO = "|".join(f"({typo})" for typo in _TYPOS)
_MISREAD = re.compile(rf"=({_NUMBER}(?:{_ANY_TYPO})[^\s)]*)", re.IGNORECASE)


def _check_names(lines: list[str], path: Path) -> None:
    """Refuse two names that ngspice would confuse: it turns each non-ASCII byte into an underscore."""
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
