"""A model's whole text: its formula, and any other parts after semicolons.

`y ~ x + (1 | g); zero = ~ x; weights = n` is what the arguments `zero` and `weights` come to. So
whatever reads, keeps or compares a formula has all of the model.
"""

import re

from glmmsim.errors import GlmmsimError, suggestion

PARTS = {
    "offset": "log(exposure)",
    "weights": "n",
    "zero": "~ x",
    "dispersion": "~ arm",
    "residual": "us(visit | subject)",
}
"""With an example of each."""

_PIECE = re.compile(r"""(?:[^;`"']|`[^`]*`|"[^"]*"|'[^']*'|[`"'])*""")


def split_parts(text: str) -> tuple[str, dict[str, str]]:
    formula, *others = _pieces(text)
    parts = {}
    for piece in filter(str.strip, others):
        name, _, value = (word.strip() for word in piece.partition("="))
        if name not in PARTS or name in parts:
            hint = "It is given twice." if name in parts else suggestion(name, PARTS)
            raise GlmmsimError(f"Cannot use {name[:50]!r} after the formula's ';'. {hint}")
        parts[name] = value
    return formula, parts


def with_parts(text: str, **given: object) -> str:
    """A part that is None stays as it is in the text, and one that is empty is taken out."""
    given = {name: value for name, value in given.items() if value is not None}
    if not (given and isinstance(text, str)):
        return text
    formula, parts = split_parts(text)
    for name, value in given.items():
        if not isinstance(value, str) or len(_pieces(value)) > 1:
            raise GlmmsimError(
                f"Give `{name}` as text that names the data's columns, such as {PARTS[name]!r}."
            )
        parts[name] = value.strip()
    named = (f"{name} = {parts[name]}" for name in PARTS if parts.get(name))
    return "; ".join([formula.strip(), *named])


def _pieces(text: str) -> list[str]:
    """Split at the semicolons that are not in quotes."""
    pieces, position = [], 0
    while position <= len(text):
        found = _PIECE.match(text, position)
        assert found
        pieces.append(found[0])
        position = found.end() + 1
    return pieces
