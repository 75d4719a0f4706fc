"""`glmmsim init`: a commented study file to start from."""

import os
import shlex
from pathlib import Path
from subprocess import list2cmdline
from typing import Annotated

import typer

from glmmsim.errors import GlmmsimError


def init(
    template: Annotated[str | None, typer.Argument(help="Leave it out to list them.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default, TEMPLATE.toml.")
    ] = None,
) -> None:
    """List the templates, or write one as a commented study file."""
    from glmmsim.templates import NAMES, template_summary, template_text

    if template is None:
        for name in NAMES:
            print(f"{name:<15}{template_summary(name)}")
        print(f"\nWrite one with: glmmsim init {NAMES[0]}")
        return
    text, path = template_text(template), out or Path(f"{template}.toml")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise GlmmsimError(f"{str(path)!r} exists already. Name another with --out.") from None
    except OSError as error:
        raise GlmmsimError(f"Cannot write {str(path)!r}. {error.strerror}.") from None
    typed = list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))
    print(f"Wrote {path}. Edit it, then: glmmsim run {typed} --out {template}")
