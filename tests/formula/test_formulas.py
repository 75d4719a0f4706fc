import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmmsim import GlmmsimError
from glmmsim.formula import parse_formula
from glmmsim.formula.terms import term_label


def labels(terms):
    return ["1"] * terms.intercept + [term_label(term) for term in terms.terms]


# From R 4's terms().
@pytest.mark.parametrize(
    ("right_side", "expected"),
    [
        ("a*b*c", "1 a b c a:b a:c b:c a:b:c"),
        ("b:a + a", "1 a b:a"),
        ("(a + b + c)^2 - a:b", "1 a b c a:c b:c"),
        ("a/b/c", "1 a a:b a:b:c"),
        ("(a + b)/c", "1 a b a:b:c"),
        ("a + b:c*d", "1 a d b:c b:c:d"),
        ("0 + a", "a"),
        ("-1 + a", "a"),
        ("a - 1 + 1", "1 a"),
        ("a - 0", "1 a"),
        ("a + a + a:a", "1 a"),
        ("log( a ) + I(a**2/10.0)", "1 log(a) I(a^2/10)"),
    ],
)
def test_terms_expand_as_in_r(right_side, expected):
    assert labels(parse_formula(f"y ~ {right_side}").fixed) == expected.split()


def test_random_terms():
    formula = parse_formula("y ~ x + (x | a/b) + (0 + z || `the site`) - 1")
    assert labels(formula.fixed) == ["x"]
    assert [(labels(p.effects), p.group_name, p.structure) for p in formula.random] == [
        (["1", "x"], "a", "us"),
        (["1", "x"], "a:b", "us"),
        (["z"], "the site", "diag"),
    ]


@pytest.mark.parametrize(
    ("response", "trials", "needed"),
    [
        ("cbind(e, n - e)", "n", ("n", "t", "g")),
        ("cbind(e, (15 - e))", "15", ("t", "g")),
        ("cbind(e, f)", "e + f", ("e", "f", "t", "g")),
    ],
)
def test_trials_need_the_events_only_where_they_must(response, trials, needed):
    formula = parse_formula(f"{response} ~ offset(log(t)) + (1 | g)")
    assert (formula.trials.text, formula.design_variables) == (trials, needed)


def test_spelling_does_not_change_the_canonical_text():
    one, other = parse_formula("y~I(x>1.0)-1+(1|g)"), parse_formula("y ~ I(x > 1) - 1 + (1 | g)")
    assert one.canonical == other.canonical == "y ~ I(x > 1) - 1 + (1 | g)"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y ~ I(open('marker', 'w')) + (1 | g)", "Unknown function 'open'"),
        ("y ~ __import__('os')", "Unknown function"),
        ("y ~ x[0]", "'\\[' is not allowed"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ x +", "missing at its end"),
        ("y ~ (1 | g", "never closed"),
        ("y ~ x + 1 | g", "random term stands alone"),
        ("y ~ x:(1 | g)", "random term stands alone"),
        ("y ~ (0 | g)", "no effects"),
        ("y ~ (x | 1)", "grouping column"),
        ("y ~ body mass", "backticks"),
        ("y ~ 'x'", "backticks"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ .", "List the columns"),
        ("y ~ y + x", "also a predictor"),
        ("y ~ a ~ b", "only one '~'"),
        ("x + z", "needs a response"),
        ("cbind(y) ~ x", "cbind"),
        ("y ~ x:offset(t)", "offset"),
        ("y ~ lag(y, g)", "cannot be in a formula"),
        ("", "empty"),
        (None, "is text"),
    ],
)
def test_faults_are_named(text, cause):
    with pytest.raises(GlmmsimError, match=cause):
        parse_formula(text)


def test_an_error_points_at_its_cause():
    with pytest.raises(GlmmsimError) as error:
        parse_formula("y ~ x + $z")
    *_, text, pointer = str(error.value).splitlines()
    assert text[pointer.index("^")] == "$"


@pytest.mark.parametrize(
    ("right_side", "cause"),
    [
        ("x + " * 5000 + "x", "longer than"),
        ("(" * 2000 + "x" + ")" * 2000, "nested"),
        ("-" * 2000 + "x", "nested"),
        ("I(" + "x+" * 2000 + "x)", "chains"),
        ("x:" * 2000 + "x", "chains"),
        ("*".join(f"x{i}" for i in range(40)), "terms"),
        ("(" + "+".join(f"x{i}" for i in range(40)) + ")^999999999999", "terms"),
        ("+".join(f"(1|g{i})" for i in range(60)), "random terms"),
    ],
    ids=range(8),
)
def test_limits(right_side, cause):
    with pytest.raises(GlmmsimError, match=cause):
        parse_formula(f"y ~ {right_side}")


def test_a_long_sum_is_within_the_limits_and_can_go_to_a_worker():
    formula = parse_formula("y ~ " + " + ".join(f"x{i}" for i in range(900)))
    assert len(pickle.loads(pickle.dumps(formula)).fixed.terms) == 900


PIECES = [*"xyg012+-*/:^()|~,!<%.`'\" ", "||", "==", "I(", "log(", "factor(", "offset(", "cbind("]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20))
def test_any_text_parses_to_a_stable_form_or_is_refused(text):
    try:
        formula = parse_formula(f"y ~ {text}")
    except GlmmsimError:
        return
    assert parse_formula(formula.canonical).canonical == formula.canonical
