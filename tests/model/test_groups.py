from itertools import pairwise

import numpy as np
import pytest

from glmmsim.model.groups import cluster_ranks


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("scale", [1, -0.5, 10**12])
@pytest.mark.parametrize("factors", [1, 2, 3])
def test_each_data_set_ranks_its_own_clusters(in_order, scale, factors):
    random = np.random.default_rng(factors)
    starts = np.array([0, 0, 20, 21, 21, 60, 90, 90])
    rows, expected = [], []
    for first, end in pairwise(starts):
        ids = [tuple(row) for row in random.integers(0, 4, (end - first, factors)) * scale]
        ids = sorted(ids) if in_order else ids
        rows += ids
        expected += [sorted(set(ids)).index(row) for row in ids]
    assert cluster_ranks(list(np.array(rows).T), starts).tolist() == expected
