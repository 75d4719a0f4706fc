"""Tables as Markdown and as LaTeX."""

from collections.abc import Iterable

from glmmsim.analysis.summary import Summary
from glmmsim.analysis.wording import MISSING
from glmmsim.arguments import check_choice
from glmmsim.errors import GlmmsimError
from glmmsim.report.render.escaping import for_latex, for_markdown
from glmmsim.report.render.table import Column, Table
from glmmsim.report.study.details import Details


def markdown_tables(summary: Summary, table: str | None = None) -> str:
    """One of `discrepancy`, `performance`, `tests` and `convergence`, or else all of them."""
    return "\n".join(map(to_markdown, _chosen(summary, table)))


def latex_tables(summary: Summary, table: str | None = None) -> str:
    return "\n".join(map(to_latex, _chosen(summary, table)))


def to_markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [f"**{for_markdown(table.title)}**", ""] if table.title else []
    lines.append(line(for_markdown(column.header) for column in table.columns))
    lines.append(line(":--" if column.is_text else "--:" for column in table.columns))
    for heading, rows in table.groups.items():
        if heading:
            lines.append(line([f"**{for_markdown(heading)}**", *[""] * (len(table.columns) - 1)]))
        lines += [line(map(for_markdown, row)) for row in rows]
    if table.note:
        lines += ["", for_markdown(table.note)]
    return "\n".join(lines) + "\n"


def to_latex(table: Table) -> str:
    """A `longtable`, which can run over pages. It needs the packages booktabs and longtable."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    def cell(text: str, column: Column) -> str:
        return for_latex(text) if column.is_text else _with_minus_signs(for_latex(text))

    alignment = "".join("l" if column.is_text else "r" for column in table.columns)
    header = [r"\toprule", line(for_latex(column.header) for column in table.columns), r"\midrule"]
    lines = [rf"\begin{{longtable}}{{{alignment}}}"]
    if table.title:
        caption = for_latex(f"{table.title}. {table.note}".strip())
        lines += [rf"\caption{{{caption}}} \\", *header, r"\endfirsthead"]
    lines += [*header, r"\endhead"]
    for heading, rows in table.groups.items():
        if heading:
            lines.append(
                line([rf"\multicolumn{{{len(alignment)}}}{{l}}{{\textit{{{for_latex(heading)}}}}}"])
            )
        lines += [line(map(cell, row, table.columns)) for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{longtable}"]) + "\n"


def _with_minus_signs(text: str) -> str:
    return f"$-${text[1:]}" if text.startswith("-") and text != MISSING else text


def _chosen(summary: Summary, name: str | None) -> list[Table]:
    tables = Details(summary).main(every_test=True)
    if name is None:
        return [table for own in tables.values() for table in own if table]
    check_choice("table", name, list(tables))
    if not any(tables[name]):
        raise GlmmsimError(f"These results have nothing to put in the {name} table.")
    return [table for table in tables[name] if table]
