"""What a user can say about a data file, where its contents leave doubt."""

from dataclasses import dataclass

from glmmsim.errors import GlmmsimError

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", ".")


@dataclass(frozen=True)
class FileOptions:
    """None leaves a choice to be made from the file."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    """Counted from 1."""
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    missing: tuple[str, ...] = MISSING
    """The cells that mean a missing value, besides blank ones."""

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise GlmmsimError(f"The separator is one character or 'tab', not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise GlmmsimError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")
        if self.header_row is not None and self.header_row < 1:
            raise GlmmsimError("The header row is counted from 1.")
