"""The gene format: 19 numbers, which are z, then B and A row by row from the north-west."""

import re

from numpy.typing import ArrayLike

from cnnsim.model.values import finite
from cnnsim.templates.formats.parsing import LineError, at, decimal, is_number, words
from cnnsim.templates.template import Template

_LENGTH = 19
_EXPECTED = f"a gene has {_LENGTH} numbers (z, nine of B, nine of A)"


def from_gene(gene: ArrayLike | str) -> Template:
    """The 3×3 template for a gene of 19 numbers, in an array or as text: z, then B and A row by row.

    Examples
    --------
    >>> from_gene([-1, -1, -1, -1, -1, 8, -1, -1, -1, -1, 0, 0, 0, 0, 2, 0, 0, 0, 0]).control[1]
    array([-1.,  8., -1.])
    """
    if isinstance(gene, str):
        return parse(gene)
    values = finite(gene, "gene")
    if values.size != _LENGTH:
        raise ValueError(f"{_EXPECTED}, got {values.size}")
    z, control, feedback = values.flat[0], values.flat[1:10], values.flat[10:]
    return Template(feedback.reshape(3, 3), control.reshape(3, 3), z)


def parse(text: str) -> Template:
    """The template in `text`. Title lines before the first number are skipped."""
    values: list[float] = []
    last = 1
    for line, row in enumerate(text.split("\n"), 1):
        tokens = words(re.split("[#%]", row)[0])
        if not values and re.match(r"\s*\w+\s*=\s*\[?\s*[-+.\d]", row):
            raise LineError(line, f"{_EXPECTED}, with no names before them")
        if not tokens or not (values or is_number(tokens[0]) or re.match(r"[-+.].*\d", tokens[0])):
            continue
        with at(last := line):
            values += map(decimal, tokens)
            if len(values) > _LENGTH:
                raise ValueError(f"{_EXPECTED}, and this line makes {len(values)}")
    if len(values) < _LENGTH:
        raise LineError(last, f"{_EXPECTED}, and the file ends after {len(values)}")
    return from_gene(values)
