"""Commented study files to start from. The first line of each says what it is."""

from importlib.resources import files

from glmmsim.errors import GlmmsimError, suggestion

NAMES = (
    "integration", "recovery", "cluster-trial", "stepped-wedge", "longitudinal", "three-level",
    "crossed", "counts", "meta-analysis", "misspecified",
)  # fmt: skip


def template_text(name: str) -> str:
    if name not in NAMES:
        raise GlmmsimError(f"There is no template {name!r}. {suggestion(name, NAMES)}")
    return files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8")


def template_summary(name: str) -> str:
    return template_text(name).partition("\n")[0].removeprefix("# ")
