"""One record for each pair of a response distribution and a link."""

from importlib import import_module

from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.model.families.record import Dispersion, Family, Support
from glmmsim.model.family_names import FAMILY_NAMES

__all__ = ["FAMILIES", "Dispersion", "Family", "Support", "find_family"]

# A family's first record holds its default link.
FAMILIES: tuple[Family, ...] = tuple(
    record for name in FAMILY_NAMES for record in import_module(f"{__name__}.{name}").RECORDS
)
_SYNONYMS = {"nbinom2": "negative_binomial", "normal": "gaussian"}


def find_family(name: str, link: str | None = None) -> Family:
    """The record for a family's name, with its default link unless another is named."""
    ours = _SYNONYMS.get(str(name).lower(), str(name).lower())
    named = [family for family in FAMILIES if family.name == ours]
    if not named:
        hint = suggestion(str(name), (family.name for family in FAMILIES))
        raise GlmmsimError(f"Unknown family {name!r}. {hint}")
    for family in named:
        if link is None or family.link == str(link).lower():
            return family
    hint = suggestion(str(link), (family.link for family in named))
    raise GlmmsimError(f"The {named[0].name} family has no link {link!r}. {hint}")
