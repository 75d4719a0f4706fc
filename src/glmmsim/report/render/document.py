"""Sections of text, tables and charts, as one HTML file that needs no network and no script."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined

from glmmsim.analysis.findings import Finding
from glmmsim.notices import printable
from glmmsim.report.render.figures import Chart
from glmmsim.report.render.svg import SvgPainter
from glmmsim.report.render.table import Flagged, Table, grouped


@dataclass(frozen=True)
class Findings:
    items: Sequence[Finding]


@dataclass(frozen=True)
class Facts:
    """Terms, each with its sentences."""

    title: str
    entries: dict[str, str]

    def __bool__(self) -> bool:
        return bool(self.entries)


@dataclass(frozen=True)
class Section:
    """Within another section, it is folded until the reader opens it. Empty blocks are left out."""

    title: str
    blocks: Sequence["Block"]

    def __bool__(self) -> bool:
        return any(self.blocks)


Block: TypeAlias = str | Table | Chart | Findings | Facts | Section


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("glmmsim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "by_topic": lambda findings: grouped(findings, lambda finding: finding.topic),
    }
    environment.tests["flagged"] = lambda cell: isinstance(cell, Flagged)
    return environment


def render(title: str, subtitle: str, sections: Sequence[Section], whole_page: bool = True) -> str:
    """A page, or else a fragment whose styles reach nothing outside it, for a notebook."""
    template = _environment().get_template("page.html" if whole_page else "body.html")
    shown = [section for section in sections if section]
    return printable(
        template.render(
            title=title,
            subtitle=subtitle,
            sections=shown,
            painter=SvgPainter(),
            whole_page=whole_page,
        )
    )
