"""Numbers and names in the user's SPICE files that ngspice would misread without an error.

ngspice reads a number up to the first character that it does not expect, and drops the rest. Only slips of
typing are listed here, so that a foundry's files pass. Everything else is for ngspice to judge.
"""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

#: What text that is pasted from a paper or a datasheet has for a hyphen and for a space.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2013", "-") | dict.fromkeys("\xa0\u2009\u202f", " ")
)
_MICRO = re.compile(r"(?<=[\d.])( ?)[\u00b5\u03bc]")
_EXPRESSION = re.compile(r"""\{[^}]*\}|'[^']*'|"[^"]*\"""")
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
    line = " ".join(_EXPRESSION.sub("{}", line).split()).replace(" =", "=").replace("= ", "=")
    if kind in _VALUES_AFTER and not _MORE_NODES.search(line):
        words = line.split()[_VALUES_AFTER[kind] :]
        values = re.split("[ (,]", " ".join(words)) if kind in "vi" else words[:1]
        line = " =".join([line, *values])
    # Only a .model needs braces around arithmetic.
    return _NOT_A_NUMBER.sub("", line if model else re.sub(r"\S*[*/^]\S*", "", line))
