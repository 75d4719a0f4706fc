from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from glmmsim.running.spans import gaps, merged

spans = st.lists(st.builds(lambda a, n: range(a, a + n), st.integers(1, 40), st.integers(1, 9)))


@settings(derandomize=True, deadline=None)
@given(spans)
def test_merging_keeps_the_numbers_and_leaves_no_neighbours(given_spans):
    result = merged(given_spans)
    assert [n for span in result for n in span] == sorted({n for s in given_spans for n in s})
    assert all(a.stop < b.start for a, b in pairwise(result))


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from("abc"), spans), st.integers(1, 50))
def test_gaps_are_what_each_key_lacks_once(held, last):
    wanted = range(1, last + 1)
    found = [(n, key) for span, keys in gaps(held, wanted) for n in span for key in keys]
    expected = [(n, key) for n in wanted for key in held if not any(n in s for s in held[key])]
    assert found == expected
