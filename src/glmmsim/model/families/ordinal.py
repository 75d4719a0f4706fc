"""Ordered categories, with proportional odds."""

from glmmsim.model.families.record import Family, Support

RECORDS = [
    Family(
        "ordinal", "logit", Support.CATEGORIES, "ordinal", variance=None, ratio="odds ratio",
        remark="A positive coefficient favours the higher categories.",
        sums_responses=True, is_concave=True,
    )
]  # fmt: skip
