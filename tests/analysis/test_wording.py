import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmmsim.analysis.measures.uncertainty import Measure
from glmmsim.analysis.wording import about, figure, listed, percent, with_error


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (figure(0.09996), "0.100"),
        (figure(-1234.5), "-1,234"),
        (figure(2.5e-7, 2), "2.5e-7"),
        (figure(math.nan), "-"),
        (with_error(Measure(-0.09412, 0.0104)), "-0.094 (0.010)"),
        (with_error(Measure(-0.00001, 0.0104)), "0.000 (0.010)"),
        (percent(1), "100.0%"),
        (percent(0.999997), "99.9997%"),
        (percent(0.00002), "0.002%"),
        (about(1234), "about 1,300"),
        (listed("abca"), "a, b and c"),
        (listed("abcdefgh", most=3), "a, b and 6 others"),
    ],
)
def test_examples(shown, expected):
    assert shown == expected


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e300, 1e300, allow_subnormal=False), st.floats())
def test_a_figure_reads_back_as_its_value(value, mcse):
    assert float(figure(value).replace(",", "")) == pytest.approx(value, rel=0.0051, abs=0)
    assert len(with_error(Measure(value, mcse))) < 40
