"""Text to terms and values, through a closed grammar."""

from glmmsim.formula.evaluation import evaluate
from glmmsim.formula.expressions import Expression, parse_expression
from glmmsim.formula.formulas import Formula, parse_formula
from glmmsim.formula.syntax import quote_name

__all__ = ["Expression", "Formula", "evaluate", "parse_expression", "parse_formula", "quote_name"]
